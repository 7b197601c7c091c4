"""The primitives that TBE has besides those of `opkiln.dsl`, or has in another form.

An integer tensor beside a float one is converted to that float. `priority_flag` and `impl_mode`
trade precision for speed on a device, and here every result is precise.
"""
# ruff: noqa: ARG001

from collections.abc import Sequence

from numpy.typing import DTypeLike

from opkiln import _dtypes, dsl
from opkiln._operands import Scalar, ShapeLike
from opkiln._trace import Traced
from opkiln.dsl import _Axes


def _converted(*operands: Traced) -> list[Traced]:
    dtypes = [each.dtype for each in operands if isinstance(each, Traced)]
    floats = [dtype for dtype in dtypes if _dtypes.is_float(dtype)]
    if not floats or len(dtypes) < len(operands):
        return list(operands)  # The primitive says what is wrong with a scalar.
    return [dsl.cast_to(x, floats[0]) if "int" in x.dtype else x for x in operands]


def vadd(x: Traced, y: Traced) -> Traced:
    """x + y."""
    return dsl.vadd(*_converted(x, y))


def vsub(x: Traced, y: Traced) -> Traced:
    """x - y."""
    return dsl.vsub(*_converted(x, y))


def vmul(x: Traced, y: Traced) -> Traced:
    """x * y."""
    return dsl.vmul(*_converted(x, y))


def vdiv(x: Traced, y: Traced) -> Traced:
    """x / y. Two integers truncate."""
    return dsl.vdiv(*_converted(x, y))


def vmod(x: Traced, y: Traced) -> Traced:
    """The remainder of x / y, with y's sign."""
    return dsl.vmod(*_converted(x, y))


def vmax(x: Traced, y: Traced) -> Traced:
    """The greater."""
    return dsl.vmax(*_converted(x, y))


def vmin(x: Traced, y: Traced) -> Traced:
    """The lesser."""
    return dsl.vmin(*_converted(x, y))


def vaxpy(x: Traced, y: Traced, scalar: Scalar | Traced) -> Traced:
    """scalar * x + y."""
    x, y = _converted(x, y)
    return dsl.vaxpy(x, y, scalar)


def vmla(x: Traced, y: Traced, z: Traced) -> Traced:
    """x * y + z."""
    return dsl.vmla(*_converted(x, y, z))


def vmadd(x: Traced, y: Traced, z: Traced) -> Traced:
    """x * z + y."""
    return dsl.vmadd(*_converted(x, y, z))


def vmaddrelu(x: Traced, y: Traced, z: Traced) -> Traced:
    """max(x * z + y, 0)."""
    return dsl.vrelu(vmadd(x, y, z))


def vaddrelu(x: Traced, y: Traced) -> Traced:
    """max(x + y, 0)."""
    return dsl.vrelu(vadd(x, y))


def vsubrelu(x: Traced, y: Traced) -> Traced:
    """max(x - y, 0)."""
    return dsl.vrelu(vsub(x, y))


def vrec(x: Traced, priority_flag: object = None, *, impl_mode: str = "") -> Traced:
    """1 / x."""
    return dsl.vrec(x)


def vlog(x: Traced, priority_flag: object = None, *, impl_mode: str = "") -> Traced:
    """The natural logarithm."""
    return dsl.vlog(x)


def vsqrt(x: Traced, priority_flag: object = None, *, impl_mode: str = "") -> Traced:
    """The square root."""
    return dsl.vsqrt(x)


def vrsqrt(x: Traced, priority_flag: object = None, *, impl_mode: str = "") -> Traced:
    """1 / sqrt(x)."""
    return dsl.vrsqrt(x)


def clip(x: Traced, max_value: Scalar, min_value: Scalar) -> Traced:
    """x within the limits, of which the upper one comes first."""
    return dsl.vmaxs(dsl.vmins(x, max_value), min_value)


def round_to(x: Traced, max_value: Scalar, min_value: Scalar) -> Traced:
    """The older name of `clip`."""
    return clip(x, max_value, min_value)


def cast_to(
    x: Traced,
    dtype: DTypeLike,
    is_integer: bool = True,
    *,
    f1628IntegerFlag: bool = True,  # noqa: N803 - TBE's keyword for is_integer
) -> Traced:
    """x in another dtype. Into integers, floats truncate and saturate."""
    return dsl.cast_to(x, dtype)


def broadcast(
    x: Traced | Scalar,
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    output_dtype: DTypeLike | None = None,
) -> Traced:
    """Stretches axes of size 1, and adds leading ones. `output_dtype` is TBE's word for `dtype`."""
    return dsl.broadcast(x, shape, output_dtype if dtype is None else dtype)


def reduce_min(
    x: Traced,
    axis: _Axes,
    keepdims: bool = False,
    priority_flag: object = None,
    *,
    impl_mode: str = "",
) -> Traced:
    """The least along the axes."""
    return dsl.reduce_min(x, axis, keepdims)


def reduce_max(
    x: Traced,
    axis: _Axes,
    keepdims: bool = False,
    priority_flag: object = None,
    *,
    impl_mode: str = "",
) -> Traced:
    """The greatest along the axes."""
    return dsl.reduce_max(x, axis, keepdims)


def sum(x: Traced, axis: _Axes, keepdims: bool = False) -> Traced:  # noqa: A001 - TBE's name
    """The older name of `reduce_sum`."""
    return dsl.reduce_sum(x, axis, keepdims)


def tuple_sum(tensors: Sequence[Traced], axis: _Axes, keepdims: bool = False) -> list[Traced]:
    """The sum of each tensor along the same axes."""
    return [dsl.reduce_sum(x, axis, keepdims) for x in tensors]
