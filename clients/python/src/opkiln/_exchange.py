"""One call's side of a gRPC stream, without any input or output of its own."""

from collections.abc import Iterator

from opkiln import _frames
from opkiln._answer import Answer
from opkiln._request import Request
from opkiln.v1 import kiln_pb2


class Exchange(Answer):
    """One thread may send the `frames()` while another receives."""

    def __init__(self, request: Request, call_id: int) -> None:
        super().__init__(call_id, request.out)
        self._request = request

    @property
    def has_chunks(self) -> bool:
        return bool(self._request.large_inputs)

    def frames(self) -> Iterator[bytes]:
        """The messages to send. They stop early once the call has failed."""
        request = self._request
        first = kiln_pb2.StreamRequest(call_id=self.call_id, header=request.header)
        for frame in _frames.encode_frames(
            self.call_id, first.SerializeToString(), request.large_inputs
        ):
            yield frame
            if self.ended:
                return
