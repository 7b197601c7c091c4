"""Graphs work up to their limits, and are refused just past them."""

from itertools import pairwise

import numpy as np
import pytest

from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.graphs import graph, node
from tests.e2e.support.wire import MIB, inline, to_array

MOST_NODES = 2**18


def sum_of_weights(count):
    names = ["x", *(f"n{i}" for i in range(count))]
    nodes = [node(name, "Add", before, f"w{name}") for before, name in pairwise(names)]
    weights = {f"w{name}": np.int64([i]) for i, name in enumerate(names[1:])}
    return graph("x", nodes, names[-1:], **weights)


@pytest.mark.parametrize("count", [10_000, pytest.param(MOST_NODES, marks=pytest.mark.long)])
def test_a_graph_of_many_nodes_and_weights_runs_saves_and_loads(start_graphs, count):
    graphs = start_graphs()
    info = graphs.put(sum_of_weights(count), "sum")
    saved = graphs.save("sum")
    graphs.delete("sum")
    assert graphs.load(saved, "sum").hash == info.hash
    assert_same(graphs.run("sum", np.int64([0, 1])), np.int64([0, 1]) + sum(range(count)))
    assert graphs.call("sum", np.int64([0, 1])).stats.cache == "plan"


def test_one_node_more_is_refused_and_a_body_counts(start_graphs):
    body = graph("", [node("a", "Neg", "x")] * MOST_NODES, "a")
    with fails("RESOURCE_EXHAUSTED", f"{MOST_NODES + 1} nodes", str(MOST_NODES)):
        start_graphs().put(graph("x", [node("y", "Loop", graphs={"body": body})], "y"))


def test_a_graph_that_comes_with_a_call_has_a_lower_limit(start_graphs):
    value = {"value": {"t": inline(np.zeros(MIB, np.uint8))}}
    large = graph("", [node(f"c{i}", "Constant", attrs=value) for i in range(5)], ["c0"])
    graphs = start_graphs()
    with fails("RESOURCE_EXHAUSTED", "bytes", str(4 * MIB)):
        graphs.call("", graph=large)
    with fails("RESOURCE_EXHAUSTED", "4097 nodes", "4096", "PutGraph"):
        graphs.call("", np.int64([0]), graph=sum_of_weights(4097))
    assert graphs.put(large).weight_bytes == 5 * MIB


def test_a_graph_has_up_to_4096_inputs_and_outputs(start_graphs):
    def negations(count):
        nodes = [node(f"y{i}", "Neg", f"x{i}") for i in range(count)]
        return graph([f"x{i}" for i in range(count)], nodes, [each.name for each in nodes])

    graphs = start_graphs()
    graphs.put(negations(4096), "wide")
    outputs = graphs.call("wide", *np.arange(4096)).outputs
    assert [to_array(each, each.data).item() for each in outputs] == [-i for i in range(4096)]
    with fails("RESOURCE_EXHAUSTED", "4097 inputs", "4096"):
        graphs.put(negations(4097))


@pytest.mark.parametrize("op", ["Sum", "Max", "Concat"])
def test_a_node_has_up_to_4096_inputs(kiln, op):
    rows = np.random.default_rng(0).integers(-99, 99, (4096, 5)).astype(np.float32)
    expected = {"Sum": rows.sum(0), "Max": rows.max(0), "Concat": rows.ravel()}[op]
    assert_same(kiln.run(op, *rows, **{"axis": 0} if op == "Concat" else {}), expected)


@pytest.mark.parametrize("engine", ["jit", "sim"])
@pytest.mark.parametrize("seed", range(4))
def test_a_tensor_has_up_to_12_axes(kiln, engine, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(-9, 9, rng.permutation([2] * 9 + [3] * 3)).astype(np.float32)
    order, axes = rng.permutation(12).tolist(), sorted(rng.permutation(12)[:6].tolist())
    sums = x.sum(tuple(axes), keepdims=True)
    right = rng.integers(-9, 9, (*sums.shape[:10], x.shape[-1], 2)).astype(np.float32)
    pads = rng.integers(2, size=(12, 2)) * (rng.integers(4, size=(12, 1)) == 0)
    repeats = 1 + (rng.integers(4, size=12) == 0)
    for op, inputs, attributes, expected in [
        ("Transpose", [x], {"perm": order}, x.transpose(order)),
        ("ReduceSum", [x], {"axes": axes}, sums),
        ("Add", [x, sums], {}, x + sums),
        ("MatMul", [x, right], {}, x @ right),
        ("CumSum", [x], {"axis": order[0]}, x.cumsum(order[0])),
        ("Pad", [x], {"pads": pads.T.ravel().tolist()}, np.pad(x, pads)),
        ("Tile", [x], {"repeats": repeats.tolist()}, np.tile(x, repeats)),
    ]:
        assert_same(kiln.run(op, *inputs, engine=engine, **attributes), expected)
