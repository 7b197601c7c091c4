"""Tensors in Ascend's formats: conversions, padding, and the format of each result.

Every blocked input here has dirty padding, and the oracle wants +0 in every result's.
"""

import itertools

import numpy as np
import pytest

from opkiln import Tensor
from tests.e2e.support import oracle
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.dtypes import ALL
from tests.e2e.support.formats import (
    blocked_formats,
    describe,
    dirty,
    permute,
    plain_formats,
    stored,
)
from tests.e2e.support.samples import sample

# No blocked axis fills its last block, whichever axes the format blocks.
_SHAPES = {
    "NC1HWC0": (2, 35, 3, 5),
    "NDC1HWC0": (2, 35, 2, 3, 5),
    "FRACTAL_NZ": (2, 3, 19, 35),
    "FRACTAL_Z": (19, 35, 3, 2),
}
each_blocked = pytest.mark.parametrize("name", _SHAPES)
each_width = pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])


def some_dtype(op):
    return "float16" if "float16" in oracle.DTYPES[op] else oracle.DTYPES[op][0]


def blocked(name, dtype="float32", shape=None, seed=0):
    shape = _SHAPES[name] if shape is None else shape
    return dirty(sample(dtype, shape, seed), "ND", name)


@each_width
@pytest.mark.parametrize("shape", [(19, 35), (2, 19, 35), (19, 35, 3, 5), (2, 35, 2, 19, 5)])
def test_trans_data_converts_between_every_two_formats(check, dtype, shape):
    x, rank = sample(dtype, shape), len(shape)
    for origin in plain_formats(rank):
        sources, targets = (
            [origin, *blocked_formats(rank)],
            plain_formats(rank) + blocked_formats(rank),
        )
        for source, target in itertools.product(sources, targets):
            check("TransData", dirty(permute(x, "ND", origin), origin, source), dst_format=target)


@each_width
@pytest.mark.parametrize("origin", ["NCHW", "NHWC", "HWCN"])
@pytest.mark.parametrize("target", ["NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"])
def test_sizes_around_a_block_and_past_a_tile_go_there_and_back(check, dtype, origin, target):
    sizes = [0, 1, 3, 15, 16, 17, 31, 32, 33, 64, 65]
    shapes = [(n, c, 1 + c % 2, n) for n, c in zip(sizes * 2, sizes + sizes[::-1], strict=True)]
    for shape in [*shapes, (2, 35, 61, 67)]:
        x = stored(permute(sample(dtype, shape), "ND", origin), origin)
        (y,) = check("TransData", x, dst_format=target)
        assert_same(check("TransData", y, dst_format=origin)[0], x)


def test_src_format_labels_an_nd_input_and_must_agree_with_any_other(kiln, check):
    x = sample("float16", (1, 4, 5, 3))
    check("TransData", x, src_format="NHWC", dst_format="NC1HWC0")
    check("TransData", Tensor(x, format="NHWC"), src_format="NHWC", dst_format="NCHW")
    with fails("INVALID_ARGUMENT", "NCHW", "NHWC"):
        kiln.run("TransData", Tensor(x, format="NHWC"), src_format="NCHW", dst_format="ND")


@each_blocked
@pytest.mark.parametrize("op", oracle.UNARY)
def test_padding_is_zero_whatever_a_function_makes_of_it(check, op, name):
    check(op, blocked(name, some_dtype(op)))


@each_blocked
@pytest.mark.parametrize("op", oracle.BINARY)
def test_binary_operators_on_two_blocked_operands(check, op, name):
    dtype = some_dtype(op)
    check(op, blocked(name, dtype, seed=1), blocked(name, dtype, seed=2))


@each_blocked
def test_a_result_of_another_width_is_blocked_anew(check, name):
    for source, target in itertools.permutations(["bool", "int8", "float16", "float64"], 2):
        check("Cast", blocked(name, source), to=target)
    check("Neg", blocked(name), out_dtype="int8")
    check("Where", blocked(name, "bool"), blocked(name, seed=1), blocked(name, seed=2))
    check("Dropout", blocked(name), outputs=2)


@each_blocked
def test_mixed_dtypes_of_different_lanes_widen(kiln, name):
    a, b = (sample(dtype, _SHAPES[name]) for dtype in ("int8", "uint8"))
    total = kiln.run("Add", dirty(a, "ND", name), dirty(b, "ND", name))
    assert_same(total, stored(a.astype(np.int16) + b, "ND", name))


@each_blocked
def test_broadcasts_refer_to_the_original_axes(check, name):
    shape = _SHAPES[name]
    for kept in itertools.product([False, True], repeat=len(shape)):
        small = [size if keep else 1 for size, keep in zip(shape, kept, strict=True)]
        check("Sub", blocked(name), blocked(name, shape=small, seed=1))
        check("Sub", blocked(name, shape=small, seed=1), blocked(name))
        check("Sub", blocked(name), sample("float32", small, 1))
    for other in [(), shape[-1:], shape[-2:], (2, *shape)]:
        check("Sub", blocked(name), sample("float32", other, 1))
        check("Sub", sample("float32", other, 1), blocked(name))


def test_tensors_with_the_same_blocks_but_other_channels_do_not_broadcast(kiln):
    with fails("INVALID_ARGUMENT", "Add"):
        kiln.run("Add", *(blocked("NC1HWC0", shape=(1, c, 2, 2)) for c in (3, 5)))


@pytest.mark.parametrize(
    ("first", "second"), list(itertools.permutations(["NCHW", "NHWC", "HWCN"], 2))
)
def test_operands_in_different_named_formats_meet_in_the_first(check, first, second):
    # Equal sizes, so that taking one format for another would go unnoticed.
    a, b = sample("float32", (2, 5, 5, 5, 5))
    for x, y in itertools.product([None, "NC1HWC0", "FRACTAL_NZ"], repeat=2):
        check("Sub", dirty(a, first, x), dirty(b, second, y))
    check("Concat", dirty(a, first, "NC1HWC0"), dirty(b, second, "NC1HWC0"), axis=1)
    check("GatherElements", dirty(a, first, None), dirty(np.argsort(b), second, None), axis=1)
    check("Sub", dirty(a, first, "NC1HWC0"), dirty(b, "ND", "NC1HWC0"))


@each_blocked
@pytest.mark.parametrize("op", ["ReduceMean", "ReduceMax", "ArgMin", "Softmax", "CumSum", "TopK"])
def test_axes_are_the_original_ones_and_padding_never_counts(check, op, name):
    x = np.abs(sample("float32", _SHAPES[name])) * (-1 if op == "ReduceMax" else 1)
    origin = plain_formats(x.ndim)[2]
    for axis in range(x.ndim):
        options = {"axes": [axis]} if op.startswith("Reduce") else {"axis": axis}
        check(op, dirty(x, origin, name), **options, **{"k": 2} if op == "TopK" else {})


@pytest.mark.parametrize("origin", ["ND", "NCHW", "NHWC", "HWCN"])
@pytest.mark.parametrize("target", [None, "NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"])
def test_operators_with_a_channel_axis_find_it_from_the_format(check, origin, target):
    x = dirty(permute(sample("float16", (2, 20, 4, 6)), "ND", origin), origin, target)
    scale, bias, mean = sample("float16", (3, 20))
    check("BatchNormalization", x, scale, bias, mean, np.abs(scale))
    check("BatchNormalization", x, scale, bias, mean, np.abs(scale), training_mode=1, outputs=3)
    check("InstanceNormalization", x, scale, bias)
    check("GroupNormalization", x, scale, bias, num_groups=4)
    check("DepthToSpace", x, blocksize=2)
    check("SpaceToDepth", x, blocksize=2)


@pytest.mark.parametrize(
    ("op", "options", "result"),
    [
        ("Sigmoid", {}, "float16[1,1,4,5,16]:NC1HWC0:NHWC[1,4,5,3]"),
        ("IsNaN", {}, "bool[1,1,4,5,32]:NC1HWC0:NHWC[1,4,5,3]"),
        ("Softmax", {}, "float16[1,4,5,3]:NHWC"),
        ("ReduceSum", {"axes": [1]}, "float16[1,1,5,3]:NHWC"),
        ("ReduceSum", {"axes": [1], "keepdims": 0}, "float16[1,5,3]"),
        ("Transpose", {}, "float16[3,5,4,1]"),
        ("Reshape", {"shape": [1, 4, 5, 3]}, "float16[1,4,5,3]"),
        ("Shape", {}, "int64[4]"),
    ],
)
def test_the_format_of_a_result(kiln, op, options, result):
    x = dirty(sample("float16", (1, 4, 5, 3)), "NHWC", "NC1HWC0")
    assert describe(kiln.run(op, x, **options)) == result


@each_blocked
@pytest.mark.parametrize("dtype", ALL)
def test_a_resident_tensor_keeps_its_format_and_has_clean_padding(kiln, name, dtype):
    x = sample(dtype, _SHAPES[name])
    with kiln.upload(dirty(x, "ND", name)) as handle:
        assert_same(kiln.run("Identity", handle), stored(x, "ND", name))
        assert_same(kiln.run("TransData", handle, dst_format="ND"), x)


@each_blocked
def test_a_streamed_result_has_clean_padding_in_a_reused_buffer(check, name):
    shape = (19, 35, *_SHAPES[name][2:-1], 67)
    x = blocked(name, shape=shape)
    for _ in range(2):
        check("Neg", np.ones(x.data.shape, np.float32))
        check("Exp", x)
        check("TransData", sample("float32", shape), dst_format=name)


@pytest.mark.parametrize(
    ("dtype", "shape", "description", "words"),
    [
        ("float16", (1, 2, 4, 5, 16), ("NC1HWC0", (1, 3, 4, 5), "NCHW"), "[1,1,4,5,16]"),
        ("float16", (1, 1, 4, 5, 16), ("NC1HWC0", (1, 3, 4, 5), "NHWC"), "[1,1,3,4,16]"),
        ("int8", (1, 1, 4, 5, 16), ("NC1HWC0", (1, 3, 4, 5), "NCHW"), "[1,1,4,5,32]"),
        ("float32", (1, 1, 2, 4, 5, 16), ("NDC1HWC0", (1, 3, 2, 4, 5), "NCDHW"), "[1,2,1,4,5,16]"),
        ("float16", (2, 3, 16, 16), ("FRACTAL_NZ", (17, 33), "ND"), "[3,2,16,16]"),
        ("int8", (6, 1, 16, 16), ("FRACTAL_Z", (3, 2, 33, 17), "HWCN"), "[12,2,16,32]"),
        ("float16", (1, 1, 4, 5, 16), ("NC1HWC0", None, "NCHW"), "ori_shape"),
        ("float16", (1, 1, 4, 5, 16), ("NC1HWC0", (3, 4, 5), "ND"), "4 axes"),
        ("float16", (1, 1, 4, 5, 16), ("NC1HWC0", (1, -3, 4, 5), "NCHW"), "-3"),
        ("float16", (1, 1, 4, 5, 16), ("NC1HWC0", (1, 3, 4, 5), "FRACTAL_Z"), "ori_format"),
        ("float16", (3, 4, 5), ("NHWC", None, None), "4 axes"),
        ("float16", (1, 4, 5, 3), ("NHWC", (1, 3, 4, 5), None), "[1,4,5,3]"),
        ("float16", (1, 4, 5, 3), ("NHCW", None, None), "NHCW"),
    ],
)
def test_a_description_that_contradicts_itself_is_refused(kiln, dtype, shape, description, words):
    with fails("INVALID_ARGUMENT", words):
        kiln.run("Abs", Tensor(np.zeros(shape, dtype), *description))


@pytest.mark.parametrize(
    ("rank", "target"),
    [(3, "NC1HWC0"), (5, "NHWC"), (4, "NDC1HWC0"), (1, "FRACTAL_NZ"), (11, "FRACTAL_NZ")],
)
def test_a_format_that_does_not_fit_the_rank_is_refused(kiln, rank, target):
    with fails("INVALID_ARGUMENT", "TransData", target):
        kiln.run("TransData", np.zeros((2,) * rank, np.float32), dst_format=target)
