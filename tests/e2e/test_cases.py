"""Runs the files in tests/cases: one small, model-written example for each kind of fault.

A tensor has `values` in row-major order, or one `fill`. A case of onnx.jsonl has a `model` in
ONNX's text syntax. One of numerics.jsonl has an operator, and an `output` or an `error` code.
Outputs match bit for bit, any NaN for a NaN, unless the case gives an `rtol`.
`within` bounds every output.
"""

import json
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.dtypes import is_float


def each_case(file):
    lines = (Path(__file__).parents[1] / "cases" / file).read_text().splitlines()
    return pytest.mark.parametrize("case", [*map(json.loads, lines)], ids=lambda case: case["kind"])


def to_array(tensor):
    parse = float if is_float(tensor["dtype"]) else int
    if "fill" in tensor:
        return np.full(tensor["shape"], parse(tensor["fill"]), tensor["dtype"])
    return np.array([*map(parse, tensor["values"])], tensor["dtype"]).reshape(tensor["shape"])


@each_case("numerics.jsonl")
def test_case(isa_kiln, case):
    def run():
        return isa_kiln.run(case["op"], *map(to_array, case["inputs"]), **case["attrs"])

    if "error" in case:
        with fails(case["error"]):
            run()
        return
    result = run()
    if "rtol" in case:
        np.testing.assert_allclose(result, to_array(case["output"]), case["rtol"], strict=True)
    else:
        assert_same(result, to_array(case["output"]))
    if "within" in case:
        low, high = case["within"]
        assert ((low <= result) & (result <= high)).all()


@pytest.mark.parametrize("engine", ["jit", "sim"])
@each_case("onnx.jsonl")
def test_a_model_gives_what_its_exporter_meant(kiln, case, engine):
    feeds = {name: to_array(tensor) for name, tensor in case["inputs"].items()}
    with kiln.load_onnx(onnx.parser.parse_model(case["model"])) as model:
        outputs = model.run(feeds, engine=engine)
    for got, want in zip(outputs, map(to_array, case["outputs"]), strict=True):
        np.testing.assert_allclose(got, want, case["rtol"], case["atol"], strict=True)
