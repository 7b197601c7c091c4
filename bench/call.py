"""One call of an operator, as the driver describes it to a worker."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

CACHE_LINE = 64


@dataclass(frozen=True)
class Tensor:
    """A tensor whose elements are the raw bytes of a file."""

    dtype: str
    shape: tuple[int, ...]
    path: str
    # A contender may prepare a weight in any way before it is timed.
    is_weight: bool = False

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.elements * np.dtype(self.dtype).itemsize

    def allocate(self) -> Array:
        return aligned_zeros(self.shape, self.dtype)

    def read(self) -> Array:
        array = self.allocate()
        array[...] = np.fromfile(self.path, self.dtype, array.size).reshape(self.shape)
        return array

    def first_element(self) -> Self:
        return replace(self, shape=(1,) * len(self.shape))


@dataclass(frozen=True)
class Node:
    """A step of a chain. The chain's inputs are x0, x1 and so on, and its last node gives y."""

    name: str
    op: str
    inputs: list[str]
    attrs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Burst:
    """How many calls a C++ client makes each time that it is timed, and how many at once."""

    calls: int = 1
    in_flight: int = 1


@dataclass(frozen=True)
class Call:
    """An operator of ONNX's name and attributes, with its inputs and a place for its output."""

    op: str
    attrs: dict[str, Any]
    inputs: list[Tensor]
    output: Tensor
    # Spells `op` out, if it is a chain of operators.
    nodes: list[Node] = field(default_factory=list)
    # An ONNX file, where `op` is one of the jobs of peers/jobs.py.
    model: str = ""
    burst: Burst = field(default_factory=Burst)
    # Whether a Python worker's time is all that its user would wait, with nothing subtracted.
    counts_overhead: bool = False
    # Whether opkiln's client may leave the socket.
    shared_memory: bool = False

    @classmethod
    def from_json(cls, call: dict[str, Any]) -> Self:
        *inputs, output = (
            Tensor(**{**tensor, "shape": tuple(tensor["shape"])})
            for tensor in [*call["inputs"], call["output"]]
        )
        nodes = [Node(**node) for node in call["nodes"]]
        burst = Burst(**call["burst"])
        return cls(**{**call, "inputs": inputs, "output": output, "nodes": nodes, "burst": burst})

    def on_one_element(self) -> "Call":
        inputs = [tensor.first_element() for tensor in self.inputs]
        attrs = {**self.attrs, "pads": [0] * 4} if "pads" in self.attrs else self.attrs
        return replace(self, attrs=attrs, inputs=inputs, output=self.output.first_element())


def aligned_zeros(shape: tuple[int, ...], dtype: str) -> Array:
    """They start on a cache line, which NumPy's own arrays need not."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size].view(dtype).reshape(shape)
