"""A plugin as a node of a graph, and in place of an operator of an ONNX model."""

import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton

import opkiln
import opkiln.aio
import opkiln.backend
from opkiln import dsl
from tests.cli.command import Command
from tests.e2e.support.asserts import assert_error, assert_same, fails
from tests.e2e.support.model_folder import publish
from tests.e2e.support.once import made_once
from tests.e2e.support.onnx_models import assert_close, normal, onnx_runtime, parse
from tests.e2e.support.server import Server, wait_until
from tests.e2e.support.wire import MIB, Wire, header, inline
from tests.plugin.support import EXAMPLES, workers_of

SOURCE = Path(__file__).parent / "nodes/scale_shift.cpp"
ENDLESS, OVERRUN = 1, 2
# Sums and products of small whole numbers are exact in any order.
X = np.arange(-100, 110, dtype=np.float32).reshape(3, 70)
W = np.arange(70 * 16, dtype=np.float32).reshape(70, 16) % 5 - 2


@pytest.fixture(scope="module")
def builds(binary, run_folder):
    """`first` has the plugins to serve, and `second` a ScaleShift that scales ten times as much."""

    def build(folder):
        command = Command(binary, run_folder)
        own = "plugin", "build", SOURCE, "--spec", SOURCE.with_suffix(".json"), "-o"
        command.output(*own, folder / "first")
        command.output(*own, folder / "second", "-D", "GAIN=10")
        for source in EXAMPLES / "add_tiled/add_tiled.cpp", EXAMPLES / "row_sum/row_sum.cpp":
            spec = source.with_name("OP.json")
            command.output("plugin", "build", source, "--spec", spec, "-o", folder / "first")

    return made_once(run_folder / "node-plugins", build)


@pytest.fixture(scope="module")
def server(binary, builds, shared_cache):
    with Server(binary, "--plugin-dir", builds / "first", *shared_cache) as shared:
        yield shared


@pytest.fixture(scope="module")
def kiln(server):
    with opkiln.connect(server.address) as client:
        yield client


@pytest.fixture
def serve(start_server, builds, shared_cache):
    def start(*flags, folder=builds / "first"):
        return start_server("--plugin-dir", folder, *shared_cache, *flags)

    return start


def used_bytes(server):
    return server.metrics().total("opkiln_device_memory_bytes", state="used")


def one_node(op="ScaleShift", **options):
    graph = opkiln.GraphBuilder()
    graph.output(graph.node(op, graph.input("x"), name="n", **options))
    return graph


def network():
    """Three plugins between compiled nodes. One reads a weight, and one has two outputs."""
    graph = opkiln.GraphBuilder()
    x = graph.node("Relu", graph.input("x", "float32", ["rows", 70]))
    scaled, shifted = graph.node("ScaleShift", x, alpha=3, beta=-2, outputs=["a", "b"], name="two")
    product = graph.node("MatMul", graph.node("Sub", scaled, shifted), graph.weight("w", W))
    sums = graph.node("RowSum", product, name="sums")
    doubled = graph.node("AddTiled", "w", "w", name="doubled")
    graph.output(graph.node("Neg", sums, name="y"), shifted, doubled)
    return graph


def assert_is_network(outputs, x=X):
    x = np.maximum(x, 0)
    for got, want in zip(outputs, [-((2 * x + 2) @ W).sum(1), x - 2, 2 * W], strict=True):
        assert_same(got, want)


def powers():
    """A Loop that scales x in each round, and stacks what it has shifted."""
    graph = opkiln.GraphBuilder()
    rounds, x = graph.input("rounds", "int64", []), graph.input("x", "float32")
    body = graph.body()
    _, goes_on, carried = body.input("i"), body.input("goes_on"), body.input("carried")
    body.output(goes_on, *body.node("ScaleShift", carried, outputs=["a", "b"], name="n"))
    graph.output(*graph.node("Loop", rounds, None, x, body=body, outputs=["last", "all"]))
    return graph


@pytest.mark.parametrize("engine", ["jit", "sim"])
@pytest.mark.parametrize("soc", ["Ascend310", "Ascend310B", "Ascend910B"])
def test_plugins_run_between_compiled_nodes(kiln, engine, soc):
    with kiln.load_graph(network()) as model:
        for x in X, X[:1], X[:0]:
            assert_is_network(model.run([x], engine=engine, soc=soc), x)
        assert model.call([X], engine=engine, soc=soc).stats.cache == "plan"


def test_a_call_picks_outputs_casts_them_and_takes_handles(kiln):
    with kiln.load_graph(network()) as model:
        (shifted,) = model.run([kiln.upload(X)], outputs=["b"], out_dtype="float16")
    assert_same(shifted, (np.maximum(X, 0) - 2).astype(np.float16))


def test_a_plugins_result_decides_a_shape(kiln):
    graph = opkiln.GraphBuilder()
    sizes = graph.node("Cast", graph.node("RowSum", graph.input("parts")), to="int64")
    graph.output(graph.node("Reshape", graph.input("x"), sizes))
    with kiln.load_graph(graph) as model:
        assert_same(model.run([np.float32([[3, 4], [10, 20]]), X])[0], X.reshape(7, 30))


@pytest.mark.parametrize("rounds", [0, 1, 3])
def test_a_plugin_runs_in_a_loop(kiln, rounds):
    with kiln.load_graph(powers()) as model:
        last, stacked = model.run([rounds, X])
    assert_same(last, X * 2**rounds)
    assert_same(stacked, np.float32([X * 2**i + 1 for i in range(rounds)]).reshape(rounds, 3, 70))


def test_a_plugin_runs_only_in_the_branch_that_is_taken(kiln):
    graph = opkiln.GraphBuilder()
    holds, x, w = graph.input("holds", "bool", []), graph.input("x"), graph.weight("w", X)
    then, otherwise = graph.body(), graph.body()
    then.output(then.node("AddTiled", x, w))
    otherwise.output(otherwise.node("Neg", x))
    graph.output(graph.node("If", holds, then_branch=then, else_branch=otherwise))
    with kiln.load_graph(graph) as model:
        taken, skipped = model.call([True, 2 * X]), model.call([False, 2 * X])
    assert_same(taken.outputs[0], 3 * X)
    assert_same(skipped.outputs[0], -2 * X)
    assert taken.stats.cycles > 0
    assert not skipped.stats.cycles


def test_a_state_carries_a_plugins_result(kiln):
    graph = opkiln.GraphBuilder()
    total = graph.node("AddTiled", graph.input("past"), graph.input("new"), name="total")
    graph.output(graph.node("Neg", total), total)
    with kiln.load_graph(graph) as model, model.stateful({"total": "past"}) as state:
        assert_same(state.run({"past": X, "new": X})[0], -2 * X)
        assert_same(state.run({"new": X})[0], -3 * X)


@pytest.mark.parametrize("engine", ["jit", "sim"])
def test_a_python_operator_calls_a_plugin(kiln, engine):
    @opkiln.operator
    def mixed(x):
        scaled, shifted = dsl.op("ScaleShift", dsl.vadd(x, x), alpha=4.0, outputs=2)
        sums = dsl.op("RowSum", dsl.vsub(scaled, shifted))
        assert sums.shape == (3,)
        return dsl.vadd(sums, sums)

    assert_same(kiln.run(mixed, X, engine=engine), 2 * (6 * X - 1).sum(1))


def test_a_saved_graph_keeps_its_plugins(kiln, start_server, connect, tmp_path):
    with kiln.load_graph(network()) as model:
        model.save(tmp_path / "net.kiln")
    with kiln.load_graph(tmp_path / "net.kiln") as again:
        assert again.info.hash == model.info.hash
        assert_is_network(again.run([X]))
    with fails("NOT_FOUND", 'node "two": unknown operator "ScaleShift"'):
        connect(start_server()).load_graph(tmp_path / "net.kiln")


def test_a_graph_with_plugins_is_a_model_of_the_inference_protocol(serve, connect, cleanup):
    server = serve()
    connect(server).load_graph(network(), "net")
    client = cleanup(triton.InferenceServerClient(server.address))
    assert [t.name for t in client.get_model_metadata("net").outputs] == ["y", "b", "doubled"]
    result = client.infer("net", [triton.InferInput("x", [3, 70], "FP32").set_data_from_numpy(X)])
    assert_is_network([result.as_numpy(name) for name in ("y", "b", "doubled")])


def test_compile_follows_shapes_through_plugins_and_warms_every_step(serve, connect):
    model = connect(serve()).load_graph(network())
    outputs = model.compile(["float32[3,70]"]).outputs
    assert [(t.dtype, list(t.shape)) for t in outputs] == [
        ("float32", shape) for shape in ([3], [3, 70], [70, 16])
    ]
    assert model.call([X]).stats.cache == "plan"


def test_explain_lists_the_nodes_and_their_launches(kiln):
    with kiln.load_graph(network()) as model:
        text = model.explain([X])
        with fails("INVALID_ARGUMENT", "this call has a plugin"):
            model.graphviz([X])
    for words in 'ScaleShift "two"(', 'RowSum "sums"(', "row_sum", "block_dim", "MatMul":
        assert words in text


def test_a_graph_that_replaces_another_is_warm(serve, connect):
    kiln = connect(serve())
    kiln.load_graph(one_node(), "m").run([X])
    result = kiln.load_graph(one_node(alpha=5), "m").call([X])
    assert_same(result.outputs[0], 5 * X)
    assert result.stats.cache == "plan"


@pytest.mark.parametrize(
    ("options", "x", "code", "words"),
    [
        ({}, X.astype(np.int32), "INVALID_ARGUMENT", "int32[3,70]"),
        ({"gamma": 1}, X, "INVALID_ARGUMENT", 'unknown attribute "gamma"'),
        ({"only_on_310": 1}, X, "INVALID_ARGUMENT", "is_soc"),
        ({"out_dtype": "int8"}, X, "INVALID_ARGUMENT", "int8"),
        ({"fault": OVERRUN}, X, "FAILED_PRECONDITION", "scale_shift.cpp:"),
    ],
)
def test_an_error_has_the_node_and_then_the_plugins_message(kiln, options, x, code, words):
    with fails(code, words) as alone:
        kiln.run("ScaleShift", x, **options)
    with kiln.load_graph(one_node(**options)) as model, fails(code) as caught:
        model.run([x])
    own = alone.value.message.removeprefix("ScaleShift: ")
    assert caught.value.message == f'ScaleShift "n": {own}'


def test_a_node_that_does_not_fit_its_plugin_is_named(kiln):
    with fails("NOT_FOUND", 'node "n": unknown operator "Rowsum"', "the plugins are AddTiled, Row"):
        kiln.load_graph(one_node("Rowsum"))
    with kiln.load_graph(one_node("AddTiled")) as model:
        for attempt in model.run, model.compile:
            with fails("INVALID_ARGUMENT", 'AddTiled "n": '):
                attempt([X])

    graph = opkiln.GraphBuilder()
    graph.output(*graph.node("RowSum", graph.input("x"), name="n", outputs=["a", "b"]))
    with kiln.load_graph(graph) as model, fails("INVALID_ARGUMENT", 'RowSum "n": ', "2 outputs"):
        model.run([X])

    graph = opkiln.GraphBuilder()
    graph.output(graph.node("RowSum", graph.node("SequenceConstruct", graph.input("x")), name="n"))
    with kiln.load_graph(graph) as model, fails("INVALID_ARGUMENT", '"n": input 0', "be a tensor"):
        model.run([X])

    graph = opkiln.GraphBuilder()
    x, body = graph.input("x"), graph.body()
    body.output(x)
    graph.output(graph.node("RowSum", x, body=body))
    with fails("INVALID_ARGUMENT", 'RowSum takes no graph "body"'):
        kiln.load_graph(graph)


def test_a_nodes_workspace_counts_against_the_device(serve, connect):
    kiln = connect(server := serve("--device-memory", "8MiB"))
    assert_same(kiln.load_graph(one_node(spare_bytes=6 * MIB)).run([X])[0], 2 * X)
    assert max(device.peak_bytes for device in kiln.status().devices) >= 6 * MIB
    with fails("RESOURCE_EXHAUSTED", 'ScaleShift "n"', "8 MiB"):
        kiln.load_graph(one_node(spare_bytes=9 * MIB)).run([X])
    wait_until(lambda: used_bytes(server) == 0)


def test_calls_whose_workspaces_do_not_fit_together_take_turns(serve, connect):
    model = connect(serve("--device-memory", "8MiB")).load_graph(one_node(spare_bytes=6 * MIB))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: model.run([X + i])[0], range(8)))
    for i, result in enumerate(results):
        assert_same(result, 2 * (X + i))


def test_an_endless_node_ends_at_the_deadline_or_at_the_servers_limit(serve, connect):
    model = connect(server := serve("--plugin-timeout", "2s")).load_graph(one_node(fault=ENDLESS))
    with fails("DEADLINE_EXCEEDED", 'ScaleShift "n"', "--plugin-timeout"):
        model.run([X])
    model = connect(server := serve("--plugin-timeout", "1h")).load_graph(one_node(fault=ENDLESS))
    with fails("DEADLINE_EXCEEDED"):
        model.run([X], timeout=0.5)
    wait_until(lambda: not workers_of(server) and used_bytes(server) == 0)


def test_endless_nodes_hold_up_no_other_call_and_can_be_cancelled(serve, connect, cleanup):
    kiln = connect(server := serve("--threads", "1", "--plugin-timeout", "1h"))
    kiln.load_graph(one_node(fault=ENDLESS), "endless")
    stream = cleanup(Wire(server)).stream()
    for call in range(2):
        stream.send(call, header=header("endless", inline(X)))
    wait_until(lambda: len(workers_of(server)) == 2)
    large = np.ones(1 << 21, np.float32)
    assert_same(kiln.run("Neg", large), -large)
    assert_same(kiln.run("NonZero", X), np.int64(X.nonzero()))
    assert_is_network(kiln.load_graph(network()).run([X]))
    workers = len(workers_of(server))
    for call in range(2):
        stream.send(call, cancel=True)
        assert_error(stream.finish(call).error, "CANCELLED")
        wait_until(lambda left=workers - 1 - call: len(workers_of(server)) == left)


def test_the_profile_is_the_sum_of_the_simulated_steps(kiln):
    graph = opkiln.GraphBuilder()
    graph.output(
        graph.node("RowSum", graph.node("Neg", graph.node("ScaleShift", graph.input("x"))))
    )
    parts = [kiln.call(op, X, engine="sim").stats for op in ("ScaleShift", "RowSum", "Neg")]
    with kiln.load_graph(graph) as model:
        for engine, counted in ("jit", parts[:2]), ("sim", parts):
            stats = model.call([X], engine=engine).stats
            assert stats.cycles == sum(part.cycles for part in counted)
            assert stats.profile.cores == max(part.profile.cores for part in counted)
            for pipe, cycles in stats.profile.busy_cycles.items():
                assert cycles == sum(part.profile.busy_cycles[pipe] for part in counted)
            assert not stats.profile.trace


def test_kernel_times_have_each_plugins_node(kiln):
    with kiln.load_graph(network()) as model:
        kernels = model.call([X], time_kernels=True).stats.kernels
    times = {node: kernel.execute_ns for kernel in kernels for node in kernel.nodes}
    assert all(times[node] > 0 for node in ('ScaleShift "two"', 'RowSum "sums"', 'Neg "y"'))


@pytest.mark.parametrize("engine", ["jit", "sim"])
def test_a_trace_lays_the_steps_end_to_end(kiln, engine):
    with kiln.load_graph(network()) as model:
        stats = model.call([X], engine=engine, trace=True, outputs=["y"]).stats
    trace = json.loads(stats.profile.trace)
    events, megahertz = trace["traceEvents"], trace["otherData"]["megahertz"]
    work = [event for event in events if event["ph"] == "X" and "cat" not in event]
    assert max(e["args"]["start"] + e["args"]["cycles"] for e in work) == stats.cycles
    assert all(e["ts"] * megahertz == pytest.approx(e["args"]["start"], abs=0.1) for e in work)
    first, second = (
        [e["ts"] for e in work if e["args"].get("line", "").startswith(file)]
        for file in ("scale_shift", "row_sum")
    )
    marks = {e["name"]: e["ts"] for e in events if e["ph"] == "i"}
    assert marks['ScaleShift "two"'] <= min(first) < max(first) < marks['RowSum "sums"']
    assert marks['RowSum "sums"'] <= min(second)
    assert (len(work) > len(first) + len(second)) == (engine == "sim")
    lanes = [(e["pid"], e["tid"]) for e in events if e["name"] == "thread_name"]
    assert len(lanes) == len(set(lanes))
    assert {(e["pid"], e["tid"]) for e in work} <= set(lanes)


def test_a_long_trace_is_cut_and_says_so(kiln):
    with kiln.load_graph(powers()) as model:
        stats = model.call([8, np.ones(100_000, np.float32)], trace=True).stats
    trace = json.loads(stats.profile.trace)
    assert 2 * MIB < len(stats.profile.trace) <= 3 * MIB
    assert trace["otherData"]["instructions_left_out"] > 0
    assert trace["otherData"]["runs_left_out"] > 0
    assert any("was cut" in event["name"] for event in trace["traceEvents"])


def test_a_flow_without_plugins_has_a_trace_on_the_sim_engine_alone(kiln):
    graph = opkiln.GraphBuilder()
    graph.output(graph.node("NonZero", graph.node("Relu", graph.input("x"))))
    with kiln.load_graph(graph) as model:
        trace = json.loads(model.call([X], engine="sim", trace=True).stats.profile.trace)
        assert any(event["ph"] == "X" for event in trace["traceEvents"])
        with fails("INVALID_ARGUMENT", "only the sim engine"):
            model.run([X], trace=True)


def test_a_graph_follows_its_plugin_as_that_is_rebuilt_and_removed(
    serve, connect, builds, tmp_path
):
    def install(build):
        ready = server.log().count("event=plugin_ready")
        publish(tmp_path, "ScaleShift.plugin", (builds / build / "ScaleShift.plugin").read_bytes())
        wait_until(lambda: server.log().count("event=plugin_ready") > ready)
        wait_until(lambda: "ScaleShift" in {op.name for op in kiln.operators()})

    kiln = connect(server := serve(folder=tmp_path))
    install("first")
    model = kiln.load_graph(one_node())
    assert_same(model.run([X])[0], 2 * X)
    install("second")
    wait_until(lambda: kiln.call("ScaleShift", X).outputs[0][0, 0] == 20 * X[0, 0])
    assert_same(model.run([X])[0], 20 * X)
    (tmp_path / "ScaleShift.plugin").unlink()
    wait_until(lambda: not any(op.name == "ScaleShift" for op in kiln.operators()))
    for attempt in model.run, model.compile:
        with fails(
            "FAILED_PRECONDITION", 'ScaleShift "n"', "no longer in the server's --plugin-dir"
        ):
            attempt([X])
    install("first")
    assert_same(model.run([X])[0], 2 * X)


CUSTOM = """m (float[N, 70] x) => (float[N] y, float[N, 70] b) {
    a, b = local.ScaleShift<alpha = 3.0>(x)
    y = local.RowSum(a)
}"""
# The same in ONNX's own operators, for ONNX Runtime.
CUSTOM_WRITTEN_OUT = """m (float[N, 70] x) => (float[N] y, float[N, 70] b) <
    float alpha = {3}, float beta = {1}, int64[1] last = {-1}> {
    a = Mul(x, alpha)
    b = Add(x, beta)
    y = ReduceSum<keepdims = 0>(a, last)
}"""
STANDARD = """m (float[N, 70] x) => (float[N, 16] y) {
    [first] twice = Add(x, x)
    product = MatMul(twice, w)
    bent = Tanh(product)
    [second] y = Add(bent, product)
}"""


def plugin_nodes(model, x=X):
    kernels = model.call([x], time_kernels=True).stats.kernels
    names = "AddTiled", "RowSum", "ScaleShift"
    return sorted(node for kernel in kernels for node in kernel.nodes if node.startswith(names))


@pytest.mark.parametrize("domain", ["local.", ""])
def test_an_operator_that_is_missing_runs_the_plugin_of_its_name(kiln, domain):
    x = normal(5, 70)
    with kiln.load_onnx(parse(CUSTOM.replace("local.", domain))) as model:
        assert_close(model.run([x]), onnx_runtime(parse(CUSTOM_WRITTEN_OUT))({"x": x}))


def test_a_plugin_runs_in_a_models_bodies_and_functions(kiln):
    text = """m (float[3, 70] x, int64 rounds) => (float[3, 70] y) {
        y = Loop(rounds, , x) <body = b (int64 i, bool c, float[3, 70] v) => (bool c, next) {
            next = local.Triple(v)
        }>
    }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Triple (v) => (r) { r = local.ScaleShift<alpha = 3.0>(v) }"""
    with kiln.load_onnx(parse(text)) as model:
        assert_same(model.run([X, 2])[0], 9 * X)


def test_a_models_own_function_keeps_its_meaning_unless_the_load_replaces_it(kiln):
    own = parse("""m (float[3, 70] x) => (y) { y = local.RowSum(x) }
        <domain: "local", opset_import: ["": 21]> RowSum (v) => (r) { r = Neg(v) }""")
    with kiln.load_onnx(own) as model:
        assert_same(model.run([X])[0], -X)
    with kiln.load_onnx(own, plugins={"local.RowSum": "RowSum"}) as model:
        assert_same(model.run([X])[0], X.sum(1))


@pytest.mark.parametrize(
    ("plugins", "nodes"),
    [
        (None, []),
        ({"Add": "AddTiled"}, ['AddTiled "first"', 'AddTiled "second"']),
        ({"second": "AddTiled"}, ['AddTiled "second"']),
        (
            {"Add": "RowSum", "first": "AddTiled", "second": "AddTiled"},
            ['AddTiled "first"', 'AddTiled "second"'],
        ),
    ],
)
def test_a_load_puts_plugins_in_place_of_standard_operators(kiln, plugins, nodes):
    source, x = parse(STANDARD, w=normal(70, 16, scale=0.1)), normal(4, 70)
    with kiln.load_onnx(source, plugins=plugins) as model:
        assert_close(model.run([x]), onnx_runtime(source)({"x": x}))
        assert plugin_nodes(model) == nodes


def test_a_stand_in_between_convolutions_sees_the_models_own_layout(kiln):
    text = """m (float[N, 16, 6, 5] x) => (y) <int64[1] last = {-1}> {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)
        sums = %s
        column = Unsqueeze(sums, last)
        b = Mul(a, column)
        y = Conv(b, w)
    }"""
    w, x = normal(16, 16, 3, 3, scale=0.1), normal(2, 16, 6, 5)
    expected = onnx_runtime(parse(text % "ReduceSum<keepdims = 0>(a, last)", w=w))({"x": x})
    with kiln.load_onnx(parse(text % "local.RowSum(a)", w=w)) as model:
        assert_close(model.run([x]), expected, share=1e-4)


def test_a_stand_in_gets_its_nodes_attributes_and_may_replace_what_onnx_names(kiln):
    source = parse("m (float[3, 70] x) => (y) { a = Elu<alpha = 5.0>(x) y = Binarizer(a) }")
    with fails("UNIMPLEMENTED", "A plugin would serve", "`plugins`"):
        kiln.load_onnx(source)
    with kiln.load_onnx(source, plugins={"Elu": "ScaleShift", "Binarizer": "RowSum"}) as model:
        assert_same(model.run([X])[0], 5 * X.sum(1))


def test_the_other_clients_take_the_option_too(kiln, server):
    source, options = parse(STANDARD, w=W), {"plugins": {"first": "AddTiled"}}

    async def hash_by_asyncio():
        async with opkiln.aio.connect(server.address) as client:
            return (await client.load_onnx(source, **options)).info.hash

    replaced = kiln.load_onnx(source, **options).info.hash
    assert asyncio.run(hash_by_asyncio()) == replaced != kiln.load_onnx(source).info.hash
    negation = parse("m (float[3, 70] x) => (y) { y = Neg(x) }")
    prepared = opkiln.backend.prepare(negation, target=kiln, plugins={"Neg": "ScaleShift"})
    assert_same(prepared.run([X]).y, 2 * X)


@pytest.mark.parametrize(
    ("nodes", "plugins", "code", "words"),
    [
        ("y = local.Lost(x)", {}, "UNIMPLEMENTED", 'A plugin named "Lost" would serve'),
        ("y = Neg(x)", {"Nag": "RowSum"}, "INVALID_ARGUMENT", '"Nag", which is no node'),
        ("y = Neg(x)", {"Neg": "Abs"}, "NOT_FOUND", 'no plugin "Abs" (the plugins are AddTiled'),
        ("y = Neg(x)", ["RowSum"], "INVALID_ARGUMENT", "must map nodes or operators"),
        ("y = Neg(x)", {"Neg": "AddTiled"}, "INVALID_ARGUMENT", '"y": input 1 (y) is missing'),
        ("y = Softmax<axis = 0>(x)", {"y": "RowSum"}, "INVALID_ARGUMENT", 'attribute "axis"'),
        ("y, z = local.RowSum(x)", {}, "INVALID_ARGUMENT", '"y": 2 outputs'),
        ("i = Cast<to = 6>(x) y = local.RowSum(i)", {}, "INVALID_ARGUMENT", '"y": input 0 (x)'),
        ("y = local.AddTiled(w, v)", {}, "INVALID_ARGUMENT", 'AddTiled "y": '),
        ("s = local.RowSum(w) y = Add(s, v)", {}, "INVALID_ARGUMENT", "float32[70] with"),
    ],
)
def test_a_model_that_its_plugins_do_not_fit_is_refused_at_load(kiln, nodes, plugins, code, words):
    with fails(code, words):
        source = parse(f"m (float[N, 70] x) => (y) {{ {nodes} }}", w=W, v=W[0])
        kiln.load_onnx(source, plugins=plugins)


def test_a_model_loads_if_its_plugin_suits_some_soc(kiln):
    source = parse("m (float[3, 70] x) => (y) { y = local.ScaleShift<only_on_310 = 1>(x) }")
    with kiln.load_onnx(source) as model:
        assert_same(model.run([X], soc="Ascend310")[0], 2 * X)
        with fails("INVALID_ARGUMENT", 'ScaleShift "y"', "is_soc"):
            model.run([X], soc="Ascend910")


def test_models_of_the_folder_load_at_start_or_when_their_plugins_come(
    kiln, serve, connect, builds, tmp_path
):
    models, plugins = tmp_path / "models", tmp_path / "plugins"
    plugins.mkdir()
    publish(models, "custom.onnx", parse(CUSTOM))
    with kiln.load_graph(network()) as model:
        model.save(models / "saved.kiln")

    def assert_serves(client):
        assert_same(client.model("custom").run([X])[0], 3 * X.sum(1))
        assert_is_network(client.model("saved").run([X]))

    (tmp_path / "warmup").write_text("saved float32[3,70]\n")
    at_start = connect(serve("--graph-dir", models, "--warmup", tmp_path / "warmup"))
    assert at_start.model("custom").call([X[:1]]).stats.cache == "plan"
    assert at_start.model("saved").call([X]).stats.cache == "plan"
    assert_serves(at_start)

    later = connect(serve("--graph-dir", models, folder=plugins))
    with fails("NOT_FOUND", 'A plugin named "RowSum" would serve'):
        later.run("custom", X)
    shutil.copytree(builds / "first", plugins, dirs_exist_ok=True)
    wait_until(lambda: sum(model.is_default for model in later.status().models) == 2)
    assert_serves(later)


def test_the_commands_run_graphs_with_plugins(command, builds):
    flags = "--plugin-dir", builds / "first"
    onnx.save(parse('m (float[2] x) => (y) { ["a=b"] y = Neg(x) }'), command.folder / "m.onnx")
    node = {"name": "y", "op": "ScaleShift", "inputs": ["x"], "attrs": {"alpha": {"f": 4}}}
    graph = {"inputs": [{"name": "x"}], "nodes": [node], "outputs": [{"name": "y"}]}
    (command.folder / "g.json").write_text(json.dumps(graph))

    assert command.output("run", "g.json", "[1.0,2]", *flags) == "[4, 8]\n"
    assert command.output("run", "m.onnx", "[1.0,2]", *flags) == "[-1, -2]\n"
    chosen = "--plugin", "a=b=ScaleShift", *flags
    assert command.output("run", "m.onnx", "[1.0,2]", *chosen) == "[2, 4]\n"
    assert "scale_shift" in command.output("explain", "m.onnx", "float32[2]", *chosen)
    command.output("graph", "save", "m.onnx", "m.kiln", *chosen)
    assert command.output("run", "m.kiln", "[1.0,2]", *flags) == "[2, 4]\n"

    load = "load", "m.kiln", "float32[2]", "--duration=300ms", "--concurrency=1", "--json", *flags
    report = json.loads(command.output(*load))
    assert report["errors"] == 0 < report["requests"]

    assert "no ONNX model" in command.failure(2, "run", "m.kiln", "[1]", *chosen)
    assert "for an ONNX model's file" in command.failure(2, "run", "Neg", "[1]", *chosen)
    assert "is not NODE=PLUGIN" in command.failure(2, "run", "m.onnx", "[1]", "--plugin", "Neg")
