"""Sends one request to a given destination, and retries it while that can help."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from opkiln._answer import MakeHandle
from opkiln._connection import SERVICE, Connection
from opkiln._deadline import NO_DEADLINE, Deadline
from opkiln._driver import Driver, Rpc
from opkiln._errors import Error
from opkiln._onnx_files import OnnxFiles
from opkiln._onnx_load import OnnxLoad
from opkiln._progress import ProgressLine
from opkiln._request import Request
from opkiln._results import Result
from opkiln._retries import Attempts, RetryPolicy
from opkiln._routing import ANYWHERE, PROXY_HEADER, Destination
from opkiln._shared.transport import SharedMemory
from opkiln.v1 import kiln_pb2

# For each RPC that streams: gRPC's name for its kind, and whose response it has.
_STREAMING = {
    "SaveGraph": ("unary_stream", "SaveGraph"),
    "LoadGraph": ("stream_unary", "PutGraph"),
    "LoadOnnx": ("stream_stream", "LoadOnnx"),
}

_T = TypeVar("_T")


class Rpcs:
    """Every failure is an `Error`."""

    def __init__(
        self, connection: Connection, shared: SharedMemory, driver: Driver, retries: RetryPolicy
    ) -> None:
        # Whether `ask_proxy` has found that there is no proxy.
        self.is_lone_server = False
        self._connection = connection
        self._shared = shared
        self._driver = driver
        self._retries = retries

    async def execute(
        self, request: Request, destination: Destination, make_handle: MakeHandle
    ) -> Result:
        """The caller has checked the connection's owner."""

        async def attempt(attempts: Attempts) -> Result:
            if request.failures:
                raise request.failures.pop()
            if await self.share_memory(request.deadline) and (
                answer := await self._shared.execute(request, fresh=attempts.has_failed)
            ):
                return answer.result(make_handle)
            with (
                self._connection as (_, streams),
                # The other idle streams may have died with the one that failed.
                streams.lend(request, destination, fresh=attempts.has_failed) as (stream, exchange),
            ):
                await self._driver.exchange(stream, exchange, request.deadline)
            return exchange.result(make_handle)

        result = await self._retry(
            attempt, request.deadline, request, repeatable=request.repeatable
        )
        request.record_hash(result.stats)
        return result

    async def share_memory(self, deadline: Deadline) -> bool:
        """Opens a session in shared memory if one can be had, and says whether there is one."""
        return await self._shared.open(self._ask_ticket, deadline)

    async def _ask_ticket(self, deadline: Deadline) -> kiln_pb2.OpenSharedMemoryResponse | None:
        with self._connection.channel() as channel:
            method = channel.unary_unary(
                SERVICE + "OpenSharedMemory",
                response_deserializer=kiln_pb2.OpenSharedMemoryResponse.FromString,
            )
            ticket, headers = await self._driver.with_headers(
                method, metadata=self._connection.metadata, timeout=deadline.seconds_left()
            )
        return None if PROXY_HEADER in headers else ticket

    async def compile(
        self, request: Request, destination: Destination, flags: dict[str, Any]
    ) -> kiln_pb2.CompileResponse:
        def attempt(_: Attempts) -> Awaitable[kiln_pb2.CompileResponse]:
            message = kiln_pb2.CompileRequest(call=request.header, **flags)
            return self._ask_once(message, request.deadline, destination)

        repeatable = not destination.replica
        response = await self._retry(attempt, request.deadline, request, repeatable=repeatable)
        request.record_hash(response.stats)
        return response

    async def ask(
        self, message: Any, deadline: Deadline = NO_DEADLINE, destination: Destination = ANYWHERE
    ) -> Any:
        """Sends a message with the unary RPC that takes its type, and returns the response."""
        repeatable = not destination.replica or isinstance(message, kiln_pb2.ListGraphsRequest)
        return await self._retry(
            lambda _: self._ask_once(message, deadline, destination),
            deadline,
            repeatable=repeatable,
        )

    async def load_onnx(
        self,
        files: OnnxFiles,
        options: kiln_pb2.LoadOnnxRequest,
        deadline: Deadline,
        destination: Destination = ANYWHERE,
    ) -> kiln_pb2.PutGraphResponse:
        """`options` has the fields of the first message, but for the size."""

        async def attempt(_: Attempts) -> kiln_pb2.PutGraphResponse:
            with (
                ProgressLine(f"loading {files.path.name if files.path else 'the model'}") as line,
                self.method("LoadOnnx", deadline, destination) as rpc,
            ):
                load = OnnxLoad(files, options, line)
                await self._driver.converse(rpc, load)
            return load.result()

        return await self._retry(attempt, deadline, repeatable=not destination.replica)

    async def ask_proxy(self, header: str, deadline: Deadline, destination: Destination) -> str:
        """Returns the value that the proxy gives this header, or nothing on a lone server."""

        async def attempt(_: Attempts) -> Any:
            with self._connection.channel() as channel:
                # The proxy adds its answer to any response, and a health check is the cheapest.
                return await self._driver.with_headers(
                    channel.unary_unary("/grpc.health.v1.Health/Check"),
                    metadata=((header, "?"), *destination.metadata()),
                    timeout=deadline.seconds_left(),
                )

        _, headers = await self._retry(attempt, deadline, repeatable=True)
        self.is_lone_server = PROXY_HEADER not in headers
        return str(headers.get(header, ""))

    async def _ask_once(self, message: Any, deadline: Deadline, destination: Destination) -> Any:
        name = type(message).__name__.removesuffix("Request")
        with self.method(name, deadline, destination) as rpc:
            return await self._driver.unary(rpc, message)

    @contextmanager
    def method(self, name: str, deadline: Deadline, destination: Destination) -> Iterator[Rpc]:
        """Lends the RPC of this name, for one attempt."""
        kind, response = _STREAMING.get(name, ("unary_unary", name))
        with self._connection.channel() as channel:
            method = getattr(channel, kind)(
                SERVICE + name,
                request_serializer=getattr(kiln_pb2, name + "Request").SerializeToString,
                response_deserializer=getattr(kiln_pb2, response + "Response").FromString,
            )
            metadata = self._connection.metadata + destination.metadata()
            yield partial(method, metadata=metadata, timeout=deadline.seconds_left())

    async def _retry(
        self,
        attempt: Callable[[Attempts], Awaitable[_T]],
        deadline: Deadline,
        request: Request | None = None,
        *,
        repeatable: bool,
    ) -> _T:
        attempts = Attempts(self._retries, deadline, repeatable=repeatable)
        while True:
            try:
                answer = await attempt(attempts)
            except Error as error:
                if request and request.recover(error):
                    continue
                if (pause := attempts.pause_after(error)) is None:
                    self._connection.explain_handshake(error)
                    raise
                await self._driver.sleep(pause)
            else:
                attempts.succeeded()
                return answer
