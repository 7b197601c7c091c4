"""Fixtures that run one test against the blocking client and against the asyncio one."""

import asyncio
import threading

import pytest

import opkiln
from tests.e2e.support.samples import ramp
from tests.e2e.support.server import PATIENCE_SECONDS
from tests.e2e.support.wire import MIB, Wire
from tests.python.fake_server import FakeServer


@pytest.fixture(scope="session")
def on_loop():
    """`on_loop(coroutine)` runs it to its end on one event loop, from any thread."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield lambda work: asyncio.run_coroutine_threadsafe(work, loop).result(PATIENCE_SECONDS)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()


@pytest.fixture(params=["blocking", "asyncio"])
def flavour(request):
    return request.param


@pytest.fixture
def wait(flavour, on_loop):
    """`wait(client.method(...))` gives the method's result, whichever the client."""
    return on_loop if flavour == "asyncio" else lambda result: result


@pytest.fixture
def transport():
    """A module may give "grpc" in its place."""
    return "shared"


@pytest.fixture
def open_client(flavour, transport, on_loop, wait):
    """`open_client(server)` gives a client that is closed when the test ends."""
    clients = []

    async def connect_on_loop(address, **options):
        return opkiln.aio.connect(address, **options)

    def open_one(server, **options):
        options.setdefault("shared_memory", transport == "shared")
        if flavour == "asyncio":
            clients.append(on_loop(connect_on_loop(server.address, **options)))
        else:
            clients.append(opkiln.connect(server.address, **options))
        return clients[-1]

    yield open_one
    for client in clients:
        wait(client.close())


@pytest.fixture
def client(server, open_client):
    return open_client(server)


@pytest.fixture
def start_full(start_server, cleanup):
    """`start_full(*flags)` gives a server whose memory is taken, and the stream that holds it."""

    def start(*flags, server=None):
        server = server or start_server("--device-memory", "8MiB", *flags)
        holder = cleanup(Wire(server)).stream()
        holder.open(1, "Neg", ramp(4 * MIB))
        holder.sync()
        return server, holder

    return start


@pytest.fixture
def start_fake(cleanup):
    """`start_fake(answer)` gives a FakeServer that belongs to one test."""
    return lambda *arguments, **options: cleanup(FakeServer(*arguments, **options))
