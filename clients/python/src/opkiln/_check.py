"""Runs a user's Python for `opkiln check`: it traces operators, and computes exact answers.

A request or an answer is a line of JSON, and then the raw elements of the tensors that it lists.
"""

import inspect
import io
import json
import socket
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from google.protobuf import json_format
from numpy.typing import NDArray

import opkiln
from opkiln import _dtypes
from opkiln._case_attributes import name_attributes
from opkiln._driver import run_sync
from opkiln._expect import exact_answers, find_function
from opkiln._operator import Operator, Signature
from opkiln._trace import PACKAGE
from opkiln.tbe._loader import Loader
from opkiln.tbe._operator import as_dict
from opkiln.v1 import kiln_pb2

_Json = dict[str, Any]


def _operators_in(module: ModuleType) -> dict[str, Operator]:
    """The file's marked functions, and those in TBE's form, which have a kernel_name."""
    operators = {}
    for name, value in vars(module).items():
        if isinstance(value, Operator):
            operators[name] = value
        elif inspect.isfunction(value) and "kernel_name" in inspect.signature(value).parameters:
            operators[name] = opkiln.tbe.operator(value)
    return operators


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


def _message_of(tensor: _Json, *, as_written: bool) -> kiln_pb2.Tensor:
    fields = {key: tensor.get(key) for key in ("dtype", "shape", "ori_shape", "ori_format")}
    if as_written and tensor.get("written_ori_shape"):
        fields["ori_shape"] = tensor["written_ori_shape"]
    return kiln_pb2.Tensor(format=tensor["written_format" if as_written else "format"], **fields)


def _attributes_of(request: _Json) -> dict[str, object]:
    return {name: json.loads(text) for name, text in request["attributes"]}


def _with_value(tensor: _Json) -> _Json:
    """The dict that a calc_expect_func_file gets. An output's value is zeros."""
    described = as_dict(_message_of(tensor, as_written=True))
    described["dtype"] = str(described["dtype"])
    shape, dtype = described["shape"], _dtypes.BY_NAME[described["dtype"]]
    if "elements" in tensor:
        return described | {"value": tensor["elements"].view(dtype).reshape(shape)}
    if tensor["has_shape"]:
        return described | {"value": np.zeros(shape, dtype)}
    return described | {"value": None, "shape": None, "ori_shape": None}


class _Host:
    """Each public method answers the requests of its name. "arrays" follow the answer's line."""

    def __init__(self) -> None:
        self._loaders: dict[Path, Loader] = {}
        self._operators: dict[str, Operator] = {}
        self._client: opkiln.Client

    def _load(self, path: str) -> ModuleType:
        file = Path(path).absolute()
        if file.parent not in self._loaders:
            # Last, since a folder of operators may have a select.py, as the standard library does.
            sys.path.append(str(file.parent))
            self._loaders[file.parent] = Loader(file.parent)
        return self._loaders[file.parent].load(file)

    def start(self, request: _Json) -> _Json:
        for path in request["files"]:
            if not (operators := _operators_in(self._load(path))):
                raise LookupError(
                    f"{path} has no function that opkiln.operator marks, or that takes a"
                    " kernel_name"
                )
            self._operators |= operators
        if self._operators:
            access = {key: x for key, x in request["access"].items() if x or key == "token"}
            self._client = opkiln.connect(request["target"], **access)
        return {"operators": list(self._operators)}

    def trace(self, request: _Json) -> _Json:
        operator = self._operators[request["op"]]
        is_tbe = operator.takes_stored
        inputs = [x and _message_of(x, as_written=is_tbe) for x in request["inputs"]]
        outputs = [_message_of(x, as_written=is_tbe) for x in request["outputs"]]
        parameters = list(inspect.signature(operator.function).parameters.values())
        after_tensors = parameters[len(inputs) + len(outputs) :] if is_tbe else []
        required = [
            each.name
            for each in after_tensors
            if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
        ]
        attributes = name_attributes(_attributes_of(request), parameters, required)
        signature = Signature(inputs, attributes, request["soc"], request["engine"], outputs)
        rpcs = self._client._core.rpcs
        graph = operator.trace(signature, lambda message: run_sync(rpcs.ask(message)))
        return {
            "graph": json_format.MessageToJson(graph.message, indent=None),
            "places": graph.places,
            "takes_stored": operator.takes_stored,
        }

    def find(self, request: _Json) -> _Json:
        find_function(self._load(request["file"]), request["function"], request["op"])
        return {}

    def expect(self, request: _Json) -> _Json:
        arrays = exact_answers(
            find_function(self._load(request["file"]), request["function"], request["op"]),
            [tensor and _with_value(tensor) for tensor in request["inputs"]],
            [_with_value(tensor) for tensor in request["outputs"]],
            _attributes_of(request),
            request["op"],
        )
        return {
            "outputs": [f"{each.dtype.name}[{','.join(map(str, each.shape))}]" for each in arrays],
            "arrays": [each.ravel().view(np.uint8) for each in arrays],
        }


def _read_elements(channel: io.BufferedRWPair, request: _Json) -> None:
    for tensor in request.get("inputs", []):
        if tensor and "bytes" in tensor:
            tensor["elements"] = np.empty(tensor["bytes"], np.uint8)
            channel.readinto(tensor["elements"])


def main(descriptor: int) -> None:
    host = _Host()
    connection = socket.socket(fileno=descriptor)
    # A program that the user's code starts must not keep it open after this one has died.
    connection.set_inheritable(False)
    with connection.makefile("rwb") as channel:
        channel.write(b"{}\n")
        channel.flush()
        for line in channel:
            request = json.loads(line)
            _read_elements(channel, request)
            try:
                answer = getattr(host, request["do"])(request)
            except (Exception, SystemExit) as error:  # noqa: BLE001 - the user's code may raise any
                # JSON cannot carry a lone surrogate, which a file's name may put in a message.
                answer = {"error": _explain(error).encode(errors="replace").decode()}
            arrays: list[NDArray[np.uint8]] = answer.pop("arrays", [])
            channel.write(json.dumps(answer).encode() + b"\n")
            channel.writelines(each.data for each in arrays)
            channel.flush()
