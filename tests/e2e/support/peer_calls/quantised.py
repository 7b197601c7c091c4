"""Operators on bytes with scales and zero points. Results must have ONNX Runtime's very bytes."""

import numpy as np

from tests.e2e.support.draws import (
    byte_dtype,
    codes,
    few,
    flag,
    floats,
    given,
    maybe,
    one_of,
    scales,
    size,
)
from tests.e2e.support.peers import Call


def _quantised(rng, dtype, *shape):
    return [codes(rng, dtype, *shape), scales(rng), codes(rng, dtype)]


def _result(rng, dtype, around):
    middle = 128 if dtype == np.uint8 else 0
    return [scales(rng, around=around), np.array(middle + rng.integers(-20, 20), dtype)]


def _weights(rng, dtype, shape, each):
    """Without VNNI, ONNX Runtime saturates the products of weights that have all 8 bits."""
    zero_point = codes(rng, dtype, *each, bits=4)
    return [codes(rng, dtype, *shape, bits=7), scales(rng, *each), zero_point]


def _factor_dtypes(rng):
    return one_of(rng, (np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8))


def _binary(rng, around):
    dtype, shape = byte_dtype(rng), (few(rng), size(rng))
    a, b = _quantised(rng, dtype, *shape), _quantised(rng, dtype, *shape[rng.integers(3) :])
    return Call([*a, *b, *_result(rng, dtype, around)])


def _unary(rng, shape, around, attributes):
    dtype = byte_dtype(rng)
    return Call([*_quantised(rng, dtype, *shape), *_result(rng, dtype, around)], attributes)


def softmax(rng):
    """ONNX Runtime's quantiser gives the result these."""
    dtype = byte_dtype(rng)
    result = [np.array(1 / 256, np.float32), np.array(np.iinfo(dtype).min, dtype)]
    attributes = {"axis": one_of(rng, -1, 1, 0), "opset": one_of(rng, 11, 13)}
    return Call([*_quantised(rng, dtype, few(rng), few(rng), size(rng)), *result], attributes)


def average_pool(rng):
    axes = few(rng)
    attributes = {
        "kernel_shape": [one_of(rng, 2, 3) for _ in range(axes)],
        "strides": [one_of(rng, 1, 2) for _ in range(axes)],
        "pads": [flag(rng) for _ in range(2 * axes)],
        "count_include_pad": flag(rng),
        "channels_last": flag(rng),
    }
    return _unary(rng, [few(rng), *rng.integers(4, 7, 1 + axes)], 0.06, attributes)


def global_average_pool(rng):
    return _unary(rng, (few(rng), size(rng), 3, size(rng)), 0.06, {"channels_last": flag(rng)})


def where(rng):
    dtype, shape = byte_dtype(rng), (few(rng), size(rng))
    x, y = _quantised(rng, dtype, *shape), _quantised(rng, dtype, *shape[flag(rng) :])
    return Call([rng.random(shape) < 0.5, *x, *y, *_result(rng, dtype, 0.08)])


def concat(rng):
    dtype, rows = byte_dtype(rng), few(rng)
    parts = [x for _ in range(few(rng)) for x in _quantised(rng, dtype, rows, size(rng))]
    return Call([*_result(rng, dtype, 0.08), *parts], {"axis": one_of(rng, 1, -1)})


def matmul(rng):
    (left, right), terms, columns = _factor_dtypes(rng), size(rng), size(rng)
    a = _quantised(rng, left, *one_of(rng, [], [2]), size(rng), terms)
    b = _weights(rng, right, (terms, columns), one_of(rng, (), (columns,)))
    return Call([*a, *b, *_result(rng, left, 0.3 * terms**0.5)], opset=21)


def conv(rng):
    (left, right), groups, axes = _factor_dtypes(rng), one_of(rng, 1, 1, 3), one_of(rng, 1, 2, 2)
    inputs, outputs = one_of(rng, (1, 1), (3, 5), (16, 20))
    x = _quantised(rng, left, few(rng), groups * inputs, *rng.integers(3, 7, axes))
    w, _, zero_point = _weights(rng, right, (groups * outputs, inputs, *[3] * axes), ())
    of_w = [w, scales(rng, *one_of(rng, (), (len(w),))), zero_point]
    bias = maybe(rng, rng.integers(-5000, 5000, len(w), np.int32))
    attributes = {"group": groups, "pads": [flag(rng)] * 2 * axes, "strides": [few(rng)] * axes}
    return Call(given([*x, *of_w, *_result(rng, left, inputs**0.5), bias]), attributes)


def gemm(rng):
    (left, right), rows, terms, columns = _factor_dtypes(rng), size(rng), size(rng), size(rng)
    attributes = {"transA": flag(rng), "transB": flag(rng), "alpha": one_of(rng, 1.0, 0.5)}
    a = _quantised(rng, left, *((terms, rows) if attributes["transA"] else (rows, terms)))
    of_b = (columns, terms) if attributes["transB"] else (terms, columns)
    b = _weights(rng, right, of_b, one_of(rng, (), (columns,)))
    c = rng.integers(-5000, 5000, one_of(rng, (columns,), (rows, columns)), np.int32)
    result = one_of(rng, [], _result(rng, left, 0.3 * terms**0.5))
    return Call(given([*a, *b, maybe(rng, c), *result]), attributes)


def _to_float(rng, right):
    terms, columns = size(rng), size(rng)
    b, scale, zero_point = _weights(rng, right, (terms, columns), one_of(rng, (), (columns,)))
    return (few(rng), size(rng), terms), b, scale, maybe(rng, zero_point), floats(rng, columns)


def integer_to_float(rng):
    left, right = _factor_dtypes(rng)
    shape, b, b_scale, b_zero_point, bias = _to_float(rng, right)
    a, a_scale, a_zero_point = _quantised(rng, left, *shape)
    zero_points = [maybe(rng, a_zero_point), b_zero_point]
    return Call(given([a, b, a_scale, b_scale, *zero_points, maybe(rng, bias)]))


def dynamic_matmul(rng):
    shape, *b, bias = _to_float(rng, byte_dtype(rng))
    return Call(given([floats(rng, *shape), *b, maybe(rng, bias)]))


def _linear(rng, values):
    dtype, shape = one_of(rng, np.uint8, np.int8, np.uint16, np.int16), (size(rng), size(rng))
    axis = flag(rng)
    each = one_of(rng, (), (shape[axis],))
    return Call(
        [values(dtype, shape), scales(rng, *each), codes(rng, dtype, *each)], {"axis": axis}
    )


def quantise(rng):
    return _linear(rng, lambda _, shape: floats(rng, *shape, scale=3))


def dequantise(rng):
    return _linear(rng, lambda dtype, shape: codes(rng, dtype, *shape))


GENERATORS = {
    "QLinearConv": conv,
    "QLinearMatMul": matmul,
    "com.microsoft.DequantizeLinear": dequantise,
    "com.microsoft.DynamicQuantizeMatMul": dynamic_matmul,
    "com.microsoft.MatMulIntegerToFloat": integer_to_float,
    "com.microsoft.QGemm": gemm,
    "com.microsoft.QLinearAdd": lambda rng: _binary(rng, 0.12),
    "com.microsoft.QLinearAveragePool": average_pool,
    "com.microsoft.QLinearConcat": concat,
    "com.microsoft.QLinearGlobalAveragePool": global_average_pool,
    "com.microsoft.QLinearLeakyRelu": lambda rng: _unary(rng, [size(rng)], 0.06, {"alpha": 0.2}),
    "com.microsoft.QLinearMul": lambda rng: _binary(rng, 0.5),
    "com.microsoft.QLinearSigmoid": lambda rng: _unary(rng, [2, size(rng)], 0.01, {}),
    "com.microsoft.QLinearSoftmax": softmax,
    "com.microsoft.QLinearWhere": where,
    "com.microsoft.QuantizeLinear": quantise,
}
