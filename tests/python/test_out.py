"""`out=`, on both transports, with arrays from `empty` and from NumPy."""

import numpy as np
import pytest

import opkiln
from opkiln import dsl
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.samples import ramp
from tests.e2e.support.wire import KIB, MIB

pytestmark = pytest.mark.parametrize("transport", ["shared", "grpc"])

# Inside a message, in one piece, and in many.
sizes = pytest.mark.parametrize("side", [4, 256, 1024])


@pytest.fixture(params=["empty", "numpy"])
def copy_of(request, client):
    def copy(values):
        array = (client if request.param == "empty" else np).empty(values.shape, values.dtype)
        array[...] = values
        return array

    return copy


def square(side):
    return ramp(4 * side * side).reshape(side, side)


@sizes
def test_the_output_lands_in_out_and_nowhere_beside_it(client, wait, copy_of, side):
    x, old = square(side), np.full((2 * side, side), 9, np.float32)
    for view in lambda y: y[1 : side + 1], lambda y: y[::-2], lambda y: y[side:].T:
        whole, expected = copy_of(old), old.copy()
        view(expected)[...] = -x
        out = view(whole)
        assert wait(client.run("Neg", x, out=out)) is out
        assert_same(whole, expected)


@sizes
def test_out_may_overlap_the_inputs(client, wait, copy_of, side):
    old, other = ramp(4 * side * (side + 1)).reshape(-1, side), square(side)
    calls = [
        ("Add", np.add, lambda x: (x, x, x)),
        ("Sub", np.subtract, lambda x: (other, x[1:], x[1:])),
        ("Neg", np.negative, lambda x: (x[:-1], x[1:])),
        ("Neg", np.negative, lambda x: (x[1:], x[:-1])),
        ("Neg", np.negative, lambda x: (x[::-1], x)),
        ("Add", np.add, lambda x: (x, x[1], x)),
        ("Add", np.add, lambda x: (x[:-1], x[1:], x[:-1])),
        ("Identity", np.copy, lambda x: (x[:-1], x[1:])),
        ("Transpose", np.transpose, lambda x: (x[1:], x[1:])),
    ]
    for op, formula, arguments in 2 * calls:
        x, expected = copy_of(old), old.copy()
        *inputs, out = arguments(expected)
        out[...] = formula(*inputs).copy()
        *inputs, out = arguments(x)
        wait(client.run(op, *inputs, out=out))
        assert_same(x, expected, op)


def test_a_product_may_land_in_its_factor(client, wait, copy_of):
    old = np.random.default_rng(0).integers(-9, 9, (300, 300)).astype(np.float32)
    x = copy_of(old)
    wait(client.run("MatMul", x, x, out=x))
    assert_same(x, old @ old)


def test_each_output_has_an_array_or_none(client, wait, copy_of):
    x = copy_of(ramp(3 * MIB).reshape(3, -1))
    rows, first = np.split(x.copy(), 3), copy_of(x[:1])
    outputs = wait(client.run("Split", x, num_outputs=3, outputs=3, out=[x[2:], None, first]))
    assert outputs[2] is first
    for output, row in zip(outputs, rows, strict=True):
        assert_same(output, row)
    assert_same(x[2:], rows[0])


def test_a_function_a_model_and_a_flow_take_out(client, wait, copy_of):
    x = square(256)
    out, places = copy_of(x), copy_of(np.zeros((2, x.size - 1), np.int64))
    assert wait(client.run(opkiln.operator(lambda x: dsl.vadd(x, x)), x, out=out)) is out
    assert_same(out, x + x)

    graph = opkiln.v1.kiln_pb2.Graph(
        inputs=[{"name": "x"}],
        nodes=[{"name": "y", "op": "Neg", "inputs": ["x"]}],
        outputs=[{"name": "y"}],
    )
    model = wait(client.load_graph(graph))
    assert wait(model.run({"x": out}, out=[out]))[0] is out
    assert_same(out, -(x + x))

    wait(client.run("NonZero", x, out=places))
    assert_same(places, np.array(np.nonzero(x)))


def test_an_out_that_does_not_suit_is_named_and_left_alone(client, wait, copy_of):
    x = ramp(256 * KIB)
    longer, integers, frozen = copy_of(ramp(MIB)), copy_of(x.view(np.int32)), copy_of(x)
    frozen.flags.writeable = False
    for words, options in [
        ("out is float32[262144], but the result is float32[65536]", {"out": longer}),
        ("out is int32[65536], but", {"out": integers}),
        ("out is read-only", {"out": frozen}),
        ("out must be an array, not int", {"out": 3}),
        ("room for 2 outputs", {"out": [None, None]}),
        ("only one of out and keep", {"out": longer, "keep": True}),
    ]:
        with fails("INVALID_ARGUMENT", words):
            wait(client.run("Neg", x, **options))
    assert_same(longer, ramp(MIB))
    assert_same(integers, x.view(np.int32))
    assert_same(frozen, x)


def test_a_functions_own_parameter_named_out_stays_an_attribute(client, wait):
    @opkiln.operator
    def scaled(x, out=1):
        return dsl.vmuls(x, out)

    assert wait(client.run(scaled, np.float32([1, 2]), out=3)).tolist() == [3, 6]
