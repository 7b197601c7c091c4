"""--graph-dir: its layouts, its versions, and what happens as its files change."""

import asyncio
import os
import shutil
import time

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

import opkiln.aio
from tests.cli.command import Command
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.decoders import CARRY, by_hand, decoder, steps
from tests.e2e.support.model_folder import (
    WIDTH,
    X,
    answer_of,
    publish,
    version_model,
    version_that_gave,
)
from tests.e2e.support.onnx_models import parse
from tests.e2e.support.rest import calling
from tests.e2e.support.server import wait_until
from tests.e2e.support.wire import MIB

DAMAGED = version_model(9).SerializeToString()[:300]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


class Served:
    """A server on the folder, with a client of each protocol."""

    def __init__(self, server, kiln, client):
        self.server, self.kiln, self.triton = server, kiln, client

    def infer(self, name="m", version="", **options):
        """The version that has answered. The response must name it too."""
        x = triton.InferInput("x", list(X.shape), "FP32").set_data_from_numpy(X)
        result = self.triton.infer(name, [x], version, **options)
        assert version in {"", result.get_response().model_version}
        return version_that_gave(result.as_numpy("y"))

    def index(self, **options):
        models = self.triton.get_model_repository_index(**options).models
        return {(each.name, each.version): (each.state, each.reason) for each in models}

    def states(self, name="m"):
        return {each.version: each.state for each in self.kiln.status().models if each.name == name}

    def wait_for(self, version, name="m"):
        def is_default():
            models = self.kiln.status().models
            return any((m.name, m.version, m.is_default) == (name, version, True) for m in models)

        wait_until(is_default)

    def wait_for_reason(self, version, words, name="m"):
        wait_until(lambda: words in self.index().get((name, str(version)), ("", ""))[1])


@pytest.fixture
def serve(start_server, shared_cache, connect, cleanup, folder):
    def start(*flags, token=None):
        server = start_server("--graph-dir", folder, *shared_cache, *flags)
        client = cleanup(triton.InferenceServerClient(server.address))
        return Served(server, connect(server, token=token), client)

    return start


def refused(code, words):
    return pytest.raises(InferenceServerException, match=rf"{code}.*{words}")


def test_every_layout_is_served(serve, folder, kiln):
    paths = {
        "flat": "flat.onnx",
        "loud": "loud.ONNX",
        "hub": "hub/model.onnx",
        "triton": "triton/10/model.onnx",
        "nested": "nested/3/model.onnx/model.onnx",
        "renamed": "renamed/1/other.onnx",
    }
    for number, path in enumerate(paths.values(), 1):
        publish(folder, path, version_model(number))
    # Versions go by their numbers, and not by their text.
    publish(folder, "triton/9/model.onnx", version_model(99))
    for ignored in "triton/config.pbtxt", "triton/latest/model.onnx", ".x.onnx", "data/a.bin":
        publish(folder, ignored, b"no model")
    (folder / "saved/2").mkdir(parents=True)
    with kiln.load_onnx(version_model(7)) as model:
        model.save(folder / "saved/2/model.kiln")
    served = serve()
    assert [served.infer(name) for name in (*paths, "saved")] == [1, 2, 3, 4, 5, 6, 7]
    assert served.triton.get_model_metadata("triton").versions == ["9", "10"]
    assert "level=warning" not in served.server.log()


def test_versions_come_and_go_under_load_and_no_call_fails_or_waits_for_a_plan(serve, folder):
    publish(folder, "m/1/model.onnx", version_model(1))
    served = serve()
    model, seen, caches = served.kiln.model("m"), [], set()

    def call():
        result = model.call([X])
        seen.append(version_that_gave(result.outputs[0]))
        caches.add(result.stats.cache)

    call()
    caches.clear()
    with calling(call, served.infer):
        publish(folder, "m/2/model.onnx", version_model(2))
        wait_until(lambda: seen[-1] == 2)
        publish(folder, "m/2/model.onnx", version_model(3))
        wait_until(lambda: seen[-1] == 3)
        shutil.rmtree(folder / "m/2")
        wait_until(lambda: seen[-1] == 1)
    assert [n for i, n in enumerate(seen) if seen[i - 1 : i] != [n]] == [1, 2, 3, 1]
    assert caches == {"plan"}
    shutil.rmtree(folder / "m")
    wait_until(lambda: not served.states())
    with fails("NOT_FOUND"):
        model.run([X])
    wait_until(lambda: served.server.metrics().total("opkiln_memory_bytes", state="used") == 0)


def test_a_graph_that_takes_a_name_is_warmed_with_its_calls_which_no_metric_counts(
    start_server, connect
):
    kiln = connect(server := start_server())
    model, inputs = kiln.load_onnx(version_model(1), "m"), [X[:1], X, np.tile(X, (20, 1))]
    for x in inputs:
        model.run([x])
    kiln.load_onnx(version_model(2), "m")
    assert server.metrics().total("opkiln_requests_total") == len(inputs)
    for x in inputs:
        result = kiln.call("m", x)
        assert (version_that_gave(result.outputs[0], x), result.stats.cache) == (2, "plan")


def test_a_successor_with_other_inputs_is_served(serve, folder):
    publish(folder, "m.onnx", version_model(1))
    served = serve()
    served.infer()
    publish(folder, "m.onnx", parse("m (int32[3] a, int32[3] x) => (int32[3] d) { d = Sub(a, x) }"))
    served.triton.load_model("m")
    result = served.kiln.call("m", np.int32([5, 6, 7]), np.int32([1, 1, 1]))
    assert (result.outputs[0].tolist(), result.stats.cache) == ([4, 5, 6], "plan")


@pytest.mark.parametrize("way", ["triton", "stream", "shared memory", "asyncio"])
def test_an_old_version_loads_when_a_call_names_it(serve, connect, folder, way):
    for number in 1, 2:
        publish(folder, f"m/{number}/model.onnx", version_model(number))
    served = serve()
    assert served.states() == {1: "on_demand", 2: "ready"}
    assert served.triton.is_model_ready("m", "1")
    # It is large enough to follow its header in chunks.
    x = np.tile(X, (30_000, 1))

    async def call_by_model():
        async with opkiln.aio.connect(served.server.address) as kiln:
            model = await kiln.model("m", version=1)
            return model.version, version_that_gave((await model.run([X]))[0])

    if way == "triton":
        assert served.infer(version="1") == 1
    elif way == "asyncio":
        assert asyncio.run(call_by_model()) == (1, 1)
    else:
        kiln = connect(served.server, shared_memory=way == "shared memory")
        assert_same(kiln.run("m@1", x), answer_of(1, x))
    assert (served.states(), served.infer()) == ({1: "ready", 2: "ready"}, 2)
    with fails("NOT_FOUND", "has no version 3; its highest is 2"):
        served.kiln.run("m@3", X)
    assert not served.triton.is_model_ready("m", "3")


def test_old_versions_give_way_to_each_other_and_to_tensors_but_the_default_does_not(serve, folder):
    for number in 1, 2, 3:
        publish(folder, f"m/{number}/model.onnx", version_model(number, 4 * MIB))
    served = serve("--devices", "Ascend910B", "--device-memory", "10MiB")
    assert [served.infer(version=version) for version in "1212"] == [1, 2, 1, 2]
    assert served.states() == {1: "on_demand", 2: "ready", 3: "ready"}
    handle = served.kiln.upload(np.ones(5 * MIB // 2, np.uint8))
    assert served.states() == {1: "on_demand", 2: "on_demand", 3: "ready"}
    with refused("RESOURCE_EXHAUSTED", "version 1 of the model m cannot load"):
        served.infer(version="1")
    assert served.infer() == 3
    served.kiln.release(handle)
    wait_until(lambda: served.states()[1] == "on_demand")
    assert served.infer(version="1") == 1


def test_a_rollback_needs_no_room_for_both_versions(serve, folder):
    for number in 1, 2:
        publish(folder, f"m/{number}/model.onnx", version_model(number, 4 * MIB))
    served = serve("--devices", "Ascend910B", "--device-memory", "6MiB")
    with calling(served.infer, served.infer):
        shutil.rmtree(folder / "m/2")
        served.wait_for(1)
    assert served.infer() == 1
    assert "level=warning" not in served.server.log()


def test_callers_of_two_old_versions_take_turns_in_the_room_for_one(serve, folder):
    for number in 1, 2, 3:
        publish(folder, f"m/{number}/model.onnx", version_model(number, 4 * MIB))
    served = serve("--devices", "Ascend910B", "--device-memory", "10MiB")
    with calling(lambda: served.infer(version="1")):
        assert [served.infer(version="2") for _ in range(20)] == [2] * 20


def test_a_new_link_to_a_file_needs_no_room(serve, folder, tmp_path):
    publish(folder, "m.onnx", version_model(1, 4 * MIB))
    served = serve("--devices", "Ascend910B", "--device-memory", "6MiB")
    os.link(folder / "m.onnx", tmp_path / "backup")
    served.triton.load_model("m")
    assert (served.infer(), served.index()["m", "1"]) == (1, ("READY", ""))


def test_a_version_in_doubt_serves_only_if_no_other_does_at_start_too(serve, folder):
    doubted = "m (float[n] x) => (float[7] a, float[12] b) { a, b = Split(x, sizes) }"
    publish(folder, "m/1/model.onnx", version_model(1))
    running = serve()
    publish(folder, "m/2/model.onnx", parse(doubted, sizes=np.int64([7, 12])))
    for served in running, serve():
        served.wait_for_reason(2, "no trial call")
        assert served.infer() == 1
    publish(folder, "m/3/model.onnx", version_model(3))
    running.wait_for(3)
    assert len(running.kiln.run("m@2", np.ones(19, np.float32))) == 2
    for number in 1, 3:
        shutil.rmtree(folder / f"m/{number}")
    running.wait_for(2)


@pytest.mark.parametrize("trouble", ["second file", "broken link"])
def test_a_folder_that_is_unclear_or_away_takes_no_model_down(serve, folder, tmp_path, trouble):
    publish(tmp_path, "elsewhere/1/net.onnx", version_model(1))
    (folder / "m").symlink_to(tmp_path / "elsewhere")
    served = serve()
    if trouble == "second file":
        publish(tmp_path, "elsewhere/1/backup.onnx", version_model(2))
    else:
        (tmp_path / "elsewhere").rename(tmp_path / "away")
    served.wait_for_reason(1, "backup.onnx" if trouble == "second file" else "cannot list")
    assert served.infer() == 1


def test_external_data_that_is_written_in_place_counts_only_once_it_is_whole(
    serve, folder, tmp_path
):
    publish(folder, "m/1/model.onnx", version_model(1))
    options = {"save_as_external_data": True, "location": "w", "size_threshold": 0}
    onnx.save(version_model(2), tmp_path / "model.onnx", **options)
    served, data = serve(), (tmp_path / "w").read_bytes()
    publish(folder, "m/2/w", bytes(len(data)))
    shutil.copy(tmp_path / "model.onnx", folder / "m/2")
    with calling(served.infer), (folder / "m/2/w").open("r+b", buffering=0) as file:
        for start in range(0, len(data), 32):
            file.write(data[start : start + 32])
            time.sleep(0.05)
        served.wait_for(2)


@pytest.mark.parametrize(
    ("contents", "words", "reason"),
    [
        (DAMAGED, "cut short", "invalid"),
        (b"", "empty", "invalid"),
        (parse("m (float[2] x) => (float[2] y) { y = local.Lost(x) }"), "Lost", "unsupported"),
        (version_model(9, 16 * MIB), "--device-memory", "too_large"),
    ],
    ids=["cut", "empty", "unknown operator", "huge"],
)
def test_a_bad_version_leaves_the_old_one_and_the_others_serving_at_start_too(
    serve, folder, contents, words, reason
):
    publish(folder, "m/1/model.onnx", version_model(1))
    publish(folder, "other.onnx", version_model(5))
    running = serve("--device-memory", "8MiB")
    publish(folder, "m/2/model.onnx", contents)
    for served in running, serve("--device-memory", "8MiB"):
        served.wait_for_reason(2, words)
        assert served.index()["m", "2"][0] == "UNAVAILABLE"
        assert (served.infer(), served.infer("other")) == (1, 5)
        wait_until(lambda log=served.server.log: "event=model_failed model=m version=2" in log())
        assert served.server.metrics().series("opkiln_model_load_failure") == [
            ({"model": "m", "version": "2", "reason": reason}, 1)
        ]
    with refused("", words):
        running.triton.load_model("m")
    publish(folder, "m/2/model.onnx", version_model(2))
    running.triton.load_model("m")
    assert running.infer() == 2
    assert not running.server.metrics().series("opkiln_model_load_failure")


def test_a_file_that_is_overwritten_slowly_never_serves_in_part(serve, folder):
    publish(folder, "m.onnx", version_model(1))
    served, data = serve(), version_model(2).SerializeToString()
    with calling(served.infer), (folder / "m.onnx").open("wb", buffering=0) as file:
        file.write(data[: len(data) // 2])
        served.wait_for_reason(1, "cut short")
        assert (served.index()["m", "1"][0], served.infer()) == ("READY", 1)
        file.write(data[len(data) // 2 :])
        wait_until(lambda: served.infer() == 2)
    assert served.index()["m", "1"] == ("READY", "")


def test_a_model_waits_for_its_external_data_and_follows_it(serve, folder, tmp_path):
    def save(number):
        (tmp_path / "m.data").unlink(missing_ok=True)
        options = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
        onnx.save(version_model(number), tmp_path / "m.onnx", **options)

    served = serve()
    save(1)
    shutil.copy(tmp_path / "m.onnx", folder)
    served.wait_for_reason(1, "m.data")
    shutil.copy(tmp_path / "m.data", folder)
    served.wait_for(1)
    save(2)
    publish(folder, "m.data", (tmp_path / "m.data").read_bytes())
    wait_until(lambda: served.infer() == 2)


def test_a_change_is_seen_though_it_keeps_the_size_and_the_time(serve, folder):
    publish(folder, "m.onnx", version_model(1))
    served, before = serve(), (folder / "m.onnx").stat()
    (folder / "m.onnx").write_bytes(version_model(2).SerializeToString())
    os.utime(folder / "m.onnx", ns=(before.st_atime_ns, before.st_mtime_ns))
    wait_until(lambda: served.infer() == 2)


def test_a_link_that_is_turned_swaps_the_folder_and_one_that_breaks_loses_nothing(
    start_server, connect, tmp_path
):
    def turn(target):
        (tmp_path / "next").symlink_to(target)
        (tmp_path / "next").rename(tmp_path / "current")

    for number in 1, 2:
        publish(tmp_path, f"release{number}/m.onnx", version_model(number))
    turn("release1")
    kiln = connect(server := start_server("--graph-dir", tmp_path / "current"))
    turn("absent")
    wait_until(lambda: "event=folder_unreadable" in server.log())
    assert version_that_gave(kiln.run("m", X)) == 1
    turn("release2")
    wait_until(lambda: version_that_gave(kiln.run("m", X)) == 2)


def test_a_folder_with_nothing_to_serve_says_so_and_is_still_watched(serve, folder):
    publish(folder, "tf/1/saved_model.pb", b"")
    publish(folder, os.fsdecode(b'odd "\xff\n.onnx'), version_model(1))
    served = serve()
    wait_until(lambda: "event=no_models" in served.server.log())
    assert "no model.onnx" in served.index()["tf", "1"][1]
    assert len(served.server.metrics().series("opkiln_model_load_failure")) == 2
    with fails("NOT_FOUND", "no model.onnx"):
        served.kiln.run("tf", X)
    publish(folder, "m.onnx", version_model(1))
    served.triton.load_model("m")
    assert served.infer() == 1


def test_a_state_keeps_its_version_through_a_swap(serve, folder, kiln):
    publish(folder, "chat.onnx", decoder())
    served, feeds = serve(), list(steps([3, 1, 1]))
    with kiln.load_onnx(decoder()) as alone:
        wanted = by_hand(alone.run, feeds)
    with served.kiln.model("chat").stateful(CARRY) as state:
        got = [state.run(feeds[0])]
        publish(folder, "chat.onnx", version_model(2))
        served.triton.load_model("chat")
        got += [state.run(each) for each in feeds[1:]]
    for (y,), want in zip(got, wanted, strict=True):
        assert_same(y, want)
    weights = served.kiln.model("chat").info.weight_bytes
    wait_until(
        lambda: served.server.metrics().total("opkiln_memory_bytes", state="used") <= weights
    )


def test_an_unloaded_model_stays_away_until_it_is_loaded(serve, folder):
    publish(folder, "m/1/model.onnx", version_model(1))
    served = serve()
    served.triton.unload_model("m")
    assert served.server.metrics().total("opkiln_memory_bytes", state="used") == 0
    publish(folder, "m/2/model.onnx", version_model(2))
    served.wait_for_reason(2, "unloaded")
    assert not served.triton.is_model_ready("m")
    with refused("NOT_FOUND", "has been unloaded"):
        served.infer()
    assert served.server.metrics().total("opkiln_model_requests_total", code="NOT_FOUND") == 1
    served.triton.load_model("m")
    assert (served.infer(), served.infer(version="1")) == (2, 1)


def test_only_an_administrator_changes_what_others_are_served(serve, folder, tmp_path):
    publish(folder, "m.onnx", version_model(1))
    (tmp_path / "tokens").write_text("alice\n")
    (tmp_path / "admins").write_text("root\n")
    alice, root = ({"headers": {"authorization": f"Bearer {name}"}} for name in ("alice", "root"))
    flags = "--token-file", tmp_path / "tokens"
    with refused("PERMISSION_DENIED", "--admin-token-file"):
        serve(*flags).triton.unload_model("m", **alice)
    served = serve(*flags, "--admin-token-file", tmp_path / "admins", token="alice")
    with refused("PERMISSION_DENIED", "--admin-token-file"):
        served.triton.unload_model("m", **alice)
    served.triton.load_model("m", **alice)
    served.triton.unload_model("m", **root)
    with refused("PERMISSION_DENIED", "--admin-token-file"):
        served.triton.load_model("m", **alice)
    served.triton.load_model("m", **root)
    assert served.infer(**alice) == 1

    served.kiln.load_onnx(version_model(2), "own")
    assert ("own", "1") in served.index(**alice).keys() - served.index(**root).keys()
    served.triton.unload_model("own", **alice)
    assert ("own", "1") not in served.index(**alice)


def test_no_request_reaches_outside_the_folder_or_brings_its_own_files(serve, folder, tmp_path):
    publish(tmp_path, "outside/1/model.onnx", version_model(1))
    publish(folder, "m.onnx", version_model(1))
    served = serve()
    for name in "../outside", str(tmp_path / "outside"):
        with refused("NOT_FOUND", ""):
            served.triton.load_model(name)
    with refused("NOT_FOUND", "a version is a number"):
        served.infer(version="../../outside/1")
    with refused("UNIMPLEMENTED", "no config and no files"):
        files = {"file:1/model.onnx": version_model(2).SerializeToString()}
        served.triton.load_model("m", config="{}", files=files)
    assert served.infer() == 1


def test_each_version_has_its_own_figures_whatever_the_protocol(serve, folder, binary):
    for number in 1, 2:
        publish(folder, f"m/{number}/model.onnx", version_model(number))
    publish(folder, "bad.onnx", DAMAGED)
    served, start = serve(), time.time()
    served.infer(version="1")
    served.infer()
    served.kiln.run("m", X)
    served.kiln.run("Neg", X)
    with fails("INVALID_ARGUMENT"):
        served.kiln.run("m", X[:, :3])

    def counts(name):
        listed = served.triton.get_inference_statistics(name).model_stats
        assert all(each.last_inference >= 1000 * int(start) for each in listed)
        return [(s.version, s.inference_count, s.inference_stats.fail.count) for s in listed]

    assert (counts("m"), counts("Neg")) == ([("1", 1, 0), ("2", 2, 1)], [("1", 1, 0)])
    metrics, second = served.server.metrics(), {"model": "m", "version": "2"}
    assert metrics.total("opkiln_model_requests_total", code="OK", **second) == 2
    assert metrics.total("opkiln_model_requests_total", code="INVALID_ARGUMENT", **second) == 1
    assert metrics.total("opkiln_model_request_seconds_bucket", le="+Inf", **second) == 3
    assert metrics.total("opkiln_model_memory_bytes", **second) == 4 * WIDTH * (WIDTH + 1)
    assert metrics.total("opkiln_model_default_version", model="m") == 2
    assert metrics.total("opkiln_model_state", model="bad", state="failed") == 1
    printed = Command(binary, folder).output("status", "--target", served.server.address)
    rows = [line.split() for line in printed[printed.index("MODEL") :].splitlines()[1:]]
    assert [row[:3] for row in rows] == [
        ["bad", "1", "failed"],
        ["m", "1", "ready"],
        ["m", "2", "default"],
    ]
    assert "cut short" in printed

    shutil.rmtree(folder / "m/1")
    wait_until(
        lambda: not served.server.metrics().series("opkiln_model_state", model="m", version="1")
    )
    assert not served.server.metrics().series("opkiln_model_requests_total", version="1")


def test_callers_cannot_make_labels_without_bound(start_server, connect):
    kiln = connect(server := start_server())
    graph = opkiln.GraphBuilder()
    graph.output(graph.node("Neg", graph.input("x")))
    for number in range(300):
        kiln.load_graph(graph, f"graph{number}")
    assert len(server.metrics().label_values("opkiln_model_state", "model")) == 256
    assert len(kiln.status().models) == 300
