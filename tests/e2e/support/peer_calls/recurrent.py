"""RNN, GRU, LSTM and DynamicQuantizeLSTM."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tests.e2e.support.peers import Call, onnx_runtime

# The gates and the activations of each.
CELLS = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}
# How many of alpha and beta each takes.
ACTIVATIONS = {
    "Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1,
    "ThresholdedRelu": 1, "Elu": 1, "HardSigmoid": 2, "Affine": 2, "ScaledTanh": 2,
}  # fmt: skip


@dataclass
class LayerCall(Call):
    """Its activations are one text with commas, as a call takes them."""

    def model(self, op):
        attributes = dict(self.attributes)
        if "activations" in attributes:
            attributes["activations"] = attributes["activations"].split(",")
        return Call.model(replace(self, attributes=attributes), op)


def _batch_first(call):
    """X and the states with their first two axes exchanged."""
    return [
        x.swapaxes(0, 1).copy() if i in {0, 5, 6} and x is not None else x
        for i, x in enumerate(call.inputs)
    ]


def _by_onnx_runtime(op, call):
    """It has only float32, and only time as the first axis."""
    attributes = dict(call.attributes)
    layout = attributes.pop("layout", 0)
    inputs = [
        x.astype(np.float32) if x is not None and x.dtype != np.int32 else x
        for x in (_batch_first(call) if layout else call.inputs)
    ]
    y, *states = onnx_runtime(op, replace(call, inputs=inputs, attributes=attributes))
    if layout:
        y, states = y.transpose(2, 0, 1, 3), [state.swapaxes(0, 1) for state in states]
    return [result.astype(call.inputs[0].dtype) for result in (y, *states)]


def layer(op, rng, sizes, direction="bidirectional"):
    """A call with every input. The sizes are of time, the batch, an input and a state."""
    steps, batch, width, hidden = map(int, sizes)
    gates, count = CELLS[op][0] * hidden, 1 + (direction == "bidirectional")

    def normal(*shape, terms=4):
        return (rng.standard_normal(shape) / np.sqrt(max(terms, 4))).astype(np.float32)

    inputs = [
        normal(steps, batch, width),
        normal(count, gates, width, terms=width),
        normal(count, gates, hidden, terms=2 * hidden),
        normal(count, 2 * gates),
        rng.integers(0, steps + 1, batch, np.int32),
        normal(count, batch, hidden),
    ]
    if op == "LSTM":
        inputs += [normal(count, batch, hidden), normal(count, 3 * hidden)]
    attributes = {"hidden_size": hidden, "direction": direction}
    return LayerCall(inputs, attributes, 2 + (op == "LSTM"), _by_onnx_runtime)


def with_activations(call, names, rng):
    call.attributes["activations"] = ",".join(names)
    for least, attribute in enumerate(["activation_alpha", "activation_beta"], 1):
        if count := sum(ACTIVATIONS[name] >= least for name in names):
            call.attributes[attribute] = (rng.integers(2, 8, count) / 8).tolist()
    return call


def _any_layer(op, rng):
    sizes = [rng.choice(each) for each in ([1, 2, 6], [1, 3, 18], [1, 5, 40], [1, 4, 19])]
    call = layer(op, rng, sizes, str(rng.choice(["forward", "reverse", "bidirectional"])))
    call.inputs[3:] = [x if rng.random() < 0.6 else None for x in call.inputs[3:]]
    if rng.random() < 0.4:
        call.attributes["clip"] = 0.75
    if flag := {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(op):
        call.attributes[flag] = int(rng.integers(2))
    return call


def _float_layer(op, rng):
    call = _any_layer(op, rng)
    if rng.random() < 0.4:
        call.inputs, call.attributes["layout"] = _batch_first(call), 1
    dtype = str(rng.choice(["float32", "float32", "float64", "float16", "bfloat16"]))
    call.inputs = [x if x is None or x.dtype == np.int32 else x.astype(dtype) for x in call.inputs]
    call.tolerance = {"float16": 2**-10, "bfloat16": 2**-7}.get(dtype, 1e-5)
    return call


def quantised(call, dtype, by_gate):
    """The same LSTM as a DynamicQuantizeLSTM. 7 bits keep ONNX Runtime's sums from saturating."""
    inputs = list(call.inputs)
    for i in 1, 2:
        weights = inputs[i].swapaxes(1, 2)
        scale = np.abs(weights).max(1 if by_gate else (1, 2)) / np.float32(63)
        zero = np.full(scale.shape, 64 if dtype == "uint8" else 0, dtype)
        steps = np.rint(weights / scale.reshape(len(scale), 1, -1))
        inputs[i] = (steps + zero.flat[0]).astype(dtype, order="C")
        inputs += [scale, zero]
    # A value that rounds to the other side moves by a 255th of its tensor's range.
    return replace(call, inputs=inputs, peer=onnx_runtime, tolerance=1e-2)


def _quantised_layer(rng):
    call = _any_layer("LSTM", rng)
    return quantised(call, rng.choice(["int8", "uint8"]), rng.random() < 0.5)


GENERATORS = {op: partial(_float_layer, op) for op in CELLS} | {
    "com.microsoft.DynamicQuantizeLSTM": _quantised_layer
}
