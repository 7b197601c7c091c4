"""Markdown for docs/performance.md."""

import io
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Target:
    """A measured ratio and the limit that it must keep."""

    what: str
    ratio: float
    rule: Literal["at least", "at most"]
    limit: float
    # Its name in the chart, if it is a speed-up over a peer that is shown there.
    label: str = ""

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


def table_of_targets(targets: Sequence[Target]) -> str:
    with redirect_stdout(io.StringIO()) as table:
        print_header("Ratio", "Measured", "Target", "Holds")
        for target in targets:
            goal = f"{target.rule} {times(target.limit)}"
            print_row(target.what, times(target.ratio), goal, "yes" if target.holds else "**no**")
    return table.getvalue()


def transcript() -> AbstractContextManager[io.StringIO]:
    """Keeps what is printed meanwhile, which still shows as it comes."""
    terminal = sys.stdout

    class Tee(io.StringIO):
        def write(self, text: str) -> int:
            print(text, end="", file=terminal, flush=True)
            return super().write(text)

    return redirect_stdout(Tee())


def figure(value: float) -> str:
    """At least three significant digits: 1,234 and 12.3 and 1.23."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def microseconds(nanoseconds: float) -> str:
    return figure(nanoseconds / 1000)


def threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


def times(ratio: float) -> str:
    return figure(ratio) + "\N{MULTIPLICATION SIGN}"
