"""Random sizes and tensors, for the calls of ONNX Runtime's operators and the quantised ones."""

import numpy as np


def one_of(rng, *choices):
    return choices[rng.integers(len(choices))]


def size(rng):
    """Around the vector widths."""
    return one_of(rng, 1, 2, 3, 7, 16, 17, 33, 70)


def few(rng):
    return int(rng.integers(1, 4))


def flag(rng):
    return int(rng.integers(2))


def maybe(rng, value):
    return value if flag(rng) else None


def floats(rng, *shape, scale=1.0):
    return np.asarray(scale * rng.standard_normal(shape), np.float32)


def scales(rng, *shape, around=0.05):
    return np.asarray(around * rng.uniform(0.5, 2, shape), np.float32)


def byte_dtype(rng):
    return one_of(rng, np.uint8, np.int8)


def codes(rng, dtype, *shape, bits=8):
    low = -(1 << bits - 1) if np.issubdtype(dtype, np.signedinteger) else 0
    return np.asarray(rng.integers(low, low + (1 << bits), shape), dtype)


def given(inputs):
    """Without the omitted inputs at the end."""
    while inputs[-1] is None:
        inputs = inputs[:-1]
    return inputs
