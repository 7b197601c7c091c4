"""Seeded valid calls of every operator. A call is its inputs and its options."""

import zlib

import numpy as np

from tests.e2e.support import formats
from tests.e2e.support.calls import axes, elementwise, movement, products, windows
from tests.e2e.support.calls.draw import Draw, pick, random_shape
from tests.e2e.support.dtypes import FLOATS
from tests.e2e.support.oracle import DTYPES, convolutions
from tests.e2e.support.oracle.placement import FINDS_CHANNELS

# For each operator, a function from a `Draw` to a call, and the ranks that it takes.
GENERATORS = {
    op: generator
    for family in (elementwise, axes, movement, products, windows)
    for op, generator in family.GENERATORS.items()
}

# The operators whose first input is no more than a number or a shape.
WITHOUT_A_TENSOR = {"Range", "Constant", "ConstantOfShape"}


def _rng(op, *seeds):
    return np.random.default_rng([zlib.crc32(op.encode()), *seeds])


def example_call(op, dtype, seed=0):
    """A small call whose rows have a body and a tail."""
    generate, ranks = GENERATORS[op]
    rank = min(ranks, key=lambda rank: abs(rank - 2))
    return generate(Draw(_rng(op, seed), dtype, [2, 2, 3, 71][-rank:] if rank else []))


def _random(op, rng, ranks, rooms):
    dtype = pick(rng, DTYPES[op] + [dtype for dtype in FLOATS if dtype in DTYPES[op]])
    inputs, options = GENERATORS[op][0](Draw(rng, dtype, random_shape(rng, ranks, rooms)))
    if rng.random() < 0.15:
        options["out_dtype"] = pick(rng, FLOATS)
    return inputs, options


def random_call(op, seed):
    """A third of these span many tiles."""
    return _random(op, _rng(op, seed), GENERATORS[op][1], [2_000, 30_000, 400_000])


def random_call_in_formats(op, seed):
    """Its tensors come in plain and blocked formats, with dirty padding."""
    rng = _rng(op, seed, 1)
    ranks = [rank for rank in [2, 3, 4, 4, 4, 4, 5, 5, 6] if rank in GENERATORS[op][1]]
    # Padding can make a tensor 512 times as large.
    inputs, options = _random(op, rng, ranks, [500, 3_000, 20_000])
    rank = inputs[0].ndim
    plain = pick(rng, formats.plain_formats(rank))
    target = pick(rng, [plain, *2 * formats.blocked_formats(rank)])
    if op in convolutions.RULES and target == "FRACTAL_NZ" and inputs[0].size > 3_000:
        target = plain  # Each filter would add a padded copy, and the result could take gigabytes.
    if op == "Aipp" and plain == "ND" and target != plain:
        plain = "NHWC"  # Once blocked, ND would mean channels first.
    if op in FINDS_CHANNELS:
        inputs[0] = formats.permute(inputs[0], "ND", plain)
    elif op == "Aipp" and plain != "ND":
        inputs[0] = formats.permute(inputs[0], "NHWC", plain)

    def place(x):
        """Most operands share the first one's format, so that kernels run on blocks directly."""
        if x is None or x.ndim < 2 or rng.random() < 0.15:
            return x
        if x.ndim == rank and rng.random() < 0.6:
            return formats.dirty(x, plain, target)
        other = "ND"
        if x.ndim == rank and plain != "ND":
            other = pick(rng, formats.PLAIN_BY_RANK[rank])
            x = formats.permute(x, plain, other)
        return formats.dirty(x, other, pick(rng, [other, *formats.blocked_formats(x.ndim)]))

    placed = [formats.dirty(inputs[0], plain, target), *map(place, inputs[1:])]
    if op in convolutions.RULES:
        own = pick(rng, formats.plain_formats(rank))
        blocks = pick(rng, [own, *formats.blocked_formats(rank)])
        placed[1] = formats.dirty(formats.permute(inputs[1], "ND", own), own, blocks)
    return placed, options
