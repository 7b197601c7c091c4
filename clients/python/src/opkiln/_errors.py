"""The one exception that a failed call raises, and the one warning."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from opkiln.v1 import kiln_pb2

_CODES = {code.value[0]: code for code in grpc.StatusCode if code is not grpc.StatusCode.OK}

# How gRPC reports an RPC that a proxy has cut, where a lost connection is UNAVAILABLE.
_CUT = re.compile("RST_STREAM|Stream removed")
_NO_CONNECTION = re.compile("failed to connect to all addresses|errors resolving|DNS resolution")
# How gRPC reports a proxy that has no replica.
_NO_REPLICA = "status: 503"
# A draining server marks its refusal of a call with a retry time, but not the status with which it
# ends a stream or refuses another RPC.
_DRAINING = "this server is stopping"


class Error(Exception):
    """A call failed.

    Attributes:
        code: The kind of failure.
        message: The cause, for a person to read.
        retry_after: Seconds after which the server expects the same call to succeed, or None
            when it gave no such hint.
        findings: For a plugin, every finding of its run, warnings too.
        printed: For a plugin, the output of printf and DumpTensor.
    """

    def __init__(
        self, code: grpc.StatusCode, message: str, retry_after: float | None = None
    ) -> None:
        super().__init__(code, message, retry_after)
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.findings: list[str] = []
        self.printed = ""

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


class KernelWarning(UserWarning):
    """A harmless finding in a plugin, such as a tensor that is never freed."""


@contextmanager
def blame(op: str, argument: str) -> Iterator[None]:
    """Reports an argument that cannot be encoded as the server reports one that it refuses."""
    try:
        yield
    except (OverflowError, TypeError, ValueError) as error:
        raise Error(grpc.StatusCode.INVALID_ARGUMENT, f"{op}: {argument}: {error}") from None


@contextmanager
def ignore_not_found() -> Iterator[None]:
    """Ends the block quietly if what it asked for is NOT_FOUND."""
    try:
        yield
    except Error as error:
        if error.code is not grpc.StatusCode.NOT_FOUND:
            raise


def client_closed() -> Error:
    return Error(grpc.StatusCode.CANCELLED, "the client is closed")


def from_call_error(error: kiln_pb2.CallError) -> Error:
    code = _CODES.get(error.code, grpc.StatusCode.UNKNOWN)
    failure = Error(code, error.message, error.retry_after_ms / 1000 or None)
    failure.findings, failure.printed = list(error.findings), error.printed
    if error.printed:
        failure.add_note(f"The plugin printed:\n{error.printed}")
    return failure


def from_rpc_error(error: Any) -> Error:
    """Takes the blocking or the asyncio kind, which share their methods but no type."""
    details = error.details() or ""
    if error.code().name in {"CANCELLED", "INTERNAL", "UNKNOWN"} and _CUT.search(details):
        return Error(grpc.StatusCode.UNAVAILABLE, f"the stream broke: {details}")
    return Error(error.code(), details)


def is_failure_to_connect(error: Error) -> bool:
    return error.code is grpc.StatusCode.UNAVAILABLE and bool(_NO_CONNECTION.search(error.message))


def may_have_been_delivered(error: Error) -> bool:
    """Whether an UNAVAILABLE call may have reached a server, and so may be what stopped it."""
    is_refusal = error.retry_after is not None or _DRAINING in error.message
    return not (is_refusal or _NO_REPLICA in error.message or is_failure_to_connect(error))


def may_be_wrong_graph(error: Error) -> bool:
    """Whether a call by name may have failed because its inputs were meant for another graph."""
    return error.code in {grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNIMPLEMENTED}


def is_own_cancellation(error: BaseException) -> bool:
    """Whether the task itself was cancelled. gRPC reports a cancelled RPC with the same error."""
    task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
    return task is not None and task.cancelling() > 0
