"""A client belongs to the process and the event loop that use it first, and to no HTTP proxy."""

import asyncio
import socket

import pytest

import opkiln
from tests.cli.command import Command
from tests.e2e.support.asserts import fails
from tests.python.test_lifetime import run_script

# The child leaves as a program does, through its finalizers. The parent retries nothing.
FORK = """
import asyncio, os, signal, sys, opkiln

def attempt(action):
    try:
        print(action(), flush=True)
    except opkiln.Error as error:
        print(error, flush=True)

def in_child(*actions):
    if not (child := os.fork()):
        signal.alarm(30)
        for action in actions:
            attempt(action)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

kiln = opkiln.connect(sys.argv[1], retry_seconds=0)
"""


def lines_of(script, server, *, shared_memory=False):
    """By default over gRPC, whose open streams are what fork endangers most."""
    connect = "connect(sys.argv[1]"
    script = (FORK + script).replace(connect, f"{connect}, {shared_memory=}")
    done = run_script(script, server.address)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


both_transports = pytest.mark.parametrize("shared", [True, False], ids=["shared", "grpc"])


@both_transports
def test_a_child_is_refused_its_parents_client_and_leaves_it_working(server, shared):
    script = """
handle = kiln.upload([1, 2])
in_child(lambda: kiln.run("Neg", 1), kiln.status, handle.numpy, handle.free, kiln.close)
print(kiln.run("Neg", handle, keep=True).numpy(), kiln.upload(3).numpy())
"""
    *refusals, closed, parent = lines_of(script, server, shared_memory=shared)
    assert [("FAILED_PRECONDITION" in line, "fork" in line) for line in refusals] == [(1, 1)] * 4
    assert (closed, parent) == ("None", "[-1 -2] 3")


def test_a_client_that_was_not_used_before_fork_works_in_both(server):
    script = 'in_child(lambda: kiln.run("Neg", 1))\nprint(kiln.run("Neg", 2))'
    assert lines_of(script, server) == ["-1", "-2"]


def test_a_childs_own_client_works_beside_its_parents_idle_one(server):
    script = """
kiln.run("Neg", 1)
in_child(lambda: opkiln.connect(sys.argv[1]).run("Neg", 2))
print(kiln.run("Neg", 3))
"""
    assert lines_of(script, server) == ["-2", "-3"]


def test_a_child_may_connect_once_its_parent_has_closed(server):
    script = """
kiln.run("Neg", 1)
kiln.close()
in_child(lambda: opkiln.connect(sys.argv[1]).run("Neg", 2))
"""
    assert lines_of(script, server) == ["-2"]


@both_transports
def test_a_child_is_refused_its_parents_asyncio_client(server, shared):
    script = """
kiln, loop = opkiln.aio.connect(sys.argv[1], retry_seconds=0), asyncio.new_event_loop()
loop.run_until_complete(kiln.run("Neg", 1))
in_child(lambda: asyncio.run(kiln.run("Neg", 2)))
print(loop.run_until_complete(kiln.run("Neg", 3)))
"""
    child, parent = lines_of(script, server, shared_memory=shared)
    assert ("fork" in child, parent) == (True, "-3")


OWN_ASYNCIO_CLIENT = """
async def negate(client, x):
    async with client:
        return await client.run("Neg", x)

def with_own_client():
    return asyncio.run(negate(opkiln.aio.connect(sys.argv[1]), 2))

kiln = opkiln.aio.connect(sys.argv[1])
"""


def test_a_child_has_its_own_asyncio_client_once_its_parent_has_closed(server):
    script = "asyncio.run(negate(kiln, 1))\nfor _ in range(4): in_child(with_own_client)"
    assert lines_of(OWN_ASYNCIO_CLIENT + script, server) == ["-2"] * 4


def test_a_child_is_refused_an_asyncio_client_beside_its_parents(server):
    script = """
loop = asyncio.new_event_loop()
loop.run_until_complete(kiln.run("Neg", 1))
in_child(with_own_client)
print(loop.run_until_complete(kiln.run("Neg", 3)))
"""
    child, parent = lines_of(OWN_ASYNCIO_CLIENT + script, server)
    assert ("FAILED_PRECONDITION" in child, "spawn" in child, parent) == (True, True, "-3")


@both_transports
def test_a_child_that_was_forked_amid_calls_connects_or_is_refused(server, shared):
    script = """
import threading
kiln.run("Neg", 1)
over = threading.Event()
def call_on():
    while not over.wait(0.0005):
        assert kiln.run("Neg", 1) == -1
caller = threading.Thread(target=call_on)
caller.start()
for _ in range(12):
    in_child(lambda: opkiln.connect(sys.argv[1]).run("Neg", 2))
print(caller.is_alive())
over.set()
"""
    *children, parent = lines_of(script, server, shared_memory=shared)
    assert [line == "-2" or "spawn" in line for line in children] == [True] * 12
    assert parent == "True"


def test_after_fork_each_process_has_its_own_copy_of_the_shared_arrays(server):
    script = """
x = kiln.empty(1 << 20, "int32")
x[...] = 1
y = kiln.run("Neg", x)
pipe = os.pipe()
if not (child := os.fork()):
    signal.alarm(30)
    os.read(pipe[0], 1)
    print(x.sum() >> 20, y.sum() >> 20, flush=True)
    x[...] = 50
    own = opkiln.connect(sys.argv[1])
    print(own.run("Add", x, y).sum() >> 20, own.shares_memory, flush=True)
    sys.exit()
x[...] = 2
del y
y = kiln.run("Neg", x)
os.write(pipe[1], b"!")
assert os.waitpid(child, 0)[1] == 0
print(kiln.run("Add", x, x).sum() >> 20, y.sum() >> 20, kiln.shares_memory)
"""
    assert lines_of(script, server, shared_memory=True) == ["1 -1", "49 True", "4 -2 True"]


def test_children_that_start_together_share_one_copy_and_see_later_changes(server):
    script = """
from pathlib import Path
def own_mib():
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) >> 10 for line in lines if line.startswith("Private_Dirty"))
x = kiln.empty(32 << 20, "int32")
for value in 1, 1, 2:
    x[...] = value
    if not (child := os.fork()):
        print(x.sum() >> 25, own_mib() < 64, flush=True)
        os._exit(0)
    os.waitpid(child, 0)
"""
    assert lines_of(script, server, shared_memory=True) == ["1 True", "1 True", "2 True"]


def test_a_child_does_not_keep_its_parents_memory_at_the_server(start_server):
    script = """
import time
from pathlib import Path
def is_mapped():
    return "memfd:opkiln" in Path(f"/proc/{SERVER}/maps").read_text()
y = kiln.run("Neg", kiln.empty(1 << 20, "int32"))
print(is_mapped(), flush=True)
if os.fork():
    os._exit(0)
signal.alarm(30)
while is_mapped():
    time.sleep(0.01)
print("gone")
"""
    server = start_server()
    script = f"SERVER = {server.process.pid}{script}"
    assert lines_of(script, server, shared_memory=True) == ["True", "gone"]


def test_an_asyncio_client_refuses_another_loop_and_goes_on_in_its_own(server, on_loop):
    kiln = opkiln.aio.connect(server.address)
    handle = on_loop(kiln.upload(1))
    for call in lambda: kiln.run("Neg", 1), kiln.status, handle.free, kiln.close:
        with fails("FAILED_PRECONDITION", "another event loop"):
            asyncio.run(call())
    assert on_loop(kiln.run("Neg", handle)) == -1
    on_loop(kiln.close())


@pytest.fixture
def dead_http_proxy(monkeypatch):
    """Names one in the environment, at a port that refuses every connection."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        for name in "grpc_proxy", "https_proxy", "http_proxy":
            monkeypatch.setenv(name, f"http://127.0.0.1:{reserved.getsockname()[1]}")
        for name in "no_grpc_proxy", "no_proxy":
            monkeypatch.delenv(name, raising=False)
        yield


@pytest.mark.usefixtures("dead_http_proxy")
@pytest.mark.parametrize(
    "host", ["127.0.0.1", "LocalHost", "dns:///localhost", "ipv4:127.0.0.1", "[::ffff:127.0.0.1]"]
)
def test_every_client_reaches_loopback_past_an_http_proxy(server, binary, tmp_path, host):
    target = f"{host}:{server.address.rpartition(':')[2]}"

    async def main():
        async with opkiln.aio.connect(target) as kiln:
            return await kiln.run("Neg", 1)

    with opkiln.connect(target) as kiln:
        assert kiln.run("Neg", 1) == asyncio.run(main()) == -1
    assert Command(binary, tmp_path).output("run", "Neg", 1, "--target", target) == "-1\n"


def test_only_addresses_of_this_host_pass_an_http_proxy():
    here = ["localhost", "127.9.9.9:1", "[::1]:1", "::1", "0.0.0.0:1", "ipv6:[::1]:1,[::1]:2"]
    away = ["localhost.example:1", "127.0.0.1.example:1", "192.0.2.1:1", "dns://127.0.0.1/kiln:1"]
    assert [each for each in here + away if opkiln._targets.is_this_host(each)] == here
