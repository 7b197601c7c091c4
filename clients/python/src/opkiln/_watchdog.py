"""Ends blocking calls whose time is up. A read from a gRPC stream has no timeout of its own."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# The thread wakes at least this often, and ends once it has no deadline to watch.
_LONGEST_SLEEP_SECONDS = 5.0


class Watchdog:
    """One thread for all deadlines, which a call that ends in time seldom wakes. Thread-safe."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._deadlines: dict[Callable[[], None], float] = {}
        self._next_wakeup = math.inf  # Infinite while there is no thread.

    @contextmanager
    def watch(self, seconds: float, expire: Callable[[], None]) -> Iterator[None]:
        """Calls `expire` if the block outlasts `seconds`, and never once the block is left."""
        deadline = time.monotonic() + seconds
        try:
            with self._changed:
                self._deadlines[expire] = deadline
                if self._next_wakeup == math.inf:
                    threading.Thread(target=self._run, name="opkiln-timeouts", daemon=True).start()
                    self._next_wakeup = deadline
                elif deadline < self._next_wakeup:
                    self._changed.notify()
            yield
        finally:
            with self._changed:
                self._deadlines.pop(expire, None)

    def _run(self) -> None:
        with self._changed:
            while True:
                now = time.monotonic()
                self._next_wakeup = min([now + _LONGEST_SLEEP_SECONDS, *self._deadlines.values()])
                self._changed.wait(self._next_wakeup - now)
                if not self._deadlines:
                    self._next_wakeup = math.inf
                    return
                self._expire_overdue()

    def _expire_overdue(self) -> None:
        now = time.monotonic()
        for expire in [key for key, deadline in self._deadlines.items() if deadline <= now]:
            del self._deadlines[expire]
            expire()
