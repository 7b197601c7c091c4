"""Copies the inputs that are not in shared memory there, in pieces that the server can start on."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opkiln import _dtypes, _frames
from opkiln.v1 import kiln_pb2

Array = NDArray[Any]

_PIECE_BYTES = 1 << 20


class Staging:
    """All such inputs of a call, by their index, one after the other in one region."""

    def __init__(self, inputs: Mapping[int, Array]) -> None:
        self._inputs = inputs
        self.offsets: dict[int, int] = {}
        self.size = 0
        for index, array in inputs.items():
            self.offsets[index] = self.size
            self.size += array.nbytes + -array.nbytes % 64

    @property
    def is_one_piece(self) -> bool:
        return self.size <= _PIECE_BYTES

    def copy_all(self, lease: Any) -> None:
        for index, array in self._inputs.items():
            self._target(index, lease)[...] = array

    def copy_in_pieces(self, lease: Any, call_id: int) -> Iterator[bytes]:
        """Copies a piece, and gives the message that says so."""
        targets = {index: self._target(index, lease) for index in self._inputs}
        for indexes, start, stop in _frames.matching_spans(self._inputs, _PIECE_BYTES):
            message = kiln_pb2.StreamRequest(call_id=call_id)
            for index in indexes:
                target = targets[index]
                _copy_span(target, self._inputs[index], start, stop)
                width = target.itemsize
                message.filled.add(tensor=index, offset=start * width, size=(stop - start) * width)
            yield message.SerializeToString()

    def _target(self, index: int, lease: Any) -> Array:
        array = self._inputs[index]
        return np.ndarray(array.shape, _dtypes.on_wire(array.dtype), lease, self.offsets[index])


def _copy_span(target: Array, source: Array, start: int, stop: int) -> None:
    """Copies a range of the elements in row-major order, whatever the source's strides."""
    if source.ndim <= 1 or source.flags.c_contiguous:
        target.reshape(-1)[start:stop] = source.reshape(-1)[start:stop]
        return
    row = source.size // len(source)
    (first, skipped), (last, taken) = divmod(start, row), divmod(stop, row)
    if first == last:
        _copy_span(target[first], source[first], skipped, taken)
        return
    if skipped:
        _copy_span(target[first], source[first], skipped, row)
        first += 1
    target[first:last] = source[first:last]
    if taken:
        _copy_span(target[last], source[last], 0, taken)
