"""Child processes that speak in lines and end with their `with` block."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

ROOT = Path(__file__).resolve().parent.parent
OPKILN = ROOT / "build" / "opkiln"
NATIVE = ROOT / "build" / "bench"


@dataclass(frozen=True)
class Process:
    command: str
    pid: int
    stdin: IO[str]
    stdout: IO[str]
    log: IO[str]

    def write_line(self, line: str) -> None:
        print(line, file=self.stdin, flush=True)

    def read_line(self) -> str:
        line = self.stdout.readline()
        if not line:
            raise self.failure("ended without an answer")
        return line

    def failure(self, what: str) -> RuntimeError:
        self.log.seek(0)
        return RuntimeError(f"`{self.command}` {what}:\n{self.log.read()}")

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Stops the process afterwards, so that no thread of it can spin in another's turn."""
        os.kill(self.pid, signal.SIGCONT)
        yield
        os.kill(self.pid, signal.SIGSTOP)


@contextmanager
def on_cpus(count: int) -> Iterator[None]:
    """Processes started meanwhile inherit so many CPUs, so no pool of threads can use another."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def start(
    *command: str | Path,
    environment: Mapping[str, str] | None = None,
    end_with: int = signal.SIGKILL,
) -> Iterator[Process]:
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            cwd=ROOT,
            env={**os.environ, **(environment or {})},
        ) as child,
    ):
        assert child.stdin
        assert child.stdout
        try:
            yield Process(shlex.join(map(str, command)), child.pid, child.stdin, child.stdout, log)
        finally:
            child.send_signal(end_with)


def address_of(server: Process) -> str:
    """From the server's first line, which has `grpc=HOST:PORT` in it."""
    return str(re.findall(r"grpc=(\S+)", server.read_line())[0])


@contextmanager
def start_server(
    *command: str | Path, environment: Mapping[str, str] | None = None
) -> Iterator[str]:
    with start(*command, environment=environment) as server:
        yield address_of(server)


def opkiln_serve(isa: str | None, *settings: str) -> list[str]:
    """The real server's command, on free ports, and with no kernels from earlier runs."""
    flags = ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--cache-dir", "off"]
    return [str(OPKILN), "serve", *flags, *settings, *(["--isa", isa] if isa else [])]


def start_opkiln(isa: str | None, *settings: str) -> AbstractContextManager[str]:
    return start_server(*opkiln_serve(isa, *settings))
