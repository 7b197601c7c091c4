"""Attention and RotaryEmbedding."""

import numpy as np

from tests.e2e.support.dtypes import FLOATS
from tests.e2e.support.oracle.answer import (
    Rule,
    chain_roundoff,
    moved,
    smallest,
    sum_roundoff,
    unit_roundoff,
    widen,
)
from tests.e2e.support.oracle.budgets import CEILING
from tests.e2e.support.oracle.matrices import bounded, products


def _by_head(x, heads):
    if x.ndim == 4:
        return x
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _like(given, y):
    """Joins the heads again if the input had them so."""
    batch, heads, length, size = y.shape
    return y if given.ndim == 4 else y.swapaxes(1, 2).reshape(batch, length, heads * size)


def _visible(queries, keys, offset, options):
    """Which keys each query may attend, by its position: [batch, 1, queries, keys]."""
    ahead = np.arange(keys) - (np.reshape(offset, (-1, 1, 1, 1)) + np.arange(queries)[:, None])
    left, right = (options.get(f"{side}_window_size", -1) for side in ("left", "right"))
    is_causal = bool(options.get("is_causal"))
    return ~(
        (is_causal & (ahead > 0)) | (left >= 0) & (-ahead > left) | (right >= 0) & (ahead > right)
    )


def _bias(shape, mask, valid_keys, visible):
    """What is added to the scores: the mask's numbers, or -inf."""
    bias, key = np.zeros(shape), np.arange(shape[-1])
    if mask is not None:
        mask = np.where(mask, 0, -np.inf) if mask.dtype == bool else widen(mask)
        missing = [(0, 0)] * (mask.ndim - 1) + [(0, shape[-1] - mask.shape[-1])]
        bias = bias + np.pad(mask, missing, constant_values=-np.inf)
    if valid_keys is not None:
        bias = np.where(key < valid_keys[:, None, None, None], bias, -np.inf)
    return np.where(visible, bias, -np.inf)


def _steps(q, keys, bias, options):
    """Each of the four forms of the scores, with its error."""
    unit, size, cap = unit_roundoff(q.dtype), q.shape[-1], options.get("softcap", 0)
    scale = options.get("scale", 1 / np.sqrt(np.longdouble(max(size, 1))))
    value, error = products(np.matmul, [q, keys.mT], size)
    value = (value * scale).astype(value.dtype)
    error = abs(float(scale)) * error + 3 * unit * np.abs(value)
    yield value, error
    if cap > 0:
        error = error + 2 * unit * np.abs(value)
        value = cap * np.tanh(value / cap)
        error = error + (2 * CEILING + 2) * unit * np.abs(value)
    yield value, error
    value = np.where(np.isneginf(bias), -np.inf, value + bias)
    error = np.where(np.isinf(value), 0, error + unit * np.abs(value))
    yield value, error
    shifted = value - value.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(shifted) / np.exp(shifted).sum(-1, keepdims=True)
    has_no_key = np.isneginf(bias).all(-1, keepdims=True)
    weights, shifted = np.where(has_no_key, 0, weights), np.where(has_no_key, -np.inf, shifted)
    # Relative errors: of each power, and of their sum.
    own = error + unit * (np.where(np.isinf(shifted), 0, -shifted) + 2 * CEILING)
    shared = (weights * own).sum(-1, keepdims=True) + sum_roundoff(value.shape[-1], q.dtype)
    error = weights * (own + shared + 2 * unit) + CEILING * smallest(q.dtype)
    yield weights, np.where(np.isinf(shifted), 0, error)


def _attention(given, k, v, *others, **options):
    mask, past_keys, past_values, valid_keys = [*others, *[None] * (4 - len(others))]
    q = _by_head(given, options.get("q_num_heads"))
    present = [_by_head(x, options.get("kv_num_heads")) for x in (k, v)]
    past = 0 if past_keys is None else past_keys.shape[2]
    if past_keys is not None:
        present = [
            np.concatenate(x, 2) for x in zip([past_keys, past_values], present, strict=True)
        ]
    keys, values = (np.repeat(x, q.shape[1] // max(x.shape[1], 1), 1) for x in present)
    count = keys.shape[2]
    offset = past if valid_keys is None or past_keys is not None else valid_keys - q.shape[2]
    visible = _visible(q.shape[2], count, offset, options)
    steps = list(_steps(q, keys, _bias((*q.shape[:3], count), mask, valid_keys, visible), options))
    weights, error = steps[-1]
    error = (error + chain_roundoff(count, q.dtype) * weights) @ np.abs(widen(values))
    y = bounded(_like(given, weights @ widen(values)), _like(given, error), q.dtype)
    shown = bounded(*steps[options.get("qk_matmul_output_mode", 0)], q.dtype)
    return [y, *map(moved, present), shown]


def _rotary_embedding(given, cos, sin, positions=None, **options):
    x = widen(_by_head(given, options.get("num_heads")))
    cos, sin = (widen(t if positions is None else t[positions])[:, None] for t in (cos, sin))
    turned = options.get("rotary_embedding_dim") or x.shape[-1]
    halves = np.s_[: turned // 2, turned // 2 : turned]
    real, imaginary = np.s_[:turned:2, 1:turned:2] if options.get("interleaved") else halves
    value, error = x.copy(), np.zeros_like(x)
    for own, other, sign in [(real, imaginary, -1), (imaginary, real, 1)]:
        first, second = x[..., own] * cos, sign * x[..., other] * sin
        value[..., own] = first + second
        error[..., own] = 2 * unit_roundoff(given.dtype) * (np.abs(first) + np.abs(second))
    return bounded(_like(given, value), _like(given, error), given.dtype)


RULES = {
    "Attention": Rule(_attention, FLOATS),
    "RotaryEmbedding": Rule(_rotary_embedding, FLOATS),
}
