"""Seeded random numbers, which NumPy computes here from the definition of SplitMix64."""

from functools import partial

import numpy as np

from tests.e2e.support.dtypes import ALL, FLOATS
from tests.e2e.support.peers import Call

_TOLERANCES = {"float64": 1e-14, "float32": 1e-6, "float16": 2**-10, "bfloat16": 2**-7}


def _mix(x):
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> 31


def _split_mix(state, indices):
    return _mix(state + (np.uint64(indices) + 1) * np.uint64(0x9E3779B97F4A7C15))


def _unit(seed, shape, stream=0):
    """The numbers from 0 up to 1 of a node's first run."""
    state = _split_mix(_split_mix(_mix(np.array([seed]).view(np.uint64)), [0]), [stream])
    bits = _split_mix(state, np.arange(np.prod(shape, dtype=int)))
    return ((bits >> 12) * 2.0**-52).reshape(shape)


def _any_shape(rng):
    return rng.choice([1, 3, 20], rng.integers(1, 4)).tolist()


def _uniform(rng, seed, shape, dtype):
    low, high = -float(rng.integers(3)), float(rng.integers(1, 9))
    y = (low + _unit(seed, shape) * (high - low)).astype(dtype)
    return {"low": low, "high": high}, np.where(y.astype(float) < high, y, low).astype(dtype)


def _normal(rng, seed, shape, dtype):
    mean, scale = rng.random(2).tolist()
    radius = np.sqrt(-2 * np.log(1 - _unit(seed, shape)))
    y = mean + scale * radius * np.sin((_unit(seed, shape, 1) - 0.5) * np.pi)
    return {"mean": mean, "scale": scale}, y.astype(dtype)


def _filled(distribution, is_like, rng):
    seed, shape, dtype = rng.random(), _any_shape(rng), str(rng.choice(FLOATS))
    attributes, y = distribution(rng, seed, shape, dtype)
    attributes |= {"seed": seed} if is_like else {"seed": seed, "shape": shape}
    inputs = [np.zeros(shape, rng.choice([dtype, rng.choice(ALL)]))] if is_like else []
    if not inputs or inputs[0].dtype != dtype:
        attributes["dtype"] = dtype
    return Call(inputs, attributes, peer=lambda *_: [y], tolerance=_TOLERANCES[dtype])


def _bernoulli(rng):
    seed, p, dtype = rng.random(), rng.random(_any_shape(rng)), str(rng.choice(ALL))
    p = p.astype(rng.choice(FLOATS))
    y = (_unit(seed, p.shape) < p.astype(float)).astype(dtype)
    return Call([p], {"seed": seed, "dtype": dtype}, peer=lambda *_: [y])


def _multinomial(rng):
    seed, samples, dtype = rng.random(), int(rng.integers(30)), str(rng.choice(["int32", "int64"]))
    x = rng.standard_normal((3, rng.choice([1, 2, 7, 100]))).astype(rng.choice(FLOATS))
    sums = np.exp(x.astype(float)).cumsum(1)
    targets = _unit(seed, (3, samples)) * sums[:, -1:]
    y = (sums[:, None] <= targets[..., None]).sum(2).astype(dtype)
    return Call([x], {"seed": seed, "sample_size": samples, "dtype": dtype}, peer=lambda *_: [y])


def _dropout(rng):
    seed, ratio = int(rng.integers(1000)), np.array(rng.random(), np.float32)
    x = rng.standard_normal(_any_shape(rng)).astype(rng.choice(FLOATS))
    mask = np.random.RandomState(seed).uniform(size=x.shape) >= float(ratio)
    y = (x.astype(float) * mask / (1 - float(ratio))).astype(x.dtype)
    return Call([x, ratio], {"seed": seed}, 2, lambda *_: [y, mask], 22, _TOLERANCES[x.dtype.name])


GENERATORS = {
    "RandomUniform": partial(_filled, _uniform, False),
    "RandomUniformLike": partial(_filled, _uniform, True),
    "RandomNormal": partial(_filled, _normal, False),
    "RandomNormalLike": partial(_filled, _normal, True),
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "TrainingDropout": _dropout,
}
