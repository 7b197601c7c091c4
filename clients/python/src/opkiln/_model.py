"""The operations of a model, written once for the blocking client and the asyncio one."""

import os
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Self, TypeAlias, TypeVar

import grpc

from opkiln._builder import GraphBuilder, blueprint_of
from opkiln._core import Core
from opkiln._deadline import NO_DEADLINE, Deadline
from opkiln._errors import Error, blame, ignore_not_found, may_be_wrong_graph
from opkiln._feeds import Feeds, in_order
from opkiln._files import FilePath
from opkiln._inputs import Input
from opkiln._names import named_at
from opkiln._onnx_files import OnnxSource
from opkiln._out import Out
from opkiln._request import Options, with_deadline
from opkiln._results import Result
from opkiln.v1 import kiln_pb2

GraphSource: TypeAlias = GraphBuilder | kiln_pb2.Graph | FilePath

# How often a call looks whether another call has finished reloading the model.
_RELOAD_POLL_SECONDS = 0.01

_T = TypeVar("_T")
# Registers a model's graph and weights.
_Put: TypeAlias = Callable[[Deadline, kiln_pb2.Restore | None], Awaitable[kiln_pb2.GraphInfo]]
# Core.call, or one of the methods that compile.
_Method: TypeAlias = Callable[[str, Sequence[Input], Options], Awaitable[_T]]


class BaseModel:
    def __init__(
        self, core: Core, info: kiln_pb2.GraphInfo, name: str | None, put: _Put | None
    ) -> None:
        """`put` is None for a model that was found on the server, and not loaded by this client."""
        self._core = core
        self._info = info
        self._name = name or None
        self._loaded_hash = info.hash if put else None
        # Whoever replaces or removes a name means it, so a named model then drops this.
        self._reload = put
        self._named_at_us = named_at(info, name or "")
        self._replica = core.replica_of_graph(info.hash)
        self._reloading = threading.Lock()
        self._is_deleted = False

    @property
    def name(self) -> str | None:
        """The name by which any client with the same token calls it, if it has one."""
        return self._name

    @property
    def version(self) -> int:
        """Its version in the server's folder, when it was last seen. Any other model has 1."""
        return self._info.version

    @property
    def info(self) -> kiln_pb2.GraphInfo:
        """The server's description: its hash, dtypes, shapes, weights and device."""
        return self._info

    @property
    def inputs(self) -> list[str]:
        return [each.name for each in self.info.inputs]

    @property
    def outputs(self) -> list[str]:
        return [each.name for each in self.info.outputs]

    def __repr__(self) -> str:
        info = self._info
        inputs, outputs = ([each.name for each in side] for side in (info.inputs, info.outputs))
        return f"<opkiln model {self._name or info.hash}: {inputs} -> {outputs}>"

    @classmethod
    async def _find(cls, core: Core, name: str, version: int | str | None) -> Self:
        if version is not None:
            name = f"{name}@{version}"
        return cls(core, await core.describe_graph(name), name, None)

    @classmethod
    async def _load_onnx(
        cls, core: Core, source: OnnxSource, options: kiln_pb2.LoadOnnxRequest
    ) -> Self:
        put = partial(core.put_onnx, _pinned(source), options)
        return await cls._load(core, put, options.name or None)

    @classmethod
    async def _load_graph(
        cls, core: Core, source: GraphSource, name: str | None, soc: str | None
    ) -> Self:
        return await cls._load(core, _put_of(core, source, name, soc), name)

    @classmethod
    async def _load(cls, core: Core, put: _Put, name: str | None) -> Self:
        # A client without handles then uploads the weights to the replica that has the name.
        await core.names.locate(name, NO_DEADLINE)
        return cls(core, await put(NO_DEADLINE, None), name, put)

    async def _describe(self, deadline: Deadline) -> kiln_pb2.GraphInfo:
        if not self._name:
            return self._info
        known, replica = self._info, self._replica
        present = None
        with ignore_not_found() if self._reload else nullcontext():
            present = await self._core.describe_graph(self._name, deadline)
        if (put := self._reload) and not (present and present.hash == self._loaded_hash):
            if await self._was_lost(replica, present, deadline):
                await self._restore(known, put, deadline)
                present = None
            else:
                self._reload = None
        info = self._info = present or await self._core.describe_graph(self._name, deadline)
        return info

    async def _was_lost(
        self, replica: str, present: kiln_pb2.GraphInfo | None, deadline: Deadline
    ) -> bool:
        """Whether a restart has cost this model its name, and not a removal or a later put."""
        is_replaced = present is not None and (
            present.read_only or named_at(present, self._name or "") > self._named_at_us
        )
        return not (
            is_replaced or self._is_deleted or await self._core.is_running(replica, deadline)
        )

    async def _call(self, feeds: Feeds, options: Options) -> Result:
        options, deadline = with_deadline(options, "the model")
        # A call that writes to its own input cannot be made twice.
        if self._name and not _overwrites_input(feeds, options):
            # Asking first would cost a round trip. The result tells whether the name has moved.
            info = self._info
            try:
                result = await self._core.call(self._name, in_order(info, feeds), options)
            except Error as error:
                may_be_lost = error.code is grpc.StatusCode.NOT_FOUND and self._reload
                if not may_be_lost and (
                    not may_be_wrong_graph(error)
                    or (await self._describe(deadline)).hash == info.hash
                ):
                    raise
            else:
                if result.stats.graph == info.hash:
                    return result
                # The new graph may take its inputs in another order, or in other dtypes.
                present = await self._describe(deadline)
                if present.hash == result.stats.graph and present.inputs == info.inputs:
                    return result
                await self._core.discard(result, deadline)
        return await self._feed(self._core.call, feeds, options)

    async def _save(self, path: FilePath) -> None:
        await self._use(lambda info: self._core.save_graph(info.hash, path), NO_DEADLINE)

    async def _delete(self) -> None:
        self._is_deleted = True
        key = self._name or self._info.hash
        with ignore_not_found():
            present = await self._core.describe_graph(key)
            # This spares a graph that has replaced the loaded one, and an equal one with a name.
            if self._loaded_hash in (None, present.hash) and (self._name or not present.names):
                await self._core.delete_graph(key)

    async def _feed(self, method: _Method[_T], feeds: Feeds, options: Options) -> _T:
        options, deadline = with_deadline(options, "the model")
        return await self._use(
            lambda info: method(info.hash, in_order(info, feeds), options), deadline
        )

    async def _use(
        self, action: Callable[[kiln_pb2.GraphInfo], Awaitable[_T]], deadline: Deadline
    ) -> _T:
        """Runs `action` on the current graph, and again if the server has lost that one.

        `action` goes by the hash, so that its inputs and its graph belong together.
        """
        info = await self._describe(deadline)
        while True:
            replica = self._replica
            try:
                return await action(info)
            except Error as error:
                is_lost = error.code is grpc.StatusCode.NOT_FOUND and info.hash in error.message
                if not is_lost or self._is_deleted:
                    raise
                if self._reload and not self._name:
                    break
                lost, info = info, await self._describe(deadline)
                if info.hash == lost.hash and replica == self._replica:
                    raise
        await self._restore(info, self._reload, deadline)
        return await action(self._info)

    async def _restore(self, lost: kiln_pb2.GraphInfo, put: _Put, deadline: Deadline) -> None:
        """Registers the graph again, unless another call has done so meanwhile."""
        # Waiting on the lock itself would block an event loop.
        while not self._reloading.acquire(blocking=False):
            deadline.check()
            await self._core.driver.sleep(_RELOAD_POLL_SECONDS)
        try:
            if self._info is not lost:
                return
            earlier = kiln_pb2.Restore(hash=self._loaded_hash, named_at_us=self._named_at_us)
            self._info = await put(deadline, earlier)
            self._replica = self._core.replica_of_graph(self._info.hash)
        except Error as error:
            has_moved_on = error.code in {grpc.StatusCode.ALREADY_EXISTS, grpc.StatusCode.ABORTED}
            if self._name and (has_moved_on or error.code is grpc.StatusCode.FAILED_PRECONDITION):
                self._reload = None
            if not has_moved_on:
                raise
        finally:
            self._reloading.release()


def _overwrites_input(feeds: Feeds, options: Options) -> bool:
    if (out := options.get("out")) is None or not isinstance(feeds, Mapping | list | tuple):
        return False
    values = feeds.values() if isinstance(feeds, Mapping) else feeds
    with blame("the model", "inputs"):
        return Out("the model", out, values).overlaps_input


def _pinned(source: OnnxSource) -> OnnxSource:
    """A reload ignores later changes to the working directory."""
    return Path(source).absolute() if isinstance(source, str | os.PathLike) else source


def _put_of(core: Core, source: GraphSource, name: str | None, soc: str | None) -> _Put:
    """A reload through the result ignores later changes to the builder or the working directory."""
    if isinstance(source, GraphBuilder | kiln_pb2.Graph):
        return partial(core.put_with_weights, blueprint_of(source), name, soc)
    with blame("load_graph", "source"):
        return partial(core.put_file, Path(source).absolute(), name, soc)
