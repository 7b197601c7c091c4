"""Turns a keyword's value into an operator's attribute."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opkiln import _dtypes
from opkiln._inputs import describe_array, inline_array
from opkiln._tensor import Tensor
from opkiln.v1 import kiln_pb2


def encode_attribute(value: object) -> kiln_pb2.Attribute:
    if isinstance(value, str | np.dtype | type):
        return kiln_pb2.Attribute(s=_dtypes.spell(value))
    # The server takes a small tensor for a number or a list, so NumPy's values can keep their bits.
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return _encode_tensor(value)
    if isinstance(value, int):
        return kiln_pb2.Attribute(i=int(value))
    if isinstance(value, float):
        return kiln_pb2.Attribute(f=value)
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return _encode_list(value)
    raise TypeError(f"{value!r} is not a number, a list, an array, a text or a dtype")


def _encode_list(value: Sequence[Any]) -> kiln_pb2.Attribute:
    items = [item.tolist() if isinstance(item, np.ndarray | np.generic) else item for item in value]
    if items and all(isinstance(item, str) for item in items):
        return kiln_pb2.Attribute(s=",".join(items))
    if all(isinstance(item, int) for item in items):
        return kiln_pb2.Attribute(ints=map(int, items))
    if all(isinstance(item, int | float) for item in items):
        return kiln_pb2.Attribute(floats=items)
    if not all(isinstance(item, list | tuple) for item in items):
        raise TypeError(f"{value!r} is not a list of numbers, of such lists, or of texts")
    array = np.asarray(items)
    return _encode_tensor(array.astype(np.float32 if array.dtype.kind == "f" else array.dtype))


def _encode_tensor(value: ArrayLike | Tensor) -> kiln_pb2.Attribute:
    attribute = kiln_pb2.Attribute()
    inline_array(attribute.t, describe_array(attribute.t, value))
    return attribute
