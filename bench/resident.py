"""A contender that is the real server's `execute_ns`, for a call whose tensors stay on a device."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

import opkiln
from bench.call import Array, Call, Tensor
from bench.peers.serve import median_ns
from bench.process import start_opkiln


class ResidentCaller:
    def __init__(self, kiln: opkiln.Client) -> None:
        self._kiln = kiln
        self._handles = ExitStack()

    def load(self, call: Call) -> dict[str, Any]:
        self._handles.close()
        self._call = call
        first, *self._weights = (
            self._handles.enter_context(self._kiln.upload(tensor.read())) for tensor in call.inputs
        )
        if call.op == "Conv":
            blocked = self._kiln.run("TransData", first, dst_format="NC1HWC0", keep=True)
            first = self._handles.enter_context(blocked)
        self._activation = first
        self._time_once()
        return {}

    def time_ns(self, seconds: float) -> float:
        return median_ns(self._time_once, seconds)

    def result(self, _output: Tensor) -> Array:
        with self._run().outputs[0] as handle:
            if self._call.op == "Conv":
                return np.asarray(self._kiln.run("TransData", handle, dst_format="ND"))
            return np.asarray(handle.numpy())

    def _time_once(self) -> int:
        result = self._run()
        result.outputs[0].free()
        return result.stats.execute_ns

    def _run(self) -> opkiln.Result:
        # The server would pad or pack a resident activation only once, like a weight. It does so
        # again for each new handle.
        with self._kiln.run("Identity", self._activation, keep=True) as fresh:
            call = self._call
            return self._kiln.call(call.op, fresh, *self._weights, keep=True, **call.attrs)


@contextmanager
def start_resident_caller(isa: str | None, threads: int) -> Iterator[ResidentCaller]:
    with start_opkiln(isa, "--threads", str(threads)) as address, opkiln.connect(address) as kiln:
        yield ResidentCaller(kiln)
