"""Both clients on their server's host: what is copied, and how long memory lasts."""

import asyncio
import gc
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import opkiln
from opkiln._shared import regions, session, staging, system
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.process import descriptors, mappings
from tests.e2e.support.samples import ramp
from tests.e2e.support.server import wait_until
from tests.e2e.support.wire import KIB, MIB
from tests.python.fake_server import seven
from tests.python.test_lifetime import run_script

THIS_PROCESS = SimpleNamespace(pid="self")


def files_of(process):
    """The range of addresses of each memory file that it has mapped, by inode."""
    lines = (line.split() for line in mappings(process) if "memfd:opkiln" in line)
    return {line[4]: range(*(int(end, 16) for end in line[0].split("-"))) for line in lines}


def file_of(array):
    found = (inode for inode, at in files_of(THIS_PROCESS).items() if array.ctypes.data in at)
    return next(found, None)


def shared(client, values):
    array = client.empty(values.shape, values.dtype)
    array[...] = values
    return array


def queued(server):
    return server.metrics().total("opkiln_device_queue_depth")


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: ") T " in Path(f"/proc/{server.process.pid}/stat").read_text())
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


# Choosing the transport.


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:{}/s"])
def test_a_client_on_its_servers_host_shares_memory_by_itself(
    start_server, open_client, wait, tmp_path, listen
):
    server, x = start_server("--listen", listen.format(tmp_path)), ramp(MIB)
    client = open_client(server)
    y = wait(client.run("Neg", x))
    assert_same(y, -x)
    assert client.shares_memory
    assert file_of(y) in files_of(server.process)


def test_shared_memory_can_be_turned_off(start_server, open_client, wait):
    server = start_server()
    client = open_client(server, shared_memory=False)
    x = shared(client, ramp(MIB))
    y = wait(client.run("Neg", x))
    assert_same(y, -x)
    assert (client.shares_memory, file_of(x), file_of(y)) == (False, None, None)
    assert not files_of(server.process)


def test_a_server_without_shared_memory_gets_every_array_over_grpc(start_fake, open_client, wait):
    fake = start_fake(seven)
    client = open_client(fake)
    x = shared(client, ramp(64 * KIB))
    assert wait(client.run("Neg", x)) == 7
    assert fake.requests[0].chunks[0].data == x.tobytes()
    assert (client.shares_memory, file_of(client.empty(MIB))) == (False, None)


@pytest.mark.parametrize("limit", ["regions", "streams", "memory"])
def test_calls_go_on_past_each_limit(client, wait, monkeypatch, limit):
    def no_memory(size):
        raise OSError(f"no {size} bytes")

    assert wait(client.run("Neg", 1)) == -1
    if limit == "regions":
        monkeypatch.setattr(regions, "MOST_REGIONS", 3)
    elif limit == "streams":
        monkeypatch.setattr(session, "MOST_STREAMS", 0)
        client._core.shared.session.close_idle_streams()
    else:
        monkeypatch.setattr(system, "map_new_file", no_memory)
    x = ramp(MIB)
    results = [wait(client.run("Add", x, shared(client, x * i))) for i in range(6)]
    assert file_of(results[-1]) is None
    for i, y in enumerate(results):
        assert_same(y, x + x * i)


# What is copied.


@pytest.mark.parametrize("shape", [(), 0, 5, (3, 0), [300, 100], np.int64(100_000)])
@pytest.mark.parametrize("dtype", [bool, "f2", "i8", ml_dtypes.bfloat16, np.dtype("uint64")])
def test_empty_gives_an_ordinary_array(kiln, shape, dtype):
    x, like = kiln.empty(shape, dtype), np.ones(shape, dtype)
    assert (type(x), x.shape, x.dtype, x.strides) == (
        np.ndarray,
        like.shape,
        like.dtype,
        like.strides,
    )
    x[...] = 1
    assert_same(pickle.loads(pickle.dumps(x)), like)
    assert_same(kiln.run("Identity", x), like)


def test_empty_names_a_bad_argument(kiln):
    for shape, dtype, word in (-1, "int8", "negative"), (1.5, "int8", "shape"), (1, "c8", "dtype"):
        with fails("INVALID_ARGUMENT", "empty", word):
            kiln.empty(shape, dtype)


VIEWS = [
    lambda x: x,
    lambda x: x[7:],
    lambda x: x.T,
    lambda x: x[::-1, ::-1],
    lambda x: x[::2, 1::3],
    lambda x: x[:, None, 3:-3],
    lambda x: x.reshape(4, 64, 16, 16).transpose(2, 0, 3, 1),
    lambda x: np.broadcast_to(x[5], (100, 256)),
    lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 100),
    lambda x: x.view(np.int16),
]


@pytest.mark.parametrize("source", ["empty", "result", "ordinary"])
def test_only_an_ordinary_array_is_copied(start_full, open_client, wait, source):
    """A call waits for memory while its input changes. Only a copy keeps the old values."""
    server, holder = start_full()
    client, old = open_client(server), np.arange(65536, dtype=np.int32).reshape(256, 256)
    x = shared(client, old) if source == "empty" else old.copy()
    if source == "result":
        holder.rpc.cancel()
        x = wait(client.run("Abs", old))
        _, holder = start_full(server=server)
    with ThreadPoolExecutor(len(VIEWS)) as pool:
        calls = [pool.submit(lambda v=view: wait(client.run("Neg", v(x)))) for view in VIEWS]
        wait_until(lambda: queued(server) == len(VIEWS))
        x += 3
        holder.rpc.cancel()
    for view, call in zip(VIEWS, calls, strict=True):
        assert_same(call.result(), -view(old if source == "ordinary" else old + 3))


@pytest.mark.parametrize("is_shared", [True, False], ids=["shared", "ordinary"])
def test_any_strides_give_the_right_answer(kiln, is_shared):
    random = np.random.default_rng(0)
    whole = random.integers(-99, 99, (12, 50, 30, 70), np.int32)
    whole = shared(kiln, whole) if is_shared else whole
    for _ in range(12):
        cuts = [slice(*random.integers([0, n - 3], [3, n]).tolist()) for n in whole.shape]
        steps = [slice(None, None, step) for step in random.choice([1, 1, -1, 2], 4).tolist()]
        x = whole[tuple(cuts)][tuple(steps)].transpose(random.permutation(4))
        assert_same(kiln.run("Sub", x, x[:1]), x - x[:1])


def test_a_view_that_the_server_cannot_read_is_copied(kiln):
    block = shared(kiln, np.arange(3 * MIB).astype(np.uint8))
    records = block.view([("flag", "i1"), ("value", "i2")])
    for x in block[1:-3].view(np.int32), block.view(">i4"), records["value"]:
        for _ in range(2):
            assert_same(kiln.run("Neg", x), -x)


def test_the_first_tiles_run_while_an_input_is_copied(client, wait, monkeypatch):
    x, copy_span, waits = ramp(8 * MIB) + 1, staging._copy_span, []
    out = shared(client, np.zeros_like(x))
    wait(client.run("Neg", x, out=out))
    out[...] = 0

    def copy_the_end_last(target, source, start, stop):
        if stop == x.size:
            waits.append(wait_until(lambda: out[0] == -1))
        copy_span(target, source, start, stop)

    monkeypatch.setattr(staging, "_copy_span", copy_the_end_last)
    wait(client.run("Neg", x, out=out))
    assert waits
    assert_same(out, -x)


def test_a_warm_call_is_not_mistaken_for_one_like_it(kiln):
    x = shared(kiln, ramp(256 * KIB))
    for _ in range(2):
        for zero in 0.0, -0.0:
            assert_same(kiln.run("Mul", x, zero), x * zero)
        for shape in (2, 32768), (32768, 2), (65536, 1):
            assert_same(kiln.run("Reshape", x, np.int64(shape)), x.reshape(shape))
        for rows in 1, 20, 30:
            assert_same(
                kiln.run("Expand", x[:999], np.int64([rows, 1])), np.tile(x[:999], (rows, 1))
            )
        for axis in 0, 1:
            table = x.reshape(256, 256)
            assert_same(kiln.run("ReduceMax", table, axes=[axis]), table.max(axis, keepdims=True))
        for dtype in np.int32, np.uint32, np.dtype("int64"), "float64":
            assert_same(kiln.run("Cast", x, to=dtype), x.astype(dtype))
        for least in 0, 30_000, 65_530:
            assert_same(kiln.run("NonZero", x > least), np.array(np.nonzero(x > least)))


# How long memory lasts.


def test_a_view_keeps_its_results_memory_from_later_calls(client, wait):
    x = ramp(MIB)
    view = wait(client.run("Neg", x))[5:].view(np.int32)
    buffer = memoryview(wait(client.run("Add", x, x)))
    files = {file_of(wait(client.run("Abs", x))) for _ in range(6)}
    assert len(files) <= 2
    assert_same(view.view(np.float32), -x[5:])
    assert_same(np.asarray(buffer), x + x)


@pytest.mark.parametrize("ending", ["close", "stop", "kill"])
def test_arrays_outlive_their_client_and_their_server(start_server, open_client, wait, ending):
    server = start_server()
    client = open_client(server)
    x = shared(client, ramp(3 * MIB))
    y = wait(client.run("Neg", x))
    files = {file_of(x), file_of(y)}
    if ending != "close":
        getattr(server, ending)()
    wait(client.close())
    if ending == "close":
        wait_until(lambda: not files_of(server.process))
    assert_same(y, -ramp(3 * MIB))
    y += x
    assert not y.any()
    assert files <= files_of(THIS_PROCESS).keys()
    del x, y
    wait_until(lambda: files.isdisjoint(files_of(THIS_PROCESS)))


def test_arrays_are_valid_to_the_end_of_a_program(server):
    script = """
import atexit, opkiln, sys
atexit.register(lambda: print(y.min(), y.max()))
kiln = opkiln.connect(sys.argv[1])
x = kiln.empty(1 << 20, "int8")
x[...] = 1
y = kiln.run("Neg", x)
"""
    done = run_script(script, server.address)
    assert (done.returncode, done.stdout, done.stderr) == (0, "-1 -1\n", "")


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_client_shares_memory_with_a_restarted_server(start_server, open_client, wait, ending):
    old = start_server()
    client = open_client(old)
    x = shared(client, ramp(MIB))
    y = wait(client.run("Neg", x))
    getattr(old, ending)()
    new = start_server("--listen", old.address)

    assert_same(wait(client.run("Neg", y)), x)
    wait_until(lambda: file_of(wait(client.run("Neg", y))) in files_of(new.process))
    assert_same(wait(client.run("Sub", x, y, out=x)), 2 * ramp(MIB))
    assert_same(y, -ramp(MIB))


def test_another_clients_array_is_an_ordinary_one(client, wait, kiln):
    x, out = shared(kiln, ramp(MIB)), kiln.empty(MIB // 4, "float32")
    wait(client.run("Neg", x, out=out))
    assert_same(out, -x)


def test_no_result_lands_where_a_call_that_timed_out_may_still_write(
    start_server, open_client, wait
):
    server, x = start_server(), ramp(MIB)
    client = open_client(server)
    given = shared(client, x)
    offered = file_of(wait(client.run("Neg", given)))
    with frozen(server), fails("DEADLINE_EXCEEDED"):
        wait(client.run("Neg", given, timeout=0.01))
    gc.collect()
    results = [wait(client.run("Abs", given)) for _ in range(3)]
    assert offered not in map(file_of, results)
    wait_until(lambda: offered not in files_of(server.process) | files_of(THIS_PROCESS))
    for y in results:
        assert_same(y, x)


@pytest.mark.parametrize("part", [slice(None), slice(1024, -1025)])
def test_no_late_write_reaches_the_out_of_a_call_that_got_no_answer(
    start_server, open_client, wait, part
):
    server, x = start_server(), np.arange(MIB + 1, dtype=np.float32)
    client = open_client(server)
    given, whole = shared(client, x[part]), shared(client, x)
    wait(client.run("Neg", given, out=whole[part]))
    done = server.metrics().total("opkiln_requests_total")
    with frozen(server):
        with fails("DEADLINE_EXCEEDED"):
            wait(client.run("Neg", given, out=whole[part], timeout=0.2))
        whole[...] = x
        assert file_of(whole[part]) is None
    wait_until(lambda: server.metrics().total("opkiln_requests_total") > done)
    assert_same(whole, x)
    assert_same(wait(client.run("Add", whole, whole, out=whole)), 2 * x)


def test_empty_notices_that_its_server_has_gone(start_server):
    server = start_server()
    with opkiln.connect(server.address) as kiln:
        assert file_of(kiln.empty(MIB, "f4"))
        server.kill()
        assert not kiln.shares_memory


def test_the_server_has_let_go_of_out_once_a_task_is_cancelled(start_server, on_loop):
    server = start_server()

    async def main():
        async with opkiln.aio.connect(server.address) as kiln:
            x = shared(kiln, np.ones((2048, 2048), np.float32))
            out = shared(kiln, np.zeros_like(x))
            call = asyncio.create_task(kiln.run("MatMul", x, x, out=out))
            while not (out[0, 0] or out[-1, -1] or call.done()):  # noqa: ASYNC110
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call])
            out[...] = 7
            assert server.metrics().total("opkiln_requests_total", op="MatMul") == 1
            assert (out == 7).all()
            await kiln.run("Neg", x, out=out)
            assert (out == -1).all()

    on_loop(main())


def test_close_cancels_a_call_that_waits(start_full, open_client, wait):
    server, _ = start_full()
    client = open_client(server)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(lambda: wait(client.run("Neg", ramp(MIB))))
        wait_until(lambda: queued(server) == 1)
        wait(client.close())
        with fails("CANCELLED", "the client is closed"):
            call.result()
    wait_until(lambda: not queued(server) and not files_of(server.process))


def test_threads_pass_results_to_each_other(client, wait):
    x, made = ramp(256 * KIB), []

    def work(step):
        total, before = made.pop() if len(made) > 8 else (0, x)
        made.append((total + step, wait(client.run("Add", before, np.float32(step)))))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(400)))
    assert sum(total for total, _ in made) == sum(range(400))
    for total, y in made:
        assert_same(y, x + total)


def test_descriptors_and_mappings_do_not_grow(start_server, open_client, wait, monkeypatch):
    def counts():
        return [len(count(each)) for each in processes for count in (descriptors, files_of)]

    def use_a_client():
        client = open_client(server)
        held = [wait(client.run("Neg", ramp(size * KIB))) for size in range(40, 200, 4)]
        with fails("NOT_FOUND"):
            wait(client.run("Nope", held[0]))
        return client, held

    def is_within(limits):
        return all(count <= limit for count, limit in zip(counts(), limits, strict=True))

    monkeypatch.setattr(regions, "IDLE_SECONDS", 0.05)
    server = start_server()
    processes = THIS_PROCESS, server.process
    wait(use_a_client()[0].close())
    gc.collect()
    before = counts()

    client, held = use_a_client()
    assert len(set(map(file_of, held))) == 40
    # A client's sockets, but nothing for each array.
    assert len(descriptors(THIS_PROCESS)) < before[0] + 10
    del held
    gc.collect()
    # The client's one stream is left.
    wait_until(lambda: len(files_of(server.process)) == 1)
    wait(client.close())
    for _ in range(5):
        wait(use_a_client()[0].close())
    gc.collect()
    wait_until(lambda: is_within(before))
