"""NumPy's dtypes and their names on the wire."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

_INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
_FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]

# The wire is little-endian whatever the host is.
BY_NAME: dict[str, np.dtype[Any]] = {
    dtype.name: dtype if np.little_endian else dtype.newbyteorder("<")
    for dtype in map(np.dtype, ["bool", *_INTEGERS, *_FLOATS])
}
# np.dtype.name is computed in Python on every use, which a small call would notice.
_NAMES = {dtype: name for name, dtype in BY_NAME.items()}

# The server's other spellings. Tracing needs them before it has asked a server anything.
SPELLINGS = {
    "boolean": "bool", "bool_": "bool", "short": "int16", "int": "int32", "long": "int64",
    "half": "float16", "bf16": "bfloat16", "float": "float32", "single": "float32",
    "double": "float64",
    **{f"{sign}{bits}": f"int{bits}" for sign in "is" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"{kind}{bits}": f"float{bits}" for kind in ("f", "fp") for bits in (16, 32, 64)},
}  # fmt: skip


class DTypeName(str):
    """A dtype's name on the wire. It also equals NumPy's type, so `dtype == np.float16` works."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return BY_NAME[str(self)] == other if isinstance(other, type) else str(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other


def parse(dtype: DTypeLike) -> DTypeName:
    """Takes any letter case and spelling that the server does."""
    if dtype is None:
        raise TypeError("the dtype is None")
    text = spell(dtype).strip().lower().removeprefix("dt_")
    name = SPELLINGS.get(text, text)
    if name not in BY_NAME:
        raise TypeError(f"dtype {dtype!r} is none of {', '.join(BY_NAME)}")
    return DTypeName(name)


def is_float(name: str) -> bool:
    return "float" in name


def name_of(dtype: np.dtype[Any]) -> str:
    """The wire's name for a dtype of either byte order."""
    name = _NAMES.get(dtype) or dtype.name
    if name not in BY_NAME:
        hint = "; for bfloat16, use .view(ml_dtypes.bfloat16)" if name == "void16" else ""
        raise TypeError(f"dtype {dtype} is none of {', '.join(BY_NAME)}{hint}")
    return name


def on_wire(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The same dtype in the wire's byte order."""
    return BY_NAME[name_of(dtype)]


def is_on_wire(dtype: np.dtype[Any]) -> bool:
    return dtype in _NAMES


def spell(dtype: DTypeLike) -> str:
    """Text stays as it is, because the server knows more spellings than NumPy."""
    return dtype if isinstance(dtype, str) else name_of(np.dtype(dtype))
