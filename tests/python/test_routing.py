"""The headers that a proxy routes by, and the streams that are kept for them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opkiln import _streams
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until
from tests.python.fake_server import handle_on, seven

A, B = "0000000a", "0000000b"
X = np.float32([1, 2])


def keeping_on(*replicas):
    """Keeps each result on the next of these replicas, and all later ones on the last."""
    left = list(replicas)

    def answer(request):
        if not request.header.keep:
            return seven(request)
        return [handle_on(left.pop(0) if len(left) > 1 else left[0])]

    return answer


@pytest.mark.parametrize(
    ("op", "inputs", "route"),
    [
        ("Add", [X, X], "Add:float32,float32"),
        ("Add", [X, 1], "Add:float32,auto"),
        ("Clip", [X, None, np.int8(1)], "Clip:float32,,int8"),
        ("ReduceSum", [X, None], "ReduceSum:float32,"),
        ("Nothing", [], "Nothing:"),
        ("my-op_1.0 é\r\n", [X], "my-op_1.0_____:float32"),
        ("é" * 100, [X], "_" * 128),
    ],
)
def test_a_call_and_its_compile_name_their_route(start_fake, open_client, wait, op, inputs, route):  # noqa: PLR0913, PLR0917
    fake = start_fake(seven)
    client = open_client(fake)
    wait(client.compile(op, *inputs))
    wait(client.run(op, *inputs))
    assert fake.sent("opkiln-route") == [route, route]
    assert fake.sent("opkiln-replica") == [None, None]


def test_each_route_has_a_stream_that_serves_all_its_shapes(start_fake, open_client, wait):
    fake = start_fake(seven)
    client = open_client(fake)
    for length in range(1, 4):
        for op, dtype in [("Neg", "int8"), ("Neg", "int16"), ("Abs", "int8")]:
            wait(client.run(op, np.ones(length, dtype), axis=length))
    assert fake.sent("opkiln-route") == ["Neg:int8", "Neg:int16", "Abs:int8"]


def test_past_64_idle_streams_the_longest_unused_is_closed(start_fake, open_client, wait):
    fake = start_fake(seven)
    client = open_client(fake)
    for number in range(70):
        wait(client.run("Hot", 1))
        wait(client.run(f"Cold{number}", 1))
    wait_until(lambda: len(fake.ended_rpcs) == 71 - 64)
    assert fake.sent("opkiln-route").count("Hot:auto") == 1


def test_behind_a_proxy_a_crowd_of_calls_passes_its_streams_on(
    start_fake, open_client, wait, monkeypatch
):
    monkeypatch.setattr(_streams, "_MAX_BUSY_STREAMS", 0)
    for headers, streams in [([], 1), ([("opkiln-proxy-buffer", "0")], 3)]:
        fake = start_fake(seven)
        fake.headers += headers
        client = open_client(fake)
        for _ in range(3):
            wait(client.run("Neg", 1))
        assert len(fake.metadata) == streams


def test_an_old_stream_retires_whether_it_is_busy_or_idle(
    start_fake, open_client, wait, monkeypatch
):
    monkeypatch.setattr(_streams, "_LIFETIME_SECONDS", 0.1)
    fake = start_fake(seven)
    client = open_client(fake)
    wait_until(lambda: wait(client.run("Neg", 1)) == 7 and len(fake.metadata) >= 3)
    wait_until(lambda: len(fake.ended_rpcs) == len(fake.metadata))


def test_every_use_of_a_handle_names_its_replica(start_fake, open_client, wait):
    fake = start_fake(keeping_on(A))
    client = open_client(fake)
    handle = wait(client.upload(np.int8(1)))
    wait(client.run("Add", 1, handle))
    wait(client.run("Add", np.int8(1), 1))
    wait(client.compile("Neg", handle))
    wait(handle.numpy())
    wait(handle.free())
    assert fake.sent("opkiln-replica") == [None, A, None, A, A, A]


def test_later_tensors_join_the_first_until_another_replica_answers(start_fake, open_client, wait):
    fake = start_fake(keeping_on(A, A, B))
    client = open_client(fake)
    for op in ("Identity", "Neg", "Abs", "Exp"):
        wait(client.run(op, 1, keep=True))
    assert fake.sent("opkiln-replica") == [None, A, A, B]


def test_a_client_keeps_its_tensors_beside_one_that_it_was_given(start_fake, open_client, wait):
    fake = start_fake(keeping_on(A))
    given, client = wait(open_client(fake).upload(1)), open_client(fake)
    wait(client.run("Neg", given))
    wait(client.upload(1))
    assert fake.sent("opkiln-replica") == [None, A, A]


def test_first_uploads_that_race_to_two_replicas_end_on_one(start_fake, open_client, wait):
    both_sent, first_returned = threading.Barrier(2), threading.Event()

    def answer(request):
        if first_returned.is_set():
            return [handle_on(A)]
        both_sent.wait(PATIENCE_SECONDS)
        if request.header.inputs[0].dtype == "int8":
            return [handle_on(A)]
        first_returned.wait(PATIENCE_SECONDS)
        return [handle_on(B)]

    fake = start_fake(answer)
    client = open_client(fake)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(lambda: wait(client.upload(X)))
        first = wait(client.upload(np.int8(1)))
        first_returned.set()
    assert first.id == second.result().id == f"{A}.random"
    # The stray tensor is released, and uploaded again.
    assert fake.sent("opkiln-replica") == [None, None, B, A]
    assert fake.sent("opkiln-route")[2:] == [None, "Identity:float32"]


@pytest.mark.parametrize(("reached", "streams"), [(A, 1), (B, 3)])
def test_a_stream_is_kept_only_if_it_reached_the_replica_that_it_named(
    start_fake, open_client, wait, reached, streams
):
    fake = start_fake(keeping_on(A), replica=reached)
    client = open_client(fake)
    handle = wait(client.upload(1))
    for _ in range(3):
        wait(client.run("Neg", handle))
    assert fake.sent("opkiln-route").count("Neg:int8") == streams
