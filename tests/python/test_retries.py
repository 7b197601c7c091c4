"""Which calls are sent again, and for how long."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import opkiln
from opkiln import _retries
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.samples import ramp
from tests.e2e.support.server import wait_until
from tests.e2e.support.wire import MIB
from tests.python.fake_server import handle_on, seven

# With this, a test that retries when it should not hangs, however fast the host is.
FOR_EVER = {"retry_seconds": math.inf}

DRAINING = [{"error": {"code": 14, "message": "draining", "retry_after_ms": 1}}]
FAILURES = {
    "the server drains": DRAINING,
    "the stream ends": [None],
    "the stream ends within the result": [{"outputs": [{"dtype": "int8"}]}, None],
}


@pytest.fixture
def failures(monkeypatch):
    """The errors of all attempts so far."""
    seen, decide = [], _retries.Attempts.pause_after
    monkeypatch.setattr(
        _retries.Attempts, "pause_after", lambda self, e: seen.append(e) or decide(self, e)
    )
    return seen


@pytest.mark.parametrize("failure", FAILURES)
def test_a_call_outlives_one_loss_and_any_number_of_drains(start_fake, open_client, wait, failure):
    script = [DRAINING, FAILURES[failure], DRAINING]
    fake = start_fake(lambda request: script.pop() if script else seven(request))
    assert wait(open_client(fake, **FOR_EVER).run("Neg", 1)) == 7
    assert len(fake.requests) == 4


def test_a_stream_that_a_draining_server_ends_is_no_loss(start_fake, open_client, wait):
    script = 3 * [[(grpc.StatusCode.UNAVAILABLE, "this server is stopping; retry on another")]]
    fake = start_fake(lambda request: script.pop() if script else seven(request))
    assert wait(open_client(fake, **FOR_EVER).run("Neg", 1)) == 7
    assert len(fake.requests) == 4


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_call_that_may_stop_servers_reaches_no_fourth_one(start_fake, open_client, wait, is_warm):
    fake = start_fake(lambda request: [None] if request.header.soc else seven(request))
    client = open_client(fake, **FOR_EVER)
    if is_warm:
        wait(client.run("Neg", 1))
    with fails("UNAVAILABLE", "three servers went away"):
        wait(client.run("Neg", 1, soc="deadly"))
    assert len(fake.requests) == is_warm + 3


@pytest.mark.parametrize("failure", FAILURES)
def test_a_call_that_uses_or_makes_a_handle_is_not_repeated(start_fake, open_client, wait, failure):
    fake = start_fake(lambda r: FAILURES[failure] if r.header.op != "Identity" else [handle_on(0)])
    client = open_client(fake, **FOR_EVER)
    handle = wait(client.upload(1))
    with fails("UNAVAILABLE"):
        wait(client.run("Neg", handle))
    with fails("UNAVAILABLE"):
        wait(client.run("Neg", 1, keep=True))
    assert len(fake.requests) == 3


@pytest.mark.parametrize("code", [1, 3, 4, 5, 8, 13])
def test_no_other_error_is_retried(start_fake, open_client, wait, code):
    fake = start_fake(lambda _: [{"error": {"code": code, "retry_after_ms": 1}}])
    with pytest.raises(opkiln.Error):
        wait(open_client(fake, **FOR_EVER).run("Neg", 1))
    assert len(fake.requests) == 1


def test_retries_can_be_turned_off(start_fake, open_client, wait):
    fake = start_fake(lambda _: DRAINING)
    with fails("UNAVAILABLE", "draining"):
        wait(open_client(fake, retry_seconds=0).run("Neg", 1))
    assert len(fake.requests) == 1


def test_retries_back_off_and_end_with_their_time_or_the_calls(start_fake, open_client, wait):
    fake = start_fake(lambda _: DRAINING)
    started = time.monotonic()
    with fails("UNAVAILABLE", "draining"):
        wait(open_client(fake, retry_seconds=0.5).run("Neg", 1))
    assert time.monotonic() - started > 0.25
    assert len(fake.requests) <= 7
    with pytest.raises(opkiln.Error, match=r"draining|no result within 0\.2 s"):
        wait(open_client(fake, **FOR_EVER).run("Neg", 1, timeout=0.2))


def test_close_ends_the_retries(start_fake, open_client, wait):
    fake = start_fake(lambda _: DRAINING)
    client = open_client(fake, **FOR_EVER)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(lambda: wait(client.run("Neg", 1)))
        wait_until(lambda: len(fake.requests) > 1)
        wait(client.close())
        with fails("CANCELLED", "closed"):
            call.result()


def test_a_server_that_was_never_reached_is_not_waited_for(
    start_server, open_client, wait, tmp_path
):
    gone = start_server("--listen", f"unix:{tmp_path}/s")
    gone.stop()
    client = open_client(gone, **FOR_EVER)
    for call in 2 * [lambda: client.run("Neg", 1), lambda: client.run("Neg", ramp(MIB))]:
        with fails("UNAVAILABLE", "failed to connect"):
            wait(call())
    with fails("UNAVAILABLE", "failed to connect"):
        wait(client.status())


def test_calls_wait_for_their_server_to_come_back(start_server, open_client, wait, failures):
    old, x = start_server(), ramp(4 * MIB)
    client = open_client(old, **FOR_EVER)
    wait(client.status())
    old.kill()
    with ThreadPoolExecutor() as pool:
        result = pool.submit(lambda: wait(client.run("Neg", x)))
        compiled = pool.submit(lambda: wait(client.compile("Abs", x)))
        wait_until(lambda: len(failures) >= 4)
        start_server("--listen", old.address)
    assert_same(result.result(), -x)
    assert compiled.result().outputs[0].shape == [x.size]
