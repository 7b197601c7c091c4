"""The primitives of `opkiln.dsl` in TBE's form, with its calls that schedule and build."""
# ruff: noqa: A004, F401, I001

from opkiln.dsl import (
    Const, Traced, broadcast_shapes, ceil, const, floor, matmul, op, reduce_all, reduce_any,
    reduce_mean, reduce_prod, reduce_sum, round, soc, trunc, vabs, vadds, vand, vcmp, vcmpsel, vexp,
    vlrelu, vmaxs, vmins, vmuls, vnot, vor, vrelu, vsel, vsigmoid, vtanh,
)  # fmt: skip
from opkiln.tbe._dynamic import classify, compute
from opkiln.tbe._primitives import (
    broadcast, cast_to, clip, reduce_max, reduce_min, round_to, sum, tuple_sum, vadd, vaddrelu,
    vaxpy, vdiv, vlog, vmadd, vmaddrelu, vmax, vmin, vmla, vmod, vmul, vrec, vrsqrt, vsqrt, vsub,
    vsubrelu,
)  # fmt: skip
from opkiln.tbe._schedule import auto_schedule, build, cce_build_code

__all__ = [
    "Const", "Traced", "auto_schedule", "broadcast", "broadcast_shapes", "build", "cast_to",
    "cce_build_code", "ceil", "classify", "clip", "compute", "const", "floor", "matmul", "op",
    "reduce_all", "reduce_any", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod",
    "reduce_sum", "round", "round_to", "soc", "trunc", "tuple_sum", "vabs", "vadd", "vaddrelu",
    "vadds", "vand", "vaxpy", "vcmp", "vcmpsel", "vdiv", "vexp", "vlog", "vlrelu", "vmadd",
    "vmaddrelu", "vmax", "vmaxs", "vmin", "vmins", "vmla", "vmod", "vmul", "vmuls", "vnot", "vor",
    "vrec", "vrelu", "vrsqrt", "vsel", "vsigmoid", "vsqrt", "vsub", "vsubrelu", "vtanh",
]  # fmt: skip
# An import of * leaves out `sum`, which would hide Python's own.
NAMES = (*__all__, "sum")
