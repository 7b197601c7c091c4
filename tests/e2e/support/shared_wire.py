"""A bare client of shared memory, written from its docs. It does whatever it is told."""

import mmap
import os
import select
import socket
import struct
from collections import defaultdict

import numpy as np

from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until
from tests.e2e.support.wire import KIB, Reply, header, inline

PAGE, RING = 4 * KIB, 128 * KIB
REQUESTS_WRITTEN, REQUESTS_READ, RESPONSES_WRITTEN, RESPONSES_READ = 0, 16, 32, 48


class MemoryFile:
    def __init__(self, size, *, flags=os.MFD_ALLOW_SEALING, populate=True):
        self.descriptor = os.memfd_create("bare", flags)
        os.ftruncate(self.descriptor, size)
        self.memory = mmap.mmap(self.descriptor, size)
        self.bytes = np.frombuffer(self.memory, np.uint8)
        if populate:
            self.bytes[...] = 0

    def __del__(self):
        os.close(self.descriptor)


class Shared:
    """An array in an attached region."""

    def __init__(self, session, values):
        self.file = MemoryFile(-(-values.nbytes // PAGE) * PAGE)
        self.region = session.attach(self.file)
        assert self.region
        self.array = np.ndarray(values.shape, values.dtype, self.file.bytes)
        self.array[...] = values

    def tensor(self, shape=None, **place):
        place = {"region": self.region, "size": self.array.nbytes} | place
        return pb.Tensor(dtype=self.array.dtype.name, shape=shape or self.array.shape, shared=place)


class RingStream:
    """It never sleeps on its socket, and wakes the server after each write."""

    def __init__(self, file, doorbell):
        self.file, self.socket = file, doorbell
        self.words = file.bytes[:PAGE].view(np.uint64)
        self.requests, self._responses = file.bytes[PAGE:-RING], file.bytes[-RING:]
        self.replies = defaultdict(Reply)
        self._unparsed = b""

    def ring(self):
        try:
            self.socket.send(b"\0", socket.MSG_NOSIGNAL)
        except ConnectionError:
            return

    def write(self, data):
        start = int(self.words[REQUESTS_WRITTEN])
        wait_until(lambda: start + len(data) - int(self.words[REQUESTS_READ]) <= RING)
        self.requests[(start + np.arange(len(data))) % RING] = np.frombuffer(data, np.uint8)
        self.words[REQUESTS_WRITTEN] = start + len(data)
        self.ring()

    def send(self, call_id, **fields):
        message = pb.StreamRequest(call_id=call_id, **fields).SerializeToString()
        self.write(struct.pack("<I", len(message)) + message)

    def read(self):
        while len(self._unparsed) < (end := 4 + int.from_bytes(self._unparsed[:4], "little")):
            wait_until(lambda: self.words[RESPONSES_WRITTEN] != self.words[RESPONSES_READ])
            start, stop = int(self.words[RESPONSES_READ]), int(self.words[RESPONSES_WRITTEN])
            self._unparsed += self._responses[np.arange(start, stop) % RING].tobytes()
            self.words[RESPONSES_READ] = stop
            self.ring()
        response = pb.StreamResponse.FromString(self._unparsed[4:end])
        self._unparsed = self._unparsed[end:]
        self.replies[response.call_id].add(response)
        return response

    def finish(self, call_id):
        while not self.replies[call_id].ended:
            self.read()
        return self.replies.pop(call_id)

    def call(self, call_id, op, *tensors, into=(), **fields):
        self.send(call_id, header=header(op, *tensors, **fields), destinations=into)
        return self.finish(call_id)

    def assert_usable(self, call_id=1 << 40):
        assert self.call(call_id, "Neg", inline(np.int32([1, -2]))).array().tolist() == [-1, 2]


def has_hung_up(connection):
    """Waits for the server to close this socket."""
    poller = select.poll()
    poller.register(connection, select.POLLRDHUP)
    return bool(poller.poll(1000 * PATIENCE_SECONDS))


class Session:
    """The socket of a session. It is open once `open` has given the proof."""

    def __init__(self, wire, token=None):
        metadata = [("authorization", f"Bearer {token}")] if token else []
        ask = wire.method("OpenSharedMemory")
        self.offer = ask(pb.OpenSharedMemoryRequest(), PATIENCE_SECONDS, metadata)
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE_SECONDS)
        self.socket.connect(f"\0opkiln-{self.offer.socket}")
        self._streams = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """It leaves as a process that dies does."""
        for each in (self, *self._streams):
            each.socket.close()

    def send(self, letter, *, number=0, ticket=b"", file=None):
        request = struct.pack("<7scQ16s", b"opkiln1", letter, number, ticket)
        socket.send_fds(self.socket, [request], [] if file is None else [file])

    def open(self, ticket=None):
        self.send(b"O", ticket=ticket or self.offer.ticket)
        return self.socket.recv(16)

    def attach(self, file):
        """Takes a MemoryFile or a descriptor."""
        self.send(b"A", file=getattr(file, "descriptor", file))
        return int.from_bytes(self.socket.recv(16)[:8], "little")

    def stream(self, size=PAGE + 2 * RING):
        file = MemoryFile(size)
        self.send(b"S", file=file.descriptor)
        _, descriptors, _, _ = socket.recv_fds(self.socket, 16, 1)
        if not descriptors:
            return None
        self._streams.append(RingStream(file, socket.socket(fileno=descriptors[0])))
        return self._streams[-1]
