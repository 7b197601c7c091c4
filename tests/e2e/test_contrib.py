"""ONNX Runtime's operators and the quantised ones: what random calls do not reach."""

import numpy as np
import pytest

from tests.e2e.support.asserts import fails
from tests.e2e.support.onnx_cases import CASES
from tests.e2e.support.onnx_models import assert_close, normal
from tests.e2e.support.peer_calls import GENERATORS
from tests.e2e.support.peers import Call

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
        ("com.microsoft.Attention", {"do_rotary": 1}, "do_rotary"),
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


def test_a_projection_without_weights_gives_its_bias(kiln):
    inputs = [normal(2, 32), np.zeros((0, 1, 16), np.uint8), normal(0), None, None, normal(3)]
    call = Call(inputs, {"K": 32, "N": 3, "block_size": 32})
    call.assert_matches("com.microsoft.MatMulNBits", call.run(kiln, "com.microsoft.MatMulNBits"))
