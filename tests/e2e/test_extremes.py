"""Inputs at which the obvious formula goes wrong, on both engines."""

import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.onnx_models import one_node


@pytest.fixture(params=["jit", "sim"])
def run(request, kiln):
    return partial(kiln.run, engine=request.param)


def assert_close(got, want):
    tolerance = 2**-7 if got.dtype.itemsize == 2 else 2**-21
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=tolerance)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "exponents"),
    [
        ("float16", [-14, 0, 13]),
        ("bfloat16", [-126, -80, -41, 0, 41, 70, 125]),
        ("float32", [-149, -80, -41, 0, 41, 70, 125]),
        ("float64", [-1074, -600, 0, 600, 1021]),
    ],
)
def test_no_square_of_a_norm_overflows_or_vanishes(run, dtype, exponents, axis):
    scales = np.ldexp(1.0, exponents)
    x = np.moveaxis(np.outer([3, 0, -4], scales), 0, axis).astype(dtype)
    assert_close(run("ReduceL2", x, axes=[axis], keepdims=0), 5 * scales)
    for p, norm in [(1, 7), (2, 5)]:
        want = np.outer([3 / norm, 0, -4 / norm], np.ones_like(scales))
        assert_close(run("LpNormalization", x, axis=axis, p=p), np.moveaxis(want, 0, axis))


@pytest.mark.parametrize("count", [1, 300])
@pytest.mark.parametrize(("dtype", "top"), [("bfloat16", 124), ("float32", 124), ("float64", 1020)])
def test_no_variance_overflows(run, dtype, top, count):
    rows = np.tile([[-3, 3], [5, 7], [-14, 0]], count)
    scales = np.ldexp(1.0, np.arange(20, top + 1))[:, None, None]
    x = (rows * scales).reshape(-1, 2 * count).astype(dtype)
    want = np.resize([-1, 1], x.shape)
    ones, zeros = np.ones(2 * count, dtype), np.zeros(2 * count, dtype)
    assert_close(run("LayerNormalization", x, ones), want)
    assert_close(run("GroupNormalization", x, ones, zeros, num_groups=1), want)
    assert_close(run("InstanceNormalization", x[:, None], ones[:1], zeros[:1])[:, 0], want)
    assert_close(run("MeanVarianceNormalization", x, axes=[1]), want)
    given = [np.full(len(x), value, dtype) for value in (1, 0, 0, 1)]
    assert_close(run("BatchNormalization", x.T, *given, training_mode=1), want.T)
    by_root = rows / np.sqrt((rows**2).mean(1, keepdims=True))
    assert_close(run("RMSNormalization", x, ones), np.resize(by_root, x.shape))


@pytest.mark.parametrize("stash_type", ["float32", "float64"])
def test_the_statistics_of_the_largest_floats_are_theirs(kiln, stash_type):
    x, ones = np.float32([[3e38, 3e38], [-1e30, 3e30]]), np.ones(2, np.float32)
    y, mean, inverse = kiln.run("LayerNormalization", x, ones, outputs=3, stash_type=stash_type)
    assert_close(y, [[0, 0], [-1, 1]])
    assert_close(mean, [[3e38], [1e30]])
    assert_close(inverse, [[1e-5**-0.5], [0.5e-30]])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_a_logarithm_of_nearly_one_keeps_its_digits(run, dtype):
    x = np.array([[0, -20, -np.inf], [-64, 0, -64], [0, 0, -20]], dtype)
    logs = np.log1p([[np.exp(-20)], [2 * np.exp(-64)], [1 + np.exp(-20)]])
    assert_close(run("LogSoftmax", x), x.astype(float) - logs)
    assert_close(run("ReduceLogSumExp", x, axes=[1]), logs)


def test_so_does_the_loss_of_a_confident_answer(kiln):
    model, feeds = one_node("SoftmaxCrossEntropyLoss", 13, [np.float32([[20, 0]]), np.int64([0])])
    assert_close(kiln.load_onnx(model).run(feeds)[0], np.exp(-20))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("count", [2, 6, 1001])
def test_a_mean_of_64_bit_integers_is_exact(run, dtype, count):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    spans = [(least, most), (least, least + 3), (most - 3, most), (18 * 10**17, 19 * 10**17)]
    rng = np.random.default_rng(count)
    x = np.array([rng.integers(*span, count, dtype, endpoint=True) for span in spans * 8])
    means = [Fraction(sum(row), count) for row in x.tolist()]
    assert run("ReduceMean", x, axes=[1], keepdims=0).tolist() == [*map(math.trunc, means)]
    places = np.zeros((len(x), count - 1), np.int64)
    y = run("ScatterElements", x[:, :1], places, x[:, 1:], axis=1, reduction="mean")
    assert y.ravel().tolist() == [*map(math.floor, means)]


@pytest.mark.parametrize(("dtype", "top"), [("float16", 14), ("float32", 126), ("float64", 1022)])
def test_no_partial_product_overflows_or_vanishes(run, dtype, top):
    large, small = 2.0**top, 2.0**-top
    x = np.array([[large, small] * 100 + [3], [-small] * 100 + [large] * 100 + [-5]], dtype)
    assert run("ReduceProd", x, axes=[1], keepdims=0).tolist() == [3, -5]
    assert run("ReduceProd", x.T, keepdims=0) == -15
    rows = [[large, large, large, 0], [small, small, small, np.inf], [large, large, -large, 1],
            [small, small, small, 1], [small / 4, large, small, 1], [0, np.inf, 1, 1]]  # fmt: skip
    want = np.array([0, np.inf, -np.inf, 0, small / 4, np.nan], dtype)
    assert_same(run("ReduceProd", np.array(rows, dtype), axes=[1], keepdims=0), want)


@pytest.mark.parametrize(
    ("x", "scale"), [([0, 0], 1), ([1e-44, 0], 1), ([-2.55e38, 2.55e38], 2e36)]
)
def test_a_dynamic_scale_is_never_zero_or_infinite(run, x, scale):
    assert_close(run("DynamicQuantizeLinear", np.float32(x))[1], scale)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_running_sum_of_weights_never_falls(run, axis):
    rng = np.random.default_rng(0)
    weights = (rng.random((200, 200)) * rng.integers(2, size=(200, 200))).astype(np.float32)
    steps = np.diff(run("CumSum", weights, axis=axis), axis=axis)
    assert (steps >= 0).all()


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize(("to", "digits"), [("bfloat16", 8), ("float32", 24)])
def test_a_64_bit_integer_beside_a_tie_is_no_tie(run, dtype, to, digits):
    half = 2 ** (62 - digits)
    x = np.array([2**62 + half + offset for offset in (-1, 0, 1)], dtype)
    want = [2**62, 2**62 + 2 * half, 2**62 + 2 * half]
    for sign in [1, -1][: 1 + (dtype == "int64")]:
        got = run("Cast", x if sign > 0 else -x, to=to, round_mode="round")
        assert [int(float(value)) for value in got] == [sign * value for value in want]


def test_a_range_that_leaves_its_dtype_is_refused(run):
    assert run("Range", np.int8(0), limit=200, delta=100).tolist() == [0, 100]
    with fails("INVALID_ARGUMENT", "int8 cannot hold 200"):
        run("Range", np.int8(0), limit=300, delta=100)


def test_pads_that_cancel_beyond_any_size_are_refused(run):
    with fails("INVALID_ARGUMENT", "too wide"):
        run("Pad", np.float32([1]), pads=[2**62, -(2**62) + 5])


def test_swish_without_a_slope_halves(run):
    assert run("Swish", np.float32([-np.inf, 3, np.inf]), alpha=0).tolist() == [
        -np.inf,
        1.5,
        np.inf,
    ]


@pytest.mark.parametrize("op", ["Gather", "GatherND", "ScatterND"])
def test_an_index_is_checked_though_its_slice_is_empty(run, op):
    def call(index):
        updates = [np.ones((1, 0), np.float32)] * (op == "ScatterND")
        return run(op, np.ones((3, 0), np.float32), np.int64([[index]]), *updates)

    assert call(2).size == 0
    with fails("INVALID_ARGUMENT", "index 7"):
        call(7)


@pytest.mark.parametrize("name", ["float8e4m3fn", "FLOAT8E5M2", "float4_e2m1fn", "int4", "string"])
def test_another_dtype_of_onnx_is_unimplemented_by_name_too(run, name):
    with fails("UNIMPLEMENTED", name):
        run("Cast", np.float32([1]), to=name)


@pytest.mark.parametrize("channels", [2, 3])
@pytest.mark.parametrize("original", ["ND", "NCHW"])
def test_one_image_blocked_from_two_formats_equals_itself(kiln, run, channels, original):
    x = np.arange(4 * channels, dtype=np.float32).reshape(1, channels, 2, 2)
    images = [opkiln.Tensor(x, original), opkiln.Tensor(x.transpose(0, 2, 3, 1), "NHWC")]
    first, last = (run("TransData", image, dst_format="NC1HWC0") for image in images)
    for a, b in [(first, last), (last, first)]:
        gap = run("Sub", a, b)
        assert (gap.ori_shape, gap.data.any()) == (a.ori_shape, False)
        assert "TransData" not in kiln.explain("Sub", a, b)
        assert not run("Less", a, b).data.any()
