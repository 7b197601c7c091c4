"""Markdown for docs/performance.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Target:
    """A measured ratio and the limit that it must keep."""

    what: str
    ratio: float
    rule: Literal["at least", "at most"]
    limit: float
    # For a speed-up over a peer that the chart shows.
    charted: bool = False

    @property
    def holds(self) -> bool:
        return self.ratio >= self.limit if self.rule == "at least" else self.ratio <= self.limit


def print_heading(title: str, text: str) -> None:
    print(f"\n### {title}\n\n{text}\n", flush=True)


def print_header(*columns: str) -> None:
    """Opens a table whose first column is text and whose others are figures."""
    print_row(*columns)
    print("|---|" + "--:|" * (len(columns) - 1), flush=True)


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_targets(targets: Sequence[Target]) -> None:
    print("\n### Targets\n")
    print_header("Ratio", "Measured", "Target", "Holds")
    for target in targets:
        goal = f"{target.rule} {times(target.limit)}"
        print_row(target.what, times(target.ratio), goal, "yes" if target.holds else "**no**")


def figure(value: float) -> str:
    """At least three significant digits: 1,234 and 12.3 and 1.23."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def microseconds(nanoseconds: float) -> str:
    return figure(nanoseconds / 1000)


def threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


def times(ratio: float) -> str:
    return figure(ratio) + "\N{MULTIPLICATION SIGN}"
