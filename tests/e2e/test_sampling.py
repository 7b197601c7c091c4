"""The sampling operators at their edges. test_peer_calls.py has their usual calls."""

import itertools
import time

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.onnx_models import normal
from tests.e2e.support.peer_calls.sampling import numpy_grid_sample
from tests.e2e.support.peers import Call

MODES, PADDINGS = ["nearest", "linear", "cubic"], ["zeros", "border", "reflection"]
IMAGE = normal(2, 3, 5, 6)
BOX, FIRST = np.float32([[1, 1, 4, 4]]), np.int64([0])
ROW = np.float32([[[1, 2, 4]]])


def along_row(*places):
    return np.float32(places).reshape(1, -1, 1)


@pytest.mark.parametrize(("mode", "padding"), [*itertools.product(MODES, PADDINGS)])
@pytest.mark.parametrize("aligns", [0, 1])
def test_grid_sample_agrees_with_onnx_runtime(kiln, mode, padding, aligns):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": aligns}
    call = Call([IMAGE, normal(2, 7, 9, 2)], attributes)
    call.assert_matches("GridSample", call.run(kiln, "GridSample"))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("engine", ["jit", "sim"])
def test_a_place_that_is_far_or_not_finite_reads_nothing_outside_the_image(kiln, mode, engine):
    def sample(padding, *places):
        options = {"mode": mode, "padding_mode": padding, "engine": engine}
        return kiln.run("GridSample", ROW, along_row(*places), **options).ravel()

    far = -np.inf, -1e30, 3e38, np.inf
    np.testing.assert_array_equal(sample("zeros", *far), [0, 0, 0, 0])
    np.testing.assert_array_equal(sample("border", *far), [1, 1, 4, 4])
    assert set(sample("reflection", -1e30, 1e20)) <= {1, 2, 4}
    nowhere = 0 if mode == "nearest" else np.nan
    np.testing.assert_array_equal(sample("reflection", -np.inf, np.inf), [nowhere] * 2)
    for padding in PADDINGS:
        np.testing.assert_array_equal(sample(padding, np.nan), [nowhere])


def test_zero_padding_does_not_take_an_infinite_border_along(kiln):
    y = kiln.run("GridSample", np.float32([[[np.inf, 1, np.nan]]]), along_row(-3, 3))
    np.testing.assert_array_equal(y, [[[0, 0]]])


def test_nearest_keeps_every_bit_of_an_int64(kiln):
    x = np.int64([[[2**62 + 1, 0, -(2**62) - 1]]])
    assert_same(kiln.run("GridSample", x, along_row(0.9, -0.9), mode="nearest"), x[..., ::-2])


def test_the_last_pixels_of_an_axis_too_long_for_float32_are_told_apart(kiln):
    x = np.zeros((1, 1, 2**24 + 2), np.uint8)
    x[..., -1] = 7
    assert kiln.run("GridSample", x, along_row(1), mode="nearest", align_corners=1).item() == 7


def test_grid_sample_takes_ten_spatial_axes(kiln):
    call = Call(
        [normal(1, 2, *[2] * 10), normal(1, *[1] * 9, 3, 10, scale=0.4)], peer=numpy_grid_sample
    )
    call.assert_matches("GridSample", call.run(kiln, "GridSample"))


@pytest.mark.parametrize("aligns", [0, 1])
def test_the_grid_of_the_identity_samples_the_image_itself(kiln, aligns):
    image, theta = normal(1, 2, 1, 9), np.eye(2, 3, dtype=np.float32)[None]
    grid = kiln.run("AffineGrid", theta, size=list(image.shape), align_corners=aligns)
    assert (grid[..., 1] == 0).all()
    y = kiln.run("GridSample", image, grid, align_corners=aligns)
    np.testing.assert_allclose(y, image, atol=1e-5)


def test_deform_conv_is_conv_without_offsets_and_its_bias_with_infinite_ones(kiln):
    w, bias, offset = normal(4, 3, 2, 2), normal(4), np.zeros((2, 8, 3, 7), np.float32)
    geometry = {"pads": [1, 1, 0, 1], "strides": [2, 1]}
    y = kiln.run("DeformConv", IMAGE, w, offset, bias, **geometry)
    np.testing.assert_allclose(y, kiln.run("Conv", IMAGE, w, bias, **geometry), atol=1e-5)
    far = kiln.run("DeformConv", IMAGE, w, offset - np.inf, bias, **geometry)
    assert_same(far, np.broadcast_to(bias[:, None, None], y.shape))
    assert np.isnan(kiln.run("DeformConv", IMAGE, w, offset + np.nan, **geometry)).all()


def test_a_vast_region_costs_no_more_than_one_that_covers_the_image(kiln):
    ones, side = np.ones((1, 1, 8, 8)), 2.0**28
    y = kiln.run("RoiAlign", ones, np.array([[-side, -side, side, side]]), FIRST, timeout=10)
    # The samples at the pixels -1 to 8 count.
    assert y.item() == (10 / (2 * side)) ** 2
    rois = np.array([[0, -side, -side, side, side]])
    assert kiln.run("MaxRoiPool", ones, rois, pooled_shape=[1, 1], timeout=10).item() == 1


def test_endless_sampling_stops_at_its_deadline(start_server, connect):
    kiln = connect(start_server())
    with fails("DEADLINE_EXCEEDED"):
        kiln.run("RoiAlign", IMAGE, BOX, FIRST, sampling_ratio=2**31 - 1, timeout=0.2)
    limit = time.monotonic() + 10
    while kiln.status().devices[0].used_bytes:
        assert time.monotonic() < limit, "the call still holds its memory"
        time.sleep(0.01)


def test_region_pools_propagate_nan_and_give_zero_outside(kiln):
    x = np.float32([[[[np.nan, 1], [2, 3]]]])
    rois = np.float32([[0, 0, 0, 1, 1], [0, 9, 9, 12, 12]])
    y = kiln.run("MaxRoiPool", x, rois, pooled_shape=[1, 1])
    np.testing.assert_array_equal(y.ravel(), [np.nan, 0])
    for mode in ("avg", "max"):
        y = kiln.run("RoiAlign", x, rois[:, 1:], np.int64([0, 0]), mode=mode)
        np.testing.assert_array_equal(y.ravel(), [np.nan, 0])


def test_max_unpool_puts_back_what_max_pool_took(kiln):
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    greatest, indices = kiln.call("MaxPool", IMAGE, outputs=2, **window).outputs
    y = kiln.run("MaxUnpool", greatest, indices, output_shape=list(IMAGE.shape), **window)
    assert_same(y, np.where(np.isin(IMAGE, greatest), IMAGE, 0))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("p", [2, 3])
def test_no_power_of_a_pooled_norm_overflows_or_vanishes(kiln, scale, p):
    x, norm = np.full((1, 1, 8), scale, np.float32), scale * 8 ** (1 / p)
    np.testing.assert_allclose(kiln.run("GlobalLpPool", x, p=p), norm, 1e-6)
    np.testing.assert_allclose(kiln.run("LpPool", x, p=p, kernel_shape=[8]), norm, 1e-6)


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "shape"),
    [
        ("GridSample", [IMAGE, zeros(2, 0, 4, 2)], {}, (2, 3, 0, 4)),
        ("GridSample", [zeros(2, 3, 0, 6), zeros(2, 1, 4, 2)], {}, (2, 3, 1, 4)),
        ("AffineGrid", [zeros(1, 2, 3)], {"size": [1, 1, 0, 4]}, (1, 0, 4, 2)),
        ("RoiAlign", [IMAGE, BOX[:0], FIRST[:0]], {}, (0, 3, 1, 1)),
        ("RoiAlign", [zeros(1, 2, 0, 0), BOX - 1, FIRST], {}, (1, 2, 1, 1)),
        ("RoiAlign", [zeros(1, 0, 4, 4), BOX, FIRST], {"output_width": 2**40}, (1, 0, 1, 2**40)),
        ("MaxRoiPool", [zeros(1, 2, 0, 3), zeros(1, 5)], {"pooled_shape": [2, 2]}, (1, 2, 2, 2)),
        ("DeformConv", [zeros(0, 1, 3), zeros(2, 1, 2), zeros(0, 2, 2)], {}, (0, 2, 2)),
        ("DeformConv", [zeros(1, 0, 3), zeros(2, 0, 2), zeros(1, 2, 2)], {}, (1, 2, 2)),
        ("Col2Im", [zeros(0, 2, 3)], {"image_shape": [4], "block_shape": [2]}, (0, 1, 4)),
        ("Col2Im", [zeros(1, 2, 0)], {"image_shape": [0], "block_shape": [2]}, (1, 1, 0)),
        (
            "MaxUnpool",
            [zeros(1, 1, 0), zeros(1, 1, 0, dtype=int)],
            {"kernel_shape": [3]},
            (1, 1, 2),
        ),
        ("GlobalLpPool", [zeros(1, 2, 0)], {}, (1, 2, 1)),
    ],
)
def test_an_empty_input_gives_zeros(kiln, op, inputs, attributes, shape):
    y = kiln.run(op, *inputs, **attributes)
    assert y.shape == shape
    assert not y.any()


GRID, FILTERS, OFFSET = zeros(2, 1, 1, 2), zeros(4, 3, 2, 2), zeros(2, 8, 4, 5)
UNPOOLED = {"kernel_shape": [2]}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("GridSample", [IMAGE, zeros(2, 1, 1, 3)], {}, "2 coordinates"),
        ("GridSample", [IMAGE, GRID[:1]], {}, "the batch"),
        ("GridSample", [zeros(2, 3), zeros(2, 0)], {}, "a channel axis"),
        ("GridSample", [IMAGE[:, :, :0], GRID], {"padding_mode": "border"}, "is empty"),
        ("AffineGrid", [zeros(1, 2, 3)], {"size": [2, 1, 4, 4]}, "the shape [2,2,3]"),
        ("AffineGrid", [zeros(1, 2, 3)], {"size": [1, 1, 4]}, "[N,C,H,W]"),
        ("AffineGrid", [zeros(1, 2, 3)], {"size": [1, 1, -4, 4]}, "negative"),
        ("RoiAlign", [IMAGE, BOX, FIRST + 2], {}, "region 0 is of image 2"),
        ("RoiAlign", [IMAGE, BOX, FIRST - 1], {}, "region 0 is of image -1"),
        ("RoiAlign", [IMAGE, BOX * np.inf, FIRST], {}, "a corner at inf"),
        ("RoiAlign", [IMAGE, BOX, FIRST], {"spatial_scale": np.nan}, "a corner at nan"),
        ("RoiAlign", [IMAGE, BOX, FIRST[:0]], {}, "batch_indices is int64[0]"),
        ("RoiAlign", [IMAGE, BOX[0], FIRST], {}, "rois is float32[4]"),
        ("RoiAlign", [IMAGE[0], BOX, FIRST], {}, "4 axes"),
        ("RoiAlign", [IMAGE, BOX, FIRST], {"output_width": 0}, "at least 1"),
        ("RoiAlign", [IMAGE, BOX, FIRST], {"output_width": 2**62}, "2^48"),
        ("RoiAlign", [IMAGE, BOX, FIRST], {"sampling_ratio": -1}, "sampling_ratio is -1"),
        ("MaxRoiPool", [IMAGE, zeros(1, 5) + np.nan], {"pooled_shape": [1, 1]}, "image nan"),
        ("MaxRoiPool", [IMAGE, BOX], {"pooled_shape": [1, 1]}, "the shape [1,5]"),
        ("MaxRoiPool", [IMAGE, zeros(1, 5)], {"pooled_shape": [1]}, "a height and a width"),
        ("DeformConv", [IMAGE, FILTERS, OFFSET[:, :4]], {}, "the shape [2,8,4,5]"),
        ("DeformConv", [IMAGE, FILTERS, OFFSET, None, OFFSET], {}, "the shape [2,4,4,5]"),
        ("DeformConv", [IMAGE, FILTERS, OFFSET, zeros(3)], {}, "B is float32[3]"),
        ("DeformConv", [IMAGE, FILTERS, OFFSET], {"group": 0}, "group is 0"),
        ("DeformConv", [IMAGE, FILTERS, OFFSET], {"offset_group": 2}, "offset_group is 2"),
        ("DeformConv", [IMAGE, FILTERS, OFFSET], {"kernel_shape": [3, 3]}, "kernel_shape"),
        ("Col2Im", [zeros(1, 2, 4)], {"image_shape": [4], "block_shape": [2]}, "[N, C * 2, 3]"),
        ("Col2Im", [zeros(1, 2, 3)], {"image_shape": [4], "block_shape": [0]}, "from 1"),
        ("Col2Im", [zeros(1, 2, 3)], {"image_shape": [4, 4], "block_shape": [2]}, "one length"),
        ("MaxUnpool", [ROW, np.int64([[[0, 4, 1]]])], UNPOOLED, "index 4 is out of range"),
        ("MaxUnpool", [ROW, np.int64([[[0, -1, 1]]])], UNPOOLED, "out of range"),
        ("MaxUnpool", [ROW, np.int64([0, 1, 2])], UNPOOLED, "I is int64[3]"),
        ("LpPool", [ROW], {"kernel_shape": [2], "p": 0}, "p is 0"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(kiln, op, inputs, attributes, words):
    with fails("INVALID_ARGUMENT", op, words):
        kiln.run(op, *inputs, **attributes)


@pytest.mark.parametrize(("op", "others"), [("GridSample", [GRID]), ("RoiAlign", [BOX, FIRST])])
def test_an_image_with_its_channels_last_is_not_misread(kiln, op, others):
    with fails("INVALID_ARGUMENT", op, "NHWC", "then a channel axis"):
        kiln.run(op, opkiln.Tensor(IMAGE, format="NHWC"), *others)
