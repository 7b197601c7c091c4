"""What a job costs a fresh server in CPU time and memory, and what ten times that job costs.

The jobs are three Adds of large tensors, two Adds for each of many shapes, and five small Adds on
each of many open connections. Memory is the peak resident size. Both costs count only what goes
beyond a server that has compiled the job's kernel, so neither job includes a compile. The ratios of
time for cache entries and for connections swing between 10 and 15 from run to run.

The suite's table of large graphs comes from planning.py.
"""

import ctypes
import mmap
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import combinations_with_replacement, islice
from pathlib import Path

import numpy as np

import opkiln
from bench import report
from bench.process import address_of, opkiln_serve, start
from bench.settings import Settings
from bench.suites import planning

FACTOR = 10
ROUNDS = 5
MIB = 2**20
# More than any job takes, at both ends.
TOUCHED_BYTES = 1536 * MIB


def add(kiln: opkiln.Client, shape: tuple[int, ...], times: int) -> None:
    x = np.resize(np.arange(1021, dtype=np.float32), shape)
    for _ in range(times):
        result = kiln.run("Add", x, x)
    if not np.array_equal(result, 2 * x):
        raise RuntimeError(f"Add of {shape} is wrong")


def add_large_tensors(address: str, mebibytes: int) -> None:
    with opkiln.connect(address) as kiln:
        add(kiln, (mebibytes * MIB // 4,), times=3)


def fill_cache(address: str, entries: int) -> None:
    # Every shape has 2^10 elements, so that only the number of entries grows.
    exponents = combinations_with_replacement(range(11), 7)
    with opkiln.connect(address) as kiln:
        for cuts in islice(exponents, entries):
            add(kiln, tuple(2 ** np.diff([0, *cuts, 10])), times=2)
        if not any(
            each.level == "plan" and each.entries >= entries for each in kiln.status().caches
        ):
            raise RuntimeError(f"the cache does not hold {entries} plans")


def hold_connections(address: str, connections: int) -> None:
    with ExitStack() as stack:
        clients = [stack.enter_context(opkiln.connect(address)) for _ in range(connections)]
        for kiln in 5 * clients:
            add(kiln, (256,), times=1)


@dataclass(frozen=True)
class Job:
    name: str
    run: Callable[[str, int], None]
    amount: int


JOBS = [
    Job("Tensor size, MiB", add_large_tensors, 16),
    Job("Cache entries", fill_cache, 1000),
    Job("Connections", hold_connections, 50),
]


def run(settings: Settings) -> list[report.Target]:
    return run_jobs(settings) + planning.run(settings)


def run_jobs(settings: Settings) -> list[report.Target]:
    jobs = settings.workloads(JOBS)
    if not jobs:
        return []
    report.print_heading("Growth", "The server's CPU time in milliseconds, and its memory in MiB.")
    report.print_header("What grows", "From, to", "Time", "Ratio", "Memory", "Ratio")
    targets = []
    for job in jobs:
        amounts = job.amount, FACTOR * job.amount
        rounds = [
            [cost(job, amount, settings.isa) for amount in amounts]
            for _ in range(1 if settings.quick else ROUNDS)
        ]
        cells = [" to ".join(f"{amount:,}" for amount in amounts)]
        for index, resource in enumerate(["time", "memory"]):
            # A neighbour on the host only ever adds to a cost.
            less, more = (min(each[size][index] for each in rounds) for size in (0, 1))
            cells += [f"{report.figure(less)} to {report.figure(more)}", report.times(more / less)]
            what = f"{job.name.split(',')[0]}: {resource} at {FACTOR} times / at 1"
            targets.append(report.Target(what, more / less, "at most", FACTOR))
        report.print_row(job.name, *cells)
    return targets


def cost(job: Job, amount: int, isa: str | None) -> tuple[float, float]:
    """Milliseconds of CPU, and MiB at the peak, beyond those of a server with the job's code."""
    with start(*opkiln_serve(isa, "--devices", "Ascend910B")) as server:
        address = address_of(server)
        with opkiln.connect(address) as kiln:
            # A compile costs the same in both jobs, and would hide how the rest grows.
            add(kiln, (100,), times=1)
            compiles = kiln.status().compiles
            touch_free_memory()
            seconds, resident = cpu_seconds(server.pid), mebibytes(server.pid, "VmRSS")
            job.run(address, amount)
            seconds, peak = cpu_seconds(server.pid) - seconds, mebibytes(server.pid, "VmHWM")
            if kiln.status().compiles != compiles:
                raise RuntimeError(f"{job.name}: the job included a compile")
        return 1000 * seconds, peak - resident


def touch_free_memory() -> None:
    """A hypervisor may take back the pages that are free in its guest.

    The first touch of such a page then costs dozens of times the usual, and counts as the toucher's
    CPU time. Whether a job gets any is luck, unless the next free pages have just been in use.
    """
    with mmap.mmap(-1, TOUCHED_BYTES, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, TOUCHED_BYTES, mmap.PAGESIZE):
            memory[offset] = 1


def cpu_seconds(pid: int) -> float:
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise RuntimeError("the server has ended")
    return time.clock_gettime(clock.value)


def mebibytes(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) / 1024
