"""Traces a user's operators for `opkiln check`, which asks and is answered in lines of JSON."""

import inspect
import json
import socket
import sys
import traceback
from collections.abc import Callable, Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from google.protobuf import json_format

import opkiln
from opkiln._driver import run_sync
from opkiln._operator import Operator, Signature
from opkiln._trace import PACKAGE
from opkiln.v1 import kiln_pb2

_Json = dict[str, Any]


def _load(path: str) -> dict[str, Operator]:
    """The file's marked functions, and those in TBE's form, which have a kernel_name."""
    file = Path(path).absolute()
    sys.path.insert(0, str(file.parent))
    module = sys.modules[f"<{file}>"] = ModuleType(f"<{file}>")
    module.__file__ = str(file)
    SourceFileLoader(module.__name__, str(file)).exec_module(module)
    operators = {}
    for name, value in vars(module).items():
        if isinstance(value, Operator):
            operators[name] = value
        elif inspect.isfunction(value) and "kernel_name" in inspect.signature(value).parameters:
            operators[name] = opkiln.tbe.operator(value)
    if not operators:
        raise LookupError(
            f"{path} has no function that opkiln.operator marks, or that takes a kernel_name"
        )
    return operators


def _respell(name: str, known: Iterable[str]) -> str:
    return name if name in known else next((k for k in known if k.lower() == name.lower()), name)


def _explain(error: BaseException) -> str:
    """The cause, and then the user's part of the traceback."""
    if isinstance(error, opkiln.Error):
        return error.message
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<frozen", str(PACKAGE)))
    ]
    return "".join(traceback.format_exception_only(error) + traceback.format_list(frames)).strip()


class _Tracer:
    def __init__(self) -> None:
        self._operators: dict[str, Operator] = {}
        self._client: opkiln.Client

    def start(self, request: _Json) -> _Json:
        for path in request["files"]:
            self._operators |= _load(path)
        access = {key: value for key, value in request["access"].items() if value or key == "token"}
        self._client = opkiln.connect(request["target"], **access)
        return {"operators": list(self._operators)}

    def trace(self, request: _Json) -> _Json:
        operator = self._operators[request["op"]]
        parameters = inspect.signature(operator.function).parameters
        signature = Signature(
            [tensor and kiln_pb2.Tensor(**tensor) for tensor in request["inputs"]],
            {_respell(key, parameters): json.loads(x) for key, x in request["attributes"].items()},
            request["soc"],
            request["engine"],
            [kiln_pb2.Tensor(**tensor) for tensor in request["outputs"]],
        )
        rpcs = self._client._core.rpcs
        graph = operator.trace(signature, lambda message: run_sync(rpcs.ask(message)))
        return {
            "graph": json_format.MessageToJson(graph.message, indent=None),
            "places": graph.places,
            "takes_stored": operator.takes_stored,
        }


def main(descriptor: int) -> None:
    tracer = _Tracer()
    step: Callable[[_Json], _Json] = tracer.start
    with socket.socket(fileno=descriptor).makefile("rw", encoding="utf-8") as channel:
        print("{}", file=channel, flush=True)
        for line in channel:
            try:
                answer = step(json.loads(line))
            except (Exception, SystemExit) as error:  # noqa: BLE001 - the user's code may raise any
                answer = {"error": _explain(error)}
            print(json.dumps(answer), file=channel, flush=True)
            step = tracer.trace
