"""Graphs as bare messages, their RPCs, and the saved format as docs/protocol.md gives it."""

import hashlib
import struct

import grpc
import numpy as np

import opkiln
from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.server import PATIENCE_SECONDS
from tests.e2e.support.wire import MIB, described, inline, to_array

MAGIC = b"\x89KILN\r\n\x1a"


def node(name, op, *inputs, **fields):
    return pb.Node(name=name, op=op, inputs=inputs, **fields)


def graph(inputs, nodes, outputs, **weights):
    """Each letter of a text is a name. A weight is an array or a message."""
    return pb.Graph(
        inputs=[{"name": x} if isinstance(x, str) else x for x in inputs],
        nodes=nodes,
        outputs=[{"name": x} if isinstance(x, str) else x for x in outputs],
        weights=[
            {"name": name, "tensor": inline(w) if isinstance(w, np.ndarray) else w}
            for name, w in weights.items()
        ],
    )


def declared(name, dtype, *axes):
    """An axis is a size, -1 or a name."""
    sizes = [-1 if isinstance(axis, str) else axis for axis in axes]
    names = [axis if isinstance(axis, str) else "" for axis in axes]
    return {"name": name, "dtype": dtype, "shape": {"sizes": sizes, "names": names}}


def shift(weight):
    """y = x + w"""
    return graph("x", [node("y", "Add", "x", "w")], "y", w=weight)


def lookup(table):
    """y = w[i], whose smallest call needs next to no room beside the table."""
    return graph("i", [node("y", "Gather", "w", "i")], "y", w=table)


def saved_bytes(message, *arrays, version=1):
    """`message` has a weight for each array."""
    described_only = pb.Graph()
    described_only.CopyFrom(message)
    for weight, array in zip(described_only.weights, arrays, strict=True):
        weight.tensor.CopyFrom(described(array))
    text = described_only.SerializeToString(deterministic=True)
    head = MAGIC + struct.pack("<III", version, len(arrays), len(text)) + text
    head += b"".join(hashlib.sha256(array).digest() for array in arrays)
    return head + hashlib.sha256(head).digest() + b"".join(array.tobytes() for array in arrays)


class Graphs:
    """The RPCs about graphs, on a bare connection."""

    def __init__(self, wire):
        self.wire = wire
        self.saver = wire.channel.unary_stream(
            "/opkiln.v1.Kiln/SaveGraph",
            pb.SaveGraphRequest.SerializeToString,
            pb.SaveGraphResponse.FromString,
        )
        self.loader = wire.channel.stream_unary(
            "/opkiln.v1.Kiln/LoadGraph",
            pb.LoadGraphRequest.SerializeToString,
            pb.PutGraphResponse.FromString,
        )

    def put(self, message, name="", **fields):
        request = pb.PutGraphRequest(graph=message, name=name, **fields)
        return self.wire.unary("PutGraph", request).graph

    def listed(self, name=""):
        return list(self.wire.unary("ListGraphs", pb.ListGraphsRequest(name=name)).graphs)

    def delete(self, name):
        self.wire.unary("DeleteGraph", pb.DeleteGraphRequest(name=name))

    def upload(self, array, **fields):
        stream = self.wire.stream()
        stream.send_call(1, "Identity", array, keep=True, **fields)
        return pb.Tensor(handle=stream.finish(1).outputs[0].handle)

    def release(self, *tensors):
        self.wire.unary("Release", pb.ReleaseRequest(handles=[t.handle for t in tensors]))

    def call(self, name, *arrays, **fields):
        return self.wire.execute(name, *map(inline, arrays), **fields)

    def run(self, name, *arrays, **fields):
        """Gives the first output."""
        output = self.call(name, *arrays, **fields).outputs[0]
        return to_array(output, output.data)

    def resident_bytes(self):
        return [device.resident_bytes for device in self.wire.status().devices]

    def save(self, name):
        try:
            pieces = self.saver(pb.SaveGraphRequest(name=name), timeout=PATIENCE_SECONDS)
            return b"".join(piece.data for piece in pieces)
        except grpc.RpcError as error:
            raise opkiln.Error(error.code(), error.details()) from None

    def load(self, data, name="", piece=MIB, **fields):
        pieces = [pb.LoadGraphRequest(name=name, **fields)]
        pieces += [
            pb.LoadGraphRequest(data=data[i : i + piece]) for i in range(0, len(data), piece)
        ]
        try:
            return self.loader(iter(pieces), timeout=PATIENCE_SECONDS).graph
        except grpc.RpcError as error:
            raise opkiln.Error(error.code(), error.details()) from None
