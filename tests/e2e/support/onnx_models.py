"""Small ONNX models, and what ONNX Runtime makes of them."""

import numpy as np
import onnx
import onnxruntime
from onnx import AttributeProto, helper, numpy_helper

from tests.e2e.support.dtypes import is_float


def parse(text, opset=21, **weights):
    """A model from a graph in ONNX's own text form, with arrays for its initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def one_node(op, opset, /, inputs, outputs=1, **attributes):
    """A model, and its feeds. None omits an input."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feeds = {name: x for name, x in zip(names, inputs, strict=True) if name}
    node = helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], op, declared, results)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def onnx_runtime(model):
    """A function from feeds to outputs, for a ModelProto or a path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Its rewrites have faults of their own.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def assert_close(outputs, expected, share=1e-5):
    """Floats may differ by a share of the largest value."""
    for got, want in zip(outputs, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if is_float(want.dtype):
            most = share * np.abs(want.astype(float)).max(initial=0, where=np.isfinite(want))
            np.testing.assert_allclose(got.astype(float), want.astype(float), 0, most)
        else:
            np.testing.assert_array_equal(got, want)


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(np.float32)


def _attribute_value(attribute):
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.TENSOR:
        return numpy_helper.to_array(value)
    return value.decode() if attribute.type == AttributeProto.STRING else value


def attributes_of(node):
    return {attribute.name: _attribute_value(attribute) for attribute in node.attribute}
