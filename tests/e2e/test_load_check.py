"""`opkiln load --check` passes what is right, by the server and by NumPy, and fails what is not."""

import json

import numpy as np
import pytest

import opkiln
from tests.e2e.support import oracle
from tests.e2e.support.calls import (
    GENERATORS,
    WITHOUT_A_TENSOR,
    random_call,
    random_call_in_formats,
)
from tests.e2e.support.dtypes import ALL, FLOATS, NUMBERS, SIGNED
from tests.e2e.support.formats import data_of
from tests.e2e.support.graphs import graph, node, saved_bytes
from tests.e2e.support.networks import classifier, transformer_block
from tests.load.harness import NEG, TRANSPORTS, Load
from tests.load.mock_server import negate

CHURN = {"op": "Neg", "inputs": ["int32[n]"], "sizes": {"n": {"from": 1, "to": 200}}}
THREE_CALLS = ["--check", "--concurrency", 3, "--streams", 1, "--duration", "1ns"]


@pytest.fixture
def load(binary, tmp_path, cleanup):
    return Load(binary, tmp_path, cleanup)


def entries(dtype):
    """Calls of the common operators that take this dtype, on x.npy, y.npy and so on."""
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


def as_entry(folder, name, op, inputs, options):
    """A scenario's entry for a call as the Python client takes it."""

    def text(value, key):
        if isinstance(value, opkiln.Tensor | np.ndarray | np.generic):
            np.save(folder / f"{name}-{key}.npy", data_of(value))
            suffix = f":{value.format}" if isinstance(value, opkiln.Tensor) else ""
            if suffix and value.format != value.ori_format:
                suffix += f":{value.ori_format}{list(value.ori_shape)}"
            return f"{name}-{key}.npy{suffix}"
        return value if value is None or isinstance(value, str) else str(value)

    fields = {key: options[key] for key in ("outputs", "out_dtype") if key in options}
    attrs = {key: text(value, key) for key, value in options.items() if key not in fields}
    operands = [text(x, i) for i, x in enumerate(inputs)]
    return {"name": name, "op": op, "inputs": operands, "attrs": attrs} | fields


def assert_all_have_a_reference(load, server, mix):
    report = load.report(server, *load.scenario(mix=mix), "--check", "--duration", "1ns")
    assert [entry["check"] for entry in report["mix"]] == ["reference"] * len(mix)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 8))]
)
@pytest.mark.parametrize("draw", [random_call, random_call_in_formats])
def test_every_operator_has_a_reference_that_agrees_with_the_server(load, server, draw, seed):
    ops = [op for op in GENERATORS if draw is random_call or op not in WITHOUT_A_TENSOR]
    mix = [as_entry(load.folder, op, op, *draw(op, seed)) for op in ops]
    assert_all_have_a_reference(load, server, mix)


def test_long_sums_and_the_sim_engine_agree_with_the_reference(load, server):
    mix = [
        {"op": "ReduceSum", "inputs": ["float32[2,300001]"], "attrs": {"axes": [1]}},
        {"op": "ReduceSum", "inputs": ["float32[2,4100,70]"], "attrs": {"axes": [1]}},
        {"op": "MatMul", "inputs": ["float16[70,9001]", "float16[9001,33]"]},
        {"op": "MatMulInteger", "inputs": ["uint8[70,65]", "int8[65,33]"]},
        {
            "op": "Conv",
            "inputs": ["float32[2,20,9,9]", "float32[17,20,3,3]"],
            "attrs": {"pads": [1, 1, 1, 1]},
        },
        {"op": "Softmax", "inputs": ["float16[3,100]"], "engine": "sim"},
    ]
    assert_all_have_a_reference(load, server, mix)


def test_whole_networks_agree_with_the_reference(load, server, kiln):
    networks = {
        "classifier.kiln": (classifier(), ["float32[2,3,17,23]"]),
        "block.kiln": (transformer_block(), ["float32[2,9,48]", "int64[2,9]"]),
    }
    for name, (network, _) in networks.items():
        with kiln.load_onnx(network) as model:
            model.save(load.folder / name)
    mix = [{"op": name, "inputs": inputs} for name, (_, inputs) in networks.items()]
    assert_all_have_a_reference(load, server, mix)


def test_formats_and_tensor_attributes_have_a_reference(load, server):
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
    assert [entry["check"] for entry in report["mix"]] == ["reference"] * 5 + ["sampled"]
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
    (low, _), *_ = oracle.expect(call.header.op, *call.inputs, **attributes)
    return np.asarray(low)


def has_one_right_answer(folder, entry):
    inputs = [np.load(folder / name) for name in entry["inputs"]]
    (low, high), *_ = oracle.expect(entry["op"], *inputs, **entry["attrs"])
    return np.asarray(low).tobytes() == np.asarray(high).tobytes()


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_the_reference_agrees_with_numpy(load, dtype):
    """Where rounding leaves a choice, the reference has the server's bits, and not NumPy's."""
    save_inputs(load.folder, dtype, special=False)
    mix = [entry for entry in entries(dtype) if has_one_right_answer(load.folder, entry)]
    assert len(mix) > 30
    assert load.report(load.mock(by_numpy), *load.scenario(mix=mix), *THREE_CALLS)["checked"] == 3


WEIGHT = np.float32([[1, -2, 3], [4, 5, -6]])
DENSE = graph("x", [node("p", "MatMul", "x", "w"), node("y", "Relu", "p")], "y", w=WEIGHT)
# The operands of a call, and how NumPy computes it. Whole numbers make every sum exact.
PRODUCTS = {
    "MatMul": (["float32:[[1,2],[3,4]]", "float32:[[5,6,7],[8,9,1]]"], np.matmul),
    "Conv": (
        ["float32:[[[1,2,3,5]]]", "float32:[[[2,7]]]"],
        lambda x, w: np.correlate(x[0, 0], w[0, 0])[None, None],
    ),
    "dense": (["float32:[[1,2],[3,4]]"], lambda x: np.maximum(x @ WEIGHT, 0)),
}


@pytest.fixture
def dense(load):
    """The hash and the bytes of DENSE, which is also in the file dense.kiln."""
    saved = saved_bytes(DENSE, WEIGHT)
    (load.folder / "dense.kiln").write_bytes(saved)
    return json.loads(load.output("graph", "list", "dense.kiln", "--json"))["hash"], saved


@pytest.mark.parametrize("op", PRODUCTS)
def test_a_product_that_is_always_one_bit_off_is_caught(load, dense, op):
    operands, compute = PRODUCTS[op]
    options = {"graph": dense} if op == "dense" else {}

    def one_bit_off(call):
        result = compute(*call.inputs).copy()
        result.reshape(-1).view(np.uint32)[1] ^= 1
        return result

    right = load.mock(lambda call: compute(*call.inputs), **options)
    assert load.report(right, op, *operands, *THREE_CALLS)["mix"][0]["check"] == "reference"
    target = ["--target", load.mock(one_bit_off, **options).address]
    error = load.failure(1, "load", op, *operands, "--check", *target)
    assert "DATA_LOSS: wrong result: element 1 of" in error


@pytest.mark.usefixtures("dense")
def test_files_and_names_of_graphs_have_a_reference(load, start_server):
    server = start_server("--graph-dir", load.folder)
    load.output("graph", "put", "mine", "dense.kiln", "--target", server.address)
    mix = [{"op": op, "inputs": ["float32[5,2]"]} for op in ["dense.kiln", "dense", "mine"]]
    mix += [{"op": "mine", "inputs": ["float32[n,2]"], "sizes": {"n": [1, 9]}, "out_dtype": "half"}]
    report = load.report(server, *load.scenario(mix=mix), "--check", "--duration", "100ms")
    assert [entry["check"] for entry in report["mix"]] == ["reference"] * 3 + ["sampled"]


def test_a_graph_that_cannot_be_downloaded_has_no_reference_and_the_report_says_why(load, dense):
    report = load.report(load.mock(graph=("sha256:other", dense[1])), "dense", 1, *THREE_CALLS)
    assert report["mix"][0]["check"] == "repeatable"
    assert any("not the graph that ran" in warning for warning in report["warnings"])


def test_a_call_that_is_slow_to_evaluate_is_caught_after_the_load(load):
    mock = load.mock(lambda _: np.zeros((1, 1), np.float32))
    # The inputs fit in a header, but the result has 81 million elements.
    call = ["Less", "int8[9000,1]", "int8[9000]"]
    report = load.report(mock, *call, *THREE_CALLS, status=1)
    assert report["requests"] == 3
    (check,) = (item for item in report["thresholds"] if item["name"] == "check")
    assert not check["passed"]
    assert 'the first call of "Less": wrong result' in check["finding"]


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
    assert report["sampled"] == (3 if method == "sampled" else 0)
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
