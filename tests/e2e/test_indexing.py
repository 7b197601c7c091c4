"""Gathers and scatters: indices from either end, repeated, and out of range."""

import numpy as np
import pytest

from tests.e2e.support.asserts import assert_error, fails
from tests.e2e.support.dtypes import FLOATS, INTEGERS, NUMBERS
from tests.e2e.support.samples import LENGTHS, edge_values, sample

_SIZE = 37


def _updates(x, *shape):
    return sample(x.dtype, shape, seed=1)


# Each takes a matrix of _SIZE by _SIZE and a list of indices, and gives a call.
_CALLS = {
    "Gather rows": lambda x, i: ([x, i], {}),
    "Gather columns": lambda x, i: ([x, i], {"axis": 1}),
    "GatherElements": lambda x, i: ([x, i[None]], {"axis": 1}),
    "GatherND rows": lambda x, i: ([x, i[:, None]], {}),
    "GatherND first": lambda x, i: ([x, np.stack([i, i * 0 + 1], 1)], {}),
    "GatherND second": lambda x, i: ([x, np.stack([i * 0 + 1, i], 1)], {}),
    "ScatterElements": lambda x, i: ([x, i[None], _updates(x, 1, len(i))], {"axis": 1}),
    "ScatterND rows": lambda x, i: ([x, i[:, None], _updates(x, len(i), _SIZE)], {}),
    "ScatterND second": lambda x, i: ([x, np.stack([i * 0 + 1, i], 1), _updates(x, len(i))], {}),
}
each_call = pytest.mark.parametrize("name", _CALLS)


def run(call, name, indices, dtype="float32", **more):
    inputs, options = _CALLS[name](sample(dtype, (_SIZE, _SIZE)), indices)
    return call(name.split()[0], *inputs, **options, **more)


def in_range(count, dtype="int64"):
    least = max(np.iinfo(dtype).min, -_SIZE)
    return np.random.default_rng(0).integers(least, _SIZE, count).astype(dtype)


@each_call
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
def test_negative_indices_count_from_the_end_and_the_last_update_wins(check, name, dtype):
    for count in [0, *LENGTHS, 20_011]:
        run(check, name, in_range(count), dtype)


@each_call
def test_indices_may_have_any_integer_dtype(check, name):
    for dtype in INTEGERS:
        run(check, name, in_range(71, dtype))


def test_a_narrow_index_counts_from_the_end_of_a_longer_axis(check):
    x = sample("float32", (1, 70_000))
    for indices in (np.int8([[-1, -128, 127]]), np.uint8([[255, 128, 0]]), np.int16([[-1, 0, 1]])):
        check("Gather", x, indices, axis=1)
        check("GatherElements", x, indices, axis=1)
        check("ScatterElements", x, indices, x[:, :3], axis=1)
        check("OneHot", indices, np.array(300), np.float32([0, 1]))


@each_call
@pytest.mark.parametrize(
    ("dtype", "wrong"),
    [
        ("int32", [_SIZE, -_SIZE - 1, 2**31 - 1, -(2**31)]),
        ("int64", [_SIZE, -_SIZE - 1, 2**32, 2**32 + 1, -(2**32), 2**62, 2**63 - 1, -(2**63)]),
        ("uint8", [255]),
        ("uint32", [2**32 - 1]),
        ("uint64", [2**64 - 1, 2**63]),
    ],
)
def test_an_index_out_of_range_is_named_in_body_and_tail(isa_kiln, name, dtype, wrong):
    for index in wrong:
        for position in (0, 13, 70):
            indices = in_range(71, dtype)
            indices[position] = index
            with fails("INVALID_ARGUMENT", name.split()[0], str(index)):
                run(isa_kiln.run, name, indices)


@each_call
def test_a_large_call_fails_wherever_its_wrong_index_is_and_keeps_nothing(kiln, name):
    count = 100_003 if name.endswith(("rows", "columns")) else 2_000_003
    resident = sum(device.resident_bytes for device in kiln.status().devices)
    for position, keep in [(0, False), (count // 2, True), (count - 1, False)]:
        indices = in_range(count)
        indices[position] = 12345
        with fails("INVALID_ARGUMENT", "12345"):
            run(kiln.run, name, indices, keep=keep)
    assert sum(device.resident_bytes for device in kiln.status().devices) <= resident


def test_a_stream_that_has_begun_its_output_still_ends_in_the_error(stream):
    indices = in_range(2_000_003)
    indices[-1] = 12345
    stream.send_call(1, "Gather", sample("float32", _SIZE), indices)
    reply = stream.finish(1)
    assert_error(reply.error, "INVALID_ARGUMENT", "12345")
    assert reply.stats is None
    stream.assert_usable()


def test_the_same_wrong_index_is_named_whatever_the_threads(kiln):
    indices = in_range(2_000_003)
    indices[700_001::100_000] = 1000 + np.arange(14)
    for _ in range(5):
        with fails("INVALID_ARGUMENT", "1000"):
            kiln.run("Gather", sample("float32", _SIZE), indices)


def test_no_index_is_in_the_range_of_an_empty_axis(kiln):
    x, index = np.zeros((0, 3), np.float32), np.zeros((1, 1), np.int64)
    for op, *more in [
        ("Gather",),
        ("GatherElements",),
        ("GatherND",),
        ("ScatterElements", np.zeros((1, 1), np.float32)),
        ("ScatterND", np.zeros((1, 3), np.float32)),
    ]:
        with fails("INVALID_ARGUMENT", op):
            kiln.run(op, x, index, *more)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min", "mean"])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_scatter_combines_every_pair_of_edge_values(check, reduction, dtype):
    edges = edge_values(dtype)
    x, rows = np.tile(edges, (len(edges), 1)), np.arange(len(edges))[:, None]
    check("ScatterND", x, rows, x.T, reduction=reduction)
    check("ScatterElements", x, np.broadcast_to(rows, x.shape), x.T, reduction=reduction)
    for name in ("ScatterElements", "ScatterND rows"):
        run(check, name, in_range(135), dtype, reduction=reduction)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_scatter_accumulates_in_float32(check, dtype):
    x, indices, ones = np.zeros(3, dtype), np.ones(5000, np.int64), np.ones(5000, dtype)
    check("ScatterElements", x, indices, ones, reduction="add")
    check("ScatterND", x, indices[:, None], ones, reduction="add")


@pytest.mark.parametrize("dtype", NUMBERS)
def test_one_hot_is_all_off_for_an_index_out_of_range(check, dtype):
    edges = edge_values(dtype)
    edges = edges[~np.isnan(edges)] if dtype in FLOATS else edges
    indices = np.concatenate([edges, np.linspace(-20, 20, 81).astype(np.int64).astype(dtype)])
    for axis in (0, 1):
        check("OneHot", indices, np.array(17), np.float16([-0.0, 3]), axis=axis)


_X, _I = np.zeros((2, 3), np.float32), np.zeros((2, 3), np.int64)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("Gather", [_X, _X], {}),
        ("Gather", [_X, _I], {"axis": 2}),
        ("Gather", [_X, np.zeros((1,) * 12, np.int64)], {}),
        ("GatherElements", [_X, _I[0]], {}),
        ("GatherElements", [_X, _I.T], {"axis": 1}),
        ("GatherND", [_X, _I], {}),
        ("GatherND", [_X, _I[:1, :1]], {"batch_dims": 1}),
        ("GatherND", [_X, _I[:, :1]], {"batch_dims": 2}),
        ("ScatterElements", [_X, _I, _X[:1]], {}),
        ("ScatterElements", [_X, _I.T, _X.T], {"axis": 1}),
        ("ScatterND", [_X, _I[:, :1], _X[:, :2]], {}),
        ("ScatterND", [_X, _I, _X[:, 0]], {}),
        ("OneHot", [_I, np.array(-1), _X[:, 0]], {}),
        ("OneHot", [_I, np.array(3), _X[0]], {}),
    ],
)
def test_indices_that_do_not_fit_their_tensor_are_refused(kiln, op, inputs, options):
    with fails("INVALID_ARGUMENT", op):
        kiln.run(op, *inputs, **options)
