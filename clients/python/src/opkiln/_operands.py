"""Checks what a primitive is given, and turns its scalars into tensors."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from opkiln import _dtypes
from opkiln._dtypes import DTypeName
from opkiln._trace import Shape, Trace, Traced, fail

MOST_AXES = 12

# On the device, a scalar factor is at most 2 to this power.
_FACTOR_BITS = {"float16": 12, "float32": 62}


@dataclass(frozen=True)
class Const:
    """A scalar of a dtype. It is rounded where it is used."""

    value: int | float
    dtype: DTypeName
    shape: Shape = ()


Scalar: TypeAlias = int | float | np.generic | Const
ShapeLike: TypeAlias = Iterable[SupportsIndex]


def as_dtype(dtype: DTypeLike) -> DTypeName:
    try:
        return _dtypes.parse(dtype)
    except TypeError as error:
        fail(str(error))


def as_shape(shape: ShapeLike, title: str = "the shape") -> Shape:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        fail(f"{title} is {shape!r}, but must be a list of whole numbers")
    if len(sizes) > MOST_AXES:
        fail(f"{title} has {len(sizes)} axes, {list(sizes)}, but may have at most {MOST_AXES}")
    if any(size < 0 for size in sizes):
        fail(f"{title} is {list(sizes)}, but no size may be negative")
    return sizes


def pad_and_broadcast(
    a: ShapeLike, b: ShapeLike, titles: tuple[str, str] = ("the first shape", "the second")
) -> tuple[Shape, Shape, Shape]:
    first, second = as_shape(a, titles[0]), as_shape(b, titles[1])
    rank = max(len(first), len(second))
    left, right = ((1,) * (rank - len(shape)) + shape for shape in (first, second))
    for axis, (m, n) in enumerate(zip(left, right, strict=True)):
        if m != n and 1 not in (m, n):
            fail(
                f"cannot broadcast {titles[0]}, {list(first)}, with {titles[1]}, {list(second)}:"
                f" axis {axis} is {m} against {n}"
            )
    return left, right, tuple(n if m == 1 else m for m, n in zip(left, right, strict=True))


def broadcast_all(shapes: Iterable[Shape]) -> Shape:
    result: Shape = ()
    for shape in shapes:
        result = pad_and_broadcast(result, shape)[2]
    return result


def as_tensor(value: object) -> Traced:
    if isinstance(value, Scalar):
        fail(f"got the scalar {number_of(value)} where a tensor belongs; broadcast it first")
    if not isinstance(value, Traced):
        fail(f"got {type(value).__name__} where a tensor belongs; pass arrays to run as inputs")
    return value


def alike(*values: object) -> list[Traced]:
    """Primitives neither broadcast nor convert by themselves."""
    first, *others = tensors = [as_tensor(value) for value in values]
    for other in others:
        check_same_shape(first, other)
        if other.dtype != first.dtype:
            fail(f"got {first} and {other}, but needs one dtype; convert with cast_to first")
    return tensors


def check_same_shape(a: Traced, b: Traced) -> None:
    if a.shape != b.shape:
        fail(
            f"got {a} and {b}, but needs one shape; broadcast first, to the shape that"
            " broadcast_shapes gives"
        )


def number_of(scalar: object) -> int | float:
    if isinstance(scalar, Const):
        return scalar.value
    if isinstance(scalar, np.generic | np.ndarray) and scalar.ndim == 0:
        scalar = scalar.item()
    if not isinstance(scalar, int | float):
        fail(f"got {scalar!r} where a number or a const belongs")
    return int(scalar) if isinstance(scalar, bool) else scalar


def _rounded(number: float, dtype: str) -> float:
    with np.errstate(over="ignore"):
        return float(np.float64(number).astype(_dtypes.BY_NAME[dtype]))


def holds(dtype: str, number: float) -> bool:
    """Whether the dtype has the number: exactly if it is an integer, and rounded if a float."""
    if _dtypes.is_float(dtype):
        in_double = isinstance(number, float) or number.bit_length() < np.finfo(float).maxexp
        return in_double and math.isfinite(_rounded(number, dtype)) == math.isfinite(number)
    if isinstance(number, float) and not number.is_integer():
        return False
    if dtype == "bool":
        return number in (0, 1)
    limits = np.iinfo(_dtypes.BY_NAME[dtype])
    return limits.min <= number <= limits.max


def constant(scalar: object, dtype: str) -> Traced:
    """A tensor without axes."""
    number = number_of(scalar)
    own_dtype = scalar.dtype if isinstance(scalar, Const) else dtype
    for each in own_dtype, dtype:
        if not holds(each, number):
            fail(f"{each} cannot hold {spell_number(number)}")
    if own_dtype != dtype and _dtypes.is_float(own_dtype):
        number = _rounded(number, own_dtype)
    trace = Trace.current()
    node = trace.add_node("Constant", [])
    # As typed values, which the server rounds once.
    tensor = node.attrs["value"].t
    tensor.dtype = dtype
    if _dtypes.is_float(dtype):
        tensor.values.append(number)
    else:
        (tensor.int_values if number < 0 else tensor.uint_values).append(int(number))
    return trace.tensor(node.name, dtype, ())


def stretched(tensor: Traced, shape: Shape) -> Traced:
    return replace(tensor, shape=shape)


def beside(x: Traced, scalar: object) -> Traced:
    """A scalar, as a tensor like x. A traced tensor of one element counts as a scalar."""
    if not isinstance(scalar, Traced):
        return stretched(constant(scalar, x.dtype), x.shape)
    if math.prod(scalar.shape) != 1:
        fail(f"got {scalar} where a scalar belongs; two tensors take the primitive without the s")
    return alike(x, stretched(Trace.current().reshape(scalar, ()), x.shape))[1]


def factor_beside(x: Traced, scalar: object) -> Traced:
    """Like `beside`. Only the sim engine has the device's limit."""
    if isinstance(scalar, Traced):
        return beside(x, scalar)
    number = number_of(scalar)
    if not holds("float64", number) or not math.isfinite(number):
        return beside(x, scalar)
    bits = _FACTOR_BITS.get(x.dtype)
    if Trace.current().engine.lower() == "sim" and bits and abs(number) > 2**bits:
        steps, rest = [], float(number)
        while abs(rest) > 2**bits:
            steps.append(f"2**{bits}")
            rest /= 2**bits
        fail(
            f"the factor {spell_number(number)} is past the device's limit for {x.dtype}, which is"
            f" 2**{bits}; split it into {len(steps) + 1} multiplications:"
            f" by {', by '.join(steps)} and by {spell_number(rest)}"
        )
    if _dtypes.is_float(x.dtype) and not holds(x.dtype, number):
        return stretched(constant(number, "float64"), x.shape)  # The product may well fit.
    return beside(x, scalar)


def spell_number(number: float) -> str:
    """Powers of two as such, since recipes are written in them."""
    if holds("float64", number):
        fraction, exponent = math.frexp(number)
        if abs(fraction) == 0.5 and abs(exponent - 1) > 1:
            return f"{'-' if number < 0 else ''}2**{exponent - 1}"
    return repr(number)


def elementwise(
    op: str, *operands: Traced, dtype: str = "", out_dtype: str = "", **attributes: object
) -> Traced:
    """One node over operands of one shape. Its dtype is `out_dtype`, `dtype` or the last one's."""
    trace = Trace.current()
    node = trace.add_node(op, operands, **attributes)
    if out_dtype and any(operand.dtype != out_dtype for operand in operands):
        node.out_dtype = out_dtype
    held = broadcast_all(operand._held_shape for operand in operands)
    first = operands[0]
    plain_format = first.format if len(first._held_shape) == len(held) else "ND"
    result = trace.tensor(node.name, out_dtype or dtype or operands[-1].dtype, held, plain_format)
    return stretched(result, first.shape)
