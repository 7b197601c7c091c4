"""Random calls of the operators that move data."""

import math

import numpy as np

from tests.e2e.support import formats
from tests.e2e.support.calls.draw import MAX_RANK, random_shape, ranks_from
from tests.e2e.support.dtypes import NUMBERS, is_float

_FAR = 2**63 - 1

# Operators that multiply their input's size stop at about this many elements.
_ROOM = 1_000_000


def _concat(draw):
    axis = draw.axis()
    whole = draw.shape[axis]
    sizes = [draw.pick(whole, draw.between(0, whole), 1) for _ in range(draw.between(1, 4))]
    return [draw.tensor(draw.resized(axis, size)) for size in sizes], {"axis": axis}


def _split(draw):
    axis, count = draw.axis(), draw.between(1, 4)
    whole = draw.shape[axis]
    if draw.pick(False, True) and -(-whole // count) * (count - 1) <= whole:
        return [draw.tensor()], {"axis": axis, "num_outputs": count}
    cuts = sorted(draw.between(0, whole) for _ in range(count - 1))
    split = np.diff([0, *cuts, whole]).tolist()
    return draw.with_shape_inputs([draw.tensor()], {"axis": axis}, split=split)


def _slice(draw):
    axes = draw.axes(0.6) or [draw.axis()]
    starts, ends, steps = [], [], []
    for axis in axes:
        size, step = draw.shape[axis], draw.pick(1, 1, 1, -1, 2, -2, 3, 17)
        first = draw.pick(0, -_FAR - 1, draw.between(0, size // 2), -size + size // 3)
        last = draw.pick(_FAR, size, draw.between(size // 2, size + 1), draw.between(-size, size))
        starts.append(first if step > 0 else last)
        ends.append(last if step > 0 else first)
        steps.append(step)
    steps = None if set(steps) == {1} else steps
    return draw.with_shape_inputs(
        [draw.tensor()], {}, starts=starts, ends=ends, axes=axes, steps=steps
    )


def _pad(draw):
    mode = draw.pick("constant", "reflect", "edge", "wrap")
    axes = draw.pick(None, draw.axes() or [draw.axis()])
    before, after, count = [], [], max(math.prod(draw.shape), 1)
    for axis in axes or range(draw.rank):
        size = draw.shape[axis]
        pair = [draw.pick(0, 0, 1, 2, 7, 17, -(size // 3)) for _ in range(2)]
        if (size == 0 and mode != "constant") or count * (size + sum(pair)) > _ROOM * max(size, 1):
            pair = [0, 0]
        count = count * max(size + sum(pair), 1) // max(size, 1)
        before.append(pair[0])
        after.append(pair[1])
    fill = draw.pick(None, draw.tensor([])) if mode == "constant" else None
    axes = None if axes is None else np.int64(axes)
    return [draw.tensor(), np.int64(before + after), fill, axes], {"mode": mode}


def _tile(draw):
    repeats = []
    for _ in draw.shape:
        room = _ROOM // max(math.prod(draw.shape + repeats), 1)
        repeats.append(min(draw.pick(1, 1, 2, 3, 17), max(room, 1)) * (draw.rng.random() > 0.02))
    return draw.with_shape_inputs([draw.tensor()], {}, repeats=repeats)


def _expand(draw):
    shape = [draw.pick(size, size, 1) for size in draw.shape]
    return draw.with_shape_inputs([draw.operand()], {}, shape=shape[draw.pick(0, 0, 1) :])


def _transpose(draw):
    return [draw.tensor()], draw.some(perm=[draw.rng.permutation(draw.rank).tolist()])


def _reshape(draw):
    shape = [1] * draw.between(1, MAX_RANK)
    for size in draw.shape:
        shape[draw.between(0, len(shape) - 1)] *= size
    if 0 in shape:
        return draw.with_shape_inputs([draw.tensor()], {"allowzero": 1}, shape=shape)
    for axis, size in enumerate(draw.shape[: len(shape)]):
        shape[axis] *= shape[axis] != size or draw.pick(False, True)
    shape[draw.between(0, len(shape) - 1)] = -1
    return draw.with_shape_inputs([draw.tensor()], {}, shape=shape)


def _squeeze(draw):
    axes = [axis for axis in draw.axes(0.7) if draw.shape[axis] == 1]
    return draw.with_shape_inputs([draw.tensor()], {}, axes=axes or None)


def _unsqueeze(draw):
    rank = draw.between(draw.rank + 1, MAX_RANK)
    axes = [int(axis) - rank * draw.pick(0, 1) for axis in draw.rng.permutation(rank)[draw.rank :]]
    return draw.with_shape_inputs([draw.tensor()], {}, axes=axes)


def _blocks(draw, axes):
    """Each time that an axis is in `axes`, it is a multiple of the block's size."""
    size = draw.pick(1, 2, 2, 3, 4)
    for axis in set(axes):
        unit = size ** axes.count(axis)
        draw.shape[axis] = -(-draw.shape[axis] // unit) * unit
    return [draw.tensor()], {"blocksize": size, **draw.some(mode=["DCR", "CRD"])}


def _trilu(draw):
    k = draw.pick(None, 0, 1, -1, draw.between(-draw.shape[-2] - 1, draw.shape[-1] + 1))
    return draw.with_shape_inputs([draw.tensor()], draw.some(upper=[0, 1]), k=k)


def _index_shape(draw, most_rank, slice_size):
    room = max(_ROOM // 4 // max(slice_size, 1), 1)
    shape = random_shape(draw.rng, ranks_from(0, min(most_rank, 3)), [min(room, 300), room])
    return shape if math.prod(shape) <= 4 * room else [1] * len(shape)


def _gather(draw):
    axis = draw.filled_axis()
    shape = _index_shape(draw, MAX_RANK + 1 - draw.rank, math.prod(draw.resized(axis, 1)))
    return [draw.tensor(), draw.indices(shape, draw.shape[axis])], {"axis": axis}


def _gather_elements(draw):
    axis = draw.filled_axis()
    shape = [draw.pick(size, size, (size + 1) // 2) for size in draw.shape]
    shape[axis] = draw.pick(shape[axis], 1, 2 * shape[axis] + 1)
    return [draw.tensor(), draw.indices(shape, draw.shape[axis])], {"axis": axis}


def _gather_nd(draw, batch_dims=None):
    batch = draw.pick(0, draw.between(0, draw.rank - 1)) if batch_dims is None else batch_dims
    end = draw.between(batch + 1, draw.rank)
    draw.shape[batch:end] = [max(size, 1) for size in draw.shape[batch:end]]
    kept = draw.shape[:batch] + draw.shape[end:]
    shape = _index_shape(draw, MAX_RANK - 1 - len(kept), math.prod(kept))
    indices = draw.indices([*draw.shape[:batch], *shape, end - batch], draw.shape[batch:end])
    return [draw.tensor(), indices], {"batch_dims": batch}


def _combination(draw):
    return {} if draw.dtype == "bool" else draw.some(reduction=["add", "mul", "max", "min", "mean"])


def _scatter_elements(draw):
    (x, indices), options = _gather_elements(draw)
    return [x, indices, draw.tensor(indices.shape)], options | _combination(draw)


def _scatter_nd(draw):
    (x, indices), _ = _gather_nd(draw, batch_dims=0)
    updates = draw.tensor(indices.shape[:-1] + x.shape[indices.shape[-1] :])
    return [x, indices, updates], _combination(draw)


def _one_hot(draw):
    depth = min(draw.pick(1, 3, 17, 100), max(_ROOM // max(math.prod(draw.shape), 1), 1))
    indices = draw.rng.integers(-depth - 2, depth + 2, draw.shape).astype(draw.pick(*NUMBERS))
    inputs = [indices, np.array(depth, draw.pick(*NUMBERS)), draw.tensor([2])]
    return inputs, draw.some(axis=[draw.between(-draw.rank - 1, draw.rank)])


def _range(draw):
    if is_float(draw.dtype):
        start, delta = draw.rng.normal(0, 10), draw.pick(0.1, 0.5, 1, 3.3, 0.013) * draw.pick(1, -1)
        bounds = [start, start + delta * draw.pick(-1, 0.5, 7, 33.5, 1025, 3000), delta]
    else:
        info = np.iinfo(draw.dtype)
        start, limit = (min(max(int(draw.tensor([])), info.min), info.max) for _ in range(2))
        size = min(max(abs(limit - start) // draw.pick(7, 65, 3000), 1), info.max)
        bounds = [start, limit, -size if info.min < 0 and limit < start else size]
    return [np.array(bound, draw.dtype) for bound in bounds], {}


def _constant(draw):
    """An attribute rides in the header, which is small."""
    return [], {"value": draw.tensor(draw.shape if math.prod(draw.shape) < 2000 else [3, 37])}


def _constant_of_shape(draw):
    return draw.with_shape_inputs([], {"value": draw.tensor([1])}, shape=draw.shape)


def _shape(draw):
    bounds = range(-draw.rank - 1, draw.rank + 2)
    return [draw.tensor()], draw.some(start=bounds, end=bounds)


def _trans_data(draw):
    targets = formats.plain_formats(draw.rank) + 2 * formats.blocked_formats(draw.rank)
    while math.prod(draw.shape) > 30_000:  # Padding can make it 512 times as large.
        draw.shape[np.argmax(draw.shape)] //= 2
    return [draw.tensor()], {"dst_format": draw.pick(*targets)}


GENERATORS = {
    "Concat": (_concat, ranks_from(1)),
    "Split": (_split, ranks_from(1)),
    "Slice": (_slice, ranks_from(1)),
    "Pad": (_pad, ranks_from(1)),
    "Tile": (_tile, ranks_from(0)),
    "Expand": (_expand, ranks_from(0)),
    "Transpose": (_transpose, ranks_from(0)),
    "Reshape": (_reshape, ranks_from(0)),
    "Flatten": (
        lambda draw: ([draw.tensor()], {"axis": draw.between(-draw.rank, draw.rank)}),
        ranks_from(0),
    ),
    "Squeeze": (_squeeze, ranks_from(0)),
    "Unsqueeze": (_unsqueeze, ranks_from(0, MAX_RANK - 1)),
    "DepthToSpace": (lambda draw: _blocks(draw, [1, 1]), [4]),
    "SpaceToDepth": (lambda draw: _blocks(draw, [2, 3]), [4]),
    "Trilu": (_trilu, ranks_from(2)),
    "Gather": (_gather, ranks_from(1)),
    "GatherElements": (_gather_elements, ranks_from(1)),
    "GatherND": (_gather_nd, ranks_from(1)),
    "ScatterElements": (_scatter_elements, ranks_from(1)),
    "ScatterND": (_scatter_nd, ranks_from(1)),
    "OneHot": (_one_hot, ranks_from(0, MAX_RANK - 1)),
    "Range": (_range, [0]),
    "Shape": (_shape, ranks_from(0)),
    "Size": (lambda draw: ([draw.tensor()], {}), ranks_from(0)),
    "Constant": (_constant, ranks_from(0)),
    "ConstantOfShape": (_constant_of_shape, ranks_from(0)),
    "TransData": (_trans_data, [*ranks_from(0), 4, 4, 4, 5, 5]),
}
