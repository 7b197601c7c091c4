"""The kernels in examples/ascendc, against NumPy."""

import json

import numpy as np
import pytest
from ml_dtypes import bfloat16

import opkiln
from tests.e2e.support.asserts import assert_same, fails
from tests.plugin.support import EXAMPLES, SOCS


def normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("soc", ["Ascend910B", "Ascend310B"])
def test_bfloat16_add_rounds_once_in_14_bytes_an_element(kiln, soc):
    x, y = normal((8, 1024), bfloat16), normal((8, 1024), bfloat16, seed=1)
    x[0, :4] = [np.nan, np.inf, -0.0, 1e-39]
    result = kiln.call("AddCustom", x, y, soc=soc)
    assert_same(result.outputs[0], (x.astype(np.float32) + y.astype(np.float32)).astype(bfloat16))
    assert result.stats.profile.buffer_peak_bytes == 14 * x.size
    assert result.stats.profile.cores == 1


def test_its_cycles_follow_the_documented_model(kiln):
    x = normal(8192, bfloat16)
    stats = kiln.call("AddCustom", x, x).stats
    copy, vector = 100 + 2 + 16384 // 64, 16 + 32768 // 256
    # Both DeQues come before the first Cast, so it waits for both copies.
    assert stats.cycles == 2 * copy + 4 * vector + copy
    busy = {"MTE2": 2 * copy, "VECTOR": 4 * vector, "MTE3": copy}
    assert dict(stats.profile.busy_cycles) == busy | dict.fromkeys(
        ["SCALAR", "MTE1", "CUBE", "FIX"], 0
    )
    assert (stats.profile.bytes_read, stats.profile.bytes_written) == (2 * x.nbytes, x.nbytes)
    assert stats.profile.limiting_pipe == "MTE2"


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("shape", [(), (0,), (15,), (2049,), (48, 2048), (1_000_003,)], ids=str)
def test_tiled_add_takes_any_size(kiln, dtype, shape):
    x, y = normal(shape, dtype), normal(shape, dtype, seed=1)
    assert_same(kiln.run("AddTiled", x, y), np.asarray(x + y))


@pytest.mark.parametrize(("soc", "cores"), list(zip(SOCS, [2, 1, 15, 32, 48], strict=True)))
def test_tiled_add_uses_every_core_of_the_soc(kiln, soc, cores):
    x = normal(480 * 1024 - 7, np.float32)
    result = kiln.call("AddTiled", x, x, soc=soc)
    assert_same(result.outputs[0], x + x)
    assert result.stats.profile.cores == cores


def test_double_buffering_lowers_the_cycles(kiln, command, start_server, connect):
    source = EXAMPLES / "add_tiled"
    build = ["plugin", "build", source / "add_tiled.cpp", "--spec", source / "OP.json"]
    command.output(*build, "-o", "single", "-D", "BUFFER_NUM=1")
    single = connect(start_server("--plugin-dir", command.folder / "single"))
    x = normal(1 << 19, np.float32)
    one, two = (client.call("AddTiled", x, x, soc="Ascend310P") for client in (single, kiln))
    assert_same(one.outputs[0], two.outputs[0])
    assert two.stats.cycles < one.stats.cycles
    assert two.stats.profile.buffer_peak_bytes == 2 * one.stats.profile.buffer_peak_bytes


def test_a_trace_has_each_core_and_the_kernels_lines(kiln):
    x = normal(3 * 1024, np.float32)
    stats = kiln.call("AddTiled", x, x, trace=True).stats
    events = json.loads(stats.profile.trace)["traceEvents"]
    lanes = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    work = [event for event in events if event["ph"] == "X" and "cat" not in event]
    steps = [("SCALAR", "GET_TILING_DATA"), *[("MTE2", "DataCopyPad")] * 2]
    steps += [("VECTOR", "Add"), ("MTE3", "DataCopyPad")]
    assert [(e["pid"], lanes[e["pid"], e["tid"]], e["name"]) for e in work] == [
        (core, *step) for core in range(3) for step in steps
    ]
    assert max(e["args"]["start"] + e["args"]["cycles"] for e in work) == stats.cycles
    lines = (EXAMPLES / "add_tiled/add_tiled.cpp").read_text().splitlines()
    for event in work:
        file, line = event["args"]["line"].split(":")
        assert file == "add_tiled.cpp"
        assert event["name"] + "(" in lines[int(line) - 1]
    assert not kiln.call("AddTiled", x, x).stats.profile.trace


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("shape", [(5,), (3, 0), (0, 3), (601, 13), (2, 3, 20_001)], ids=str)
def test_row_sum_takes_any_rows(kiln, soc, shape):
    x = np.random.default_rng(0).integers(-100, 100, shape).astype(np.float32)
    assert_same(kiln.run("RowSum", x, soc=soc), np.asarray(x.sum(-1)))


def test_a_plugin_takes_handles_and_keeps_results_and_formats(kiln):
    x = normal((1, 2, 3, 4), np.float16)
    held = kiln.upload(x)
    assert_same(kiln.run("AddTiled", held, held, keep=True).numpy(), x + x)
    image = opkiln.Tensor(x, format="NHWC")
    assert kiln.run("AddTiled", image, image).format == "NHWC"


@pytest.mark.parametrize(
    ("inputs", "options", "words"),
    [
        ([np.float32([1])], {}, ["AddTiled: got 1 inputs, but it takes 2 (x, y)"]),
        ([np.float32([1]), None], {}, ["AddTiled"]),
        ([np.int32([1])] * 2, {}, ["x = int32[1]", "built for (float16, float16) to float16 and"]),
        ([np.float32([1]), np.float32([1, 2])], {}, ["requires shape(y) ==", "y = float32[2]"]),
        ([np.float32([1])] * 2, {"axis": 1}, ['unknown attribute "axis"']),
        ([np.float32([1])] * 2, {"out_dtype": "int8"}, ["out_dtype int8"]),
        ([np.float32([1])] * 2, {"outputs": 2}, ["2 outputs, but it has 1"]),
    ],
)
def test_a_call_that_does_not_fit_the_spec_is_refused(kiln, inputs, options, words):
    with fails("INVALID_ARGUMENT", *words):
        kiln.run("AddTiled", *inputs, **options)


def test_check_runs_a_plugin_on_every_soc_and_shows_its_mistakes(command, plugins):
    def tensor(dtype):
        return {"format": "ND", "type": dtype, "shape": [3, 1024]}

    def check(op, dtype):
        case = {"op": op, "input_desc": [tensor(dtype)] * 2, "output_desc": [tensor(dtype)]}
        (command.folder / "cases.json").write_text(json.dumps([case | {"reference": "Add"}]))
        return command.run("check", "cases.json", "--soc", "all", "--plugin-dir", plugins)

    passed = check("AddTiled", "float16")
    assert passed.returncode == 0, passed.stdout + passed.stderr
    assert all(soc.encode() in passed.stdout for soc in SOCS)
    failed = check("AddCustom", "bfloat16")
    assert failed.returncode == 1
    assert (
        b"add_custom.cpp:43: Cast does not take bfloat16 to float32 on Ascend910." in failed.stdout
    )
