"""The sim engine against the jit engine, by the `execute_ns` of a server with one thread.

The sim engine is slowest on long float16 formulas for Ascend310, such as Acosh, where each
comparison takes several instructions. A kernel that needs the scalar pipe has no target.
"""

from statistics import median

import opkiln
from bench import report
from bench.case import Case
from bench.process import start_opkiln
from bench.settings import Settings
from bench.workloads.vector import WORKLOADS

ELEMENTS = 2**20
ROUNDS = 9
# The SoC with the fewest instructions, and the one with the most cores.
SOCS = ["Ascend310", "Ascend910B"]


def run(settings: Settings) -> list[report.Target]:
    workloads = settings.workloads(WORKLOADS)
    if not workloads:
        return []
    report.print_heading(
        "The sim engine",
        "Its time over the jit engine's, on 1 Mi elements and one thread. "
        "A dash is a kernel that needs the scalar pipe.",
    )
    report.print_header("Workload", *SOCS)
    ratios: list[float] = []
    with start_opkiln(settings.isa, "--threads", "1") as address, opkiln.connect(address) as kiln:
        for workload in workloads:
            case = workload.case(workload.shape(ELEMENTS))
            row = [slowdown(kiln, case, soc, settings.rounds(ROUNDS)) for soc in SOCS]
            report.print_row(workload.name, *(report.times(r) if r else "-" for r in row))
            ratios += filter(None, row)
    if not ratios:
        return []
    return [report.Target("Vector-pipe kernels: sim / jit, at worst", max(ratios), "at most", 30)]


def slowdown(kiln: opkiln.Client, case: Case, soc: str, rounds: int) -> float | None:
    # Resident inputs, so that no kernel waits for its bytes.
    inputs = [kiln.upload(array, soc=soc) for array in case.inputs]
    times: dict[str, list[int]] = {"jit": [], "sim": []}
    try:
        for engine in rounds * list(times):
            options = {"soc": soc, "engine": engine, "keep": True, **case.attrs}
            result = kiln.call(case.operator, *inputs, **options)
            if not times[engine]:
                case.check(engine, result.outputs[0].numpy())
            result.outputs[0].free()
            if result.stats.profile and result.stats.profile.scalar_fallbacks:
                return None
            times[engine].append(result.stats.execute_ns)
    finally:
        for handle in inputs:
            handle.free()
    return median(times["sim"]) / median(times["jit"])
