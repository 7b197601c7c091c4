"""A channel to one server or proxy, with all that the calls on it share."""

import asyncio
import re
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
from opkiln._graph_cache import GraphCache
from opkiln._request import Request
from opkiln._results import Result
from opkiln._retries import RetryPolicy
from opkiln._routing import Destination, Home, replica_of, route_of
from opkiln._streams import Stream, StreamPool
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
    # A wide, fixed window: behind a proxy, its updates can wait for ever behind our own upload.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 1 << 30),
]

_S = TypeVar("_S", bound=Stream)


class Connection(Generic[_S]):
    """`api` is `grpc` or `grpc.aio`, and `stream_type` is that API's kind of Stream."""

    def __init__(
        self,
        api: ModuleType,
        stream_type: type[_S],
        target: str,
        access: Access,
        retry_seconds: float,
    ) -> None:
        _check_port(target)
        self.retries = RetryPolicy(retry_seconds)
        self._access = access
        self._metadata = access.metadata()
        self._home = Home()
        self.graphs = GraphCache()
        if credentials := access.credentials():
            self.channel = api.secure_channel(target, credentials, _CHANNEL_OPTIONS)
        else:
            self.channel = api.insecure_channel(target, _CHANNEL_OPTIONS)
        method = self.channel.stream_stream(_SERVICE + "ExecuteStream")
        self.streams = StreamPool(stream_type, method, self._metadata)

    def destination_of(self, request: Request) -> Destination:
        replica = ""
        if request.first_handle:
            replica = replica_of(request.first_handle)
            self._home.settle("", replica)
        elif request.header.keep or request.route in self._home.graphs:
            replica = self._home.replica
        return Destination(route_of(request.route, request.header), replica)

    def home(self, graph: str | None = None) -> Destination:
        """Where this client's graphs are. With a name, only if that is one of them."""
        at_home = graph is None or graph in self._home.graphs
        return Destination(replica=self._home.replica if at_home else "")

    def keeps_graph(self, asked: Destination, answer: kiln_pb2.PutGraphResponse) -> bool:
        """Whether the graph is at home. It is not if another call has found a home meanwhile."""
        self._home.graphs.update([answer.graph.hash, *answer.graph.names])
        return self._home.settle(asked.replica, answer.replica)

    def found_graph(self, name: str, answer: kiln_pb2.ListGraphsResponse) -> kiln_pb2.GraphInfo:
        """A graph's hash is wherever its name is."""
        if name in self._home.graphs:
            self._home.graphs.add(answer.graphs[0].hash)
        return answer.graphs[0]

    def forget_graph(self, name: str) -> None:
        self._home.graphs.discard(name)

    def strayed(self, request: Request, asked: Destination, result: Result) -> bool:
        """Whether a call kept its outputs away from the home that another found meanwhile."""
        if not request.header.keep or request.first_handle:
            return False
        return not self._home.settle(asked.replica, replica_of(result.outputs[0].id))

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
        if self.streams.closed:
            raise client_closed()
        shape, answer = _STREAMING.get(name, ("unary_unary", name))
        try:
            method = getattr(self.channel, shape)(
                _SERVICE + name,
                request_serializer=getattr(kiln_pb2, name + "Request").SerializeToString,
                response_deserializer=getattr(kiln_pb2, answer + "Response").FromString,
            )
            yield partial(method, sent, metadata=self._metadata + destination.metadata())
        except grpc.RpcError as error:
            raise (client_closed() if self.streams.closed else from_rpc_error(error)) from None
        except (ValueError, asyncio.CancelledError) as error:
            # gRPC's other ways to say that the channel was closed under the call.
            if self.streams.closed and not is_own_cancellation(error):
                raise client_closed() from None
            raise


def _check_port(target: str) -> None:
    """gRPC would drop the high bits, and send the token to another port."""
    port = re.search(r":(\d+)$", target)
    if port and int(port[1]) > 65535 and not target.startswith("unix"):
        raise Error(grpc.StatusCode.INVALID_ARGUMENT, f"the port of {target} is over 65535")
