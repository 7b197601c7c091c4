"""Sequences, optionals, bodies and outputs by name, from both clients."""

import numpy as np
import pytest

import opkiln
from opkiln import dsl
from opkiln._attributes import encode_attribute
from opkiln._rpcs import Rpcs
from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.onnx_models import normal

# One is empty, and one too large for a header.
ITEMS = [normal(2, 3), normal(0), normal(300_000), np.float32(7)]


def assert_all_same(actual, expected):
    assert isinstance(actual, list)
    for pair in zip(actual, expected, strict=True):
        assert_same(pair[0], np.asarray(pair[1]))


@pytest.fixture
def round_trips(monkeypatch):
    """The names of the RPCs and the operators that the clients have sent."""
    sent, ask, execute = [], Rpcs.ask, Rpcs.execute
    monkeypatch.setattr(Rpcs, "ask", lambda *a: sent.append(type(a[1]).__name__) or ask(*a))
    monkeypatch.setattr(Rpcs, "execute", lambda *a: sent.append(a[1].route) or execute(*a))
    return sent


def appender():
    graph = opkiln.GraphBuilder()
    items = graph.input("items", "float32", sequence=True)
    extra = graph.input("extra", "float32", optional=True)
    then, otherwise = graph.body(), graph.body()
    then.output(then.node("SequenceInsert", items, then.node("OptionalGetElement", extra)))
    otherwise.output(items)
    has = graph.node("OptionalHasElement", extra)
    longer = graph.node("If", has, then_branch=then, else_branch=otherwise, name="longer")
    graph.output(longer, sequence=True)
    graph.output(extra, optional=True)
    graph.output(graph.node("SequenceLength", longer, name="length"))
    return graph


def test_an_operator_takes_and_gives_lists(client, wait):
    for position, item in enumerate(ITEMS):
        assert_same(wait(client.run("SequenceAt", ITEMS, position)), np.asarray(item))
    assert_all_same(wait(client.run("SequenceErase", tuple(ITEMS), 0)), ITEMS[1:])
    assert_all_same(wait(client.run("SequenceInsert", [], ITEMS[2])), ITEMS[2:3])
    assert wait(client.run("SequenceEmpty")) == []
    assert wait(client.run("Optional")) is None
    assert not wait(client.run("OptionalHasElement", None))
    with fails("INVALID_ARGUMENT", "input 0, tensor 1", "None"):
        wait(client.run("SequenceLength", [1.0, None]))


def test_the_operator_says_once_whether_a_list_is_a_sequence(client, wait, round_trips):
    for _ in range(2):
        assert wait(client.run("SequenceAt", [[1, 2], [3]], 1)).tolist() == [3]
        assert wait(client.run("Neg", [np.int8([1]), np.int8([2])])).tolist() == [[-1], [-2]]
    assert round_trips.count("ListOperatorsRequest") == 2


def test_a_model_takes_and_gives_sequences_and_optionals(client, wait):
    model = wait(client.load_graph(appender()))
    longer, extra, length = wait(model.run({"items": ITEMS, "extra": [1, 2]}))
    assert_all_same(longer, [*ITEMS, np.float32([1, 2])])
    assert (extra.tolist(), length) == ([1, 2], 5)
    for feeds in {"items": []}, [[], None]:
        assert wait(model.run(feeds)) == [[], None, 0]
    assert_all_same(wait(model.run([[[1], 2], None]))[0], [np.float32([1]), np.float32(2)])
    assert wait(client.run(model.info.hash, ITEMS, None))[1:] == (None, 4)
    assert not wait(model.compile([["float32[2]", "float32[3]"], None])).outputs[0].dtype
    assert wait(model.explain([[], None])).startswith("== Flow ==")


def test_a_graph_message_says_which_lists_are_sequences(kiln):
    graph = pb.Graph(
        inputs=[{"name": "items", "sequence": True}, {"name": "x"}],
        nodes=[{"name": "y", "op": "SequenceInsert", "inputs": ["items", "x"]}],
        outputs=[{"name": "y", "sequence": True}],
    )
    assert [y.tolist() for y in kiln.run(graph, [[1], [2, 3]], [[4]])] == [[1], [2, 3], [[4]]]


def test_kept_sequences_are_handles_that_one_round_trip_frees(
    start_server, open_client, wait, round_trips
):
    client = open_client(start_server())
    model = wait(client.load_graph(appender()))
    kept = wait(model.run([ITEMS, None], keep=True))
    assert_all_same([wait(handle.numpy()) for handle in kept[0]], ITEMS)
    assert kept[1] is None
    mixed = [ITEMS[0], *kept[0]]
    assert_all_same(wait(model.run([mixed, None]))[0], [ITEMS[0], *ITEMS])
    assert wait(client.run("SequenceEmpty", keep=True)) == []
    with fails("INVALID_ARGUMENT", "ndarray is no handle"):
        wait(client.release(mixed))
    assert wait(client.status()).handles == 5
    round_trips.clear()
    wait(client.release(*kept))
    wait(client.release())
    assert (round_trips.count("ReleaseRequest"), wait(client.status()).handles) == (1, 0)


def test_the_longest_sequence_travels_both_ways(kiln):
    rows = normal(16_382, 40)
    assert_same(np.stack(kiln.run("SequenceErase", list(rows), 0)), rows[1:])


def test_outputs_are_picked_by_name(client, wait):
    graph = opkiln.GraphBuilder()
    x = graph.input("x", "int32")
    graph.output(graph.node("Neg", x, name="neg"), graph.node("Abs", x, name="abs"))
    graph.output(graph.node("Reshape", x, shape=[5], name="unfit"))
    model = wait(client.load_graph(graph))
    assert wait(model.run([3], outputs=["abs", "neg"])) == [3, -3]
    assert len(wait(model.compile(["int32[2]"], outputs=["abs"])).outputs) == 1
    with fails("INVALID_ARGUMENT", '"ab"'):
        wait(model.run([3], outputs=["ab"]))
    for wrong in "abs", [], [0]:
        with fails("INVALID_ARGUMENT", "one or more names"):
            wait(model.run([3], outputs=wrong))


def test_a_body_reads_outer_names_and_gives_its_weights_to_the_graph(kiln):
    graph = opkiln.GraphBuilder()
    steps, x = graph.input("steps", "int64", []), graph.input("x", "float32", [2])
    body = graph.body()
    body.input("i")
    goes_on, total = body.input("goes_on"), body.input("total")
    # The first Add of the body and that of the graph must not share a name.
    total = body.node("Add", total, body.weight("w", np.float32([1, 2])))
    total = body.node("Add", total, graph.node("Add", x, x))
    body.output(goes_on)
    body.output(total, total, dtype="float32", shape=[2])
    graph.output(*graph.node("Loop", steps, None, x, body=body, outputs=["last", "all"]))
    model = kiln.load_graph(graph)
    last, every = model.run([2, [10, 20]])
    assert (last.tolist(), every.tolist()) == ([52, 104], [[31, 62], [52, 104]])
    assert (model.run([0, [10, 20]])[1].shape, model.info.weights) == ((0, 2), 1)
    with fails("INVALID_ARGUMENT", "body()"):
        graph.node("Loop", steps, None, x, body=opkiln.GraphBuilder())


def test_a_traced_operator_refuses_a_size_that_only_a_run_tells(kiln):
    with fails("UNIMPLEMENTED", "SplitToSequence", "only a run"):
        kiln.run(opkiln.operator(lambda x: dsl.op("SplitToSequence", x)), ITEMS[0])


def test_a_list_of_texts_is_one_text_with_commas():
    assert encode_attribute(["Sigmoid", "Tanh"]).s == "Sigmoid,Tanh"


def test_small_weights_share_their_round_trips(start_server, connect, round_trips):
    kiln = connect(start_server())
    graph, reused = opkiln.GraphBuilder(), np.empty(8192, np.int32)
    for i in range(1200):
        graph.weight(f"w{i}", lambda i=i: reused.fill(i) or reused.view(["int32", "uint32"][i % 2]))
    graph.output(*(f"w{i}" for i in range(1200)))
    model = kiln.load_graph(graph)
    assert len(round_trips) < 10
    assert kiln.status().handles == 0
    for i, weight in enumerate(model.run()):
        assert_same(weight, np.full(8192, i, ["int32", "uint32"][i % 2]))


def test_a_model_may_have_4096_inputs_of_12_axes(kiln):
    graph = opkiln.GraphBuilder()
    feeds = {f"x{i}": np.full((1,) * 11 + (2,), i, np.int16) for i in range(4096)}
    graph.output(*map(graph.input, feeds))
    with kiln.load_graph(graph) as model:
        assert_all_same(model.run(feeds), feeds.values())
