"""The arrays that a caller gives as `out`, for a call's outputs to land in."""

from collections.abc import Iterable, Sequence
from itertools import pairwise, repeat
from typing import Any

import grpc
import numpy as np
from numpy.typing import NDArray

from opkiln import _dtypes
from opkiln._errors import Error, blame
from opkiln._inputs import TensorSequence
from opkiln._results import BaseHandle, Result
from opkiln._tensor import Tensor

Array = NDArray[Any]

_LISTS = (list, tuple)
# Inputs that are never sent from memory of the caller's.
_WITHOUT_MEMORY = (list, tuple, int, float, type(None), BaseHandle)


class Out:
    """An output lands straight in its array where that is safe. `deliver` copies the others.

    Attributes:
        dense: For each output, its array if that can take the bytes of the wire as they come.
        overlaps_input: Whether any array may share memory with an input.
    """

    def __init__(self, title: str, given: object, inputs: Iterable[object]) -> None:
        self._title = title
        self._is_single = not isinstance(given, _LISTS)
        self._given: Sequence[Any] = given if isinstance(given, _LISTS) else [given]
        self._arrays = [self._checked(index, each) for index, each in enumerate(self._given)]
        arrays = [array for array in self._arrays if array is not None]
        self.overlaps_input = _overlap(arrays, self._arrays_in(inputs))
        are_apart = len(arrays) < 2 or not _overlap_each_other(arrays)
        self.dense = [
            x if x is not None and are_apart and _is_dense(x) else None for x in self._arrays
        ]

    def landing(self, index: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array | None:
        """The dense array of this output, if it has the output's dtype and shape."""
        array = self.dense[index] if index < len(self.dense) else None
        return array if array is not None and (array.dtype, array.shape) == (dtype, shape) else None

    def deliver(self, result: Result) -> Result:
        """Returns the result with the caller's arrays in it. If any is wrong, it copies nothing."""
        if len(result.outputs) == len(self._given) == 1 and result.outputs[0] is self._given[0]:
            return result
        if len(result.outputs) != len(self._arrays):
            raise self._error(
                f"out has room for {len(self._arrays)} outputs, but the call has"
                f" {len(result.outputs)}"
            )
        sources = [self._source(index, output) for index, output in enumerate(result.outputs)]
        for index, (array, source) in enumerate(zip(self._arrays, sources, strict=True)):
            if array is None:
                continue
            if source is not array:
                array[...] = source
            output, given = result.outputs[index], self._given[index]
            if isinstance(output, Tensor):
                output.data = array
            else:
                result.outputs[index] = given.data if isinstance(given, Tensor) else given
        return result

    def _arrays_in(self, inputs: Iterable[object]) -> list[Array]:
        arrays = []
        for value in inputs:
            if type(value) is np.ndarray:
                arrays.append(value)
                continue
            tensors = value.tensors if isinstance(value, TensorSequence) else value
            each = tensors if isinstance(tensors, _LISTS) else [value]
            with blame(self._title, "inputs"):
                arrays += [np.asarray(x) for x in each if not isinstance(x, _WITHOUT_MEMORY)]
        return arrays

    def _checked(self, index: int, given: object) -> Array | None:
        if given is None:
            return None
        if not isinstance(given, (np.ndarray, Tensor)):
            raise self._error(f"{self._name(index)} must be an array, not {type(given).__name__}")
        array = np.asarray(given)
        if not array.flags.writeable:
            raise self._error(f"{self._name(index)} is read-only")
        return array

    def _source(self, index: int, output: object) -> Array | None:
        if isinstance(output, list):
            raise self._error(f"output {index} is a sequence, which cannot go with out")
        source = output.data if isinstance(output, Tensor) else output
        if (array := self._arrays[index]) is None or source is array:
            return array
        if not isinstance(source, np.ndarray):
            raise self._error(f"output {index} is an empty optional, so it needs None in out")
        if (array.dtype.name, array.shape) != (source.dtype.name, source.shape):
            raise self._error(
                f"{self._name(index)} is {_describe(array)}, but the result is {_describe(source)}"
            )
        return source

    def _name(self, index: int) -> str:
        return "out" if self._is_single else f"out[{index}]"

    def _error(self, message: str) -> Error:
        return Error(grpc.StatusCode.INVALID_ARGUMENT, f"{self._title}: {message}")


def holds_arrays(value: object) -> bool:
    """Whether a value is of a kind that `out` takes."""
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, np.ndarray | Tensor) for item in items)


def _is_dense(array: Array) -> bool:
    return array.flags.c_contiguous and _dtypes.is_on_wire(array.dtype)


def _overlap(some: Sequence[Array], others: Sequence[Array]) -> bool:
    if len(some) == 1:
        return any(map(np.may_share_memory, repeat(some[0]), others))
    spans = sorted((*_span(x), side) for side, xs in enumerate([some, others]) for x in xs)
    ends = [0, 0]
    for start, end, side in spans:
        if start < ends[1 - side]:
            return True
        ends[side] = max(ends[side], end)
    return False


def _overlap_each_other(arrays: Sequence[Array]) -> bool:
    return any(start < end for (_, end), (start, _) in pairwise(sorted(map(_span, arrays))))


def _span(array: Array) -> tuple[int, int]:
    """The address of its lowest byte, and that after its highest."""
    reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize


def _describe(array: Array) -> str:
    return f"{array.dtype.name}[{','.join(map(str, array.shape))}]"
