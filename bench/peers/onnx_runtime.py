"""ONNX Runtime, with its inputs and output bound in advance."""

import os
import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernelError

from bench.call import Array, Call, aligned_zeros
from bench.peers.onnx_models import element_type, model_of, part_of
from bench.peers.serve import Kernel, UnsupportedError, serve

ERRORS_ONLY = 3


def open_session(model: Any, threads: int = 1, save_to: str = "") -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.optimized_model_filepath = save_to
    options.log_severity_level = ERRORS_ONLY
    source = model if isinstance(model, str) else model.SerializeToString()
    try:
        return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    except NoKernelError as error:
        raise UnsupportedError from error


def evaluate(session: Any, array: Array) -> Array:
    (result,) = session.run(None, {session.get_inputs()[0].name: array})
    aligned = aligned_zeros(result.shape, result.dtype.name)
    aligned[...] = result
    return aligned


class BoundSession:
    def __init__(self, session: Any) -> None:
        self._session = session

    def bind(self, inputs: list[Array], output: Array) -> None:
        def place(array: Array) -> tuple[str, int, int, tuple[int, ...], int]:
            return "cpu", 0, element_type(array.dtype.name), array.shape, array.ctypes.data

        self._inputs, self._output = inputs, output  # The binding holds only their addresses.
        self._binding = self._session.io_binding()
        # Weights come last, and the session has them already.
        for value, array in zip(self._session.get_inputs(), inputs, strict=False):
            self._binding.bind_input(value.name, *place(array))
        self._binding.bind_output(self._session.get_outputs()[0].name, *place(output))

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def result(self) -> Array:
        return self._output


class BlockedConv(BoundSession):
    """A Conv as it runs inside a network, without the reorders to blocked channels and back."""

    def __init__(self, model: Any, threads: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "optimised.onnx"))
            open_session(model, save_to=path)
            optimised = onnx.load(path)
        nodes = list(optimised.graph.node)
        conv = [node.op_type for node in nodes].index("Conv")
        super().__init__(open_session(part_of(optimised, [nodes[conv]]), threads))
        self._before, self._after = (
            [open_session(part_of(optimised, [node])) for node in part]
            for part in (nodes[:conv], nodes[conv + 1 :])
        )

    def bind(self, inputs: list[Array], _output: Array) -> None:
        image = inputs[0]
        for session in self._before:
            image = evaluate(session, image)
        super().bind([image], evaluate(self._session, image))

    def result(self) -> Array:
        image = super().result()
        for session in self._after:
            image = evaluate(session, image)
        return image


def compile_call(call: Call) -> Kernel:
    # The session that measures the overhead must have no pool of threads, which could spin.
    threads = int(os.environ["OMP_NUM_THREADS"]) if call.output.elements > 1 else 1
    if call.op == "Conv":
        return BlockedConv(model_of(call), threads)
    return BoundSession(open_session(model_of(call), threads))


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    serve(compile_call)
