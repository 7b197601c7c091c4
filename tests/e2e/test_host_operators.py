"""Host operators of tensors obey deadlines and the device's memory, and survive wild calls."""

import time
import zlib
from dataclasses import replace

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import blaming, fails
from tests.e2e.support.dtypes import ALL
from tests.e2e.support.graphs import Graphs, graph, node
from tests.e2e.support.onnx_models import assert_close, normal
from tests.e2e.support.peer_calls import random, recurrent, selection
from tests.e2e.support.peers import Call
from tests.e2e.support.server import Server, wait_until

GENERATORS = random.GENERATORS | recurrent.GENERATORS | selection.GENERATORS
INTEGERS = [0, 1, -1, 2, 13, 1 << 31, 1 << 47, (1 << 63) - 1, -(1 << 63)]
REALS = [0.0, -1.0, 0.5, 1e300, np.inf, np.nan]


def _part(*inputs, **attributes):
    arrays = [np.ones(x, np.float32) if isinstance(x, tuple) else x for x in inputs]
    return lambda _: Call(arrays, attributes)


def _step(gates):
    weights = [np.ones((2, 3, 3 * gates), np.int8), (2, 3 * gates), np.int8([0, 0])]
    others = [(2, 6 * gates), (2, 9), np.int32([1, 2]), np.array(1), (2, 3), (2, 3)]
    return _part((4, 2, 3 * gates), *weights, *others, direction_index=1)


# No list names the parts, but a client can call them.
KEY = np.uint64([1, 2])
PARTS = {
    "RandomUniform.draw": _part(KEY, shape=[3], high=2.0),
    "RandomNormal.draw": _part(KEY, shape=[3], dtype="float16"),
    "Bernoulli.draw": _part(KEY, (2, 3), dtype="bool"),
    "Multinomial.draw": _part(KEY, (2, 3), sample_size=2),
    "TrainingDropout.draw": _part(KEY, (2, 3), ratio=0.5),
    "RNN.matrix": _part((2, 4, 3), direction_index=1),
    "RNN.project": _part((5, 2, 3), (2, 4, 3), None, None, (2, 8), direction_index=1),
    "RNN.step": _step(1),
    "GRU.step": _step(3),
    "LSTM.step": _step(4),
}


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def wild_tensor(rng, x):
    shape, dtype = ([], "float32") if x is None else (list(x.shape), x.dtype)
    kind = rng.integers(6)
    if kind == 0:
        return None
    if kind == 1:
        dtype = pick(rng, ALL)
    elif kind == 2:
        shape = rng.integers(0, 4, rng.integers(5))
    elif kind == 3 and shape:
        shape[rng.integers(len(shape))] = rng.integers(4)
    elif kind == 4 and shape:
        shape[rng.integers(len(shape))] = pick(rng, [1 << 20, 1 << 36])
        shape[rng.integers(len(shape))] = 0
        if np.count_nonzero(shape) == len(shape) - 1:
            return np.zeros(shape, dtype)
    return np.frombuffer(
        rng.bytes(np.prod(shape, dtype=int) * np.dtype(dtype).itemsize), dtype
    ).reshape(shape)


def wild_attribute(rng, value):
    if isinstance(value, str):
        return pick(rng, [*ALL, "", ",", "Tanh", "reverse"])
    if isinstance(value, list):
        return [pick(rng, INTEGERS) for _ in range(pick(rng, [0, 1, 2, 13]))]
    return pick(rng, REALS if isinstance(value, float) else INTEGERS)


def mutated(rng, call):
    inputs, attributes = list(call.inputs), dict(call.attributes)
    for place in rng.integers(len(inputs) + len(attributes), size=rng.integers(1, 3)):
        if place < len(inputs):
            inputs[place] = wild_tensor(rng, call.inputs[place])
        else:
            name = list(attributes)[place - len(inputs)]
            attributes[name] = wild_attribute(rng, attributes[name])
    return replace(call, inputs=inputs, attributes=attributes)


@pytest.fixture(scope="module")
def small(binary, shared_cache):
    flags = "--devices", "Ascend910B", "--device-memory", "64MiB", "--threads", 1, *shared_cache
    with Server(binary, *flags) as server, opkiln.connect(server.address) as client:
        yield server, client


def used_bytes(server):
    return server.metrics().total("opkiln_memory_bytes", state="used")


@pytest.mark.parametrize("calls", [30, pytest.param(600, marks=pytest.mark.long)])
@pytest.mark.parametrize("op", GENERATORS | PARTS)
def test_a_wild_call_runs_or_is_refused(small, op, calls):
    server, kiln = small
    rng = np.random.default_rng(zlib.crc32(op.encode()))
    for _ in range(calls // 30):
        usual = (GENERATORS | PARTS)[op](rng)
        usual.run(kiln, op)
        for call in (mutated(rng, usual) for _ in range(30)):
            with blaming("the server", op, call.inputs, call.attributes):
                try:
                    call.run(kiln, op, timeout=30)
                except opkiln.Error as error:
                    if error.code.name not in {"INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"}:
                        raise
    wait_until(lambda: used_bytes(server) == 0)


def _apart(count):
    """Boxes that never meet, so that each is compared with all before it."""
    boxes = np.arange(count, dtype=np.float32)[None, :, None] + np.float32([0, 0, 0.5, 0.5])
    return [boxes, np.zeros((1, 1, count), np.float32), np.int64([count])]


# Each takes seconds.
SLOW = {
    "NonMaxSuppression": lambda: (_apart(300_000), {}),
    "Det": lambda: ([np.eye(2500)], {}),
    "Unique": lambda: ([np.eye(500, 60_000, dtype=np.int8)], {"axis": 0}),
    "RNN": lambda: (
        [np.ones(s, np.float32) for s in [(8000, 1, 1), (1, 900, 1), (1, 900, 900)]],
        {},
    ),
}


@pytest.mark.parametrize("op", SLOW)
def test_a_long_call_stops_at_its_deadline(start_server, connect, op):
    server = start_server("--threads", 1, "--devices", "Ascend910B")
    kiln = connect(server)
    inputs, attributes = SLOW[op]()
    handles = [kiln.upload(x) for x in inputs]
    with fails("DEADLINE_EXCEEDED"):
        kiln.run(op, *handles, timeout=0.1, **attributes)
    ended = time.monotonic()
    # Its memory is free only once it has stopped.
    wait_until(lambda: used_bytes(server) <= sum(x.nbytes for x in inputs) + (4 << 20))
    assert time.monotonic() - ended < 1


@pytest.mark.parametrize(
    ("op", "shapes", "attributes"),
    [
        ("NonZero", [(128, 128, 256)], {}),
        ("Unique", [(1 << 22,)], {}),
        ("Det", [(2500, 2500)], {}),
        ("RNN", [(1 << 20, 1, 1), (1, 64, 1), (1, 64, 64)], {}),
        ("RandomNormal", [], {"shape": [1 << 40]}),
        ("Multinomial", [(2, 2)], {"sample_size": 1 << 40}),
    ],
)
def test_scratch_memory_and_results_count_against_the_device(small, op, shapes, attributes):
    server, kiln = small
    with fails("RESOURCE_EXHAUSTED", op):
        kiln.run(op, *(np.ones(shape, np.float16) for shape in shapes), **attributes)
    wait_until(lambda: used_bytes(server) == 0)


def test_a_graph_mixes_them_with_compiled_operators_and_weights(wire):
    """The frames of a spectrogram that are loud enough go through a GRU."""
    gru = recurrent.layer("GRU", np.random.default_rng(0), (1, 1, 11, 8))
    x, weights = normal(1, 300, 1), dict(zip("wr", gru.inputs[1:3], strict=True))
    attributes = {"direction": {"s": "bidirectional"}}
    nodes = [
        node("window", "HannWindow", attrs={"size": {"i": 20}}),
        node("spectrum", "STFT", "x", "step", "window"),
        node("sizes", "ReduceL2", "spectrum", attrs={"axes": {"i": 3}, "keepdims": {"i": 0}}),
        node("frames", "Transpose", "sizes", attrs={"perm": {"ints": [1, 0, 2]}}),
        node(
            "peaks", "ReduceMax", "frames", attrs={"axes": {"ints": [1, 2]}, "keepdims": {"i": 0}}
        ),
        node("is_loud", "Greater", "peaks", "least"),
        node("loud", "Compress", "frames", "is_loud", attrs={"axis": {"i": 0}}),
        node("gru", "GRU", "loud", "w", "r", outputs=["", "h"], attrs=attributes),
        node("y", "Neg", "h"),
    ]
    graphs = Graphs(wire)
    message = graph("x", nodes, "y", step=np.array(5), least=np.array(4, np.float32), **weights)
    y = graphs.run(graphs.put(message).hash, x)

    windows = np.lib.stride_tricks.sliding_window_view(x.ravel(), 20)[::5] * np.hanning(21)[:20]
    frames = np.abs(np.fft.rfft(windows)).astype(np.float32)
    gru.inputs = [frames[frames.max(1) > 4, None], *weights.values()]
    assert 0 < len(gru.inputs[0]) < len(frames)
    assert_close([y], [-gru.peer("GRU", gru)[1]])
