"""Running results, and operators that move or reinterpret elements."""

import numpy as np
from onnx import helper

from tests.e2e.support.dtypes import ALL, NUMBERS, cast, is_float
from tests.e2e.support.peer_draws import any_float, call_in, maybe, pick, sizes, some_of, values
from tests.e2e.support.peers import Call, onnx_reference, onnx_runtime


def _along_any_axis(rng):
    """A shape, and an axis of it that may be long."""
    shape = sizes(rng, pick(rng, 1, 2, 3, 4), high=4)
    axis = int(rng.integers(-len(shape), len(shape)))
    shape[axis] = pick(rng, 1, 2, 3, 16, 37, 100)
    return shape, axis


def numpy_cum_prod(_, call):
    x, axis = call.inputs
    step = -1 if call.attributes.get("reverse") else 1
    factors = np.moveaxis(x, axis, 0)[::step]
    if call.attributes.get("exclusive"):
        factors = np.concatenate([np.ones_like(factors[:1]), factors[:-1]])
    return [np.moveaxis(np.cumprod(factors, 0, x.dtype)[::step], 0, axis)]


def cum_prod(rng):
    dtype, (shape, axis) = pick(rng, any_float(rng), pick(rng, *NUMBERS)), _along_any_axis(rng)
    # Products of these neither vanish nor, as integers, wrap to 0.
    if is_float(dtype):
        x = cast(rng.choice([-1, 1], shape) * np.exp(rng.normal(0, 0.2, shape)), dtype)
    else:
        x = values(rng, dtype, *shape) | 1
    attributes = some_of(rng, exclusive=pick(rng, 0, 1), reverse=pick(rng, 0, 1))
    return call_in("float64", numpy_cum_prod, [x, np.array(axis)], attributes)


def log_cum_sum_exp(rng):
    def peer(_, call):
        return [np.logaddexp.accumulate(*call.inputs, call.attributes.get("axis", 0))]

    shape, axis = _along_any_axis(rng)
    x = values(rng, any_float(rng), *shape, scale=pick(rng, 1, 1000))
    return call_in("float64", peer, [x], some_of(rng, axis=axis))


def _function(function):
    def draw(rng):
        x = np.abs(values(rng, any_float(rng), *_along_any_axis(rng)[0], scale=pick(rng, 1e-3, 2)))
        return call_in("float64", lambda _, call: [function(*call.inputs)], [x], {})

    return draw


def bit_cast(rng):
    dtype = pick(rng, *NUMBERS)
    to = pick(rng, *(to for to in NUMBERS if np.dtype(to).itemsize == np.dtype(dtype).itemsize))
    x = values(rng, dtype, *sizes(rng, pick(rng, 0, 1, 3), high=19))
    attributes = {"to": helper.np_dtype_to_tensor_dtype(np.dtype(to))}
    return Call([x], attributes, peer=lambda *_: [x.view(to)], tolerance=0)


def eye_like(rng):
    x, to = values(rng, pick(rng, *ALL), *sizes(rng, 2, high=20)), np.dtype(pick(rng, *ALL))
    attributes = some_of(rng, dtype=helper.np_dtype_to_tensor_dtype(to), k=sizes(rng, 1, -9, 9)[0])
    eye = np.eye(*x.shape, attributes.get("k", 0), to if "dtype" in attributes else x.dtype)
    return Call([x], attributes, peer=lambda *_: [eye], tolerance=0)


def center_crop_pad(rng):
    x = values(rng, pick(rng, *ALL), *sizes(rng, pick(rng, 1, 2, 4), high=9))
    axes = rng.permutation(x.ndim)[: rng.integers(x.ndim) + 1] - pick(rng, 0, x.ndim)
    attributes = some_of(rng, axes=axes.tolist())
    shape = np.array(sizes(rng, len(attributes.get("axes", x.shape)), high=9))
    return Call([x, shape], attributes, peer=onnx_reference, tolerance=0)


def tensor_scatter(rng):
    dtype, shape = pick(rng, *ALL), sizes(rng, pick(rng, 3, 4, 5), high=6)
    axis = int(rng.integers(1, len(shape))) - pick(rng, 0, len(shape))
    attributes = some_of(rng, axis=axis, mode=pick(rng, "linear", "circular"))
    axis = attributes.get("axis", -2)
    size = shape[axis] = pick(rng, 1, 5, 40)
    cache = values(rng, dtype, *shape)
    shape[axis] = int(rng.integers(size)) + 1
    last = 3 * size if attributes.get("mode") == "circular" else size - shape[axis]
    inputs = [cache, values(rng, dtype, *shape), maybe(rng, rng.integers(last + 1, size=shape[0]))]
    return Call(inputs, attributes, peer=onnx_reference, opset=24, tolerance=0)


def reverse_sequence(rng):
    def peer(op, call):
        x, lengths = call.inputs
        places = np.arange(x.size).reshape(x.shape)
        return [x.flat[onnx_runtime(op, Call([places, lengths], call.attributes))[0]]]

    x = values(rng, pick(rng, *ALL), *sizes(rng, 2, high=20), *sizes(rng, pick(rng, 0, 1, 2)))
    batch = pick(rng, 0, 1)
    lengths = rng.integers(x.shape[1 - batch] + 1, size=x.shape[batch])
    attributes = {} if batch else {"batch_axis": 0, "time_axis": 1}
    return Call([x, lengths], attributes, peer=peer, tolerance=0)


GENERATORS = {
    "CumProd": cum_prod,
    "LogCumSumExp": log_cum_sum_exp,
    "Expm1": _function(np.expm1),
    "Log1p": _function(np.log1p),
    "BitCast": bit_cast,
    "EyeLike": eye_like,
    "CenterCropPad": center_crop_pad,
    "TensorScatter": tensor_scatter,
    "ReverseSequence": reverse_sequence,
}
