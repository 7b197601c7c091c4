"""Encodes a header once for all calls that differ only in the elements of their arrays.

Protobuf's classes would take longer over a small call than the server does.
"""

import math
import struct
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opkiln import _dtypes
from opkiln._frames import length_prefix
from opkiln._inputs import INLINE_BYTES, Input
from opkiln._operator import Operator
from opkiln._request import Op, Options, Request
from opkiln._results import BaseHandle
from opkiln._shared.regions import size_class
from opkiln._tensor import Tensor
from opkiln.v1 import kiln_pb2

Array = NDArray[Any]

HEADER = kiln_pb2.StreamRequest.HEADER_FIELD_NUMBER
DESTINATION = kiln_pb2.StreamRequest.DESTINATIONS_FIELD_NUMBER
INPUT = kiln_pb2.ExecuteRequest.INPUTS_FIELD_NUMBER

# Larger graphs and longer attributes are not worth keeping as keys.
_LARGEST_KEY_BYTES = 64 << 10
_MOST_KEY_ITEMS = 64
# A call on more bytes goes to the server's workers, which need all the CPUs.
_MOST_BRIEF_BYTES = 1 << 20
_DOUBLE = struct.Struct("<Bd")
_TIMEOUT_TAG = kiln_pb2.ExecuteRequest.TIMEOUT_SECONDS_FIELD_NUMBER << 3 | 1


def signature_of(op: Op, inputs: Sequence[Input], options: Options) -> tuple[Hashable, list[Array]]:
    """All that a header depends on but the elements of the call's arrays, and those arrays.

    The signature is None for a call whose arguments cannot be compared quickly.
    """
    key: list[Any] = [op]
    arrays = []
    for value in inputs:
        if type(value) is np.ndarray:
            key += value.dtype, value.shape
            arrays.append(value)
        elif type(value) is Tensor:
            key += value.dtype, value.shape, (value.format, *value.ori_shape, value.ori_format)
            arrays.append(value.data)
        elif (constant := _key_of_constant(value)) is not None:
            key.append(constant)
        else:
            return None, []
    if type(op) is not str and not isinstance(op, Operator):
        if (
            not isinstance(op, kiln_pb2.Graph)
            or len(text := op.SerializeToString()) > _LARGEST_KEY_BYTES
        ):
            return None, []
        key[0] = text
    for name, option in options.items():
        if (setting := _key_of_option(option)) is None:
            return None, []
        key.append((name, setting))
    return tuple(key), arrays


def _key_of_option(value: object) -> Hashable:
    """None for a value that may change, or that equals another with a different meaning."""
    if type(value) is str:
        return str, value
    if type(value) is list or type(value) is tuple:
        items = [_key_of_option(item) for item in value[: _MOST_KEY_ITEMS + 1]]
        return None if None in items or len(items) > _MOST_KEY_ITEMS else (type(value), *items)
    if isinstance(value, np.dtype | type):
        return type(value), value
    return _key_of_constant(value)


def _key_of_constant(value: object) -> str | None:
    """Unlike ==, it tells 1 from 1.0, and 0.0 from -0.0."""
    if isinstance(value, BaseHandle):
        return f"handle {value.id}"
    if isinstance(value, np.generic):
        return f"{value.dtype.str} {type(value).__name__} {value.tobytes().hex()}"
    if type(value) is float:
        return f"float {struct.pack('d', value).hex()}"
    if type(value) is int:
        return hex(value)
    return repr(value) if value is None or type(value) is bool else None


class Layout(NamedTuple):
    """An output that needs a region."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    region_bytes: int
    description: bytes

    @classmethod
    def of(cls, tensor: kiln_pb2.Tensor) -> "Layout | None":
        if not tensor.dtype or tensor.handle:
            return None
        dtype, shape = _dtypes.BY_NAME[tensor.dtype], tuple(tensor.shape)
        if (size := math.prod(shape) * dtype.itemsize) <= INLINE_BYTES:
            return None
        description = kiln_pb2.Tensor(dtype=tensor.dtype, shape=shape).SerializeToString()
        return cls(dtype, shape, size_class(size), description)


@dataclass
class History:
    """How the last call of one kind went, and so the next will most likely."""

    outputs: Sequence[Layout | None] = ()
    is_brief: bool = True


class Template:
    """A header with a gap for each of some arrays, which a call gives in the order of the inputs.

    Attributes:
        parts: The header's encoded inputs, and then its other fields.
        small: For each gap of an array that rides in the header: the index of the array, that of
            its input, and the bytes that come before its elements.
        large: For each other gap: those two indexes, the input's encoded description, and whether
            it may have strides.
        kind: What calls with outputs of the same sizes are likely to share.
    """

    def __init__(self, request: Request, gaps: Sequence[int]) -> None:
        """`gaps` has the index of each among the header's inputs, and includes all large ones."""
        header = kiln_pb2.ExecuteRequest()
        header.CopyFrom(request.header)
        tensors = list(header.inputs)
        header.ClearField("inputs")
        header.ClearField("timeout_seconds")
        self.parts: list[bytes] = []
        self.small: list[tuple[int, int, bytes]] = []
        self.large: list[tuple[int, int, bytes, bool]] = []
        self.is_small = sum(x.nbytes for x in request.large_inputs.values()) <= _MOST_BRIEF_BYTES
        self.history = History()
        self.stored_like = request.stored_like()
        arrays = {entry: index for index, entry in enumerate(gaps)}
        kind = []
        for entry, tensor in enumerate(tensors):
            data = tensor.data
            tensor.ClearField("data")
            kind.append(description := tensor.SerializeToString())
            start = (
                description + length_prefix(kiln_pb2.Tensor.DATA_FIELD_NUMBER, len(data))
                if data
                else description
            )
            start = length_prefix(INPUT, len(start) + len(data)) + start
            self.parts.append(start if entry in arrays else start + data)
            if entry in request.large_inputs:
                is_nd = tensor.format in ("", "ND")
                self.large.append((arrays[entry], entry, description, is_nd))
            elif entry in arrays:
                self.small.append((arrays[entry], entry, start))
        self.parts.append(header.SerializeToString())
        self.kind = hash((*kind, self.parts[-1]))


def encode_timeout(seconds: float) -> bytes:
    return _DOUBLE.pack(_TIMEOUT_TAG, seconds)


@lru_cache(maxsize=4096)
def encode_placed(  # noqa: PLR0913, PLR0917 - the fields of a SharedPlace
    field: int,
    description: bytes,
    region: int,
    offset: int,
    size: int = 0,
    strides: tuple[int, ...] = (),
    pending: bool = False,
) -> bytes:
    """A field of type Tensor, with its place."""
    place = kiln_pb2.SharedPlace(
        region=region, offset=offset, size=size, strides=strides, pending=pending
    )
    tensor = description + kiln_pb2.Tensor(shared=place).SerializeToString()
    return length_prefix(field, len(tensor)) + tensor
