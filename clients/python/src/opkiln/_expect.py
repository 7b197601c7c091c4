"""Calls the function of a case's calc_expect_func_file, and checks what it returns."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import grpc
import numpy as np
from numpy.typing import NDArray

from opkiln import _dtypes
from opkiln._case_attributes import bare, name_attributes
from opkiln._errors import Error
from opkiln._trace import fail_in, format_path

_Function = Callable[..., Any]
# A tensor as the function gets it: TBE's description, and "value".
_Described = dict[str, Any]


def find_function(module: ModuleType, name: str, op: str) -> _Function:
    """Without a name: calc_expect_func, the operator's or the file's namesake, or the only one."""
    file = Path(str(module.__file__))
    callables: dict[str, _Function] = {k: v for k, v in vars(module).items() if callable(v)}
    own = [
        key
        for key, value in callables.items()
        if getattr(value, "__module__", None) == module.__name__ and not key.startswith("_")
    ]
    if name in callables:
        return callables[name]
    if not name:
        usual = [key for each in ("calc_expect_func", op, file.stem) for key in callables
                 if bare(key) == bare(each)]  # fmt: skip
        if usual or len(own) == 1:
            return callables[(usual or own)[0]]
    lack = f'has no function "{name}"' if name else "needs a function's name after a colon"
    message = f"{format_path(file)} {lack}; it has {', '.join(own) or 'none'}"
    raise Error(grpc.StatusCode.NOT_FOUND, message)


def _call(
    function: _Function, tensors: Sequence[object], attributes: Mapping[str, object], op: str
) -> object:
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    rest = positional[len(tensors) :] + parameters[len(positional) :]
    kinds = {each.kind for each in rest}
    # With **, an attribute of another name has its place there, and must not displace a default.
    in_order = [
        each.name
        for each in positional[len(tensors) :]
        if each.default is each.empty or inspect.Parameter.VAR_KEYWORD not in kinds
    ]
    keywords = name_attributes(attributes, rest, in_order)
    if any(each.name == "kernel_name" and each.default is each.empty for each in rest):
        keywords.setdefault("kernel_name", op)
    arguments = list(tensors)
    for each in positional[len(tensors) :]:
        if each.name not in keywords and each.default is each.empty:
            break
        arguments.append(keywords.pop(each.name, each.default))
    if inspect.Parameter.VAR_POSITIONAL in kinds and inspect.Parameter.VAR_KEYWORD not in kinds:
        named = {each.name for each in rest}
        arguments += [keywords.pop(key) for key in list(keywords) if key not in named]
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        fail_in(
            function,
            f"it must take {len(tensors)} dicts, one for each input and output, and then the"
            f" attributes ({', '.join(attributes) or 'none'}): {error}",
        )
    return function(*arguments, **keywords)


def _in_shape(array: NDArray[Any], output: _Described) -> NDArray[Any]:
    """An answer may be flat, and axes of size 1 come and go with keepdims."""
    if output["shape"] is None:
        return array
    shapes = dict.fromkeys([output["shape"], output["ori_shape"]])
    if array.shape in shapes:
        return array
    for shape in shapes:
        is_flat = array.ndim <= 1 and array.size == math.prod(shape)
        if is_flat or array.squeeze().shape == tuple(size for size in shape if size != 1):
            return array.reshape(shape)
    wanted = " or ".join(str(list(shape)) for shape in shapes)
    raise ValueError(f"has the shape {list(array.shape)}, but the case has {wanted}")


def _in_dtype(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """A float's exact answer may well be wider than the result. An integer's has to fit."""
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise ValueError(f"has the dtype {array.dtype}, but the case has {dtype}")
    if _dtypes.is_float(dtype):
        is_known = _dtypes.is_float(array.dtype.name) and array.dtype.name in _dtypes.BY_NAME
        return array.astype(_dtypes.on_wire(array.dtype) if is_known else "<f8", copy=False)
    with np.errstate(invalid="ignore"):
        converted = array.astype(_dtypes.BY_NAME[dtype], copy=False)
    if converted is not array and (lost := converted != array).any():
        raise ValueError(f"is {array.dtype} and has {array[lost][0]}, which {dtype} cannot hold")
    return converted


def exact_answers(
    function: _Function,
    inputs: Sequence[_Described | None],
    outputs: Sequence[_Described],
    attributes: Mapping[str, object],
    op: str,
) -> list[NDArray[Any]]:
    """An array for each output, in one of the wire's dtypes."""
    # Copies, since the function may change its dicts.
    returned = _call(function, [*inputs, *map(dict, outputs)], attributes, op)
    if returned is None:
        fail_in(function, "it returned None, but must return a list of arrays")
    values = returned if isinstance(returned, list | tuple) else [returned]
    if len(values) != len(outputs):
        fail_in(function, f"it returned {len(values)} arrays, but output_desc has {len(outputs)}")
    answers = []
    for index, (value, output) in enumerate(zip(values, outputs, strict=True)):
        try:
            array = np.asarray(value)
        except (TypeError, ValueError) as error:
            fail_in(function, f"its result {index} is no array: {error}")
        if array.dtype == object and not isinstance(value, np.ndarray):
            fail_in(function, f"its result {index} is {type(value).__name__}, but must be an array")
        try:
            answers.append(_in_shape(_in_dtype(array, output["dtype"]), output))
        except ValueError as error:
            fail_in(function, f"its result {index} {error}")
    return answers
