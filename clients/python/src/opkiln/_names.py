"""Makes a graph's name mean the graph that was put last, behind a proxy.

Replicas share nothing. A lookup asks every replica in service for the name, picks the latest put,
and removes the name from the other replicas. A put ends with a lookup, so a client that calls the
old replica gets NOT_FOUND and looks the name up too.

A replica that is out of service during a put keeps the old graph. So a client trusts a name's place
only for a lease, which is shorter than the proxy takes to give up on a silent replica. To renew the
lease it reads the proxy's epoch, which changes whenever a replica leaves or rejoins, and it repeats
the lookup only after a change. A call that was sent without a known place has its answer checked
against a lookup.
"""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import grpc

from opkiln._deadline import Deadline
from opkiln._errors import Error, ignore_not_found, may_be_wrong_graph
from opkiln._home import Home, Place
from opkiln._request import Request
from opkiln._results import Result
from opkiln._routing import ANYWHERE, EPOCH_HEADER, REPLICAS_HEADER, Destination, replica_of
from opkiln._rpcs import Rpcs
from opkiln.v1 import kiln_pb2

# The proxy takes at least twice as long to give up on a silent replica.
_LEASE_SECONDS = 1.0

_Answer = TypeVar("_Answer", Result, kiln_pb2.CompileResponse)


class _Holder(NamedTuple):
    replica: str
    graph: kiln_pb2.GraphInfo
    named_at_us: int


class Names:
    """Finds graphs for one client. A key is a graph's name or its hash."""

    def __init__(self, rpcs: Rpcs, home: Home) -> None:
        self._rpcs = rpcs
        self._home = home

    async def follow(
        self,
        request: Request,
        send: Callable[[], Awaitable[_Answer]],
        discard: Callable[[_Answer, Deadline], Awaitable[None]] | None = None,
    ) -> _Answer:
        """Sends a call, and sends it again if it missed the graph that its name means now."""
        key, deadline = request.op, request.deadline
        if not isinstance(key, str):
            return await send()
        if self._lease_has_expired(key):
            await self._renew_lease(key, deadline)
        handle_replica = replica_of(request.first_handle) if request.first_handle else ""
        was_placed = self._is_placed(key, handle_replica)
        try:
            answer = await send()
        except Error as error:
            if not (
                place := await self._look_up_after(error, key, deadline, handle_replica, was_placed)
            ):
                raise
        else:
            if was_placed or not answer.stats.graph:
                return answer
            place = await self._look_up(key, deadline, handle_replica)
            if not (place and place.replica) or place.hash == answer.stats.graph:
                return answer
            if discard:
                await discard(answer, deadline)
        if handle_replica and place.replica not in {"", handle_replica}:
            raise Error(
                grpc.StatusCode.NOT_FOUND,
                f'the graph "{key}" is on replica {place.replica}, but the call\'s handle is on'
                f" replica {handle_replica}; pass the tensor as an array, or upload it with a new"
                " client after model()",
            )
        return await send()

    async def ask_about(self, key: str, message: Any, deadline: Deadline) -> Any:
        """Sends a unary request to the replica that has the graph."""
        await self.locate(key, deadline)
        try:
            return await self._rpcs.ask(message, deadline, self._home.destination_of_graph(key))
        except Error as error:
            if not await self._look_up_after(error, key, deadline, "", was_placed=True):
                raise
        return await self._rpcs.ask(message, deadline, self._home.destination_of_graph(key))

    async def locate(self, key: str | None, deadline: Deadline) -> None:
        """Makes sure that the graph's place is known and current, if any replica has the graph."""
        if not isinstance(key, str) or self._rpcs.is_lone_server:
            return
        if key not in self._home.places:
            await self._look_up(key, deadline)
        elif self._lease_has_expired(key):
            await self._renew_lease(key, deadline)

    async def claim(self, name: str, keeper: str, deadline: Deadline) -> None:
        """Removes the name from every replica but `keeper`, where it has just been put."""
        self._home.places[name] = Place(keeper, expires=-math.inf)
        context = f'taking the name "{name}" from the other replicas'
        try:
            place = await self._look_up(name, deadline, keeper)
        except Error as error:
            raise Error(error.code, f"{context}: {error.message}") from None
        if place and place.replica not in {"", keeper}:
            cause = f"replica {place.replica} has a later put of it, or a clock that is ahead"
            raise Error(grpc.StatusCode.ABORTED, f"{context}: {cause}; put it again")

    async def list_graphs(self, deadline: Deadline) -> list[kiln_pb2.GraphInfo]:
        """The graphs of all replicas, once each, with the names whose latest put they are."""
        graphs: dict[str, kiln_pb2.GraphInfo] = {}
        latest_puts: dict[str, tuple[int, str]] = {}
        for replica in await self._list_replicas(deadline) or [""]:
            for graph in await self._graphs_of(replica, "", deadline):
                for name in graph.names:
                    put = named_at(graph, name), graph.hash
                    latest_puts[name] = max(put, latest_puts.get(name, put))
                del graph.names[:], graph.named_at_us[:]
                graphs.setdefault(graph.hash, graph)
        for name, (named_at_us, graph_hash) in sorted(latest_puts.items()):
            graphs[graph_hash].names.append(name)
            graphs[graph_hash].named_at_us.append(named_at_us)
        return list(graphs.values())

    def _is_placed(self, key: str, handle_replica: str) -> bool:
        """Whether a call is known to reach the right graph. Its handles override the place."""
        if place := self._home.places.get(key):
            return not (handle_replica and place.replica) or handle_replica == place.replica
        return self._rpcs.is_lone_server or _is_hash(key)

    def _lease_has_expired(self, key: str) -> bool:
        place = self._home.places.get(key)
        if place is None or self._rpcs.is_lone_server:
            return False
        return place.expires <= time.monotonic()

    async def _renew_lease(self, name: str, deadline: Deadline) -> None:
        expires = time.monotonic() + _LEASE_SECONDS
        if not (place := self._home.places.get(name)):
            return
        epoch = await self._rpcs.ask_proxy(
            EPOCH_HEADER, deadline, Destination(replica=place.replica)
        )
        if epoch and epoch == place.epoch:
            self._home.places[name] = place._replace(expires=expires)
        else:
            await self._look_up(name, deadline, place.replica, epoch)

    async def _look_up_after(
        self, error: Error, key: str, deadline: Deadline, handle_replica: str, was_placed: bool
    ) -> Place | None:
        """Looks the graph up if that may cure the error."""
        if error.code is grpc.StatusCode.NOT_FOUND or (
            not was_placed and may_be_wrong_graph(error)
        ):
            # If the lookup fails, the request's own error says more.
            with suppress(Error):
                return await self._look_up(key, deadline, handle_replica)
        return None

    async def _look_up(
        self, key: str, deadline: Deadline, preferred: str = "", epoch: str = ""
    ) -> Place | None:
        """Finds and records the replica with the latest put. `preferred` wins a tie.

        `epoch` must have been read before the lookup began. The result is None on a lone server,
        and if no replica has the graph.
        """
        expires = math.inf if _is_hash(key) else time.monotonic() + _LEASE_SECONDS
        replicas = await self._list_replicas(deadline) if key else []
        found = await self._holders_of(key, replicas, deadline)
        holders = [holder for holder in found if not holder.graph.read_only]
        if not holders and 0 < len(found) < len(replicas):
            # Replicas load a new file of their folder at slightly different times.
            first = min(found, key=lambda holder: holder.replica != preferred)
            expires = time.monotonic() + _LEASE_SECONDS
            self._home.places[key] = Place(first.replica, first.graph.hash, expires=expires)
            return self._home.places[key]
        if not holders and found:
            place = self._home.places[key] = Place()
            return place
        if not holders:
            self._home.places.pop(key, None)
            return None
        latest = max(holders, key=lambda holder: (holder.named_at_us, holder.replica == preferred))
        for holder in holders:
            if holder.named_at_us < latest.named_at_us:
                await self._remove_name(key, holder, deadline)
        place = self._home.places[key] = Place(latest.replica, latest.graph.hash, epoch, expires)
        # A client that has no home yet settles beside the graph, so that its handles can meet it.
        self._home.settle("", latest.replica)
        return place

    async def _remove_name(self, name: str, holder: _Holder, deadline: Deadline) -> None:
        # Deleting by hash spares another graph that has been put there meanwhile. It would also
        # delete the old graph's other names.
        key = holder.graph.hash if len(holder.graph.names) == 1 else name
        only_there = Destination(replica=holder.replica, only_there=True)
        with ignore_not_found():
            await self._rpcs.ask(kiln_pb2.DeleteGraphRequest(name=key), deadline, only_there)

    async def _holders_of(self, key: str, replicas: list[str], deadline: Deadline) -> list[_Holder]:
        holders = []
        for replica in replicas:
            with ignore_not_found():
                (graph,) = await self._graphs_of(replica, key, deadline)
                holders.append(_Holder(replica, graph, named_at(graph, key)))
        return holders

    async def _graphs_of(
        self, replica: str, key: str, deadline: Deadline
    ) -> list[kiln_pb2.GraphInfo]:
        """An empty key lists all of the replica's graphs."""
        message = kiln_pb2.ListGraphsRequest(name=key)
        return list((await self._rpcs.ask(message, deadline, Destination(replica=replica))).graphs)

    async def _list_replicas(self, deadline: Deadline) -> list[str]:
        """The replicas in service, or none on a lone server."""
        listed = await self._rpcs.ask_proxy(REPLICAS_HEADER, deadline, ANYWHERE)
        return [replica for replica in listed.split(",") if replica]


def _is_hash(key: str) -> bool:
    return key.startswith("sha256:")


def named_at(graph: kiln_pb2.GraphInfo, name: str) -> int:
    """When the name was put, or 0 if the graph lacks it."""
    return dict(zip(graph.names, graph.named_at_us, strict=False)).get(name, 0)
