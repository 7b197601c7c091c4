"""Random calls of the reductions and normalisations."""

import math
from functools import partial

import numpy as np

from tests.e2e.support import oracle
from tests.e2e.support.calls.draw import ranks_from
from tests.e2e.support.dtypes import is_float


def _factors(draw):
    """No order of multiplying these overflows, or wraps to 0."""
    if not is_float(draw.dtype):
        return np.asarray(draw.tensor() | 1)
    spread = min(1, 4 / math.sqrt(max(math.prod(draw.shape), 1)))
    sizes = 2 ** draw.rng.normal(0, spread, draw.shape)
    return np.asarray(sizes * draw.rng.choice([-1, 1], draw.shape)).astype(draw.dtype)


def _nearly_all(draw, value):
    """So that long reductions give either answer."""
    rare = draw.rng.random(draw.shape) * max([1, *draw.shape]) < 0.7
    return np.asarray(rare != value).astype(draw.dtype)


_TERMS = {
    "ReduceProd": _factors,
    "ReduceLogSum": lambda draw: draw.positive(),
    "ReduceAll": partial(_nearly_all, value=True),
    "ReduceAny": partial(_nearly_all, value=False),
}


def terms(op, draw):
    return _TERMS[op](draw) if op in _TERMS else draw.tensor()


def _reduction(op, draw):
    options = draw.some(keepdims=[0, 1], noop_with_empty_axes=[0, 1])
    return draw.with_shape_inputs([terms(op, draw)], options, axes=draw.axes())


def _caffe_reduction(draw):
    options = draw.some(
        operation=["SUM", "ASUM", "SUMSQ", "MEAN"], axis=[draw.axis()], coeff=[0.1, -2.0]
    )
    return [draw.tensor()], options


def _position(draw):
    options = {"axis": draw.filled_axis(), **draw.some(keepdims=[0, 1], select_last_index=[0, 1])}
    return [draw.tensor()], options


def _cumulative_sum(draw):
    options = draw.some(exclusive=[0, 1], reverse=[0, 1])
    return draw.with_shape_inputs([draw.tensor()], options, axis=draw.axis())


def _top_k(draw):
    axis = draw.axis()
    length = draw.shape[axis]
    k = min(length, draw.pick(0, 1, 2, 5, 17, length // 2, length))
    options = {"axis": axis, **draw.some(largest=[0, 1], sorted=[0, 1])}
    if draw.pick(False, True):
        return [draw.tensor()], options | {"k": k}
    return [draw.tensor(), np.int64([k])], options


def _along_an_axis(draw, **choices):
    return [draw.tensor()], {"axis": draw.axis(), **draw.some(**choices)}


def _layer(draw):
    inputs, options = _along_an_axis(draw, outputs=[3], epsilon=[0.25])
    return inputs + [draw.operand() for _ in range(draw.between(1, 2))], options


def _root_mean_square(draw):
    inputs, options = _along_an_axis(draw, epsilon=[0.25])
    return [*inputs, draw.operand()], options


def _by_channel(draw, count=2):
    parameters = [draw.tensor(draw.shape[1:2]) for _ in range(count)]
    return [draw.tensor(), *parameters], draw.some(epsilon=[0.25])


def _group(draw):
    inputs, options = _by_channel(draw)
    channels = draw.shape[1]
    groups = [count for count in (1, 2, 3, 4, 5, 8, channels) if count and channels % count == 0]
    return inputs, options | {"num_groups": draw.pick(*groups)}


def _batch(draw):
    inputs, options = _by_channel(draw, 3)
    if draw.pick(False, False, True):
        options |= {"training_mode": 1, **draw.some(outputs=[3], momentum=[0.75])}
    return [*inputs, draw.positive(draw.shape[1:2])], options


GENERATORS = {
    **{op: (partial(_reduction, op), ranks_from(0)) for op in oracle.REDUCTIONS},
    "Reduction": (_caffe_reduction, ranks_from(1)),
    "ArgMax": (_position, ranks_from(1)),
    "ArgMin": (_position, ranks_from(1)),
    "CumSum": (_cumulative_sum, ranks_from(1)),
    "TopK": (_top_k, ranks_from(1)),
    "Softmax": (_along_an_axis, ranks_from(1)),
    "LogSoftmax": (_along_an_axis, ranks_from(1)),
    "Hardmax": (_along_an_axis, ranks_from(1)),
    "LpNormalization": (partial(_along_an_axis, p=[1, 2]), ranks_from(1)),
    "LayerNormalization": (_layer, ranks_from(1)),
    "RMSNormalization": (_root_mean_square, ranks_from(1)),
    "InstanceNormalization": (_by_channel, ranks_from(3)),
    "GroupNormalization": (_group, ranks_from(2)),
    "BatchNormalization": (_batch, ranks_from(2)),
    "MeanVarianceNormalization": (
        lambda draw: (
            [draw.tensor()],
            {"axes": draw.axes() or [draw.axis()], **draw.some(epsilon=[0.25])},
        ),
        ranks_from(1),
    ),
}
