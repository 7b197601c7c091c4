"""A named model after a restart of its server."""

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import fails
from tests.e2e.support.model_folder import X, publish, version_model, version_that_gave
from tests.e2e.support.rest import calling


class Restartable:
    def __init__(self, start):
        self._start = start
        self._server = start()

    def restart(self, *flags):
        self._server.kill()
        self._server = self._start(*flags)


@pytest.fixture
def server(start_server, shared_cache, tmp_path):
    address = f"unix:{tmp_path}/s"
    made = Restartable(lambda *flags: start_server("--listen", address, *shared_cache, *flags))
    made.address = address
    return made


def version(model):
    return version_that_gave(model.run([X])[0])


@pytest.mark.parametrize("source", ["onnx", "saved", "builder"])
def test_a_named_model_outlives_restarts(server, connect, tmp_path, source):
    kiln = connect(server)
    model = kiln.load_onnx(version_model(1), "m")
    if source == "saved":
        model.save(tmp_path / "m.kiln")
        model = kiln.load_graph(tmp_path / "m.kiln", "m")
    elif source == "builder":
        graph = opkiln.GraphBuilder()
        graph.output(graph.node("Add", graph.input("x"), graph.weight("w", np.float32(1000))))
        model = kiln.load_graph(graph, "m")
    put_at = model.info.named_at_us[0]
    for _ in range(2):
        server.restart()
        with calling(*[lambda: version(model)] * 3):
            assert version(model) == 1
        assert connect(server).model("m").info.named_at_us == [put_at]


@pytest.mark.parametrize("first", ["older", "newer"])
def test_the_later_put_has_the_name_whoever_calls_first(server, connect, first):
    older, newer = (connect(server).load_onnx(version_model(number), "m") for number in (1, 2))
    server.restart()
    if first == "older":
        assert version(older) == 1
    assert [version(newer), version(older), version(newer)] == [2, 2, 2]
    # The older one has now seen that it was replaced.
    server.restart()
    with fails("NOT_FOUND"):
        older.run([X])


def test_a_model_overwrites_neither_a_put_since_the_restart_nor_the_folder(
    server, connect, tmp_path
):
    put, hidden = (connect(server).load_onnx(version_model(1), name) for name in ("put", "hidden"))
    publish(tmp_path, "hidden.onnx", version_model(3))
    server.restart("--graph-dir", tmp_path)
    connect(server).load_onnx(version_model(2), "put")
    assert (version(put), version(hidden)) == (2, 3)


def test_a_file_that_has_changed_does_not_take_the_name(server, connect, tmp_path):
    older = connect(server).load_onnx(version_model(1), "m")
    publish(tmp_path, "m.onnx", version_model(2))
    model = connect(server).load_onnx(tmp_path / "m.onnx", "m")
    publish(tmp_path, "m.onnx", version_model(3))
    server.restart()
    assert version(older) == 1
    with fails("FAILED_PRECONDITION", "have changed"):
        model.run([X])
    assert version(connect(server).model("m")) == 1


def test_a_name_that_was_deleted_after_its_restore_stays_deleted(server, connect):
    workers = [connect(server).load_onnx(version_model(1), "m") for _ in range(2)][::-1]
    server.restart()
    assert [version(model) for model in workers] == [1, 1]
    connect(server).delete_graph("m")
    for model in workers:
        with fails("NOT_FOUND"):
            model.run([X])
