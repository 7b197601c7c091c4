"""A bare client for tests of the protocol. It sends what it is told, and checks what comes back."""

import queue
from collections import defaultdict
from dataclasses import dataclass, field

import grpc
import numpy as np

import opkiln
from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until

KIB, MIB = 1 << 10, 1 << 20

_CODES = {code.value[0]: code for code in grpc.StatusCode}


def described(array):
    return pb.Tensor(dtype=array.dtype.name, shape=array.shape)


def inline(array):
    return pb.Tensor(dtype=array.dtype.name, shape=array.shape, data=array.tobytes())


def header(op, *tensors, **fields):
    return pb.ExecuteRequest(op=op, inputs=tensors, **fields)


def outer_sum(byte_count, **fields):
    """The header of a small call whose result has this many bytes, and that result."""
    row = np.arange(1024, dtype=np.int32)
    column = np.arange(0, byte_count // 4, 1024, dtype=np.int32)[:, None]
    result = np.arange(byte_count // 4, dtype=np.int32).reshape(-1, 1024)
    return header("Add", inline(column), inline(row), **fields), result


def chunks_of(array, tensor=0, size=MIB):
    data = array.tobytes()
    return [
        pb.Chunk(tensor=tensor, offset=offset, data=data[offset : offset + size])
        for offset in range(0, len(data), size)
    ]


def to_array(tensor, data):
    return np.frombuffer(data, tensor.dtype).reshape(tuple(tensor.shape))


@dataclass
class Reply:
    """What has come for one call so far."""

    outputs: list = field(default_factory=list)
    data: dict = field(default_factory=lambda: defaultdict(bytearray))
    stats: pb.Stats | None = None
    error: opkiln.Error | None = None

    @property
    def ended(self):
        return self.stats is not None or self.error is not None

    def add(self, response):
        assert not self.ended, "a message came after its call's end"
        if response.outputs:
            assert not self.outputs, "the outputs were described twice"
            self.outputs = list(response.outputs)
        for chunk in response.chunks:
            assert chunk.tensor < len(self.outputs), "a chunk came before its description"
            assert chunk.offset == len(self.data[chunk.tensor]), "a chunk is out of order"
            self.data[chunk.tensor] += chunk.data
        if response.HasField("stats"):
            assert not response.HasField("error")
            self.stats = response.stats
        if response.HasField("error"):
            error = response.error
            self.error = opkiln.Error(_CODES[error.code], error.message, error.retry_after_ms / 1e3)

    def arrays(self):
        assert self.stats is not None, f"the call did not succeed: {self.error}"
        return [to_array(tensor, self.data[index]) for index, tensor in enumerate(self.outputs)]

    def array(self):
        (only,) = self.arrays()
        return only


class Stream:
    """One ExecuteStream. It reads only when asked to."""

    def __init__(self, channel):
        self.replies = defaultdict(Reply)
        self._outbox = queue.Queue()
        method = channel.stream_stream(
            "/opkiln.v1.Kiln/ExecuteStream", response_deserializer=pb.StreamResponse.FromString
        )
        self.rpc = method(self._messages(), timeout=PATIENCE_SECONDS)

    def _messages(self):
        for message in iter(self._outbox.get, None):
            yield message
            self._outbox.task_done()

    def send_bytes(self, message):
        self._outbox.put(message)

    def send(self, call_id, **fields):
        self.send_bytes(pb.StreamRequest(call_id=call_id, **fields).SerializeToString())

    def send_chunks(self, call_id, chunks):
        for chunk in chunks:
            self.send(call_id, chunks=[chunk])

    def open(self, call_id, op, *arrays, **fields):
        """Sends a header that promises the arrays."""
        self.send(call_id, header=header(op, *map(described, arrays), **fields))

    def send_contents(self, call_id, *arrays):
        """Sends each array whole."""
        for index, array in enumerate(arrays):
            self.send_chunks(call_id, chunks_of(array, index))

    def send_call(self, call_id, op, *arrays, **fields):
        self.open(call_id, op, *arrays, **fields)
        self.send_contents(call_id, *arrays)

    def sync(self):
        """Waits until the server has acted on everything that was sent, by way of one more call."""
        self.send(1 << 41, header=header("NoSuchOperator"))
        self.finish(1 << 41)

    def flush(self):
        """Waits until gRPC has taken everything that was sent."""
        wait_until(lambda: self._outbox.unfinished_tasks == 0)

    def half_close(self):
        self._outbox.put(None)

    def read(self):
        response = next(self.rpc)
        for each in (
            map(pb.StreamResponse.FromString, response.batch) if response.batch else [response]
        ):
            self.replies[each.call_id].add(each)
        return response

    def finish(self, call_id):
        """Reads until this call has ended, and returns its reply."""
        while not self.replies[call_id].ended:
            self.read()
        return self.replies.pop(call_id)

    def read_to_end(self):
        """Returns the stream's status, in the form of an error even when it is OK."""
        try:
            while True:
                self.read()
        except (StopIteration, grpc.RpcError):
            return opkiln.Error(self.rpc.code(), self.rpc.details())

    def assert_usable(self, call_id=1 << 40):
        self.send(call_id, header=header("Neg", inline(np.int32([1, -2]))))
        assert self.finish(call_id).array().tolist() == [-1, 2]


class Wire:
    """A connection with gRPC's default limit of 4 MiB on what it receives."""

    def __init__(self, server):
        # Without probing, the window stays small, so results that are not read stay on the server.
        options = [
            ("grpc.http2.bdp_probe", 0),
            ("grpc.enable_retries", 0),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        self.channel = grpc.insecure_channel(server.address, options)
        self._streams = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
        for stream in self._streams:
            stream.half_close()

    def stream(self):
        self._streams.append(Stream(self.channel))
        return self._streams[-1]

    def method(self, name):
        return self.channel.unary_unary(
            f"/opkiln.v1.Kiln/{name}",
            _serialize,
            getattr(pb, name + "Response").FromString,
        )

    def unary(self, name, request):
        """Raises opkiln.Error, whose `retry_after` is the pushback trailer in seconds."""
        try:
            return self.method(name)(request, timeout=PATIENCE_SECONDS)
        except grpc.RpcError as error:
            pushback = dict(error.trailing_metadata()).get("grpc-retry-pushback-ms")
            retry_after = pushback and int(pushback) / 1e3
            raise opkiln.Error(error.code(), error.details(), retry_after) from None

    def execute(self, op, *tensors, **fields):
        return self.unary("Execute", header(op, *tensors, **fields))

    def status(self):
        return self.unary("GetStatus", pb.GetStatusRequest())

    def device(self):
        """The status of the server's only device."""
        (only,) = self.status().devices
        return only


def _serialize(request):
    return request if isinstance(request, bytes) else request.SerializeToString()
