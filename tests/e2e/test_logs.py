"""One structured line for each failed request, in which a client's text stays text."""

import codecs
import re
from contextlib import suppress

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2 as oip

import opkiln
from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.asserts import fails
from tests.e2e.support.samples import ramp
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until
from tests.e2e.support.wire import MIB, header, inline

KILN, OIP = "/opkiln.v1.Kiln/", "/inference.GRPCInferenceService/"
ONE = inline(np.int8([1]))

_FIELD = r'([a-z_]+)=(?:"((?:[^"\\]|\\.)*)"|([^\s"=]+))'


def parse(line):
    """A line of logfmt, strictly."""
    assert re.fullmatch(rf"{_FIELD}(?: {_FIELD})*", line), line
    assert line.isascii(), line
    assert line.isprintable(), line
    pairs = [(key, quoted or bare) for key, quoted, bare in re.findall(_FIELD, line)]
    assert len(dict(pairs)) == len(pairs), line
    return {key: codecs.escape_decode(value)[0].decode(errors="replace") for key, value in pairs}


def failures(server):
    """Stops the server, so that no line can be late."""
    server.stop()
    events = map(parse, server.log().splitlines())
    return [event for event in events if event["event"] == "request_failed"]


def send(channel, rpc, message, *metadata):
    """Sends one message to any RPC, and returns that when it has ended."""
    data = message if isinstance(message, bytes) else message.SerializeToString()
    call = channel.stream_stream(rpc)(iter([data]), PATIENCE_SECONDS, metadata)
    with suppress(grpc.RpcError):
        list(call)
    return call


def request_id(call):
    return dict(call.initial_metadata())["x-request-id"]


@pytest.fixture
def server(start_server):
    return start_server()


def test_each_failed_request_has_one_line_with_the_id_that_its_client_got(server, wire):
    requests = {
        KILN + "Execute": header("Sofmax", ONE),
        KILN + "ExecuteStream": pb.StreamRequest(header=header("Sofmax", ONE)),
        KILN + "Compile": pb.CompileRequest(call=header("Sofmax", ONE)),
        KILN + "ListOperators": pb.ListOperatorsRequest(name="Sofmax"),
        OIP + "ModelInfer": oip.ModelInferRequest(model_name="Sofmax"),
        OIP + "ModelStreamInfer": oip.ModelInferRequest(model_name="Sofmax"),
        OIP + "ModelMetadata": oip.ModelMetadataRequest(name="Sofmax"),
        OIP + "ModelConfig": oip.ModelConfigRequest(name="Sofmax"),
        OIP + "ModelStatistics": oip.ModelStatisticsRequest(name="Sofmax"),
    }
    ids = {rpc: request_id(send(wire.channel, rpc, request)) for rpc, request in requests.items()}
    lines = failures(server)

    assert len(set(ids.values())) == len(lines) == len(requests)
    assert {line["rpc"]: line["request_id"] for line in lines} == {
        rpc.rpartition("/")[2]: each for rpc, each in ids.items()
    }
    for line in lines:
        assert (line["level"], line["code"]) == ("warning", "NOT_FOUND")
        assert line["message"] == 'unknown operator "Sofmax"; did you mean "Softmax"?'
        assert "127.0.0.1:" in line["peer"]
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", line["time"])


def test_requests_that_succeed_and_streams_that_close_have_none(server, wire):
    with opkiln.connect(server.address) as kiln, kiln.upload(ramp(4 * MIB)) as handle:
        kiln.compile("Neg", handle)
        kiln.run("Neg", handle)
        kiln.status()
    wire.execute("Neg", ONE)
    wire.stream().assert_usable()
    assert failures(server) == []


def test_calls_of_a_stream_share_its_id_and_have_their_own_numbers(server, stream):
    x = ramp(4 * MIB)
    stream.send_call(5, "Add", x, ramp(12))
    stream.assert_usable(6)
    stream.open(7, "Neg", x, timeout_seconds=0.01)
    stream.open(8, "Abs", x)
    stream.send(8, cancel=True)
    for call in (5, 7, 8):
        stream.finish(call)
    lines = failures(server)

    assert {line["request_id"] for line in lines} == {request_id(stream.rpc)}
    assert sorted((line["call"], line["op"], line["code"]) for line in lines) == [
        ("5", "Add", "INVALID_ARGUMENT"),
        ("7", "Neg", "DEADLINE_EXCEEDED"),
        ("8", "Abs", "CANCELLED"),
    ]


def test_a_client_that_vanishes_within_a_call_has_a_line(server, stream):
    stream.open(1, "Neg", ramp(MIB))
    wait_until(lambda: server.metrics().total("opkiln_requests_in_flight") == 1)
    stream.rpc.cancel()
    assert [line["op"] for line in failures(server)] == ["Neg"]


@pytest.mark.parametrize(
    "rpc", [KILN + "Execute", KILN + "ExecuteStream", OIP + "ModelInfer", OIP + "ModelStreamInfer"]
)
def test_a_message_that_does_not_parse_has_a_line(server, wire, rpc):
    call = send(wire.channel, rpc, b"\xff")
    assert [(line["request_id"], line["code"]) for line in failures(server)] == [
        (request_id(call), "INVALID_ARGUMENT")
    ]


def test_a_clients_own_id_is_used_if_it_is_plain(server, wire):
    given = ["trace-1.a:b_C", 'x" code=OK', "x" * 129]
    calls = [send(wire.channel, KILN + "Execute", b"", ("x-request-id", each)) for each in given]
    ids = list(map(request_id, calls))
    assert [each in ids for each in given] == [True, False, False]
    assert [line["request_id"] for line in failures(server)] == ids


def test_lines_tell_callers_apart_and_show_no_token(start_server, connect, tmp_path):
    (tmp_path / "tokens").write_text("s3cret-a\ns3cret-b\n")
    server = start_server("--token-file", tmp_path / "tokens")
    for token in ("s3cret-a", "s3cret-b", "s3cret-a"):
        with fails("NOT_FOUND"):
            connect(server, token=token).run("Sofmax", 1)
    stranger = connect(server, token="s3cret-c", shared_memory=False)
    for call in (lambda: stranger.run("Neg", 1), stranger.status):
        with fails("UNAUTHENTICATED"):
            call()
    a, b, a_again, *refused = failures(server)

    assert a["caller"] == a_again["caller"] != b["caller"]
    assert [(line["code"], line.get("caller")) for line in refused] == 2 * [
        ("UNAUTHENTICATED", None)
    ]
    assert "s3cret" not in server.log()


def places_for(text):
    """A failing request for each place where a client can put text."""
    tensor = {"name": "X", "datatype": "INT8", "shape": [0]}
    calls = [
        header(text, ONE),
        header("Neg", ONE, soc=text),
        header("Neg", ONE, engine=text),
        header("Neg", ONE, out_dtype=text),
        header("Neg", ONE, attrs={text: {"i": 1}}),
        header("Cast", ONE, attrs={"to": {"s": text}}),
        header("Softmax", inline(np.float32([1])), attrs={"axis": {"s": text}}),
        header("Neg", pb.Tensor(dtype=text)),
        header("Neg", pb.Tensor(dtype="int8", shape=[0], format=text)),
        header("Neg", pb.Tensor(handle=text)),
    ]
    inferences = [
        {"model_name": text},
        {"model_name": f"Neg:{text}"},
        {"model_version": text},
        {"inputs": [tensor, tensor | {"name": text}]},
        {"inputs": [tensor | {"datatype": text}]},
        {"outputs": [{"name": text}]},
        {"parameters": {text: {}}},
        {"inputs": [tensor], "parameters": {"soc": {"string_param": text}}},
    ]
    usual = {"model_name": "Neg", "id": text[:1000]}
    return [(KILN + "Execute", call) for call in calls] + [
        (OIP + "ModelInfer", oip.ModelInferRequest(**usual | fields)) for fields in inferences
    ]


@pytest.mark.parametrize(
    "text",
    [
        "ZZ\ntime=2030-01-01T00:00:00.000Z level=info event=forged\r\n",
        'ZZ" code=OK \\" a\\\'b \\',
        "ZZ\x1b[2J\0\x7f\u202e\u2028\x85é",
        'ZZ"} 1\nopkiln_forged{a="%s%n{}{0}',
        "ZZ" + "é" * 100_000,
    ],
    ids=["lines", "quotes", "controls", "formats", "long"],
)
def test_a_clients_text_stays_text_in_the_log_and_never_becomes_a_label(server, wire, text):
    calls = [send(wire.channel, *request) for request in places_for(text)]
    metrics = server.metrics()
    lines = failures(server)

    assert "ZZ" not in metrics.text
    assert metrics.total("opkiln_requests_total") == len(calls)
    assert [(line["code"], line["message"]) for line in lines] == [
        (call.code().name, call.details()) for call in calls
    ]
    assert all("ZZ" in line["message"] for line in lines)
    assert max(map(len, server.log().splitlines())) < 5000
