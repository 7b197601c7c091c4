"""Runs one call on a stream in shared memory."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opkiln import _dtypes, _frames
from opkiln._answer import Answer, stream_ended
from opkiln._deadline import Deadline
from opkiln._driver import Driver
from opkiln._errors import Error
from opkiln._out import Out
from opkiln._retries import FinalError, as_stale
from opkiln._shared import system
from opkiln._shared.regions import Region, address_of, size_class
from opkiln._shared.ring import RingStream
from opkiln._shared.session import Session
from opkiln._shared.staging import Staging
from opkiln._shared.template import (
    DESTINATION,
    HEADER,
    INPUT,
    Layout,
    Template,
    encode_placed,
    encode_timeout,
)
from opkiln.v1 import kiln_pb2

Array = NDArray[Any]

# Waking a sleeper takes as long as a small call, so a call that was this brief last time is polled.
_BRIEF_SECONDS = 150e-6
# How long a call that is given up waits for the server to let go of the caller's `out`.
_CANCEL_SECONDS = 1.0
_NO_DESTINATION = _frames.length_prefix(DESTINATION, 0)


class SharedCall(Answer):
    """It takes an idle stream, and returns that to the session once the server has answered."""

    # The messages that follow the header. Making one may copy a piece of the inputs.
    _pieces: Iterator[bytes] | None = None
    # Whether the client reads any large input after the server may have begun to write.
    _reads_late = False
    # Whether the server may write to an array of the caller's.
    _has_offered_out = False

    def __init__(
        self,
        driver: Driver,
        session: Session,
        stream: RingStream,
        out: Out | None,
        deadline: Deadline,
    ) -> None:
        stream.calls += 1
        super().__init__(stream.calls, out)
        self._driver = driver
        self._session = session
        self._stream = stream
        self._deadline = deadline
        # The regions of all destinations that the server has heard of, and their arrays.
        self._offered: list[tuple[Region, Array]] = []

    async def run(self, template: Template, arrays: Sequence[Array]) -> None:
        """`arrays` fill the template's gaps. Afterward, `result` gives the outcome."""
        stream, history, is_sent = self._stream, template.history, False
        try:
            parts = template.parts.copy()
            for index, entry, start in template.small:
                parts[entry] = start + arrays[index].tobytes()
            if template.large and (others := self._place(template, arrays, parts)):
                await self._stage(template, others, parts)
            if self._deadline.timeout is not None:
                parts.append(encode_timeout(self._deadline.timeout))
            header = b"".join(parts)
            destinations = self._offer(history.outputs) if history.outputs else b""
            # Such a call cannot be repeated, so it must not find out by failing.
            if self._out and self._out.overlaps_input and not stream.is_connected():
                raise stream_ended()
            is_sent = True
            prefix = _frames.call_id_field(self.call_id) + _frames.length_prefix(
                HEADER, len(header)
            )
            stream.send(prefix + header + destinations)
            await self._converse(template)
        except BaseException as error:
            await self._give_up(error)
            if isinstance(error, ValueError | LookupError):
                raise self.malformed(error) from error
            if not isinstance(error, Error):
                raise
            if is_sent and self._has_offered_out and self._out and self._out.overlaps_input:
                raise FinalError(error.code, error.message) from None
            raise (error if self.answered or self.call_id == 1 else as_stale(error)) from None
        self._session.give_back(stream)

    async def _give_up(self, cause: BaseException) -> None:
        """Only the call's answer tells that the server has stopped writing.

        A region of the pool is simply not used again. The caller's own array is worth a wait, and
        without an answer it leaves shared memory.
        """
        try:
            if self._has_offered_out and not self.ended and not isinstance(cause, GeneratorExit):
                with suppress(Error, ValueError):
                    await self._cancel()
        finally:
            for region, array in () if self.ended else self._offered:
                region.is_spoiled = True
                if self._out and any(array is own for own in self._out.dense):
                    region.withdraw(array)
            self._session.close_stream(self._stream)

    async def _cancel(self) -> None:
        self._pieces, self._deadline = None, Deadline(_CANCEL_SECONDS)
        message = kiln_pb2.StreamRequest(call_id=self.call_id, cancel=True)
        self._stream.send(message.SerializeToString())
        while not self.ended:
            await self._next_response(0)

    # Inputs.

    def _place(
        self, template: Template, arrays: Sequence[Array], parts: list[bytes]
    ) -> dict[int, Array]:
        """Encodes the large inputs that lie in shared memory, and returns the others by index."""
        others, find = {}, self._session.pool.find
        for index, entry, description, is_nd in template.large:
            array = arrays[index]
            address = address_of(array)
            region = find(address)
            strides = _strides_of(array, address) if region and region.is_shared else None
            if region and strides is not None and (is_nd or not strides):
                offset = address - region.address
                parts[entry] = encode_placed(INPUT, description, region.number, offset, 0, strides)
            else:
                others[entry] = array
        return others

    async def _stage(
        self, template: Template, inputs: dict[int, Array], parts: list[bytes]
    ) -> None:
        staging = Staging(inputs)
        if (lease := await self._lease(size_class(staging.size))) is None:
            self._reads_late = True
            self._pieces = _frames.encode_frames(
                self.call_id, _frames.call_id_field(self.call_id), inputs
            )
            return
        self._staged = lease
        pending = self._reads_late = not staging.is_one_piece
        if pending:
            self._pieces = staging.copy_in_pieces(lease, self.call_id)
        else:
            staging.copy_all(lease)
        number = lease.region.number
        for _, entry, description, _ in template.large:
            if (offset := staging.offsets.get(entry)) is not None:
                parts[entry] = encode_placed(INPUT, description, number, offset, 0, (), pending)

    async def _lease(self, size: int) -> Any:
        """That of an idle region, or else of a new one that the server has attached, or None."""
        session, driver, deadline = self._session, self._driver, self._deadline
        if (idle := session.pool.take(size)) is not None:
            return idle
        if not session.can_allocate():
            return None
        if not (made := await driver.offload(partial(session.allocate, size), deadline)):
            return None
        lease, attached = made
        return lease if await driver.wait(attached, deadline) else None

    # Outputs.

    def _offer(self, layouts: Sequence[Layout | None], spare: list[Any] | None = None) -> bytes:
        """Encodes a destination for each output that can have one without waiting."""
        self.destinations = arrays = []
        encoded = b""
        for index, layout in enumerate(layouts):
            array = region = None
            if layout:
                array, region, offset = self._place_of_out(index, layout)
                if not region:
                    lease = spare[index] if spare else self._session.pool.take(layout.region_bytes)
                    if lease is not None:
                        array, region = np.ndarray(layout.shape, layout.dtype, lease), lease.region
            arrays.append(array)
            if layout and region and array is not None:
                self._offered.append((region, array))
                encoded += encode_placed(
                    DESTINATION, layout.description, region.number, offset, array.nbytes
                )
            else:
                encoded += _NO_DESTINATION
        return encoded

    def _place_of_out(self, index: int, layout: Layout) -> tuple[Array | None, Region | None, int]:
        """The caller's array for this output and where it lies, if the server may write there."""
        out = self._out
        if not out or (out.overlaps_input and self._reads_late):
            return None, None, 0
        if (array := out.landing(index, layout.dtype, layout.shape)) is None:
            return None, None, 0
        address = address_of(array)
        region = self._session.pool.find(address)
        if not region or region.is_spoiled or address % array.itemsize:
            return None, None, 0
        self._has_offered_out = True
        return array, region, address - region.address

    async def _offer_wanted(self, layouts: Sequence[Layout | None]) -> None:
        # The server uses none of the first offer once it has asked.
        self.destinations = ()
        self._offered.clear()
        leases = []
        for index, layout in enumerate(layouts):
            lease = None
            if layout and not self._place_of_out(index, layout)[1]:
                lease = await self._lease(layout.region_bytes)
            leases.append(lease)
        self._stream.send(_frames.call_id_field(self.call_id) + self._offer(layouts, leases))

    # Waiting.

    async def _converse(self, template: Template) -> None:
        history, started = template.history, monotonic()
        polls_until = started + _BRIEF_SECONDS if history.is_brief and template.is_small else 0
        await self._driver.give_way()
        while True:
            response = await self._next_response(polls_until)
            if self.ended:
                break
            if wanted := response.wants_destinations:
                history.outputs = [Layout.of(tensor) for tensor in wanted]
                await self._offer_wanted(history.outputs)
        history.is_brief = monotonic() - started < _BRIEF_SECONDS

    async def _next_response(self, polls_until: float) -> kiln_pb2.StreamResponse:
        """Meanwhile it sends what is left to send."""
        stream, driver = self._stream, self._driver
        while True:
            if stream.has_input() and (frame := stream.receive()) is not None:
                return self.receive(frame)
            if stream.backlog and stream.flush():
                continue
            if self._pieces and not stream.backlog:
                await self._send_piece(self._pieces)
            elif polls_until and monotonic() < polls_until:
                system.yield_cpu()
                await driver.give_way()
            elif stream.prepare_to_sleep():
                is_connected = await driver.sleep_on(stream.socket, self._deadline)
                if not (is_connected or stream.has_input()):
                    raise stream_ended()

    async def _send_piece(self, pieces: Iterator[bytes]) -> None:
        self._deadline.check()
        if (piece := next(pieces, None)) is None:
            self._pieces = None
        else:
            self._stream.send(piece)
            await self._driver.give_way()


def _strides_of(array: Array, address: int) -> tuple[int, ...] | None:
    """Its steps in elements, which are none if it is dense. None if the server cannot read it."""
    width = array.itemsize
    if address % width or not _dtypes.is_on_wire(array.dtype):
        return None
    if array.flags.c_contiguous:
        return ()
    steps = [step if size > 1 else 0 for size, step in zip(array.shape, array.strides, strict=True)]
    return None if any(step % width for step in steps) else tuple(step // width for step in steps)
