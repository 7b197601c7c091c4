"""The pools, and Resize."""

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import assert_agrees, assert_same, fails
from tests.e2e.support.dtypes import ALL, FLOATS
from tests.e2e.support.formats import dirty, permute, stored
from tests.e2e.support.samples import edge_values, one_in_each_row, sample, with_signalling_nans

_POOLS = [
    ("MaxPool", {}),
    ("MaxPool", {"outputs": 2}),
    ("MaxPool", {"outputs": 2, "storage_order": 1}),
    ("AveragePool", {}),
    ("AveragePool", {"count_include_pad": 1}),
]
each_pool = pytest.mark.parametrize(("op", "variant"), _POOLS, ids=str)


@each_pool
@pytest.mark.parametrize(
    ("sizes", "kernel", "options"),
    [
        ((9, 37), [3, 3], {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((9, 37), [2, 3], {"strides": [2, 3], "pads": [1, 0, 0, 2], "ceil_mode": 1}),
        ((9, 37), [2, 4], {"dilations": [3, 2], "auto_pad": "SAME_LOWER"}),
        ((20, 37), [17, 19], {"pads": [0, 9, 8, 0], "strides": [1, 2]}),
        ((7, 7), [7, 7], {}),
        ((5,), [2], {"pads": [3, 0]}),
        ((4,), [2], {"strides": [2], "pads": [0, 1], "ceil_mode": 1}),
        ((300,), [129], {}),
        ((4, 5, 6), [3, 3, 3], {"pads": [1, 0, 1, 1, 2, 0]}),
        ((0, 5), [1, 2], {}),
    ],
)
def test_windows_small_and_large(kiln, op, variant, sizes, kernel, options):  # noqa: PLR0913, PLR0917
    x = np.rint(sample("float32", (2, 3, *sizes)))
    assert_agrees(kiln, op, x, kernel_shape=kernel, **variant, **options)


@each_pool
@pytest.mark.parametrize("channels", [3, 16, 20])
@pytest.mark.parametrize("plain", ["NCHW", "NHWC", "HWCN", "NDHWC"])
def test_every_format(kiln, op, variant, channels, plain):
    rank = len(plain) - 2
    x = permute(sample("float16", (2, channels, *[3, 5, 6][-rank:])), "ND", plain)
    options = {"kernel_shape": [2] * rank, "pads": [1, 0] * rank, "strides": [1, 1, 2][-rank:]}
    for target in (plain, "NC1HWC0" if rank == 2 else "NDC1HWC0"):
        assert_agrees(kiln, op, dirty(x, plain, target), **variant, **options)
        assert_agrees(kiln, "Global" + op, dirty(x, plain, target))


def test_a_pool_takes_blocks_as_they_are(kiln):
    x = stored(sample("int8", (1, 20, 6, 6)), "ND", "NC1HWC0")
    assert "TransData" not in kiln.explain("MaxPool", x, kernel_shape=[3, 3])
    assert "TransData" not in kiln.explain("GlobalMaxPool", x)
    assert_agrees(kiln, "MaxPool", x, kernel_shape=[3, 3], out_dtype="float16")


@each_pool
@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values_in_each_lane(kiln, op, variant, dtype):
    pairs = [(np.nan, 1), (np.inf, 1), (1, -np.inf), (0.0, -0.0), (edge_values(dtype)[3], 0)]
    x = np.stack([one_in_each_row(*pair, dtype, 37) for pair in pairs])
    for taps in (2, 17):
        assert_agrees(kiln, op, x, kernel_shape=[taps], pads=[1, 1], **variant)
    assert_agrees(kiln, "Global" + op, x)


def test_padding_never_wins_even_against_the_least_integer(check):
    x = np.full((1, 1, 3, 3), -128, np.int8)
    check("MaxPool", x, kernel_shape=[2, 2], pads=[1, 1, 1, 1], outputs=2)


def test_a_mean_of_many_ones_is_one(kiln):
    with kiln.upload(np.ones((1, 1, 2**25), np.float32)) as ones:
        assert kiln.run("GlobalAveragePool", ones).item() == 1
        assert kiln.run("AveragePool", ones, kernel_shape=[2**25 - 1]).ravel().tolist() == [1, 1]


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_windows_are_never_stored(start_server, connect, op):
    kiln = connect(start_server("--device-memory", "2MiB"))
    assert_agrees(kiln, op, sample("float32", (1, 1, 200, 200)), kernel_shape=[24, 24])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "transformation",
    [
        *["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"],
        *["asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"],
    ],
)
def test_resize_in_every_mode(kiln, mode, transformation):
    x = sample("float32", (2, 10, 21))
    options = {"mode": mode, "coordinate_transformation_mode": transformation, "axes": [2, 1]}
    options |= {"roi": [-0.25, 0.125, 0.75, 1.0], "extrapolation_value": 9.0}
    for variant in [
        {"scales": [2.0, 0.6]},
        {"sizes": [1, 37], "nearest_mode": "floor", "exclude_outside": 1},
        {"sizes": [3, 5], "nearest_mode": "round_prefer_ceil", "antialias": 1},
        {"sizes": [14, 30], "nearest_mode": "ceil", "keep_aspect_ratio_policy": "not_larger"},
    ]:
        assert_agrees(kiln, "Resize", x, **options, **variant)


@pytest.mark.parametrize("dtype", ALL)
def test_the_nearest_element_keeps_every_bit(kiln, dtype):
    x = np.stack([with_signalling_nans(dtype)] * 2)
    assert (
        kiln.run("Resize", x, scales=[3.0, 2.0]).tobytes() == x.repeat(3, 0).repeat(2, 1).tobytes()
    )


def test_blended_integers_are_rounded_and_saturate(kiln):
    x = np.uint8([0, 0, 255, 255])
    assert kiln.run("Resize", x, scales=[2.0], mode="linear")[3:5].tolist() == [64, 191]
    assert kiln.run("Resize", x, scales=[2.0], mode="cubic")[[2, 5]].tolist() == [0, 255]


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_an_infinity_without_weight_has_no_effect(kiln, mode):
    x = np.float32([1, np.inf, 3])
    y = kiln.run("Resize", x, sizes=[5], mode=mode, coordinate_transformation_mode="align_corners")
    assert_same(y[::2], x)


def test_an_empty_list_is_an_omitted_one_and_a_scale_is_a_float32(kiln):
    x, empty = np.arange(10, dtype=np.float32), np.float32([])
    assert kiln.run("Resize", x, empty, empty, np.int64([20])).shape == (20,)
    assert kiln.run("Resize", x, empty, np.float32([0.7]), np.int64([])).shape == (7,)


@pytest.mark.parametrize(
    ("op", "shape", "options", "words"),
    [
        ("MaxPool", (2, 3), {"kernel_shape": [1]}, "at least one more"),
        ("MaxPool", (1, 1, 4, 4), {"kernel_shape": [2]}, "2 spatial axes"),
        ("MaxPool", (1, 1, 4), {}, "kernel_shape"),
        ("AveragePool", (1, 1, 4), {"kernel_shape": [0]}, "from 1"),
        ("AveragePool", (1, 1, 4), {"kernel_shape": [3], "dilations": [2]}, "spans 5"),
        ("GlobalMaxPool", (4,), {}, "channel axis"),
        ("Resize", (4,), {}, "exactly one of scales and sizes"),
        ("Resize", (4,), {"scales": [2.0], "sizes": [8]}, "exactly one of scales and sizes"),
        ("Resize", (4, 4), {"scales": [2.0]}, "needs 2"),
        ("Resize", (4,), {"scales": [0.0]}, "above 0"),
        ("Resize", (4,), {"sizes": [-1]}, "-1"),
        ("Resize", (0,), {"sizes": [3]}, "empty"),
    ],
)
def test_an_error_names_its_cause(kiln, op, shape, options, words):
    with fails("INVALID_ARGUMENT", op, words):
        kiln.run(op, np.ones(shape, np.float32), **options)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_resize_whose_taps_are_too_many_is_refused(kiln, mode):
    with pytest.raises(opkiln.Error, match="Resize"):
        kiln.run("Resize", np.int8([[[1], [2]]]), mode=mode, axes=[0, 1], sizes=[1, 2**47 + 1])
