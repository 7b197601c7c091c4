"""The cube unit's own calls and the Matmul object, against NumPy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import opkiln
from tests.cli.command import Command
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.once import made_once
from tests.e2e.support.server import Server
from tests.plugin.support import KERNELS, enumerators

SOURCE = KERNELS.parent / "library/products.cpp"
WAYS = enumerators(SOURCE)
TYPES = [np.float16, np.float32, bfloat16, np.int8]
SIZES = [(1, 1, 1), (1, 300, 257), (2, 17, 15), (129, 1, 130), (257, 131, 33), (700, 520, 390)]

every_type = pytest.mark.parametrize("dtype", TYPES)


def factors(m, n, k, dtype=np.float16):
    """Whole numbers, whose sums are exact in any order. Then a bias, and the product."""
    random = np.random.default_rng(0)
    most, sums = (128, np.int32) if dtype == np.int8 else (9, np.float32)
    a, b, bias = (random.integers(-most, most, shape) for shape in ((m, k), (k, n), n))
    product = np.float64(a) @ np.float64(b)
    return a.astype(dtype), b.astype(dtype), bias.astype(sums), product.astype(sums)


@pytest.fixture(scope="module")
def multiply(binary, run_folder):
    def build(folder):
        spec = SOURCE.with_suffix(".json")
        Command(binary, run_folder).output("plugin", "build", SOURCE, "--spec", spec, "-o", folder)

    def run(way, a, b, bias, turns=2, **options):
        """Bits 0 and 1 of `turns` store `a` and `b` transposed."""
        stored = a.T if turns & 1 else a, b.T if turns & 2 else b, bias
        raw = [np.frombuffer(x.tobytes(), np.uint8) for x in stored]
        options |= {"m": len(a), "n": len(bias), "k": len(b), "from": TYPES.index(a.dtype.type)}
        key = int(WAYS[way] >= WAYS["All"])
        c = kiln.run("Products", *raw, key=key, way=WAYS[way], turns=turns, **options)
        return c.view(bias.dtype)

    plugins = made_once(run_folder / "cube_plugins", build)
    with Server(binary, "--plugin-dir", plugins) as server, opkiln.connect(server.address) as kiln:
        yield run


@pytest.mark.parametrize("sizes", [*SIZES, (3, 5, 70_000), (0, 4, 4)], ids=str)
def test_the_cube_example_multiplies_at_any_size(kiln, sizes):
    a, b, _, product = factors(*sizes)
    assert_same(kiln.run("MatMulCube", a, b), product)


@pytest.mark.parametrize("sizes", [*SIZES, (1500, 1100, 16)], ids=str)
def test_the_linear_example_adds_its_bias_and_rectifies_at_any_size(kiln, sizes):
    x, weight, bias, product = factors(*sizes)
    y = product + bias
    got = kiln.run("LinearCustom", x, weight.T.copy(), bias, slope=0.25)
    assert_same(got, np.where(y < 0, y / 4, y))


@every_type
@pytest.mark.parametrize("sizes", [(32, 48, 64), (37, 21, 43), (2, 1, 1), (1, 19, 130)], ids=str)
def test_mmad_multiplies_ragged_matrices_and_single_rows(multiply, dtype, sizes):
    *operands, product = factors(*sizes, dtype)
    assert_same(multiply("Plain", *operands), product)
    assert_same(multiply("Twice", *operands), 2 * product)


@every_type
def test_mmad_starts_from_its_bias(multiply, dtype):
    a, b, bias, product = factors(37, 48, 43, dtype)
    assert_same(multiply("Biased", a, b, bias), product + bias)


def test_a_burst_into_the_table_of_biases_counts_64_bytes(multiply):
    a, b, bias, product = factors(37, 48, 43)
    assert_same(multiply("BiasInBursts", a, b, bias), product + bias)


@every_type
def test_load_data_with_transpose_turns_squares_of_any_type(multiply, dtype):
    *operands, product = factors(20, 96, 64, dtype)
    assert_same(multiply("Transposing", *operands, turns=0), product)


def test_fixpipe_rectifies_and_rounds_to_float16(multiply):
    a, b, bias, product = factors(37, 21, 43)
    got = multiply("HalfRelu", a * np.float16(37), b, bias).view(np.float16).reshape(2, 37, 21)
    assert_same(got[0], np.float16(np.maximum(37 * product, 0)))
    assert not got[1].any()


def test_fixpipe_can_keep_columns_of_fractals(multiply):
    *operands, product = factors(37, 48, 43)
    got = multiply("Fractals", *operands).reshape(3, 37, 16)
    assert_same(np.hstack(got), product)


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_sums_leave_through_co2_on_ascend310p(multiply, dtype):
    *operands, product = factors(37, 48, 64, dtype)
    assert_same(multiply("ThroughCo2", *operands, soc="Ascend310P"), product)


def test_fixpipe_is_missing_on_ascend310p(multiply):
    with fails("FAILED_PRECONDITION", "products.cpp:", "Fixpipe is missing on Ascend310P", "CO2"):
        multiply("Plain", *factors(32, 32, 32)[:3], soc="Ascend310P")


@pytest.mark.parametrize(
    ("queue", "writer", "reader"),
    [
        ("A1", "DataCopy", "LoadData"),
        ("B1", "DataCopy", "LoadData"),
        ("L0", "LoadData", "Mmad"),
        ("Co1", "Mmad", "Fixpipe"),
    ],
)
def test_a_missing_queue_step_is_a_race_between_its_two_calls(multiply, queue, writer, reader):
    with fails("FAILED_PRECONDITION", "products.cpp:", writer, reader, "[pipe-race]"):
        multiply("Skips" + queue, *factors(32, 32, 32)[:3])


@every_type
@pytest.mark.parametrize("turns", range(4))
def test_the_matmul_object_takes_either_factor_transposed(multiply, dtype, turns):
    a, b, bias, product = factors(70, 101, 45, dtype)
    assert_same(multiply("All", a, b, bias, turns), product + bias)


@pytest.mark.parametrize("way", ["AllAsync", "Tiles"])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (70, 101, 45)], ids=str)
def test_the_matmul_object_puts_each_tile_in_its_place(multiply, way, sizes):
    *operands, product = factors(*sizes)
    assert_same(multiply(way, *operands), product)


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_atomic_products_of_all_vector_cores_add_up(multiply, dtype):
    *operands, product = factors(70, 101, 45, dtype)
    assert_same(multiply("AllAtomic", *operands, blocks=3), 6 * product)


def test_iterate_can_add_to_the_last_tile(multiply):
    *operands, product = factors(30, 41, 64)
    assert_same(multiply("Halves", *operands, turns=0), product)


def test_an_asynchronous_iterate_gives_its_tiles_down_each_column(multiply):
    *operands, product = factors(96, 96, 45)
    tiles = multiply("TilesAsync", *operands).reshape(2, 96, 48)
    assert_same(np.hstack(tiles), product + 1)
