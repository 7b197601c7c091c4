"""Calls any built-in operator in a trace. The server says what it takes and what it gives."""

from collections.abc import Mapping, Sequence

import grpc
import numpy as np

from opkiln import _dtypes
from opkiln._errors import Error
from opkiln._operands import Const, as_dtype, constant
from opkiln._trace import Trace, Traced, fail
from opkiln.v1 import kiln_pb2


def call_builtin(
    op: str, inputs: Sequence[object], name: str | None, options: Mapping[str, object]
) -> list[Traced]:
    trace = Trace.current()
    attributes = {key: value for key, value in options.items() if value is not None}
    count, out_dtype = attributes.pop("outputs", 0), attributes.pop("out_dtype", None)
    if not isinstance(count, int) or count < 0:
        fail(f"outputs is {count!r}, but must be a count")
    try:
        tensors = _as_tensors(op, inputs, attributes)
        node = trace.add_node(op, tensors, trace.reserve_name(name), **attributes)
    except (OverflowError, TypeError, ValueError) as error:
        fail(f"{op}: {error}")
    if out_dtype is not None:
        node.out_dtype = as_dtype(out_dtype)  # type: ignore[arg-type]
    call = kiln_pb2.ExecuteRequest(op=op, attrs=node.attrs, out_dtype=node.out_dtype, outputs=count)
    for tensor in tensors:
        described = call.inputs.add()
        if tensor is not None:
            described.dtype, described.format = tensor.dtype, tensor.format
            described.shape.extend(tensor.shape)
    answer = _ask(kiln_pb2.CompileRequest(call=call, plan_only=True), name)
    assert isinstance(answer, kiln_pb2.CompileResponse)
    if not all(output.dtype for output in answer.outputs):
        fail(
            f"{op}: only a run can tell the size of its result, and a traced tensor needs a shape;"
            " call it with run, or in a GraphBuilder",
            grpc.StatusCode.UNIMPLEMENTED,
        )
    if len(answer.outputs) > 1:
        node.outputs.extend(f"{node.name}:{i}" for i in range(len(answer.outputs)))
    return [
        trace.tensor(output, *original_of(described))
        for output, described in zip(node.outputs or [node.name], answer.outputs, strict=True)
    ]


def original_of(tensor: kiln_pb2.Tensor) -> tuple[str, tuple[int, ...], str]:
    """The dtype, shape and format that a tensor had before any blocking."""
    plain_format = tensor.ori_format if tensor.ori_shape else tensor.format
    return tensor.dtype, tuple(tensor.ori_shape or tensor.shape), plain_format or "ND"


def _ask(message: object, name: str | None = None) -> object:
    try:
        return Trace.current().ask(message)
    except Error as error:
        fail(f'"{name}": {error.message}' if name else error.message, error.code)


def _as_tensors(
    op: str, inputs: Sequence[object], attributes: dict[str, object]
) -> list[Traced | None]:
    """Inputs that are known already become constants, or attributes if they decide a shape."""
    declared: Sequence[kiln_pb2.ArgumentInfo] = []
    if not all(value is None or isinstance(value, Traced) for value in inputs):
        answer = _ask(kiln_pb2.ListOperatorsRequest(name=op))
        assert isinstance(answer, kiln_pb2.ListOperatorsResponse)
        declared = answer.operators[0].inputs
    arguments = [
        declared[min(i, len(declared) - 1)] if declared else kiln_pb2.ArgumentInfo()
        for i in range(len(inputs))
    ]
    operand_dtypes = [
        value.dtype
        for value, argument in zip(inputs, arguments, strict=True)
        if isinstance(value, Traced | Const) and not argument.own_dtype
    ]
    tensors: list[Traced | None] = []
    for value, argument in zip(inputs, arguments, strict=True):
        if isinstance(value, Traced):
            tensors.append(Trace.current().in_full(value))
        elif value is None:
            tensors.append(None)
        elif argument.decides_shape:
            if argument.attribute in attributes:
                fail(f"{op}: {argument.attribute} came both as an input and as an attribute")
            attributes[argument.attribute] = value.value if isinstance(value, Const) else value
            tensors.append(None)
        else:
            tensors.append(_as_constant(value, argument, operand_dtypes))
    return tensors


def _as_constant(value: object, argument: kiln_pb2.ArgumentInfo, beside: Sequence[str]) -> Traced:
    if isinstance(value, Const):
        return constant(value, value.dtype)
    if isinstance(value, int | float) and not isinstance(value, bool | np.generic):
        if beside and not argument.own_dtype:
            return constant(value, beside[0])
        own = ["int64"] if isinstance(value, int) else []
        choices = [*own, *filter(_dtypes.is_float, beside), "float64", "float32"]
        accepted = (dtype for dtype in [*choices, *argument.dtypes] if dtype in argument.dtypes)
        return constant(value, next(accepted, choices[0]))
    array = np.asarray(value)
    trace = Trace.current()
    node = trace.add_node("Constant", [], value=array)
    return trace.tensor(node.name, _dtypes.name_of(array.dtype), array.shape)
