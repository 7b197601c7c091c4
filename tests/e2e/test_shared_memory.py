"""The server's side of shared memory, with clients that break its rules."""

import mmap
import os
import subprocess
import sys
import threading
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support import shared_wire
from tests.e2e.support.asserts import assert_error, assert_same
from tests.e2e.support.process import descriptors, mappings
from tests.e2e.support.samples import ramp
from tests.e2e.support.server import wait_until
from tests.e2e.support.shared_wire import PAGE, RING, MemoryFile, Session, Shared, has_hung_up
from tests.e2e.support.wire import KIB, MIB, described, header, inline


@pytest.fixture
def open_session(open_wire, cleanup):
    def open_one(server, **options):
        session = cleanup(Session(open_wire(server), **options))
        assert session.open() == session.offer.proof
        return session

    return open_one


@pytest.fixture
def session(server, open_session):
    return open_session(server)


def shared_files(server):
    return [line for line in mappings(server.process) if "memfd:" in line]


def is_idle(server):
    metrics = server.metrics()
    reserved = metrics.total("opkiln_device_memory_bytes", state="reserved")
    return metrics.total("opkiln_requests_in_flight") == reserved == 0


@contextmanager
def repeating(action):
    """Does it over and over on another thread."""
    done = threading.Event()

    def repeat():
        while not done.is_set():
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_a_client_that_follows_the_docs_gets_its_result_in_place(session):
    x, y, stream = Shared(session, ramp(MIB)), Shared(session, 0 * ramp(MIB)), session.stream()
    stream.send(1, header=header("Neg", x.tensor()))
    assert list(stream.read().wants_destinations) == [described(x.array)]
    stream.send(1, destinations=[y.tensor()])
    reply = stream.finish(1)
    assert reply.outputs[0].HasField("shared")
    assert not reply.data
    assert_same(y.array, -ramp(MIB))


# Who may call.


def test_a_ticket_opens_one_session(wire, cleanup):
    first, second, third = (cleanup(Session(wire)) for _ in range(3))
    assert first.open() == first.offer.proof
    assert second.open(first.offer.ticket) == b""
    assert third.open(b"\1" * 16) == b""


def test_nothing_comes_before_the_ticket(wire, cleanup):
    session, file = cleanup(Session(wire)), MemoryFile(PAGE)
    assert session.attach(file) == 0
    assert has_hung_up(session.socket)


def test_tokens_apply_to_sessions_and_to_each_call(start_server, open_session, tmp_path):
    (tokens := tmp_path / "tokens").write_text("alice\nbob")
    server = start_server("--token-file", tokens)
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        open_session(server)
    alice, bob = (open_session(server, token=name).stream() for name in ("alice", "bob"))
    (kept,) = alice.call(1, "Abs", inline(np.int8([-1])), keep=True).outputs
    handle = pb.Tensor(handle=kept.handle)
    assert_error(bob.call(1, "Neg", handle).error, "NOT_FOUND", "another token")
    assert alice.call(2, "Neg", handle).array() == -1

    tokens.write_text("bob")
    wait_until(lambda: "event=reloaded" in server.log())
    alice.send(3, header=header("Neg", handle))
    assert_error(alice.finish(0).error, "UNAUTHENTICATED", "revoked")
    bob.assert_usable()


def test_a_regions_number_means_nothing_in_another_session(server, session, open_session):
    secret, other = Shared(session, ramp(64 * KIB)), open_session(server).stream()
    assert_error(other.call(1, "Neg", secret.tensor()).error, "INVALID_ARGUMENT", "not attached")
    reply = other.call(2, "Neg", inline(np.float32([1])), into=[secret.tensor()])
    assert_error(reply.error, "INVALID_ARGUMENT", "not attached")
    assert_same(secret.array, ramp(64 * KIB))


def test_only_a_pending_input_can_be_called_filled(session):
    """Otherwise a call could read a buffer that still holds another caller's tensor."""
    stream, x = session.stream(), ramp(MIB)
    filled = [pb.Filled(tensor=0, size=x.nbytes)]
    stream.send(1, header=header("Neg", described(x)), filled=filled)
    assert_error(stream.finish(1).error, "INVALID_ARGUMENT", "not pending")
    stream.assert_usable()


# The memory.


def test_only_a_whole_memory_file_that_can_be_sealed_is_attached(session, tmp_path):
    (tmp_path / "plain").write_bytes(bytes(PAGE))
    with (tmp_path / "plain").open("r+b") as plain:
        files = [
            MemoryFile(PAGE, flags=0),
            MemoryFile(MIB, populate=False),
            MemoryFile(PAGE + 1),
            plain.fileno(),
            session.socket.fileno(),
            None,
        ]
        assert [session.attach(file) for file in files] == [0] * len(files)
    assert session.stream(size=PAGE + RING) is None
    session.stream().assert_usable()


def test_attached_memory_cannot_shrink_or_lose_a_page(session):
    x, stream = Shared(session, ramp(MIB)), session.stream()
    for file in x.file, stream.file:
        with pytest.raises(PermissionError):
            os.ftruncate(file.descriptor, 0)
        with pytest.raises(PermissionError):
            file.memory.madvise(mmap.MADV_REMOVE)
    assert stream.call(1, "ReduceMax", x.tensor()).array() == x.array.max()


@pytest.mark.parametrize(
    "place",
    [
        {"offset": 4},
        {"offset": 2},
        {"offset": 2**64 - 4},
        {"strides": [2]},
        {"strides": [-1]},
        {"strides": [2**62]},
        {"strides": [-(2**63)]},
        {"strides": [1, 1]},
        {"shape": [2**20]},
        {"shape": [2, 2], "strides": [2**63 - 1, 2]},
    ],
    ids=str,
)
def test_an_input_must_lie_inside_its_region(session, place):
    x, stream = Shared(session, ramp(64 * KIB)), session.stream()
    assert_error(stream.call(1, "Neg", x.tensor(**place)).error, "INVALID_ARGUMENT", "input 0")
    stream.assert_usable()


@pytest.mark.parametrize("place", [{"offset": 4}, {"size": 2**64 - 1}, {"offset": 2**64 - 4}])
def test_a_destination_must_lie_inside_its_region(session, place):
    x, stream = Shared(session, ramp(64 * KIB)), session.stream()
    reply = stream.call(1, "Neg", x.tensor(), into=[x.tensor(**place)])
    assert_error(reply.error, "INVALID_ARGUMENT", "destination 0", "not inside")
    assert_same(x.array, ramp(64 * KIB))


def test_a_call_outlives_the_detaching_of_its_regions(session):
    x, y, stream = Shared(session, ramp(MIB)), Shared(session, ramp(MIB)), session.stream()
    stream.send(1, header=header("Neg", x.tensor(pending=True)), destinations=[y.tensor()])
    stream.assert_usable(2)
    for each in x, y:
        session.send(b"D", number=each.region)
    assert session.attach(None) == 0
    stream.send(1, filled=[pb.Filled(tensor=0, size=MIB)])
    assert stream.finish(1).stats
    assert_same(y.array, -x.array)
    assert_error(stream.call(3, "Neg", x.tensor()).error, "INVALID_ARGUMENT", "not attached")


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "ScatterElements", "GatherND"])
@pytest.mark.parametrize("engine", ["jit", "sim"])
def test_indices_that_change_under_a_call_give_a_result_or_an_error(session, op, engine):
    table, stream = Shared(session, np.ones(64 * KIB, np.float32)), session.stream()
    indices, out = Shared(session, np.zeros(64 * KIB, np.int64)), Shared(session, table.array)
    inputs = [table.tensor(), indices.tensor([64 * KIB, 1] if op == "GatherND" else None)]
    inputs += [table.tensor()] if op == "ScatterElements" else []

    def flip():
        indices.array[-99::7] = 2**40
        for _ in range(20):
            indices.array[-99::7] = 0

    with repeating(flip):
        for call_id in range(1, 31):
            reply = stream.call(call_id, op, *inputs, into=[out.tensor()], engine=engine)
            if reply.error:
                assert_error(reply.error, "INVALID_ARGUMENT", "out of range")
            else:
                assert (out.array == 1).all()


def test_a_shape_cannot_come_from_shared_memory(session):
    shape, stream = Shared(session, np.int64([2, 2])), session.stream()
    reply = stream.call(1, "Reshape", inline(np.int8([1, 2, 3, 4])), shape.tensor())
    assert_error(reply.error, "INVALID_ARGUMENT", "header")


def test_values_that_decide_a_size_may_change_under_a_flow(session):
    mask, stream = Shared(session, np.zeros(4 * KIB, np.uint8)), session.stream()

    def flip():
        mask.array[...] = 1
        mask.array[...] = 0

    with repeating(flip):
        for call_id in range(1, 51):
            (found,) = stream.call(call_id, "NonZero", mask.tensor()).array()
            assert (np.diff(found, prepend=-1, append=mask.array.size) > 0).all()


def test_a_resident_tensor_does_not_follow_its_source(session):
    x, stream = Shared(session, ramp(64 * KIB)), session.stream()
    (kept,) = stream.call(1, "Identity", x.tensor(), keep=True).outputs
    x.array[...] = 0
    top = stream.call(2, "ReduceMax", pb.Tensor(handle=kept.handle)).array()
    assert top == ramp(64 * KIB).max()


# The rings.


@pytest.mark.parametrize("fault", ["counter", "length", "garbage", "no header"])
def test_a_broken_ring_ends_its_stream_alone(session, fault):
    stream, neighbour = session.stream(), session.stream()
    if fault == "counter":
        stream.words[shared_wire.REQUESTS_WRITTEN] = 2**63
        stream.ring()
    elif fault == "no header":
        stream.send(7, cancel=True)
    else:
        stream.write(b"\xff" * 4 if fault == "length" else b"\3\0\0\0\xff\xff\xff")
    assert has_hung_up(stream.socket)
    neighbour.assert_usable()


def test_a_client_may_scribble_over_its_streams_while_they_are_read(start_server, open_session):
    server, random = start_server(), np.random.default_rng(0)
    session = open_session(server)
    x, y = Shared(session, ramp(MIB)), Shared(session, ramp(MIB))
    for _ in range(100):
        stream = session.stream()
        for call_id in range(1, 9):
            stream.send(call_id, header=header("Neg", x.tensor()), destinations=[y.tensor()])
            stream.requests[random.integers(4, 60 * call_id, 3)] = random.integers(0, 256, 3)
        stream.words[16 * random.integers(6)] = random.integers(2 ** random.integers(1, 63))
        stream.ring()
        stream.socket.close()
    session.stream().assert_usable()
    session.__exit__()
    wait_until(lambda: is_idle(server) and not shared_files(server))


# As any other call.


def test_admission_deadlines_and_metrics_apply(start_server, open_session):
    server = start_server("--device-memory", "8MiB", "--devices", "Ascend910B")
    session = open_session(server)
    x, huge, stream = Shared(session, ramp(MIB)), Shared(session, ramp(16 * MIB)), session.stream()
    reply = stream.call(1, "Neg", huge.tensor(), into=[huge.tensor()])
    assert_error(reply.error, "RESOURCE_EXHAUSTED")
    reply = stream.call(2, "Abs", x.tensor(pending=True), into=[x.tensor()], timeout_seconds=0.05)
    assert_error(reply.error, "DEADLINE_EXCEEDED")
    assert stream.call(3, "Sign", x.tensor(), into=[x.tensor()]).stats.execute_ns > 0

    metrics = server.metrics()
    counted = {(each["op"], each["code"]) for each, _ in metrics.series("opkiln_requests_total")}
    assert {("Neg", "RESOURCE_EXHAUSTED"), ("Abs", "DEADLINE_EXCEEDED"), ("Sign", "OK")} <= counted
    assert metrics.total("opkiln_payload_bytes_total") >= 2 * MIB
    assert is_idle(server)


def test_a_stopping_server_finishes_the_calls_that_it_has(start_server, open_session):
    server = start_server()
    session = open_session(server)
    x, busy, idle = Shared(session, ramp(MIB)), session.stream(), session.stream()
    busy.send(1, header=header("Neg", x.tensor(pending=True)), destinations=[x.tensor()])
    busy.assert_usable(2)
    server.process.terminate()
    assert_error(idle.finish(0).error, "UNAVAILABLE")
    busy.send(1, filled=[pb.Filled(tensor=0, size=MIB)])
    assert busy.finish(1).stats
    assert_same(x.array, -ramp(MIB))
    server.wait_for_clean_exit()


def test_clients_that_are_killed_amid_calls_leave_nothing_behind(start_server, connect):
    script = """
import opkiln, sys
kiln = opkiln.connect(sys.argv[1])
x = kiln.empty((1024, 1024), "float32")
while True:
    kiln.run("Add", kiln.run("MatMul", x, x), x + 1)
    print(kiln.shares_memory, flush=True)
"""
    server = start_server()

    def kill_a_client():
        command = [sys.executable, "-c", script, server.address]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
            assert client.stdout.readline() == "True\n"
            wait_until(lambda: not is_idle(server))
            client.kill()
        wait_until(lambda: is_idle(server) and not shared_files(server))

    kill_a_client()
    before = len(descriptors(server.process))
    for _ in range(3):
        kill_a_client()
    wait_until(lambda: len(descriptors(server.process)) <= before)
    assert connect(server).run("Neg", 1) == -1
