"""Where one client's tensors and graphs are, and so where its calls must go."""

import math
import threading
from typing import NamedTuple

from opkiln._request import Request
from opkiln._routing import Destination, replica_of, route_of


class Place(NamedTuple):
    """Where a put or a lookup has found a graph's name or hash. See `_names.py`."""

    # Empty for a read-only graph, which every replica has.
    replica: str = ""
    hash: str = ""
    # The proxy's epoch before the lookup, or empty if it was not read.
    epoch: str = ""
    expires: float = math.inf


class Home:
    """A client keeps its tensors and graphs on one replica, so that a call can combine them.

    Thread-safe.
    """

    def __init__(self) -> None:
        self.replica = ""
        self.places: dict[str, Place] = {}
        self._lock = threading.Lock()

    def settle(self, asked: str, answered: str) -> bool:
        """Adopts the replica that answered, unless another call has moved the home since `asked`.

        Returns whether that replica is now the home.
        """
        with self._lock:
            if self.replica == asked:
                self.replica = answered
            return self.replica == answered

    def replica_of_graph(self, key: str) -> str:
        """The replica that is known to have this name or hash, or else empty."""
        place = self.places.get(key)
        return place.replica if place else ""

    def destination_of_graph(self, key: str) -> Destination:
        return Destination(replica=self.replica_of_graph(key))

    def destination_of_call(self, request: Request) -> Destination:
        if request.first_handle:
            replica = replica_of(request.first_handle)
            self.settle("", replica)
        else:
            otherwise = self.replica if request.header.keep else ""
            replica = self.replica_of_graph(request.route) or otherwise
        return Destination(route_of(request.route, request.header), replica)
