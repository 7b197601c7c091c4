"""Methods that a graph may take in place of its operators' definitions, and `exact`."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.e2e.support.asserts import assert_same
from tests.e2e.support.networks import Network, run_unfused
from tests.e2e.support.onnx_models import assert_close, normal, onnx_runtime

# How many times ONNX Runtime's error against float64 a method may have.
ERROR_BUDGET = 4
RNG = np.random.default_rng(0)


def one_layer(op, shape, *weights, **attributes):
    net = Network()
    return net.model(getattr(net, op)(net.input("x", *shape), *weights, **attributes))


def assert_within_budget(got, theirs, answer):
    for norm in 2, np.inf:
        ours, allowed = (np.linalg.norm((y - answer).ravel(), norm) for y in (got, theirs))
        assert ours <= ERROR_BUDGET * allowed


def convolution_in_float64(x, w, pad):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwyx,mcyx->nmhw", windows, w.astype(float), optimize=True)


@pytest.mark.parametrize("inputs", [lambda x: x, lambda x: np.maximum(x, 0), lambda x: x + 30])
@pytest.mark.parametrize(
    ("shape", "filters", "pad"),
    [((1, 64, 56, 56), 64, 1), ((2, 128, 29, 31), 96, 0), ((1, 256, 30, 30), 256, 1)],
)
def test_winograds_error_is_within_the_budget(isa_kiln, shape, filters, pad, inputs):
    x, w = inputs(normal(*shape)), normal(filters, shape[1], 3, 3, scale=0.05)
    onnx_model = one_layer("Conv", shape, w, pads=[pad] * 4)
    with isa_kiln.load_onnx(onnx_model) as model:
        (got,), (exact,) = model.run([x]), model.run([x], exact=True)
    assert_same(exact, isa_kiln.run("Conv", x, w, pads=[pad] * 4))
    assert not np.array_equal(got, exact)
    (theirs,) = onnx_runtime(onnx_model)({"x": x})
    assert_within_budget(got, theirs, convolution_in_float64(x, w, pad))


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 3e38])
@pytest.mark.parametrize("in_weights", [False, True])
def test_a_value_that_winograd_would_spread_gives_the_exact_result(kiln, special, in_weights):
    x, w = normal(1, 64, 56, 56), normal(64, 64, 3, 3, scale=0.05)
    (w if in_weights else x)[0, 5, 2, 1] = special
    with kiln.load_onnx(one_layer("Conv", x.shape, w, pads=[1] * 4)) as model:
        assert_same(model.run([x])[0], kiln.run("Conv", x, w, pads=[1] * 4))


def test_a_convolutions_first_call_does_not_unpack_its_weights(start_server, connect):
    kiln, x, w = connect(start_server()), normal(1, 512, 7, 7), normal(512, 512, 3, 3)
    kiln.load_onnx(one_layer("Conv", x.shape, w, pads=[1] * 4)).run([x])
    assert max(device.peak_bytes for device in kiln.status().devices) < 1.2 * w.nbytes


@pytest.mark.parametrize("seed", range(12))
def test_a_transposed_convolution_matches_onnx_runtime(kiln, seed):
    rng = np.random.default_rng(seed)
    axes, (channels, filters) = 1 + seed % 2, rng.choice([3, 16, 40, 64], 2).tolist()
    strides = rng.integers(1, 9, axes)
    kernel = strides * rng.integers(1, 3, axes) + rng.integers(0, 2, axes)
    pads = rng.integers(0, (kernel + 1) // 2, (2, axes)).ravel()
    x = normal(1 + seed % 3, channels, *rng.integers(2, 20, axes).tolist())
    weights = normal(channels, filters, *kernel.tolist()), normal(filters)
    sizes = {"strides": strides.tolist(), "pads": pads.tolist()}
    onnx_model = one_layer("ConvTranspose", x.shape, *weights, **sizes)
    with kiln.load_onnx(onnx_model) as model:
        assert_close(model.run([x]), onnx_runtime(onnx_model)({"x": x}))
        assert_same(model.run([x], exact=True)[0], kiln.run("ConvTranspose", x, *weights, **sizes))


def masked_attention(length):
    net = Network()
    query, key, value = (net.input(name, 1, 2, length, 64) for name in "qkv")
    scores = net.Mul(net.MatMul(query, net.Transpose(key, perm=[0, 1, 3, 2])), 0.125)
    weights = net.Softmax(net.Add(scores, net.input("mask", length, length)))
    return net.model(net.MatMul(weights, value))


MASKS = {
    "causal": lambda n: np.tri(n, dtype=bool),
    "window": lambda n: np.tri(n, dtype=bool) & ~np.tri(n, k=-40, dtype=bool),
    "padding": lambda n: np.tile(np.arange(n) < n // 3, (n, 1)),
    "scattered": lambda n: RNG.random((n, n)) < 0.02,
}


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -1e4, -5])
@pytest.mark.parametrize("mask", MASKS)
def test_attention_that_skips_masked_keys_gives_what_its_nodes_give(isa_kiln, mask, hidden):
    length = 333
    feeds = {name: normal(1, 2, length, 64, seed=seed) for seed, name in enumerate("qkv")}
    feeds["mask"] = np.float32(np.where(MASKS[mask](length), 0, hidden))
    with isa_kiln.load_onnx(masked_attention(length)) as model:
        assert_close(model.run(feeds), run_unfused(isa_kiln, masked_attention(length), feeds))


@pytest.mark.parametrize("special", [np.inf, np.nan, 1e30])
@pytest.mark.parametrize("name", "kv")
def test_a_special_value_under_an_added_mask_still_shows(kiln, name, special):
    feeds = {each: normal(1, 2, 200, 64, seed=seed) for seed, each in enumerate("qkv")}
    feeds["mask"] = np.float32(np.where(MASKS["causal"](200), 0, -1e4))
    feeds[name][0, 0, -1, 3] = special
    with kiln.load_onnx(masked_attention(200)) as model:
        (got,), (want,) = model.run(feeds), run_unfused(kiln, masked_attention(200), feeds)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def requantised(net, x, scale, zero):
    return net.DequantizeLinear(net.QuantizeLinear(x, scale, zero), scale, zero)


def quantised_layer(op, dtype, per_channel, shape, **attributes):
    """Extreme bytes, so that any sum of two products in 16 bits would saturate."""
    net, filters = Network(), 40
    weights_shape = (filters, shape[1], 3, 3) if op == "Conv" else (shape[-1], filters)
    weights = net.rng.choice(np.int8([-128, 127, 127, 3]), weights_shape)
    scales = np.exp(net.normal(*[filters] * per_channel, scale=0.2)) * np.float32(1e-4)
    axis = {"axis": int(op != "Conv")}
    x = requantised(net, net.input("x", *shape), 0.01, np.array(7, dtype))
    y = getattr(net, op)(x, net.DequantizeLinear(weights, np.asarray(scales), **axis), **attributes)
    return net.model(net.QuantizeLinear(net.Relu(y), 0.01, np.array(3, dtype)))


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    "layer",
    [
        ("Conv", (2, 3, 17, 19), {"strides": [2, 2], "pads": [1, 0, 1, 2]}),
        ("Conv", (1, 48, 9, 9), {"pads": [1] * 4}),
        ("MatMul", (2, 37, 301), {}),
        ("Gemm", (5, 256), {}),
    ],
)
def test_a_qdq_layer_runs_on_bytes(isa_kiln, layer, dtype, per_channel):
    op, shape, attributes = layer
    onnx_model = quantised_layer(op, dtype, per_channel, shape, **attributes)
    feeds = {"x": normal(*shape, scale=3)}
    with isa_kiln.load_onnx(onnx_model) as model:
        assert "int32" in model.explain(feeds).partition("Check")[2]
        (got,), (exact,) = model.run(feeds), model.run(feeds, exact=True)
    assert_same(exact, run_unfused(isa_kiln, onnx_model, feeds)[0])
    # Only a sum that lies at a tie can round the other way.
    apart = np.abs(got.astype(int) - onnx_runtime(onnx_model)(feeds)[0])
    assert len(np.unique(got)) > 10
    assert apart.max() <= 1
    assert apart.mean() < 0.005


@pytest.mark.parametrize("rows", [1, 3, 12, 13, 70])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_packed_weights_give_the_bits_of_their_floats(isa_kiln, bits, rows):
    terms, columns, block = 224, 83, 32
    codes = RNG.integers(0, 2**bits, (columns, terms // block, block), np.uint8)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    packed = (codes.reshape(*codes.shape[:2], -1, len(shifts)) << shifts).sum(-1, np.uint8)
    scales, x = normal(columns, terms // block), normal(rows, terms)
    floats = (np.float32(codes) - 2 ** (bits - 1)) * scales[..., None]
    sizes = {"K": terms, "N": columns, "bits": bits, "block_size": block}
    onnx_model = one_layer("MatMulNBits", x.shape, packed, scales, domain="com.microsoft", **sizes)
    onnx_model.opset_import.add(domain="com.microsoft", version=1)
    with isa_kiln.load_onnx(onnx_model) as model:
        assert_same(model.run([x])[0], isa_kiln.run("MatMul", x, floats.reshape(columns, -1).T))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rows", [1, 12, 13, 24, 25])
def test_a_narrow_factor_gives_the_same_bits_turned_or_not(isa_kiln, dtype, rows):
    x, w = normal(rows, 70).astype(dtype), normal(70, 150).astype(dtype)
    assert_same(isa_kiln.run("Gemm", x, w.T.copy(), transB=1), isa_kiln.run("Gemm", x, w))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_weight_is_held_once_and_saved_as_it_came(start_server, connect, tmp_path, dtype):
    kiln, w = connect(start_server()), normal(1004, 1000, scale=30).astype(dtype)
    net = Network(dtype=dtype)
    product = net.MatMulInteger if dtype == "int8" else net.MatMul
    model = kiln.load_onnx(net.model(product(net.input("x", "rows", 1004), w)))
    identity = np.eye(1004, dtype=dtype)
    for rows in 1, 1004:
        np.testing.assert_array_equal(model.run([identity[:rows]])[0], w[:rows])
    np.testing.assert_array_equal(model.run([identity[:2]], engine="sim")[0], w[:2])
    assert sum(device.resident_bytes for device in kiln.status().devices) < 1.2 * w.nbytes
    model.save(tmp_path / "saved.kiln")
    assert w.tobytes() in (tmp_path / "saved.kiln").read_bytes()
