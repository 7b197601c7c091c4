"""Reductions, scans and selections along axes."""

import math
from functools import partial

import numpy as np

from tests.e2e.support.dtypes import ALL, FLOATS, NUMBERS, is_float
from tests.e2e.support.oracle.answer import (
    Answer,
    Rule,
    constant,
    exactly,
    moved,
    numbers,
    smallest,
    sum_roundoff,
    unit_roundoff,
    widen,
    with_either_zero,
    within,
)
from tests.e2e.support.oracle.budgets import CEILING


def _over_axes(function, dtypes=NUMBERS):
    def answer(x, axes=None, keepdims=1, noop_with_empty_axes=0):
        axes = tuple(() if axes is None else axes)
        if not axes and not noop_with_empty_axes:
            axes = tuple(range(x.ndim))
        count = math.prod(x.shape[axis] for axis in axes)
        return function(x, count, axis=axes, keepdims=bool(keepdims))

    return Rule(answer, dtypes)


def _float_sum(terms, count, dtype, roundings=0, **where):
    """The exact sum and its allowed error, when making each term takes `roundings`."""
    roundoff = sum_roundoff(count, dtype) + roundings * unit_roundoff(dtype)
    underflow = roundings * smallest(dtype) * (terms != 0).sum(**where)
    return terms.sum(initial=0, **where), roundoff * np.abs(terms).sum(**where) + underflow


def _sum_of(term, roundings, x, count, **where):
    if not is_float(x.dtype):
        return exactly(term(x).sum(dtype=x.dtype, **where))
    return within(*_float_sum(term(widen(x)), count, x.dtype, roundings, **where), x.dtype)


def _mean(x, count, **where):
    if not is_float(x.dtype):
        # Python's integers have no limit.
        total = np.asarray(x.astype(object).sum(initial=0, **where), object)
        mean = np.sign(total) * (abs(total) // max(count, 1))
        return moved(np.asarray(mean, object).astype(x.dtype))
    roundoff = sum_roundoff(count, x.dtype) + unit_roundoff(x.dtype) * (count > 1)
    error = roundoff * np.abs(widen(x)).sum(**where) / count
    return within(widen(x).sum(initial=0, **where) / count, error, x.dtype)


def _product(x, count, **where):
    if not is_float(x.dtype):
        return exactly(x.prod(dtype=x.dtype, **where))
    value = widen(x).prod(**where)
    return within(value, np.abs(value) * max(count - 1, 0) * unit_roundoff(x.dtype), x.dtype)


def _through_float64(function):
    """Integers become float64, and the result truncates."""

    def answer(x, count, **where):
        if is_float(x.dtype):
            return function(x, count, **where)
        return function(x.astype(np.float64), count, **where)._replace(dtype=x.dtype)

    return answer


def _l2(x, count, **where):
    total, error = _float_sum(widen(x) ** 2, count, x.dtype, 1, **where)
    # Whole squares sum exactly, so the length of (3, 4) does not truncate to 4.
    whole = (np.trunc(widen(x)) == widen(x)).all(**where) & (total * unit_roundoff(x.dtype) < 1)
    low, high, _ = within(total, np.where(whole, 0, error), x.dtype, (0, np.inf))
    return Answer(np.sqrt(low), np.sqrt(high), x.dtype)


def _log_sum(x, count, **where):
    total, error = _float_sum(widen(x), count, x.dtype, **where)
    value = np.log(total)
    error = error / (total - error) + 2 * CEILING * unit_roundoff(x.dtype) * np.abs(value)
    return within(value, error, x.dtype)


def log_of_weights(x, axis):
    """The shift, log(sum(exp(x - shift))) and its allowed error, all with the axes kept.

    The greatest weight is exactly 1, so the error is relative to the others' share.
    """
    peak = widen(x).max(axis, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(peak), peak, 0)
    shifted = widen(x) - shift
    weights = np.where(shifted == 0, 0, np.exp(shifted))
    others = weights.sum(axis, keepdims=True) + ((shifted == 0).sum(axis, keepdims=True) - 1)
    # Each weight has the shift's rounding and an exp's error.
    slack = np.where(weights > 0, weights * (np.abs(shifted) + 2 * CEILING), 0)
    roundings = slack.sum(axis, keepdims=True) / (1 + others) + 2 * CEILING * np.log1p(others)
    count = x.size // max(others.size, 1)
    error = unit_roundoff(x.dtype) * roundings + sum_roundoff(count, x.dtype) * others / (
        1 + others
    )
    underflow = np.minimum(2 * weights, CEILING * smallest(x.dtype)).sum(axis, keepdims=True)
    return shift, np.log1p(others), error + underflow


def _log_sum_exp(x, _count, axis, keepdims):
    shift, log_total, error = log_of_weights(x, axis)
    peak = widen(x).max(axis, keepdims=True, initial=-np.inf)
    low, high, _ = with_either_zero(within(shift + log_total, error, x.dtype, (peak, np.inf)))
    return Answer(*(b if keepdims else b.squeeze(axis) for b in (low, high)), x.dtype)


def _extreme(function, preferred_sign, x, _count, **where):
    values = numbers(x)
    if x.dtype == bool:
        return exactly(function(values, initial=preferred_sign, **where))
    if not is_float(x.dtype):
        info = np.iinfo(x.dtype)
        return exactly(function(values, initial=info.max if preferred_sign else info.min, **where))
    best = function(values, initial=np.inf if preferred_sign else -np.inf, **where)
    preferred = ((values == 0) & (np.signbit(values) == preferred_sign)).any(**where)
    zero = np.where(preferred == preferred_sign, -0.0, 0.0)
    return exactly(np.where(best == 0, zero, best), x.dtype)


def _truth(function, x, _count, **where):
    return moved(function(numbers(x) != 0, **where))


def _caffe_reduction(x, operation="SUM", axis=0, coeff=1.0):
    axes = tuple(range(axis + x.ndim * (axis < 0), x.ndim))
    count = math.prod(x.shape[axis:])
    term = {"ASUM": np.abs, "SUMSQ": np.square}.get(operation, np.positive)
    total, error = _float_sum(term(widen(x)), count, x.dtype, 3, axis=axes)
    factor = constant(coeff, x) / (count if operation == "MEAN" else 1)
    return with_either_zero(within(total * factor, error * np.abs(factor), x.dtype))


def _position(function, x, axis=0, keepdims=1, select_last_index=0):
    """NumPy's argmax and argmin give the first NaN too."""
    values = np.flip(numbers(x), axis) if select_last_index else numbers(x)
    index = function(values, axis, keepdims=bool(keepdims))
    return moved(x.shape[axis] - 1 - index if select_last_index else index)


def _cumulative_sum(x, axis, exclusive=0, reverse=0):
    axis = np.asarray(axis).item()

    def scan(terms):
        terms = np.flip(terms, axis) if reverse else terms
        sums = np.cumulative_sum(terms, axis=axis, dtype=terms.dtype, include_initial=True)
        sums = np.delete(sums, -1 if exclusive else 0, axis)
        return np.flip(sums, axis) if reverse else sums

    if not is_float(x.dtype):
        return moved(scan(x))
    error = sum_roundoff(x.shape[axis], x.dtype) * scan(np.abs(widen(x)))
    return with_either_zero(within(scan(widen(x)), error, x.dtype))


def _top_k(x, k, axis=-1, largest=1, sorted=1):  # noqa: A002, ARG001 - the result is always sorted
    """NumPy sorts NaN last. A stable sort of the reversed row, reversed, keeps ties in order."""
    if largest:
        order = np.argsort(np.flip(numbers(x), axis), axis, kind="stable")
        order = x.shape[axis] - 1 - np.flip(order, axis)
    else:
        order = np.argsort(numbers(x), axis, kind="stable")
    indices = np.take(order, np.arange(np.asarray(k).item()), axis)
    return [moved(np.take_along_axis(x, indices, axis)), moved(indices)]


OVER_AXES = {
    "ReduceSum": _over_axes(partial(_sum_of, np.positive, 0)),
    "ReduceMean": _over_axes(_mean),
    "ReduceMax": _over_axes(partial(_extreme, np.max, False), ALL),
    "ReduceMin": _over_axes(partial(_extreme, np.min, True), ALL),
    "ReduceProd": _over_axes(_product),
    "ReduceL1": _over_axes(partial(_sum_of, np.abs, 0)),
    "ReduceSumSquare": _over_axes(partial(_sum_of, np.square, 1)),
    "ReduceL2": _over_axes(_through_float64(_l2)),
    "ReduceLogSum": _over_axes(_through_float64(_log_sum)),
    "ReduceLogSumExp": _over_axes(_through_float64(_log_sum_exp)),
    "ReduceAll": _over_axes(partial(_truth, np.all), ALL),
    "ReduceAny": _over_axes(partial(_truth, np.any), ALL),
}

RULES = OVER_AXES | {
    "Reduction": Rule(_caffe_reduction, FLOATS),
    "ArgMax": Rule(partial(_position, np.argmax), NUMBERS),
    "ArgMin": Rule(partial(_position, np.argmin), NUMBERS),
    "CumSum": Rule(_cumulative_sum, NUMBERS),
    "TopK": Rule(_top_k, NUMBERS, outputs=2),
}
