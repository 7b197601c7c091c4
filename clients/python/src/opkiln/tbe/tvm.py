"""The part of TVM that TBE's operators use."""

from contextlib import nullcontext
from types import SimpleNamespace

from numpy.typing import DTypeLike

from opkiln._operands import Const, Scalar, ShapeLike, as_dtype, as_shape, number_of
from opkiln._trace import Traced
from opkiln.tbe._operator import Build

__all__ = ["const", "placeholder", "target"]

# `with target.cce():` chooses the only target that there is.
target = SimpleNamespace(cce=nullcontext)


def const(value: Scalar, dtype: DTypeLike | None = None) -> Const:
    """A scalar. Without a dtype, an int is int32 and a float is float32."""
    number = number_of(value)
    default = getattr(value, "dtype", "float32" if isinstance(number, float) else "int32")
    return Const(number, as_dtype(default if dtype is None else dtype))


def placeholder(
    shape: ShapeLike, dtype: DTypeLike = "float32", name: str = "placeholder"
) -> Traced:
    """An input, viewed in this shape. Its place in `build`'s tensor_list says which input it is."""
    return Build.current().add_placeholder(name, as_dtype(dtype), as_shape(shape, f'"{name}"'))
