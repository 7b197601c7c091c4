"""Walks a model's nodes and the functions that they call, and drafts a graph."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, helper
from onnx.defs import OpSchema

from opkiln._blueprint import Blueprint, fit_name
from opkiln._errors import Error, blame
from opkiln._onnx.draft import Draft, Node
from opkiln._onnx.functions import Types, bind, body_of
from opkiln._onnx.inlined import restore_precision
from opkiln._onnx.reading import DTYPES, StoredTensor, invalid, read_model, type_name
from opkiln._onnx.versions import (
    OLDEST_OPSET,
    Rewrite,
    newer_opset,
    rule_for,
    schema_opset,
    without_noise,
)
from opkiln.v1 import kiln_pb2

# A Constant of more elements becomes a weight.
_LARGEST_CONSTANT = 64
# Functions that call each other can stand for any number of nodes.
_MOST_NODES = 100_000
_DEEPEST_CALL = 100

_DTYPE_ATTRIBUTES = "to", "output_dtype"
_PLAIN_CONSTANTS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def convert(source: object, built_in: Collection[str], override: Collection[str]) -> Blueprint:
    """The initializers in `override` become inputs."""
    model = read_model(source)
    with blame("the model", "it is malformed"):
        path = source if isinstance(source, Path) else None
        return _Converter(model, path, built_in).convert(override)


@dataclass
class _Scope:
    """The main graph, or one call of a function."""

    opsets: Mapping[str, int]
    # The draft's name for each tensor.
    tensors: dict[str, str]
    prefix: str = ""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    # The functions that led here.
    callers: tuple[str, ...] = ()


class _Converter:
    def __init__(
        self, model: onnx.ModelProto, path: Path | None, built_in: Collection[str]
    ) -> None:
        self._graph = graph = model.graph
        self._path = path
        self._built_in = built_in
        self._functions = {(_domain(f), f.name, f.overload): f for f in model.functions}
        self._initializers: dict[str, Any] = {each.name: each for each in graph.initializer}
        self._initializers |= {each.values.name: each for each in graph.sparse_initializer}
        names = [value.name for value in [*graph.input, *graph.output]]
        names += [name for node in graph.node for name in [*node.input, *node.output]]
        tensors = {name: fit_name(str(name)) for name in ["", *names, *self._initializers]}
        self._main = _Scope(_opsets_of(model.opset_import), tensors)
        self._draft = Draft(tensors.values())
        self._types = Types()
        # The tensors that must keep their names.
        self._results = {tensors[value.name] for value in graph.output}
        self._visited = 0
        self._lacks: list[str] = []

    def convert(self, override: Collection[str]) -> Blueprint:
        graph, tensors = self._graph, self._main.tensors
        for name in sorted(set(override) - self._initializers.keys()):
            invalid(f'override names "{name}", which is no initializer of the model')
        for value in [*graph.input, *graph.value_info, *graph.output]:
            self._types.declare(tensors.get(value.name, ""), value.type)
        given = [v for v in graph.input if v.name not in self._initializers or v.name in override]
        for name, proto in self._initializers.items():
            stored = StoredTensor(proto, f'initializer "{name}"', self._path)
            if name not in override:
                self._add_weight(tensors[name], stored)
            elif all(value.name != name for value in given):
                given.append(helper.make_tensor_value_info(name, stored.data_type, proto.dims))
        self._add_nodes(graph.node, self._main)
        restore_precision(self._draft)

        # Exporters name axes and size outputs carelessly, and a server would hold calls to both.
        message = kiln_pb2.Graph()
        for value in given:
            added = message.inputs.add(name=tensors[value.name], dtype=self._dtype(value, "input"))
            if value.type.tensor_type.HasField("shape"):
                added.shape.SetInParent()
                added.shape.sizes.extend(
                    max(axis.dim_value, -1) if axis.HasField("dim_value") else -1
                    for axis in value.type.tensor_type.shape.dim
                )
        for value in graph.output:
            message.outputs.add(name=tensors[value.name], dtype=self._dtype(value, "output"))
        return self._draft.finish(message, self._lacks)

    def _dtype(self, value: onnx.ValueInfoProto, role: str) -> str:
        kind, number = value.type.WhichOneof("value"), value.type.tensor_type.elem_type
        if kind not in (None, "tensor_type"):
            self._lacks.append(f'the type {kind.removesuffix("_type")}, for {role} "{value.name}"')
        elif number and number not in DTYPES:
            self._lacks.append(f'the type {type_name(number)}, for {role} "{value.name}"')
        return DTYPES.get(number, "")

    def _add_weight(self, name: str, stored: StoredTensor) -> None:
        if stored.data_type in DTYPES:
            self._draft.weights[name] = stored
            self._types.declare(
                name, helper.make_tensor_type_proto(stored.data_type, stored.proto.dims)
            )
        else:
            lacks = f"the type {type_name(stored.data_type)}"
            self._draft.nodes.append(Node(name, "Constant", [], [name], lacks=lacks))

    def _add_nodes(self, nodes: Iterable[NodeProto], scope: _Scope) -> None:
        # Constants go first, since one may take an equal one's name.
        for node in sorted(nodes, key=lambda node: node.op_type != "Constant"):
            self._visited += 1
            if self._visited > _MOST_NODES:
                message = f"the model has over {_MOST_NODES} nodes, with those of its functions"
                raise Error(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
            bound = NodeProto(
                name=scope.prefix + str(node.name or next(filter(None, node.output), "")),
                op_type=node.op_type,
                domain=_domain(node),
                overload=node.overload,
                input=[self._tensor(name, scope) for name in node.input],
                output=[self._tensor(name, scope) for name in node.output],
                attribute=bind(node.attribute, scope.arguments),
            )
            with blame(f'{node.op_type} "{bound.name}"', "it is malformed"):
                if newer := newer_opset(bound.domain, scope.opsets.get(bound.domain, 0)):
                    self._refuse(bound, scope, newer)
                elif (node.op_type, bound.domain) != ("Constant", ""):
                    self._add_node(bound, scope)
                elif shared := self._add_constant(bound):
                    scope.tensors[node.output[0]] = shared

    def _tensor(self, name: str, scope: _Scope) -> str:
        if name not in scope.tensors:
            scope.tensors[name] = self._draft.tensors.like(scope.prefix + name)
        return scope.tensors[name]

    def _add_constant(self, node: NodeProto) -> str | None:
        """Returns the name of its output, if that is now another."""
        _drop_annotations(node)
        (attribute,), (output,) = node.attribute, node.output
        proto: Any = helper.get_attribute_value(attribute)
        if attribute.name in _PLAIN_CONSTANTS:
            proto = onnx.numpy_helper.from_array(np.array(proto, _PLAIN_CONSTANTS[attribute.name]))
        elif attribute.type not in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            proto = onnx.TensorProto(data_type=onnx.TensorProto.STRING)
        stored = StoredTensor(proto, f'Constant "{node.name}"', self._path)
        is_small = stored.size <= _LARGEST_CONSTANT and stored.data_type in DTYPES
        if not is_small or output in self._results:
            self._add_weight(output, stored)
            return None
        shared = self._draft.constant(stored(), node.name)
        self._types.declare(shared, helper.make_tensor_type_proto(stored.data_type, proto.dims))
        return shared

    def _add_node(self, node: NodeProto, scope: _Scope) -> None:
        if not node.op_type:
            invalid(f'node "{node.name}" names no operator')
        title = f"{node.domain}.{node.op_type}".removeprefix(".")
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            self._inline(function, node, scope, title)
            return
        _drop_annotations(node)
        opset = schema_opset(title, scope.opsets.get(node.domain, 0))
        if not onnx.defs.has(node.op_type, opset, node.domain):
            is_newer = onnx.defs.has(node.op_type, node.domain)
            self._refuse(node, scope, f"{title} at opset {opset}" if is_newer else title)
            return
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        _check_signature(node, schema)
        rule = rule_for(title, schema.since_version)
        if _is_obsolete(schema, opset):
            self._refuse(node, scope, f"{title} as it was before opset {OLDEST_OPSET}")
        elif rule or title in self._built_in:
            self._add_built_in(node, scope, schema)
        elif body := body_of(schema, opset, node, self._types):
            self._inline(body, node, scope, title)
        else:
            self._refuse(node, scope, title)
        self._types.note(schema, node)

    def _add_built_in(self, node: NodeProto, scope: _Scope, schema: OpSchema) -> None:
        for attribute in node.attribute:
            number = attribute.t.data_type or attribute.i * (attribute.name in _DTYPE_ATTRIBUTES)
            if number and number not in DTYPES:
                self._refuse(node, scope, f"{node.op_type} to {type_name(number)}")
                return
        outputs = list(node.output)
        # Those of Split count, even if they have no name.
        while outputs and not outputs[-1] and schema.max_output == len(schema.outputs):
            outputs.pop()
        given = {each.name: self._value_of(each) for each in node.attribute}
        attributes = without_noise(node.op_type, given)
        added = Node(node.name, node.op_type, list(node.input), outputs, attributes)
        if rule := rule_for(node.op_type, schema.since_version):
            rule(Rewrite(self._draft, added))
        else:
            self._draft.nodes.append(added)

    def _value_of(self, attribute: AttributeProto) -> object:
        if attribute.type == AttributeProto.TENSOR:
            return StoredTensor(attribute.t, f"attribute {attribute.name}", self._path)()
        value = helper.get_attribute_value(attribute)
        return value.decode() if isinstance(value, bytes) else value

    def _inline(self, body: FunctionProto, call: NodeProto, scope: _Scope, title: str) -> None:
        if len(scope.callers) == _DEEPEST_CALL:
            invalid(f"the function {title} calls itself, or is over {_DEEPEST_CALL} calls deep")
        if len(call.input) > len(body.input) or any(call.output[len(body.output) :]):
            raise ValueError(
                f"its function has {len(body.input)} inputs and {len(body.output)} outputs"
            )
        inner = replace(
            scope,
            opsets={**scope.opsets, **_opsets_of(body.opset_import)},
            tensors=dict.fromkeys(["", *body.input], "")
            | dict(zip(body.input, call.input, strict=False)),
            prefix=f"{call.name}/",
            arguments={each.name: each for each in [*body.attribute_proto, *call.attribute]},
            callers=(*scope.callers, title),
        )
        self._add_nodes(body.node, inner)
        identity = onnx.defs.get_schema("Identity")
        for formal, actual in zip(body.output, call.output, strict=False):
            result = self._tensor(formal, inner)
            self._draft.nodes.append(Node(call.name, "Identity", [result], [actual]))
            self._types.note(identity, helper.make_node("Identity", [result], [actual]))

    def _refuse(self, node: NodeProto, scope: _Scope, what: str) -> None:
        inputs = list(node.input)
        lacks = f"{what} in {scope.callers[-1]}" if scope.callers else what
        self._draft.nodes.append(Node(node.name, node.op_type, inputs, node.output, lacks=lacks))
        # Its subgraphs, and what they read, may lack more.
        for graph in (each.g for each in node.attribute if each.HasField("g")):
            inner = replace(scope, tensors=dict(scope.tensors), prefix=f"{node.name}/")
            self._add_nodes(graph.node, inner)
            inputs += [self._tensor(value.name, inner) for value in graph.output]


def _domain(owner: NodeProto | FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if owner.domain == "ai.onnx" else str(owner.domain)


def _opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each): min(each.version, 1 << 30) for each in imports}


def _drop_annotations(node: NodeProto) -> None:
    """ONNX's checker lets tools keep their own notes in attributes that are named so."""
    for attribute in [each for each in node.attribute if each.name.startswith("__")]:
        node.attribute.remove(attribute)


def _is_obsolete(schema: OpSchema, opset: int) -> bool:
    if schema.domain or opset >= OLDEST_OPSET:
        return False
    return bool(onnx.defs.get_schema(schema.name, OLDEST_OPSET).since_version > opset)


def _check_signature(node: NodeProto, schema: OpSchema) -> None:
    """The built-in would take what only later versions have, and give it their meaning."""
    version = f"version {schema.since_version}"
    if not schema.min_input <= len(node.input) <= schema.max_input:
        names = ", ".join(each.name for each in schema.inputs)
        raise ValueError(f"it has {len(node.input)} inputs, but those of {version} are {names}")
    known, given = schema.attributes, {attribute.name for attribute in node.attribute}
    for name in sorted(given - known.keys()):
        raise ValueError(f"{version} has no attribute {name}")
    for name in sorted(known.keys() - given):
        if known[name].required:
            raise ValueError(f"attribute {name} is missing")
