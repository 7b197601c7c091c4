"""A channel to one server or proxy, with all that the calls on it share."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import ModuleType
from typing import Any, Generic, TypeVar

import grpc

from opkiln._access import Access
from opkiln._errors import (
    Error,
    client_closed,
    from_rpc_error,
    is_failure_to_connect,
    is_own_cancellation,
)
from opkiln._exchange import Exchange
from opkiln._graph_cache import GraphCache
from opkiln._owner import Owner, opening
from opkiln._request import Request
from opkiln._results import Result
from opkiln._retries import RetryPolicy
from opkiln._routing import PROXY_HEADER, Destination, Home, Place, replica_of, route_of
from opkiln._streams import Stream, StreamPool
from opkiln._targets import check_port, is_this_host
from opkiln.v1 import kiln_pb2

DEFAULT_TARGET = "127.0.0.1:50051"

_SERVICE = "/opkiln.v1.Kiln/"
# For each RPC that streams: gRPC's name for its kind, and whose response it has.
_STREAMING = {"SaveGraph": ("unary_stream", "SaveGraph"), "LoadGraph": ("stream_unary", "PutGraph")}
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", 256 << 20),
    # By default gRPC waits up to two minutes before it tries a restarted server, and a new
    # client inherits that wait from others in its process.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    # Finds a peer that vanished. Proxies and servers punish more frequent pings.
    ("grpc.keepalive_time_ms", 330_000),
    # gRPC's own retries would make it hold on to sent messages.
    ("grpc.enable_retries", 0),
    # A wide, fixed window, so that results never wait for an update that is behind our own upload.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 1 << 30),
]

_S = TypeVar("_S", bound=Stream)


class Connection(Generic[_S]):
    """`api` is `grpc` or `grpc.aio`, and `stream_type` is that API's kind of Stream.

    It opens its channel when it is first used, and then belongs to that process and event loop.
    """

    def __init__(
        self,
        api: ModuleType,
        stream_type: type[_S],
        target: str,
        access: Access,
        retry_seconds: float,
    ) -> None:
        check_port(target)
        self.retries = RetryPolicy(retry_seconds)
        self._access = access
        self._metadata = access.metadata()
        self.home = Home()
        self.graphs = GraphCache()
        self.owner = Owner(has_loop=api is grpc.aio)
        self.closed = False
        self._stream_type = stream_type
        # A proxy that the environment names has a loopback of its own.
        options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not is_this_host(target)))]
        if credentials := access.credentials():
            self._make_channel = partial(api.secure_channel, target, credentials, options)
        else:
            self._make_channel = partial(api.insecure_channel, target, options)
        self._opened: tuple[Any, StreamPool[_S]] | None = None
        # An item for each running call, since a list changes atomically.
        self._calls: list[None] = []

    def close(self) -> Any:
        """Ends the streams, and returns the channel to close, if this process has opened one."""
        if self.owner.is_inherited:
            return None
        self.owner.check()
        with opening:
            self.closed = True
            opened, self._opened = self._opened, None
        if not opened:
            return None
        channel, streams = opened
        streams.close()
        return channel

    def close_if_idle(self) -> bool:
        """Closes a blocking channel until its next use, with `opening` held. False if busy."""
        # A call counts itself before it looks for the channel, so one that found it is seen here.
        opened, self._opened = self._opened, None
        if self._calls:
            self._opened = opened
        elif opened:
            channel, streams = opened
            streams.close()
            channel.close()
        return self._opened is None

    def cancel_idle_streams(self) -> None:
        if opened := self._opened:
            opened[1].cancel_idle()

    @contextmanager
    def stream(
        self, request: Request, destination: Destination, *, fresh: bool
    ) -> Iterator[tuple[_S, Exchange]]:
        """As StreamPool.lend."""
        self._calls.append(None)
        try:
            with self._open()[1].lend(request, destination, fresh=fresh) as lent:
                yield lent
        finally:
            self._calls.pop()

    def _open(self) -> tuple[Any, StreamPool[_S]]:
        self.owner.check()
        if opened := self._opened:
            return opened
        with opening:
            if self.closed:
                raise client_closed()
            if not self._opened:
                channel = self.owner.claim(self, self._make_channel)
                method = channel.stream_stream(_SERVICE + "ExecuteStream")
                self._opened = channel, StreamPool(self._stream_type, method, self._metadata)
            return self._opened

    def destination_of(self, request: Request) -> Destination:
        if request.first_handle:
            replica = replica_of(request.first_handle)
            self.home.settle("", replica)
        else:
            otherwise = self.home.replica if request.header.keep else ""
            replica = self.home.replica_of_graph(request.route) or otherwise
        return Destination(route_of(request.route, request.header), replica)

    def at_home(self) -> Destination:
        """Where this client puts its graphs."""
        return Destination(replica=self.home.replica)

    def keeps_graph(self, asked: Destination, answer: kiln_pb2.PutGraphResponse) -> bool:
        """Whether the graph is at home. It is not if another call has found a home meanwhile."""
        self.home.places[answer.graph.hash] = Place(answer.replica, answer.graph.hash)
        return self.home.settle(asked.replica, answer.replica)

    def found_graph(self, name: str, answer: kiln_pb2.ListGraphsResponse) -> kiln_pb2.GraphInfo:
        """A graph's hash is wherever its name is."""
        if replica := self.home.replica_of_graph(name):
            self.home.places[answer.graphs[0].hash] = Place(replica, answer.graphs[0].hash)
        return answer.graphs[0]

    def forget_graph(self, name: str) -> None:
        self.home.places.pop(name, None)

    def strayed(self, request: Request, asked: Destination, result: Result) -> bool:
        """Whether a call kept its outputs away from the home that another found meanwhile."""
        if not request.header.keep or request.first_handle:
            return False
        at_home = self.home.settle(asked.replica, replica_of(result.outputs[0].id))
        return not at_home and not self.home.replica_of_graph(request.route)

    def name_cause(self, error: Error) -> None:
        """Raises a clearer error in place of a failed handshake's."""
        if is_failure_to_connect(error) and (cause := self._access.likely_cause(error.message)):
            raise Error(error.code, f"{cause} ({error.message})") from None

    def unary(
        self, message: Any, destination: Destination
    ) -> AbstractContextManager[Callable[..., Any]]:
        """Lends the RPC that sends `message`. In the block, gRPC's errors become opkiln's."""
        return self.rpc(type(message).__name__.removesuffix("Request"), message, destination)

    @contextmanager
    def rpc(self, name: str, sent: Any, destination: Destination) -> Iterator[Callable[..., Any]]:
        """Likewise for any RPC. `sent` is a message, or an iterator if it takes a stream."""
        shape, answer = _STREAMING.get(name, ("unary_unary", name))
        with self._channel() as channel:
            method = getattr(channel, shape)(
                _SERVICE + name,
                request_serializer=getattr(kiln_pb2, name + "Request").SerializeToString,
                response_deserializer=getattr(kiln_pb2, answer + "Response").FromString,
            )
            yield partial(method, sent, metadata=self._metadata + destination.metadata())

    @contextmanager
    def proxy_query(
        self, header: str, destination: Destination
    ) -> Iterator[tuple[Any, tuple[tuple[str, str], ...]]]:
        """Lends the cheapest method, and the headers that ask the proxy for `header`."""
        with self._channel() as channel:
            method = channel.unary_unary("/grpc.health.v1.Health/Check")
            yield method, ((header, "?"), *destination.metadata())

    def proxy_answer(self, header: str, received: Any) -> str:
        """Takes the headers of the response. The answer is empty on a lone server."""
        headers = dict(list(received))
        self.home.is_lone_server = PROXY_HEADER not in headers
        return str(headers.get(header, ""))

    @contextmanager
    def _channel(self) -> Iterator[Any]:
        self._calls.append(None)
        try:
            yield self._open()[0]
        except grpc.RpcError as error:
            raise (client_closed() if self.closed else from_rpc_error(error)) from None
        except (ValueError, asyncio.CancelledError) as error:
            # gRPC's other ways to say that the channel was closed under the call.
            if self.closed and not is_own_cancellation(error):
                raise client_closed() from None
            raise
        finally:
            self._calls.pop()
