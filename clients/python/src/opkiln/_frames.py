"""Stream messages, with their chunks written and read directly.

Protobuf's classes would copy each payload twice more in each direction.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opkiln import _dtypes
from opkiln.v1 import kiln_pb2

_FRAME_BYTES = 1 << 20
# Up to this size, Protobuf's copies take less time than reading the fields in Python.
_COPIED_BYTES = 64 << 10
# More inputs in one message would leave each only a sliver of it.
_MOST_INTERLEAVED = 64

_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5
_CALL_ID_TAG = kiln_pb2.StreamRequest.CALL_ID_FIELD_NUMBER << 3 | _VARINT
_CHUNKS_TAG = kiln_pb2.StreamRequest.CHUNKS_FIELD_NUMBER << 3 | _LENGTH_DELIMITED
_TENSOR_TAG = kiln_pb2.Chunk.TENSOR_FIELD_NUMBER << 3 | _VARINT
_OFFSET_TAG = kiln_pb2.Chunk.OFFSET_FIELD_NUMBER << 3 | _VARINT
_DATA_TAG = kiln_pb2.Chunk.DATA_FIELD_NUMBER << 3 | _LENGTH_DELIMITED


class Chunk(NamedTuple):
    tensor: int
    offset: int
    data: memoryview


def bytes_of(array: NDArray[Any]) -> memoryview:
    """An array's bytes as the wire orders them: its own memory if that is so, or else a copy."""
    array = np.ascontiguousarray(array, _dtypes.on_wire(array.dtype))
    return array.reshape(-1).view(np.uint8).data


@lru_cache(maxsize=1024)
def length_prefix(field: int, size: int) -> bytes:
    """What comes before a message or bytes of this size."""
    return _varints(field << 3 | _LENGTH_DELIMITED, size)


def call_id_field(call_id: int) -> bytes:
    return _varints(_CALL_ID_TAG, call_id)


def encode_frames(
    call_id: int, start: bytes, inputs: Mapping[int, NDArray[Any]]
) -> Iterator[bytes]:
    """The messages that carry a call's inputs. The first begins with the fields in `start`."""
    pieces: list[bytes | memoryview] = [start]
    payload = 0
    for chunks in _matching_chunks(inputs) if inputs else ():
        size = sum(len(chunk.data) for chunk in chunks)
        if payload + size > _FRAME_BYTES:
            yield b"".join(pieces)
            pieces, payload = [call_id_field(call_id)], 0
        payload += size
        for tensor, offset, data in chunks:
            fields = _varints(_TENSOR_TAG, tensor, _OFFSET_TAG, offset, _DATA_TAG, len(data))
            pieces += [_varints(_CHUNKS_TAG, len(fields) + len(data)), fields, data]
    yield b"".join(pieces)


def decode_frame(frame: bytes) -> tuple[kiln_pb2.StreamResponse, Sequence[Chunk | kiln_pb2.Chunk]]:
    """A response, and its chunks. Those of a large one are views of `frame`."""
    if len(frame) <= _COPIED_BYTES:
        whole = kiln_pb2.StreamResponse.FromString(frame)
        return whole, whole.chunks
    chunks, rest = [], []
    for tag, value, field in _fields(memoryview(frame)):
        if tag == _CHUNKS_TAG:
            chunks.append(_decode_chunk(field[len(field) - value :]))
        else:
            rest.append(field)
    return kiln_pb2.StreamResponse.FromString(b"".join(rest)), chunks


def matching_spans(
    inputs: Mapping[int, NDArray[Any]], most_bytes: int
) -> Iterator[tuple[list[int], int, int]]:
    """Some inputs at a time, with a range of their elements.

    Smaller inputs come first, and the same elements of equally long ones together. In that order
    the server can run each tile as soon as its elements land.
    """
    by_length = sorted(inputs, key=lambda index: inputs[index].size)
    for length, group in groupby(by_length, key=lambda index: inputs[index].size):
        while indexes := list(islice(group, _MOST_INTERLEAVED)):
            step = most_bytes // sum(inputs[index].itemsize for index in indexes)
            for start in range(0, length, step):
                yield indexes, start, min(start + step, length)


def _matching_chunks(inputs: Mapping[int, NDArray[Any]]) -> Iterator[list[Chunk]]:
    for indexes, start, stop in matching_spans(inputs, _FRAME_BYTES):
        if start == 0:
            tensors = [(i, inputs[i].itemsize, bytes_of(inputs[i])) for i in indexes]
        yield [
            Chunk(i, start * width, data[start * width : stop * width])
            for i, width, data in tensors
        ]


def _decode_chunk(message: memoryview) -> Chunk:
    numbers, data = {}, message[:0]
    for tag, value, field in _fields(message):
        numbers[tag] = value
        if tag == _DATA_TAG:
            data = field[len(field) - value :]
    return Chunk(numbers.get(_TENSOR_TAG, 0), numbers.get(_OFFSET_TAG, 0), data)


def _fields(message: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Each field's tag, its number or else its length, and all of its bytes."""
    end = 0
    while (start := end) < len(message):
        tag, end = _read_varint(message, start)
        wire_type = tag & 7
        if wire_type in (_FIXED32, _FIXED64):
            value = 4 if wire_type == _FIXED32 else 8
        else:
            value, end = _read_varint(message, end)
        if wire_type != _VARINT:
            end += value
        if end > len(message):
            raise ValueError("a field runs past the end of its message")
        yield tag, value, message[start:end]


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := message[position]) >= 0x80:
        value |= (byte & 0x7F) << shift
        shift += 7
        position += 1
    return value | byte << shift, position + 1


def _varints(*values: int) -> bytes:
    encoded = bytearray()
    for value in values:
        rest = value
        while rest >= 0x80:
            encoded.append(rest & 0x7F | 0x80)
            rest >>= 7
        encoded.append(rest)
    return bytes(encoded)
