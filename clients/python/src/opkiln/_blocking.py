"""The blocking client."""

import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opkiln._access import Access, Pem
from opkiln._blocking_driver import BlockingDriver
from opkiln._connection import DEFAULT_TARGET
from opkiln._core import Core
from opkiln._deadline import NO_DEADLINE, Deadline
from opkiln._driver import run_sync
from opkiln._errors import ignore_not_found
from opkiln._feeds import Feeds
from opkiln._files import FilePath
from opkiln._inputs import Input
from opkiln._model import BaseModel, GraphSource
from opkiln._onnx_files import OnnxSource
from opkiln._onnx_load import load_options
from opkiln._request import Op, Request, arguments_of
from opkiln._results import BaseHandle, Kept, Result, unpack
from opkiln._retries import DEFAULT_RETRY_SECONDS
from opkiln._stateful import BaseStateful
from opkiln.v1 import kiln_pb2


def connect(  # noqa: PLR0913 - these are the public keywords
    target: str = DEFAULT_TARGET,
    *,
    token: str | None = None,
    root_cert: Pem | None = None,
    tls: bool = False,
    client_cert: Pem | None = None,
    client_key: Pem | None = None,
    retry_seconds: float = DEFAULT_RETRY_SECONDS,
    shared_memory: bool = True,
) -> "Client":
    """Returns a client of the server at HOST:PORT or unix:PATH. It connects on its first call.

    A target on this host ignores `http_proxy`. A failed TLS handshake is UNAVAILABLE, and the
    message starts with its likely cause.

    A client belongs to the process that uses it first, and raises FAILED_PRECONDITION in a child of
    `fork`. A new client there raises too if the parent was in a call, had an asyncio client open,
    or has turned off GRPC_ENABLE_FORK_SUPPORT. Start such a child with `spawn`.

    Keywords:
        token: A bearer token. By default that of the variable OPKILN_TOKEN, and "" sends none.
            Without TLS it travels as plain text.
        root_cert: The authorities to trust. Like the next two, it is a PEM file's path or
            contents, is read once by this function, and turns on TLS.
        client_cert, client_key: This client's own, for mutual TLS. The key has no password, and may
            be in the certificate's file.
        tls: Turns on TLS. Without `root_cert`, it trusts the public authorities that come with
            grpcio, or those of GRPC_DEFAULT_SSL_ROOTS_FILE_PATH.
        retry_seconds: How long to repeat a call whose server has gone. 0 turns retries off,
            except that a call still leaves a stream that died while idle. `compile`, `explain`,
            `operators` and `status` are repeated too, but `release` is not.
        shared_memory: Passes tensors through shared memory, if the server is on this host.
    """
    access = Access(token, tls, root_cert, client_cert, client_key)
    return Client(Core(BlockingDriver(), Handle, target, access, retry_seconds, shared_memory))


class Client:
    """A client of one server, from `connect` or `serve`. Thread-safe. Every failure is an `Error`.

    Behind a proxy it keeps its handles and graphs on one replica, so that they can meet in a call.
    If that replica goes, they are NOT_FOUND, and new ones gather on the replica that answers. To
    call a named graph with handles, call `model(name)` before the first upload.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        # Each open stream has a thread, which would outlive a client that nobody closed.
        weakref.finalize(core, core.connection.abandon)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels running calls and closes the connection. Handles keep their leases."""
        if channel := self._core.close():
            channel.close()

    @property
    def target(self) -> str:
        """The server's address, as `connect` takes it."""
        return self._core.connection.target

    @property
    def shares_memory(self) -> bool:
        """Whether calls go through shared memory. It connects to find out."""
        return run_sync(self._core.rpcs.share_memory(NO_DEADLINE))

    def empty(self, shape: int | Iterable[int], dtype: DTypeLike = np.float64) -> NDArray[Any]:
        """As `np.empty`, but in shared memory if possible, where calls use it without a copy.

        Its views need no copy either. It stays valid after `close` or the server's death.
        """
        run_sync(self._core.rpcs.share_memory(NO_DEADLINE))
        return self._core.empty(shape, dtype)

    @arguments_of(Request)
    def run(self, op: Op, /, *inputs: Input, **options: Any) -> Any:
        """Runs an operator, and returns its output, or a tuple if it has several.

        The operator is a name, a function marked with `opkiln.operator`, or a Graph message.
        An input is an array, a `Tensor`, a nested list, a number, a handle, or None for an omitted
        one. An output is an array, or a `Tensor` if its format is not ND. Both ways, a sequence is
        a list of tensors, and an empty optional is None.

        An array may have any strides and byte order, and must not change during the call. bfloat16
        is `ml_dtypes.bfloat16`. An int, a float or [] takes a dtype that suits its place: as an
        operand that of the other operands, which must be able to hold it; as an index or a size an
        integer; and alone int64 or float64.

        To tell a sequence from nested numbers, the client asks the server about an operator when it
        first gets a list. For a graph's name it asks in each such call, which a `Model` avoids.

        A plugin that succeeds has its output written to `sys.stdout`, and each of its harmless
        findings issued as a `KernelWarning`.

        Keywords:
            soc: Where to run. By default the first handle's SoC, or else the server's default.
            engine: "jit", the default, or "sim", which simulates the SoC and profiles the call.
            exact: Keep a graph from faster methods that change its bits.
            out: An array for the output to land in, or a list with an array or None for each. It
                must have the output's dtype and shape, and may overlap the inputs. Its contents are
                undefined after a failure. A function with a parameter named `out` gets this keyword
                as an attribute.
            out_dtype: The dtype of the first output.
            outputs: How many outputs to return, or for a graph a list of their names. By default
                the required ones.
            keep, ttl: Leave the outputs on the device for `ttl` seconds, and return handles. A
                kept sequence is a list of handles.
            trace: Put a trace in the profile of a call on the sim engine.
            time_kernels: Put each kernel's time in the stats.
            timeout: Seconds that the whole call may take, with any lookup of its name or reload of
                its model.
            Any other keyword is an attribute of the operator: a number, a text, a list of either, a
                dtype or an array. Where it is a tensor, NumPy's values keep their dtype and their
                bits, up to 1 MiB, and Python's become int64 or float32.
        """
        return unpack(run_sync(self._core.call(op, inputs, options)))

    @arguments_of(Request)
    def call(self, op: Op, /, *inputs: Input, **options: Any) -> Result:
        """Like `run`, but returns the list of outputs and the call's stats."""
        return run_sync(self._core.call(op, inputs, options))

    def upload(
        self, array: Input, soc: str | None = None, ttl: float = 600, timeout: float | None = None
    ) -> "Handle":
        """Leaves a tensor on a device until it is freed, or is not used for `ttl` seconds."""
        handle: Handle = self.run("Identity", array, soc=soc, keep=True, ttl=ttl, timeout=timeout)
        return handle

    def release(self, *handles: Kept, timeout: float | None = None) -> None:
        """Frees handles, or lists of them, in one round trip. Those that are gone are no error."""
        run_sync(self._core.release(handles, Deadline(timeout)))

    @arguments_of(Request)
    def compile(self, op: Op, /, *inputs: Input, **options: Any) -> kiln_pb2.CompileResponse:
        """Warms the cache for a call. An input may be a description, such as "float16[4,3]".

        A description may have a format, as on the command line. Behind a proxy, spell its dtype as
        NumPy does ("float16", not "fp16"), or it may warm another replica.

        The response has the `outputs`' descriptions, `memory_bytes` and `stats`. An output whose
        size only a run can tell has no field set.
        """
        return run_sync(self._core.compile(op, inputs, options))

    def explain(self, op: Op, /, *inputs: Input, assembly: bool = False, **options: Any) -> str:
        """Like `compile`, but returns the program after each pass, for a person to read."""
        return run_sync(self._core.explain(op, inputs, options | {"assembly": assembly}))

    def graphviz(self, op: Op, /, *inputs: Input, **options: Any) -> str:
        """Like `explain`, but returns a drawing of the kernels, in Graphviz's DOT."""
        return run_sync(self._core.graphviz(op, inputs, options))

    def load_onnx(
        self,
        source: OnnxSource,
        name: str | None = None,
        *,
        soc: str | None = None,
        override: Collection[str] = (),
        plugins: Mapping[str, str] | None = None,
    ) -> "Model":
        """Registers an ONNX model: a file's path, its bytes, or an `onnx.ModelProto`.

        The server imports it, and a terminal shows the progress of a long load. External data is
        sent only from regular files inside the folder of a path, or inside the folder that a hub's
        cache links the model to. A file that changes during the load is FAILED_PRECONDITION.

        Nodes that no output needs are dropped unchecked. A node without a name is named after its
        first output, and one in a function has its caller's name and a "/" before its own. Equal
        names get a suffix. A name of over 200 bytes becomes a digest and its last 100 bytes.

        A body's weights move to the outermost graph. Those that equal another weight are held once,
        though the load needs room for all of them.

        Keywords:
            name: Keeps the model under this name, in place of any graph that had it.
            soc: Where its weights stay.
            override: Initializers that each call gives instead.
            plugins: Maps a node's name, or an operator with or without its domain, to the plugin
                that runs in its place. A node's name comes before its operator, a key that is both
                means both, and a key that fits no node is refused. The plugin must declare each of
                the node's inputs and attributes. An omitted attribute has the plugin's default, and
                not ONNX's. A node that the plugin refuses on every SoC stops the load.
        """
        options = load_options(name, soc, override, plugins)
        return run_sync(Model._load_onnx(self._core, source, options))

    def load_graph(
        self, source: GraphSource, name: str | None = None, *, soc: str | None = None
    ) -> "Model":
        """Registers a `GraphBuilder`, a Graph message, or the file that `Model.save` wrote."""
        return run_sync(Model._load_graph(self._core, source, name, soc))

    def model(self, name: str, version: int | str | None = None) -> "Model":
        """The graph that the server has under this name, or a version of it in `--graph-dir`."""
        return run_sync(Model._find(self._core, name, version))

    def put_graph(
        self, graph: kiln_pb2.Graph, name: str | None = None, *, timeout: float | None = None
    ) -> kiln_pb2.GraphInfo:
        """Registers a graph, so that `run` takes its hash, or its name. A named one is kept."""
        return run_sync(self._core.put_graph(graph, name, Deadline(timeout)))

    def graphs(self, *, timeout: float | None = None) -> list[kiln_pb2.GraphInfo]:
        """Describes the graphs of this client's token, the most recently used first."""
        return run_sync(self._core.names.list_graphs(Deadline(timeout)))

    def delete_graph(self, name: str, *, timeout: float | None = None) -> None:
        """Removes a graph by its name or its hash."""
        run_sync(self._core.delete_graph(name, Deadline(timeout)))

    def operators(
        self, name: str | None = None, *, timeout: float | None = None
    ) -> list[kiln_pb2.OperatorInfo]:
        """Describes every operator, or the one with this name."""
        return run_sync(self._core.operators(name, Deadline(timeout)))

    def status(
        self, *, plans: bool = False, timeout: float | None = None
    ) -> kiln_pb2.GetStatusResponse:
        """Describes the server, its devices and its caches, and with `plans` each cached plan."""
        return run_sync(self._core.status(plans, Deadline(timeout)))


class Handle(BaseHandle):
    """A tensor that stays on a device. Leaving its `with` block frees it.

    Each use renews its lease. Dropping the handle, or closing its client, leaves the tensor to that
    lease. Any client with the same token can use it.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    def numpy(self, *, timeout: float | None = None) -> Any:
        """Downloads the tensor: an array, or a `Tensor` if its format is not ND."""
        return unpack(run_sync(self._core.call("Identity", [self], {"timeout": timeout})))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def free(self, *, timeout: float | None = None) -> None:
        """Frees the tensor. It is no error if it is already gone."""
        run_sync(self._core.release([self], Deadline(timeout)))


class Model(BaseModel):
    """A graph on a server, with its weights. Thread-safe. Leaving its `with` block deletes it.

    One with a name is always whichever graph has that name now. One without is registered again if
    the server has lost it, so keep its file or its arrays unchanged. A named one is registered
    again after a restart of the server, unless it has seen its name removed or replaced. It never
    takes the name from a later put, or from the server's folder.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    @property
    def info(self) -> kiln_pb2.GraphInfo:
        """The server's description: its hash, dtypes, shapes, weights and device."""
        # A model that is gone keeps its last description.
        with ignore_not_found():
            self.describe()
        return self._info

    def describe(self, *, timeout: float | None = None) -> kiln_pb2.GraphInfo:
        """Describes the graph that has the model's name now."""
        return run_sync(self._describe(Deadline(timeout)))

    def run(self, feeds: Feeds = (), /, **options: Any) -> list[Any]:
        """Returns the outputs in the model's order, or those that `outputs` names in that order.

        `feeds` is a dict by name, which may lack optional inputs, or a list in order. Python's
        numbers and lists take the declared dtype. The keywords are those of `Client.run`. Work that
        only unwanted outputs need is skipped, except that a Loop runs whole.
        """
        return self.call(feeds, **options).outputs

    def call(self, feeds: Feeds = (), /, **options: Any) -> Result:
        """Like `run`, but also returns the call's stats."""
        return run_sync(self._call(feeds, options))

    def stateful(self, carry: Mapping[str, str], *, ttl: float | None = None) -> "Stateful":
        """A sequence of runs that keeps each output which `carry` names on the device, as the input
        that it maps to. `ttl` is the state's lease in seconds, which each run renews.
        """
        return Stateful(self, carry, ttl)

    def compile(self, feeds: Feeds = (), /, **options: Any) -> kiln_pb2.CompileResponse:
        """As the client's, and so are the next two."""
        return run_sync(self._feed(self._core.compile, feeds, options))

    def explain(self, feeds: Feeds = (), /, **options: Any) -> str:
        return run_sync(self._feed(self._core.explain, feeds, options))

    def graphviz(self, feeds: Feeds = (), /, **options: Any) -> str:
        return run_sync(self._feed(self._core.graphviz, feeds, options))

    def save(self, path: FilePath) -> None:
        """Writes a file for `load_graph` and `--graph-dir`: all of it, or nothing."""
        run_sync(self._save(path))

    def delete(self) -> None:
        """Frees the weights, unless the graph has another name. It is no error if it is gone."""
        run_sync(self._delete())


class Stateful(BaseStateful):
    """A model with a state on the server, such as a KV cache. Its `with` block closes it.

    The state belongs to its token, stays on its replica, and never runs another graph. Once its
    lease has ended, each step is NOT_FOUND until `close`.

    A cache that Concat or GroupQueryAttention appends to grows in place, and moves only when its
    room runs out. GroupQueryAttention copies it for 32 steps after one with padding or a rewound
    `seqlens_k`.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, feeds: Feeds = (), /, **options: Any) -> list[Any]:
        """One step, which returns the outputs that are not carried.

        The first gives the carried inputs too, and later ones omit them. One that raises leaves
        the state as it was. The keywords are those of `Model.run`, but the feeds must be tensors.
        """
        return self.call(feeds, **options).outputs

    def call(self, feeds: Feeds = (), /, **options: Any) -> Result:
        """Like `run`, but also returns the call's stats."""
        return run_sync(self._call(feeds, options))

    def close(self, *, timeout: float | None = None) -> None:
        """Frees the state. A later run is a first one again."""
        run_sync(self._close(Deadline(timeout)))
