"""NonZero, Compress, Unique and NonMaxSuppression, and Det, which also runs on the host."""

import numpy as np
import pytest

from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.dtypes import ALL, FLOATS, dtype_of
from tests.e2e.support.onnx_models import normal
from tests.e2e.support.peer_calls.selection import unique_by_numpy
from tests.e2e.support.peers import Call


def assert_unique(kiln, x, **attributes):
    call = Call([x], attributes, 4, unique_by_numpy, tolerance=0)
    call.assert_matches("Unique", call.run(kiln, "Unique"))


@pytest.mark.parametrize("dtype", ALL)
def test_unique_orders_all_bit_patterns(kiln, dtype):
    rng = np.random.default_rng(0)
    x = np.frombuffer(rng.bytes(2000 * dtype_of(dtype).itemsize), dtype)
    x = x.view(np.uint8) > 99 if dtype == "bool" else x
    with np.errstate(invalid="ignore"):
        assert_unique(kiln, rng.choice(x[x == x], 5000))  # noqa: PLR0124 - it drops NaNs


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_zeros_are_one_value_and_so_are_all_nans(kiln, dtype):
    x = np.array([np.nan, -0.0, np.inf, 0, -np.nan, -np.inf]).astype(dtype)
    y, _, inverse, counts = kiln.run("Unique", x, outputs=4)
    assert_same(y, x[[5, 1, 2, 0]])
    assert (inverse.tolist(), counts.tolist()) == ([3, 1, 2, 1, 3, 0], [1, 2, 1, 2])
    assert kiln.run("NonZero", x).tolist() == [[0, 2, 4, 5]]


def test_a_million_elements_are_selected(kiln):
    x = np.rint(normal(64, 128, 128, scale=2))
    assert_same(kiln.run("NonZero", x), np.argwhere(x).T)
    assert_same(kiln.run("Compress", x, x.ravel() > 0), x[x > 0])
    assert_unique(kiln, normal(1 << 20), sorted=0)
    assert_unique(kiln, x.reshape(4, -1, 1)[:, :20_000], axis=1)


def test_a_scalar_has_no_coordinates(kiln):
    assert [kiln.run("NonZero", np.array(x)).shape for x in (0, 5)] == [(0, 0), (0, 1)]


def test_suppression_among_many_boxes_agrees_with_onnx_runtime(kiln):
    rng = np.random.default_rng(0)
    boxes = rng.random((1, 100_000, 4), np.float32) * np.float32([1, 1, 0.3, 0.3])
    scores = rng.random((1, 2, 100_000), np.float32)
    call = Call([boxes, scores, np.int64([300]), np.float32([0.3])], {"center_point_box": 1})
    call.assert_matches("NonMaxSuppression", call.run(kiln, "NonMaxSuppression"))
    assert kiln.run("NonMaxSuppression", boxes, scores).shape == (0, 3)


def test_a_determinant_pivots_and_overflows_only_if_it_must(kiln):
    assert kiln.run("Det", np.eye(4)[[1, 2, 3, 0]]) == -1
    assert kiln.run("Det", np.diag(2.0 ** np.array([900, 900, -900, -899]))) == 2
    assert_same(kiln.run("Det", np.ones((3, 3))), 0.0)
    assert np.isnan(kiln.run("Det", np.array([[0, 1], [np.nan, 1]])))
    assert_same(kiln.run("Det", np.zeros((2, 0, 0))), np.ones(2))
    x = normal(200, 200).astype(float)
    assert kiln.run("Det", x) == pytest.approx(np.linalg.det(x), 1e-11)


BOXES, SCORES = np.zeros((1, 3, 4), np.float32), np.zeros((1, 1, 3), np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("Compress", [np.zeros(2), np.ones(3, bool)], {}, "true at 2"),
        ("Compress", [np.zeros(2), np.ones((1, 2), bool)], {}, "must be a list"),
        ("Unique", [np.zeros(2)], {"axis": 1}, "axis 1 is out of range"),
        ("Det", [np.zeros((2, 3))], {}, "of one size"),
        ("NonMaxSuppression", [BOXES, SCORES[..., :2]], {}, "[batches,classes,boxes]"),
        ("NonMaxSuppression", [BOXES, SCORES, None, np.float32([2])], {}, "iou_threshold is 2"),
    ],
)
def test_a_senseless_call_is_refused(kiln, op, inputs, attributes, words):
    with fails("INVALID_ARGUMENT", op, words):
        kiln.run(op, *inputs, **attributes)
