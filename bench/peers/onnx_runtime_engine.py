"""ONNX Runtime on whole models."""

import os
from collections.abc import Mapping
from typing import Any

import onnxruntime

from bench.call import Array
from bench.peers.jobs import Feeds, serve_models
from bench.peers.onnx_runtime import open_session


class Model:
    def __init__(self, session: Any) -> None:
        self._session = session
        self.inputs = [each.name for each in session.get_inputs()]

    def run(self, feeds: Feeds) -> list[Array]:
        return list(self._session.run(None, feeds))

    def stateful(self, carry: Mapping[str, str]) -> "State":
        return State(self._session, carry)


class State:
    def __init__(self, session: Any, carry: Mapping[str, str]) -> None:
        self._session, self._carry = session, carry
        self._outputs = [each.name for each in session.get_outputs()]
        self._kept: dict[str, Array] = {}

    def run(self, feeds: Feeds) -> list[Array]:
        # The arrays lie in ONNX Runtime's own memory, so nothing is copied either way.
        arrays = self._session.run(self._outputs, {**self._kept, **feeds})
        outputs = dict(zip(self._outputs, arrays, strict=True))
        self._kept = {name: outputs.pop(output) for output, name in self._carry.items()}
        return list(outputs.values())

    def close(self) -> None:
        self._kept = {}


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    serve_models(lambda path: Model(open_session(path, int(os.environ["OMP_NUM_THREADS"]))))
