"""Fourier transforms, their windows, and the mel scale."""

from functools import partial

import numpy as np

from tests.e2e.support.dtypes import FLOATS
from tests.e2e.support.peers import Call, onnx_reference

TOLERANCES = {"float64": 1e-14, "float32": 2e-6, "float16": 2**-10, "bfloat16": 2**-7}
# Direct, with small factors, prime, and with a large prime factor.
_LENGTHS = [1, 2, 7, 20, 64, 65, 400, 2048, 67, 257, 2 * 131]


def _complex(x):
    return x.astype(float) @ np.array([1, 1j])[: x.shape[-1]]


def _parts(z, dtype):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(dtype)


def dft_by_numpy(_, call):
    x, length, axis = [*call.inputs, None, None][:3]
    transforms = [
        [np.fft.fft, np.fft.ifft],
        [lambda z, *at: np.fft.rfft(z.real, *at), np.fft.irfft],
    ]
    transform = transforms[call.attributes.get("onesided", 0)][call.attributes.get("inverse", 0)]
    axis = (-2 if axis is None else int(axis)) % x.ndim
    return [_parts(transform(_complex(x), None if length is None else int(length), axis), x.dtype)]


def _dft(rng):
    inverse, onesided = map(int, rng.integers(2, size=2))
    shape = list(rng.integers(1, 4, rng.integers(1, 4)))
    axis = rng.integers(len(shape))
    shape[axis] = rng.choice(_LENGTHS) + (inverse & onesided)
    shape.append(1 + inverse if onesided else rng.integers(1, 3))
    x = rng.standard_normal(shape).astype(rng.choice(FLOATS))
    length = np.array(rng.choice(_LENGTHS)) if rng.random() < 0.4 else None
    inputs = [x, length, np.array(axis - rng.choice([0, x.ndim]))]
    attributes = {"inverse": inverse, "onesided": onesided}
    return Call(inputs, attributes, peer=dft_by_numpy, tolerance=TOLERANCES[x.dtype.name])


def stft_by_numpy(_, call):
    x, step, window, length = call.inputs
    window = np.ones(length) if window is None else window.astype(float)
    frames = np.lib.stride_tricks.sliding_window_view(_complex(x), window.size, 1)[:, :: int(step)]
    bins = window.size // 2 + 1 if call.attributes.get("onesided", 1) else window.size
    return [_parts(np.fft.fft(frames * window)[..., :bins], x.dtype)]


def _stft(rng):
    length, parts, dtype = rng.choice(_LENGTHS), rng.integers(1, 3), str(rng.choice(FLOATS))
    x = rng.standard_normal((rng.integers(1, 3), length + rng.integers(500), parts)).astype(dtype)
    window = rng.random(length).astype(dtype) if rng.random() < 0.7 else None
    frame = np.array(length) if window is None or rng.random() < 0.5 else None
    inputs = [x, np.array(rng.choice([1, 5, 160])), window, frame]
    attributes = {"onesided": int(parts == 1 and rng.random() < 0.7)}
    return Call(inputs, attributes, peer=stft_by_numpy, tolerance=TOLERANCES[dtype])


def _window(symmetric, rng):
    size, periodic = rng.choice([0, 1, 4, 9, 400]), int(rng.integers(2))
    dtype = str(rng.choice(FLOATS))
    size = 3 if periodic and size == 1 else size
    return Call(
        [np.array(size, rng.choice(["int32", "int64"]))],
        {"periodic": periodic, "output_datatype": dtype},
        peer=lambda *_: [symmetric(size + periodic)[:size].astype(dtype)],
        tolerance=TOLERANCES[dtype],
    )


def _mel_weight_matrix(rng):
    rate = rng.choice([8000, 16000, 44100])
    sizes = [rng.choice([1, 8, 80]), rng.choice([16, 400, 1023]), rate]
    edges = [rng.choice([0, 20, 300]), rate * rng.choice([0.3, 0.5])]
    return Call([*map(np.array, sizes), *map(np.array, np.float32(edges))], peer=onnx_reference)


GENERATORS = {
    "DFT": _dft,
    "STFT": _stft,
    "HannWindow": partial(_window, np.hanning),
    "HammingWindow": partial(_window, np.hamming),
    "BlackmanWindow": partial(_window, np.blackman),
    "MelWeightMatrix": _mel_weight_matrix,
}
