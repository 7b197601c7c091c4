"""One call's side of the stream protocol, without any input or output of its own."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import grpc
import numpy as np
from google.protobuf.message import DecodeError

from opkiln import _dtypes, _frames
from opkiln._errors import Error, from_call_error
from opkiln._request import Request
from opkiln._results import BaseHandle, Result
from opkiln._tensor import with_format
from opkiln.v1 import kiln_pb2


class Exchange:
    """Send `frames()`, and pass each response to `receive` until `ended`.

    One thread may send while another receives.
    """

    def __init__(self, request: Request, call_id: int) -> None:
        self.ended = False
        self.answered = False
        self._request = request
        self._call_id = call_id
        # An entry for each of the response's. That which starts a sequence is its length.
        self._outputs: list[Any] = []
        self._buffers: dict[int, memoryview] = {}
        self._filled: dict[int, int] = {}
        self._last = kiln_pb2.StreamResponse()

    @property
    def has_chunks(self) -> bool:
        return bool(self._request.large_inputs)

    def frames(self) -> Iterator[bytes]:
        """The messages to send. They stop early once the call has failed."""
        request = self._request
        for frame in _frames.encode_frames(self._call_id, request.header, request.large_inputs):
            yield frame
            if self.ended:
                return

    def receive(self, frame: bytes | None) -> None:
        """Takes a response, or None at the end. Raises if the stream is of no more use."""
        if frame is None:
            raise Error(grpc.StatusCode.UNAVAILABLE, "the stream ended before the call did")
        try:
            self._apply(*_frames.decode_frame(frame))
        except (DecodeError, LookupError, ValueError) as error:
            self.answered = True
            raise Error(grpc.StatusCode.INTERNAL, f"malformed response: {error}") from error

    def result(self, make_handle: Callable[[kiln_pb2.Tensor, str], BaseHandle]) -> Result:
        """The result of a call that has ended, or its error."""
        if self._last.HasField("error"):
            raise from_call_error(self._last.error)
        stats = self._last.stats
        entries = (
            make_handle(output, stats.soc) if isinstance(output, kiln_pb2.Tensor) else output
            for output in self._outputs
        )
        outputs = [list(islice(entries, x)) if isinstance(x, int) else x for x in entries]
        return self._request.finish(Result(outputs, stats))

    def _apply(self, response: kiln_pb2.StreamResponse, chunks: list[_frames.Chunk]) -> None:
        if response.call_id != self._call_id:
            raise ValueError(f"it is for call {response.call_id}, not {self._call_id}")
        failed = response.HasField("error")
        if failed and response.error.code == grpc.StatusCode.UNAVAILABLE.value[0]:
            raise from_call_error(response.error)  # The server is stopping.
        self.answered = True
        for tensor in response.outputs:
            self._add_output(tensor)
        for chunk in chunks:
            self._store(chunk)
        if not failed and not response.HasField("stats"):
            return
        if not failed:
            self._check_complete()
        self._last = response
        self.ended = True

    def _add_output(self, tensor: kiln_pb2.Tensor) -> None:
        if not tensor.dtype:
            is_sequence = tensor.HasField("sequence_length")
            self._outputs.append(tensor.sequence_length if is_sequence else None)
            return
        dtype = _dtypes.BY_NAME[tensor.dtype]
        if tensor.handle:
            self._outputs.append(tensor)
            return
        array = np.empty(tuple(tensor.shape), dtype)
        index = len(self._outputs)
        self._outputs.append(with_format(array, tensor))
        self._buffers[index], self._filled[index] = _frames.bytes_of(array), 0

    def _store(self, chunk: _frames.Chunk) -> None:
        index, start, end = chunk.tensor, chunk.offset, chunk.offset + len(chunk.data)
        if start != self._filled.get(index) or end > len(self._buffers[index]):
            raise ValueError(f"bytes {start} to {end} of output {index} are out of place")
        self._buffers[index][start:end] = chunk.data
        self._filled[index] = end

    def _check_complete(self) -> None:
        if not self._outputs:
            raise ValueError("the call ended without outputs")
        for index, length in enumerate(self._outputs):
            if isinstance(length, int):
                items = self._outputs[index + 1 : index + 1 + length]
                if sum(not isinstance(item, int | None) for item in items) < length:
                    raise ValueError(f"output {index} is a sequence that lacks tensors")
        for index, buffer in self._buffers.items():
            if self._filled[index] != len(buffer):
                raise ValueError(f"output {index} has {self._filled[index]} of {len(buffer)} bytes")
