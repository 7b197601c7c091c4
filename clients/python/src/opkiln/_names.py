"""Makes a graph's name mean one graph behind a proxy, where replicas share nothing.

One replica has each name. Whoever puts a name takes it from the others, and whoever misses a name
asks every replica for it. Each function here is a dialogue, which either kind of client can drive:
it yields a request and its destination, and is sent the response or thrown the error.
"""

from collections.abc import Generator
from typing import Any, TypeAlias, TypeVar

import grpc

from opkiln._errors import Error, unless_gone
from opkiln._routing import ANYWHERE, Destination, Home
from opkiln.v1 import kiln_pb2

_T = TypeVar("_T")
Dialogue: TypeAlias = Generator[tuple[Any, Destination], Any, _T]

# In place of a request: asks for the names of the replicas in service. A lone server gives none.
LIST_REPLICAS = object()


def locate(home: Home, name: str) -> Dialogue[bool]:
    """Tells `home` which replica has this name or hash, and returns whether one does."""
    holders = yield from _holders_of(name)
    if not holders:
        home.graphs.pop(name, None)
        return False
    home.graphs[name] = holders[0]
    # A client that has no home yet settles beside the graph, so that its handles can meet it.
    home.settle("", holders[0])
    return True


def claim(name: str, keeper: str) -> Dialogue[None]:
    """Removes the name from every replica but `keeper`, which has just taken it."""
    try:
        others = [replica for replica in (yield from _holders_of(name)) if replica != keeper]
        for replica in others:
            with unless_gone():
                only_there = Destination(replica=replica, only_there=True)
                yield kiln_pb2.DeleteGraphRequest(name=name), only_there
        # Two clients that put one name at once may each have removed the other's.
        if others and not (yield from _holders_of(name)):
            message = "another client put or removed it meanwhile; put it again"
            raise Error(grpc.StatusCode.ABORTED, message)
    except Error as error:
        message = f'taking the name "{name}" from the other replicas: {error.message}'
        raise Error(error.code, message) from None


def list_graphs() -> Dialogue[list[kiln_pb2.GraphInfo]]:
    """Those of every replica, and once each that several have under the same names."""
    graphs: dict[tuple[str, ...], kiln_pb2.GraphInfo] = {}
    for replica in (yield LIST_REPLICAS, ANYWHERE) or [""]:
        response = yield kiln_pb2.ListGraphsRequest(), Destination(replica=replica)
        for graph in response.graphs:
            graphs.setdefault((graph.hash, *graph.names), graph)
    return list(graphs.values())


def _holders_of(name: str) -> Dialogue[list[str]]:
    """Read-only graphs do not count: every replica has them, so their calls may go anywhere."""
    holders = []
    for replica in (yield LIST_REPLICAS, ANYWHERE):
        with unless_gone():
            response = yield kiln_pb2.ListGraphsRequest(name=name), Destination(replica=replica)
            if not response.graphs[0].read_only:
                holders.append(replica)
    return holders
