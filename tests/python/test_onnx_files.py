"""What the blocking, the asyncio and the C++ client let a server read of a model's files."""

import os
import random

import pytest

import opkiln
from tests.cli.command import Command
from tests.python.fake_importer import LOADED, FakeImporter, ranges

MODEL = b"\x08 the model's own bytes"
DATA = random.Random(0).randbytes(3_000_000)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "secret").write_bytes(b"secret")
    (tmp_path / "net/sub").mkdir(parents=True)
    (tmp_path / "net/sub/w.bin").write_bytes(DATA)
    (tmp_path / "net/m.onnx").write_bytes(MODEL)
    return tmp_path / "net/m.onnx"


@pytest.fixture(params=["blocking", "asyncio", "cpp"])
def load(request, binary, tmp_path, on_loop):
    """`load(server, path)` gives the error's text, or nothing after success."""

    async def with_asyncio(address, path):
        async with opkiln.aio.connect(address) as client:
            await client.load_onnx(path)

    def run(server, path):
        if request.param == "cpp":
            # After a load, this goes on to an RPC that the server lacks.
            done = Command(binary, tmp_path).run("run", path, "--target", server.address)
            return "" if b"UNIMPLEMENTED" in done.stderr else done.stderr.decode()
        try:
            if request.param == "asyncio":
                on_loop(with_asyncio(server.address, path))
            else:
                with opkiln.connect(server.address) as client:
                    client.load_onnx(path)
        except opkiln.Error as error:
            return str(error)
        return ""

    return run


def test_ranges_come_in_order_and_in_pieces_of_a_mebibyte(load, model):
    wanted = [("sub\\w.bin", 5, 2_500_000), ("", 1, 3), ("", 2, 0), ("sub\\w.bin", 0, 7)]
    script = [ranges(("", 0, 4)), {"files": ["sub\\w.bin"]}, ranges(*wanted), LOADED]
    with FakeImporter(*script) as server:
        assert load(server, model) == ""
    assert (server.first.size, server.files[0].size) == (len(MODEL), len(DATA))
    assert [len(piece) for piece in server.pieces] == [4, 1 << 20, 1 << 20, 2_500_010 - (2 << 20)]
    assert b"".join(server.pieces) == MODEL[:4] + DATA[5:2_500_005] + MODEL[1:4] + DATA[:7]


def test_only_regular_files_inside_the_folder_are_offered(load, model, tmp_path):
    folder = model.parent
    (folder / "link").symlink_to("../secret")
    (folder / "up").symlink_to("..")
    (folder / "loop").symlink_to("loop")
    (tmp_path / "net2").write_bytes(b"secret")
    os.mkfifo(folder / "pipe")
    (folder / "lfs").write_text("version https://git-lfs.github.com/spec/v1\n")
    outside = ["../secret", "..\\secret", str(tmp_path / "secret"), "link", "up/secret", "../net2"]
    outside += ["sub/../../secret", "../absent", "absent/../link", "loop/../link"]
    problems = dict.fromkeys(outside, "outside the model's folder")
    problems |= {"sub": "no regular file", "pipe": "no regular file", "lfs": "git lfs pull"}
    problems |= {"absent": "No such file", "a\0b": "NUL", "loop": ""}
    with FakeImporter({"files": list(problems)}, LOADED) as server:
        assert load(server, model) == ""
    for (name, words), file in zip(problems.items(), server.files, strict=True):
        assert (file.size, bool(file.problem), words in file.problem) == (0, True, True), name
        assert str(tmp_path) not in file.problem


@pytest.mark.parametrize(
    "wanted",
    [("../secret", 0, 6), ("sub/w.bin", 0, 1), ("", 1, len(MODEL)), ("", 2**64 - 1, 2)],
    ids=["refused", "never found", "past the end", "wrapping"],
)
def test_a_range_that_is_no_part_of_the_model_ends_the_load(load, model, wanted):
    with FakeImporter({"files": ["../secret"]}, ranges(wanted), LOADED) as server:
        assert "no part of the model" in load(server, model)
    assert server.pieces == []


def test_a_hubs_cache_may_link_both_files_into_another_folder(load, model, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "m.onnx").symlink_to(model)
    (snapshot / "w").symlink_to(model.parent / "sub/w.bin")
    with FakeImporter({"files": ["w"]}, ranges(("w", 0, 9)), LOADED) as server:
        assert load(server, snapshot / "m.onnx") == ""
    assert server.pieces == [DATA[:9]]


@pytest.mark.parametrize("changed", ["m.onnx", "sub/w.bin"])
@pytest.mark.parametrize("how", ["rewritten", "replaced"])
def test_a_file_that_changes_keeps_the_last_bytes_from_the_server(load, model, changed, how):
    def change():
        path = model.parent / changed
        before = path.stat()
        if how == "rewritten":
            path.write_bytes(bytes(before.st_size))
            os.utime(path, ns=(0, before.st_mtime_ns + 10**9))
        else:
            (other := path.with_name("other")).write_bytes(bytes(before.st_size))
            os.utime(other, ns=(0, before.st_mtime_ns))
            other.replace(path)

    weights = ranges(("sub/w.bin", 0, 100), weight_bytes=100)
    with FakeImporter({"files": ["sub/w.bin"]}, change, weights, LOADED) as server:
        assert "changed during the load" in load(server, model)
    assert server.pieces == []


def test_a_load_that_ends_without_a_model_is_an_error(load, model):
    with FakeImporter(ranges(("", 0, 1))) as server:
        assert "without a model" in load(server, model)
