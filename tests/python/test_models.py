"""Graphs with weights, from both clients."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import opkiln
from opkiln._answer import Answer
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.onnx_models import normal, parse

X = normal(300)
# Too large to ride in the graph's message.
W = normal(200, 300)


def layer(weight=W):
    graph = opkiln.GraphBuilder()
    x = graph.input("x", np.float32, ["n"])
    scaled = graph.node("Mul", x, graph.weight("w", weight), name="scale")
    graph.output(graph.node("Clip", scaled, None, graph.weight("top", np.float32(1)), name="y"))
    return graph


def used_bytes(kiln):
    return sum(device.used_bytes for device in kiln.status().devices)


@pytest.fixture
def server(start_server):
    """Of each test's own, so that its memory and its graphs can be counted."""
    return start_server()


@pytest.fixture
def kiln(server, connect):
    return connect(server)


def test_a_built_graph_runs_explains_itself_and_goes(client, wait, kiln):
    model = wait(client.load_graph(layer(), "layer"))
    assert (model.name, model.inputs, model.outputs) == ("layer", ["x"], ["y"])
    assert (model.info.weight_bytes, kiln.status().handles) == (W.nbytes + 4, 0)
    for feeds in {"x": X}, [X], [X.tolist()]:
        assert_same(wait(model.run(feeds))[0], np.minimum(X * W, 1))
    assert_same(kiln.run("layer", X), np.minimum(X * W, 1))
    assert_same(wait(wait(client.model("layer")).run([X]))[0], np.minimum(X * W, 1))

    (kernel,) = wait(model.call([X], time_kernels=True)).stats.kernels
    assert kernel.nodes == ['Mul "scale"', 'Clip "y"']
    assert kernel.execute_ns > 0
    assert wait(model.compile(["float32[1]"])).outputs[0].shape == [200, 300]
    assert 'Mul "scale"' in wait(model.explain({"x": "float32[300]"}))
    assert wait(model.graphviz([X])).startswith("digraph")

    wait(model.delete())
    wait(model.delete())
    assert (kiln.graphs(), used_bytes(kiln)) == ([], 0)
    with fails("NOT_FOUND"):
        wait(model.run([X]))
    with fails("NOT_FOUND", "layer"):
        wait(client.model("layer"))


def test_a_weight_may_be_a_handle_a_function_or_any_array(client, wait, kiln):
    with kiln.upload(W, soc="Ascend310") as handle:
        shared = wait(client.load_graph(layer(handle)))
        assert_same(handle.numpy(), W)
    assert shared.info.device == "Ascend310:0"
    others = [wait(client.load_graph(layer(w))) for w in (lambda: W, np.asfortranarray(W, ">f4"))]
    for model in shared, *others:
        assert_same(wait(model.run([X]))[0], np.minimum(X * W, 1))


def test_a_refused_graph_leaves_no_weight_behind(client, wait, kiln):
    graph = layer()
    graph.output("nowhere")
    with fails("INVALID_ARGUMENT", '"nowhere"'):
        wait(client.load_graph(graph))
    graph.weight("text", np.array(["no numbers"]))
    with fails("INVALID_ARGUMENT", 'weight "text"'):
        wait(client.load_graph(graph))
    assert used_bytes(kiln) == 0


def test_a_saved_graph_loads_again(client, wait, tmp_path):
    large = normal(3000, 300)
    model = wait(client.load_graph(layer(large)))
    wait(model.save(tmp_path / "layer.kiln"))
    wait(model.delete())
    with fails("NOT_FOUND"):
        wait(model.save(tmp_path / "layer.kiln"))
    assert [path.name for path in tmp_path.glob("*") if path.is_file()] == ["layer.kiln"]

    again = wait(client.load_graph(tmp_path / "layer.kiln", "again", soc="Ascend910"))
    assert (again.info.hash, again.info.device) == (model.info.hash, "Ascend910:0")
    assert_same(wait(again.run([X]))[0], np.minimum(X * large, 1))
    with fails("NOT_FOUND", "cannot write"):
        wait(again.save(tmp_path / "gone/layer.kiln"))
    with fails("NOT_FOUND", "cannot read"):
        wait(client.load_graph(tmp_path / "gone.kiln"))


def test_a_file_that_is_refused_while_it_is_sent_is_told_why(client, wait, tmp_path):
    (tmp_path / "other.kiln").write_bytes(bytes(8 << 20))
    # The refusal races with a write.
    for _ in range(100):
        with fails("INVALID_ARGUMENT", "saved graph"):
            wait(client.load_graph(tmp_path / "other.kiln"))


def test_a_file_that_opens_but_cannot_be_read_is_named(client, wait):
    with fails("INVALID_ARGUMENT", "cannot read /proc/self/mem: Input/output error"):
        wait(client.load_graph(Path("/proc/self/mem")))


def test_what_cannot_name_a_file_or_a_graph_is_an_invalid_argument(client, wait, tmp_path):
    with fails("INVALID_ARGUMENT", "NUL"):
        wait(client.load_graph("a\0.kiln"))
    with fails("INVALID_ARGUMENT", "options"):
        wait(client.load_graph(tmp_path / "a.kiln", 5))


def test_a_lost_model_without_a_name_is_registered_again(client, wait, kiln, tmp_path):
    path = tmp_path / "m.onnx"
    text = "g (float[300] x) => (y) { y = Mul(x, w) }"
    path.write_bytes(parse(text, w=W).SerializeToString())
    model = wait(client.load_onnx(path))
    kiln.delete_graph(model.info.hash)
    with ThreadPoolExecutor(4) as pool:
        for (y,) in pool.map(lambda _: wait(model.run([X])), range(4)):
            assert_same(y, X * W)

    kiln.delete_graph(model.info.hash)
    path.write_bytes(parse(text, w=-W).SerializeToString())
    with fails("FAILED_PRECONDITION", "changed"):
        wait(model.run([X]))


def test_a_named_model_follows_its_name_and_never_brings_it_back(client, wait, kiln):
    model, stale = (wait(client.load_graph(layer(), "layer")) for _ in range(2))
    kiln.load_graph(layer(-W), "layer")
    wait(stale.delete())
    assert_same(wait(model.run([X]))[0], np.minimum(X * -W, 1))
    kiln.delete_graph("layer")
    with fails("NOT_FOUND", "layer"):
        wait(model.run([X]))


def difference(order, output, weight=None):
    """a - b, or a - b * weight, with its inputs in this order."""
    graph = opkiln.GraphBuilder()
    for name in order:
        graph.input(name, "int32", [])
    b = "b" if weight is None else graph.node("Mul", "b", graph.weight("w", np.int32(weight)))
    graph.output(graph.node("Sub", "a", b, name=output))
    return graph


@pytest.mark.parametrize("weight", [None, 1])
@pytest.mark.parametrize("has_other_name", [False, True])
def test_a_model_follows_its_name_even_if_the_old_graph_stays(
    client, wait, kiln, weight, has_other_name
):
    for name in ["prod", "old"][: 1 + has_other_name]:
        kiln.load_graph(difference("ab", "y", weight), name)
    model = wait(client.model("prod"))
    assert wait(model.run({"a": 7, "b": 2})) == [5]

    # It takes the same names in another order, so the old order would give a wrong value.
    kiln.load_graph(difference("ba", "z", 3), "prod")
    (kept,) = wait(model.run({"a": 7, "b": 2}, keep=True))
    assert (wait(kept.numpy()), kiln.status().handles) == (1, 1)
    assert (model.inputs, model.outputs) == (["b", "a"], ["z"])

    kiln.load_graph(difference("abc", "z"), "prod")
    assert wait(model.run({"a": 7, "b": 2, "c": 0})) == [5]
    with fails("INVALID_ARGUMENT", 'needs the input "c"'):
        wait(model.run({"a": 7, "b": 2}))


def test_all_that_a_model_tells_and_saves_follows_its_name(client, wait, kiln, tmp_path):
    kiln.load_graph(difference("ab", "first"), "prod")
    model, blocking = wait(client.model("prod")), kiln.model("prod")
    kiln.load_graph(difference("ba", "second"), "prod")
    assert (blocking.inputs, blocking.outputs) == (["b", "a"], ["second"])
    assert wait(model.describe()).outputs[0].name == "second"
    kiln.load_graph(difference("ab", "third"), "prod")
    assert 'Sub "third"' in wait(model.explain([1, 2]))
    kiln.load_graph(difference("ab", "fourth"), "prod")
    wait(model.save(tmp_path / "prod.kiln"))
    assert kiln.load_graph(tmp_path / "prod.kiln").outputs == ["fourth"]
    kiln.load_graph(difference("ab", "fifth"), "prod")
    wait(model.delete())
    assert not any(graph.names for graph in kiln.graphs())


def test_a_timeout_bounds_all_the_steps_of_following_a_name(client, wait, kiln, monkeypatch):
    model = wait(client.load_graph(difference("ab", "y"), "prod"))
    kiln.load_graph(difference("ba", "z"), "prod")
    result_of = Answer.result
    # The first step runs the new graph with the old order of inputs, and uses up the time.
    monkeypatch.setattr(Answer, "result", lambda *args: time.sleep(0.5) or result_of(*args))
    with fails("DEADLINE_EXCEEDED"):
        wait(model.run({"a": 7, "b": 2}, timeout=0.4))
    assert wait(model.run({"a": 7, "b": 2}, timeout=600)) == [5]


def test_a_timeout_bounds_the_reload_of_a_lost_model(client, wait, kiln):
    model = wait(client.load_graph(layer(lambda: time.sleep(0.5) or W)))
    kiln.delete_graph(model.info.hash)
    with fails("DEADLINE_EXCEEDED"):
        wait(model.run([X], timeout=0.4))
    assert used_bytes(kiln) == 0
    assert_same(wait(model.run([X]))[0], np.minimum(X * W, 1))


def test_deleting_an_unnamed_copy_spares_the_named_graph(kiln):
    kiln.load_graph(layer(), "layer")
    with kiln.load_graph(layer()):
        pass
    assert [graph.names for graph in kiln.graphs()] == [["layer"]]


def test_wrong_feeds_are_named(kiln):
    graph = opkiln.GraphBuilder()
    ids, scale = graph.input("ids", "int8", [None]), graph.input("scale", "float16", [])
    graph.output(*graph.node("TopK", graph.node("Mul", ids, scale), k=1, outputs=["top", "at"]))
    model = kiln.load_graph(graph)
    assert [y.tolist() for y in model.run({"ids": [1, 4], "scale": 2})] == [[8], [1]]
    for feeds, words in [
        ({"id": [1], "scale": 2}, 'has no input "id" and needs the input "ids"'),
        ([[1]], 'got 1 inputs; its inputs are "ids", "scale"'),
        (X, "not ndarray"),
        ([[300], 2], "int8 cannot hold 300"),
        ([[0.5], 2], "must be int8"),
    ]:
        with fails("INVALID_ARGUMENT", words):
            model.run(feeds)


def test_a_builder_refuses_what_it_cannot_send():
    graph = layer()
    with fails("INVALID_ARGUMENT", "add an array with weight()"):
        graph.node("Add", "x", X)
    with fails("INVALID_ARGUMENT", "a list of names"):
        graph.node("TopK", "x", outputs=2)
    with fails("INVALID_ARGUMENT", 'two weights have the name "w"'):
        graph.weight("w", X)
