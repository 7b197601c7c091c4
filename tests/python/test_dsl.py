"""Each primitive of the DSL against NumPy, and what it says of a mistake."""

import inspect
import re

import ml_dtypes
import numpy as np
import pytest

import opkiln
from opkiln import _dtypes, dsl
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.dtypes import cast

RANDOM = np.random.default_rng(5)
X, Y, Z = RANDOM.uniform(-4, 4, (3, 3, 37))
POSITIVE = np.abs(X) + 0.1
A, B = np.float32(X), np.float32(Y)
INTS = RANDOM.integers(-99, 99, (2, 3, 37), np.int32)

# The call, its exact answer, and the inputs.
FLOAT_PRIMITIVES = {
    "vadd": (dsl.vadd, np.add, X, Y),
    "vsub": (dsl.vsub, np.subtract, X, Y),
    "vmul": (dsl.vmul, np.multiply, X, Y),
    "vdiv": (dsl.vdiv, np.divide, X, Y),
    "vmod": (dsl.vmod, np.mod, X, Y),
    "vmax": (dsl.vmax, np.maximum, X, Y),
    "vmin": (dsl.vmin, np.minimum, X, Y),
    "vadds": (lambda x: dsl.vadds(x, 1.5), lambda x: x + 1.5, X),
    "vmuls": (lambda x: dsl.vmuls(x, dsl.const(-3, x.dtype)), lambda x: x * -3, X),
    "vmaxs": (lambda x: dsl.vmaxs(x, np.float64(0.5)), lambda x: np.maximum(x, 0.5), X),
    "vmins": (lambda x: dsl.vmins(x, 0.5), lambda x: np.minimum(x, 0.5), X),
    "vrec": (dsl.vrec, np.reciprocal, X),
    "vlog": (dsl.vlog, np.log, POSITIVE),
    "vexp": (dsl.vexp, np.exp, X),
    "vabs": (dsl.vabs, np.abs, X),
    "vsqrt": (dsl.vsqrt, np.sqrt, POSITIVE),
    "vrsqrt": (dsl.vrsqrt, lambda x: x**-0.5, POSITIVE),
    "vtanh": (dsl.vtanh, np.tanh, X),
    "vsigmoid": (dsl.vsigmoid, lambda x: 1 / (1 + np.exp(-x)), X),
    "vrelu": (dsl.vrelu, lambda x: np.maximum(x, 0), X),
    "vlrelu": (lambda x: dsl.vlrelu(x, 0.25), lambda x: np.where(x < 0, x / 4, x), X),
    "vaxpy": (lambda x, y: dsl.vaxpy(x, y, 3), lambda x, y: 3 * x + y, POSITIVE, Y**2),
    "vmla": (dsl.vmla, lambda x, y, z: x * y + z, POSITIVE, Y**2, Z**2),
    "vmadd": (dsl.vmadd, lambda x, y, z: x * z + y, POSITIVE, Y**2, Z**2),
    "reduce_sum": (lambda x: dsl.reduce_sum(x, -1), lambda x: x.sum(-1), POSITIVE),
    "reduce_mean": (lambda x: dsl.reduce_mean(x, [1, 0]), np.mean, POSITIVE),
    "reduce_min": (lambda x: dsl.reduce_min(x, 0, True), lambda x: x.min(0, keepdims=True), X),
    "reduce_max": (lambda x: dsl.reduce_max(x, None), np.max, X),
    "reduce_prod": (lambda x: dsl.reduce_prod(x, (0,)), lambda x: x.prod(0), X),
    "matmul": (dsl.matmul, np.matmul, POSITIVE, (Y**2).T),
}


def run(kiln, function, *inputs, **options):
    return kiln.run(opkiln.operator(function), *inputs, **options)


def kernels_of(kiln, function, *inputs):
    """The Fuse listing's kernels, and the memory that the call needs."""
    operator = opkiln.operator(function)
    fused = kiln.explain(operator, *inputs).split("== Fuse ==")[1].split("==")[0]
    count = len(re.findall(r"^\S", fused.strip(), re.MULTILINE))
    return count, kiln.compile(operator, *inputs).memory_bytes


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("name", FLOAT_PRIMITIVES)
def test_a_primitive_rounds_its_exact_answer_once(kiln, name, dtype):
    primitive, exact, *inputs = FLOAT_PRIMITIVES[name]
    inputs = [cast(x, dtype) for x in inputs]
    got = run(kiln, primitive, *inputs)
    want = np.asarray(exact(*(x.astype(np.float64) for x in inputs)))
    assert (got.dtype.name, got.shape) == (dtype, want.shape)
    # A second rounding to 16 bits would take the error past half a step.
    step = np.ldexp(float(ml_dtypes.finfo(dtype).eps), np.frexp(want)[1] - 1)
    assert np.all(
        np.abs(got.astype(np.float64) - want) <= (4 if dtype == "float32" else 0.501) * step
    )


@pytest.mark.parametrize(
    ("primitive", "exact"),
    [
        (dsl.vand, np.bitwise_and),
        (dsl.vor, np.bitwise_or),
        (lambda x, _: dsl.vnot(x), lambda x, _: ~x),
        (lambda x, _: dsl.reduce_all(x, 0), lambda x, _: x.all(0)),
        (lambda x, _: dsl.reduce_any(x, 0), lambda x, _: x.any(0)),
    ],
)
def test_logic_works_on_integers_and_bools(kiln, primitive, exact):
    for x, y in INTS // 50, INTS > 0:
        assert_same(run(kiln, primitive, x, y), exact(x, y))


def test_integer_arithmetic_stays_in_integers(kiln):
    x = np.int64([2**60 + 1, -7, 7])
    assert_same(run(kiln, lambda x: dsl.vadds(x, 2**60 + 1), x), x + (2**60 + 1))
    assert_same(run(kiln, lambda x: dsl.vlrelu(x, 2), x), np.where(x < 0, 2 * x, x))
    assert_same(run(kiln, dsl.vmod, x, np.int64([3, 3, -3])), x % [3, 3, -3])
    assert_same(run(kiln, dsl.vdiv, x[1:], np.int64([2, 2])), np.int64([-3, 3]))


@pytest.mark.parametrize("operation", ["lt", "le", "gt", "ge", "eq", "ne"])
def test_comparing_and_selecting_take_tensors_and_scalars(kiln, operation):
    x, y = np.float16([1, 2, 3, np.nan]), np.float16([2, 2, 2, 2])

    def selections(x, y):
        mask = dsl.vcmp(x, y, operation)
        return (
            *(mask, dsl.vcmp(x, 2, operation), dsl.vsel(mask, x, y), dsl.vsel(mask, 7, x)),
            *(dsl.vsel(mask, 1, 0), dsl.vcmpsel(x, y, operation)),
            *(dsl.vcmpsel(x, operation=operation), dsl.vcmpsel(x, y, operation, 5, -5)),
        )

    holds = getattr(x, f"__{operation}__")(y)
    choices = [(x, y), (7, x), (1, 0), (x, y), (x, 0), (5, -5)]
    wanted = [holds, holds, *(np.where(holds, a, b).astype(np.float16) for a, b in choices)]
    for got, want in zip(run(kiln, selections, x, y), wanted, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize(
    ("primitive", "exact"),
    [(dsl.ceil, np.ceil), (dsl.floor, np.floor), (dsl.round, np.rint), (dsl.trunc, np.trunc)],
)
def test_rounding_gives_int32_unless_told_otherwise(kiln, primitive, exact):
    x = np.float32([-2.5, -1.5, -0.75, 0.5, 1.5, 2.25, 1e6])
    assert_same(run(kiln, primitive, x), exact(x).astype(np.int32))
    assert_same(run(kiln, primitive, x, dtype="float32"), exact(x))


def test_cast_to_takes_every_spelling_that_the_server_does(kiln):
    x = np.float32([0, 1.75])
    for spelling in [*_dtypes.SPELLINGS, *_dtypes.BY_NAME, "DT_FLOAT16", " FP16", np.int8]:
        assert_same(run(kiln, dsl.cast_to, x, dtype=spelling), kiln.run("Cast", x, to=spelling))


@pytest.mark.parametrize(
    ("a", "b"),
    [((4, 3, 1, 5), (1, 1, 2, 1)), ((), (3,)), ((2, 1), (0,)), ((), ()), ((1,) * 8, (2,))],
)
def test_a_broadcast_is_whole_wherever_its_elements_are_needed(kiln, a, b):
    def uses(x, y):
        _, _, shape = dsl.broadcast_shapes(x.shape, y.shape)
        x, y, three = (dsl.broadcast(each, shape) for each in (x, y, dsl.const(3, "int32")))
        return (
            dsl.vsub(x, y),
            dsl.vabs(x),
            three,
            dsl.reduce_sum(y, None),
            dsl.op("Flatten", x, axis=0),
        )

    x, y = (RANDOM.integers(-9, 9, shape, np.int32) for shape in (a, b))
    wide_x, wide_y = np.broadcast_arrays(x, y)
    wanted = (
        x - y,
        abs(wide_x),
        np.full_like(wide_x, 3),
        wide_y.sum(dtype=np.int32),
        wide_x.reshape(1, -1),
    )
    for got, want in zip(run(kiln, uses, x, y), wanted, strict=True):
        assert_same(got, want)


def test_a_scalar_is_rounded_to_its_own_dtype_and_then_to_the_tensors(kiln):
    zero = np.float32([0])
    assert run(kiln, lambda x: dsl.vadds(x, dsl.const(0.1, "float16")), zero) == np.float16(0.1)
    assert run(kiln, lambda x: dsl.vadds(x, 0.1), zero) == np.float32(0.1)
    # Through float32 this would be a tie, and round to 1.
    above_a_tie = 1 + 2**-8 + 2**-40
    assert run(kiln, lambda x: dsl.vadds(x, above_a_tie), cast(zero, "bfloat16")) == 1 + 2**-7
    assert_same(run(kiln, dsl.vmuls, A, B[:1, 0]), A * B[0, 0])
    assert_same(run(kiln, lambda: dsl.const(-0.0, "float16")), np.float16(-0.0))


def test_matmul_transposes_batches_and_widens_on_the_cube_unit(kiln):
    a, b = RANDOM.integers(-128, 128, (2, 2, 33, 65), np.int8)
    want = a.astype(np.int32) @ b[0].T.astype(np.int32)
    assert_same(run(kiln, dsl.matmul, a, b[0], trans_b=True), want)
    assert_same(run(kiln, dsl.matmul, a.mT, b[0].T, trans_a=True), want)
    assert_same(run(kiln, dsl.matmul, a.astype("int16"), b[0].T.astype("int16")), np.int16(want))
    halves = np.float16([[2048, 1]]), np.float16([[1], [1]])
    assert_same(run(kiln, dsl.matmul, *halves, dst_dtype="float32"), np.float32([[2049]]))
    cube = kiln.explain(opkiln.operator(dsl.matmul), *["float16[256,256]"] * 2, engine="sim")
    assert "fractals of 16 x 16 x 16 float16" in cube


def test_op_calls_any_built_in_and_learns_its_shapes(kiln):
    def network(x):
        values, indices = dsl.op("TopK", dsl.op("Softmax", x, axis=-1), 2)
        assert (values.shape, indices.dtype) == ((3, 2), "int64")
        left, _ = dsl.op("Split", dsl.op("Pow", dsl.op("Mul", values, 3), 2), axis=1, num_outputs=2)
        picked = dsl.op("Gather", dsl.op("Clip", x, None, 1.5), [0, 2], axis=1, name="pick")
        return dsl.vadds(dsl.op("Reshape", left, [-1]), 1), indices, picked

    weights = np.exp(X) / np.exp(X).sum(-1, keepdims=True)
    best, indices, picked = run(kiln, network, A)
    np.testing.assert_allclose(best, (3 * weights.max(-1)) ** 2 + 1, rtol=1e-5)
    assert_same(indices, np.argsort(-X)[:, :2])
    assert_same(picked, np.minimum(A, 1.5)[:, [0, 2]])


def test_primitives_see_the_original_axes_of_a_blocked_tensor(kiln):
    image = RANDOM.integers(-9, 9, (1, 2, 4, 3)).astype(np.float16)
    five = kiln.run("TransData", opkiln.Tensor(image, "NHWC"), dst_format="NC1HWC0")

    def both(x):
        assert (x.shape, x.format) == (image.shape, "NHWC")
        return dsl.vadds(x, 1), dsl.reduce_sum(x, 3), dsl.op("TransData", x, dst_format="NCHW")

    raised, summed, transposed = run(kiln, both, five)
    assert_same(raised, kiln.run("Add", five, 1))
    assert_same(summed, image.sum(3))
    assert_same(transposed.data, image.transpose(0, 3, 1, 2))


def test_a_chain_of_ten_primitives_is_one_kernel_and_one_pass_over_memory(kiln):
    def chain(x, y):
        y = dsl.broadcast(dsl.cast_to(y, "float32"), x.shape)
        gap = dsl.vabs(dsl.vsub(x, y))
        bounded = dsl.vmins(dsl.vadds(dsl.vmuls(gap, 0.5), 1), 4)
        return dsl.vmul(dsl.vtanh(dsl.vsqrt(bounded)), x)

    count, memory = kernels_of(kiln, chain, "float32[1000,1000]", "float16[1000]")
    assert count == 1
    assert memory - (4_000_000 + 2_000 + 4_000_000) < 64, "more than the inputs and the result"
    y = np.float16(Y[0])
    want = np.tanh(np.sqrt(np.minimum(np.abs(A - y) * 0.5 + 1, 4))) * A
    np.testing.assert_allclose(run(kiln, chain, A, y), want, rtol=1e-6)


def test_a_softmax_of_primitives_is_one_kernel(kiln):
    def softmax(x):
        weights = dsl.vexp(dsl.vsub(x, dsl.broadcast(dsl.reduce_max(x, -1, True), x.shape)))
        return dsl.vdiv(weights, dsl.broadcast(dsl.reduce_sum(weights, -1, True), x.shape))

    assert kernels_of(kiln, softmax, "float32[64,1000]") == (1, 2 * 256_000)
    assert kernels_of(kiln, lambda x: dsl.op("Transpose", softmax(x)), "float32[64,1000]")[0] == 2
    np.testing.assert_allclose(run(kiln, softmax, A), np.exp(X) / np.exp(X).sum(-1)[:, None], 1e-5)


# fmt: off
MISTAKES = [
    (lambda x, y: dsl.vabs(dsl.vsub(x, y)), ["vsub", "[3,37] and float32[37]", "broadcast first"]),
    (lambda x, y: dsl.vmla(x, x, y), ["vmla", "broadcast first"]),
    (lambda x, y: dsl.vcmp(x, y, "eq"), ["vcmp", "broadcast first"]),
    (lambda x, y: dsl.vsel(dsl.vcmp(y, 0), x, 0), ["vsel", "broadcast first"]),
    (lambda x, _: dsl.vadd(x, dsl.cast_to(x, "half")), ["float16[3,37]", "cast_to first"]),
    (lambda x, _: dsl.vadd(x, dsl.const(1, "float32")), ["scalar 1", "broadcast it first"]),
    (lambda x, _: dsl.vadd(x, A), ["ndarray", "inputs"]),
    (lambda x, _: dsl.vadds(x, x), ["vadds", "where a scalar belongs"]),
    (lambda x, _: dsl.vadds(x, "1"), ["vadds", "'1'"]),
    (lambda x, _: dsl.vadds(dsl.cast_to(x, "int8"), 300), ["int8 cannot hold 300"]),
    (lambda x, _: dsl.vmuls(dsl.cast_to(x, "int32"), 0.5), ["int32 cannot hold 0.5"]),
    (lambda x, _: dsl.vadds(dsl.cast_to(x, "half"), 2**16), ["float16 cannot hold 2**16"]),
    (lambda x, _: dsl.vmuls(x, 10**400), ["float32 cannot hold"]),
    (lambda x, _: dsl.broadcast(x, (3, 38)), ["[3, 38]", "size 1"]),
    (lambda x, _: dsl.broadcast(x, (37,)), ["cannot broadcast float32[3,37]"]),
    (lambda x, _: dsl.broadcast(x, (1,) * 13), ["13 axes", "at most 12"]),
    (lambda x, _: dsl.broadcast_shapes(x.shape, (2, 1)), ["axis 0 is 3 against 2"]),
    (lambda x, _: dsl.cast_to(x, "real"), ["'real'", "bfloat16"]),
    (lambda x, _: dsl.reduce_sum(x, 2), ["reduce_sum", "no axis 2"]),
    (lambda x, _: dsl.reduce_sum(x, 0.5), ["axis is 0.5"]),
    (lambda x, _: dsl.vcmp(x, x, "<"), ["'<'", "lt, le"]),
    (lambda x, _: dsl.matmul(x, x), ["37 columns meet 3 rows"]),
    (lambda x, y: x if dsl.vcmp(x, 0) else y, ["no values", "vsel"]),
    (lambda x, _: np.exp(x), ["no values"]),
    (lambda x, _: dsl.op("Softmax", x, axis=5, name="head"), ['"head"', "Softmax", "axis"]),
    (lambda x, _: dsl.op("Softmax", x, axis=object()), ["Softmax", "not a number"]),
    (lambda x, _: [dsl.op("Neg", x, name="n") for _ in "ab"], ['the name "n"']),
    # The server finds these, when it checks the graph and when it runs it.
    (lambda x, _: dsl.vexp(dsl.cast_to(x, "int32")), ["vexp", "int32[3,37]", "float16"]),
    (lambda x, _: dsl.op("Gather", x, [3]), ["Gather", "3"]),
    # These are the function's as a whole.
    (lambda _x, _y: None, ["must return", "None"]),
    (lambda x: x, ["too many"]),
]
# fmt: on


@pytest.mark.parametrize(("mistake", "words"), MISTAKES, ids=[words[0] for _, words in MISTAKES])
def test_a_mistake_is_reported_with_the_users_file_and_line(client, wait, mistake, words):
    with fails("INVALID_ARGUMENT", *words) as caught:
        wait(run(client, mistake, A, B[0]))
    line = inspect.getsourcelines(mistake)[1]
    assert re.match(rf"\S*test_dsl\.py:{line}: ", caught.value.message), caught.value.message


def test_an_unknown_built_in_keeps_the_servers_code(kiln):
    with fails("NOT_FOUND", "test_dsl.py:", '"Softmax"'):
        run(kiln, lambda x: dsl.op("Sofmax", x), A)


def test_a_tensor_is_of_no_use_outside_its_trace(kiln):
    kept = []
    run(kiln, lambda x: kept.append(x) or x, A)
    with fails("INVALID_ARGUMENT", "test_dsl.py:", "opkiln.operator"):
        dsl.vabs(kept[0])
    for stale in lambda _: dsl.vabs(kept[0]), lambda _: kept[0]:
        with fails("INVALID_ARGUMENT", "another call"):
            run(kiln, stale, A)


@pytest.mark.parametrize(
    ("dtype", "tiny", "factor", "advice"),
    [
        ("float32", 2**-126, 2**126, "3 multiplications: by 2**62, by 2**62 and by 2**2"),
        ("float16", 2**-24, 2**24, "2 multiplications: by 2**12 and by 2**12"),
        ("float16", 2**-12, -6144, "2 multiplications: by 2**12 and by -1.5"),
    ],
)
def test_only_on_sim_a_factor_past_the_limit_says_how_to_split_it(
    kiln, dtype, tiny, factor, advice
):
    x = np.array([tiny, 0], dtype)
    for scale in (
        lambda x: dsl.vmuls(x, factor),
        lambda x: dsl.vmuls(x, dsl.const(factor, dtype)),
        lambda x: dsl.vaxpy(x, dsl.vsub(x, x), factor),
    ):
        assert run(kiln, scale, x).tolist() == [tiny * factor, 0]
        with fails("INVALID_ARGUMENT", "test_dsl.py:", "split", advice):
            run(kiln, scale, x, engine="SIM")


@pytest.mark.parametrize("soc", ["Ascend310", "Ascend910"])
def test_no_primitive_has_the_quirks_of_the_recipe_for_less(kiln, soc):
    def run(function, *inputs):
        return kiln.run(opkiln.operator(function), *inputs, engine="sim", soc=soc).tolist()

    x, y = np.int32([-2e9, 2**24]), np.int32([2e9, 2**24 + 1])
    assert run(dsl.vcmp, x, y) == [True, True]
    assert run(dsl.vcmpsel, x, y) == x.tolist()
    assert run(dsl.vlrelu, np.int32([-(2**31)])) == [0]
    assert run(lambda x: dsl.trunc(x, "float32"), np.float32([-1e-40])) == [0]


def test_the_slope_of_vlrelu_is_rounded_like_any_scalar(kiln):
    x = np.float16(-POSITIVE)
    assert_same(kiln.run(opkiln.operator(lambda x: dsl.vlrelu(x, 0.1)), x), x * np.float16(0.1))
