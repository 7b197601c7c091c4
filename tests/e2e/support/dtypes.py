"""The dtypes, and the conversions between them as the numerical contract defines them."""

from functools import cache

import ml_dtypes
import numpy as np
import onnx

FLOATS = ["float16", "bfloat16", "float32", "float64"]
SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
INTEGERS = SIGNED + UNSIGNED
NUMBERS = INTEGERS + FLOATS
ALL = ["bool", *NUMBERS]


@cache
def is_float(dtype):
    return np.dtype(dtype).name in FLOATS


def dtype_of(name_or_onnx_number):
    if isinstance(name_or_onnx_number, int):
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(name_or_onnx_number))
    return np.dtype(name_or_onnx_number)


def bits_of(array):
    return array.view(f"u{array.itemsize}")


def _ties_away(x):
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _to_odd(x):
    whole = np.trunc(x)
    return np.where((whole != x) & (whole % 2 == 0), whole + np.sign(x), whole)


# Ascend's values of `round_mode`, each as its rounding to a whole number.
ROUND_MODES = {
    "none": np.rint,
    "rint": np.rint,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": _ties_away,
    "trunc": np.trunc,
    "odd": _to_odd,
}


@np.errstate(all="ignore")
def cast(array, to, round_mode=None):
    """Rounds once to a float; truncates and saturates to an integer; wraps between integers."""
    array, to, rounding = np.asarray(array), np.dtype(to), ROUND_MODES.get(round_mode)
    if array.dtype == bool:
        array = array.view(np.uint8) != 0
    if array.dtype == to:
        return np.asarray(array)
    if to.kind == "b":
        return np.asarray(array != 0)
    if array.dtype.kind in "biu":
        return _from_integers(array, to, rounding)
    exact = array if array.dtype == np.longdouble else array.astype(np.float64)
    if not is_float(to):
        return _saturate(rounding(exact) if rounding else exact, to)
    if not rounding and to.itemsize >= 4:
        return exact.astype(to)
    return _round(exact, to, rounding or np.rint)


def _from_integers(integers, to, rounding):
    if is_float(to) and rounding:
        return _round(integers.astype(np.longdouble), to, rounding)
    if not is_float(to) or to == np.float64:
        return integers.astype(to)
    return _round(_to_float64_with_sticky_bit(integers), to, np.rint)


def _round(exact, to, rounding):
    """Scales until the last kept bit is the unit, because astype may round twice."""
    info = ml_dtypes.finfo(to)
    last_bit = np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant
    rounded = np.ldexp(rounding(np.ldexp(exact, -last_bit)), last_bit)
    # A finite value overflows only in a mode that may carry an odd number away from zero.
    stays_finite = np.isfinite(exact) & (np.abs(rounding(np.copysign(1.75, exact))) == 1)
    rounded = np.where(stays_finite, np.clip(rounded, float(info.min), float(info.max)), rounded)
    return np.asarray(rounded).astype(np.float64).astype(to)


def _to_float64_with_sticky_bit(integers):
    """Bits that float64 would round away become one set bit, so a later rounding is still right."""
    negative = integers < 0
    magnitude = np.where(negative, -integers.astype(np.uint64), integers.astype(np.uint64))
    sticky = (magnitude >> 11 | (magnitude & 0x7FF != 0)) << 11
    exact = np.where(magnitude >> 53 != 0, sticky, magnitude).astype(np.float64)
    return np.where(negative, -exact, exact)


def _saturate(exact, to):
    info = np.iinfo(to)
    too_high, too_low = exact >= float(info.max + 1), exact <= float(info.min)
    fitting = np.where(too_high | too_low | np.isnan(exact), 0, exact).astype(to)
    return np.where(too_high, to.type(info.max), np.where(too_low, to.type(info.min), fitting))
