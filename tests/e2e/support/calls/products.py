"""Random calls of the matrix products, Einsum, Attention and RotaryEmbedding."""

import math

from tests.e2e.support.calls.draw import ranks_from
from tests.e2e.support.dtypes import is_float
from tests.e2e.support.oracle.matrices import BYTES

# Around the blocks and panels of columns.
_WIDTHS = [1, 2, 3, 5, 15, 16, 17, 20, 32, 48, 63, 64, 65, 130]


def width(draw, work_of_each):
    """A size at which the oracle stays quick."""
    room = 1_000_000 // max(work_of_each, 1)
    return draw.pick(*[size for size in _WIDTHS if size <= room] or [1])


def bulk(shape):
    return math.prod(max(size, 1) for size in shape)


def _factors(draw, right_dtype=None):
    *batch, _, terms = [1, *draw.shape] if draw.rank == 1 else draw.shape
    if draw.pick(False, False, False, False, True):
        return draw.tensor(), draw.tensor([terms], right_dtype)
    theirs = [draw.pick(size, size, 1) if size != 1 else draw.pick(1, 1, 2) for size in batch]
    theirs = theirs[draw.pick(0, draw.between(0, len(batch))) :]
    columns = width(draw, bulk(draw.shape) * 2 ** batch.count(1))
    return draw.tensor(), draw.tensor([*theirs, terms, columns], right_dtype)


def _gemm(draw):
    factors = [0.5, -2.0, 0.1] if is_float(draw.dtype) else [2.0, -3.0]
    options = draw.some(transA=[0, 1], transB=[0, 1], alpha=factors, beta=[*factors, 0.0])
    rows, terms = draw.shape[:: -1 if options.get("transA") else 1]
    columns = width(draw, bulk(draw.shape))
    b = draw.tensor([terms, columns][:: -1 if options.get("transB") else 1])
    addend = draw.pick(None, [], [columns], [rows, 1], [1, columns], [rows, columns])
    return [draw.tensor(), b, None if addend is None else draw.tensor(addend)], options


def _matmul_integer(draw):
    a, b = _factors(draw, draw.pick(*BYTES))
    rows = [a.shape[-2:-1], (*a.shape[:-1], 1)] if a.ndim > 1 else []
    columns = [b.shape[-1:], (*b.shape[:-2], 1, b.shape[-1])] if b.ndim > 1 else []

    def zero_point(x, shapes):
        shape = draw.pick(None, (), (1,), *shapes)
        return None if shape is None else draw.tensor(shape, x.dtype.name)

    return [a, b, zero_point(a, rows), zero_point(b, columns)], {}


def _einsum(draw):
    unnamed = draw.pick(0, 0, draw.between(0, draw.rank))
    dots, labels, sizes = "..." * (unnamed > 0), "", {}
    for letter, size in zip("kbZja", draw.shape[unnamed:], strict=False):
        alike = [label for label in sizes if sizes[label] == size]
        labels += draw.pick(letter, letter, *alike)
        sizes[labels[-1]] = size
    terms, inputs = [dots + labels], [draw.tensor()]
    for letter in "nM"[: draw.pick(0, 1, 1, 1, 2)]:
        sizes[letter] = width(draw, 4 * bulk(draw.shape) * sizes.get("n", 1))
        own = "".join(label for label in draw.rng.permutation(list(sizes)) if draw.pick(0, 1, 1))
        leading = draw.shape[draw.between(0, unnamed) : unnamed]
        terms.append(dots + own)
        inputs.append(draw.tensor([*leading, *(sizes[label] for label in own)]))
    used = sorted(set("".join(terms)) - {"."})
    kept = "".join(label for label in draw.rng.permutation(used) if draw.pick(0, 1, 1))
    return inputs, {"equation": ", ".join(terms) + draw.pick("", *[f" -> {dots}{kept}"] * 3)}


def _divisor(draw, size):
    return draw.pick(*[count for count in (1, 2, 3, 4, 5, 8) if size % count == 0])


def _by_head(draw):
    """The main input's batch, heads, length and head size, whichever form it has."""
    if draw.rank == 4:
        return draw.shape
    batch, length, hidden = draw.shape
    heads = _divisor(draw, hidden)
    return batch, heads, length, hidden // heads


def _mask(draw, shape):
    shape = [*(draw.pick(size, 1) for size in shape[:-1]), draw.pick(shape[-1], shape[-1] * 3 // 4)]
    shape = shape[draw.between(0, 2) :]
    return draw.pick(None, draw.rng.random(shape) < 0.8, draw.tensor(shape))


def _attention(draw):
    batch, heads, queries, size = _by_head(draw)
    shared = heads // _divisor(draw, heads) or 1
    keys = width(draw, 4 * bulk(draw.shape))
    value_size = width(draw, 4 * bulk([batch, heads, queries, keys]))
    past = draw.pick(0, 0, draw.between(0, keys))

    def new(head_size):
        sizes = [shared, keys - past, head_size]
        return draw.tensor([batch, *(sizes if draw.rank == 4 else [sizes[1], shared * head_size])])

    # Smaller queries spread the weights over more keys.
    inputs = [(draw.tensor() / 8).astype(draw.dtype), new(size), new(value_size)]
    inputs.append(_mask(draw, [batch, heads, queries, keys]))
    if past:
        inputs += [draw.tensor([batch, shared, past, each]) for each in (size, value_size)]
    elif draw.pick(False, False, True):
        inputs += [None, None, draw.rng.integers(0, keys + 1, batch)]
    options = draw.some(
        is_causal=[0, 1],
        left_window_size=[-1, 0, 3],
        right_window_size=[-1, 0, 2],
        scale=[0.125, 0.3],
        softcap=[0.0, 2.0],
        softmax_precision=["float32", "float64"],
        qk_matmul_output_mode=[0, 1, 2, 3],
        outputs=[3, 4],
    )
    if draw.rank == 3:
        options |= {"q_num_heads": heads, "kv_num_heads": shared}
    return inputs, options


def _rotary_embedding(draw):
    batch, heads, length, size = _by_head(draw)
    options = draw.some(interleaved=[0, 1]) | ({"num_heads": heads} if draw.rank == 3 else {})
    if size == 1:
        draw.shape[-1], size = 2 * draw.shape[-1], 2
    pairs = draw.pick(size // 2, draw.between(min(size, 1), size // 2))
    if 2 * pairs != size:
        options["rotary_embedding_dim"] = 2 * pairs
    if draw.pick(False, True):
        return [draw.tensor(), *(draw.tensor([batch, length, pairs]) for _ in range(2))], options
    tables = [draw.tensor([7, pairs]) for _ in range(2)]
    return [draw.tensor(), *tables, draw.indices([batch, length], 7)], options


GENERATORS = {
    "MatMul": (lambda draw: (list(_factors(draw)), {}), ranks_from(1, 6)),
    "Gemm": (_gemm, [2]),
    "MatMulInteger": (_matmul_integer, ranks_from(1, 5)),
    "Einsum": (_einsum, ranks_from(0, 5)),
    "Attention": (_attention, [3, 4]),
    "RotaryEmbedding": (_rotary_embedding, [3, 4]),
}
