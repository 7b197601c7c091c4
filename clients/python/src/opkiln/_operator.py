"""Functions that run as operators."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from opkiln import _dtypes
from opkiln._builtins import original_of
from opkiln._errors import blame
from opkiln._graph import Graph
from opkiln._operands import Const, constant
from opkiln._trace import Ask, Trace, Traced, fail_in
from opkiln.v1 import kiln_pb2


@dataclass(frozen=True)
class Signature:
    """All that a trace may depend on."""

    # The inputs' descriptions. None is an omitted input.
    inputs: Sequence[kiln_pb2.Tensor | None]
    attributes: Mapping[str, object]
    soc: str = ""
    engine: str = ""
    # The outputs that the caller expects, as far as it has described them.
    outputs: Sequence[kiln_pb2.Tensor] = ()


class Operator:
    """A function of traced tensors, which a client runs wherever it takes a built-in's name.

    Inside another operator, call it like the function that it is.
    """

    # Whether it sees its inputs as they are stored, blocks and padding included.
    takes_stored = False

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)

    def __call__(self, *arguments: Any, **attributes: Any) -> Any:
        return self.function(*arguments, **attributes)

    def __eq__(self, other: object) -> bool:
        # So that marking a function anew for each call does not trace it anew.
        return isinstance(other, Operator) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[type, int]:
        return type(self), id(self.function)

    def __repr__(self) -> str:
        return f"<opkiln operator {self.name}>"

    def keywords(self, inputs: int) -> tuple[list[str], bool]:
        """The parameters that so many inputs leave for attributes, and whether any name will do."""
        positional, others, takes_any = self._parameters
        return positional[inputs:] + others, takes_any

    @functools.cached_property
    def _parameters(self) -> tuple[list[str], list[str], bool]:
        parameters = inspect.signature(self.function).parameters.values()
        return (
            [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD],
            [each.name for each in parameters if each.kind is each.KEYWORD_ONLY],
            any(each.kind is each.VAR_KEYWORD for each in parameters),
        )

    def trace(self, signature: Signature, ask: Ask) -> Graph:
        trace = Trace(ask, signature.soc, signature.engine)
        inputs: list[Traced | None] = []
        for index, tensor in enumerate(signature.inputs):
            if tensor is None:
                inputs.append(None)
                continue
            dtype, shape, plain_format = original_of(tensor)
            if self.takes_stored:
                shape, plain_format = tuple(tensor.shape), "ND"
            with blame(self.name, f"input {index}"):
                inputs.append(trace.add_input(_dtypes.parse(dtype), shape, plain_format))
        with trace.recording():
            return trace.finish(self._record(inputs, signature))

    def _record(self, inputs: list[Traced | None], signature: Signature) -> list[Traced]:
        returned = self._invoke(inputs, signature.attributes)
        values = returned if isinstance(returned, tuple | list) else [returned]
        if not values or not all(isinstance(value, Traced | Const) for value in values):
            self._fail(f"it must return a traced tensor or a tuple of them, not {returned!r}")
        return [constant(x, x.dtype) if isinstance(x, Const) else x for x in values]

    def _invoke(self, arguments: Sequence[object], attributes: Mapping[str, object]) -> Any:
        try:
            inspect.signature(self.function).bind(*arguments, **attributes)
        except TypeError as error:
            self._fail(f"the call's inputs and attributes do not suit it: {error}")
        return self.function(*arguments, **attributes)

    def _fail(self, message: str) -> NoReturn:
        fail_in(self.function, message)


def operator(function: Callable[..., Any]) -> Operator:
    """Makes an operator of a function that computes with `opkiln.dsl`.

    It gets a traced tensor for each input of a call, and the call's attributes as keywords, and it
    returns a tensor or a tuple of them. A client traces it once for each set of shapes, dtypes,
    attributes, SoC and engine, so it must depend on nothing else.
    """
    return function if isinstance(function, Operator) else Operator(function)
