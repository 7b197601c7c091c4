"""The graph that an import makes, until it is known to be one that a server can run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc
import numpy as np
from numpy.typing import NDArray

from opkiln._attributes import encode_attribute
from opkiln._blueprint import Blueprint, fit_name
from opkiln._errors import Error, blame
from opkiln._onnx.reading import StoredTensor
from opkiln.v1 import kiln_pb2


@dataclass
class Node:
    """Its tensors have the draft's names, and "" is an omitted one."""

    name: str
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # What a server would lack for it. That matters only if the outputs need the node.
    lacks: str = ""


class Names:
    """Gives out names that differ from each other, and from those that are taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._clashes: Counter[str] = Counter()

    def like(self, wanted: str) -> str:
        name = fit_name(wanted)
        while name in self._taken:
            self._clashes[wanted] += 1
            name = fit_name(f"{wanted}_{self._clashes[wanted]}")
        self._taken.add(name)
        return name


class Draft:
    def __init__(self, tensors: Iterable[str]) -> None:
        self.tensors = Names(tensors)
        self.nodes: list[Node] = []
        self.weights: dict[str, StoredTensor] = {}
        self._constants: dict[tuple[object, ...], str] = {}

    def constant(self, value: NDArray[Any], name: str = "constant") -> str:
        """Equal constants share a node. Exporters write hundreds, and each costs planning."""
        key = value.dtype, value.shape, value.tobytes()
        if key not in self._constants:
            output = self._constants[key] = self.tensors.like(name)
            self.nodes.append(Node(name, "Constant", [], [output], {"value": value}))
        return self._constants[key]

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def finish(self, graph: kiln_pb2.Graph, lacks: Sequence[str]) -> Blueprint:
        """Adds to `graph` what its outputs need, or names all that a server lacks for that."""
        needed = self._needed_by(output.name for output in graph.outputs)
        nodes = [node for node in self.nodes if not needed.isdisjoint(node.outputs)]
        _refuse(lacks, [node for node in nodes if node.lacks])
        weights = {name: weight for name, weight in self.weights.items() if name in needed}
        for weight in weights.values():
            weight.check()
        names = Names()
        for node in nodes:
            message = graph.nodes.add(
                name=names.like(node.name), op=node.op, inputs=node.inputs, outputs=node.outputs
            )
            for key, value in node.attributes.items():
                with blame(f'{node.op} "{message.name}"', f"attribute {key}"):
                    message.attrs[key].CopyFrom(encode_attribute(value))
        return Blueprint(graph, weights)

    def _needed_by(self, outputs: Iterable[str]) -> set[str]:
        sources: defaultdict[str, list[str]] = defaultdict(list)
        for node in self.nodes:
            for output in node.outputs:
                sources[output] += node.inputs
        needed = {""}
        waiting = list(outputs)
        while waiting:
            if (name := waiting.pop()) not in needed:
                needed.add(name)
                waiting += sources[name]
        return needed - {""}


def _refuse(lacks: Sequence[str], nodes: Sequence[Node]) -> None:
    places: defaultdict[str, list[str]] = defaultdict(list)
    for node in nodes:
        places[node.lacks].append(node.name)
    items = [
        f'{what}, at "{first}"' + (f" and {len(others)} more" if others else "")
        for what, (first, *others) in sorted(places.items())
    ]
    if items or lacks:
        message = f"the model needs what opkiln does not run yet: {'; '.join([*items, *lacks])}"
        raise Error(grpc.StatusCode.UNIMPLEMENTED, message)
