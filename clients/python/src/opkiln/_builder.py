"""Builds a graph node by node."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeAlias, overload

import grpc
from numpy.typing import DTypeLike

from opkiln import _dtypes
from opkiln._attributes import encode_attribute
from opkiln._blueprint import Blueprint, Weight
from opkiln._errors import Error, blame
from opkiln.v1 import kiln_pb2

_Pattern: TypeAlias = Sequence[int | str | None]


@dataclass
class _Shared:
    """What a graph and its bodies have in common."""

    weights: dict[str, Weight] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    nodes: int = 0


class GraphBuilder:
    """A graph of built-in operators, for `load_graph`. A tensor goes by its name.

    layer = opkiln.GraphBuilder()
    x = layer.input("x", "float32", ["batch", 64])
    layer.output(layer.node("Relu", layer.node("MatMul", x, layer.weight("w", w))))
    """

    def __init__(self) -> None:
        self._graph = kiln_pb2.Graph()
        self._shared = _Shared()

    def body(self) -> "GraphBuilder":
        """Starts a graph for an attribute of If, Loop, Scan or SequenceMap. Finish it first.

        It may read the names of the graphs around it, and its weights go to the outermost one.
        """
        body = GraphBuilder()
        body._shared = self._shared
        return body

    def input(
        self,
        name: str,
        dtype: DTypeLike | None = None,
        shape: _Pattern | None = None,
        *,
        sequence: bool = False,
        optional: bool = False,
    ) -> str:
        """Adds a tensor that each call gives, or a sequence of such. An optional may be None.

        None allows any dtype, any shape or any size. Axes that have one name for their size must
        be equally long.
        """
        with blame("the graph", f'input "{name}"'):
            declared = kiln_pb2.GraphInput(name=name, sequence=sequence, optional=optional)
            _declare(declared, dtype, shape)
        self._graph.inputs.append(declared)
        self._shared.names.add(name)
        return name

    def weight(self, name: str, value: Weight) -> str:
        """Adds a tensor that stays on a device: an array, a handle, or a function that gives one.

        An array is not copied until the graph is loaded, and a function is called when its turn
        comes. A weight may have any size.
        """
        if name in self._shared.weights:
            raise Error(grpc.StatusCode.INVALID_ARGUMENT, f'two weights have the name "{name}"')
        self._shared.weights[name] = value
        self._shared.names.add(name)
        return name

    @overload
    def node(self, op: str, /, *inputs: str | None, outputs: None = None, **rest: Any) -> str: ...

    @overload
    def node(
        self, op: str, /, *inputs: str | None, outputs: Sequence[str], **rest: Any
    ) -> tuple[str, ...]: ...

    def node(
        self,
        op: str,
        /,
        *inputs: str | None,
        name: str | None = None,
        outputs: Sequence[str] | None = None,
        out_dtype: DTypeLike | None = None,
        **attributes: Any,
    ) -> str | tuple[str, ...]:
        """Adds a built-in operator or a plugin, and returns its output, which has the node's name.

        With a list of names for its `outputs`, it returns those. None omits an optional input.
        An attribute that is a graph takes a `body()`.

        A plugin gets each tensor in the format that it has, and runs on the call's simulated SoC in
        a process of its own. Its workspace and that process's copy of the tensors count as the
        call's memory while it runs. `compile` and `explain` follow shapes through a plugin that is
        outside any body, and `time_kernels` gives its wall time. On the jit engine, a trace shows
        only the plugins.
        """
        if name is None:
            numbered = (f"{op}_{number}" for number in count(self._shared.nodes))
            name = next(each for each in numbered if each not in self._shared.names)
        with blame(op, f'node "{name}"'):
            if not all(each is None or isinstance(each, str) for each in inputs):
                raise TypeError("an input is a tensor's name; add an array with weight()")
            if isinstance(outputs, str | int):
                raise TypeError("outputs is a list of names")
            node = kiln_pb2.Node(
                name=name,
                op=op,
                inputs=[each or "" for each in inputs],
                outputs=outputs,
                out_dtype=None if out_dtype is None else _dtypes.spell(out_dtype),
            )
            for key, value in attributes.items():
                self._set_attribute(node, key, value)
        self._graph.nodes.append(node)
        self._shared.nodes += 1
        self._shared.names.update([name, *node.outputs])
        return name if outputs is None else tuple(outputs)

    def output(
        self,
        *names: str,
        dtype: DTypeLike | None = None,
        shape: _Pattern | None = None,
        sequence: bool = False,
        optional: bool = False,
    ) -> None:
        """Adds values that each call returns. The keywords describe each, as for an input."""
        with blame("the graph", "outputs"):
            for name in names:
                declared = kiln_pb2.GraphOutput(name=name, sequence=sequence, optional=optional)
                _declare(declared, dtype, shape)
                self._graph.outputs.append(declared)

    def _set_attribute(self, node: kiln_pb2.Node, name: str, value: object) -> None:
        if isinstance(value, GraphBuilder):
            # Another builder's numbered names could hide the tensors that the body reads.
            if value._shared is not self._shared:
                raise ValueError(f"make its {name} with this graph's body()")
            value = value._graph
        if isinstance(value, kiln_pb2.Graph):
            node.graphs[name].CopyFrom(value)
        elif value is not None:
            node.attrs[name].CopyFrom(encode_attribute(value))


def _declare(
    declared: kiln_pb2.GraphInput | kiln_pb2.GraphOutput,
    dtype: DTypeLike | None,
    shape: _Pattern | None,
) -> None:
    if dtype is not None:
        declared.dtype = _dtypes.spell(dtype)
    if shape is not None:
        sizes = [-1 if size is None or isinstance(size, str) else size for size in shape]
        names = [size if isinstance(size, str) else "" for size in shape]
        declared.shape.CopyFrom(kiln_pb2.ShapePattern(sizes=sizes, names=names))


def blueprint_of(graph: GraphBuilder | kiln_pb2.Graph) -> Blueprint:
    """The graph as it is now, whatever is added to it later."""
    message = kiln_pb2.Graph()
    if isinstance(graph, GraphBuilder):
        message.CopyFrom(graph._graph)
        return Blueprint(message, dict(graph._shared.weights))
    message.CopyFrom(graph)
    return Blueprint(message)
