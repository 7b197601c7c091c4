"""One server under too much load, and its small calls beside heavy ones, by `opkiln load`.

Each figure is the median of 3 runs of 3 s. The peak is the best goodput of the 48 clients when they
offer 0.8, 1 and 1.5 times the capacity.

The load generator shares the server's CPUs. In an overload by Adds of 1 MiB, its clients and the
refusals take much of those CPUs. Small calls beside very large ones are slower because they share a
thread with the large calls' frames, while all CPUs are busy.
"""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import opkiln
from bench import report
from bench.process import OPKILN, start, start_opkiln
from bench.settings import Settings

ROUNDS = 3
SMALL = ["Add", "float32[256]", "float32[256]", "--rate", "1000", "--arrivals", "poisson"]
LARGE = ["Exp", "float32[16777216]", "--concurrency", "2"]
OVERLOADS = {
    "Softmax of 16 MiB": ["Softmax", "float32[4096,1024]"],
    "Add of 1 MiB": ["Add", "float32[262144]", "float32[262144]"],
}
OVERLOAD_FACTOR = 10
OVERLOAD_CLIENTS = 48


def run(settings: Settings) -> list[report.Target]:
    rounds = 1 if settings.quick else ROUNDS
    targets = []
    if settings.picks("Overload"):
        targets += run_overload(settings.isa, rounds)
    if settings.picks("Neighbours"):
        targets += run_neighbours(settings.folder, settings.isa, rounds)
    return targets


def load(address: str, *arguments: str | float) -> Any:
    timing = ["--warmup", "1s", "--duration", "3s", "--max-errors", "100%"]
    command = [str(OPKILN), "load", *map(str, arguments), *timing, "--json", "--target", address]
    return json.loads(subprocess.check_output(command))


def run_overload(isa: str | None, repeats: int) -> list[report.Target]:
    report.print_heading(
        "Overload",
        f"Calls a second, when {OVERLOAD_CLIENTS} clients offer {OVERLOAD_FACTOR} times the "
        "capacity to a device of 256 MiB.",
    )
    report.print_header(
        "Call", "Capacity", "Peak", "Sent", "Served", "Refusal p50, ms", "Served / peak"
    )
    targets = []
    for name, call in OVERLOADS.items():
        with start_opkiln(isa, "--devices", "Ascend910B", "--device-memory", "256MiB") as address:
            rounds = [overload(address, call) for _ in range(repeats)]
        *figures, kept = map(median, zip(*rounds, strict=True))
        report.print_row(name, *map(report.figure, figures), report.times(kept))
        targets.append(report.Target(f"{name}: goodput in overload / peak", kept, "at least", 0.8))
    return targets


def overload(address: str, call: list[str]) -> tuple[float, ...]:
    """The capacity is one client's, in a closed loop. The peak is that of the many clients."""
    capacity = load(address, *call, "--concurrency", 4)["per_second"]
    *near_capacity, result = (
        load(address, *call, "--rate", factor * capacity, "--clients", OVERLOAD_CLIENTS)
        for factor in (0.8, 1, 1.5, OVERLOAD_FACTOR)
    )
    peak = max(each["per_second"] for each in near_capacity)
    if set(result["errors_by_code"]) != {"RESOURCE_EXHAUSTED"}:
        raise RuntimeError(f"the excess was not refused: {result['errors_by_code']}")
    sent = result["requests"] / result["seconds"]
    served = result["per_second"]
    return capacity, peak, sent, served, result["refusal_latency_us"]["p50"] / 1000, served / peak


def run_neighbours(folder: Path, isa: str | None, repeats: int) -> list[report.Target]:
    report.print_heading("Neighbours", "Microseconds for a 1 KiB Add, at 1,000 calls a second.")
    report.print_header("Beside", "p50", "p99", "p99 / idle")
    neighbours = {"Nothing": [], "Exp of 64 MiB": LARGE, "Compiles": write_compiles(folder)}
    rounds: dict[str, list[Any]] = {name: [] for name in neighbours}
    # The cache holds a small part of the compiles' kernels, so they never end.
    with start_opkiln(isa, "--cache-size", "256KiB") as address:
        for _, (name, neighbour) in product(range(repeats), neighbours.items()):
            with beside(address, neighbour):
                rounds[name].append(load(address, *SMALL)["latency_us"])
    p99 = {name: median(each["p99"] for each in rounds[name]) for name in neighbours}
    ratios = {name: p99[name] / p99["Nothing"] for name in neighbours}
    for name, ratio in ratios.items():
        p50 = median(each["p50"] for each in rounds[name])
        report.print_row(name, report.figure(p50), report.figure(p99[name]), report.times(ratio))
    return [
        report.Target(f"Small calls' p99 beside {name} / idle", ratios[name], "at most", 10)
        for name, neighbour in neighbours.items()
        if neighbour
    ]


def write_compiles(folder: Path) -> list[str]:
    floats = ["float16", "bfloat16", "float32", "float64"]
    operators = ["Exp", "Sqrt", "Abs", "Softmax", "ReduceSum", "ReduceMax"]
    mix = [
        {"op": op, "inputs": [f"{dtype}[4,64]"], "out_dtype": out_dtype}
        for op, dtype, out_dtype in product(operators, floats, [*floats, "int8", "int32", "int64"])
    ]
    path = folder / "compiles.json"
    path.write_text(json.dumps({"mix": mix}))
    return ["--scenario", str(path), "--concurrency", "4", "--streams", "1"]


@contextmanager
def beside(address: str, arguments: list[str]) -> Iterator[None]:
    """Keeps that load on the server, and checks that it was there throughout."""
    if not arguments:
        yield
        return
    command = [str(OPKILN), "load", *arguments, "--duration", "60s", "--target", address]
    with start(*command), opkiln.connect(address) as kiln:
        yield
        if not any(device.used_bytes for _ in range(50) for device in kiln.status().devices):
            raise RuntimeError(f"`{' '.join(arguments)}` put no load on the server")
