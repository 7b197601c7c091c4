"""Weights of 4 bits give ONNX Runtime's results, and stay 4 bits in memory."""

import math

import numpy as np
import pytest
from onnx import helper, numpy_helper

import opkiln
from tests.e2e.support.draws import codes, floats, scales
from tests.e2e.support.onnx_models import assert_close, onnx_runtime
from tests.e2e.support.peer_calls.low_bits import GGUF_FORMATS, dequantise_packed, nibbles, packed

MIB = 1 << 20


class Twins:
    """A graph of one input, both as ONNX has it and as an import makes it."""

    def __init__(self):
        self.graph = opkiln.GraphBuilder()
        self.nodes, self.weights = [], []

    def weight(self, name, array):
        self.weights.append(numpy_helper.from_array(array, name))
        if not array.dtype.name.endswith("int4"):
            return self.graph.weight(name, array)
        attributes = {"shape": list(array.shape), "signed": int(array.dtype.name == "int4")}
        source = self.graph.weight(f"{name} packed", packed(array))
        return self.graph.node("Unpack4Bit", source, name=name, **attributes)

    def node(self, op, *inputs, imported=None, **attributes):
        name = f"n{len(self.nodes)}"
        domain, _, kind = op.rpartition(".")
        self.nodes.append(helper.make_node(kind, inputs, [name], domain=domain, **attributes))
        return self.graph.node(op, *inputs, name=name, **attributes, **imported or {})

    def load(self, kiln, *declaration):
        self.graph.input("x", *declaration)
        self.graph.output(self.nodes[-1].output[0])
        return kiln.load_graph(self.graph)

    def expected(self, x):
        return onnx_runtime(self.in_onnx(x))({"x": x})

    def in_onnx(self, x):
        dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
        declared = helper.make_tensor_value_info("x", dtype, x.shape)
        result = helper.make_empty_tensor_value_info(self.nodes[-1].output[0])
        graph = helper.make_graph(self.nodes, "twin", [declared], [result], self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _blocks(rng, twins, shape, axis, signed):
    """The weights, their scales, and for unsigned ones their zero points. Blocks are of 32."""
    each = [math.ceil(n / 32) if i == axis else n for i, n in enumerate(shape)]
    arrays = {"w": nibbles(rng, signed, *shape), "s": scales(rng, *each)}
    if not signed:
        arrays["z"] = nibbles(rng, signed, *each)
    return [twins.weight(name, array) for name, array in arrays.items()]


def dequantised_product(rng, shape, axis=0, signed=0):
    twins = Twins()
    inputs = _blocks(rng, twins, shape, axis, signed)
    twins.node("MatMul", "x", twins.node("DequantizeLinear", *inputs, axis=axis, block_size=32))
    return twins


def n_bit_product(rng, shape):
    twins, (terms, columns) = Twins(), shape
    w = twins.weight("w", codes(rng, np.uint8, columns, terms // 32, 16))
    s = twins.weight("s", scales(rng, columns, terms // 32))
    twins.node("com.microsoft.MatMulNBits", "x", w, s, K=terms, N=columns, block_size=32)
    return twins


def lookup(rng, shape, axes=(0, 1), signed=0, inputs=3):
    twins = Twins()
    w, *rest = _blocks(rng, twins, shape, axes[1], signed)[:inputs]
    attributes = {"gather_axis": axes[0], "quantize_axis": axes[1], "block_size": 32}
    op = "com.microsoft.GatherBlockQuantized"
    twins.node(op, w, "x", *rest, imported={"unpacked": 1}, **attributes)
    return twins


@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize(
    ("shape", "axis"), [((96, 70), 0), ((32, 2), 0), ((96, 71), 0), ((75, 70), 0), ((65, 99), 1)]
)
def test_a_product_with_dequantised_weights_matches_onnx_runtime(kiln, shape, axis, signed):
    rng = np.random.default_rng(shape)
    twins = dequantised_product(rng, shape, axis, signed)
    with twins.load(kiln) as model:
        for rows in [], [1], [2, 2], [3, 7], [0]:
            x = floats(rng, *rows, shape[0])
            assert_close(model.run([x]), twins.expected(x))


@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize("shape", [(256, 1280), (128, 2047), (1024, 250)])
def test_4_bit_weights_that_loading_packs_keep_their_values(kiln, tmp_path, shape, signed):
    rng = np.random.default_rng(shape)
    twins = dequantised_product(rng, shape, signed=signed)
    with twins.load(kiln) as model:
        for rows, engine in (1, "jit"), (30, "jit"), (2, "sim"):
            x = floats(rng, rows, shape[0])
            assert_close(model.run([x], engine=engine), twins.expected(x))
        model.save(tmp_path / "saved.kiln")
    assert twins.weights[0].raw_data in (tmp_path / "saved.kiln").read_bytes()


@pytest.mark.parametrize(("signed", "inputs"), [(1, 2), (0, 2), (0, 3)])
@pytest.mark.parametrize("axes", [(0, 2), (0, 0), (1, 0), (2, 1)])
def test_a_lookup_of_4_bit_data_matches_onnx_runtime(kiln, axes, signed, inputs):
    twins = lookup(np.random.default_rng(axes), (35, 5, 67), axes, signed, inputs)
    indices = np.int64([[4, 0, -1], [-5, 2, 2]])
    with twins.load(kiln) as model:
        assert_close(model.run([indices]), twins.expected(indices))


@pytest.mark.parametrize(
    "make",
    [n_bit_product, dequantised_product, lambda rng, shape: dequantised_product(rng, shape, 1)],
    ids=["MatMulNBits", "blocks of rows", "blocks of columns"],
)
def test_calls_leave_no_wider_copy_of_the_weights(start_server, connect, make):
    kiln, rng = connect(start_server()), np.random.default_rng(0)
    twins = make(rng, (1024, 2048))
    model = twins.load(kiln)
    for rows in 1, 40, 1, 40:
        x = floats(rng, rows, 1024)
        assert_close(model.run([x]), twins.expected(x))
    copies = (
        sum(device.resident_bytes for device in kiln.status().devices) - model.info.weight_bytes
    )
    # Only zero points are widened, to a byte for each block.
    assert copies == (MIB // 16 if make is dequantised_product else 0)


@pytest.mark.parametrize("make", [n_bit_product, dequantised_product, lookup])
def test_a_step_of_decoding_needs_no_room_for_the_unpacked_weights(start_server, connect, make):
    """They take 2.5 MiB as they are, and would take 4 more even as bytes."""
    kiln, rng = connect(start_server("--device-memory", "5MiB")), np.random.default_rng(0)
    twins = make(rng, (2048, 2048))
    x = np.int64([7, 2047]) if make is lookup else floats(rng, 1, 2048)
    assert_close(kiln.load_onnx(twins.in_onnx(x)).run([x]), twins.expected(x))


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_each_gguf_format_gives_the_values_of_onnxs_reference(kiln, name):
    call = dequantise_packed(np.random.default_rng(1), name)
    call.assert_matches("DequantizePacked", call.run(kiln, "DequantizePacked"))
