"""The REST form of the Open Inference Protocol, with curl and with Triton's client."""

import gzip
import json
import socket
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tritonclient.grpc as triton_grpc

from tests.cli.command import Command
from tests.e2e.support.asserts import assert_same
from tests.e2e.support.certificates import Authority
from tests.e2e.support.model_folder import X, publish, version_model, version_that_gave
from tests.e2e.support.onnx_models import parse
from tests.e2e.support.rest import curl, inference
from tests.e2e.support.server import PATIENCE_SECONDS, Server, wait_until
from tests.e2e.support.wire import MIB

HTTP = "--http", "127.0.0.1:0"
NEG = inference(X=np.int32([1, -2]))
ENDLESS = """m (int64 n) => (float y) {
    zero = Constant<value_float = 0.0>()
    y = Loop(n, , zero) <body = b (int64 i, bool go, float a) => (bool on, float c) {
        on = Identity(go)
        c = Sin(a)
    }>
}"""
SUM = """m (int32[1] x, int32[1] past) => (int32[1] y, int32[1] present) {
    y = Add(x, past)
    present = Identity(y)
}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for number in 1, 2:
        publish(folder, f"m/{number}/model.onnx", version_model(number))
    publish(folder, "endless.onnx", parse(ENDLESS))
    publish(folder, "sum.onnx", parse(SUM))
    return folder


@pytest.fixture(scope="module")
def server(binary, shared_cache, folder):
    with Server(binary, *HTTP, *shared_cache, "--graph-dir", folder) as shared:
        yield shared


def get(server, path, *flags, **options):
    return curl(f"http://{server.http_address}/v2{path}", *flags, **options)


def infer(server, model, body, *flags):
    return get(server, f"/models/{model}/infer", *flags, body=body)


def open_socket(server, cleanup, first_bytes):
    host, _, port = server.http_address.rpartition(":")
    connection = cleanup(socket.create_connection((host, int(port)), PATIENCE_SECONDS))
    connection.sendall(first_bytes)
    return connection


def head_of(model, size):
    return f"POST /v2/models/{model}/infer HTTP/1.1\r\nContent-Length: {size}\r\n\r\n".encode()


def test_curl_describes_and_calls_a_model_and_its_versions(server):
    assert get(server, "/models/m").json == {
        "name": "m",
        "versions": ["1", "2"],
        "platform": "opkiln",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 16]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 16]}],
    }
    for path, number in ("m", 2), ("m/versions/1", 1):
        reply = infer(server, path, inference(x=X) | {"id": 'a "b"'})
        assert version_that_gave(*reply.outputs) == number
        assert (reply.json["model_version"], reply.json["id"]) == (str(number), 'a "b"')
    for path in "", "/", "/health/live", "/health/ready", "/models/m/versions/1/ready":
        assert get(server, path).status == get(server, path, "--head").status == 200
    assert "binary_tensor_data" in get(server, "").json["extensions"]
    index = get(server, "/repository/index", "-XPOST").json
    assert {"name": "m", "version": "2", "state": "READY"} in index


# Its gevent must not meet the gRPC of the other tests, so it has a process of its own.
TRITON_SCRIPT = """
import sys
import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException
from tests.e2e.support.model_folder import X, version_that_gave

client = triton.InferenceServerClient(sys.argv[1], concurrency=4)
assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("m", "1")
assert not client.is_model_ready("absent")
assert client.get_server_metadata()["name"] == "opkiln"
assert client.get_model_metadata("Add:float16")["inputs"][0]["datatype"] == "FP16"
config = client.get_model_config("m")
assert (config["max_batch_size"], config["input"][0]["data_type"]) == (0, "TYPE_FP32")
for binary_in in True, False:
    x = triton.InferInput("x", list(X.shape), "FP32").set_data_from_numpy(X, binary_in)
    for outputs in None, *([triton.InferRequestedOutput("y", each)] for each in (True, False)):
        assert version_that_gave(client.infer("m", [x], outputs=outputs).as_numpy("y")) == 2
for way in "gzip", "deflate":
    options = {"request_compression_algorithm": way, "response_compression_algorithm": way}
    assert version_that_gave(client.infer("m", [x], "1", **options).as_numpy("y")) == 1
for pending in [client.async_infer("m", [x]) for _ in range(12)]:
    assert version_that_gave(pending.get_result().as_numpy("y")) == 2
(first, second) = client.get_inference_statistics("m")["model_stats"]
assert (first["inference_count"], second["inference_stats"]["success"]["count"]) == (2, 18)

# One input is binary and one is not, and so are the outputs, in another order than the operator's.
inputs = [
    triton.InferInput("K", [1], "INT64").set_data_from_numpy(np.int64([2]), False),
    triton.InferInput("X", [3], "FP16").set_data_from_numpy(np.float16([5, 9, 7])),
]
outputs = [triton.InferRequestedOutput("Indices"), triton.InferRequestedOutput("Values", False)]
result = client.infer("TopK", inputs, outputs=outputs, parameters={"largest": False})
assert (result.as_numpy("Values").tolist(), result.as_numpy("Indices").tolist()) == ([5, 7], [0, 2])

def number(name, value):
    return triton.InferInput(name, [1], "INT32").set_data_from_numpy(np.int32([value]))

client.infer("sum", [number("x", 1), number("past", 10)], sequence_id=7, sequence_start=True)
assert client.infer("sum", [number("x", 5)], sequence_id=7, sequence_end=True).as_numpy("y") == 16

client.unload_model("m")
unloaded = {"name": "m", "version": "2", "state": "UNAVAILABLE", "reason": "unloaded"}
assert unloaded in client.get_model_repository_index()
with pytest.raises(InferenceServerException, match="404.*has been unloaded"):
    client.infer("m", [x])
with pytest.raises(InferenceServerException, match="501.*no config"):
    client.load_model("m", config="{}")
client.load_model("m")
assert client.is_model_ready("m")
"""


def test_tritons_client_works_unchanged(start_server, shared_cache, folder, pytestconfig):
    server = start_server(*HTTP, *shared_cache, "--graph-dir", folder)
    command = [sys.executable, "-c", TRITON_SCRIPT, server.http_address]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True, timeout=PATIENCE_SECONDS)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
)
def test_json_carries_every_value_of_a_dtype_exactly(server, dtype):
    x = np.frombuffer(np.random.default_rng(1).bytes(4096), dtype)
    if dtype == "?":
        x = x.view("u1") > 127
    elif dtype[0] == "f":
        x = np.append(x, np.array([0, -0.0, np.inf, -np.inf, np.nan, np.finfo(dtype).max], dtype))
    else:
        x = np.append(x, np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype))
    (y,) = infer(server, "Identity", inference(input=x)).outputs
    assert_same(y, x)


def test_json_counts_however_a_tool_has_saved_it(server):
    tensor = {"data": [[1, 2.0], [3e0, 4]], "shape": [2, 2], "datatype": "INT32", "name": "data"}
    request = {"outputs": None, "inputs": [tensor], "parameters": {"axes": [0], "keepdims": False}}
    text = (
        json.dumps(request | {"id": "é", "model_name": "ReduceSum"}, indent=2, ensure_ascii=False)
        + "\n"
    )
    for encoding in "utf-8", "utf-8-sig", "utf-16":
        (y,) = infer(server, "ReduceSum", text.replace("\n", "\r\n").encode(encoding)).outputs
        assert y.tolist() == [4, 6]
    for name, pack in ("gzip", gzip.compress), ("deflate", zlib.compress):
        flags = f"-HContent-Encoding: {name}", "-HTransfer-Encoding: chunked"
        assert infer(server, "ReduceSum", pack(text.encode()), *flags).outputs[0].tolist() == [4, 6]


def test_a_body_of_bytes_alone_is_a_models_one_input(server):
    reply = infer(server, "m", X.tobytes(), "-HInference-Header-Content-Length: 0")
    (length,) = map(int, reply.headers["inference-header-content-length"])
    assert json.loads(reply.body[:length])["outputs"][0]["shape"] == list(X.shape)
    assert version_that_gave(np.frombuffer(reply.body[length:], np.float32).reshape(X.shape)) == 2


def changed(**keys):
    return {"inputs": [NEG["inputs"][0] | keys]}


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "not a JSON object"),
        (b"[]", 400, "not a JSON object"),
        (json.dumps(NEG).encode()[:-9], 400, "not a JSON object"),
        (2 * json.dumps(NEG).encode(), 400, "goes on after"),
        ({}, 400, 'no "inputs"'),
        (NEG | {"parameter": {}}, 400, '"parameter": the keys here are'),
        (json.dumps(NEG).replace('"data"', '"data": [3, 4], "data"').encode(), 400, "came twice"),
        (changed(shape=[2, 3], data=[[1, 2], [3, 4], [5, 6]]), 400, "3 values in each list"),
        (changed(shape=[2, 2], data=[[1, 2], [3, 4], []]), 400, "needs 2 lists, but 3 came"),
        (changed(shape=[2, 2], data=[1, [2, 3], 4]), 400, "not nested as [2,2] is"),
        (NEG | {"parameters": {"sequence_id": 1.5}}, 400, "sequence_id"),
        (NEG | {"parameters": {"sequence_id": 1, "sequence_end": "yes"}}, 400, "a boolean"),
        ({"inputs": {"X": [1]}}, 400, "expected a list"),
        (changed(data=[1]), 400, "needs 2 values, but 1 came"),
        (changed(data=[1, 2, 3]), 400, "needs 2 values, but 3 came"),
        (changed(data=[1, 2.5]), 400, "2.5"),
        (changed(data=[1, 2**31]), 400, "2147483648"),
        (changed(data=[1, None]), 400, '"null" is not a number'),
        (changed(data=[1, "2"]), 400, "is not a number"),
        (changed(data=None), 400, 'no "data"'),
        (changed(shape=None), 400, 'no "shape"'),
        (changed(shape=[-1]), 400, "-1"),
        (changed(datatype="BYTES"), 400, "BYTES"),
        (changed(data=None, parameters={"binary_data_size": 8}), 400, "0 bytes are left"),
        (changed(data=None, parameters={"shared_memory_region": "a"}), 501, "shared_memory"),
        (changed(shape=[2**30]), 413, "256 MiB"),
        (b'{"inputs":[{"shape":[],"datatype":"FP32","data":' + b"[" * 99999 + b"]" * 99999 + b"}]}",
         400, "not nested"),
        (NEG | {"parameters": {"axis": 1}}, 400, "axis"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_a_bad_request_gets_its_cause_as_json(server, body, status, words):
    infer(server, "Neg", body).assert_error(status, words)


def test_inputs_whose_names_are_wrong_do_not_go_by_their_order(server):
    one, ten = np.int32([1]), np.int32([10])
    infer(server, "Sub", inference(b=one, a=ten)).assert_error(400, 'did you mean "A"')
    assert infer(server, "Sub", inference(a=ten, b=one)).outputs == [9]
    infer(server, "sum", inference(first=one, second=ten)).assert_error(400, "x, past")


def test_a_sequences_flags_may_be_numbers(server):
    for _ in range(2):
        flags = {"sequence_id": "numbered", "sequence_start": 1, "content_type": "np"}
        assert infer(
            server, "sum", inference(flags, x=np.int32([1]), past=np.int32([2]))
        ).outputs == [3]
    last = inference({"sequence_id": "numbered", "sequence_end": 1}, x=np.int32([4]))
    assert infer(server, "sum", last).outputs == [7]
    infer(server, "sum", last).assert_error(404, "has no state")


def test_a_wrong_path_method_or_size_gets_its_own_status(server):
    infer(server, "Nge", NEG).assert_error(404, "unknown operator")
    infer(server, "%ff", NEG).assert_error(404)
    infer(server, "m/versions/7", NEG).assert_error(404, "no version 7")
    get(server, "/models/absent/ready").assert_error(404)
    get(server, "/systemsharedmemory/unregister", "-XPOST").assert_error(501)
    get(server, "/modls").assert_error(404, "/v2/models/NAME/infer")
    (wrong := get(server, "/models/m/infer")).assert_error(405, "takes POST")
    assert wrong.headers["allow"] == ["POST"]
    get(server, "/repository/index", body=b" " * MIB).assert_error(413, "64 KiB")
    bomb = gzip.compress(bytes(MIB), 1)
    get(server, "/repository/index", "-HContent-Encoding: gzip", body=bomb).assert_error(413)
    flags = f"-HContent-Length: {2**40}", "-HExpect: 100-continue"
    infer(server, "Neg", b"{}", *flags).assert_error(413, "256 MiB")
    sizes = inference(input=np.int64([2**27]))
    infer(server, "ConstantOfShape", sizes).assert_error(413, "binary data")


def test_a_call_ends_at_its_deadline_or_when_its_client_goes(start_server, folder, cleanup):
    server = start_server(*HTTP, "--graph-dir", folder, "--stall-timeout", "1s")
    forever = inference(n=np.int64(2**62))
    # It outlasts the time for which a connection may be idle.
    infer(server, "endless", forever | {"parameters": {"timeout": 2_500_000}}).assert_error(504)
    body = json.dumps(forever).encode()
    connection = open_socket(server, cleanup, head_of("endless", len(body)) + body)
    wait_until(lambda: server.metrics().total("opkiln_requests_in_flight") == 1)
    connection.close()
    ended = {"model": "endless", "code": "CANCELLED"}
    wait_until(lambda: server.metrics().total("opkiln_model_requests_total", **ended) == 1)
    assert open_socket(server, cleanup, b"GET /v2").recv(1) == b""


def test_a_call_is_admitted_and_counted_as_any_other(start_server):
    server = start_server(*HTTP, "--device-memory", "64KiB")
    infer(server, "Neg", inference(X=np.ones(20_000, np.int32))).assert_error(413, "64 KiB")
    assert infer(server, "Neg", NEG).outputs[0].tolist() == [-1, 2]
    metrics = server.metrics()
    assert metrics.total("opkiln_rejections_total", reason="too_large") == 1
    assert metrics.total("opkiln_requests_total", op="Neg", code="OK") == 1


def test_slow_and_idle_connections_starve_nobody(start_server, connect, cleanup):
    # So few descriptors leave room for 64 connections.
    server = start_server(*HTTP, wrapper=["prlimit", "--nofile=256"])
    for start in b"G", b"GET /v2 HTTP/1.1\r\n\r\n", head_of("Neg", 1000) + b"{":
        for _ in range(150):
            open_socket(server, cleanup, start)
        wait_until(lambda: get(server, "").status == 200)
        assert infer(server, "Neg", NEG).outputs[0].tolist() == [-1, 2]
    assert connect(server).run("Neg", np.int32(1)) == -1


def test_a_drain_lets_a_request_end_but_waits_for_no_idle_connection(start_server, cleanup):
    server = start_server(*HTTP, "--drain-timeout", "1h")
    open_socket(server, cleanup, b"GET /v2 HTTP/1.1\r\n\r\n").recv(1)
    body = json.dumps(NEG).encode()
    head = head_of("Neg", len(body)).replace(b"\r\n\r\n", b"\r\nExpect: 100-continue\r\n\r\n")
    slow = open_socket(server, cleanup, head)
    assert slow.recv(1024).startswith(b"HTTP/1.1 100")
    server.process.terminate()
    wait_until(lambda: get(server, "/health/ready").status == 503)
    slow.sendall(body)
    assert b"this server is stopping" in slow.makefile("rb").read()
    server.wait_for_clean_exit()


def test_a_call_that_outlasts_the_drain_is_told_so(start_server, folder, cleanup):
    server = start_server(*HTTP, "--graph-dir", folder, "--drain-timeout", "0s")
    body = json.dumps(inference(n=np.int64(2**62))).encode()
    connection = open_socket(server, cleanup, head_of("endless", len(body)) + body)
    wait_until(lambda: server.metrics().total("opkiln_requests_in_flight") == 1)
    server.stop()
    wait_until(lambda: "this server is stopping" in server.log())
    assert b" 200 " not in connection.makefile("rb").read()


@pytest.mark.parametrize(
    "header",
    [
        "Origin: https://example.org",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Host: example.org:8000",
        "Host: localhost.example.org",
        "Host: 127.0.0.1.example.org",
    ],
)
def test_a_web_page_cannot_call(server, header):
    infer(server, "Neg", NEG, f"-H{header}").assert_error(403, "web page")
    get(server, "/repository/models/m/unload", "-XPOST", f"-H{header}").assert_error(403)
    get(server, "/models/m", f"-H{header}").assert_error(403)
    for own in "Host: LocalHost:1", "Host: [::1]:1", "Sec-Fetch-Site: none":
        assert get(server, "/models/m/ready", f"-H{own}").status == 200


def test_tokens_and_graphs_are_those_of_grpc(start_server, connect, tmp_path):
    (tmp_path / "tokens").write_text("alice\nbob\n")
    server = start_server(*HTTP, "--token-file", tmp_path / "tokens")
    connect(server, token="alice").load_onnx(version_model(3), "own")
    request = inference(x=X)
    assert (
        version_that_gave(*infer(server, "own", request, "--oauth2-bearer", "alice").outputs) == 3
    )
    infer(server, "own", request, "--oauth2-bearer", "bob").assert_error(404)
    (nobody := infer(server, "own", b" " * 8 * MIB, "-HExpect:")).assert_error(401, "needs a token")
    assert nobody.headers["www-authenticate"] == ["Bearer"]
    get(server, "/absent", "--oauth2-bearer", "eve").assert_error(401)
    assert get(server, "/health/ready").status == 200


def test_tls_is_that_of_grpc_and_follows_its_files(start_server, tmp_path):
    ours, other = Authority(tmp_path), Authority(tmp_path, "other")
    identity = ours.issue("server")
    server = start_server(*HTTP, *identity.server_flags, "--tls-client-ca", ours.cert)

    def status(authority, client):
        flags = ["--cert", client.cert, "--key", client.key] if client else []
        return curl(f"https://{server.http_address}/v2", "--cacert", authority.cert, *flags).status

    client = ours.issue("client")
    assert status(ours, client) == 200
    for stranger in None, other.issue("client"), ours.issue("old", expired=True):
        assert status(ours, stranger) == 0
    assert get(server, "").status == 0
    renewed = other.issue("server")
    renewed.key.rename(identity.key)
    renewed.cert.rename(identity.cert)
    wait_until(lambda: status(other, client) == 200)


def test_the_port_is_open_to_others_only_if_it_says_who_may_call(binary, tmp_path):
    serve = Command(binary, tmp_path, "--listen", "127.0.0.1:0", "--metrics", "off")
    assert '--http is "0.0.0.0:0"' in serve.failure(2, "serve", "--http", "0.0.0.0:0")


def test_a_traceparent_reaches_the_log_from_either_port(start_server):
    server = start_server(*HTTP)
    sampled, unsampled, by_grpc = (f"00-{32 * c}-{16 * c}-0{c}" for c in "123")
    infer(server, "Neg", NEG, f"-Htraceparent: {sampled}")
    infer(server, "Neg", NEG, f"-Htraceparent: {unsampled}")
    infer(server, "Nag", NEG, f"-Htraceparent: {unsampled}")
    infer(server, "Nog", NEG, '-Htraceparent: 00-" event=forged')
    infer(server, "Neg", NEG, f"-Htraceparent: 00-{32 * '0'}-{16 * '1'}-01")
    x = triton_grpc.InferInput("X", [0], "FP32")
    with triton_grpc.InferenceServerClient(server.address) as client:
        client.infer("Neg", [x], headers={"traceparent": by_grpc})
    wait_until(lambda: by_grpc in server.log())
    lines = [line for line in server.log().splitlines() if "traceparent=" in line]
    assert len(lines) == 3
    for line, words in zip(
        lines, [(sampled, "code=OK"), (unsampled, "Nag"), (by_grpc, "op=Neg")], strict=True
    ):
        assert all(word in line for word in words)
    assert "forged" not in server.log()
