"""The further vector calls, the copies that change a layout, and the library, against NumPy."""

import math

import numpy as np
import pytest

import opkiln
from tests.cli.command import Command
from tests.e2e.support.asserts import assert_same
from tests.e2e.support.once import made_once
from tests.e2e.support.server import Server
from tests.plugin.support import KERNELS, enumerators

SOURCE = KERNELS.parent / "library/library.cpp"
CALLS = enumerators(SOURCE)
TYPES = [np.float16, np.float32, np.int16, np.int32, np.uint32]
BYTES = 4096
COUNT = 301

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
floats = pytest.mark.parametrize("dtype", TYPES[:2])
signed = pytest.mark.parametrize("dtype", TYPES[:4])


@pytest.fixture(scope="module")
def call(binary, run_folder):
    """Gives all of the result's buffer. What the call does not write is 0."""

    def build(folder):
        spec = SOURCE.with_suffix(".json")
        Command(binary, run_folder).output("plugin", "build", SOURCE, "--spec", spec, "-o", folder)

    def run(name, a, b=None, **attributes):
        raw = [
            np.frombuffer(x.tobytes().ljust(BYTES, b"\0"), np.uint8)
            for x in (a, a if b is None else b)
        ]
        given = {"call": CALLS[name], "from": TYPES.index(a.dtype.type), "count": a.size}
        return kiln.run("Library", *raw, **given | attributes).view(a.dtype)

    plugins = made_once(run_folder / "library_plugins", build)
    with Server(binary, "--plugin-dir", plugins) as server, opkiln.connect(server.address) as kiln:
        yield run


def assert_starts_with(got, want):
    want = np.asarray(want).reshape(-1)
    assert_same(got[: want.size], want.astype(got.dtype))
    assert not got[want.size :].view(np.uint8).any()


def assert_near(got, want, name=""):
    limits = np.finfo(got.dtype)
    want = want.astype(got.dtype)
    np.testing.assert_allclose(got, want, 4 * limits.eps, limits.smallest_normal, err_msg=name)


def whole(dtype, shape=COUNT, seed=0):
    """Small enough that sums and products are exact, and with no zero to hide a gap."""
    return np.random.default_rng(seed).choice(np.r_[-9:0, 1:10], shape).astype(dtype)


def distinct(dtype, *shape):
    return (1 + np.random.default_rng(0).permutation(math.prod(shape))).reshape(shape).astype(dtype)


def lanes(dtype):
    return 256 // np.dtype(dtype).itemsize


@signed
def test_copy_follows_its_mask_and_strides(call, dtype):
    a, block = distinct(dtype, 512), lanes(dtype) // 8
    want = np.zeros((3, 8, 2, block))
    for repeat, lane in np.ndindex(3, 20):
        want[repeat, lane // block, 0, lane % block] = a[4 * block * repeat + lane]
    assert_starts_with(call("Copy", a), want)


@floats
def test_multiply_adds_use_their_destination(call, dtype):
    a, z = whole(dtype, COUNT + 64), whole(dtype, seed=1)
    x, y = a[:COUNT], a[64:]
    assert_starts_with(call("Axpy", x, z, scalar=-2.5), z - 2.5 * x)
    assert_starts_with(call("MulAddDst", x, z), x * x + z)
    assert_starts_with(call("FusedMulAdd", a, z, count=COUNT), x * z + y)
    assert_starts_with(call("FusedMulAddRelu", a, z, count=COUNT), np.maximum(x * z + y, 0))


def test_float16_products_add_into_float32(call):
    a, b = whole(np.float16, 320), whole(np.float16, 320, seed=1)
    assert_starts_with(call("WideAxpy", a).view(np.float32), 2049 + 3 * np.float32(a))
    assert_starts_with(call("WideMulAddDst", a, b).view(np.float32), 2049 + np.float32(a * b))


@floats
def test_rectifiers_are_numpys(call, dtype):
    a, b = whole(dtype), whole(dtype, seed=1)
    assert_starts_with(call("AddRelu", a, b), np.maximum(a + b, 0))
    assert_starts_with(call("SubRelu", a, b), np.maximum(a - b, 0))
    a[:3] = np.nan, np.inf, -np.inf
    assert_starts_with(call("LeakyRelu", a, scalar=0.1), np.where(a < 0, a * dtype(0.1), a))


@pytest.mark.parametrize("dtype", TYPES[2:])
def test_shifts_are_numpys_up_to_the_whole_width(call, dtype):
    limits = np.iinfo(dtype)
    a = np.random.default_rng(0).integers(limits.min, limits.max, COUNT, dtype)
    for bits in 0, 5, limits.bits - 1, limits.bits:
        assert_starts_with(call("ShiftLeft", a, scalar=bits), a << dtype(bits))
        assert_starts_with(call("ShiftRight", a, scalar=bits), a >> dtype(bits))


@signed
def test_gather_and_scatter_count_bytes_from_their_base(call, dtype):
    a = distinct(dtype, 512)
    order = np.random.default_rng(1).permutation(400)
    offsets, base = np.uint32(order * a.itemsize), 32 * a.itemsize
    assert_starts_with(call("Gather", a, offsets, count=COUNT, mode=base), a[32 + order[:COUNT]])
    assert_starts_with(call("MaskedGather", a, offsets), a[order[: 3 * lanes(dtype)]])
    want = np.zeros(432)
    want[32 + order[:COUNT]] = a[:COUNT]
    assert_starts_with(call("Scatter", a, offsets, count=COUNT, mode=base), want)


def assert_keeps(got, want):
    assert got.view(np.int32)[-1] == want.size
    assert_starts_with(got[:-2], want)


@floats
def test_gather_mask_packs_by_each_pattern(call, dtype):
    a = distinct(dtype, 3 * lanes(dtype))
    for pattern, want in enumerate([a[::2], a[1::2], a[::4], a[1::4], a[2::4], a[3::4], a], 1):
        assert_keeps(call("GatherPattern", a, mode=pattern), want)


@floats
def test_gather_mask_packs_by_a_tensors_bits(call, dtype):
    a = distinct(dtype, 3, lanes(dtype))
    bits = np.random.default_rng(0).random((3, 256)) < 0.4
    packed = np.packbits(bits, bitorder="little")
    assert_keeps(call("GatherBits", a, packed), a[bits[:, : lanes(dtype)]])
    assert_keeps(call("GatherCounted", a, packed, count=171), a.flat[:171][bits.flat[:171]])
    assert_keeps(call("GatherBits", a, 0 * packed), a[:0])


@signed
def test_progressions_count_on_across_repeats(call, dtype):
    a = whole(dtype)
    assert_starts_with(call("CreateVecIndex", a, scalar=-7), np.arange(COUNT) - 7)
    assert_starts_with(call("MaskedVecIndex", a, scalar=-7), np.arange(3 * lanes(dtype)) - 7)
    assert_starts_with(call("ArithProgression", a, scalar=-7), 3 * np.arange(COUNT) - 7)


@signed
def test_brcb_fills_a_block_with_each_element(call, dtype):
    a, block = distinct(dtype, 24), lanes(dtype) // 8
    assert_starts_with(call("Brcb", a), a.repeat(block))
    assert_starts_with(call("StridedBrcb", a), a[:16].reshape(2, 8).T.repeat(block))


def test_transpose_turns_a_fractal(call):
    a = distinct(np.float16, 16, 16)
    assert_starts_with(call("Transpose", a), a.T)


@floats
def test_broadcast_stretches_either_axis(call, dtype):
    a = distinct(dtype, 32)
    assert_starts_with(call("BroadcastRows", a), np.tile(a, 5))
    assert_starts_with(call("BroadcastColumns", a), a[:5].repeat(32))
    assert_starts_with(call("BroadcastOne", a), a[:1].repeat(37))


@floats
@pytest.mark.parametrize(("name", "find"), [("Max", np.argmax), ("Min", np.argmin)])
def test_a_repeats_extreme_and_its_first_index_come_in_each_order(call, dtype, name, find):
    a = whole(dtype, (5, lanes(dtype)))
    bits = f"u{a.itemsize}"
    index = find(a[:, :50], axis=1)
    value = a[np.arange(5), index].view(bits)
    for order, want in enumerate([value, np.c_[value, index], np.c_[index, value]]):
        assert_starts_with(call("WholeReduce" + name, a, mode=order).view(bits), want)
    # An index on its own has 32 bits, whatever the dtype.
    assert_starts_with(call("WholeReduce" + name, a, mode=3).view(np.uint32), index)


@floats
def test_a_call_that_sets_no_mask_takes_the_one_that_was_set(call, dtype):
    a, lane = distinct(dtype, 3, lanes(dtype)), np.arange(lanes(dtype))
    assert_starts_with(call("SetLanes", a), np.where(lane < 20, a + a, 0))
    assert_starts_with(call("SetBits", a), np.where(np.isin(lane, [4, 5, 6, 7, 64]), a + a, 0))


@floats
@pytest.mark.parametrize("count", [1, 128, COUNT])
def test_in_counter_mode_the_mask_counts_elements(call, dtype, count):
    a = whole(dtype, 512)
    assert_starts_with(call("Counter", a, count=count, scalar=3), 6 * a[:count])
    assert_starts_with(call("CounterCast", np.float16(a), count=count).view(np.float32), a[:count])


def test_slices_pick_bursts_along_each_axis(call):
    a = distinct(np.float32, 5, 88)
    assert_starts_with(call("Slices", a), a[[1, 3]][:, np.r_[16:40, 47:71]])


@floats
def test_nd_to_nz_cuts_columns_of_blocks_and_pads_the_last_with_zeros(call, dtype):
    a, block = distinct(dtype, 2, 6, 25), lanes(dtype) // 8
    padded = np.zeros((2, 6, 32))
    padded[:, :5, :21] = a[:, :5, :21]
    want = np.zeros((2, 512))
    want[:, :192] = padded.reshape(2, 6, -1, block).swapaxes(1, 2).reshape(2, -1)
    assert_starts_with(call("Nd2Nz", a), want)


@floats
def test_nz_to_nd_joins_columns_of_sixteen(call, dtype):
    a = distinct(dtype, 2, 7, 16)
    assert_starts_with(call("Nz2Nd", a), np.c_[a[0, :5], a[1, :5], np.zeros((5, 16))])


@pytest.mark.parametrize(
    ("mode", "rounded"), [(1, np.rint), (2, np.floor), (3, np.ceil), (5, np.trunc)]
)
def test_a_cast_to_int4_saturates_and_packs_the_low_half_first(call, mode, rounded):
    a = np.float16(np.arange(-150, 150) / 4)
    nibbles = np.int8(np.clip(rounded(a), -8, 7)).view(np.uint8) & 15
    want = nibbles[::2] | nibbles[1::2] << 4
    assert_starts_with(call("ToInt4", a, mode=mode).view(np.uint8), want)


def test_a_cast_from_int4_extends_the_sign(call):
    packed = np.arange(256, dtype=np.uint8).view(np.int8)
    got = call("FromInt4", packed.view(np.float16), count=512)
    assert_starts_with(got, np.c_[packed << 4 >> 4, packed >> 4])


@floats
def test_softmax_ignores_padding_and_gives_each_rows_sum_and_maximum(call, dtype):
    a, block = np.random.default_rng(0).normal(200, 1, (5, 48)).astype(dtype), lanes(dtype) // 8
    a[:, 37:], a[2, :9] = np.nan, -np.inf
    maxima = np.float64(a[:, :37]).max(axis=1, keepdims=True)
    powers = np.exp(a[:, :37] - maxima)
    sums = powers.sum(axis=1, keepdims=True)
    got = call("SoftMax", a)
    assert_near(got[:240].reshape(5, 48)[:, :37], powers / sums)
    assert_near(got[512:][: 5 * block], sums.repeat(block))
    assert_starts_with(got[768:], maxima.repeat(block))


@floats
def test_softmax_works_in_place_by_its_tensors_shape(call, dtype):
    a = whole(dtype, (6, 32))
    powers = np.exp(np.float64(a))
    want = powers / powers.sum(axis=1, keepdims=True)
    assert_near(call("SoftMaxInPlace", a)[:192].reshape(6, 32), want)


@floats
def test_sum_and_mean_ignore_a_rows_padding(call, dtype):
    a = whole(dtype, (5, 96))
    a[:, 83:] = np.nan
    sums = np.float64(a[:, :83]).sum(axis=1)
    assert_starts_with(call("Sum", a), sums)
    assert_near(call("Mean", a)[:5], sums / 83)


FUNCTIONS = {
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Silu": lambda x: x / (1 + np.exp(-x)),
    "Gelu": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "Erf": np.vectorize(math.erf),
    "Erfc": np.vectorize(math.erfc),
    "Frac": lambda x: np.modf(x)[0],
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{name: getattr(np, name.lower()) for name in ("Log", "Log2", "Log10", "Sign")},
    **{name: getattr(np, name.lower()) for name in ("Floor", "Ceil", "Round", "Trunc")},
    **{
        "A" + name: getattr(np, "arc" + name)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
}


@floats
@pytest.mark.parametrize("has_room", [0, 1])
def test_the_librarys_functions_are_numpys(call, dtype, has_room):
    a = (np.arange(-150, 151) / 32).astype(dtype)
    for name, function in FUNCTIONS.items():
        got = call(name, a, mode=has_room)
        assert_near(got[:COUNT], function(np.float64(a)), name)
        assert not got[COUNT:].any()


@floats
def test_the_librarys_functions_of_two_are_numpys(call, dtype):
    a, b = whole(dtype), whole(dtype, seed=1) / dtype(2)
    x, y = np.float64(a), np.float64(b)
    assert_near(call("Power", a, b)[:COUNT], x**y)
    assert_near(call("PowerOfScalar", a, b, scalar=1.5)[:COUNT], 1.5**y)
    assert_near(call("PowerToScalar", a, scalar=-3)[:COUNT], x**-3)
    assert_near(call("Swish", a, scalar=0.5)[:COUNT], x / (1 + np.exp(-x / 2)))
    assert_starts_with(call("Fmod", a, b), np.fmod(a, b))
    assert_starts_with(call("Clamp", a, scalar=4), a.clip(1, 4))


def test_integer_powers_and_xor_are_exact(call):
    a, b = whole(np.int32), abs(whole(np.int32, seed=1))
    assert_starts_with(call("Power", a, b), a**b)
    assert_starts_with(call("Xor", np.int16(a), np.int16(b)), a ^ b)


@floats
def test_operators_between_tensors_are_vector_calls(call, dtype):
    a, b = whole(dtype, 256), whole(dtype, 256, seed=1)
    assert_starts_with(call("Operators", a, b), (a + b) * a - b)
    want = np.packbits(a < b, bitorder="little")
    assert_starts_with(call("LessOperator", a, b).view(np.uint8), want)


@signed
def test_init_global_memory_fills_exactly_its_count(call, dtype):
    got = call("InitGlobalMemory", whole(dtype), scalar=-7)
    assert_starts_with(got, [0] * 3 + [-7] * COUNT)
