"""An array together with its memory format."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opkiln import _dtypes
from opkiln.v1 import kiln_pb2

_BLOCKED = {"NC1HWC0", "NDC1HWC0", "FRACTAL_NZ", "FRACTAL_Z"}


class Tensor:
    """An array and its format. The server checks that they agree when a call uses them.

    Attributes:
        data: The elements as they are stored, with any padding.
        format: Such as "NHWC" or "NC1HWC0".
        ori_shape, ori_format: What a blocked tensor was before blocking; it needs `ori_shape`.
            Its `ori_format` is ND by default. A plain tensor's are its own shape and format.
    """

    def __init__(
        self,
        data: ArrayLike,
        format: str = "ND",  # noqa: A002 - Ascend's name for it
        ori_shape: Sequence[int] | None = None,
        ori_format: str | None = None,
    ) -> None:
        self.data: NDArray[Any] = np.asarray(data)
        self.format = _spell(format)
        blocked = self.format in _BLOCKED
        if ori_shape is None:
            ori_shape = () if blocked else self.data.shape
        self.ori_shape = tuple(ori_shape)
        self.ori_format = _spell(ori_format or ("ND" if blocked else self.format))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.data, dtype) if copy else np.asarray(self.data, dtype)

    def __repr__(self) -> str:
        text = f"opkiln.Tensor({self.data!r}, format={self.format!r}"
        if self.format in _BLOCKED:
            text += f", ori_shape={self.ori_shape}, ori_format={self.ori_format!r}"
        return text + ")"


def with_format(array: NDArray[Any], message: kiln_pb2.Tensor) -> NDArray[Any] | Tensor:
    """The array itself where the message's format is ND."""
    if message.format in ("", "ND"):
        return array
    return Tensor(array, message.format, message.ori_shape, message.ori_format)


def is_blocked(name: str) -> bool:
    return _spell(name) in _BLOCKED


def like_stored(array: NDArray[Any] | Tensor, source: kiln_pb2.Tensor) -> NDArray[Any] | Tensor:
    """A result that has the shape of the stored `source` also has its format, if it can."""
    if isinstance(array, Tensor) or array.shape != tuple(source.shape):
        return array
    same_lanes = (array.itemsize == 1) == (_dtypes.BY_NAME[source.dtype].itemsize == 1)
    return with_format(array, source) if same_lanes or not is_blocked(source.format) else array


def format_suffix(name: str, ori_shape: Sequence[int], ori_format: str) -> str:
    """What follows the dtype and the shape in a description, such as ":NHWC"."""
    if name in _BLOCKED:
        return f":{name}:{ori_format}{list(ori_shape)}"
    return "" if name == "ND" else f":{name}"


def _spell(name: str) -> str:
    return str(name or "ND").strip().upper().removeprefix("FORMAT_")
