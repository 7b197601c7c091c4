"""The blocking client."""

import threading
import time
import weakref
from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self, TypeVar

import grpc
import numpy as np
from numpy.typing import NDArray

from opkiln._access import Access, Pem
from opkiln._blueprint import UPLOAD_SECONDS, Blueprint, Registration
from opkiln._connection import DEFAULT_TARGET, Connection
from opkiln._deadline import NO_DEADLINE, Deadline
from opkiln._errors import Error, may_be_wrong_graph, unless_gone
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
from opkiln._watchdog import Watchdog
from opkiln.v1 import kiln_pb2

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
    """Returns a client of the server at HOST:PORT or unix:PATH. It connects on its first call.

    Keywords:
        token: A bearer token. By default that of the variable OPKILN_TOKEN.
        root_cert: The authorities to trust. Like the next two, it is a PEM file's path or
            contents, and turns on TLS.
        client_cert, client_key: This client's own, for mutual TLS.
        tls: Turns on TLS. Without `root_cert`, gRPC's public authorities are trusted.
        retry_seconds: How long to repeat a call whose server has gone. 0 turns retries off.
    """
    access = Access(token, tls, root_cert, client_cert, client_key)
    return Client(Connection(grpc, _BlockingStream, target, access, retry_seconds))


def _at_once(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """The result of a coroutine that blocks, and so never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: _T = end.value
        return result
    raise RuntimeError(f"{coroutine} had to wait")


class _BlockingStream(Stream):
    """gRPC's own thread sends the frames, so the caller reads results while inputs still leave."""

    def __init__(self, destination: Destination, start: Callable[..., Any]) -> None:
        super().__init__(destination, start)
        self._outbox: SimpleQueue[Iterator[bytes] | None] = SimpleQueue()
        self._rpc = start(chain.from_iterable(iter(self._outbox.get, None)))

    def run(self, exchange: Exchange) -> None:
        self._outbox.put(exchange.frames())
        while not exchange.ended:
            exchange.receive(next(self._rpc, None))
        if self.calls == 1:
            self.read_headers(self._rpc.initial_metadata())

    def cancel(self) -> None:
        self._rpc.cancel()
        self._outbox.put(None)

    def retire(self) -> None:
        # The callback keeps the RPC alive until it ends. gRPC cancels one that is dropped.
        self._rpc.add_done_callback(lambda _: None)
        self._outbox.put(None)

    @staticmethod
    def call_later(seconds: float, action: Callable[[], None]) -> Timer:
        timer = threading.Timer(seconds, action)
        timer.daemon = True
        timer.start()
        return timer


class Client:
    """A client of one server, made by `connect`. Thread-safe. Every failure is an `Error`."""

    def __init__(self, connection: Connection[_BlockingStream]) -> None:
        self._connection = connection
        self._watchdog = Watchdog()
        # Each open stream has a thread, which would outlive a client that nobody closed.
        weakref.finalize(self, connection.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels running calls and closes the connection. Handles keep their leases."""
        if channel := self._connection.close():
            channel.close()

    @arguments_of(Request)
    def run(self, op: Op, /, *inputs: Input, **options: Any) -> Any:
        """Runs an operator, and returns its output, or a tuple if it has several.

        The operator is a name, a function marked with `opkiln.operator`, or a Graph message.
        An input is an array, a `Tensor`, a nested list, a number, a handle, or None for an omitted
        one. An output is an array, or a `Tensor` if its format is not ND.

        Keywords:
            soc, engine: Where to run.
            out_dtype: The dtype of the first output.
            outputs: How many outputs to return.
            keep, ttl: Leave the outputs on the device for `ttl` seconds, and return handles.
            trace: Put a trace in the profile of a call on the sim engine.
            time_kernels: Put each kernel's time in the stats.
            timeout: Seconds that the whole call may take.
            Any other keyword is an attribute of the operator.
        """
        return unpack(self.call(op, *inputs, **options))

    @arguments_of(Request)
    def call(self, op: Op, /, *inputs: Input, **options: Any) -> Result:
        """Like `run`, but returns the list of outputs and the call's stats."""
        self._connection.owner.check()
        request = Request(op, *inputs, **options)
        self._supply_graph(request)

        async def send() -> Result:
            return self._call_and_gather(request)

        async def discard(result: Result) -> None:
            _discard(result, request.deadline.seconds_left())

        return _at_once(self._names.follow(request, send, discard))

    def upload(
        self, array: Input, soc: str | None = None, ttl: float = 600, timeout: float | None = None
    ) -> "Handle":
        """Leaves a tensor on a device until it is freed, or is not used for `ttl` seconds."""
        handle: Handle = self.run("Identity", array, soc=soc, keep=True, ttl=ttl, timeout=timeout)
        return handle

    @arguments_of(Request)
    def compile(self, op: Op, /, *inputs: Input, **options: Any) -> kiln_pb2.CompileResponse:
        """Warms the cache for a call. An input may be a description, such as "float16[4,3]"."""
        request = Request(op, *allow_descriptions(inputs), **options)
        return self._compile(request)

    def explain(self, op: Op, /, *inputs: Input, assembly: bool = False, **options: Any) -> str:
        """Like `compile`, but returns the program after each pass, for a person to read."""
        request = Request(op, *allow_descriptions(inputs), **options)
        return format_listings(self._compile(request, explain=True, assembly=assembly))

    def graphviz(self, op: Op, /, *inputs: Input, **options: Any) -> str:
        """Like `explain`, but returns a drawing of the kernels, in Graphviz's DOT."""
        request = Request(op, *allow_descriptions(inputs), **options)
        return self._compile(request, graphviz=True).graphviz

    def load_onnx(
        self,
        source: OnnxSource,
        name: str | None = None,
        *,
        soc: str | None = None,
        override: Collection[str] = (),
    ) -> "Model":
        """Registers an ONNX model: a file's path, its bytes, or an `onnx.ModelProto`.

        Keywords:
            name: Keeps the model under this name, in place of any graph that had it.
            soc: Where its weights stay.
            override: Initializers that each call gives instead.
        """
        importer = onnx_importer(source, override)
        return self._load(lambda: self._put(importer(self.operators()), name, soc), name)

    def load_graph(
        self, source: GraphSource, name: str | None = None, *, soc: str | None = None
    ) -> "Model":
        """Registers a `GraphBuilder`, a Graph message, or the file that `Model.save` wrote."""
        pinned = pin_graph(source)
        if isinstance(pinned, Path):
            return self._load(lambda: self._put_file(pinned, name, soc), name)
        return self._load(lambda: self._put(pinned, name, soc), name)

    def model(self, name: str) -> "Model":
        """The graph that the server has under this name."""
        query_of(name)
        _at_once(self._names.locate(name, NO_DEADLINE))
        return Model(self, self._describe(name), name, None)

    def put_graph(
        self, graph: kiln_pb2.Graph, name: str | None = None, *, timeout: float | None = None
    ) -> kiln_pb2.GraphInfo:
        """Registers a graph, so that `run` takes its hash, or its name. A named one is kept."""
        message = kiln_pb2.PutGraphRequest(graph=graph, name=name)
        _at_once(self._names.locate(name, Deadline(timeout)))
        return self._at_home(lambda home: self._ask(message, timeout, home), name, timeout)

    def graphs(self, *, timeout: float | None = None) -> list[kiln_pb2.GraphInfo]:
        """Describes the graphs of this client's token, the most recently used first."""
        return _at_once(self._names.list_graphs(Deadline(timeout)))

    def delete_graph(self, name: str, *, timeout: float | None = None) -> None:
        """Removes a graph by its name or its hash."""
        self._ask_about(name, kiln_pb2.DeleteGraphRequest(name=name), timeout)
        self._connection.forget_graph(name)

    def operators(
        self, name: str | None = None, *, timeout: float | None = None
    ) -> list[kiln_pb2.OperatorInfo]:
        """Describes every operator, or the one with this name."""
        message = kiln_pb2.ListOperatorsRequest(name=name)
        return list(self._ask_about(name or "", message, timeout).operators)

    def status(
        self, *, plans: bool = False, timeout: float | None = None
    ) -> kiln_pb2.GetStatusResponse:
        """Describes the server, its devices and its caches, and with `plans` each cached plan."""
        request = kiln_pb2.GetStatusRequest(plans=plans)
        status: kiln_pb2.GetStatusResponse = self._ask(request, timeout)
        return status

    def _load(self, put: Callable[[], kiln_pb2.GraphInfo], name: str | None) -> "Model":
        _at_once(self._names.locate(name, NO_DEADLINE))
        return Model(self, put(), name, put)

    def _put(self, blueprint: Blueprint, name: str | None, soc: str | None) -> kiln_pb2.GraphInfo:
        registration = Registration(blueprint, name, soc)
        try:
            for weight in registration.large_weights():
                registration.uploaded(self.upload(weight, registration.soc, UPLOAD_SECONDS))
            return self._at_home(lambda home: self._ask(registration.request, None, home), name)
        finally:
            if registration.release.handles:
                with suppress(Error):
                    self._ask(registration.release, None, self._connection.at_home())

    def _put_file(self, path: Path, name: str | None, soc: str | None) -> kiln_pb2.GraphInfo:
        def put(home: Destination) -> Any:
            with (
                pieces_of(path, name, soc) as pieces,
                self._connection.rpc("LoadGraph", pieces, home) as send,
            ):
                return send()

        return self._at_home(put, name)

    def _at_home(
        self,
        put: Callable[[Destination], kiln_pb2.PutGraphResponse],
        name: str | None,
        timeout: float | None = None,
    ) -> kiln_pb2.GraphInfo:
        while True:
            home = self._connection.at_home()
            response = put(home)
            if self._connection.keeps_graph(home, response):
                break
        if name:
            _at_once(self._names.claim(name, response.replica, Deadline(timeout)))
        return response.graph

    def _describe(self, name: str, timeout: float | None = None) -> kiln_pb2.GraphInfo:
        return self._connection.found_graph(name, self._ask_about(name, query_of(name), timeout))

    def _save(self, graph: str, path: FilePath) -> None:
        message, place = (
            kiln_pb2.SaveGraphRequest(name=graph),
            self._connection.home.destination_of_graph(graph),
        )
        with replacing(path) as write, self._connection.rpc("SaveGraph", message, place) as send:
            for piece in send():
                write(piece.data)

    def _ask_about(self, graph: str, message: Any, timeout: float | None) -> Any:
        return _at_once(self._names.ask_about(graph, message, Deadline(timeout)))

    @property
    def _names(self) -> Names:
        async def ask(message: Any, deadline: Deadline, destination: Destination) -> Any:
            return self._ask(message, deadline.seconds_left(), destination)

        return Names(self._connection.home, ask, self._ask_proxy)

    async def _ask_proxy(self, header: str, deadline: Deadline, destination: Destination) -> str:
        def attempt(attempts: Attempts) -> str:
            with self._connection.proxy_query(header, destination) as (method, headers):
                _, rpc = method.with_call(b"", attempts.seconds_left(), headers)
                return self._connection.proxy_answer(header, rpc.initial_metadata())

        return self._retry(attempt, deadline.seconds_left(), repeatable=True)

    def _call_and_gather(self, request: Request) -> Result:
        """Runs a call, and again if it has left its handles away from the client's others."""
        destination = self._connection.destination_of(request)
        result = self._call(request, destination)
        if not self._connection.strayed(request, destination, result):
            return result
        _discard(result, request.deadline.seconds_left())
        return self._call(request, self._connection.destination_of(request))

    def _call(self, request: Request, destination: Destination) -> Result:
        def attempt(attempts: Attempts) -> Result:
            # The other idle streams may have died with the one that failed.
            return self._execute(request, destination, fresh=attempts.has_failed)

        return self._retry(
            attempt, request.deadline.timeout, request, repeatable=request.repeatable
        )

    def _execute(self, request: Request, destination: Destination, *, fresh: bool) -> Result:
        with (
            self._connection.stream(request, destination, fresh=fresh) as (stream, exchange),
            self._watchdog.watch(
                request.deadline.seconds_left(), lambda: stream.abort(request.deadline.error())
            ),
        ):
            stream.run(exchange)
        return exchange.result(partial(Handle, self))

    def _compile(self, request: Request, **flags: bool) -> kiln_pb2.CompileResponse:
        self._connection.owner.check()
        self._supply_graph(request)

        async def send() -> kiln_pb2.CompileResponse:
            return self._compile_once(request, flags)

        return _at_once(self._names.follow(request, send))

    def _compile_once(self, request: Request, flags: dict[str, bool]) -> kiln_pb2.CompileResponse:
        destination = self._connection.destination_of(request)

        def attempt(attempts: Attempts) -> Any:
            with self._connection.unary(request.to_compile(**flags), destination) as send:
                return send(timeout=attempts.seconds_left())

        response: kiln_pb2.CompileResponse = self._retry(
            attempt, request.deadline.timeout, request, repeatable=not destination.replica
        )
        request.learn(response.stats)
        return response

    def _supply_graph(self, request: Request) -> None:
        if not self._connection.graphs.supply(request):
            self._connection.graphs.make(
                request, lambda message: self._ask(message, request.deadline.seconds_left())
            )

    def _ask(self, message: Any, timeout: float | None, destination: Destination = ANYWHERE) -> Any:
        def attempt(attempts: Attempts) -> Any:
            with self._connection.unary(message, destination) as send:
                return send(timeout=attempts.seconds_left())

        repeatable = not destination.replica or isinstance(message, kiln_pb2.ListGraphsRequest)
        return self._retry(attempt, timeout, repeatable=repeatable)

    def _retry(
        self,
        attempt: Callable[[Attempts], _T],
        timeout: float | None,
        request: Request | None = None,
        *,
        repeatable: bool,
    ) -> _T:
        attempts = Attempts(self._connection.retries, timeout, repeatable=repeatable)
        while True:
            try:
                answer = attempt(attempts)
            except Error as error:
                if request and request.recover(error):
                    continue
                if (pause := attempts.pause_after(error)) is None:
                    self._connection.name_cause(error)
                    raise
                time.sleep(pause)
            else:
                attempts.succeeded()
                return answer


class Handle(BaseHandle):
    """A tensor that stays on a device. Leaving its `with` block frees it."""

    def __init__(self, client: Client, tensor: kiln_pb2.Tensor, soc: str) -> None:
        super().__init__(tensor, soc)
        self._client = client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    def numpy(self, *, timeout: float | None = None) -> Any:
        """Downloads the tensor: an array, or a `Tensor` if its format is not ND."""
        return self._client.run("Identity", self, timeout=timeout)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def free(self, *, timeout: float | None = None) -> None:
        """Frees the tensor. It is no error if it is already gone."""
        destination = Destination(replica=replica_of(self.id))
        self._client._ask(kiln_pb2.ReleaseRequest(handles=[self.id]), timeout, destination)


def _discard(result: Result, timeout: float | None) -> None:
    """Frees what a call has kept. If that fails, the leases end by themselves."""
    for output in result.outputs:
        if isinstance(output, Handle):
            with suppress(Error):
                output.free(timeout=timeout)


class Model(BaseModel):
    """A graph on a server, with its weights. Thread-safe. Leaving its `with` block deletes it.

    One with a name is always whichever graph has that name now. One without is registered again if
    the server has lost it.
    """

    def __init__(
        self,
        client: Client,
        info: kiln_pb2.GraphInfo,
        name: str | None,
        load: Callable[[], kiln_pb2.GraphInfo] | None,
    ) -> None:
        super().__init__(info, name, is_loaded=load is not None)
        self._client = client
        # Whoever replaces or removes a name means it, so a named model is never loaded again.
        self._reload = None if name else load
        self._renewing = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    @property
    def info(self) -> kiln_pb2.GraphInfo:
        """The server's description: its hash, dtypes, shapes, weights and device."""
        # A model that is gone keeps its last description.
        with unless_gone():
            self.describe()
        return self._info

    def describe(self, *, timeout: float | None = None) -> kiln_pb2.GraphInfo:
        """Describes the graph that has the model's name now."""
        if not self._name:
            return self._info
        return self._adopt(self._client._describe(self._name, timeout))

    def run(self, feeds: Feeds = (), /, **options: Any) -> list[Any]:
        """Returns the outputs, in the model's order. The keywords are those of `Client.run`."""
        return self.call(feeds, **options).outputs

    def call(self, feeds: Feeds = (), /, **options: Any) -> Result:
        """Like `run`, but also returns the call's stats."""
        if self._name:
            # Asking first would cost a round trip. The result tells whether the name has moved.
            info = self._info
            try:
                result = self._client.call(self._name, *in_order(info, feeds), **options)
            except Error as error:
                if not may_be_wrong_graph(error):
                    raise
                if (self.describe(timeout=options.get("timeout"))).hash == info.hash:
                    raise
            else:
                if result.stats.graph == info.hash:
                    return result
                # The new graph may take its inputs in another order, or in other dtypes.
                _discard(result, options.get("timeout"))
        return self._feed(self._client.call, feeds, options)

    def compile(self, feeds: Feeds = (), /, **options: Any) -> kiln_pb2.CompileResponse:
        """As the client's, and so are the next two."""
        return self._feed(self._client.compile, feeds, options)

    def explain(self, feeds: Feeds = (), /, **options: Any) -> str:
        return self._feed(self._client.explain, feeds, options)

    def graphviz(self, feeds: Feeds = (), /, **options: Any) -> str:
        return self._feed(self._client.graphviz, feeds, options)

    def save(self, path: FilePath) -> None:
        """Writes a file for `load_graph` and `--graph-dir`: all of it, or nothing."""
        self._use(lambda info: self._client._save(info.hash, path))

    def delete(self) -> None:
        """Frees the weights, unless the graph has another name. It is no error if it is gone."""
        self._is_deleted = True
        known_as = self._name or self._info.hash
        with unless_gone():
            if self._owns(self._client._describe(known_as)):
                self._client.delete_graph(known_as)

    def _feed(self, method: Callable[..., _T], feeds: Feeds, options: dict[str, Any]) -> _T:
        return self._use(
            lambda info: method(info.hash, *in_order(info, feeds), **options),
            options.get("timeout"),
        )

    def _use(self, action: Callable[[kiln_pb2.GraphInfo], _T], timeout: float | None = None) -> _T:
        """`action` goes by the hash, so that its inputs and its graph belong together."""
        info = self.describe(timeout=timeout)
        while True:
            try:
                return action(info)
            except Error as error:
                if not self._is_lost(info, error):
                    raise
                if self._reload:
                    break
                lost, info = info, self.describe(timeout=timeout)
                if info.hash == lost.hash:
                    raise
        with self._renewing:
            if self._info is info:
                self._adopt(self._reload())
        return action(self._info)
