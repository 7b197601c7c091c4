"""Reads a model and its tensors, wherever and however they are stored."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import grpc
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import SparseTensorProto, TensorProto, numpy_helper

from opkiln import _dtypes
from opkiln._errors import Error, blame
from opkiln._files import file_errors

DTYPES: dict[int, str] = {
    number: name
    for number in TensorProto.DataType.values()
    if number and (name := onnx.helper.tensor_dtype_to_np_dtype(number).name) in _dtypes.BY_NAME
}

_LFS_POINTER = "is only a Git LFS pointer; fetch the real file with `git lfs pull`"


def invalid(message: str) -> NoReturn:
    raise Error(grpc.StatusCode.INVALID_ARGUMENT, message)


def type_name(number: int) -> str:
    known = number in TensorProto.DataType.values()
    return TensorProto.DataType.Name(number).lower() if known else f"number {number}"


def read_model(source: object) -> onnx.ModelProto:
    title = str(source) if isinstance(source, Path) else "the model"
    if isinstance(source, Path):
        with file_errors("read", source):
            source = source.read_bytes()
    if isinstance(source, bytes):
        source = _parse(source, title)
    if not isinstance(source, onnx.ModelProto):
        invalid(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    if not source.HasField("graph"):
        invalid(f"{title} is no ONNX model: it has no graph")
    if not source.opset_import:
        invalid(f"{title} declares no opset, so it is cut short or no ONNX model")
    return source


def _parse(data: bytes, title: str) -> onnx.ModelProto:
    if not data:
        invalid(f"{title} is empty")
    if _is_lfs_pointer(data):
        invalid(f"{title} {_LFS_POINTER}")
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError:
        invalid(f"{title} is corrupt, cut short or no ONNX model")


def _is_lfs_pointer(data: bytes) -> bool:
    return len(data) < 1024 and b"version https://git-lfs" in data[:32].lower()


@dataclass(frozen=True)
class StoredTensor:
    """A dense or a sparse tensor of the model at `path`. Calling it reads its elements."""

    proto: TensorProto | SparseTensorProto
    title: str
    path: Path | None

    @property
    def data_type(self) -> int:
        return int(self._parts()[0].data_type)

    @property
    def size(self) -> int:
        return math.prod(self.proto.dims)

    def check(self) -> None:
        """Finds a missing or short file of external data, without reading it."""
        for part in self._parts():
            if part.data_location == TensorProto.EXTERNAL:
                with blame("the model", self.title):
                    self._locate(part)

    def __call__(self) -> NDArray[Any]:
        with blame("the model", self.title):
            values, *indices = map(self._read, self._parts())
            return _scatter(values, indices[0], tuple(self.proto.dims)) if indices else values

    def _parts(self) -> list[TensorProto]:
        proto = self.proto
        return [proto] if isinstance(proto, TensorProto) else [proto.values, proto.indices]

    def _read(self, part: TensorProto) -> NDArray[Any]:
        if min(part.dims, default=0) < 0:
            raise ValueError(f"its shape {list(part.dims)} has a negative size")
        if part.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(part)
        file, offset = self._locate(part)
        with file_errors("read", file):
            flat = np.fromfile(file, _dtype_of(part), math.prod(part.dims), offset=offset)
        return flat.reshape(part.dims)

    def _locate(self, part: TensorProto) -> tuple[Path, int]:
        entries = {entry.key: entry.value for entry in part.external_data}
        location = entries.get("location", "")
        if self.path is None:
            raise ValueError(f'it is in the file "{location}", so give the model by its path')
        # A hub's cache links a model and its data to files in one other folder.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        with file_errors("read", self.path.parent / location):
            file = (self.path.parent / location.replace("\\", "/")).resolve()
            if not any(map(file.is_relative_to, folders)):
                raise ValueError(f'its file "{location}" is outside the model\'s folder')
            available = file.stat().st_size
            if not file.is_file():
                raise ValueError(f'"{location}" is no regular file')
            if available < 1024 and _is_lfs_pointer(file.read_bytes()):
                raise ValueError(f"{file} {_LFS_POINTER}")
        needed = math.prod(part.dims) * _dtype_of(part).itemsize
        offset = int(entries.get("offset", 0))
        if int(entries.get("length", needed)) != needed:
            raise ValueError(f"its length is {entries['length']}, but its shape needs {needed}")
        if not 0 <= offset <= available - needed:
            raise ValueError(f"it needs {needed} bytes from {offset}, but {file} has {available}")
        return file, offset


def _dtype_of(part: TensorProto) -> np.dtype[Any]:
    if part.data_type not in DTYPES:
        raise TypeError(f"its type is {type_name(part.data_type)}")
    return _dtypes.BY_NAME[DTYPES[part.data_type]]


def _scatter(values: NDArray[Any], indices: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Each index is a position, or a row of coordinates."""
    dense = np.zeros(shape, values.dtype)
    if indices.ndim == 1:
        indices, shape = indices[:, None], (dense.size,)
    if values.shape != indices.shape[:1]:
        raise ValueError(f"it has {values.size} values for {len(indices)} indices")
    dense.reshape(-1)[np.ravel_multi_index(tuple(indices.T), shape)] = values
    return dense
