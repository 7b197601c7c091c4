"""Published models at several sizes, with ONNX Runtime's answers."""

from dataclasses import dataclass

import numpy as np
import onnxruntime

from bench import published
from bench.call import Array
from bench.case import Case

RESNET, MINILM = "ResNet-18", "MiniLM"
FILES = {RESNET: published.resnet18, MINILM: published.minilm}
VOCABULARY = 30_522


@dataclass(frozen=True)
class Workload:
    model: str
    batch: int
    # An image's side, or a sentence's tokens.
    size: int

    @property
    def name(self) -> str:
        unit = "pixels" if self.model == RESNET else "tokens"
        return f"{self.model}, batch {self.batch}, {self.size} {unit}"

    def case(self) -> Case:
        path = str(FILES[self.model]())
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # The model as it is written, unlike the one that is timed.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        feeds = self._draw()
        expected = session.run(None, feeds)[0]
        inputs = [feeds[value.name] for value in session.get_inputs()]
        op = graph_name(self.model)
        return Case(self.name, op, inputs, expected, "float32", model=path, tolerance=1e-3)

    def _draw(self) -> dict[str, Array]:
        random = np.random.default_rng(0)
        if self.model == RESNET:
            shape = (self.batch, 3, self.size, self.size)
            return {"input": random.standard_normal(shape, np.float32)}
        tokens = random.integers(0, VOCABULARY, (self.batch, self.size))
        return {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }


def graph_name(model: str) -> str:
    return model.lower().replace("-", "")


WORKLOADS = [
    Workload(RESNET, 1, 224),
    Workload(RESNET, 4, 224),
    Workload(MINILM, 1, 16),
    Workload(MINILM, 1, 128),
    Workload(MINILM, 8, 45),
]
