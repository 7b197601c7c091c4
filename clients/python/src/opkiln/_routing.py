"""The headers by which a proxy picks a replica. A lone server ignores them."""

import math
import re
import threading
from functools import lru_cache
from typing import NamedTuple

from opkiln.v1 import kiln_pb2

REPLICA_HEADER = "opkiln-replica"
# In a request, these ask the proxy for the names of its replicas and for its epoch. The response
# has the answer in the same header.
REPLICAS_HEADER = "opkiln-replicas"
EPOCH_HEADER = "opkiln-epoch"
# Only a proxy's responses have it.
PROXY_HEADER = "opkiln-proxy-buffer"

_LONGEST_ROUTE = 128
_HANDLE = re.compile(r"([0-9a-f]{8})\.")


class Destination(NamedTuple):
    """Calls with one route share a kernel. A call with a replica can run nowhere else."""

    route: str = ""
    replica: str = ""
    # Fails if that replica has gone, where a proxy would choose another.
    only_there: bool = False

    def metadata(self) -> tuple[tuple[str, str], ...]:
        headers = (
            ("opkiln-route", self.route),
            (REPLICA_HEADER, self.replica),
            ("opkiln-only-there", "1" if self.only_there else ""),
        )
        return tuple(header for header in headers if header[1])


ANYWHERE = Destination()


def replica_of(handle: str) -> str:
    found = _HANDLE.match(handle)
    return found[1] if found else ""


def route_of(op: str, call: kiln_pb2.ExecuteRequest) -> str:
    """The cache key without its shapes, such as "Add:float32,float32"."""
    return _as_header(f"{op}:{','.join([tensor.dtype for tensor in call.inputs])}")


@lru_cache(maxsize=256)
def _as_header(text: str) -> str:
    return re.sub(rb"[^A-Za-z0-9_.:,-]", b"_", text.encode()[:_LONGEST_ROUTE]).decode()


class Place(NamedTuple):
    """Where a put or a lookup has found a graph's name or hash. See `_names.py`."""

    # Empty for a read-only graph, which every replica has.
    replica: str = ""
    hash: str = ""
    # The proxy's epoch before the lookup, or empty if it was not read.
    epoch: str = ""
    expires: float = math.inf


class Home:
    """The replica of one client's tensors and graphs. A call can combine only those of one.

    Thread-safe.
    """

    def __init__(self) -> None:
        self.replica = ""
        self.places: dict[str, Place] = {}
        # Whether a response has shown that there is no proxy.
        self.is_lone_server = False
        self._lock = threading.Lock()

    def replica_of_graph(self, key: str) -> str:
        """The replica that is known to have this name or hash, or else empty."""
        place = self.places.get(key)
        return place.replica if place else ""

    def destination_of_graph(self, key: str) -> Destination:
        return Destination(replica=self.replica_of_graph(key))

    def settle(self, asked: str, answered: str) -> bool:
        """Adopts the replica that answered, unless another call has moved the home since `asked`.

        Returns whether that replica is now the home.
        """
        with self._lock:
            if self.replica == asked:
                self.replica = answered
            return self.replica == answered
