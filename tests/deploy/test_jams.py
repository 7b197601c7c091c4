"""Traffic that would fill the proxy in both directions at once, and stop it for good.

clients/cpp/backlog.h says how that comes about. Casting bytes to int64 makes results that outrun
their inputs. No call here has a timeout, and the replica has its default, narrow windows.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import opkiln
from tests.cli.command import Command
from tests.deploy.support.fleet import Fleet
from tests.e2e.support.server import PATIENCE_SECONDS
from tests.e2e.support.wire import MIB, Stream
from tests.load.harness import Load

X = np.ones(24 * MIB, np.int8)


@pytest.fixture
def fleet(binary):
    with Fleet(binary) as started:
        started.add_replica()
        yield started


@pytest.fixture
def load(binary, tmp_path, cleanup):
    return Load(binary, tmp_path, cleanup)


def test_blocking_calls_share_a_connection(proxy, connect):
    kiln, pool = connect(proxy), ThreadPoolExecutor()
    calls = [pool.submit(kiln.run, "Cast", X, to="int64") for _ in range(2)]
    pool.shutdown(wait=False)
    assert [call.result(PATIENCE_SECONDS).sum() for call in calls] == [X.size] * 2


def test_asyncio_calls_share_a_connection(proxy):
    async def main():
        async with asyncio.timeout(PATIENCE_SECONDS), opkiln.aio.connect(proxy.address) as kiln:
            return await asyncio.gather(*(kiln.run("Cast", X, to="int64") for _ in range(2)))

    assert [y.sum() for y in asyncio.run(main())] == [X.size] * 2


def test_the_command_line_runs_a_call(binary, proxy, tmp_path):
    np.save(tmp_path / "x.npy", X)
    command = Command(binary, tmp_path, f"--target={proxy.address}")
    assert f"int64[{X.size}]" in command.output("run", "Cast", "x.npy", "--attr=to=int64")


def test_a_client_with_a_narrow_window_may_send_whole_calls_before_it_reads(proxy, cleanup):
    channel = cleanup(grpc.insecure_channel(proxy.address, [("grpc.http2.bdp_probe", 0)]))
    streams, x = [Stream(channel), Stream(channel)], np.arange(12 * MIB, dtype=np.int32)
    for stream in streams:
        stream.send_call(1, "Neg", x)
        stream.flush()
        stream.half_close()
    for stream in reversed(streams):
        assert np.array_equal(stream.finish(1).array(), -x)


@pytest.mark.parametrize(
    ("size", "calls", "streams"),
    [(24 * MIB, 2, 1), (2 * MIB, 16, 1), (2 * MIB, 16, 4), (30_000, 1000, 1)],
)
def test_pipelined_calls_all_end(load, proxy, size, calls, streams):
    flags = ["--concurrency", calls, "--streams", streams, "--duration", "200ms"]
    report = load.report(proxy, "Cast", f"int8[{size}]", "--attr=to=int64", *flags)
    assert report["requests"] >= calls


def test_calls_that_announce_themselves_and_time_out_leave_the_stream_moving(load, proxy):
    call = ["Cast", f"int8[{4 * MIB}]", "--attr=to=int64"]
    hasty = ["--rate", 200, "--duration", "300ms", "--timeout", "5s"]
    report = load.report(proxy, *call, *hasty, status=None)
    assert report["errors_by_code"].keys() <= {"DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED"}
    assert report["requests"] - report["errors"] > 1


def test_a_client_may_have_more_streams_than_a_connection_carries(load, proxy):
    flags = ["--concurrency", 270, "--streams", 270, "--duration", "100ms"]
    assert load.report(proxy, "Neg", "int8[1]", *flags)["requests"] >= 270
