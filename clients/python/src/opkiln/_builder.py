"""Builds a graph node by node."""

from collections.abc import Sequence
from itertools import count
from typing import Any, overload

import grpc
from numpy.typing import DTypeLike

from opkiln import _dtypes
from opkiln._attributes import encode_attribute
from opkiln._blueprint import Blueprint, Weight
from opkiln._errors import Error, blame
from opkiln.v1 import kiln_pb2


class GraphBuilder:
    """A graph of built-in operators, for `load_graph`. A tensor goes by its name.

    layer = opkiln.GraphBuilder()
    x = layer.input("x", "float32", ["batch", 64])
    layer.output(layer.node("Relu", layer.node("MatMul", x, layer.weight("w", w))))
    """

    def __init__(self) -> None:
        self._graph = kiln_pb2.Graph()
        self._weights: dict[str, Weight] = {}
        self._names: set[str] = set()

    def input(
        self,
        name: str,
        dtype: DTypeLike | None = None,
        shape: Sequence[int | str | None] | None = None,
    ) -> str:
        """Adds a tensor that each call gives.

        None allows any dtype, any shape or any size. Axes that have one name for their size must
        be equally long.
        """
        with blame("the graph", f'input "{name}"'):
            declared = kiln_pb2.GraphInput(name=name)
            if dtype is not None:
                declared.dtype = _dtypes.spell(dtype)
            if shape is not None:
                sizes = [-1 if size is None or isinstance(size, str) else size for size in shape]
                names = [size if isinstance(size, str) else "" for size in shape]
                declared.shape.CopyFrom(kiln_pb2.ShapePattern(sizes=sizes, names=names))
        self._graph.inputs.append(declared)
        self._names.add(name)
        return name

    def weight(self, name: str, value: Weight) -> str:
        """Adds a tensor that stays on a device: an array, a handle, or a function that gives one.

        An array is not copied until the graph is loaded.
        """
        if name in self._weights:
            raise Error(grpc.StatusCode.INVALID_ARGUMENT, f'two weights have the name "{name}"')
        self._weights[name] = value
        self._names.add(name)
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
        """Adds a built-in operator, and returns its output, which has the node's name.

        With a list of names for its `outputs`, it returns those. None omits an optional input.
        """
        if name is None:
            numbered = (f"{op}_{number}" for number in count(len(self._graph.nodes)))
            name = next(each for each in numbered if each not in self._names)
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
                attrs={k: encode_attribute(v) for k, v in attributes.items() if v is not None},
                out_dtype=None if out_dtype is None else _dtypes.spell(out_dtype),
            )
        self._graph.nodes.append(node)
        self._names.update([name, *node.outputs])
        return name if outputs is None else tuple(outputs)

    def output(self, *names: str) -> None:
        """Adds tensors that each call returns."""
        with blame("the graph", "outputs"):
            self._graph.outputs.extend([kiln_pb2.GraphOutput(name=name) for name in names])


def blueprint_of(graph: GraphBuilder | kiln_pb2.Graph) -> Blueprint:
    """The graph as it is now, whatever is added to it later."""
    message = kiln_pb2.Graph()
    if isinstance(graph, GraphBuilder):
        message.CopyFrom(graph._graph)
        return Blueprint(message, dict(graph._weights))
    message.CopyFrom(graph)
    return Blueprint(message)
