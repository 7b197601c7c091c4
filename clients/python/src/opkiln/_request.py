"""The arguments of a call, checked and encoded."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

import grpc
from numpy.typing import DTypeLike

from opkiln import _dtypes
from opkiln._attributes import encode_attribute
from opkiln._blueprint import fit_name
from opkiln._deadline import Deadline
from opkiln._errors import Error, blame
from opkiln._graph import Graph
from opkiln._inputs import Input, encode_inputs, first_handle_of, with_dtypes
from opkiln._operator import Operator, Signature
from opkiln._out import Out, holds_arrays
from opkiln._results import Result, show_kernel_output
from opkiln._tensor import is_blocked, like_stored
from opkiln.v1 import kiln_pb2

# A built-in's name, a graph's name or hash, a function to trace, or a graph.
Op: TypeAlias = str | Operator | kiln_pb2.Graph
# The keywords of a call. For one step of a longer operation, the timeout is a Deadline.
Options: TypeAlias = Mapping[str, Any]

_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned")

# The server's own timeout names the cause and spares the stream, so it gets a head start.
_SERVER_HEAD_START_SECONDS = 0.05


class Request:
    """One call: its header, and by index the inputs whose bytes follow in chunks."""

    def __init__(  # noqa: PLR0913 - these are the public keywords
        self,
        op: Op,
        /,
        *inputs: Input,
        soc: str | None = None,
        engine: str | None = None,
        out_dtype: DTypeLike | None = None,
        outputs: int | Sequence[str] | None = None,
        keep: bool = False,
        ttl: float | None = None,
        timeout: float | None = None,
        trace: bool = False,
        time_kernels: bool = False,
        _step: kiln_pb2.Step | None = None,
        **attributes: object,
    ) -> None:
        self.op = op
        # Where the outputs are to land.
        self.out: Out | None = None
        # That of an attempt which was made before the request, from a template.
        self.failures: list[Error] = []
        self._has_sent_hash = False
        title = title_of(op)
        # The operator's part of the `opkiln-route` header.
        self.route = title
        self._graph: Graph | None = None
        self._signature: Signature | None = None
        with blame(title, "options"):
            self.deadline = call_deadline(timeout)
            count, names = _count_or_names(outputs)
            self.header = kiln_pb2.ExecuteRequest(
                op=op if isinstance(op, str) else None,
                soc=soc,
                engine=engine,
                out_dtype=None if out_dtype is None else _dtypes.spell(out_dtype),
                outputs=count,
                output_names=names,
                keep=bool(keep),
                ttl_seconds=ttl,
                timeout_seconds=self.deadline.timeout,
                trace=bool(trace),
                time_kernels=bool(time_kernels),
                step=_step,
            )
        handle = first_handle_of(inputs)
        self.first_handle = (_step and _step.state) or (handle.id if handle else "")
        # Any replica can run such a call, and running it twice leaves nothing behind.
        self.repeatable = not (self.first_handle or keep or _step)
        if isinstance(op, Operator):
            given = [value for value in inputs if value is not None]
            self.large_inputs = encode_inputs(title, with_dtypes(title, given), self.header)
            if "exact" in attributes and not _takes(op, "exact", len(inputs)):
                self.header.attrs["exact"].CopyFrom(encode_attribute(bool(attributes.pop("exact"))))
            self._describe(op, inputs, attributes, soc or (handle.soc if handle else ""))
            return
        for name, value in attributes.items():
            if value is not None:
                with blame(title, f"attribute {name}"):
                    self.header.attrs[name].CopyFrom(encode_attribute(value))
        self.large_inputs = encode_inputs(title, inputs, self.header)

    def _describe(
        self, op: Operator, inputs: Sequence[Input], attributes: Mapping[str, object], soc: str
    ) -> None:
        sent = iter(self.header.inputs)
        described = [None if value is None else _description_of(next(sent)) for value in inputs]
        outputs = [kiln_pb2.Tensor(dtype=self.header.out_dtype)] if self.header.out_dtype else []
        self._signature = Signature(described, attributes, soc, self.header.engine, outputs)
        for index, tensor in enumerate(self.header.inputs if op.takes_stored else []):
            if not tensor.handle:
                for field in "format", "ori_shape", "ori_format":
                    tensor.ClearField(field)
            elif is_blocked(tensor.format):
                raise Error(
                    grpc.StatusCode.UNIMPLEMENTED,
                    f"{op.name}: input {index} is a handle in {tensor.format}; an operator in TBE's"
                    " form takes blocks only as an opkiln.Tensor",
                )

    def signature(self) -> Signature:
        """What a trace of the operator depends on. Only a call of an `Operator` has it."""
        assert self._signature
        return self._signature

    def set_graph(self, graph: Graph) -> None:
        """Sets the graph to run, for an `op` that is a function or a Graph message."""
        self._graph, self.route = graph, graph.route
        self.header.soc = graph.soc or self.header.soc
        self.header.op = graph.hash
        self._has_sent_hash = bool(graph.hash or self.failures)
        if not self.header.op:
            self.header.graph.CopyFrom(graph.message)

    def recover(self, error: Error) -> bool:
        """Whether to send the call again, now with the graph that the server may have evicted."""
        if not self._graph:
            return False
        if error.code is grpc.StatusCode.NOT_FOUND and self._has_sent_hash:
            self.header.op, self._has_sent_hash = "", False
            self.header.graph.CopyFrom(self._graph.message)
            return True
        self._graph.add_source_line(error)
        return False

    def record_hash(self, stats: kiln_pb2.Stats) -> None:
        if self._graph and stats.graph:
            self._graph.hash = self.header.op = stats.graph
            self.header.ClearField("graph")
            self._has_sent_hash = True

    def stored_like(self) -> kiln_pb2.Tensor | None:
        """The input whose format the server was not told of, if the outputs are to get that."""
        if not (isinstance(self.op, Operator) and self.op.takes_stored) or self.header.keep:
            return None
        return next((each for each in self.signature().inputs if each is not None), None)


def finish(result: Result, out: Out | None, stored_like: kiln_pb2.Tensor | None) -> Result:
    """Turns the server's result into the caller's."""
    if result.stats.HasField("profile"):
        show_kernel_output(result.stats.profile)
    if out:
        result = out.deliver(result)
    if stored_like is None:
        return result
    return Result([like_stored(output, stored_like) for output in result.outputs], result.stats)


def take_out(op: Op, inputs: Sequence[Input], options: dict[str, Any]) -> Out | None:
    """Removes `out` from a call's options, unless it is an attribute of the user's operator."""
    if isinstance(op, Operator) and _is_attribute(op, options["out"], len(inputs)):
        return None
    if (given := options.pop("out")) is None:
        return None
    title = title_of(op)
    if options.get("keep"):
        raise Error(grpc.StatusCode.INVALID_ARGUMENT, f"{title}: give only one of out and keep")
    return Out(title, given, inputs)


def _takes(op: Operator, keyword: str, inputs: int) -> bool:
    names, takes_any = op.keywords(inputs)
    return keyword in names or takes_any


def _is_attribute(op: Operator, out: object, inputs: int) -> bool:
    """A function that has a parameter `out` gets the keyword. One with `**` gets all but arrays."""
    names, takes_any = op.keywords(inputs)
    # In TBE's form, a parameter of that name is most often an output's.
    if "out" in names and not op.takes_stored:
        return True
    return ("out" in names or takes_any) and not holds_arrays(out)


def call_deadline(timeout: float | Deadline | None) -> Deadline:
    """How long the client waits for a server that does not answer a call."""
    if isinstance(timeout, Deadline):
        timeout.check()
        return timeout
    deadline = Deadline(timeout, _SERVER_HEAD_START_SECONDS)
    if timeout is not None and not timeout > 0:
        raise deadline.error()
    return deadline


def with_deadline(options: Options, title: str) -> tuple[Options, Deadline]:
    """Replaces the timeout with one deadline for all the steps of a call."""
    with blame(title, "options"):
        deadline = call_deadline(options.get("timeout"))
    return {**options, "timeout": deadline}, deadline


def _count_or_names(outputs: int | Sequence[str] | None) -> tuple[int | None, list[str] | None]:
    if outputs is None or not isinstance(outputs, Sequence):
        return outputs, None
    if isinstance(outputs, str) or not outputs or not all(isinstance(x, str) for x in outputs):
        raise TypeError(
            f"outputs is {outputs!r}, but must be a count or a list of one or more names"
        )
    return None, [fit_name(name) for name in outputs]


def title_of(op: object) -> str:
    if isinstance(op, str):
        return op
    if isinstance(op, Operator):
        return op.name
    if isinstance(op, kiln_pb2.Graph):
        return "the graph"
    hint = "; mark a function with opkiln.operator or opkiln.tbe.operator" if callable(op) else ""
    raise Error(grpc.StatusCode.INVALID_ARGUMENT, f"{op!r} is no operator{hint}")


def _description_of(tensor: kiln_pb2.Tensor) -> kiln_pb2.Tensor:
    description = kiln_pb2.Tensor(dtype=tensor.dtype, shape=tensor.shape)
    if tensor.format not in ("", "ND"):
        description.format, description.ori_format = tensor.format, tensor.ori_format
        description.ori_shape.extend(tensor.ori_shape)
    return description


def arguments_of(
    _source: Callable[_Parameters, object],
) -> Callable[[Callable[..., _Returned]], Callable[Concatenate[Any, _Parameters], _Returned]]:
    """Tells type checkers that a method takes the arguments of `_source`."""
    return lambda method: method
