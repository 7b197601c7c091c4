"""The driver's end of a worker: a process that runs one call at a time, and times it.

A request is one line of JSON on the worker's standard input, and its answer is one line back:

    {"load": CALL}      reads the inputs and prepares the call. A peer answers {"compile_ns": N},
                        or {"unsupported": true} when it has no kernel for the dtype
    {"time": SECONDS}   repeats the call for that long, and answers {"ns": the median}
    {"switch": CALL}    for a C++ worker: loads another call, and makes it straight after the last
                        one. Answers {"first_ns": its first time, "ns": the median of later ones}
    {"save": PATH}      writes the last result's bytes

peers/serve.py and native/worker.h are the other end.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.call import Array, Call, Tensor
from bench.process import Process, start


@dataclass(frozen=True)
class Worker:
    name: str
    process: Process

    def load(self, call: Call) -> dict[str, Any]:
        return self._ask({"load": asdict(call)})

    def switch(self, call: Call) -> dict[str, Any]:
        return self._ask({"switch": asdict(call)})

    def time_ns(self, seconds: float) -> float:
        return float(self._ask({"time": seconds})["ns"])

    def result(self, output: Tensor) -> Array:
        self._ask({"save": output.path})
        result = output.read()
        Path(output.path).unlink()  # So that no other worker can pass with this one's result.
        return result

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        with self.process.turn():
            self.process.write_line(json.dumps(request))
            return dict(json.loads(self.process.read_line()))


@contextmanager
def start_worker(
    name: str, *command: str | Path, environment: Mapping[str, str] | None = None
) -> Iterator[Worker]:
    with start(*command, environment=environment) as process:
        yield Worker(name, process)
