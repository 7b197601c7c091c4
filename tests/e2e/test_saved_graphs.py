"""Saved graphs: their format, SaveGraph and LoadGraph, and --graph-dir."""

import threading
from pathlib import Path

import grpc
import numpy as np
import pytest

import opkiln
from opkiln.v1 import kiln_pb2 as pb
from tests.cli.command import Command
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.graphs import graph, node, saved_bytes, shift
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until
from tests.e2e.support.wire import MIB, inline, to_array

# Never write this file again: it stands for what users saved with the first release.
VERSION_1 = Path(__file__).parents[1] / "cases/version-1.kiln"
VERSION_1_HASH = "sha256:e221c101cf78948b688ccf27baa4bf933b0a68b8fa8bafc10f3098565eefdaa4"

W = np.int32([10, 20, 30])
ONE = np.int32([1])
LARGE = np.arange(3 * MIB // 4 + 1, dtype=np.int32)
SMALL_FILE = saved_bytes(shift(W), W)


@pytest.fixture
def graphs(start_graphs):
    return start_graphs()


def test_a_graph_saved_in_version_1_opens_with_the_same_hash_and_results(graphs):
    info = graphs.load(VERSION_1.read_bytes())
    assert info.hash == VERSION_1_HASH
    assert list(info.inputs[0].shape.names) == ["batch", ""]
    x = np.float32([[1, -2, 3], [-4, 5, 0]])
    scaled = x * np.float32([2, 4, 8]) + np.float32(0.5)
    padded = np.where(scaled < 0, scaled / 4, scaled)[:, [0, 1, 2, 2]]
    want = (padded @ [[1, 0], [1, -1], [0, 2], [3, 1]]).astype(np.float16)
    y, best = (to_array(each, each.data) for each in graphs.call(info.hash, x).outputs)
    assert_same(y, want)
    assert_same(best, want.argmax(1, keepdims=True))


def test_the_server_writes_and_reads_the_documented_bytes(start_graphs):
    first, second = start_graphs(), start_graphs()
    attrs = {"keepdims": {"i": 0}, "axes": {"ints": [0]}, "noop_with_empty_axes": {"i": 0}}
    nodes = [node("top", "ReduceMax", "large", attrs=attrs), node("y", "Sum", "x", "w", "top")]
    message = graph("x", nodes, ["y", "none"], w=W, none=W[:0], large=first.upload(LARGE))
    info = first.put(message, "net")
    want = saved_bytes(message, W, W[:0], LARGE)
    assert first.save("net") == first.save(info.hash) == want

    loaded = second.load(want, "copy", piece=100_003)
    assert (loaded.hash, list(loaded.names)) == (info.hash, ["copy"])
    assert second.resident_bytes() == [W.nbytes + LARGE.nbytes]
    assert_same(second.run("copy", ONE), 1 + W + LARGE[-1])
    assert second.save("copy") == want
    assert second.load(SMALL_FILE, piece=1).weights == 1
    with fails("NOT_FOUND", '"net"'):
        second.save("net")


def test_a_graph_with_no_weights_or_with_a_large_constant_keeps_its_hash(graphs):
    constant = node("w", "Constant", attrs={"value": {"t": inline(LARGE[:5000])}})
    for nodes in [node("y", "Neg", "x")], [constant, node("y", "Add", "x", "w")]:
        info = graphs.put(graph("x", nodes, "y"))
        want, saved = graphs.run(info.hash, ONE), graphs.save(info.hash)
        graphs.delete(info.hash)
        assert graphs.load(saved).hash == info.hash
        assert_same(graphs.run(info.hash, ONE), want)


def test_every_cut_and_every_changed_byte_is_noticed_and_loses_nothing(graphs):
    graphs.put(shift(-W), "shift")
    for size in range(1, len(SMALL_FILE)):
        with fails("INVALID_ARGUMENT", "cut short", f"after {size} bytes"):
            graphs.load(SMALL_FILE[:size], "shift")
    for at in range(len(SMALL_FILE)):
        changed = bytearray(SMALL_FILE)
        changed[at] ^= 1 << at % 8
        with pytest.raises(opkiln.Error, match=r"damaged|cut short|no saved graph|in version"):
            graphs.load(bytes(changed), "shift")
    assert_same(graphs.run("shift", ONE), 1 - W)
    assert graphs.resident_bytes() == [W.nbytes]


NEWER_FIELD = pb.Graph.FromString(shift(W).SerializeToString() + b"\x78\x01")


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        (b"", "INVALID_ARGUMENT", "it is empty"),
        (b'{"inputs": []}', "INVALID_ARGUMENT", "no saved graph"),
        (SMALL_FILE.replace(b"\r\n", b"\n"), "INVALID_ARGUMENT", "copied as text"),
        (SMALL_FILE + b"\n", "INVALID_ARGUMENT", "more follows its end"),
        (SMALL_FILE[:-1] + b"\1", "INVALID_ARGUMENT", 'weight "w" does not match its checksum'),
        (saved_bytes(shift(W), W, version=2), "UNIMPLEMENTED", "version 2 of the format"),
        (saved_bytes(NEWER_FIELD, W), "UNIMPLEMENTED", "fields that this opkiln does not know"),
        (saved_bytes(graph("x", [], "y")), "INVALID_ARGUMENT", 'returns "y"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(graphs, data, code, words):
    with fails(code, words):
        graphs.load(data)


def test_weights_that_do_not_fit_are_refused_from_the_header(start_graphs):
    graphs = start_graphs("--device-memory", "1MiB")
    with fails("RESOURCE_EXHAUSTED", "the graph needs 3 MiB", "--device-memory"):
        graphs.load(saved_bytes(shift(LARGE), LARGE)[: -LARGE.nbytes])


def test_a_client_that_stalls_in_a_load_or_a_save_does_not_keep_the_memory(start_graphs):
    graphs = start_graphs("--stall-timeout", "1s")
    table = np.tile(LARGE, 8)
    data, over = saved_bytes(shift(table), table), threading.Event()

    def pieces():
        yield pb.LoadGraphRequest(data=data[:MIB])
        over.wait(PATIENCE_SECONDS)

    load = graphs.loader.future(pieces())
    assert load.exception(PATIENCE_SECONDS).code() == grpc.StatusCode.CANCELLED
    over.set()
    wait_until(lambda: graphs.resident_bytes() == [0])
    assert graphs.wire.device().peak_bytes == table.nbytes

    graphs.load(data, "large")
    unread = graphs.saver(pb.SaveGraphRequest(name="large"))
    next(unread)
    graphs.delete("large")
    wait_until(lambda: graphs.resident_bytes() == [0])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/shift.kiln").write_bytes(SMALL_FILE)
    return tmp_path / "models"


def test_every_caller_sees_a_folders_graphs_and_none_can_change_them(
    start_server, connect, folder, tmp_path
):
    (folder / "alias.v2.KILN").symlink_to("shift.kiln")
    for ignored in "README.md", "._shift.kiln":
        (folder / ignored).write_text("no graph")
    (tmp_path / "tokens").write_text("alice\nbob\n")
    (tmp_path / "warmup").write_text("shift int32[1]\n")
    flags = ["--token-file", tmp_path / "tokens", "--warmup", tmp_path / "warmup"]
    server = start_server("--graph-dir", folder, *flags)
    for token in "alice", "bob":
        kiln = connect(server, token=token)
        (info,) = kiln.graphs()
        assert (list(info.names), info.read_only) == (["alias.v2", "shift"], True)
        with fails("INVALID_ARGUMENT", '"shift"', "--graph-dir"):
            kiln.put_graph(shift(-W), "shift")
        for key in "shift", info.hash:
            with fails("INVALID_ARGUMENT", "--graph-dir"):
                kiln.delete_graph(key)
            result = kiln.call(key, ONE)
            assert_same(result.outputs[0], W + 1)
            assert result.stats.cache == "plan"


@pytest.mark.parametrize(("flags", "again"), [([], 0), (["--device-memory", "1GiB"], W.nbytes)])
def test_every_device_serves_a_folders_graphs(start_graphs, folder, flags, again):
    graphs = start_graphs("--graph-dir", folder, *flags, devices="Ascend910B:2,Ascend310")
    assert graphs.resident_bytes() == [W.nbytes, again, 0]
    devices = {graphs.call("shift", ONE).stats.device for _ in range(4)}
    assert devices == {"Ascend910B:0", "Ascend910B:1"}
    assert_same(graphs.run("shift", ONE, soc="Ascend310"), W + 1)
    assert graphs.save("shift") == SMALL_FILE


@pytest.mark.parametrize(
    ("file", "data", "words"),
    [
        ("cut.kiln", SMALL_FILE[:-1], 'cut short: it ends in weight "w"'),
        ("Add.kiln", SMALL_FILE, "an operator's"),
        ("my model.kiln", SMALL_FILE, "letters, digits"),
        ("huge.kiln", saved_bytes(shift(LARGE), LARGE), "--device-memory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_and_leaves_the_others_serving(start_server, folder, file, data, words):
    (folder / file).write_bytes(data)
    server = start_server("--graph-dir", folder, "--device-memory", "1MiB")
    with opkiln.connect(server.address) as kiln:
        assert_same(kiln.run("shift", ONE), W + 1)
        (failure,) = (each.failure for each in kiln.status().models if each.failure)
    assert words in failure
    wait_until(lambda: file in server.log())


def test_a_folder_that_is_not_there_stops_the_start(binary, folder):
    serve = Command(binary, folder, "--listen", "127.0.0.1:0", "--metrics", "off")
    assert "No such file" in serve.failure(2, "serve", "--graph-dir", folder / "absent")


@pytest.mark.long
def test_a_weight_past_2_gib_is_put_saved_and_served_again(start_server, binary, tmp_path):
    table = np.lib.format.open_memmap(tmp_path / "w.npy", "w+", np.int8, (2**31 + 7,))
    table[[5, -1]] = 3, 9
    table.flush()
    (tmp_path / "pick.pb").write_bytes(
        graph("i", [node("y", "Gather", "w", "i")], "y").SerializeToString()
    )
    flags = ["--devices", "Ascend910B", "--device-memory", "3GiB"]
    command = Command(binary, tmp_path, "--target", start_server(*flags).address)
    command.output("graph", "put", "pick", "pick.pb", "--weight", "w=w.npy")
    command.output("graph", "save", "pick", "pick.kiln")
    command.output("graph", "rm", "pick")
    assert command.output("run", "pick.kiln", f"[5,{2**31 + 6}]") == "[3, 9]\n"
    command = Command(
        binary, tmp_path, "--target", start_server(*flags, "--graph-dir", tmp_path).address
    )
    assert command.output("run", "pick", f"[5,{2**31 + 6}]") == "[3, 9]\n"
    (tmp_path / "pick.kiln").unlink()
