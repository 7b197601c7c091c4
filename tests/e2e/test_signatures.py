"""Every operator has ONNX's signature, takes the dtypes that it lists, and refuses the others."""

import re

import numpy as np
import onnx
import pytest

from tests.e2e.support.asserts import fails
from tests.e2e.support.calls import example_call
from tests.e2e.support.dtypes import ALL, cast, dtype_of
from tests.e2e.support.oracle import DTYPES

# The input that DTYPES is about, where it is not the first. Two have an attribute in its place.
_MAIN_INPUT = {"Where": 1, "OneHot": 2, "Constant": None, "ConstantOfShape": None}

_ONNX = {schema.name: schema for schema in onnx.defs.get_all_schemas() if not schema.domain}
_LEFT_OUT = {
    # Images and text.
    "ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit",
    "TfIdfVectorizer",
    # ONNX has replaced these, and so does an import.
    "Scatter", "Upsample",
}  # fmt: skip
# Attributes for strings and sparse tensors, and the type of an empty optional, which has none here.
_NOT_TAKEN = {"value_string", "value_strings", "sparse_value", "type"}
# ONNX's round modes concern only float8, and an RNN has one activation for each of its directions.
_UNLISTED_DEFAULTS = {"round_mode", "activations"}


def test_the_operators_and_dtypes_that_are_listed_are_the_ones_that_are_tested(kiln):
    def dtypes(op):
        index = _MAIN_INPUT.get(op.name, 0)
        return set(ALL if index is None else op.inputs[index].dtypes)

    listed = {op.name: dtypes(op) for op in kiln.operators() if op.name in DTYPES}
    assert listed == {name: set(dtypes) for name, dtypes in DTYPES.items()}


def test_every_operator_of_the_default_domain_is_listed_or_left_out(kiln):
    assert set(_ONNX) - {op.name for op in kiln.operators()} == _LEFT_OUT


def _dtypes_of(parameter):
    """Those of its tensors, also inside a sequence or an optional."""
    names = {re.search(r"tensor\((\w+)\)", name)[1] for name in parameter.types}
    return {{"float": "float32", "double": "float64"}.get(name, name) for name in names} & set(ALL)


@pytest.mark.parametrize("op", sorted(set(_ONNX) - _LEFT_OUT))
def test_inputs_and_outputs_have_the_names_and_dtypes_of_onnx(kiln, op):
    schema, (listed,) = _ONNX[op], kiln.operators(op)
    assert [x.name for x in listed.inputs] == [x.name for x in schema.inputs]
    assert [y.name for y in listed.outputs] == [y.name for y in schema.outputs]
    for ours, theirs in zip(listed.inputs, schema.inputs, strict=True):
        assert _dtypes_of(theirs) <= set(ours.dtypes), ours.name
        assert ours.optional or theirs.option.name != "Optional", ours.name


def _is_same_default(ours, value):
    if isinstance(value, list):
        return ours.default_value.strip("[]").split(",") == [_text(item) for item in value]
    if ours.type == "dtype":
        return ours.default_value == (dtype_of(value).name if value else "")
    if isinstance(value, float):
        return np.float32(ours.default_value) == value
    return ours.default_value == _text(value)


def _text(value):
    return value.decode() if isinstance(value, bytes) else str(value)


@pytest.mark.parametrize("op", sorted(set(_ONNX) - _LEFT_OUT))
def test_attributes_have_the_names_and_defaults_of_onnx(kiln, op):
    listed = {attribute.name: attribute for attribute in kiln.operators(op)[0].attrs}
    for name, theirs in _ONNX[op].attributes.items():
        if name in _NOT_TAKEN:
            continue
        assert name in listed
        assert listed[name].optional or theirs.required, name
        if theirs.default_value.name and name not in _UNLISTED_DEFAULTS:
            value = onnx.helper.get_attribute_value(theirs.default_value)
            assert _is_same_default(listed[name], value), f"{name} must default to {value}"


@pytest.mark.parametrize("op", DTYPES)
def test_every_listed_dtype_gives_the_right_answer(check, op):
    for dtype in DTYPES[op]:
        inputs, options = example_call(op, dtype)
        check(op, *inputs, **options)


@pytest.mark.parametrize("op", [op for op in DTYPES if set(DTYPES[op]) != set(ALL)])
def test_a_dtype_that_makes_no_sense_is_refused_with_those_that_do(kiln, op):
    inputs, options = example_call(op, DTYPES[op][0])
    for dtype in sorted(set(ALL) - set(DTYPES[op])):
        wrong = [
            cast(x, dtype) if x is not None and x.dtype == inputs[0].dtype else x for x in inputs
        ]
        with fails("INVALID_ARGUMENT", op, f"{dtype}[", DTYPES[op][-1]):
            kiln.run(op, *wrong, **options)
