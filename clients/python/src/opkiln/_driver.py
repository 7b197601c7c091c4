"""All that differs between the blocking client and the asyncio one: how each waits.

Every operation is written once, as a coroutine that awaits only a Driver. The asyncio driver
suspends it. The blocking driver blocks instead, so `run_sync` can run the same coroutine to its end
without an event loop.
"""

from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from socket import socket
from types import ModuleType
from typing import Any, Protocol, TypeAlias, TypeVar

from opkiln._deadline import Deadline
from opkiln._exchange import Exchange
from opkiln._streams import Stream

_T = TypeVar("_T")

# One of gRPC's callables, with its headers and its timeout bound.
Rpc: TypeAlias = Callable[..., Any]
Runner: TypeAlias = Callable[[Coroutine[Any, Any, Any]], Any]


def run_sync(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Returns the result of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: _T = end.value
        return result
    raise RuntimeError(f"{coroutine} had to wait")


class Dialogue(Protocol):
    """The client's side of an RPC in which the two ends take turns."""

    @property
    def first(self) -> Any:
        """The message that opens it."""

    def answer(self, response: Any) -> Iterator[Any] | None:
        """The messages to send next, or None at the end. Iterating may block, and may raise."""


class Driver(Protocol):
    """A method that takes a deadline raises the deadline's error once that has passed."""

    # `grpc` or `grpc.aio`, and the kind of stream that goes with it.
    api: ModuleType
    stream_type: type[Stream]

    async def exchange(self, stream: Stream, exchange: Exchange, deadline: Deadline) -> None:
        """Runs one call on the stream."""

    async def unary(self, rpc: Rpc, message: Any) -> Any:
        """Returns the response."""

    async def with_headers(self, method: Any, **options: Any) -> tuple[Any, dict[str, Any]]:
        """Sends an empty message, and returns the response and its headers."""

    async def upload(self, rpc: Rpc, messages: Iterator[Any]) -> Any:
        """Streams messages that are read from a file, and returns the response."""

    async def download(self, rpc: Rpc, message: Any, write: Callable[[bytes], object]) -> None:
        """Passes the data of each response to `write`, which may block."""

    async def converse(self, rpc: Rpc, dialogue: Dialogue) -> None:
        """Runs the RPC to its end. If an answer raises, so does this, and the RPC is cancelled.

        Once the dialogue has ended, the RPC's status does not count: a proxy may lose it.
        """

    async def offload(self, work: Callable[[], _T], deadline: Deadline) -> _T:
        """Runs code that may block."""

    def runner(self) -> Runner:
        """Returns the function with which offloaded code runs a coroutine to its end."""

    async def sleep(self, seconds: float) -> None: ...

    async def wait(self, future: Future[_T], deadline: Deadline) -> _T:
        """Returns what another thread has done."""

    async def sleep_on(self, doorbell: socket, deadline: Deadline) -> bool:
        """Waits for bytes on a socket, and drops them. Returns False at its end."""

    async def give_way(self) -> None:
        """Lets the other tasks of an event loop run."""
