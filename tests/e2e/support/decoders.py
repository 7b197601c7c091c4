"""Small language models with a KV cache, written the two ways that exporters write them."""

import numpy as np
from onnx import helper

from tests.e2e.support.networks import Network

HEADS, HEAD_SIZE, VOCABULARY = 4, 64, 300
WIDTH = HEADS * HEAD_SIZE
CARRY = {f"present.{part}": f"past_key_values.{part}" for part in ("key", "value")}


def _plain_attention(net, projections, pasts):
    split = np.int64([0, 0, HEADS, HEAD_SIZE])
    query, *new = (net.Transpose(net.Reshape(x, split), perm=[0, 2, 1, 3]) for x in projections)
    key, value = (net.Concat(*pair, axis=2) for pair in zip(pasts, new, strict=True))
    scores = net.Mul(net.MatMul(query, net.Transpose(key, perm=[0, 1, 3, 2])), HEAD_SIZE**-0.5)
    mixed = net.Transpose(net.MatMul(net.Softmax(scores), value), perm=[0, 2, 1, 3])
    return net.Reshape(mixed, np.int64([0, 0, WIDTH])), key, value


def _fused_attention(net, projections, pasts):
    last = net.input("last", "batch", dtype="int32")
    total = net.input("total", dtype="int32")
    heads = {"num_heads": HEADS, "kv_num_heads": HEADS, "domain": "com.microsoft"}
    return net.GroupQueryAttention(*projections, *pasts, last, total, outputs=3, **heads)


def decoder(fused=False):
    net = Network()
    x = net.Gather(
        net.normal(VOCABULARY, WIDTH), net.input("tokens", "batch", "new", dtype="int64")
    )
    pasts = [net.input(name, "batch", HEADS, "past", HEAD_SIZE) for name in CARRY.values()]
    projections = [net.MatMul(x, net.filters(WIDTH, WIDTH)) for _ in range(3)]
    mixed, *presents = (_fused_attention if fused else _plain_attention)(net, projections, pasts)
    model = net.model(net.MatMul(net.Add(x, mixed), net.filters(WIDTH, VOCABULARY)), *CARRY)
    for present, name in zip(presents, CARRY, strict=True):
        model.graph.node.append(helper.make_node("Identity", [present], [name]))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def empty_cache(batch=1):
    return dict.fromkeys(CARRY.values(), np.zeros((batch, HEADS, 0, HEAD_SIZE), np.float32))


def steps(counts, fused=False, batch=1, seed=0):
    """The feeds of steps with so many new tokens each. Only the first has a cache."""
    rng, total = np.random.default_rng(seed), 0
    for count in counts:
        feeds = {} if total else empty_cache(batch)
        total += count
        if fused:
            feeds |= {"last": np.int32([total - 1] * batch), "total": np.array(total, np.int32)}
        yield feeds | {"tokens": rng.integers(0, VOCABULARY, (batch, count))}


def by_hand(run, all_feeds):
    """Each step's logits, from a `run` that is given the cache each time."""
    cache, logits = {}, []
    for feeds in all_feeds:
        result, *presents = run(cache | feeds)
        cache = dict(zip(CARRY.values(), presents, strict=True))
        logits.append(result)
    return logits
