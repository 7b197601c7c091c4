"""Matrix products and Einsum, and the error of any sum of products."""

import numpy as np

from tests.e2e.support.dtypes import FLOATS, NUMBERS, is_float
from tests.e2e.support.oracle.answer import (
    Rule,
    chain_roundoff,
    constant,
    exactly,
    smallest,
    unit_roundoff,
    widen,
    with_either_zero,
    within,
)

BYTES = ["int8", "uint8"]
_FACTORS = ["int32", "int64", "uint32", "uint64", *FLOATS]


def products(multiply, factors, count):
    """What `multiply` makes of floats, as sums of `count` products, and the error of each."""
    dtype, wide = factors[0].dtype, [widen(x) for x in factors]
    magnitude = multiply(*map(np.abs, wide))
    error = chain_roundoff(count, dtype) * magnitude + count * smallest(dtype) * (magnitude > 0)
    return np.asarray(multiply(*wide)), error


def bounded(value, error, dtype):
    return with_either_zero(within(value, error, dtype))


def with_addend(value, error, addend, dtype):
    return bounded(value + addend, error + unit_roundoff(dtype) * np.abs(value + addend), dtype)


def less_zero_point(x, zero):
    return x.astype(np.int32) - (0 if zero is None else zero.astype(np.int32))


def _matmul(a, b):
    if not is_float(a.dtype):
        return exactly(np.asarray(a @ b))
    return bounded(*products(np.matmul, [a, b], a.shape[-1]), a.dtype)


def _gemm(a, b, c=None, **options):
    a, b = (
        x.mT if options.get(name) and x.ndim > 1 else x
        for x, name in [(a, "transA"), (b, "transB")]
    )
    alpha, beta = options.get("alpha", 1), options.get("beta", 1)
    c = np.zeros((), a.dtype) if c is None or beta == 0 else c
    if not is_float(a.dtype):
        alpha, beta = np.int64([alpha, beta]).astype(a.dtype)
        return exactly(np.asarray(alpha * (a @ b) + beta * c))
    value, error = products(np.matmul, [a, b], a.shape[-1])
    value, addend = constant(alpha, a) * value, constant(beta, a) * widen(c)
    error = abs(alpha) * error + unit_roundoff(a.dtype) * (np.abs(value) + np.abs(addend))
    return with_addend(value, error, addend, a.dtype)


def _matmul_integer(a, b, a_zero=None, b_zero=None):
    if a_zero is not None and a_zero.ndim == 1 and a.ndim > 1:
        a_zero = a_zero[:, None]
    return exactly(np.asarray(less_zero_point(a, a_zero) @ less_zero_point(b, b_zero)))


def _einsum(*inputs, equation):
    def multiply(*factors):
        return np.asarray(np.einsum(equation, *factors))

    dtype = inputs[0].dtype
    if not is_float(dtype):
        return exactly(multiply(*inputs))
    value, error = products(multiply, inputs, multiply(*(np.ones(x.shape) for x in inputs)))
    # Each input may be summed by itself, and then multiplied.
    return bounded(value, len(inputs) * error, dtype)


RULES = {
    "MatMul": Rule(_matmul, _FACTORS),
    "Gemm": Rule(_gemm, _FACTORS),
    "MatMulInteger": Rule(_matmul_integer, BYTES),
    "Einsum": Rule(_einsum, NUMBERS),
}
