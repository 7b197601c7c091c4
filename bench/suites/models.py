"""Whole models called from the Python client, against the engines that run them in process.

The peers have all their optimisations. OpenVINO is compiled for each call's shapes, and held to
float32. Every result must be within 1e-3 of ONNX Runtime's without its optimisations, and Piper's
samples are compared by their norm. Where activations are quantised, a result must instead be within
1.25 times ONNX Runtime's distance from the float32 model.
"""

from bench import model_caller, report
from bench.comparison import OPKILN, compete_on_threads, print_comparison, speedup_targets
from bench.peers.environment import ONNX_RUNTIME_ENGINE, OPENVINO
from bench.settings import Settings
from bench.workloads.models import WORKLOADS

ROUNDS = 7


def run(settings: Settings) -> list[report.Target]:
    workloads = settings.workloads(WORKLOADS)
    if not workloads:
        return []
    peers = settings.peers([ONNX_RUNTIME_ENGINE, OPENVINO])
    with model_caller.beside(peers, settings) as contenders:
        cases = (workload.case() for workload in workloads)
        times = compete_on_threads(contenders, cases, settings, ROUNDS)

    targets = []
    for threads, table in times.items():
        title = f"Models, {report.threads(threads)}"
        report.print_heading(title, f"Microseconds, against {' and '.join(map(str, peers))}.")
        speedups = print_comparison([OPKILN, *(peer.name for peer in peers)], table)
        targets += speedup_targets(title, speedups, mean=1.2, least=1)
    return targets
