"""A call's inputs, and the check of a result against an independent answer."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bench.call import Array, Burst, Call, Node, Tensor
from opkiln.v1.kiln_pb2 import Graph

# Wide enough for any honest order of summation, and for a peer that rounds more than once. Any
# other dtype must be exact.
TOLERANCE = {
    "float32": 1e-4,
    "float16": 2**-7,
    "bfloat16": 2**-5,
}


class WrongResultError(RuntimeError):
    """Some elements of a result are too far from the answer."""


@dataclass(frozen=True)
class Case:
    name: str
    op: str
    inputs: list[Array]
    expected: Array
    out_dtype: str
    attrs: dict[str, Any] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    model: str = ""
    burst: Burst = field(default_factory=Burst)
    # Whether the inputs after the first are weights.
    has_weights: bool = False
    # In place of the dtype's.
    tolerance: float | None = None
    # In place of a tolerance: the result's greatest distance from the answer.
    within: float | None = None
    # Whether a peer is known to trade a right result for speed here, on some hosts.
    peers_may_saturate: bool = False
    # As in Call.
    counts_overhead: bool = False
    shared_memory: bool = False

    @property
    def operator(self) -> str | Graph:
        return operator_of(self.op, self.nodes, len(self.inputs))

    def write(self, folder: Path) -> Call:
        """Puts the inputs where a worker can read them."""
        inputs = []
        for index, array in enumerate(self.inputs):
            path = folder / f"input{index}"
            array.tofile(path)
            is_weight = self.has_weights and index > 0
            inputs.append(Tensor(array.dtype.name, array.shape, str(path), is_weight))
        output = Tensor(self.out_dtype, self.expected.shape, str(folder / "output"))
        timing = self.burst, self.counts_overhead, self.shared_memory
        return Call(self.op, self.attrs, inputs, output, self.nodes, self.model, *timing)

    def check(self, who: str, result: Array) -> None:
        result = np.asarray(result)
        if result.shape != self.expected.shape:
            raise RuntimeError(f"{self.name}: {who} gives the shape {result.shape}")
        if self.within:
            if not (apart := distance(result, self.expected)) <= self.within:
                raise WrongResultError(f"{self.name}: {who} is {apart:.2g} from the answer")
            return
        # The mean keeps the bound sensible for elements that cancel to nearly zero.
        magnitude = np.abs(self.expected)
        tolerance = self.tolerance or TOLERANCE.get(self.out_dtype, 0)
        bound = tolerance * (magnitude + magnitude.mean())
        right = np.abs(result.astype(self.expected.dtype) - self.expected) <= bound
        if not right.all():
            wrong = f"{np.count_nonzero(~right)} of {right.size} elements"
            raise WrongResultError(f"{self.name}: {who} is wrong in {wrong}")


def distance(result: Array, answer: Array) -> float:
    """As a share of the answer's norm."""
    return float(np.linalg.norm(result - answer) / np.linalg.norm(answer))


def operator_of(op: str, nodes: list[Node], inputs: int) -> str | Graph:
    """An operator or a chain, as opkiln's Python client takes it."""
    if not nodes:
        return op
    return Graph(
        inputs=[{"name": f"x{index}"} for index in range(inputs)],
        nodes=[{"name": node.name, "op": node.op, "inputs": node.inputs} for node in nodes],
        outputs=[{"name": "y"}],
    )
