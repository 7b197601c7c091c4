"""A scripted server on loopback, to see what `opkiln load` sends and to answer as a test wishes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc

from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.wire import inline, to_array


class Seen(NamedTuple):
    """A call that came. Number 0 is the unmeasured first one."""

    number: int
    header: pb.ExecuteRequest
    method: str
    peer: str
    route: str | None

    @property
    def inputs(self):
        return [to_array(tensor, tensor.data) for tensor in self.header.inputs]


def negate(call):
    return -call.inputs[0]


def unbatched(messages):
    for request in map(pb.StreamRequest.FromString, messages):
        yield from unbatched(request.batch) if request.batch else [request]


class MockServer:
    """`answer(call)` gives an array, a grpc.StatusCode to fail with, or None to hang.

    It knows every operator, and takes only inputs that are small enough to come in the header.
    `graph` is the hash and the saved bytes of a graph that every call claims to have run.
    """

    def __init__(self, answer, message="scripted", graph=("", b"")):
        self.calls = []
        self._answer = answer
        self._message = message
        self._hash, self._saved = graph
        self._lock = threading.Lock()
        self._closed = threading.Event()
        handlers = {
            "ListOperators": grpc.unary_unary_rpc_method_handler(self._list),
            "ListGraphs": grpc.unary_unary_rpc_method_handler(self._list_graphs),
            "SaveGraph": grpc.unary_stream_rpc_method_handler(self._save_graph),
            "Execute": grpc.unary_unary_rpc_method_handler(self._unary),
            "ExecuteStream": grpc.stream_stream_rpc_method_handler(self._stream),
        }
        service = grpc.method_handlers_generic_handler("opkiln.v1.Kiln", handlers)
        self._server = grpc.server(ThreadPoolExecutor(256), [service])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.stop(None).wait()

    def _list(self, _request, _context):
        return pb.ListOperatorsResponse(operators=[{}]).SerializeToString()

    def _list_graphs(self, _request, _context):
        return pb.ListGraphsResponse(graphs=[{"hash": self._hash}]).SerializeToString()

    def _save_graph(self, _request, _context):
        for start in range(0, len(self._saved), 50):
            yield pb.SaveGraphResponse(data=self._saved[start : start + 50]).SerializeToString()

    def _run(self, header, method, context):
        route = dict(context.invocation_metadata()).get("opkiln-route")
        with self._lock:
            call = Seen(len(self.calls), header, method, context.peer(), route)
            self.calls.append(call)
        return self._answer(call)

    def _unary(self, request, context):
        result = self._run(pb.ExecuteRequest.FromString(request), "unary", context)
        if result is None:
            self._closed.wait()
            return b""
        if isinstance(result, grpc.StatusCode):
            context.abort(result, self._message)
        stats = {"graph": self._hash}
        return pb.ExecuteResponse(outputs=[inline(result)], stats=stats).SerializeToString()

    def _stream(self, messages, context):
        for request in unbatched(messages):
            if not request.HasField("header"):
                continue
            result = self._run(request.header, "stream", context)
            if isinstance(result, grpc.StatusCode):
                fields = {"error": {"code": result.value[0], "message": self._message}}
            elif result is not None:
                output = {"dtype": result.dtype.name, "shape": result.shape}
                fields = {"outputs": [output], "chunks": [{"data": result.tobytes()}]}
                fields["stats"] = {"graph": self._hash}
            else:
                continue
            yield pb.StreamResponse(call_id=request.call_id, **fields).SerializeToString()
