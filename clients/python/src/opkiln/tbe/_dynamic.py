"""The calls of an operator for dynamic shapes. Each call is traced, so its shapes are all known."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import grpc

from opkiln._operands import as_shape
from opkiln._trace import fail

OpPattern = SimpleNamespace(ELEWISE="elewise", ELEWISE_WITH_BROADCAST="broadcast", REDUCE="reduce")


def classify(inputs: Sequence[Mapping[str, Any]], mode: str) -> list[list[dict[str, Any]]]:
    """The classes of shapes that need a kernel each: here one, with the inputs at one rank."""
    if mode not in (OpPattern.ELEWISE, OpPattern.ELEWISE_WITH_BROADCAST):
        fail(
            f'the mode is {mode!r}, but opkiln has only "elewise" and "broadcast"',
            grpc.StatusCode.UNIMPLEMENTED,
        )
    shapes = [as_shape(each["shape"]) for each in inputs]
    rank = max([1, *map(len, shapes)])
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return [[{**each, "shape": shape} for each, shape in zip(inputs, padded, strict=True)]]


def compute() -> AbstractContextManager[None]:
    """Encloses the computation for one class of shapes."""
    return nullcontext()
