"""The operators that move data by its position, or make it from a shape."""

import math
from fractions import Fraction

import numpy as np

from tests.e2e.support.dtypes import ALL, FLOATS, NUMBERS, cast, is_float
from tests.e2e.support.oracle.answer import Rule, exactly, moved


def _ints(values):
    return [int(value) for value in np.ravel(values)]


def _moving(function, dtypes=ALL):
    return Rule(lambda *inputs, **attributes: moved(function(*inputs, **attributes)), dtypes)


def _split(x, split=None, axis=0, num_outputs=None):
    if split is None:
        split = [-(-x.shape[axis] // num_outputs)] * num_outputs
    return [moved(part) for part in np.split(x, np.cumsum(_ints(split))[:-1], axis)]


def _slice(x, starts, ends, axes=None, steps=None):
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(*map(_ints, (axes, starts, ends, steps)), strict=True):
        # Going backwards, ONNX clamps a start before the first element to it. Python does not.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[(*index, ...)]


def _pad(x, pads, constant_value=None, axes=None, mode="constant"):
    pads, axes = _ints(pads), _ints(range(x.ndim) if axes is None else axes)
    fill = cast(0 if constant_value is None else constant_value, x.dtype).reshape(())
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        kept = np.arange(max(-before, 0), x.shape[axis] + min(after, 0))
        widths = max(before, 0), max(after, 0)
        if mode != "constant":
            x = np.take(x, np.pad(kept, widths, mode), axis)
            continue
        x = np.moveaxis(x, axis, 0)
        first, last = (np.broadcast_to(fill, (width, *x.shape[1:])) for width in widths)
        x = np.concatenate([first, x, last])
        x = np.moveaxis(x[max(-before, 0) : len(x) + min(after, 0)], 0, axis)
    return x


def _reshape(x, shape, allowzero=0):
    sizes = enumerate(_ints(shape))
    return x.reshape([x.shape[i] if size == 0 and not allowzero else size for i, size in sizes])


def _flatten(x, axis=1):
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(x, axes=None):
    return x.squeeze(None if axes is None else tuple(_ints(axes)))


def _expand(x, shape):
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, _ints(shape)))


def _depth_to_space(x, blocksize, mode="DCR"):
    (n, c, h, w), b = x.shape, blocksize
    if mode == "DCR":
        y = np.einsum("nijchw->nchiwj", x.reshape(n, b, b, c // b**2, h, w))
    else:
        y = np.einsum("ncijhw->nchiwj", x.reshape(n, c // b**2, b, b, h, w))
    return y.reshape(n, c // b**2, h * b, w * b)


def _space_to_depth(x, blocksize, mode="DCR"):
    (n, c, h, w), b = x.shape, blocksize
    order = "nchiwj->nijchw" if mode == "DCR" else "nchiwj->ncijhw"
    y = np.einsum(order, x.reshape(n, c, h // b, b, w // b, b))
    return y.reshape(n, c * b**2, h // b, w // b)


def _trilu(x, k=None, upper=1):
    k = 0 if k is None else np.asarray(k).item()
    diagonal = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return np.where(diagonal >= k if upper else diagonal <= k, x, np.zeros((), x.dtype))


def _range(start, limit, delta):
    bounds = start, limit, delta
    if not isinstance(start, np.ndarray):
        whole = all(isinstance(number, int) for number in bounds)
        bounds = np.array(bounds, np.int64 if whole else np.float32)
    dtype = bounds[0].dtype
    start, limit, delta = (Fraction((float if is_float(dtype) else int)(b)) for b in bounds)
    if not is_float(dtype):
        return moved(np.array(range(int(start), int(limit), int(delta)), dtype))
    count = math.ceil(float(limit - start) / float(delta))
    return exactly(np.array([float(start + i * delta) for i in range(count)]), dtype)


def _as_tensor(value):
    """A plain number or list is int64 or float32."""
    if isinstance(value, np.ndarray):
        return value
    value = np.asarray(value)
    return value.astype(np.float32) if is_float(value.dtype) else value


def _constant(**attributes):
    ((name, value),) = attributes.items()
    return np.asarray(value, np.float32) if "float" in name else _as_tensor(value)


def _constant_of_shape(shape, value=0.0):
    return np.broadcast_to(_as_tensor(value).reshape(()), _ints(shape))


def _dropout(x, ratio=None, training_mode=None, seed=None):  # noqa: ARG001 - nothing is dropped
    assert not training_mode or ratio == 0
    return [moved(x), moved(np.ones(x.shape, bool))]


RULES = {
    "Concat": _moving(lambda *xs, axis: np.concatenate(xs, axis)),
    "Split": Rule(_split, ALL, outputs=None),
    "Slice": _moving(_slice),
    "Pad": _moving(_pad),
    "Tile": _moving(lambda x, repeats: np.tile(x, _ints(repeats))),
    "Expand": _moving(_expand),
    "Transpose": _moving(lambda x, perm=None: x.transpose(perm)),
    "Reshape": _moving(_reshape),
    "Flatten": _moving(_flatten),
    "Squeeze": _moving(_squeeze),
    "Unsqueeze": _moving(lambda x, axes: np.expand_dims(x, _ints(axes))),
    "DepthToSpace": _moving(_depth_to_space),
    "SpaceToDepth": _moving(_space_to_depth),
    "Trilu": _moving(_trilu),
    "Range": Rule(_range, NUMBERS),
    "Shape": _moving(lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64)),
    "Size": _moving(lambda x: np.int64(x.size)),
    "Constant": _moving(_constant),
    "ConstantOfShape": _moving(_constant_of_shape),
    "Dropout": Rule(_dropout, FLOATS),
    # The move is all in where its result is placed.
    "TransData": _moving(lambda x, **_formats: x),
}
