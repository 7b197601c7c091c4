"""Files that import from te, topi and tbe, as published operators do."""

import importlib.util
import sys

import numpy as np
import pytest

import opkiln
from opkiln import tbe
from tests.e2e.support.asserts import assert_same, fails

X = np.float32([[[0.3, -1.7, 2.2]], [[-0.4, 5.1, -6.9]]])

OLDER = """
from __future__ import absolute_import
import te.lang.cce
from te import tvm
from te.platform.fusion_manager import fusion_manager
from topi import generic
from topi.cce import util

@fusion_manager.register("fraction")
def fraction_compute(x, step, limit, kernel_name="fraction"):
    step = te.lang.cce.broadcast(step, [size.value for size in x.shape], output_dtype=x.dtype)
    steps = te.lang.cce.vdiv(te.lang.cce.round_to(x, limit, -limit), step)
    return te.lang.cce.vsub(steps, te.lang.cce.floor(steps))

@util.check_input_type(dict, dict, dict, float, str)
def fraction(x, step, y, limit, kernel_name="fraction"):
    util.check_kernel_name(kernel_name)
    util.check_shape_rule(x.get("shape"))
    util.check_shape_rule(step.get("shape"), 1, 1, 1)
    util.check_tensor_shape_size(x.get("shape"))
    util.check_dtype_rule(x.get("dtype").lower(), ["float16", "float32"])
    shape, step_shape, _ = util.produce_shapes(util.shape_refine(x["shape"]), step["shape"])
    data = tvm.placeholder(shape, name="x", dtype=x["dtype"])
    steps = tvm.placeholder(step_shape, name="step", dtype=x["dtype"])
    result = fraction_compute(data, steps, limit, kernel_name)
    with tvm.target.cce():
        schedule = generic.auto_schedule(result)
    config = {"name": kernel_name, "tensor_list": [data, steps, result]}
    te.lang.cce.cce_build_code(schedule, config)
"""
NEWER = """
import tbe.dsl as tbe
from tbe import tvm
from tbe.common.register import register_operator
from tbe.common.utils import para_check as pc, shape_util

@register_operator("Total")
@pc.check_op_params(
    pc.DYNAMIC_INPUT, pc.REQUIRED_OUTPUT, pc.OPTION_ATTR_LIST_INT, pc.KERNEL_NAME
)
def total(xs, y, weights=None, kernel_name="total"):
    schedules, tensors = [], []
    for dicts in tbe.classify(xs, "broadcast"):
        with tbe.compute():
            data = [tvm.placeholder(s, y["dtype"]) for s in shape_util.variable_shape(dicts)]
            result = tbe.broadcast(tvm.const(0.0), y["shape"])
            for x, weight in zip(data, weights or [1] * len(data)):
                result = tbe.vaxpy(tbe.broadcast(x, y["shape"]), result, weight)
            tensors.append([*data, result])
        schedules.append(tbe.auto_schedule(result))
    tbe.build(schedules, {"name": kernel_name, "tensor_list": tensors})

@pc.check_op_params(pc.REQUIRED_INPUT, pc.OPTION_INPUT, pc.REQUIRED_OUTPUT, pc.KERNEL_NAME)
def root(x, bias, y, kernel_name="root"):
    assert bias is None
    data = tvm.placeholder(x["shape"], x["dtype"])
    result = tbe.vsqrt(tbe.vabs(data), impl_mode="high_precision")
    tbe.build(tbe.auto_schedule(result), {"tensor_list": [data, result]})
"""
# An operator of one input, whose `formula` follows these imports.
UNARY = """
{imports}

def unary(x, y, kernel_name="unary"):
    import te
    data = te.tvm.placeholder(x["shape"], x["dtype"])
    result = {formula}
    te.lang.cce.build(te.lang.cce.auto_schedule(result), {{"tensor_list": [data, result]}})
"""
HELPER = "from te.lang import cce\ndef scale(x):\n    return cce.vmuls(x, {})\n"


@pytest.fixture
def write(tmp_path):
    def save(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return save


@pytest.fixture
def unary(kiln, write):
    def run(formula, imports="", x=X, name="unary.py"):
        path = write(name, UNARY.format(imports=imports, formula=formula))
        return kiln.run(tbe.operator(tbe.load(path).unary), x)

    return run


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on sys.path, whose modules are forgotten afterwards."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name, module in list(sys.modules.items()):
        if str(folder) in str(vars(module).get("__file__")):
            del sys.modules[name]


@pytest.mark.parametrize("engine", ["jit", "sim"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_older_style_runs_and_converts_floors_integers(kiln, write, dtype, engine):
    fraction = tbe.operator(tbe.load(write("fraction.py", OLDER)).fraction)
    steps = np.clip(dtype(X), -5, 5) / dtype(2)
    got = kiln.run(fraction, dtype(X), dtype([2]), limit=5.0, engine=engine)
    assert_same(got, steps - np.floor(steps))


def test_a_file_with_a_byte_order_mark_and_crlf_gives_the_same(kiln, tmp_path):
    (tmp_path / "my op.py").write_bytes(OLDER.replace("\n", "\r\n").encode("utf-8-sig"))
    fraction = tbe.operator(tbe.load(str(tmp_path / "my op.py")).fraction)
    assert_same(kiln.run(fraction, X, np.float32([1]), limit=9.0), X - np.floor(X))


@pytest.mark.parametrize(
    ("x", "step", "attributes", "words"),
    [
        ("int32[2]", "int32[1]", {}, ["check_dtype_rule", "int32", "float16, float32"]),
        ("float32[2]", "float32[2]", {}, ["check_shape_rule", "[2]", "at most 1 elements"]),
        ("float32[2,0]", "float32[1]", {}, ["check_shape_rule", "at least 1"]),
        ("float32[]", "float32[1]", {}, ["check_shape_rule", "1 to 8 axes"]),
        ("float32[65536,32769]", "float32[1]", {}, ["check_tensor_shape_size", "2147483648"]),
        ("float32[2]", "float32[1]", {"kernel_name": "a-b"}, ["check_kernel_name", "'a-b'"]),
        ("float32[2]", "float32[1]", {"limit": "1"}, ["\"limit\" is '1', but must be float"]),
    ],
)
def test_the_older_checks_refuse(kiln, write, x, step, attributes, words):  # noqa: PLR0913, PLR0917
    fraction = tbe.operator(tbe.load(write("fraction.py", OLDER)).fraction)
    with fails("INVALID_ARGUMENT", "fraction.py:", *words):
        kiln.compile(fraction, x, step, **{"limit": 1.0} | attributes)


def test_the_newer_style_runs_with_dynamic_and_optional_inputs(kiln, write):
    module = tbe.load(write("newer.py", NEWER))
    total, root = tbe.operator(module.total), tbe.operator(module.root)
    row = np.float32([1, 2, 4])
    assert_same(kiln.run(total, X, row, weights=[1, -2]), X - 2 * row)
    assert_same(kiln.run(total, X), X)
    assert_same(kiln.run(root, X), np.sqrt(abs(X)))
    with fails("INVALID_ARGUMENT", "newer.py:", '"weights" is [0.5]', "each item is an int"):
        kiln.run(total, X, weights=[0.5])
    with fails("INVALID_ARGUMENT", "newer.py:", '"x" is None'):
        kiln.run(root, None, X)
    with fails("INVALID_ARGUMENT", "newer.py:", "declares 2 inputs, but the call has 3"):
        kiln.run(root, X, X, X)


@pytest.mark.parametrize(
    ("formula", "want"),
    [
        ("sum(data, axis=[0])", X.sum(0)),
        ("tuple_sum([data, vabs(data)], 0, True)[1]", abs(X).sum(0, keepdims=True)),
        ("reduce_max(data, 2, False, True)", X.max(2)),
        ("vmul(trunc(data), data)", np.float32(np.int32(X)) * X),
        ("vmin(data, floor(data))", np.floor(X)),
        ("vaddrelu(data, data)", np.maximum(X + X, 0)),
        ("vsubrelu(data, round(data))", np.maximum(X - np.round(X), 0)),
        ("vmaddrelu(data, broadcast(0, data.shape), floor(data))", X * np.floor(X)),
        ("clip(data, 1, -2)", np.clip(X, -2, 1)),
        ("cast_to(data, 'int8', f1628IntegerFlag=True)", np.int8(X)),
    ],
)
def test_tbes_own_primitives_match_numpy(unary, formula, want):
    assert_same(unary(formula, "from te.lang.cce import *"), want)


def test_two_floats_are_not_converted_and_neither_are_the_plain_primitives_operands(unary):
    with fails("INVALID_ARGUMENT", "unary.py:7: vadd:", "needs one dtype"):
        unary("vadd(data, cast_to(data, 'float16'))", "from tbe.dsl import *")
    with fails("INVALID_ARGUMENT", "unary.py:7: vadd:", "needs one dtype"):
        unary("vadd(data, floor(data))", "from opkiln.dsl import *")
    assert set(opkiln.dsl.__all__) <= set(tbe.dsl.__all__)


def test_an_operator_can_ask_about_the_soc(kiln, write):
    imports = "from te import platform\nfrom topi.cce import util\nseen = []"
    formula = (
        "seen.extend([platform.cce_conf.get_soc_spec('SHORT_SOC_VERSION'),"
        " util.get_product_version() == util.VERSION_MINI]) or data"
    )
    module = tbe.load(write("soc.py", UNARY.format(imports=imports, formula=formula)))
    for soc in "Ascend310P", "Ascend910B":
        kiln.run(tbe.operator(module.unary), X, soc=soc)
    assert module.seen == ["Ascend310P", True, "Ascend910B", False]
    supports = module.platform.api_check_support
    assert supports("te.lang.cce.vexp", "float32")
    assert supports("tbe.dsl.cast_to", "f322s32")
    assert not supports("te.lang.cce.vexp", "int32")
    assert not supports("te.lang.cce.conv", "float16")
    assert not supports("tik.vadd", "float16")


def test_shapes_and_axes_are_refined_and_checked():
    shapes, checks = tbe.shape_util, tbe.para_check
    assert shapes.shape_refine([1, 1]) == [1]
    assert shapes.shape_refine([2, 1, 3], [1, -1]) == ([2, 3], [1])
    assert shapes.shape_refine([2, 1, 3], 1) == ([1, 2, 3], [0])
    assert (shapes.axis_check(3, -1), shapes.axis_check(3, [2, 0, -1])) == (2, [0, 2])
    assert checks.check_shape_size([2, 3], 6) == 6
    shapes.compare_tensor_dict_key({"shape": (2,)}, {"shape": [2]}, "shape")
    for refused, words in (
        (lambda: shapes.refine_axis(2, [4, 5]), "no axis 2"),
        (lambda: shapes.compare_tensor_dict_key({"x": [1]}, {"x": [2]}, "x"), "[1] and [2]"),
        (lambda: checks.check_shape_size([2, 3], 5), "at most 5 elements"),
        (lambda: checks.check_shape([2, 3], max_dim=2), "each size must be at most 2"),
        (lambda: checks.check_format("NHWC", ["nchw"]), "one of NCHW"),
        (lambda: checks.check_dtype("int8", check_list=["float16"]), "one of float16"),
        (lambda: checks.check_op_params(dict), "such as REQUIRED_INPUT"),
    ):
        with fails("INVALID_ARGUMENT", "test_tbe_load.py:", words):
            refused()


@pytest.mark.parametrize(
    ("imports", "formula", "line"),
    [
        ("from te import tik", "data", "2: opkiln has no te.tik"),
        ("import tbe.tik.common", "data", "2: opkiln has no tbe.tik.common"),
        ("", "te.tvm.compute(data)", "7: opkiln has no te.tvm.compute"),
        ("", "te.lang.cce.vexpp(data)", "7: opkiln has no te.lang.cce.vexpp; did you mean vexp?"),
    ],
)
def test_a_name_that_is_lacking_gets_one_line(unary, imports, formula, line):
    with pytest.raises(opkiln.Error) as caught:
        unary(formula, imports)
    assert caught.value.message.endswith(f"unary.py:{line}")
    assert "\n" not in caught.value.message


def test_an_operator_can_probe_for_a_name(unary):
    imports = "try:\n    from te import tik\nexcept ImportError:\n    tik = None"
    assert_same(unary("tik or getattr(te, 'tik', data)", imports), X)


@pytest.mark.parametrize(
    ("helper", "imports", "call"),
    [
        ("impl/helper.py", "import helper", "helper.scale"),
        ("impl/helper.py", "from . import helper", "helper.scale"),
        ("impl/helper.py", "from .helper import *", "scale"),
        ("impl/helper.py", "import impl.helper", "impl.helper.scale"),
        ("impl/util/common.py", "from impl.util import common", "common.scale"),
        ("impl/util/common.py", "from util.common import scale", "scale"),
        ("impl/util/__init__.py", "import util as u", "u.scale"),
        ("common.py", "from ..common import scale", "scale"),
    ],
)
def test_each_folders_helpers_get_the_stand_ins(unary, write, helper, imports, call):
    for factor in 2, 4:
        write(f"{factor}/{helper}", HELPER.format(factor))
        write(f"{factor}/impl/select.py", "raise SystemExit('an operator, not the library')")
        got = unary(f"{call}(data)", "import select\n" + imports, name=f"{factor}/impl/unary.py")
        assert_same(got, X * factor)
    assert not {"helper", "impl", "util", "te"} & set(sys.modules)


def test_a_module_loads_by_name_with_its_installed_helpers(kiln, write, site):
    write(site / "vendor/__init__.py", "NAME = 'vendor'")
    write(site / "vendor/helper.py", HELPER.format(2))
    write(site / "vendor/indirect.py", "from vendor.helper import scale")
    imports = "import vendor.helper\nfrom vendor.indirect import scale\nname = vendor.NAME"
    formula = "scale(vendor.helper.scale(data))"
    write(site / "vendor/ops/unary.py", UNARY.format(imports=imports, formula=formula))
    module = tbe.load("vendor.ops.unary")
    assert module.name == "vendor"
    assert_same(kiln.run(tbe.operator(module.unary), X), X * 4)
    with pytest.raises(ModuleNotFoundError, match=r"vendor\.gone"):
        tbe.load("vendor.gone")
    with pytest.raises(FileNotFoundError, match=r"gone\.py"):
        tbe.load("gone.py")


def test_a_real_te_is_neither_shadowed_nor_disturbed(unary, write, site):
    assert not any(map(importlib.util.find_spec, ["te", "tbe", "topi"]))
    write(site / "te/__init__.py", "REAL = True")
    write(site / "tbe/__init__.py", "raise SystemExit('it must not be imported')")
    importlib.invalidate_caches()
    real = importlib.import_module("te")
    before = dict(vars(real)), list(sys.meta_path), list(sys.path)
    assert_same(unary("dsl.vabs(data)", "from tbe import dsl"), abs(X))
    assert (vars(real), sys.meta_path, sys.path) == before
    assert importlib.import_module("te") is real


def test_mindspores_registration_needs_no_mindspore_and_the_rest_is_the_installed_ones(
    unary, write, site
):
    imports = (
        "from mindspore.ops.op_info_register import op_info_register, TBERegOp, DataType\n"
        "info = TBERegOp('Abs').input(0, 'x').dtype_format(DataType.F32_5HD).get_op_info()\n"
        "@op_info_register(info)\ndef magnitude(cce, x):\n    return cce.vabs(x)"
    )
    assert_same(unary("magnitude(te.lang.cce, data)", imports), abs(X))
    with fails("UNIMPLEMENTED", "no mindspore.nn, and MindSpore is not installed"):
        unary("data", "import mindspore.nn")
    write(site / "mindspore/__init__.py", "FACTOR = 2")
    importlib.invalidate_caches()
    imports += "\nfrom mindspore import FACTOR"
    assert_same(unary("te.lang.cce.vmuls(data, FACTOR)", imports), X * 2)


def test_a_loaded_file_is_an_ordinary_module(write):
    source = (
        "from __future__ import annotations\nimport dataclasses, pickle, numpy\n"
        "@dataclasses.dataclass\nclass Tile:\n    size: int\n"
        "copy = pickle.loads(pickle.dumps(Tile(3)))\n"
        "if __name__ == '__main__':\n    raise SystemExit"
    )
    module = tbe.load(write("plain.py", source))
    assert (module.copy.size, module.numpy) == (3, np)
