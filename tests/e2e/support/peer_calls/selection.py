"""NonZero, Compress, Unique, NonMaxSuppression and Det."""

from fractions import Fraction

import numpy as np

from tests.e2e.support.dtypes import ALL, FLOATS
from tests.e2e.support.peers import Call


def _few_values(rng, least_rank=0):
    shape = rng.choice([0, 1, 2, 3, 7, 30], rng.integers(least_rank, 4), p=[0.05, *[0.19] * 5])
    return np.array(rng.integers(-2, 3, shape)).astype(rng.choice(ALL))


def _any_axis(rng, x):
    return {"axis": int(rng.integers(-x.ndim, x.ndim))} if x.ndim and rng.random() < 0.6 else {}


def _non_zero(rng):
    return Call([_few_values(rng)], peer=lambda _, call: [np.argwhere(call.inputs[0]).T])


def _compress(rng):
    x = _few_values(rng, 1)
    attributes = _any_axis(rng, x)
    size = x.shape[attributes["axis"]] if attributes else x.size
    condition = rng.random(rng.choice([size, size // 2])) < 0.5
    return Call(
        [x, condition], attributes, peer=lambda *_: [np.compress(condition, x, **attributes)]
    )


def unique_by_numpy(_, call):
    (x,), axis = call.inputs, call.attributes.get("axis")
    comparable = x.astype(np.float32) if x.dtype == "bfloat16" else x
    _, first, inverse, counts = np.unique(comparable, True, True, True, axis)
    order = np.arange(first.size) if call.attributes.get("sorted", 1) else np.argsort(first)
    inverse = np.argsort(order)[inverse.ravel()]
    return [np.take(x, first[order], axis), first[order], inverse, counts[order]][: call.outputs]


def _unique(rng):
    x = _few_values(rng, 1)
    attributes = {"sorted": int(rng.integers(2)), **_any_axis(rng, x)}
    return Call([x], attributes, 4, unique_by_numpy)


def _non_max_suppression(rng):
    batches, classes, count = rng.integers(1, 4), rng.integers(1, 4), rng.choice([1, 20, 700])
    boxes = rng.random((batches, count, 4), np.float32)
    scores = rng.integers(-20, 50, (batches, classes, count)).astype(np.float32)
    threshold = np.float32([rng.integers(20)]) if rng.random() < 0.5 else None
    limits = [np.int64([rng.choice([3, 50, 1000])]), rng.random(1, np.float32), threshold]
    return Call([boxes, scores, *limits], {"center_point_box": int(rng.integers(2))})


def _exact_det(matrix):
    """In fractions, since NumPy's own rounding shows where a matrix is nearly singular."""
    rows, product = np.vectorize(Fraction, [object])(matrix), 1
    while rows.size and rows[:, 0].any():
        pivot = np.flatnonzero(rows[:, 0])[0]
        product *= -rows[pivot, 0] if pivot % 2 else rows[pivot, 0]
        rows = np.delete(rows - np.outer(rows[:, 0], rows[pivot]) / rows[pivot, 0], pivot, 0)[:, 1:]
    return 0.0 if rows.size else float(product)


def _det(rng):
    size, dtype = rng.choice([1, 2, 3, 9]), str(rng.choice(FLOATS))
    x = rng.standard_normal((*rng.integers(1, 4, rng.integers(3)), size, size)).astype(dtype)
    tolerance = {"float64": 1e-12, "float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}[dtype]
    y = np.vectorize(_exact_det, signature="(n,n)->()")(x.astype(float)).astype(dtype)
    return Call([x], peer=lambda *_: [y], tolerance=tolerance)


GENERATORS = {
    "NonZero": _non_zero,
    "Compress": _compress,
    "Unique": _unique,
    "NonMaxSuppression": _non_max_suppression,
    "Det": _det,
}
