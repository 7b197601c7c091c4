"""A graph's weights, what it declares of its inputs and outputs, and its kernels' times."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.graphs import declared, graph, lookup, node, shift
from tests.e2e.support.server import wait_until
from tests.e2e.support.wire import MIB, described, header, inline
from tests.e2e.test_memory_budget import dense

W = np.int32([10, 20, 30])
ONE = np.int32([1])
LARGE = np.arange(MIB // 4, dtype=np.int32)


@pytest.fixture
def graphs(start_graphs):
    return start_graphs()


def test_weights_count_against_their_device_until_their_graph_goes(graphs):
    info = graphs.put(shift(LARGE), "shift")
    assert (info.weights, info.weight_bytes, info.device) == (1, MIB, "Ascend910B:0")
    assert info.bytes < MIB // 100
    assert graphs.resident_bytes() == [MIB]
    assert_same(graphs.run("shift", ONE), LARGE + 1)
    graphs.put(shift(W), "shift")
    wait_until(lambda: graphs.resident_bytes() == [W.nbytes])
    graphs.delete("shift")
    assert (graphs.resident_bytes(), graphs.listed()) == ([0], [])


def test_a_graph_shares_the_memory_of_an_upload_and_outlives_its_handle(start_graphs):
    graphs = start_graphs("--device-memory", "9MiB")
    table = np.arange(2 * MIB, dtype=np.int32)
    handle = graphs.upload(table)
    graphs.put(graph("i", [node("y", "Gather", "w", "i")], "y", w=handle), "pick")
    graphs.release(handle)
    assert (graphs.resident_bytes(), graphs.wire.status().handles) == ([8 * MIB], 0)
    assert_same(graphs.run("pick", np.int64([5, -1])), table[[5, -1]])


def test_the_hash_holds_the_weights_contents_however_they_came(graphs):
    digest = hashlib.sha256(W).hexdigest()
    text = f"I1:xW1:wt8:int32[3]h64:{digest}N1:yp3:Addi1:xi1:wO1:y"
    typed = pb.Tensor(dtype="INT32", shape=[3], values=W)
    hashes = {graphs.put(shift(w)).hash for w in (W, typed, graphs.upload(W))}
    assert hashes == {"sha256:" + hashlib.sha256(text.encode()).hexdigest()}
    others = [W + np.int32([0, 0, 1]), W.view(np.uint32), W[None]]
    assert len(hashes | {graphs.put(shift(w)).hash for w in others}) == 4


def test_graphs_that_differ_only_in_weights_share_code_but_no_plan(graphs):
    reshape = [node("y", "Reshape", "x", "s")]
    for shape in [2, 3], [3, 2]:
        key = graphs.put(graph("x", reshape, "y", s=np.int64(shape))).hash
        assert graphs.run(key, LARGE[:6]).shape == tuple(shape)
    first, second = (graphs.call(graphs.put(shift(w)).hash, W).stats for w in (W, -W))
    assert (first.cache, second.cache) == ("miss", "code")


def test_hundreds_of_weights_add_nothing_to_a_plans_key(graphs):
    weights = {f"w{i}": W * i for i in range(300)}
    nodes = [node(f"n{i + 1}", "Add", f"n{i}", f"w{i}") for i in range(300)]
    key = graphs.put(graph(["n0"], nodes, ["n300"], **weights)).hash
    assert_same(graphs.run(key, ONE), 1 + W * sum(range(300)))
    (plan,) = graphs.wire.unary("GetStatus", pb.GetStatusRequest(plans=True)).plans
    assert plan.key == f"{key}(int32[1]) on Ascend910B"


def test_a_call_cannot_stand_in_for_a_weight(graphs):
    graphs.put(shift(W), "shift")
    for inputs in [], [ONE, ONE]:
        with fails("INVALID_ARGUMENT", f"got {len(inputs)} inputs", 'takes 1: "x"'):
            graphs.run("shift", *inputs)
    stream = graphs.wire.stream()
    stream.open(1, "shift", ONE)
    stream.send(1, chunks=[pb.Chunk(tensor=1, data=bytes(12))])
    assert stream.finish(1).error.code.name == "INVALID_ARGUMENT"
    assert_same(graphs.run("shift", ONE), W + 1)


@pytest.mark.parametrize("change", ["replace", "delete"])
def test_a_call_that_has_started_keeps_the_old_weights(graphs, change):
    graphs.put(shift(LARGE), "shift")
    stream = graphs.wire.stream()
    stream.open(1, "shift", ONE)
    stream.sync()
    if change == "replace":
        graphs.put(shift(W), "shift")
    else:
        graphs.delete("shift")
    (held,) = graphs.resident_bytes()
    stream.send_contents(1, ONE)
    assert_same(stream.finish(1).array(), LARGE + 1)
    wait_until(lambda: graphs.resident_bytes() == [held - MIB])


def test_every_call_gets_one_whole_version_of_a_graph_that_is_being_replaced(graphs):
    def version(k):
        return graph("x", [node("y", "Sum", "x", "a", "b")], "y", a=W * k, b=-W * k)

    graphs.put(version(0), "zero")
    with ThreadPoolExecutor() as pool:
        puts = pool.submit(lambda: [graphs.put(version(k), "zero") for k in range(200)])
        while not puts.done():
            assert_same(graphs.run("zero", W), W)
        puts.result()
    assert graphs.resident_bytes() == [2 * W.nbytes]


def test_a_failed_put_leaves_the_old_graph_the_handles_and_the_memory(start_graphs):
    graphs = start_graphs("--device-memory", "2MiB")
    graphs.put(shift(W), "shift")
    handle = graphs.upload(LARGE)
    add = [node("y", "Add", "x", "w")]
    wrong = pb.Tensor(handle=handle.handle, dtype="int8", shape=[2])
    for message, code, *words in [
        (graph("x", add, "y", w=handle, more=LARGE), "RESOURCE_EXHAUSTED", "the graph needs 1 MiB"),
        (graph("x", add, "z", w=handle), "INVALID_ARGUMENT", '"z"'),
        (graph("x", add, "y", w=handle, x=W), "INVALID_ARGUMENT", "input 0 and weight 1"),
        (shift(wrong), "INVALID_ARGUMENT", 'weight "w"', "int8[2]"),
        (shift(pb.Tensor(handle="gone")), "NOT_FOUND", 'weight "w"', '"gone"'),
        (shift(described(W)), "INVALID_ARGUMENT", 'weight "w"', "no contents"),
        (shift(pb.Tensor()), "INVALID_ARGUMENT", 'weight "w"', "no dtype"),
        (shift(pb.Tensor(dtype="int8", data=b"ab")), "INVALID_ARGUMENT", 'weight "w"', "2 came"),
    ]:
        with fails(code, *words):
            graphs.put(message, "shift")
    with fails("NOT_FOUND", "Ascend310"):
        graphs.put(shift(handle), "shift", soc="Ascend310")
    assert graphs.resident_bytes() == [MIB + W.nbytes]
    assert_same(graphs.run("shift", ONE), W + 1)
    assert graphs.put(lookup(handle), "shift").weight_bytes == MIB


def test_a_put_waits_for_running_calls_and_an_equal_graph_needs_no_room(start_graphs):
    graphs = start_graphs("--device-memory", "1536KiB")
    stream = graphs.wire.stream()
    stream.open(1, "ReduceMax", LARGE)
    stream.sync()
    with ThreadPoolExecutor() as pool:
        put = pool.submit(graphs.put, lookup(LARGE), "first")
        wait_until(lambda: graphs.wire.device().queue_depth == 1)
        stream.send_contents(1, LARGE)
        assert put.result().weight_bytes == MIB
    assert list(graphs.put(lookup(LARGE), "second").names) == ["first", "second"]


def test_calls_run_where_the_weights_are_and_elsewhere_are_charged_for_them(start_graphs):
    graphs = start_graphs("--device-memory", "8MiB", devices="Ascend910B,Ascend310")
    top = graph("", [node("y", "ReduceMax", "w")], "y", w=LARGE)
    assert graphs.put(top, "top", soc="Ascend310").device == "Ascend310:0"
    assert graphs.call("top").stats.device == "Ascend310:0"
    assert graphs.wire.status().devices[1].peak_bytes < 1.5 * MIB
    assert graphs.call("top", soc="Ascend910B").stats.device == "Ascend910B:0"
    assert graphs.wire.status().devices[0].peak_bytes >= MIB
    assert graphs.resident_bytes() == [0, MIB]
    graphs.put(top)
    assert graphs.resident_bytes() == [MIB, 0]
    assert_same(graphs.run("top"), LARGE[-1:])


def test_uploads_from_several_devices_come_together_on_one(start_graphs):
    graphs = start_graphs("--device-memory", "8MiB", devices="Ascend910B:2")
    a, b = graphs.upload(W), graphs.upload(LARGE)
    before = graphs.resident_bytes()
    assert sorted(before) == [W.nbytes, MIB]
    info = graphs.put(graph("", [], "ab", a=a, b=b), "both")
    graphs.release(a, b)
    assert info.device == f"Ascend910B:{before.index(MIB)}"
    assert sorted(graphs.resident_bytes()) == [0, MIB + W.nbytes]
    assert {graphs.call("both").stats.device for _ in range(3)} == {info.device}
    assert_same(graphs.run("both"), W)


def test_a_graph_in_a_call_has_small_weights_which_bind_it_to_no_soc(start_graphs):
    graphs = start_graphs(devices="Ascend910B,Ascend310")
    for _ in range(2):
        key = graphs.call("", ONE, graph=shift(W), soc="Ascend310").stats.graph
    assert graphs.resident_bytes() == [0, W.nbytes]
    assert graphs.call(key, ONE).stats.soc == "Ascend910B"
    with fails("INVALID_ARGUMENT", 'weight "w"', "PutGraph"):
        graphs.call("", ONE, graph=shift(graphs.upload(W)))
    with fails("RESOURCE_EXHAUSTED", "bytes"):
        graphs.call("", ONE, graph=shift(np.tile(LARGE, 4)))
    assert graphs.put(shift(np.tile(LARGE, 5))).weight_bytes == 5 * MIB


@pytest.mark.parametrize(("count", "weights"), [(4096, 0), (4097, 1)])
def test_a_large_constant_becomes_a_weight(graphs, count, weights):
    constant = node("c", "Constant", outputs="w", attrs={"value": {"t": inline(LARGE[:count])}})
    info = graphs.put(graph("x", [node("y", "Add", "x", "w"), constant], "yw"))
    assert (info.weights, info.nodes) == (weights, 2 - weights)
    assert graphs.resident_bytes() == [4 * count * weights]
    assert_same(graphs.run(info.hash, ONE), LARGE[:count] + 1)


def test_a_copy_is_packed_in_the_first_call_only_and_goes_with_its_weight(graphs):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-9, 9, shape).astype(np.float32) for shape in [(40, 200), (200, 300)])
    graphs.put(dense(w), "dense")
    first, later = (graphs.call("dense", x, time_kernels=True).stats.kernels for _ in range(2))
    assert all(kernel.execute_ns > 0 for kernel in first)
    assert [kernel.execute_ns > 0 for kernel in later] == [False] * (len(first) - 1) + [True]
    assert len(first) > 1
    assert_same(graphs.run("dense", x), x @ w)
    graphs.delete("dense")
    assert graphs.resident_bytes() == [0]


def test_inputs_are_held_to_their_declared_shapes(graphs):
    inputs = [declared("x", "int32", "n", 3, -1), declared("y", "", "n", 1, 1), declared("s", "")]
    info = graphs.put(graph(inputs, [node("z", "Sum", *"xys")], "z"), "sum")
    assert (list(info.inputs[0].shape.sizes), info.inputs[2].HasField("shape")) == ([-1, 3, -1], 1)

    def run(*shapes):
        return graphs.run("sum", *(np.ones(shape, np.int32) for shape in shapes))

    for n in 0, 2:
        assert_same(run((n, 3, 5), (n, 1, 1), ()), np.full((n, 3, 5), 3, np.int32))
    with fails("INVALID_ARGUMENT", 'input "x" is int32[2,4,5], but its shape must be [n,3,?]'):
        run((2, 4, 5), (2, 1, 1), ())
    with fails("INVALID_ARGUMENT", 'input "y" is int32[1,1,1]', "[n,1,1], where n is 2"):
        run((2, 3, 5), (1, 1, 1), ())
    with fails("INVALID_ARGUMENT", 'input "s" is int32[1], but its shape must be []'):
        run((2, 3, 5), (2, 1, 1), (1,))


def test_outputs_are_held_to_what_they_declare(graphs):
    both = [node("y", "Concat", "a", "b", attrs={"axis": {"i": 0}})]
    graphs.put(graph([declared("a", "", "n"), "b"], both, [declared("y", "int32", "n")]), "join")
    assert_same(graphs.run("join", W, W[:0]), W)
    assert_same(graphs.run("join", W, W[:0], out_dtype="int8"), W.astype(np.int8))
    with fails("INVALID_ARGUMENT", 'output "y" is int32[6]', "where n is 3"):
        graphs.run("join", W, W)
    with fails("INVALID_ARGUMENT", 'output "y" is int8[1], but its dtype must be int32'):
        graphs.run("join", np.int8([1]), np.int8([]))


def test_each_declaration_is_part_of_the_hash(graphs):
    forms = ["x", {"name": "x", "dtype": "int8"}]
    forms += [declared("x", "", *axes) for axes in [(), (1,), (-1,), ("a",), ("b",), (1, 1)]]
    hashes = {graphs.put(graph([x], [], [y])).hash for x in forms for y in forms}
    assert len(hashes) == len(forms) ** 2


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ({"sizes": [-2]}, "size -2"),
        ({"sizes": [1] * 13}, "13 axes"),
        ({"sizes": [-1, -1], "names": ["n"]}, "2 sizes, but 1 names"),
        ({"sizes": [4], "names": ["n"]}, "must be -1"),
    ],
)
def test_a_malformed_shape_is_refused(graphs, shape, words):
    with fails("INVALID_ARGUMENT", 'input "x"', words):
        graphs.put(graph([{"name": "x", "shape": shape}], [], "x"))


def test_stats_give_each_kernels_time_and_nodes_when_asked(graphs):
    nodes = [node("a", "Neg", "x"), node("b", "Abs", "a"), node("c", "CumSum", "b", "axis")]
    graphs.put(graph("x", nodes, "ca", axis=np.array(0)), "sums")
    assert not graphs.call("sums", W).stats.kernels
    for x in W, LARGE:
        stats = graphs.call("sums", x, time_kernels=True).stats
        titles = {title for kernel in stats.kernels for title in kernel.nodes}
        assert titles == {'Neg "a"', 'Abs "b"', 'CumSum "c"'}
        assert all(kernel.execute_ns > 0 and kernel.tiles > 0 for kernel in stats.kernels)
    (only,) = graphs.call("Neg", W, time_kernels=True).stats.kernels
    assert list(only.nodes) == ["Neg"]
    with fails("INVALID_ARGUMENT", "jit"):
        graphs.wire.unary("Execute", header("Neg", inline(W), time_kernels=True, engine="sim"))
