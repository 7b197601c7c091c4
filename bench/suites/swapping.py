"""What the calls of a model feel of another that takes its name.

One Python client calls without a pause. The client, `opkiln graph put` and the server share the
CPUs. Each server is new and has no disk cache, so the int8 model needs all its code compiled. Each
figure is the median of three swaps.
"""

import os
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import onnx
from onnx import numpy_helper

import opkiln
from bench import report
from bench.call import Array
from bench.process import OPKILN, start_opkiln
from bench.published import model_file
from bench.settings import CPUS, Settings
from bench.workloads.models import WORKLOADS, Workload

ROUNDS = 3
QUIET_SECONDS = 2.0
# The new graph's first calls count too.
SECONDS_AFTER = 0.3


def run(settings: Settings) -> list[report.Target]:
    by_name = {each.name: each for each in WORKLOADS}
    minilm, resnet = by_name["MiniLM, float32, 128 tokens"], by_name["ResNet-18"]
    swaps = {
        "MiniLM, to other weights": (minilm, _retrained(minilm.path, settings.folder / "a.onnx")),
        "MiniLM, to int8": (minilm, model_file("minilm_int8")),
        "ResNet-18, to other weights": (
            resnet,
            _retrained(resnet.path, settings.folder / "b.onnx"),
        ),
    }
    report.print_heading("A swap under load", f"Milliseconds, on {report.threads(CPUS)}.")
    report.print_header("Swap", "By", "Usual", "Slowest before", "Slowest in the swap", "It takes")
    ratios = []
    for name, (workload, successor) in swaps.items():
        for way in ("folder", "put") if settings.picks(name) else ():
            rounds = [_swap(settings, workload, successor, way) for _ in range(ROUNDS)]
            figures = [median(column) for column in zip(*rounds, strict=True)]
            report.print_row(name, way, *(report.figure(1e3 * each) for each in figures))
            ratios.append(median(slowest / usual for usual, _, slowest, _ in rounds))
    what = "A swap under load: slowest call / usual, at worst"
    return [report.Target(what, max(ratios), "at most", 3)] if ratios else []


def _retrained(path: Path, copy: Path) -> Path:
    model = onnx.load(path)
    largest = max(model.graph.initializer, key=lambda weight: weight.ByteSize())
    largest.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(largest) / 2, largest.name))
    onnx.save(model, copy)
    return copy


def _swap(settings: Settings, workload: Workload, successor: Path, way: str) -> list[float]:
    """Seconds: the usual call, the slowest before the swap and during it, and the swap itself."""
    folder = settings.folder / "models"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    if way == "folder":
        (folder / "m.onnx").symlink_to(workload.path)
        shutil.copy(successor, folder / ".next")
    with (
        start_opkiln(settings.isa, "--graph-dir", str(folder)) as address,
        opkiln.connect(address) as kiln,
        ThreadPoolExecutor(1) as pool,
    ):
        model = kiln.model("m") if way == "folder" else kiln.load_onnx(workload.path, "m")
        feeds, first = workload.feeds(), model.info.hash
        _call_for(model, feeds, SECONDS_AFTER)
        quiet = _call_for(model, feeds, QUIET_SECONDS)
        put = [str(OPKILN), "graph", "put", "m", str(successor), "--target", address]
        swap: Callable[[], object] = partial(subprocess.check_output, put)
        if way == "folder":
            swap = partial(os.rename, folder / ".next", folder / "m.onnx")
        started, swapping, times = perf_counter(), pool.submit(swap), []
        while model.info.hash == first:
            times += _call_for(model, feeds, 0)
            if swapping.done():
                swapping.result()
        elapsed = perf_counter() - started
        times += _call_for(model, feeds, SECONDS_AFTER)
        return [median(quiet), max(quiet), max(times), elapsed]


def _call_for(model: opkiln.Model, feeds: dict[str, Array], seconds: float) -> list[float]:
    """The times of calls in a row, at least one."""
    times: list[float] = []
    while not times or sum(times) < seconds:
        started = perf_counter()
        model.run(feeds)
        times.append(perf_counter() - started)
    return times
