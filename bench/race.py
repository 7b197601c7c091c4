"""Times contenders against each other in short turns, so that a drifting host slows all alike."""

from collections.abc import Collection, Mapping
from pathlib import Path
from statistics import quantiles
from typing import Any, Protocol, TypeVar

from bench.call import Array, Call, Tensor
from bench.case import Case, WrongResultError

Key = TypeVar("Key")


class Contender(Protocol):
    """bench/worker.py describes each method."""

    def load(self, call: Call) -> dict[str, Any]: ...
    def time_ns(self, seconds: float) -> float: ...
    def result(self, output: Tensor, /) -> Array: ...


def race(contenders: Mapping[Key, Contender], rounds: int, turn_seconds: float) -> dict[Key, float]:
    """Each one's nanoseconds for its loaded call.

    That is the lower quartile of its turns, since a neighbour on the host only ever adds time.
    """
    keys = list(contenders)
    turns: dict[Key, list[float]] = {key: [] for key in keys}
    for round_ in range(rounds):
        first = round_ % len(keys)
        for key in keys[first:] + keys[:first]:
            turns[key].append(contenders[key].time_ns(turn_seconds))
    return {key: quantiles(times, method="inclusive")[0] for key, times in turns.items()}


def compete(
    entries: Mapping[Key, tuple[Contender, Case]],
    folder: Path,
    rounds: int,
    turn_seconds: float,
    excused: Collection[Key] = (),
) -> dict[Key, float]:
    """Races those that can run their case, and checks their last results.

    A wrong result ends the run, unless its contender is excused: that one only gets no time.
    """
    able: dict[Key, Contender] = {}
    calls: dict[int, Call] = {}
    for key, (contender, case) in entries.items():
        if id(case) not in calls:
            place = folder / f"case{len(calls)}"
            place.mkdir(exist_ok=True)
            calls[id(case)] = case.write(place)
        if "unsupported" not in contender.load(calls[id(case)]):
            able[key] = contender
    times = race(able, rounds, turn_seconds)
    for key, contender in able.items():
        case = entries[key][1]
        try:
            case.check(str(key), contender.result(calls[id(case)].output))
        except WrongResultError:
            if key not in excused:
                raise
            del times[key]
    return times
