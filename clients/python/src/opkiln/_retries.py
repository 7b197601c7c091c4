"""When to send a call again."""

import math
import random
import time

import grpc

from opkiln._deadline import Deadline
from opkiln._errors import Error, is_failure_to_connect, may_have_been_delivered

DEFAULT_RETRY_SECONDS = 3.0

_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.25
# A call that crashes servers must not go round them all. Its last try waits until a proxy has
# noticed the first loss, which may be all that broke the second stream.
_MOST_DELIVERIES = 3
_LAST_PAUSE_SECONDS = 2.0


class StaleStreamError(Error):
    """A stream that had been idle ended without an answer. Most likely it was dead already."""


class FinalError(Error):
    """A call may have overwritten one of its inputs, so it must not be sent again."""


def as_stale(error: Error) -> Error:
    """For the error with which a stream that had been idle has ended, without an answer."""
    # A token that was revoked, and a timeout, are no faults of the stream.
    if error.code in {grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.DEADLINE_EXCEEDED}:
        return error
    return StaleStreamError(error.code, error.message, error.retry_after)


class RetryPolicy:
    """One client's retry settings. It waits for a server only if it has reached one before."""

    def __init__(self, seconds: float) -> None:
        if not seconds >= 0:
            raise Error(grpc.StatusCode.INVALID_ARGUMENT, "retry_seconds must be 0 or more")
        self.seconds = seconds
        self.reached_server = False


class Attempts:
    """The attempts of one call. The time for retries starts with the first failure."""

    def __init__(self, policy: RetryPolicy, deadline: Deadline, *, repeatable: bool) -> None:
        self._policy = policy
        self._repeatable = repeatable
        self._deadline = deadline.end
        self._give_up = math.inf
        self._pause = _FIRST_PAUSE_SECONDS
        self._deliveries = 0
        self.has_failed = False

    def succeeded(self) -> None:
        self._policy.reached_server = True

    def pause_after(self, error: Error) -> float | None:
        """The seconds to wait before the next attempt, or None if there is to be none."""
        self.has_failed = True
        if isinstance(error, FinalError):
            return None
        is_delivery = error.code is grpc.StatusCode.UNAVAILABLE and may_have_been_delivered(error)
        self._deliveries += is_delivery
        if self._deliveries == _MOST_DELIVERIES:
            cause = "three servers went away under this call, which may be what stops them"
            raise Error(error.code, f"{cause}: {error.message}") from None
        if isinstance(error, StaleStreamError):
            return _FIRST_PAUSE_SECONDS
        if error.code is not grpc.StatusCode.DEADLINE_EXCEEDED and not is_failure_to_connect(error):
            self._policy.reached_server = True
        can_help = error.code is grpc.StatusCode.UNAVAILABLE and self._policy.reached_server
        if not (can_help and self._repeatable):
            return None
        now = time.monotonic()
        self._give_up = min(self._give_up, self._deadline, now + self._policy.seconds)
        # At random, so that the clients of a lost replica do not all come back at once.
        pause = self._pause * random.uniform(0.5, 1)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        if is_delivery and self._deliveries == _MOST_DELIVERIES - 1:
            pause = min(_LAST_PAUSE_SECONDS, (self._give_up - now) * 2 / 3)
        return pause if now + pause < self._give_up else None
