"""The asyncio client: the names of `opkiln`, with coroutines in place of blocking methods.

async with opkiln.aio.connect("127.0.0.1:50051") as kiln:
    z = await kiln.run("Add", x, y)
"""

import asyncio
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Generator,
    Iterator,
)
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc

from opkiln._access import Access, Pem
from opkiln._blueprint import UPLOAD_SECONDS, Blueprint, Registration
from opkiln._builder import GraphBuilder
from opkiln._connection import DEFAULT_TARGET, Connection
from opkiln._errors import Error, is_own_cancellation, unless_gone
from opkiln._exchange import Exchange
from opkiln._files import FilePath, pieces_of, replacing
from opkiln._inputs import Input, allow_descriptions
from opkiln._model import (
    BaseModel,
    Feeds,
    GraphSource,
    OnnxSource,
    in_order,
    onnx_importer,
    pin_graph,
    query_of,
)
from opkiln._request import Op, Request, arguments_of
from opkiln._results import BaseHandle, Result, format_listings, unpack
from opkiln._retries import DEFAULT_RETRY_SECONDS, Attempts
from opkiln._routing import ANYWHERE, Destination, replica_of
from opkiln._streams import StaleStreamError, Stream, Timer
from opkiln._tensor import Tensor
from opkiln.v1 import kiln_pb2

__all__ = ["Client", "Error", "GraphBuilder", "Handle", "Model", "Result", "Tensor", "connect"]

# gRPC puts this, as INTERNAL, in place of the status of a stream that ends under a write.
_FAILED_WRITE = "Internal error from Core"

# The event loop does not keep its tasks alive.
_retiring: set[asyncio.Task[None]] = set()

_T = TypeVar("_T")


def connect(  # noqa: PLR0913 - these are the public keywords
    target: str = DEFAULT_TARGET,
    *,
    token: str | None = None,
    root_cert: Pem | None = None,
    tls: bool = False,
    client_cert: Pem | None = None,
    client_key: Pem | None = None,
    retry_seconds: float = DEFAULT_RETRY_SECONDS,
) -> "Client":
    """As `opkiln.connect`. Call it in the event loop that will use the client."""
    access = Access(token, tls, root_cert, client_cert, client_key)
    return Client(Connection(grpc.aio, _AsyncStream, target, access, retry_seconds))


class _AsyncStream(Stream):
    def __init__(self, destination: Destination, start: Callable[..., Any]) -> None:
        super().__init__(destination, start)
        self._open()

    def _open(self) -> None:
        self._rpc = self._start()
        # gRPC never wakes a write whose stream is cancelled before it has opened.
        self._opening = asyncio.create_task(self._rpc.wait_for_connection())

    async def run(self, exchange: Exchange) -> None:
        try:
            await self._opening
            await self._exchange(exchange)
            if self.calls == 1:
                self.check_replica(await self._rpc.initial_metadata())
        except asyncio.CancelledError as error:
            if self.abort_reason and not is_own_cancellation(error):
                raise self.abort_reason from None
            raise

    def cancel(self) -> None:
        self._opening.cancel()
        self._rpc.cancel()

    def retire(self) -> None:
        task = asyncio.create_task(self._half_close())
        _retiring.add(task)
        task.add_done_callback(_retiring.discard)

    @staticmethod
    def call_later(seconds: float, action: Callable[[], None]) -> Timer:
        return asyncio.get_running_loop().call_later(seconds, action)

    async def _exchange(self, exchange: Exchange) -> None:
        try:
            if exchange.has_chunks:
                await self._send_while_receiving(exchange)
            else:
                await self._send(exchange)
                await self._receive(exchange)
            return
        except grpc.aio.AioRpcError as error:
            if error.details() != _FAILED_WRITE:
                raise
        if self.calls == 1 and not exchange.answered and not self.abort_reason:
            # Perhaps the server refused the stream. One without writes gets to hear why.
            self._open()
            await self._opening
            await self._half_close()
            await self._rpc.read()
        raise Error(grpc.StatusCode.UNAVAILABLE, "the stream broke while sending")

    async def _half_close(self) -> None:
        with suppress(grpc.RpcError, grpc.aio.BaseError):
            await self._rpc.done_writing()
            await self._rpc.code()

    async def _send_while_receiving(self, exchange: Exchange) -> None:
        sender = asyncio.create_task(self._send(exchange))
        sender.add_done_callback(self._abort_if_failed)
        try:
            await self._receive(exchange)
            await sender
        finally:
            sender.cancel()

    def _abort_if_failed(self, sender: asyncio.Task[None]) -> None:
        if not sender.cancelled() and (error := sender.exception()):
            self.abort(Error(grpc.StatusCode.UNKNOWN, f"cannot send the inputs: {error!r}"))

    async def _send(self, exchange: Exchange) -> None:
        # Reading tells why a stream has ended; writing only tells that it has.
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            for frame in exchange.frames():
                await self._rpc.write(frame)

    async def _receive(self, exchange: Exchange) -> None:
        while not exchange.ended:
            frame = await self._rpc.read()
            exchange.receive(frame if isinstance(frame, bytes) else None)


async def _off_the_loop(items: Iterator[_T]) -> AsyncIterator[_T]:
    """For items that are read from a file."""
    while (item := await asyncio.to_thread(next, items, None)) is not None:
        yield item


def _at_once(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """The result of a coroutine that has nothing to wait for."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise RuntimeError(f"{coroutine} had to wait")


async def _answer_of_upload(rpc: Any) -> Any:
    """A failed write may overwrite the server's refusal, but only after the callback saw it."""
    heard: list[tuple[grpc.StatusCode, str]] = []
    rpc.add_done_callback(lambda _: heard.append((_at_once(rpc.code()), _at_once(rpc.details()))))
    try:
        return await rpc
    except grpc.aio.AioRpcError as error:
        if error.details() != _FAILED_WRITE:
            raise
    code, details = heard[0]
    raise grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(), details)


class Client:
    """As `opkiln.Client`, for the tasks of one event loop. Cancelling a task cancels its call."""

    def __init__(self, connection: Connection[_AsyncStream]) -> None:
        self._connection = connection

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._connection.streams.close()
        await self._connection.channel.close()

    @arguments_of(Request)
    async def run(self, op: Op, /, *inputs: Input, **options: Any) -> Any:
        return unpack(await self.call(op, *inputs, **options))

    @arguments_of(Request)
    async def call(self, op: Op, /, *inputs: Input, **options: Any) -> Result:
        request = Request(op, *inputs, **options)
        try:
            async with asyncio.timeout(request.seconds_left()):
                await self._supply_graph(request)
                destination = self._connection.destination_of(request)
                result = await self._call(request, destination)
                if self._connection.strayed(request, destination, result):
                    for handle in result.outputs:
                        with suppress(Error):
                            await handle.free()
                    result = await self._call(request, self._connection.destination_of(request))
                return result
        except TimeoutError:
            raise request.timed_out() from None

    async def upload(
        self, array: Input, soc: str | None = None, ttl: float = 600, timeout: float | None = None
    ) -> "Handle":
        handle: Handle = await self.run(
            "Identity", array, soc=soc, keep=True, ttl=ttl, timeout=timeout
        )
        return handle

    @arguments_of(Request)
    async def compile(self, op: Op, /, *inputs: Input, **options: Any) -> kiln_pb2.CompileResponse:
        request = Request(op, *allow_descriptions(inputs), **options)
        return await self._compile(request)

    async def explain(
        self, op: Op, /, *inputs: Input, assembly: bool = False, **options: Any
    ) -> str:
        request = Request(op, *allow_descriptions(inputs), **options)
        return format_listings(await self._compile(request, explain=True, assembly=assembly))

    async def graphviz(self, op: Op, /, *inputs: Input, **options: Any) -> str:
        request = Request(op, *allow_descriptions(inputs), **options)
        return (await self._compile(request, graphviz=True)).graphviz

    async def load_onnx(
        self,
        source: OnnxSource,
        name: str | None = None,
        *,
        soc: str | None = None,
        override: Collection[str] = (),
    ) -> "Model":
        importer = await asyncio.to_thread(onnx_importer, source, override)

        async def put() -> kiln_pb2.GraphInfo:
            blueprint = await asyncio.to_thread(importer, await self.operators())
            return await self._put(blueprint, name, soc)

        return await self._load(put, name)

    async def load_graph(
        self, source: GraphSource, name: str | None = None, *, soc: str | None = None
    ) -> "Model":
        pinned = pin_graph(source)
        if isinstance(pinned, Path):
            return await self._load(lambda: self._put_file(pinned, name, soc), name)
        return await self._load(lambda: self._put(pinned, name, soc), name)

    async def model(self, name: str) -> "Model":
        return Model(self, await self._describe(name), name, lambda: self._describe(name))

    async def put_graph(
        self, graph: kiln_pb2.Graph, name: str | None = None, *, timeout: float | None = None
    ) -> kiln_pb2.GraphInfo:
        message = kiln_pb2.PutGraphRequest(graph=graph, name=name)
        return await self._at_home(lambda home: self._ask(message, timeout, home))

    async def graphs(self, *, timeout: float | None = None) -> list[kiln_pb2.GraphInfo]:
        response = await self._ask(kiln_pb2.ListGraphsRequest(), timeout, self._connection.home())
        return list(response.graphs)

    async def delete_graph(self, name: str, *, timeout: float | None = None) -> None:
        await self._ask(kiln_pb2.DeleteGraphRequest(name=name), timeout, self._connection.home())
        self._connection.forget_graph(name)

    async def operators(
        self, name: str | None = None, *, timeout: float | None = None
    ) -> list[kiln_pb2.OperatorInfo]:
        response = await self._ask(
            kiln_pb2.ListOperatorsRequest(name=name), timeout, self._connection.home(name or "")
        )
        return list(response.operators)

    async def status(
        self, *, plans: bool = False, timeout: float | None = None
    ) -> kiln_pb2.GetStatusResponse:
        request = kiln_pb2.GetStatusRequest(plans=plans)
        status: kiln_pb2.GetStatusResponse = await self._ask(request, timeout)
        return status

    async def _load(
        self, put: Callable[[], Awaitable[kiln_pb2.GraphInfo]], name: str | None
    ) -> "Model":
        return Model(self, await put(), name, partial(self._describe, name) if name else put)

    async def _put(
        self, blueprint: Blueprint, name: str | None, soc: str | None
    ) -> kiln_pb2.GraphInfo:
        registration = Registration(blueprint, name, soc)
        try:
            async for weight in _off_the_loop(registration.large_weights()):
                registration.uploaded(await self.upload(weight, registration.soc, UPLOAD_SECONDS))
            return await self._at_home(lambda home: self._ask(registration.request, None, home))
        finally:
            if registration.release.handles:
                with suppress(Error):
                    await self._ask(registration.release, None, self._connection.home())

    async def _put_file(self, path: Path, name: str | None, soc: str | None) -> kiln_pb2.GraphInfo:
        async def put(home: Destination) -> Any:
            with (
                pieces_of(path, name, soc) as pieces,
                self._connection.rpc("LoadGraph", _off_the_loop(pieces), home) as send,
            ):
                return await _answer_of_upload(send())

        return await self._at_home(put)

    async def _at_home(
        self, put: Callable[[Destination], Awaitable[kiln_pb2.PutGraphResponse]]
    ) -> kiln_pb2.GraphInfo:
        while True:
            home = self._connection.home()
            response = await put(home)
            if self._connection.keeps_graph(home, response):
                return response.graph

    async def _describe(self, name: str) -> kiln_pb2.GraphInfo:
        response = await self._ask(query_of(name), None, self._connection.home(name))
        return self._connection.found_graph(name, response)

    async def _save(self, graph: str, path: FilePath) -> None:
        message, home = kiln_pb2.SaveGraphRequest(name=graph), self._connection.home(graph)
        with replacing(path) as write, self._connection.rpc("SaveGraph", message, home) as send:
            async for piece in send():
                await asyncio.to_thread(write, piece.data)

    async def _call(self, request: Request, destination: Destination) -> Result:
        async def attempt(_timeout: float | None) -> Result:
            with suppress(StaleStreamError):
                return await self._execute(request, destination, fresh=False)
            return await self._execute(request, destination, fresh=True)

        return await self._retry(attempt, request.timeout, request, repeatable=request.repeatable)

    async def _execute(self, request: Request, destination: Destination, *, fresh: bool) -> Result:
        with self._connection.streams.lend(request, destination, fresh=fresh) as (stream, exchange):
            await stream.run(exchange)
        return exchange.result(partial(Handle, self))

    async def _compile(self, request: Request, **flags: bool) -> kiln_pb2.CompileResponse:
        await self._supply_graph(request)
        destination = self._connection.destination_of(request)

        async def attempt(seconds_left: float | None) -> Any:
            with self._connection.unary(request.to_compile(**flags), destination) as send:
                return await send(timeout=seconds_left)

        response: kiln_pb2.CompileResponse = await self._retry(
            attempt, request.timeout, request, repeatable=not destination.replica
        )
        request.learn(response.stats)
        return response

    async def _supply_graph(self, request: Request) -> None:
        if self._connection.graphs.supply(request):
            return
        loop = asyncio.get_running_loop()

        def ask(message: Any) -> Any:
            answer = self._ask(message, request.seconds_left())
            return asyncio.run_coroutine_threadsafe(answer, loop).result()

        # The function to trace is no coroutine, and may need the server's answers.
        await asyncio.to_thread(self._connection.graphs.make, request, ask)

    async def _ask(
        self, message: Any, timeout: float | None, destination: Destination = ANYWHERE
    ) -> Any:
        async def attempt(seconds_left: float | None) -> Any:
            with self._connection.unary(message, destination) as send:
                return await send(timeout=seconds_left)

        return await self._retry(attempt, timeout, repeatable=not destination.replica)

    async def _retry(
        self,
        attempt: Callable[[float | None], Awaitable[_T]],
        timeout: float | None,
        request: Request | None = None,
        *,
        repeatable: bool,
    ) -> _T:
        attempts = Attempts(self._connection.retries, timeout, repeatable=repeatable)
        while True:
            try:
                answer = await attempt(attempts.seconds_left())
            except Error as error:
                if request and request.recover(error):
                    continue
                if (pause := attempts.pause_after(error)) is None:
                    self._connection.name_cause(error)
                    raise
                await asyncio.sleep(pause)
            else:
                attempts.succeeded()
                return answer


class Handle(BaseHandle):
    """As `opkiln.Handle`. Leaving its `async with` block frees it."""

    def __init__(self, client: Client, tensor: kiln_pb2.Tensor, soc: str) -> None:
        super().__init__(tensor, soc)
        self._client = client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.free()

    async def numpy(self, *, timeout: float | None = None) -> Any:
        return await self._client.run("Identity", self, timeout=timeout)

    async def free(self, *, timeout: float | None = None) -> None:
        destination = Destination(replica=replica_of(self.id))
        await self._client._ask(kiln_pb2.ReleaseRequest(handles=[self.id]), timeout, destination)


class Model(BaseModel):
    """As `opkiln.Model`. Leaving its `async with` block deletes it."""

    def __init__(
        self,
        client: Client,
        info: kiln_pb2.GraphInfo,
        name: str | None,
        renew: Callable[[], Awaitable[kiln_pb2.GraphInfo]],
    ) -> None:
        super().__init__(info, name)
        self._client = client
        self._renew = renew
        self._renewing = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    async def run(self, feeds: Feeds = (), /, **options: Any) -> list[Any]:
        return (await self.call(feeds, **options)).outputs

    async def call(self, feeds: Feeds = (), /, **options: Any) -> Result:
        return await self._feed(self._client.call, feeds, options)

    async def compile(self, feeds: Feeds = (), /, **options: Any) -> kiln_pb2.CompileResponse:
        return await self._feed(self._client.compile, feeds, options)

    async def explain(self, feeds: Feeds = (), /, **options: Any) -> str:
        return await self._feed(self._client.explain, feeds, options)

    async def graphviz(self, feeds: Feeds = (), /, **options: Any) -> str:
        return await self._feed(self._client.graphviz, feeds, options)

    async def save(self, path: FilePath) -> None:
        await self._use(lambda info: self._client._save(info.hash, path))

    async def delete(self) -> None:
        self._is_deleted = True
        known_as = self._name or self._info.hash
        with unless_gone():
            if self._owns(await self._client._describe(known_as)):
                await self._client.delete_graph(known_as)

    async def _feed(
        self, method: Callable[..., Awaitable[_T]], feeds: Feeds, options: dict[str, Any]
    ) -> _T:
        return await self._use(lambda info: method(info.hash, *in_order(info, feeds), **options))

    async def _use(self, action: Callable[[kiln_pb2.GraphInfo], Awaitable[_T]]) -> _T:
        info = self._info
        try:
            return await action(info)
        except Error as error:
            if not self._is_lost(info, error):
                raise
        async with self._renewing:
            if self._info is info:
                self._adopt(await self._renew())
        return await action(self._info)
