"""The headers by which a proxy picks a replica. A lone server ignores them."""

import re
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
