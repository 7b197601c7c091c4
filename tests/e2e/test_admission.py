"""A call runs, waits its turn, or is refused at once, by the memory that it needs."""

import numpy as np
import pytest

from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.asserts import assert_error, assert_same, fails
from tests.e2e.support.samples import ramp
from tests.e2e.support.server import wait_until
from tests.e2e.support.wire import MIB, described, header, inline, outer_sum, to_array

# Neg needs twice its input, so two such calls do not fit in 8 MiB together.
X = ramp(3 * MIB)


@pytest.fixture
def start_device(start_server, open_wire):
    """`start_device(memory, *flags)` gives a connection to a server with one such device."""
    # Calls here idle while others wait, which on a slow host must not count as lagging.
    patient = "--devices", "Ascend910B", "--stall-timeout", "10m"
    return lambda memory, *flags: open_wire(
        start_server(*patient, "--device-memory", memory, *flags)
    )


@pytest.fixture
def wire(start_device):
    return start_device("8MiB", "--queue-depth", 2)


def opened(wire, x=X, **fields):
    """A new stream whose call 1, Neg of `x`, has been admitted or queued but has no input yet."""
    stream = wire.stream()
    stream.open(1, "Neg", x, **fields)
    stream.sync()
    return stream


def complete(stream, x=X):
    stream.send_contents(1, x)
    reply = stream.finish(1)
    assert_same(reply.array(), -x)
    return reply.stats


def test_a_call_reserves_its_memory_from_its_header_and_returns_it_at_its_end(wire):
    stream = opened(wire)
    assert wire.device().used_bytes == 6 * MIB
    assert complete(stream).queue_ns == 0
    device = wire.device()
    assert (device.used_bytes, device.peak_bytes, device.capacity_bytes) == (0, 6 * MIB, 8 * MIB)


def test_a_call_may_fill_the_device_but_not_need_a_byte_more(wire):
    complete(opened(wire, ramp(4 * MIB)), ramp(4 * MIB))

    error = opened(wire, np.zeros(4 * MIB + 1, np.int8)).finish(1).error
    assert_error(error, "RESOURCE_EXHAUSTED", "Ascend910B:0 has 8 MiB", "retry cannot help")
    assert error.retry_after == 0


def test_a_call_waits_for_memory_and_runs_when_it_is_free(wire):
    holder, waiter = opened(wire), opened(wire)
    waiter.send_contents(1, X)
    waiter.sync()
    assert not waiter.replies[1].outputs
    assert (wire.device().queue_depth, wire.device().used_bytes) == (1, 6 * MIB)

    complete(holder)

    reply = waiter.finish(1)
    assert_same(reply.array(), -X)
    assert reply.stats.queue_ns > 0
    device = wire.device()
    assert (device.queue_depth, device.used_bytes, device.peak_bytes) == (0, 0, 6 * MIB)


def test_execute_waits_in_the_same_queue(wire):
    holder = opened(wire)
    future = wire.method("Execute").future(header("Neg", inline(X)))
    wait_until(lambda: wire.device().queue_depth == 1)
    complete(holder)
    (y,) = future.result().outputs
    assert_same(to_array(y, y.data), -X)


def test_waiting_calls_take_their_turns_in_order(wire):
    smaller = ramp(5 * MIB // 2)
    holder, first, second = opened(wire), opened(wire), opened(wire, smaller)
    complete(holder)
    assert wire.device().used_bytes == 6 * MIB
    complete(first)
    assert wire.device().used_bytes == 5 * MIB
    complete(second, smaller)


def test_a_small_call_that_fits_does_not_wait_behind_large_ones(wire):
    _streams = [opened(wire) for _ in range(3)]
    assert wire.execute("Neg", inline(np.int8([1]))).stats.queue_ns == 0
    assert wire.device().queue_depth == 2


def test_a_full_queue_refuses_at_once_and_says_when_to_retry(wire):
    streams = [opened(wire) for _ in range(3)]

    error = opened(wire).finish(1).error
    assert_error(error, "RESOURCE_EXHAUSTED", "queue", "full")
    assert error.retry_after > 0
    with fails("RESOURCE_EXHAUSTED", "queue", "full") as caught:
        wire.execute("Neg", inline(X))
    assert caught.value.retry_after == error.retry_after

    for stream in streams:
        complete(stream)
    complete(opened(wire))


def test_a_client_may_ask_before_it_sends_its_inputs(wire):
    streams = [wire.stream() for _ in range(4)]
    answers = []
    for stream in streams:
        stream.send(1, header=header("Neg", described(X)), confirm=True)
        answers.append(stream.read())

    assert answers[:3] == [pb.StreamResponse(call_id=1, accepted=True)] * 3
    assert not answers[3].accepted
    assert_error(streams[3].finish(1).error, "RESOURCE_EXHAUSTED", "queue")
    for stream in streams[:3]:
        complete(stream)


def test_a_call_that_asks_and_has_its_inputs_is_accepted_and_then_runs(wire):
    stream = wire.stream()
    stream.send(1, header=header("Neg", inline(np.int8([1]))), confirm=True)
    assert stream.read().accepted
    assert stream.finish(1).array() == -1


def test_the_queue_is_bounded_in_bytes_too(start_device):
    wire, x = start_device("100MiB"), np.broadcast_to(np.int8(0), 32 * MIB)
    _streams = [opened(wire, x) for _ in range(3)]
    assert wire.device().queue_depth == 2

    error = opened(wire, x).finish(1).error
    assert_error(error, "RESOURCE_EXHAUSTED", "no room for 32 MiB")
    assert error.retry_after > 0


@pytest.mark.parametrize("ending", ["cancel", "timeout", "disconnect"])
def test_a_call_that_ends_while_it_waits_leaves_the_queue(wire, ending):
    holder = opened(wire)
    waiter = opened(wire, timeout_seconds=0.05 if ending == "timeout" else 0)
    if ending == "cancel":
        waiter.send(1, cancel=True)
    elif ending == "disconnect":
        waiter.rpc.cancel()

    wait_until(lambda: wire.device().queue_depth == 0)
    complete(holder)
    assert wire.device().used_bytes == 0


def test_execute_leaves_the_queue_when_its_client_gives_up(wire):
    holder = opened(wire)
    future = wire.method("Execute").future(header("Neg", inline(X)))
    wait_until(lambda: wire.device().queue_depth == 1)
    future.cancel()
    wait_until(lambda: wire.device().queue_depth == 0)
    complete(holder)


def test_at_most_1024_calls_of_execute_are_in_flight(start_device):
    wire = start_device("8MiB", "--queue-depth", 2000)
    holder, call = opened(wire, ramp(4 * MIB)), header("Neg", inline(np.int8([1])))
    futures = [wire.method("Execute").future(call) for _ in range(1024)]
    wait_until(lambda: wire.device().queue_depth == 1024)

    with fails("RESOURCE_EXHAUSTED", "1024 unary calls") as caught:
        wire.unary("Execute", call)

    assert caught.value.retry_after > 0
    holder.rpc.cancel()
    assert {future.result().outputs[0].data for future in futures} == {b"\xff"}


def test_a_call_that_would_wait_for_its_own_streams_unread_results_is_refused(start_device):
    wire = start_device("48MiB")
    stream = wire.stream()
    call, result = outer_sum(32 * MIB)
    stream.send(1, header=call)
    stream.send(2, header=call)
    stream.send(3, header=header("Neg", pb.Tensor(dtype="int8", shape=[MIB])))
    wait_until(lambda: wire.device().used_bytes > 34 * MIB)  # So call 2 has been read.

    error = stream.finish(2).error
    assert_error(error, "RESOURCE_EXHAUSTED", "its own stream", "results are read")
    assert error.retry_after > 0
    assert_same(stream.finish(1).array(), result)
    stream.send(4, header=call)
    assert_same(stream.finish(4).array(), result)


def test_a_call_that_resident_tensors_leave_no_room_for_is_refused_until_they_go(wire):
    (kept,) = wire.execute("Identity", inline(X), keep=True).outputs

    error = opened(wire).finish(1).error
    assert_error(error, "RESOURCE_EXHAUSTED", "resident tensors hold 3 MiB")
    assert error.retry_after == 0

    wire.unary("Release", pb.ReleaseRequest(handles=[kept.handle]))
    complete(opened(wire))


def test_a_waiting_call_is_refused_once_a_kept_result_takes_its_room(wire):
    holder, waiter = opened(wire, keep=True), opened(wire)
    holder.send_contents(1, X)
    assert_error(waiter.finish(1).error, "RESOURCE_EXHAUSTED", "resident tensors")


def test_a_call_goes_to_the_freer_device_of_its_soc(start_server, open_wire):
    wire = open_wire(start_server("--devices", "Ascend310:2", "--device-memory", "8MiB"))
    holder = opened(wire)
    others = {complete(opened(wire)).device for _ in range(4)}
    assert sorted([*others, complete(holder).device]) == ["Ascend310:0", "Ascend310:1"]


def test_an_overloaded_device_answers_every_call_and_never_exceeds_its_memory(start_device):
    wire = start_device("8MiB", "--queue-depth", 64)
    inputs = [ramp(size) for size in np.random.default_rng(0).integers(1, 2 * MIB, 32)]
    streams = [wire.stream() for _ in inputs]
    for stream, x in zip(streams, inputs, strict=True):
        stream.open(1, "Neg", x)
        stream.sync()
    assert wire.device().queue_depth > 20

    for stream, x in zip(streams, inputs, strict=True):
        complete(stream, x)

    device = wire.device()
    assert (device.used_bytes, device.queue_depth) == (0, 0)
    assert device.peak_bytes <= 8 * MIB
