"""The asyncio client: the names of `opkiln`, with coroutines in place of blocking methods.

async with opkiln.aio.connect("127.0.0.1:50051") as kiln:
    z = await kiln.run("Add", x, y)
"""

from collections.abc import Collection, Generator, Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opkiln._access import Access, Pem
from opkiln._aio_driver import AsyncDriver
from opkiln._builder import GraphBuilder
from opkiln._connection import DEFAULT_TARGET
from opkiln._core import Core
from opkiln._deadline import Deadline
from opkiln._errors import Error
from opkiln._feeds import Feeds
from opkiln._files import FilePath
from opkiln._inputs import Input
from opkiln._model import BaseModel, GraphSource
from opkiln._onnx_files import OnnxSource
from opkiln._onnx_load import load_options
from opkiln._request import Op, Request, arguments_of
from opkiln._results import BaseHandle, Kept, Result, unpack
from opkiln._retries import DEFAULT_RETRY_SECONDS
from opkiln._stateful import BaseStateful
from opkiln._tensor import Tensor
from opkiln.v1 import kiln_pb2

__all__ = [
    "Client",
    "Error",
    "GraphBuilder",
    "Handle",
    "Model",
    "Result",
    "Stateful",
    "Tensor",
    "connect",
]


def connect(  # noqa: PLR0913 - these are the public keywords
    target: str = DEFAULT_TARGET,
    *,
    token: str | None = None,
    root_cert: Pem | None = None,
    tls: bool = False,
    client_cert: Pem | None = None,
    client_key: Pem | None = None,
    retry_seconds: float = DEFAULT_RETRY_SECONDS,
    shared_memory: bool = True,
) -> "Client":
    """As `opkiln.connect`. The client belongs to the event loop that uses it first.

    On any other loop it raises FAILED_PRECONDITION. An operator's function is traced on another
    thread, so that the loop goes on.
    """
    access = Access(token, tls, root_cert, client_cert, client_key)
    return Client(Core(AsyncDriver(), Handle, target, access, retry_seconds, shared_memory))


class Client:
    """As `opkiln.Client`, for the tasks of one event loop. Cancelling a task cancels its call."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if channel := self._core.close():
            await channel.close()

    @property
    def target(self) -> str:
        return self._core.connection.target

    @property
    def shares_memory(self) -> bool:
        """A property cannot wait for the server, so this is false until the first call."""
        return self._core.shared.session.is_open

    def empty(self, shape: int | Iterable[int], dtype: DTypeLike = np.float64) -> NDArray[Any]:
        """It is no coroutine, and may come before the first call."""
        return self._core.empty(shape, dtype)

    @arguments_of(Request)
    async def run(self, op: Op, /, *inputs: Input, **options: Any) -> Any:
        return unpack(await self._core.call(op, inputs, options))

    @arguments_of(Request)
    async def call(self, op: Op, /, *inputs: Input, **options: Any) -> Result:
        return await self._core.call(op, inputs, options)

    async def upload(
        self, array: Input, soc: str | None = None, ttl: float = 600, timeout: float | None = None
    ) -> "Handle":
        handle: Handle = await self.run(
            "Identity", array, soc=soc, keep=True, ttl=ttl, timeout=timeout
        )
        return handle

    async def release(self, *handles: Kept, timeout: float | None = None) -> None:
        await self._core.release(handles, Deadline(timeout))

    @arguments_of(Request)
    async def compile(self, op: Op, /, *inputs: Input, **options: Any) -> kiln_pb2.CompileResponse:
        return await self._core.compile(op, inputs, options)

    async def explain(
        self, op: Op, /, *inputs: Input, assembly: bool = False, **options: Any
    ) -> str:
        return await self._core.explain(op, inputs, options | {"assembly": assembly})

    async def graphviz(self, op: Op, /, *inputs: Input, **options: Any) -> str:
        return await self._core.graphviz(op, inputs, options)

    async def load_onnx(
        self,
        source: OnnxSource,
        name: str | None = None,
        *,
        soc: str | None = None,
        override: Collection[str] = (),
        plugins: Mapping[str, str] | None = None,
    ) -> "Model":
        options = load_options(name, soc, override, plugins)
        return await Model._load_onnx(self._core, source, options)

    async def load_graph(
        self, source: GraphSource, name: str | None = None, *, soc: str | None = None
    ) -> "Model":
        return await Model._load_graph(self._core, source, name, soc)

    async def model(self, name: str, version: int | str | None = None) -> "Model":
        return await Model._find(self._core, name, version)

    async def put_graph(
        self, graph: kiln_pb2.Graph, name: str | None = None, *, timeout: float | None = None
    ) -> kiln_pb2.GraphInfo:
        return await self._core.put_graph(graph, name, Deadline(timeout))

    async def graphs(self, *, timeout: float | None = None) -> list[kiln_pb2.GraphInfo]:
        return await self._core.names.list_graphs(Deadline(timeout))

    async def delete_graph(self, name: str, *, timeout: float | None = None) -> None:
        await self._core.delete_graph(name, Deadline(timeout))

    async def operators(
        self, name: str | None = None, *, timeout: float | None = None
    ) -> list[kiln_pb2.OperatorInfo]:
        return await self._core.operators(name, Deadline(timeout))

    async def status(
        self, *, plans: bool = False, timeout: float | None = None
    ) -> kiln_pb2.GetStatusResponse:
        return await self._core.status(plans, Deadline(timeout))


class Handle(BaseHandle):
    """As `opkiln.Handle`. Leaving its `async with` block frees it."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.free()

    async def numpy(self, *, timeout: float | None = None) -> Any:
        return unpack(await self._core.call("Identity", [self], {"timeout": timeout}))

    async def free(self, *, timeout: float | None = None) -> None:
        await self._core.release([self], Deadline(timeout))


class Model(BaseModel):
    """As `opkiln.Model`. Leaving its `async with` block deletes it.

    A property cannot wait for the server, so `info`, `inputs` and `outputs` are those of the graph
    that the last call or `describe` found.
    """

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    async def describe(self, *, timeout: float | None = None) -> kiln_pb2.GraphInfo:
        """Describes the graph that has the model's name now."""
        return await self._describe(Deadline(timeout))

    async def run(self, feeds: Feeds = (), /, **options: Any) -> list[Any]:
        return (await self.call(feeds, **options)).outputs

    async def call(self, feeds: Feeds = (), /, **options: Any) -> Result:
        return await self._call(feeds, options)

    def stateful(self, carry: Mapping[str, str], *, ttl: float | None = None) -> "Stateful":
        return Stateful(self, carry, ttl)

    async def compile(self, feeds: Feeds = (), /, **options: Any) -> kiln_pb2.CompileResponse:
        return await self._feed(self._core.compile, feeds, options)

    async def explain(self, feeds: Feeds = (), /, **options: Any) -> str:
        return await self._feed(self._core.explain, feeds, options)

    async def graphviz(self, feeds: Feeds = (), /, **options: Any) -> str:
        return await self._feed(self._core.graphviz, feeds, options)

    async def save(self, path: FilePath) -> None:
        await self._save(path)

    async def delete(self) -> None:
        await self._delete()


class Stateful(BaseStateful):
    """As `opkiln.Stateful`. Leaving its `async with` block closes it."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def run(self, feeds: Feeds = (), /, **options: Any) -> list[Any]:
        return (await self.call(feeds, **options)).outputs

    async def call(self, feeds: Feeds = (), /, **options: Any) -> Result:
        return await self._call(feeds, options)

    async def close(self, *, timeout: float | None = None) -> None:
        await self._close(Deadline(timeout))
