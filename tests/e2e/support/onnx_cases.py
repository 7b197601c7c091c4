"""The node cases of ONNX's backend suite, which the installed package generates."""

import pickle
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tests.e2e.support.dtypes import ALL, dtype_of, is_float
from tests.e2e.support.once import made_once
from tests.e2e.support.onnx_models import attributes_of
from tests.e2e.support.oracle import DTYPES

# What an import makes of built-in operators: by ONNX's own definition, or by a rule of its own.
_EXPANDED = {
    "BlackmanWindow", "CausalConvWithState", "CenterCropPad", "FlexAttention", "GeGLU",
    "GroupedMatMul", "HammingWindow", "HannWindow", "NegativeLogLikelihoodLoss", "Scatter",
    "SoftmaxCrossEntropyLoss", "Upsample",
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


def _array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list
    outputs: list
    rtol: float
    atol: float

    @property
    def graph(self):
        return self.model.graph

    @cached_property
    def operators(self):
        return {node.op_type for node in self.graph.node}

    @cached_property
    def has_opkiln_dtypes(self):
        return all(map(_is_opkiln_tensor, [*self.graph.input, *self.graph.output]))

    @cached_property
    def must_pass(self):
        is_known = self.operators <= DTYPES.keys() | _EXPANDED
        return is_known and self.has_opkiln_dtypes and self.name not in _RANDOM

    @cached_property
    def is_one_built_in(self):
        return self.must_pass and len(self.graph.node) == 1 and self.operators <= DTYPES.keys()

    @property
    def feeds(self):
        return {v.name: _array(x) for v, x in zip(self.graph.input, self.inputs, strict=True)}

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
        for got, want in zip(outputs, map(_array, self.outputs), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), self.name
            if is_float(want.dtype):
                rtol = max(self.rtol, 2**-6) if want.dtype.name == "bfloat16" else self.rtol
                np.testing.assert_allclose(
                    got.astype(float), want.astype(float), rtol, self.atol, err_msg=self.name
                )
            else:
                np.testing.assert_array_equal(got, want, self.name)


def _generate(path):
    from onnx.backend.test.loader import load_model_tests  # noqa: PLC0415 - it is slow to import

    # Some cases overflow on purpose.
    with warnings.catch_warnings(action="ignore"):
        cases = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
    rows = [(c.name, c.model, *data, c.rtol, c.atol) for c in cases for data in c.data_sets]
    path.write_bytes(pickle.dumps(rows))


def _load():
    """Generating them takes seconds, which each worker of each run would spend again."""
    name = f"onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"
    path = made_once(Path(__file__).parents[3] / "build/onnx-cases" / name, _generate)
    return [Case(*row) for row in pickle.loads(path.read_bytes())]


CASES = _load()
