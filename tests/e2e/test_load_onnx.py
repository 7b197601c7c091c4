"""LoadOnnx on a bare connection: what travels and when, and what a hostile file or client gets."""

import queue
from dataclasses import dataclass, field

import grpc
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import opkiln
from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.graphs import Graphs
from tests.e2e.support.onnx_models import normal, parse
from tests.e2e.support.process import is_sanitized, memory_bytes
from tests.e2e.support.server import PATIENCE_SECONDS
from tests.e2e.support.wire import MIB

GIB = 1 << 30


@dataclass
class Padded:
    """A file of any size: these bytes, and then zeros."""

    start: bytes
    size: int

    def __len__(self):
        return self.size

    def __getitem__(self, part):
        return self.start[part].ljust(part.stop - part.start, b"\0")


@dataclass
class Load:
    """One load of a model, which keeps the server's questions. "" is the model's own file."""

    wire: object
    files: dict
    piece: int = MIB
    questions: list = field(default_factory=list)

    def answer(self, question):
        if question.files:
            yield {"files": [{"size": len(self.files[name])} for name in question.files]}
        for wanted in question.ranges:
            end = wanted.offset + wanted.size
            assert end <= len(self.files[wanted.file])
            for at in range(wanted.offset, end, self.piece):
                yield {"data": self.files[wanted.file][at : min(at + self.piece, end)]}

    def run(self, **options):
        answers = queue.SimpleQueue()
        answers.put([{"size": len(self.files[""]), **options}])
        requests = (pb.LoadOnnxRequest(**each) for part in iter(answers.get, None) for each in part)
        method = self.wire.channel.stream_stream(
            "/opkiln.v1.Kiln/LoadOnnx",
            pb.LoadOnnxRequest.SerializeToString,
            pb.LoadOnnxResponse.FromString,
        )
        try:
            for question in method(requests, timeout=PATIENCE_SECONDS):
                assert question.ByteSize() < MIB
                self.questions.append(question)
                answers.put(self.answer(question))
        except grpc.RpcError as error:
            raise opkiln.Error(error.code(), error.details()) from None
        finally:
            answers.put(None)
        return self.questions[-1].loaded.graph

    def bytes_asked(self, first=0):
        return sum(each.size for question in self.questions[first:] for each in question.ranges)


def load_of(wire, model, **files):
    return Load(wire, {"": model.SerializeToString(), **files})


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def delimited(number, start, size=None):
    """The start of a field whose contents have `size` bytes."""
    return varint(number << 3 | 2) + varint(len(start) if size is None else size) + start


def external(name, shape, location, offset=0):
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="offset", value=str(offset))
    return tensor


def lookup(*tables, **weights):
    """y = w[i], which needs next to no room beside its table."""
    model = parse("g (int64[N] i) => (y) { y = Gather(w, i) }", **weights)
    model.graph.initializer.extend(tables)
    return model


def layers(count, last="Relu"):
    """Each has a weight of 1 MiB."""
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(count))
    weights = {f"w{i}": normal(512, 512, seed=i) for i in range(count)}
    return parse(f"g (float[1, 512] x0) => (y) {{ {nodes} y = {last}(x{count}) }}", **weights)


def test_weights_travel_once_after_the_checks_and_are_announced(wire):
    load = load_of(wire, layers(8))
    Graphs(wire).delete(load.run().hash)
    (first,) = [i for i, question in enumerate(load.questions) if question.weight_bytes]
    assert load.questions[first].weight_bytes == load.bytes_asked(first) == 8 * MIB
    assert load.bytes_asked() < 8.5 * MIB
    assert len(load.questions) <= 11


@pytest.mark.parametrize(
    ("last", "memory", "code", "words"),
    [
        ("ImageDecoder", "1GiB", "UNIMPLEMENTED", "ImageDecoder"),
        ("Not", "1GiB", "INVALID_ARGUMENT", 'Not "y"'),
        ("Relu", "3MiB", "RESOURCE_EXHAUSTED", "--device-memory"),
        ("Relu", "4100KiB", "RESOURCE_EXHAUSTED", "4 MiB of weights and a call"),
    ],
)
def test_no_weight_travels_before_a_refusal(start_graphs, last, memory, code, words):
    load = load_of(start_graphs("--device-memory", memory).wire, layers(4, last))
    with fails(code, words):
        load.run()
    assert load.bytes_asked() < MIB / 4


def test_a_check_gives_the_inputs_and_outputs_and_registers_nothing(start_graphs):
    graphs = start_graphs()
    load = load_of(graphs.wire, layers(2))
    info = load.run(check_only=True, name="m")
    assert [each.name for each, _ in info.ListFields()] == ["inputs", "outputs"]
    assert (info.inputs[0].name, info.outputs[0].name) == ("x0", "y")
    assert load.bytes_asked() < MIB / 4
    assert graphs.listed() == []


def test_neighbouring_tensors_are_one_range_and_any_pieces_will_do(wire):
    data = normal(3, 5000)
    model = parse("g () => (y) { y = Concat<axis = 0>(c, a, b) }")
    model.graph.initializer.extend(external(w, [5000], "d", 20000 * i) for i, w in enumerate("cab"))
    load = load_of(wire, model, d=data.tobytes())
    load.piece = 777
    assert_same(Graphs(wire).run(load.run().hash), data.ravel())
    assert list(load.questions[-2].ranges) == [pb.FileRange(file="d", size=data.nbytes)]


def test_many_files_are_asked_for_in_short_messages(wire):
    names = [f"{i:0400}" for i in range(4000)]
    model = parse("g () => (y) { y = Concat<axis = 0>() }")
    model.graph.node[0].input.extend(f"w{i}" for i in range(len(names)))
    model.graph.initializer.extend(external(f"w{i}", [1], name) for i, name in enumerate(names))
    load = load_of(wire, model, **dict.fromkeys(names, bytes(4)))
    assert len(load.run(check_only=True).outputs) == 1
    assert sorted(name for question in load.questions for name in question.files) == names


@pytest.mark.parametrize("location", ["/d", "../d", "a/../../d", "..\\d", "", "d\0"])
def test_the_server_asks_for_no_file_outside_the_folder(wire, location):
    load = load_of(wire, lookup(external("w", [4], location)))
    with fails("INVALID_ARGUMENT", 'initializer "w"'):
        load.run()
    assert not any(question.files for question in load.questions)


def test_an_equal_model_needs_no_room_again(start_graphs):
    graphs = start_graphs("--device-memory", "30MiB")
    table = np.arange(5 * MIB, dtype=np.float32)
    first = load_of(graphs.wire, lookup(w=table)).run(name="a")
    again = load_of(graphs.wire, lookup(external("w", table.shape, "d")), d=table.tobytes())
    assert (again.run(name="b").hash, graphs.resident_bytes()) == (first.hash, [table.nbytes])
    table[-1] = 0
    with fails("RESOURCE_EXHAUSTED", "resident tensors"):
        load_of(graphs.wire, lookup(w=table)).run(name="a")
    assert graphs.run("a", np.int64([-1])).tolist() == [5 * MIB - 1]


def one_large_file(size):
    tensor = TensorProto(name="w", data_type=TensorProto.UINT8, dims=[size]).SerializeToString()
    start = tensor + delimited(9, b"", size)
    # A second graph merges into the first.
    for number in 5, 7:
        start = delimited(number, start, len(start) + size)
    start = lookup().SerializeToString() + start
    return {"": Padded(start, len(start) + size)}


def large_external_data(size):
    return {"": lookup(external("w", [size // 4], "d")).SerializeToString(), "d": Padded(b"", size)}


@pytest.mark.parametrize("size", [128 * MIB, pytest.param(2 * GIB + MIB, marks=pytest.mark.long)])
@pytest.mark.parametrize("files", [one_large_file, large_external_data])
def test_a_large_model_takes_little_memory_beyond_its_weights(start_server, open_wire, files, size):
    server = start_server()
    graphs, before = Graphs(open_wire(server)), memory_bytes(server.process, "VmHWM")
    assert Load(graphs.wire, files(size)).run(name="m").weight_bytes == size
    grown = memory_bytes(server.process, "VmHWM") - before
    assert grown < size + 64 * MIB or is_sanitized(server.process)
    assert graphs.run("m", np.int64([-1])).tolist() == [0]


def doubling(depth, body="y = Neg(x)"):
    """Its functions stand for 2^depth bodies."""
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    text = f"g (float x) => (y) {{ y = local.F{depth}(x) }} {header} F0 (x) => (y) {{ {body} }}"
    for i in range(depth):
        text += f"{header} F{i + 1} (x) => (y) {{ t = local.F{i}(x) y = local.F{i}(t) }}"
    return parse(text).SerializeToString()


def nested(depth):
    graph = b""
    for _ in range(depth):
        graph = delimited(1, delimited(5, delimited(6, graph)))
    return delimited(7, graph)


def sparse(size):
    model = lookup()
    values, indices = (helper.make_tensor("w", kind, [1], [0]) for kind in (1, 7))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [size]))
    return model.SerializeToString()


def many_four_bit_reads():
    model = parse(f"g () => (y) {{ y = Concat<axis = 0>(w{', w' * 270_000}) }}")
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [1], [0]))
    model.graph.node[0].output[0] = "t"
    model.graph.node.append(helper.make_node("Cast", ["t"], ["y"], to=TensorProto.FLOAT))
    return model.SerializeToString()


HOSTILE = {
    "reads of 4-bit weights": many_four_bit_reads,
    "corrupt": lambda: Padded(b"", 1 << 40),
    "bytes, but the limit": lambda: Padded(b"", 1 << 60),
    "bytes beside its weights": lambda: Padded(
        delimited(8, delimited(1, b"", GIB), GIB + 6), 2 * GIB
    ),
    "262144 nodes": lambda: delimited(7, delimited(1, b"") * 300_000),
    "too many fields": lambda: delimited(7, delimited(5, b"") * 3_000_000),
    "inside each other": lambda: nested(500),
    "nodes, with those of its functions": lambda: doubling(60),
    "of names and attributes": lambda: doubling(60, f'y = Einsum<equation = "{"i" * MIB}">(x)'),
    "--device-memory": lambda: sparse(1 << 44),
}


@pytest.mark.parametrize("words", HOSTILE)
def test_a_hostile_file_is_refused_in_bounded_memory(start_server, open_wire, words):
    server = start_server()
    load = Load(open_wire(server), {"": HOSTILE[words]()})
    with fails("INVALID_ARGUMENT" if words == "corrupt" else "RESOURCE_EXHAUSTED", words):
        load.run()
    assert load.bytes_asked() < 8 * MIB
    assert memory_bytes(server.process, "VmHWM") < 768 * MIB or is_sanitized(server.process)


def test_names_need_not_be_utf_8(wire):
    text = "g (float[AAAA] x) => (y) { BBBB = Neg(x) y = Neg(BBBB) }"
    data = parse(text).SerializeToString().replace(b"AAAA", b"\xff" * 4).replace(b"BB", b"\xc3(")
    graphs = Graphs(wire)
    info = Load(wire, {"": data}).run()
    assert graphs.load(graphs.save(info.hash)).hash == info.hash
    assert onnx.ModelProto.FromString(data).graph.input[0].name == info.inputs[0].name


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda question: [{"data": bytes(question.ranges[0].size + 1)}], "1 more bytes came"),
        (lambda _: [{"files": [{"size": 1}]}], "the answer has files"),
    ],
)
def test_an_answer_that_does_not_suit_its_question_is_refused(wire, answer, words):
    load = load_of(wire, layers(1))
    load.answer = answer
    with fails("INVALID_ARGUMENT", words):
        load.run()


def test_a_client_that_stalls_loses_its_room(start_graphs):
    graphs = start_graphs("--stall-timeout", "1s", "--device-memory", "3MiB")
    model = lookup(w=np.zeros(MIB // 2, np.float32))
    load = load_of(graphs.wire, model)
    load.answer = lambda question: [] if question.weight_bytes else Load.answer(load, question)
    with fails("CANCELLED"):
        load.run()
    assert load_of(graphs.wire, model).run().weight_bytes == 2 * MIB
