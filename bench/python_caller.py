"""A worker that calls an opkiln server from the Python client: python_caller HOST:PORT"""

import sys
from functools import partial

import opkiln
from bench.call import Array, Call
from bench.peers.serve import RemoteCall, serve


class Caller:
    def __init__(self, kiln: opkiln.Client, call: Call) -> None:
        self._run = partial(kiln.run, call.op, **call.attrs)

    def bind(self, inputs: list[Array], _output: Array) -> None:
        self._inputs = inputs

    def run(self) -> None:
        self._output: Array = self._run(*self._inputs)

    def result(self) -> Array:
        return self._output


if __name__ == "__main__":
    with opkiln.connect(sys.argv[1]) as client:
        serve(partial(Caller, client), RemoteCall)
