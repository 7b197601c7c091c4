"""Decides whether a client's calls go through shared memory, and sends those that do."""

import math
import re
import threading
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import grpc
import numpy as np
from numpy.typing import NDArray

from opkiln import _dtypes
from opkiln._answer import Answer
from opkiln._deadline import Deadline
from opkiln._driver import Driver
from opkiln._errors import Error, client_closed, is_failure_to_connect
from opkiln._inputs import INLINE_BYTES, Input
from opkiln._operator import Operator
from opkiln._out import Out
from opkiln._request import Request
from opkiln._shared import system
from opkiln._shared.call import SharedCall
from opkiln._shared.regions import size_class
from opkiln._shared.session import OpenStreams, Session
from opkiln._shared.template import History, Template
from opkiln._targets import port_of, unix_address_of
from opkiln._tensor import Tensor
from opkiln.v1 import kiln_pb2

Array = NDArray[Any]
# Makes one attempt at OpenSharedMemory. It gives None if a proxy has passed the RPC on.
AskTicket: TypeAlias = Callable[[Deadline], Awaitable[kiln_pb2.OpenSharedMemoryResponse | None]]

# The longest that opening a session may take. It never takes over half of a call's time.
_OPENING_SECONDS = 2.0
_OPENING_POLL_SECONDS = 0.001
# How long calls use gRPC after an attempt that may have failed by chance, and after any other.
_SHORT_PAUSE_SECONDS = 1.0
_LONG_PAUSE_SECONDS = 600.0
_PASSING_FAULTS = {
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.UNAVAILABLE,
}
_MOST_KINDS = 1024


class SharedMemory:
    """One client's sessions, of which a new one follows each that has ended. Thread-safe.

    Attributes:
        session: The current one, which may not be open.
        templates: By signature, the calls that have succeeded in shared memory.
    """

    def __init__(self, driver: Driver, target: str, *, is_wanted: bool) -> None:
        self._driver = driver
        self._target = target
        # Those of earlier sessions too, which may still carry calls.
        self._streams = OpenStreams()
        self.session = Session(self._streams)
        self.templates: dict[Hashable, Template] = {}
        self._histories: dict[int, History] = {}
        self._is_closed = False
        self._opens_at = 0 if is_wanted and system.IS_SUPPORTED else math.inf
        self._opening = threading.Lock()

    def close(self) -> None:
        """Cancels the running calls. It takes no lock, so a finalizer may call it."""
        self._is_closed, self._opens_at = True, math.inf
        self.session.end()
        for reference in self._streams.valuerefs():
            if stream := reference():
                stream.hang_up()

    # Sessions.

    async def open(self, ask_ticket: AskTicket, deadline: Deadline) -> bool:
        """Whether there is a session. A failure to open one is no error."""
        self.session.end_if_server_has_gone()
        if self.session.is_open or time.monotonic() < self._opens_at:
            return self.session.is_open
        patience = Deadline(min(_OPENING_SECONDS, (deadline.end - time.monotonic()) / 2))
        # Waiting on the lock itself would block an event loop.
        while not self._opening.acquire(blocking=False):
            if time.monotonic() > patience.end:
                return False
            await self._driver.sleep(_OPENING_POLL_SECONDS)
        try:
            if not self.session.is_open and time.monotonic() >= self._opens_at:
                await self._open(ask_ticket, patience)
        finally:
            self._opening.release()
        return self.session.is_open

    async def _open(self, ask_ticket: AskTicket, patience: Deadline) -> None:
        if self.session.has_ended:
            self.session = Session(self._streams)
        pause = _LONG_PAUSE_SECONDS
        try:
            if (ticket := await ask_ticket(patience)) and await self._redeem(ticket, patience):
                return
        except Error as error:
            if error.code in _PASSING_FAULTS:
                # An RPC that finds no connection fails at once, and costs the server nothing.
                pause = 0 if is_failure_to_connect(error) else _SHORT_PAUSE_SECONDS
        self._opens_at = max(self._opens_at, time.monotonic() + pause)
        if pause == _LONG_PAUSE_SECONDS:
            self.session.end()

    async def _redeem(self, ticket: kiln_pb2.OpenSharedMemoryResponse, patience: Deadline) -> bool:
        if not (address := self._address_of(ticket)):
            return False
        session, is_open = self.session, False
        try:
            opened = session.open(address, ticket.ticket, ticket.proof)
            is_open = await self._driver.wait(opened, patience) and not self._is_closed
        finally:
            if not is_open:
                session.end()
        return is_open

    def _address_of(self, ticket: kiln_pb2.OpenSharedMemoryResponse) -> str | None:
        """None if something stands between the client and the server."""
        if not ticket.socket:
            return unix_address_of(self._target)
        is_direct = ticket.port == port_of(self._target)
        is_id = re.fullmatch("[0-9a-f]{1,64}", ticket.socket)
        return f"\0opkiln-{ticket.socket}" if is_direct and is_id else None

    # Arrays.

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """An array that is made before the first call is attached when the session opens."""
        size = math.prod(shape) * dtype.itemsize
        session = self.session
        if size <= INLINE_BYTES or not (session.is_open or time.monotonic() >= self._opens_at):
            return np.empty(shape, dtype)
        if (lease := session.pool.take(size_class(size))) is None:
            if not session.can_allocate() or not (made := session.allocate(size_class(size))):
                return np.empty(shape, dtype)
            lease, attached = made
            if session.is_open:
                with suppress(TimeoutError):
                    attached.result(_OPENING_SECONDS)
        return np.ndarray(shape, dtype, lease)

    # Calls.

    async def execute(self, request: Request, *, fresh: bool) -> Answer | None:
        """Makes one attempt at a call. Returns None, with nothing sent, if gRPC must carry it."""
        template = self._template_of(request, list(request.large_inputs))
        arrays = list(request.large_inputs.values())
        if fresh:
            # They may have died with the one that failed.
            self.session.close_idle_streams()
        return await self.run(template, arrays, request.out, request.deadline)

    async def run(
        self, template: Template, arrays: Sequence[Array], out: Out | None, deadline: Deadline
    ) -> Answer | None:
        """As `execute`."""
        session = self.session
        while True:
            try:
                stream = session.idle_streams.pop()
                break
            except IndexError:
                if not (added := session.add_stream()) or not await self._driver.wait(
                    added, deadline
                ):
                    return None
        call = SharedCall(self._driver, session, stream, out, deadline)
        try:
            await call.run(template, arrays)
        except Error:
            if self._is_closed:
                raise client_closed() from None
            raise
        return call

    def remember(self, signature: Hashable, request: Request, inputs: Sequence[Input]) -> None:
        """Keeps the template of a call that has succeeded."""
        if isinstance(request.op, Operator):
            inputs = [value for value in inputs if value is not None]
        gaps = {i: x for i, x in enumerate(inputs) if isinstance(x, np.ndarray | Tensor)}
        if all(_dtypes.is_on_wire(x.dtype) for x in gaps.values()):
            if len(self.templates) >= _MOST_KINDS:
                self.templates.clear()
            self.templates[signature] = self._template_of(request, list(gaps))

    def _template_of(self, request: Request, gaps: Sequence[int]) -> Template:
        template = Template(request, gaps)
        if len(self._histories) >= _MOST_KINDS:
            self._histories.clear()
        template.history = self._histories.setdefault(template.kind, template.history)
        return template
