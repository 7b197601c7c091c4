"""The losses, and the layers of state-space models and of mixtures of experts."""

from dataclasses import replace

import numpy as np

from tests.e2e.support.peer_draws import any_float, call_in, maybe, pick, sizes, some_of, values
from tests.e2e.support.peers import onnx_reference


def numpy_loss(op, call):
    (x, labels, weights), given = call.inputs, call.attributes
    if op == "SoftmaxCrossEntropyLoss":
        x = x - np.logaddexp.reduce(x, 1, keepdims=True)
    # An ignored label matches no class, and so has no weight.
    is_label = labels[..., None] == np.arange(x.shape[1])
    weighted = (is_label & (labels != given.get("ignore_index"))[..., None]) * (
        1.0 if weights is None else weights
    )
    losses = -(np.moveaxis(x, 1, -1) * weighted).sum(-1)
    with np.errstate(invalid="ignore"):
        reduced = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / weighted.sum()}
    return [reduced[given.get("reduction", "mean")], x][: call.outputs]


def _loss(rng, outputs):
    dtype, classes = any_float(rng), pick(rng, 1, 3, 40)
    labels = rng.integers(classes, size=sizes(rng, pick(rng, 1, 1, 2, 4), high=6))
    attributes = some_of(
        rng, ignore_index=pick(rng, 0, -1, -100, 255), reduction=pick(rng, "none", "sum", "mean")
    )
    if "ignore_index" in attributes:
        labels[rng.random(labels.shape) < 0.3] = attributes["ignore_index"]
    inputs = [
        -np.abs(values(rng, dtype, len(labels), classes, *labels.shape[1:], scale=3)),
        labels.astype(pick(rng, "int32", "int64")),
        maybe(rng, np.abs(values(rng, dtype, classes))),
    ]
    return call_in("float64", numpy_loss, inputs, attributes, outputs=outputs)


def causal_conv(rng):
    dtype, batch, channels, taps = any_float(rng), *sizes(rng, 3)
    attributes = some_of(
        rng, dilation=pick(rng, 1, 2, 5), activation=pick(rng, "none", "silu", "swish")
    )
    inputs = [
        values(rng, dtype, batch, channels, pick(rng, 1, 2, 37)),
        values(rng, dtype, channels, 1, taps),
        maybe(rng, values(rng, dtype, channels)),
        maybe(rng, values(rng, dtype, batch, channels, (taps - 1) * attributes.get("dilation", 1))),
    ]
    return call_in("float32", onnx_reference, inputs, attributes, outputs=2, opset=29)


def numpy_grouped_matmul(_, call):
    x, weights, groups, bias = call.inputs
    equation = "mk,msnk->msn" if call.attributes.get("transB") else "mk,mskn->msn"
    return [np.einsum(equation, x, weights[groups]) + (0 if bias is None else bias[groups])]


def grouped_matmul(rng):
    dtype, groups, selections = any_float(rng), *sizes(rng, 2)
    rows, terms, columns = (pick(rng, 1, 4, 35) for _ in range(3))
    attributes = some_of(rng, transB=pick(rng, 0, 1))
    matrix = (columns, terms) if attributes.get("transB") else (terms, columns)
    inputs = [
        values(rng, dtype, rows, terms),
        values(rng, dtype, groups, *matrix),
        rng.integers(groups, size=(rows, selections)).astype(pick(rng, "int32", "int64")),
        maybe(rng, values(rng, dtype, groups, columns)),
    ]
    return call_in("float64", numpy_grouped_matmul, inputs, attributes)


def linear_attention(rng):
    dtype, rule = pick(rng, "float32", "float32", "float16", "bfloat16"), "gated_delta"
    batch, keys, share = sizes(rng, 3, high=3)
    length, key_size, value_size = pick(rng, 1, 2, 9), pick(rng, 1, 4, 17), pick(rng, 1, 4, 33)
    shares_keys = pick(rng, False, True)
    queries, states = (keys, keys * share) if shares_keys else (keys * share, keys)
    attributes = {"q_num_heads": queries, "kv_num_heads": keys, "v_num_heads": states * shares_keys}
    attributes |= some_of(
        rng, update_rule=pick(rng, rule, "linear", "gated", "delta"), scale=0.5, chunk_size=4
    )
    rule = attributes.get("update_rule", rule)

    def tokens(width, scale=1.0):
        return values(rng, dtype, batch, length, width, scale=scale)

    past = maybe(rng, values(rng, pick(rng, dtype, "float32"), batch, states, key_size, value_size))
    inputs = [
        tokens(queries * key_size),
        tokens(keys * key_size, key_size**-0.5),
        tokens(states * value_size),
        past,
        -np.abs(tokens(states * pick(rng, 1, key_size))) if "gated" in rule else None,
        np.abs(tokens(pick(rng, 1, states), 0.5)) if "delta" in rule else None,
    ]
    call = call_in("float32", onnx_reference, inputs, attributes, outputs=pick(rng, 2, 3), opset=29)
    # The states have the dtype of the past one, which the reference knows.
    return replace(call, peer=onnx_reference)


GENERATORS = {
    "NegativeLogLikelihoodLoss": lambda rng: _loss(rng, 1),
    "SoftmaxCrossEntropyLoss": lambda rng: _loss(rng, pick(rng, 1, 2)),
    "CausalConvWithState": causal_conv,
    "GroupedMatMul": grouped_matmul,
    "LinearAttention": linear_attention,
}
