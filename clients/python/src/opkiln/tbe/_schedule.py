"""Schedules and builds. The server's compiler does both, so these only say what is to be built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opkiln._operands import as_tensor
from opkiln._trace import Traced, fail
from opkiln.tbe._operator import Build

__all__ = ["Schedule", "auto_schedule", "build", "cce_build_code"]


@dataclass(frozen=True)
class Schedule:
    """The tensors that a kernel computes."""

    results: list[Traced]


def auto_schedule(result: Traced | Sequence[Traced]) -> Schedule:
    """Takes the operator's result, or a list of several."""
    results = result if isinstance(result, Sequence) else [result]
    return Schedule([as_tensor(each) for each in results])


def build(schedule: Schedule | Sequence[Schedule], config: Mapping[str, Any]) -> None:
    """Ends the operator.

    The config's "tensor_list" has a placeholder for each input, in the call's order, and then the
    results. "print_ir" prints the graph. Its other keys change nothing. An operator for dynamic
    shapes gives a list of schedules and a list of such lists, which here have one item each.
    """
    if isinstance(schedule, list | tuple) and len(schedule) == 1:
        schedule = schedule[0]
    if not isinstance(schedule, Schedule):
        fail(f"got {schedule!r} where the result of auto_schedule belongs")
    if "tensor_list" not in config:
        fail('the config has no "tensor_list"')
    listed = config["tensor_list"]
    if len(listed) == 1 and isinstance(listed[0], list | tuple):
        listed = listed[0]
    tensors = [as_tensor(each) for each in listed if each is not None]
    Build.current().finish(tensors, schedule.results, print_ir=bool(config.get("print_ir")))


def cce_build_code(schedule: Schedule, config: Mapping[str, Any]) -> None:
    """The older name of `build`."""
    build(schedule, config)
