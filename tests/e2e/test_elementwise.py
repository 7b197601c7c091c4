"""Elementwise operators against the oracle, for every dtype and instruction set."""

import ml_dtypes
import numpy as np
import pytest

from tests.e2e.support.asserts import assert_same
from tests.e2e.support.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, bits_of, cast
from tests.e2e.support.oracle import BINARY, DTYPES, UNARY, with_dtypes
from tests.e2e.support.samples import (
    LENGTHS,
    body_and_tails,
    edge_values,
    every_value,
    random_bits,
    sample,
    with_neighbours,
)


@pytest.mark.parametrize(("op", "dtype"), with_dtypes(UNARY))
def test_unary_operators_handle_edge_values_in_body_and_tail(
    check, check_body_and_tails, op, dtype
):
    check_body_and_tails(op, edge_values(dtype))
    check(op, sample(dtype, 1061))


def every_pair(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


@pytest.mark.parametrize(("op", "dtype"), with_dtypes([*BINARY, "PRelu", "SwiGLU"]))
def test_binary_operators_handle_every_pair_of_edge_values_in_body_and_tail(
    check, check_body_and_tails, op, dtype
):
    check_body_and_tails(op, *every_pair(edge_values(dtype)))
    check(op, sample(dtype, 1061, seed=1), sample(dtype, 1061, seed=2))


@pytest.mark.parametrize(
    ("op", "dtype"), with_dtypes(["Div", "Mod"]) + with_dtypes(["Max", "Min", "Pow"], FLOATS)
)
def test_edge_values_hold_against_a_scalar_on_either_side(check, op, dtype):
    edges = edge_values(dtype)
    row = np.resize(edges, 128 + 7)
    for scalar in map(np.asarray, edges):
        check(op, row, scalar)
        check(op, scalar, row)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
def test_lengths_around_the_vector_width_are_computed_to_their_end(check, dtype):
    for length in LENGTHS:
        a, b = sample(dtype, length, seed=1), sample(dtype, length, seed=2)
        check("Sub", a, b)
        check("Less", a, b)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((), ()),
        ((), (1,)),
        ((2, 3, 4, 5), (4, 5)),
        ((2, 1, 64), (2, 128, 64)),
        ((4, 3, 1, 5), (1, 1, 2, 1)),
        ((2, 1, 2, 1, 2, 1, 2, 1), (1, 3, 1, 3, 1, 3, 1, 3)),
        ((100_003, 1), (1, 3)),
        ((3, 1), (100_003,)),
        ((0, 3), (1, 3)),
        ((5, 1), (0,)),
    ],
)
def test_shapes_broadcast_as_in_numpy(check, left, right):
    a, b = sample("float32", left, seed=1), sample("float32", right, seed=2)
    check("Sub", a, b)
    check("Sub", b, a)


@pytest.mark.parametrize("op", UNARY)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 8])
def test_unary_operators_keep_scalar_and_empty_shapes(check, op, shape):
    check(op, sample("float32" if "float32" in DTYPES[op] else DTYPES[op][0], shape))


@pytest.mark.parametrize("op", ["Max", "Min", "Sum", "Mean"])
@pytest.mark.parametrize("count", [1, 3, 64])
def test_variadic_operators_take_any_number_of_inputs(check, op, count):
    shapes = [(5, 19), (19,), (5, 1), ()]
    check(op, *(sample("float16", shapes[i % 4], seed=i) for i in range(count)))


@pytest.mark.parametrize("dtype", ALL)
def test_where_takes_any_nonzero_byte_as_true(check, dtype):
    for x in body_and_tails(edge_values(dtype)):
        check("Where", np.resize(edge_values("bool"), len(x)), x, x[::-1])
    check("Where", sample("bool", (3, 1, 1)), sample(dtype, (5, 1), 1), sample(dtype, 37, 2))


@pytest.mark.parametrize(("op", "dtype"), with_dtypes(BINARY, ["int8", "uint8"]))
def test_every_pair_of_8_bit_integers(check, op, dtype):
    check(op, every_value(dtype)[:, None], every_value(dtype))


@pytest.mark.parametrize(("op", "dtype"), with_dtypes(BINARY, ["float16", "bfloat16"]))
def test_every_16_bit_float_against_random_bit_patterns(check, op, dtype):
    values = every_value(dtype)
    check(op, values, np.random.default_rng(0).permutation(values))


def test_bfloat16_add_is_bit_exact_for_20_million_elements(kiln):
    rng = np.random.default_rng(0)
    a, distance = rng.integers(0, 1 << 16, (2, 20_000_000), np.uint16)
    # Most exponents are close, or the sum would nearly always be one of its terms.
    b = a ^ (distance & 0x87FF)
    b[::16] = distance[::16]
    with np.errstate(all="ignore"):
        exact = (a.astype(np.uint32) << 16).view("f4") + (b.astype(np.uint32) << 16).view("f4")
    nearest_even = (bits_of(exact) + 0x7FFF + (bits_of(exact) >> 16 & 1)) >> 16

    result = bits_of(kiln.run("Add", a.view(ml_dtypes.bfloat16), b.view(ml_dtypes.bfloat16)))

    assert np.where(np.isnan(exact), result & 0x7FFF > 0x7F80, result == nearest_even).all()


@pytest.mark.parametrize("dtype", NUMBERS)
def test_a_remainder_is_exact_and_has_the_sign_that_fmod_asks_for(
    check, check_body_and_tails, dtype
):
    check_body_and_tails("Mod", *every_pair(edge_values(dtype)), fmod=1)
    for fmod in (0, 1):
        # Random exponents give quotients far past any float's digits.
        check("Mod", random_bits(dtype, 10_007, 1), random_bits(dtype, 10_007, 2), fmod=fmod)
        check("Mod", sample(dtype, 10_007, 1), sample(dtype, 10_007, 2), fmod=fmod)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_a_shift_by_the_width_or_more_shifts_everything_out(check, dtype, direction):
    counts = np.concatenate([np.arange(66).astype(dtype), edge_values(dtype)])
    check("BitShift", edge_values(dtype)[:, None], counts, direction=direction)
    check("BitShift", edge_values(dtype), counts[:, None], direction=direction)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_clip_is_max_then_min_for_every_edge_value_as_either_bound(check, dtype):
    row = np.resize(edge_values(dtype), 128 + 7)
    bounds = [*map(np.asarray, edge_values(dtype))]
    for index, bound in enumerate(bounds):
        check("Clip", row, bound)
        check("Clip", row, None, bound)
        for other in bounds[index % 3 :: 3]:
            check("Clip", row, bound, other)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_an_integer_attribute_never_passes_through_a_float(isa_kiln, dtype):
    x, bound = np.array([0, 2**63 - 1], dtype), 2**53 + 1
    assert_same(
        isa_kiln.run("Clip", x, min=bound, max=bound + 2), np.array([bound, bound + 2], dtype)
    )
    assert_same(
        isa_kiln.run("Pad", x[:0], pads=[1, 0], constant_value=bound), np.array([bound], dtype)
    )
    assert_same(isa_kiln.run("Constant", value_ints=[bound]), np.int64([bound]))
    assert_same(
        isa_kiln.run("Range", start=bound, limit=bound + 2, delta=1), np.int64([bound, bound + 1])
    )


@pytest.mark.parametrize("op", ["Round", "Floor", "Ceil"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_to_whole_numbers_at_ties_and_where_fractions_end(check_body_and_tails, op, dtype):
    last_fraction = 2.0 ** ml_dtypes.finfo(dtype).nmant
    points = np.array([0.5, 1.5, 2.5, 3.5, last_fraction - 0.5, last_fraction, 2**31, 2**63])
    check_body_and_tails(op, with_neighbours(cast(np.concatenate([points, -points]), dtype)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("IsInf", {"detect_negative": 0}),
        ("IsInf", {"detect_positive": 0}),
        ("Gelu", {"approximate": "tanh"}),
        ("Celu", {"alpha": 2.5}),
        ("Elu", {"alpha": 2.5}),
        ("Selu", {"alpha": 2.5, "gamma": 0.75}),
        ("Swish", {"alpha": 1.702}),
        ("Swish", {"alpha": -1.0}),
        ("LeakyRelu", {"alpha": -2.0}),
        ("HardSigmoid", {"alpha": -0.5, "beta": 0.25}),
        ("ThresholdedRelu", {"alpha": -0.5}),
        ("Shrink", {"lambd": 1.0, "bias": 3.0}),
    ],
)
def test_attributes_keep_the_limits_and_special_values(
    check, check_body_and_tails, op, options, dtype
):
    check_body_and_tails(op, edge_values(dtype), **options)
    check(op, np.linspace(-120, 120, 4001).astype(dtype), **options)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("bias", [-2.0, 3.0, -2.5])
def test_shrinking_integers_handles_edge_values(check, dtype, bias):
    for x in body_and_tails(edge_values(dtype)):
        check("Shrink", x, bias=bias)


def test_shrinking_integers_wraps_by_a_whole_bias_and_saturates_by_a_fraction(kiln):
    x = np.uint8([0, 10, 255])
    assert kiln.run("Shrink", x, bias=-2.0).tolist() == [0, 12, 1]
    assert kiln.run("Shrink", x, bias=-2.5).tolist() == [0, 12, 255]


@pytest.mark.parametrize("base", NUMBERS)
def test_pow_takes_an_exponent_of_another_dtype(check, base):
    small = np.arange(-5, 12)
    for exponent in ["int32", "uint64", "float16", "float32", "float64"]:
        x, y = (np.concatenate([edge_values(d), cast(small, d)]) for d in (base, exponent))
        check("Pow", x[:, None], y)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("op", ["Sum", "Mean"])
def test_a_sum_of_16_bit_inputs_accumulates_in_float32(check, op, dtype):
    check(op, np.full(71, 2048, dtype), *63 * [np.ones(71, dtype)])
    check(op, *(np.full(71, value, dtype) for value in (60_000, 60_000, -60_000)))
