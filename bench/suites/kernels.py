"""opkiln's vector kernels on one thread, against the fastest peer at each, and against a copy.

SwiGLU and the names with a + are graphs of several nodes. PyTorch runs them eagerly, in place and
with its own fused operators, and the other peers fuse what they can. Rows of 16-bit floats count on
any host, since opkiln and the peers all widen them to float32 in registers. The copy is a memcpy.

Cast and Less move their bytes as fast as the L2 cache allows, as the best peer does. They lose
because opkiln's call overhead counts, and the peers' does not. With 16-bit elements the copy mostly
fits the last cache, so a kernel's conversions make it slower than the copy. A transposition, or a
sum down the columns, is slower than the copy because it touches many pages at once.
"""

from contextlib import ExitStack
from statistics import geometric_mean

import numpy as np

from bench import report
from bench.case import Case
from bench.comparison import OPKILN, TURN_SECONDS, Times, print_comparison, speedup_targets
from bench.peers.environment import ONNX_RUNTIME, PYTORCH, XLA
from bench.process import NATIVE, on_cpus
from bench.race import compete
from bench.settings import Settings
from bench.worker import Worker, start_worker
from bench.workloads.vector import WORKLOADS

IN_CACHE, OUT_OF_CACHE = 2**16, 2**22
# Each size's name, and its target.
SIZES = {IN_CACHE: ("64 Ki", 1.5), OUT_OF_CACHE: ("4 Mi", 1.35)}
ROUNDS = 25
COPY = "Copy"


def run(settings: Settings) -> list[report.Target]:
    peers = settings.peers([ONNX_RUNTIME, PYTORCH, XLA])
    targets = []
    with ExitStack() as stack:
        stack.enter_context(on_cpus(1))
        opkiln = start_worker(OPKILN, NATIVE / "opkiln_kernel", settings.isa or "", "0")
        workers = [stack.enter_context(one) for one in [opkiln, *(peer.start() for peer in peers)]]
        copier = stack.enter_context(start_worker(COPY, NATIVE / "plain_copy"))
        for elements, (size, mean) in SIZES.items():
            if not (times := measure(workers, copier, elements, settings)):
                continue
            title = f"Vector kernels, {size} elements"
            report.print_heading(title, f"Microseconds, against {', '.join(map(str, peers))}.")
            speedups = print_comparison([worker.name for worker in workers], times)
            targets += speedup_targets(title, speedups, mean=mean, least=0.95)
            if any(COPY in row for row in times.values()):
                targets.append(print_copies(times))
    return targets


def measure(workers: list[Worker], copier: Worker, elements: int, settings: Settings) -> Times:
    times: Times = {}
    for workload in WORKLOADS:
        if not settings.picks(f"{workload.name}, {SIZES[elements][0]}"):
            continue
        case = workload.case(workload.shape(elements))
        entries = {worker.name: (worker, case) for worker in workers}
        if workload.is_memory_bound and elements == OUT_OF_CACHE:
            entries[COPY] = copier, copy_like(case)
        times[case.name] = compete(entries, settings.folder, settings.rounds(ROUNDS), TURN_SECONDS)
    return times


def copy_like(case: Case) -> Case:
    """A copy that reads and writes as many bytes in all."""
    written = case.expected.size * np.dtype(case.out_dtype).itemsize
    moved = written + sum(array.nbytes for array in case.inputs)
    source = np.frombuffer(np.random.default_rng(0).bytes(moved // 2), np.uint8)
    return Case(case.name, COPY, [source], source, "uint8")


def print_copies(times: Times) -> report.Target:
    report.print_heading(
        "Memory-bound kernels",
        "Microseconds for a copy of the same bytes, in the same race as the table above.",
    )
    report.print_header("Workload", COPY, f"{COPY} / {OPKILN}")
    ratios = {name: row[COPY] / row[OPKILN] for name, row in times.items() if COPY in row}
    for name, ratio in ratios.items():
        report.print_row(name, report.microseconds(times[name][COPY]), report.times(ratio))
    mean = report.times(geometric_mean(ratios.values()))
    report.print_row("**Geometric mean**", "", f"**{mean}**")
    what = f"Memory-bound kernels: copy / {OPKILN}, at worst"
    return report.Target(what, min(ratios.values()), "at least", 0.9)
