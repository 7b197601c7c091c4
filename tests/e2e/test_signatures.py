"""Every operator takes the dtypes that it lists, and refuses the others."""

import onnx
import pytest

from tests.e2e.support.asserts import fails
from tests.e2e.support.calls import example_call
from tests.e2e.support.dtypes import ALL, cast
from tests.e2e.support.oracle import DTYPES

# The input that DTYPES is about, where it is not the first. Two have an attribute in its place.
_MAIN_INPUT = {"Where": 1, "OneHot": 2, "Constant": None, "ConstantOfShape": None}


def test_the_operators_and_dtypes_that_are_listed_are_the_ones_that_are_tested(kiln):
    def dtypes(op):
        index = _MAIN_INPUT.get(op.name, 0)
        return set(ALL if index is None else op.inputs[index].dtypes)

    listed = {op.name: dtypes(op) for op in kiln.operators() if op.name in DTYPES}
    assert listed == {name: set(dtypes) for name, dtypes in DTYPES.items()}


@pytest.mark.parametrize("op", [op for op in DTYPES if onnx.defs.has(op)])
def test_inputs_outputs_and_attributes_have_the_names_and_dtypes_of_onnx(kiln, op):
    schema, (listed,) = onnx.defs.get_schema(op), kiln.operators(op)
    assert [x.name for x in listed.inputs] == [x.name for x in schema.inputs]
    assert [y.name for y in listed.outputs] == [y.name for y in schema.outputs]
    for ours, theirs in zip(listed.inputs, schema.inputs, strict=True):
        names = {"tensor(float)": "float32", "tensor(double)": "float64"}
        dtypes = {names.get(name, name[len("tensor(") : -1]) for name in theirs.types}
        assert dtypes & set(ALL) <= set(ours.dtypes), ours.name
    needs_other_dtypes = {"value_string", "value_strings", "sparse_value"}
    assert schema.attributes.keys() - needs_other_dtypes <= {a.name for a in listed.attrs}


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
