"""Work for the vector unit, and NumPy's answer to each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from bench.call import Array
from bench.case import Case

# An input's shape within a workload of rows x columns. A mask is a matrix of bool.
Operand = Literal["matrix", "mask", "row", "column"]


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

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [f"{self.op} {self.dtype}", self.remark]))

    def shape(self, elements: int) -> tuple[int, int]:
        return elements // self.columns, self.columns

    def case(self, shape: tuple[int, int]) -> Case:
        random = np.random.default_rng(0)
        inputs = [self._draw(random, kind, *shape) for kind in self.operands]
        exact = self.formula(*(array.astype(np.float64) for array in inputs))
        out_dtype = self.out_dtype or self.dtype
        return Case(self.name, self.op, inputs, exact.astype(np.float32), out_dtype, self.attrs)

    def _draw(self, random: np.random.Generator, kind: Operand, rows: int, columns: int) -> Array:
        size = {"row": (columns,), "column": (rows, 1)}.get(kind, (rows, columns))
        values = random.standard_normal(size, np.float32)
        return values > 0 if kind == "mask" else values.astype(self.dtype)


def softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return np.asarray(centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias)


def reduction(op: str, dtype: str, formula: Callable[..., Array], axis: int) -> Workload:
    def along_axis(x: Array) -> Array:
        return formula(x, axis, keepdims=True)

    return Workload(op, dtype, ("matrix",), along_axis, {"axes": [axis]}, f"axis {axis}")


ADD = Workload("Add", "float32", ("matrix", "matrix"), np.add)

WORKLOADS = [
    ADD,
    Workload("Add", "bfloat16", ("matrix", "matrix"), np.add),
    Workload(
        "Mul",
        "float32",
        ("matrix", "column"),
        np.multiply,
        remark="column broadcast, rows of 1,001",
        columns=1001,
    ),
    Workload(
        "Less", "float16", ("matrix", "row"), np.less, remark="row broadcast", out_dtype="bool"
    ),
    Workload("Where", "float32", ("mask", "matrix", "matrix"), np.where),
    Workload(
        "Cast",
        "float32",
        ("matrix",),
        np.copy,
        {"to": "float16"},
        "to float16",
        out_dtype="float16",
    ),
    Workload("Exp", "float32", ("matrix",), np.exp),
    Workload("Softmax", "float32", ("matrix",), softmax),
    Workload("Softmax", "float16", ("matrix",), softmax, remark="rows of 197", columns=197),
    Workload("LayerNormalization", "float32", ("matrix", "row", "row"), layer_norm),
    Workload("LayerNormalization", "bfloat16", ("matrix", "row", "row"), layer_norm),
    reduction("ReduceSum", "float32", np.sum, axis=0),
    reduction("ReduceSum", "float32", np.sum, axis=1),
    reduction("ReduceMax", "float16", np.max, axis=1),
]
