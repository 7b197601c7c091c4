"""The node cases of ONNX's backend suite, which the installed package generates."""

import pickle
import re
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

# Training, images, text and classical models.
_LEFT_OUT_DOMAINS = {"ai.onnx.ml", "ai.onnx.preview.training"}
_LEFT_OUT = {"ImageDecoder", "TfIdfVectorizer"}

# Their expected outputs come from NumPy's global generator, whose state no model holds.
_RANDOM = re.compile(r"test_bernoulli.*")
# These run as TrainingDropout.
_DROPS = re.compile(r"test_training_dropout(_default)?(_mask)?")

# Where the exact result is 0, these expect a rounding error that is larger than their tolerance.
INEXACT = {"test_dft_inverse", "test_dft_inverse_opset19"}


def _has_opkiln_dtype(kind):
    for container in "optional_type", "sequence_type":
        if kind.HasField(container):
            return _has_opkiln_dtype(getattr(kind, container).elem_type)
    return kind.HasField("tensor_type") and dtype_of(kind.tensor_type.elem_type).name in ALL


def _value(value):
    """An array, a list of them for a sequence, or None for an empty optional."""
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [*map(_value, value)]
    return None if value is None else np.asarray(value)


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
        return all(_has_opkiln_dtype(v.type) for v in [*self.graph.input, *self.graph.output])

    @cached_property
    def must_run(self):
        is_left_out = any(
            node.op_type in _LEFT_OUT or node.domain in _LEFT_OUT_DOMAINS
            for node in self.graph.node
        )
        return self.has_opkiln_dtypes and not is_left_out

    @cached_property
    def must_pass(self):
        return self.must_run and not self.is_random and self.name not in INEXACT

    @property
    def is_random(self):
        return bool(_RANDOM.fullmatch(self.name))

    @cached_property
    def is_one_built_in(self):
        """Whether it is one call of an operator that the NumPy oracle has."""
        values = [*self.graph.input, *self.graph.output]
        return (
            self.must_pass
            and len(self.graph.node) == 1
            and self.operators <= DTYPES.keys()
            and not _DROPS.fullmatch(self.name)
            and all(value.type.HasField("tensor_type") for value in values)
        )

    @property
    def feeds(self):
        return {v.name: _value(x) for v, x in zip(self.graph.input, self.inputs, strict=True)}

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
        self._assert_close(list(outputs), _value(list(self.outputs)))

    def _assert_close(self, got, want):
        if want is None:
            assert got is None, self.name
        elif isinstance(want, list):
            assert isinstance(got, list), self.name
            for pair in zip(got, want, strict=True):
                self._assert_close(*pair)
        else:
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
