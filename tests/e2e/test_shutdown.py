"""A signal drains the server: open calls finish, new ones are refused, and it exits with 0."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.e2e.support.asserts import assert_error, assert_same, fails
from tests.e2e.support.samples import ramp
from tests.e2e.support.server import PATIENCE_SECONDS
from tests.e2e.support.wire import MIB, header, inline, outer_sum

X = ramp(2 * MIB)


@pytest.fixture
def server(start_server):
    """It would outlast any test, were it to wait for its drain's timeout."""
    return start_server("--drain-timeout", "3600s", "--stall-timeout", "3600s")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_ends_idle_streams_at_once(server, stream, number):
    stream.assert_usable()
    server.process.send_signal(number)
    assert_error(stream.read_to_end(), "UNAVAILABLE", "stopping")
    server.wait_for_clean_exit()


def test_an_open_call_finishes_while_new_ones_are_refused(server, wire, stream):
    idle = wire.stream()
    idle.assert_usable()
    stream.open(1, "Neg", X)
    stream.sync()

    server.process.terminate()
    assert_error(idle.read_to_end(), "UNAVAILABLE")

    with fails("UNAVAILABLE", "stopping"):
        wire.execute("Neg", inline(X[:4]))
    stream.send(2, header=header("Neg", inline(X[:4])))
    assert_error(stream.finish(2).error, "UNAVAILABLE", "stopping")
    assert server.metrics().total("opkiln_rejections_total", reason="draining") == 2

    stream.send_contents(1, X)
    assert_same(stream.finish(1).array(), -X)
    assert_error(stream.read_to_end(), "UNAVAILABLE")
    server.wait_for_clean_exit()


def test_health_says_not_serving_during_the_drain(server, wire, stream):
    health = HealthStub(wire.channel)
    watch = health.Watch(HealthCheckRequest(), timeout=PATIENCE_SECONDS)
    assert next(watch).status == HealthCheckResponse.SERVING
    stream.open(1, "Neg", X)
    stream.sync()

    server.process.terminate()

    assert next(watch).status == HealthCheckResponse.NOT_SERVING
    assert health.Check(HealthCheckRequest()).status == HealthCheckResponse.NOT_SERVING
    stream.rpc.cancel()
    server.wait_for_clean_exit()


def test_a_result_that_is_on_its_way_arrives_whole(server, stream):
    call, result = outer_sum(32 * MIB)
    stream.send(1, header=call)
    stream.read()
    server.process.terminate()
    assert_same(stream.finish(1).array(), result)
    server.wait_for_clean_exit()


def test_calls_that_outlast_the_drain_timeout_are_cut_off(start_server, open_wire):
    server = start_server("--drain-timeout", "100ms", "--stall-timeout", "3600s")
    stream = open_wire(server).stream()
    stream.open(1, "Neg", X)
    stream.send(2, header=outer_sum(32 * MIB)[0])
    stream.read()

    server.stop()

    assert_error(stream.read_to_end(), "UNAVAILABLE")
    assert not any(reply.stats for reply in stream.replies.values())


def fail_calls(kiln, count):
    for _ in range(count):
        with fails("NOT_FOUND"):
            kiln.run("Nothing" * 10)


def test_a_log_reader_that_has_stalled_does_not_keep_it_alive(start_server, connect, cleanup):
    server = start_server(stderr=subprocess.PIPE)
    cleanup(server.process.stderr)
    fail_calls(connect(server), 600)
    server.stop()


def test_a_full_log_pipe_that_does_not_block_loses_no_line(start_server, connect):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    server = start_server(stderr=writer)
    os.close(writer)
    fail_calls(connect(server), 600)
    with os.fdopen(reader) as log:
        for _ in range(600):
            next(line for line in log if "request_failed" in line)
        server.stop()


def test_a_signal_cuts_the_warm_up_short(binary, tmp_path):
    warmup = tmp_path / "warmup"
    warmup.write_text("Exp float32[8]\n")
    flags = [
        "--listen",
        "127.0.0.1:0",
        "--metrics",
        "off",
        "--cache-dir",
        "off",
        "--warmup",
        warmup,
    ]
    # The signal waits, blocked, from before the server starts.
    signalled = ["env", "--block-signal=TERM", "bash", "-c", 'kill -TERM $$; exec "$@"', "bash"]
    run = subprocess.run(
        [*signalled, binary, "serve", *flags],
        capture_output=True,
        timeout=PATIENCE_SECONDS,
        check=True,
    )
    assert run.stdout == b""


def test_it_raises_its_limit_on_open_files(start_server):
    server = start_server(wrapper=["prlimit", "--nofile=100:2000"])
    limits = Path(f"/proc/{server.process.pid}/limits").read_text().splitlines()
    assert next(line for line in limits if "open files" in line).split()[3:5] == ["2000", "2000"]
