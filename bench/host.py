"""The machine that the figures come from."""

import ctypes
import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import opkiln
from bench.process import start_opkiln
from bench.settings import CPUS

# Of all CPU time.
QUIET = 0.05
SET_CHILD_SUBREAPER = 36


def describe_host(isa: str | None) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = models[0] if models else platform.machine()
    with start_opkiln(isa) as address, opkiln.connect(address) as kiln:
        status = kiln.status()
    return f"opkiln {status.version} with {status.isa} kernels, on {CPUS} CPUs of {cpu}"


@contextmanager
def watching_for_noise(suite: str) -> Iterator[None]:
    """Says how long the suite took, and warns if other programs ran meanwhile."""
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1)
    started, before = time.monotonic(), _others_cpu_seconds()
    yield
    # Triton leaves its backend's process to this one, and its time is no other program's.
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    seconds = time.monotonic() - started
    share = (_others_cpu_seconds() - before) / seconds / CPUS
    noise = f", while other programs took {share:.0%} of the CPUs: do not trust its figures"
    print(f"\nbench: {suite} took {seconds:.0f} s{noise if share > QUIET else ''}", file=sys.stderr)


def _others_cpu_seconds() -> float:
    """Since the machine started. This process's children count as others until they have ended."""
    _, user, nice, system, *_ = Path("/proc/stat").read_text().split()
    everyone = sum(map(int, [user, nice, system])) / os.sysconf("SC_CLK_TCK")
    return everyone - sum(os.times()[:4])
