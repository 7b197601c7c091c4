"""A worker that calls an opkiln server from the Python client.

python_caller HOST:PORT tcp | ordinary | empty

With `tcp` it keeps to the socket. Otherwise it shares memory, and passes ordinary arrays or those
of `kiln.empty`.
"""

import sys
from contextlib import AbstractContextManager
from functools import partial
from typing import Literal

import numpy as np

import opkiln
from bench.call import Array, Call
from bench.case import operator_of
from bench.peers.environment import WARM_MALLOC
from bench.peers.serve import serve
from bench.worker import Worker, start_worker

Arrays = Literal["tcp", "ordinary", "empty"]


def start(name: str, address: str, arrays: Arrays) -> AbstractContextManager[Worker]:
    command = [sys.executable, "-m", "bench.python_caller", address, arrays]
    return start_worker(name, *command, environment=WARM_MALLOC)


class Caller:
    def __init__(self, kiln: opkiln.Client, call: Call) -> None:
        self._kiln = kiln
        self._run = partial(kiln.run, operator_of(call.op, call.nodes, len(call.inputs)))
        self._attrs = call.attrs

    def bind(self, inputs: list[Array], _output: Array) -> None:
        self._run = partial(self._run, *inputs, **self._attrs)

    def run(self) -> None:
        self._output: Array = self._run()

    def result(self) -> Array:
        return np.asarray(self._output)


class SharedArraysCaller(Caller):
    """Like the peers, it is given its output's array."""

    def bind(self, inputs: list[Array], output: Array) -> None:
        *inputs, out = (self._shared(array) for array in [*inputs, output])
        self._run = partial(self._run, *inputs, out=out, **self._attrs)

    def _shared(self, array: Array) -> Array:
        copy = self._kiln.empty(array.shape, array.dtype)
        copy[...] = array
        return copy


def main(address: str, arrays: str) -> None:
    with opkiln.connect(address, shared_memory=arrays != "tcp") as kiln:
        if arrays != "tcp" and not kiln.shares_memory:
            sys.exit("the server shares no memory")
        serve(partial(SharedArraysCaller if arrays == "empty" else Caller, kiln))


if __name__ == "__main__":
    main(*sys.argv[1:])
