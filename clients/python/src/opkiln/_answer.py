"""Puts a call's result together from its responses, whichever transport brings them."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, TypeAlias

import grpc
import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from opkiln import _dtypes, _frames
from opkiln._errors import Error, from_call_error
from opkiln._out import Out
from opkiln._results import BaseHandle, Result
from opkiln._tensor import with_format
from opkiln.v1 import kiln_pb2

# It takes the description, and the SoC.
MakeHandle: TypeAlias = Callable[[kiln_pb2.Tensor, str], BaseHandle]

_UNAVAILABLE = grpc.StatusCode.UNAVAILABLE.value[0]


def stream_ended() -> Error:
    return Error(grpc.StatusCode.UNAVAILABLE, "the stream ended before the call did")


class Answer:
    """Pass each response to `receive` until `ended`.

    Attributes:
        answered: Whether the server has said anything about the call, short of turning it away.
        destinations: For each output, the array in shared memory that the server may write.
        entries: One for each of the response's outputs. That which starts a sequence is its length.
    """

    ended = False
    answered = False
    destinations: Sequence[NDArray[Any] | None] = ()
    _is_plain = True

    def __init__(self, call_id: int, out: Out | None) -> None:
        self.call_id = call_id
        self.entries: list[Any] = []
        self._out = out
        # For each output that lacks bytes: all of its buffer, and how much of that is filled.
        self._unfilled: dict[int, tuple[memoryview, int]] = {}

    def receive(self, frame: bytes | None) -> kiln_pb2.StreamResponse:
        """Takes a response, or None at the end. Raises if the stream is of no more use."""
        if frame is None:
            raise stream_ended()
        try:
            response, chunks = _frames.decode_frame(frame)
            self._apply(response, chunks)
        except (DecodeError, LookupError, ValueError) as error:
            raise self.malformed(error) from error
        return response

    def malformed(self, error: Exception) -> Error:
        self.answered = True
        return Error(grpc.StatusCode.INTERNAL, f"malformed response: {error}")

    def result(self, make_handle: MakeHandle) -> Result:
        """The result of a call that has ended, or its error."""
        if self._last.HasField("error"):
            raise from_call_error(self._last.error)
        stats = self._last.stats
        if self._is_plain:
            return Result(self.entries, stats)
        entries = (
            make_handle(entry, stats.soc) if isinstance(entry, kiln_pb2.Tensor) else entry
            for entry in self.entries
        )
        return Result(
            [list(islice(entries, x)) if isinstance(x, int) else x for x in entries], stats
        )

    def _apply(self, response: kiln_pb2.StreamResponse, chunks: Sequence[Any]) -> None:
        failed = response.HasField("error")
        # The server is stopping, or ends the whole stream.
        if failed and (response.error.code == _UNAVAILABLE or not response.call_id):
            raise from_call_error(response.error)
        if response.call_id != self.call_id:
            raise ValueError(f"it is for call {response.call_id}, not {self.call_id}")
        self.answered = True
        for tensor in response.outputs:
            self.entries.append(self._entry_of(len(self.entries), tensor))
        for chunk in chunks:
            self._store(chunk.tensor, chunk.offset, chunk.data)
        if failed or response.HasField("stats"):
            if not failed:
                self._check_complete(is_step=bool(response.stats.state))
            self._last = response
            self.ended = True

    def _entry_of(self, index: int, tensor: kiln_pb2.Tensor) -> Any:
        if not (name := tensor.dtype):
            self._is_plain = False
            return tensor.sequence_length if tensor.HasField("sequence_length") else None
        dtype, shape = _dtypes.BY_NAME[name], tuple(tensor.shape)
        if tensor.handle:
            self._is_plain = False
            return tensor
        if tensor.HasField("shared"):
            array = self.destinations[index]
            if array is None or array.dtype != dtype or array.shape != shape:
                raise ValueError(f"output {index} has no such destination")
            return with_format(array, tensor)
        # Bytes that landed in an input would spoil what is still to be sent, and any retry.
        out = self._out
        array = out.landing(index, dtype, shape) if out and not out.overlaps_input else None
        if array is None:
            array = np.empty(shape, dtype)
        if array.size:
            self._unfilled[index] = _frames.bytes_of(array), 0
        return with_format(array, tensor)

    def _store(self, index: int, start: int, data: bytes | memoryview) -> None:
        buffer, filled = self._unfilled.get(index, (memoryview(b""), -1))
        end = start + len(data)
        if start != filled or end > len(buffer):
            raise ValueError(f"bytes {start} to {end} of output {index} are out of place")
        buffer[start:end] = data
        self._unfilled[index] = buffer, end

    def _check_complete(self, *, is_step: bool) -> None:
        if not self.entries and not is_step:
            raise ValueError("the call ended without outputs")
        for index, length in () if self._is_plain else enumerate(self.entries):
            if isinstance(length, int):
                items = self.entries[index + 1 : index + 1 + length]
                if sum(not isinstance(item, int | None) for item in items) < length:
                    raise ValueError(f"output {index} is a sequence that lacks tensors")
        for index, (buffer, filled) in self._unfilled.items():
            if filled != len(buffer):
                raise ValueError(f"output {index} has {filled} of {len(buffer)} bytes")
