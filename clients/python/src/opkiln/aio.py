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
from opkiln._deadline import NO_DEADLINE, Deadline
from opkiln._errors import Error, is_own_cancellation, may_be_wrong_graph, unless_gone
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
from opkiln._names import Names
from opkiln._request import Op, Request, arguments_of
from opkiln._results import BaseHandle, Result, format_listings, unpack
from opkiln._retries import DEFAULT_RETRY_SECONDS, Attempts
from opkiln._routing import ANYWHERE, Destination, replica_of
from opkiln._streams import Stream, Timer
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
    """As `opkiln.connect`. The client belongs to the event loop that uses it first."""
    access = Access(token, tls, root_cert, client_cert, client_key)
    return Client(Connection(grpc.aio, _AsyncStream, target, access, retry_seconds))


class _AsyncStream(Stream):
    def __init__(self, destination: Destination, start: Callable[..., Any]) -> None:
        super().__init__(destination, start)
        self._rpc = self._start()
        self._first_status = _watch_status(self._rpc)
        # gRPC never wakes a write whose stream is cancelled before it has opened.
        self._opening = asyncio.create_task(self._rpc.wait_for_connection())

    async def run(self, exchange: Exchange) -> None:
        try:
            await self._opening
            await self._exchange(exchange)
            if self.calls == 1:
                self.read_headers(await self._rpc.initial_metadata())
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
        except grpc.aio.AioRpcError as error:
            if error.details() != _FAILED_WRITE:
                raise
            status = self._first_status()
            if status.code() is grpc.StatusCode.OK or status.details() == _FAILED_WRITE:
                raise Error(grpc.StatusCode.UNAVAILABLE, "the stream broke while sending") from None
            raise status from None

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


def _watch_status(rpc: Any) -> Callable[[], grpc.aio.AioRpcError]:
    """A failed write may overwrite the status that ended an RPC, but only after a callback saw it.

    The function gives that status, once the RPC has ended.
    """
    heard: list[tuple[grpc.StatusCode, str]] = []
    rpc.add_done_callback(
        lambda ended: heard.append((_at_once(ended.code()), _at_once(ended.details())))
    )
    empty = grpc.aio.Metadata()
    return lambda: grpc.aio.AioRpcError(heard[0][0], empty, empty, heard[0][1])


async def _answer_of_upload(rpc: Any) -> Any:
    first_status = _watch_status(rpc)
    try:
        return await rpc
    except grpc.aio.AioRpcError as error:
        if error.details() != _FAILED_WRITE:
            raise
    raise first_status()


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
        if channel := self._connection.close():
            await channel.close()

    @arguments_of(Request)
    async def run(self, op: Op, /, *inputs: Input, **options: Any) -> Any:
        return unpack(await self.call(op, *inputs, **options))

    @arguments_of(Request)
    async def call(self, op: Op, /, *inputs: Input, **options: Any) -> Result:
        self._connection.owner.check()
        request = Request(op, *inputs, **options)
        try:
            async with asyncio.timeout(request.deadline.seconds_left()):
                await self._supply_graph(request)
                return await self._names.follow(
                    request,
                    partial(self._call_and_gather, request),
                    partial(_discard, timeout=None),
                )
        except TimeoutError:
            raise request.deadline.error() from None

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
        query_of(name)
        await self._names.locate(name, NO_DEADLINE)
        return Model(self, await self._describe(name), name, None)

    async def put_graph(
        self, graph: kiln_pb2.Graph, name: str | None = None, *, timeout: float | None = None
    ) -> kiln_pb2.GraphInfo:
        message = kiln_pb2.PutGraphRequest(graph=graph, name=name)
        await self._names.locate(name, Deadline(timeout))
        return await self._at_home(lambda home: self._ask(message, timeout, home), name, timeout)

    async def graphs(self, *, timeout: float | None = None) -> list[kiln_pb2.GraphInfo]:
        return await self._names.list_graphs(Deadline(timeout))

    async def delete_graph(self, name: str, *, timeout: float | None = None) -> None:
        await self._ask_about(name, kiln_pb2.DeleteGraphRequest(name=name), timeout)
        self._connection.forget_graph(name)

    async def operators(
        self, name: str | None = None, *, timeout: float | None = None
    ) -> list[kiln_pb2.OperatorInfo]:
        message = kiln_pb2.ListOperatorsRequest(name=name)
        return list((await self._ask_about(name or "", message, timeout)).operators)

    async def status(
        self, *, plans: bool = False, timeout: float | None = None
    ) -> kiln_pb2.GetStatusResponse:
        request = kiln_pb2.GetStatusRequest(plans=plans)
        status: kiln_pb2.GetStatusResponse = await self._ask(request, timeout)
        return status

    async def _load(
        self, put: Callable[[], Awaitable[kiln_pb2.GraphInfo]], name: str | None
    ) -> "Model":
        await self._names.locate(name, NO_DEADLINE)
        return Model(self, await put(), name, put)

    async def _put(
        self, blueprint: Blueprint, name: str | None, soc: str | None
    ) -> kiln_pb2.GraphInfo:
        registration = Registration(blueprint, name, soc)
        try:
            async for weight in _off_the_loop(registration.large_weights()):
                registration.uploaded(await self.upload(weight, registration.soc, UPLOAD_SECONDS))
            return await self._at_home(
                lambda home: self._ask(registration.request, None, home), name
            )
        finally:
            if registration.release.handles:
                with suppress(Error):
                    await self._ask(registration.release, None, self._connection.at_home())

    async def _put_file(self, path: Path, name: str | None, soc: str | None) -> kiln_pb2.GraphInfo:
        async def put(home: Destination) -> Any:
            with (
                pieces_of(path, name, soc) as pieces,
                self._connection.rpc("LoadGraph", _off_the_loop(pieces), home) as send,
            ):
                return await _answer_of_upload(send())

        return await self._at_home(put, name)

    async def _at_home(
        self,
        put: Callable[[Destination], Awaitable[kiln_pb2.PutGraphResponse]],
        name: str | None,
        timeout: float | None = None,
    ) -> kiln_pb2.GraphInfo:
        while True:
            home = self._connection.at_home()
            response = await put(home)
            if self._connection.keeps_graph(home, response):
                break
        if name:
            await self._names.claim(name, response.replica, Deadline(timeout))
        return response.graph

    async def _describe(self, name: str, timeout: float | None = None) -> kiln_pb2.GraphInfo:
        return self._connection.found_graph(
            name, await self._ask_about(name, query_of(name), timeout)
        )

    async def _save(self, graph: str, path: FilePath) -> None:
        message, place = (
            kiln_pb2.SaveGraphRequest(name=graph),
            self._connection.home.destination_of_graph(graph),
        )
        with replacing(path) as write, self._connection.rpc("SaveGraph", message, place) as send:
            async for piece in send():
                await asyncio.to_thread(write, piece.data)

    async def _ask_about(self, graph: str, message: Any, timeout: float | None) -> Any:
        return await self._names.ask_about(graph, message, Deadline(timeout))

    @property
    def _names(self) -> Names:
        async def ask(message: Any, deadline: Deadline, destination: Destination) -> Any:
            return await self._ask(message, deadline.seconds_left(), destination)

        return Names(self._connection.home, ask, self._ask_proxy)

    async def _ask_proxy(self, header: str, deadline: Deadline, destination: Destination) -> str:
        async def attempt(attempts: Attempts) -> str:
            with self._connection.proxy_query(header, destination) as (method, headers):
                rpc = method(b"", metadata=headers, timeout=attempts.seconds_left())
                await rpc
                return self._connection.proxy_answer(header, await rpc.initial_metadata())

        return await self._retry(attempt, deadline.seconds_left(), repeatable=True)

    async def _call_and_gather(self, request: Request) -> Result:
        """Runs a call, and again if it has left its handles away from the client's others."""
        destination = self._connection.destination_of(request)
        result = await self._call(request, destination)
        if not self._connection.strayed(request, destination, result):
            return result
        await _discard(result, request.deadline.seconds_left())
        return await self._call(request, self._connection.destination_of(request))

    async def _call(self, request: Request, destination: Destination) -> Result:
        async def attempt(attempts: Attempts) -> Result:
            # The other idle streams may have died with the one that failed.
            return await self._execute(request, destination, fresh=attempts.has_failed)

        return await self._retry(
            attempt, request.deadline.timeout, request, repeatable=request.repeatable
        )

    async def _execute(self, request: Request, destination: Destination, *, fresh: bool) -> Result:
        with self._connection.stream(request, destination, fresh=fresh) as (stream, exchange):
            await stream.run(exchange)
        return exchange.result(partial(Handle, self))

    async def _compile(self, request: Request, **flags: bool) -> kiln_pb2.CompileResponse:
        self._connection.owner.check()
        await self._supply_graph(request)

        async def send() -> kiln_pb2.CompileResponse:
            return await self._compile_once(request, flags)

        return await self._names.follow(request, send)

    async def _compile_once(
        self, request: Request, flags: dict[str, bool]
    ) -> kiln_pb2.CompileResponse:
        destination = self._connection.destination_of(request)

        async def attempt(attempts: Attempts) -> Any:
            with self._connection.unary(request.to_compile(**flags), destination) as send:
                return await send(timeout=attempts.seconds_left())

        response: kiln_pb2.CompileResponse = await self._retry(
            attempt, request.deadline.timeout, request, repeatable=not destination.replica
        )
        request.learn(response.stats)
        return response

    async def _supply_graph(self, request: Request) -> None:
        if self._connection.graphs.supply(request):
            return
        loop = asyncio.get_running_loop()

        def ask(message: Any) -> Any:
            answer = self._ask(message, request.deadline.seconds_left())
            return asyncio.run_coroutine_threadsafe(answer, loop).result()

        # The function to trace is no coroutine, and may need the server's answers.
        await asyncio.to_thread(self._connection.graphs.make, request, ask)

    async def _ask(
        self, message: Any, timeout: float | None, destination: Destination = ANYWHERE
    ) -> Any:
        async def attempt(attempts: Attempts) -> Any:
            with self._connection.unary(message, destination) as send:
                return await send(timeout=attempts.seconds_left())

        repeatable = not destination.replica or isinstance(message, kiln_pb2.ListGraphsRequest)
        return await self._retry(attempt, timeout, repeatable=repeatable)

    async def _retry(
        self,
        attempt: Callable[[Attempts], Awaitable[_T]],
        timeout: float | None,
        request: Request | None = None,
        *,
        repeatable: bool,
    ) -> _T:
        attempts = Attempts(self._connection.retries, timeout, repeatable=repeatable)
        while True:
            try:
                answer = await attempt(attempts)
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


async def _discard(result: Result, timeout: float | None) -> None:
    """Frees what a call has kept. If that fails, the leases end by themselves."""
    for output in result.outputs:
        if isinstance(output, Handle):
            with suppress(Error):
                await output.free(timeout=timeout)


class Model(BaseModel):
    """As `opkiln.Model`. Leaving its `async with` block deletes it.

    A property cannot wait for the server, so `info`, `inputs` and `outputs` are those of the graph
    that the last call or `describe` found.
    """

    def __init__(
        self,
        client: Client,
        info: kiln_pb2.GraphInfo,
        name: str | None,
        load: Callable[[], Awaitable[kiln_pb2.GraphInfo]] | None,
    ) -> None:
        super().__init__(info, name, is_loaded=load is not None)
        self._client = client
        # Whoever replaces or removes a name means it, so a named model is never loaded again.
        self._reload = None if name else load
        self._renewing = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    async def describe(self, *, timeout: float | None = None) -> kiln_pb2.GraphInfo:
        """Describes the graph that has the model's name now."""
        if not self._name:
            return self._info
        return self._adopt(await self._client._describe(self._name, timeout))

    async def run(self, feeds: Feeds = (), /, **options: Any) -> list[Any]:
        return (await self.call(feeds, **options)).outputs

    async def call(self, feeds: Feeds = (), /, **options: Any) -> Result:
        if self._name:
            # Asking first would cost a round trip. The result tells whether the name has moved.
            info = self._info
            try:
                result = await self._client.call(self._name, *in_order(info, feeds), **options)
            except Error as error:
                if not may_be_wrong_graph(error):
                    raise
                if (await self.describe(timeout=options.get("timeout"))).hash == info.hash:
                    raise
            else:
                if result.stats.graph == info.hash:
                    return result
                # The new graph may take its inputs in another order, or in other dtypes.
                await _discard(result, options.get("timeout"))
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
        return await self._use(
            lambda info: method(info.hash, *in_order(info, feeds), **options),
            options.get("timeout"),
        )

    async def _use(
        self, action: Callable[[kiln_pb2.GraphInfo], Awaitable[_T]], timeout: float | None = None
    ) -> _T:
        """`action` goes by the hash, so that its inputs and its graph belong together."""
        info = await self.describe(timeout=timeout)
        while True:
            try:
                return await action(info)
            except Error as error:
                if not self._is_lost(info, error):
                    raise
                if self._reload:
                    break
                lost, info = info, await self.describe(timeout=timeout)
                if info.hash == lost.hash:
                    raise
        async with self._renewing:
            if self._info is info:
                self._adopt(await self._reload())
        return await action(self._info)
