"""Every version of an operator keeps its own meaning, by ONNX Runtime."""

import re
from collections import defaultdict
from fractions import Fraction
from functools import partial
from itertools import groupby, pairwise

import numpy as np
import onnx
import pytest

import opkiln
from tests.e2e.support.asserts import fails
from tests.e2e.support.networks import Network
from tests.e2e.support.onnx_cases import CASES
from tests.e2e.support.onnx_models import (
    assert_close,
    attributes_of,
    normal,
    one_node,
    onnx_runtime,
    parse,
)
from tests.e2e.support.oracle import DTYPES

NEWEST_OPSET = 29
X = normal(2, 6, 4, 5)
CHANNELS = [normal(6, seed=1), normal(6, seed=2), normal(6, seed=3), np.exp(normal(6, seed=4))]
NO_FLOATS = np.float32([])
REDUCTIONS = [op for op in DTYPES if op.startswith("Reduce") and onnx.defs.has(op)]
LEFT_OUT = {
    "ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit",
    "TfIdfVectorizer",
}  # fmt: skip
SOFTMAXES = ["Softmax", "LogSoftmax", "Hardmax"]
COORDINATES = ["half_pixel", "asymmetric", "align_corners", "tf_half_pixel_for_nn"]

# An operator, an opset, inputs, and attributes beside the number of `outputs`.
OLD_FORMS = [
    *((op, 11, [X], {"axis": axis}) for op in SOFTMAXES for axis in (0, 2, 3, -1, -3)),
    *((op, opset, [X], {}) for op in SOFTMAXES for opset in (7, 12, 13)),
    ("Softmax", 11, [X[:0]], {"axis": 2}),
    *((op, 11, [abs(X)], {"axes": [1, -1], "keepdims": 0}) for op in REDUCTIONS),
    *((op, 12, [abs(X)], {}) for op in REDUCTIONS),
    *((op, 17, [abs(X)], {"axes": [2]}) for op in REDUCTIONS if op != "ReduceSum"),
    ("Squeeze", 11, [X[:1, :, :1]], {"axes": [-2]}),
    ("Squeeze", 11, [X[:1, :, :1]], {}),
    ("Unsqueeze", 11, [X], {"axes": [-1, 1]}),
    ("Split", 11, [X], {"axis": 1, "split": [1, 5], "outputs": 2}),
    ("Split", 11, [X], {"axis": 1, "outputs": 3}),
    ("Split", 13, [X], {"axis": -2, "outputs": 2}),
    ("Dropout", 7, [X], {"ratio": 0.3}),
    ("Dropout", 11, [X], {"ratio": 0.3}),
    ("Dropout", 12, [X, np.array(0.3, np.float32)], {"outputs": 2}),
    ("BatchNormalization", 7, [X, *CHANNELS], {"spatial": 1}),
    ("BatchNormalization", 11, [X, *CHANNELS], {"epsilon": 0.1, "momentum": 0.5}),
    ("GroupNormalization", 18, [X, normal(3), normal(3, seed=1)], {"num_groups": 3}),
    ("GroupNormalization", 21, [X, *CHANNELS[:2]], {"num_groups": 3}),
    ("Clip", 10, [X], {"min": -0.5}),
    ("Clip", 10, [X], {"min": -0.5, "max": 0.25}),
    ("Pad", 10, [X], {"pads": [0, 0, 1, 2, 0, 0, 3, 0], "value": 1.5}),
    ("Pad", 10, [X], {"pads": [0, 0, 1, 2, 0, 0, 3, 0], "mode": "reflect"}),
    ("Slice", 9, [X], {"starts": [1, -3], "ends": [1000, -1], "axes": [1, 3]}),
    ("TopK", 9, [X], {"k": 2, "axis": 1, "outputs": 2}),
    ("Scatter", 10, [X[0, 0], np.int64([[1, 0, 3, 2, 0]]), X[1, 1, :1]], {}),
    ("OneHot", 10, [np.int64([0, 2, 5]), np.int64([3]), np.float32([1, 7])], {}),
    ("Upsample", 7, [X], {"scales": [1.0, 1.0, 2.0, 3.0]}),
    ("Upsample", 9, [X, np.float32([1, 1, 2, 1.5])], {"mode": "linear"}),
    ("Resize", 10, [X, np.float32([1, 1, 2, 1.5])], {}),
    ("Resize", 10, [X, np.float32([1, 1, 0.6, 0.7])], {}),
    ("Resize", 10, [X, np.float32([1, 1, 1.7, 0.7])], {}),
    ("Resize", 10, [X, np.float32([1, 1, 0.6, 1.5])], {"mode": "linear"}),
    ("Resize", 11, [X, NO_FLOATS, np.float32([1, 1, 2, 2])], {"mode": "cubic"}),
    *(
        ("Resize", 11, [X, NO_FLOATS, NO_FLOATS, np.int64([2, 6, 7, 3])], attributes)
        for attributes in ({"coordinate_transformation_mode": mode} for mode in COORDINATES)
    ),
    ("QuantizeLinear", 10, [X, np.array(0.02, np.float32), np.array(100, np.uint8)], {}),
    ("DequantizeLinear", 10, [np.int8([[-3, 9]]), np.array(0.5, np.float32)], {}),
    ("MaxPool", 8, [X], {"kernel_shape": [2, 3], "strides": [2, 1], "outputs": 2}),
    ("AveragePool", 11, [X], {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
    ("Gemm", 7, [X[0, 0], X[1, 0], X[0, 0, 0, :4]], {"transB": 1, "beta": 0.5}),
    ("Relu", 6, [X], {}),
    *(("DFT", 17, [X[..., :2]], axis) for axis in ({}, {"axis": 2}, {"inverse": 1})),
    *(
        ("GridSample", 16, [X, X[..., :2] / 2], mode)
        for mode in ({}, {"mode": "bilinear"}, {"mode": "bicubic"}, {"mode": "nearest"})
    ),
    ("RoiAlign", 10, [X, np.float32([[0.5, 0, 3, 2.5]]), np.int64([1])], {"output_width": 2}),
    ("HammingWindow", 17, [np.array(9)], {}),
    ("Attention", 23, [X, X, X, normal(4, 4)], {}),
    (
        "BatchNormalization",
        7,
        [X, *(np.exp(normal(6, 4, 5, seed=i)) for i in range(4))],
        {"spatial": 0},
    ),
    ("BatchNormalization", 15, [X[0, 0, 0], *(each[:1] for each in CHANNELS)], {}),
    ("LayerNormalization", 12, [X, normal(5), normal(5, seed=1)], {}),
    ("Conv", 11, [X, normal(3, 6, 2, 2)], {"auto_pad": "", "pads": [1, 0, 0, 1]}),
    ("Relu", 14, [X], {"__note": "a tool's own"}),
    *(
        (op, 11, [X], {"kernel_shape": [3, 3], "auto_pad": auto_pad, "pads": [2, 0, 0, 1]})
        for op in ("MaxPool", "AveragePool")
        for auto_pad in ("", "VALID", "SAME_UPPER")
    ),
    *(
        (
            "Resize",
            13,
            [X, None, np.float32(scales)],
            {"mode": mode, "coordinate_transformation_mode": place},
        )
        for scales in ([1, 1, 0.6, 1.7], [1, 1, 1.1, 1.1])
        for mode in ("nearest", "linear", "cubic")
        for place in ("align_corners", "asymmetric")
    ),
]


@pytest.mark.parametrize(
    ("op", "opset", "inputs", "attributes"),
    OLD_FORMS,
    ids=[f"{op}-{opset}" for op, opset, *_ in OLD_FORMS],
)
def test_an_old_form_means_what_it_did(kiln, op, opset, inputs, attributes):
    model, feeds = one_node(op, opset, inputs, **attributes)
    assert_close(kiln.load_onnx(model).run(feeds), onnx_runtime(model)(feeds))


@pytest.mark.parametrize(("op", "attributes"), [("Concat", {"axis": 1}), ("Sum", {})])
def test_a_node_may_have_more_inputs_than_a_call(kiln, op, attributes):
    net = Network()
    model = net.model(getattr(net, op)(*[*net.normal(3, 2, 3)] * 3000, **attributes))
    assert_close(kiln.load_onnx(model).run(), onnx_runtime(model)({}))


def history_of_operators():
    """Each operator's versions in order, from the one that is in force at opset 7."""
    found = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if not schema.domain and schema.name not in LEFT_OUT:
            if schema.since_version <= 7:
                found[schema.name].clear()
            found[schema.name].append(schema)
    return dict(found)


def _since_at_11(schemas):
    return max((s.since_version for s in schemas if s.since_version <= 11), default=0)


HISTORY = history_of_operators()
# Those of the oracle's operators that are in force at opset 11 or later.
VERSIONS = {
    op: [s for s in schemas if s.since_version >= _since_at_11(schemas)]
    for op, schemas in HISTORY.items()
    if op in DTYPES
}


def signature(schema):
    required = {name: each.required for name, each in schema.attributes.items()}
    return schema.min_input, schema.max_input, required


def refusal(kiln, op, opset, inputs, attributes=()):
    """Why one node does not load, or "". Nothing is declared, so only its form counts."""
    model, _ = one_node(op, opset, [X] * inputs, **dict.fromkeys(attributes, 1))
    for value in model.graph.input:
        value.ClearField("type")
    try:
        kiln.load_onnx(model).delete()
    except opkiln.Error as error:
        return error.message
    return ""


@pytest.mark.parametrize("op", sorted(HISTORY.keys() - {"Constant"}))
def test_the_importer_knows_what_each_version_of_onnx_has(kiln, op):
    schemas = [next(alike) for _, alike in groupby(HISTORY[op], signature)]
    first = 1 if op == "LayerNormalization" else schemas[0].since_version
    ends = [schema.since_version - 1 for schema in schemas[1:]] + [NEWEST_OPSET]
    too_early = f"{op} at opset {first - 1}" if first > 7 else f"{op} as it was before opset 7"
    assert too_early in refusal(kiln, op, first - 1, schemas[0].min_input)
    assert not re.search(f"yet: {op}(,| at| as)", refusal(kiln, op, first, schemas[0].min_input))
    names = {name for schema in schemas for name in schema.attributes}
    changing = [name for name in names if any(name not in s.attributes for s in schemas)]
    most = max(schema.max_input for schema in schemas)
    for schema, end in zip(schemas, ends, strict=True):
        required = [name for name, each in schema.attributes.items() if each.required]
        for opset in {schema.since_version, end}:
            ask = partial(refusal, kiln, op, opset)
            for name in changing:
                message = ask(schema.min_input, [*required, name])
                assert (f"no attribute {name}" in message) == (name not in schema.attributes)
                assert "unknown attribute" not in message
            for count in {schema.min_input, min(schema.max_input, 9)}:
                assert not re.search(r"takes at|\) is missing; ", ask(count, required))
            if schema.max_input < min(most + 1, 99):
                assert "takes at most" in ask(schema.max_input + 1, required)


def test_each_version_that_loses_an_attribute_or_a_default_has_an_old_form_above():
    def defaults(schema):
        return {(name, str(each.default_value)) for name, each in schema.attributes.items()}

    forms = [(op, opset) for op, opset, *_ in OLD_FORMS if onnx.defs.has(op, opset)]
    tested = {(op, onnx.defs.get_schema(op, opset).since_version) for op, opset in forms}
    changed = {
        (op, old.since_version)
        for op, schemas in HISTORY.items()
        for old, new in pairwise(schemas)
        if defaults(old) - defaults(new)
    }
    assert len(changed) > 10
    # test_onnx_bodies.py has the first Scan.
    assert changed - tested == {("Scan", 8)}


@pytest.mark.parametrize("op", sorted(op for op in VERSIONS if len(VERSIONS[op]) > 1))
def test_every_version_runs_the_cases_of_onnx_that_it_allows(kiln, op):
    """ONNX's checker says what a version allows, and ONNX Runtime what it then means."""
    cases = [case for case in CASES if case.is_one_built_in and case.operators == {op}]
    # The checker lets any version have a scatter's "mean", which ONNX Runtime then ignores.
    cases = [case for case in cases if attributes_of(case.graph.node[0]).get("reduction") != "mean"]
    compared = 0
    for schema in VERSIONS[op]:
        for case in cases[:: len(cases) // 4 + 1]:
            model = onnx.ModelProto.FromString(case.model.SerializeToString())
            model.opset_import[0].version, model.ir_version = max(schema.since_version, 7), 10
            try:
                onnx.checker.check_model(model, full_check=True)
                expected = onnx_runtime(model)(case.feeds)
            except Exception:  # noqa: BLE001 - ONNX Runtime's errors have no common class
                continue
            # Its variances cancel, and may come out negative.
            if op == "MeanVarianceNormalization" and np.isnan(expected[0]).any():
                continue
            with kiln.load_onnx(model) as loaded:
                assert_close(loaded.run(case.feeds), expected, share=1e-3)
            compared += 1
    assert compared > 0


def test_an_old_mask_has_the_dtype_of_its_version(kiln):
    for opset, dtype in (7, np.float32), (10, np.bool_):
        model, feeds = one_node("Dropout", opset, [X], outputs=2)
        assert_close(kiln.load_onnx(model).run(feeds), [X, np.ones(X.shape, dtype)])


def test_a_negative_index_is_out_of_range_for_the_first_one_hot(kiln):
    model, feeds = one_node("OneHot", 9, [np.int64([-1, 1]), np.int64([2]), np.int32([0, 1])])
    assert kiln.load_onnx(model).run(feeds)[0].tolist() == [[0, 0], [0, 1]]


def test_an_old_batch_normalization_trains_if_it_has_more_outputs(kiln):
    old, feeds = one_node("BatchNormalization", 11, [X, *CHANNELS], outputs=5)
    with fails("UNIMPLEMENTED", "saved statistics"):
        kiln.load_onnx(old)
    expected = onnx_runtime(old)(feeds)[:3]
    del old.graph.output[3:]
    assert_close(kiln.load_onnx(old).run(feeds), expected)


@pytest.mark.parametrize(
    ("op", "opset", "inputs", "attributes", "code", "words"),
    [
        ("Add", 6, [X, X[0, :, 0, 0]], {"broadcast": 1, "axis": 1}, "UNIMPLEMENTED", "opset 7"),
        ("Gelu", 19, [X], {}, "UNIMPLEMENTED", "Gelu at opset 19"),
        ("Squeeze", 13, [X], {"axes": [0]}, "INVALID_ARGUMENT", "13 it has no attribute axes"),
        ("Squeeze", 11, [X, np.int64([0])], {}, "INVALID_ARGUMENT", "it has 2 inputs"),
        ("Unsqueeze", 11, [X], {}, "INVALID_ARGUMENT", "attribute axes is missing"),
    ],
)
def test_a_form_that_its_version_lacks_is_refused(kiln, op, opset, inputs, attributes, code, words):  # noqa: PLR0913, PLR0917
    with fails(code, op, words):
        kiln.load_onnx(one_node(op, opset, inputs, **attributes)[0])


def test_a_mean_of_more_inputs_than_a_node_may_have(kiln):
    model, _ = one_node("Mean", 13, [X])
    model.graph.node[0].input.extend([model.graph.node[0].input[0]] * 8999)
    whole = np.round(10 * X)
    assert_close(kiln.load_onnx(model).run([whole]), [whole], share=0)


@pytest.mark.parametrize("trains", [False, True])
def test_only_a_dropout_that_trains_draws_numbers(kiln, trains):
    text = "g (float[N] x) => (y) { y = Dropout(x, ratio, trains) }"
    model = kiln.load_onnx(parse(text, ratio=np.array(0.5, np.float32), trains=np.array(trains)))
    ones = np.ones(100, np.float32)
    assert set(model.run([ones])[0].tolist()) == ({0, 2} if trains else {1})
    assert ("TrainingDropout" in str(model.explain([ones]))) == trains


def test_the_newest_opset_that_is_known_is_that_of_these_tests():
    assert onnx.defs.onnx_opset_version() == NEWEST_OPSET


def test_a_newer_opset_is_refused_by_name(kiln):
    with fails("UNIMPLEMENTED", "opset 30 of ai.onnx, which is newer than 29"):
        kiln.load_onnx(one_node("Relu", 30, [X])[0])


@pytest.mark.parametrize("past", [[], [X, X]], ids=["no cache", "a cache"])
def test_a_mask_of_one_column_broadcasts_at_opset_23_and_is_padded_later(kiln, past):
    column, keys = np.array([[1], [0], [1], [1]], bool), np.arange(8 if past else 4)
    for opset, whole in (23, column & (keys >= 0)), (24, column & (keys == 0)):
        model, feeds = one_node("Attention", opset, [X, X, X, column, *past])
        assert_close(
            kiln.load_onnx(model).run(feeds), [kiln.run("Attention", X, X, X, whole, *past)]
        )


@pytest.mark.parametrize(("op", "opset"), [("Resize", 13), ("Upsample", 9)])
def test_nearest_picks_the_pixel_of_the_fraction_that_a_scale_was_rounded_from(kiln, op, opset):
    x = np.arange(640, dtype=np.float32)
    inputs, floor = [x, x[:1]], {}
    if op == "Resize":
        inputs.insert(1, None)
        floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    model = kiln.load_onnx(one_node(op, opset, inputs, **floor)[0])
    for scale in {Fraction(top, bottom) for bottom in (3, 7, 10) for top in range(1, 3 * bottom)}:
        (y,) = model.run([x, np.float32([float(scale)])])
        assert y.tolist() == [index // scale for index in range(len(x) * scale // 1)], scale
