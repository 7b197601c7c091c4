"""Keeps streams open between calls, because opening one costs more than a small call."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import grpc

from opkiln._errors import Error, client_closed, from_rpc_error
from opkiln._exchange import Exchange
from opkiln._request import Request
from opkiln._retries import as_stale
from opkiln._routing import PROXY_HEADER, REPLICA_HEADER, Destination

_MAX_IDLE_STREAMS = 64
# The proxy allows a connection 256 streams, busy or idle. Further calls wait until a stream ends.
_MAX_BUSY_STREAMS = 256 - _MAX_IDLE_STREAMS
# A proxy picks a replica only when a stream opens, so streams that lasted would starve new ones.
_LIFETIME_SECONDS = 60.0


class Timer(Protocol):
    def cancel(self) -> None: ...


class Stream(ABC):
    """An open ExecuteStream. It carries one call at a time, so cancelling it harms no other."""

    @abstractmethod
    def __init__(self, destination: Destination, start: Callable[..., Any]) -> None:
        """A subclass opens the RPC by calling `start`."""
        self.destination = destination
        self.retire_at = time.monotonic() + _LIFETIME_SECONDS
        self.calls = 0
        self.is_proxied = False
        self.abort_reason: Error | None = None

    def abort(self, reason: Error) -> None:
        """Cancels the stream. A call on it fails with `reason`."""
        self.abort_reason = self.abort_reason or reason
        self.cancel()

    def read_headers(self, headers: Any) -> None:
        """Retires a stream that the proxy could not take to the replica that it named."""
        self.is_proxied = any(key == PROXY_HEADER for key, _ in headers)
        asked = self.destination.replica
        if asked and any(key == REPLICA_HEADER and value != asked for key, value in headers):
            self.retire_at = 0

    @abstractmethod
    async def run(self, exchange: Exchange) -> None:
        """Sends the exchange's frames, and passes it the responses until it has ended."""

    @abstractmethod
    def cancel(self) -> None: ...

    @abstractmethod
    def retire(self) -> None:
        """Ends an idle stream in good order. A proxy would log a cancelled one as a failure."""

    @staticmethod
    @abstractmethod
    def call_later(seconds: float, action: Callable[[], None]) -> Timer:
        """Runs `action` later, on a thread or event loop that may use streams of this kind."""


class StreamPool:
    """Lends each call a stream of its own, opened for its destination. Thread-safe."""

    def __init__(
        self,
        stream_type: type[Stream],
        method: Callable[..., Any],
        metadata: tuple[tuple[str, str], ...],
    ) -> None:
        self.closed = False
        self._stream_type = stream_type
        self._method = method
        self._metadata = metadata
        self._lock = threading.Lock()
        self._idle: list[Stream] = []  # The most recently used is last.
        self._lent: set[Stream] = set()
        self._sweeper: Timer | None = None

    @contextmanager
    def lend(
        self, request: Request, destination: Destination, *, fresh: bool
    ) -> Iterator[tuple[Stream, Exchange]]:
        """The block must run the exchange to its end. If it raises, the stream is cancelled."""
        stream = self._take(destination, fresh)
        stream.calls += 1
        exchange = Exchange(request, stream.calls)
        reusable = False
        try:
            yield stream, exchange
            reusable = not stream.abort_reason
        except (Error, grpc.RpcError) as failure:
            if stream.abort_reason:
                raise stream.abort_reason from None
            error = failure if isinstance(failure, Error) else from_rpc_error(failure)
            raise (error if exchange.answered or stream.calls == 1 else as_stale(error)) from None
        finally:
            self._give_back(stream, reusable=reusable)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            streams, self._idle = [*self._idle, *self._lent], []
            if self._sweeper:
                self._sweeper.cancel()
        for stream in streams:
            stream.abort(client_closed())

    def cancel_idle(self) -> None:
        with self._lock:
            streams, self._idle = self._idle, []
        for stream in streams:
            stream.cancel()

    def _take(self, destination: Destination, fresh: bool) -> Stream:
        with self._lock:
            if self.closed:
                raise client_closed()
            stream = None if fresh else self._pop_idle(destination)
            if stream is None:
                start = partial(self._method, metadata=self._metadata + destination.metadata())
                stream = self._stream_type(destination, start)
            self._lent.add(stream)
            return stream

    def _pop_idle(self, destination: Destination) -> Stream | None:
        for index in range(len(self._idle) - 1, -1, -1):
            if self._idle[index].destination == destination:
                return self._idle.pop(index)
        return None

    def _give_back(self, stream: Stream, *, reusable: bool) -> None:
        with self._lock:
            self._lent.remove(stream)
            others_wait = stream.is_proxied and len(self._lent) >= _MAX_BUSY_STREAMS
            is_young = time.monotonic() < stream.retire_at
            if reusable and is_young and not self.closed and not others_wait:
                self._idle.append(stream)
                if self._sweeper is None:
                    self._schedule_sweep()
                if len(self._idle) <= _MAX_IDLE_STREAMS:
                    return
                stream = self._idle.pop(0)
        if reusable:
            stream.retire()
        else:
            stream.cancel()

    def _schedule_sweep(self) -> None:
        self._sweeper = self._stream_type.call_later(_LIFETIME_SECONDS / 4, self._sweep)

    def _sweep(self) -> None:
        """Retires the idle streams that have outlived their lifetime."""
        with self._lock:
            now = time.monotonic()
            old = [stream for stream in self._idle if stream.retire_at <= now]
            self._idle = [stream for stream in self._idle if stream.retire_at > now]
            self._sweeper = None
            if self._idle:
                self._schedule_sweep()
        for stream in old:
            stream.retire()
