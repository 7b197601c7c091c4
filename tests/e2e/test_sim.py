"""The sim engine, through the server. tests/kernels/sim_test.cc looks inside it."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import fails
from tests.e2e.support.calls import WITHOUT_A_TENSOR, random_call, random_call_in_formats
from tests.e2e.support.dtypes import is_float
from tests.e2e.support.onnx_cases import CASES
from tests.e2e.support.oracle import DTYPES

SOCS = ["Ascend310", "Ascend310B", "Ascend310P", "Ascend910", "Ascend910B"]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 20))]


def bits(tensor):
    array = tensor.data if isinstance(tensor, opkiln.Tensor) else tensor
    if is_float(array.dtype):
        array = np.where(np.isnan(array), array.dtype.type(np.nan), array)
    return array.dtype, array.shape, array.tobytes()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", [op for op in DTYPES if op != "Less"])
def test_both_engines_give_the_same_bits_on_every_soc(kiln, op, seed):
    calls = [random_call(op, seed)]
    calls += [] if op in WITHOUT_A_TENSOR else [random_call_in_formats(op, seed)]
    for inputs, options in calls:
        want = [bits(y) for y in kiln.call(op, *inputs, **options).outputs]
        for soc in SOCS:
            got = kiln.call(op, *inputs, engine="sim", soc=soc, **options).outputs
            assert [bits(y) for y in got] == want, soc


@pytest.mark.parametrize("part", range(16))
def test_it_passes_the_cases_of_onnx(kiln, part):
    """In parts, so that workers can share them."""
    for case in CASES[part::16]:
        if case.must_pass:
            case.assert_matches(case.run(kiln, engine="sim"))


def test_less_shows_its_recipe_on_sim_alone(kiln):
    x, y = np.int32([16777216, 1]), np.int32([16777217, 2])
    assert kiln.run("Less", x, y, soc="Ascend910").tolist() == [True, True]
    assert kiln.run("Greater", y, x, soc="Ascend910", engine="sim").tolist() == [True, True]
    rough = kiln.run("Less", x, y, soc="Ascend910", engine="sim", out_dtype="uint8")
    assert (rough.dtype, rough.tolist()) == (np.uint8, [0, 1])


def test_the_profile_and_the_trace_tell_one_story(kiln):
    x = np.ones((300, 1000), np.float16)
    stats = kiln.call("Softmax", x, engine="sim", soc="Ascend310P", trace=True).stats
    profile = stats.profile
    assert (profile.cores, profile.buffer_capacity_bytes) == (15, 256 << 10)
    assert 0 < profile.buffer_peak_bytes <= profile.buffer_capacity_bytes
    assert max(profile.busy_cycles.values()) == profile.busy_cycles[profile.limiting_pipe]
    assert profile.busy_cycles[profile.limiting_pipe] < stats.cycles
    assert not profile.scalar_fallbacks

    events = [e for e in json.loads(profile.trace)["traceEvents"] if e["ph"] == "X"]
    for name in ["DataCopyPad", "ReduceMax", "Exp", "ReduceSum"]:
        assert len({e["pid"] for e in events if e["name"] == name}) == 15, name


def test_it_names_what_fell_to_the_scalar_pipe_and_charges_for_it(kiln):
    def stats(dtype):
        return kiln.call("Exp", np.ones(100_000, dtype), engine="sim", soc="Ascend310").stats

    slow, fast = stats(np.float32), stats(np.float16)
    assert list(slow.profile.scalar_fallbacks) == ["Exp: exp of float32"]
    assert slow.profile.limiting_pipe == "SCALAR"
    assert slow.cycles > 50 * fast.cycles


def test_it_needs_no_compile_and_its_plan_is_cached(start_server, connect):
    kiln = connect(start_server())
    first, second = (kiln.call("Tanh", np.float32([1]), engine="sim").stats for _ in range(2))
    assert (first.cache != "plan", second.cache) == (True, "plan")
    assert first.cycles == second.cycles > 0
    assert kiln.call("Tanh", np.float32([1])).stats.cache == "miss"


def test_a_wrong_index_is_named(kiln):
    with fails("INVALID_ARGUMENT", "Gather", "index 7", "size 3"):
        kiln.run("Gather", np.float32([1, 2, 3]), np.int64([0, 7]), engine="sim")


def test_a_call_without_a_kernel_takes_no_cycles(kiln):
    result = kiln.call("Reshape", np.arange(6), shape=[2, 3], engine="sim")
    assert (result.outputs[0].tolist(), result.stats.cycles) == ([[0, 1, 2], [3, 4, 5]], 0)


def test_many_calls_at_once_keep_their_own_results(kiln):
    def total(n):
        return kiln.run("ReduceSum", np.full(200_000, n, np.int32), engine="sim").item()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(total, range(32))) == [200_000 * n for n in range(32)]


def test_explain_prints_the_tiling_the_buffer_map_and_the_program(kiln):
    text = kiln.explain("Add", "bfloat16[1000003]", "bfloat16[1000003]", engine="sim")
    for part in ["Legalise", "on 48 cores", "TQue<VECIN>", "TBuf<VECCALC>", "CopyIn", "CAST_RINT"]:
        assert part in text
