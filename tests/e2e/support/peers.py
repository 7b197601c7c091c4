"""One call of an operator, and the other engines that can say what it must give."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.e2e.support import onnx_models


def onnx_runtime(op, call):
    model, feeds = call.model(op)
    return onnx_models.onnx_runtime(model)(feeds)


def onnx_reference(op, call):
    model, feeds = call.model(op)
    return ReferenceEvaluator(model).run(None, feeds)


@dataclass
class Call:
    """An omitted input is None. A float result may miss by `tolerance` times the largest value."""

    inputs: list
    attributes: dict = field(default_factory=dict)
    outputs: int = 1
    peer: Callable = onnx_runtime
    opset: int = 22
    tolerance: float = 1e-5

    def model(self, op):
        """A model of this one node, and its feeds."""
        domain, _, name = op.rpartition(".")
        attributes = {
            key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for key, value in self.attributes.items()
        }
        model, feeds = onnx_models.one_node(
            name, self.opset, self.inputs, self.outputs, domain=domain, **attributes
        )
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return model, feeds

    def run(self, kiln, op, **options):
        options |= {"outputs": self.outputs, **self.attributes}
        return kiln.call(op, *self.inputs, **options).outputs

    def assert_matches(self, op, outputs):
        expected = map(np.asarray, self.peer(op, self))
        onnx_models.assert_close(outputs, expected, self.tolerance)
