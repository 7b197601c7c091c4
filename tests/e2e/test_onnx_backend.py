"""ONNX's node cases, through load_onnx: each gives ONNX's answer, or else UNIMPLEMENTED."""

from dataclasses import replace

import numpy as np
import pytest

from tests.e2e.support import oracle
from tests.e2e.support.asserts import fails
from tests.e2e.support.dtypes import cast, is_float
from tests.e2e.support.onnx_cases import CASES, INEXACT

_BUILT_IN = [case for case in CASES if case.is_one_built_in]
_OTHERS = [case for case in CASES if case.must_pass and not case.is_one_built_in]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def test_the_suite_is_all_there_and_covers_every_onnx_operator():
    assert len(CASES) == 2228
    assert len(_BUILT_IN) + len(_OTHERS) >= 1950
    beyond_onnx = {"ReduceAll", "ReduceAny", "Reduction", "TransData", "Aipp"}
    covered = {op for case in _BUILT_IN for op in case.operators}
    assert covered == oracle.DTYPES.keys() - beyond_onnx


@each(_BUILT_IN)
def test_a_case_of_a_built_in_operator_passes(isa_kiln, case):
    case.assert_matches(case.run(isa_kiln))


@each(_OTHERS)
def test_a_case_beyond_the_oracle_passes(kiln, case):
    case.assert_matches(case.run(kiln))


@each([case for case in CASES if case.is_random])
def test_a_case_of_random_numbers_has_its_dtypes_and_shapes(kiln, case):
    described = [[(y.dtype, y.shape) for y in each] for each in (case.run(kiln), case.outputs)]
    assert described[0] == described[1]


@each([case for case in CASES if case.name in INEXACT])
def test_an_inverse_dft_meets_onnxs_tolerance_around_the_exact_result(kiln, case):
    y = np.fft.ifft(case.inputs[0].astype(float) @ [1, 1j], axis=1)
    exact = np.stack([y.real, y.imag], -1).astype(np.float32)
    np.testing.assert_allclose(exact, case.outputs[0], case.rtol, 2e-7)
    replace(case, outputs=[exact]).assert_matches(case.run(kiln))


@each([case for case in CASES if not case.must_run])
def test_any_other_case_is_unimplemented(kiln, case):
    with fails("UNIMPLEMENTED"):
        case.run(kiln)


@np.errstate(invalid="ignore")
def middle(low, high):
    if not is_float(low.dtype):
        return low
    return cast(
        np.where(low == high, low, low.astype(float) / 2 + high.astype(float) / 2), low.dtype
    )


@each(_BUILT_IN)
def test_the_oracle_of_the_other_tests_agrees_with_onnx(case):
    case.assert_matches([middle(*bounds) for bounds in case.call_its_node(oracle.expect)])
