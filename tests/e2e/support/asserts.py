"""Assertions that NumPy lacks: they tell -0 from +0, and take any NaN for a NaN."""

from contextlib import contextmanager

import numpy as np
import pytest

import opkiln
from tests.e2e.support import oracle
from tests.e2e.support.dtypes import bits_of, is_float
from tests.e2e.support.formats import data_of, describe


def _rank(array):
    """Integers in the order of the values."""
    if array.dtype == bool:
        return bits_of(array)
    if not is_float(array.dtype):
        return array
    bits = array.view(f"i{array.itemsize}")
    sign = 8 * array.itemsize - 1
    return bits ^ (bits >> sign & (1 << sign) - 1)


def _has_bits(array, other):
    return bool((bits_of(array) == bits_of(other)).all())


@np.errstate(invalid="ignore")
def assert_between(actual, low, high, context=""):
    assert describe(actual) == describe(low), (
        f"{context}: got {describe(actual)}, want {describe(low)}"
    )
    is_exact = low is high
    actual, low, high = map(data_of, (actual, low, high))
    if is_exact and _has_bits(actual, low):
        return
    right = (_rank(low) <= _rank(actual)) & (_rank(actual) <= _rank(high))
    if is_float(actual.dtype):
        right = np.where(np.isnan(low), np.isnan(actual), right)
    if not right.all():
        at = np.unravel_index(np.argmin(right), right.shape)
        got = bits_of(actual)[at] if actual.dtype == bool else actual[at]
        raise AssertionError(
            f"{context}: {right.size - right.sum()} of {right.size} are wrong; at "
            f"{[int(i) for i in at]} got {got!r}, want {low[at]!r} to {high[at]!r}"
        )


def assert_same(actual, expected, context=""):
    if not isinstance(expected, opkiln.Tensor):
        expected = np.asarray(expected)
    assert_between(actual, expected, expected, context)


def describe_call(op, inputs, options):
    shown = [repr(x) if x is None or 0 < data_of(x).size <= 8 else describe(x) for x in inputs]
    return f"{op}({', '.join(shown)}) {options}"


@contextmanager
def blaming(where, op, inputs, options):
    """Names the call in a failure. Describing every call would take longer than checking it."""
    try:
        yield
    except (AssertionError, opkiln.Error) as failure:
        failure.add_note(f"on {where}: {describe_call(op, inputs, options)}")
        raise


def assert_agrees(kiln, op, *inputs, **options):
    """Runs a call, checks each output against the oracle, and returns the outputs."""
    return assert_all_agree({"the server": kiln}, op, *inputs, **options)


def _may_use_amx(op, inputs):
    """It adds in an order of its own, which is the one exception to the same bits everywhere."""
    return op in oracle.PRODUCTS and any(getattr(x, "dtype", None) == "bfloat16" for x in inputs)


def assert_all_agree(clients, op, *inputs, **options):
    """The same for several clients, by name. Each must give the bits that are returned."""
    allowed, first = oracle.expect(op, *inputs, **options), None
    for name, client in clients.items():
        with blaming(name, op, inputs, options):
            outputs = client.call(op, *inputs, **options).outputs
            if first is None or _may_use_amx(op, inputs):
                for output, bounds in zip(outputs, allowed, strict=True):
                    assert_between(output, *bounds, "against the oracle")
            else:
                for output, same in zip(outputs, first, strict=True):
                    assert_same(output, same, "against the first server")
        first = first or outputs
    return first


def assert_error(error, code, *words):
    """`error` has this status code's name, and a message with each of `words`."""
    assert error is not None, f"want {code}, but the call succeeded"
    assert error.code.name == code, str(error)
    for word in words:
        assert word in error.message, f"{word!r} is not in {error.message!r}"


@contextmanager
def fails(code, *words):
    with pytest.raises(opkiln.Error) as caught:
        yield caught
    assert_error(caught.value, code, *words)
