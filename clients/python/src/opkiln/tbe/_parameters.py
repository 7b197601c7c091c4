"""Decorators that declare what an operator's parameters take, and check each call against that."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

from opkiln._trace import fail, fail_in

__all__ = [
    "DYNAMIC_INPUT", "KERNEL_NAME", "NONETYPE", "OPTION_ATTR_BOOL", "OPTION_ATTR_FLOAT",
    "OPTION_ATTR_INT", "OPTION_ATTR_LIST_BOOL", "OPTION_ATTR_LIST_FLOAT", "OPTION_ATTR_LIST_INT",
    "OPTION_ATTR_LIST_LIST_INT", "OPTION_ATTR_STR", "OPTION_ATTR_TYPE", "OPTION_INPUT",
    "OPTION_OUTPUT", "REQUIRED_ATTR_BOOL", "REQUIRED_ATTR_FLOAT", "REQUIRED_ATTR_INT",
    "REQUIRED_ATTR_LIST_BOOL", "REQUIRED_ATTR_LIST_FLOAT", "REQUIRED_ATTR_LIST_INT",
    "REQUIRED_ATTR_LIST_LIST_INT", "REQUIRED_ATTR_STR", "REQUIRED_ATTR_TYPE", "REQUIRED_INPUT",
    "REQUIRED_OUTPUT", "check_input_type", "check_op_params",
]  # fmt: skip

_P = ParamSpec("_P")
_R = TypeVar("_R")


@dataclass(frozen=True)
class Kind:
    """What one parameter takes."""

    # For messages: "an int".
    wanted: str
    accepts: Callable[[Any], bool]
    is_input: bool = False


def _instance(wanted: str, types: Any) -> Kind:
    return Kind(wanted, lambda value: isinstance(value, types))


def _number(wanted: str, types: type) -> Kind:
    return Kind(wanted, lambda value: isinstance(value, types) and not isinstance(value, bool))


def _optional(kind: Kind) -> Kind:
    return replace(kind, accepts=lambda value: value is None or kind.accepts(value))


def _list_of(kind: Kind) -> Kind:
    return replace(
        kind,
        wanted=f"a list, of which each item is {kind.wanted}",
        accepts=lambda value: isinstance(value, list | tuple) and all(map(kind.accepts, value)),
    )


def _is_tensor(value: object) -> bool:
    return isinstance(value, Mapping) and "shape" in value and "dtype" in value


NONETYPE = type(None)
KERNEL_NAME = Kind(
    "up to 200 letters, digits and underscores, with no digit first",
    lambda name: isinstance(name, str) and bool(re.fullmatch(r"(?a)[^\W\d]\w{0,199}", name)),
)
REQUIRED_OUTPUT = Kind('a dict with "shape" and "dtype"', _is_tensor)
REQUIRED_INPUT = replace(REQUIRED_OUTPUT, is_input=True)
DYNAMIC_INPUT = _list_of(REQUIRED_INPUT)
REQUIRED_ATTR_INT = _number("an int", Integral)
REQUIRED_ATTR_FLOAT = _number("a float", Real)
REQUIRED_ATTR_BOOL = _instance("a bool", bool)
REQUIRED_ATTR_STR = _instance("a str", str)
REQUIRED_ATTR_TYPE = _instance("a dtype's name or number", str | int)
REQUIRED_ATTR_LIST_INT = _list_of(REQUIRED_ATTR_INT)
REQUIRED_ATTR_LIST_FLOAT = _list_of(REQUIRED_ATTR_FLOAT)
REQUIRED_ATTR_LIST_BOOL = _list_of(REQUIRED_ATTR_BOOL)
REQUIRED_ATTR_LIST_LIST_INT = _list_of(REQUIRED_ATTR_LIST_INT)
OPTION_INPUT = _optional(REQUIRED_INPUT)
OPTION_OUTPUT = _optional(REQUIRED_OUTPUT)
OPTION_ATTR_INT = _optional(REQUIRED_ATTR_INT)
OPTION_ATTR_FLOAT = _optional(REQUIRED_ATTR_FLOAT)
OPTION_ATTR_BOOL = _optional(REQUIRED_ATTR_BOOL)
OPTION_ATTR_STR = _optional(REQUIRED_ATTR_STR)
OPTION_ATTR_TYPE = _optional(REQUIRED_ATTR_TYPE)
OPTION_ATTR_LIST_INT = _optional(REQUIRED_ATTR_LIST_INT)
OPTION_ATTR_LIST_FLOAT = _optional(REQUIRED_ATTR_LIST_FLOAT)
OPTION_ATTR_LIST_BOOL = _optional(REQUIRED_ATTR_LIST_BOOL)
OPTION_ATTR_LIST_LIST_INT = _optional(REQUIRED_ATTR_LIST_LIST_INT)


def _checking(kinds: Sequence[Kind]) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def checked(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
            given = signature.bind(*arguments, **keywords).arguments
            # Published operators declare more kinds than they have parameters, and fewer.
            for name, kind in zip(signature.parameters, kinds, strict=False):
                if name in given and not kind.accepts(given[name]):
                    is_output = _is_tensor(given[name]) and not kind.is_input
                    hint = "; is an attribute missing?" if is_output else ""
                    found = "a tensor's dict" if _is_tensor(given[name]) else repr(given[name])
                    fail_in(function, f'"{name}" is {found}, but must be {kind.wanted}{hint}')
            return function(*arguments, **keywords)

        if inputs := [kind for kind in kinds if kind.is_input]:
            vars(checked)["_input_kinds"] = inputs
        return checked

    return decorate


def check_op_params(*kinds: Kind) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Takes a constant such as REQUIRED_INPUT for each parameter, in order."""
    for kind in kinds:
        if not isinstance(kind, Kind):
            fail(f"got {kind!r} where a constant such as REQUIRED_INPUT belongs")
    return _checking(kinds)


def check_input_type(
    *types: type | tuple[type, ...],
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Takes a type or a tuple of types for each parameter, in order."""
    kinds = []
    for entry in types:
        choices = entry if isinstance(entry, tuple) else (entry,)
        if not all(isinstance(each, type) for each in choices):
            fail(f"got {entry!r} where a type or a tuple of types belongs")
        kinds.append(_instance(" or ".join(each.__name__ for each in choices), choices))
    return _checking(kinds)


def arrange_inputs(function: Callable[..., Any], inputs: Sequence[object]) -> list[object]:
    """An argument for each input that `check_op_params` has declared, if it has.

    Inputs left off the end are None, and a DYNAMIC_INPUT takes those that the others leave.
    """
    kinds: list[Kind] = getattr(function, "_input_kinds", [])
    arguments = list(inputs)
    if DYNAMIC_INPUT in kinds:
        first = kinds.index(DYNAMIC_INPUT)
        run = slice(first, first + max(1, len(inputs) - len(kinds) + 1))
        arguments[run] = [arguments[run]]
    if kinds and len(arguments) > len(kinds):
        fail_in(function, f"it declares {len(kinds)} inputs, but the call has {len(inputs)}")
    return arguments + [None] * (len(kinds) - len(arguments))
