"""MatMul, Gemm, MatMulInteger and Einsum."""

import itertools

import numpy as np
import pytest

from tests.e2e.support.asserts import assert_agrees, assert_same, fails
from tests.e2e.support.dtypes import FLOATS
from tests.e2e.support.oracle import DTYPES
from tests.e2e.support.oracle.matrices import BYTES
from tests.e2e.support.samples import edge_values, sample

# Around the rows of a patch and of a tile, the columns of a block and of a panel, and the terms of
# one call and of one chain.
_SIZES = [
    *[(rows, 19, 35) for rows in (1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 143, 144, 145, 290)],
    *itertools.product((1, 7), [21], (1, 8, 15, 16, 17, 32, 33, 48, 49, 63, 64, 65, 129, 1100)),
    *itertools.product((1, 7), (1, 2, 3, 4, 127, 128, 129, 513, 8191, 8192, 8193, 12290), [67]),
    (2, 140, 1100),
    (150, 300, 260),
]


def factors(dtype, rows, terms, columns):
    return sample(dtype, (rows, terms), 1), sample(dtype, (terms, columns), 2)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "int8"])
def test_sizes_around_every_block(check, dtype):
    for sizes in _SIZES:
        check("MatMulInteger" if dtype in BYTES else "MatMul", *factors(dtype, *sizes))


@pytest.mark.parametrize("dtype", DTYPES["MatMul"])
def test_every_term_of_a_long_sum_counts_once(isa_kiln, dtype):
    a, b = (x % 4 for x in factors("uint8", 7, 8300, 17))
    exact = a.astype(np.int64) @ b
    product = isa_kiln.run("MatMul", a.astype(dtype), b.astype(dtype), out_dtype="int64")
    assert_same(product, exact)


def test_a_long_sum_of_ones_does_not_stall(kiln):
    ones = np.ones(2**25, np.float32)
    with kiln.upload(ones) as handle:
        assert kiln.run("MatMul", handle, handle) == 2**25
        assert kiln.run("Einsum", handle, handle, equation="i,i") == 2**25


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9,), (9,)),
        ((9,), (2, 9, 20)),
        ((2, 7, 9), (9,)),
        ((3, 1, 7, 9), (2, 9, 20)),
        ((7, 9), (3, 2, 9, 16)),
        ((3, 1, 9), (3, 9, 1)),
        ((2, 1, 2, 1, 2, 1, 3, 4), (2, 1, 2, 1, 2, 4, 5)),
        ((0, 9), (9, 20)),
        ((7, 0), (0, 20)),
        ((7, 9), (9, 0)),
        ((0, 7, 9), (1, 9, 20)),
        ((0,), (0,)),
    ],
)
def test_vectors_batches_and_empty_axes(check, left, right):
    check("MatMul", sample("float32", left), sample("float32", right, 1))
    check("MatMulInteger", sample("int8", left), sample("uint8", right, 1), np.int8(3), np.uint8(9))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_special_value_reaches_its_own_row_or_column_alone(check, dtype, special):
    for rows, side in itertools.product([1, 7], [0, 1]):
        pair = factors(dtype, rows, 5, 67)
        pair[side][0, 0] = pair[side][-1, -1] = special
        pair[1 - side][0, 0] = 0
        check("MatMul", *pair)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("engine", ["jit", "sim"])
def test_subnormals_are_kept_in_either_factor(kiln, dtype, engine):
    small = edge_values(dtype)[1:5]
    for rows in (1, 20):
        x, identity = np.resize(small, (rows, 20)), np.eye(20, dtype=dtype)
        assert_same(kiln.run("MatMul", x, identity, engine=engine), x)
        assert_same(kiln.run("MatMul", np.eye(rows, dtype=dtype), x, engine=engine), x)


def test_a_row_has_the_same_bits_whatever_rows_are_beside_it(kiln):
    a, b = factors("float32", 150, 700, 130)
    whole = kiln.run("MatMul", a, b)
    for rows in (1, 5, 7):
        assert_same(kiln.run("MatMul", a[:rows], b), whole[:rows])


@pytest.mark.parametrize(("op", "dtype"), [("MatMul", "float16"), ("MatMulInteger", "uint8")])
def test_a_resident_factor_gives_the_bits_of_a_sent_one(kiln, op, dtype):
    for seed in (1, 2):
        b = sample(dtype, (300, 330), seed)
        with kiln.upload(b) as resident:
            for rows in (1, 40, 40, 7):
                a = sample(dtype, (rows, 300), rows)
                assert_same(kiln.run(op, a, resident), kiln.run(op, a, b))


def test_a_resident_factor_is_packed_anew_for_its_transpose(kiln):
    a, b = factors("float32", 20, 330, 330)
    with kiln.upload(b) as resident:
        for turned in (0, 1, 0, 1):
            sent = assert_agrees(kiln, "Gemm", a, b, transB=turned)[0]
            assert_same(kiln.run("Gemm", a, resident, transB=turned), sent)


@pytest.mark.parametrize("dtype", ["float16", "float32", "uint32"])
def test_gemm_with_each_transposition_and_addend(check, dtype):
    a, b = factors(dtype, 7, 33, 70)
    addends = itertools.cycle([(), (70,), (7, 1), (7, 70)])
    for first, second, shape in zip([0, 0, 1, 1], [0, 1, 0, 1], addends, strict=False):
        inputs = [a.T if first else a, b.T if second else b, sample(dtype, shape)]
        check("Gemm", *inputs, transA=first, transB=second, alpha=-2.0, beta=3.0)
    check("Gemm", *factors(dtype, 7, 0, 70), sample(dtype, 70), beta=2.0)


def test_gemm_ignores_an_addend_that_beta_leaves_out(check):
    check("Gemm", *factors("float32", 3, 4, 5), np.float32(np.nan), beta=0.0)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, repeat=2)))
def test_zero_points_for_all_for_each_row_and_for_each_column(check, left, right):
    a, b = sample(left, (2, 7, 37)), sample(right, (2, 37, 20), 1)
    for rows, columns in [((), None), (None, (20,)), ((7,), ()), ((2, 7, 1), (2, 1, 20))]:
        zeros = [s if s is None else sample(d, s, 3) for d, s in [(left, rows), (right, columns)]]
        check("MatMulInteger", a, b, *zeros)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, repeat=2)))
def test_the_largest_bytes_do_not_saturate(check, left, right):
    a, b = (np.array([np.iinfo(d).min, np.iinfo(d).max], d) for d in (left, right))
    check("MatMulInteger", np.tile(a[:, None], (4, 300)), np.tile(b, (300, 9)))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij->ji", [(7, 20)]),
        ("ba", [(7, 20)]),
        ("aB", [(7, 20)]),
        ("ii", [(7, 7)]),
        ("...ii->...i", [(2, 7, 7)]),
        ("i,j", [(7,), (20,)]),
        (",i->", [(), (20,)]),
        ("bi,bi->b", [(7, 20), (7, 20)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 7, 9), (2, 3, 20, 9)]),
        ("bqhd,bkhd->hkbq", [(2, 7, 3, 9), (2, 20, 3, 9)]),
        ("ijk,kjl->li", [(7, 3, 5), (5, 3, 20)]),
        ("iij,jkk->ik", [(7, 7, 5), (5, 20, 20)]),
        ("...ij, ...jk", [(3, 1, 7, 5), (2, 5, 20)]),
        ("ij,jk->ik", [(7, 1), (5, 20)]),
        ("ij,jk->ik", [(7, 0), (0, 20)]),
        ("ij,jk,kl,l->i", [(7, 5), (5, 20), (20, 3), (3,)]),
    ],
)
def test_einsum(kiln, dtype, equation, shapes):
    inputs = [sample(dtype, shape, seed) for seed, shape in enumerate(shapes)]
    assert_agrees(kiln, "Einsum", *inputs, equation=equation)


def test_einsum_never_stores_the_products(start_server, connect):
    kiln = connect(start_server("--device-memory", "8MiB"))
    a, b = factors("float32", 400, 400, 400)
    product = kiln.run("Einsum", a, b, equation="ij,jk")
    assert_same(product, kiln.run("MatMul", a, b))


@pytest.mark.parametrize(
    ("op", "shapes", "options", "words"),
    [
        ("MatMul", [(2, 3), (4, 5)], {}, "3 columns against 4 rows"),
        ("MatMul", [(), (4, 5)], {}, "at least one axis"),
        ("MatMul", [(2, 2, 3), (3, 3, 5)], {}, "batches do not broadcast"),
        ("Gemm", [(2, 3), (2, 3, 5)], {}, "must be a matrix"),
        ("Gemm", [(2, 3), (3, 5), (4, 2, 5)], {}, "C must broadcast"),
        ("Gemm", [(2, 3), (3, 5)], {"alpha": 0.5}, "whole number"),
        ("MatMulInteger", [(2, 3), (4, 5)], {}, "int8[2,3]"),
        ("MatMulInteger", [(2, 3), (3, 5), (3,)], {}, "a list of 2"),
        ("Einsum", [(2, 3)], {"equation": "ij,jk"}, "2 terms"),
        ("Einsum", [(2, 3)], {"equation": "ijk"}, "names 3 axes"),
        ("Einsum", [(2, 3)], {"equation": "ii"}, "i to be both 2 and 3"),
        ("Einsum", [(2, 3)], {"equation": "ij->k"}, "no input has"),
        ("Einsum", [(2, 3)], {"equation": "ij->ii"}, "repeats"),
        ("Einsum", [(2, 3)], {"equation": "i1"}, "letters"),
        ("Einsum", [(2, 3)], {"equation": "...j->j"}, "not in its output"),
    ],
)
def test_an_error_names_its_cause(kiln, op, shapes, options, words):
    with fails("INVALID_ARGUMENT", op, words):
        kiln.run(op, *(np.ones(shape, DTYPES[op][0]) for shape in shapes), **options)
