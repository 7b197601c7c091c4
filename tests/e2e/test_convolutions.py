"""Conv, ConvInteger and ConvTranspose."""

import itertools

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import assert_agrees, assert_same, fails
from tests.e2e.support.dtypes import FLOATS
from tests.e2e.support.formats import dirty, original, permute, stored
from tests.e2e.support.oracle import DTYPES
from tests.e2e.support.oracle.matrices import BYTES
from tests.e2e.support.samples import edge_values, sample

# The input's channels, the result's, and the groups.
_CHANNELS = [(3, 20, 1), (16, 16, 1), (20, 3, 1), (35, 70, 1), (6, 40, 2), (20, 20, 20), (3, 6, 3)]
each_channels = pytest.mark.parametrize("channels", _CHANNELS, ids=str)
each_operator = pytest.mark.parametrize("op", ["Conv", "ConvInteger", "ConvTranspose"])


def operands(op, channels, sizes, kernel, dtype="float32"):
    inputs, outputs, groups = channels
    first = (inputs, outputs // groups) if op == "ConvTranspose" else (outputs, inputs // groups)
    if op == "ConvInteger":
        shapes, dtypes = [(), (outputs,)], ["uint8", "int8"] * 2
    else:
        shapes, dtypes = [(outputs,)], [dtype] * 3
    shapes = [(2, inputs, *sizes), (*first, *kernel), *shapes]
    return [sample(*each) for each in zip(dtypes, shapes, range(4), strict=False)]


@each_operator
@each_channels
def test_strides_dilations_and_uneven_padding(check, op, channels):
    for sizes, kernel, options in [
        ((7, 9), (3, 3), {"pads": [1, 1, 1, 1]}),
        ((7, 9), (1, 1), {"strides": [2, 2]}),
        ((9, 8), (2, 3), {"pads": [0, 3, 2, 1], "strides": [2, 1], "dilations": [3, 2]}),
        ((7, 8), (4, 3), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ((9, 10), (9, 9), {"auto_pad": "SAME_UPPER"}),
        ((37,), (5,), {"pads": [4, 0], "strides": [3]}),
        ((3, 4, 5), (2, 3, 2), {"pads": [1, 0, 0, 0, 1, 1], "dilations": [1, 1, 2]}),
    ]:
        check(op, *operands(op, channels, sizes, kernel), group=channels[2], **options)


@pytest.mark.parametrize("dtype", FLOATS)
def test_many_tiles_and_a_sum_past_one_chain(check, dtype):
    check("Conv", *operands("Conv", (20, 20, 1), (19, 21), (3, 3), dtype), pads=[1] * 4)
    check("Conv", *operands("Conv", (930, 17, 1), (4, 4), (3, 3), dtype))


@each_operator
@each_channels
@pytest.mark.parametrize(("last", "blocked"), [("NHWC", "NC1HWC0"), ("NDHWC", "NDC1HWC0")])
def test_every_format_gives_the_bits_of_channels_first(kiln, op, channels, last, blocked):
    rank = len(last) - 2
    x, w, *others = operands(op, channels, (3, 5, 6)[-rank:], (2, 3, 2)[-rank:])
    options = {"group": channels[2], "pads": [0, 1] * rank}
    (want,) = assert_agrees(kiln, op, x, w, *others, **options)
    weights = [w, stored(permute(w, "ND", last), last), dirty(w, "ND", blocked)]
    formats = [(last, last), (last, blocked), ("ND", blocked)]
    for (plain, target), placed in zip(formats, weights, strict=True):
        y = kiln.run(op, dirty(permute(x, "ND", plain), plain, target), placed, *others, **options)
        assert_same(y, stored(permute(want, "ND", plain), plain, target))


@pytest.mark.parametrize(
    ("x", "w", "blocked"),
    [
        ("float32[1,5,5,20]:NHWC", "float32[16,20,3,3]", "NC1HWC0"),
        ("float32[1,5,5,5,20]:NDHWC", "float32[16,20,3,3,3]", "NDC1HWC0"),
    ],
)
def test_explain_shows_the_inserted_conversions(kiln, x, w, blocked):
    text = kiln.explain("Conv", x, w)
    for target in (blocked, x.partition(":")[2]):
        assert f'dst_format="{target}" (inserted)' in text


@each_channels
def test_a_result_of_another_width_is_blocked_anew(kiln, channels):
    x, w, _ = (np.rint(x / 3) for x in operands("Conv", channels, (4, 5), (2, 2)))
    options = {"group": channels[2], "out_dtype": "int8"}
    y = kiln.run("Conv", dirty(x, "ND", "NC1HWC0"), w, **options)
    assert_same(original(y)[0], assert_agrees(kiln, "Conv", x, w, **options)[0])


@each_channels
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_special_value_reaches_its_own_windows_alone(kiln, op, channels):
    for side, special in itertools.product([0, 1], [np.nan, np.inf]):
        inputs = operands(op, channels, (6, 7), (2, 3))
        inputs[side][-1, -1, 1, 2] = special
        inputs[0] = dirty(inputs[0], "ND", "NC1HWC0")
        assert_agrees(kiln, op, *inputs, group=channels[2], strides=[1, 2])


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("channels", [20, 600])
def test_a_special_weight_is_multiplied_by_the_padding(isa_kiln, channels, special):
    x, w, _ = operands("Conv", (channels, 70, 1), (5, 6), (3, 3))
    w[1, -1, 0, 2] = special
    (y,) = assert_agrees(isa_kiln, "Conv", x, w, pads=[1] * 4)
    assert np.isnan(y[:, 1, 0]).all()
    assert np.isfinite(np.delete(y, 1, axis=1)).all()


@pytest.mark.parametrize("seed", range(40))
def test_skipping_the_padding_gives_the_bits_of_multiplying_it(isa_kiln, seed):
    random = np.random.default_rng(seed)
    rank = 2 + seed % 4 // 3
    kernel, strides, dilations = (random.integers(1, most, rank) for most in (5, 4, 3))
    sizes = (kernel - 1) * dilations + random.integers(1, 24 // rank, rank)
    pads = random.integers(0, 3, 2 * rank)
    channels = (*random.choice([16, 17, 40, 80, 130], 2), 1)
    x, w, bias = operands("Conv", channels, sizes, kernel, ["float32", "float16"][seed % 2])
    options = {"strides": strides.tolist(), "dilations": dilations.tolist()}
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    want = assert_agrees(isa_kiln, "Conv", padded, w, bias, **options)[0]
    assert_same(isa_kiln.run("Conv", x, w, bias, pads=pads.tolist(), **options), want)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_subnormals_are_kept(kiln, op, dtype):
    x = np.resize(edge_values(dtype)[1:4], (1, 20, 3, 5))
    assert_same(kiln.run(op, x, np.eye(20, dtype=dtype)[..., None, None]), x)


@each_operator
@pytest.mark.parametrize("channels", [(0, 20, 1), (20, 0, 1), (3, 0, 3), (0, 4, 2)], ids=str)
def test_no_channels(kiln, op, channels):
    assert_agrees(kiln, op, *operands(op, channels, (4, 5), (2, 2)), group=channels[2])


@each_operator
@each_channels
def test_no_images(kiln, op, channels):
    x, *others = operands(op, channels, (4, 5), (2, 2))
    assert_agrees(kiln, op, x[:0], *others, group=channels[2])


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, repeat=2)))
def test_padding_stands_for_the_zero_point(check, left, right):
    x, w = sample(left, (1, 5, 4, 6)), sample(right, (18, 5, 3, 3), 1)
    for zeros in [[], [sample(left, (), 3) | 64], [None, sample(right, (), 3) | 64]]:
        check("ConvInteger", x, w, *zeros, pads=[2, 1, 0, 1])


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, repeat=2)))
def test_a_zero_point_of_the_other_dtype_is_refused(kiln, left, right):
    x, w = sample(left, (1, 5, 4, 6)), sample(right, (18, 5, 3, 3))
    other = {"int8": np.uint8(1), "uint8": np.int8(1)}
    for zeros in [[other[left]], [None, other[right]]]:
        with fails("INVALID_ARGUMENT", "zero point", "its dtype"):
            kiln.run("ConvInteger", x, w, *zeros)


@pytest.mark.parametrize(
    "options",
    [
        {"output_padding": [1, 2]},
        {"output_shape": [9, 13]},
        {"output_shape": [7, 10], "auto_pad": "SAME_UPPER"},
        {"output_shape": [10, 15], "output_padding": [1, 1]},
    ],
)
def test_the_size_of_a_transposed_convolution(check, options):
    inputs = operands("ConvTranspose", (4, 6, 2), (4, 5), (3, 2))
    check("ConvTranspose", *inputs, group=2, strides=[2, 3], **options)


@each_operator
@each_channels
def test_resident_weights_give_the_bits_of_sent_ones(kiln, op, channels):
    x, w, *others = operands(op, channels, (5, 6), (3, 3))
    with kiln.upload(w) as resident:
        for images in (x, x[::-1], x[:1, :, 1:]):
            sent, kept = (
                kiln.run(op, images, y, *others, group=channels[2]) for y in (w, resident)
            )
            assert_same(kept, sent)


@pytest.mark.parametrize(
    ("op", "shapes", "options", "words"),
    [
        ("Conv", [(1, 3), (4, 3)], {}, "spatial"),
        ("Conv", [(1, 3, 5, 5), (4, 3, 2)], {}, "one rank"),
        ("Conv", [(1, 20, 5, 5), (4, 2, 2, 2)], {}, "20 channels"),
        ("Conv", [(1, 4, 5), (3, 2, 2)], {"group": 2}, "3 output channels"),
        ("Conv", [(1, 4, 5), (3, 4, 2)], {"group": 0}, "group is 0"),
        ("Conv", [(1, 4, 5), (3, 4, 2), (4,)], {}, "B is"),
        ("Conv", [(1, 20, 5, 5), (3, 20, 6, 1)], {}, "spans 6"),
        ("Conv", [(1, 20, 5, 5), (3, 20, 6, 1)], {}, "[1,20,5,5]"),
        ("Conv", [(1, 4, 5), (3, 4, 2)], {"kernel_shape": [3]}, "kernel_shape"),
        ("Conv", [(1, 4, 5), (3, 4, 2)], {"strides": [0]}, "strides is [0]"),
        ("Conv", [(1, 4, 5), (3, 4, 2)], {"pads": [1]}, "a list of 2"),
        ("Conv", [(1, 4, 5), (3, 4, 2)], {"pads": [1, 1], "auto_pad": "VALID"}, "only one"),
        ("ConvInteger", [(1, 4, 5), (3, 4, 2), (4,)], {}, "x_zero_point"),
        ("ConvInteger", [(1, 4, 5), (3, 4, 2), (), (2,)], {}, "w_zero_point"),
        ("ConvTranspose", [(1, 4, 5), (3, 4, 2)], {}, "4 channels"),
        ("ConvTranspose", [(1, 4, 5), (4, 4, 2)], {"pads": [4, 4]}, "the pads take 8"),
    ],
)
def test_an_error_names_its_cause(kiln, op, shapes, options, words):
    with fails("INVALID_ARGUMENT", op, words):
        kiln.run(op, *(np.ones(shape, DTYPES[op][0]) for shape in shapes), **options)


@each_channels
@pytest.mark.parametrize("op", ["Conv", "ConvInteger", "ConvTranspose", "QLinearConv"])
@pytest.mark.parametrize(("plain", "axes"), [("NHWC", (0, 2, 3, 1)), ("HWCN", (2, 3, 1, 0))])
def test_the_result_has_the_axes_of_the_images_plain_format(kiln, op, channels, plain, axes):
    _, outputs, groups = channels
    x, *others = operands(op.replace("QLinearConv", "ConvInteger"), channels, (5, 7), (3, 2))
    if op == "QLinearConv":
        w, x_zero, w_zero = others
        scales = np.linspace(0.01, 0.02, outputs, dtype=np.float32)
        bias = np.arange(outputs, dtype=np.int32) * 100
        others = [np.float32(0.1), x_zero, w, scales, w_zero, np.float32(2), np.uint8(128), bias]
    want = kiln.run(op, x, *others, group=groups)
    got = kiln.run(op, opkiln.Tensor(x.transpose(axes), format=plain), *others, group=groups)
    assert got.format == plain
    assert_same(got.data, want.transpose(axes))
