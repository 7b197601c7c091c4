"""ONNX Runtime's operators and the quantised ones: what random calls do not reach."""

import numpy as np
import pytest

from tests.e2e.support.asserts import fails
from tests.e2e.support.onnx_cases import CASES
from tests.e2e.support.onnx_models import assert_close, normal
from tests.e2e.support.peer_calls import GENERATORS
from tests.e2e.support.peers import Call, onnx_runtime

DEFAULT_DOMAIN = {
    "DequantizePacked",
    "GeGLU",
    "LRN",
    "Pack",
    "QLinearConv",
    "QLinearMatMul",
    "Unpack",
}
NODE_CASES = [c for c in CASES if len(c.graph.node) == 1 and c.operators <= DEFAULT_DOMAIN]
MHA = "com.microsoft.MultiHeadAttention"
GQA = "com.microsoft.GroupQueryAttention"


@pytest.mark.parametrize("case", NODE_CASES, ids=lambda case: case.name)
def test_onnxs_own_case_passes_as_a_single_operator(kiln, case):
    case.assert_matches(case.call_its_node(lambda *a, **options: kiln.call(*a, **options).outputs))


def decoding_step(last_position=3, **attributes):
    """One token after a cache of three."""
    cache = [normal(1, 1, 3, 16, seed=seed) for seed in range(2)]
    lengths = [np.int32([last_position]), np.array(4, np.int32)]
    inputs = [normal(1, 1, 64), None, None, *cache, *lengths]
    return Call(inputs, {"num_heads": 2, "kv_num_heads": 1, **attributes}, outputs=3)


@pytest.mark.parametrize("last_position", [-1, 4, 2**31 - 1])
def test_a_length_outside_the_cache_fails_the_call(kiln, last_position):
    with fails("INVALID_ARGUMENT", "out of range"):
        decoding_step(last_position).run(kiln, GQA)


def test_a_first_prompt_counts_on_from_its_first_position(kiln):
    cache, angles = np.zeros((2, 1, 0, 16), np.float32), normal(9, 8)
    lengths = [np.int32([2, 2]), np.array(3, np.int32)]
    rotary = [np.cos(angles), np.sin(angles), np.int64([[4, 0, 2], [1, 1, 3]])]
    inputs = [normal(2, 3, 64), None, None, cache, cache, *lengths, *rotary]
    call = Call(inputs, {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1}, outputs=3)
    call.assert_matches(GQA, call.run(kiln, GQA))


def test_normalised_heads_are_those_of_a_normalisation_before_the_attention(kiln):
    call, weights = decoding_step(), normal(2, 16)
    heads = call.inputs[0].reshape(4, 16)
    unit = heads / np.sqrt(np.mean(heads**2, -1, keepdims=True) + np.float32(1e-6))
    normalised = np.concatenate([unit[:3] * weights[[0, 0, 1]], heads[3:]]).reshape(1, 1, 64)
    with_weights = Call([*call.inputs, *[None] * 7, *weights], call.attributes, outputs=3)
    call.inputs[0] = normalised
    call.assert_matches(GQA, with_weights.run(kiln, GQA))


@pytest.mark.parametrize(
    ("op", "attributes", "named"),
    [
        (GQA, {"sliding_window_cache": 1}, "sliding_window_cache"),
        (GQA, {"k_quant_type": "PER_TENSOR"}, "quantised KV cache"),
        (GQA, {"qk_output": 1}, "output_qk"),
        ("com.microsoft.Attention", {"past_present_share_buffer": 1}, "share_buffer"),
        ("com.microsoft.RotaryEmbedding", {"is_packed_batching": 1}, "is_packed_batching"),
        ("com.microsoft.MatMulNBits", {"bits": 3}, "bits = 3"),
        ("com.microsoft.MatMulNBits", {"weight_prepacked": 1}, "weight_prepacked"),
        ("DequantizePacked", {"format": "gguf:iq2_xs"}, "iq2_xs"),
    ],
)
def test_a_form_that_is_not_supported_is_refused_by_name(kiln, op, attributes, named):
    call = GENERATORS[op](np.random.default_rng(0))
    call.attributes |= attributes
    with fails("UNIMPLEMENTED", named):
        call.run(kiln, op)


@pytest.mark.parametrize(
    "name",
    ["Attention", "EmbedLayerNormalization", "FusedConv", "GroupQueryAttention", "MatMulNBits",
     "MultiHeadAttention", "SkipLayerNormalization"],
)  # fmt: skip
@pytest.mark.parametrize("seed", range(2))
def test_float16_is_near_the_float32_result_for_the_same_values(kiln, name, seed):
    op = f"com.microsoft.{name}"
    call = GENERATORS[op](np.random.default_rng(seed))

    def with_floats(dtype):
        inputs = [x if x is None or x.dtype.kind != "f" else x.astype(dtype) for x in call.inputs]
        call.inputs = inputs
        return call

    got = with_floats(np.float16).run(kiln, op)[0]
    want = with_floats(np.float32).peer(op, call)[0]
    assert_close([got], [np.float16(want)], 2**-8)


@pytest.mark.parametrize(("old", "turned"), [(0, 0), (5, 0), (300, 8)])
def test_rotary_attention_is_attention_after_a_rotary_embedding(kiln, old, turned):
    """ONNX Runtime has do_rotary only on GPUs, and advises this form instead."""
    x, weights, bias = normal(2, 3, 10), normal(10, 96, scale=0.3), normal(96, scale=0.3)
    past = normal(2, 2, 2, old, 16)
    attributes = {"num_heads": 2, "unidirectional": 1}
    pairs = (turned or 16) // 2
    angles = np.arange(old + 3)[:, None] * 10_000 ** (-np.arange(pairs) / pairs)
    rotary = [np.int64([old]), np.float32(np.cos(angles)), np.float32(np.sin(angles))]
    sizes = {"num_heads": 2, "rotary_embedding_dim": 2 * pairs}
    *qk, v = (each.copy() for each in np.split(x @ weights + bias, 3, -1))
    q, k = (
        onnx_runtime("com.microsoft.RotaryEmbedding", Call([each, *rotary], sizes))[0]
        for each in qk
    )
    y, *cache = onnx_runtime(MHA, Call([q, k, v, None, None, None, *past], attributes, 3))
    attributes |= {"do_rotary": 1, "rotary_embedding_dim": turned}
    call = Call([x, weights, bias, None, past], attributes, 2)
    assert_close(call.run(kiln, "com.microsoft.Attention"), [y, np.stack(cache)])


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_inputs_give_what_separate_ones_do(kiln, packed):
    """ONNX Runtime takes them only on GPUs."""
    qkv = [normal(2, 5 if i + packed < 3 else 7, 3, 8, seed=i) for i in range(3)]
    flat, bias = [x.reshape(2, -1, 24) for x in qkv], normal(72)
    inputs = [*flat[: 3 - packed], np.stack(qkv[-packed:], 3), *[None] * (packed - 1), bias]
    want = onnx_runtime(MHA, Call([*flat, bias], {"num_heads": 3}))
    assert_close(Call(inputs, {"num_heads": 3}).run(kiln, MHA), want)
    with fails("INVALID_ARGUMENT", "packed", f"[batch,length,4,{packed},head size]"):
        Call(inputs, {"num_heads": 4}).run(kiln, MHA)


def test_a_projection_without_weights_gives_its_bias(kiln):
    inputs = [normal(2, 32), np.zeros((0, 1, 16), np.uint8), normal(0), None, None, normal(3)]
    call = Call(inputs, {"K": 32, "N": 3, "block_size": 32})
    call.assert_matches("com.microsoft.MatMulNBits", call.run(kiln, "com.microsoft.MatMulNBits"))
