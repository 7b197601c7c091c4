"""A stream in shared memory: a ring for each direction, and a socket that wakes a sleeper."""

import ctypes
import socket
import threading
import weakref
from contextlib import suppress

from opkiln._shared import system

_COUNTER_BYTES = 4096
_RING_BYTES = 128 << 10
FILE_BYTES = _COUNTER_BYTES + 2 * _RING_BYTES
_LARGEST_MESSAGE = 4 << 20

# The words of the first page.
_REQUESTS_WRITTEN, _REQUESTS_READ, _RESPONSES_WRITTEN, _RESPONSES_READ = 0, 16, 32, 48
_CLIENT_SLEEPS_FOR, _SERVER_SLEEPS_FOR = 64, 80
# What an end may sleep for.
_INPUT, _ROOM = 1, 2

_NO_WAIT_OR_SIGNAL = int(socket.MSG_DONTWAIT | getattr(socket, "MSG_NOSIGNAL", 0))


def map_stream() -> tuple[int, memoryview]:
    """A new stream's file, and its memory, which stays mapped for as long as it has a view."""
    file, address = system.map_new_file(FILE_BYTES)
    memory = (ctypes.c_char * FILE_BYTES).from_address(address)
    weakref.finalize(memory, system.unmap, address, FILE_BYTES).atexit = False
    return file, memoryview(memory).cast("B")


class RingStream:
    """The client's end. It carries one call at a time, and no method waits.

    A counter or a length that makes no sense raises ValueError.

    Attributes:
        backlog: The bytes of requests that the ring has had no room for.
    """

    def __init__(self, memory: memoryview, doorbell: socket.socket) -> None:
        self.socket = doorbell
        self.calls = 0
        self.backlog: bytes | memoryview = b""
        self._words = memory[:_COUNTER_BYTES].cast("Q")
        self._requests = memory[_COUNTER_BYTES:-_RING_BYTES]
        self._responses = memory[-_RING_BYTES:]
        self._written = self._read = 0
        # How far requests may be written, by the last look at the server's counter.
        self._limit = _RING_BYTES
        self._unparsed = b""
        # Whether those bytes may hold a whole message.
        self._has_more = False
        # Python has no memory fence, but releasing a lock and taking it again is one.
        lock = threading.Lock()
        lock.acquire()
        self._release, self._acquire = lock.release, lock.acquire

    def __del__(self) -> None:
        # Closing it any sooner could free its descriptor under another thread.
        self.socket.close()

    def hang_up(self) -> None:
        """Cancels the stream's call, and wakes the thread or task that waits for it."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def send(self, message: bytes) -> None:
        framed = len(message).to_bytes(4, "little") + message
        self.backlog = b"".join([self.backlog, framed]) if self.backlog else framed
        self.flush()

    def flush(self) -> bool:
        """Moves some of the backlog into the ring. Returns False if there is no room."""
        data, written = self.backlog, self._written
        count = len(data)
        if written + count > self._limit:
            self._look_for_room()
            count = min(count, self._limit - written)
            if not count:
                return False
        start = written % _RING_BYTES
        if count < len(data) or start + count > _RING_BYTES:
            count, view = min(count, _RING_BYTES - start), memoryview(data)
            data, self.backlog = view[:count], view[count:]
        else:
            self.backlog = b""
        self._requests[start : start + count] = data
        self._written = written + count
        self._publish(_REQUESTS_WRITTEN, written + count, _INPUT)
        return True

    def has_input(self) -> bool:
        return self._words[_RESPONSES_WRITTEN] != self._read or self._has_more

    def receive(self) -> bytes | None:
        """The next response, if all of it has come."""
        data = self._unparsed
        while (end := 4 + int.from_bytes(data[:4], "little")) > len(data):
            read = self._read
            if not (count := self._words[_RESPONSES_WRITTEN] - read):
                self._unparsed, self._has_more = data, False
                return None
            if not 0 < count <= _RING_BYTES or end > 4 + _LARGEST_MESSAGE:
                raise ValueError("a ring's counter or a message's length is out of its range")
            self._release()
            self._acquire()
            start = read % _RING_BYTES
            piece = self._responses[start : start + count]
            data += piece
            self._read = read = read + len(piece)
            self._publish(_RESPONSES_READ, read, _ROOM)
        self._unparsed, self._has_more = data[end:], end < len(data)
        return data[4:end]

    def prepare_to_sleep(self) -> bool:
        """Asks the server for a byte on the socket. Returns False if there is no need to wait."""
        words = self._words
        words[_CLIENT_SLEEPS_FOR] = _INPUT | _ROOM if self.backlog else _INPUT
        self._release()
        self._acquire()
        if words[_RESPONSES_WRITTEN] == self._read and not (
            self.backlog and words[_REQUESTS_READ] != self._written - _RING_BYTES
        ):
            return True
        words[_CLIENT_SLEEPS_FOR] = 0
        return False

    def is_connected(self) -> bool:
        try:
            while self.socket.recv(4096, socket.MSG_DONTWAIT):
                pass
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _look_for_room(self) -> None:
        read = self._words[_REQUESTS_READ]
        if not 0 <= self._written - read <= _RING_BYTES:
            raise ValueError("a ring's counter is out of its range")
        self._limit = read + _RING_BYTES
        self._release()
        self._acquire()

    def _publish(self, counter: int, position: int, reason: int) -> None:
        words, release, acquire = self._words, self._release, self._acquire
        release()
        acquire()
        words[counter] = position
        release()
        acquire()
        if words[_SERVER_SLEEPS_FOR] & reason:
            words[_SERVER_SLEEPS_FOR] = 0
            try:
                self.socket.send(b"\0", _NO_WAIT_OR_SIGNAL)
            except OSError:
                # The server has bytes to wake it already, or reading will tell that it has gone.
                return
