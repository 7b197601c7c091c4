"""Calls from Python through shared memory, against computing the same in the caller's process.

The workloads are those of the `kernels` suite. opkiln's arrays come from `kiln.empty`. All
contenders have the same CPUs and get their output's array in advance, and nothing is subtracted.

A call adds 110 to 250 µs to its kernel. Python takes 45 to 110 µs of that, with caches that the
kernel has just emptied. The rest is four hand-offs between threads that share the workers' CPUs. So
kernels that take under half a millisecond lose, and longer ones mostly win.
"""

from contextlib import ExitStack
from dataclasses import replace
from statistics import geometric_mean

from bench import python_caller, report
from bench.comparison import OPKILN, Times, print_comparison
from bench.peers.environment import NUMPY, ONNX_RUNTIME, PYTORCH, XLA
from bench.process import start_opkiln
from bench.race import compete
from bench.settings import CPUS, Settings
from bench.workloads.vector import WORKLOADS

ELEMENTS = 2**22
ROUNDS = 9
# The last cache takes a dozen calls to take in 16 MiB, and the median must lie beyond those.
TURN_SECONDS = 0.06


def run(settings: Settings) -> list[report.Target]:
    workloads = settings.workloads(WORKLOADS)
    if not workloads:
        return []
    peers = settings.peers([NUMPY, ONNX_RUNTIME, PYTORCH, XLA])
    times: Times = {}
    with ExitStack() as stack:
        address = stack.enter_context(start_opkiln(settings.isa))
        starts = [python_caller.start(OPKILN, address, "empty")]
        starts += [peer.start(CPUS) for peer in peers]
        workers = [stack.enter_context(start) for start in starts]
        for workload in workloads:
            case = replace(workload.case(workload.shape(ELEMENTS)), counts_overhead=True)
            entries = {worker.name: (worker, case) for worker in workers}
            rounds = settings.rounds(ROUNDS)
            times[case.name] = compete(entries, settings.folder, rounds, TURN_SECONDS)
    title = "Calls from Python, 4 Mi elements"
    against = ", ".join(map(str, peers))
    report.print_heading(title, f"Microseconds on {CPUS} CPUs, against {against} in process.")
    speedups = print_comparison([worker.name for worker in workers], times)
    what = f"{title}: best peer in process / {OPKILN}"
    label = "Calls from Python, against computing in process"
    return [report.Target(what, geometric_mean(speedups.values()), "at least", 1.1, label)]
