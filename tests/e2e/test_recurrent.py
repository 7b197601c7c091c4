"""Recurrent layers: their activations, their resident weights and their edges."""

from dataclasses import replace

import numpy as np
import pytest

from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.onnx_models import assert_close
from tests.e2e.support.peer_calls.recurrent import (
    ACTIVATIONS,
    CELLS,
    layer,
    quantised,
    with_activations,
)
from tests.e2e.support.peers import onnx_reference

QUANTISED = "com.microsoft.DynamicQuantizeLSTM"


def example(op, sizes=(5, 3, 4, 6), **options):
    return layer(op, np.random.default_rng(0), sizes, **options)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_takes_its_parameters_in_turn(kiln, name):
    names = ["HardSigmoid", name, "Tanh", "Sigmoid", "Elu", name]
    call = with_activations(example("LSTM"), names, np.random.default_rng(0))
    call.assert_matches("LSTM", call.run(kiln, "LSTM"))


@pytest.mark.parametrize(
    ("op", "names"), [("RNN", ["Relu", "Softsign"]), ("GRU", ["HardSigmoid", "Elu"] * 2)]
)
def test_the_other_cells_take_activations_too(kiln, op, names):
    call = with_activations(example(op), names, np.random.default_rng(0))
    call.assert_matches(op, call.run(kiln, op))


@pytest.mark.parametrize("steps", [16, 39])
@pytest.mark.parametrize("op", CELLS)
def test_steps_that_run_several_at_once_follow_each_other(kiln, op, steps):
    call = example(op, (steps, 3, 4, 6), direction="bidirectional")
    call.assert_matches(op, call.run(kiln, op))


@pytest.mark.parametrize("op", CELLS)
def test_float64_keeps_its_digits(kiln, op):
    call = example(op, direction="forward")
    inputs = [None if x.dtype == np.int32 else x.astype(float) for x in call.inputs]
    call = replace(call, inputs=inputs, outputs=2, peer=onnx_reference, tolerance=1e-13)
    call.assert_matches(op, call.run(kiln, op))


@pytest.mark.parametrize("op", [*CELLS, QUANTISED])
def test_resident_weights_are_packed_once_and_give_the_same_answer(
    start_server, connect, open_wire, op
):
    server = start_server("--devices", "Ascend910B")
    kiln, wire = connect(server), open_wire(server)
    sizes = (4, 2, 32, 64)
    call = (
        quantised(example("LSTM", sizes), "int8", True) if op == QUANTISED else example(op, sizes)
    )
    resident = replace(call, inputs=[call.inputs[0], *map(kiln.upload, call.inputs[1:])])

    def used():
        return wire.device().resident_bytes

    uploaded = used()
    call.assert_matches(op, resident.run(kiln, op))
    packed = used()
    assert packed - uploaded >= call.inputs[1].nbytes + call.inputs[2].nbytes
    assert_close(resident.run(kiln, op), call.run(kiln, op))
    assert used() == packed


def test_quantised_layers_round_as_onnx_runtime_does(kiln):
    call = quantised(example("LSTM", (3, 1, 4, 6)), "uint8", False)
    call.inputs[4], call.tolerance = None, 1e-5
    call.assert_matches(QUANTISED, call.run(kiln, QUANTISED))


def test_what_lies_past_the_end_of_a_sequence_is_never_read(kiln):
    call = example("LSTM")
    call.inputs[4] = np.int32([0, 2, 5])
    expected = call.run(kiln, "LSTM")
    call.assert_matches("LSTM", expected)
    call.inputs[0][np.arange(5)[:, None] >= call.inputs[4]] = np.nan
    for got, want in zip(call.run(kiln, "LSTM"), expected, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("sizes", [(0, 3, 4, 6), (1 << 30, 0, 4, 6), (5, 3, 4, 0)])
def test_an_empty_layer_gives_zeros(kiln, sizes):
    steps, batch, _, hidden = sizes
    y, h = example("GRU", sizes).run(kiln, "GRU")
    assert y.shape == (steps, 2, batch, hidden)
    assert_same(h, np.zeros((2, batch, hidden), np.float32))


def test_a_long_sequence_matches(kiln):
    call = example("LSTM", (3000, 1, 8, 16))
    call.inputs[4] = None
    call.assert_matches("LSTM", call.run(kiln, "LSTM"))


@pytest.mark.parametrize(
    ("inputs", "attributes", "words"),
    [
        ({}, {"hidden_size": 7}, "hidden_size is 7"),
        ({}, {"direction": "forward"}, "must be float32[1,24,4]"),
        ({}, {"activations": "Tanh,Tanh,Tanh"}, "3 for each direction"),
        ({}, {"activations": "Tanh," * 5 + "Gelu"}, 'unknown activation "Gelu"'),
        ({}, {"clip": -1.0}, "clip is -1"),
        ({4: np.int32([1, 6, 1])}, {}, "sequence_lens has 6 at 1"),
        ({7: np.zeros((2, 18))}, {}, "P is float64[2,18]"),
    ],
)
def test_a_senseless_call_is_refused(kiln, inputs, attributes, words):
    call = example("LSTM")
    call.inputs = [inputs.get(i, x) for i, x in enumerate(call.inputs)]
    call.attributes |= attributes
    with fails("INVALID_ARGUMENT", "LSTM", words):
        call.run(kiln, "LSTM")


def test_steps_past_the_longest_sequence_do_not_change_a_quantised_lstm(kiln):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5, 2, 3), np.float32)
    x[3:] = 1000
    w, r = (rng.integers(-60, 60, (1, rows, 16), np.int8) for rows in (3, 4))
    quantisation = [np.float32([0.01]), np.int8([0])] * 2
    others = [w, r, None, np.int32([3, 3]), None, None, None, *quantisation]
    padded, exact = (
        kiln.call("com.microsoft.DynamicQuantizeLSTM", each, *others, hidden_size=4, outputs=1)
        for each in (x, x[:3])
    )
    assert exact.outputs[0].any()
    np.testing.assert_array_equal(padded.outputs[0][:3], exact.outputs[0])


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_quantised_sequences_of_unequal_lengths_share_ranges_as_in_onnx_runtime(kiln, direction):
    call = quantised(example("LSTM", direction=direction), "int8", by_gate=False)
    call.inputs[4] = np.int32([1, 5, 0])
    call.tolerance = 1e-5
    call.assert_matches(QUANTISED, call.run(kiln, QUANTISED))
