"""Every math function and activation keeps the budget that docs/numerics.md gives it."""

import re

import numpy as np
import pytest

from tests.e2e.support.dtypes import FLOATS, cast
from tests.e2e.support.oracle import activations, functions
from tests.e2e.support.oracle.answer import ulp
from tests.e2e.support.oracle.budgets import CEILING, ULPS
from tests.e2e.support.samples import body_and_tails, every_value, random_bits, with_neighbours

_FORMULAS = {name: row[0] for name, row in (functions.UNARY | activations.FORMULAS).items()}
each_function = pytest.mark.parametrize("name", [*_FORMULAS, "Sqrt", "Reciprocal", "HardSigmoid"])


def run(call, name, *inputs):
    op, _, approximate = name.partition(" ")
    return call(op, *inputs, approximate=approximate) if approximate else call(op, *inputs)


def float32_stride(count, seed=0):
    """One random pattern from each of `count` equal stretches of all float32."""
    step = 2**32 // count
    bits = np.arange(count) * step + np.random.default_rng(seed).integers(step, size=count)
    return bits.astype(np.uint32).view(np.float32)


@np.errstate(all="ignore")
def assert_within_budget(name, actual, formula, *inputs):
    """Sharper than the oracle's interval, whose ends are rounded to float32."""
    exact = formula(*(x.astype(np.float64) for x in inputs))
    errors = np.abs(actual - exact) / ulp(exact, np.float32)
    errors = np.where(np.isfinite(actual) & np.isfinite(exact), errors, 0)
    worst = errors.argmax()
    assert errors[worst] <= ULPS[name], f"at {[x[worst] for x in inputs]}"


def test_the_table_has_every_function_and_no_math_function_is_over_the_ceiling():
    assert ULPS.keys() == {*_FORMULAS, "Pow"}
    assert all(ULPS[name] <= CEILING for name in [*functions.RULES, "Sigmoid"])


@each_function
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_input(check, name, dtype):
    run(check, name, every_value(dtype))


@each_function
def test_a_stride_through_float32(check, name):
    x = np.concatenate([float32_stride(1 << 19), np.linspace(-110, 110, 1 << 17, dtype=np.float32)])
    (y,) = run(check, name, x)
    if name in _FORMULAS:
        assert_within_budget(name, y, _FORMULAS[name], x)


@each_function
def test_float64_inputs_from_every_binade(check, name):
    rng = np.random.default_rng(0)
    moderate = rng.choice([-1, 1], 20_000) * 2 ** rng.uniform(-10, 9.6, 20_000)
    run(check, name, np.concatenate([random_bits("float64", 20_000), moderate]))


@each_function
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_where_results_overflow_underflow_or_turn_in_body_and_tail(
    check_body_and_tails, name, dtype
):
    info = np.finfo(dtype)
    logs = np.log(
        np.array([info.max, info.smallest_normal, info.smallest_subnormal, info.eps], float)
    )
    points = np.array([*logs, *logs / 2, logs[0] + np.log(2), np.sqrt(info.max), 0.5, 1, 2, 2.5, 3])
    x = with_neighbours(np.concatenate([points, -points]).astype(dtype))
    run(check_body_and_tails, name, x)


@pytest.mark.parametrize("op", ["Sin", "Cos", "Tan"])
def test_trigonometry_beside_multiples_of_half_pi_in_body_and_tail(check, op):
    multiples = np.concatenate([np.arange(1, 50_000), 2.0 ** np.arange(16, 126)]) * np.pi / 2
    check(op, with_neighbours(multiples.astype(np.float32)))
    # One huge lane must not disturb its small neighbours. The first is the closest of all float32.
    hardest = np.float32(
        [16367173 * 2.0**72, 0.5, 252.89821, 1e-30, -3e38, 2.1999385e10, np.inf, 1]
    )
    for x in body_and_tails(hardest):
        check(op, x)


@np.errstate(all="ignore")
def hard_powers(dtype, count):
    """Pairs whose results cover the dtype's range, where an error in the logarithm is magnified."""
    rng = np.random.default_rng(0)
    reach = {"float16": 26, "float64": 1080}.get(dtype, 152)
    x = cast(2 ** (rng.uniform(-reach, reach, count) * 2.0 ** -rng.integers(30, size=count)), dtype)
    y = cast(rng.uniform(-reach, reach, count) / np.log2(x.astype(np.float64)), dtype)
    return np.concatenate([x, -x]), np.concatenate([y, np.rint(y)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_pow_over_its_whole_range(check, dtype):
    x, y = hard_powers(dtype, 1 << 17)
    (z,) = check("Pow", x, y)
    if dtype == "float32":
        assert_within_budget("Pow", z, np.power, x, y)
    check("Pow", random_bits(dtype, 1 << 16, 1), random_bits(dtype, 1 << 16, 2))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_pow_of_every_16_bit_base_and_exponent(check, dtype):
    for other in np.array([2, 3, -1, 0.5, -2.5, 0.99], dtype):
        check("Pow", every_value(dtype), np.asarray(other))
        check("Pow", np.asarray(other), every_value(dtype))


@pytest.mark.parametrize("name", ULPS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_the_kernel_is_vector_code_without_a_call(isa_kiln, name, dtype):
    def explain(*arguments, **attributes):
        return isa_kiln.explain(*arguments, assembly=True, **attributes)

    text = run(explain, name, *[f"{dtype}[1000]"] * (1 + (name == "Pow")))
    assert re.search(r"\b[yz]mm\d|\bv\d+\.4s", text)
    assert not re.search(r"^\s+(call\w*|blr?)\s", text, re.MULTILINE)
