"""Records what a function does to tensors without values, as a graph of built-in operators."""

import inspect
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import grpc

from opkiln._attributes import encode_attribute
from opkiln._dtypes import DTypeName
from opkiln._errors import Error
from opkiln._graph import Graph
from opkiln.v1 import kiln_pb2

Shape = tuple[int, ...]
# Sends a unary request to the server, and waits for its response.
Ask = Callable[[Any], Any]

PACKAGE = Path(__file__).parent
_current: ContextVar["Trace"] = ContextVar("opkiln_trace")


def format_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def format_place(file: str, line: int) -> str:
    return f"{format_path(Path(file))}:{line}"


def find_caller() -> tuple[str, str]:
    """The user's file and line, and the function of this package that the line calls."""
    frame = sys._getframe()
    while frame.f_back and Path(frame.f_back.f_code.co_filename).is_relative_to(PACKAGE):
        frame = frame.f_back
    user = frame.f_back or frame
    return format_place(user.f_code.co_filename, user.f_lineno), frame.f_code.co_name


def fail(message: str, code: grpc.StatusCode = grpc.StatusCode.INVALID_ARGUMENT) -> NoReturn:
    """Blames the user's line."""
    place, function = find_caller()
    raise Error(code, f"{place}: {function}: {message}") from None


def fail_in(function: Callable[..., Any], message: str) -> NoReturn:
    """Blames the user's function as a whole."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    place = f"{format_place(code.co_filename, code.co_firstlineno)}: " if code else ""
    name = getattr(function, "__name__", type(function).__name__)
    raise Error(grpc.StatusCode.INVALID_ARGUMENT, f"{place}{name}: {message}") from None


class _Size(int):
    """An axis's size. In TVM it is an expression, so TBE's operators ask for its `value`."""

    __slots__ = ()

    @property
    def value(self) -> int:
        return int(self)


@dataclass(frozen=True, eq=False, repr=False)
class Traced:
    """A tensor while its operator is traced. It has no values yet.

    Attributes:
        shape: Its sizes.
        dtype: A name, such as "float16".
        format: "ND", or the plain format that names its axes.
    """

    shape: Shape
    dtype: DTypeName
    format: str
    _name: str
    # The shape that it has in the graph. Built-ins broadcast by themselves, within their kernel, so
    # a broadcast becomes a node only where something needs all of its elements.
    _held_shape: Shape
    _trace: "Trace"

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(_Size, self.shape)))

    def __repr__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

    def __bool__(self) -> NoReturn:  # noqa: PLE0304 - it raises
        fail(f"{self} has no values while it is traced; choose between them with vsel or vcmpsel")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        fail(f"{self} has no values while it is traced, so NumPy cannot take it")


@dataclass
class Trace:
    """One run of a function. Its tensors belong to it alone."""

    ask: Ask
    # The SoC and the engine, as the call spells them.
    soc: str
    engine: str
    message: kiln_pb2.Graph = field(default_factory=kiln_pb2.Graph)
    # The file and line that made each node.
    places: dict[str, str] = field(default_factory=dict)
    _full_soc: str = ""

    @staticmethod
    def current() -> "Trace":
        if trace := _current.get(None):
            return trace
        fail(
            "this works only while a call traces an operator: pass the function, marked with"
            " opkiln.operator or opkiln.tbe.operator, to a client's run"
        )

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def full_soc(self) -> str:
        """Only the server knows its default, and each SoC's other names."""
        if not self._full_soc:
            call = kiln_pb2.ExecuteRequest(op="Identity", soc=self.soc)
            call.inputs.add(dtype="bool")
            self._full_soc = self.ask(kiln_pb2.CompileRequest(call=call, plan_only=True)).stats.soc
        return self._full_soc

    def tensor(self, name: str, dtype: str, shape: Shape, plain_format: str = "ND") -> Traced:
        return Traced(shape, DTypeName(dtype), plain_format, name, shape, self)

    def add_input(self, dtype: str, shape: Shape, plain_format: str) -> Traced:
        name = f"input#{len(self.message.inputs)}"
        self.message.inputs.add(name=name, dtype=dtype)
        return self.tensor(name, dtype, shape, plain_format)

    def reserve_name(self, name: str | None = None) -> str:
        """A name for a node, whose faults are then blamed on the user's present line."""
        place, function = find_caller()
        name = name or f"{function}#{len(self.places)}"
        if name in self.places:
            fail(f'the name "{name}" is that of the node from {self.places[name]}')
        self.places[name] = place
        return name

    def add_node(
        self, op: str, inputs: Sequence[Traced | None], name: str = "", /, **attributes: object
    ) -> kiln_pb2.Node:
        """The node reads its inputs in their held shapes."""
        if any(tensor is not None and tensor._trace is not self for tensor in inputs):
            fail("a tensor is left over from another call; make it inside the operator")
        node = self.message.nodes.add(name=name or self.reserve_name(), op=op)
        node.inputs.extend("" if tensor is None else tensor._name for tensor in inputs)
        for key, value in attributes.items():
            node.attrs[key].CopyFrom(encode_attribute(value))
        return node

    def in_full(self, tensor: Traced) -> Traced:
        """The same tensor, held in its own shape."""
        if tensor._held_shape == tensor.shape:
            return tensor
        node = self.add_node("Expand", [tensor], shape=tensor.shape)
        same_axes = len(tensor._held_shape) == len(tensor.shape)
        plain_format = tensor.format if same_axes else "ND"
        return self.tensor(node.name, tensor.dtype, tensor.shape, plain_format)

    def reshape(self, tensor: Traced, shape: Shape, name: str = "") -> Traced:
        assert math.prod(shape) == math.prod(tensor.shape)
        if shape == tensor.shape and not name:
            return tensor
        node = self.add_node("Reshape", [self.in_full(tensor)], name, shape=shape, allowzero=1)
        return self.tensor(node.name, tensor.dtype, shape)

    def finish(self, outputs: Sequence[Traced]) -> Graph:
        for tensor in outputs:
            if tensor._trace is not self:
                fail("it returns a tensor that is left over from another call")
            self.message.outputs.add(name=self.in_full(tensor)._name)
        return Graph(self.message, self.places, self._full_soc)
