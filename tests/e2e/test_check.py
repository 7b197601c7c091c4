"""`opkiln check`: case files as people save them, verdicts that can fail, and the reports."""

import copy
import json
import re
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree as ET

import numpy as np
import pytest

import opkiln
from tests.cli.command import Command

EXAMPLES = Path(__file__).parents[2] / "examples"
SOCS = ["Ascend310", "Ascend310B", "Ascend310P", "Ascend910", "Ascend910B"]
OPERATORS = """
import opkiln
from opkiln import dsl, tbe
from opkiln.tbe import tvm

print("the file's own output")

@opkiln.operator
def scaled(x, bias=None, factors=(1,), negate=False, to="float16"):
    for factor in factors:
        x = dsl.vmuls(x, factor)
    return dsl.cast_to(dsl.vmuls(x, -1) if negate is True else x, to)

@opkiln.operator
def my_exp(x):
    return dsl.vexp(x)

@opkiln.operator
def broken(x):
    return x.nothing

@opkiln.operator
def endless(x):
    while True:
        pass

def flat_exp(x, y, kernel_name="flat_exp"):
    data = tvm.placeholder([x["shape"][-1] * x["shape"][-2]], dtype=x["dtype"])
    result = dsl.vexp(data)
    tbe.build(tbe.auto_schedule(result), {"tensor_list": [data, result]})

if __name__ == "__main__":
    raise SystemExit("not to be run")
"""


def tensor(dtype="float16", shape=(2, 3), **fields):
    return {"format": "ND", "type": dtype, "shape": shape} | fields


def case(op, inputs, outputs, **fields):
    return {"op": op, "input_desc": inputs, "output_desc": outputs} | fields


def attr(name, kind, value):
    return {"name": name, "type": kind, "value": value}


ADD = case("Add", [tensor(), tensor(shape=[3])], [tensor()], case_name="add", reference="Add")


class Report:
    """What one run printed. Each row is a dict by the table's headings."""

    def __init__(self, done):
        self.status, self.text = done.returncode, done.stdout.decode()
        self.errors = done.stderr.decode()
        lines = [re.split(r"  +", line) for line in self.text.split("\n\n")[0].splitlines()]
        self.rows = [dict(zip(lines[0], line, strict=True)) for line in lines[1:]]

    def column(self, heading):
        return [row[heading] for row in self.rows]

    def assert_passed(self, count):
        assert (self.status, self.column("RESULT")) == (0, ["pass"] * count), (
            self.text + self.errors
        )


@pytest.fixture
def check(binary, tmp_path):
    """`check(cases, *flags)` takes JSON's values, or a file's bytes."""
    (tmp_path / "ops.py").write_text(OPERATORS)

    def run(cases, *flags):
        saved = cases if isinstance(cases, bytes) else json.dumps(cases).encode()
        (tmp_path / "cases.json").write_bytes(saved)
        command = Command(binary, tmp_path)
        return Report(command.run("check", "cases.json", "--python", sys.executable, *flags))

    return run


def test_the_worked_example_passes_on_every_soc(check):
    cases = (EXAMPLES / "less.json").read_bytes()
    report = check(cases, "--operators", EXAMPLES / "less.py", "--soc", "ALL")
    report.assert_passed(6 * len(SOCS))
    assert report.column("SOC")[:5] == SOCS
    assert set(report.column("OPERATOR")) == {"less"}


def test_a_row_has_the_sim_engines_own_figures(check, kiln):
    (row,) = check(ADD, "--soc", "910b").rows
    stats = kiln.call(
        "Add", np.ones((2, 3), np.float16), np.ones(3, np.float16), engine="sim"
    ).stats
    assert (row["SOC"], row["OFF"], row["CYCLES"]) == ("Ascend910B", "0/6", str(stats.cycles))
    assert row["BUFFER"].endswith(" of 192 KiB")
    assert check(ADD, "--soc", "910B3, 310").column("SOC") == ["Ascend910B3", "Ascend310"]


def test_a_file_reads_the_same_however_it_was_saved(check):
    clean = case(
        "ReduceSum",
        [tensor(["float16", "float32"], data_distribute="normal", value_range=[0, 4])],
        [tensor(["float16", "float32"], [2])],
        attr=[attr("axes", "list_int", [1]), attr("keepdims", "bool", False)],
        reference="ReduceSum",
    )
    text = json.dumps([clean], indent=2)
    wanted = check(text.encode())
    wanted.assert_passed(2)
    shouted = text.upper().replace("FALSE", '"FALSE"')
    respelled = text.replace('"float16"', '"DT_HALF"').replace('"float32"', '"float"')
    for saved in (
        b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        text.encode("utf-16"),
        shouted.encode(),
        respelled.replace("ReduceSum", "reduce_sum").replace("list_int", "ListInt").encode(),
        json.dumps(clean | {"error_threshold": None, "st_mode": "pt_python"}).encode(),
    ):
        assert check(saved).text == wanted.text


def test_lists_pair_up_across_tensors_and_multiply_across_fields(check):
    types, shapes = ["int8", "fp32"], [[1, 2, 3, 4], [1, 1, 1, 1]]
    formats = {"format": ["NCHW", "NC1HWC0"], "origin_format": "NCHW", "origin_shape": shapes}
    both = tensor(types, shapes, **formats)
    report = check(case("Add", [both, tensor(types, [])], [both], case_name="x", reference="Add"))
    report.assert_passed(8)
    assert report.column("CASE")[:3] == [
        "x/NCHW/int8/[1,2,3,4]",
        "x/NCHW/int8/[1,1,1,1]",
        "x/NCHW/float32/[1,2,3,4]",
    ]
    assert report.column("OFF") == ["0/24", "0/1"] * 4


@pytest.mark.parametrize(
    ("dtype", "got", "want", "threshold", "verdict", "worst", "off"),
    [
        ("float32", [0, 100], [0.0099, 101], None, "pass", "0.0099", 0),
        ("float32", [0, 0.011], [0, 0], None, "FAIL", "0.011", 1),
        ("float32", [0, 102], [0, 100], None, "FAIL", "0.02", 1),
        ("float32", [0, 102], [0, 100], [0.03, 0], "pass", "0.02", 0),
        ("float32", [0, 102], [0, 100], "[0.01, 0.5]", "pass", "0.02", 1),
        ("float32", [0, 102], [0, 100], [0.01, 0.49], "FAIL", "0.02", 1),
        ("float16", ["nan", "-inf"], ["nan", "-inf"], None, "pass", "0", 0),
        ("float16", [0, "nan"], [0, 1], None, "FAIL", "inf", 1),
        ("float16", [0, 1], [0, "nan"], None, "FAIL", "inf", 1),
        ("float16", [0, 1], [0, "inf"], None, "FAIL", "inf", 1),
        ("int64", [0, 2**62], [0, 2**62 + 1], [0.5, 0], "FAIL", "2.17e-19", 1),
    ],
)
def test_an_element_is_off_by_the_thresholds_rule(  # noqa: PLR0913, PLR0917
    check, dtype, got, want, threshold, verdict, worst, off
):
    tensors = [[tensor(dtype, [1, 2], value=values)] for values in (got, want)]
    report = check(case("Identity", *tensors, error_threshold=threshold))
    (row,) = report.rows
    assert (row["RESULT"], row["WORST"], row["OFF"]) == (verdict, worst, f"{off}/2")
    assert row["FIRST OFF"] == (f"[0,1] is {got[1]}, not {want[1]}" if off else "-")
    assert report.status == (verdict == "FAIL")


def test_the_recipes_quirk_shows_against_the_jit_engine_on_its_own_soc(check):
    inputs = [tensor("int32", [3], value=values) for values in (2**24, [0, 2**24 + 1, 2**25])]
    report = check(case("Less", inputs, [tensor("uint8", [3])], reference="Less"), "--soc", "all")
    assert report.column("RESULT") == ["FAIL" if soc == "Ascend910" else "pass" for soc in SOCS]
    assert (
        "on Ascend910:\n  1 of the 3 elements of output 0 are off; [1] is 0, not 1" in report.text
    )
    assert (report.status, report.text.splitlines()[-1]) == (1, "4 of 5 passed")


def test_values_come_from_files_beside_the_case_file(binary, tmp_path):
    folder = tmp_path / "cases"
    folder.mkdir()
    x = np.float16([[1, 2, 3], [4, 5, 6]])
    x.tofile(folder / "x.bin")
    np.save(folder / "y.npy", x[0])
    np.save(folder / "z.npy", x + x[0] + np.float64(x == 6))
    inputs = [tensor(value="x.bin"), tensor(shape=[3], value="y.npy")]
    (folder / "c.json").write_text(json.dumps(case("Add", inputs, [tensor(value="z.npy")])))
    report = Report(Command(binary, tmp_path).run("check", "cases/c.json"))
    assert report.column("FIRST OFF") == ["[1,2] is 9, not 10"]


def test_several_outputs_omitted_inputs_and_inputs_that_decide_a_shape(check):
    absent = {"format": "RESERVED", "type": "UNDEFINED", "shape": []}
    x = tensor("float32", [-1, 3], typical_shape=[2, 3], value=[1, 3, 2, 6, 5, 4])
    k = tensor("int64", [1], value=[1], is_const=True)
    report = check(
        [
            case("Clip", [x, absent, tensor("float32", [], value=2)], [{"type": "float32"}]),
            case("TopK", [x, k], [tensor("float32", [-1, 1]), tensor("int64", [2, 1], value=1)]),
        ]
    )
    assert report.column("RESULT") == ["UNCHECKED", "FAIL"]
    assert (report.rows[1]["OFF"], report.rows[1]["FIRST OFF"]) == (
        "1/4",
        "output 1[1,0] is 0, not 1",
    )


def test_a_case_that_cannot_run_or_has_the_wrong_output_leaves_the_others_running(check):
    report = check(
        [
            case("Add", [tensor(), tensor(shape=[4])], [tensor()]),
            case("Add", [tensor(), tensor()], [tensor(shape=[3, 2])]),
            case("Neg", [tensor()], [tensor()], reference="Add"),
            case("Neg", [tensor()], [tensor()], reference="ReduceSum"),
            ADD,
        ]
    )
    assert report.column("RESULT") == ["ERROR", "FAIL", "ERROR", "FAIL", "pass"]
    assert "cannot broadcast" in report.text
    assert "output_desc[0] is float16[3,2], but the operator gives float16[2,3]" in report.text
    assert "the exact answer: Add" in report.text
    assert "the exact answer is float16[1,1]" in report.text


def test_a_python_operator_gets_typed_attributes_and_meets_a_reference(check):
    absent = {"type": "undefined"}
    attributes = [
        attr("Factors", "list_float", [2, 0.5]),
        attr("negate", "bool", "true"),
        attr("to", "data_type", "DT_FLOAT"),
    ]
    scaled = case("Scaled", [tensor(), absent], [tensor("float32")], attr=attributes)
    cases = [scaled, scaled | {"reference": {"op": "Neg"}}, scaled | {"reference": {"op": "Abs"}}]
    cases += [case("MyExp", [tensor()], [tensor(dtype)]) for dtype in ("float16", "float32")]
    report = check(cases, "--operators", "ops.py")
    assert report.column("RESULT") == ["UNCHECKED", "pass", "FAIL", "UNCHECKED", "FAIL"]
    assert "the file's own output" in report.errors
    assert check(cases[3], "--operators", "ops.py", "--reference", "tanh").status == 1


def test_a_case_without_an_exact_answer_is_no_pass_in_any_report(check, tmp_path):
    exp = case("my_exp", [tensor()], [tensor()], case_name="exp")
    half = [tensor("float32", [1], value=2), tensor("int64", [1])]
    cases = [
        exp,
        exp | {"reference": "my_exp"},
        ADD | {"reference": None},
        case("TopK", [tensor("float32", [2], value=[1, 2]), tensor("int64", [1], value=1)], half),
        ADD,
    ]
    report = check(cases, "--operators", "ops.py", "--junit", "r.xml", "--golden", "golden")
    assert (report.status, report.column("RESULT")) == (1, ["UNCHECKED"] * 4 + ["pass"])
    assert report.column("OFF") == ["-"] * 4 + ["0/6"]
    assert "output 1 has no exact answer" in report.text
    assert report.text.endswith("1 of 5 passed, 4 unchecked\n")
    suite = ET.parse(tmp_path / "r.xml").find("testsuite")
    assert (suite.get("errors"), len(suite.findall("testcase/error"))) == ("4", 4)
    assert not list(tmp_path.glob("golden/exp*output*"))
    check(exp, "--operators", "ops.py", "--reference", "Exp").assert_passed(1)


def test_the_padding_of_a_blocked_result_is_no_part_of_it(check):
    five = tensor(
        shape=[1, 1, 1, 2, 16], format="NC1HWC0", ori_format="NHWC", ori_shape=[1, 1, 2, 3]
    )
    cases = [case(op, [five], [five], reference="Exp") for op in ("flat_exp", "my_exp")]
    report = check(cases, "--operators", "ops.py")
    report.assert_passed(2)
    assert report.column("OFF") == ["0/6"] * 2


def test_a_python_operators_mistake_has_its_line(check):
    def line_of(text):
        return OPERATORS[: OPERATORS.index(text)].count("\n") + 1

    report = check(
        [
            case("scaled", [tensor()], [tensor()], attr=[attr("factors", "list_int", [2**13])]),
            case("my_exp", [tensor("int32")], [tensor("int32")]),
            case("broken", [tensor()], [tensor()]),
            case("my_exp", [tensor()], [tensor()], reference="Exp"),
        ],
        *("--operators", "ops.py"),
    )
    assert report.column("RESULT") == ["ERROR", "ERROR", "ERROR", "pass"]
    assert re.search(rf"ops.py:{line_of('x, factor)')}: vmuls: .* split", report.text)
    assert f"ops.py:{line_of('dsl.vexp(x)')}: Exp" in report.text
    assert re.search(rf"AttributeError.*\n.*ops.py\", line {line_of('x.nothing')}", report.text)


def test_a_python_operator_that_never_returns_meets_the_timeout(check):
    report = check(
        case("endless", [tensor()], [tensor()]), "--operators", "ops.py", "--timeout", "2"
    )
    assert (report.column("RESULT"), "--timeout" in report.text) == (["ERROR"], True)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (None, "No such file"),
        ("def f(:\n", "SyntaxError"),
        ("x = 1", "kernel_name"),
        ("exit(3)", "SystemExit"),
    ],
)
def test_a_file_of_operators_that_does_not_load_says_why(check, tmp_path, source, words):
    if source:
        (tmp_path / "bad.py").write_text(source)
    report = check(ADD, "--operators", "bad.py")
    assert (report.status, report.text, words in report.errors) == (1, "", True), report.errors


def test_a_python_without_the_client_is_named(check):
    report = check(ADD, "--operators", "ops.py", "--python", shutil.which("true"))
    assert (report.status, "can import opkiln" in report.errors) == (1, True)


def test_a_plugin_needs_an_exact_answer_and_meets_it(check, binary, tmp_path):
    for name in "add_bfloat16", "row_sum":
        (source,) = (EXAMPLES / "ascendc" / name).glob("*.cpp")
        flags = ["--spec", source.parent / "OP.json", "-o", "plugins"]
        assert Command(binary, tmp_path).run("plugin", "build", source, *flags).returncode == 0
    wide = tensor("bf16", [256])
    add = case("add_custom", [wide, wide], [wide])
    by_rows = {"op": "ReduceSum", "attr": [attr("axes", "list_int", [-1])]}
    rows = case("RowSum", [tensor("float", [5, 77])], [tensor("float", [5])], reference=by_rows)

    unanswered = check(add, "--plugin-dir", "plugins")
    assert "case 1: reference: the plugin AddCustom" in unanswered.errors
    report = check(
        [add, rows, add | {"reference": "Sub"}],
        "--plugin-dir",
        "plugins",
        "--reference",
        "Add",
        "--soc",
        "910B,910",
    )
    assert report.column("RESULT") == ["pass", "ERROR", "pass", "pass", "FAIL", "ERROR"]
    assert re.search(r"on Ascend910:\n.*\.cpp:\d+: .*bfloat16", report.text)


def test_it_checks_on_another_server_with_its_token(check, start_server, tmp_path):
    (tmp_path / "tokens").write_text("alice\n")
    server = start_server("--token-file", tmp_path / "tokens", "--devices", "Ascend310:2,Ascend910")
    flags = ["--target", server.address, "--token-file", "tokens", "--soc", "all"]
    report = check(
        (EXAMPLES / "less.json").read_bytes(), "--operators", EXAMPLES / "less.py", *flags
    )
    report.assert_passed(12)
    with opkiln.connect(server.address, token="alice") as kiln:
        assert kiln.graphs()


def test_junit_traces_and_golden_tensors_hold_what_ran_under_any_name(check, tmp_path):
    hostile = '../<a b="c">&\x1b[2J'
    wrong = case("Neg", [tensor()], [tensor()], reference="Abs", case_name=hostile)
    cases = [ADD, ADD, wrong, case("Neg", [], [tensor()])]
    report = check(cases, "--junit", "r.xml", "--trace", "out/t", "--golden", "out/g")
    assert "\x1b" not in report.text

    suite = ET.parse(tmp_path / "r.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "1"]
    first, _, failed, broken = suite
    assert (
        first.find("properties/property[@name='cycles']").get("value") == report.rows[0]["CYCLES"]
    )
    assert failed.get("name") == hostile.replace("\x1b", "\\x1b")
    assert "are off" in failed.find("failure").get("message")
    assert "missing" in broken.find("error").text

    traces = sorted((tmp_path / "out/t").iterdir())
    assert [path.name for path in traces][1:] == ["add-2.Ascend910B.json", "add.Ascend910B.json"]
    assert all(json.loads(path.read_text())["traceEvents"] for path in traces)
    x, y, z = (
        np.load(tmp_path / f"out/g/add.{name}.npy")
        for name in ("input0", "input1", "Ascend910B.output0")
    )
    np.testing.assert_array_equal(z, x + y)
    assert not np.array_equal(x[0], y)


def test_a_name_in_another_script_keeps_its_column_and_names_its_files(check, tmp_path):
    heading, row = check(ADD | {"case_name": "加法é"}, "--trace", ".").text.splitlines()[:2]
    assert row.index("Add") + 2 == heading.index("OPERATOR")
    assert (tmp_path / "加法é.Ascend910B.json").exists()


@pytest.mark.parametrize(
    ("dtype", "fields", "low", "high", "deviation"),
    [
        ("float32", {}, -1, 1, 3**-0.5),
        ("uint8", {}, 0, 100, 29.2),
        ("bool", {}, 0, 1, 0.5),
        ("int8", {"value_range": [[-1000, -125.5]]}, -128, -126, 0.816),
        ("float32", {"value_range": [4, 10], "data_distribute": ["Normal"]}, 4, 10, 0.987),
        ("float32", {"value_range": [0, 6], "data_distribute": "triangular"}, 0, 6, 1.225),
        ("float32", {"value_range": [0, 10], "data_distribute": "beta"}, 0, 10, 2.236),
        ("float32", {"value_range": [0, 10], "data_distribute": "laplace"}, 0, 10, 1.328),
        ("float32", {"data_distribute": "relu"}, 0, 1, 0.323),
    ],
)
def test_inputs_follow_their_range_and_distribution(  # noqa: PLR0913, PLR0917
    check, tmp_path, dtype, fields, low, high, deviation
):
    check(case("Identity", [tensor(dtype, [50_000], **fields)], [{"type": dtype}]), "--golden", ".")
    x = np.load(tmp_path / "case1.input0.npy").astype(float)
    slack = (high - low) / 100
    assert low <= x.min() <= low + slack
    assert high - slack <= x.max() <= high
    assert x.std() == pytest.approx(deviation, rel=0.02)


def test_inputs_depend_on_the_seed_alone(check, tmp_path):
    def drawn(cases, *flags):
        check(cases, "--golden", ".", *flags)
        return (tmp_path / "add.input0.npy").read_bytes()

    assert drawn(ADD) == drawn([ADD | {"case_name": "other"}, ADD]) != drawn(ADD, "--seed", "1")


def changed(path, value):
    """ADD with another value at this path of keys. None removes it."""
    edited = copy.deepcopy(ADD)
    *parents, last = path
    holder = edited
    for key in parents:
        holder = holder[key]
    holder[last] = value
    return edited


INPUT = ["input_desc", 1]


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["op"], None, "op: it is missing"),
        (["op"], "Sofmax", 'op: unknown operator "Sofmax"; did you mean "Softmax"'),
        (["reference"], "Ad", 'reference: unknown operator "Ad"'),
        (["reference"], {"attr": []}, "reference: op: it is missing"),
        (["output_desc"], [], "output_desc: it is missing"),
        (["inputs"], [], 'unknown key "inputs"'),
        (["calc_expect_func_file"], "a.py:f", 'calc_expect_func_file: there is no file "a.py"'),
        (["calc_expect_func_file"], ":f", "calc_expect_func_file: expected file.py:function"),
        (["calc_expect_func_file"], "ops.py:f", "reference: calc_expect_func_file gives the"),
        (["error_threshold"], [0.1], "error_threshold: expected [error, share]"),
        (["error_threshold"], [0.1, 5], "error_threshold: expected [error, share]"),
        (["attr"], [attr("a", "integer", 1)], 'attr[0]: type: "integer" is none of'),
        (["attr"], [attr("a", "int", 1.5)], "attr[0]: value: "),
        (["attr"], [attr("a", "list_int", 1)], "attr[0]: value: expected a list"),
        (["attr"], [attr("a", "int", 1), attr("A", "int", 1)], 'attr[1]: name: "A" comes twice'),
        (["attr"], [{"name": "a", "type": "int"}], "attr[0]: value: it is missing"),
        (INPUT, "float16[3]", "input_desc[1]: expected an object"),
        ([*INPUT, "type"], "float17", "input_desc[1]: type: "),
        ([*INPUT, "type"], None, "input_desc[1]: type: it is missing"),
        ([*INPUT, "type"], [], "input_desc[1]: type: the list is empty"),
        ([*INPUT, "shape"], None, "input_desc[1]: shape: it is missing"),
        ([*INPUT, "shape"], [1.5], "input_desc[1]: shape: "),
        ([*INPUT, "shape"], [-1], "input_desc[1]: shape: it is dynamic"),
        ([*INPUT, "shape"], [1] * 13, "input_desc[1]: shape: "),
        ([*INPUT, "shape"], [2**40] * 2, "input_desc[1]: shape: "),
        ([*INPUT, "format"], "NCWH", "input_desc[1]: format: "),
        ([*INPUT, "format"], "NC1HWC0", "input_desc[1]: ori_shape: it is missing"),
        ([*INPUT, "value_range"], [2, 1], "input_desc[1]: value_range: expected [low, high]"),
        ([*INPUT, "data_distribute"], "zipf", "input_desc[1]: data_distribute: unknown"),
        ([*INPUT, "value"], [1, 2], "input_desc[1]: value: it is float16[2]"),
        ([*INPUT, "value"], 1e9, "input_desc[1]: value: "),
        ([*INPUT, "value"], "ops.py", 'input_desc[1]: value: "ops.py": float16[3] takes 6 bytes'),
        ([*INPUT, "value"], "gone.npy", "input_desc[1]: value: "),
        (["output_desc", 0, "type"], "real", "output_desc[0]: type: "),
        (
            ["input_desc"],
            [tensor(["i8"] * 2), tensor(["i8"] * 3)],
            "input_desc[1]: type: it lists 3",
        ),
        (["input_desc"], [tensor(["i8"] * 200, [[1]] * 200)], "its lists take the file past"),
    ],
)
def test_a_mistake_is_reported_with_its_case_and_field_before_anything_runs(
    check, path, value, message
):
    report = check([ADD, changed(path, value)])
    assert (report.status, report.text) == (1, "")
    assert f'"cases.json": case 2 ("add"): {message}' in report.errors


@pytest.mark.parametrize(
    ("saved", "words"),
    [(b"", "not JSON"), (b'[{"op": }]', "line 1"), (b"[]", "no case"), (b"7", "case 1")],
)
def test_a_file_without_cases_is_no_success(check, saved, words):
    report = check(saved)
    assert (report.status, words in report.errors) == (1, True), report.errors


def test_wrong_usage_exits_with_2(check):
    assert [check(ADD, *flags).status for flags in (["--soc", "Pentium"], ["more.json"])] == [2, 2]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("NC1HWC0", [2, 2, 3, 4, 16]),
        ("NDC1HWC0", [1, 3, 2, 2, 4, 16]),
        ("FRACTAL_NZ", [3, 2, 1, 16, 16]),
        ("NHWC", [5]),
    ],
)
def test_a_format_needs_no_more_than_its_shape(check, name, shape):
    x = tensor(format=name, shape=shape)
    check([case("Abs", [x], [x], reference="Abs")]).assert_passed(1)


def test_the_right_elements_in_the_wrong_shape_fail(check):
    report = check(
        [case("Identity", [tensor(value=1)], [{"type": "float16"}], reference="Transpose")]
    )
    assert (report.status, report.column("RESULT")) == (1, ["FAIL"])
    assert "float16[3,2]" in report.text
