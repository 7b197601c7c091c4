"""Inputs at which the obvious formula goes wrong, on both engines."""

from functools import partial

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import fails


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


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_float64_stash_type_holds_what_float32_cannot(run, dtype):
    x = np.array([[-3e38, 3e38]], dtype)
    ones, zeros = np.ones(2, dtype), np.zeros(2, dtype)
    assert_close(run("LayerNormalization", x, ones, stash_type="float64"), [[-1, 1]])
    assert_close(run("RMSNormalization", x, ones, stash_type="float64"), [[-1, 1]])
    y = run("GroupNormalization", x, ones, zeros, num_groups=1, stash_type="float64")
    assert (y.dtype, y.tolist()) == (x.dtype, [[-1, 1]])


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
