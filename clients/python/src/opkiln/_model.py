"""What blocking and asyncio models share."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import grpc
import numpy as np

from opkiln import _dtypes
from opkiln._blueprint import Blueprint, fit_name
from opkiln._builder import GraphBuilder, blueprint_of
from opkiln._errors import Error, blame
from opkiln._files import FilePath
from opkiln._inputs import Input
from opkiln.v1 import kiln_pb2

if TYPE_CHECKING:
    import onnx

# By name, or in the model's order.
Feeds: TypeAlias = Mapping[str, Input] | Sequence[Input]
GraphSource: TypeAlias = GraphBuilder | kiln_pb2.Graph | FilePath
OnnxSource: TypeAlias = "FilePath | bytes | onnx.ModelProto"


def pin_graph(source: GraphSource) -> Blueprint | Path:
    """What stays the same if the builder or the working directory changes."""
    if isinstance(source, GraphBuilder | kiln_pb2.Graph):
        return blueprint_of(source)
    with blame("load_graph", "source"):
        return Path(source).absolute()


def onnx_importer(
    source: OnnxSource, override: Collection[str]
) -> Callable[[Sequence[kiln_pb2.OperatorInfo]], Blueprint]:
    """A function of a server's operators. It reads a file anew each time, and keeps none of it."""
    try:
        from opkiln._onnx import convert  # noqa: PLC0415 - onnx is an extra
    except ModuleNotFoundError as error:
        if error.name != "onnx":
            raise
        message = "load_onnx needs the package onnx: pip install 'opkiln[onnx]'"
        raise Error(grpc.StatusCode.FAILED_PRECONDITION, message) from None
    if isinstance(source, str | os.PathLike):
        source = Path(source).absolute()
    names = {override} if isinstance(override, str) else set(override)
    return lambda operators: convert(source, {each.name for each in operators}, names)


def query_of(name: str) -> kiln_pb2.ListGraphsRequest:
    with blame("the model", "name"):
        if not name:
            raise ValueError("it is empty")
        return kiln_pb2.ListGraphsRequest(name=name)


class BaseModel:
    def __init__(self, info: kiln_pb2.GraphInfo, name: str | None, *, is_loaded: bool) -> None:
        """A model `is_loaded` by its client, or else was found on the server."""
        self._info = info
        self._name = name or None
        self._loaded_hash = info.hash if is_loaded else None
        self._is_deleted = False

    @property
    def name(self) -> str | None:
        """The name by which any client with the same token calls it, if it has one."""
        return self._name

    @property
    def info(self) -> kiln_pb2.GraphInfo:
        """The server's description: its hash, dtypes, shapes, weights and device."""
        return self._info

    @property
    def inputs(self) -> list[str]:
        return [each.name for each in self.info.inputs]

    @property
    def outputs(self) -> list[str]:
        return [each.name for each in self.info.outputs]

    def __repr__(self) -> str:
        info = self._info
        inputs, outputs = ([each.name for each in side] for side in (info.inputs, info.outputs))
        return f"<opkiln model {self._name or info.hash}: {inputs} -> {outputs}>"

    def _is_lost(self, info: kiln_pb2.GraphInfo, error: Error) -> bool:
        """Whether the error says that the server no longer has this graph, and should."""
        is_missing = error.code is grpc.StatusCode.NOT_FOUND and info.hash in error.message
        return is_missing and not self._is_deleted

    def _owns(self, present: kiln_pb2.GraphInfo) -> bool:
        """Whether to delete it. It spares a loaded graph's successor, and a copy with a name."""
        is_same = self._loaded_hash in (None, present.hash)
        return is_same and bool(self._name or not present.names)

    def _adopt(self, info: kiln_pb2.GraphInfo) -> kiln_pb2.GraphInfo:
        if not self._name and info.hash != self._info.hash:
            raise Error(
                grpc.StatusCode.FAILED_PRECONDITION,
                "the server no longer has the model, and its file or its weights have changed"
                " since it was loaded; load it again",
            )
        self._info = info
        return info


def in_order(info: kiln_pb2.GraphInfo, feeds: Feeds) -> list[Input]:
    """The inputs of a call."""
    names = [each.name for each in info.inputs]
    if isinstance(feeds, Mapping):
        given = {fit_name(str(name)): value for name, value in feeds.items()}
        faults = [f'has no input "{name}"' for name in given if name not in names]
        faults += [f'needs the input "{name}"' for name in names if name not in given]
        values = [given.get(name) for name in names]
    elif isinstance(feeds, list | tuple):
        faults = [f"got {len(feeds)} inputs"] if len(feeds) != len(names) else []
        values = list(feeds)
    else:
        faults, values = [f"takes a dict or a list of inputs, not {type(feeds).__name__}"], []
    if faults:
        listed = ", ".join(f'"{name}"' for name in names) or "none"
        message = f"the model {' and '.join(faults)}; its inputs are {listed}"
        raise Error(grpc.StatusCode.INVALID_ARGUMENT, message)
    return [_typed(value, declared) for value, declared in zip(values, info.inputs, strict=True)]


def _typed(value: Input, declared: kiln_pb2.GraphInput) -> Input:
    """Python's numbers and lists take the declared dtype, where it is of their kind."""
    if not declared.dtype or type(value) not in (list, tuple, int, float):
        return value
    with blame("the model", f'input "{declared.name}"'):
        plain = np.asarray(value)
        is_whole = plain.dtype.kind in "iu" and declared.dtype != "bool"
        is_real = plain.dtype.kind == "f" and _dtypes.is_float(declared.dtype)
        if not (is_whole or is_real or plain.size == 0):
            return plain
        typed = plain.astype(_dtypes.BY_NAME[declared.dtype])
        if not _dtypes.is_float(declared.dtype) and (typed != plain).any():
            raise OverflowError(f"{declared.dtype} cannot hold {plain[typed != plain].flat[0]}")
        return typed
