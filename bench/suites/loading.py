"""From a model's file to its first answer, and the memory that it then takes.

Each figure is the least of three, and each of those has a new server. The file is in the page
cache. Memory is the growth of the server's anonymous pages.
"""

import re
from pathlib import Path
from time import perf_counter_ns

import opkiln
from bench import report
from bench.case import Case
from bench.peers.onnx_runtime import open_session
from bench.process import address_of, opkiln_serve, start
from bench.settings import CPUS, Settings
from bench.workloads.models import WORKLOADS

ROUNDS = 3


def run(settings: Settings) -> list[report.Target]:
    workloads = settings.workloads({each.model: each for each in WORKLOADS}.values())
    if not workloads:
        return []
    text = f"Milliseconds on {report.threads(CPUS)}, and megabytes."
    report.print_heading("From the file to the first answer", text)
    report.print_header("Workload", "Cold", "Disk cache", "ONNX Runtime", "File", "Memory")
    cold, cached, memory = [], [], []
    for workload in workloads:
        case = workload.case()
        rounds = []
        for round_ in range(ROUNDS):
            cache = settings.folder / f"{workload.model}{round_}"
            first, _ = _first_answer(case, settings, cache)
            second, grown = _first_answer(case, settings, cache)
            rounds.append((first, second, _first_answer_of_onnx_runtime(case), grown))
        first, second, peer, grown = map(min, zip(*rounds, strict=True))
        size = workload.path.stat().st_size
        figures = first, second, peer, size, grown
        report.print_row(workload.name, *(report.figure(each / 1e6) for each in figures))
        cold.append(first / peer)
        cached.append(second / peer)
        memory.append(grown / size)
    what = "opkiln / ONNX Runtime, at worst"
    return [
        report.Target(f"First answer, cold: {what}", max(cold), "at most", 3),
        report.Target(f"First answer, with the disk cache: {what}", max(cached), "at most", 1.2),
        report.Target("A model that has run: memory / file, at worst", max(memory), "at most", 1.2),
    ]


def _first_answer(case: Case, settings: Settings, cache: Path) -> tuple[int, int]:
    """A new server's nanoseconds, and the bytes by which its own memory has grown."""
    feeds = dict(zip(case.attrs["names"], case.inputs, strict=True))
    with (
        start(*opkiln_serve(settings.isa, "--cache-dir", str(cache))) as server,
        opkiln.connect(address_of(server)) as kiln,
    ):
        kiln.status()
        before, started = _anonymous_bytes(server.pid), perf_counter_ns()
        model = kiln.load_onnx(case.model)
        result = model.run(feeds)[0]
        time = perf_counter_ns() - started
        case.check("opkiln", result)
        return time, _anonymous_bytes(server.pid) - before


def _first_answer_of_onnx_runtime(case: Case) -> int:
    started = perf_counter_ns()
    session = open_session(case.model, CPUS)
    session.run(None, dict(zip(case.attrs["names"], case.inputs, strict=True)))
    return perf_counter_ns() - started


def _anonymous_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) * 1024
