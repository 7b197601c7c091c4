"""A plugin is served like any operator, and whatever its kernel does harms no other call."""

import json
import os
import re
import shutil
import signal

import numpy as np
import pytest
import tritonclient.grpc as triton

import opkiln
from tests.e2e.support.asserts import assert_error, assert_same, fails
from tests.e2e.support.process import descriptors
from tests.e2e.support.rest import calling
from tests.e2e.support.server import wait_until
from tests.e2e.support.wire import Wire, header, inline
from tests.e2e.test_graphs import chain
from tests.plugin.support import EXAMPLES, MISTAKES, processes, site, workers_of

X = np.arange(64, dtype=np.float32)


def living_in(sessions):
    """The processes of these sessions, which their workers lead."""
    return [pid for pid, state, _, session in processes() if session in sessions and state != "Z"]


@pytest.fixture
def serve(start_server, plugins):
    return lambda *flags: start_server("--plugin-dir", plugins, "--plugin-timeout", "1h", *flags)


@pytest.fixture
def start_loops(cleanup):
    """Starts endless kernels, and gives their stream and their workers."""

    def start(server, count=1, which="endless_loop"):
        stream = cleanup(Wire(server)).stream()
        for call in range(count):
            request = header("Mistakes", inline(X))
            request.attrs["which"].i = MISTAKES[which]
            stream.send(call, header=request)
        # Each worker has forked the process of its call.
        wait_until(lambda: len(living_in(workers_of(server))) >= 3 * count)
        return stream, workers_of(server)

    return start


@pytest.mark.parametrize(
    ("which", "line"), [("endless_loop", "runaway"), ("endless_calls", "endless_calls")]
)
def test_a_loop_without_a_deadline_ends_at_the_servers_limit(
    start_server, plugins, connect, which, line
):
    server = start_server("--plugin-dir", plugins, "--plugin-timeout", "2s")
    with fails("DEADLINE_EXCEEDED", site(line), "--plugin-timeout of 2s", "endless loop"):
        connect(server).run("Mistakes", X, which=MISTAKES[which])
    assert not workers_of(server)


def test_a_loop_ends_at_its_deadline_and_frees_all_that_it_held(serve, connect):
    server = serve()
    kiln = connect(server)
    assert_same(kiln.run("Mistakes", X), 2 * X)
    before = len(descriptors(server.process))
    with fails("DEADLINE_EXCEEDED"):
        kiln.run("Mistakes", X, which=MISTAKES["endless_calls"], trace=True, timeout=0.3)
    wait_until(lambda: not workers_of(server))
    wait_until(lambda: server.metrics().total("opkiln_device_memory_bytes", state="used") == 0)
    wait_until(lambda: len(descriptors(server.process)) <= before)


def test_loops_hold_up_no_other_call_and_a_cancel_ends_only_its_own(serve, connect, start_loops):
    server = serve("--threads", "1")
    stream, _ = start_loops(server, count=2)
    kiln, large = connect(server), np.ones(1 << 21, np.float32)
    assert_same(kiln.run("Neg", large), -large)
    assert_same(kiln.run("Neg", X, engine="sim"), -X)
    assert_same(kiln.run("RowSum", X), np.asarray(X.sum()))
    for call in range(2):
        stream.send(call, cancel=True)
        assert_error(stream.finish(call).error, "CANCELLED")
        wait_until(lambda left=2 - call: len(workers_of(server)) == left)


def test_a_drain_ends_a_loop_and_what_it_started(serve, start_loops):
    server = serve("--drain-timeout", "100ms")
    _, workers = start_loops(server, which="endless_with_child")
    # The worker, this call's process, its child, and the next call's process.
    wait_until(lambda: len(living_in(workers)) == 4)
    server.stop()
    wait_until(lambda: not living_in(workers))


def test_a_process_that_a_kernel_leaves_behind_ends_with_its_call(serve, connect):
    kiln = connect(server := serve())
    result = kiln.run("Mistakes", X, which=MISTAKES["leaves_child"])
    wait_until(lambda: not living_in(workers_of(server)))
    assert_same(kiln.run("Mistakes", X, which=MISTAKES["leaves_child"]), result)


def test_a_worker_does_not_outlive_a_killed_server(serve, start_loops):
    server = serve()
    _, workers = start_loops(server)
    wait_until(lambda: living_in(workers))
    server.kill()
    wait_until(lambda: not living_in(workers))


def test_a_worker_serves_call_after_call_and_one_that_has_died_is_replaced(serve, connect):
    kiln = connect(server := serve())
    assert kiln.run("RowSum", X) == X.sum()
    (worker,) = workers_of(server)
    assert kiln.run("RowSum", 2 * X) == 2 * X.sum()
    assert workers_of(server) == [worker]
    os.killpg(worker, signal.SIGKILL)
    wait_until(lambda: not living_in([worker]))
    assert kiln.run("RowSum", X) == X.sum()
    (other,) = workers_of(server)
    server.kill()
    wait_until(lambda: not living_in([other]))


def test_a_server_without_standard_input_runs_plugins(start_server, plugins, connect):
    server = start_server("--plugin-dir", plugins, wrapper=["sh", "-c", 'exec "$@" <&-', "sh"])
    assert connect(server).run("RowSum", X) == X.sum()


def test_a_call_is_admitted_against_device_memory(serve, connect):
    kiln = connect(serve("--device-memory", "1MiB"))
    x = np.ones(40_000, np.float32)
    assert_same(kiln.run("AddTiled", x, x), x + x)
    with fails("RESOURCE_EXHAUSTED", "1 MiB"):
        kiln.run("AddTiled", np.tile(x, 2), np.tile(x, 2))


def test_a_plugin_has_its_own_label_and_keeps_its_name(kiln, server):
    kiln.run("RowSum", X)
    wait_until(lambda: server.metrics().total("opkiln_requests_total", op="RowSum", code="OK") > 0)
    with fails("NOT_FOUND", "the plugins are AddCustom, AddTiled"):
        kiln.run("Rowsum", X)
    with fails("INVALID_ARGUMENT", "RowSum, which is an operator's"):
        kiln.put_graph(chain(1), "RowSum")


def test_a_plugin_is_a_model_of_the_inference_protocol(server, cleanup):
    client = cleanup(triton.InferenceServerClient(server.address))
    metadata = client.get_model_metadata("AddTiled:float16")
    assert [(t.name, t.datatype) for t in (*metadata.inputs, *metadata.outputs)] == [
        (name, "FP16") for name in "xyz"
    ]
    x = triton.InferInput("x", [2, 32], "FP32").set_data_from_numpy(X.reshape(2, 32))
    assert_same(client.infer("RowSum", [x]).as_numpy("y"), X.reshape(2, 32).sum(1))


def test_the_folder_may_come_from_a_variable_or_the_config_file(
    start_server, plugins, connect, tmp_path
):
    shutil.copytree(plugins, tmp_path / "kernels")
    (tmp_path / "kernels/notes.json").write_text("Other files are left alone.")
    (tmp_path / "opkiln.conf").write_text("plugin-dir = kernels\n")
    servers = [
        start_server(variables={"OPKILN_PLUGIN_DIR": str(tmp_path / "kernels")}),
        start_server("--config", tmp_path / "opkiln.conf"),
    ]
    for server in servers:
        assert connect(server).run("RowSum", X) == X.sum()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: b"\x7fELF" + data, "not a plugin"),
        (lambda data: data.replace(b"opkiln-plugin 2 ", b"opkiln-plugin 1 "), 'version "1"'),
        (lambda data: data, "a second plugin with the name RowSum"),
    ],
)
def test_a_bad_file_is_named_and_the_others_serve(start_server, plugins, tmp_path, damage, words):
    shutil.copy(plugins / "RowSum.plugin", tmp_path)
    (tmp_path / "b.plugin").write_bytes(damage((plugins / "RowSum.plugin").read_bytes()))
    server = start_server("--plugin-dir", tmp_path)
    with opkiln.connect(server.address) as kiln:
        assert kiln.run("RowSum", X) == X.sum()
        with fails("NOT_FOUND", "b.plugin cannot load", words):
            kiln.run("B", X)
    assert server.metrics().total("opkiln_model_load_failure", model="b.plugin") == 1
    wait_until(lambda: "event=plugin_failed" in server.log())


def test_the_folder_is_watched(start_server, connect, plugins, command, tmp_path):
    kiln = connect(server := start_server("--plugin-dir", tmp_path))
    x = np.ones((2, 64), np.float16)
    source = EXAMPLES / "add_tiled/add_tiled.cpp"
    shutil.copy(plugins / "AddTiled.plugin", tmp_path)
    wait_until(lambda: "event=plugin_ready" in server.log())
    results = []
    with calling(lambda: results.append(kiln.run("AddTiled", 3 * x, x)[0, 0])):
        (tmp_path / "AddTiled.plugin").write_text("half")
        wait_until(lambda: "event=plugin_failed" in server.log())
        (tmp_path / "sub.cpp").write_text(re.sub(r"\bAdd\(", "Sub(", source.read_text()))
        command.output("plugin", "build", "sub.cpp", "--spec", source.with_name("OP.json"), "-o.")
        wait_until(lambda: results[-1] == 2)
    assert results == sorted(results, reverse=True)
    assert set(results) == {4, 2}
    (tmp_path / "AddTiled.plugin").unlink()
    wait_until(lambda: "AddTiled" not in {op.name for op in kiln.operators()})


def test_a_library_that_cannot_load_fails_only_its_calls(command, plugins):
    data = (plugins / "RowSum.plugin").read_bytes()
    (command.folder / "RowSum.plugin").write_bytes(data.replace(b"\x7fELF", b"none"))
    assert "RowSum cannot be loaded" in command.failure(1, "run", "RowSum", "[1]", "--plugin-dir=.")


def test_the_commands_take_the_folder_for_their_own_server(command, plugins):
    def output(*arguments):
        return command.output(*arguments, "--plugin-dir", plugins)

    assert output("run", "RowSum", "[[1,2],[3,4]]") == "[3, 7]\n"
    listed = {op["name"]: op["family"] for op in json.loads(output("ops", "--json"))}
    assert listed["AddCustom"] == "Plugins"
    assert "float16, float32" in output("ops", "AddTiled")
    explained = output(
        "explain", "AddTiled", "float16[5000]", "float16[5000]", "--soc=310", "--asm"
    )
    assert "block_dim = 2\n" in explained
    assert "tiling field core_length = 4096\n" in explained
    report = json.loads(
        output("load", "RowSum", "float32[4,8]", "--duration=500ms", "--concurrency=1", "--json")
    )
    assert report["errors"] == 0 < report["requests"]


def test_they_also_take_it_from_the_variable(command, plugins):
    command.environment["OPKILN_PLUGIN_DIR"] = str(plugins)
    assert command.output("run", "RowSum", "[1,2]") == "3\n"


def test_the_folder_is_refused_where_it_would_do_nothing(command, plugins, server):
    flags = ["--plugin-dir", plugins, "--target", server.address]
    assert "cannot go with --target" in command.failure(2, "ops", *flags)
    assert 'cannot list "absent"' in command.failure(1, "ops", "--plugin-dir=absent")
