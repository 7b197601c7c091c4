"""A scripted server on loopback, to see what a client sends and to answer as no real one would."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from opkiln.v1 import kiln_pb2 as pb


def seven(request):
    """Answers each header with the int8 scalar 7."""
    if request.HasField("header"):
        yield {"outputs": [{"dtype": "int8"}], "chunks": [{"data": b"\7"}], "stats": {}}


def handle_on(replica):
    """The response that leaves an int8 scalar on this replica."""
    return {"outputs": [{"dtype": "int8", "handle": f"{replica}.random"}], "stats": {}}


def silence(_request):
    return []


class FakeServer:
    """`answer(request)` gives the responses to a stream's message: fields, or encoded bytes.

    None among them ends the stream, and so does a tuple of a code and a message. GetStatus never
    answers, and Compile and Release always do. With `replica`, every stream says that it is that
    one's.
    """

    def __init__(self, answer, replica=None):
        self.requests = []
        self.metadata = []  # One entry for each RPC.
        self.ended_rpcs = []
        self._answer = answer
        self.headers = [("opkiln-replica", replica)] if replica else []
        handlers = {
            "ExecuteStream": grpc.stream_stream_rpc_method_handler(self._stream),
            "GetStatus": grpc.unary_unary_rpc_method_handler(self._hang),
            "Compile": grpc.unary_unary_rpc_method_handler(self._agree),
            "Release": grpc.unary_unary_rpc_method_handler(self._agree),
        }
        service = grpc.method_handlers_generic_handler("opkiln.v1.Kiln", handlers)
        self._server = grpc.server(ThreadPoolExecutor(128), [service])
        port = self._server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{port}"
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def sent(self, header):
        """What each RPC had in this header, or None."""
        return [metadata.get(header) for metadata in self.metadata]

    def _record(self, context):
        context.add_callback(lambda: self.ended_rpcs.append(context))
        self.metadata.append(dict(context.invocation_metadata()))

    def _stream(self, messages, context):
        self._record(context)
        context.send_initial_metadata(self.headers)
        for request in map(pb.StreamRequest.FromString, messages):
            self.requests.append(request)
            for response in self._answer(request):
                if response is None:
                    return
                if isinstance(response, tuple):
                    context.abort(*response)
                if isinstance(response, bytes):
                    yield response
                else:
                    fields = {"call_id": request.call_id} | response
                    yield pb.StreamResponse(**fields).SerializeToString()

    def _agree(self, _request, context):
        self._record(context)
        return b""

    def _hang(self, _request, context):
        ended = threading.Event()
        waiting = context.add_callback(ended.set)
        self._record(context)
        if waiting:
            ended.wait()
        return b""
