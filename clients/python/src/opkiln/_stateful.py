"""The steps of a model that carries some outputs to its next call, for both clients."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import grpc

from opkiln._blueprint import fit_name
from opkiln._deadline import Deadline
from opkiln._errors import Error, blame
from opkiln._feeds import Feeds, in_order
from opkiln._inputs import Input
from opkiln._request import Options, with_deadline
from opkiln._results import Result
from opkiln.v1 import kiln_pb2

if TYPE_CHECKING:
    from opkiln._model import BaseModel


class BaseStateful:
    def __init__(self, model: "BaseModel", carry: Mapping[str, str], ttl: float | None) -> None:
        with blame("stateful", "carry"):
            if not isinstance(carry, Mapping) or not carry:
                raise TypeError("it must map at least one output's name to an input's")
            pairs = [
                kiln_pb2.Carry(output=fit_name(output), input=fit_name(name))
                for output, name in carry.items()
            ]
        with blame("stateful", "ttl"):
            self._start = kiln_pb2.Step(carry=pairs, ttl_seconds=ttl)
        self._carried = {each.input for each in pairs}
        self._model = model
        self._stepping = threading.Lock()
        self._forget()

    def _forget(self) -> None:
        self._id = ""
        # The numbers of the latest attempt, and of the latest that is known to have succeeded.
        self._attempts = self._succeeded = 0

    @property
    def id(self) -> str | None:
        """The server's handle of the state, from the first run until it is closed."""
        return self._id or None

    def __repr__(self) -> str:
        return f"<opkiln state {self._id or 'not started'} of {len(self._carried)} tensors>"

    async def _call(self, feeds: Feeds, options: Options) -> Result:
        options, deadline = with_deadline(options, "the model")
        with self._alone():
            # No step may run another graph that has taken the model's name.
            if self._id and self._model.name:
                return await self._step(self._graph, feeds, options)
            return await self._model._use(lambda info: self._step(info, feeds, options), deadline)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._stepping.acquire(blocking=False):
            message = "the state is in the middle of a step, which must end first"
            raise Error(grpc.StatusCode.FAILED_PRECONDITION, message)
        try:
            yield
        finally:
            self._stepping.release()

    async def _step(self, graph: kiln_pb2.GraphInfo, feeds: Feeds, options: Options) -> Result:
        self._attempts += 1
        step = kiln_pb2.Step(state=self._id, number=self._attempts, after=self._succeeded)
        if self._id:
            inputs = self._later_inputs(feeds)
        else:
            inputs = in_order(graph, feeds)
            step.MergeFrom(self._start)
            self._follow(graph)
        result = await self._model._core.call(graph.hash, inputs, {**options, "_step": step})
        self._id, self._succeeded = result.stats.state, step.number
        return result

    def _follow(self, graph: kiln_pb2.GraphInfo) -> None:
        """Notes which inputs later steps give, since a decoder has dozens that they omit."""
        self._graph = graph
        self._positions = [
            position for position, each in enumerate(graph.inputs) if each.name not in self._carried
        ]
        self._uncarried = kiln_pb2.GraphInfo(inputs=[graph.inputs[i] for i in self._positions])

    def _later_inputs(self, feeds: Feeds) -> list[Input]:
        if isinstance(feeds, Mapping) and not self._carried.isdisjoint(feeds):
            omitted: dict[str, Any] = dict.fromkeys(self._carried)
            return in_order(self._graph, omitted | dict(feeds))
        if isinstance(feeds, list | tuple) and len(feeds) > len(self._positions):
            return in_order(self._graph, feeds)
        given = dict(zip(self._positions, in_order(self._uncarried, feeds), strict=True))
        return [given.get(position) for position in range(max(given, default=-1) + 1)]

    async def _close(self, deadline: Deadline) -> None:
        with self._alone():
            handle = self._id
            self._forget()
            if handle:
                await self._model._core.release_ids([handle], deadline)
