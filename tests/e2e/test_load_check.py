"""`opkiln load --check` passes what is right, by the server and by NumPy, and fails what is not."""

import numpy as np
import pytest

from tests.e2e.support import oracle
from tests.e2e.support.dtypes import ALL, FLOATS, NUMBERS, SIGNED
from tests.load.harness import NEG, TRANSPORTS, Load
from tests.load.mock_server import negate

CHURN = {"op": "Neg", "inputs": ["int32[n]"], "sizes": {"n": {"from": 1, "to": 200}}}
THREE_CALLS = ["--check", "--concurrency", 3, "--streams", 1, "--duration", "1ns"]


@pytest.fixture
def load(binary, tmp_path, cleanup):
    return Load(binary, tmp_path, cleanup)


def entries(dtype):
    """A call of each operator that has a reference for this dtype, on x.npy, y.npy and so on."""
    binary = ["Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "Greater"] * (dtype in NUMBERS)
    binary += ["LessOrEqual", "GreaterOrEqual"] * (dtype in NUMBERS)
    unary = ["Identity"] + ["Abs", "Relu"] * (dtype in NUMBERS) + ["Neg"] * (dtype in SIGNED)
    reductions = ["ReduceMax", "ReduceMin"] + ["ReduceSum"] * (dtype in NUMBERS)
    calls = [(op, "xy", {}) for op in [*binary, "Equal"]] + [("Where", "cxy", {})]
    calls += [("Cast", "x", {"to": to}) for to in ALL]
    if dtype in FLOATS:
        unary += ["Neg", "Sqrt", "Exp", "Reciprocal", "Floor", "Ceil", "Round", "Log", "Erf"]
        unary += ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sigmoid"]
        unary += ["Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"]
        reductions += ["ReduceMean"]
        calls += [("Softmax", "x", {"axis": axis}) for axis in (0, -1)]
        calls += [("LayerNormalization", "xyy", {"axis": 1}), ("LayerNormalization", "xy", {})]
    calls += [(op, "x", {}) for op in unary]
    calls += [(op, "x", {"axes": axes}) for op in reductions for axes in ([0, 2], [1], [])]
    return [
        {"op": op, "inputs": [f"{name}.npy" for name in inputs], "attrs": attrs}
        for op, inputs, attrs in calls
    ]


def save_inputs(folder, dtype, special):
    random = np.random.default_rng(5)
    for name, shape in {"x": (3, 4, 9), "y": (4, 9)}.items():
        if dtype in FLOATS:
            values = random.normal(size=shape) * 10.0 ** random.integers(-6, 3, size=shape)
            if special:
                values.flat[::7] = random.choice(
                    [np.nan, np.inf, -np.inf, 0], values.flat[::7].size
                )
        else:
            values = random.integers(*((-(2**63), 2**63) if special else (-3, 4)), size=shape)
        np.save(folder / f"{name}.npy", values.astype(dtype))
    np.save(folder / "c.npy", random.random((3, 1, 9)) < 0.5)


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("dtype", ALL)
def test_the_reference_agrees_with_the_server(load, server, dtype, special):
    save_inputs(load.folder, dtype, special)
    report = load.report(server, *load.scenario(mix=entries(dtype)), "--check", "--duration", "1ns")
    assert {entry["check"] for entry in report["mix"]} == {"reference"}


def test_a_call_without_a_reference_claims_none(load, server):
    np.save(load.folder / "x.npy", np.ones((1, 2, 3, 4), np.float32))
    blocked = "float16[n,2,4,5,16]:NC1HWC0:NHWC[n,4,5,c]"
    mix = [
        {"op": "Gelu", "inputs": ["x.npy"]},
        {"op": "Softmax", "inputs": ["x.npy:NHWC"]},
        {"op": "Softmax", "inputs": ["x.npy"], "attrs": {"axis": "int8:1"}},
        {"op": "Cast", "inputs": ["x.npy"], "attrs": {"to": "int8", "round_mode": "ceil"}},
        {"op": "Constant", "attrs": {"value": "x.npy"}},
        {"op": "Relu", "inputs": [blocked], "sizes": {"n": [1, 2, 3], "c": [1, 17, 32]}},
    ]
    report = load.report(server, *load.scenario(mix=mix), "--check", "--duration", "100ms")
    assert [entry["check"] for entry in report["mix"]] == ["repeatable"] * 6
    assert report["errors"] == 0


def test_random_indices_are_in_range_at_every_size(load, server):
    sizes = {"sizes": {"n": [1, 2, 500]}}
    mix = [
        {"op": "Gather", "inputs": ["float32[300,n]", "int64[64]"], "attrs": {"axis": -1}} | sizes,
        {"op": "Gather", "inputs": ["float32[1000]", "int8[64]"]},
        {"op": "GatherElements", "inputs": ["int8[2,9]", "int32[30,9]"]},
        {"op": "GatherND", "inputs": ["int8[40,2,3]", "int64[40,2]"], "attrs": {"batch_dims": 1}},
        {"op": "ScatterElements", "inputs": ["int8[2,9]", "int32[30,9]", "int8[30,9]"]},
        {"op": "ScatterND", "inputs": ["int8[1,50]", "int64[30,2]", "int8[30]"]},
    ]
    report = load.report(server, *load.scenario(mix=mix), "--duration", "100ms")
    assert report["errors"] == 0 < report["requests"]


def by_numpy(call):
    attributes = {
        name: value.s or (value.i if value.HasField("i") else list(value.ints))
        for name, value in call.header.attrs.items()
    }
    (low, high), *_ = oracle.expect(call.header.op, *call.inputs, **attributes)
    if low.dtype.name in FLOATS:
        return np.asarray((low.astype(np.float64) + high) / 2).astype(low.dtype)
    return np.asarray(low)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_the_reference_agrees_with_numpy(load, dtype):
    save_inputs(load.folder, dtype, special=False)
    scenario = load.scenario(mix=entries(dtype))
    assert load.report(load.mock(by_numpy), *scenario, *THREE_CALLS)["checked"] == 3


def spoil(number):
    """Answers Neg, but with the top bit of the last element flipped in this call."""

    def answer(call):
        result = negate(call)
        if call.number == number:
            result.view(np.uint8)[-1] ^= 0x80
        return result

    return answer


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    ("entry", "method"),
    [
        ({"op": "Neg", "inputs": ["float32[200]"]}, "reference"),
        (CHURN, "sampled"),
        ({"op": "Unheard", "inputs": ["float32[200]"]}, "repeatable"),
    ],
)
def test_one_wrong_bit_fails_the_run_whatever_errors_are_allowed(load, entry, method, transport):
    flags = [*load.scenario(mix=[entry], transport=transport, max_errors="100%"), *THREE_CALLS]
    report = load.report(load.mock(spoil(2)), *flags, status=1)
    assert (report["checked"], report["wrong"]) == (3, 1)
    assert report["errors_by_code"] == {"DATA_LOSS": 1}
    assert report["mix"][0]["check"] == method
    assert any("no reference" in warning for warning in report["warnings"]) == (
        method == "repeatable"
    )


def test_a_server_that_is_always_wrong_in_the_same_way_is_caught(load):
    mock = load.mock(lambda call: call.inputs[0])
    error = load.failure(1, "load", "Neg", "[1,2]", "--check", "--target", mock.address)
    assert "DATA_LOSS: wrong result: element 0 of int64[2] is 1, not -1" in error


def test_a_wrong_result_in_the_warm_up_is_not_forgotten(load):
    target = ["--target", load.mock(spoil(1)).address]
    assert "in the warm-up" in load.failure(1, "load", *NEG, "--check", "--warmup", "1ns", *target)


def test_a_wrong_result_ends_a_sweep_in_failure(load):
    flags = ["--sweep", "--max-p99", "10m", "--duration", "100ms", "--streams", 1, "--check"]
    report = load.report(load.mock(spoil(15)), *NEG, *flags, status=1)
    assert (len(report["sweep"]["steps"]), report["wrong"]) == (2, 1)


def test_changing_shapes_without_a_reference_are_checked_and_the_report_says_how(load):
    scenario = load.scenario(mix=[CHURN | {"op": "Unheard"}])
    report = load.report(load.mock(), *scenario, *THREE_CALLS)
    assert (report["checked"], report["mix"][0]["check"]) == (3, "repeatable")
    assert any("no reference" in warning for warning in report["warnings"])
