"""A timeout that several steps share."""

import math
import time

import grpc

from opkiln._errors import Error


class Deadline:
    """Ends `timeout` plus `grace` seconds after it is made. None and infinity mean no limit."""

    def __init__(self, timeout: float | None = None, grace: float = 0) -> None:
        self.timeout = None if timeout == math.inf else timeout
        self.end = math.inf if timeout is None else time.monotonic() + timeout + grace

    def seconds_left(self) -> float | None:
        return None if self.timeout is None else self.end - time.monotonic()

    def check(self) -> None:
        if self.end <= time.monotonic():
            raise self.error()

    def error(self) -> Error:
        return Error(grpc.StatusCode.DEADLINE_EXCEEDED, f"no result within {self.timeout} s")


NO_DEADLINE = Deadline()
