"""`opkiln check` with a calc_expect_func_file, and with operators that import from te."""

import json
import sys

import numpy as np
import pytest

from tests.cli.command import Command
from tests.e2e.test_check import EXAMPLES, Report, attr, case, tensor
from tests.python.test_tbe_load import OLDER

ADD = "def add(x, y, z):\n    return [x['value'] + y['value']]\n"
BLOCKED = tensor(
    shape=[1, 1, 2, 2, 16], format="NC1HWC0", ori_format="NCHW", ori_shape=[1, 3, 2, 2]
)


def add(function="golden.py:add", dtype="float16", shape=(2, 3)):
    x = tensor(dtype, shape)
    return case("Add", [x, x], [x], calc_expect_func_file=function)


@pytest.fixture
def check(binary, tmp_path):
    """The case file and golden.py are in a folder below the working one."""
    folder = tmp_path / "my cases"
    folder.mkdir()

    def run(source, cases, *flags):
        saved = source if isinstance(source, bytes) else source.encode()
        (folder / "golden.py").write_bytes(saved)
        (folder / "cases.json").write_text(json.dumps(cases))
        arguments = ["check", "my cases/cases.json", "--python", sys.executable, *flags]
        return Report(Command(binary, tmp_path).run(*arguments))

    return run


def test_the_function_judges_every_soc_runs_once_and_prints_aside(check, tmp_path):
    source = ADD + "def sub(x, y, z):\n    print('called')\n    return [x['value'] - y['value']]"
    flags = ["--soc", "310,910", "--reference", "Sub", "--golden", "."]
    report = check(source, [add(), add("golden.py:sub")], *flags)
    assert report.column("RESULT") == ["pass", "pass", "FAIL", "FAIL"]
    assert (report.errors.count("called"), "called" in report.text) == (1, False)
    x, y, z = (
        np.load(tmp_path / f"case2.{n}.npy") for n in ("input0", "input1", "Ascend310.output0")
    )
    np.testing.assert_array_equal(z, x - y)


def test_a_path_may_be_written_in_many_ways(check, tmp_path):
    (tmp_path / "my cases/a b").mkdir()
    (tmp_path / "my cases/a b/c:d.py").write_text("from e import add")
    (tmp_path / "my cases/a b/e.py").write_text(ADD.replace("add", "plus") + "add = plus")
    paths = ["golden.py", "golden.py:", " ./golden.py : add ", "a b/c:d.py", "a b/c:d.py:add"]
    paths += [r".\a b\e.py:plus", r"D:\work\a b\e.py", f"{tmp_path}/my cases/golden.py:add"]
    saved = ADD.replace("\n", "\r\n").encode("utf-8-sig")
    check(saved, [add(path) for path in paths]).assert_passed(len(paths))
    assert check(ADD, add("")).column("RESULT") == ["UNCHECKED"]


@pytest.mark.parametrize("name", ["calc_expect_func", "Add", "golden"])
def test_without_a_name_the_usual_function_is_taken(check, name):
    source = "def other():\n    pass\n" + ADD.replace("add", name)
    check(source, add("golden.py")).assert_passed(1)


@pytest.mark.parametrize(
    ("source", "function", "words"),
    [
        (ADD, "gone.py:add", 'there is no file "my cases/gone.py"'),
        (ADD, "golden.py:sum", 'my cases/golden.py has no function "sum"; it has add'),
        ("def f(): ...\ndef g(): ...", "golden.py", "name after a colon; it has f, g"),
        ("\ndef add(:", "golden.py:add", 'golden.py", line 2'),
        ("import no_such_module", "golden.py:add", "No module named 'no_such_module'"),
    ],
)
def test_a_function_that_cannot_be_had_stops_the_run_early(check, source, function, words):
    report = check(source, add(function))
    assert (report.status, report.text) == (1, "")
    assert "case 1: calc_expect_func_file: " in report.errors
    assert words in report.errors


def test_a_result_may_take_many_forms(check):
    forms = ["z", "(z,)", "[z.tolist()]", "[z.ravel()]", "[z[None]]", "[np.asfortranarray(z)]"]
    forms += ["[z.astype('>f4')]", "[z.astype(np.longdouble)]", "[z.astype(np.int64)]"]
    source = "import numpy as np\n" + "".join(
        f"def f{i}(x, y, _):\n    z = x['value']\n    z += y['value']\n    return {form}\n"
        for i, form in enumerate(forms)
    )
    x = tensor("float32", value=[1, 2, 3, 4, 5, 6])
    cases = [add(f"golden.py:f{i}", "float32") | {"input_desc": [x, x]} for i in range(len(forms))]
    check(source, cases).assert_passed(len(forms))


def test_each_mistake_of_a_function_has_its_line_and_leaves_the_other_cases_running(check):
    mistakes = {
        "return 1 / 0": "ZeroDivisionError",
        "raise SystemExit(3)": "SystemExit: 3",
        "pass": "it returned None",
        "return [x['value']] * 2": "it returned 2 arrays, but output_desc has 1",
        "return [x['value'].T]": "its result 0 has the shape [3, 2], but the case has [2, 3]",
        "return [x['value'] * 1j]": "its result 0 has the dtype complex128, but the case has int32",
        "return [x['value'] * 0 + .5]": "is float64 and has 0.5, which int32 cannot hold",
        "return [x]": "its result 0 is dict, but must be an array",
        "return [[[1], [2, 3]]]": "its result 0 is no array",
    }
    source = "".join(f"def f{i}(x, y, z): {body}\n" for i, body in enumerate(mistakes))
    source += "def few(x, y): pass\n" + ADD
    names = [f"f{i}" for i in range(len(mistakes))] + ["few", "add"]
    report = check(source, [add(f"golden.py:{name}", "int32") for name in names])
    assert report.column("RESULT") == ["ERROR"] * (len(names) - 1) + ["pass"]
    causes = report.text.split(" on Ascend910B:\n")[1:]
    for line, words in enumerate([*mistakes.values(), "it must take 3 dicts"], 1):
        cause = causes[line - 1]
        assert words in cause
        assert f"golden.py:{line}:" in cause or f'golden.py", line {line}' in cause


def test_a_function_that_hangs_or_ends_python_leaves_the_other_cases_running(check):
    source = ADD + "import os, time\ndef hang(*_): time.sleep(99)\ndef die(*_): os._exit(1)"
    cases = [add(f"golden.py:{name}") for name in ("hang", "die", "add")]
    report = check(source, cases, "--timeout", "3")
    assert report.column("RESULT") == ["ERROR", "ERROR", "pass"]
    assert "golden.py:hang: Python ran it for longer than --timeout" in report.text
    assert "golden.py:die: the Python process has stopped" in report.text


@pytest.mark.parametrize(
    "parameters",
    [
        "keep_dims, axes",
        "axes, keep_dims=True",
        "a, keep_dims, kernel_name",
        "*a, keep_dims",
        "**k",
    ],
)
def test_attributes_come_by_name_or_else_in_order(check, parameters):
    source = f"""
def total(x, y, {parameters}):
    given = locals()
    given |= given.get("k", {{}})
    assert given.get("keep_dims", given.get("keepdims")) is False
    assert given.get("axes", given.get("a")) in ([1], ([1],))
    return [x["value"].sum(1)]
"""
    attributes = [attr("axes", "list_int", [1]), attr("keepdims", "bool", False)]
    total = case("ReduceSum", [tensor()], [tensor(shape=[2])], attr=attributes)
    check(source, total | {"calc_expect_func_file": "golden.py"}).assert_passed(1)


def test_the_dicts_describe_omitted_scalar_empty_and_unshaped_tensors(check):
    source = """
import numpy as np
def clip(x, low, high, y):
    assert low is None and high["shape"] == high["value"].shape == ()
    assert x["shape"] == x["value"].shape and x["dtype"] == x["value"].dtype.name == y["dtype"]
    assert y["shape"] is None
    return [np.minimum(x["value"], high["value"])]
def top(x, k, values, indices):
    assert (indices["dtype"], indices["shape"], indices["value"].shape) == ("int64", (2, 1), (2, 1))
    return x["value"].max(1), x["value"].argmax(1)
"""
    cases = [
        case(
            "Clip",
            [tensor(dtype, shape), {"type": "UNDEFINED"}, tensor(dtype, [])],
            [{"type": dtype}],
        )
        | {"calc_expect_func_file": "golden.py:clip"}
        for dtype, shape in [("bfloat16", [2, 3]), ("int8", []), ("float32", [0, 2])]
    ]
    outputs = [tensor(shape=[2, 1]), tensor("int64", [2, 1])]
    inputs = [tensor(), tensor("int64", [1], value=1)]
    cases.append(case("TopK", inputs, outputs, calc_expect_func_file="golden.py:top"))
    check(source, cases).assert_passed(4)


def test_a_blocked_answer_is_stored_or_original(check):
    source = """
def stored(x, y):
    assert (x["format"], x["ori_shape"], x["value"].shape) == ("NC1HWC0", (1, 3, 2, 2), x["shape"])
    return [abs(x["value"]).astype("float64")]
def original(x, y):
    return [abs(x["value"])[:, 0, :, :, :3].transpose(0, 3, 1, 2)]
def wrong(x, y):
    return [abs(x["value"])[:, 0, :, :, :3].reshape(y["ori_shape"])]
"""
    cases = [
        case("Abs", [x], [x], calc_expect_func_file=f"golden.py:{name}")
        for x in (BLOCKED, BLOCKED | {"type": "int8", "shape": [1, 1, 2, 2, 32]})
        for name in ("stored", "original", "wrong")
    ]
    assert check(source, cases).column("RESULT") == ["pass", "pass", "FAIL"] * 2


@pytest.mark.parametrize("ori_format", ["NCHW", "NHWC", "ND"])
@pytest.mark.parametrize("shape", [[20], [1, 2, 1, 1, 16]])
def test_a_blocked_vector_keeps_its_one_original_axis(check, shape, ori_format):
    source = """
def negate(x, y):
    assert (x["shape"], x["ori_shape"]) == ((1, 2, 1, 1, 16), (20,))
    return [-x["value"].ravel()[:20]]
"""
    x = tensor(shape=shape, format="NC1HWC0", ori_format=ori_format, ori_shape=[20])
    report = check(source, case("Neg", [x], [x], calc_expect_func_file="golden.py"))
    assert (report.column("RESULT"), report.column("OFF")) == (["pass"], ["0/20"]), report.errors


def test_a_large_tensor_passes_whole(check):
    report = check(ADD, add(dtype="float32", shape=[2048, 2049]))
    assert (report.column("RESULT"), report.column("OFF")) == (["pass"], [f"0/{2048 * 2049}"])


def test_a_plugin_meets_it(check, binary, tmp_path):
    folder = EXAMPLES / "ascendc/add_bfloat16"
    flags = ["--spec", folder / "OP.json", "-o", "plugins"]
    Command(binary, tmp_path).output("plugin", "build", folder / "add_custom.cpp", *flags)
    custom = add(dtype="bf16", shape=[256]) | {"op": "AddCustom", "error_threshold": [0, 0]}
    check(ADD, custom, "--plugin-dir", "plugins").assert_passed(1)


def test_an_operator_that_imports_te_meets_a_function_in_its_own_file(check):
    source = (
        OLDER
        + """
import numpy as np
print("loaded")
def calc_expect_func(x, step, y, limit):
    assert step["format"] == "NCHW"
    return [np.clip(x["value"], -limit, limit) / step["value"] % 1]
"""
    )
    x, step = tensor("float32", [2, 1, 3]), tensor("float32", [1], value=0.25, format="NCHW")
    fraction = case("Fraction", [x, step], [x], attr=[attr("bound", "float", 0.6)])
    fraction["calc_expect_func_file"] = "golden.py"
    report = check(source, fraction, "--operators", "my cases/golden.py", "--soc", "all")
    report.assert_passed(5)
    assert report.errors.count("loaded") == 1


def test_a_name_that_is_lacking_gets_one_line(check):
    report = check("from te import tik", add(""), "--operators", "my cases/golden.py")
    (line,) = report.errors.splitlines()
    assert line.endswith(": my cases/golden.py:1: opkiln has no te.tik")
