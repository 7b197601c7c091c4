"""Devices share one budget by default, and a graph that loads has room for its packed weights."""

from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opkiln
from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.asserts import assert_error, assert_same, fails
from tests.e2e.support.graphs import Graphs, declared, graph, lookup, node, saved_bytes, shift
from tests.e2e.support.server import wait_until
from tests.e2e.support.wire import MIB, header, inline, outer_sum

W = np.random.default_rng(0).integers(-3, 3, (1024, 1024)).astype(np.float32)
X = np.eye(8, 1024, dtype=np.float32)
DECLARATIONS = {
    "none": lambda _: "x",
    "static": lambda dtype: declared("x", dtype, 8, 1024),
    "batch": lambda dtype: declared("x", dtype, "n", 1024),
    "free": lambda dtype: declared("x", dtype, -1, -1),
}


def dense(w=W, x="x"):
    """Loading packs no weight that is reshaped on its way, so the first call makes a copy."""
    same = node("same", "Reshape", "w", attrs={"shape": {"ints": [0, 0]}})
    return graph([x], [same, node("y", "MatMul", "x", "same")], "y", w=w)


def reserve(wire, size, soc):
    """A stream whose call has asked for this much. The host gives no page before it is touched."""
    stream = wire.stream()
    fill = inline(np.int64([size - 9]))
    stream.send(1, header=header("Expand", pb.Tensor(dtype="int8", shape=[1]), fill, soc=soc))
    stream.sync()
    return stream


def test_by_default_the_devices_draw_on_one_budget_and_take_turns(start_server, open_wire):
    flags = "--devices", "Ascend310,Ascend310:3", "--stall-timeout", "10m"
    server = start_server(*flags)
    wire = open_wire(server)
    total = int(server.metrics().total("opkiln_memory_bytes", state="capacity"))
    assert {each.capacity_bytes for each in wire.status().devices} == {min(total, 8 * 10**9)}

    size = min(total, 8 * 10**9) * 9 // 10
    streams = [reserve(wire, size, "Ascend310") for _ in range(total // size + 1)]
    assert sum(each.queue_depth for each in wire.status().devices) == 1
    assert total - size < server.metrics().total("opkiln_memory_bytes", state="used") <= total
    streams[0].rpc.cancel()
    wait_until(lambda: sum(each.queue_depth for each in wire.status().devices) == 0)


def test_device_memory_gives_each_device_a_budget_of_its_own(start_server, open_wire):
    server = start_server("--devices", "Ascend910B,Ascend310", "--device-memory", "8MiB")
    wire = open_wire(server)
    _streams = [reserve(wire, 7 * MIB, soc) for soc in ("Ascend910B", "Ascend310")]
    assert [(d.used_bytes // MIB, d.queue_depth) for d in wire.status().devices] == [(7, 0)] * 2
    assert server.metrics().total("opkiln_memory_bytes", state="capacity") == 16 * MIB


def test_devices_that_share_memory_count_weights_and_their_packed_copy_once(
    start_server, open_wire, tmp_path
):
    (tmp_path / "dense.kiln").write_bytes(saved_bytes(dense(), W))
    server = start_server("--devices", "Ascend910B:2,Ascend310", "--graph-dir", tmp_path)
    graphs = Graphs(open_wire(server))
    assert server.metrics().total("opkiln_memory_bytes", state="committed") == 2 * W.nbytes
    socs = ["Ascend910B"] * 4 + ["Ascend310"]
    assert graphs.call("dense", X, soc=socs[0])
    used = {graphs.call("dense", X, soc=soc).stats.device for soc in socs}
    assert "Ascend310:0" in used
    assert sum(graphs.resident_bytes()) == 2 * W.nbytes
    assert graphs.wire.status().devices[2].peak_bytes < MIB


@pytest.mark.parametrize("declaration", DECLARATIONS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_graph_is_refused_at_load_unless_its_packed_weights_fit(start_graphs, dtype, declaration):
    w, x = W.astype(dtype), X.astype(dtype)
    message = dense(w, DECLARATIONS[declaration](dtype))
    need = 2 * w.nbytes
    graphs = start_graphs("--device-memory", need - 1)
    for load in lambda: graphs.put(message), lambda: graphs.load(saved_bytes(message, w)):
        with fails(
            "RESOURCE_EXHAUSTED", "could not run", f"packed copies of {w.nbytes // MIB} MiB"
        ):
            load()
    assert (graphs.wire.device().used_bytes, graphs.listed()) == (0, [])

    graphs = start_graphs("--device-memory", need + MIB // 4)
    graphs.put(message, "dense")
    for rows in [8] if declaration == "static" else [8, 1, 8]:
        assert_same(graphs.run("dense", x[:rows]), w[:rows])


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


# No call with 1 for each free size is valid, or the input is not declared at all.
UNOBVIOUS_INPUTS = {
    "window": (
        declared("x", "float32", "n", 64, "h", "w"),
        [node("y", "Conv", "x", "w")],
        {"w": ones(128, 64, 3, 3)},
        ones(1, 64, 3, 3),
    ),
    "groups": (
        "x",
        [node("y", "Conv", "x", "w", attrs={"group": {"i": 64}})],
        {"w": ones(128, 32, 3, 3)},
        ones(1, 64 * 32, 3, 3),
    ),
    "transposed": (
        "x",
        [node("t", "Transpose", "w"), node("y", "MatMul", "x", "t")],
        {"w": ones(512, 256)},
        ones(1, 256),
    ),
    "quantised": (
        "x",
        [node("t", "DequantizeLinear", "w", "s"), node("y", "MatMul", "x", "t")],
        {"w": ones(256, 512, dtype=np.int8), "s": ones()},
        ones(1, 256),
    ),
    "narrow": ("x", [node("y", "MatMul", "x", "w")], {"w": ones(1 << 16, 2)}, ones(1, 1 << 16)),
    "elementwise": ("x", [node("y", "Add", "x", "w")], {"w": ones(1 << 17)}, ones(1)),
    "reshaped": (
        "x",
        [
            node("r", "Reshape", "x", attrs={"shape": {"ints": [500, 1]}}),
            node("y", "Add", "r", "w"),
        ],
        {"w": ones(1, 1000)},
        ones(500),
    ),
    "classifier": (
        declared("x", "float32", "n", 1, "h", "w"),
        [
            node(
                "p",
                "MaxPool",
                "x",
                attrs={key: {"ints": [16, 16]} for key in ("kernel_shape", "strides")},
            ),
            node("f", "Flatten", "p"),
            node("y", "MatMul", "f", "w"),
        ],
        {"w": ones(256, 10)},
        ones(1, 1, 256, 256),
    ),
    # No guess is valid, since a node on the way changes the size.
    "unguessable": (
        "x",
        [node("c", "Concat", "x", "x", attrs={"axis": {"i": -1}}), node("y", "MatMul", "c", "w")],
        {"w": ones(286, 512)},
        ones(1, 143),
    ),
}


@pytest.mark.parametrize("case", UNOBVIOUS_INPUTS)
def test_a_graph_runs_in_the_least_room_that_it_loads_in(start_graphs, case):
    declaration, nodes, weights, x = UNOBVIOUS_INPUTS[case]
    message = graph([declaration], nodes, "y", **weights)
    graphs = start_graphs("--device-memory", "8MiB")

    def fill(pages):
        size = inline(np.int64([pages * 4096]))
        return graphs.wire.execute("Expand", inline(np.int8([1])), size, keep=True).outputs[0]

    def is_refused_beside(pages):
        filler = fill(pages)
        try:
            graphs.put(message, "m")
            graphs.delete("m")
        except opkiln.Error as error:
            assert_error(error, "RESOURCE_EXHAUSTED")
            return True
        finally:
            graphs.release(filler)
        return False

    most = bisect_left(range(2040), True, lo=1, key=is_refused_beside) - 1
    assert most > 1024
    fill(most)
    graphs.put(message, "m")
    assert graphs.run("m", x).min() >= 2


def test_a_graph_whose_only_call_cannot_fit_is_refused_at_load(start_graphs):
    graphs = start_graphs("--device-memory", "8MiB")
    add = [node("y", "Add", "x", "w")]
    with fails("RESOURCE_EXHAUSTED", "could not run", "needs 8 MiB"):
        graphs.put(graph([declared("x", "float32", 1024, 1024)], add, "y", w=W[0]))
    graphs.put(graph([declared("x", "float32", "n", 1024)], add, "y", w=W[0]))


def test_nothing_that_comes_later_takes_the_room_for_packed_weights(start_graphs):
    graphs = start_graphs("--device-memory", "10MiB")
    graphs.put(dense(), "dense")
    with fails("RESOURCE_EXHAUSTED", "4.008 MiB for packed copies"):
        graphs.wire.unary("Execute", outer_sum(3 * MIB, keep=True)[0])
    with fails("RESOURCE_EXHAUSTED", "4.008 MiB for packed copies"):
        graphs.put(shift(W[:768]))
    assert_same(graphs.run("dense", X), W[:8])
    graphs.delete("dense")
    graphs.put(lookup(np.tile(W, 2)))


def test_nothing_that_comes_later_takes_the_room_for_a_graphs_smallest_call(start_graphs):
    graphs = start_graphs("--device-memory", "16MiB")
    graphs.put(dense(x=declared("x", "float32", 512, 1024)), "dense")
    with fails("RESOURCE_EXHAUSTED", "8 MiB for packed copies of their weights and to run"):
        graphs.put(shift(np.tile(W[:640], 2)))
    graphs.put(shift(W[:512]))
    assert_same(graphs.run("dense", np.eye(512, 1024, dtype=np.float32)), W[:512])


def test_a_graph_that_loads_has_room_for_the_scratch_memory_of_every_thread(start_graphs):
    rows = np.broadcast_to(np.float32(1), (8, 1 << 18))
    nodes = [node("a", "Add", "x", "w"), node("y", "TopK", "a", attrs={"k": {"i": 1 << 17}})]
    message = graph([declared("x", "float32", *rows.shape)], nodes, "y", w=rows[0].copy())
    start_graphs("--device-memory", "40MiB", "--threads", 1).put(message)
    with fails("RESOURCE_EXHAUSTED", "could not run"):
        start_graphs("--device-memory", "40MiB", "--threads", 8).put(message)


def test_first_calls_that_come_together_all_run_where_one_copy_fits(start_graphs):
    graphs = start_graphs("--device-memory", "9MiB", "--stall-timeout", "10m")
    graphs.put(dense(), "dense")
    first = graphs.wire.stream()
    first.open(1, "dense", X)
    first.sync()
    with ThreadPoolExecutor() as pool:
        others = [pool.submit(graphs.run, "dense", X) for _ in range(3)]
        wait_until(lambda: graphs.wire.device().queue_depth == 3)
        first.send_contents(1, X)
        for other in others:
            assert_same(other.result(), W[:8])
    assert graphs.resident_bytes() == [2 * W.nbytes]


def test_layers_that_share_a_weight_pack_it_once(start_graphs):
    graphs = start_graphs("--device-memory", "9MiB")
    turn = np.roll(np.eye(1024, dtype=np.float32), 1, axis=1)
    nodes = [node(f"n{i + 1}", "MatMul", f"n{i}", "w") for i in range(5)]
    graphs.put(graph([declared("n0", "float32", "n", 1024)], nodes, ["n5"], w=turn), "deep")
    for _ in range(2):
        assert_same(graphs.run("deep", W[:8]), np.roll(W[:8], 5, axis=1))


def test_a_handles_packed_copy_gives_way_to_a_call_that_needs_the_room(start_graphs):
    graphs = start_graphs("--device-memory", "10MiB")
    handle = graphs.upload(W)
    graphs.wire.execute("MatMul", inline(X), handle)
    assert graphs.resident_bytes() == [2 * W.nbytes]
    graphs.wire.unary("Execute", outer_sum(3 * MIB)[0])
    assert graphs.resident_bytes() == [W.nbytes]


def test_graphs_that_came_with_calls_never_fill_the_device(start_graphs):
    graphs = start_graphs("--device-memory", "4MiB")
    graphs.put(shift(W[:256] + 100), "named")
    for k in range(8):
        assert_same(graphs.run("", X[0, :1], graph=shift(W[:256] + k)), W[:256] + k + 1)
    assert_same(graphs.run("named", X[0, :1]), W[:256] + 101)
    with fails("RESOURCE_EXHAUSTED") as caught:
        graphs.run("", X[0, :1], graph=shift(W[:512]))
    assert_error(caught.value, "RESOURCE_EXHAUSTED", "retry cannot help")
