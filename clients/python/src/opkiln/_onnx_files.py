"""The files of an ONNX model, as far as a server may read them.

The names of external data come from the model by way of the server, and neither is trusted.
"""

import errno
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeAlias

import grpc
from google.protobuf.message import EncodeError, Message

from opkiln._errors import Error
from opkiln._files import FilePath, file_errors
from opkiln.v1 import kiln_pb2

if TYPE_CHECKING:
    import onnx

OnnxSource: TypeAlias = "FilePath | bytes | onnx.ModelProto"

_LONGEST_LFS_POINTER = 1024


def _version_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class _File:
    """A regular file, as it was when it was found.

    Each read opens it, since a model may have more files than a process has descriptors.
    """

    path: Path
    size: int
    version: tuple[int, ...]

    @classmethod
    def find(cls, path: Path) -> Self:
        """Raises OSError for what cannot be a model's file."""
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise OSError(errno.EISDIR, "it is a directory, and no regular file")
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "it is no regular file")
        with path.open("rb") as file:
            start = file.read(32).lower()
        if status.st_size < _LONGEST_LFS_POINTER and b"version https://git-lfs" in start:
            cause = "it is only a Git LFS pointer; fetch the real file with `git lfs pull`"
            raise OSError(errno.EINVAL, cause)
        return cls(path, status.st_size, _version_of(status))

    def read(self, offset: int, size: int) -> bytes:
        with file_errors("read", self.path), self.path.open("rb") as file:
            file.seek(offset)
            data = file.read(size)
            if len(data) != size or _version_of(os.fstat(file.fileno())) != self.version:
                raise Error(
                    grpc.StatusCode.FAILED_PRECONDITION,
                    f"{self.path} has changed during the load; load it again",
                )
        return data


class _Memory:
    def __init__(self, data: bytes) -> None:
        self.size = len(data)
        self._data = data

    def read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size]


class OnnxFiles:
    """One load's view of a model. Its own file has the empty name, as in a FileRange."""

    def __init__(self, source: OnnxSource) -> None:
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        self._files: dict[str, _File | _Memory] = {}
        if self.path is None:
            self._files[""] = _Memory(_serialized(source))
        else:
            with file_errors("read", self.path):
                self._files[""] = _File.find(self.path)
                # A hub's cache links a model and its data to files in one other folder.
                self._folders = self.path.parent.resolve(), self.path.resolve().parent
        self.size = self._files[""].size

    def find(self, location: str) -> kiln_pb2.ExternalFile:
        """Allows reads of a file of external data, or says why not, without this host's paths."""
        try:
            if location not in self._files:
                self._files[location] = _File.find(self._resolve(location))
        except OSError as error:
            return kiln_pb2.ExternalFile(problem=error.strerror or "it cannot be read")
        return kiln_pb2.ExternalFile(size=self._files[location].size)

    def check_range(self, wanted: kiln_pb2.FileRange) -> None:
        file = self._files.get(wanted.file)
        if file is None or wanted.offset + wanted.size > file.size:
            raise Error(
                grpc.StatusCode.INTERNAL,
                f"the server asked for {wanted.size} bytes from {wanted.offset} of"
                f' "{wanted.file}", which are no part of the model',
            )

    def read(self, name: str, offset: int, size: int) -> bytes:
        """The bytes are inside a range that has passed `check_range`."""
        return self._files[name].read(offset, size)

    def check_unchanged(self) -> None:
        for file in self._files.values():
            file.read(0, 0)

    def _resolve(self, location: str) -> Path:
        if self.path is None:
            raise OSError(errno.EINVAL, "bytes have no folder, so give the model by its path")
        if "\0" in location:
            raise OSError(errno.EINVAL, "its name holds a NUL")
        path = Path(os.path.realpath(self.path.parent / location.replace("\\", "/")))
        # At a loop of links, realpath leaves the rest of the path unresolved.
        if not any(map(path.is_relative_to, self._folders)) or Path(os.path.realpath(path)) != path:
            raise OSError(errno.EACCES, "it is outside the model's folder")
        return path


def _serialized(source: object) -> bytes:
    if isinstance(source, bytes):
        return source
    if not isinstance(source, Message) or source.DESCRIPTOR.name != "ModelProto":
        message = f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}"
        raise Error(grpc.StatusCode.INVALID_ARGUMENT, message)
    try:
        return source.SerializeToString()
    except (EncodeError, ValueError):
        message = (
            "the model is past Protobuf's 2 GiB; save it with external data, and give its path"
        )
        raise Error(grpc.StatusCode.INVALID_ARGUMENT, message) from None
