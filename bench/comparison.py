"""opkiln's times beside its peers': their table, and the targets that follow from it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from statistics import geometric_mean

from bench import report
from bench.case import Case
from bench.race import Contender, compete
from bench.settings import Settings

OPKILN = "opkiln"
TURN_SECONDS = 0.008

# Nanoseconds, by workload and then by contender.
Times = dict[str, dict[str, float]]


def compete_on_threads(
    contenders: Mapping[tuple[str, int], Contender],
    cases: Iterable[Case],
    settings: Settings,
    rounds: int,
    for_opkiln: Callable[[Case], Case] = lambda case: case,
) -> dict[int, Times]:
    """A contender has a name and a number of threads. All are in one race, for each case."""
    times: dict[int, Times] = {threads: {} for _, threads in contenders}
    for case in cases:
        ours = for_opkiln(case)
        entries = {
            key: (each, ours if key[0] == OPKILN else case) for key, each in contenders.items()
        }
        excused = [key for key in entries if case.peers_may_saturate and key[0] != OPKILN]
        row = compete(entries, settings.folder, settings.rounds(rounds), TURN_SECONDS, excused)
        for (name, threads), time in row.items():
            calls = entries[name, threads][1].burst.calls
            times[threads].setdefault(case.name, {})[name] = time / calls
    return times


def print_comparison(
    names: list[str], times: Times, emulated: Collection[str] = ()
) -> dict[str, float]:
    """Returns opkiln's speed-up over the best peer at each workload that counts.

    One does not if no peer can run it, or if it is among those whose dtype the peers only emulate.
    """
    rival = "Best peer" if len(names) > 2 else names[1]
    report.print_header("Workload", *names, f"{rival} / {OPKILN}")
    speedups = {}
    for workload, row in times.items():
        cells = [report.microseconds(row[name]) if name in row else "-" for name in names]
        verdict = "-"
        if workload in emulated:
            verdict = "emulated"
        elif peers := [row[name] for name in names if name in row and name != OPKILN]:
            speedups[workload] = min(peers) / row[OPKILN]
            verdict = report.times(speedups[workload])
        report.print_row(workload, *cells, verdict)
    if len(speedups) > 1:
        mean = report.times(geometric_mean(speedups.values()))
        report.print_row("**Geometric mean**", *[""] * len(names), f"**{mean}**")
    return speedups


def speedup_targets(
    title: str, speedups: dict[str, float], *, mean: float, least: float
) -> list[report.Target]:
    if not speedups:
        return []
    ratios = speedups.values()
    what = f"{title}: best peer / {OPKILN}"
    return [
        report.Target(what, geometric_mean(ratios), "at least", mean, label=title),
        report.Target(f"{what}, at worst", min(ratios), "at least", least),
    ]
