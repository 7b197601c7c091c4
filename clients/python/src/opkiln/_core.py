"""The operations of a client, written once for the blocking client and the asyncio one."""

import operator
import weakref
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from numpy.typing import DTypeLike, NDArray

from opkiln import _dtypes
from opkiln._access import Access
from opkiln._blueprint import UPLOAD_SECONDS, Blueprint, Registration
from opkiln._connection import Connection
from opkiln._deadline import NO_DEADLINE, Deadline
from opkiln._driver import Driver
from opkiln._errors import Error, blame
from opkiln._files import FilePath, pieces_of, replacing
from opkiln._graph_cache import GraphCache
from opkiln._home import Home, Place
from opkiln._inputs import Input, allow_descriptions
from opkiln._names import Names
from opkiln._onnx_files import OnnxFiles, OnnxSource
from opkiln._request import (
    Op,
    Options,
    Request,
    call_deadline,
    finish,
    take_out,
    title_of,
    with_deadline,
)
from opkiln._results import BaseHandle, Kept, Result, format_listings, handles_in
from opkiln._retries import RetryPolicy
from opkiln._routing import Destination, replica_of
from opkiln._rpcs import Rpcs
from opkiln._sequences import SequenceInputs, has_lists
from opkiln._shared.template import signature_of
from opkiln._shared.transport import SharedMemory
from opkiln.v1 import kiln_pb2

# How long a put that has timed out may still take to free the weights that it has uploaded.
_RELEASE_GRACE_SECONDS = 1.0


class Core:
    """A client without its public face. `_driver.py` says how both kinds of client run it."""

    def __init__(  # noqa: PLR0913, PLR0917 - the arguments of `connect`
        self,
        driver: Driver,
        handle_type: type[BaseHandle],
        target: str,
        access: Access,
        retry_seconds: float,
        shares_memory: bool,
    ) -> None:
        self.driver = driver
        self.connection = Connection(driver, target, access)
        self.shared = SharedMemory(driver, target, is_wanted=shares_memory)
        # A session has a thread, which would outlive a client that nobody closed.
        weakref.finalize(self, self.shared.close)
        self.rpcs = Rpcs(self.connection, self.shared, driver, RetryPolicy(retry_seconds))
        self._home = Home()
        self.names = Names(self.rpcs, self._home)
        self._graphs = GraphCache()
        self._sequences = SequenceInputs()
        self._handle_type = handle_type

    def close(self) -> Any:
        """Cancels the running calls, and returns the channel to close, if there is one."""
        channel = self.connection.close()
        self.shared.close()
        return channel

    def empty(self, shape: int | Iterable[int], dtype: DTypeLike) -> NDArray[Any]:
        with blame("empty", "dtype"):
            element = _dtypes.on_wire(np.dtype(dtype))
        with blame("empty", "shape"):
            sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
            if min(sizes, default=0) < 0:
                raise ValueError(f"{list(sizes)} has a negative size")
            return self.shared.empty(sizes, element)

    # Calls.

    async def call(self, op: Op, inputs: Sequence[Input], options: Options) -> Result:
        """A call like one that has succeeded in shared memory gets its first attempt at once."""
        shared, out, failures = self.shared, None, []
        deadline = NO_DEADLINE
        if options:
            options = dict(options)
            if "out" in options:
                out = take_out(op, inputs, options)
            if "timeout" in options:
                with blame(title_of(op), "options"):
                    deadline = call_deadline(options.pop("timeout"))
        signature, arrays = (
            signature_of(op, inputs, options) if shared.session.is_open else (None, [])
        )
        if template := shared.templates.get(signature):
            self.connection.owner.check()
            try:
                if answer := await shared.run(template, arrays, out, deadline):
                    return finish(answer.result(self._make_handle), out, template.stored_like)
            except Error as error:
                failures.append(error)

        options = {**options, "timeout": deadline}
        if has_lists(inputs):
            inputs, options = await self._mark_sequences(op, inputs, options)
        request = Request(op, *inputs, **options)
        request.out, request.failures = out, failures
        await self._prepare(request)
        result = await self.names.follow(request, lambda: self._execute(request), self.discard)
        if signature:
            shared.remember(signature, request, inputs)
        return finish(result, out, request.stored_like())

    async def compile(
        self, op: Op, inputs: Sequence[Input], options: Options, **flags: bool
    ) -> kiln_pb2.CompileResponse:
        if has_lists(inputs):
            inputs, options = await self._mark_sequences(op, inputs, options)
        if "out" in options:
            take_out(op, [None] * len(inputs), options := dict(options))
        request = await self._prepare(Request(op, *allow_descriptions(inputs), **options))
        return await self.names.follow(
            request,
            lambda: self.rpcs.compile(request, self._home.destination_of_call(request), flags),
        )

    async def explain(self, op: Op, inputs: Sequence[Input], options: Options) -> str:
        """The options may include `assembly`."""
        options = dict(options)
        flags = {"explain": True, "assembly": options.pop("assembly", False)}
        return format_listings(await self.compile(op, inputs, options, **flags))

    async def graphviz(self, op: Op, inputs: Sequence[Input], options: Options) -> str:
        return (await self.compile(op, inputs, options, graphviz=True)).graphviz

    async def _mark_sequences(
        self, op: Op, inputs: Sequence[Input], options: Options
    ) -> tuple[Sequence[Input], Options]:
        options, deadline = with_deadline(options, title_of(op))
        describe = partial(self.operators, deadline=deadline)
        return await self._sequences.mark(op, inputs, describe), options

    async def _prepare(self, request: Request) -> Request:
        """Gives the request its graph, if it needs one, from the cache or by tracing."""
        self.connection.owner.check()
        if self._graphs.fill(request):
            return request
        run = self.driver.runner()

        # The function to trace is no coroutine, and may need the server's answers.
        def ask(message: Any) -> Any:
            return run(self.rpcs.ask(message, request.deadline))

        await self.driver.offload(partial(self._graphs.make, request, ask), request.deadline)
        return request

    async def _execute(self, request: Request) -> Result:
        """Runs a call, and again if it has left its handles away from the client's others."""
        home, make_handle = self._home, self._make_handle
        destination = home.destination_of_call(request)
        result = await self.rpcs.execute(request, destination, make_handle)
        if not request.header.keep or request.first_handle or result.stats.state:
            return result
        if not (kept := next(handles_in(result.outputs), None)):
            return result
        is_at_home = home.settle(destination.replica, replica_of(kept.id))
        if is_at_home or home.replica_of_graph(request.route):
            return result
        await self.discard(result, request.deadline)
        return await self.rpcs.execute(request, home.destination_of_call(request), make_handle)

    # Handles.

    def _make_handle(self, tensor: kiln_pb2.Tensor, soc: str) -> BaseHandle:
        return self._handle_type(self, tensor, soc)

    async def release(self, kept: Iterable[Kept], deadline: Deadline) -> None:
        """Frees handles, in one round trip for each replica that has any."""
        with blame("release", "handles"):
            ids = [handle.id for handle in handles_in(kept)]
        await self.release_ids(ids, deadline)

    async def release_ids(self, ids: Iterable[str], deadline: Deadline) -> None:
        """The same for the ids of handles or of states."""
        by_replica = defaultdict(list)
        for each in ids:
            by_replica[replica_of(each)].append(each)
        for replica, handles in by_replica.items():
            message = kiln_pb2.ReleaseRequest(handles=handles)
            await self.rpcs.ask(message, deadline, Destination(replica=replica))

    async def discard(self, result: Result, deadline: Deadline) -> None:
        """Frees what a call has kept. If that fails, or it has kept nothing, no harm is done."""
        with suppress(Error):
            await self.release(result.outputs, deadline)

    # Graphs.

    async def put_graph(
        self, graph: kiln_pb2.Graph, name: str | None, deadline: Deadline
    ) -> kiln_pb2.GraphInfo:
        message = kiln_pb2.PutGraphRequest(graph=graph, name=name)
        await self.names.locate(name, deadline)
        return await self._put_at_home(partial(self.rpcs.ask, message, deadline), name, deadline)

    async def put_with_weights(
        self,
        blueprint: Blueprint,
        name: str | None,
        soc: str | None,
        deadline: Deadline,
        restores: kiln_pb2.Restore | None = None,
    ) -> kiln_pb2.GraphInfo:
        registration = Registration(blueprint, name, soc)
        registration.request.MergeFrom(kiln_pb2.PutGraphRequest(restores=restores))
        next_upload = partial(next, registration.uploads(), None)
        keep = {"soc": registration.soc, "keep": True, "ttl": UPLOAD_SECONDS, "timeout": deadline}
        try:
            while upload := await self.driver.offload(next_upload, deadline):
                op = "Identity" if len(upload.values) == 1 else "SequenceConstruct"
                kept = await self.call(op, upload.values, keep)
                registration.uploaded(upload, handles_in(kept.outputs))
            put = partial(self.rpcs.ask, registration.request, deadline)
            return await self._put_at_home(put, name, deadline)
        finally:
            if registration.handles:
                with suppress(Error):
                    extended = Deadline(deadline.seconds_left(), _RELEASE_GRACE_SECONDS)
                    await self.release(registration.handles, extended)

    async def put_file(
        self,
        path: Path,
        name: str | None,
        soc: str | None,
        deadline: Deadline,
        restores: kiln_pb2.Restore | None = None,
    ) -> kiln_pb2.GraphInfo:
        async def put(destination: Destination) -> Any:
            with (
                pieces_of(path, name, soc, restores) as pieces,
                self.rpcs.method("LoadGraph", deadline, destination) as rpc,
            ):
                return await self.driver.upload(rpc, pieces)

        return await self._put_at_home(put, name, deadline)

    async def put_onnx(
        self,
        source: OnnxSource,
        options: kiln_pb2.LoadOnnxRequest,
        deadline: Deadline,
        restores: kiln_pb2.Restore | None = None,
    ) -> kiln_pb2.GraphInfo:
        """With `check_only` in the options, it registers nothing."""
        options.MergeFrom(kiln_pb2.LoadOnnxRequest(restores=restores))
        files = await self.driver.offload(partial(OnnxFiles, source), deadline)
        load = partial(self.rpcs.load_onnx, files, options, deadline)
        try:
            if options.check_only:
                return (await load()).graph
            return await self._put_at_home(load, options.name, deadline)
        except Error as error:
            # The server does not know the file's name.
            is_about_file = files.path and error.code is grpc.StatusCode.INVALID_ARGUMENT
            if not is_about_file or str(files.path) in error.message:
                raise
            raise Error(error.code, f"{files.path}: {error.message}") from None

    async def _put_at_home(
        self,
        put: Callable[[Destination], Awaitable[kiln_pb2.PutGraphResponse]],
        name: str | None,
        deadline: Deadline,
    ) -> kiln_pb2.GraphInfo:
        """Puts a graph, and again if another call has settled the home elsewhere meanwhile."""
        while True:
            asked = self._home.replica
            response = await put(Destination(replica=asked))
            if self._home.settle(asked, response.replica):
                break
        self._home.places[response.graph.hash] = Place(response.replica, response.graph.hash)
        if name:
            await self.names.claim(name, response.replica, deadline)
        return response.graph

    async def describe_graph(
        self, key: str, deadline: Deadline = NO_DEADLINE
    ) -> kiln_pb2.GraphInfo:
        with blame("the model", "name"):
            if not key:
                raise ValueError("it is empty")
            message = kiln_pb2.ListGraphsRequest(name=key)
        graph: kiln_pb2.GraphInfo = (await self.names.ask_about(key, message, deadline)).graphs[0]
        # A graph's hash is wherever its name is.
        if not graph.read_only and (replica := self._home.replica_of_graph(key)):
            self._home.places[graph.hash] = Place(replica, graph.hash)
        return graph

    def replica_of_graph(self, key: str) -> str:
        return self._home.replica_of_graph(key)

    async def is_running(self, replica: str, deadline: Deadline) -> bool:
        """Whether the process of that name still answers. A restart gives a server a new name."""
        status = await self.rpcs.ask(
            kiln_pb2.GetStatusRequest(), deadline, Destination(replica=replica)
        )
        return bool(status.replica == replica)

    async def save_graph(self, key: str, path: FilePath) -> None:
        place = self._home.destination_of_graph(key)
        with replacing(path) as write, self.rpcs.method("SaveGraph", NO_DEADLINE, place) as rpc:
            await self.driver.download(rpc, kiln_pb2.SaveGraphRequest(name=key), write)

    async def delete_graph(self, key: str, deadline: Deadline = NO_DEADLINE) -> None:
        await self.names.ask_about(key, kiln_pb2.DeleteGraphRequest(name=key), deadline)
        self._home.places.pop(key, None)

    # The server.

    async def operators(self, name: str | None, deadline: Deadline) -> list[kiln_pb2.OperatorInfo]:
        message = kiln_pb2.ListOperatorsRequest(name=name)
        return list((await self.names.ask_about(name or "", message, deadline)).operators)

    async def status(self, plans: bool, deadline: Deadline) -> kiln_pb2.GetStatusResponse:
        message = kiln_pb2.GetStatusRequest(plans=plans)
        status: kiln_pb2.GetStatusResponse = await self.rpcs.ask(message, deadline)
        return status
