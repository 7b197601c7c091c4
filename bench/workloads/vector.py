"""Work for the vector unit, and NumPy's answer to each."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from bench.call import Array, Node
from bench.case import Case

# An input's shape within a workload of rows x columns. A mask is a matrix of bool, and an image
# has a matrix for each of its channels.
Operand = Literal["matrix", "mask", "row", "column", "image"]
CHANNELS = 64


@dataclass(frozen=True)
class Workload:
    op: str
    dtype: str
    operands: tuple[Operand, ...]
    formula: Callable[..., Array]
    attrs: dict[str, Any] = field(default_factory=dict)
    remark: str = ""
    columns: int = 1024
    out_dtype: str | None = None
    # Spells `op` out, if it is a chain of operators.
    nodes: list[Node] = field(default_factory=list)
    # Whether it does so little arithmetic that it should keep up with a copy.
    is_memory_bound: bool = False

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [f"{self.op} {self.dtype}", self.remark]))

    def shape(self, elements: int) -> tuple[int, int]:
        planes = CHANNELS if "image" in self.operands else 1
        return elements // planes // self.columns, self.columns

    def case(self, shape: tuple[int, int]) -> Case:
        random = np.random.default_rng(0)
        inputs = [self._draw(random, kind, *shape) for kind in self.operands]
        exact = self.formula(*(array.astype(np.float64) for array in inputs))
        out_dtype = self.out_dtype or self.dtype
        expected = exact.astype(np.float32)
        return Case(self.name, self.op, inputs, expected, out_dtype, self.attrs, self.nodes)

    def _draw(self, random: np.random.Generator, kind: Operand, rows: int, columns: int) -> Array:
        sizes = {"row": (columns,), "column": (rows, 1), "image": (1, CHANNELS, rows, columns)}
        values = random.standard_normal(sizes.get(kind, (rows, columns)), np.float32)
        return values > 0 if kind == "mask" else values.astype(self.dtype)


def softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return np.asarray(centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def gelu(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))))


def block_channels(image: Array) -> Array:
    return np.stack([image[:, lane::16] for lane in range(16)], axis=-1)


def reduction(op: str, dtype: str, formula: Callable[..., Array], axis: int) -> Workload:
    def along_axis(x: Array) -> Array:
        return formula(x, axis, keepdims=True)

    return MemoryBound(op, dtype, ("matrix",), along_axis, {"axes": [axis]}, f"axis {axis}")


MemoryBound = partial(Workload, is_memory_bound=True)

ADD = MemoryBound("Add", "float32", ("matrix", "matrix"), np.add)
SOFTMAX = Workload("Softmax", "float32", ("matrix",), softmax)
LAYER_NORM = Workload("LayerNormalization", "float32", ("matrix", "row", "row"), layer_norm)
COLUMN_SUM = reduction("ReduceSum", "float32", np.sum, axis=0)

WORKLOADS = [
    ADD,
    replace(ADD, dtype="bfloat16"),
    MemoryBound(
        "Mul",
        "float32",
        ("matrix", "column"),
        np.multiply,
        remark="column broadcast, rows of 1,001",
        columns=1001,
    ),
    MemoryBound(
        "Less", "float16", ("matrix", "row"), np.less, remark="row broadcast", out_dtype="bool"
    ),
    MemoryBound("Where", "float32", ("mask", "matrix", "matrix"), np.where),
    MemoryBound(
        "Cast",
        "float32",
        ("matrix",),
        np.copy,
        {"to": "float16"},
        "to float16",
        out_dtype="float16",
    ),
    Workload("Exp", "float32", ("matrix",), np.exp),
    Workload("Gelu", "float32", ("matrix",), gelu),
    Workload("Sigmoid", "bfloat16", ("matrix",), sigmoid),
    SOFTMAX,
    replace(SOFTMAX, dtype="float16", remark="rows of 197", columns=197),
    LAYER_NORM,
    replace(LAYER_NORM, dtype="bfloat16"),
    COLUMN_SUM,
    reduction("ReduceSum", "float32", np.sum, axis=1),
    reduction("ReduceMax", "float16", np.max, axis=1),
    MemoryBound("Transpose", "float32", ("matrix",), np.transpose),
    MemoryBound(
        "Transpose", "float16", ("matrix",), np.transpose, remark="rows of 333", columns=333
    ),
    MemoryBound(
        "TransData",
        "float16",
        ("image",),
        block_channels,
        {"dst_format": "NC1HWC0"},
        "to NC1HWC0",
        columns=28,
    ),
    Workload(
        "SwiGLU",
        "float16",
        ("matrix", "matrix"),
        lambda gate, x: gate * sigmoid(gate) * x,
        nodes=[
            Node("sigmoid", "Sigmoid", ["x0"]),
            Node("swish", "Mul", ["x0", "sigmoid"]),
            Node("y", "Mul", ["swish", "x1"]),
        ],
    ),
    MemoryBound(
        "Mul+Add+Relu",
        "float32",
        ("matrix", "row", "row"),
        lambda x, scale, bias: np.maximum(x * scale + bias, 0),
        nodes=[
            Node("scaled", "Mul", ["x0", "x1"]),
            Node("shifted", "Add", ["scaled", "x2"]),
            Node("y", "Relu", ["shifted"]),
        ],
    ),
    Workload(
        "Add+LayerNormalization",
        "float32",
        ("matrix", "matrix", "row", "row"),
        lambda x, y, scale, bias: layer_norm(x + y, scale, bias),
        remark="rows of 384",
        columns=384,
        nodes=[
            Node("sum", "Add", ["x0", "x1"]),
            Node("y", "LayerNormalization", ["sum", "x2", "x3"]),
        ],
    ),
]
