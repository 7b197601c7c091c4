"""Keeps a channel to the process and the event loop that opened it. gRPC hangs in any other."""

import asyncio
import ctypes
import os
import weakref

import grpc

from opkiln._errors import Error

# Before 1.80, a child shares the pollers of any channel that its parent had, even for new channels.
_SURVIVES_FORK = tuple(map(int, grpc.__version__.split(".")[:2])) >= (1, 80)

_opened: weakref.WeakKeyDictionary[object, "Owner"] = weakref.WeakKeyDictionary()


class Owner:
    """Where a connection was first used. Until then, it may go to any process or loop."""

    def __init__(self, *, has_loop: bool) -> None:
        self.is_inherited = False
        self._has_loop = has_loop
        self._loop: asyncio.AbstractEventLoop | None = None

    def claim(self, connection: object) -> None:
        """Before the connection opens its channel."""
        if not _SURVIVES_FORK and any(owner.is_inherited for owner in _opened.values()):
            raise Error(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"grpcio {grpc.__version__} cannot connect in a process that was forked after its"
                ' parent had connected; upgrade it to 1.80, or start processes with "spawn"',
            )
        self._loop = asyncio.get_running_loop() if self._has_loop else None
        _opened[connection] = self

    @staticmethod
    def release(connection: object) -> None:
        """Once the connection is closed, a child of this process inherits nothing of it."""
        _opened.pop(connection, None)

    def check(self) -> None:
        """Before each use, and before taking any lock, which a thread of the parent may hold."""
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


def _disown() -> None:
    for connection, owner in list(_opened.items()):
        owner.is_inherited = True
        # Freeing it, even at exit, would cancel the parent's calls on the socket that they share.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


os.register_at_fork(after_in_child=_disown)
