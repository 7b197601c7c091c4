"""Fixtures for tests of the kernels and of the protocol."""

import platform
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

import opkiln
from tests.e2e.support.asserts import assert_all_agree
from tests.e2e.support.graphs import Graphs
from tests.e2e.support.samples import body
from tests.e2e.support.server import Server
from tests.e2e.support.tails import assert_tails_agree
from tests.e2e.support.wire import Wire


def _host_isas():
    if platform.machine() == "aarch64":
        return ["neon"]
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"}, "avx2": {"avx2", "fma"}}
    return [isa for isa, features in needs.items() if features <= flags]


@pytest.fixture(scope="session")
def isa_servers(binary, shared_cache):
    """For each instruction set of the host, the widest first, a server that is held to it."""
    flags = "--device-memory", "2GiB", *shared_cache
    with ExitStack() as stack:
        yield {
            isa: stack.enter_context(Server(binary, "--isa", isa, *flags)) for isa in _host_isas()
        }


@pytest.fixture(scope="session")
def isa_clients(isa_servers):
    """The first shares memory and the others use gRPC, so both transports cost no further calls."""
    with ExitStack() as stack:
        clients = {
            isa: stack.enter_context(opkiln.connect(server.address, shared_memory=index == 0))
            for index, (isa, server) in enumerate(isa_servers.items())
        }
        assert next(iter(clients.values())).shares_memory
        yield clients


@pytest.fixture(params=_host_isas())
def isa_kiln(request, isa_clients):
    """A client. The test runs once for each instruction set of the host."""
    return isa_clients[request.param]


@pytest.fixture(scope="session")
def check(isa_servers, isa_clients):
    """`check(op, *inputs, **options)` holds each instruction set and transport to the oracle."""
    with opkiln.connect(next(iter(isa_servers.values())).address, shared_memory=False) as remote:
        others = {} if len(isa_clients) > 1 else {"gRPC": remote}
        yield partial(assert_all_agree, isa_clients | others)


@pytest.fixture(scope="session")
def check_body_and_tails(check, isa_servers):
    """Like `check`, but each element passes through a kernel's body, and then through its tail."""
    with ExitStack() as stack:
        wires = {isa: stack.enter_context(Wire(server)) for isa, server in isa_servers.items()}

        def check_both(op, *inputs, **attributes):
            check(op, *map(body, inputs), **attributes)
            assert_tails_agree(wires, op, *inputs, **attributes)

        yield check_both


@pytest.fixture
def open_wire(cleanup):
    """`open_wire(server)` gives a bare connection that is closed when the test ends."""
    return lambda server: cleanup(Wire(server))


@pytest.fixture
def wire(server, open_wire):
    return open_wire(server)


@pytest.fixture
def stream(wire):
    return wire.stream()


@pytest.fixture
def start_graphs(start_server, open_wire):
    """`start_graphs(*flags)` gives the graphs of a new server, by default with one device."""

    def start(*flags, devices="Ascend910B"):
        return Graphs(open_wire(start_server("--devices", devices, *flags)))

    return start
