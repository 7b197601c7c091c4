"""Whole networks: against ONNX Runtime, against their own nodes one by one, and their kernels."""

import re

import numpy as np
import onnx
import pytest

import opkiln
from tests.e2e.support.asserts import assert_same
from tests.e2e.support.networks import Network, classifier, run_unfused, transformer_block
from tests.e2e.support.onnx_models import assert_close, normal, onnx_runtime
from tests.e2e.support.random_networks import random_network


def seeds(count):
    """`./dev test-long` goes on to twenty times as many."""
    more = [pytest.param(seed, marks=pytest.mark.long) for seed in range(count, 20 * count)]
    return pytest.mark.parametrize("seed", [*range(count), *more])


def sentences(batch, length):
    """Each is padded more than the one before."""
    mask = np.arange(length) < np.maximum(1, length - 3 * np.arange(batch))[:, None]
    return {"x": normal(batch, length, 48), "mask": mask.astype(np.int64)}


def kernels(model, feeds):
    """The nodes of each kernel of a call."""
    return [list(each.nodes) for each in model.call(feeds, time_kernels=True).stats.kernels]


def assert_matches_onnx_runtime_and_its_nodes(kiln, network, *calls):
    reference = onnx_runtime(network)
    with kiln.load_onnx(network) as model:
        for feeds in calls:
            outputs = model.run(feeds)
            assert_close(outputs, reference(feeds))
            assert_close(outputs, run_unfused(kiln, network, feeds))
            for again, first in zip(model.run(feeds), outputs, strict=True):
                assert_same(again, first)


def test_a_conv_pool_conv_network_matches_onnx_runtime_and_its_nodes(isa_kiln):
    shapes = (1, 3, 32, 32), (3, 3, 17, 23), (2, 3, 1, 1)
    calls = ({"x": normal(*shape)} for shape in shapes)
    assert_matches_onnx_runtime_and_its_nodes(isa_kiln, classifier(), *calls)


def test_a_transformer_block_matches_onnx_runtime_and_its_nodes(isa_kiln):
    calls = (sentences(*sizes) for sizes in [(1, 1), (1, 16), (3, 7), (2, 65)])
    assert_matches_onnx_runtime_and_its_nodes(isa_kiln, transformer_block(), *calls)


def test_both_networks_run_on_the_simulator(kiln):
    calls = (classifier(), {"x": normal(1, 3, 8, 9)}), (transformer_block(), sentences(2, 5))
    for network, feeds in calls:
        with kiln.load_onnx(network) as model:
            result = model.call(feeds, engine="sim")
        assert_close(result.outputs, onnx_runtime(network)(feeds))
        assert result.stats.profile.busy_cycles["CUBE"] > 0


@seeds(60)
def test_a_random_network_matches_onnx_runtime_and_its_nodes(kiln, seed):
    network, feeds = random_network(seed, contractions=True)
    assert_matches_onnx_runtime_and_its_nodes(kiln, network, feeds)


@seeds(20)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_without_contractions_fusion_changes_no_bit(kiln, seed, dtype):
    network, feeds = random_network(seed, contractions=False, dtype=dtype)
    with kiln.load_onnx(network) as model:
        for got, want in zip(model.run(feeds), run_unfused(kiln, network, feeds), strict=True):
            assert_same(got, want)


def conv_chain(rank):
    net = Network()
    x = net.input("x", *[None] * (rank + 2))
    for _ in range(3):
        filters = net.filters(32, 32, *[3] * rank)
        x = net.Relu(net.Add(net.Conv(x, filters, net.normal(32), pads=[1] * 2 * rank), x))
        x = net.MaxPool(x, kernel_shape=[2] * rank)
    return net.model(x)


@pytest.mark.parametrize(
    ("plain", "blocked"), [("ND", "NC1HWC0"), ("NHWC", "NC1HWC0"), ("NDHWC", "NDC1HWC0")]
)
def test_a_chain_of_convolutions_stays_blocked_between_two_conversions(kiln, plain, blocked):
    rank = 3 if plain == "NDHWC" else 2
    x = normal(2, 32, *[6] * rank)
    moved = x if plain == "ND" else opkiln.Tensor(np.moveaxis(x, 1, -1), plain)
    with kiln.load_onnx(conv_chain(rank)) as model:
        (y,), (want,) = model.run([moved]), model.run([x])
        text = model.explain([moved]).partition("== Convert ==")[2].partition("==")[0]
    assert_same(y if plain == "ND" else np.moveaxis(y.data, -1, 1), want)
    inserted = re.findall(r'TransData\((?:in0|n[\d.]+)\).* dst_format="(\w+)".*\(inserted\)', text)
    assert inserted == [blocked, plain]


def test_a_bias_a_residual_and_an_activation_join_their_convolution(kiln):
    with kiln.load_onnx(conv_chain(2)) as model:
        found = kernels(model, [normal(1, 32, 8, 8)])
    for first in 0, 4, 8:
        names = {f'{op} "{op}{first + i}"' for i, op in enumerate(["Conv", "Add", "Relu"])}
        assert any(names <= set(nodes) for nodes in found), found


def test_shape_arithmetic_launches_no_kernel(kiln):
    net = Network()
    x = net.input("x", "batch", "length", 6)
    rows = net.ReduceProd(net.Slice(net.Shape(x), [0], [2]))
    width = net.Div(net.Unsqueeze(net.Size(x), [0]), rows)
    shape = net.Concat(net.Mul(rows, [2]), net.Div(width, [2]), axis=0)
    with kiln.load_onnx(net.model(net.Neg(net.Reshape(x, shape)))) as model:
        for sizes in (1, 5, 6), (4, 3, 6):
            assert_same(model.run([normal(*sizes)])[0], -normal(*sizes).reshape(-1, 3))
            assert len(kernels(model, [normal(*sizes)])) == 1


def test_an_input_that_reaches_a_shape_through_nodes_is_read_in_each_call(kiln):
    net = Network()
    x, count = net.input("x", 4, 12), net.input("count", 1, dtype="int32")
    size = net.Add(net.Cast(count, to=onnx.TensorProto.INT64), [1])
    folded = net.Reshape(x, net.Concat(size, [-1], axis=0))
    network = net.model(folded, *net.TopK(x, size, outputs=2), net.Mul(count, count))
    reference = onnx_runtime(network)
    with kiln.load_onnx(network) as model:
        for value in 0, 1, 2, 1, 11, 0:
            feeds = {"x": normal(4, 12, seed=value), "count": np.int32([value])}
            assert_close(model.run(feeds), reference(feeds), 0)


def test_intermediates_share_memory_once_they_are_dead(kiln):
    def memory(layers):
        net = Network()
        x = net.input("x", 4096, 16)
        for _ in range(layers):
            x = net.Tanh(net.MatMul(x, net.filters(16, 16)))
        with kiln.load_onnx(net.model(x)) as model:
            return model.compile(["float32[4096,16]"]).memory_bytes

    one_tensor = 4096 * 16 * 4
    assert memory(40) < memory(4) + one_tensor < 6 * one_tensor


@pytest.mark.parametrize("case", ["ND first", "NHWC first", "converted"])
def test_an_operand_is_taken_as_it_lies_though_it_has_blocks_of_the_same_shape(kiln, case):
    x, w = normal(1, 16, 16, 16), np.eye(16, dtype=np.float32)[..., None, None]
    graph = opkiln.GraphBuilder()
    w = graph.weight("w", w)
    first, last = (graph.node("Conv", graph.input(name), w) for name in "ab")
    operands, want = {
        "ND first": ((first, last), x - x),
        "NHWC first": ((last, first), x - x),
        "converted": (
            (last, graph.node("TransData", last, dst_format="ND")),
            x - x.transpose(0, 3, 1, 2),
        ),
    }[case]
    graph.output(graph.node("Sub", *operands))
    with kiln.load_graph(graph) as model:
        assert_same(np.asarray(model.run([x, opkiln.Tensor(x, format="NHWC")])[0]), want)
