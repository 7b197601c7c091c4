"""A message takes memory in proportion to its size, however it is made up."""

import hashlib
import queue
import struct

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2 as oip

from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.process import is_sanitized, memory_bytes
from tests.e2e.support.server import PATIENCE_SECONDS
from tests.e2e.support.wire import KIB, MIB, header, inline

KILN, OIP = "/opkiln.v1.Kiln/", "/inference.GRPCInferenceService/"
HEALTH = "/grpc.health.v1.Health/Check"
SIZE = 12 * MIB


def field(number, contents=b""):
    """A field of bytes, text or a message. Its length has the four bytes that any here needs."""
    if not contents:
        return bytes([number << 3 | 2, 0])
    length = [len(contents) >> shift & 0x7F | 0x80 for shift in (0, 7, 14)]
    return bytes([number << 3 | 2, *length, len(contents) >> 21]) + contents


def empty_fields(number, size=SIZE):
    return field(number) * (size // 2)


def saved_graph_of(message):
    """A file's header up to its checksum, as the protocol's manual gives it."""
    head = b"\x89KILN\r\n\x1a" + struct.pack("<III", 1, 0, len(message)) + message
    return head + hashlib.sha256(head).digest()


def send(channel, rpc, *messages, **options):
    """Gives the error that ended the RPC, or that its first answer holds."""
    try:
        answer = next(channel.stream_stream(rpc)(iter(messages), PATIENCE_SECONDS, **options))
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"
    return repr(answer)


FLOODS = {
    "tensors": (KILN + "Execute", lambda: empty_fields(2), "too many fields"),
    "attributes": (KILN + "Execute", lambda: empty_fields(3), "too many fields"),
    "unknown texts": (KILN + "Execute", lambda: empty_fields(15), "too many fields"),
    "unknown numbers": (KILN + "Execute", lambda: b"\x78\0" * (SIZE // 2), "too many fields"),
    "a group": (KILN + "Execute", lambda: b"\x7b" + empty_fields(1) + b"\x7c", "not a valid"),
    "chunks": (KILN + "ExecuteStream", lambda: empty_fields(3), "too many fields"),
    "a header": (KILN + "ExecuteStream", lambda: field(2, empty_fields(2)), "too many fields"),
    "a batch": (
        KILN + "ExecuteStream",
        lambda: field(6, field(2, empty_fields(2))),
        "too many fields",
    ),
    "a call to compile": (KILN + "Compile", lambda: field(1, empty_fields(2)), "too many fields"),
    "handles": (KILN + "Release", lambda: empty_fields(1), "too many fields"),
    "nodes": (KILN + "PutGraph", lambda: field(1, empty_fields(2)), "too many fields"),
    "a long saved graph": (
        KILN + "LoadGraph",
        lambda: field(3, saved_graph_of(empty_fields(2))),
        "too many fields",
    ),
    "a short saved graph": (
        KILN + "LoadGraph",
        lambda: field(3, saved_graph_of(empty_fields(2, 4 * MIB))),
        "too many fields",
    ),
    "inference": (OIP + "ModelInfer", lambda: empty_fields(5), "too many fields"),
    "streamed inference": (OIP + "ModelStreamInfer", lambda: empty_fields(5), "too many fields"),
    "a list in a text": (
        OIP + "ModelInfer",
        lambda: oip.ModelInferRequest(
            model_name="Neg", parameters={"a": {"string_param": "," * SIZE}}
        ).SerializeToString(),
        "the limit is",
    ),
    "lists in many texts": (
        OIP + "ModelInfer",
        lambda: oip.ModelInferRequest(
            model_name="Neg",
            parameters={str(n): {"string_param": "1," * (MIB // 2)} for n in range(SIZE // MIB)},
        ).SerializeToString(),
        "the limit is",
    ),
    "an id": (
        OIP + "ModelInfer",
        lambda: oip.ModelInferRequest(model_name="Neg", id="x" * SIZE).SerializeToString(),
        "the limit is 4096",
    ),
    "status": (KILN + "GetStatus", lambda: empty_fields(15), "64 KiB"),
    "metadata": (OIP + "ModelMetadata", lambda: empty_fields(15), "64 KiB"),
    "health": (HEALTH, lambda: empty_fields(15, MIB), "4 KiB"),
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_of_empty_fields_is_refused_before_it_is_parsed(start_server, open_wire, flood):
    rpc, make, cause = FLOODS[flood]
    server = start_server()
    before = memory_bytes(server.process, "VmHWM")
    assert cause in send(open_wire(server).channel, rpc, make())
    growth = memory_bytes(server.process, "VmHWM") - before
    assert growth < 8 * SIZE or is_sanitized(server.process)


def test_small_integers_may_not_decode_to_more_than_a_message_holds(wire):
    count = (256 * MIB) // 8 + 1
    tensor = pb.Tensor(dtype="int64", shape=[count]).SerializeToString() + field(8, bytes(count))
    assert "send tensors as bytes" in send(wire.channel, KILN + "Execute", field(2, tensor))


def test_many_fields_that_hold_something_pass(wire):
    handles = [f"{number:040}" for number in range(500_000)]
    assert wire.unary("Release", pb.ReleaseRequest(handles=handles)).released == 0
    values = np.arange(-1 << 19, 1 << 19)
    typed = pb.Tensor(dtype="int64", shape=values.shape, int_values=values.tolist())
    (total,) = wire.execute("ReduceSum", typed).outputs
    assert total.int_values == [values.sum()]


def test_an_attribute_has_a_limit(wire):
    long = header("ReduceSum", inline(np.int8([1])), attrs={"axes": {"ints": [0] * (MIB + 1)}})
    message = send(wire.channel, KILN + "Execute", long.SerializeToString())
    assert message.startswith("RESOURCE_EXHAUSTED: the call has 1048577 values")


def test_an_error_is_short_whatever_it_quotes(wire):
    long = header("Transpose", inline(np.int8([1])), attrs={"perm": {"ints": [0] * MIB}})
    wide = header("Neg", pb.Tensor(dtype="int8", ori_shape=[1] * MIB))
    for request in long, wide:
        message = send(wire.channel, KILN + "Execute", request.SerializeToString())
        assert message.startswith("INVALID_ARGUMENT")
        stream = wire.stream()
        stream.send(1, header=request)
        assert len(stream.finish(1).error.message) < 2500


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
@pytest.mark.parametrize("size", [0, KIB, 64 * KIB, 3 * MIB])
def test_a_compressed_request_gives_the_same_result(wire, compression, size):
    x = (np.arange(size) % 7).astype(np.int8)
    response = wire.method("Execute")(
        header("Neg", inline(x)), PATIENCE_SECONDS, compression=compression
    )
    assert response.outputs[0].data == (-x).tobytes()


def test_a_compressed_message_is_not_inflated_past_its_limit(start_server, open_wire):
    server = start_server()
    before = memory_bytes(server.process, "VmHWM")
    channel, gzip = open_wire(server).channel, grpc.Compression.Gzip
    assert "64 KiB" in send(channel, KILN + "GetStatus", bytes(100 * MIB), compression=gzip)
    assert memory_bytes(server.process, "VmHWM") - before < 50 * MIB


def test_a_health_check_without_a_request_is_not_kept_waiting(wire):
    never = queue.Queue()
    with pytest.raises(grpc.RpcError, match="CANCELLED"):
        next(wire.channel.stream_stream(HEALTH)(iter(never.get, None), PATIENCE_SECONDS))
    never.put(None)


def test_a_watcher_of_health_cannot_leave_more_with_the_server(wire):
    watch = HEALTH.replace("Check", "Watch")
    assert "one request" in send(wire.channel, watch, b"", b"")
    assert "4 KiB" in send(wire.channel, watch, b"", bytes(3 * MIB))
    never = queue.Queue()
    never.put(b"")
    with pytest.raises(grpc.RpcError, match="CANCELLED"):
        next(wire.channel.stream_stream(watch)(iter(never.get, None), PATIENCE_SECONDS))
    never.put(None)


def test_requests_that_never_come_take_no_thread(start_server, open_wire):
    wire, never = open_wire(start_server()), queue.Queue()
    method = wire.channel.stream_stream(KILN + "Compile")
    waiting = [method(iter(never.get, None), PATIENCE_SECONDS) for _ in range(600)]
    assert wire.status().threads > 0
    assert not any(rpc.done() for rpc in waiting)
    for rpc in waiting:
        rpc.cancel()
        never.put(None)
