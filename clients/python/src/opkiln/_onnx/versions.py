"""Rewrites older versions of operators, and retired operators, in terms of the built-in ones.

A built-in operator is ONNX's latest version. Most older ones need no rule: they only lack some
attribute or dtype, or have an attribute for what is now an input, and a server takes either.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from opkiln._onnx.draft import Draft, Node

# Versions that were replaced by this opset broadcast, train and cast by other rules.
OLDEST_OPSET = 7

# The last opset of each domain whose changes the rules and the built-in operators know.
NEWEST_OPSET = 29
_NEWEST_OPSETS = {
    "": NEWEST_OPSET,
    "ai.onnx.ml": 5,
    "ai.onnx.preview": 1,
    "ai.onnx.preview.training": 1,
    "ai.onnx.training": 1,
}
_MOST_INPUTS = 64


def newer_opset(domain: str, opset: int) -> str:
    """Names an opset that is too new, in which any operator may have another meaning."""
    title, known = f"opset {opset} of {domain or 'ai.onnx'}", _NEWEST_OPSETS.get(domain, opset)
    if opset > known:
        return f"{title}, which is newer than {known}"
    if not domain and opset > onnx.defs.onnx_opset_version():
        return f"{title}, which needs a newer onnx package than {onnx.__version__}"
    return ""


def schema_opset(op: str, opset: int) -> int:
    """ONNX Runtime's optimiser writes LayerNormalization into opsets that do not have it yet."""
    return max(opset, 17) if op == "LayerNormalization" else opset


def without_noise(op: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what exporters write and runtimes ignore."""
    kept = dict(attributes)
    if kept.get("auto_pad") == "":
        del kept["auto_pad"]
    if op in ("MaxPool", "AveragePool") and kept.get("auto_pad", "NOTSET") != "NOTSET":
        kept.pop("pads", None)
    return kept


@dataclass
class Rewrite:
    """Adds the nodes that stand for `node`."""

    draft: Draft
    node: Node

    def step(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node on the way, and returns its output."""
        name = f"{self.node.name}/{op}"
        output = self.draft.tensors.like(name)
        self.draft.nodes.append(Node(name, op, inputs, [output], attributes))
        return output

    def end(self, op: str, *inputs: str, **attributes: Any) -> None:
        """Adds the node that has the name and the outputs."""
        self.draft.nodes.append(replace(self.node, op=op, inputs=inputs, attributes=attributes))

    def refuse(self, what: str) -> None:
        self.draft.nodes.append(replace(self.node, lacks=f"{self.node.op} {what}"))


def _softmax(new: Rewrite) -> None:
    """All axes from `axis` on count as one. If that is the last, both Reshapes cost nothing."""
    (x,), axis = new.node.inputs, new.node.attributes.get("axis", 1)
    if axis == -1:
        new.end(new.node.op, x, axis=axis)
        return
    inner = new.step("ReduceProd", new.step("Shape", x, start=axis))
    shape = new.step("Concat", new.step("Shape", x, end=axis), inner, axis=0)
    rows = new.step(new.node.op, new.step("Reshape", x, shape, allowzero=1), axis=max(axis, -1))
    new.end("Reshape", rows, new.step("Shape", x), allowzero=1)


def _group_normalization(new: Rewrite) -> None:
    """The scale and the bias have a value for each group, and not for each channel."""
    x, *by_group = new.node.inputs
    groups = new.draft.integers(new.node.attributes["num_groups"])
    size = new.step("Div", new.step("Shape", x, start=1, end=2), groups)
    spread = [new.step("Expand", new.step("Unsqueeze", v, axes=[1]), size) for v in by_group]
    by_channel = [new.step("Reshape", each, shape=[-1]) for each in spread]
    new.end("GroupNormalization", x, *by_channel, **new.node.attributes)


def _batch_normalization(new: Rewrite) -> None:
    """It trains if it has more outputs than Y."""
    node, attributes = new.node, dict(new.node.attributes)
    attributes["training_mode"] = int(len(node.outputs) > 1)
    Rewrite(new.draft, replace(node, outputs=node.outputs[3:])).refuse("with its saved statistics")
    outputs = node.outputs[:3]
    if attributes.pop("spatial", 1):
        Rewrite(new.draft, replace(node, outputs=outputs)).end(node.op, *node.inputs, **attributes)
        return
    # Each element of an instance is a channel of its own.
    x, *parameters = node.inputs
    flat = [new.step("Flatten", x), *(new.step("Reshape", each, shape=[-1]) for each in parameters)]
    results = [new.draft.tensors.like(f"{node.name}/flat") for _ in outputs]
    Rewrite(new.draft, replace(node, outputs=results)).end(node.op, *flat, **attributes)
    for output, result, like in zip(outputs, results, [x, *parameters[2:]], strict=False):
        restored = Rewrite(new.draft, replace(node, name=f"{node.name}/Reshape", outputs=[output]))
        restored.end("Reshape", result, new.step("Shape", like), allowzero=1)


def _attention(new: Rewrite) -> None:
    """A mask of one column broadcasts over the keys. Later versions pad it, as any short one."""
    inputs = list(new.node.inputs)
    if any(inputs[3:4]):
        keys = [new.step("Shape", k, start=-2, end=-1) for k in [inputs[1], *inputs[4:5]] if k]
        one = new.draft.integers(1)
        is_column = new.step("Equal", new.step("Shape", inputs[3], start=-1), one)
        width = new.step("Where", is_column, new.step("Sum", *keys), one)
        inputs[3] = new.step("Expand", inputs[3], width)
    new.end("Attention", *inputs, **new.node.attributes)


def _dropout(new: Rewrite) -> None:
    """The mask has the data's dtype."""
    (x,), (y, *mask) = new.node.inputs, new.node.outputs
    Rewrite(new.draft, replace(new.node, outputs=[y])).end("Identity", x)
    if mask:
        ones = new.step("ConstantOfShape", new.step("Shape", x), value=np.ones(1, np.float32))
        Rewrite(new.draft, replace(new.node, outputs=mask)).end("CastLike", ones, x)


def _clip(new: Rewrite) -> None:
    largest = float(np.finfo(np.float32).max)
    new.end("Clip", *new.node.inputs, **{"min": -largest, "max": largest, **new.node.attributes})


def _pad(new: Rewrite) -> None:
    attributes = dict(new.node.attributes)
    new.end("Pad", *new.node.inputs, constant_value=attributes.pop("value", 0.0), **attributes)


def _one_hot(new: Rewrite) -> None:
    """A negative index is out of range, and does not count from the end."""
    indices, depth, values = new.node.inputs
    whole, beyond = (new.step("Cast", each, to="int64") for each in (indices, depth))
    is_negative = new.step("Less", whole, new.draft.constant(np.zeros((), np.int64)))
    moved = new.step("Where", is_negative, new.step("Squeeze", beyond), whole)
    new.end("OneHot", moved, depth, values, **new.node.attributes)


def _upsample(new: Rewrite) -> None:
    x, *scales = new.node.inputs
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    new.end("Resize", x, "", *scales, **attributes, **new.node.attributes)


def _resize(new: Rewrite) -> None:
    """The nearest element is the next one along an axis that shrinks, and else the one before."""
    if new.node.attributes.get("mode", "nearest") != "nearest":
        _upsample(new)
        return
    (x, scales), one = new.node.inputs, new.draft.constant(np.ones((), np.float32))
    place = {"coordinate_transformation_mode": "asymmetric"}
    small = new.step("Resize", x, "", new.step("Min", scales, one), nearest_mode="ceil", **place)
    new.end("Resize", small, "", new.step("Max", scales, one), nearest_mode="floor", **place)


def _scatter(new: Rewrite) -> None:
    new.end("ScatterElements", *new.node.inputs, **new.node.attributes)


def _variadic(new: Rewrite) -> None:
    """A server's node has only so many inputs."""
    node, inputs = new.node, list(new.node.inputs)
    while len(inputs) > _MOST_INPUTS:
        inputs[:_MOST_INPUTS] = [new.step(node.op, *inputs[:_MOST_INPUTS], **node.attributes)]
    new.end(node.op, *inputs, **node.attributes)


def _mean(new: Rewrite) -> None:
    inputs = new.node.inputs
    if len(inputs) <= _MOST_INPUTS:
        new.end("Mean", *inputs)
        return
    total = new.step("Sum", *inputs[:_MOST_INPUTS])
    for first in range(_MOST_INPUTS, len(inputs), _MOST_INPUTS - 1):
        total = new.step("Sum", total, *inputs[first : first + _MOST_INPUTS - 1])
    new.end("Div", total, new.step("CastLike", new.draft.constant(np.array(len(inputs))), total))


# Each rule, and the first version that does without it.
_RULES: dict[str, tuple[Callable[[Rewrite], None], float]] = {
    "Attention": (_attention, 24),
    "BatchNormalization": (_batch_normalization, 14),
    "Clip": (_clip, 11),
    "Dropout": (_dropout, 10),
    "GroupNormalization": (_group_normalization, 21),
    "Mean": (_mean, np.inf),
    "OneHot": (_one_hot, 11),
    "Pad": (_pad, 11),
    "Resize": (_resize, 11),
    "Scatter": (_scatter, np.inf),
    "Upsample": (_upsample, np.inf),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], (_softmax, 13)),
    **dict.fromkeys(["Concat", "Sum", "Max", "Min"], (_variadic, np.inf)),
}


def rule_for(op: str, version: int) -> Callable[[Rewrite], None] | None:
    rule, until = _RULES.get(op, (None, 0))
    return rule if version < until else None
