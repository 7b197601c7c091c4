"""The interval that an output must lie in, and the arithmetic that the families share."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tests.e2e.support.dtypes import cast, is_float


class Answer(NamedTuple):
    """Bounds in the dtype that the node computes in, before its one rounding to `dtype`."""

    low: np.ndarray
    high: np.ndarray
    dtype: np.dtype


class Rule(NamedTuple):
    """`answer` takes ONNX's inputs and attributes. `outputs` come by default; None is all."""

    answer: Callable
    dtypes: list[str]
    outputs: int | None = 1


def working_dtype(dtype):
    return np.dtype(np.float32) if is_float(dtype) and dtype.itemsize == 2 else dtype


def working(x):
    return cast(x, working_dtype(x.dtype))


def numbers(x):
    """float64 is wide enough that rounding its + - * / and sqrt to float32 is as rounding once."""
    return cast(x, np.float64 if is_float(x.dtype) else x.dtype)


def widen(x):
    narrow = is_float(x.dtype) and x.dtype != np.float64
    return x.astype(np.float64 if narrow else np.longdouble)


def constant(number, x):
    """A float attribute as the node that computes on `x` holds it."""
    return widen(cast(np.float64(number), working_dtype(x.dtype)))


def unit_roundoff(dtype):
    return float(np.finfo(working_dtype(dtype)).eps) / 2


def smallest(dtype):
    return float(np.finfo(working_dtype(dtype)).smallest_subnormal)


def sum_roundoff(count, dtype):
    """A sum's error for each unit of its terms' magnitudes. It grows with log n, not with n."""
    return unit_roundoff(dtype) * min(max(count - 1, 0), 8 + math.log2(max(count, 1)))


def chain_roundoff(count, dtype):
    """The same for terms that are added in turn. Unless they are alike, their roundings mostly
    cancel, so this stays far below the share of one term in thousands."""
    return unit_roundoff(dtype) * np.minimum(count, 8 + np.sqrt(count))


def ulp(value, dtype):
    """The spacing of `dtype` at each exact value."""
    info = ml_dtypes.finfo(dtype)
    exponent = np.where(value == 0, info.minexp, np.maximum(np.frexp(value)[1] - 1, info.minexp))
    return np.ldexp(np.ones_like(value), exponent - info.nmant)


def moved(value):
    value = np.asarray(value)
    return Answer(value, value, value.dtype)


def exactly(value, dtype=None):
    dtype = np.dtype(dtype or value.dtype)
    value = cast(value, working_dtype(dtype))
    return Answer(value, value, dtype)


def within(value, error, dtype, limits=None):
    inexact = np.isfinite(value) & (error > 0)
    low, high = np.where(inexact, value - error, value), np.where(inexact, value + error, value)
    if limits:
        low, high = np.where(low < limits[0], limits[0], low), np.minimum(high, limits[1])
    return Answer(cast(low, working_dtype(dtype)), cast(high, working_dtype(dtype)), dtype)


def within_ulps(value, ulps, dtype, limits=None):
    return within(value, ulps * ulp(value, working_dtype(dtype)), dtype, limits)


def converted(answer, to):
    """With an `out_dtype`. Only a 16-bit float is converted from a wider value."""
    low, high = (cast(bound, working_dtype(np.dtype(answer.dtype))) for bound in answer[:2])
    if low.dtype.kind not in "iu" or to.kind not in "iu":
        return Answer(low, high, to)
    # An interval that wraps holds both ends of the range.
    least, most = cast(low, to), cast(high, to)
    wraps = widen(most) - widen(least) != widen(high) - widen(low)
    ends = np.array([np.iinfo(to).min, np.iinfo(to).max], to)
    return Answer(np.where(wraps, ends[0], least), np.where(wraps, ends[1], most), to)


def with_either_zero(answer):
    """For a formula that leaves the sign of a zero open."""
    low, high, dtype = answer
    if not is_float(dtype):
        return answer
    return Answer(np.where(low == 0, -abs(low), low), np.where(high == 0, abs(high), high), dtype)


def divide(a, b):
    if is_float(a.dtype):
        return a / b
    # NumPy floors, and already gives 0 for x / 0 and INT_MIN for INT_MIN / -1.
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


def _extreme(function, preferred_sign, *values):
    """np.maximum or np.minimum, with the zero of the preferred sign winning over the other."""

    def pick(a, b):
        return np.where(a == b, np.where(np.signbit(a) == preferred_sign, a, b), function(a, b))

    return reduce(pick, values)


maximum = partial(_extreme, np.maximum, False)
minimum = partial(_extreme, np.minimum, True)
