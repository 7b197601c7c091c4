"""Concurrent calls that take their products with one model's weights together."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import assert_same
from tests.e2e.support.decoders import CARRY, by_hand, decoder, steps
from tests.e2e.support.networks import Network
from tests.e2e.support.onnx_models import normal
from tests.e2e.support.server import wait_until

WIDTH, ROWS = 768, [1, 1, 2, 3, 5, 8, 13, 24, 40]


def in_float32(net, x):
    return net.MatMul(x, net.filters(WIDTH, WIDTH))


def in_four_bits(net, x):
    codes = net.rng.integers(0, 256, (WIDTH, WIDTH // 32, 16), np.uint8)
    scales = net.normal(WIDTH, WIDTH // 32, scale=0.01)
    sizes = {"K": WIDTH, "N": WIDTH, "bits": 4, "block_size": 32}
    return net.MatMulNBits(x, codes, scales, domain="com.microsoft", **sizes)


def in_bytes(net, x):
    quantised, scale, zero = net.DynamicQuantizeLinear(x, outputs=3)
    sums = net.MatMulInteger(quantised, net.rng.integers(-127, 127, (WIDTH, WIDTH), np.int8), zero)
    return net.Mul(net.Cast(sums, to=1), net.Mul(scale, 0.001))


def layers(product):
    """It fails on a `pick` that is out of range."""
    net = Network()
    x = net.input("x", "rows", WIDTH)
    pick = net.input("pick", WIDTH, dtype="int64")
    for _ in range(6):
        x = net.Gather(net.Add(x, net.Tanh(product(net, x))), pick, axis=1)
    model = net.model(x)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def until_shared(call, arguments):
    """Makes the calls at once, again and again, until some have met. Each gives its stats."""
    with ThreadPoolExecutor(len(arguments)) as pool:
        wait_until(lambda: sum(each.shared_products for each in pool.map(call, arguments * 4)))


@pytest.mark.parametrize("product", [in_float32, in_four_bits, in_bytes])
def test_each_call_gets_the_bits_that_it_gets_alone(isa_kiln, product):
    feeds = [[normal(rows, WIDTH, seed=seed), np.arange(WIDTH)] for seed, rows in enumerate(ROWS)]
    with isa_kiln.load_onnx(layers(product)) as model:
        alone = [model.call(each) for each in feeds]
        assert not any(each.stats.shared_products for each in alone)

        def call(index):
            result = model.call(feeds[index])
            assert_same(result.outputs[0], alone[index].outputs[0])
            return result.stats

        until_shared(call, list(range(len(feeds))))


def test_single_matmuls_share_a_resident_matrix(kiln):
    inputs = [normal(rows, 2048, seed=seed) for seed, rows in enumerate(ROWS)]
    with kiln.upload(normal(2048, 2048)) as matrix:
        alone = [kiln.run("MatMul", x, matrix) for x in inputs]

        def call(index):
            result = kiln.call("MatMul", inputs[index], matrix)
            assert_same(result.outputs[0], alone[index])
            return result.stats

        until_shared(call, list(range(len(inputs))))


def test_a_call_that_fails_or_is_late_touches_no_other(kiln):
    x, pick = normal(4, WIDTH), np.arange(WIDTH)
    with kiln.load_onnx(layers(in_float32)) as model:
        alone = model.call([x, pick])

        def call(fate):
            try:
                result = model.call([x, pick + (fate == "fails")], timeout=timeouts.get(fate))
            except opkiln.Error as error:
                assert error.code.name == codes[fate]  # noqa: PT017 - a late call may be in time
                return alone.stats
            assert fate != "fails"
            assert_same(result.outputs[0], alone.outputs[0])
            return result.stats

        timeouts = {"late": 0.002}
        codes = {"late": "DEADLINE_EXCEEDED", "fails": "INVALID_ARGUMENT"}
        for _ in range(5):
            until_shared(call, ["ends", "fails", "ends", "late"] * 2)


def test_decoders_at_different_lengths_each_write_their_own_text(kiln):
    sequences = [list(steps([1 + 9 * seed, *[1] * 40], seed=seed)) for seed in range(8)]
    with kiln.load_onnx(decoder()) as model, ThreadPoolExecutor(8) as pool:

        def decode(feeds):
            with model.stateful(CARRY) as state:
                return [y for each in feeds for y in state.run(each)]

        for logits, feeds in zip(list(pool.map(decode, sequences)), sequences, strict=True):
            for pair in zip(logits, by_hand(model.run, feeds), strict=True):
                assert_same(*pair)
