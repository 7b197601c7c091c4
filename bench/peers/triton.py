"""Triton's server from its PyPI package, without the extra hop that PyTriton would add."""

import shutil
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from bench.peers.environment import CACHE, WARM_MALLOC, Environment
from bench.process import Process, start
from bench.worker import Worker, start_worker

PACKAGE = "nvidia-pytriton"
VERSION = "0.7.0"
PYTHON = "3.11"
ENVIRONMENT = Environment(
    CACHE / "triton",
    [f"python={PYTHON}", "pip"],
    [f"{PACKAGE}=={VERSION}", "tritonclient==2.75.0", "ml_dtypes"],
)
STUB = "triton_python_backend_stub"
START_SECONDS = 30


@contextmanager
def start_triton(folder: Path) -> Iterator[str]:
    """Yields its address. It opens that one port, on loopback."""
    ENVIRONMENT.python()
    libraries = ENVIRONMENT.prefix / "lib"
    home = libraries / f"python{PYTHON}" / "site-packages" / "pytriton" / "tritonserver"
    source, model = Path(__file__).with_name("triton_add"), folder / "models" / "add"
    (model / "1").mkdir(parents=True)
    shutil.copy(source / "config.pbtxt", model)
    shutil.copy(source / "model.py", model / "1")
    if not (stub := home / "backends" / "python" / STUB).exists():
        stub.symlink_to(home / "python_backend_stubs" / PYTHON / STUB)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = [
        f"--model-repository={model.parent}",
        f"--backend-directory={home / 'backends'}",
        "--grpc-address=127.0.0.1",
        f"--grpc-port={port}",
        "--allow-http=false",
        "--allow-metrics=false",
        "--log-info=false",
    ]
    python = {"LD_LIBRARY_PATH": str(libraries), "PYTHONHOME": str(ENVIRONMENT.prefix)}
    # It must end by itself, to stop its backend's process and to remove their shared memory.
    with start(
        home / "bin" / "tritonserver",
        *flags,
        environment=python | WARM_MALLOC,
        end_with=signal.SIGTERM,
    ) as server:
        _await_port(server, port)
        yield f"127.0.0.1:{port}"


def _await_port(server: Process, port: int) -> None:
    """Triton listens once its models are loaded."""
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise server.failure(f"did not serve within {START_SECONDS} s")


def start_client(name: str, address: str, transport: str) -> AbstractContextManager[Worker]:
    command = [*ENVIRONMENT.python(), "-m", "bench.peers.triton_client", address, transport]
    return start_worker(name, *command, environment=WARM_MALLOC)
