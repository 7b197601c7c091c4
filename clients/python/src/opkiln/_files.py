"""Reads and writes the files of saved graphs. Only a server knows their format."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

import grpc

from opkiln._errors import Error, blame
from opkiln.v1 import kiln_pb2

FilePath: TypeAlias = str | os.PathLike[str]

PIECE_BYTES = 1 << 20


@contextmanager
def file_errors(verb: str, path: FilePath) -> Iterator[None]:
    if "\0" in str(path):
        raise Error(grpc.StatusCode.INVALID_ARGUMENT, f"cannot {verb} {path!r}: it holds a NUL")
    try:
        yield
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        code = grpc.StatusCode.NOT_FOUND if is_missing else grpc.StatusCode.INVALID_ARGUMENT
        raise Error(code, f"cannot {verb} {path}: {error.strerror or error}") from None


@contextmanager
def replacing(path: FilePath) -> Iterator[Callable[[bytes], object]]:
    """Lends a function that writes. The file is replaced only if the block ends well."""
    target = Path(path)
    temporary = target.parent / f".{secrets.token_hex(8)}.tmp"
    with file_errors("write", path):
        file = temporary.open("xb")
        try:
            with file:
                yield file.write
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def pieces_of(
    path: FilePath, name: str | None, soc: str | None, restores: kiln_pb2.Restore | None
) -> Iterator[Iterator[kiln_pb2.LoadGraphRequest]]:
    """Lends the messages that load a saved graph."""
    failures: list[OSError] = []

    def pieces(file: BinaryIO) -> Iterator[kiln_pb2.LoadGraphRequest]:
        yield first
        try:
            while data := file.read(PIECE_BYTES):
                yield kiln_pb2.LoadGraphRequest(data=data)
        except OSError as error:
            # gRPC would hide it. The server refuses what has been sent, as cut short.
            failures.append(error)

    with blame("the graph", "options"):
        first = kiln_pb2.LoadGraphRequest(name=name, soc=soc, restores=restores)
    with file_errors("read", path), Path(path).open("rb") as file:
        try:
            yield pieces(file)
        except Error:
            if failures:
                raise failures[0] from None
            raise
