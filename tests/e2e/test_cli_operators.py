"""The command line with formats, with inputs that are no operands, and with tensor attributes."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from tests.cli.command import Command
from tests.e2e.support.asserts import assert_same

IMAGE = np.arange(60, dtype=np.float16).reshape(1, 4, 5, 3)
BLOCKED = "float16[1,1,4,5,16]:NC1HWC0:NHWC[1,4,5,3]"


@pytest.fixture
def cli(binary, tmp_path, server):
    np.save(tmp_path / "x.npy", IMAGE)
    np.save(tmp_path / "value.npy", np.int16([7]))
    return Command(binary, tmp_path, "--target", server.address)


@pytest.mark.parametrize(
    ("line", "dtype", "expected"),
    [
        ("Gather '[5,6,7]' '[2,0]' --dtype float16", "float16", [7, 5]),
        ("Gather 'int8:[5,6,7]' -1", "int8", 7),
        ("Gather '[5,6,300]' 'int8:[2]'", "int64", [300]),
        ("ScatterND '[1,2]' '[[1]]' '[0.5]'", "float32", [1, 0.5]),
        ("Clip '[-1,3,9]' 0 6 --dtype int8", "int8", [0, 3, 6]),
        ("Clip '[-1,3,9]' none 6", "int64", [-1, 3, 6]),
        ("Pow '[4,9]' 0.5", "float32", [2, 3]),
        ("Pow 2 'float16:[-1,3]'", "float16", [0.5, 8]),
        ("Reshape '[1,2,3,4]' '[2,-1]' --dtype bool", "bool", [[1, 1], [1, 1]]),
        ("Range 0 5 2", "int64", [0, 2, 4]),
        ("Range 0 1 0.5", "float32", [0, 0.5]),
        ("Range 0 5 2 --dtype int32", "int32", [0, 2, 4]),
        ("Range --attr start=3 --attr limit=0 --attr delta=-2", "int64", [3, 1]),
        ("TopK '[1.5,3,2]' 2", "float32", [3, 2]),
        ("OneHot '[1]' 3 '[0,1]' --dtype float16", "float16", [[0, 1, 0]]),
        ("Dropout '[1.5]' 0.5 0", "float32", [1.5]),
        ("QuantizeLinear '[1,-2]' 0.5 128", "uint8", [130, 124]),
        ("DequantizeLinear '[130,124]' 0.5 128", "float32", [1, -2]),
        ("Pad '[1,2]' '[1,0]' --attr mode=EDGE", "int64", [1, 1, 2]),
        ("Constant --attr 'value=uint8:[[1],[255]]'", "uint8", [[1], [255]]),
        ("Constant --attr 'value=[[0.5]]'", "float32", [[0.5]]),
        ("ConstantOfShape '[2]' --attr value=value.npy", "int16", [7, 7]),
    ],
)
def test_each_literal_gets_a_dtype_that_suits_its_place(cli, line, dtype, expected):
    cli.output("run", *shlex.split(line), "-o", "y.npy")
    assert_same(np.load(cli.folder / "y.npy"), np.array(expected, dtype))


def test_split_prints_every_part(cli):
    assert cli.output("run", "Split", "[1,2,3]", "[1,2]") == "[1]\n[2, 3]\n"
    assert cli.output("run", "Split", "[1,2]", "--outputs", 2) == "[1]\n[2]\n"


def test_a_printed_result_reads_back_with_its_format(cli):
    printed = cli.output("run", "Neg", "[[[[1,2]]]]", "--format", "nhwc")
    assert printed == "[[[[-1, -2]]]]:NHWC\n"
    moved = cli.output("run", "TransData", printed, "--attr", "dst_format=NCHW")
    assert moved == "[[[[-1]], [[-2]]]]:NCHW\n"


def test_a_blocked_file_reads_back_as_its_note_says(cli):
    done = cli.run("run", "TransData", "x.npy:NHWC", "--attr", "dst_format=NC1HWC0", "-o", "y.npy")
    (operand,) = re.findall(r"'(.*)'", done.stderr.decode())
    assert (done.returncode, operand) == (0, "y.npy:NC1HWC0:NHWC[1,4,5,3]")
    padded = np.pad(IMAGE, [(0, 0)] * 3 + [(0, 13)])
    assert_same(np.load(cli.folder / "y.npy"), padded[:, None])

    cli.output("run", "TransData", operand, "--attr", "dst_format=ND", "-o", "z.npy")
    assert_same(np.load(cli.folder / "z.npy"), IMAGE.transpose(0, 3, 1, 2))


def test_format_leaves_alone_what_has_other_axes_or_its_own(cli):
    explain = ["explain", "Add", "--format", "NHWC", "float16[1,4,5,3]"]
    for other in ("float16[3]", "float16[1,3,4,5]:NCHW"):
        assert "outputs  float16[1,4,5,3]:NHWC\n" in cli.output(*explain, other)


def test_standard_input_takes_a_format(cli):
    piped = {"input": (cli.folder / "x.npy").read_bytes()}
    assert cli.output("run", "Neg", "/dev/stdin:NHWC", **piped).endswith("]:NHWC\n")
    assert cli.output("run", "Neg", "-", "--format", "NHWC", **piped).endswith("]:NHWC\n")


def test_a_file_whose_name_ends_like_a_format_is_that_file(cli):
    (cli.folder / "value.npy").rename(cli.folder / "x.npy:NHWC")
    assert cli.output("run", "Neg", "x.npy:NHWC") == "[-7]\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run Neg x.npy:NHCW", 'input 0: unknown format "NHCW"'),
        ("run Neg x.npy:NCDHW", "5 axes"),
        ("run Neg x.npy:NC1HWC0", "before blocking"),
        ("run Neg 'x.npy:NC1HWC0:NHWC[1,4,5,3]'", "has shape [1,1,4,5,16], not [1,4,5,3]"),
        ("run Neg none:NHWC", "omitted"),
        ("run Neg x.npy --format NC1HWC0", "in a suffix"),
        ("run Neg '[1]' --format NHWC", "4 axes of NHWC"),
        ("run Constant --attr value=int8:300", "cannot hold 300"),
        ("run Constant --attr value=absent.npy", '"absent.npy": cannot open it'),
        ("ops Add --markdown", "neither a name"),
    ],
)
def test_wrong_usage_exits_with_2_and_names_the_cause(cli, line, cause):
    assert cause in cli.failure(2, *shlex.split(line))


def test_a_warm_up_list_takes_formats_and_tensors(start_server, connect, tmp_path):
    lines = [f"Relu '{BLOCKED}'", "ConstantOfShape --attr shape=2,3 --attr value=int8:[1]"]
    (tmp_path / "warm.txt").write_text("\n".join(lines))
    kiln = connect(start_server("--warmup", tmp_path / "warm.txt"))
    assert kiln.compile("Relu", BLOCKED).stats.cache == "plan"
    assert kiln.compile("ConstantOfShape", shape=[2, 3], value=np.int8([1])).stats.cache == "plan"


@pytest.mark.parametrize(
    ("op", "line"),
    [
        ("Pad", "attribute mode one of constant, reflect, edge, wrap; default constant"),
        ("Transpose", "attribute perm ints; optional"),
        ("Concat", "attribute axis int; required"),
        ("Split", "output outputs may repeat"),
        ("TopK", "; may be the attribute k"),
        ("Clip", "; optional; may be the attribute min"),
    ],
)
def test_ops_says_what_a_call_may_give(cli, op, line):
    assert line + "\n" in re.sub(" +", " ", cli.output("ops", op))


def test_ops_has_the_same_in_json(cli):
    (mode,) = json.loads(cli.output("ops", "Pad", "--json"))["attrs"]
    assert (mode["optional"], mode["choices"]) == (True, ["constant", "reflect", "edge", "wrap"])


def test_the_page_of_operators_is_current(cli, kiln):
    page = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    assert page == cli.output("ops", "--markdown"), "run ./dev docs"
    rows = set(re.findall(r"^\| ([\w.]+) \|", page[page.index("\n## ") :], re.MULTILINE))
    assert rows - {"Operator"} == {op.name for op in kiln.operators()}
