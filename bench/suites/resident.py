"""The `execute_ns` of calls in a row on resident tensors, against the bare kernel."""

from contextlib import ExitStack
from statistics import geometric_mean
from typing import Any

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
BARE, SERVED = "Bare kernel", "`execute_ns`"


class ResidentCall:
    """A contender whose inputs and results stay in the server, and whose time is the server's."""

    def __init__(self, kiln: opkiln.Client, case: Case, stack: ExitStack) -> None:
        self._kiln = kiln
        self._case = case
        self._inputs = [kiln.upload(array) for array in case.inputs]
        for handle in self._inputs:
            stack.callback(handle.free)

    def load(self, call: Call) -> dict[str, Any]:  # noqa: ARG002 (it has its case already)
        return {}

    def time_ns(self, seconds: float) -> float:
        return median_ns(self._execute_ns, seconds)

    def result(self, _output: Tensor, /) -> Array:
        handle = self._call().outputs[0]
        array: Array = handle.numpy()
        handle.free()
        return array

    def _call(self) -> opkiln.Result:
        return self._kiln.call(self._case.operator, *self._inputs, keep=True, **self._case.attrs)

    def _execute_ns(self) -> int:
        result = self._call()
        result.outputs[0].free()
        return result.stats.execute_ns


def run(settings: Settings) -> list[report.Target]:
    workloads = settings.workloads(WORKLOADS)
    if not workloads:
        return []
    report.print_heading("Resident tensors", "Microseconds, on 64 Ki elements.")
    report.print_header("Workload", BARE, SERVED, "Ratio")
    ratios = []
    with (
        start_worker(BARE, NATIVE / "opkiln_kernel", settings.isa or "", "0") as bare,
        start_opkiln(settings.isa) as address,
        opkiln.connect(address) as kiln,
    ):
        for workload in workloads:
            case = workload.case(workload.shape(ELEMENTS))
            with ExitStack() as stack:
                entries: dict[str, tuple[Contender, Case]] = {
                    BARE: (bare, case),
                    SERVED: (ResidentCall(kiln, case, stack), case),
                }
                times = compete(entries, settings.folder, settings.rounds(ROUNDS), TURN_SECONDS)
            ratios.append(times[SERVED] / times[BARE])
            cells = [report.microseconds(times[name]) for name in (BARE, SERVED)]
            report.print_row(workload.name, *cells, report.times(ratios[-1]))
    report.print_row("**Geometric mean**", "", "", f"**{report.times(geometric_mean(ratios))}**")
    what = "Resident tensors: `execute_ns` / bare kernel, at worst"
    return [report.Target(what, max(ratios), "at most", 1.5)]
