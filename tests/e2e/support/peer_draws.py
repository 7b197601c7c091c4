"""Draws the parts of a peer call, and lets a peer that has few dtypes answer for all of them."""

from dataclasses import replace

import numpy as np

from tests.e2e.support.dtypes import FLOATS, cast, is_float
from tests.e2e.support.peers import Call

# One rounding of a 16-bit result, or the error of a peer's own arithmetic.
_TOLERANCES = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 1e-5, "float64": 1e-12}


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def sizes(rng, count, low=1, high=5):
    return rng.integers(low, high, count, endpoint=True).tolist()


def values(rng, dtype, *shape, scale=1.0):
    """Floats are normal, and float32 holds them. Integers are small."""
    if is_float(dtype):
        return cast((scale * rng.standard_normal(shape)).astype(np.float32), dtype)
    return rng.integers(0 if dtype == "bool" or dtype[0] == "u" else -9, 10, shape).astype(dtype)


def any_float(rng):
    return pick(rng, "float32", *FLOATS)


def maybe(rng, value):
    return value if rng.integers(2) else None


def some_of(rng, **attributes):
    """Leaves about a third of them to their defaults."""
    return {name: value for name, value in attributes.items() if rng.integers(3)}


def call_in(wide, peer, inputs, attributes, **options):
    """A call whose peer gets floats as `wide`. Its float results take the first input's dtype."""
    dtype = inputs[0].dtype

    def converted(arrays, to):
        return [cast(x, to) if x is not None and is_float(x.dtype) else x for x in arrays]

    def widened(op, call):
        results = peer(op, replace(call, inputs=converted(call.inputs, wide)))
        return converted(map(np.asarray, results), dtype)

    tolerance = max(_TOLERANCES.get(dtype.name, 0), _TOLERANCES[wide])
    return Call(inputs, attributes, peer=widened, tolerance=tolerance, **options)
