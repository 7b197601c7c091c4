"""opkiln's vector kernels on one thread, against the fastest peer at each workload."""

from contextlib import ExitStack

from bench import report
from bench.comparison import OPKILN, Times, print_comparison, speedup_targets
from bench.peers.environment import ONNX_RUNTIME, PYTORCH, XLA
from bench.process import NATIVE, on_cpus
from bench.race import compete
from bench.settings import Settings
from bench.worker import start_worker
from bench.workloads.vector import WORKLOADS

SIZES = {"64 Ki": (2**16, 1.5), "4 Mi": (2**22, 1.25)}
ROUNDS = 9
TURN_SECONDS = 0.025


def run(settings: Settings) -> list[report.Target]:
    peers = settings.peers([ONNX_RUNTIME, PYTORCH, XLA])
    targets = []
    with ExitStack() as stack:
        stack.enter_context(on_cpus(1))
        opkiln = start_worker(OPKILN, NATIVE / "opkiln_kernel", settings.isa or "")
        workers = [stack.enter_context(one) for one in [opkiln, *(peer.start() for peer in peers)]]
        for size, (elements, mean) in SIZES.items():
            times: Times = {}
            for workload in settings.workloads(WORKLOADS):
                case = workload.case(workload.shape(elements))
                entries = {worker.name: (worker, case) for worker in workers}
                rounds = settings.rounds(ROUNDS)
                times[case.name] = compete(entries, settings.folder, rounds, TURN_SECONDS)
            title = f"Vector kernels, {size} elements"
            report.print_heading(title, f"Microseconds, against {', '.join(map(str, peers))}.")
            speedups = print_comparison([worker.name for worker in workers], times)
            targets += speedup_targets(title, speedups, mean=mean, least=0.9)
    return targets
