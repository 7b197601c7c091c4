"""The operators that move data: every bit arrives, at every size and edge."""

import itertools

import numpy as np
import pytest

from tests.e2e.support import formats, oracle
from tests.e2e.support.asserts import assert_same, describe_call, fails
from tests.e2e.support.calls import example_call
from tests.e2e.support.dtypes import FLOATS, NUMBERS
from tests.e2e.support.oracle import indexing, movement
from tests.e2e.support.samples import (
    LENGTHS,
    body_and_tails,
    edge_values,
    sample,
    with_signalling_nans,
)

_MOVING = [*movement.RULES, *indexing.RULES, "Identity", "Where", "TopK"]
_MOVING.remove("Range")
each_width = pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])


def refilled(inputs, options, values):
    """The same call, with these values in each tensor of their dtype but OneHot's indices."""

    def refill(x):
        ours = isinstance(x, np.ndarray) and x.dtype == values.dtype
        return np.resize(values, x.shape) if ours else x

    return [*map(refill, inputs)], {k: refill(v) for k, v in options.items() if k != "reduction"}


@pytest.mark.parametrize(("op", "dtype"), oracle.with_dtypes(_MOVING, FLOATS))
def test_operators_that_only_move_data_keep_every_bit(isa_kiln, op, dtype):
    for seed in range(3):
        given, options = example_call(op, dtype, seed)
        inputs, options = refilled(given, options, with_signalling_nans(dtype))
        settings = {"OneHot": slice(2), "Dropout": slice(1, None)}.get(op, slice(0))
        inputs[settings] = given[settings]
        outputs = isa_kiln.call(op, *inputs, **options).outputs
        for output, (expected, _) in zip(
            outputs, oracle.expect(op, *inputs, **options), strict=True
        ):
            same = formats.data_of(output).tobytes() == formats.data_of(expected).tobytes()
            assert same, describe_call(op, inputs, options)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_cast_to_the_same_dtype_keeps_every_bit(isa_kiln, dtype):
    for x in body_and_tails(with_signalling_nans(dtype)):
        assert isa_kiln.run("Cast", x, to=dtype).tobytes() == x.tobytes()
        assert isa_kiln.run("CastLike", x, x, round_mode="odd").tobytes() == x.tobytes()


@pytest.mark.parametrize("op", [op for op in _MOVING if "bool" in oracle.DTYPES[op]])
def test_a_moved_bool_is_0_or_1(check, op):
    for seed in range(2):
        inputs, options = refilled(*example_call(op, "bool", seed), edge_values("bool")[::-1])
        check(op, *inputs, **options)


@each_width
def test_transposes_around_the_block_size_and_past_a_tile(check, dtype):
    sizes = [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65]
    for shape in [*itertools.product(sizes, sizes), (517, 1031), (3, 100_003), (100_003, 3)]:
        check("Transpose", sample(dtype, shape))


@each_width
def test_every_permutation_of_four_axes(check, dtype):
    x = sample(dtype, (3, 17, 5, 33))
    for perm in itertools.permutations(range(4)):
        check("Transpose", x, perm=perm)
    check("Transpose", sample(dtype, (2, 3) * 4), perm=[7, 0, 5, 2, 3, 6, 1, 4])


@each_width
def test_pieces_begin_and_end_anywhere_in_a_vector(check, dtype):
    for length in LENGTHS:
        x = sample(dtype, (3, length))
        check("Concat", x, x[:, :1], x[:, :0], x, axis=1)
        check("Split", x, split=[length // 3, 0, length - length // 3], axis=1)
        check("Tile", x, repeats=[2, 3])
        for step in (1, 2, 3, -1, -2):
            ends = [length if step > 0 else -(2**63)]
            check("Slice", x, starts=[1 if step > 0 else -1], ends=ends, axes=[1], steps=[step])


def test_slice_clamps_as_onnx_says(check):
    x, far = np.arange(5, dtype=np.int32), 2**63 - 1
    bounds = [-far - 1, -6, -5, -1, 0, 2, 4, 5, far]
    for start, end, step in itertools.product(bounds, bounds, [1, -1, 3, -3, far, -far - 1]):
        check("Slice", x, starts=[start], ends=[end], steps=[step])
    check("Slice", x[:0], starts=[-1], ends=[-far], steps=[-1])


@each_width
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads_may_be_negative_or_wider_than_the_tensor(check, dtype, mode):
    for length, before, after in itertools.product([1, 2, 5, 33], [-1, 0, 1, 70], [-2, 0, 4, 37]):
        if length + min(before, 0) + min(after, 0) > 0:
            x = sample(dtype, (length, length))
            check("Pad", x, pads=[before, after, after, before], mode=mode)


def test_a_constant_pads_an_empty_tensor_and_cropping_may_leave_nothing(check):
    check("Pad", np.zeros((0, 3), np.float32), pads=[1, 0, 2, 1], constant_value=-0.0)
    check("Pad", sample("float32", (2, 3)), pads=[-1, 0, -1, 0])
    check("Pad", sample("float32", (2, 3)), pads=[-2, 0, 3, 0], constant_value=7)


@pytest.mark.parametrize("upper", [0, 1])
def test_trilu_clears_nans_too_and_takes_any_diagonal(check, upper):
    for k in [-(2**63), -38, -37, -5, 0, 1, 70, 71, 2**63 - 1]:
        check("Trilu", np.full((2, 37, 71), np.nan, np.float32), k=k, upper=upper)


def test_concat_and_split_take_many_pieces(check):
    pieces = [sample("float16", (2, index % 5), index) for index in range(64)]
    check("Concat", *pieces, axis=1)
    check("Split", sample("float16", (2, 1024)), axis=1, num_outputs=1024)
    check("Split", sample("float16", (6, 2)), outputs=3)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_range_spans_its_whole_dtype_without_drift(check, dtype):
    if dtype in FLOATS:
        calls = [
            (0, 100, 0.1),
            (2048, 2100, 1),
            (3, -1, -0.003),
            (-60_000, 60_000, 1000),
            (1, 1, 1),
        ]
    else:
        # Whatever decides a shape must fit int64.
        low, high = np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)
        calls = [(low, high, high // 37), (high - 71, high, 1), (low, high, high), (high, low, 1)]
        calls += [(high, low, low), (low + 71, low, -1)] * (low < 0)
    for bounds in calls:
        check("Range", *(np.array(bound, dtype) for bound in bounds))


def test_constants_may_be_plain_numbers(check):
    for attribute in [{"value_int": 3}, {"value_float": 0.1}, {"value_floats": [1.5, -0.0]}]:
        check("Constant", **attribute)
    check("Constant", value=[1, 2])
    check("ConstantOfShape", shape=[2, 3])
    check("ConstantOfShape", np.int64([]), value=7)
    check("Range", start=1, limit=2, delta=0.25)


def test_a_shape_may_come_from_a_resident_result(kiln):
    x = sample("float32", (2, 3, 4))
    with kiln.run("Shape", x.T, keep=True) as shape:
        assert_same(kiln.run("Reshape", x, shape), x.reshape(4, 3, 2))
    with kiln.run("Shape", x.reshape(1, 6, 4), keep=True) as shape:
        assert_same(kiln.run("Reshape", x, shape), x.reshape(1, 6, 4))


_X = np.zeros((2, 3, 4), np.float32)
_HUGE = 2**62


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("Concat", [_X, _X[:, :2]], {"axis": 0}),
        ("Concat", [_X, _X[0]], {"axis": 0}),
        ("Concat", [_X, _X[:1]], {"axis": 1}),
        ("Split", [_X], {"split": [1, 2]}),
        ("Split", [_X], {"split": [3, -1]}),
        ("Split", [_X], {"split": [2**63 - 1, 2**63 - 1, 4]}),
        ("Split", [_X], {"num_outputs": 0}),
        ("Slice", [_X], {"starts": [0], "ends": [1], "steps": [0]}),
        ("Slice", [_X], {"starts": [0, 0], "ends": [1]}),
        ("Slice", [_X], {"starts": [0, 0], "ends": [1, 1], "axes": [0, -3]}),
        ("Pad", [_X], {"pads": [1, 1]}),
        ("Pad", [_X], {"pads": [-2, 0, 0, -1, 0, 0]}),
        ("Pad", [_X], {"pads": [2**63 - 1, 0, 0, 2**63 - 1, 0, 0]}),
        ("Pad", [_X], {"pads": [-(2**63), 0, 0, -(2**63), 0, 0]}),
        ("Pad", [_X[:0]], {"pads": [1, 0, 0, 0, 0, 0], "mode": "edge"}),
        ("Pad", [_X[:0]], {"pads": [1, 0, 0, 0, 0, 0], "mode": "wrap"}),
        ("Tile", [_X], {"repeats": [2, 2]}),
        ("Tile", [_X], {"repeats": [1, -1, 1]}),
        ("Tile", [_X], {"repeats": [1, 1, _HUGE]}),
        ("Expand", [_X], {"shape": [3, 3, 4]}),
        ("Expand", [_X], {"shape": [-1, 3, 4]}),
        ("Expand", [_X], {"shape": [1] * 13}),
        ("Transpose", [_X], {"perm": [0, 1]}),
        ("Transpose", [_X], {"perm": [0, 1, 1]}),
        ("Reshape", [_X], {"shape": [5, -1]}),
        ("Reshape", [_X], {"shape": [-1, -1]}),
        ("Reshape", [_X], {"shape": [-2, -12]}),
        ("Reshape", [_X], {"shape": [2, 3, 4, 0]}),
        ("Reshape", [_X], {"shape": [_HUGE + 6, 4]}),
        ("Reshape", [_X[:0]], {"shape": [0, -1], "allowzero": 1}),
        ("Flatten", [_X], {"axis": 4}),
        ("Squeeze", [_X], {"axes": [0]}),
        ("Unsqueeze", [_X], {"axes": [0, 0]}),
        ("Unsqueeze", [_X], {"axes": list(range(10))}),
        ("DepthToSpace", [_X[None]], {"blocksize": 2}),
        ("DepthToSpace", [_X[None]], {"blocksize": 2**32}),
        ("SpaceToDepth", [_X[None]], {"blocksize": 2}),
        ("SpaceToDepth", [_X[None]], {"blocksize": 0}),
        ("Trilu", [_X[0, 0]], {}),
        ("Range", [], {"start": 0, "limit": 1, "delta": 0}),
        ("Range", [], {"start": 0, "limit": np.inf, "delta": 1}),
        ("Range", [], {"start": np.nan, "limit": 1, "delta": 1}),
        ("Constant", [], {}),
        ("Constant", [], {"value_int": 1, "value_float": 1.0}),
        ("ConstantOfShape", [], {"shape": [-1]}),
        ("ConstantOfShape", [], {"shape": [2], "value": np.float32([1, 2])}),
    ],
)
def test_a_move_that_has_no_meaning_is_refused(kiln, op, inputs, options):
    with fails("INVALID_ARGUMENT", op):
        kiln.run(op, *inputs, **options)
