"""The activations, in forms that neither overflow nor cancel."""

import numpy as np

from tests.e2e.support.dtypes import FLOATS, NUMBERS, cast, is_float
from tests.e2e.support.oracle.answer import (
    Answer,
    Rule,
    constant,
    exactly,
    numbers,
    smallest,
    ulp,
    unit_roundoff,
    widen,
    with_either_zero,
    within,
    within_ulps,
    working_dtype,
)
from tests.e2e.support.oracle.budgets import ulps_of
from tests.e2e.support.oracle.functions import erfc

_PI = 4 * np.arctan(np.longdouble(1))


def _sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _gated(x, gate):
    """x times a gate that closes faster than x grows."""
    return np.where(gate == 0, 0, x * gate)


def _twice_tanh_argument(x):
    return 2 * np.sqrt(2 / _PI).astype(x.dtype) * (x + x.dtype.type("0.044715") * x * x * x)


def _gelu_tanh(x):
    return _gated(x, _sigmoid(_twice_tanh_argument(x)))


def _elu(x, alpha=1, gamma=1):
    return gamma * np.where(x < 0, alpha * np.expm1(x), x)


# Each row of the table of budgets, at its operator's default attributes, and its range.
FORMULAS = {
    "Sigmoid": (_sigmoid, (0, 1)),
    "Softplus": (_softplus, (0, np.inf)),
    "Softsign": (lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))), (-1, 1)),
    "Swish": (lambda x, alpha=1: _gated(x, _sigmoid(alpha * x)), None),
    "Mish": (lambda x: _gated(x, np.tanh(_softplus(x))), None),
    "Gelu": (lambda x: _gated(x, erfc(-x / np.sqrt(x.dtype.type(2))) / 2), None),
    "Gelu tanh": (_gelu_tanh, None),
    "Elu": (_elu, None),
    "Celu": (lambda x, alpha=1: np.where(x < 0, alpha * np.expm1(x / alpha), x), None),
    "Selu": (
        lambda x, alpha=1.67326319217681884765625, gamma=1.05070102214813232421875: _elu(
            x, alpha, gamma
        ),
        None,
    ),
    "HardSwish": (lambda x: _gated(x, np.clip((x + 3) / 6, 0, 1)), None),
}


def _budgeted(name, x, **attributes):
    formula, limits = FORMULAS[name]
    wide = widen(x)
    value = formula(wide, **{key: constant(number, x) for key, number in attributes.items()})
    ulps = ulps_of(name, x.dtype)
    if attributes:
        # A factor other than 1 is one more rounding, which the exponential of Swish magnifies.
        ulps = ulps + 2 + (np.abs(attributes["alpha"] * wide) if name == "Swish" else 0)
    if name == "Gelu tanh":
        # Its budget is for the far tail. Nearer in, the cubic's rounding is magnified less.
        ulps = 4 + 3 * np.where((wide < 0) & (value != 0), -_twice_tanh_argument(wide), 0)
    if name == "Gelu" and x.dtype == np.float64:
        # This oracle's own erfc is a subnormal there.
        ulps = ulps + np.where(np.abs(value) < 1e-305, np.minimum(np.abs(wide), 40), 0)
    if np.isinf(wide).any():
        ulps = np.where(np.isinf(wide), 0, ulps)
    return with_either_zero(within_ulps(value, ulps, x.dtype, limits))


def _rule(name):
    return Rule(lambda x, **attributes: _budgeted(name, x, **attributes), FLOATS)


def _gelu(x, approximate="none"):
    return _budgeted("Gelu tanh" if approximate == "tanh" else "Gelu", x)


def _hard_sigmoid(x, alpha=0.2, beta=0.5):
    product = constant(alpha, x) * widen(x)
    line = product + constant(beta, x)
    low, high, _ = within(line, unit_roundoff(x.dtype) * np.abs(product), x.dtype)
    return with_either_zero(Answer(np.clip(low, 0, 1), np.clip(high, 0, 1), x.dtype))


def _prelu(x, slope):
    return exactly(np.where(numbers(x) < 0, numbers(x) * numbers(slope), numbers(x)), x.dtype)


def _leaky_relu(x, alpha=0.01):
    return _prelu(x, cast(alpha, working_dtype(x.dtype)))


def _thresholded_relu(x, alpha=1.0):
    return exactly(np.where(widen(x) > constant(alpha, x), widen(x), 0), x.dtype)


def _shrink(x, bias=0.0, lambd=0.5):
    if is_float(x.dtype):
        wide, bias, lambd = numbers(x), float(constant(bias, x)), constant(lambd, x)
    else:
        wide = x
        bias = np.int64(bias).astype(x.dtype) if bias == int(bias) else np.float64(bias)
    shrunk = np.where(wide < -lambd, wide + bias, np.where(wide > lambd, wide - bias, 0))
    return exactly(shrunk, x.dtype)


def _swiglu(a, b=None, alpha=1.0, axis=-1):
    if b is None:
        a, b = np.split(a, 2, axis)
    gate = FORMULAS["Swish"][0](widen(a), constant(alpha, a))
    # A gate that underflows is 0, and 0 times infinity is NaN.
    gate = np.where(np.isinf(widen(b)), widen(cast(gate, working_dtype(a.dtype))), gate)
    ulps = ulps_of("Swish", a.dtype) + (alpha != 1) * (2 + np.abs(alpha * widen(a)))
    error = ulps * ulp(gate, working_dtype(a.dtype)) * np.abs(widen(b)) + smallest(a.dtype)
    return with_either_zero(within(gate * widen(b), error, a.dtype))


UNARY = {op: _rule(op) for op in FORMULAS if " " not in op} | {
    "Gelu": Rule(_gelu, FLOATS),
    "HardSigmoid": Rule(_hard_sigmoid, FLOATS),
    "LeakyRelu": Rule(_leaky_relu, FLOATS),
    "ThresholdedRelu": Rule(_thresholded_relu, FLOATS),
    "Shrink": Rule(_shrink, NUMBERS),
}

RULES = UNARY | {"PRelu": Rule(_prelu, NUMBERS), "SwiGLU": Rule(_swiglu, FLOATS)}
