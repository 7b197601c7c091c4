"""Keeps fork from sharing arrays and sockets between a parent and its child.

Before a fork, the parent copies each live region into private memory, which the child then puts in
the region's place. The parent keeps those copies for a moment, so the workers of a pool share one.
"""

import os
import socket
import threading
import weakref
from contextlib import suppress
from typing import Any, Protocol

from opkiln._shared import system
from opkiln._shared.regions import Region

_KEPT_SECONDS = 2.0


class _Session(Protocol):
    def disown(self) -> None: ...


# What a child lets go of. If it kept a socket open, the server would not see the parent leave.
sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
sessions: weakref.WeakSet[_Session] = weakref.WeakSet()

_forking = threading.RLock()
# The address of each region's copy.
_copies: dict[Region, int] = {}
# While a lease is here, its region is neither reused nor unmapped.
_leases: list[Any] = []
_timers: list[threading.Timer] = []


def _live_leases() -> list[Any]:
    return [lease for region in list(Region.mapped) if (lease := region.holder()) is not None]


def _copy_regions() -> None:
    _forking.acquire()
    _leases.extend(_live_leases())
    for region in (lease.region for lease in _leases):
        _copies[region] = system.private_copy(region.address, region.size, _copies.get(region, 0))


def _go_on_as_parent() -> None:
    try:
        _leases.clear()
        while _timers:
            _timers.pop().cancel()
        if _copies:
            _timers.append(timer := threading.Timer(_KEPT_SECONDS, _drop_copies))
            timer.daemon = True
            timer.start()
    finally:
        _forking.release()


def _drop_copies() -> None:
    with _forking:
        while _copies:
            region, copy = _copies.popitem()
            system.unmap(copy, region.size)


def _leave_parent() -> None:
    try:
        for each in list(sockets):
            with suppress(OSError):
                each.close()
        for session in list(sessions):
            session.disown()
        for lease in _live_leases():
            address, size = lease.region.address, lease.region.size
            # Another thread may have made an array at the last moment.
            copy = _copies.pop(lease.region, 0) or system.private_copy(address, size)
            system.move(copy, size, address)
        # Private memory needs no copying at a further fork.
        Region.mapped.clear()
        _drop_copies()
    finally:
        _leases.clear()
        _timers.clear()
        _forking.release()


os.register_at_fork(
    before=_copy_regions, after_in_parent=_go_on_as_parent, after_in_child=_leave_parent
)
