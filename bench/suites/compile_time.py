"""What a first call waits for, by the real server's own stats, against XLA's compiler.

XLA's time covers tracing, lowering and compiling. Each round has new processes, which first compile
another kernel, and no disk cache.

Most of a cold compile is LLVM's code generator. On AVX2, much of that goes to splitting pairs of
registers and masks.
"""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import opkiln
from bench import report
from bench.case import Case
from bench.peers.environment import XLA
from bench.process import start_opkiln
from bench.settings import Settings
from bench.worker import Worker
from bench.workloads.vector import WORKLOADS, Workload

ELEMENTS = 2**16
ROUNDS = 5
NEW_SHAPES = 3

# Takes each compiler's one-time start-up, and shares no code with a measured workload.
WARM_UP = Workload("Exp", "float16", ("matrix",), np.exp)


@dataclass
class Samples:
    """Nanoseconds, for one workload."""

    xla: list[int] = field(default_factory=list)
    cold: list[int] = field(default_factory=list)
    plan_miss: list[int] = field(default_factory=list)


def run(settings: Settings) -> list[report.Target]:
    folder, isa = settings.folder, settings.isa
    # TransData would find the code of Transpose.
    workloads = settings.workloads(each for each in WORKLOADS if each.op != "TransData")
    if not workloads:
        return []
    samples = {workload.name: Samples() for workload in workloads}
    for _ in range(1 if settings.quick else ROUNDS):
        # A kernel is cold only once in a process.
        with start_opkiln(isa) as address, opkiln.connect(address) as kiln, XLA.start() as xla:
            measure(kiln, xla, WARM_UP, folder, Samples())
            for workload in workloads:
                measure(kiln, xla, workload, folder, samples[workload.name])

    report.print_heading(
        "Compiling", f"Microseconds, against {XLA}. A plan miss is a new shape for cached code."
    )
    report.print_header(
        "Workload", "XLA", "opkiln, cold", "Plan miss", "XLA / cold", "Cold / plan miss"
    )
    rows = [print_row(name, times) for name, times in samples.items()]
    over_xla, over_cold = (geometric_mean(column) for column in zip(*rows, strict=True))
    means = [f"**{report.times(mean)}**" for mean in (over_xla, over_cold)]
    report.print_row("**Geometric mean**", "", "", "", *means)
    return [
        report.Target(
            "Cold compile: XLA / opkiln", over_xla, "at least", 5, "A cold compile, against XLA"
        ),
        report.Target("Cold compile / plan miss", over_cold, "at least", 50),
    ]


def print_row(name: str, samples: Samples) -> tuple[float, float]:
    """Returns the row's two ratios."""
    xla, cold, plan_miss = median(samples.xla), median(samples.cold), median(samples.plan_miss)
    ratios = xla / cold, cold / plan_miss
    times = map(report.microseconds, (xla, cold, plan_miss))
    report.print_row(name, *times, *map(report.times, ratios))
    return ratios


def measure(
    kiln: opkiln.Client, xla: Worker, workload: Workload, folder: Path, samples: Samples
) -> None:
    rows, columns = workload.shape(ELEMENTS)
    case = workload.case((rows, columns))
    call = case.write(folder)
    samples.xla.append(xla.load(call)["compile_ns"])
    case.check(xla.name, xla.result(call.output))
    samples.cold.append(compile_ns(kiln, case, expected_cache="miss"))
    for step in range(1, NEW_SHAPES + 1):
        reshaped = workload.case((rows + step, columns + step))
        samples.plan_miss.append(compile_ns(kiln, reshaped, expected_cache="code"))


def compile_ns(kiln: opkiln.Client, case: Case, expected_cache: str) -> int:
    result = kiln.call(case.operator, *case.inputs, **case.attrs)
    case.check("opkiln", result.outputs[0])
    if result.stats.cache != expected_cache:
        raise RuntimeError(
            f"{case.name}: stats.cache is {result.stats.cache!r}, not {expected_cache!r}"
        )
    return result.stats.compile_ns
