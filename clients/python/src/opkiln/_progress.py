"""Shows how far a long transfer has come."""

import sys
import time
from typing import Self

_FIRST_DRAW_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


class ProgressLine:
    """Redraws one line of standard error, if that is a terminal. Leaving its block erases it."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._is_wanted = bool(sys.stderr) and sys.stderr.isatty()
        self._next_draw = time.monotonic() + _FIRST_DRAW_SECONDS
        self._width = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_wanted = False
        if self._width:
            print("\r" + " " * self._width, end="\r", file=sys.stderr, flush=True)

    def update(self, done: int, total: int) -> None:
        now = time.monotonic()
        # The last state stays on show while the server finishes.
        if self._is_wanted and (now >= self._next_draw or (done == total and self._width)):
            line = f"{self._title}: {done / total:.0%} of {total / 2**20:,.0f} MiB"
            self._next_draw, self._width = now + _REDRAW_SECONDS, len(line)
            print("\r" + line, end="", file=sys.stderr, flush=True)
