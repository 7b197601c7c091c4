"""Pools, a tap at a time. The input comes with channels first."""

import math

import numpy as np

from tests.e2e.support.dtypes import FLOATS, NUMBERS, is_float
from tests.e2e.support.formats import permute
from tests.e2e.support.oracle import reductions, sliding
from tests.e2e.support.oracle.answer import (
    Rule,
    exactly,
    maximum,
    numbers,
    smallest,
    unit_roundoff,
    widen,
)
from tests.e2e.support.oracle.matrices import bounded


def _flat_indices(x, held_as, storage_order):
    """Each element's index in the format `held_as`; with storage_order, its places reversed."""
    turn = [0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1]]
    shape = permute(x.transpose(turn), "ND", held_as).shape
    return permute(np.arange(x.size).reshape(shape), held_as, "ND").transpose(turn)


def _max_pool(x, kernel_shape, held_as, storage_order=0, **options):
    axes = sliding.slide(x, kernel_shape, options)
    lowest = -np.inf if is_float(x.dtype) else np.iinfo(x.dtype).min
    values = sliding.taps(numbers(x), axes, np.array(lowest, numbers(x).dtype))
    indices = sliding.taps(_flat_indices(x, held_as, storage_order), axes, -1)
    (_, best), (_, where) = next(values), next(indices)
    for (_, value), (_, index) in zip(values, indices, strict=True):
        wins = (value > best) | (np.isnan(value) & ~np.isnan(best)) | (where < 0)
        best, where = maximum(best, value), np.where(wins, index, where)
    return [exactly(best, x.dtype), exactly(where)]


def _average_pool(x, kernel_shape, count_include_pad=0, **options):
    axes = sliding.slide(x, kernel_shape, options)
    count = sliding.count_taps(axes, count_include_pad)
    if count_include_pad and max(options.get("dilations", [1])) > 1:
        count = math.prod(kernel_shape)

    def average(values):
        total = sum(window for _, window in sliding.taps(values, axes, 0))
        return total / count

    # Along each axis, a few taps are added in turn and more by a tree.
    roundings = sum(min(taps, 16 + math.log2(taps)) for taps in kernel_shape)
    error = unit_roundoff(x.dtype) * roundings * average(np.abs(widen(x))) + smallest(x.dtype)
    return bounded(average(widen(x)), error, x.dtype)


def _over_all_places(reduction):
    answer = reductions.RULES[reduction].answer
    return lambda x: answer(x, axes=list(range(2, x.ndim)), noop_with_empty_axes=1)


RULES = {
    "MaxPool": Rule(_max_pool, NUMBERS),
    "AveragePool": Rule(_average_pool, FLOATS),
    "GlobalMaxPool": Rule(_over_all_places("ReduceMax"), NUMBERS),
    "GlobalAveragePool": Rule(_over_all_places("ReduceMean"), FLOATS),
}
