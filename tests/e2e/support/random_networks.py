"""Seeded networks of layers that the compiler fuses, blocks, folds and reads as views."""

import math
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from tests.e2e.support.networks import Network

_SIZES = 1, 2, 3, 5, 8, 16, 17, 20, 32, 40
_MOST_ELEMENTS = 30_000


class _Tensor(NamedTuple):
    name: str
    shape: tuple


def random_network(seed, *, contractions, dtype="float32"):
    """A model and its feeds. Each layer is continuous, so a rounding changes its result little."""
    return _Drawing(seed, dtype).draw(contractions)


class _Drawing:
    """A layer gives the name and the shape of its result, or None if it does not suit its input."""

    def __init__(self, seed, dtype):
        self.net = Network(seed, dtype)
        self.rng = self.net.rng
        self.tensors = []
        self.feeds = {}

    def draw(self, contractions):
        layers = [self.activation, self.operand, self.residual, self.residual] * 2
        layers += [self.transpose, self.reshape, self.slice, self.concat, self.pad, self.split]
        layers += [self.gather, self.reduce, self.normalize, self.batch_norm, self.pool]
        layers += [self.select, self.resize, self.cast]
        sums = [self.conv, self.conv, self.dense, self.product] * 3
        sums += [self.conv_transpose, self.gemm]
        layers += sums * contractions
        sides = self.rng.integers(1, 10, self.pick(0, 1, 1, 2, 2, 2, 2, 3)).tolist()
        shape = (self.pick(1, 2, 3), self.pick(*_SIZES), *sides)
        self.tensors.append(_Tensor(self.input(shape), shape))
        for _ in range(self.rng.integers(3, 24)):
            x = self.pick(*self.tensors[-self.pick(1, 1, 1, 3) :])
            layer = self.pick(*layers)
            name, shape = layer(x) or x
            # A lone sum can cancel, and then a rounding of its terms is a large share of it.
            fewest = 2 if layer in sums else 1
            if name != x.name and fewest <= math.prod(shape) <= _MOST_ELEMENTS:
                self.tensors.append(_Tensor(name, tuple(shape)))
        others = [self.pick(*self.tensors) for _ in range(self.pick(0, 0, 1, 3))]
        outputs = dict.fromkeys(each.name for each in [self.tensors[-1], *others])
        return self.net.model(*outputs), self.feeds

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def axis(self, x):
        return int(self.rng.integers(len(x.shape)))

    def input(self, shape):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self.net.normal(*shape)
        return self.net.input(name, *shape)

    def activation(self, x):
        op = self.pick("Relu", "Relu", "Tanh", "Sigmoid", "Neg", "Abs", "LeakyRelu", "Gelu", "Clip")
        return getattr(self.net, op)(x.name, *[-1.0, 2.0] * (op == "Clip")), x.shape

    def combine(self, *operands):
        op = self.pick("Add", "Add", "Sub", "Mul", "Max")
        return getattr(self.net, op)(*operands[:: self.pick(1, -1)])

    def operand(self, x):
        shape = [self.pick(1, size) for size in x.shape][self.pick(0, 1, len(x.shape)) :]
        other = self.input(shape) if self.pick(False, False, True) else self.net.normal(*shape)
        return self.combine(x.name, other), x.shape

    def residual(self, x):
        def fits(other):
            pairs = zip(other.shape[::-1], x.shape[::-1], strict=False)
            return all(a == b or 1 in (a, b) for a, b in pairs)

        other = self.pick(*filter(fits, self.tensors))
        return self.combine(x.name, other.name), np.broadcast_shapes(x.shape, other.shape)

    def select(self, x):
        mask = self.rng.random([self.pick(1, size) for size in x.shape]) < 0.7
        return self.net.Where(mask, x.name, self.net.Neg(x.name)), x.shape

    def cast(self, x):
        return self.net.CastLike(self.net.Cast(x.name, to=TensorProto.DOUBLE), x.name), x.shape

    def transpose(self, x):
        order = self.rng.permutation(len(x.shape)).tolist()
        return self.net.Transpose(x.name, perm=order), [x.shape[axis] for axis in order]

    def reshape(self, x):
        axis = self.axis(x)
        before, (size, *after) = x.shape[:axis], x.shape[axis:]
        if len(x.shape) < 5 and self.pick(False, True):
            factor = self.pick(*(each for each in range(1, size + 1) if size % each == 0))
            rest = [factor, size // factor, *after]
        else:
            rest = [size * math.prod(after[:1]), *after[1:]]
        shape = self.net.Concat(self.net.Shape(x.name, end=axis), [-1, *rest[1:]], axis=0)
        return self.net.Reshape(x.name, shape), [*before, *rest]

    def slice(self, x):
        axis, step = self.axis(x), self.pick(1, 1, 2, -1)
        start, end = int(self.rng.integers(x.shape[axis])), step * _MOST_ELEMENTS * 2
        size = len(range(x.shape[axis])[start:end:step])
        return self.net.Slice(x.name, [start], [end], [axis], [step]), _resized(x, axis, size)

    def gather(self, x):
        axis, count = self.axis(x), self.pick(*_SIZES)
        indices = self.rng.integers(-x.shape[axis], x.shape[axis], count)
        return self.net.Gather(x.name, indices, axis=axis), _resized(x, axis, count)

    def concat(self, x):
        axis = self.axis(x)
        fit = [each for each in self.tensors if _resized(each, axis, 0) == _resized(x, axis, 0)]
        other = self.pick(*(each for each in fit if len(each.shape) == len(x.shape)))
        size = x.shape[axis] + other.shape[axis]
        return self.net.Concat(x.name, other.name, axis=axis), _resized(x, axis, size)

    def split(self, x):
        axis = self.axis(x)
        if x.shape[axis] % 2:
            return None
        halves = self.net.Split(x.name, axis=axis, num_outputs=2, outputs=2)
        return self.combine(*halves), _resized(x, axis, x.shape[axis] // 2)

    def pad(self, x):
        axis, pads = self.axis(x), self.rng.integers(0, 3, 2)
        name = self.net.Pad(x.name, pads, 0.5, [axis], mode=self.pick("constant", "edge"))
        return name, _resized(x, axis, x.shape[axis] + int(pads.sum()))

    def reduce(self, x):
        axis, op = self.axis(x), self.pick(self.net.ReduceMean, self.net.ReduceMax)
        reduced = op(x.name, [axis])
        centred = self.combine(x.name, reduced)
        return self.pick((reduced, _resized(x, axis, 1)), (centred, x.shape))

    def normalize(self, x):
        if self.pick(False, True):
            return self.net.Softmax(self.net.Tanh(x.name), axis=self.axis(x)), x.shape
        weights = self.net.normal(2, x.shape[-1])
        return self.net.LayerNormalization(x.name, *weights, epsilon=1.0), x.shape

    def batch_norm(self, x):
        if len(x.shape) < 2:
            return None
        *weights, spread = self.net.normal(4, x.shape[1])
        return self.net.BatchNormalization(x.name, *weights, 1 + np.abs(spread)), x.shape

    def resize(self, x):
        if len(x.shape) != 4:
            return None
        shape = [*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]]
        return self.net.Resize(x.name, "", "", shape, mode=self.pick("nearest", "linear")), shape

    def window(self, x):
        """Attributes, and the sides of the result."""
        kernel = [min(self.pick(1, 2, 3, 3), side + 1) for side in x.shape[2:]]
        strides = [self.pick(1, 1, 1, 2) for _ in kernel]
        pads = [size // 2 for size in kernel] + [(size - 1) // 2 for size in kernel]
        sides = [-(-side // stride) for side, stride in zip(x.shape[2:], strides, strict=True)]
        return {"kernel_shape": kernel, "strides": strides, "pads": pads}, sides

    def pool(self, x):
        if len(x.shape) < 3:
            return None
        if self.pick(False, False, True):
            op = self.pick(self.net.GlobalAveragePool, self.net.GlobalMaxPool)
            return op(x.name), [*x.shape[:2], *(1 for _ in x.shape[2:])]
        attributes, sides = self.window(x)
        op = self.pick(self.net.MaxPool, self.net.AveragePool)
        return op(x.name, **attributes), [*x.shape[:2], *sides]

    def conv(self, x):
        if len(x.shape) < 3:
            return None
        (attributes, sides), (batch, channels) = self.window(x), x.shape[:2]
        group = self.pick(1, 1, 1, channels, math.gcd(channels, 4))
        count = self.pick(channels, self.pick(*_SIZES) if group == 1 else 2 * group)
        weights = [self.net.filters(count, channels // group, *attributes["kernel_shape"])]
        weights += [self.net.normal(count)] * self.pick(0, 1)
        return self.net.Conv(x.name, *weights, group=group, **attributes), [batch, count, *sides]

    def conv_transpose(self, x):
        if len(x.shape) < 3:
            return None
        count, twos = self.pick(*_SIZES), [2] * len(x.shape[2:])
        filters = self.net.filters(count, x.shape[1], *twos).swapaxes(0, 1)
        name = self.net.ConvTranspose(x.name, filters, self.net.normal(count), strides=twos)
        return name, [x.shape[0], count, *(2 * side for side in x.shape[2:])]

    def dense(self, x):
        count = self.pick(x.shape[-1], self.pick(*_SIZES))
        if count * x.shape[-1] > _MOST_ELEMENTS:
            return None
        name = self.net.MatMul(x.name, self.net.filters(count, x.shape[-1]).T)
        return name, [*x.shape[:-1], count]

    def gemm(self, x):
        rows, count = x.shape[0], self.pick(*_SIZES)
        weights = self.net.filters(count, math.prod(x.shape[1:])), self.net.normal(count)
        name = self.net.Gemm(self.net.Flatten(x.name), *weights, transB=1, beta=0.5)
        return name, [rows, count]

    def product(self, x):
        """Of two computed tensors, as in attention."""
        if (rank := len(x.shape)) < 2:
            return None
        other = self.pick(*(each for each in self.tensors if each.shape == x.shape))
        turned = self.net.Transpose(other.name, perm=[*range(rank - 2), rank - 1, rank - 2])
        name = self.net.Div(self.net.MatMul(x.name, turned), float(x.shape[-1]))
        return name, [*x.shape[:-1], x.shape[-2]]


def _resized(x, axis, size):
    return [*x.shape[:axis], size, *x.shape[axis + 1 :]]
