"""The operators between real numbers and small integers: the quantisers, and Aipp."""

import numpy as np

from tests.e2e.support.dtypes import FLOATS, cast, dtype_of
from tests.e2e.support.oracle.answer import (
    Answer,
    Rule,
    moved,
    numbers,
    unit_roundoff,
    widen,
    with_either_zero,
    within,
)

QUANTIZED = ["int8", "uint8", "int16", "uint16"]


def _spread(parameter, x, axis, block_size):
    """A scale or a zero point for the whole tensor, an axis or blocks, shaped to broadcast."""
    if block_size:
        return np.take(parameter, np.arange(x.shape[axis]) // block_size, axis)
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter.reshape(parameter.shape + (1,) * (x.ndim - 1 - axis % x.ndim))


def _quantize(x, scale, zero=None, *, axis=1, block_size=0, output_dtype=0, precision=0):  # noqa: PLR0913
    if zero is None:
        zero = np.zeros(scale.shape, dtype_of(output_dtype or "uint8"))
    scale, zero = (_spread(parameter, x, axis, block_size) for parameter in (scale, zero))
    precision = dtype_of(precision or ("float64" if x.dtype in ("int32", "float64") else "float32"))
    quotient = cast(numbers(cast(x, precision)) / numbers(cast(scale, precision)), precision)
    return moved(cast(np.rint(numbers(quotient)) + zero, zero.dtype))


def _dequantize(x, scale, zero=None, *, axis=1, block_size=0, output_dtype=0):  # noqa: PLR0913
    dtype = dtype_of(output_dtype or scale.dtype)
    steps = x.astype(np.float64)
    if zero is not None:
        steps = steps - _spread(zero, x, axis, block_size)
    value = steps * widen(_spread(scale, x, axis, block_size))
    # ONNX makes a float of the difference first, which rounds a large int32.
    rounded = (np.abs(steps) > 2**24) | (scale.dtype == np.float64)
    return within(value, rounded * unit_roundoff(dtype) * np.abs(value), dtype)


def _dynamic_quantize(x):
    x = cast(x, np.float32)
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / np.float32(255) if high != low else np.float32(1))
    zero = cast(np.rint(-low / scale), np.uint8)
    return [_quantize(x, scale, zero), moved(scale), moved(zero)]


def _aipp(x, swap_rb=0, crop=None, mean=0, var_reci=1, **attributes):
    if crop is not None:
        top, left, height, width = crop
        x = x[:, top : top + height, left : left + width]
    x = (x[..., ::-1] if swap_rb else x).astype(np.float64)
    mean, least, factor = (
        widen(np.float32(values)) for values in (mean, attributes.get("min", 0), var_reci)
    )
    dtype = np.dtype(np.float16)
    error = 3 * unit_roundoff(dtype) * (x + np.abs(mean) + np.abs(least)) * np.abs(factor)
    low, high, _ = within((x - mean - least) * factor, error, dtype)
    return with_either_zero(Answer(cast(low, dtype), cast(high, dtype), dtype))


RULES = {
    "QuantizeLinear": Rule(_quantize, [*FLOATS, "int32"]),
    "DequantizeLinear": Rule(_dequantize, [*QUANTIZED, "int32"]),
    "DynamicQuantizeLinear": Rule(_dynamic_quantize, ["float16", "bfloat16", "float32"], outputs=3),
    "Aipp": Rule(_aipp, ["uint8"]),
}
