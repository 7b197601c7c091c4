"""Keeps a channel to the process and the event loop that opened it. gRPC hangs in any other.

A channel that is open during fork can also hang or crash the child's own. So idle ones are closed
just before, and open again when they are next used. If any stays open, the child cannot connect.
"""

import asyncio
import ctypes
import gc
import os
import threading
import weakref
from collections.abc import Callable
from functools import cache
from typing import Protocol, TypeVar

import grpc

from opkiln._errors import Error

_T = TypeVar("_T")


class _Connection(Protocol):
    def close_if_idle(self) -> bool: ...

    def cancel_idle_streams(self) -> None: ...


# This lock is held while a channel opens, and during fork.
opening = threading.RLock()

_owners: weakref.WeakKeyDictionary[_Connection, "Owner"] = weakref.WeakKeyDictionary()
# gRPC's asyncio layer keeps a thread for as long as any of these exists, closed or not.
_asyncio_channels: weakref.WeakSet[object] = weakref.WeakSet()
_open_during_fork: list[object] = []
_left_by_parent: list[object] = []


def _has_fork_support() -> bool:
    return os.environ.get("GRPC_ENABLE_FORK_SUPPORT", "").lower() not in {"0", "false"}


@cache
def _keep_grpc_started() -> grpc.Channel:
    """Holds a channel that never connects.

    After its last channel closes, gRPC shuts down on a thread of its own. A fork meanwhile can hang
    both the parent and the child.
    """
    return grpc.insecure_channel("unix:unused")


class Owner:
    """The process and event loop that used a connection first. Until then, any may use it."""

    def __init__(self, *, has_loop: bool) -> None:
        self.is_inherited = False
        self._has_loop = has_loop
        self._loop: asyncio.AbstractEventLoop | None = None

    def claim(self, connection: _Connection, make_channel: Callable[[], _T]) -> _T:
        """Opens the connection's channel, with `opening` held."""
        if _left_by_parent:
            raise Error(
                grpc.StatusCode.FAILED_PRECONDITION,
                "this process cannot connect, since it was forked during a call, with an asyncio"
                ' client open, or with gRPC\'s fork support off; start processes with "spawn"',
            )
        if _has_fork_support():
            _keep_grpc_started()
        channel = make_channel()
        _owners[connection] = self
        if self._has_loop:
            self._loop = asyncio.get_running_loop()
            _asyncio_channels.add(channel)
        return channel

    def prepare_fork(self, connection: _Connection) -> None:
        if self._loop is None:
            if not connection.close_if_idle():
                _open_during_fork.append(connection)
        elif not self._loop.is_running() or self._loop is asyncio._get_running_loop():
            # Only the loop can close its channel. But a stream can crash even a child that has no
            # use for gRPC.
            connection.cancel_idle_streams()

    def check(self) -> None:
        """Raises in another process or loop. Call it before taking a lock that the parent held."""
        if self.is_inherited:
            raise Error(
                grpc.StatusCode.FAILED_PRECONDITION,
                "this client was in use before fork, and belongs to the parent process; connect"
                " again in this one",
            )
        if self._loop and self._loop is not asyncio.get_running_loop():
            raise Error(
                grpc.StatusCode.FAILED_PRECONDITION,
                "this client belongs to another event loop, which used it first; connect again in"
                " this one",
            )


def _prepare_fork() -> None:
    opening.acquire()
    if _asyncio_channels:
        gc.collect()
    _open_during_fork.extend(_asyncio_channels)
    for connection, owner in list(_owners.items()):
        if not owner.is_inherited:
            owner.prepare_fork(connection)


def _end_fork() -> None:
    _open_during_fork.clear()
    opening.release()


def _disown() -> None:
    for owner in _owners.values():
        owner.is_inherited = True
    _left_by_parent.extend(_open_during_fork)
    if not _has_fork_support():
        _left_by_parent.extend(_owners)
    # Freeing one, even at exit, would cancel the parent's calls on the socket that they share.
    for inherited in [*_owners, *_open_during_fork]:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
    _end_fork()


os.register_at_fork(before=_prepare_fork, after_in_parent=_end_fork, after_in_child=_disown)
