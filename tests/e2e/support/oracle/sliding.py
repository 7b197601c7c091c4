"""Which elements each window of a convolution or a pool meets, by ONNX's formulas."""

import itertools
from functools import reduce
from typing import NamedTuple

import numpy as np


class Axis(NamedTuple):
    size: int
    before: int
    after: int
    # Taps by windows. Those outside 0 to size are in the padding, or past it.
    places: np.ndarray


def per_axis(options, rank):
    """The stride, dilation and two pads of each axis."""
    pads = options.get("pads", [0] * 2 * rank)
    strides, dilations = (options.get(name, [1] * rank) for name in ("strides", "dilations"))
    return list(zip(strides, dilations, pads[:rank], pads[rank:], strict=True))


def split_padding(total, auto_pad):
    small = total // 2
    return (small, total - small) if auto_pad == "SAME_UPPER" else (total - small, small)


def _axis(size, kernel, steps, options):
    stride, dilation, before, after = steps
    auto_pad, span = options.get("auto_pad", "NOTSET"), (kernel - 1) * dilation + 1
    if auto_pad.startswith("SAME"):
        starts = range(0, size, stride)
        before, after = split_padding(max(starts[-1] + span - size, 0) if size else 0, auto_pad)
        starts = range(-before, size - before, stride)
    elif options.get("ceil_mode") and auto_pad == "NOTSET":
        starts = range(-before, size + after - span + stride, stride)
        starts = starts[:-1] if starts and starts[-1] >= size else starts
    else:
        starts = range(-before, size + after - span + 1, stride)
    return Axis(size, before, after, np.add.outer(np.arange(kernel) * dilation, np.int64(starts)))


def slide(x, kernel, options):
    """An Axis for each of `x` after its batch and channels."""
    each = zip(x.shape[2:], kernel, per_axis(options, len(kernel)), strict=True)
    return [_axis(*arguments, options) for arguments in each]


def taps(x, axes, fill):
    """For each tap in order: its index, and what it meets in each window, or else `fill`."""
    padded = np.pad(x, [(0, 0)] * 2 + [(0, 1)] * len(axes), constant_values=fill)
    places = [np.where((a.places >= 0) & (a.places < a.size), a.places, -1) for a in axes]
    for tap in itertools.product(*(range(len(a.places)) for a in axes)):
        yield tap, padded[:, :, *np.ix_(*(each[t] for each, t in zip(places, tap, strict=True)))]


def count_taps(axes, with_padding):
    """How many of each window meet the input, or also its padding."""
    limits = [(-a.before, a.size + a.after) if with_padding else (0, a.size) for a in axes]
    counts = [
        ((a.places >= low) & (a.places < high)).sum(0)
        for a, (low, high) in zip(axes, limits, strict=True)
    ]
    return reduce(np.multiply.outer, counts)
