"""The client's side of LoadOnnx, which answers what the server asks about a model's files."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import grpc

from opkiln._errors import Error, blame
from opkiln._files import PIECE_BYTES
from opkiln._onnx_files import OnnxFiles
from opkiln._progress import ProgressLine
from opkiln.v1 import kiln_pb2


def load_options(
    name: str | None, soc: str | None, override: Collection[str], plugins: Mapping[str, str] | None
) -> kiln_pb2.LoadOnnxRequest:
    """The arguments of `load_onnx`, as fields of a load's first message."""
    with blame("load_onnx", "options"):
        if not isinstance(plugins, Mapping | None):
            raise TypeError(f"plugins is {plugins!r}, but must map nodes or operators to names")
        names = [override] if isinstance(override, str) else sorted(set(override))
        return kiln_pb2.LoadOnnxRequest(name=name, soc=soc, override=names, plugins=plugins)


class OnnxLoad:
    """One attempt at a load, as a `Dialogue`. It holds one message's bytes at a time."""

    def __init__(
        self, files: OnnxFiles, options: kiln_pb2.LoadOnnxRequest, progress: ProgressLine
    ) -> None:
        self.first = kiln_pb2.LoadOnnxRequest(size=files.size)
        self.first.MergeFrom(options)
        self._files = files
        self._progress = progress
        # Both count from the response that tells the weights' size.
        self._weight_bytes = self._sent = 0
        self._loaded: kiln_pb2.PutGraphResponse | None = None

    def answer(
        self, response: kiln_pb2.LoadOnnxResponse
    ) -> Iterator[kiln_pb2.LoadOnnxRequest] | None:
        if response.HasField("loaded"):
            self._loaded = response.loaded
            return None
        return self._messages_for(response)

    def result(self) -> kiln_pb2.PutGraphResponse:
        if self._loaded is None:
            raise Error(grpc.StatusCode.INTERNAL, "the server ended the load without a model")
        return self._loaded

    def _messages_for(
        self, response: kiln_pb2.LoadOnnxResponse
    ) -> Iterator[kiln_pb2.LoadOnnxRequest]:
        if response.files:
            yield kiln_pb2.LoadOnnxRequest(files=map(self._files.find, response.files))
        if response.weight_bytes:
            self._weight_bytes, self._sent = response.weight_bytes, 0
        for data in self._pieces_of(response.ranges):
            self._sent += len(data)
            # With the last bytes, the server would register a mixture of two models.
            if self._sent == self._weight_bytes:
                self._files.check_unchanged()
            if self._weight_bytes:
                self._progress.update(self._sent, self._weight_bytes)
            yield kiln_pb2.LoadOnnxRequest(data=data)

    def _pieces_of(self, ranges: Sequence[kiln_pb2.FileRange]) -> Iterator[bytes]:
        parts: list[bytes] = []
        room = PIECE_BYTES
        for wanted in ranges:
            self._files.check_range(wanted)
            offset, end = wanted.offset, wanted.offset + wanted.size
            while size := min(room, end - offset):
                parts.append(self._files.read(wanted.file, offset, size))
                offset += size
                room -= size
                if room == 0:
                    yield b"".join(parts)
                    parts, room = [], PIECE_BYTES
        if parts:
            yield b"".join(parts)
