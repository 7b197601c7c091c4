"""What only the asyncio client does."""

import asyncio
import threading
import time

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.samples import ramp, sample
from tests.e2e.support.server import wait_until
from tests.e2e.support.wire import MIB
from tests.python.fake_server import seven, silence


def test_many_tasks_share_one_client(server, on_loop):
    inputs = [sample("int32", 300_000 if seed % 10 == 0 else 5, seed) for seed in range(200)]

    async def main():
        async with opkiln.aio.connect(server.address) as kiln:
            return await asyncio.gather(*(kiln.run("Neg", x) for x in inputs))

    for x, y in zip(inputs, on_loop(main()), strict=True):
        assert_same(y, -x)


def test_leaving_a_block_frees_a_handle_or_closes_a_client(server, on_loop):
    async def main():
        async with await opkiln.aio.connect(server.address) as kiln:
            async with await kiln.upload([1, 2]) as handle:
                assert (await handle.numpy()).tolist() == [1, 2]
            with fails("NOT_FOUND"):
                await handle.numpy()
        with fails("CANCELLED", "closed"):
            await kiln.status()

    on_loop(main())


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda kiln: kiln.run("Hang", 1), id="small"),
        pytest.param(lambda kiln: kiln.run("Hang", ramp(8 * MIB)), id="large"),
        pytest.param(lambda kiln: kiln.status(), id="unary"),
    ],
)
def test_cancelling_a_task_cancels_its_call_and_no_other(start_fake, on_loop, call):
    fake = start_fake(lambda request: [] if request.header.op == "Hang" else seven(request))

    async def main():
        async with opkiln.aio.connect(fake.address) as kiln:
            task = asyncio.create_task(call(kiln))
            await asyncio.to_thread(wait_until, lambda: fake.metadata)
            assert await kiln.run("Neg", 1) == 7

            task.cancel()

            with pytest.raises(asyncio.CancelledError):
                await task
            await asyncio.to_thread(wait_until, lambda: fake.ended_rpcs)
            assert await kiln.run("Neg", 1) == 7
            assert (len(fake.metadata), len(fake.ended_rpcs)) == (2, 1)

    on_loop(main())


def test_a_stream_whose_last_write_was_cancelled_is_not_used_again(start_fake, on_loop):
    test_ended = threading.Event()

    def refuse_and_stop_reading(request):
        if request.header.soc == "refusing":
            time.sleep(0.1)  # Meanwhile the client's write blocks.
            yield {"error": {"code": 4}}
            test_ended.wait()
        yield from seven(request)

    fake = start_fake(refuse_and_stop_reading)

    async def main():
        async with opkiln.aio.connect(fake.address) as kiln:
            with fails("DEADLINE_EXCEEDED"):
                await kiln.run("Neg", ramp(64 * MIB), soc="refusing", timeout=0.5)
            return await kiln.run("Neg", ramp(4))

    try:
        assert on_loop(main()) == 7
    finally:
        test_ended.set()


@pytest.mark.parametrize("turns", range(1, 5))
@pytest.mark.parametrize("x", [1, ramp(MIB)], ids=["small", "large"])
def test_close_ends_a_call_whose_stream_is_still_opening(start_fake, on_loop, x, turns):
    fake = start_fake(silence)

    async def main():
        kiln = opkiln.aio.connect(fake.address)
        call = asyncio.create_task(kiln.run("Neg", x))
        for _ in range(turns):
            await asyncio.sleep(0)
        await kiln.close()
        with fails("CANCELLED", "the client is closed"):
            await call

    on_loop(main())


@pytest.mark.parametrize("turns", range(4))
def test_a_crash_during_an_upload_is_unavailable(start_server, on_loop, turns):
    server = start_server("--device-memory", "2GiB")

    async def main():
        async with opkiln.aio.connect(server.address, retry_seconds=0, shared_memory=False) as kiln:
            await kiln.compile("ReduceMax", f"int8[{1024 * MIB}]")
            call = asyncio.create_task(kiln.run("ReduceMax", np.zeros(1024 * MIB, np.int8)))
            # The upload moves only between these looks, so it cannot end first.
            while not server.metrics().total("opkiln_device_busy_seconds_total"):  # noqa: ASYNC110
                await asyncio.sleep(0)
            for _ in range(turns):
                await asyncio.sleep(0)
            server.kill()
            with fails("UNAVAILABLE"):
                await call

    on_loop(main())
