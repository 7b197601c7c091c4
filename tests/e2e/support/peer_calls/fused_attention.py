"""ONNX Runtime's forms of attention."""

import numpy as np

from tests.e2e.support.draws import codes, few, flag, floats, given, maybe, one_of, scales, size
from tests.e2e.support.onnx_models import assert_close
from tests.e2e.support.peers import Call


def _padding(rng, batch, queries, keys, has_starts=True):
    """In any of its forms. Each query sees the first key."""
    ends = rng.integers(1, keys + 1, batch, np.int32)
    each = rng.integers(0, 2, (batch, queries, keys), np.int32)
    each[..., 0] = 1
    starts = [np.concatenate([ends, ends // 2])] if has_starts else []
    return one_of(rng, None, ends, each[:, 0].copy(), each, *starts)


def _score_bias(rng, batch, heads, queries, keys):
    return maybe(rng, floats(rng, one_of(rng, 1, batch), one_of(rng, 1, heads), queries, keys))


def _attributes(rng, heads):
    return {"num_heads": heads, "unidirectional": flag(rng)} | one_of(rng, {}, {"scale": 0.2})


def attention(rng):
    batch, tokens, heads, head_size, width = few(rng), size(rng), few(rng), size(rng), size(rng)
    attributes = _attributes(rng, heads)
    past = maybe(rng, floats(rng, 2, batch, heads, size(rng), head_size))
    widths = [heads * head_size] * 3
    if past is None and flag(rng):
        widths[2] = heads * size(rng)
        attributes["qkv_hidden_sizes"] = widths
    keys = tokens + (0 if past is None else past.shape[3])
    inputs = [
        floats(rng, batch, tokens, width),
        floats(rng, width, sum(widths), scale=width**-0.5),
        floats(rng, sum(widths), scale=0.3),
        _padding(rng, batch, tokens, keys, has_starts=not attributes["unidirectional"]),
        past,
        _score_bias(rng, batch, heads, tokens, keys) if past is None else None,
    ]
    return Call(given(inputs), attributes, outputs=1 if past is None else 2)


def quantised_attention(rng):
    batch, tokens, heads, head_size, width = few(rng), size(rng), few(rng), size(rng), size(rng)
    columns = 3 * heads * head_size
    each = one_of(rng, (), (columns,))
    past = maybe(rng, floats(rng, 2, batch, heads, size(rng), head_size))
    keys = tokens + (0 if past is None else past.shape[3])
    inputs = [
        codes(rng, np.uint8, batch, tokens, width),
        codes(rng, np.int8, width, columns, bits=7),
        floats(rng, columns, scale=0.3),
        scales(rng, around=0.005),
        scales(rng, *each, around=0.02 * width**-0.5),
        _padding(rng, batch, tokens, keys, has_starts=False),
        codes(rng, np.uint8),
        codes(rng, np.int8, *each, bits=3),
        past,
    ]
    return Call(given(inputs), _attributes(rng, heads), outputs=1 if past is None else 2)


def multi_head_attention(rng):
    batch, queries, heads, head_size = few(rng), size(rng), few(rng), size(rng)
    attributes = _attributes(rng, heads)
    form = one_of(rng, "plain", "past", "cache")
    if form == "cache":
        attributes["unidirectional"] = 0
    tokens = queries if attributes["unidirectional"] or form == "past" else size(rng)
    value_size = size(rng) if form == "plain" else head_size
    old = size(rng) if form == "past" else 0

    def keys_or_values(each):
        shape = (heads, tokens, each) if form == "cache" else (tokens, heads * each)
        return floats(rng, batch, *shape)

    inputs = [
        floats(rng, batch, queries, heads * head_size),
        keys_or_values(head_size),
        keys_or_values(value_size),
        maybe(rng, floats(rng, heads * (2 * head_size + value_size), scale=0.3)),
        _padding(rng, batch, queries, old + tokens, has_starts=False),
        _score_bias(rng, batch, heads, queries, old + tokens),
        *(floats(rng, batch, heads, old, head_size) if old else None for _ in "kv"),
    ]
    return Call(given(inputs), attributes, outputs=3 if old else 1)


def _angles(rng, positions, pairs):
    angles = floats(rng, positions, pairs, scale=3)
    return [np.cos(angles), np.sin(angles)]


class _WindowedCall(Call):
    """ONNX Runtime's two kernels disagree on where the window of a prompt's padding lies."""

    def assert_matches(self, op, outputs):
        is_token = np.arange(self.inputs[0].shape[1]) <= self.inputs[5][:, None]
        got, want = ([y[is_token], *cache] for y, *cache in (outputs, self.peer(op, self)))
        assert_close(got, want, self.tolerance)


def group_query_attention(rng):
    """A first prompt, a later chunk of one, or one token of sequences of different lengths."""
    key_heads, head_size = few(rng), one_of(rng, 16, 32, 48)
    heads = key_heads * few(rng)
    step = one_of(rng, "prompt", "chunk", "token")
    batch, tokens = (1 if step == "chunk" else few(rng)), (1 if step == "token" else size(rng))
    old = np.zeros(batch, int) if step == "prompt" else rng.integers(1, 40, batch)
    total = int(old.max()) + tokens
    lengths = rng.integers(1, tokens + 1, batch) if step == "prompt" and flag(rng) else old + tokens
    room = int(old.max()) + one_of(rng, 0, 0, tokens + 5)
    attributes = {"num_heads": heads, "kv_num_heads": key_heads}
    attributes |= {"do_rotary": flag(rng), "rotary_interleaved": flag(rng)}
    for name, value in [("scale", 0.2), ("softcap", 2.0), ("smooth_softmax", 1)]:
        attributes |= one_of(rng, {}, {}, {name: value})
    attributes |= one_of(rng, {}, {}, {"local_window_size": size(rng)}, {"causal": 0})
    qkv = [floats(rng, batch, tokens, n * head_size) for n in (heads, key_heads, key_heads)]
    angles = _angles(rng, total + tokens + room, one_of(rng, 8, head_size // 2))
    positions = maybe(rng, rng.integers(0, total, (batch, tokens)))
    inputs = [
        *one_of(rng, qkv, [np.concatenate(qkv, -1), None, None]),
        *(floats(rng, batch, key_heads, room, head_size) for _ in "kv"),
        np.int32(lengths - 1),
        np.array(total, np.int32),
        *([*angles, positions] if attributes["do_rotary"] else [None] * 3),
        _score_bias(rng, batch, heads, tokens, total),
        maybe(rng, floats(rng, heads)),
    ]
    kind = _WindowedCall if "local_window_size" in attributes else Call
    return kind(given(inputs), attributes, outputs=3)


def rotary_embedding(rng):
    batch, tokens, heads, pairs = few(rng), size(rng), few(rng), size(rng)
    attributes, head_size = {"interleaved": flag(rng)}, 2 * pairs
    if flag(rng):
        attributes |= {"rotary_embedding_dim": head_size, "num_heads": heads}
        head_size += one_of(rng, 0, 6)
    shape = one_of(rng, (tokens, heads * head_size), (heads, tokens, head_size))
    positions = one_of(rng, rng.integers(0, 6, 1), rng.integers(0, tokens + 5, (batch, tokens)))
    inputs = [floats(rng, batch, *shape), positions, *_angles(rng, tokens + 5, pairs)]
    return Call(inputs, attributes)


GENERATORS = {
    "com.microsoft.Attention": attention,
    "com.microsoft.GroupQueryAttention": group_query_attention,
    "com.microsoft.MultiHeadAttention": multi_head_attention,
    "com.microsoft.QAttention": quantised_attention,
    "com.microsoft.RotaryEmbedding": rotary_embedding,
}
