"""A graph with its weights, on its way to a server."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from numpy.typing import NDArray

from opkiln._errors import blame
from opkiln._inputs import Input, describe_array, inline_array
from opkiln._results import BaseHandle
from opkiln._tensor import Tensor
from opkiln.v1 import kiln_pb2

# A weight's function is called just before its upload, so that not all are in memory at once.
Weight: TypeAlias = Input | Callable[[], NDArray[Any]]

# The lease of an uploaded weight, which must outlast the upload of all the others.
UPLOAD_SECONDS = 3600

# No small weight costs a round trip. The first ones ride in the graph's own message, and the rest
# are uploaded together, as sequences.
_SMALL_BYTES = 64 << 10
_ALL_INLINE_BYTES = 16 << 20
_MOST_IN_UPLOAD = 256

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


@dataclass(frozen=True)
class Upload:
    """Weights of one dtype for one call, and their places in the graph's message."""

    values: list[Input] = field(default_factory=list)
    tensors: list[kiln_pb2.Tensor] = field(default_factory=list)


class Registration:
    """Fills a PutGraph request, while a client uploads the weights that are too large for it."""

    def __init__(self, blueprint: Blueprint, name: str | None, soc: str | None) -> None:
        self._weights = blueprint.weights
        given = (each.soc for each in self._weights.values() if isinstance(each, BaseHandle))
        self.soc = soc or next(given, None)
        with blame("the graph", "options"):
            self.request = kiln_pb2.PutGraphRequest(graph=blueprint.graph, name=name, soc=self.soc)
        self.handles: list[BaseHandle] = []  # The client frees these uploads after the put.

    def uploads(self) -> Iterator[Upload]:
        """Yields the weights to upload. Pass each upload to `uploaded`, with its handles."""
        room = _ALL_INLINE_BYTES
        waiting: defaultdict[str, Upload] = defaultdict(Upload)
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
            if array.nbytes > _SMALL_BYTES:
                yield Upload([value if isinstance(value, Tensor) else array], [tensor])
            elif array.nbytes <= room:
                inline_array(tensor, array)
                room -= array.nbytes
            else:
                upload = waiting[tensor.dtype]
                # A weight's function may fill the same array again for the next weight.
                upload.values.append(deepcopy(value) if isinstance(value, Tensor) else array.copy())
                upload.tensors.append(tensor)
                if len(upload.values) == _MOST_IN_UPLOAD:
                    yield waiting.pop(tensor.dtype)
        yield from waiting.values()

    def uploaded(self, upload: Upload, handles: Iterable[BaseHandle]) -> None:
        for tensor, handle in zip(upload.tensors, handles, strict=True):
            tensor.CopyFrom(kiln_pb2.Tensor(handle=handle.id))
            self.handles.append(handle)
