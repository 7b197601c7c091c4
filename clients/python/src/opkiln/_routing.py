"""The headers by which a proxy picks a replica. A lone server ignores them."""

import re
import threading
from functools import lru_cache
from typing import Any, NamedTuple

from opkiln.v1 import kiln_pb2

REPLICA_HEADER = "opkiln-replica"
# In a request it asks a proxy for the names of its replicas, and in the response it lists them.
REPLICAS_HEADER = "opkiln-replicas"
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


def replicas_in(headers: Any) -> list[str]:
    """Takes the headers of a response."""
    listed = ",".join(value for key, value in headers if key == REPLICAS_HEADER)
    return [replica for replica in listed.split(",") if replica]


def route_of(op: str, call: kiln_pb2.ExecuteRequest) -> str:
    """The cache key without its shapes, such as "Add:float32,float32"."""
    return _as_header(f"{op}:{','.join([tensor.dtype for tensor in call.inputs])}")


@lru_cache(maxsize=256)
def _as_header(text: str) -> str:
    return re.sub(rb"[^A-Za-z0-9_.:,-]", b"_", text.encode()[:_LONGEST_ROUTE]).decode()


class Home:
    """The replica of one client's tensors and graphs. A call can combine only those of one.

    Thread-safe.
    """

    def __init__(self) -> None:
        self.replica = ""
        # The replica of each name and hash that this client has put or found.
        self.graphs: dict[str, str] = {}
        self._lock = threading.Lock()

    def settle(self, asked: str, answered: str) -> bool:
        """Adopts the replica that answered, unless another call has moved the home since `asked`.

        Returns whether that replica is now the home.
        """
        with self._lock:
            if self.replica == asked:
                self.replica = answered
            return self.replica == answered
