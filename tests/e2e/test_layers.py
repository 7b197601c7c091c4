"""Losses, stateful layers, running results and caches at their edges.

test_peer_calls.py has their usual calls.
"""

import numpy as np
import pytest

from tests.e2e.support.asserts import assert_between, assert_same, fails
from tests.e2e.support.dtypes import FLOATS, cast
from tests.e2e.support.onnx_models import normal

SCORES, LABELS = normal(2, 3), np.int64([0, 2])
HEADS = {"q_num_heads": 2, "kv_num_heads": 2}
LINEAR = HEADS | {"update_rule": "linear"}


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_an_ignored_label_adds_nothing_even_where_its_scores_are_nan(kiln, op):
    scores = np.vstack([SCORES, zeros(1, 3) + np.nan])
    with_ignored = kiln.run(op, scores, np.int64([0, 2, -100]), ignore_index=-100)
    assert_same(with_ignored, kiln.run(op, SCORES, LABELS))
    assert np.isnan(kiln.run(op, SCORES, np.int64([1, 1]), ignore_index=1))
    assert kiln.run(op, SCORES[:0], LABELS[:0], reduction="sum") == 0


def test_cross_entropy_keeps_the_digits_of_a_sure_answer_and_of_huge_scores(kiln):
    scores = np.float32([[0, -20], [1e30, 0], [-np.inf, 0]])
    y = kiln.run("SoftmaxCrossEntropyLoss", scores, np.int64([0, 1, 1]), reduction="none")
    np.testing.assert_allclose(y, [np.exp(-20), 1e30, 0], 1e-6)


def test_a_causal_convolution_in_chunks_is_the_whole_one(kiln):
    x, w, state, chunks = normal(2, 3, 40), normal(3, 1, 4), None, []
    for chunk in np.split(x, [1, 1, 3, 30], axis=2):
        y, state = kiln.run("CausalConvWithState", chunk, w, None, state, dilation=2)
        chunks.append(y)
    whole, last = kiln.run("CausalConvWithState", x, w, dilation=2)
    np.testing.assert_allclose(np.concatenate(chunks, 2), whole, atol=1e-6)
    assert_same(state, last)


def test_linear_attention_in_chunks_is_the_whole_one(kiln):
    tokens = [normal(2, 300, 8, seed=seed, scale=0.3) for seed in range(3)]
    gates = [-np.abs(normal(2, 300, 2)), np.abs(normal(2, 300, 1))]
    state, chunks = None, []
    for span in (slice(0, 1), slice(1, 1), slice(1, 300)):
        q, k, v, decay, beta = (x[:, span] for x in tokens + gates)
        y, state = kiln.run("LinearAttention", q, k, v, state, decay, beta, **HEADS)
        chunks.append(y)
    whole, last = kiln.run("LinearAttention", *tokens, None, *gates, **HEADS)
    assert_same(np.concatenate(chunks, 1), whole)
    assert_same(state, last)


def test_the_tokens_after_the_first_of_linear_attention_share_one_plan(start_server, connect):
    kiln = connect(start_server())
    kiln.run("LinearAttention", *[normal(1, 500, 4)] * 3, **LINEAR)
    assert sum(".step" in plan.key for plan in kiln.status(plans=True).plans) == 2


def test_linear_attention_does_not_loop_over_the_tokens_of_no_batch(kiln):
    x = zeros(0, 2**40, 4)
    outputs = kiln.call("LinearAttention", x, x, x, outputs=3, timeout=10, **LINEAR).outputs
    assert [y.shape for y in outputs] == [x.shape, (0, 2, 2, 2), (0, 2**40, 2, 2, 2)]


def test_a_group_that_no_row_picks_is_not_read(kiln):
    x, weights = normal(5, 4), normal(3, 4, 2)
    weights[1] = np.nan
    groups = np.int64([[0, 2], [2, 2], [0, 0], [2, 0], [0, 2]])
    with kiln.upload(weights) as resident:
        y = kiln.run("GroupedMatMul", x, resident, groups)
    np.testing.assert_allclose(y, np.einsum("mk,mskn->msn", x, weights[groups]), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_running_product_overflows_or_vanishes_only_where_the_exact_one_does(isa_kiln, dtype):
    big = 2.0 ** (np.finfo(dtype).maxexp - 2)
    rows = [
        ([1 / big, 1, big, big, 4, 1 / big], [1 / big, 1 / big, 1, big, np.inf, 4]),
        ([0, 1, big, big, -1, np.inf], [0, 0, 0, 0, -0.0, np.nan]),
        ([1 / big, 1 / big, big, big, 3, -np.inf], [1 / big, 0, 1 / big, 1, 3, -np.inf]),
        ([1, 2, 3, 4, 5, np.nan], [1, 2, 6, 24, 120, np.nan]),
    ]
    x, products = np.array(rows, dtype).swapaxes(0, 1)
    assert_same(isa_kiln.run("CumProd", x, axis=1), products)


def test_long_running_results_do_not_drift(kiln):
    x = normal(1_000_003, scale=1e-3)
    exact = np.cumprod((1 + x).astype(float))
    np.testing.assert_allclose(kiln.run("CumProd", 1 + x, axis=0), exact, 1e-7)
    exact = np.logaddexp.accumulate(x.astype(float))
    np.testing.assert_allclose(kiln.run("LogCumSumExp", x), exact, 1e-6, 1e-6)


def test_log_cum_sum_exp_follows_its_rules_for_infinities(isa_kiln):
    x = np.float32([-np.inf, -np.inf, -1e30, 5, np.inf, -np.inf, np.inf, np.nan, 1])
    expected = np.float32([-np.inf, -np.inf, -1e30, 5, np.inf, np.inf, np.inf, np.nan, np.nan])
    assert_same(isa_kiln.run("LogCumSumExp", x), expected)


@np.errstate(all="ignore")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("op", "function"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_expm1_and_log1p_keep_their_digits_over_all_floats(isa_kiln, op, function, dtype):
    """Each 16-bit float is within 1 ULP, and a stride through the wider ones within 4."""
    bits = 8 * np.dtype(dtype).itemsize
    patterns = np.arange(2**16, dtype=f"uint{bits}") * ((2**bits - 1) // (2**16 - 1))
    x = np.append(patterns.view(dtype), cast([0.0, -0.0, -1, np.inf, -np.inf], dtype))
    exact = cast(function(x.astype(float).astype(np.longdouble)), dtype)
    low, high, is_exact = exact, exact, (exact == 0) | ~np.isfinite(exact)
    for _ in range(1 if bits == 16 else 4):
        low = np.where(is_exact, exact, np.nextafter(low, cast(-np.inf, dtype)))
        high = np.where(is_exact, exact, np.nextafter(high, cast(np.inf, dtype)))
    assert_between(isa_kiln.run(op, x), low, high)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_bit_cast_keeps_the_payload_of_every_nan(isa_kiln, dtype):
    bits = np.arange(2**16, dtype=np.uint16)
    assert_same(isa_kiln.run("BitCast", bits, to=dtype).view(np.uint16), bits)
    assert_same(isa_kiln.run("BitCast", bits.view(dtype), to="uint16"), bits)


def test_a_circular_cache_takes_any_write_index(kiln):
    starts = np.int64([2**63 - 1, -(2**63), -1])
    update = np.float32([[1, 2]] * 3)
    y = kiln.run("TensorScatter", zeros(3, 3), update, starts, axis=1, mode="circular")
    assert_same(y, np.float32([np.roll([1, 2, 0], int(start) % 3) for start in starts]))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "shape"),
    [
        ("GroupedMatMul", [zeros(0, 3), zeros(2, 3, 4), zeros(0, 2, dtype=int)], {}, (0, 2, 4)),
        ("GroupedMatMul", [zeros(2, 0), zeros(2, 0, 4), zeros(2, 1, dtype=int)], {}, (2, 1, 4)),
        ("GroupedMatMul", [zeros(2, 3), zeros(2, 3, 0), zeros(2, 1, dtype=int)], {}, (2, 1, 0)),
        ("CumProd", [zeros(0, 3)], {"axis": 1}, (0, 3)),
        ("LogCumSumExp", [zeros(0, 3)], {"axis": 1}, (0, 3)),
        ("EyeLike", [zeros(0, 3)], {}, (0, 3)),
        ("EyeLike", [zeros(2, 3)], {"k": -(2**63)}, (2, 3)),
        ("CenterCropPad", [zeros(0, 3)], {"shape": [2, 2]}, (2, 2)),
        ("CenterCropPad", [SCORES], {"shape": [0, 5]}, (0, 5)),
        ("TensorScatter", [zeros(2, 3, 1), zeros(2, 0, 1), LABELS], {}, (2, 3, 1)),
        ("ReverseSequence", [zeros(0, 2), zeros(2, dtype=int)], {}, (0, 2)),
    ],
)
def test_a_call_with_nothing_to_do_gives_zeros(kiln, op, inputs, attributes, shape):
    assert_same(kiln.run(op, *inputs, **attributes), zeros(*shape))


X, EXPERTS, CACHE = zeros(2, 3, 4), zeros(2, 3, 4), [zeros(2, 3, 1), zeros(2, 2, 1)]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("NegativeLogLikelihoodLoss", [SCORES, LABELS + 1], {}, "index 3 is out of range"),
        ("NegativeLogLikelihoodLoss", [SCORES, LABELS[:1]], {}, "target is int64[1]"),
        ("NegativeLogLikelihoodLoss", [SCORES[0], LABELS], {}, "an axis of classes"),
        ("SoftmaxCrossEntropyLoss", [SCORES, LABELS - 100], {}, "out of range"),
        ("SoftmaxCrossEntropyLoss", [SCORES, LABELS, zeros(2)], {}, "weights is float32[2]"),
        ("SoftmaxCrossEntropyLoss", [zeros(2, 0), LABELS], {}, "size 0"),
        ("CausalConvWithState", [X, zeros(3, 1, 0)], {}, "K at least 1"),
        ("CausalConvWithState", [X, zeros(3, 1, 2), None, X], {}, "the shape [2,3,1]"),
        ("CausalConvWithState", [X, zeros(3, 1, 2)], {"dilation": 0}, "dilation is 0"),
        ("CausalConvWithState", [X, zeros(3, 1, 3)], {"dilation": 2**62}, "2^48"),
        ("GroupedMatMul", [SCORES, EXPERTS, LABELS[:, None]], {}, "holds 2, but there are 2"),
        ("GroupedMatMul", [SCORES, EXPERTS, -LABELS[:, None]], {}, "holds -2"),
        ("GroupedMatMul", [SCORES, EXPERTS, LABELS], {}, "3 axes and 2"),
        ("GroupedMatMul", [SCORES, EXPERTS, LABELS[:, None]], {"transB": 1}, "the shape [2,4]"),
        ("LinearAttention", [X, X, X], HEADS, "gated_delta needs decay"),
        ("LinearAttention", [X, X, X, None, None, X], LINEAR, "linear takes no beta"),
        ("LinearAttention", [X, X[:, :2], X], LINEAR, "key is float32[2,2,4]"),
        ("LinearAttention", [X, X, X, X], LINEAR, "the shape [2,2,2,2]"),
        ("LinearAttention", [X[0], X, X], LINEAR, "query is float32[3,4]"),
        ("LinearAttention", [X, X, X], LINEAR | {"kv_num_heads": 0}, "0 key"),
        ("LinearAttention", [X, X, X], LINEAR | {"v_num_heads": -2}, "-2 value"),
        ("TensorScatter", [*CACHE, LABELS], {}, "index 3 is out of range"),
        ("TensorScatter", [*CACHE, np.int64([0, -1])], {}, "out of range"),
        ("TensorScatter", [*CACHE, np.int64([0, 2**63 - 1])], {}, "out of range"),
        ("TensorScatter", CACHE[::-1], {}, "update is float32[2,3,1]"),
        ("TensorScatter", CACHE, {"axis": 0}, "the batch"),
        ("ReverseSequence", [SCORES, np.int64([0, 3, 1])], {}, "index 3 is out of range"),
        ("ReverseSequence", [SCORES, np.int64([0, -1, 1])], {}, "out of range"),
        ("ReverseSequence", [SCORES, LABELS], {}, "the shape [3]"),
        ("ReverseSequence", [SCORES, LABELS], {"batch_axis": 0}, "one must be 0 and the other 1"),
        ("CenterCropPad", [SCORES], {"shape": [2]}, "each of 2 axes"),
        ("CenterCropPad", [SCORES], {"shape": [2, -1]}, "negative"),
        ("EyeLike", [X], {}, "a matrix"),
        ("BitCast", [X], {"to": "int64"}, "the size of int64"),
        ("LogCumSumExp", [zeros()], {}, "a scalar"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(kiln, op, inputs, attributes, words):
    with fails("INVALID_ARGUMENT", op, words):
        kiln.run(op, *inputs, **attributes)
