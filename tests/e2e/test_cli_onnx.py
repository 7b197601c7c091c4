"""ONNX models, sequences and outputs by name on the command line."""

import json

import numpy as np
import onnx
import pytest

from tests.cli.command import Command
from tests.e2e.support.onnx_models import parse

SCALE = "g (int64[n] x) => (int64[n] y, int64[n] z) { y = Mul(x, w) z = Neg(x) }"
PARTS = """
g (float[n] x, optional(float[]) extra) => (seq(float[]) parts, optional(float[]) same, x) {
  parts = SplitToSequence(x)
  same = Identity(extra)
}"""


@pytest.fixture
def command(binary, tmp_path, server):
    onnx.save(parse(SCALE, w=np.array(3)), tmp_path / "scale.onnx")
    onnx.save(parse(PARTS), tmp_path / "parts.onnx")
    return Command(binary, tmp_path, "--target", server.address)


def test_a_model_is_put_by_path_by_contents_and_through_a_pipe(command, start_server):
    command = Command(command.binary, command.folder, "--target", start_server().address)
    model = (command.folder / "scale.onnx").read_bytes()
    (command.folder / "net").mkdir()
    apart = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(onnx.load_from_string(model), command.folder / "net/blob", **apart)
    command.output("graph", "put", "a", "scale.onnx")
    command.output("graph", "put", "b", "net/blob")
    command.output("graph", "put", "c", "-", input=model)
    for name in "abc":
        assert command.output("run", name, "[1,2]") == "[3, 6]\n[-1, -2]\n"
    piped = (command.folder / "net/blob").read_bytes()
    assert "by its path" in command.failure(1, "graph", "put", "d", "-", input=piped)
    assert "no --weight" in command.failure(2, "run", "scale.onnx", "[1]", "--weight", "w=1")


def test_outputs_are_picked_by_name(command):
    call = ["run", "scale.onnx", "[1,2]", "--output-name", "z"]
    assert command.output(*call, "--output-name", "y") == "[-1, -2]\n[3, 6]\n"
    command.output(*call, "-o", "z.npy")
    assert np.load(command.folder / "z.npy").tolist() == [-1, -2]
    assert "needs one -o" in command.failure(2, *call, "-o", "z.npy", "-o", "y.npy")
    assert '"q"' in command.failure(1, *call, "--output-name", "q")


def test_sequences_and_optionals_are_shown_and_written(command):
    shown = command.output("graph", "list", "parts.onnx")
    assert "extra: optional float32" in shown
    assert "parts: sequence of float32" in shown
    assert command.output("run", "parts.onnx", "[1,2]", "none") == "([1], [2])\nnone\n[1, 2]\n"
    done = command.run("run", "parts.onnx", "[1,2]", "none", "-o", "p.npy", "-o", "none.npy")
    assert (done.returncode, b"no file was written" in done.stderr) == (0, True)
    assert [np.load(path).tolist() for path in sorted(command.folder.glob("*.npy"))] == [[1], [2]]
    explained = command.output("explain", "parts.onnx", "float32[2]", "none", "--kernels")
    assert explained.startswith("== Flow ==")
    assert "(a run decides)" in explained


def test_a_sequence_is_an_operand_in_parentheses(command):
    np.save(command.folder / "x.npy", np.int8([[5], [6]]))
    assert command.output("run", "SequenceInsert", "(x.npy, [1, 2])", "int8:7", 0) == (
        "(7, [[5], [6]], [1, 2])\n"
    )
    assert command.output("run", "SequenceErase", "([1])") == "()\n"
    assert command.output("run", "SequenceLength", "()") == "0\n"
    for wrong in "(1, none)", "((1))", "(1,)":
        assert "input 0, tensor" in command.failure(2, "run", "SequenceLength", wrong)


def test_ops_shows_sequences_and_bodies(command):
    shown = command.output("ops", "SequenceMap")
    assert "takes a sequence" in shown
    assert "graph; required" in shown


def test_a_scenario_loads_and_checks_models(command):
    mix = [
        {"op": "scale.onnx", "inputs": ["int64[100]"], "outputs": ["z"]},
        {"op": "parts.onnx", "inputs": ["float32[n]", None], "sizes": {"n": [1, 5]}},
    ]
    (command.folder / "s.json").write_text(json.dumps({"mix": mix}))
    done = command.run("load", "--scenario", "s.json", "--duration", "200ms", "--check", "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["errors"], report["checked"] > 0) == (0, True)
    assert b'"reference"' in done.stdout
    assert b'"repeatable"' in done.stdout
