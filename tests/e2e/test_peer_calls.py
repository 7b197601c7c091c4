"""Random calls of the operators that are held to ONNX Runtime, to ONNX's reference or to NumPy."""

import zlib

import numpy as np
import pytest

from tests.e2e.support.peer_calls import GENERATORS

SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(8, 200))]


def draw(op, seed):
    return GENERATORS[op](np.random.default_rng([zlib.crc32(op.encode()), seed]))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", GENERATORS)
def test_a_random_call_agrees_with_its_peer(kiln, op, seed):
    call = draw(op, seed)
    call.assert_matches(op, call.run(kiln, op))


@pytest.mark.parametrize("op", GENERATORS)
def test_each_instruction_set_and_the_simulator_agree_too(kiln, isa_clients, op):
    call = draw(op, 0)
    for client in isa_clients.values():
        call.assert_matches(op, call.run(client, op))
    call.assert_matches(op, call.run(kiln, op, engine="sim"))
