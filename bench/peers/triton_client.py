"""Triton's Python client: triton_client HOST:PORT unary|stream"""

import sys
from queue import SimpleQueue
from typing import Any

import numpy as np
from tritonclient.grpc import InferenceServerClient, InferInput

from bench.call import Array, Call
from bench.peers.serve import serve

MODEL = "add"


class Caller:
    def __init__(self, address: str, transport: str) -> None:
        self._client = InferenceServerClient(address)
        self._answers: SimpleQueue[Any] | None = None
        if transport == "stream":
            answers = self._answers = SimpleQueue()
            self._client.start_stream(lambda result, error: answers.put(error or result))

    def load(self, call: Call) -> "Caller":
        self._inputs = [
            InferInput(name, tensor.shape, "FP32")
            for name, tensor in zip("ab", call.inputs, strict=True)
        ]
        return self

    def bind(self, inputs: list[Array], _output: Array) -> None:
        self._arrays = inputs

    def run(self) -> None:
        for each, array in zip(self._inputs, self._arrays, strict=True):
            each.set_data_from_numpy(array)
        if self._answers is None:
            answer = self._client.infer(MODEL, self._inputs)
        else:
            self._client.async_stream_infer(MODEL, self._inputs)
            answer = self._answers.get()
        self._output = answer.as_numpy("sum")

    def result(self) -> Array:
        return np.asarray(self._output)


if __name__ == "__main__":
    serve(Caller(*sys.argv[1:]).load)
