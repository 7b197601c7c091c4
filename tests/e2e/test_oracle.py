"""The oracle's own rounding against exact rational arithmetic, and its formats by the index."""

import math
from fractions import Fraction
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from tests.e2e.support import formats
from tests.e2e.support.asserts import assert_all_agree, assert_same
from tests.e2e.support.dtypes import ROUND_MODES, bits_of, cast, is_float
from tests.e2e.support.samples import random_bits, sample, with_neighbours


@pytest.mark.parametrize("target", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("source", ["float64", "int64", "uint64"])
def test_cast_picks_the_nearest_value_and_the_even_one_on_a_tie(source, target):
    top = 15 if target == "float16" else 62
    half_ulp = 2 ** (top - ml_dtypes.finfo(target).nmant - 1)
    ties = with_neighbours(np.array([2**top + half_ulp, 2**top + 3 * half_ulp], source))
    values = np.concatenate([ties, sample(source, 200) % 60000])
    for value, rounded in zip(values, cast(values, target), strict=True):
        below, chosen, above = (
            abs(Fraction(float(candidate)) - Fraction(value.item()))
            for candidate in np.nan_to_num(
                with_neighbours(rounded.reshape(1)).astype(float), nan=-1
            )
        )
        assert chosen <= min(below, above)
        assert chosen < min(below, above) or bits_of(rounded) % 2 == 0


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.float32([0.0]), np.float32([-0.0])),
        (np.float32([np.nan]), np.float32([np.inf])),
        (np.float32([np.inf]), np.float32([np.nan])),
        (np.float32([1]), np.float64([1])),
        (np.float32([1]), np.float32(1)),
        (np.uint8([2]).view(bool), np.array([True])),
    ],
)
def test_the_comparison_misses_no_difference(actual, expected):
    with pytest.raises(AssertionError):
        assert_same(actual, expected)


def answering(y):
    return SimpleNamespace(call=lambda *_: SimpleNamespace(outputs=[np.float32([y])]))


@pytest.mark.parametrize(("first", "second", "blamed"), [(3, 3, "a"), (2, 3, "b"), (2, -2, "b")])
def test_a_wrong_answer_of_any_server_fails_with_its_name_and_the_call(first, second, blamed):
    clients = {"a": answering(first), "b": answering(second)}
    with pytest.raises(AssertionError, match=rf"on {blamed}: Sqrt\("):
        assert_all_agree(clients, "Sqrt", np.float32([4]))


def round_exactly(x, mode):
    """A fraction, to a whole number."""
    below, above = math.floor(x), math.ceil(x)
    away = above if x > 0 else below
    return {
        "floor": below,
        "ceil": above,
        "trunc": math.trunc(x),
        "odd": below if below % 2 else above,
        "round": away if x - below == above - x else round(x),
    }.get(mode, round(x))


def convert_exactly(x, target, mode):
    if not is_float(target):
        return min(max(round_exactly(x, mode), np.iinfo(target).min), np.iinfo(target).max)
    info = ml_dtypes.finfo(target)
    exponent = abs(x.numerator).bit_length() - x.denominator.bit_length()
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    rounded, largest = round_exactly(x / unit, mode) * unit, Fraction(float(info.max))
    if abs(rounded) <= largest:
        return rounded
    saturates = mode in ("trunc", "odd", "floor" if x > 0 else "ceil")
    return (largest if saturates else math.inf) * (1 if x > 0 else -1)


@pytest.mark.parametrize("mode", ROUND_MODES)
@pytest.mark.parametrize("target", ["int8", "uint64", "float16", "bfloat16", "float32", "float64"])
def test_cast_in_each_round_mode_is_that_of_exact_arithmetic(target, mode):
    ties = np.array([0.5, 1.5, 2.5, 257, 259, 2049, 2051, 65520, 2**24 + 1, 2**-25, 3 * 2**-25])
    floats = [with_neighbours(ties), -ties, sample("float64", 99), random_bits("float64", 99)]
    for values in [*floats, random_bits("float32", 99), *[sample("int64", 99)] * is_float(target)]:
        finite = values[np.isfinite(values)]
        for value, rounded in zip(finite.tolist(), cast(finite, target, mode), strict=True):
            got = float(rounded) if is_float(target) else int(rounded)
            assert got == convert_exactly(Fraction(value), target, mode), value


@pytest.mark.parametrize(("dtype", "c0"), [("uint8", 32), ("uint32", 16)])
def test_each_blocked_format_puts_an_element_where_its_definition_says(dtype, c0):
    x = sample(dtype, (19, 37, 2, 3)) | 1
    n, c, h, w = np.indices(x.shape)
    c1, blocks = c // c0, -(-37 // c0)
    for source, target, shape, index in [
        (x, "NC1HWC0", (19, blocks, 2, 3, c0), (n, c1, h, w, c % c0)),
        (x[..., None], "NDC1HWC0", (19, 2, blocks, 3, 1, c0), (n, h, c1, w, 0, c % c0)),
        (x, "FRACTAL_Z", (blocks * 6, 2, 16, c0), (c1 * 6 + h * 3 + w, n // 16, n % 16, c % c0)),
        (
            x.T.swapaxes(2, 3),
            "FRACTAL_NZ",
            (3, 2, blocks, 2, 16, c0),
            (w, h, c1, n // 16, n % 16, c % c0),
        ),
    ]:
        expected = np.zeros(shape, dtype)
        expected[index] = x
        assert_same(formats.stored(source, "ND", target).data, expected, target)
        assert_same(formats.original(formats.dirty(source, "ND", target))[0], source, target)
