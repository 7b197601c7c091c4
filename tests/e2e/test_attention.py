"""Attention and RotaryEmbedding."""

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import assert_agrees, assert_same, fails
from tests.e2e.support.dtypes import FLOATS
from tests.e2e.support.samples import sample
from tests.e2e.support.server import Server

# Each differs from two batches of two float32 heads, with four axes and no mask.
_VARIANTS = [
    {},
    {"is_causal": 1},
    {"softcap": 1.5, "scale": 0.5},
    {"mask": "bool"},
    {"mask": "float32", "is_causal": 1},
    {"mask": "float32", "short": 3, "valid": True},
    {"valid": True, "is_causal": 1},
    {"left_window_size": 5, "right_window_size": 2},
    {"left_window_size": 3, "past": 5, "is_causal": 1},
    {"shared": 1},
    {"heads": 4, "mask": "bool", "is_causal": 1},
    {"past": 5, "is_causal": 1, "outputs": 3},
    {"joined": True},
    {"joined": True, "heads": 4, "past": 5, "mask": "bool", "softcap": 2.0},
    {"dtype": "float16", "mask": "float16"},
    {"dtype": "bfloat16", "joined": True, "shared": 1},
    {"dtype": "float64"},
    {"softmax_precision": "float64"},
    {"value_size": 1},
    {"size": 1},
]
each_variant = pytest.mark.parametrize("variant", _VARIANTS, ids=str)


def attention_call(queries, keys, **options):
    heads, shared, past = options.pop("heads", 2), options.pop("shared", 2), options.pop("past", 0)
    dtype, size = options.pop("dtype", "float32"), options.pop("size", 6)
    q = (sample(dtype, (2, heads, queries, size), 1) / 4).astype(dtype)
    k = sample(dtype, (2, shared, keys, size), 2)
    v = sample(dtype, (2, shared, keys, options.pop("value_size", 5)), 3)
    inputs = [q, k[:, :, past:], v[:, :, past:]]
    if options.pop("joined", False):
        inputs = [x.swapaxes(1, 2).reshape(2, x.shape[2], -1) for x in inputs]
        options |= {"q_num_heads": heads, "kv_num_heads": shared}
    mask, shape = options.pop("mask", None), (2, heads, 1, keys - options.pop("short", 0))
    inputs.append(mask and sample(mask, shape))
    if mask:
        inputs[-1][..., 0] = 1
    inputs += [x[:, :, :past] if past else None for x in (k, v)]
    return [*inputs, np.int64([2, keys - 4]) if options.pop("valid", False) else None], options


@each_variant
def test_each_variant(kiln, variant):
    for queries, keys in [(1, 70), (101, 37)]:
        inputs, options = attention_call(queries, keys, **variant)
        assert_agrees(kiln, "Attention", *inputs, **options)


@pytest.fixture(scope="module")
def small_device(binary):
    with (
        Server(binary, "--device-memory", "8MiB") as server,
        opkiln.connect(server.address) as kiln,
    ):
        yield kiln


@each_variant
def test_the_scores_never_exist_whole(small_device, variant):
    inputs, options = attention_call(1200, 1500, **variant)
    y = small_device.call("Attention", *inputs, **options).outputs[0]
    # Causal queries are the last of the valid keys, and otherwise count from the first.
    some = np.s_[..., -9:, :] if variant.get("valid") else np.s_[..., :9, :]
    (part,) = assert_agrees(small_device, "Attention", inputs[0][some], *inputs[1:], **options)[:1]
    assert_same(y[some], part)
    with fails("RESOURCE_EXHAUSTED"):
        small_device.call("Attention", *inputs, **options | {"outputs": 4})


def test_nor_do_they_for_more_keys_than_one_chain_takes(small_device):
    inputs, _ = attention_call(400, 9000)
    y = small_device.run("Attention", *inputs)
    last = assert_agrees(small_device, "Attention", inputs[0][:, :, -3:], *inputs[1:])
    assert_same(y[:, :, -3:], last[0])


def test_grouped_heads_share_their_keys_and_values(small_device):
    inputs, _ = attention_call(1, 2000, heads=64, shared=1, size=32, value_size=32)
    assert_agrees(small_device, "Attention", *inputs)


@pytest.mark.parametrize("mode", range(4))
def test_each_form_of_the_scores_is_an_output(check, mode):
    inputs, options = attention_call(7, 20, heads=4, mask="float32", past=5, is_causal=1)
    check("Attention", *inputs, **options, softcap=2.0, qk_matmul_output_mode=mode, outputs=4)


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0), (1, 1)])
def test_no_queries_or_no_keys(check, queries, keys):
    check("Attention", *attention_call(queries, keys)[0], outputs=4)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_scores_past_the_range_of_exp_or_of_their_dtype_pick_the_best_key(kiln, dtype):
    q, k = np.array([[[[300], [-300]]]], dtype), np.array([[[[299], [300], [1]]]], dtype)
    assert kiln.run("Attention", q, k, k).ravel().tolist() == [300, 1]


@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_a_masked_key_has_no_effect_and_a_query_without_any_gives_zeros(kiln, dtype):
    (q, k, v, *_), _ = attention_call(2, 3)
    k[:, :, 2] = np.nan
    mask = np.array([[1, 1, 0], [0, 0, 0]], bool)
    y = kiln.run("Attention", q, k, v, mask if dtype == "bool" else np.where(mask, 0, -np.inf))
    assert_same(y[:, :, :1], kiln.run("Attention", q[:, :, :1], k[:, :, :2], v[:, :, :2]))
    assert (y[:, :, 1] == 0).all()


def test_a_decoding_step_sees_every_valid_key_of_its_cache(kiln):
    (q, k, v, *_), _ = attention_call(1, 9)
    y = kiln.run("Attention", q, k, v, None, None, None, np.int64([9, 4]), is_causal=1)
    for batch, valid in [(np.s_[:1], 9), (np.s_[1:], 4)]:
        want = kiln.run("Attention", q[batch], k[batch, :, :valid], v[batch, :, :valid])
        assert_same(y[batch], want)


def test_more_keys_than_any_one_chain_takes(kiln):
    inputs, _ = attention_call(2, 2**18 + 5, size=2, value_size=2, heads=1, shared=1)
    assert_agrees(kiln, "Attention", *inputs)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding_of_a_whole_head_and_of_a_part(check, dtype, interleaved):
    x, positions = sample(dtype, (2, 3, 5, 70)), np.int64([[4, 0, 8, 8, -1], [1, 2, 3, 4, 5]])
    cos, sin = sample(dtype, (2, 9, 35), 1)
    check("RotaryEmbedding", x, cos, sin, positions, interleaved=interleaved)
    tables = [table[positions, :4] for table in (cos, sin)]
    options = {"interleaved": interleaved, "num_heads": 3, "rotary_embedding_dim": 8}
    check("RotaryEmbedding", x.reshape(2, 5, -1), *tables, **options)


def test_a_position_past_the_table_is_named(kiln):
    x, table = np.ones((1, 1, 2, 4), np.float32), np.ones((5, 2), np.float32)
    with fails("INVALID_ARGUMENT", "RotaryEmbedding", "index 5"):
        kiln.run("RotaryEmbedding", x, table, table, np.int64([[0, 5]]))


_HEAD = (1, 2, 3, 4)


@pytest.mark.parametrize(
    ("op", "shapes", "options", "words"),
    [
        ("Attention", [(3, 4)] * 3, {}, "3 or 4 axes"),
        ("Attention", [(1, 3, 4)] * 3, {}, "q_num_heads must be given"),
        ("Attention", [(1, 3, 4)] * 3, {"q_num_heads": 3, "kv_num_heads": 1}, "must divide"),
        ("Attention", [(1, 3, 3, 4), _HEAD, _HEAD], {}, "a multiple of K's"),
        ("Attention", [(1, 2, 3, 5), _HEAD, _HEAD], {}, "one head size"),
        ("Attention", [_HEAD, _HEAD, (1, 2, 5, 4)], {}, "sequence length"),
        ("Attention", [*[_HEAD] * 3, (2, 3)], {}, "must broadcast to [1,2,3,3]"),
        ("Attention", [*[_HEAD] * 3, (3, 6), _HEAD], {}, "must come together"),
        ("Attention", [*[_HEAD] * 3, (3, 6), (1, 1, 3, 4), _HEAD], {}, "past_key is"),
        ("Attention", [_HEAD] * 3, {"qk_matmul_output_mode": 4}, "from 0 to 3"),
        ("Attention", [_HEAD] * 3, {"left_window_size": -2}, "left_window_size is -2"),
        ("RotaryEmbedding", [(1, 2, 3, 5), (1, 3, 2), (1, 3, 2)], {}, "even"),
        ("RotaryEmbedding", [_HEAD, (1, 3, 2), (3, 2)], {}, "sin_cache"),
    ],
)
def test_an_error_names_its_cause(kiln, op, shapes, options, words):
    with fails("INVALID_ARGUMENT", op, words):
        kiln.run(op, *(np.ones(shape, np.float32) for shape in shapes), **options)
