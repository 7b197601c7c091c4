"""Cast between every two dtypes, out_dtype, and the widening of mixed inputs."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.calls import example_call
from tests.e2e.support.dtypes import ALL, FLOATS, NUMBERS, ROUND_MODES, cast, is_float
from tests.e2e.support.oracle import DTYPES, with_dtypes
from tests.e2e.support.samples import (
    edge_values,
    every_value,
    random_bits,
    sample,
    with_neighbours,
)


def turning_points(target):
    """Where a conversion to `target` changes its answer: ties, and the ends of the range."""
    if target == "bool":
        return [0]
    if not is_float(target):
        low, high = np.iinfo(target).min, np.iinfo(target).max
        halves = [low - 0.5, high - 0.5, high + 0.5, 0.5, -0.5, 1.5, -1.5, 2.5, -2.5, 2**23 - 0.5]
        return [low, high, high + 1, 1, -1, 2, -2, *halves]
    info = ml_dtypes.finfo(target)
    digits = info.nmant + 1
    points = [
        2**top + odd * 2 ** (top - digits) for top in (0, 14, 30, 54, 62, 63) for odd in (1, 3)
    ]
    if target != "float64":
        points += [
            float(info.max),
            2**info.maxexp - 2 ** (info.maxexp - 1 - digits),
            2**info.maxexp,
        ]
        points += [float(info.smallest_subnormal) * halves / 2 for halves in (1, 3)]
    return points + [-point for point in points]


def hard_inputs(source, target):
    """A neighbour of a tie shows double rounding: the first rounding makes it the tie."""
    if source == "bool":
        return edge_values(source)
    points = turning_points(target)
    if is_float(source):
        near = cast(np.array([float(point) for point in points]), source)
    else:
        info = np.iinfo(source)
        near = np.array([int(p) for p in points if info.min <= p <= info.max], source)
    return np.concatenate([edge_values(source), with_neighbours(near)])


@pytest.mark.parametrize("target", ALL)
@pytest.mark.parametrize("source", ALL)
def test_cast_rounds_once_and_saturates_in_body_and_tail(
    check, check_body_and_tails, source, target
):
    check_body_and_tails("Cast", hard_inputs(source, target), to=target)
    check("Cast", sample(source, 1061), to=target)


_OFTEN_ROUNDED = [
    *[("float32", target) for target in ("float16", "bfloat16", "int8", "int32", "uint64")],
    *[("float64", target) for target in ("float16", "bfloat16", "float32", "int64", "uint32")],
    *[("float16", "bfloat16"), ("bfloat16", "float16"), ("float16", "uint8"), ("int16", "float16")],
    *[("int32", "float32"), ("uint32", "bfloat16"), ("int64", "float32"), ("int64", "float64")],
    *[("uint64", "float16"), ("uint64", "float64"), ("int64", "int8"), ("float32", "bool")],
]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        pytest.param(*pair, marks=[pytest.mark.long] * (pair not in _OFTEN_ROUNDED))
        for pair in itertools.product(ALL, ALL)
    ],
)
def test_each_round_mode_rounds_once_in_body_and_tail(check, check_body_and_tails, source, target):
    many = every_value(source) if np.dtype(source).itemsize <= 2 else random_bits(source, 20_000)
    for mode in ROUND_MODES:
        check_body_and_tails("Cast", hard_inputs(source, target), to=target, round_mode=mode)
        for x in sample(source, 1061), many:
            check("Cast", x, to=target, round_mode=mode)


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
@pytest.mark.parametrize("target", ["int32", "float16"])
def test_the_round_modes_of_onnx_concern_only_float8(check, mode, target):
    check("Cast", hard_inputs("float32", target), to=target, round_mode=mode)


@pytest.mark.parametrize("source", ["float16", "bfloat16", "int16", "uint16"])
def test_cast_of_every_16_bit_value(check, source):
    for target in ALL:
        check("Cast", every_value(source), to=target)


@pytest.mark.parametrize("source", ["float32", "float64", "int32", "int64", "uint64"])
def test_cast_of_random_bit_patterns(check, source):
    x = random_bits(source, 1 << 15)
    for target in ALL:
        check("Cast", x, to=target)


@pytest.mark.parametrize(
    ("spelling", "dtype"),
    [
        ("fp16", "float16"),
        ("half", "float16"),
        ("DT_FLOAT16", "float16"),
        ("bf16", "bfloat16"),
        ("float", "float32"),
        ("FP32", "float32"),
        ("Int8", "int8"),
        (10, "float16"),  # ONNX's number for it.
    ],
)
def test_the_usual_spellings_of_a_dtype_work(kiln, spelling, dtype):
    assert_same(kiln.run("Cast", np.int32([3]), to=spelling), np.array([3], dtype))


def check_example(check, op, dtype, **more):
    inputs, options = example_call(op, dtype)
    check(op, *inputs, **options | more)


@pytest.mark.parametrize(("op", "dtype"), with_dtypes(DTYPES, ["float16", "bfloat16"]))
def test_out_dtype_float32_shows_that_nothing_rounds_to_16_bits_inside_a_node(check, op, dtype):
    check_example(check, op, dtype, out_dtype="float32")


@pytest.mark.parametrize("out_dtype", ALL)
def test_out_dtype_converts_the_result_as_cast_would(check, out_dtype):
    for op, dtype in [("Less", "float16"), ("Mul", "bfloat16"), ("Add", "int8")]:
        check_example(check, op, dtype, out_dtype=out_dtype)


def test_out_dtype_follows_a_cast_and_does_not_replace_it(check):
    check("Cast", sample("float32", 37), to="int8", out_dtype="float32")


def test_out_dtype_touches_the_first_output_only(check):
    op = "LayerNormalization"
    check_example(check, op, "float32", out_dtype="float16", outputs=3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_out_dtype_float64_shows_no_more_than_float32_of_what_is_computed_wider(kiln, dtype):
    x, weight = sample("float64", (3, 71)), sample(dtype, 71)
    calls = {
        "DequantizeLinear": [np.arange(70_001, 70_072, dtype=np.int32), np.array(0.013, dtype)],
        "Range": [np.array(each, dtype) for each in (1e-6, 30, 0.3)],
        "RMSNormalization": [x, weight],
        "BatchNormalization": [cast(x, dtype), *np.abs(sample("float64", (4, 71)))],
    }
    for op, inputs in calls.items():
        single = kiln.run(op, *inputs, out_dtype="float32")
        assert_same(kiln.run(op, *inputs, out_dtype="float64"), cast(single, "float64"), op)


@pytest.mark.long
@pytest.mark.parametrize(("op", "dtype"), with_dtypes(DTYPES))
def test_out_dtype_for_every_operator_and_dtype(check, op, dtype):
    inputs, options = example_call(op, dtype)
    own, *_ = check(op, *inputs, **options)
    if own.dtype.name in ("float16", "bfloat16"):
        own, *_ = check(op, *inputs, **options, out_dtype="float32")
    for out_dtype in NUMBERS:
        result, *_ = check(op, *inputs, **options, out_dtype=out_dtype)
        if isinstance(own, np.ndarray):  # A blocked tensor's shape depends on its dtype.
            assert_same(result, cast(own, out_dtype), out_dtype)


def holds(wide, narrow):
    """Whether the extreme values of `narrow` survive in `wide`, as exact Python numbers."""

    def exact(array):
        return (cast(array, "float64") if is_float(array.dtype) else array).tolist()

    values = cast(edge_values(narrow), narrow)
    values = values[~np.isnan(values)]
    return exact(cast(values, wide)) == exact(values)


@pytest.mark.parametrize("left", ALL)
def test_mixed_dtypes_widen_to_the_narrowest_that_loses_nothing(kiln, left):
    condition = sample("bool", 37)
    for right in ALL:
        x, y = (np.resize(edge_values(dtype), 37) for dtype in (left, right))
        lossless = [dtype for dtype in ALL if holds(dtype, left) and holds(dtype, right)]
        if not lossless:
            with fails("INVALID_ARGUMENT", left, right):
                kiln.run("Where", condition, x, y)
            continue
        common = min(lossless, key=lambda dtype: (np.dtype(dtype).itemsize, dtype in FLOATS))
        expected = np.where(condition, cast(x, common), cast(y, common))
        assert_same(kiln.run("Where", condition, x, y), expected, f"{left} with {right}")


def test_mixed_dtypes_widen_before_the_operator_computes(kiln):
    assert_same(kiln.run("Less", np.int32([-1]), np.uint32([2**32 - 1])), [True])
    assert_same(kiln.run("Add", np.int8([127]), np.uint8([255])), np.int16([382]))
    total = kiln.run("Add", np.float16([1 + 2**-10]), np.array([256], "bfloat16"))
    assert_same(total, np.float32([257 + 2**-10]))


@pytest.mark.parametrize(
    ("op", "dtypes", "options"),
    [
        ("Concat", ["int8", "uint8", "bool"], {"axis": 0}),
        ("Sum", ["float16", "bfloat16", "float32"], {}),
        ("Mod", ["uint32", "int8"], {}),
        ("BitwiseXor", ["int8", "uint16"], {}),
        ("LessOrEqual", ["int32", "float32"], {}),
        ("PRelu", ["float16", "float32"], {}),
    ],
)
def test_mixed_dtypes_give_what_a_cast_of_each_would(kiln, op, dtypes, options):
    inputs = [sample(dtype, 71, seed) for seed, dtype in enumerate(dtypes)]
    common = next(
        d for d in ["int16", "int32", "int64", *FLOATS] if all(holds(d, n) for n in dtypes)
    )
    expected = kiln.run(op, *(cast(x, common) for x in inputs), **options)
    assert_same(kiln.run(op, *inputs, **options), expected)
