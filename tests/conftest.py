"""Fixtures for every test that drives the real binary."""

import ctypes
import gc
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

import opkiln
from tests.e2e.support.server import Server

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def pytest_configure():
    # Workers and scripts inherit this. NumPy's own threads would spin in the other tests' turns.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Arrays reuse freed memory, since faulting in new pages takes longer than filling them.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is collected lasts to the end, so the garbage collector need never walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def run_folder(pytestconfig, tmp_path_factory):
    """A folder that is new for this run, and the same for all its workers."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if hasattr(pytestconfig, "workerinput") else own


@pytest.fixture(scope="session")
def shared_cache(run_folder):
    """Flags with which a server loads the kernels that any other such server has compiled."""
    return "--cache-dir", run_folder / "kernels"


@pytest.fixture(scope="session")
def binary(pytestconfig):
    """The path of the `opkiln` under test."""
    path = Path(os.environ.get("OPKILN_TEST_BINARY") or pytestconfig.rootpath / "build/opkiln")
    assert path.is_file(), f"{path} does not exist; run ./dev build"
    return path.resolve()


@pytest.fixture
def installed(binary, monkeypatch):
    """Puts the binary on the PATH, as pip would, with no cache in the user's home."""
    monkeypatch.setenv("PATH", str(binary.parent), prepend=os.pathsep)
    monkeypatch.setenv("OPKILN_CACHE_DIR", "off")


@pytest.fixture(scope="session")
def server(binary, shared_cache):
    """A server with the default flags, shared by all tests of one worker.

    A test that counts compiles or metrics, or names a graph, starts its own. Any worker may get any
    test, so none relies on an earlier one.
    """
    with Server(binary, *shared_cache) as shared:
        yield shared


@pytest.fixture(scope="session")
def kiln(server):
    """A client of `server`."""
    with opkiln.connect(server.address) as client:
        yield client


@pytest.fixture
def cleanup():
    """Leaves, when the test ends, every context that was entered through it."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def start_server(binary, cleanup):
    """`start_server(*flags)` gives a server that belongs to one test."""
    return lambda *flags, binary=binary, **options: cleanup(Server(binary, *flags, **options))


@pytest.fixture
def connect(cleanup):
    """`connect(server)` gives a client that is closed when the test ends."""
    return lambda server, **options: cleanup(opkiln.connect(server.address, **options))
