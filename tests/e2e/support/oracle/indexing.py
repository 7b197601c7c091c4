"""The operators that move data by a tensor of indices. NumPy raises for one out of range."""

import math

import numpy as np

from tests.e2e.support.dtypes import ALL, cast, is_float
from tests.e2e.support.oracle.answer import (
    Rule,
    exactly,
    moved,
    unit_roundoff,
    widen,
    with_either_zero,
    within,
    working,
)


def _positions(x):
    return np.arange(x.size).reshape(x.shape)


def _gather(x, indices, axis=0):
    return moved(np.take(x, indices.astype(np.int64), axis))


def _take_elements(x, indices, axis):
    index = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices.astype(np.int64)
    return x[tuple(index)]


def _take_slices(x, indices, batch_dims=0):
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batches, *np.moveaxis(indices.astype(np.int64), -1, 0), ...)]


def _scatter_mean(x, positions, updates):
    """Each element's own value is one of its terms. Integers are rounded down."""

    def totals(term):
        total = term(x).flatten()
        np.add.at(total, positions, term(updates))
        return total.reshape(x.shape)

    count = totals(lambda each: np.ones(each.shape, np.int64))
    if not is_float(x.dtype):
        return moved(
            (totals(lambda each: each.astype(object)) // count.astype(object)).astype(x.dtype)
        )
    error = (count > 1) * unit_roundoff(x.dtype) * totals(lambda each: np.abs(widen(each)))
    return with_either_zero(within(totals(widen) / count, error, x.dtype))


def _scatter(x, positions, updates, reduction):
    """Applies the updates in row-major order."""
    positions, updates = positions.ravel(), updates.ravel()
    if reduction == "none":
        y = x.flatten()
        targets, last = np.unique(positions[::-1], return_index=True)
        y[targets] = updates[::-1][last]
        return moved(y.reshape(x.shape))
    if reduction == "mean":
        return _scatter_mean(x, positions, updates)
    y, updates = working(x).flatten(), working(updates)
    function = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[reduction]
    function.at(y, positions, updates)
    if reduction in ("max", "min") and is_float(x.dtype):
        zero = y.dtype.type(-0.0 if reduction == "min" else 0.0)
        before = working(x).ravel()
        preferred = (before == 0) & (np.signbit(before) == np.signbit(zero))
        preferred[positions[(updates == 0) & (np.signbit(updates) == np.signbit(zero))]] = True
        y[preferred & (y == 0)] = zero
    return exactly(y.reshape(x.shape), x.dtype)


def _scatter_elements(x, indices, updates, axis=0, reduction="none"):
    return _scatter(x, _take_elements(_positions(x), indices, axis), updates, reduction)


def _scatter_nd(x, indices, updates, reduction="none"):
    return _scatter(x, _take_slices(_positions(x), indices), updates, reduction)


def _one_hot(indices, given_depth, values, axis=-1, depth=None):
    depth = math.trunc(float(np.asarray(given_depth if depth is None else depth).item()))
    whole = np.trunc(cast(indices, np.float64))[..., None]
    hot = (whole == np.arange(depth)) | (whole == np.arange(-depth, 0))
    return moved(np.moveaxis(values[hot.astype(int)], -1, axis))


RULES = {
    "Gather": Rule(_gather, ALL),
    "GatherElements": Rule(lambda x, indices, axis=0: moved(_take_elements(x, indices, axis)), ALL),
    "GatherND": Rule(lambda *inputs, **attributes: moved(_take_slices(*inputs, **attributes)), ALL),
    "ScatterElements": Rule(_scatter_elements, ALL),
    "ScatterND": Rule(_scatter_nd, ALL),
    "OneHot": Rule(_one_hot, ALL),
}
