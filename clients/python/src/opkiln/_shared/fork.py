"""Keeps fork from sharing arrays and sockets between a parent and its child.

The child copies each live region into private memory at the same address, while the thread that
forked waits for it. A region whose array dies meanwhile is not reused.
"""

import os
import select
import socket
import threading
import weakref
from contextlib import suppress
from typing import Protocol

from opkiln._shared import system
from opkiln._shared.regions import Region

# A child may hang before it gets to copy, in code that is not ours.
_PATIENCE_MILLISECONDS = 60_000


class _Session(Protocol):
    def disown(self) -> None: ...


# What a child lets go of. If it kept a socket open, the server would not see the parent leave.
sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
sessions: weakref.WeakSet[_Session] = weakref.WeakSet()

_forking = threading.RLock()
# The ends of a pipe, which the child closes when it has its copies.
_pipe: list[int] = []


def _prepare() -> None:
    _forking.acquire()
    Region.is_forking = True
    if Region.mapped:
        _pipe.extend(os.pipe())


def _wait_for_child() -> None:
    has_copied = False
    try:
        if _pipe:
            os.close(_pipe.pop())
            poller = select.poll()
            poller.register(_pipe[0])
            has_copied = bool(poller.poll(_PATIENCE_MILLISECONDS))
    finally:
        for region in [] if has_copied else list(Region.mapped):
            region.is_spoiled = True
        _finish()


def _leave_parent() -> None:
    try:
        for each in list(sockets):
            with suppress(OSError):
                each.close()
        for session in list(sessions):
            session.disown()
        for region in list(Region.mapped):
            if region.is_leased:
                system.make_private(region.address, region.size)
        # Private memory needs no copying at a further fork.
        Region.mapped.clear()
    finally:
        _finish()


def _finish() -> None:
    while _pipe:
        os.close(_pipe.pop())
    Region.is_forking = False
    _forking.release()


os.register_at_fork(before=_prepare, after_in_parent=_wait_for_child, after_in_child=_leave_parent)
