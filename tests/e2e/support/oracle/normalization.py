"""Softmax and the normalisations. Those with a channel axis take their input channels first."""

import math
from typing import NamedTuple

import numpy as np

from tests.e2e.support.dtypes import FLOATS
from tests.e2e.support.oracle.answer import (
    Rule,
    constant,
    exactly,
    numbers,
    smallest,
    sum_roundoff,
    unit_roundoff,
    widen,
    with_either_zero,
    within,
)
from tests.e2e.support.oracle.budgets import CEILING
from tests.e2e.support.oracle.reductions import log_of_weights


def _softmax(x, axis=-1):
    shifted = widen(x) - widen(x).max(axis, keepdims=True, initial=-np.inf)
    value = np.exp(shifted) / np.exp(shifted).sum(axis, keepdims=True)
    # The shift's rounding, an exp above and below the line, the division, and the sum.
    roundoff = unit_roundoff(x.dtype) * (np.abs(shifted) + 4 * CEILING + 2)
    error = value * (roundoff + sum_roundoff(x.shape[axis], x.dtype))
    error += CEILING * smallest(x.dtype)
    return within(value, np.where(np.isinf(shifted), 0, error), x.dtype, (0, 1))


def _log_softmax(x, axis=-1):
    shift, log_total, error = log_of_weights(x, axis)
    shifted = widen(x) - shift
    # As in Softmax, a row that holds +inf has no answer.
    value = np.where(np.isposinf(log_total), np.nan, shifted - log_total)
    error = error + unit_roundoff(x.dtype) * np.abs(shifted)
    return with_either_zero(within(value, error, x.dtype, (-np.inf, 0)))


def _hardmax(x, axis=-1):
    y = np.zeros(x.shape)
    if x.size:
        np.put_along_axis(y, numbers(x).argmax(axis, keepdims=True), 1, axis)
    return exactly(y, x.dtype)


class _Moments(NamedTuple):
    """Exact statistics with their axes kept, and the absolute error that each is allowed."""

    mean: np.ndarray
    mean_error: np.ndarray
    centred: np.ndarray
    centre_error: np.ndarray
    variance: np.ndarray
    variance_error: np.ndarray


def _moments(x, axes):
    count = math.prod(x.shape[axis] for axis in axes)

    def average(values):
        return values.sum(tuple(axes), keepdims=True) / count

    mean = average(widen(x))
    centred = widen(x) - mean
    centred = centred - average(centred)  # Even in the wide type, a large mean is rounded.
    variance = average(centred**2)
    unit, summing = unit_roundoff(x.dtype), sum_roundoff(count, x.dtype)
    mean_error = (summing + unit) * average(np.abs(widen(x)))
    # The centre is as exact as the deviations are, however large the mean. Its error enters centred
    # squares only to the second order.
    centre_error = (summing + 2 * unit) * (average(np.abs(centred)) + mean_error)
    variance_error = 2 * (variance * (summing + 2 * unit) + centre_error**2)
    return _Moments(mean, mean_error, centred, centre_error, variance, variance_error)


def _inverse_deviation(moments, epsilon, dtype):
    """The value, and its relative error."""
    inverse = 1 / np.sqrt(moments.variance + epsilon)
    return inverse, moments.variance_error * inverse**2 / 2 + 2 * unit_roundoff(dtype)


def _standardise(moments, epsilon, scale, bias, dtype):
    inverse, roundoff = _inverse_deviation(moments, epsilon, dtype)
    scaled = moments.centred * inverse * widen(scale)
    value = scaled if bias is None else scaled + widen(bias)
    unit = unit_roundoff(dtype)
    error = moments.centre_error * inverse * np.abs(widen(scale))
    error = error + np.abs(scaled) * (roundoff + 3 * unit) + np.abs(value) * unit
    return with_either_zero(within(value, error, dtype))


def _layer(x, scale, bias=None, axis=-1, epsilon=1e-5):
    moments = _moments(x, range(axis % x.ndim, x.ndim))
    inverse, roundoff = _inverse_deviation(moments, epsilon, x.dtype)
    float32 = np.dtype(np.float32)
    return [
        _standardise(moments, epsilon, scale, bias, x.dtype),
        within(moments.mean, moments.mean_error, float32),
        within(inverse, inverse * roundoff, float32),
    ]


def _by_channel(values, x):
    return values.reshape(values.shape + (1,) * (x.ndim - 2))


def _instance(x, scale, bias, epsilon=1e-5):
    moments = _moments(x, range(2, x.ndim))
    return _standardise(moments, epsilon, _by_channel(scale, x), _by_channel(bias, x), x.dtype)


def _group(x, scale, bias, num_groups, epsilon=1e-5):
    channels = (num_groups, x.shape[1] // num_groups)
    grouped = x.reshape(len(x), *channels, math.prod(x.shape[2:]))
    scale, bias = scale.reshape(*channels, 1), bias.reshape(*channels, 1)
    y = _standardise(_moments(grouped, (2, 3)), epsilon, scale, bias, x.dtype)
    return y._replace(low=y.low.reshape(x.shape), high=y.high.reshape(x.shape))


def _batch(x, scale, bias, mean, variance, *, epsilon=1e-5, momentum=0.9, training_mode=0):  # noqa: PLR0913
    scale, bias = _by_channel(scale, x), _by_channel(bias, x)
    if not training_mode:
        centred = widen(x) - widen(_by_channel(mean, x))
        given = _Moments(mean, 0, centred, 0, widen(_by_channel(variance, x)), 0)
        return _standardise(given, epsilon, scale, bias, x.dtype)
    moments = _moments(x, [0, *range(2, x.ndim)])

    def running(old, new, error):
        kept, added = widen(old) * momentum, new.ravel() * (1 - momentum)
        # 1 - momentum inherits the rounding of momentum.
        error = error.ravel() + 4 * unit_roundoff(x.dtype) * (np.abs(kept) + np.abs(new.ravel()))
        return with_either_zero(within(kept + added, error, old.dtype))

    return [
        _standardise(moments, epsilon, scale, bias, x.dtype),
        running(mean, moments.mean, moments.mean_error),
        running(variance, moments.variance, moments.variance_error),
    ]


def _mean_variance(x, axes=(0, 2, 3), epsilon=1e-9):
    moments = _moments(x, axes or range(x.ndim))
    # ONNX adds its epsilon to the deviation. This is the one that does the same under the root.
    epsilon = (np.sqrt(moments.variance) + epsilon) ** 2 - moments.variance
    return _standardise(moments, epsilon, np.ones((), x.dtype), None, x.dtype)


def _root_mean_square(x, scale, axis=-1, epsilon=1e-5):
    axes, count = tuple(range(axis % x.ndim, x.ndim)), math.prod(x.shape[axis:])
    square = (widen(x) ** 2).sum(axes, keepdims=True) / count
    value = widen(x) / np.sqrt(square + constant(epsilon, x)) * widen(scale)
    roundoff = sum_roundoff(count, x.dtype) / 2 + 6 * unit_roundoff(x.dtype)
    return within(value, np.abs(value) * roundoff, scale.dtype)


def _lp(x, axis=-1, p=2):
    total = (np.abs(widen(x)) ** p).sum(axis, keepdims=True)
    value = np.where(total == 0, 0, widen(x) / (np.sqrt(total) if p == 2 else total))
    roundoff = sum_roundoff(x.shape[axis], x.dtype) + 3 * unit_roundoff(x.dtype)
    return with_either_zero(within(value, np.abs(value) * roundoff, x.dtype))


RULES = {
    op: Rule(answer, FLOATS)
    for op, answer in {
        "Softmax": _softmax,
        "LogSoftmax": _log_softmax,
        "Hardmax": _hardmax,
        "LayerNormalization": _layer,
        "InstanceNormalization": _instance,
        "GroupNormalization": _group,
        "BatchNormalization": _batch,
        "MeanVarianceNormalization": _mean_variance,
        "RMSNormalization": _root_mean_square,
        "LpNormalization": _lp,
    }.items()
}
