"""The bodies of functions: a model's own, and those by which ONNX defines operators."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto
from onnx.defs import OpSchema

_ONNX_ERRORS = onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError


class Types:
    """The types of tensors, on which some bodies depend. They are inferred only when asked for."""

    def __init__(self) -> None:
        self._known: dict[str, TypeProto] = {}
        self._waiting: list[tuple[OpSchema, NodeProto]] = []

    def declare(self, name: str, declared: TypeProto) -> None:
        if declared.tensor_type.elem_type:
            self._known.setdefault(name, declared)

    def note(self, schema: OpSchema, node: NodeProto) -> None:
        self._waiting.append((schema, node))

    def of(self, names: Sequence[str]) -> list[TypeProto]:
        """An empty type stands for one that is unknown."""
        for schema, node in self._waiting:
            with suppress(KeyError, ValueError, *_ONNX_ERRORS):
                given = {name: self._known[name] for name in node.input if name}
                found = onnx.shape_inference.infer_node_outputs(schema, node, given)
                for name, inferred in found.items():
                    self.declare(name, inferred)
        self._waiting.clear()
        return [self._known.get(name, TypeProto()) for name in names]


def body_of(schema: OpSchema, opset: int, node: NodeProto, types: Types) -> FunctionProto | None:
    """ONNX's definition of this node, if it has one. Its `attribute_proto` has the defaults."""
    fixed = [version for version in schema.function_opset_versions if version <= opset]  # type: ignore[attr-defined]
    varying = [v for v in schema.context_dependent_function_opset_versions if v <= opset]  # type: ignore[attr-defined]
    text = b""
    given = types.of(node.input) if varying and not fixed else []
    # ONNX's builders crash the process on a type that they do not expect.
    if any(
        name and not each.HasField("tensor_type")
        for name, each in zip(node.input, given, strict=False)
    ):
        return None
    with suppress(ValueError, *_ONNX_ERRORS):
        if fixed:
            text = schema.get_function_with_opset_version(max(fixed))  # type: ignore[attr-defined]
        elif varying:
            text = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                max(varying),
                node.SerializeToString(),
                [each.SerializeToString() for each in given],
            )
    if not text:
        return None
    body = FunctionProto.FromString(text)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    body.attribute_proto.extend(default for default in defaults if default.type)
    return body


def bind(
    attributes: Iterable[AttributeProto], arguments: Mapping[str, AttributeProto]
) -> list[AttributeProto]:
    """Replaces references to a function's attributes. One that the caller omits is omitted."""
    bound = []
    for attribute in attributes:
        if not attribute.ref_attr_name:
            bound.append(attribute)
        elif attribute.ref_attr_name in arguments:
            bound.append(AttributeProto())
            bound[-1].CopyFrom(arguments[attribute.ref_attr_name])
            bound[-1].name = attribute.name
    return bound
