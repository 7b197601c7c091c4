"""A float32 Add's round trip over loopback, against a conventional service and a raw stream."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from bench import report
from bench.process import NATIVE, start_opkiln, start_server
from bench.race import race
from bench.settings import Settings
from bench.worker import Worker, start_worker
from bench.workloads.vector import ADD

# Of each input.
SIZES = {"16 MiB": 2**24, "1 MiB": 2**20, "1 KiB": 2**10}
ROUNDS = 15
TURN_SECONDS = 0.15

# The raw stream does no arithmetic: it answers with the first input.
ECHO = replace(ADD, formula=lambda first, _second: first)


def run(settings: Settings) -> list[report.Target]:
    folder, isa = settings.folder, settings.isa
    report.print_heading(
        "Wire",
        "Microseconds for a float32 Add over loopback, from the client's arrays to its array.",
    )
    with ExitStack() as stack:
        address = stack.enter_context(start_opkiln(isa))
        opkiln = stack.enter_context(start_worker("opkiln", NATIVE / "opkiln_caller", address))
        unary = start_baseline(stack, "Unary protobuf", NATIVE / "unary_add")
        raw = start_baseline(stack, "Raw stream", NATIVE / "raw_stream")
        report.print_header(
            "Each input", opkiln.name, unary.name, raw.name, "Unary / opkiln", "opkiln / raw"
        )
        ratios = {size: print_row(size, opkiln, unary, raw, folder) for size in SIZES}
    over_unary, under_raw = ratios["16 MiB"]
    return [
        report.Target("16 MiB Add: unary protobuf / opkiln", over_unary, "at least", 2),
        report.Target("16 MiB Add: opkiln / raw stream", under_raw, "at most", 1.5),
    ]


def start_baseline(stack: ExitStack, name: str, program: Path) -> Worker:
    address = stack.enter_context(start_server(program, "serve"))
    return stack.enter_context(start_worker(name, program, address))


def print_row(
    size: str, opkiln: Worker, unary: Worker, raw: Worker, folder: Path
) -> tuple[float, float]:
    """Returns the row's two ratios."""
    shape = (1, SIZES[size] // 4)
    add = ADD.case(shape)
    cases = {opkiln: add, unary: add, raw: ECHO.case(shape)}
    call = add.write(folder)
    for worker in cases:
        worker.load(call)
    times = race({worker.name: worker for worker in cases}, ROUNDS, TURN_SECONDS)
    for worker, case in cases.items():
        case.check(worker.name, worker.result(call.output))
    ratios = times[unary.name] / times[opkiln.name], times[opkiln.name] / times[raw.name]
    report.print_row(size, *map(report.microseconds, times.values()), *map(report.times, ratios))
    return ratios
