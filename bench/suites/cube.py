"""MatMul and Conv on the server's workers, against the fastest peer, on one thread and on all.

As in a network, one job makes a few milliseconds of calls in a row. An int8 row is MatMulInteger of
uint8 by int8, with weights of all 8 bits, or of the 7 that the peers need to be exact without VNNI.
A peer whose sums saturate gets a dash. A row is marked "emulated", and counts in no mean, target or
chart, if the peers have no instruction for its products. That is bfloat16 without AVX512-BF16 or
AMX, and 8-bit weights without VNNI or AMX.

The second operand is a weight for everyone, and is packed before the timing. Whatever is done to
the first one counts in every call. Images come and go in each contender's own layout:

    opkiln        Weights are resident. Images are NC1HWC0, but an input of 3 channels is NCHW.
    oneDNN        It picks the layouts of both.
    ONNX Runtime  Weights are initializers. Images are blocked, with the reorders cut out.
    PyTorch       Weights are the fastest of plain, transposed, and packed for MKL or oneDNN.
                  Images are the faster of channels-last and its oneDNN tensors.

`--isa avx2` holds oneDNN and PyTorch to AVX2 too. ONNX Runtime has no such setting, so on a host
with AVX-512 it is then left out.

All contenders are near the multipliers' peak. opkiln spends up to 5% of a product of few terms on
its rows' addresses and on starting its tiles. A first layer also pads and interleaves its image,
and a last 8 filters fill only half of a register tile.
"""

from contextlib import ExitStack
from statistics import geometric_mean

from bench import report
from bench.comparison import OPKILN, Times, compete_on_threads, print_comparison, speedup_targets
from bench.peers.environment import ONEDNN, ONNX_RUNTIME, PYTORCH, cpu_flags
from bench.process import NATIVE, on_cpus
from bench.race import Contender
from bench.settings import Settings
from bench.worker import start_worker
from bench.workloads.cube import WORKLOADS, for_opkiln

ROUNDS = 21
SCALING = 0.9  # Of the number of threads.


def run(settings: Settings) -> list[report.Target]:
    workloads = settings.workloads(WORKLOADS)
    if not workloads:
        return []
    host_flags = cpu_flags(None)
    peers = settings.peers(
        peer for peer in [ONEDNN, ONNX_RUNTIME, PYTORCH] if peer.keeps_to(settings.isa, host_flags)
    )
    names = [OPKILN, *(peer.name for peer in peers)]
    with ExitStack() as stack:
        contenders: dict[tuple[str, int], Contender] = {}
        for threads in settings.thread_counts:
            with on_cpus(threads):
                ours = start_worker(
                    OPKILN, NATIVE / "opkiln_kernel", settings.isa or "", str(threads)
                )
                contenders[OPKILN, threads] = stack.enter_context(ours)
                for peer in peers:
                    theirs = peer.start(threads, settings.isa)
                    contenders[peer.name, threads] = stack.enter_context(theirs)
        cases = (workload.case() for workload in workloads)
        times = compete_on_threads(contenders, cases, settings, ROUNDS, for_opkiln)

    flags = cpu_flags(settings.isa)
    emulated = [workload.name for workload in workloads if workload.is_emulated(flags)]
    targets = []
    for threads, table in times.items():
        title = f"MatMul and Conv, {report.threads(threads)}"
        report.print_heading(title, f"Microseconds, against {', '.join(map(str, peers))}.")
        speedups = print_comparison(names, table, emulated)
        targets += speedup_targets(title, speedups, mean=1, least=0.95)
    compute_bound = [
        each.name for each in workloads if each.is_compute_bound and each.name not in emulated
    ]
    if len(times) > 1 and compute_bound:
        targets.append(print_scaling(names, compute_bound, times))
    return targets


def print_scaling(names: list[str], workloads: list[str], times: dict[int, Times]) -> report.Target:
    threads = max(times)
    scaling = {
        name: geometric_mean(
            times[1][workload][name] / times[threads][workload][name] for workload in known
        )
        for name in names
        if (known := [workload for workload in workloads if name in times[1][workload]])
    }
    report.print_heading(
        "Scaling",
        f"The time on 1 thread over that on {threads}: the geometric mean of the rows that count "
        "above, less the product of a single row, which memory bounds.",
    )
    report.print_header("Threads", *scaling)
    report.print_row(f"1 to {threads}", *map(report.times, scaling.values()))
    # Where CPUs share a core, no one can scale with their number.
    best_peer = max((ratio for name, ratio in scaling.items() if name != OPKILN), default=threads)
    limit = min(SCALING * threads, best_peer)
    what = f"MatMul and Conv: 1 thread / {threads}"
    if limit == best_peer:
        what += ", against the peers' best scaling"
    return report.Target(what, scaling[OPKILN], "at least", limit)
