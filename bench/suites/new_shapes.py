"""The C++ client's first round trip with a shape, against the same call once its plan is cached.

The client calls with one new row length after another. Each first call comes straight after warm
calls of the length before, and is paired with the next calls of its own length. Each column is a
median over those pairs, and so is the ratio.

A plan takes as long as one to four tiny warm calls. That time is spread evenly over the passes, and
no function takes much over 1% of it.
"""

from statistics import median

import opkiln
from bench import report
from bench.comparison import OPKILN
from bench.process import NATIVE, start_opkiln
from bench.settings import Settings
from bench.worker import Worker, start_worker
from bench.workloads.vector import ADD, COLUMN_SUM, LAYER_NORM, SOFTMAX, Workload

SHAPES = {"1 Ki": (4, 256), "64 Ki": (64, 1024)}
NEW_SHAPES = 41


def run(settings: Settings) -> list[report.Target]:
    rows = {
        name: (workload, shape)
        for size, shape in SHAPES.items()
        for workload in [ADD, SOFTMAX, LAYER_NORM, COLUMN_SUM]
        if settings.picks(name := f"{workload.name}, {size}")
    }
    if not rows:
        return []
    report.print_heading("New shapes", "Microseconds for a round trip, by the input's elements.")
    report.print_header("Workload", "New shape", "Warm", "New / warm")
    ratios = []
    with (
        start_opkiln(settings.isa) as address,
        opkiln.connect(address) as kiln,
        start_worker(OPKILN, NATIVE / "opkiln_caller", address) as caller,
    ):
        for name, (workload, shape) in rows.items():
            before = plan_count(kiln)
            new, warm, ratio = measure(caller, workload, shape, settings)
            if plan_count(kiln) - before < NEW_SHAPES:
                raise RuntimeError(f"{name}: some shapes were not new to the server")
            report.print_row(name, *map(report.microseconds, (new, warm)), report.times(ratio))
            ratios.append(ratio)
    return [report.Target("A call with a new shape / warm, at worst", max(ratios), "at most", 1.3)]


def plan_count(kiln: opkiln.Client) -> int:
    return next(cache.entries for cache in kiln.status().caches if cache.level == "plan")


def measure(
    caller: Worker, workload: Workload, shape: tuple[int, int], settings: Settings
) -> list[float]:
    """The medians of the first calls' times, of the later ones', and of their ratios."""
    rows, columns = shape
    caller.load(workload.case(shape).write(settings.folder))
    samples = []
    for step in range(1, NEW_SHAPES + 1):
        case = workload.case((rows, columns + step))
        call = case.write(settings.folder)
        times = caller.switch(call)
        case.check(OPKILN, caller.result(call.output))
        samples.append((times["first_ns"], times["ns"], times["first_ns"] / times["ns"]))
    return [median(column) for column in zip(*samples, strict=True)]
