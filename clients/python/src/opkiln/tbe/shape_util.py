"""Arithmetic on shapes. As in TBE, every result is a list."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, SupportsIndex, overload

from opkiln._operands import ShapeLike, as_shape, pad_and_broadcast
from opkiln._trace import fail

__all__ = [
    "axis_check", "broadcast_shapes", "compare_tensor_dict_key", "produce_shapes", "refine_axis",
    "refine_shapes_for_broadcast", "scalar2tensor_one", "shape_refine", "shape_to_list",
    "variable_shape",
]  # fmt: skip

_Axes = SupportsIndex | Iterable[SupportsIndex]


def shape_to_list(shape: ShapeLike) -> list[int]:
    """The sizes, as plain integers."""
    return list(as_shape(shape))


def scalar2tensor_one(shape: ShapeLike) -> list[int]:
    """A scalar's shape becomes [1]. Any other is left for `para_check` to judge."""
    return list(shape) or [1]  # type: ignore[arg-type]


def broadcast_shapes(
    a: ShapeLike, b: ShapeLike, param_name_input1: str = "input1", param_name_input2: str = "input2"
) -> tuple[list[int], list[int], list[int]]:
    """Both shapes with leading 1s up to one rank, and then the shape that they broadcast to."""
    titles = f'the shape of "{param_name_input1}"', f'that of "{param_name_input2}"'
    left, right, result = pad_and_broadcast(a, b, titles)
    return list(left), list(right), list(result)


def produce_shapes(a: ShapeLike, b: ShapeLike) -> tuple[list[int], list[int], list[int]]:
    """The older name of `broadcast_shapes`."""
    return broadcast_shapes(a, b)


def refine_shapes_for_broadcast(a: ShapeLike, b: ShapeLike) -> tuple[list[int], list[int]]:
    """Drops the axes that are 1 in both, and merges neighbours that broadcast the same way.

    before: [2,3,4,5] and [4,5]
    after:  [6,20]    and [1,20]
    """
    left, right, _ = pad_and_broadcast(a, b)
    axes = [sizes for sizes in zip(left, right, strict=True) if sizes != (1, 1)] or [(1, 1)]
    runs = [list(run) for _, run in groupby(axes, lambda sizes: (sizes[0] == 1, sizes[1] == 1))]
    return (
        [math.prod(size for size, _ in run) for run in runs],
        [math.prod(size for _, size in run) for run in runs],
    )


def _axes_of(axis: _Axes, rank: int) -> list[int]:
    try:
        axes = [operator.index(each) for each in (axis if isinstance(axis, Iterable) else [axis])]
    except TypeError:
        fail(f"the axis is {axis!r}, but must be a whole number or a list of them")
    for each in axes:
        if not -rank <= each < rank:
            fail(f"a shape of {rank} axes has no axis {each}")
    return sorted({each % rank for each in axes})


def axis_check(rank: int, axis: _Axes) -> int | list[int]:
    """The axis counted from the front. A list comes back sorted, and without repeats."""
    axes = _axes_of(axis, rank)
    return axes if isinstance(axis, Iterable) else axes[0]


def refine_axis(axis: _Axes, shape: ShapeLike) -> list[int]:
    """Like `axis_check`, but always a list."""
    return _axes_of(axis, len(as_shape(shape)))


@overload
def shape_refine(shape: ShapeLike) -> list[int]: ...
@overload
def shape_refine(shape: ShapeLike, reduce_axis: _Axes) -> tuple[list[int], list[int]]: ...
def shape_refine(
    shape: ShapeLike, reduce_axis: _Axes | None = None
) -> list[int] | tuple[list[int], list[int]]:
    """Drops the axes of size 1. With the axes of a reduction, it also gives their new numbers.

    before: [2,1,3] and axes [1,2]
    after:  [2,3]   and axes [1]
    """
    sizes = as_shape(shape)
    kept = [axis for axis, size in enumerate(sizes) if size != 1]
    refined = [sizes[axis] for axis in kept]
    if reduce_axis is None:
        return refined or [1]
    axes = [kept.index(axis) for axis in _axes_of(reduce_axis, len(sizes)) if axis in kept]
    # A reduction needs an axis, even where it has nothing to add up.
    return (refined, axes) if axes else ([1, *refined], [0])


def compare_tensor_dict_key(a: Mapping[str, Any], b: Mapping[str, Any], key: str) -> None:
    """Two tensors' dicts must agree on the key. Letter case does not count."""
    if key not in a or key not in b:
        fail(f'a tensor\'s dict has no "{key}"')
    left, right = (x.lower() if isinstance(x, str) else list(x) for x in (a[key], b[key]))
    if left != right:
        fail(f'the two tensors must have one "{key}", but have {left} and {right}')


def variable_shape(tensors: Sequence[Mapping[str, Any]]) -> list[list[int]]:
    """The shapes of the dicts that `classify` gave. Each call is traced, so no size is unknown."""
    return [shape_to_list(tensor["shape"]) for tensor in tensors]
