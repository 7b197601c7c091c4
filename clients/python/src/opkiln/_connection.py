"""A gRPC channel to one server or proxy, with its open streams."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import grpc

from opkiln._access import Access
from opkiln._driver import Driver
from opkiln._errors import (
    Error,
    client_closed,
    from_rpc_error,
    is_failure_to_connect,
    is_own_cancellation,
)
from opkiln._owner import Owner, opening
from opkiln._streams import StreamPool
from opkiln._targets import check_port, is_this_host

DEFAULT_TARGET = "127.0.0.1:50051"

SERVICE = "/opkiln.v1.Kiln/"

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


class Connection:
    """Opens its channel on first use, and then belongs to that process and event loop.

    A call runs inside `with connection`, which lends the channel and its streams, and keeps them
    open during a fork. The call must have passed `owner.check()`.
    """

    def __init__(self, driver: Driver, target: str, access: Access) -> None:
        check_port(target)
        api = driver.api
        self.target = target
        self._access = access
        self.metadata = access.metadata()
        self.owner = Owner(has_loop=api is grpc.aio)
        self.closed = False
        self._stream_type = driver.stream_type
        # A proxy that the environment names has a loopback of its own.
        options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not is_this_host(target)))]
        if credentials := access.credentials():
            self._make_channel = partial(api.secure_channel, target, credentials, options)
        else:
            self._make_channel = partial(api.insecure_channel, target, options)
        self._opened: tuple[Any, StreamPool] | None = None
        # Its length counts the running calls. Unlike an integer, a list changes atomically.
        self._calls: list[None] = []

    def close(self) -> Any:
        """Ends the streams, and returns the channel to close, if this process has opened one."""
        if self.owner.is_inherited:
            return None
        self.owner.check()
        with opening:
            self.closed = True
        return self.abandon()

    def abandon(self) -> Any:
        """As `close`, where nothing can open the channel any more.

        It takes no lock, since the garbage collector may call it on a thread of gRPC's whose start
        the holder of `opening` is waiting for.
        """
        if self.owner.is_inherited:
            return None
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

    def __enter__(self) -> tuple[Any, StreamPool]:
        self._calls.append(None)
        try:
            return self._opened or self._open()
        except BaseException:
            self._calls.pop()
            raise

    def __exit__(self, *_: object) -> None:
        self._calls.pop()

    def _open(self) -> tuple[Any, StreamPool]:
        with opening:
            if self.closed:
                raise client_closed()
            if not self._opened:
                channel = self.owner.claim(self, self._make_channel)
                method = channel.stream_stream(SERVICE + "ExecuteStream")
                self._opened = channel, StreamPool(self._stream_type, method, self.metadata)
            return self._opened

    def explain_handshake(self, error: Error) -> None:
        """Raises a clearer error in place of a failed handshake's."""
        if is_failure_to_connect(error) and (cause := self._access.likely_cause(error.message)):
            raise Error(error.code, f"{cause} ({error.message})") from None

    @contextmanager
    def channel(self) -> Iterator[Any]:
        """Lends the channel for an RPC of its own. In the block, gRPC's errors become opkiln's."""
        self.owner.check()
        try:
            with self as (channel, _):
                yield channel
        except grpc.RpcError as error:
            raise (client_closed() if self.closed else from_rpc_error(error)) from None
        except (ValueError, asyncio.CancelledError) as error:
            # gRPC's other ways to say that the channel was closed under the call.
            if self.closed and not is_own_cancellation(error):
                raise client_closed() from None
            raise
