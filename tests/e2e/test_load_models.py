"""`opkiln load MODEL`, over gRPC and over HTTP."""

import json

import numpy as np
import pytest

from tests.cli.command import Command
from tests.e2e.support.certificates import Authority
from tests.e2e.support.model_folder import publish, version_model
from tests.e2e.support.onnx_models import parse

# Only 0 and 1 are valid tokens.
ENCODER = parse(
    """m (int64[batch,length] ids, float[batch,length,?] mask) => (float[batch,length,2] y) {
        rows = Gather(table, ids)
        y = Mul(rows, mask)
    }""",
    table=np.float32([[1, 2], [3, 4]]),
)
BRIEFLY = "--duration", "300ms", "--json"


@pytest.fixture
def served(start_server, shared_cache, tmp_path):
    publish(tmp_path, "encoder.onnx", ENCODER)
    for number in 1, 2:
        publish(tmp_path, f"m/{number}/model.onnx", version_model(number))
    return lambda *flags: start_server(
        "--graph-dir", tmp_path, "--http", "127.0.0.1:0", *shared_cache, *flags
    )


@pytest.fixture
def command(binary, tmp_path):
    return Command(binary, tmp_path)


def target_of(server, transport):
    return "--target", f"http://{server.http_address}" if transport == "http" else server.address


@pytest.mark.parametrize("transport", ["stream", "http"])
def test_a_model_gets_its_declared_inputs_at_each_size_of_an_axis(
    served, command, connect, transport
):
    target = target_of(server := served(), transport)
    sizes = "--size", "length=3..5", "--size", "mask.2=2"
    report = json.loads(command.output("load", "encoder", *sizes, "--check", *target, *BRIEFLY))
    assert (report["errors"], report["settings"]["transport"]) == (0, transport)
    assert (
        server.metrics().total("opkiln_model_requests_total", code="OK") >= report["requests"] > 0
    )
    assert report["mix"][0]["name"] == "encoder (batch=1)"
    keys = " ".join(plan.key for plan in connect(server).status(plans=True).plans)
    assert all(f"int64[1,{length}], float32[1,{length},2]" in keys for length in (3, 4, 5))
    error = command.failure(1, "load", "encoder", "--size", "seq=8", *target)
    assert "the free axes are batch, length, mask.2" in error

    command.output("load", "m@1", *target, *BRIEFLY)
    assert server.metrics().total("opkiln_model_requests_total", model="m", version="1") > 0
    assert server.metrics().total("opkiln_model_requests_total", model="m", version="2") == 0


@pytest.mark.parametrize(
    "call",
    [
        ["ReduceSum", "float16[8,64]", "--attr", "axes=[1]", "--out-dtype", "float32"],
        ["Concat", "int8[2,3]", "int8[2,5]", "int8[2,1]", "--attr", "axis=1"],
        ["Relu", "float16[1,1,2,2,16]:NC1HWC0:NCHW[1,3,2,2]"],
        ["LayerNormalization", "float32[2,4]", "float32[4]"],
        ["Split", "float32[6]", "--outputs", "3"],
        ["LeakyRelu", "float32:[-1]", "--attr", "alpha=inf"],
        ["TopK", "float32[9]", "[2]", "--outputs", "1"],
    ],
    ids=lambda call: call[0],
)
def test_operators_over_http_agree_with_the_reference(served, command, call):
    target = target_of(served(), "http")
    report = json.loads(command.output("load", *call, "--check", *target, *BRIEFLY))
    assert report["errors"] == 0 < report["requests"]
    assert report["mix"][0]["check"] == "reference"


def test_http_takes_a_token_and_tls_and_reports_the_servers_errors(served, command, tmp_path):
    authority = Authority(tmp_path)
    (tmp_path / "tokens").write_text("alice\n")
    server = served("--token-file", tmp_path / "tokens", *authority.issue("server").server_flags)
    flags = "--transport", "http", "--target", server.http_address, "--root-cert", authority.cert
    assert "needs a token" in command.failure(1, "load", "m", *flags)
    command.environment["OPKILN_TOKEN"] = "alice"
    assert json.loads(command.output("load", "m", *flags, *BRIEFLY))["errors"] == 0
    assert "unknown operator" in command.failure(1, "load", "absent", *flags)
    plain = "--tls", "--target", f"http://{server.http_address}"
    assert "https://" in command.failure(2, "load", "m", *plain)
    assert "--graph-dir" in command.failure(2, "load", "encoder.onnx", *flags)


def test_a_file_is_loaded_over_http_in_the_commands_own_server(command, tmp_path):
    publish(tmp_path, "encoder.onnx", ENCODER)
    flags = "--transport", "http", "--size", "batch=2,4", "--check"
    report = json.loads(command.output("load", "encoder.onnx", *flags, *BRIEFLY))
    assert report["errors"] == 0 < report["requests"]
