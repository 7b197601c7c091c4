"""The `execute_ns` of calls in a row on resident tensors, against the bare kernel.

The Python client makes the calls, in one race with the bare kernels. Where is the worst case: its
tensors take 832 KiB of an L2 cache of 1 MiB, which the rest of a call needs too. The RPC that frees
a kept result likewise pushes the inputs out of the nearest caches.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np

import opkiln
from bench import report
from bench.call import Array, Call, Tensor
from bench.case import Case
from bench.comparison import TURN_SECONDS
from bench.peers.serve import median_ns
from bench.process import NATIVE, start_opkiln
from bench.race import Contender, compete
from bench.settings import Settings
from bench.worker import start_worker
from bench.workloads.vector import WORKLOADS

ELEMENTS = 2**16
ROUNDS = 15
BARE, IN_A_ROW, KEPT = "Bare kernel", "In a row", "Kept and freed"


class ResidentCall:
    """A contender whose inputs stay in the server, and whose time is the server's."""

    def __init__(self, call: Callable[..., opkiln.Result]) -> None:
        self._call = call

    def load(self, call: Call) -> dict[str, Any]:  # noqa: ARG002 (it has its case already)
        return {}

    def time_ns(self, seconds: float) -> float:
        return median_ns(self._execute_ns, seconds)

    def result(self, _output: Tensor, /) -> Array:
        return np.asarray(self._call().outputs[0])

    def _execute_ns(self) -> int:
        return self._call().stats.execute_ns


class KeptCall(ResidentCall):
    """Its result stays in the server too, and a further RPC frees it."""

    def result(self, _output: Tensor, /) -> Array:
        with self._call(keep=True).outputs[0] as handle:
            return np.asarray(handle.numpy())

    def _execute_ns(self) -> int:
        result = self._call(keep=True)
        result.outputs[0].free()
        return result.stats.execute_ns


def run(settings: Settings) -> list[report.Target]:
    workloads = settings.workloads(WORKLOADS)
    if not workloads:
        return []
    report.print_heading("Resident tensors", "Microseconds of `execute_ns`, on 64 Ki elements.")
    report.print_header("Workload", BARE, IN_A_ROW, KEPT, "In a row / bare")
    ratios = []
    with (
        start_worker(BARE, NATIVE / "opkiln_kernel", settings.isa or "", "0") as bare,
        start_opkiln(settings.isa) as address,
        opkiln.connect(address) as kiln,
    ):
        for workload in workloads:
            case = workload.case(workload.shape(ELEMENTS))
            with ExitStack() as stack:
                handles = [stack.enter_context(kiln.upload(array)) for array in case.inputs]
                call = partial(kiln.call, case.operator, *handles, **case.attrs)
                entries: dict[str, tuple[Contender, Case]] = {
                    BARE: (bare, case),
                    IN_A_ROW: (ResidentCall(call), case),
                    KEPT: (KeptCall(call), case),
                }
                times = compete(entries, settings.folder, settings.rounds(ROUNDS), TURN_SECONDS)
            ratios.append(times[IN_A_ROW] / times[BARE])
            cells = map(report.microseconds, times.values())
            report.print_row(workload.name, *cells, report.times(ratios[-1]))
    report.print_row(
        "**Geometric mean**", "", "", "", f"**{report.times(geometric_mean(ratios))}**"
    )
    what = "Resident tensors: `execute_ns` / bare kernel, at worst"
    return [report.Target(what, max(ratios), "at most", 1.5)]
