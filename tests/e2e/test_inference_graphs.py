"""Named graphs as models of the Open Inference Protocol, through NVIDIA's own client."""

import queue

import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.e2e.support.asserts import assert_same
from tests.e2e.support.graphs import declared, graph, node, saved_bytes, shift
from tests.e2e.support.server import PATIENCE_SECONDS
from tests.e2e.test_inference import fails, only_output, outputs_of, tensors

X = np.float32([[1, 5, 2], [0, 8, 4]])
W = np.float32([10, 20, 30])
NET = graph(
    [declared("a", "float32", "batch", 3), declared("b", "float32", 3)],
    [node("d", "Sub", "a", "b"), node("y", "Mul", "d", "w"), node("best", "ArgMax", "y")],
    [declared("y", "float32", "batch", 3), "best"],
    w=W,
)


@pytest.fixture
def own(start_server):
    return start_server()


@pytest.fixture
def owner(own, connect):
    kiln = connect(own)
    kiln.put_graph(NET, "net")
    return kiln


@pytest.fixture
def client(own, owner, cleanup):  # noqa: ARG001 - the owner puts the graph
    return cleanup(triton.InferenceServerClient(own.address))


def listed(metadata):
    return [(x.name, x.datatype, list(x.shape)) for x in [*metadata.inputs, *metadata.outputs]]


def test_metadata_is_what_the_graph_declares_or_else_what_follows_from_that(client, owner):
    assert listed(client.get_model_metadata("net")) == [
        ("a", "FP32", [-1, 3]),
        ("b", "FP32", [3]),
        ("y", "FP32", [-1, 3]),
        ("best", "INT64", [-1, -1]),
    ]
    config = client.get_model_config("net").config
    assert [list(x.dims) for x in [*config.input, config.output[0]]] == [[-1, 3], [3], [-1, 3]]
    owner.put_graph(graph("x", [node("y", "IsNaN", "x")], "y"), "bare")
    assert listed(client.get_model_metadata("bare:half")) == [
        ("x", "FP16", [-1]),
        ("y", "BOOL", [-1]),
    ]


def test_inputs_and_outputs_go_by_name(client):
    outputs = outputs_of(client.infer("net", tensors(b=X[0], a=X)))
    assert list(outputs) == ["y", "best"]
    assert_same(outputs["y"], (X - X[0]) * W)
    result = client.infer(
        "net", tensors(a=X, b=X[0]), outputs=[triton.InferRequestedOutput("best")]
    )
    assert only_output(result).tolist() == [[0, 1, 1]]
    with fails("INVALID_ARGUMENT", 'no input "w"; its inputs are a, b'):
        client.infer("net", tensors(a=X, b=W, w=W))
    with fails("INVALID_ARGUMENT", 'input "b" is missing'):
        client.infer("net", tensors(a=X))
    with fails("INVALID_ARGUMENT", r"must be \[batch,3\]"):
        client.infer("net", tensors(a=W, b=W))
    with fails("INVALID_ARGUMENT", 'no output "d"; its outputs are y, best'):
        client.infer("net", tensors(a=X, b=W), outputs=[triton.InferRequestedOutput("d")])


def test_a_model_is_ready_listed_and_counted_while_its_graph_has_the_name(client, owner):
    def counts(name="net"):
        (sums,) = client.get_inference_statistics(name).model_stats
        return sums.inference_stats.success.count, sums.inference_stats.fail.count

    owner.put_graph(shift(W), "other")
    client.infer("net", tensors(a=X, b=W))
    with fails("INVALID_ARGUMENT"):
        client.infer("net", tensors(a=W, b=W))
    assert (counts(), counts("other")) == ((1, 1), (0, 0))
    assert client.is_model_ready("net")
    assert not client.is_model_ready("net", "2")
    assert [model.name for model in client.get_model_repository_index().models][-2:] == [
        "net",
        "other",
    ]
    assert "net" in [sums.name for sums in client.get_inference_statistics().model_stats]
    owner.put_graph(shift(-W), "net")
    assert counts() == (0, 0)
    owner.delete_graph("net")
    assert not client.is_model_ready("net")
    with fails("NOT_FOUND", '"net"'):
        client.infer("net", tensors(x=W))


def test_a_stream_follows_a_name_to_its_new_graph(client, owner):
    answers = queue.Queue()
    client.start_stream(lambda result, error: answers.put(error or result))
    for weight in W, -W:
        owner.put_graph(shift(weight), "net")
        client.async_stream_infer("net", tensors(x=X))
        assert_same(answers.get(timeout=PATIENCE_SECONDS).as_numpy("y"), X + weight)
    client.stop_stream()
    assert client.get_inference_statistics("net").model_stats[0].inference_count == 1


def test_a_token_sees_its_own_models_and_those_of_the_folder(
    start_server, connect, cleanup, tmp_path
):
    (tmp_path / "tokens").write_text("alice\nbob\n")
    (tmp_path / "shared.kiln").write_bytes(saved_bytes(shift(W), W))
    server = start_server("--token-file", tmp_path / "tokens", "--graph-dir", tmp_path)
    connect(server, token="alice").put_graph(shift(-W), "mine")
    client = cleanup(triton.InferenceServerClient(server.address))
    alice, bob = ({"authorization": f"Bearer {token}"} for token in ("alice", "bob"))
    assert_same(only_output(client.infer("mine", tensors(x=X), headers=alice)), X - W)
    assert_same(only_output(client.infer("shared", tensors(x=X), headers=bob)), X + W)
    names = {model.name for model in client.get_model_repository_index(headers=bob).models}
    assert names & {"mine", "shared"} == {"shared"}
    with fails("NOT_FOUND"):
        client.infer("mine", tensors(x=X), headers=bob)
