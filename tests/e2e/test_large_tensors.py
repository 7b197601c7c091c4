"""Tensors past 2 GiB, where protobuf's limit and 32-bit indices give out."""

import numpy as np
import pytest

from tests.e2e.support.asserts import assert_same

pytestmark = pytest.mark.long

# A prime, so that an index that wraps at a power of two reads another value.
PERIOD = np.arange(-125, 126, dtype=np.int8)


@pytest.fixture
def shared_memory():
    return True


@pytest.fixture
def kiln(start_server, connect, shared_memory):
    server = start_server("--devices", "Ascend910B", "--device-memory", "5GiB")
    return connect(server, shared_memory=shared_memory)


def repeats_past(byte_count):
    return byte_count // len(PERIOD) + 1000


def assert_repeats(array, period):
    rows = array.reshape(-1, len(period))
    assert_same(rows.min(0), period)
    assert_same(rows.max(0), period)


@pytest.mark.parametrize("shared_memory", [True, False], ids=["shared", "grpc"])
def test_an_input_and_an_output_past_2_gib_cross_the_stream(kiln):
    x = np.tile(PERIOD, repeats_past(2**31))
    y = kiln.run("Neg", x)
    assert y.shape == x.shape
    assert_repeats(y, -PERIOD)


def test_a_broadcast_result_past_4_gib_is_kept_reduced_and_downloaded(kiln):
    column = np.zeros((repeats_past(2**32), 1), np.int8)
    column[-1] = 1
    kept = kiln.run("Add", column, PERIOD, keep=True)

    assert_same(kiln.run("ReduceMax", kept, axes=[0], keepdims=0), PERIOD + 1)
    assert_same(kiln.run("ReduceMin", kept, axes=[1]), column + PERIOD[0])
    assert_same(kiln.run("ReduceMax", kept, keepdims=0), PERIOD[-1] + np.int8(1))
    y = kept.numpy()
    assert_repeats(y[:-1], PERIOD)
    assert_same(y[-1], PERIOD + 1)


def test_movement_and_indices_reach_past_2_to_the_32(kiln):
    rows = repeats_past(2**32)
    column = np.zeros((rows, 1), np.int8)
    column[-1] = 1
    last = PERIOD + np.int8(1)
    with kiln.run("Add", column, PERIOD, keep=True) as kept:
        assert_same(kiln.run("Gather", kept, np.int32([-1, 0])), np.stack([last, PERIOD]))
        assert_same(kiln.run("GatherND", kept, np.int32([rows - 1, 250])), last[250])
        assert_same(kiln.run("GatherElements", kept, np.int32([[-1, -1]])), last[None, :2])
        assert_same(kiln.run("Slice", kept, starts=[-1], ends=[0], steps=[-rows]), last[None])
        assert_same(kiln.run("Pad", kept, pads=[1 - rows, 0, 0, 0]), last[None])
        assert_same(kiln.run("ArgMax", kept, keepdims=0), np.full(len(PERIOD), rows - 1))


def test_positions_past_2_to_the_31_do_not_wrap(kiln):
    with kiln.run("Pad", np.int8([7, 5]), pads=[2**31 + 5, 3], keep=True) as kept:
        assert_same(kiln.run("ArgMax", kept), np.int64([2**31 + 5]))
        assert_same(kiln.run("Gather", kept, np.int64([2**31 + 6, -5])), np.int8([5, 7]))
        assert_same(kiln.run("TopK", kept, k=2)[1], np.int64([2**31 + 5, 2**31 + 6]))


def test_a_message_past_256_mib_ends_its_stream_and_the_server_goes_on(wire):
    stream = wire.stream()
    stream.send(1, chunks=[{"data": bytes(257 << 20)}])
    assert stream.read_to_end().code.name == "RESOURCE_EXHAUSTED"
    wire.stream().assert_usable()
