"""What a call returns."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from opkiln import _dtypes
from opkiln._errors import KernelWarning
from opkiln._tensor import format_suffix
from opkiln.v1 import kiln_pb2

if TYPE_CHECKING:
    from opkiln._core import Core


@dataclass(frozen=True)
class Result:
    """A call's outputs, and how it ran.

    An output is an array or a Tensor, or with `keep` a handle. A sequence is a list of those, and
    an empty optional is None.
    """

    outputs: list[Any]
    stats: kiln_pb2.Stats


class BaseHandle:
    """What blocking and asyncio handles share. Any client of its server takes one as an input."""

    def __init__(self, core: "Core", tensor: kiln_pb2.Tensor, soc: str) -> None:
        self._core = core
        self._id = tensor.handle
        self._soc = soc
        self._dtype = _dtypes.BY_NAME[tensor.dtype]
        self._shape = tuple(tensor.shape)
        self._format = tensor.format or "ND"
        self._ori_shape = tuple(tensor.ori_shape or tensor.shape)
        self._ori_format = tensor.ori_format or "ND"

    @property
    def id(self) -> str:
        """The server's name for the tensor. With the same token, it reads and frees the tensor."""
        return self._id

    @property
    def soc(self) -> str:
        """The SoC of its device."""
        return self._soc

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def format(self) -> str:
        return self._format

    @property
    def ori_shape(self) -> tuple[int, ...]:
        return self._ori_shape

    @property
    def ori_format(self) -> str:
        return self._ori_format

    def __repr__(self) -> str:
        suffix = format_suffix(self.format, self.ori_shape, self.ori_format)
        return f"<opkiln handle of {self.dtype}{list(self.shape)}{suffix}>"


# What a call with `keep` returns, or any part of that.
Kept: TypeAlias = BaseHandle | Sequence["Kept"] | None


def handles_in(values: Iterable[object]) -> Iterator[BaseHandle]:
    for value in values:
        if isinstance(value, BaseHandle):
            yield value
        elif isinstance(value, list | tuple):
            yield from handles_in(value)
        elif value is not None:
            raise TypeError(f"{type(value).__name__} is no handle")


def show_kernel_output(profile: kiln_pb2.Profile) -> None:
    """Passes on what a plugin has printed, and its warnings, as if it had run in this process."""
    if profile.printed:
        print(profile.printed, end="")
    for finding in profile.warnings:
        warnings.warn(finding, KernelWarning, stacklevel=1)


def unpack(result: Result) -> Any:
    """One output alone, or a tuple of several."""
    return result.outputs[0] if len(result.outputs) == 1 else tuple(result.outputs)


def format_listings(response: kiln_pb2.CompileResponse) -> str:
    return "\n".join(f"== {step.title} ==\n{step.text.rstrip()}\n" for step in response.listings)
