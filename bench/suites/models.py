"""Whole models called over gRPC from the C++ client, against ONNX Runtime in process."""

from contextlib import ExitStack
from statistics import geometric_mean

import opkiln
from bench import report
from bench.comparison import OPKILN, compete_on_threads, print_comparison
from bench.peers.environment import ONNX_RUNTIME
from bench.process import NATIVE, on_cpus, start_opkiln
from bench.settings import Settings
from bench.worker import Worker, start_worker
from bench.workloads.models import FILES, WORKLOADS, graph_name

ROUNDS = 15


def run(settings: Settings) -> list[report.Target]:
    workloads = settings.workloads(WORKLOADS)
    if not workloads:
        return []
    models = list(dict.fromkeys(workload.model for workload in workloads))
    with ExitStack() as stack:
        contenders: dict[tuple[str, int], Worker] = {}
        for threads in settings.thread_counts:
            # The client shares the server's CPUs.
            with on_cpus(threads):
                address = stack.enter_context(start_opkiln(settings.isa, "--threads", str(threads)))
                caller = start_worker(OPKILN, NATIVE / "opkiln_caller", address)
                for start in (caller, ONNX_RUNTIME.start(threads)):
                    worker = stack.enter_context(start)
                    contenders[worker.name, threads] = worker
            with opkiln.connect(address) as kiln:
                for model in models:
                    kiln.load_onnx(FILES[model](), name=graph_name(model))
        cases = (workload.case() for workload in workloads)
        times = compete_on_threads(contenders, cases, settings, ROUNDS)

    targets = []
    for threads, table in times.items():
        on = report.threads(threads)
        report.print_heading(f"Models, {on}", f"Microseconds, against {ONNX_RUNTIME}.")
        speedups = print_comparison([OPKILN, ONNX_RUNTIME.name], table)
        for model in models:
            ratio = geometric_mean(speedups[each.name] for each in workloads if each.model == model)
            what = f"{model}, {on}: {ONNX_RUNTIME.name} / {OPKILN}"
            targets.append(report.Target(what, ratio, "at least", 1, f"{model} over gRPC, {on}"))
    return targets
