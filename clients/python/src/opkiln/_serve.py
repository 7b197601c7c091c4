"""A private server, which lives as long as its client."""

import logging
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc

from opkiln._access import Access
from opkiln._blocking import Client, Handle
from opkiln._blocking_driver import BlockingDriver
from opkiln._core import Core
from opkiln._errors import Error

_log = logging.getLogger("opkiln.server")

# Each of these could open the server to others, or shut out its own client.
_RESERVED = {
    "admin_token_file",
    "allow_anonymous",
    "config",
    "http",
    "listen",
    "metrics",
    "parent",
    "tls_cert",
    "tls_client_ca",
    "tls_key",
    "token_file",
}
_LONGEST_SOCKET_PATH = 107
_LONGEST_STOP_SECONDS = 5
_USAGE_ERROR = 2
_LOG_LINE = re.compile(r"time=\S+ level=(\w+) (event=(\w+).*)")


def serve(**settings: Any) -> Client:
    """Starts a server that only this user can reach, and returns a client of it.

    The server stops when the client is closed or dropped, or when this process ends in any way.
    Other processes of the same user can connect to the client's `target`. The server's log goes to
    the logger "opkiln.server".

    Keywords:
        The flags of `opkiln serve`, with underscores: `threads=2`, `device_memory="4GiB"`,
        `devices=["Ascend910B", "Ascend310"]`, `plugin_dir=path`. None leaves the default, and False
        means "off". `config`, and those that say where it listens and who may call, are
        refused, and their environment variables are ignored.
    """
    return _ServedClient(_Server(settings))


class _ServedClient(Client):
    def __init__(self, server: "_Server") -> None:
        access = Access("", False, None, None, None)
        # No other server will take this one's place, so a retry would only wait.
        core = Core(BlockingDriver(), Handle, server.target, access, 0, shares_memory=True)
        super().__init__(core)
        # Handles and models hold the core, and so keep the server running.
        self._stop = weakref.finalize(core, server.stop)
        # The program's own exit handlers may still call. The server notices the exit by itself.
        self._stop.atexit = False

    def close(self) -> None:
        """Cancels running calls, and stops the server."""
        try:
            super().close()
        finally:
            self._stop()


class _Server:
    """An `opkiln serve` on a Unix socket, in a folder that only this user can enter."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        # When the client is gone, no call is worth finishing.
        flags = _flags_of({"drain_timeout": 0} | _chosen(settings))
        command = [_find_program(), "serve", "--metrics=off", *flags]
        self._parent = os.getpid()
        self._socket = _new_socket_path()
        self.target = f"unix:{quote(os.fsencode(self._socket))}"
        self._is_serving = False
        self._complaints: deque[str] = deque(maxlen=20)
        try:
            self._process = subprocess.Popen(
                [*command, f"--listen=unix:{self._socket}", f"--parent={self._parent}"],
                env=_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                errors="replace",
                # Ctrl-C in a terminal or a notebook must interrupt a call, and not end the server.
                start_new_session=True,
            )
        except BaseException:
            self._socket.parent.rmdir()
            raise
        try:
            self._await_ready()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if os.getpid() != self._parent:
            return  # A forked child only borrows its parent's server.
        self._is_serving = False
        self._process.terminate()
        try:
            self._process.wait(_LONGEST_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._socket.parent, ignore_errors=True)

    def _await_ready(self) -> None:
        reader = threading.Thread(target=self._forward_log, name="opkiln server", daemon=True)
        reader.start()
        assert self._process.stdout
        with self._process.stdout as output:
            self._is_serving = output.readline().startswith("opkiln ready ")
        if self._is_serving:
            return
        status = self._process.wait()
        reader.join()
        cause = "\n".join(self._complaints).removeprefix("opkiln: ")
        if status == _USAGE_ERROR:
            raise Error(grpc.StatusCode.INVALID_ARGUMENT, cause.partition("\nFor the usage")[0])
        raise Error(grpc.StatusCode.UNAVAILABLE, f"the server ended with status {status}: {cause}")

    def _forward_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                if entry := _LOG_LINE.match(line):
                    # A failed call has already raised in its caller.
                    level = "INFO" if entry[3] == "request_failed" else entry[1].upper()
                    _log.log(logging.getLevelNamesMapping()[level], "%s", entry[2])
                else:
                    self._complaints.append(line.rstrip())
        if self._is_serving:
            last_words = "".join(f"\n{line}" for line in self._complaints)
            _log.error("the server ended with status %d%s", self._process.wait(), last_words)


def _find_program() -> str:
    """Looks first where pip put it beside this package, since that need not be on the PATH."""
    packages = Path(__file__).parents[1]
    # That is PREFIX/lib/python3.X/site-packages, or else the folder of `pip install --target`.
    prefix = packages.parents[2] if packages.name.endswith("-packages") else packages
    folders = [str(prefix / "bin"), sysconfig.get_path("scripts"), *os.get_exec_path()]
    if program := shutil.which("opkiln", path=os.pathsep.join(folders)):
        return program
    raise Error(
        grpc.StatusCode.FAILED_PRECONDITION,
        "only opkiln's client is installed; install the opkiln_server wheel too, or put the"
        " opkiln command on the PATH",
    )


def _chosen(settings: Mapping[str, Any]) -> dict[str, Any]:
    chosen = {
        name.replace("-", "_"): value for name, value in settings.items() if value is not None
    }
    if refused := chosen.keys() & _RESERVED:
        raise Error(
            grpc.StatusCode.INVALID_ARGUMENT,
            f"a private server has no setting {min(refused)}; to serve others, run `opkiln serve`",
        )
    return chosen


def _environment() -> dict[str, str]:
    """Variables that are meant for a shared server must not reach a private one."""
    reserved = {f"OPKILN_{name.upper()}" for name in _RESERVED}
    return {name: value for name, value in os.environ.items() if name not in reserved}


def _flags_of(settings: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in settings.items():
        flags += [f"--{name.replace('_', '-')}", _text_of(value)]
    return flags


def _text_of(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_text_of, value))
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    return "off" if value is False else str(value)


def _new_socket_path() -> Path:
    folder = Path(tempfile.gettempdir())
    path = os.fsencode(folder / "opkiln-12345678/socket")
    # gRPC takes a comma for the start of a second address.
    if len(path) > _LONGEST_SOCKET_PATH or b"," in path:
        folder = Path("/tmp")
    return Path(tempfile.mkdtemp(prefix="opkiln-", dir=folder), "socket")
