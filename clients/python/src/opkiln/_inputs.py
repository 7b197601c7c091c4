"""Turns a caller's inputs into the tensors of a header, and the arrays that follow it in chunks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opkiln import _dtypes
from opkiln._errors import blame
from opkiln._results import BaseHandle
from opkiln._tensor import Tensor
from opkiln.v1 import kiln_pb2


@dataclass(frozen=True)
class TensorSequence:
    """A list that is known to be a sequence of tensors, and not one tensor's nested values."""

    tensors: Sequence["Input"]


Input: TypeAlias = ArrayLike | Tensor | BaseHandle | Sequence["Input"] | TensorSequence | None

# An input up to this size rides in the header. One that decides a shape must, with its 4096 values.
INLINE_BYTES = 4096 * 8
# A sequence decides no shape, and may be too long for one message.
_INLINE_BYTES_OF_SEQUENCES = 1 << 20

_SIZES = r"\[((?:\d+(?:,\d+)*)?)\]"
_DESCRIPTION = re.compile(rf"(\w+){_SIZES}(?::(\w+)(?::(\w*){_SIZES})?)?")


class _Description(str):
    """A dtype, a shape and perhaps a format, without contents."""


def allow_descriptions(inputs: Sequence[Input]) -> list[Input]:
    """Lets text such as "float16[4,3]" stand for a tensor, where the contents do not matter."""
    return [_allow_description(value) for value in inputs]


def _allow_description(value: Input) -> Input:
    if isinstance(value, TensorSequence):
        return TensorSequence(allow_descriptions(value.tensors))
    return _Description(value) if isinstance(value, str) else value


def first_handle_of(inputs: Sequence[Input]) -> BaseHandle | None:
    for value in inputs:
        found = first_handle_of(value.tensors) if isinstance(value, TensorSequence) else value
        if isinstance(found, BaseHandle):
            return found
    return None


def with_dtypes(op: str, inputs: Sequence[Input]) -> list[Input]:
    """For an operator that is traced, and so cannot leave a bare number's dtype to the server.

    A number takes the dtype of the first array, unless that would lose its fraction.
    """
    arrays = (x for x in inputs if isinstance(x, np.ndarray | np.generic | Tensor | BaseHandle))
    dtype = next((array.dtype for array in arrays), None)
    typed = list(inputs)
    for index, value in enumerate(inputs):
        with blame(op, f"input {index}"):
            if type(value) in (int, float):
                suits = dtype is not None and (
                    _dtypes.is_float(dtype.name) or (isinstance(value, int) and dtype.kind in "iu")
                )
                typed[index] = np.asarray(value, dtype if suits else None)
            elif isinstance(value, list | tuple):
                typed[index] = np.asarray(value)
    return typed


def encode_inputs(
    op: str, inputs: Sequence[Input], header: kiln_pb2.ExecuteRequest
) -> dict[int, NDArray[Any]]:
    """Adds the inputs to `header`, and returns by entry those whose bytes are still to send."""
    large: dict[int, NDArray[Any]] = {}

    def add(value: Input, most_inline: int) -> None:
        tensor = header.inputs.add()
        if (array := _encode(tensor, value)) is None:
            return
        if array.nbytes > most_inline:
            large[len(header.inputs) - 1] = array
        else:
            inline_array(tensor, array)

    for index, value in enumerate(inputs):
        if not isinstance(value, TensorSequence):
            with blame(op, f"input {index}"):
                add(value, INLINE_BYTES)
            continue
        header.inputs.add(sequence_length=len(value.tensors))
        for position, item in enumerate(value.tensors):
            with blame(op, f"input {index}, tensor {position}"):
                if item is None:
                    raise TypeError("a sequence cannot hold None")
                add(item, min(INLINE_BYTES, _INLINE_BYTES_OF_SEQUENCES // len(value.tensors)))
    return large


def _encode(tensor: kiln_pb2.Tensor, value: Input) -> NDArray[Any] | None:
    """Returns the elements that `tensor` still lacks, if any."""
    if isinstance(value, BaseHandle):
        tensor.handle = value.id
        _describe(tensor, value)
    elif isinstance(value, _Description):
        _parse_description(tensor, value)
    elif isinstance(value, int | float) and not isinstance(value, bool | np.generic):
        _encode_number(tensor, value)
    elif isinstance(value, list | tuple) and not value:
        tensor.dtype = "auto"
        tensor.shape.append(0)
    elif value is not None:
        return describe_array(tensor, value)
    return None


def describe_array(tensor: kiln_pb2.Tensor, value: Input) -> NDArray[Any]:
    """Gives `tensor` the description of `value`, and returns its elements."""
    array = np.asarray(value)
    _describe(tensor, value if isinstance(value, Tensor) else array)
    return array


def inline_array(tensor: kiln_pb2.Tensor, array: NDArray[Any]) -> None:
    tensor.data = array.astype(_dtypes.BY_NAME[tensor.dtype], copy=False).tobytes()


def _describe(tensor: kiln_pb2.Tensor, value: NDArray[Any] | Tensor | BaseHandle) -> None:
    tensor.dtype = _dtypes.name_of(value.dtype)
    tensor.shape.extend(value.shape)
    if not isinstance(value, np.ndarray):
        tensor.format = value.format
        tensor.ori_shape.extend(value.ori_shape)
        tensor.ori_format = value.ori_format


def _parse_description(tensor: kiln_pb2.Tensor, text: str) -> None:
    match = _DESCRIPTION.fullmatch(text.replace(" ", ""))
    if not match:
        raise ValueError(
            f"{text!r} is not a description such as 'float16[4,3]', 'int8[1,4,5,3]:NHWC' or"
            " 'int8[1,1,4,5,32]:NC1HWC0:NHWC[1,4,5,3]'"
        )
    tensor.dtype, shape, tensor.format, tensor.ori_format, ori_shape = match.groups("")
    tensor.shape.extend(int(size) for size in shape.split(",") if size)
    tensor.ori_shape.extend(int(size) for size in ori_shape.split(",") if size)


def _encode_number(tensor: kiln_pb2.Tensor, number: float) -> None:
    """The server chooses the dtype, since it knows an operand from an index or a size.

    It also rounds the number once, and refuses an integer that does not fit.
    """
    tensor.dtype = "auto"
    if isinstance(number, int) and -(2**63) <= number < 2**63:
        tensor.int_values.append(number)
    elif isinstance(number, int) and 0 <= number < 2**64:
        tensor.uint_values.append(number)
    else:
        tensor.values.append(float(number))
