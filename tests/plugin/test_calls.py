"""Each call of kernel_operator.h, against NumPy."""

import operator
from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.e2e.support.asserts import assert_same, fails
from tests.plugin.support import enumerators

CALLS = enumerators("calls.cpp")
TYPES = [np.float16, np.float32, bfloat16, np.int8, np.uint8, np.int16, np.int32, np.int64]
MODES = ["NONE", "RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD"]
BYTES = 4096
COUNT = 301

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run_call(kiln, name, a, b=None, to=None, **attributes):
    """All of the result's buffer. What the call does not write is 0."""
    raw = [
        np.frombuffer(x.tobytes().ljust(BYTES, b"\0"), np.uint8) for x in (a, a if b is None else b)
    ]
    to = to or a.dtype.type
    types = {"from": TYPES.index(a.dtype.type), "to": TYPES.index(to), "count": a.size}
    return kiln.run("Calls", *raw, call=CALLS[name], **types | attributes).view(to)


@pytest.fixture
def call(kiln):
    return partial(run_call, kiln)


def assert_starts_with(got, want):
    want = np.asarray(want).reshape(-1)
    assert_same(got[: want.size], want.astype(got.dtype))
    assert not got[want.size :].view(np.uint8).any()


def draw(dtype, seed=0, count=COUNT):
    random = np.random.default_rng(seed)
    if np.issubdtype(dtype, np.integer):
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype)
    values = (3 * random.standard_normal(count)).astype(dtype)
    values[4 * seed : 4 * seed + 3] = [np.nan, np.inf, -np.inf]
    return values


def whole(count, dtype=np.float32):
    return np.random.default_rng(0).integers(-9, 9, count).astype(dtype)


BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int16, np.int32])
def test_arithmetic_is_numpys(call, dtype):
    a, b = draw(dtype), draw(dtype, seed=1)
    for name, function in BINARY.items():
        assert_starts_with(call(name, a, b), function(a, b))
        if name != "Sub":
            assert_starts_with(call(name + "s", a, scalar=3), function(a, dtype(3)))
    assert_starts_with(call("Relu", a), np.maximum(a, dtype(0)))
    assert_starts_with(call("Duplicate", a, scalar=-7), np.full(COUNT, -7))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_float_functions_are_numpys(call, dtype):
    a, b = draw(dtype), draw(dtype, seed=1)
    assert_starts_with(call("Div", a, b), a / b)
    for name, function in {"Abs": np.abs, "Sqrt": np.sqrt, "Reciprocal": np.reciprocal}.items():
        assert_starts_with(call(name, a), function(a))
    for name, function in {"Exp": np.exp, "Ln": np.log, "Rsqrt": lambda x: 1 / np.sqrt(x)}.items():
        want = function(a.astype(np.float64)).astype(dtype)
        ulps = 1 if dtype == np.float16 else 4
        np.testing.assert_allclose(call(name, a)[:COUNT], want, rtol=ulps * np.finfo(dtype).eps)


def test_functions_have_the_bits_of_the_built_in_operators(kiln, call):
    a = draw(np.float32)
    assert_starts_with(call("Exp", a), kiln.run("Exp", a))
    assert_starts_with(call("ReduceSum", a[3:]), kiln.run("ReduceSum", a[3:]))


def test_bitwise_calls_are_numpys(call):
    a, b = draw(np.int16), draw(np.int16, seed=1)
    assert_starts_with(call("And", a, b), a & b)
    assert_starts_with(call("Or", a, b), a | b)
    assert_starts_with(call("Not", a), ~a)


@pytest.mark.parametrize(
    ("name", "dtype", "soc"),
    [
        ("Add", np.int16, "Ascend910"),
        ("Add", np.int8, "Ascend910B"),
        ("Add", np.int64, "Ascend910B"),
        ("Adds", np.int32, "Ascend910"),
        ("Div", np.int32, "Ascend910B"),
        ("Abs", np.int16, "Ascend910B"),
        ("Ln", np.float32, "Ascend310"),
        ("Compare", np.float32, "Ascend310"),
        ("ReduceSum", bfloat16, "Ascend910B"),
    ],
)
def test_a_soc_refuses_the_dtypes_that_its_table_lacks(call, name, dtype, soc):
    with fails("FAILED_PRECONDITION", f"{name} does not take {np.dtype(dtype).name} on {soc};"):
        call(name, whole(8, dtype), soc=soc)


HALVES = np.float32([-2.5, -1.5, -0.7, 0.5, 1.5, 2.2, 2.5, 4])
WHOLES = {
    "NONE": [-2, -2, -1, 0, 2, 2, 2, 4],
    "RINT": [-2, -2, -1, 0, 2, 2, 2, 4],
    "FLOOR": [-3, -2, -1, 0, 1, 2, 2, 4],
    "CEIL": [-2, -1, -0.0, 1, 2, 3, 3, 4],
    "ROUND": [-3, -2, -1, 1, 2, 2, 3, 4],
    "TRUNC": [-2, -1, -0.0, 0, 1, 2, 2, 4],
    "ODD": [-3, -1, -1, 1, 1, 3, 3, 4],
}


@pytest.mark.parametrize("mode", MODES)
def test_cast_rounds_in_each_mode(call, mode):
    cast = partial(call, "Cast", mode=MODES.index(mode))
    assert_starts_with(cast(HALVES, to=np.int32), WHOLES[mode])
    assert_starts_with(cast(HALVES.astype(np.float16), to=np.int8), WHOLES[mode])
    large = np.float32([1e30, np.nan, -np.inf])
    rounded = HALVES if mode == "NONE" else WHOLES[mode]
    assert_starts_with(cast(np.concatenate([HALVES, large])), np.concatenate([rounded, large]))
    # From 128 to 256, bfloat16 holds just the whole numbers.
    shift = np.copysign(np.float32(128), HALVES)
    assert_starts_with(cast(HALVES + shift, to=bfloat16), WHOLES[mode] + shift)


def test_casts_to_integers_saturate(call):
    assert_starts_with(call("Cast", np.float16([300, -300, np.nan]), to=np.uint8), [255, 0, 0])
    assert_starts_with(call("Cast", np.int32([70000, -70000, 5]), to=np.int16), [32767, -32768, 5])
    assert_starts_with(call("Cast", np.int64([1 << 40, -3]), to=np.int32), [(1 << 31) - 1, -3])


@pytest.mark.parametrize(("mode", "name"), list(enumerate(["lt", "gt", "eq", "le", "ge", "ne"])))
def test_compare_gives_a_bit_for_each_element(call, mode, name):
    a, b = np.rint(draw(np.float16)), np.rint(draw(np.float16, seed=1))
    for other, got in [
        (b, call("Compare", a, b, to=np.uint8, mode=mode)),
        (2, call("CompareScalar", a, to=np.uint8, mode=mode, scalar=2)),
    ]:
        assert_starts_with(got, np.packbits(getattr(operator, name)(a, other), bitorder="little"))


def test_select_follows_the_bits_in_each_mode(call):
    a, b = draw(np.float32), draw(np.float32, seed=1)
    assert_starts_with(call("Select", a, b, mode=2), np.where(a < b, a, b))
    assert_starts_with(call("Select", a, b, mode=0), np.where(np.resize((a < b)[:64], COUNT), a, b))
    assert_starts_with(call("SelectScalar", a, b, scalar=9), np.where(a < b, a, 9))


def test_select_may_mask_off_a_tail_that_nothing_wrote(call):
    a = np.float32([5, 6, 7, 8, 9])
    assert_starts_with(call("MaskedTail", a, mode=0b11101), [5, 2, 7, 8, 9, 2, 2, 2])
    with fails("FAILED_PRECONDITION", "Select reads uninitialised"):
        call("MaskedTail", a, mode=0b111111)


@pytest.mark.parametrize(("dtype", "index"), [(np.float16, np.uint16), (np.float32, np.uint32)])
def test_reductions_give_a_value_and_its_first_index(call, dtype, index):
    a = whole(COUNT, dtype)
    assert_starts_with(call("ReduceSum", a), a.sum(dtype=np.float64))
    for name, place in [("ReduceMax", a.argmax()), ("ReduceMin", a.argmin())]:
        assert_starts_with(call(name, a), [a[place], index(place).view(dtype)])


def test_calls_by_repeats_follow_their_masks_and_strides(call):
    a, b = np.arange(512, dtype=np.float32), whole(512)
    blocks = a.reshape(4, 8, 2, 8)[:3, :3, 0].reshape(3, 24)
    assert_starts_with(call("StridedSub", a, b), np.where(np.arange(24) < 20, blocks - b[:24], 0))
    picked = np.arange(128) % 64 % 3 == 0
    assert_starts_with(call("MaskedMuls", a, scalar=2), np.where(picked, 2 * a[:128], 0))
    halves = a.astype(np.float16)
    assert_starts_with(call("StridedCast", halves, to=np.float32), a.reshape(4, 128)[:3, :64])


def test_reductions_by_repeats_follow_their_masks_and_strides(call):
    a = whole(256)
    assert_starts_with(call("MaskedReduceSum", a), a.reshape(16, 16)[:4, :10].sum())
    sums = a.reshape(4, 64)[:, :50].sum(1)
    assert_starts_with(call("WholeReduceSum", a), np.stack([sums, np.zeros(4)], 1))
    assert_starts_with(call("BlockReduceMax", a), a.reshape(32, 8).max(1))
    assert_starts_with(call("PairReduceSum", a), a.reshape(128, 2).sum(1))


def test_copies_follow_their_bursts_and_padding(call):
    a = np.arange(1, 129, dtype=np.float32)
    blocks = a.reshape(16, 8)
    want = np.concatenate([blocks[[0, 1, 3]], np.zeros((1, 8)), blocks[[4, 6, 7]]])
    assert_starts_with(call("Bursts", a), want)
    want = [[-1, -1, 2, 3, 4, -1, -1, -1], [0] * 8, [-1, -1, 7, 8, 9, -1, -1, -1]]
    assert_starts_with(call("PaddedBursts", a, scalar=-1), want)
    assert_starts_with(call("Elements", a[:5]), [5, 4, 3, 2, 1, 1])


def test_computing_past_a_ragged_tail_is_no_mistake_while_nothing_uses_it(call):
    a = np.arange(1, 14, dtype=np.float32)
    assert_starts_with(call("PastTheTail", a, scalar=2), 2 * a)


@pytest.mark.parametrize(
    ("soc", "fold"), [("Ascend910B", np.sum), ("Ascend310", np.max), ("Ascend310B", np.min)]
)
def test_the_idioms_of_real_kernels_work_unchanged(kiln, capsys, soc, fold):
    x, start = whole((5, 16)), np.arange(-8, 8, dtype=np.float32)
    total, facts = kiln.run("Idioms", x, start, gain=1.5, soc=soc)
    assert_same(total, fold([start, *x], 0))
    assert facts[:, :6].tolist() == [[1.75, 2, 516, soc == "Ascend310", 5, 1.015625]] * 5
    assert_same(kiln.run("Idioms", x, start, gain=0, outputs=1, soc=soc), total)
    assert "columns <<<16>>>\n" in capsys.readouterr().out


def test_a_cast_from_int32_to_float16_takes_the_scale(call):
    x = np.arange(-150, 151, dtype=np.int32) * 1001
    assert_starts_with(call("Cast", x, to=np.float16, scalar=0.125), x / 8)
