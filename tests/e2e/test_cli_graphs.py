"""`opkiln graph`, and graphs in `run`, `explain` and `load`."""

import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from google.protobuf import json_format

from tests.cli.command import Command
from tests.e2e.support.graphs import declared, graph, node, saved_bytes, shift

SEARCH = Path(__file__).parents[2] / "scenarios/graphs/search.json"
W = np.int64([10, 20, 30])
TEXT = json_format.MessageToJson(shift(W))
FORMS = {
    "shift.json": TEXT.encode(),
    "windows.JSON": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell.json": TEXT.encode("utf-16"),
    "shift.pb": shift(W).SerializeToString(),
    "shift.kiln": saved_bytes(shift(W), W),
}


@pytest.fixture
def local(binary, tmp_path):
    for name, data in FORMS.items():
        (tmp_path / name).write_bytes(data)
    return Command(binary, tmp_path)


@pytest.fixture
def remote(local, start_server):
    return Command(local.binary, local.folder, "--target", start_server().address)


def write(command, name, message):
    (command.folder / name).write_text(json_format.MessageToJson(message))
    return name


def test_every_form_of_a_file_is_the_same_graph_by_path_and_through_a_pipe(remote):
    for i, (name, data) in enumerate(FORMS.items()):
        remote.output("graph", "put", f"file{i}", name)
        remote.output("graph", "put", f"pipe{i}", "-", input=data)
    (info,) = json.loads(remote.output("graph", "list", "--json"))
    assert (len(info["names"]), info["weight_bytes"]) == (2 * len(FORMS), W.nbytes)
    assert remote.output("run", info["hash"], "1") == "[11, 21, 31]\n"


def test_a_graph_is_put_listed_replaced_saved_and_removed(remote):
    inputs = [declared("x\x1b[2J", "int64", "batch", 3)]
    typed = graph(inputs, [node("y", "Add", "x\x1b[2J", "w")], "y")
    shown = remote.output("graph", "put", "net", write(remote, "g.json", typed), "--weight", "w=1")
    assert "[2J: int64[batch,3]" in shown
    assert "\x1b" not in shown
    assert remote.output("graph", "list", "net") == shown
    assert remote.output("run", "net", "[[1,2,3]]") == "[[2, 3, 4]]\n"

    large = np.arange(1 << 20)
    np.save(remote.folder / "w.npy", large)
    remote.output("graph", "put", "net", "shift.json", "--weight", "w=w.npy")
    _, row = remote.output("graph", "list").splitlines()
    assert row.split()[:7] == ["net", "1", "1", "in", "8", "MiB", "on"]
    assert json.loads(remote.output("status", "--json"))["handles"] == 0
    assert remote.output("graph", "save", "net", "net.kiln") == ""
    assert (remote.folder / "net.kiln").read_bytes() == saved_bytes(shift(large), large)
    remote.output("graph", "rm", "net")
    assert "NOT_FOUND" in remote.failure(1, "graph", "rm", "net")


def test_a_save_that_fails_leaves_the_old_file_and_no_other(remote):
    remote.output("graph", "put", "net", "shift.json", "--weight", f"w={list(range(900))}")
    before = set(remote.folder.iterdir())
    assert "NOT_FOUND" in remote.failure(1, "graph", "save", "other", "shift.kiln")
    small_files = ["sh", "-c", 'trap "" XFSZ; ulimit -f 1; exec "$@"', "sh"]
    error = remote.failure(1, "graph", "save", "net", "shift.kiln", wrapper=small_files)
    assert "File too large" in error
    assert (remote.folder / "shift.kiln").read_bytes() == FORMS["shift.kiln"]
    assert set(remote.folder.iterdir()) == before


def test_files_are_run_saved_and_loaded_without_a_server(local):
    for name in "shift.json", "shift.pb", "shift.kiln":
        assert local.output("run", name, "1") == "[11, 21, 31]\n"
    assert local.output("run", "shift", "1", "--graph-dir", ".") == "[11, 21, 31]\n"
    assert local.run("graph", "save", "shift.json", "-").stdout == FORMS["shift.kiln"]
    assert b"only checked" in local.run("graph", "put", "net", "shift.json").stderr
    flags = ["--weight", "w=int64[100]", "--duration", "50ms", "--clients", 2, "--check", "--json"]
    report = json.loads(local.run("load", "shift.json", "int64[100]", *flags).stdout)
    assert (report["mix"][0]["name"], report["errors"]) == ("shift.json", 0)
    assert report["checked"] > 0


@pytest.mark.parametrize(
    ("status", "arguments", "words"),
    [
        (2, ["graph"], "put, list, rm and save"),
        (2, ["graph", "put", "shift.json"], "put NAME FILE"),
        (2, ["graph", "put", "shift.json", "net"], "the name comes first"),
        (2, ["graph", "put", "net", "shift.kiln", "--weight", "w=1"], "no --weight"),
        (2, ["graph", "put", "net", "shift.json", "--weight", "w=int8[4]"], 'weight "w": int8[4]'),
        (2, ["run", "Neg", "1", "--weight", "w=1"], "a graph's file"),
        (2, ["explain", "Neg", "1", "--graphviz", "--asm"], "--asm"),
        (1, ["graph", "put", "Add", "shift.json"], "an operator's"),
        (1, ["run", "absent.json", "1"], '"absent.json": cannot open it'),
        (1, ["run", "model.onnx", "1"], '"model.onnx": cannot open it'),
        (1, ["run", "typo.json", "1"], "nodez"),
        (1, ["run", "bare.json", "1"], '{"ints": [1, 1]}'),
        (1, ["run", "shift.json", "1", "--weight", "v=1"], 'reads a weight "v"'),
        (1, ["run", "text.pb", "1"], "not a Graph message"),
        (1, ["run", "cut.kiln", "1"], "cut short"),
    ],
)
def test_mistakes_are_explained(local, status, arguments, words):
    (local.folder / "typo.json").write_text('{"nodez": []}')
    (local.folder / "bare.json").write_text('{"nodes": [{"attrs": {"pads": [1, 1]}}]}')
    (local.folder / "text.pb").write_text(TEXT)
    (local.folder / "cut.kiln").write_bytes(FORMS["shift.kiln"][:-1])
    assert words in local.failure(status, *arguments)


def test_explain_and_run_list_each_kernels_nodes_with_the_inserted_ones(local):
    mixed = write(local, "g.json", graph("xy", [node("sum", "Add", "x", "y")], ["sum"]))
    text = local.output("explain", mixed, "float16[4]", "float32[4]", "--kernels")
    assert text.startswith('== Kernels ==\nkernel 0: 1 tile\n  Cast (inserted)\n  Add "sum"\n\n')
    assert text.split("\n\n")[0] in local.output("explain", mixed, "float16[4]", "float32[4]")
    times = local.run("run", mixed, "float16:1", "float32:2", "--time-kernels").stderr.decode()
    assert times.splitlines()[1].endswith('Cast (inserted), Add "sum"')


def drawing(command, *arguments):
    """What Graphviz shows: each shape's lines of text, and the arrows between shapes."""
    dot = command.output("explain", *arguments, "--graphviz")
    drawn = subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, text=True, check=True)
    assert not drawn.stderr
    groups = ElementTree.fromstring(drawn.stdout).findall(".//{*}g[@class]")
    shapes = {
        group.findtext("{*}title"): [text.text for text in group.findall("{*}text")]
        for group in groups
        if group.get("class") == "node"
    }
    return shapes, {g.findtext("{*}title") for g in groups if g.get("class") == "edge"}


def test_graphviz_draws_the_kernels_and_names_stay_text(local):
    name = '"];a->b;\\N<b>&amp;\n\\'
    shown = '"\\"];a->b;\\\\N<b>&amp;\\n\\\\"'
    nodes = [node(name, "Add", "x", "w"), node("y", "CumSum", name, "axis")]
    message = graph("x", nodes, ["y", name], w=W, axis=np.array(0))
    shapes, arrows = drawing(local, write(local, "g.json", message), "int64[3]")
    assert shapes["input1"] == ['"w"', "int64[3]"]
    assert shapes["kernel0"] == ["kernel 0", f"Add {shown}"]
    assert shapes["output1"] == [shown, "int64[3]"]
    assert {"input0->kernel0", "input1->kernel0", "kernel0->output1", "kernel1->output0"} <= arrows
    assert len(shapes) == 7


def test_graphviz_draws_an_operator_and_a_kernel_of_many_long_names(local):
    assert drawing(local, "Neg", "int8[2]")[1] == {"input0->kernel0", "kernel0->output0"}
    names = [f"{i:02}" + "é" * 99 for i in range(40)]
    nodes = [node(b, "Neg", a) for a, b in zip(["x", *names], names, strict=False)]
    shapes, _ = drawing(local, write(local, "g.json", graph("x", nodes, names[-1:])), "int8[2]")
    assert sum(line.startswith("Neg") for lines in shapes.values() for line in lines) == 40


def test_the_shipped_search_finds_the_nearest_of_100_000_vectors_in_one_call(local):
    rng = np.random.default_rng(0)
    corpus = rng.standard_normal((100_000, 384), np.float32)
    queries = corpus[[7, 99_999]] + rng.standard_normal((2, 384), np.float32)
    np.save(local.folder / "corpus.npy", corpus)
    np.save(local.folder / "q.npy", queries)
    local.output(
        "run", SEARCH, "q.npy", "--weight", "corpus=corpus.npy", "-o", "s.npy", "-o", "r.npy"
    )
    exact = (queries / np.linalg.norm(queries, axis=1, keepdims=True)) @ corpus.T
    rows = np.argsort(-exact, axis=1)[:, :10]
    assert np.load(local.folder / "r.npy").tolist() == rows.tolist()
    scores = np.take_along_axis(exact, rows, 1)
    np.testing.assert_allclose(np.load(local.folder / "s.npy"), scores, rtol=1e-5)
    (local.folder / "corpus.npy").unlink()
