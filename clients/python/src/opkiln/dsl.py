"""The primitives of an operator written in Python. docs/ascend.md is a tutorial.

    @opkiln.operator
    def gap(x, y):
        _, _, shape = dsl.broadcast_shapes(x.shape, y.shape)
        return dsl.vabs(dsl.vsub(dsl.broadcast(x, shape), dsl.broadcast(y, shape)))

A traced tensor has a `shape` and a `dtype`, but no values. An omitted input is None, and a blocked
one has its original shape. Operators may call each other, and run on both engines.

A primitive's tensors have one shape and one dtype. A scalar is a number or a `const`, and is
rounded to that dtype. Each primitive computes 16-bit floats in float32, and rounds its result once.
A chain of primitives is one kernel and one pass over memory, broadcasts included.

A mistake raises `opkiln.Error`, with the file and line that made it.
"""

import operator as _operator
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

import grpc
import numpy as np
from numpy.typing import DTypeLike

from opkiln import _dtypes
from opkiln._builtins import call_builtin
from opkiln._operands import (
    Const,
    Scalar,
    ShapeLike,
    alike,
    as_dtype,
    as_shape,
    as_tensor,
    beside,
    check_same_shape,
    constant,
    elementwise,
    factor_beside,
    number_of,
    pad_and_broadcast,
    stretched,
)
from opkiln._trace import Shape, Trace, Traced, fail

__all__ = [
    "Const", "Traced", "broadcast", "broadcast_shapes", "cast_to", "ceil", "const", "floor",
    "matmul", "op", "reduce_all", "reduce_any", "reduce_max", "reduce_mean", "reduce_min",
    "reduce_prod", "reduce_sum", "round", "soc", "trunc", "vabs", "vadd", "vadds", "vand", "vaxpy",
    "vcmp", "vcmpsel", "vdiv", "vexp", "vlog", "vlrelu", "vmadd", "vmax", "vmaxs", "vmin", "vmins",
    "vmla", "vmod", "vmul", "vmuls", "vnot", "vor", "vrec", "vrelu", "vrsqrt", "vsel", "vsigmoid",
    "vsqrt", "vsub", "vtanh",
]  # fmt: skip

_Axes: TypeAlias = SupportsIndex | Iterable[SupportsIndex] | None

_COMPARISONS = {
    "lt": "Greater",  # Of swapped operands: on the sim engine, Less has its recipe's quirks.
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "eq": "Equal",
    "ne": "Equal",
}


def soc() -> str:
    """The full name of the SoC that the call runs on, such as "Ascend910B"."""
    return Trace.current().full_soc()


def const(value: Scalar, dtype: DTypeLike) -> Const:
    """A scalar."""
    return Const(number_of(value), as_dtype(dtype))


def op(op_type: str, /, *inputs: object, name: str | None = None, **options: object) -> Any:
    """Calls a built-in or a plugin, with the attributes, `outputs` and `out_dtype` of `run`.

    `name` is its node's, for messages.
    """
    outputs = call_builtin(op_type, inputs, name, options)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def broadcast_shapes(a: ShapeLike, b: ShapeLike) -> tuple[Shape, Shape, Shape]:
    """Both shapes with leading 1s up to one rank, and then the shape that they broadcast to."""
    return pad_and_broadcast(a, b)


def broadcast(x: Traced | Scalar, shape: ShapeLike, dtype: DTypeLike | None = None) -> Traced:
    """Stretches axes of size 1, adds leading ones, and converts to `dtype`. It copies nothing.

    Without a dtype, an int is int32 and a float is float32.
    """
    sizes = as_shape(shape)
    if not isinstance(x, Traced):
        default = "float32" if isinstance(number_of(x), float) else "int32"
        own_dtype = getattr(x, "dtype", default)
        return stretched(constant(x, as_dtype(own_dtype if dtype is None else dtype)), sizes)
    ends = zip(reversed(x.shape), reversed(sizes), strict=False)
    if len(x.shape) > len(sizes) or any(size not in (1, wanted) for size, wanted in ends):
        fail(f"cannot broadcast {x} to {list(sizes)}: only axes of size 1 stretch")
    return stretched(x if dtype is None else cast_to(x, dtype), sizes)


def cast_to(x: Traced, dtype: DTypeLike, is_integer: bool = True) -> Traced:  # noqa: ARG001
    """x in another dtype. Into integers, floats truncate and saturate, whatever `is_integer`."""
    name = as_dtype(dtype)
    return x if as_tensor(x).dtype == name else elementwise("Cast", x, dtype=name, to=name)


def _whole(x: Traced, mode: str, function: str, dtype: DTypeLike) -> Traced:
    name = as_dtype(dtype)
    if not _dtypes.is_float(as_tensor(x).dtype):
        return cast_to(x, name)
    if not _dtypes.is_float(name):
        return elementwise("Cast", x, dtype=name, to=name, round_mode=mode)
    if function:
        return cast_to(elementwise(function, x), name)
    return cast_to(vcmpsel(x, 0, "lt", elementwise("Ceil", x), elementwise("Floor", x)), name)


def ceil(x: Traced, dtype: DTypeLike = "int32") -> Traced:
    """x rounded up."""
    return _whole(x, "ceil", "Ceil", dtype)


def floor(x: Traced, dtype: DTypeLike = "int32") -> Traced:
    """x rounded down."""
    return _whole(x, "floor", "Floor", dtype)


def round(x: Traced, dtype: DTypeLike = "int32") -> Traced:  # noqa: A001 - TBE's name
    """x rounded to the nearest whole number, ties to even."""
    return _whole(x, "rint", "Round", dtype)


def trunc(x: Traced, dtype: DTypeLike = "int32") -> Traced:
    """x rounded toward zero."""
    return _whole(x, "trunc", "", dtype)


def vadd(x: Traced, y: Traced) -> Traced:
    """x + y."""
    return elementwise("Add", *alike(x, y))


def vsub(x: Traced, y: Traced) -> Traced:
    """x - y."""
    return elementwise("Sub", *alike(x, y))


def vmul(x: Traced, y: Traced) -> Traced:
    """x * y."""
    return elementwise("Mul", *alike(x, y))


def vdiv(x: Traced, y: Traced) -> Traced:
    """x / y. Integers truncate."""
    return elementwise("Div", *alike(x, y))


def vmod(x: Traced, y: Traced) -> Traced:
    """The remainder of x / y, with y's sign."""
    return elementwise("Mod", *alike(x, y))


def vmax(x: Traced, y: Traced) -> Traced:
    """The greater. NaN propagates."""
    return elementwise("Max", *alike(x, y))


def vmin(x: Traced, y: Traced) -> Traced:
    """The lesser. NaN propagates."""
    return elementwise("Min", *alike(x, y))


def vadds(x: Traced, scalar: Scalar | Traced) -> Traced:
    """x + scalar."""
    return elementwise("Add", x, beside(as_tensor(x), scalar))


def vmuls(x: Traced, scalar: Scalar | Traced) -> Traced:
    """x * scalar. On the sim engine that is at most 2**62 in float32, and 2**12 in float16."""
    return elementwise("Mul", x, factor_beside(as_tensor(x), scalar), out_dtype=x.dtype)


def vmaxs(x: Traced, scalar: Scalar | Traced) -> Traced:
    """x, but at least the scalar."""
    return elementwise("Max", x, beside(as_tensor(x), scalar))


def vmins(x: Traced, scalar: Scalar | Traced) -> Traced:
    """x, but at most the scalar."""
    return elementwise("Min", x, beside(as_tensor(x), scalar))


def vrec(x: Traced) -> Traced:
    """1 / x."""
    return elementwise("Reciprocal", as_tensor(x))


def vlog(x: Traced) -> Traced:
    """The natural logarithm."""
    return elementwise("Log", as_tensor(x))


def vexp(x: Traced) -> Traced:
    """e to the power of x."""
    return elementwise("Exp", as_tensor(x))


def vabs(x: Traced) -> Traced:
    """The magnitude."""
    return elementwise("Abs", as_tensor(x))


def vsqrt(x: Traced) -> Traced:
    """The square root."""
    return elementwise("Sqrt", as_tensor(x))


def _working(x: Traced) -> str:
    """The dtype between the nodes of one primitive, so that only the last rounds to 16 bits."""
    return "float32" if x.dtype in ("float16", "bfloat16") else x.dtype


def vrsqrt(x: Traced) -> Traced:
    """1 / sqrt(x)."""
    root = elementwise("Sqrt", as_tensor(x), out_dtype=_working(x))
    return elementwise("Reciprocal", root, out_dtype=x.dtype)


def vtanh(x: Traced) -> Traced:
    """The hyperbolic tangent."""
    return elementwise("Tanh", as_tensor(x))


def vsigmoid(x: Traced) -> Traced:
    """1 / (1 + exp(-x))."""
    return elementwise("Sigmoid", as_tensor(x))


def vrelu(x: Traced) -> Traced:
    """max(x, 0)."""
    return elementwise("Relu", as_tensor(x))


def vlrelu(x: Traced, alpha: Scalar = 0) -> Traced:
    """x, or below 0, alpha * x."""
    if _dtypes.is_float(as_tensor(x).dtype):
        return elementwise("LeakyRelu", x, alpha=float(np.dtype(x.dtype).type(number_of(alpha))))
    return vcmpsel(x, 0, "lt", vmuls(x, alpha), x)


def _logical(name: str, *operands: Traced) -> Traced:
    return elementwise(name if operands[0].dtype == "bool" else "Bitwise" + name, *operands)


def vand(x: Traced, y: Traced) -> Traced:
    """The bits set in both. Of bools: x and y."""
    return _logical("And", *alike(x, y))


def vor(x: Traced, y: Traced) -> Traced:
    """The bits set in either. Of bools: x or y."""
    return _logical("Or", *alike(x, y))


def vnot(x: Traced) -> Traced:
    """Every bit flipped. Of bools: not x."""
    return _logical("Not", as_tensor(x))


def _like(x: Traced, value: Traced | Scalar) -> Traced:
    return alike(x, value)[1] if isinstance(value, Traced) else beside(x, value)


def vcmp(lhs: Traced, rhs: Traced | Scalar, operation: str = "lt", mode: str = "bool") -> Traced:
    """Compares by "lt", "le", "gt", "ge", "eq" or "ne", and gives bools, never packed bits."""
    if operation not in _COMPARISONS:
        fail(f"the operation is {operation!r}, but must be one of {', '.join(_COMPARISONS)}")
    if mode != "bool":
        fail(f'the mode is {mode!r}, but only "bool" runs here', grpc.StatusCode.UNIMPLEMENTED)
    operands = lhs, _like(as_tensor(lhs), rhs)
    order = -1 if operation == "lt" else 1
    result = elementwise(_COMPARISONS[operation], *operands[::order], dtype="bool")
    return vnot(result) if operation == "ne" else result


def vsel(condition: Traced, lhs: Traced | Scalar, rhs: Traced | Scalar) -> Traced:
    """lhs where the condition is not 0, and rhs elsewhere. Two bare numbers give float16."""
    mask = cast_to(condition, "bool")
    tensors = [value for value in (lhs, rhs) if isinstance(value, Traced)]
    for tensor in tensors:
        check_same_shape(condition, tensor)
    if not tensors:
        lhs = broadcast(lhs, mask.shape, getattr(lhs, "dtype", getattr(rhs, "dtype", "float16")))
        tensors = [lhs]
    return elementwise("Where", mask, _like(tensors[0], lhs), _like(tensors[0], rhs))


def vcmpsel(
    lhs: Traced,
    rhs: Traced | Scalar = 2,
    operation: str = "lt",
    slhs: Traced | Scalar | None = None,
    srhs: Traced | Scalar | None = None,
) -> Traced:
    """slhs where the comparison holds, and srhs elsewhere.

    By default slhs is lhs, and srhs is rhs if that is a tensor, or else 0.
    """
    condition = vcmp(lhs, rhs, operation)
    slhs = lhs if slhs is None else slhs
    if srhs is None:
        srhs = rhs if isinstance(rhs, Traced) else 0
    if not isinstance(slhs, Traced) and not isinstance(srhs, Traced):
        slhs = beside(lhs, slhs)
    return vsel(condition, slhs, srhs)


def _multiply_add(x: Traced, y: Traced, addend: Traced) -> Traced:
    product = elementwise("Mul", x, y, out_dtype=_working(x))
    return elementwise("Add", product, addend, out_dtype=x.dtype)


def vaxpy(x: Traced, y: Traced, scalar: Scalar | Traced) -> Traced:
    """scalar * x + y. The scalar has the limit of vmuls."""
    alike(x, y)
    return _multiply_add(x, factor_beside(x, scalar), y)


def vmla(x: Traced, y: Traced, z: Traced) -> Traced:
    """x * y + z."""
    return _multiply_add(*alike(x, y, z))


def vmadd(x: Traced, y: Traced, z: Traced) -> Traced:
    """x * z + y."""
    return _multiply_add(*alike(x, z, y))


def _reduce(name: str, x: Traced, axis: _Axes, keepdims: bool, dtype: str = "") -> Traced:
    rank = len(as_tensor(x).shape)
    given = range(rank) if axis is None else axis if isinstance(axis, Iterable) else [axis]
    try:
        numbers = [_operator.index(number) for number in given]
    except TypeError:
        fail(f"the axis is {axis!r}, but must be a whole number or a list of them")
    for number in numbers:
        if not -rank <= number < rank:
            fail(f"{x} has no axis {number}")
    axes = sorted({number % rank for number in numbers})
    if not axes:
        return cast_to(x, dtype or x.dtype)
    trace = Trace.current()
    whole = trace.in_full(x)
    node = trace.add_node(name, [whole], axes=axes, keepdims=bool(keepdims))
    kept = [(1 if i in axes else n) for i, n in enumerate(x.shape) if keepdims or i not in axes]
    return trace.tensor(
        node.name, dtype or x.dtype, tuple(kept), whole.format if keepdims else "ND"
    )


def reduce_sum(x: Traced, axis: _Axes, keepdims: bool = False) -> Traced:
    """The sum along an axis, a list of axes, or with None, all."""
    return _reduce("ReduceSum", x, axis, keepdims)


def reduce_mean(x: Traced, axis: _Axes, keepdims: bool = False) -> Traced:
    """The mean along the axes."""
    return _reduce("ReduceMean", x, axis, keepdims)


def reduce_min(x: Traced, axis: _Axes, keepdims: bool = False) -> Traced:
    """The least along the axes. NaN propagates."""
    return _reduce("ReduceMin", x, axis, keepdims)


def reduce_max(x: Traced, axis: _Axes, keepdims: bool = False) -> Traced:
    """The greatest along the axes. NaN propagates."""
    return _reduce("ReduceMax", x, axis, keepdims)


def reduce_prod(x: Traced, axis: _Axes, keepdims: bool = False) -> Traced:
    """The product along the axes."""
    return _reduce("ReduceProd", x, axis, keepdims)


def reduce_all(x: Traced, axis: _Axes, keepdims: bool = False) -> Traced:
    """Whether no element along the axes is 0."""
    return _reduce("ReduceAll", x, axis, keepdims, "bool")


def reduce_any(x: Traced, axis: _Axes, keepdims: bool = False) -> Traced:
    """Whether some element along the axes is not 0."""
    return _reduce("ReduceAny", x, axis, keepdims, "bool")


def _matrices(x: Traced, transposed: bool) -> Traced:
    rank = len(as_tensor(x).shape)
    if not 2 <= rank <= 7:
        fail(f"got {x}, but needs matrices, with up to 5 batch axes in front")
    if not transposed:
        return x
    trace = Trace.current()
    order = (*range(rank - 2), rank - 1, rank - 2)
    node = trace.add_node("Transpose", [trace.in_full(x)], perm=order)
    return trace.tensor(node.name, x.dtype, tuple(x.shape[axis] for axis in order))


def matmul(
    a: Traced,
    b: Traced,
    trans_a: bool = False,
    trans_b: bool = False,
    *,
    dst_dtype: DTypeLike | None = None,
) -> Traced:
    """The matrix product over the last two axes. The axes in front broadcast.

    16-bit floats add up in float32. 8-bit integers add up in int32, and the result is int32.
    """
    left, right = _matrices(a, trans_a), _matrices(b, trans_b)
    if a.dtype != b.dtype:
        fail(f"got {a} and {b}, but needs one dtype; convert with cast_to first")
    (*left_batch, rows, depth), (*right_batch, right_depth, columns) = left.shape, right.shape
    if depth != right_depth:
        fail(f"cannot multiply {left} by {right}: {depth} columns meet {right_depth} rows")
    batch = pad_and_broadcast(left_batch, right_batch, ("a's batch axes", "b's"))[2]
    of_bytes = a.dtype in ("int8", "uint8")
    natural = "int32" if of_bytes else a.dtype
    trace = Trace.current()
    if natural in ("int16", "uint16"):
        left, right = cast_to(left, "int32"), cast_to(right, "int32")
    node = trace.add_node(
        "MatMulInteger" if of_bytes else "MatMul", [trace.in_full(left), trace.in_full(right)]
    )
    node.out_dtype = _working(a) if a.dtype in ("float16", "bfloat16") else natural
    total = trace.tensor(node.name, node.out_dtype, (*batch, rows, columns))
    return cast_to(total, natural if dst_dtype is None else dst_dtype)
