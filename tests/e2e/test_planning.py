"""A large graph is planned away from the thread that reads calls, while its input arrives."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.asserts import assert_error, assert_same, fails
from tests.e2e.support.graphs import graph, node
from tests.e2e.support.wire import MIB, described, header, inline

X = np.arange(12, dtype=np.int32).reshape(3, 4)


def chain(op, length):
    names = ["x", *(f"n{i}" for i in range(length))]
    nodes = [node(name, op, before) for before, name in pairwise(names)]
    return graph("x", nodes, names[-1:])


def turns(length):
    """It gives its input back, through many kernels in an order that no shared plan can shorten."""
    message = chain("Transpose", 4 * length)
    flips = ["Neg", *np.random.default_rng(0).choice(["Neg", "BitwiseNot"], length - 1).tolist()]
    for each, op in zip(message.nodes[1::2], flips + flips[::-1], strict=True):
        each.op = op
    return message


@pytest.fixture
def graphs(start_graphs):
    graphs = start_graphs("--device-memory", "64MiB")
    graphs.put(turns(1000), "long")
    return graphs


def send_together(stream, *messages):
    stream.send(0, batch=[each.SerializeToString() for each in messages])


def test_a_later_call_of_the_same_stream_ends_before_the_large_one_is_accepted(graphs):
    stream = graphs.wire.stream()
    stream.assert_usable(1)
    send_together(
        stream,
        pb.StreamRequest(call_id=2, header=header("long", described(X)), confirm=True),
        pb.StreamRequest(call_id=3, header=header("Neg", inline(np.int32([5, 6])))),
    )
    first = stream.read()
    assert (pb.StreamResponse.FromString(first.batch[0]) if first.batch else first).call_id == 3
    stream.send_contents(2, X)
    assert_same(stream.finish(2).array(), X)


def test_input_that_lands_during_planning_is_kept(start_graphs):
    graphs = start_graphs("--device-memory", "64MiB")
    graphs.put(chain("Neg", 101), "minus")
    x = np.arange(2 * MIB, dtype=np.int32)
    stream = graphs.wire.stream()
    stream.send_call(1, "minus", x)
    assert_same(stream.finish(1).array(), -x)
    assert graphs.wire.device().used_bytes == 0


def test_a_call_can_be_cancelled_or_time_out_while_it_is_planned(graphs):
    stream = graphs.wire.stream()
    send_together(
        stream,
        pb.StreamRequest(call_id=1, header=header("long", inline(X))),
        pb.StreamRequest(call_id=1, cancel=True),
    )
    assert_error(stream.finish(1).error, "CANCELLED")
    with fails("DEADLINE_EXCEEDED", "timeout"):
        graphs.call("long", X, timeout_seconds=1e-6)
    assert (graphs.wire.status().compiles, graphs.wire.device().used_bytes) == (0, 0)
    assert_same(graphs.run("long", X), X)


def test_concurrent_first_calls_all_get_the_one_plan(graphs):
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(lambda k: graphs.run("long", X + k) - k, range(8)):
            assert_same(result, X)
    plans = graphs.wire.status().caches[0]
    assert (plans.level, plans.entries) == ("plan", 1)


def test_what_planning_finds_wrong_is_the_calls_error_and_frees_its_input(graphs):
    stream = graphs.wire.stream()
    stream.send_call(1, "long", np.zeros((2, MIB), bool))
    assert_error(stream.finish(1).error, "INVALID_ARGUMENT", 'Neg "n1"', "bool")
    assert graphs.wire.device().used_bytes == 0


@pytest.mark.parametrize(("mebibytes", "cause"), [(40, "the call needs"), (80, "the call's input")])
def test_a_call_that_cannot_fit_is_refused_without_a_compile(graphs, mebibytes, cause):
    stream = graphs.wire.stream()
    stream.send(1, header=header("long", pb.Tensor(dtype="int32", shape=[mebibytes, MIB // 4])))
    assert_error(stream.finish(1).error, "RESOURCE_EXHAUSTED", cause)
    assert (graphs.wire.status().compiles, graphs.wire.device().used_bytes) == (0, 0)


def lookups(layers, **weights):
    """Each layer multiplies by its own matrix, and picks rows by its own indices."""
    nodes = []
    for i in range(layers):
        nodes += [
            node(f"product{i}", "MatMul", f"x{i}", f"w{i}"),
            node(f"x{i + 1}", "Gather", f"product{i}", f"rows{i}"),
        ]
    return graph(["x0"], nodes, [f"x{layers}"], **weights)


def test_equal_layers_keep_their_own_weights_names_and_packed_copies(start_graphs):
    graphs, rng, layers = start_graphs(), np.random.default_rng(0), 100
    x = expected = rng.integers(-9, 9, (20, 72)).astype(np.float32)
    weights = {}
    for i in range(layers):
        w, rows = rng.permutation(np.eye(72, dtype=np.float32)), rng.permutation(20)
        weights |= {f"w{i}": w, f"rows{i}": rows}
        expected = (expected @ w)[rows]
    graphs.put(lookups(layers, **weights), "layers")
    first, warm = (graphs.call("layers", x, time_kernels=True).stats.kernels for _ in range(2))
    assert_same(graphs.run("layers", x), expected)
    titles = {title for kernel in warm for title in kernel.nodes}
    assert titles == {
        title for i in range(layers) for title in (f'MatMul "product{i}"', f'Gather "x{i + 1}"')
    }
    skipped = [sum(kernel.execute_ns == 0 for kernel in call) for call in (first, warm)]
    # Ragged columns keep loading from packing a weight, and their copy takes three kernels.
    assert skipped == [0, 3 * layers]

    weights["rows61"] = weights["rows61"] + 1
    graphs.put(lookups(layers, **weights), "layers")
    with fails("INVALID_ARGUMENT", 'Gather "x62": index 20 is out of range'):
        graphs.run("layers", x)
