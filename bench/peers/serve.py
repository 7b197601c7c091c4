"""A peer's end of the protocol in bench/worker.py."""

import gc
import json
import sys
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from time import perf_counter_ns
from typing import Any, Protocol

from bench.call import Array, Call

FEWEST_SAMPLES = 3
# Only a shorter call feels what the one before it has left in the caches.
SHORT_CALL_NS = 1_000_000


class UnsupportedError(Exception):
    """The peer has no kernel for the call's dtype."""


class Kernel(Protocol):
    """One call in one framework. Its constructor compiles, and touches no tensor."""

    def bind(self, inputs: list[Array], output: Array) -> None: ...
    def run(self) -> None: ...
    def result(self) -> Array: ...


class Job(Protocol):
    """What a worker has loaded."""

    compile_ns: int

    def time_ns(self, seconds: float) -> float: ...
    def result(self) -> Array: ...


class LoadedCall:
    def __init__(self, compile_call: Callable[[Call], Kernel], call: Call) -> None:
        self._compile = compile_call
        self._call = call
        start = perf_counter_ns()
        kernel = compile_call(call)
        self.compile_ns = perf_counter_ns() - start
        self.kernel = _warmed(kernel, call)

    @cached_property
    def _overhead(self) -> Kernel:
        """The same call on one element: all of Python's and the framework's cost, and no work."""
        call = self._call.on_one_element()
        return _warmed(self._compile(call), call)

    def time_ns(self, seconds: float) -> float:
        if self._call.counts_overhead:
            return median_ns(lambda: duration_ns(self.kernel.run), seconds)
        run, run_overhead = self.kernel.run, self._overhead.run
        whole: list[int] = []
        overhead: list[int] = []
        deadline = perf_counter_ns() + seconds * 1e9
        run()  # Another contender has had the caches since the last turn.
        while len(whole) < FEWEST_SAMPLES or perf_counter_ns() < deadline:
            # Both timed calls follow a whole one, so the overhead includes the cache misses that
            # a large tensor causes in the interpreter.
            if whole and whole[-1] < SHORT_CALL_NS:
                run()
            whole.append(duration_ns(run))
            overhead.append(duration_ns(run_overhead))
        return median(whole) - median(overhead)

    def result(self) -> Array:
        return self.kernel.result()


def median_ns(time_once: Callable[[], int], seconds: float) -> float:
    deadline = perf_counter_ns() + seconds * 1e9
    time_once()  # Another contender has had the caches since the last turn.
    samples: list[int] = []
    while len(samples) < FEWEST_SAMPLES or perf_counter_ns() < deadline:
        samples.append(time_once())
    return median(samples)


def serve(compile_call: Callable[[Call], Kernel]) -> None:
    serve_jobs(partial(LoadedCall, compile_call))


def serve_jobs(load: Callable[[Call], Job]) -> None:
    gc.disable()  # A collection in the middle of a compile would count against the peer.
    for line in sys.stdin:
        answer: dict[str, Any] = {}
        match json.loads(line):
            case {"load": call}:
                try:
                    loaded = load(Call.from_json(call))
                    answer["compile_ns"] = loaded.compile_ns
                except UnsupportedError:
                    answer["unsupported"] = True
            case {"time": seconds}:
                answer["ns"] = loaded.time_ns(seconds)
            case {"save": path}:
                Path(path).write_bytes(loaded.result().tobytes())
        print(json.dumps(answer), flush=True)


def _warmed(kernel: Kernel, call: Call) -> Kernel:
    kernel.bind([tensor.read() for tensor in call.inputs], call.output.allocate())
    kernel.run()
    return kernel


def duration_ns(run: Callable[[], object]) -> int:
    start = perf_counter_ns()
    run()
    return perf_counter_ns() - start
