"""Both clients against the real server, on both transports."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.samples import ramp, sample
from tests.e2e.support.server import wait_until
from tests.e2e.support.wire import MIB

pytestmark = pytest.mark.parametrize("transport", ["shared", "grpc"])

small_and_large = pytest.mark.parametrize("x", [ramp(64), ramp(6 * MIB)], ids=["small", "large"])


@small_and_large
def test_run_gives_an_array_that_the_caller_owns(client, wait, x):
    first, second = wait(client.run("Neg", x)), wait(client.run("Add", x, x))
    assert_same(first, -x)
    assert_same(second, x + x)
    assert (type(first), first.flags.c_contiguous) == (np.ndarray, True)
    first[...] = 0
    assert_same(second, x + x)
    assert_same(wait(client.run("Abs", x)), x)
    assert not first.any()


def test_run_gives_a_tuple_for_several_outputs(client, wait):
    outputs = wait(client.run("LayerNormalization", [1.0, 5.0], 1.0, epsilon=0, outputs=3))
    assert isinstance(outputs, tuple)
    assert [y.tolist() for y in outputs] == [[-1, 1], [3], [0.5]]


def test_call_gives_a_list_of_outputs_and_the_stats(client, wait):
    wait(client.compile("Less", "int64[2]", "int64[2]", soc="Ascend910"))
    result = wait(client.call("Less", [1, 3], [2, 2], soc="Ascend910", engine="jit"))
    assert [y.tolist() for y in result.outputs] == [[True, False]]
    assert (result.stats.cache, result.stats.soc) == ("plan", "Ascend910")


def test_a_handle_is_uploaded_used_downloaded_and_freed(client, wait):
    x = sample("bfloat16", (300, 70))
    handle = wait(client.upload(x, soc="Ascend310"))
    result = wait(client.call("Neg", handle, keep=True))
    (kept,) = result.outputs

    assert (kept.shape, kept.dtype, result.stats.soc) == (x.shape, x.dtype, "Ascend310")
    assert_same(wait(kept.numpy()), -x)
    assert handle.id not in repr(handle)
    for each in (handle, kept):
        wait(each.free())
        with fails("NOT_FOUND"):
            wait(each.numpy())


def test_the_server_describes_itself(client, wait):
    assert "== Tile ==" in wait(client.explain("Neg", "int8[77]"))
    assert [op.name for op in wait(client.operators("Neg"))] == ["Neg"]
    assert wait(client.status(plans=True)).plans[0].key.startswith("Neg(int8[77])")
    with fails("NOT_FOUND", "Nge"):
        wait(client.operators("Nge"))


@small_and_large
def test_a_failed_call_raises_the_servers_error_and_the_client_goes_on(client, wait, x):
    for _ in range(3):
        with fails("NOT_FOUND") as caught:
            wait(client.run("Sofmax", x))
        assert_same(wait(client.run("Neg", x)), -x)

    error = pickle.loads(pickle.dumps(caught.value))  # As a process pool would pass it on.
    assert (error.code, error.retry_after) == (grpc.StatusCode.NOT_FOUND, None)
    assert str(error) == 'NOT_FOUND: unknown operator "Sofmax"; did you mean "Softmax"?'


def test_a_refusal_says_when_to_retry(start_full, open_client, wait):
    server, _ = start_full("--queue-depth", 0)
    with fails("RESOURCE_EXHAUSTED", "retry in 50 ms") as caught:
        wait(open_client(server).run("Neg", 1))
    assert caught.value.retry_after == 0.05


def test_a_call_that_times_out_leaves_the_queue(start_full, open_client, wait):
    server, holder = start_full()
    client = open_client(server)
    with fails("DEADLINE_EXCEEDED"):
        wait(client.run("Neg", ramp(3 * MIB), timeout=0.1))
    wait_until(lambda: server.metrics().total("opkiln_device_queue_depth") == 0)
    holder.rpc.cancel()
    assert wait(client.run("Neg", 1, timeout=math.inf)) == -1


def test_many_threads_share_one_client(client, wait):
    def work(seed):
        for length in (5, 50_000, 5, 400_000):
            x = sample("int32", length, seed)
            assert_same(wait(client.run("Neg", x, timeout=600)), -x)
            with fails("NOT_FOUND", f'"Nope{seed}"'):
                wait(client.run(f"Nope{seed}", x))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(32)))


def test_a_closed_client_refuses_calls_and_may_be_closed_again(client, wait):
    handle = wait(client.upload(1))
    wait(client.close())
    wait(client.close())
    for call in (lambda: client.run("Neg", 1), client.status, handle.numpy, handle.free):
        with fails("CANCELLED", "closed"):
            wait(call())


@small_and_large
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_client_outlives_a_restart_of_its_server(start_server, open_client, wait, ending, x):
    old = start_server()
    client = open_client(old)
    handle = wait(client.upload(x))
    getattr(old, ending)()
    start_server("--listen", old.address)

    assert_same(wait(client.run("Neg", x)), -x)
    with fails("NOT_FOUND", "not from this server process"):
        wait(handle.numpy())


def test_calls_are_unavailable_while_no_server_listens(start_server, open_client, wait, tmp_path):
    old = start_server("--listen", f"unix:{tmp_path}/s")
    client = open_client(old, retry_seconds=0)
    assert wait(client.run("Neg", 1)) == -1
    old.stop()
    for call in (lambda: client.run("Neg", 1), lambda: client.run("Neg", ramp(MIB)), client.status):
        with fails("UNAVAILABLE"):
            wait(call())

    def answers():
        try:
            return wait(client.run("Neg", 1)) == -1
        except opkiln.Error:
            return False

    start_server("--listen", old.address)
    wait_until(answers)


def test_a_crash_during_a_call_is_unavailable(start_full, open_client, wait):
    server, _ = start_full()
    client = open_client(server, retry_seconds=0)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(lambda: wait(client.run("Neg", ramp(MIB))))
        wait_until(lambda: server.metrics().total("opkiln_device_queue_depth") == 1)
        server.kill()
        with fails("UNAVAILABLE"):
            call.result()
