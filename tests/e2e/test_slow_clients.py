"""A client may be slow for as long as nobody else needs the memory that it holds."""

import itertools
import threading
import time
from contextlib import contextmanager, suppress

import grpc
import numpy as np
import pytest

import opkiln
from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.asserts import assert_error, assert_same
from tests.e2e.support.graphs import Graphs, lookup, saved_bytes, shift
from tests.e2e.support.samples import ramp
from tests.e2e.support.server import PATIENCE_SECONDS, holds_for_some_period, wait_until
from tests.e2e.support.wire import MIB, chunks_of, described, header, inline, outer_sum

# Neg of this takes the whole device.
WHOLE = np.broadcast_to(np.int8(1), 40 * MIB)
HALF = outer_sum(41 * MIB, keep=True)[0]
TABLE = np.zeros(12 * MIB, np.int32)


@pytest.fixture
def start(start_server, open_wire):
    """`start()` gives two connections. Others' patience is a sixth of the stall timeout."""

    def start(stall=3):
        flags = "--devices", "Ascend910B", "--device-memory", "80MiB", "--stall-timeout", stall
        server = start_server(*flags)
        return open_wire(server), open_wire(server)

    return start


@contextmanager
def repeating(step):
    """Calls `step` with 0, 1, 2 and so on, so often that no client stalls."""
    over = threading.Event()

    def repeat():
        for count in itertools.count():
            step(count)
            if over.wait(0.2):
                return

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def trickling(stream, tensor=0):
    """Sends one input of call 1 a byte at a time."""
    return repeating(
        lambda at: stream.send(1, chunks=[pb.Chunk(tensor=tensor, offset=at, data=b"\0")])
    )


def opened(wire, x=WHOLE):
    stream = wire.stream()
    stream.open(1, "Neg", x)
    stream.sync()
    return stream


def refusal(wire):
    """Why a call that needs over half of the device is refused, or None."""
    try:
        (kept,) = wire.unary("Execute", HALF).outputs
    except opkiln.Error as error:
        assert_error(error, "RESOURCE_EXHAUSTED")
        return error
    wire.unary("Release", pb.ReleaseRequest(handles=[kept.handle]))
    return None


def test_a_slow_sender_gives_way_to_a_call_that_waits(start):
    slow, other = start()
    stream = opened(slow)
    with trickling(stream):
        assert other.execute("Neg", inline(np.int8([1]))).stats.queue_ns > 0
    assert_error(stream.finish(1).error, "DEADLINE_EXCEEDED", "too slow", "sent under", "80 MiB")


def test_a_slow_reader_gives_way_to_a_call_that_waits(start):
    slow, other = start()
    stream = slow.stream()
    stream.send(1, header=outer_sum(79 * MIB)[0])
    stream.read()
    with repeating(lambda _: stream.replies[1].ended or stream.read()):
        assert refusal(other) is None
    assert_error(stream.finish(1).error, "DEADLINE_EXCEEDED", "too slow", "read under")


def test_a_trickle_to_an_earlier_call_keeps_no_later_one_alive(start):
    slow, other = start()
    stream = opened(slow, ramp(1000))
    stream.open(2, "Neg", WHOLE[1000:])
    stream.sync()
    with trickling(stream):
        assert refusal(other) is None
    assert_error(stream.finish(2).error, "DEADLINE_EXCEEDED", "too slow")


def test_idle_calls_that_queue_up_get_no_time_of_their_own(start):
    slow, other = start(stall=6)
    streams = [opened(slow, WHOLE)]
    idle = header("Expand", pb.Tensor(dtype="int8", shape=[1]), inline(np.int64([79 * MIB])))
    for _ in range(60):
        streams.append(slow.stream())
        streams[-1].send(1, header=idle)
        streams[-1].sync()
    assert refusal(other) is None
    for stream in streams:
        stream.half_close()
    # In turns of a first credit each, most would have lasted until they stalled.
    errors = [stream.finish(1).error.message for stream in streams]
    assert not [message for message in errors if "stalled" in message]


def test_clients_that_were_cut_off_cannot_reserve_again_ahead_of_one_that_cannot_queue(start):
    slow, other = start()
    idle = header("Expand", pb.Tensor(dtype="int8", shape=[1]), inline(np.int64([79 * MIB])))
    large, asker, ids = np.broadcast_to(np.int8(1), 65 * MIB), other.stream(), itertools.count(1)
    _first = opened(slow)

    def is_accepted():
        asker.send(next(ids), header=header("ReduceMax", described(large)), confirm=True)
        return asker.read().accepted

    # Idle calls come faster than they are cut off, so one always waits.
    with repeating(lambda _: slow.stream().send(1, header=idle)):
        assert not is_accepted()
        wait_until(is_accepted)


def test_a_slow_client_that_blocks_nobody_succeeds(start):
    slow, other = start()
    x = ramp(20 * MIB)
    stream = opened(slow, x)
    first, *rest = chunks_of(x)
    for at in range(6):
        stream.send(1, chunks=[pb.Chunk(offset=at, data=first.data[at : at + 1])])
        other.stream().assert_usable()
        time.sleep(0.2)
    stream.send_chunks(1, [pb.Chunk(offset=6, data=first.data[6:]), *rest])
    assert_same(stream.finish(1).array(), -x)


def test_a_slow_client_that_keeps_the_least_rate_succeeds_while_others_wait(start):
    def survives(seconds):
        stall = 12 * seconds
        slow, other = start(stall)
        x = ramp(30 * MIB)
        stream = opened(slow, x)
        waiter = other.method("Execute").future(HALF)
        # It takes a quarter of the stall timeout, which is longer than the others' patience.
        for chunk in chunks_of(x):
            stream.send(1, chunks=[chunk])
            time.sleep(stall / 120)
        reply = stream.finish(1)
        assert waiter.result().stats.queue_ns > 0 or reply.error
        return reply.error is None and (reply.array() == -x).all()

    assert holds_for_some_period(survives)


def test_a_slow_load_makes_others_wait_and_then_gives_way(start):
    slow, other = start()
    data, over = saved_bytes(shift(TABLE), TABLE), threading.Event()

    def pieces():
        yield pb.LoadGraphRequest(data=data[:MIB])
        while not over.wait(0.2):
            yield pb.LoadGraphRequest(data=b"\0")

    load = Graphs(slow).loader.future(pieces())
    wait_until(lambda: other.device().used_bytes == TABLE.nbytes)
    try:
        assert refusal(other) is None
        assert load.exception(PATIENCE_SECONDS).code() == grpc.StatusCode.CANCELLED
    finally:
        over.set()


def test_a_slow_save_goes_on_until_it_alone_keeps_weights_that_are_in_the_way(start):
    slow, other = start()
    graphs = Graphs(other)
    graphs.load(saved_bytes(lookup(TABLE), TABLE), "table")
    save, sizes = Graphs(slow).saver(pb.SaveGraphRequest(name="table")), []

    def read(_):
        with suppress(grpc.RpcError):
            sizes.append(len(next(save).data))

    with repeating(read):
        wait_until(lambda: refusal(other) and (len(sizes) > 6 or save.done()))
        assert not save.done()
        graphs.delete("table")
        wait_until(lambda: refusal(other) is None)
    assert sum(sizes) < TABLE.nbytes // 2


@pytest.mark.parametrize("kind", ["handle", "weight"])
def test_a_slow_call_does_not_keep_what_was_freed_from_others(start, kind):
    slow, other = start()
    graphs, stream = Graphs(other), slow.stream()
    handle, x = graphs.upload(TABLE), pb.Tensor(dtype="int64", shape=[1000])
    if kind == "handle":
        stream.send(1, header=header("Gather", handle, x))
    else:
        graphs.put(lookup(handle), "pick")
        stream.send(1, header=header("pick", x))
    stream.sync()
    with trickling(stream, tensor=int(kind == "handle")):
        graphs.release(handle)
        if kind == "weight":
            graphs.delete("pick")
        assert_error(refusal(other), "RESOURCE_EXHAUSTED", "resident tensors")
        wait_until(lambda: refusal(other) is None)
    assert_error(stream.finish(1).error, "DEADLINE_EXCEEDED", "too slow")
