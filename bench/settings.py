"""What one run of the benchmarks covers, and how long it takes over each figure."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

CPUS = len(os.sched_getaffinity(0))
QUICK_ROUNDS = 3


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)


@dataclass(frozen=True)
class Settings:
    folder: Path
    isa: str | None = None
    # Patterns for the names of workloads and of peers.
    only: str = ""
    against: str = ""
    threads: int | None = None
    quick: bool = False

    def picks(self, name: str) -> bool:
        return _matches(self.only, name)

    def workloads(self, workloads: Iterable[T]) -> list[T]:
        return [workload for workload in workloads if self.picks(workload.name)]

    def peers(self, peers: Iterable[T]) -> list[T]:
        chosen = [peer for peer in peers if _matches(self.against, peer.name)]
        if not chosen:
            raise RuntimeError(f"--against {self.against} matches none of this suite's peers")
        return chosen

    def rounds(self, full: int) -> int:
        return min(full, QUICK_ROUNDS) if self.quick else full

    @property
    def thread_counts(self) -> list[int]:
        return [self.threads] if self.threads else sorted({1, CPUS})


def _matches(pattern: str, name: str) -> bool:
    """An x on the keyboard stands for the multiplication sign too."""
    return bool(re.search(pattern, name.replace("\N{MULTIPLICATION SIGN}", "x"), re.IGNORECASE))
