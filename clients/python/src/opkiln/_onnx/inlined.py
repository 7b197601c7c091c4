"""Gives operators that a tool has written out as several nodes the precision of the built-in ones.

Each node rounds its result, which can cost such a formula its digits. A rule adds other nodes for
the last of them. The earlier ones stay, and are dropped unless something else reads them.
"""

from collections.abc import Mapping

from onnx import TensorProto

from opkiln._onnx.draft import Draft, Node
from opkiln._onnx.versions import Rewrite


def restore_precision(draft: Draft) -> None:
    nodes, draft.nodes = draft.nodes, []
    makers = {output: node for node in nodes for output in node.outputs if output}
    for node in nodes:
        new = Rewrite(draft, node)
        if not (_log_sum_exp(new, makers) or _attention_weights(new, makers)):
            draft.nodes.append(node)


def _chain(last: Node, makers: Mapping[str, Node], *steps: tuple[str, int]) -> list[Node]:
    """The nodes from `last` backward, if each is of that operator and has that input. Or none."""
    chain: list[Node] = []
    node: Node | None = last
    for op, position in steps:
        if node is None or node.op != op or node.lacks or len(node.inputs) <= position:
            return []
        chain.append(node)
        node = makers.get(node.inputs[position])
    return chain


def _log_sum_exp(new: Rewrite, makers: Mapping[str, Node]) -> bool:
    """As in LogSoftmax. A sum near 1 would round away all of its small logarithm."""
    chain = _chain(new.node, makers, ("Log", 0), ("ReduceSum", 0), ("Exp", 0))
    chain = chain or _chain(new.node, makers, ("ReduceLogSum", 0), ("Exp", 0))
    if chain:
        total, exp = chain[-2:]
        new.end("ReduceLogSumExp", exp.inputs[0], *total.inputs[1:], **total.attributes)
    return bool(chain)


def _attention_weights(new: Rewrite, makers: Mapping[str, Node]) -> bool:
    """As in ONNX's definition of Attention. Float16 weights stay in float32 until they are used."""
    steps = ("MatMul", 0), ("Where", 2), ("Cast", 0), ("Softmax", 0), ("Cast", 0)
    chain = _chain(new.node, makers, *steps)
    if not chain or any(cast.attributes.get("to") != TensorProto.FLOAT16 for cast in chain[2::2]):
        return False
    product, guard, _, softmax, _ = chain
    scores = new.step("Cast", *softmax.inputs, to="float32")
    weights = new.step(
        "Where", *guard.inputs[:2], new.step("Softmax", scores, **softmax.attributes)
    )
    new.end("Cast", new.step("MatMul", weights, *product.inputs[1:]), to="float16")
    return True
