"""A float32 Add at the sizes that show a transport's costs."""

from dataclasses import dataclass, replace

from bench.case import Case
from bench.workloads.vector import ADD


@dataclass(frozen=True)
class RoundTrip:
    # The size of each input.
    name: str
    bytes: int

    def case(self) -> Case:
        return replace(ADD.case((1, self.bytes // 4)), counts_overhead=True)


LARGE = RoundTrip("16 MiB", 2**24)
MEDIUM = RoundTrip("1 MiB", 2**20)
SMALL = RoundTrip("1 KiB", 2**10)
ROUND_TRIPS = [LARGE, MEDIUM, SMALL]
