"""Graphs on the wire: registering, calling, naming, their errors and their limits."""

import hashlib
import re

import numpy as np
import pytest

from opkiln.v1 import kiln_pb2 as pb
from tests.cli.command import Command
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.graphs import graph, node
from tests.e2e.support.wire import MIB, header, inline, to_array

X = np.float32([[1, -2, 3], [-4, 5, -6]])
Y = np.float32([10, 20, 30])


def chain(length, op="Neg"):
    nodes = [node(f"n{i + 1}", op, f"n{i}") for i in range(length)]
    return graph(["n0"], nodes, [f"n{length}"])


def constant(byte_count, fill=0):
    value = inline(np.full(byte_count, fill, np.uint8))
    return node(f"c{fill}", "Constant", attrs={"value": {"t": value}})


GAP = graph("xy", [node("d", "Sub", "x", "y"), node("z", "Abs", "d")], "z")


@pytest.fixture
def own(start_server):
    return start_server()


@pytest.fixture
def fresh(own, connect):
    """A client of a server that has no graphs yet."""
    return connect(own)


def test_a_graph_runs_by_hash_and_by_name_at_any_shape_and_is_cached_like_a_built_in(fresh):
    info = fresh.put_graph(GAP, "gap")
    assert (list(info.names), info.nodes, info.outputs[0].name) == (["gap"], 2, "z")

    calls = [(info.hash, X), ("gap", X), ("gap", np.tile(X, (5, 1)))]
    for (op, x), level in zip(calls, ["miss", "plan", "code"], strict=True):
        result = fresh.call(op, x, Y)
        assert_same(result.outputs[0], np.abs(x - Y))
        assert (result.stats.cache, result.stats.graph) == (level, info.hash)
    assert fresh.status().compiles == 1
    assert_same(fresh.run("gap", np.int8([1]), np.int8([4])), np.int8([3]))


def test_a_call_that_carries_its_graph_registers_it(own, open_wire):
    wire = open_wire(own)
    first = wire.unary("Execute", header("", inline(X), inline(Y), graph=GAP))
    again = wire.execute(first.stats.graph, inline(X), inline(Y))
    assert_same(to_array(again.outputs[0], again.outputs[0].data), np.abs(X - Y))
    (listed,) = wire.unary("ListGraphs", pb.ListGraphsRequest()).graphs
    assert (listed.hash, list(listed.names)) == (first.stats.graph, [])
    with fails("INVALID_ARGUMENT", "op and graph"):
        wire.unary("Execute", header("Neg", inline(X), graph=GAP))


def test_large_inputs_stream_through_a_graph_and_its_results_can_stay(kiln):
    x = np.arange(3_000_000, dtype=np.int32)
    with kiln.run(GAP, x, x[::-1], keep=True) as gap:
        assert_same(kiln.run(GAP, gap, x), np.abs(np.abs(x - x[::-1]) - x))


def test_the_hash_follows_from_the_content_alone_and_never_changes(kiln):
    text = b"I1:xI1:yN1:dp3:Subi1:xi1:yN1:zp3:Absi1:dO1:z"
    assert kiln.put_graph(GAP).hash == "sha256:" + hashlib.sha256(text).hexdigest()

    def hash_with(**fields):
        return kiln.put_graph(graph("x", [node("y", "LeakyRelu", "x", **fields)], "y")).hash

    assert hash_with(out_dtype="half") == hash_with(out_dtype="FLOAT16")
    alphas = [{"f": 0.0}, {"f": -0.0}, {"f": 5e-324}, {"i": 0}, {"s": "0"}, {"ints": [0]}]
    variants = [{}, {"out_dtype": "half"}, {"outputs": ["y"]}]
    variants += [{"attrs": {"alpha": alpha}} for alpha in alphas]
    assert len({hash_with(**fields) for fields in variants}) == len(variants)


def test_nodes_may_come_in_any_order_and_have_several_outputs(kiln):
    nodes = [
        node("sum", "Add", "left", "right"),
        node("clip", "Clip", "sum", "", "y"),
        node("halves", "Split", "x", outputs=["left", "", "right"], attrs={"axis": {"i": 1}}),
    ]
    clipped, right, again, x = kiln.run(
        graph("xy", nodes, ["clip", "right", "right", "x"]), X, np.float32(1)
    )
    assert_same(clipped, np.minimum(X[:, :1] + X[:, 2:], 1))
    assert_same(right, X[:, 2:])
    assert_same(again, right)
    assert_same(x, X)


def test_a_call_chooses_how_many_outputs_and_the_first_ones_dtype(kiln):
    both = graph("xy", GAP.nodes, "zd")
    assert_same(kiln.run(both, X, Y, outputs=1, out_dtype="int8"), np.abs(X - Y).astype(np.int8))
    with fails("INVALID_ARGUMENT", "3 outputs", '"z", "d"'):
        kiln.run(both, X, Y, outputs=3)


def test_the_values_of_an_input_that_decides_a_shape_are_in_the_plans_key(kiln):
    reshape = graph("xs", [node("y", "Reshape", "x", "s")], "y")
    assert [kiln.run(reshape, X, shape).shape for shape in ([3, 2], [1, 6])] == [(3, 2), (1, 6)]


@pytest.mark.parametrize(
    ("broken", "code", "words"),
    [
        (graph("x", [node("a", "Neg", "x")] * 2, "a"), "INVALID_ARGUMENT", ["two nodes", '"a"']),
        (graph("xx", [], "x"), "INVALID_ARGUMENT", ["two tensors", '"x"', "input 1"]),
        (
            graph("x", [node("a", "Neg", "x", outputs="x")], "x"),
            "INVALID_ARGUMENT",
            ["two tensors", '"x"', 'node "a"'],
        ),
        (graph("x", [node("a", "Neg", "w")], "a"), "INVALID_ARGUMENT", ['node "a" reads "w"']),
        (graph("x", [node("a", "Neg", "x")], "b"), "INVALID_ARGUMENT", ['returns "b"']),
        (graph("x", [node("a", "Neg", "a")], "a"), "INVALID_ARGUMENT", ['cycle: "a" reads "a"']),
        (
            graph("x", [node(a, "Add", "x", b) for a, b in ["ab", "bc", "cd", "db"]], "a"),
            "INVALID_ARGUMENT",
            ['cycle: "b" reads "c" reads "d" reads "b"'],
        ),
        (graph("x", [node("", "Neg", "x")], "x"), "INVALID_ARGUMENT", ["node 0 has no name"]),
        (graph("x", [node("a" * 201, "Neg", "x")], "x"), "INVALID_ARGUMENT", ["200 bytes"]),
        (graph("x", [node("a", "Neg", "x")], ""), "INVALID_ARGUMENT", ["no outputs"]),
        (graph("x", [node("a", "Sofmax", "x")], "a"), "NOT_FOUND", ['node "a"', '"Softmax"']),
        (graph("x", [node("a", "Adam", "x")], "a"), "UNIMPLEMENTED", ['node "a"', "Adam"]),
        (
            graph("x", [node("a", "Neg", "x", out_dtype="real")], "a"),
            "INVALID_ARGUMENT",
            ['node "a"', "out_dtype", '"real"'],
        ),
        (
            graph("x", [node("a", "Sum", *"x" * 4097)], "a"),
            "RESOURCE_EXHAUSTED",
            ['node "a"', "4097 inputs"],
        ),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_broken_graph_is_refused_by_name_however_it_comes(kiln, broken, code, words):
    with fails(code, *words):
        kiln.put_graph(broken)
    with fails(code, *words):
        kiln.run(broken, X)


def test_a_node_that_fails_with_a_calls_shapes_or_values_is_named(kiln):
    with fails("INVALID_ARGUMENT", 'Sub "d"', "float32[2,3]", "float32[2]"):
        kiln.run(GAP, X, Y[:2])
    lookup = graph("xi", [node("n", "Neg", "x"), node("pick", "Gather", "n", "i")], ["pick"])
    with fails("INVALID_ARGUMENT", 'Gather "pick"', "7"):
        kiln.run(lookup, Y, [0, 7])


def test_a_call_must_suit_the_graphs_inputs(kiln):
    typed = graph("x", [], "x")
    typed.inputs[0].dtype = "fp16"
    with fails("INVALID_ARGUMENT", 'input "x"', "float32[3]", "float16"):
        kiln.run(typed, Y)
    with fails("INVALID_ARGUMENT", "got 1 inputs", '"x", "y"'):
        kiln.run(GAP, X)
    with fails("INVALID_ARGUMENT", 'input "x" is missing'):
        kiln.run(GAP, None, Y)
    with fails("INVALID_ARGUMENT", '"axis"', "takes none"):
        kiln.run(GAP, X, Y, axis=1)


@pytest.mark.parametrize("name", ["Add", "MatMul", "a:b", "sha256:00", "../up", "1st", "a" * 129])
def test_a_name_is_plain_and_no_operators(fresh, name):
    with fails("INVALID_ARGUMENT", name):
        fresh.put_graph(GAP, name)
    assert fresh.graphs() == []


def test_a_name_can_move_and_deleting_takes_what_nothing_else_names(fresh):
    def listed():
        return {info.hash: list(info.names) for info in fresh.graphs()}

    gap = fresh.put_graph(GAP, "b").hash
    fresh.put_graph(GAP, "a")
    fresh.put_graph(GAP, "c")
    neg = fresh.put_graph(chain(1), "c").hash
    assert listed() == {gap: ["a", "b"], neg: ["c"]}
    assert_same(fresh.run("c", X), -X)

    fresh.delete_graph("a")
    fresh.delete_graph("c")
    assert listed() == {gap: ["b"]}
    fresh.delete_graph(gap)
    assert listed() == {}
    with fails("NOT_FOUND", '"b"'):
        fresh.run("b", X, Y)
    with fails("NOT_FOUND", "unknown graph", gap):
        fresh.run(gap, X, Y)
    with fails("NOT_FOUND", "unknown graph"):
        fresh.delete_graph("b")


def test_graphs_belong_to_their_token(start_server, connect, tmp_path):
    (tmp_path / "tokens").write_text("alice\nbob\n")
    guarded = start_server("--token-file", tmp_path / "tokens")
    alice, bob = (connect(guarded, token=token) for token in ("alice", "bob"))
    info = alice.put_graph(GAP, "mine")
    alice.run("mine", X, Y)

    assert bob.graphs() == []
    for key in "mine", info.hash:
        for use in bob.delete_graph, bob.operators, lambda key: bob.run(key, X, Y):
            with fails("NOT_FOUND"):
                use(key)
    bob.put_graph(chain(1), "mine")
    assert_same(bob.run("mine", X), -X)
    assert_same(alice.run("mine", X, Y), np.abs(X - Y))
    with fails("UNAUTHENTICATED"):
        connect(guarded, token="").put_graph(GAP)


def test_graphs_without_a_name_make_room_and_named_ones_do_not(fresh):
    def large(fill):
        nodes = [constant(MIB, fill + i) for i in range(3)]
        return graph("", nodes, [nodes[0].name])

    first = fresh.put_graph(large(0))
    room = 512 * MIB // first.bytes
    for i in range(1, room + 1):
        fresh.put_graph(large(i), f"g{i}")
    assert first.hash not in [info.hash for info in fresh.graphs()]
    with fails("RESOURCE_EXHAUSTED", "512 MiB", "deleted"):
        fresh.put_graph(large(200), "more")
    fresh.put_graph(large(200), "g1")
    assert fresh.run("g1")[0] == 200
    assert len(fresh.graphs()) == room


def test_the_longest_graph_runs(kiln):
    assert_same(kiln.run(chain(4096), X), X)


def test_a_long_graph_is_cut_into_kernels_and_gives_its_nodes_own_bits(kiln):
    for op, length in ("Softmax", 40), ("Neg", 601):
        fused = kiln.explain(chain(length, op), X).split("== Fuse ==")[1].split("\n==")[0]
        assert 1 < len(re.findall(r"^\S", fused, re.MULTILINE)) < length / 2
        want = X
        for _ in range(length):
            want = kiln.run(op, want)
        assert_same(kiln.run(chain(length, op), X), want)


def test_every_graph_has_one_label_in_the_metrics(own, fresh):
    for length in 1, 2, 3:
        fresh.run(fresh.put_graph(chain(length), f"chain{length}").hash, X)
        fresh.run(f"chain{length}", X)
    for unknown in "sha256:1234", "chain4":
        with fails("NOT_FOUND"):
            fresh.run(unknown, X)
    metrics = own.metrics()
    assert metrics.label_values("opkiln_requests_total", "op") == {"graph", "unknown"}
    assert metrics.total("opkiln_requests_total", op="graph", code="OK") == 6


def test_planning_alone_describes_the_outputs_and_leaves_no_mark(own, open_wire):
    wire = open_wire(own)
    call = header("ReduceSum", pb.Tensor(dtype="int8", shape=[4, 5]), attrs={"axes": {"i": 1}})
    answer = wire.unary("Compile", pb.CompileRequest(call=call, plan_only=True))
    assert (list(answer.outputs[0].shape), answer.stats.cache) == ([4, 1], "")
    assert [level.entries for level in wire.status().caches] == [0, 0]


def test_the_command_line_runs_explains_and_loads_a_named_graph(own, fresh, binary, tmp_path):
    fresh.put_graph(GAP, "gap")
    command = Command(binary, tmp_path, "--target", own.address)
    assert command.output("run", "gap", "[1,9]", "5") == "[4, 4]\n"
    assert command.output("explain", "gap", "int8[4]", "int8[]").count("Abs") == 3
    assert command.run("load", "gap", "int8[4]", "int8[4]", "--duration", "50ms").returncode == 0
    assert "gap" not in command.output("ops").split()
