"""A scripted LoadOnnx server on loopback, which asks for files as no real one would."""

from concurrent.futures import ThreadPoolExecutor

import grpc

from opkiln.v1 import kiln_pb2 as pb

LOADED = {"loaded": {"graph": {"hash": "sha256:0"}}}


def ranges(*triples, **fields):
    return {"ranges": [{"file": f, "offset": at, "size": n} for f, at, n in triples], **fields}


class FakeImporter:
    """Each step of the script is the fields of a response, or a function to call between two.

    It records the first message, the answers about files and each message's bytes.
    """

    def __init__(self, *script):
        self.first, self.files, self.pieces = None, [], []
        self._script = script
        load = grpc.stream_stream_rpc_method_handler(
            self._load, pb.LoadOnnxRequest.FromString, pb.LoadOnnxResponse.SerializeToString
        )
        service = grpc.method_handlers_generic_handler("opkiln.v1.Kiln", {"LoadOnnx": load})
        self._server = grpc.server(ThreadPoolExecutor(4), [service])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def _load(self, messages, _context):
        self.first = next(messages)
        for step in self._script:
            if callable(step):
                step()
                continue
            response = pb.LoadOnnxResponse(**step)
            yield response
            if response.files:
                self.files += next(messages).files
            missing = sum(each.size for each in response.ranges)
            while missing > 0:
                if (message := next(messages, None)) is None:
                    return
                self.pieces.append(message.data)
                missing -= len(message.data)
