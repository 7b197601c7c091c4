"""Calls as ONNX models, and the cutting of a model between its changes of layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from bench.call import Call, Node, Tensor

OPSET = 21


def element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def model_of(call: Call) -> ModelProto:
    """Weights are initializers, so that they can be packed."""

    def describe(name: str, tensor: Tensor) -> Any:
        return helper.make_tensor_value_info(name, element_type(tensor.dtype), tensor.shape)

    tensors = {f"x{index}": tensor for index, tensor in enumerate(call.inputs)}
    inputs = [describe(name, each) for name, each in tensors.items() if not each.is_weight]
    constants = {name: each.read() for name, each in tensors.items() if each.is_weight}
    nodes = []
    for node in _nodes_of(call, list(tensors)):
        attrs, names = dict(node.attrs), list(node.inputs)
        for name in attrs.keys() & {"axes", "shape"}:
            names.append(f"{node.name}.{name}")
            constants[names[-1]] = np.array(attrs.pop(name), np.int64)
        if "to" in attrs:
            attrs["to"] = element_type(attrs["to"])
        nodes.append(helper.make_node(node.op, names, [node.name], **attrs))
    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, call.op, inputs, [describe("y", call.output)], initializers)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])


def _nodes_of(call: Call, inputs: list[str]) -> list[Node]:
    if call.op == "TransData":
        images, blocks, *plane, lanes = call.output.shape
        return [
            Node("split", "Reshape", inputs, {"shape": [images, blocks, lanes, *plane]}),
            Node("y", "Transpose", ["split"], {"perm": [0, 1, 3, 4, 2]}),
        ]
    if call.op == "Identity":
        return [Node("y", call.op, inputs[:1])]
    return call.nodes or [Node("y", call.op, inputs, call.attrs)]


def part_of(model: ModelProto, nodes: Sequence[Any]) -> ModelProto:
    """A model of some neighbouring nodes of a float32 chain."""

    def describe(name: str) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)

    used = {name for node in nodes for name in node.input}
    constants = [constant for constant in model.graph.initializer if constant.name in used]
    ends = [describe(nodes[0].input[0])], [describe(nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "part", *ends, constants)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
