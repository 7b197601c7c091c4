"""Convolutions, a tap at a time. Inputs and weights come with channels first."""

import math
from functools import partial

import numpy as np

from tests.e2e.support.dtypes import FLOATS
from tests.e2e.support.oracle import sliding
from tests.e2e.support.oracle.answer import Rule, exactly, widen
from tests.e2e.support.oracle.matrices import BYTES, less_zero_point, products, with_addend


def _mix(x, w, groups):
    """Each place's channels by a matrix of outputs and inputs, in groups."""
    batch, _, *places = x.shape
    matrices = w.reshape(groups, w.shape[0] // groups, w.shape[1])
    y = matrices @ x.reshape(batch, groups, w.shape[1], math.prod(places))
    return y.reshape(batch, w.shape[0], *places)


def _convolve(options, x, w):
    met = sliding.taps(x, sliding.slide(x, w.shape[2:], options), 0)
    return sum(_mix(window, w[..., *tap], options.get("group", 1)) for tap, window in met)


def _cuts(options, reach):
    """Along each axis: where the result starts in all that is reached, and its size."""
    rank, auto_pad = len(reach), options.get("auto_pad", "NOTSET")
    extra = options.get("output_padding", [0] * rank)
    for axis, (stride, _, before, after) in enumerate(sliding.per_axis(options, rank)):
        size, reached = reach[axis]
        whole = reached + extra[axis]
        if "output_shape" in options or auto_pad.startswith("SAME"):
            wanted = options["output_shape"][axis] if "output_shape" in options else size * stride
            yield sliding.split_padding(max(whole - wanted, 0), auto_pad)[0], wanted
        else:
            yield before, whole - before - after


def _spread(options, x, w):
    groups, sizes, kernel = options.get("group", 1), x.shape[2:], w.shape[2:]
    strides, dilations, _, _ = np.transpose(sliding.per_axis(options, len(kernel)))
    reached = (np.array(sizes) - 1) * strides + (np.array(kernel) - 1) * dilations + 1
    cuts = list(_cuts(options, list(zip(sizes, reached, strict=True))))
    room = np.maximum(reached, [start + size for start, size in cuts])
    inputs, outputs = w.shape[0] // groups, w.shape[1] * groups
    w = w.reshape(groups, inputs, *w.shape[1:]).swapaxes(1, 2).reshape(outputs, inputs, *kernel)
    y = np.zeros((len(x), outputs, *room), x.dtype)
    for tap in np.ndindex(kernel):
        each = zip(sizes, strides, tap * dilations, strict=True)
        places = np.ix_(*(np.arange(size) * stride + start for size, stride, start in each))
        y[:, :, *places] += _mix(x, w[..., *tap], groups)
    return y[:, :, *(slice(start, start + size) for start, size in cuts)]


def _per_channel(values, rank):
    return values.reshape(values.size, *[1] * (rank - 2))


def _with_bias(multiply, x, w, bias=None, **options):
    count = x.shape[1] // options.get("group", 1) * math.prod(w.shape[2:])
    value, error = products(partial(multiply, options), [x, w], count)
    addend = 0 if bias is None else _per_channel(widen(bias), x.ndim)
    return with_addend(value, error, addend, x.dtype)


def _conv_integer(x, w, x_zero=None, w_zero=None, **options):
    w_zero = None if w_zero is None else _per_channel(w_zero, w.ndim + 1)
    return exactly(_convolve(options, less_zero_point(x, x_zero), less_zero_point(w, w_zero)))


RULES = {
    "Conv": Rule(partial(_with_bias, _convolve), FLOATS),
    "ConvTranspose": Rule(partial(_with_bias, _spread), FLOATS),
    "ConvInteger": Rule(_conv_integer, BYTES),
}
