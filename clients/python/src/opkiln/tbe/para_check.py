"""Checks of an operator's arguments. A failed one raises `opkiln.Error`, and quotes the name."""

import math
from collections.abc import Iterable
from contextlib import suppress

from numpy.typing import DTypeLike

from opkiln import _dtypes
from opkiln._operands import MOST_AXES, ShapeLike, as_shape
from opkiln._trace import fail
from opkiln.tbe import _parameters
from opkiln.tbe._parameters import *  # noqa: F403

__all__ = [
    "ALL_FORMAT_LIST", "SHAPE_SIZE_LIMIT", "check_dtype", "check_dtype_rule", "check_format",
    "check_kernel_name", "check_shape", "check_shape_rule", "check_shape_size",
    "check_tensor_shape_size",
]  # fmt: skip
__all__ += _parameters.__all__

_DTypes = str | Iterable[DTypeLike]

# The most elements that TBE gives a tensor.
SHAPE_SIZE_LIMIT = 2**31
ALL_FORMAT_LIST = (
    "ND", "NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC", "DHWCN", "NC1HWC0", "NDC1HWC0", "FRACTAL_NZ",
    "FRACTAL_Z",
)  # fmt: skip


def check_shape(  # noqa: PLR0913 - TBE's parameters
    shape: ShapeLike,
    *,
    min_dim: int = 0,
    max_dim: float = math.inf,
    min_rank: int = 0,
    max_rank: int = MOST_AXES,
    min_size: int = 0,
    max_size: float = math.inf,
    param_name: str = "input",
) -> None:
    """Limits each size (`dim`), the number of axes (`rank`) and that of elements (`size`)."""
    title = f'the shape of "{param_name}"'
    sizes = list(as_shape(shape, title))
    if not min_rank <= len(sizes) <= max_rank:
        fail(f"{title} is {sizes}, but must have {min_rank} to {max_rank} axes")
    if not all(min_dim <= size <= max_dim for size in sizes):
        fail(f"{title} is {sizes}, but each size must be {_span(min_dim, max_dim)}")
    if not min_size <= math.prod(sizes) <= max_size:
        fail(f"{title} is {sizes}, but must have {_span(min_size, max_size)} elements")


def _span(low: int, high: float) -> str:
    if high == math.inf:
        return f"at least {low}"
    return f"{low} to {high}" if low else f"at most {high}"


def check_shape_rule(
    shape: ShapeLike,
    min_dim: int | None = None,
    max_dim: int | None = None,
    max_shape_num: int | None = None,
) -> None:
    """The older check. Its `dim` counts axes, by default 1 to 8, and no size may be 0."""
    check_shape(
        shape,
        min_dim=1,
        min_rank=1 if min_dim is None else min_dim,
        max_rank=8 if max_dim is None else max_dim,
        max_size=math.inf if max_shape_num is None else max_shape_num,
    )


def check_shape_size(shape: ShapeLike, limit: int = SHAPE_SIZE_LIMIT) -> int:
    """The number of elements, which must be within the limit."""
    check_shape(shape, max_size=limit)
    return math.prod(as_shape(shape))


def check_tensor_shape_size(shape: ShapeLike) -> int:
    """The number of elements, which must be within TBE's limit."""
    return check_shape_size(shape)


def check_kernel_name(kernel_name: str) -> None:
    """A kernel's name becomes that of a C function."""
    if not _parameters.KERNEL_NAME.accepts(kernel_name):
        fail(f"the kernel's name is {kernel_name!r}, but must be {_parameters.KERNEL_NAME.wanted}")


def check_format(
    data_format: str, check_list: Iterable[str] = ALL_FORMAT_LIST, param_name: str = "input"
) -> None:
    """Any letter case will do, on both sides."""
    names = [name.upper() for name in check_list]
    if str(data_format).upper() not in names:
        fail(
            f'the format of "{param_name}" is {data_format}, but must be one of {", ".join(names)}'
        )


def _name_of(dtype: DTypeLike) -> str:
    try:
        return _dtypes.parse(dtype)
    except TypeError:
        return str(dtype)


def check_dtype(
    dtype: DTypeLike,
    allowed: _DTypes = tuple(_dtypes.BY_NAME),
    param_name: str = "input",
    *,
    check_list: _DTypes | None = None,
) -> None:
    """Any spelling and letter case will do, on both sides. `allowed` may list unknown ones.

    `check_list` is TBE's keyword for `allowed`.
    """
    allowed = allowed if check_list is None else check_list
    names = [_name_of(each) for each in ([allowed] if isinstance(allowed, str) else allowed)]
    with suppress(TypeError):
        if _dtypes.parse(dtype) in names:
            return
    fail(f'the dtype of "{param_name}" is {dtype}, but must be one of {", ".join(names)}')


def check_dtype_rule(dtype: DTypeLike, check_list: _DTypes, param_name: str = "input") -> None:
    """The older name of `check_dtype`."""
    check_dtype(dtype, check_list, param_name)
