"""NumPy, writing into `out` wherever it can. It has no erf, and so no Gelu."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bench.call import Array, Call
from bench.peers.serve import UnsupportedError, serve


def where(mask: Array, x: Array, y: Array, out: Array) -> Array:  # noqa: ARG001 (it has no `out`)
    return np.where(mask, x, y)


def copy(x: Array, out: Array, **_: str) -> Array:
    out[...] = x
    return out


def sigmoid(x: Array, out: Array) -> Array:
    np.exp(np.negative(x, out=out), out=out)
    out += out.dtype.type(1)
    return np.reciprocal(out, out=out)


def softmax(x: Array, out: Array) -> Array:
    np.exp(np.subtract(x, x.max(-1, keepdims=True), out=out), out=out)
    out /= out.sum(-1, keepdims=True)
    return out


def layer_norm(x: Array, scale: Array, bias: Array, out: Array) -> Array:
    """Sums of 16-bit floats would be too coarse in their own dtype."""
    np.subtract(x, x.mean(-1, np.float32, keepdims=True).astype(x.dtype), out=out)
    variance = np.square(out).mean(-1, np.float32, keepdims=True)
    out *= (1 / np.sqrt(variance + 1e-5)).astype(x.dtype)
    out *= scale
    out += bias
    return out


def block_channels(x: Array, out: Array, **_: str) -> Array:
    images, _channels, *plane = x.shape
    return copy(np.moveaxis(x.reshape(images, -1, out.shape[-1], *plane), 2, -1), out)


def scale_and_clip(x: Array, scale: Array, bias: Array, out: Array) -> Array:
    np.add(np.multiply(x, scale, out=out), bias, out=out)
    return np.maximum(out, 0, out=out)


OPERATORS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Less": np.less,
    "Where": where,
    "Cast": copy,
    "Exp": np.exp,
    "Sigmoid": sigmoid,
    "Softmax": softmax,
    "LayerNormalization": layer_norm,
    "Add+LayerNormalization": lambda x, y, scale, bias, out: layer_norm(
        np.add(x, y, out=out), scale, bias, out
    ),
    "ReduceSum": lambda x, out, axes: np.sum(x, tuple(axes), keepdims=True, out=out),
    "ReduceMax": lambda x, out, axes: np.max(x, tuple(axes), keepdims=True, out=out),
    "Transpose": lambda x, out: copy(x.T, out),
    "TransData": block_channels,
    "SwiGLU": lambda gate, x, out: np.multiply(
        np.multiply(sigmoid(gate, out), gate, out=out), x, out=out
    ),
    "Mul+Add+Relu": scale_and_clip,
}


class NumPyKernel:
    def __init__(self, call: Call) -> None:
        if call.op not in OPERATORS:
            raise UnsupportedError
        self._run = partial(OPERATORS[call.op], **call.attrs)

    def bind(self, inputs: list[Array], output: Array) -> None:
        self._run = partial(self._run, *inputs, out=output)

    def run(self) -> None:
        self._output = self._run()

    def result(self) -> Array:
        return self._output


if __name__ == "__main__":
    serve(NumPyKernel)
