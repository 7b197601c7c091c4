"""Networks for the tests, as ONNX models, and a way to run one node at a time."""

import math

import numpy as np
from onnx import helper, numpy_helper

from tests.e2e.support.onnx_models import attributes_of


class Network:
    """`net.Relu(x)` adds a node, and gives its output's name. An array becomes a weight."""

    def __init__(self, seed=0, dtype="float32"):
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(dtype)
        self._graph = helper.make_graph([], "network", [], [])

    def normal(self, *shape, scale=1.0):
        return np.asarray(scale * self.rng.standard_normal(shape), self.dtype)

    def filters(self, *shape):
        """They keep a result about as large as its input."""
        return self.normal(*shape, scale=math.prod(shape[1:]) ** -0.5)

    def input(self, name, *shape, dtype=None):
        number = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, number, shape))
        return name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            name = f"{op}{len(self._graph.node)}"
            results = [name, *(f"{name}.{i}" for i in range(1, outputs))]
            names = [each if isinstance(each, str) else self._weight(each) for each in inputs]
            self._graph.node.append(helper.make_node(op, names, results, name, **attributes))
            return name if outputs == 1 else results

        return add

    def model(self, *outputs):
        opsets = [helper.make_opsetid("", 21)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=10)
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        return model

    def _weight(self, value):
        name = f"w{len(self._graph.initializer)}"
        array = np.asarray(value, self.dtype if isinstance(value, float) else None)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def run_unfused(kiln, model, feeds):
    """Makes a call for each node."""
    known = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    known |= {"": None, **feeds}
    for node in model.graph.node:
        inputs = (known[name] for name in node.input)
        result = kiln.call(node.op_type, *inputs, outputs=len(node.output), **attributes_of(node))
        known.update(zip(node.output, result.outputs, strict=True))
    return [known[each.name] for each in model.graph.output]


def classifier():
    """Conv, pool, conv, a residual block and a dense layer, for x[batch, 3, height, width]."""
    net = Network()
    x = net.input("x", "batch", 3, "height", "width")
    x = net.Relu(net.Conv(x, net.filters(20, 3, 5, 5), net.normal(20), pads=[2] * 4))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.Conv(x, net.filters(40, 20, 3, 3), pads=[1] * 4)
    x = net.Relu(net.BatchNormalization(x, *net.normal(3, 40), np.exp(net.normal(40))))
    inner = net.Conv(x, net.filters(40, 1, 3, 3), net.normal(40), pads=[1] * 4, group=40)
    features = net.Relu(net.Add(x, net.Conv(net.HardSwish(inner), net.filters(40, 40, 1, 1))))
    pooled = net.Flatten(net.GlobalAveragePool(features))
    return net.model(net.Gemm(pooled, net.filters(10, 40), net.normal(10), transB=1), features)


def transformer_block(width=48, heads=4):
    """As exporters write it, for x[batch, length, width] and mask[batch, length]."""
    net = Network()
    x = net.input("x", "batch", "length", width)
    mask = net.input("mask", "batch", "length", dtype="int64")

    def dense(x, before, after):
        return net.Add(net.MatMul(x, net.filters(after, before).T), net.normal(after))

    def by_head(x, order):
        batch, length = (net.Unsqueeze(net.Gather(net.Shape(x), axis), [0]) for axis in (0, 1))
        shape = net.Concat(batch, length, [heads], [-1], axis=0)
        return net.Transpose(net.Reshape(x, shape), perm=order)

    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    queries, keys, values = (by_head(dense(x, width, width), order) for order in orders)
    hidden = net.Mul(net.Sub(1.0, net.CastLike(net.Unsqueeze(mask, [1, 2]), x)), -1e4)
    scores = net.Add(net.Div(net.MatMul(queries, keys), math.sqrt(width / heads)), hidden)
    mixed = net.Transpose(net.MatMul(net.Softmax(scores), values), perm=[0, 2, 1, 3])
    attended = dense(net.Reshape(mixed, net.Shape(x)), width, width)
    x = net.LayerNormalization(net.Add(x, attended), *net.normal(2, width))
    fed = dense(net.Gelu(dense(x, width, 4 * width)), 4 * width, width)
    return net.model(net.LayerNormalization(net.Add(x, fed), *net.normal(2, width)))
