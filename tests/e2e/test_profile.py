"""A simulated call's profile and trace, on each way that it reaches a user."""

import json

import numpy as np
import pytest
from tritonclient import grpc as triton

from opkiln.v1 import kiln_pb2 as pb
from tests.cli.command import Command
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.wire import MIB, header, inline

X = np.arange(20_000, dtype=np.float32)
PIPES = {"MTE2", "MTE1", "VECTOR", "CUBE", "FIX", "MTE3", "SCALAR"}


@pytest.fixture(scope="module")
def stats(kiln):
    return kiln.call("Add", X, X, engine="sim", soc="Ascend910", trace=True).stats


def test_the_profile_agrees_with_itself_and_the_soc(stats):
    profile = stats.profile
    assert set(profile.busy_cycles) == PIPES
    assert (
        0
        < profile.busy_cycles[profile.limiting_pipe]
        == max(profile.busy_cycles.values())
        <= stats.cycles
    )
    assert 0 < profile.buffer_peak_bytes <= profile.buffer_capacity_bytes == 256 << 10
    assert 1 <= profile.cores <= 32
    assert json.loads(profile.trace)["traceEvents"]


def test_each_engine_has_its_own_plan_and_only_sim_a_profile(start_server, connect):
    kiln = connect(start_server())
    results = [kiln.call("Neg", X, engine=engine) for engine in ("jit", "sim", "SIM", None)]
    assert [result.stats.cache == "plan" for result in results] == [False, False, True, True]
    assert [result.stats.HasField("profile") for result in results] == [False, True, True, False]
    assert results[1].stats.profile.trace == ""
    assert sorted(plan.key for plan in kiln.status(plans=True).plans) == [
        "Neg(float32[20000]) on Ascend910B",
        "Neg(float32[20000]) on Ascend910B by sim",
    ]
    with fails("INVALID_ARGUMENT", "trace", "sim"):
        kiln.run("Neg", X, trace=True)


def test_the_unary_rpc_and_a_graph_give_the_same_profile(wire, stats):
    add = pb.Graph(inputs=[{"name": "x"}, {"name": "y"}], outputs=[{"name": "z"}])
    add.nodes.add(name="z", op="Add", inputs=["x", "y"])
    for op, graph in ("Add", None), ("", add):
        call = header(op, inline(X), inline(X), graph=graph, engine="sim", soc="Ascend910")
        answer = wire.unary("Execute", call).stats
        assert (answer.cycles, answer.profile.busy_cycles) == (
            stats.cycles,
            stats.profile.busy_cycles,
        )


def test_the_longest_trace_fits_a_default_stub(stream):
    x = np.arange(4 * MIB, dtype=np.float32).reshape(-1, 2)
    stream.send_call(1, "Softmax", x, engine="sim", soc="Ascend310B", trace=True)
    reply = stream.finish(1)
    assert MIB < len(reply.stats.profile.trace) <= 3 * MIB
    assert json.loads(reply.stats.profile.trace)["traceEvents"]


def test_the_inference_protocol_has_it_in_parameters(server, stats):
    inputs = [triton.InferInput(name, X.shape, "FP32").set_data_from_numpy(X) for name in "AB"]
    with triton.InferenceServerClient(server.address) as client:
        result = client.infer(
            "Add", inputs, parameters={"engine": "sim", "soc": "910", "trace": True}
        )
    assert_same(result.as_numpy("C"), X + X)
    parameters = result.get_response().parameters
    assert parameters["cycles"].int64_param == stats.cycles
    assert parameters["limiting_pipe"].string_param == stats.profile.limiting_pipe
    assert {pipe: parameters[f"busy_cycles.{pipe}"].int64_param for pipe in PIPES} == dict(
        stats.profile.busy_cycles
    )
    assert parameters["trace"].string_param == stats.profile.trace


def test_run_prints_it_and_writes_the_trace(binary, tmp_path, stats):
    np.save(tmp_path / "x.npy", X)
    command = Command(binary, tmp_path, "--engine", "sim", "--soc", "Ascend910")
    done = command.run("run", "Add", "x.npy", "x.npy", "--stats", "--trace", "t.json")
    rows = dict(line.split(maxsplit=1) for line in done.stderr.decode().splitlines())
    assert (rows["cycles"], rows["limit"]) == (
        f"{stats.cycles} (an estimate)",
        stats.profile.limiting_pipe,
    )
    assert rows["VECTOR"].startswith(f"{stats.profile.busy_cycles['VECTOR']} busy")
    assert (tmp_path / "t.json").read_text() == stats.profile.trace
    assert "int64" in command.run("run", "Add", "1", "2", "--stats").stderr.decode()
    assert (
        '"gone/t.json"' in command.run("run", "Neg", "1", "--trace", "gone/t.json").stderr.decode()
    )


def test_load_and_the_warm_up_list_take_the_engine(start_server, connect, binary, tmp_path):
    (tmp_path / "warm").write_text("Neg float32[20000] --engine sim\n")
    server = start_server("--warmup", tmp_path / "warm")
    command = Command(binary, tmp_path, "--target", server.address, "--engine", "sim", "--json")
    report = json.loads(command.run("load", "Neg", "float32[20000]", "--duration", "100ms").stdout)
    assert (report["requests"] > 0, report["errors"]) == (True, 0)
    (plan,) = connect(server).status(plans=True).plans
    assert (plan.key.endswith("by sim"), plan.hits >= report["requests"]) == (True, True)
