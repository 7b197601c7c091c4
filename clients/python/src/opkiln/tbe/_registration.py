"""Decorators that announce an operator to a framework. A call here names the function itself."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

from opkiln._trace import fail

_Function = TypeVar("_Function")


def register(name: object, *_: object, **__: object) -> Callable[[_Function], _Function]:
    """Leaves the function as it is. The server's compiler fuses without being told."""
    if callable(name):
        fail("it takes the operator's name or description, and then gives the decorator")
    return lambda function: function


class FusionManager:
    register = staticmethod(register)


class TBERegOp:
    """MindSpore's description of an operator, which a chain of calls builds."""

    def __init__(self, op_name: str = "") -> None:
        self._name = op_name

    def __getattr__(self, name: str) -> Callable[..., Self]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *_, **__: self

    def get_op_info(self) -> dict[str, Any]:
        return {"op_name": self._name}


class DataTypes:
    """MindSpore's pairs of a dtype and a format, such as F16_5HD, which only descriptions use."""

    def __getattr__(self, name: str) -> tuple[str, str]:
        dtype, _, layout = name.partition("_")
        if not dtype or not layout:
            raise AttributeError(f"DataType has no {name}")
        return dtype, layout
