"""What calls of one model gain from running at the same time.

The clients are threads of one Python process, on the server's CPUs. The eight decoders have pasts
of 9 to 300 tokens.
"""

from contextlib import ExitStack
from dataclasses import replace

from bench import model_caller, report
from bench.case import Case
from bench.comparison import OPKILN
from bench.peers.environment import ONNX_RUNTIME_ENGINE
from bench.race import Contender, compete
from bench.settings import CPUS, Settings
from bench.workloads.models import DECODERS, sentences

ROUNDS = 5
PASTS = [9, 17, 30, 52, 85, 130, 200, 300]
SENTENCES = 320
CLIENTS = 16


def run(settings: Settings) -> list[report.Target]:
    return _decoders(settings) + (_sentences(settings) if settings.picks("MiniLM") else [])


def _with_clients(case: Case, clients: int) -> Case:
    return replace(case, attrs=case.attrs | {"clients": clients})


def _per_second(nanoseconds: float) -> str:
    return report.figure(1e9 / nanoseconds)


def _decoders(settings: Settings) -> list[report.Target]:
    report.print_heading("Eight decoders", f"Tokens a second, on {report.threads(CPUS)}.")
    report.print_header("Model", "One at a time", "At once", "Gain")
    targets = []
    with model_caller.start(settings, CPUS) as first, model_caller.start(settings, CPUS) as second:
        for decoder in settings.workloads(DECODERS):
            case = decoder.case(PASTS)
            entries = {"alone": (first, case), "together": (second, _with_clients(case, 8))}
            times = compete(entries, settings.folder, settings.rounds(ROUNDS), 0)
            gain = times["alone"] / times["together"]
            report.print_row(decoder.name, *map(_per_second, times.values()), report.times(gain))
            what = f"{decoder.name}: eight decoders at once / one at a time"
            targets.append(report.Target(what, gain, "at least", 2.5))
    return targets


def _sentences(settings: Settings) -> list[report.Target]:
    case = sentences(SENTENCES, 1)
    ours = f"{OPKILN}, {CLIENTS} clients"
    with ExitStack() as stack:
        caller = stack.enter_context(model_caller.start(settings, CPUS))
        entries: dict[str, tuple[Contender, Case]] = {ours: (caller, _with_clients(case, CLIENTS))}
        for callers, threads in (1, CPUS), (CPUS, 1), (CLIENTS, 1):
            peer = stack.enter_context(ONNX_RUNTIME_ENGINE.start(threads))
            name = f"{peer.name}, {callers} at a time, each on {report.threads(threads)}"
            entries[name] = peer, _with_clients(case, callers)
        times = compete(entries, settings.folder, settings.rounds(ROUNDS), 0)
    report.print_heading(case.name, f"Sentences a second, against {ONNX_RUNTIME_ENGINE}.")
    report.print_header("Engine", "Sentences a second")
    for name, time in times.items():
        report.print_row(name, _per_second(time))
    speedup = min(time for name, time in times.items() if name != ours) / times[ours]
    what = f"Sentences a second: {ours} / ONNX Runtime at its best"
    return [report.Target(what, speedup, "at least", 1.5, f"MiniLM, {CLIENTS} clients")]
