"""Control flow, sequences and sizes that depend on data, as bare messages."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.asserts import assert_error, assert_same, fails
from tests.e2e.support.graphs import Graphs, graph, node
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until
from tests.e2e.support.wire import MIB, Wire, described, header, inline, to_array

X = np.arange(6, dtype=np.int32).reshape(2, 3)
FOREVER = np.int64(2**62)


def loop(nodes, carried="b", stacked=()):
    """The body has the number i and carries a, which starts as x."""
    body = graph("ica", nodes, ["c", carried, *stacked])
    outputs = ["y", *(f"all_{name}" for name in stacked)]
    only = node("loop", "Loop", "n", "", "x", outputs=outputs, graphs={"body": body})
    return graph("nx", [only], outputs)


def either(first, second, **weights):
    """Each branch is the node b."""
    branches = {"then_branch": graph("", [first], "b"), "else_branch": graph("", [second], "b")}
    return graph("cx", [node("y", "If", "c", graphs=branches)], "y", **weights)


def marker(length):
    return pb.Tensor(sequence_length=length)


def arrays(response):
    return [to_array(output, output.data) for output in response.outputs]


ADDING = loop([node("b", "Add", "a", "x")])


@pytest.fixture
def graphs(start_graphs):
    return start_graphs("--device-memory", "64MiB")


def test_a_loop_is_planned_once_whatever_its_count(graphs):
    graphs.put(ADDING, "times")
    for count in [3, 0, -1, 20_000]:
        assert_same(graphs.run("times", np.int64(count), X), X * (max(count, 0) + 1))
    assert graphs.call("times", np.int64(7), X).stats.cache == "plan"
    assert graphs.wire.status().caches[0].entries == 2
    assert graphs.wire.device().used_bytes == 0


@pytest.mark.parametrize("size", [1, MIB], ids=["on its own thread", "on the workers"])
def test_an_endless_loop_ends_at_its_timeout_or_when_it_is_cancelled(graphs, size):
    graphs.put(ADDING, "times")
    graphs.put(loop([], carried="a"), "idle")
    x = np.ones(size, np.int32)
    for name in ["times", "idle"]:
        with fails("DEADLINE_EXCEEDED", "timeout"):
            graphs.call(name, FOREVER, x, timeout_seconds=0.05)
    stream = graphs.wire.stream()
    for call in range(1, 6):
        stream.send_call(call, "times", FOREVER, x)
    # More loops than threads leave room for any other call.
    stream.send_call(6, "times", np.int64(2), X)
    assert_same(stream.finish(6).array(), 3 * X)
    for call in range(1, 6):
        stream.send(call, cancel=True)
        assert_error(stream.finish(call).error, "CANCELLED")
    wait_until(lambda: graphs.wire.device().used_bytes == 0)


@pytest.mark.parametrize("size", [1, MIB], ids=["on its own thread", "on the workers"])
def test_an_endless_loop_is_cut_off_when_the_server_stops(start_server, open_wire, size):
    server = start_server("--drain-timeout", "100ms")
    graphs = Graphs(open_wire(server))
    graphs.put(ADDING, "times")
    x = np.ones(size, np.int32)
    assert_same(graphs.run("times", np.int64(1), x[:1]), 2 * x[:1])
    stream = graphs.wire.stream()
    stream.send_call(1, "times", FOREVER, x)
    stream.sync()
    server.process.terminate()
    assert server.process.wait(PATIENCE_SECONDS) == 0


@pytest.mark.parametrize(
    "growing",
    [
        loop([node("b", "Concat", "a", "a", attrs={"axis": {"i": 0}})]),
        loop([node("b", "Neg", "a")], stacked="b"),
        loop([], carried="a", stacked="a"),
    ],
    ids=["carried", "stacked", "stacked without a copy"],
)
def test_a_loop_that_outgrows_the_device_is_refused(graphs, growing):
    graphs.put(growing, "grow")
    with fails("RESOURCE_EXHAUSTED", 'Loop "loop"', "64 MiB"):
        graphs.call("grow", FOREVER, X)
    device = graphs.wire.device()
    assert (device.used_bytes, device.peak_bytes <= 64 * MIB) == (0, True)


def test_a_loop_holds_only_what_is_alive(graphs):
    graphs.put(ADDING, "times")
    x = np.ones(MIB // 4, np.int32)
    assert_same(graphs.run("times", np.int64(500), x), 501 * x)
    assert graphs.wire.device().peak_bytes < 4 * MIB


def test_flows_that_cannot_all_grow_take_turns(graphs):
    widen = node("wide", "Expand", "x", attrs={"shape": {"ints": [3 * MIB]}})
    message = loop([node("b", "Add", "a", "x")])
    message.nodes[0].inputs[2] = "wide"
    message.nodes.extend([widen, node("most", "ReduceMax", "y")])
    message.outputs[0].name = "most"
    graphs.put(message, "large")
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda k: graphs.run("large", np.int64(20), np.int32([k])), range(16))
        assert [result.item() for result in results] == [21 * k for k in range(16)]
    assert graphs.wire.device().used_bytes == 0


def test_branches_share_a_packed_weight(graphs):
    w = np.random.default_rng(0).integers(-3, 4, (512, 512)).astype(np.float32)
    product = node("b", "MatMul", "x", "w")
    assert graphs.put(either(product, product, w=w), "both").weight_bytes == w.nbytes
    assert_same(graphs.run("both", np.True_, w[:64]), w[:64] @ w)
    assert_same(graphs.run("both", np.False_, w[:64]), w[:64] @ w)
    assert graphs.resident_bytes() == [w.nbytes]


def test_only_the_branch_that_is_taken_is_planned(graphs):
    graphs.put(either(node("b", "Neg", "x"), node("b", "MatMul", "x", "x")), "pick")
    assert_same(graphs.run("pick", np.True_, X), -X)
    with fails("INVALID_ARGUMENT", 'If "y": MatMul "b"', "[2,3]"):
        graphs.call("pick", np.False_, X)
    with fails("INVALID_ARGUMENT", 'If "y"', "cond", "bool[2]"):
        graphs.call("pick", np.ones(2, bool), X)


@pytest.mark.parametrize("length", [5, 4096, 4097, 100_000])
@pytest.mark.parametrize("source", ["a product", "the input", "its shape"])
def test_a_size_may_follow_from_any_value(graphs, source, length):
    bounds = {"start": {"i": 0}, "delta": {"i": 1}}
    counting = {
        "a product": [node("n", "MatMul", "x", "x")],
        "the input": [node("n", "ReduceSum", "x")],
        "its shape": [
            node("s", "Shape", "x"),
            node("r", "Range", "", "s", attrs=bounds),
            node("m", "ReduceMax", "r"),
            node("n", "Add", "m", "one"),
        ],
    }[source]
    nodes = [*counting, node("y", "Range", "", "n", attrs=bounds)]
    graphs.put(graph("x", nodes, "y", one=np.int64([1])), "count")
    assert_same(graphs.run("count", np.ones(length, np.int64)), np.arange(length))
    assert graphs.call("count", np.ones(length, np.int64)).stats.cache == "plan"


def test_a_sequence_travels_as_a_marker_and_its_tensors(graphs):
    response = graphs.wire.execute("SequenceInsert", marker(1), inline(X), inline(X[0]))
    assert response.outputs[0] == marker(2)
    del response.outputs[0]
    for got, want in zip(arrays(response), [X, X[0]], strict=True):
        assert_same(got, want)
    assert list(graphs.wire.execute("SequenceEmpty").outputs) == [marker(0)]
    assert list(graphs.wire.execute("Optional").outputs) == [pb.Tensor()]


def test_a_kept_sequence_is_a_handle_for_each_tensor(graphs):
    kept = graphs.wire.execute("SplitToSequence", inline(X), keep=True).outputs
    assert sum(graphs.resident_bytes()) == X.nbytes
    joined = graphs.wire.execute("ConcatFromSequence", *kept, attrs={"axis": {"i": 1}})
    assert_same(*arrays(joined), X.reshape(1, 6))
    graphs.release(*kept[1:])
    assert graphs.wire.device().used_bytes == 0


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        ("Neg", [marker(1), inline(X)], ["input 0 is a sequence", "Neg"]),
        ("SequenceLength", [marker(2), inline(X)], ["sequence of 2", "fewer"]),
        ("SequenceLength", [marker(2**32 - 1)], ["fewer"]),
        ("SequenceLength", [marker(1), marker(0)], ["fewer"]),
        ("SequenceLength", [inline(X)], ["int32[2,3]", "must be a sequence"]),
        ("SequenceLength", [marker(2), inline(X), inline(X > 0)], ["bool[2,3]", "one dtype"]),
        ("SequenceLength", [pb.Tensor(sequence_length=0, dtype="int8")], ["no other field"]),
        ("SequenceAt", [marker(1), inline(X), inline(np.int64(-2))], ["position -2", "1 tensor"]),
        ("SequenceErase", [marker(0)], ["out of range", "0 tensors"]),
        ("SplitToSequence", [inline(X), inline(np.int64([1, 2**62]))], ["sum is 2"]),
        ("OptionalGetElement", [], ["empty"]),
        ("If", [inline(np.True_)], ["then_branch is missing"]),
    ],
)
def test_a_wrong_call_of_a_host_operator_is_refused(server, op, inputs, words):
    with Wire(server) as wire, fails("INVALID_ARGUMENT", *words):
        wire.execute(op, *inputs)


@pytest.mark.parametrize("at_front", [False, True])
def test_a_loop_adds_to_either_end_of_a_sequence_in_place(graphs, at_front):
    """A copy in each iteration would take minutes."""
    zero = node("zero", "Constant", attrs={"value_int": {"i": 0}})
    message = loop([node("b", "SequenceInsert", "a", "i", "zero" if at_front else "")])
    message.nodes.append(zero)
    message.nodes[0].inputs[2] = "none"
    stacking = {"axis": {"i": 0}, "new_axis": {"i": 1}}
    message.nodes.extend(
        [node("none", "SequenceEmpty"), node("all", "ConcatFromSequence", "y", attrs=stacking)]
    )
    message.outputs[0].name = "all"
    graphs.put(message, "count")
    assert_same(
        graphs.run("count", np.int64(100_000), X), np.arange(100_000)[:: -1 if at_front else 1]
    )


def nested(depth):
    inner = graph("", [node("y", "Neg", "x")], "y")
    for _ in range(depth):
        branches = {"then_branch": inner, "else_branch": graph("", [], "x")}
        inner = graph("", [node("y", "If", "c", graphs=branches)], "y")
    return graph("cx", inner.nodes, "y")


def test_bodies_nest_up_to_their_limit(graphs):
    graphs.put(nested(30), "deep")
    assert_same(graphs.run("deep", np.True_, X), -X)
    with fails("RESOURCE_EXHAUSTED", "31 bodies", "30"):
        graphs.put(nested(31))


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (loop([node("b", "Neg", "z")]), ['the body of node "loop"', '"z"']),
        (loop([node("b", "Neg", "y")]), ["cycle", '"loop"']),
        (graph("x", [node("y", "Neg", "x", graphs={"body": ADDING})], "y"), ["takes no graph"]),
        (
            graph("x", [node("y", "Loop", graphs={"body": graph("", [], "w", w=X)})], "y"),
            ["has weights", "outermost"],
        ),
    ],
)
def test_a_broken_body_is_refused_when_it_is_put(graphs, broken, words):
    with fails("INVALID_ARGUMENT", *words):
        graphs.put(broken)


def test_a_body_is_part_of_the_hash(graphs):
    assert graphs.put(ADDING).hash != graphs.put(loop([node("b", "Sub", "a", "x")])).hash


@pytest.mark.parametrize("extra", [[], [node("s", "SequenceEmpty")]], ids=["plan", "flow"])
def test_outputs_are_picked_by_name_and_the_others_cost_nothing(graphs, extra):
    huge = node("huge", "Expand", "x", attrs={"shape": {"ints": [2**30, 1, 1]}})
    nodes = [huge, node("minus", "Neg", "x"), node("twice", "Add", "x", "x"), *extra]
    graphs.put(graph("x", nodes, ["huge", "minus", "twice"]), "three")
    twice, minus = arrays(graphs.call("three", X, output_names=["twice", "minus"]))
    assert_same(twice, 2 * X)
    assert_same(minus, -X)
    assert_same(graphs.run("three", X, output_names=["minus"], out_dtype="int8"), -X.astype("i1"))
    with fails("RESOURCE_EXHAUSTED"):
        graphs.call("three", X)
    with fails("INVALID_ARGUMENT", 'no output "logits"', '"huge", "minus"'):
        graphs.call("three", X, output_names=["logits"])


def test_the_stats_count_every_iteration(graphs):
    graphs.put(ADDING, "times")
    once, often = (graphs.call("times", np.int64(n), X, engine="sim").stats for n in (1, 9))
    assert (often.cycles, often.tiles) == (9 * once.cycles, 9 * once.tiles) != (0, 0)
    (kernel,) = graphs.call("times", np.int64(9), X, time_kernels=True).stats.kernels
    assert (kernel.nodes, kernel.execute_ns > 0) == (['Add "b"'], True)


def test_compile_warms_what_needs_no_run(graphs):
    message = graph("x", [node("a", "Abs", "x"), node("s", "SplitToSequence", "a")], "as")
    graphs.put(message, "parts")
    request = pb.CompileRequest(call=header("parts", described(X)), explain=True)
    response = graphs.wire.unary("Compile", request)
    assert list(response.outputs) == [described(X), pb.Tensor()]
    assert 'SplitToSequence "s"(' in response.listings[0].text
    assert graphs.call("parts", X).stats.cache == "plan"
