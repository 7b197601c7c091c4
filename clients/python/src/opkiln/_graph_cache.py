"""Remembers the graphs of one client's calls, so that a warm call neither traces nor sends one."""

import pickle
import threading
from collections import OrderedDict
from collections.abc import Hashable

from opkiln._graph import Graph
from opkiln._operator import Operator
from opkiln._request import Request
from opkiln._trace import Ask
from opkiln.v1 import kiln_pb2

_MOST_GRAPHS = 1024


class GraphCache:
    """An LRU cache of traced graphs and Graph messages. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._graphs: OrderedDict[Hashable, Graph] = OrderedDict()

    def fill(self, request: Request) -> bool:
        """Gives the request its graph from the cache. Returns False on a miss."""
        if isinstance(request.op, str):
            return True
        key = _key_of(request)
        with self._lock:
            if graph := self._graphs.get(key):
                self._graphs.move_to_end(key)
        if graph:
            request.set_graph(graph)
        return graph is not None

    def make(self, request: Request, ask: Ask) -> None:
        """Makes the request's graph after a miss. It runs the user's code, and may block."""
        key = _key_of(request)
        if isinstance(request.op, Operator):
            graph = request.op.trace(request.signature(), ask)
        else:
            assert isinstance(request.op, kiln_pb2.Graph)
            graph = Graph(kiln_pb2.Graph.FromString(request.op.SerializeToString()))
        request.set_graph(graph)
        if key is None:
            return
        with self._lock:
            self._graphs[key] = graph
            if len(self._graphs) > _MOST_GRAPHS:
                self._graphs.popitem(last=False)


def _key_of(request: Request) -> Hashable:
    """The cache key, or None if the attributes cannot be compared by value."""
    if isinstance(request.op, kiln_pb2.Graph):
        return request.op.SerializeToString(deterministic=True)
    signature = request.signature()
    try:
        # Unlike ==, this tells 1 from 1.0 and 0.0 from -0.0, and it takes lists and arrays.
        attributes = pickle.dumps(signature.attributes)
    except (AttributeError, TypeError, pickle.PicklingError):
        return None
    tensors = [*signature.inputs, *signature.outputs]
    descriptions = tuple(None if each is None else each.SerializeToString() for each in tensors)
    return (
        request.op,
        len(signature.inputs),
        descriptions,
        attributes,
        signature.soc,
        signature.engine,
    )
