"""Tells a sequence of tensors from a nested list of numbers. In Python both are lists."""

from collections.abc import Awaitable, Callable, Sequence

from opkiln._inputs import Input, TensorSequence
from opkiln.v1 import kiln_pb2

# It is passed to each call, since keeping a client's method would keep a dropped client alive.
_Describe = Callable[[str], Awaitable[list[kiln_pb2.OperatorInfo]]]


def has_lists(inputs: Sequence[Input]) -> bool:
    return any(isinstance(value, list | tuple) for value in inputs)


class SequenceInputs:
    """Remembers which inputs of each operator take sequences, so that a server is asked once."""

    def __init__(self) -> None:
        self._known: dict[str, list[bool]] = {}

    async def mark(self, op: object, inputs: Sequence[Input], describe: _Describe) -> list[Input]:
        """The inputs, with a TensorSequence for each list that stands where a sequence may."""
        takes = await self._places_of(op, describe)
        return [
            TensorSequence(value)
            if isinstance(value, list | tuple) and takes and takes[min(index, len(takes) - 1)]
            else value
            for index, value in enumerate(inputs)
        ]

    async def _places_of(self, op: object, describe: _Describe) -> list[bool]:
        """The last place also stands for any further inputs."""
        if isinstance(op, kiln_pb2.Graph):
            return [each.sequence for each in op.inputs]
        if not (op and isinstance(op, str)):
            return []
        if (places := self._known.get(op)) is None:
            info = (await describe(op))[0]
            places = [each.sequence for each in info.inputs]
            # A graph's name may come to mean another graph.
            if info.family != "Graphs" or op.startswith("sha256:"):
                self._known[op] = places
        return places
