"""Fourier transforms are quick and accurate at any length."""

import numpy as np
import pytest

from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.onnx_models import normal
from tests.e2e.support.peer_calls.signal import TOLERANCES, dft_by_numpy, stft_by_numpy
from tests.e2e.support.peers import Call


def assert_transforms(kiln, *inputs, **attributes):
    call = Call(list(inputs), attributes, 1, dft_by_numpy, 20, TOLERANCES[inputs[0].dtype.name])
    call.assert_matches("DFT", call.run(kiln, "DFT"))


@pytest.mark.parametrize(
    ("length", "dtype"), [(1 << 20, "float32"), (100_003, "float32"), (3 * 10_007, "float64")]
)
def test_a_long_transform_keeps_its_digits(kiln, length, dtype):
    assert_transforms(kiln, normal(length, 2).astype(dtype))


@pytest.mark.parametrize("length", [*range(1, 7), *range(62, 70), 134])
def test_real_transforms_of_odd_and_even_lengths_go_both_ways(kiln, length):
    assert_transforms(kiln, normal(3, length, 1), onesided=1)
    assert_transforms(kiln, normal(3, 40, 2), np.array(length), onesided=1, inverse=1)


@pytest.mark.parametrize(("frame", "step"), [(20, 5), (400, 160), (134, 7)])
def test_the_real_bins_of_a_real_signal_have_only_a_positive_trace_of_an_imaginary_part(
    kiln, frame, step
):
    window = kiln.run("HannWindow", size=frame)
    call = Call([normal(2, 3000, 1), np.array(step), window, None], {}, 1, stft_by_numpy, 17, 2e-6)
    (y,) = call.run(kiln, "STFT")
    call.assert_matches("STFT", [y])
    assert_same(y[:, :, [0, -1], 1], np.abs(y[:, :, [0, 0], 0]) * np.float32(2**-60))
    assert_same(kiln.run("STFT", call.inputs[0][..., 0], *call.inputs[1:]), y)


def test_an_empty_batch_or_signal_has_an_empty_or_zero_transform(kiln):
    assert kiln.run("DFT", np.zeros((0, 5, 1))).shape == (0, 5, 2)
    assert_same(kiln.run("DFT", np.zeros((2, 0, 1)), dft_length=3), np.zeros((2, 3, 2)))
    assert kiln.run("STFT", np.zeros((0, 9, 1)), frame_step=2, frame_length=4).shape == (0, 3, 3, 2)


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "words"),
    [
        ("DFT", [(4, 3)], {}, "1 (real) or 2 (complex)"),
        ("DFT", [(4, 2)], {"axis": -1}, "must not be the last"),
        ("DFT", [(4, 2)], {"onesided": 1}, "needs a real input"),
        ("DFT", [(4, 2)], {"dft_length": 0}, "dft_length is 0"),
        ("STFT", [(1, 4, 1)], {"frame_step": 0}, "frame_step is 0"),
        ("STFT", [(1, 4, 1)], {"frame_step": 1, "frame_length": 5}, "longer than the signal"),
        ("HannWindow", [], {"size": -1}, "size is -1"),
    ],
)
def test_a_senseless_call_is_refused(kiln, op, shapes, attributes, words):
    with fails("INVALID_ARGUMENT", op, words):
        kiln.run(op, *map(np.zeros, shapes), **attributes)


def test_mel_bands_must_lie_below_half_the_sample_rate(kiln):
    with fails("INVALID_ARGUMENT", "half the sample rate"):
        kiln.run("MelWeightMatrix", *map(np.array, (8, 16, 8000, 0.0, 7000.0)))


def test_the_phase_that_exporters_write_is_pi_in_a_negative_real_bin_and_never_nan(kiln):
    """The last bin of a constant frame is exactly 0."""
    spectrum = kiln.run("STFT", np.full((1, 4, 1), -1, np.float32), frame_step=4, frame_length=4)
    real, imaginary = spectrum[0, 0, [0, 2]].T
    np.testing.assert_array_equal(real, [-4, 0])
    assert ((imaginary > 0) & (imaginary < 1e-17)).all()
