"""A graph with its weights, on its way to a server."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from numpy.typing import NDArray

from opkiln._errors import blame
from opkiln._inputs import Input, describe_array, inline_array
from opkiln._results import BaseHandle
from opkiln.v1 import kiln_pb2

# A weight's function is called just before its upload, so that not all are in memory at once.
Weight: TypeAlias = Input | Callable[[], NDArray[Any]]

# The lease of an uploaded weight, which must outlast the upload of all the others.
UPLOAD_SECONDS = 3600

# Small weights ride in the graph's own message, which spares each a round trip.
_MOST_INLINE_BYTES = 64 << 10
_ALL_INLINE_BYTES = 2 << 20

_LONGEST_NAME = 200


def fit_name(name: str) -> str:
    """The name itself, or for one that is too long for a server, its end after a digest."""
    text = name.encode()
    if len(text) <= _LONGEST_NAME:
        return name
    digest = hashlib.sha256(text).hexdigest()[:16]
    return f"{digest}...{text[-_LONGEST_NAME // 2 :].decode(errors='ignore')}"


@dataclass(frozen=True)
class Blueprint:
    graph: kiln_pb2.Graph
    weights: Mapping[str, Weight] = field(default_factory=dict)


class Registration:
    """Fills a PutGraph request, while a client uploads the weights that are too large for it."""

    def __init__(self, blueprint: Blueprint, name: str | None, soc: str | None) -> None:
        self._weights = blueprint.weights
        given = (each.soc for each in self._weights.values() if isinstance(each, BaseHandle))
        self.soc = soc or next(given, None)
        with blame("the graph", "options"):
            self.request = kiln_pb2.PutGraphRequest(graph=blueprint.graph, name=name, soc=self.soc)
        self.handles: list[str] = []  # The uploads, which the client frees after the put.

    def large_weights(self) -> Iterator[Input]:
        """Yields the weights to upload. Pass each one's handle to `uploaded` before the next."""
        room = _ALL_INLINE_BYTES
        for name, weight in self._weights.items():
            value = weight() if callable(weight) else weight
            with blame("the graph", f'weight "{name}"'):
                tensor = self.request.graph.weights.add(name=name).tensor
                if isinstance(value, BaseHandle):
                    tensor.handle = value.id
                    continue
                if value is None:
                    raise TypeError("it is None")
                array = describe_array(tensor, value)
            if array.nbytes > min(room, _MOST_INLINE_BYTES):
                yield value
            else:
                inline_array(tensor, array)
                room -= array.nbytes

    def uploaded(self, handle: BaseHandle) -> None:
        self.request.graph.weights[-1].tensor.CopyFrom(kiln_pb2.Tensor(handle=handle.id))
        self.handles.append(handle.id)
