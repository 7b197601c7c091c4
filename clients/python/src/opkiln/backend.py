"""ONNX's backend interface. It needs the extra `onnx`.

outputs = opkiln.backend.prepare(model, target="127.0.0.1:50051").run(inputs)
"""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

import grpc
import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from opkiln._blocking import Client, Model, connect
from opkiln._connection import DEFAULT_TARGET
from opkiln._deadline import NO_DEADLINE
from opkiln._driver import run_sync
from opkiln._errors import Error
from opkiln._onnx_files import OnnxSource
from opkiln.v1 import kiln_pb2

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

# That of ONNX 1.24, the newest that a server imports.
_NEWEST_OPSET = 29


class BackendRep(base.BackendRep):
    """A prepared model. `model` is the `opkiln.Model` behind it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs: Any = base.namedtupledict("Outputs", model.outputs)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes a dict, a list or one array. Gives the outputs, by position and by name."""
        feeds = inputs if isinstance(inputs, Mapping | list | tuple) else [inputs]
        outputs: tuple[Any, ...] = self._outputs(*self.model.run(feeds, **options))
        return outputs


class Backend(base.Backend):
    """Each method takes `target`: a client or an address, by default that of OPKILN_TARGET."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.upper().partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: OnnxSource, device: str = "CPU", **options: Any) -> bool:
        """Whether the server has all its operators and types. No weight is uploaded."""
        only_check = kiln_pb2.LoadOnnxRequest(check_only=True)
        try:
            run_sync(_client_of(options)._core.put_onnx(model, only_check, NO_DEADLINE))
        except Error as error:
            if error.code is grpc.StatusCode.UNIMPLEMENTED:
                return False
            raise
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: OnnxSource, device: str = "CPU", **options: Any) -> BackendRep:
        """Also takes `name`, `soc`, `override` and `plugins`, as `load_onnx` does."""
        if not cls.supports_device(device):
            raise Error(grpc.StatusCode.INVALID_ARGUMENT, f"the device is CPU, not {device}")
        # ONNX's test runner passes its own keywords too.
        keys = ("name", "soc", "override", "plugins")
        ours = {key: options[key] for key in keys if key in options}
        return BackendRep(_client_of(options).load_onnx(model, **ours))

    @classmethod
    def run_model(
        cls, model: OnnxSource, inputs: Any, device: str = "CPU", **options: Any
    ) -> tuple[Any, ...]:
        prepared = cls.prepare(model, device, **options)
        with prepared.model:
            return prepared.run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: object = None,  # noqa: ARG003 - the server works them out
        **options: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input with a name. `opset_version` picks the opset."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for name, x in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = options.get("opset_version", min(onnx.defs.onnx_opset_version(), _NEWEST_OPSET))
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.run_model(model, arrays, device, **options)


_shared_client = cache(connect)


def _client_of(options: Mapping[str, Any]) -> Client:
    target = options.get("target") or os.environ.get("OPKILN_TARGET") or DEFAULT_TARGET
    return target if isinstance(target, Client) else _shared_client(target)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
