"""Operators in TBE's own form, and the worked example."""

import numpy as np
import pytest

import opkiln
from examples.less import DTYPES, less
from opkiln import tbe
from opkiln.tbe import dsl, para_check, shape_util, tvm
from tests.e2e.support.asserts import assert_same, fails

SOCS = ["Ascend310", "Ascend310B", "Ascend310P", "Ascend910", "Ascend910B"]
ENGINES = ["jit", "sim"]
# Two shapes, what they broadcast to, and both refined.
SHAPES = [
    ([2, 3, 4], [2, 3, 4], [2, 3, 4], [24], [24]),
    ([2, 3, 4, 5], [4, 5], [2, 3, 4, 5], [6, 20], [1, 20]),
    ([2, 1, 64], [2, 128, 64], [2, 128, 64], [2, 1, 64], [2, 128, 64]),
    ([4, 3, 1, 5], [1, 1, 2, 1], [4, 3, 2, 5], [12, 1, 5], [1, 2, 1]),
    ([1, 1], [], [1, 1], [1], [1]),
    ([], [], [], [1], [1]),
    ([3, 0], [1], [3, 0], [0], [1]),
]
LESS = tbe.operator(less)
X = np.float32([[1, -2, 3], [-4, 5, -6]])


def built(result, *placeholders, **config):
    results = result if isinstance(result, list) else [result]
    tbe.cce_build_code(
        tbe.auto_schedule(result), {"tensor_list": [*placeholders, *results]} | config
    )


def flat(x, name="x"):
    return tvm.placeholder([np.prod(x["shape"], dtype=int)], dtype=x["dtype"], name=name)


@pytest.mark.parametrize(("a", "b", "result", "refined_a", "refined_b"), SHAPES)
def test_shapes_broadcast_and_refine(a, b, result, refined_a, refined_b):
    padded_a, padded_b, shape = shape_util.broadcast_shapes(tuple(a), b)
    assert (shape, padded_b) == (result, [1] * (len(result) - len(b)) + b)
    assert shape_util.refine_shapes_for_broadcast(padded_a, padded_b) == (refined_a, refined_b)
    assert shape_util.refine_shapes_for_broadcast(b, a) == (refined_b, refined_a)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_less_is_right_for_every_dtype_broadcast_and_soc(kiln, dtype, soc, engine):
    random = np.random.default_rng(1)
    low, high = (0, 256) if dtype == "uint8" else (-128, 128)
    for a, b, *_ in SHAPES:
        x, y = (np.asarray(random.integers(low, high, shape), dtype) for shape in (a, b))
        assert_same(kiln.run(LESS, x, y, soc=soc, engine=engine), np.uint8(x < y))
    x = np.array([1, 2, 3, 4, 5], dtype)
    assert kiln.run(LESS, x, x[::-1], soc=soc, engine=engine).tolist() == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("engine", ENGINES)
def test_less_has_the_recipes_quirks_and_no_others(kiln, engine):
    def answers(x, y):
        return [kiln.run(LESS, x, y, soc=soc, engine=engine) for soc in ("Ascend910", "Ascend910B")]

    assert answers(np.float16(0), np.float16(2**-24)) == [1, 1]
    assert answers(np.float16(-65504), np.float16(65504)) == [1, 1]
    assert answers(np.float32(0), np.float32(2**-126)) == [1, 1]
    assert answers(np.float32(0), np.float32(2**-127)) == [0, 0]
    assert answers(np.int32(16777216), np.int32(16777217)) == [0, 1]
    assert answers(np.int32(-(2**31)), np.int32(1)) == [1, 0]


def test_less_is_one_kernel_with_no_intermediate(client, wait):
    compiled = wait(client.compile(LESS, "int8[40,30,1,50]", "int8[1,1,20,1]", soc="Ascend910"))
    assert compiled.memory_bytes - (60_000 + 20 + 1_200_000) < 64


@pytest.mark.parametrize(
    ("x", "y", "words"),
    [
        ("float64[2]", "float64[2]", ["check_dtype", '"input_x"', "float64", "float16, float32"]),
        ("int8[2]", "uint8[2]", ["check_dtype", '"input_y"']),
        ("int8[2]", f"int8[{'1,' * 12}2]", ["check_shape", '"input_y"', "at most 12"]),
        ("int8[4,3]", "int8[2,1]", ['"input_x"', '"input_y"', "axis 0 is 4 against 2"]),
    ],
)
def test_less_checks_its_arguments_by_name(kiln, x, y, words):
    with fails("INVALID_ARGUMENT", "less.py:", *words):
        kiln.compile(LESS, x, y)


def test_the_checks_and_shapes_need_no_server():
    para_check.check_dtype("FLOAT16", ("fp16", "int8", "uint1"), param_name="x")
    assert tbe.tbe is tbe
    para_check.check_shape((np.int64(2), 0))
    assert shape_util.scalar2tensor_one(()) == [1]
    assert shape_util.shape_to_list((np.int64(2), 3)) == [2, 3]
    for shape in [2, -1], [1.5], None:
        with fails("INVALID_ARGUMENT", "test_tbe.py:", '"bias"'):
            para_check.check_shape(shape, param_name="bias")
    with fails("INVALID_ARGUMENT", '"x"', "1 to 2 axes"):
        para_check.check_shape([], min_rank=1, max_rank=2, param_name="x")
    with fails("INVALID_ARGUMENT", '"x"', "real"):
        para_check.check_dtype("real", ["int8"], param_name="x")
    with fails("INVALID_ARGUMENT", "less.py:", "tbe.operator"):
        less(*[{"shape": [2], "dtype": "int8"}] * 3)


def test_the_function_gets_dicts_then_attributes_then_its_kernel_name(client, wait, capsys):
    def moments(x, absent, total, peak, axis, *, kernel_name="unused"):  # noqa: PLR0913
        assert x == {
            "shape": (2, 3),
            "dtype": "float32",
            "format": "ND",
            "ori_shape": (2, 3),
            "ori_format": "ND",
        }
        assert (absent, total["dtype"], peak["format"], kernel_name) == (None, "float32", "ND", "m")
        data = tvm.placeholder(x["shape"], name="data", dtype=x["dtype"])
        built([tbe.reduce_sum(data, axis), dsl.reduce_max(data, axis)], data, print_ir=True)

    total, peak = wait(client.run(tbe.operator(moments), X, None, axis=1, kernel_name="m"))
    assert (total.tolist(), peak.tolist()) == ([2, -5], [3, 5])
    assert "= ReduceSum(" in capsys.readouterr().out
    with fails("INVALID_ARGUMENT", "test_tbe.py:", "axis", "attribute missing"):
        wait(client.run(tbe.operator(lambda x, _y, axis: axis and built(z := flat(x), z)), X))


def test_placeholders_follow_tensor_list_and_the_result_gets_the_callers_shape(kiln):
    def biased(x, bias, _y, kernel_name):
        assert kernel_name == "biased"
        offsets = tvm.placeholder([1, 3, 1], dtype=bias["dtype"], name="bias")
        data = tvm.placeholder([1, 3, 8], dtype=x["dtype"], name="x")
        built(dsl.vsub(data, dsl.broadcast(offsets, data.shape)), data, offsets)

    x = np.arange(24, dtype=np.int32).reshape(1, 3, 2, 4)
    bias = np.int32([1, 2, 3])
    assert_same(kiln.run(tbe.operator(biased), x, bias), x - bias[:, None, None])


def test_a_blocked_tensor_is_seen_as_it_is_stored_and_the_result_has_its_format(kiln):
    def doubled(x, y, kernel_name="doubled"):  # noqa: ARG001
        assert (x["shape"], x["ori_shape"]) == ((1, 1, 2, 4, 16), (1, 2, 4, 3))
        assert (x["format"], x["ori_format"], y["format"]) == ("NC1HWC0", "NHWC", "NC1HWC0")
        data = flat(x)
        built(dsl.vadd(data, data), data)

    image = opkiln.Tensor(np.arange(24, dtype=np.float16).reshape(1, 2, 4, 3), "NHWC")
    five = kiln.run("TransData", image, dst_format="NC1HWC0")
    assert_same(kiln.run(tbe.operator(doubled), five), kiln.run("Add", five, five))
    with kiln.upload(five) as handle, fails("UNIMPLEMENTED", "input 0", "NC1HWC0"):
        kiln.run(tbe.operator(doubled), handle)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda x: dsl.vabs(flat(x)), ["without calling build"]),
        (lambda x: built(dsl.vabs(flat(x))), ["tensor_list has 1 tensors"]),
        (lambda x: built(dsl.vabs(flat(x, "lost")), flat(x)), ['"lost"', "tensor_list"]),
        (lambda x: built(z := dsl.vabs(flat(x)), z), ["entry 0", "no new placeholder"]),
        (lambda _: built(p := tvm.placeholder([5], name="p"), p), ['"p" is float32[5]', "[2,3]"]),
        (lambda _: built(p := tvm.placeholder([6], "int32"), p), ["int32[6]", "float32[2,3]"]),
        (lambda x: tbe.build(flat(x), {}), ["auto_schedule"]),
        (lambda x: tbe.build(tbe.auto_schedule(flat(x)), {}), ['no "tensor_list"']),
        (
            lambda x: tbe.build(tbe.auto_schedule(p := flat(x)), {"tensor_list": [p, dsl.vabs(p)]}),
            ["auto_schedule was not given"],
        ),
        (lambda x: [built(p := flat(x), p), built(p, p)], ["built already"]),
        (lambda _: tbe.get_soc_spec("COLOUR"), ["'COLOUR'", "SOC_VERSION"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_mistake_in_building_is_reported_with_its_line(kiln, body, words):
    with fails("INVALID_ARGUMENT", "test_tbe.py:", *words):
        kiln.run(tbe.operator(lambda x, _y: body(x)), X)
