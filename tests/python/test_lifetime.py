"""A client leaves nothing behind: no thread, no tensor, no process that cannot exit."""

import gc
import subprocess
import sys
import threading
import weakref

import pytest

import opkiln
from opkiln._owner import opening
from tests.e2e.support.samples import ramp
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until
from tests.e2e.support.wire import MIB
from tests.python.fake_server import seven, silence


def run_script(script, address):
    return subprocess.run(
        [sys.executable, "-c", script, address],
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        check=False,
    )


@pytest.mark.parametrize("shared_memory", [True, False], ids=["shared", "grpc"])
@pytest.mark.parametrize("closed", [True, False], ids=["closed", "dropped"])
def test_the_threads_of_a_client_end_with_it(server, closed, shared_memory):
    before = set(threading.enumerate())
    client = opkiln.connect(server.address, shared_memory=shared_memory)
    assert client.run("Neg", 1) == -1
    if closed:
        client.close()
    else:
        del client
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_dropped_client_ends_while_another_thread_opens_a_channel(server):
    clients = [opkiln.connect(server.address, shared_memory=False)]
    assert clients[0].run("Neg", 1) == -1
    dropper = threading.Thread(target=clients.clear, daemon=True)
    with opening:
        dropper.start()
        wait_until(lambda: not dropper.is_alive())


def test_a_client_keeps_no_more_threads_than_idle_streams(start_fake, connect):
    def client_threads():
        return {each for each in threading.enumerate() if "ThreadPoolExecutor" not in each.name}

    address = start_fake(seven)
    before = client_threads()
    client = connect(address)
    for route in range(100):
        client.run(f"Op{route}", 1)
    assert len(client_threads() - before) >= 64
    # Besides the streams' own, one serves the channel and one retires old streams.
    wait_until(lambda: len(client_threads() - before) <= 64 + 2)
    client.close()
    wait_until(lambda: not client_threads() - before)


@pytest.mark.parametrize("transport", ["shared", "grpc"])
@pytest.mark.parametrize("size", [64, 4 * MIB])
def test_an_idle_client_holds_no_array_even_without_the_garbage_collector(client, wait, size):
    gc.disable()
    try:
        x = ramp(size)
        arrays = [weakref.ref(x), weakref.ref(wait(client.run("Neg", x, timeout=600)))]
        del x
        wait_until(lambda: all(array() is None for array in arrays))
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "script",
    [
        "kiln = opkiln.connect(sys.argv[1])\nprint(kiln.run('Neg', 1, timeout=600))",
        (
            "async def main():\n"
            "    print(await opkiln.aio.connect(sys.argv[1]).run('Neg', 1))\n"
            "asyncio.run(main())"
        ),
    ],
    ids=["blocking", "asyncio"],
)
@pytest.mark.parametrize("options", ["", ", shared_memory=False"], ids=["shared", "grpc"])
def test_a_program_that_never_closes_its_client_exits_quietly(server, script, options):
    script = script.replace("argv[1]", f"argv[1]{options}")
    done = run_script(f"import asyncio, opkiln, sys\n{script}", server.address)
    assert (done.returncode, done.stdout, done.stderr) == (0, "-1\n", "")


def test_ctrl_c_interrupts_a_blocking_call(start_fake):
    script = """
import opkiln, signal, sys
signal.signal(signal.SIGALRM, signal.default_int_handler)
kiln = opkiln.connect(sys.argv[1])
try:
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    kiln.run("Neg", 1)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run_script(script, start_fake(silence).address).stdout == "interrupted\n"
