"""Calls a function in TBE's form with dicts, and binds what it builds to the call's tensors."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import takewhile
from typing import Any

from opkiln import _dtypes
from opkiln._errors import Error
from opkiln._operands import broadcast_all
from opkiln._operator import Operator, Signature
from opkiln._trace import Shape, Trace, Traced, fail
from opkiln.tbe._parameters import arrange_inputs
from opkiln.v1 import kiln_pb2

_current: ContextVar["Build"] = ContextVar("opkiln_tbe_build")


class Build:
    """One run of such a function."""

    def __init__(self, inputs: Sequence[Traced], expected: Sequence[kiln_pb2.Tensor]) -> None:
        self.results: list[Traced] = []
        self._inputs = inputs
        self._expected = expected
        # Their titles.
        self._unbound: dict[Traced, str] = {}

    @staticmethod
    def current() -> "Build":
        if not (build := _current.get(None)):
            fail("this works only while a client runs the function, as tbe.operator(function)")
        return build

    def add_placeholder(self, name: str, dtype: str, shape: Shape) -> Traced:
        trace = Trace.current()
        tensor = trace.tensor(trace.reserve_name(), dtype, shape)
        self._unbound[tensor] = f'the placeholder "{name}"'
        return tensor

    def finish(self, tensors: list[Traced], scheduled: list[Traced], *, print_ir: bool) -> None:
        if self.results:
            fail("the operator has been built already")
        placeholders, results = tensors[: len(self._inputs)], tensors[len(self._inputs) :]
        if not results:
            fail(
                f"tensor_list has {len(tensors)} tensors, but needs a placeholder for each of the"
                f" call's {len(self._inputs)} inputs, and then the results"
            )
        for index, placeholder in enumerate(placeholders):
            self._bind(index, placeholder)
        trace = Trace.current()
        read = {name for node in trace.message.nodes for name in node.inputs}
        for placeholder, title in self._unbound.items():
            if placeholder._name in read or placeholder in results:
                fail(f"{title} is none of the call's {len(self._inputs)} inputs in tensor_list")
        for index, result in enumerate(results):
            if result not in scheduled:
                fail(f"tensor_list has the result {result}, which auto_schedule was not given")
            self.results.append(trace.reshape(result, self._unview(index, result, placeholders)))
        if print_ir:
            for node in trace.message.nodes:
                print(f"{node.name} = {node.op}({', '.join(node.inputs)})")

    def _bind(self, index: int, placeholder: Traced) -> None:
        given = self._inputs[index]
        title = self._unbound.pop(placeholder, None)
        if title is None:
            fail(
                f"entry {index} of tensor_list stands for input {index}, but is no new placeholder"
            )
        if placeholder.dtype != given.dtype or math.prod(placeholder.shape) != math.prod(
            given.shape
        ):
            fail(f"{title} is {placeholder}, which cannot be a view of input {index}, {given}")
        Trace.current().reshape(given, placeholder.shape, placeholder._name)

    def _unview(self, index: int, result: Traced, placeholders: Sequence[Traced]) -> Shape:
        """The shape that a result has for the caller, whose tensors were viewed in other shapes."""
        views = [each.shape for each in placeholders]
        shapes = [each.shape for each in self._inputs]
        if views == shapes:
            return result.shape
        pairs = [(_broadcast(views), _broadcast(shapes)), *zip(views, shapes, strict=True)]
        choices = [shape for view, shape in pairs if view == result.shape and shape is not None]
        if index < len(self._expected) and self._expected[index].shape:
            choices.append(tuple(self._expected[index].shape))
        fitting = (shape for shape in choices if math.prod(shape) == math.prod(result.shape))
        return next(fitting, result.shape)


def _broadcast(shapes: Sequence[Shape]) -> Shape | None:
    try:
        return broadcast_all(shapes)
    except Error:
        return None


def as_dict(tensor: kiln_pb2.Tensor) -> dict[str, Any]:
    """TBE's description of a tensor."""
    return {
        "shape": tuple(tensor.shape),
        "dtype": _dtypes.parse(tensor.dtype),
        "format": tensor.format or "ND",
        "ori_shape": tuple(tensor.ori_shape or tensor.shape),
        "ori_format": (tensor.ori_format if tensor.ori_shape else tensor.format) or "ND",
    }


def _output_dict(index: int, signature: Signature) -> dict[str, Any]:
    """Where the caller does not say, an output is like the inputs, broadcast."""
    inputs = [tensor for tensor in signature.inputs if tensor is not None]
    guess = kiln_pb2.Tensor(dtype=inputs[0].dtype if inputs else "float32")
    shape = _broadcast([tuple(tensor.shape) for tensor in inputs])
    if inputs and shape in (None, tuple(inputs[0].shape)):
        guess.CopyFrom(inputs[0])
    else:
        guess.shape.extend(shape or ())
    if index >= len(signature.outputs):
        return as_dict(guess)
    expected = signature.outputs[index]
    guess.dtype = expected.dtype or guess.dtype
    return as_dict(expected if expected.shape else guess)


class TbeOperator(Operator):
    takes_stored = True

    def _record(self, inputs: list[Traced | None], signature: Signature) -> list[Traced]:
        parameters = inspect.signature(self.function).parameters
        attributes = dict(signature.attributes)
        if (
            "kernel_name" in parameters
            and parameters["kernel_name"].default is inspect.Parameter.empty
        ):
            attributes.setdefault("kernel_name", self.name)

        def is_output(parameter: inspect.Parameter) -> bool:
            positional = parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
            required = parameter.default is parameter.empty
            return positional and required and parameter.name not in attributes

        dicts = [None if tensor is None else as_dict(tensor) for tensor in signature.inputs]
        arguments = arrange_inputs(self.function, dicts)
        outputs = list(takewhile(is_output, list(parameters.values())[len(arguments) :]))
        arguments += [_output_dict(index, signature) for index in range(len(outputs))]
        build = Build([tensor for tensor in inputs if tensor is not None], signature.outputs)
        token = _current.set(build)
        try:
            self._invoke(arguments, attributes)
        finally:
            _current.reset(token)
        if not build.results:
            self._fail("it returned without calling build")
        if len(outputs) > len(build.results):
            self._fail(
                f"it built {len(build.results)} results, but the call leaves these parameters to be"
                f" outputs: {', '.join(each.name for each in outputs)}; is an attribute missing?"
            )
        return build.results


def operator(function: Callable[..., Any]) -> Operator:
    """Makes an operator of a function in TBE's form.

    The function gets a dict for each input of a call, then one for each output, then the call's
    attributes by name. Its outputs are the parameters after the inputs that have no default and are
    no attribute of the call.

    A dict has "shape", "dtype", "format", "ori_shape" and "ori_format". An output's dict is like
    the inputs', broadcast, unless `out_dtype` or a case file says more. With `check_op_params`,
    optional inputs left off the end are None, and a DYNAMIC_INPUT gets a list of the inputs that
    the others leave.

    A placeholder may have any shape with its input's number of elements. A result that has the
    placeholders' broadcast shape gets the inputs' broadcast shape.

    The function sees a blocked input as it is stored, padding included, and a result of that shape
    comes back in that format. Such an input cannot be a handle, and with `keep` the result is ND.
    """
    return function if isinstance(function, Operator) else TbeOperator(function)
