"""Child processes that speak in lines and end with their `with` block."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
            self.log.seek(0)
            raise RuntimeError(f"`{self.command}` ended without an answer:\n{self.log.read()}")
        return line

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
def start(*command: str | Path, environment: Mapping[str, str] | None = None) -> Iterator[Process]:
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
            child.kill()


@contextmanager
def start_server(*command: str | Path) -> Iterator[str]:
    """Yields the address from the server's first line, which has `grpc=HOST:PORT` in it."""
    with start(*command) as server:
        yield re.findall(r"grpc=(\S+)", server.read_line())[0]


@contextmanager
def start_opkiln(isa: str | None, *settings: str) -> Iterator[str]:
    """The real server, on free ports, and with no kernels from earlier runs."""
    flags = ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--cache-dir", "off"]
    with start_server(
        OPKILN, "serve", *flags, *settings, *(["--isa", isa] if isa else [])
    ) as address:
        yield address
