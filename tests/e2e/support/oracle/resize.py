"""Resize. Coordinates come from exact fractions, so that a tie is a tie."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tests.e2e.support.dtypes import ALL, cast, is_float
from tests.e2e.support.oracle.answer import Answer, Rule, moved, smallest, unit_roundoff
from tests.e2e.support.oracle.matrices import bounded

_HALF = Fraction(1, 2)
_NEAREST = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    number: int
    size: int
    output: int
    scale: Fraction
    start: Fraction
    end: Fraction

    def original(self, index, mode):
        width, last = self.scale * self.size, self.size - 1
        centre = (index + _HALF) / self.scale - _HALF
        share = Fraction(index, self.output - 1) if self.output > 1 else None
        cropped = self.start + (self.end - self.start) * (_HALF if share is None else share)
        return {
            "half_pixel": centre,
            "half_pixel_symmetric": centre + self.size * _HALF * (1 - self.output / width),
            "pytorch_half_pixel": centre * (self.output > 1),
            "tf_half_pixel_for_nn": centre + _HALF,
            "asymmetric": index / self.scale,
            "align_corners": Fraction(share or 0) * last,
            "tf_crop_and_resize": cropped * last,
        }[mode]

    def coordinates(self, mode):
        first, step = self.original(0, mode), self.original(1, mode) - self.original(0, mode)
        unit = math.lcm(first.denominator, step.denominator)
        indices = np.arange(self.output, dtype=np.longdouble)
        return (int(first * unit) + int(step * unit) * indices) / unit


def _meant(scale):
    """The fraction that rounds to a float32, if the product of its terms is at most 2^22."""
    exact = Fraction(float(scale))
    simple = exact.limit_denominator(max(math.isqrt(int(2**22 / exact)), 1))
    return simple if np.float32(float(simple)) == scale else exact


def _axes(x, roi, scales, sizes, options):
    numbers = [axis % x.ndim for axis in options.get("axes", range(x.ndim))]
    given = [x.shape[axis] for axis in numbers]
    if sizes is None or not len(sizes):
        outputs = (np.float32(scales) * np.float32(given)).astype(int).tolist()
        scales = [_meant(np.float32(scale)) for scale in scales]
    else:
        outputs = [int(size) for size in sizes]
        scales = [Fraction(*pair) if pair[1] else None for pair in zip(outputs, given, strict=True)]
        choose = {"not_larger": min, "not_smaller": max}.get(
            options.get("keep_aspect_ratio_policy")
        )
        if choose and any(given):
            scales = [choose(scale for scale in scales if scale is not None)] * len(given)
            outputs = [int(scales[0] * size + _HALF) for size in given]
    if options.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        roi = [0] * len(given) + [1] * len(given)
    ends = [Fraction(float(share)) for share in roi]
    columns = [numbers, given, outputs, scales, ends[: len(given)], ends[len(given) :]]
    return [_Axis(*row) for row in zip(*columns, strict=True)]


def _along(axis, values, rank):
    return values.reshape(-1, *[1] * (rank - 1 - axis.number))


def _weights(axis, at, options):
    """The places of each result's taps, their weights, and the sum that those were divided by."""
    squeeze = min(axis.scale, 1) if options.get("antialias") else Fraction(1)
    is_linear, a = options["mode"] == "linear", options.get("cubic_coeff_a", -0.75)
    reach = math.ceil((1 if is_linear else 2) / squeeze)
    places = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
    d = np.abs(places - at) * squeeze.numerator / squeeze.denominator
    cubics = [(a + 2) * d**3 - (a + 3) * d**2 + 1, a * d**3 - 5 * a * d**2 + 8 * a * d - 4 * a]
    weights = np.maximum(1 - d, 0) if is_linear else np.select([d <= 1, d < 2], cubics)
    if options.get("exclude_outside"):
        weights = weights * ((places >= 0) & (places < axis.size))
    total = np.where(weights.sum(0) == 0, 1, weights.sum(0))
    return np.clip(places, 0, axis.size - 1).astype(np.int64), weights / total, np.abs(total)


def _blend(x, axes, coordinates, options):
    real = x.dtype if is_float(x.dtype) else np.dtype("float32" if x.itemsize <= 2 else "float64")
    value = x.astype(np.float64).astype(np.longdouble if real == np.float64 else np.float64)
    error = np.zeros_like(value) if is_float(x.dtype) else unit_roundoff(real) * np.abs(value)
    for axis, at in zip(axes, coordinates, strict=True):
        places, weights, total = _weights(axis, at, options)
        # Weights come from coordinates in float64.
        doubt = 2.0**-49 * (axis.size + 4) / total
        roundoff = unit_roundoff(real) * (2 + min(len(places), 8 + math.log2(len(places))))
        spread = (len(places), axis.output, *[1] * (x.ndim - 1 - axis.number))
        slack = (np.abs(weights) * roundoff + doubt).astype(value.dtype).reshape(spread)
        weights = weights.astype(value.dtype).reshape(spread)
        terms, errors = (np.take(each, places, axis.number) for each in (value, error))
        value = np.where(weights == 0, 0, terms * weights).sum(axis.number)
        errors = np.abs(weights) * errors + slack * np.abs(terms) + smallest(real)
        error = np.where(np.isfinite(errors), errors, 0).sum(axis.number)
    if is_float(x.dtype):
        return bounded(value, error, x.dtype)
    return Answer(*(cast(value + sign * error, x.dtype, "rint") for sign in (-1, 1)), x.dtype)


def _resize(x, roi=None, scales=None, sizes=None, **options):
    axes = _axes(x, roi, scales, sizes, options)
    shape = list(x.shape)
    for axis in axes:
        shape[axis.number] = axis.output
    axes = [axis for axis in axes if (axis.scale, axis.start, axis.end) != (1, 0, 1)]
    mode = options.get("coordinate_transformation_mode", "half_pixel")
    if not axes or 0 in shape or (tuple(shape) == x.shape and mode != "tf_crop_and_resize"):
        return moved(np.resize(x, shape))
    coordinates = [axis.coordinates(mode) for axis in axes]
    if options.get("mode", "nearest") == "nearest":
        nearest = _NEAREST[options.get("nearest_mode", "round_prefer_floor")]
        for axis, at in zip(axes, coordinates, strict=True):
            x = np.take(x, nearest(at).astype(np.int64), axis.number, mode="clip")
        *bounds, dtype = moved(x)
    else:
        *bounds, dtype = _blend(x, axes, coordinates, options)
    fill = cast(np.float64(options.get("extrapolation_value", 0)), dtype, "rint")
    for axis, at in zip(axes, coordinates, strict=True):
        outside = _along(axis, (at < 0) | (at > axis.size - 1), x.ndim)
        if mode == "tf_crop_and_resize":
            bounds = [np.where(outside, fill.astype(bound.dtype), bound) for bound in bounds]
    return Answer(*bounds, dtype)


RULES = {"Resize": Rule(_resize, ALL)}
