"""How the asyncio client waits: on its event loop, and on threads for code that blocks."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import grpc

from opkiln._deadline import Deadline
from opkiln._driver import Dialogue, Driver, Rpc, Runner, run_sync
from opkiln._errors import Error, is_own_cancellation
from opkiln._exchange import Exchange
from opkiln._routing import Destination
from opkiln._streams import Stream, Timer

# gRPC puts this, as INTERNAL, in place of the status of a stream that ends under a write.
_FAILED_WRITE = "Internal error from Core"

# The event loop does not keep its tasks alive.
_retiring: set[asyncio.Task[None]] = set()

_T = TypeVar("_T")


class _AsyncStream(Stream):
    def __init__(self, destination: Destination, start: Callable[..., Any]) -> None:
        super().__init__(destination, start)
        self._rpc = start()
        self._first_status = _watch_status(self._rpc)
        # gRPC never wakes a write whose stream is cancelled before it has opened.
        self._opening = asyncio.create_task(self._rpc.wait_for_connection())

    async def run(self, exchange: Exchange) -> None:
        try:
            await self._opening
            await self._exchange(exchange)
            if self.calls == 1:
                self.read_headers(await self._rpc.initial_metadata())
        except asyncio.CancelledError as error:
            if self.abort_reason and not is_own_cancellation(error):
                raise self.abort_reason from None
            raise

    def cancel(self) -> None:
        self._opening.cancel()
        self._rpc.cancel()

    def retire(self) -> None:
        task = asyncio.create_task(self._half_close())
        _retiring.add(task)
        task.add_done_callback(_retiring.discard)

    @staticmethod
    def call_later(seconds: float, action: Callable[[], None]) -> Timer:
        return asyncio.get_running_loop().call_later(seconds, action)

    async def _exchange(self, exchange: Exchange) -> None:
        try:
            if exchange.has_chunks:
                await self._send_while_receiving(exchange)
            else:
                await self._send(exchange)
                await self._receive(exchange)
        except grpc.aio.AioRpcError as error:
            if error.details() != _FAILED_WRITE:
                raise
            status = self._first_status()
            if status.code() is grpc.StatusCode.OK or status.details() == _FAILED_WRITE:
                raise Error(grpc.StatusCode.UNAVAILABLE, "the stream broke while sending") from None
            raise status from None

    async def _half_close(self) -> None:
        with suppress(grpc.RpcError, grpc.aio.BaseError):
            await self._rpc.done_writing()
            await self._rpc.code()

    async def _send_while_receiving(self, exchange: Exchange) -> None:
        sender = asyncio.create_task(self._send(exchange))
        sender.add_done_callback(self._abort_if_failed)
        try:
            await self._receive(exchange)
            await sender
        finally:
            sender.cancel()

    def _abort_if_failed(self, sender: asyncio.Task[None]) -> None:
        if not sender.cancelled() and (error := sender.exception()):
            self.abort(Error(grpc.StatusCode.UNKNOWN, f"cannot send the inputs: {error!r}"))

    async def _send(self, exchange: Exchange) -> None:
        # Reading tells why a stream has ended; writing only tells that it has.
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            for frame in exchange.frames():
                await self._rpc.write(frame)

    async def _receive(self, exchange: Exchange) -> None:
        while not exchange.ended:
            frame = await self._rpc.read()
            exchange.receive(frame if isinstance(frame, bytes) else None)


class AsyncDriver(Driver):
    api = grpc.aio
    stream_type = _AsyncStream

    async def exchange(self, stream: Stream, exchange: Exchange, deadline: Deadline) -> None:
        if deadline.timeout is None:
            return await stream.run(exchange)
        return await _within(deadline, stream.run(exchange))

    async def unary(self, rpc: Rpc, message: Any) -> Any:
        return await rpc(message)

    async def with_headers(self, method: Any, **options: Any) -> tuple[Any, dict[str, Any]]:
        call = method(b"", **options)
        return await call, dict(list(await call.initial_metadata()))

    async def upload(self, rpc: Rpc, messages: Iterator[Any]) -> Any:
        call = rpc(_off_the_loop(messages))
        first_status = _watch_status(call)
        try:
            return await call
        except grpc.aio.AioRpcError as error:
            if error.details() != _FAILED_WRITE:
                raise
        raise first_status()

    async def download(self, rpc: Rpc, message: Any, write: Callable[[bytes], object]) -> None:
        async for piece in rpc(message):
            await asyncio.to_thread(write, piece.data)

    async def converse(self, rpc: Rpc, dialogue: Dialogue) -> None:
        call = rpc()
        first_status = _watch_status(call)
        answer: Iterator[Any] | None = iter([dialogue.first])
        try:
            await call.wait_for_connection()
            while answer is not None:
                if (response := await _take_turn(call, answer)) is grpc.aio.EOF:
                    return
                answer = dialogue.answer(response)
            with suppress(grpc.RpcError, asyncio.InvalidStateError):
                await call.done_writing()
            await call.code()
        except grpc.aio.AioRpcError as error:
            if error.details() != _FAILED_WRITE:
                raise
            raise first_status() from None
        finally:
            call.cancel()

    async def offload(self, work: Callable[[], _T], deadline: Deadline) -> _T:
        return await _within(deadline, asyncio.to_thread(work))

    def runner(self) -> Runner:
        loop = asyncio.get_running_loop()
        return lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, future: Future[_T], deadline: Deadline) -> _T:
        return await _within(deadline, asyncio.wrap_future(future))

    async def sleep_on(self, doorbell: socket.socket, deadline: Deadline) -> bool:
        loop = asyncio.get_running_loop()
        rung: asyncio.Future[None] = loop.create_future()
        descriptor = doorbell.fileno()
        loop.add_reader(descriptor, lambda: None if rung.done() else rung.set_result(None))
        try:
            await (rung if deadline.timeout is None else _within(deadline, rung))
        finally:
            loop.remove_reader(descriptor)
        try:
            return bool(doorbell.recv(64, socket.MSG_DONTWAIT))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    async def give_way(self) -> None:
        await asyncio.sleep(0)


async def _within(deadline: Deadline, work: Awaitable[_T]) -> _T:
    try:
        async with asyncio.timeout(deadline.seconds_left()) as scope:
            return await work
    except TimeoutError:
        if scope.expired():
            raise deadline.error() from None
        raise


async def _take_turn(call: Any, messages: Iterator[Any]) -> Any:
    """Sends the messages, and returns the next response."""
    # If a proxy resets the stream, gRPC drops a response that no read is waiting for.
    reading = asyncio.create_task(call.read())
    try:
        # Reading tells why an RPC has ended; writing only tells that it has.
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            async for message in _off_the_loop(messages):
                await call.write(message)
        return await reading
    finally:
        # This also keeps asyncio from logging the failure of a read that nobody awaited.
        reading.cancel()


async def _off_the_loop(items: Iterator[_T]) -> AsyncIterator[_T]:
    """For items that are read from a file."""
    while (item := await asyncio.to_thread(next, items, None)) is not None:
        yield item


def _watch_status(rpc: Any) -> Callable[[], grpc.aio.AioRpcError]:
    """A failed write may overwrite the status that ended an RPC, but only after a callback saw it.

    The function gives that status, once the RPC has ended.
    """
    heard: list[tuple[grpc.StatusCode, str]] = []
    rpc.add_done_callback(
        lambda ended: heard.append((run_sync(ended.code()), run_sync(ended.details())))
    )
    empty = grpc.aio.Metadata()
    return lambda: grpc.aio.AioRpcError(heard[0][0], empty, empty, heard[0][1])
