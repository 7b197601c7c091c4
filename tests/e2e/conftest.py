"""Fixtures for tests of the kernels and of the protocol."""

import platform
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

import opkiln
from tests.e2e.support.asserts import assert_agrees
from tests.e2e.support.graphs import Graphs
from tests.e2e.support.server import Server
from tests.e2e.support.wire import Wire


def _host_isas():
    if platform.machine() == "aarch64":
        return ["neon"]
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"}, "avx2": {"avx2", "fma"}}
    return [isa for isa, features in needs.items() if features <= flags]


@pytest.fixture(scope="session")
def isa_clients(binary):
    """For each instruction set of the host, a client of a server that is held to it."""
    with ExitStack() as stack:
        clients = {}
        for isa in _host_isas():
            server = stack.enter_context(Server(binary, "--isa", isa, "--device-memory", "2GiB"))
            clients[isa] = stack.enter_context(opkiln.connect(server.address))
        yield clients


@pytest.fixture(params=_host_isas())
def isa_kiln(request, isa_clients):
    """A client. The test runs once for each instruction set of the host."""
    return isa_clients[request.param]


@pytest.fixture
def check(isa_kiln):
    """`check(op, *inputs, **options)` asserts that a call agrees with the oracle."""
    return partial(assert_agrees, isa_kiln)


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
