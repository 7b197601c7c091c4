"""A session: the socket on which regions are attached and streams are opened."""

import array
import os
import select
import socket
import struct
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from opkiln._shared import fork, regions, system
from opkiln._shared.regions import Region, RegionPool
from opkiln._shared.ring import RingStream, map_stream

# Each stream costs both ends a descriptor. Further calls at once use gRPC.
MOST_STREAMS = 64
_KEPT_STREAMS = 8
# Each region holds a descriptor until it is attached.
_MOST_WAITING_REGIONS = 64
# After the server has refused a region or a stream, it is not asked for another for so long.
_PAUSE_SECONDS = 1.0

_REQUEST = struct.Struct("<7scQ16s")
_ANSWER_BYTES = 16

# What the session's thread is to do, and where it says whether that has worked.
_Job: TypeAlias = tuple[Callable[[], bool], Future[bool]]
# By their ids. They are held weakly, so that one which an interrupt has dropped closes.
OpenStreams: TypeAlias = WeakValueDictionary[int, RingStream]


class Session:
    """Thread-safe, and `end` may be called from a finalizer.

    Only its own thread uses the socket, so no timeout or interrupt can leave a request half done.
    Others wait for that thread's futures. Regions may be made before the session is opened.

    Attributes:
        idle_streams: With the most recently used last. A call pops one, and gives it back.
    """

    def __init__(self, open_streams: OpenStreams) -> None:
        """It adds each stream that it opens to `open_streams`."""
        self.is_open = False
        self.has_ended = False
        self.idle_streams: list[RingStream] = []
        self._open_streams = open_streams
        # None only wakes the thread.
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self.pool = RegionPool(partial(self._jobs.put, None))
        self._socket: socket.socket | None = None
        self._refused_until = {b"A": 0.0, b"S": 0.0}
        fork.sessions.add(self)

    def open(self, address: str, ticket: bytes, proof: bytes) -> Future[bool]:
        opened = _running_future()
        job = partial(self._connect, address, ticket, proof), opened
        threading.Thread(target=self._run, args=[job], name="opkiln-memory", daemon=True).start()
        return opened

    def end(self) -> None:
        """Calls that have a stream go on, and arrays stay as they are."""
        self.has_ended, self.is_open = True, False
        if not self._socket:
            self._let_go()
            return
        self._jobs.put(None)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def end_if_server_has_gone(self) -> None:
        if self.is_open and self._socket:
            poller = select.poll()
            with suppress(ValueError):  # Its thread has just closed the socket.
                poller.register(self._socket, select.POLLHUP)
            if poller.poll(0):
                self.end()

    def disown(self) -> None:
        """Ends it in a child of fork, where it has no thread."""
        self.has_ended, self.is_open, self._socket = True, False, None
        with suppress(Empty):
            while True:
                # A thread that is gone may hold the lock of the job's future.
                if job := self._jobs.get_nowait():
                    self._do((job[0], _running_future()))
        self._let_go()

    def can_allocate(self) -> bool:
        is_behind = self._jobs.qsize() >= _MOST_WAITING_REGIONS and not self.is_open
        return self._may_ask(b"A") and self.pool.has_room() and not is_behind

    def allocate(self, size: int) -> tuple[Any, Future[bool]] | None:
        """A new region's lease, and whether the server has attached it."""
        try:
            file, address = system.map_new_file(size)
        except OSError:
            return None
        lease = Region(self.pool, address, size).lease()
        return lease, self._submit(partial(self._attach, lease, file))

    def add_stream(self) -> Future[bool] | None:
        """Opens an idle stream, unless it is known that this cannot work."""
        if len(self._open_streams) >= MOST_STREAMS or not self._may_ask(b"S"):
            return None
        return self._submit(self._open_stream)

    def give_back(self, stream: RingStream) -> None:
        # A call that was refused early may have left a message half sent.
        if stream.backlog:
            self.close_stream(stream)
            return
        self.idle_streams.append(stream)
        if self.has_ended:
            self.close_idle_streams()

    def close_stream(self, stream: RingStream) -> None:
        self._open_streams.pop(id(stream), None)
        stream.hang_up()

    def close_idle_streams(self, keep: int = 0) -> None:
        with suppress(IndexError):
            while len(self.idle_streams) > keep:
                self.close_stream(self.idle_streams.pop(0))

    def _may_ask(self, letter: bytes) -> bool:
        return not self.has_ended and time.monotonic() >= self._refused_until[letter]

    def _submit(self, work: Callable[[], bool]) -> Future[bool]:
        done = _running_future()
        self._jobs.put((work, done))
        if self.has_ended:
            self._fail_jobs()
        return done

    def _let_go(self) -> None:
        self._fail_jobs()
        self.close_idle_streams()
        self.pool.close()

    def _fail_jobs(self) -> None:
        """Once the session has ended, a job only closes its file."""
        with suppress(Empty):
            while True:
                self._do(self._jobs.get_nowait())

    def _do(self, job: _Job | None) -> None:
        if job:
            (work, done), has_worked = job, False
            try:
                has_worked = work()
            except OSError:
                self.has_ended, self.is_open = True, False
            finally:
                done.set_result(has_worked)

    # The rest runs on the session's thread.

    def _run(self, first: _Job) -> None:
        try:
            self._do(first)
            while not self.has_ended:
                try:
                    self._do(self._jobs.get(timeout=regions.IDLE_SECONDS / 2))
                except Empty:
                    self.close_idle_streams(keep=_KEPT_STREAMS)
                with suppress(OSError):
                    while region := self.pool.take_surplus():
                        self._detach(region)
        finally:
            self.has_ended, self.is_open = True, False
            self._let_go()
            if self._socket:
                self._socket.close()

    def _connect(self, address: str, ticket: bytes, proof: bytes) -> bool:
        self._socket = _adopt(socket.socket(socket.AF_UNIX))
        self._check_running().connect(address)
        if self._ask(b"O", ticket=ticket)[0] != proof:
            raise ConnectionError("another program has the server's socket")
        self.is_open = not self.has_ended
        return self.is_open

    def _attach(self, lease: Any, file: int) -> bool:
        try:
            self._check_running()
            if len(self.pool) >= regions.MOST_REGIONS and (
                surplus := self.pool.take_surplus(needs_room=True)
            ):
                self._detach(surplus)
            lease.region.number = self._offer(b"A", file)[0]
        finally:
            os.close(file)
        if lease.region.number:
            self.pool.add(lease.region)
        return bool(lease.region.number)

    def _detach(self, region: Region) -> None:
        self.pool.remove(region)
        if region.number:
            self._send(b"D", number=region.number)

    def _open_stream(self) -> bool:
        if self.has_ended or len(self._open_streams) >= MOST_STREAMS:
            return False
        try:
            file, memory = map_stream()
        except OSError:
            return False
        try:
            _, doorbell = self._offer(b"S", file)
        finally:
            os.close(file)
        if doorbell:
            stream = RingStream(memory, doorbell)
            self._open_streams[id(stream)] = stream
            self.idle_streams.append(stream)
        return bool(doorbell)

    def _offer(self, letter: bytes, file: int) -> tuple[int, socket.socket | None]:
        answer, sent_back = self._ask(letter, file=file)
        if not (number := int.from_bytes(answer[:8], "little")):
            self._refused_until[letter] = time.monotonic() + _PAUSE_SECONDS
        return number, sent_back

    def _ask(self, letter: bytes, **fields: Any) -> tuple[bytes, socket.socket | None]:
        self._send(letter, **fields)
        files = array.array("i")
        answer, extras, _, _ = self._check_running().recvmsg(
            _ANSWER_BYTES,
            socket.CMSG_LEN(files.itemsize),
            socket.MSG_WAITALL | socket.MSG_CMSG_CLOEXEC,
        )
        for _, kind, data in extras:
            if kind == socket.SCM_RIGHTS:
                files.frombytes(data[: files.itemsize])
        sent_back = _adopt(socket.socket(fileno=files[0])) if files else None
        if len(answer) < _ANSWER_BYTES:
            raise ConnectionError("the server has ended the session")
        return answer, sent_back

    def _send(
        self, letter: bytes, number: int = 0, ticket: bytes = b"", file: int | None = None
    ) -> None:
        files = array.array("i", [] if file is None else [file])
        extras = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, files)] if files else []
        request = _REQUEST.pack(b"opkiln1", letter, number, ticket)
        self._check_running().sendmsg([request], extras, socket.MSG_NOSIGNAL)

    def _check_running(self) -> socket.socket:
        if self.has_ended or not self._socket:
            raise ConnectionError("the session has ended")
        return self._socket


def _adopt(new: socket.socket) -> socket.socket:
    fork.sockets.add(new)
    new.setblocking(True)
    return new


def _running_future() -> Future[bool]:
    """One that a waiter who gives up cannot cancel."""
    future: Future[bool] = Future()
    future.set_running_or_notify_cancel()
    return future
