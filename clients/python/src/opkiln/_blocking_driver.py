"""How the blocking client waits: its coroutines block their thread, and never suspend."""

import select
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain
from queue import SimpleQueue
from socket import socket
from typing import Any, TypeVar

import grpc

from opkiln._deadline import Deadline
from opkiln._driver import Dialogue, Driver, Rpc, Runner, run_sync
from opkiln._exchange import Exchange
from opkiln._routing import Destination
from opkiln._streams import Stream, Timer
from opkiln._watchdog import Watchdog

_T = TypeVar("_T")


class _BlockingStream(Stream):
    """gRPC's own thread sends the frames, so the caller reads results while inputs still leave."""

    def __init__(self, destination: Destination, start: Callable[..., Any]) -> None:
        super().__init__(destination, start)
        self._outbox: SimpleQueue[Iterator[bytes] | None] = SimpleQueue()
        self._rpc = start(chain.from_iterable(iter(self._outbox.get, None)))

    async def run(self, exchange: Exchange) -> None:
        self._outbox.put(exchange.frames())
        while not exchange.ended:
            exchange.receive(next(self._rpc, None))
        if self.calls == 1:
            self.read_headers(self._rpc.initial_metadata())

    def cancel(self) -> None:
        self._rpc.cancel()
        self._outbox.put(None)

    def retire(self) -> None:
        # The callback keeps the RPC alive until it ends. gRPC cancels one that is dropped.
        self._rpc.add_done_callback(lambda _: None)
        self._outbox.put(None)

    @staticmethod
    def call_later(seconds: float, action: Callable[[], None]) -> Timer:
        timer = threading.Timer(seconds, action)
        timer.daemon = True
        timer.start()
        return timer


class BlockingDriver(Driver):
    api = grpc
    stream_type = _BlockingStream

    def __init__(self) -> None:
        self._watchdog = Watchdog()

    async def exchange(self, stream: Stream, exchange: Exchange, deadline: Deadline) -> None:
        if (seconds := deadline.seconds_left()) is None:
            return await stream.run(exchange)
        with self._watchdog.watch(seconds, lambda: stream.abort(deadline.error())):
            return await stream.run(exchange)

    async def unary(self, rpc: Rpc, message: Any) -> Any:
        return rpc(message)

    async def with_headers(self, method: Any, **options: Any) -> tuple[Any, dict[str, Any]]:
        response, call = method.with_call(b"", **options)
        return response, dict(call.initial_metadata())

    async def upload(self, rpc: Rpc, messages: Iterator[Any]) -> Any:
        return rpc(messages)

    async def download(self, rpc: Rpc, message: Any, write: Callable[[bytes], object]) -> None:
        for piece in rpc(message):
            write(piece.data)

    async def converse(self, rpc: Rpc, dialogue: Dialogue) -> None:
        answers: SimpleQueue[Iterator[Any] | None] = SimpleQueue()
        failures: list[Exception] = []

        def messages() -> Iterator[Any]:
            yield dialogue.first
            try:
                yield from chain.from_iterable(iter(answers.get, None))
            except Exception as error:  # noqa: BLE001 - gRPC's thread would hide it
                failures.append(error)
                call.cancel()

        call = rpc(messages())
        answer: Iterator[Any] | None = iter(())
        try:
            for response in call:
                answers.put(answer := dialogue.answer(response))
        except grpc.RpcError:
            if answer is not None and not failures:
                raise
        finally:
            call.cancel()
            answers.put(None)
        if failures:
            raise failures[0]

    async def offload(self, work: Callable[[], _T], deadline: Deadline) -> _T:  # noqa: ARG002
        # Nothing can interrupt it, so the step after it finds that the deadline has passed.
        return work()

    def runner(self) -> Runner:
        return run_sync

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251 - there is no event loop

    async def wait(self, future: Future[_T], deadline: Deadline) -> _T:
        while True:
            with suppress(TimeoutError):
                return future.result(_next_wait(deadline))
            deadline.check()

    async def sleep_on(self, doorbell: socket, deadline: Deadline) -> bool:
        # A wait in recv would also end each time that the server takes a byte of ours.
        poller = select.poll()
        poller.register(doorbell, select.POLLIN)
        while not poller.poll(None if deadline.timeout is None else 1000 * _next_wait(deadline)):
            deadline.check()
        try:
            return bool(doorbell.recv(64))
        except OSError:
            return False

    async def give_way(self) -> None:
        pass


def _next_wait(deadline: Deadline) -> float:
    """The system takes no timeout that is negative or very long."""
    return min(max(deadline.end - time.monotonic(), 0), 3600)
