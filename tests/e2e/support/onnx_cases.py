"""The node cases of ONNX's backend suite, read from the installed package."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from tests.e2e.support.dtypes import ALL, dtype_of, is_float
from tests.e2e.support.oracle import DTYPES

_FOLDER = Path(onnx.__file__).parent / "backend/test/data/node"

# What an import makes of built-in operators: by ONNX's own definition, or by a rule of its own.
_EXPANDED = {
    "BlackmanWindow", "CausalConvWithState", "CenterCropPad", "FlexAttention", "HammingWindow",
    "HannWindow", "NegativeLogLikelihoodLoss", "Scatter", "SoftmaxCrossEntropyLoss", "Upsample",
}  # fmt: skip

# Their expected outputs come from NumPy's random numbers.
_RANDOM = {
    "test_training_dropout",
    "test_training_dropout_default",
    "test_training_dropout_default_mask",
    "test_training_dropout_mask",
}


def _is_opkiln_tensor(value):
    return value.type.HasField("tensor_type") and (
        dtype_of(value.type.tensor_type.elem_type).name in ALL
    )


def _attribute_value(attribute):
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.TENSOR:
        return numpy_helper.to_array(value)
    return value.decode() if attribute.type == AttributeProto.STRING else value


def attributes_of(node):
    return {attribute.name: _attribute_value(attribute) for attribute in node.attribute}


@dataclass
class Case:
    name: str
    model: onnx.ModelProto

    @property
    def graph(self):
        return self.model.graph

    @property
    def operators(self):
        return {node.op_type for node in self.graph.node}

    @property
    def has_opkiln_dtypes(self):
        return all(map(_is_opkiln_tensor, [*self.graph.input, *self.graph.output]))

    @property
    def must_pass(self):
        is_known = self.operators <= DTYPES.keys() | _EXPANDED
        return is_known and self.has_opkiln_dtypes and self.name not in _RANDOM

    @property
    def is_one_built_in(self):
        return self.must_pass and len(self.graph.node) == 1 and self.operators <= DTYPES.keys()

    def _arrays(self, kind, values):
        folder = _FOLDER / self.name / "test_data_set_0"
        return {
            value.name: numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{index}.pb"))
            for index, value in enumerate(values)
        }

    @property
    def feeds(self):
        return self._arrays("input", self.graph.input)

    def run(self, kiln, **options):
        with kiln.load_onnx(self.model) as model:
            return model.run(self.feeds, **options)

    def call_its_node(self, call):
        """Calls `call(op, *inputs, **options)`, and gives the outputs that have names."""
        (node,) = self.graph.node
        arrays = self.feeds
        inputs = [arrays[name] if name else None for name in node.input]
        outputs = call(node.op_type, *inputs, outputs=len(node.output), **attributes_of(node))
        return [output for output, name in zip(outputs, node.output, strict=True) if name]

    def assert_matches(self, outputs):
        """With the tolerances of ONNX's own runner."""
        expected = self._arrays("output", self.graph.output)
        for got, want in zip(outputs, expected.values(), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), self.name
            if is_float(want.dtype):
                np.testing.assert_allclose(
                    got.astype(float), want.astype(float), 1e-3, 1e-7, err_msg=self.name
                )
            else:
                np.testing.assert_array_equal(got, want, self.name)


CASES = [Case(each.name, onnx.load(each / "model.onnx")) for each in sorted(_FOLDER.iterdir())]
