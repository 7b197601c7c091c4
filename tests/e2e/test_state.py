"""Outputs that stay on the device as the next step's inputs."""

import json
import time

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton

from opkiln.v1 import kiln_pb2 as pb
from tests.e2e import test_inference as inference
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.decoders import CARRY, VOCABULARY, WIDTH, by_hand, decoder, steps
from tests.e2e.support.onnx_models import assert_close, normal, onnx_runtime, parse
from tests.e2e.support.server import wait_until

SUM = parse("g (x, sum) => (y, next) { next = Add(sum, x) y = Neg(next) }")
ONE, ZERO = np.float32(1), np.float32(0)


def assert_all_same(results, expected):
    for got, want in zip(results, expected, strict=True):
        assert_same(got, want)


def resident_bytes(kiln):
    return sum(device.resident_bytes for device in kiln.status().devices)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(("batch", "first"), [(1, 1), (1, 37), (3, 5), (1, 250)])
def test_steps_give_the_bits_of_calls_that_pass_the_cache(isa_kiln, fused, batch, first):
    counts = [first, *[1] * 70, *([1] if fused and batch > 1 else [6, 130, 1])]
    feeds = list(steps(counts, fused, batch))
    with isa_kiln.load_onnx(decoder(fused)) as model, model.stateful(CARRY) as state:
        logits = [y for each in feeds for y in state.run(each)]
        assert_all_same(logits, by_hand(model.run, feeds))
    assert_close(logits, by_hand(onnx_runtime(decoder(fused)), feeds))


def test_a_batch_of_sequences_of_different_lengths_keeps_each_ones_own(kiln):
    feeds = list(steps([9, *[1] * 12], fused=True, batch=2))
    for each in feeds:
        each["last"][1] -= 4
    with kiln.load_onnx(decoder(fused=True)) as model, model.stateful(CARRY) as state:
        logits = [y for each in feeds for y in state.run(each)]
    assert_close(logits[1:], by_hand(onnx_runtime(decoder(fused=True)), feeds)[1:])


@pytest.mark.parametrize("fused", [False, True])
def test_a_step_that_fails_leaves_the_state_as_it_was(kiln, fused):
    feeds = list(steps([3, *[1] * 20], fused))
    with kiln.load_onnx(decoder(fused)) as model, model.stateful(CARRY) as state:
        logits = []
        for each in feeds:
            with fails("INVALID_ARGUMENT", str(VOCABULARY)):
                state.run(each | {"tokens": each["tokens"] * 0 + VOCABULARY})
            logits += state.run(each)
        assert_all_same(logits, by_hand(model.run, feeds))


def test_a_carried_output_comes_back_by_name_and_its_input_may_be_given_again(kiln):
    with kiln.load_onnx(SUM) as model, model.stateful({"next": "sum"}) as state:
        assert state.run({"x": ONE, "sum": ZERO}) == [-1]
        assert state.run({"x": ONE}, outputs=["next", "y"]) == [2, -2]
        assert state.run({"x": ONE, "sum": np.float32(10)}) == [-11]
        assert state.run([ONE]) == [-12]


@pytest.mark.parametrize(
    ("carry", "message"),
    [({"nxt": "sum"}, '"nxt"'), ({"next": "sun"}, '"sun"'), ({"next": "x", "y": "x"}, "twice")],
)
def test_a_wrong_carry_is_named(kiln, carry, message):
    with kiln.load_onnx(SUM) as model, fails("INVALID_ARGUMENT", message):
        model.stateful(carry).run({"x": ONE, "sum": ZERO})


def test_a_step_whose_answer_was_lost_is_undone_and_a_late_one_is_refused(kiln):
    with kiln.load_onnx(SUM) as model, model.stateful({"next": "sum"}) as state:
        state.run({"x": ONE, "sum": ZERO})

        def attempt(number, after):
            step = pb.Step(state=state.id, number=number, after=after)
            return kiln.run(model.info.hash, ONE, _step=step)

        assert [attempt(2, after=1), attempt(4, after=1), attempt(5, after=4)] == [-2, -2, -3]
        assert attempt(5, after=4) == -3
        with fails("FAILED_PRECONDITION", "came after"):
            attempt(3, after=1)
        assert attempt(6, after=5) == -4


def test_a_cache_counts_against_its_device_and_grows_without_a_copy(start_server, connect):
    kiln = connect(start_server("--devices", "Ascend910B"))
    model = kiln.load_onnx(decoder())
    before, cache = resident_bytes(kiln), 2 * 700 * WIDTH * 4
    with model.stateful(CARRY) as state:
        held = []
        for feeds in steps([1] * 700):
            state.run(feeds)
            held.append(resident_bytes(kiln) - before)
        assert cache <= held[-1] <= 2 * cache
        # It moves only when its room runs out, and the room then doubles.
        assert np.count_nonzero(np.diff(held)) < 20
    assert resident_bytes(kiln) == before


def test_a_cache_that_outgrows_its_device_is_refused_and_goes_on(start_server, connect):
    kiln = connect(start_server("--device-memory", "24MiB"))
    model, feeds = kiln.load_onnx(decoder()), list(steps([5, 1]))
    with model.stateful(CARRY) as state:
        logits = state.run(feeds[0])
        with fails("RESOURCE_EXHAUSTED"):
            state.run({"tokens": np.zeros((1, 20_000), np.int64)})
        assert_all_same(logits + state.run(feeds[1]), by_hand(model.run, feeds))


def test_thousands_of_lengths_flush_no_other_plan(start_server, connect):
    kiln = connect(start_server("--cache-size", "16MiB"))
    kiln.run("Exp", normal(7))
    with kiln.load_onnx(decoder()).stateful(CARRY) as state:
        for feeds in steps([1] * 2000):
            state.run(feeds)
    assert kiln.call("Exp", normal(7)).stats.cache == "plan"


def test_a_state_ends_with_its_lease(start_server, connect):
    kiln = connect(start_server())
    state = kiln.load_onnx(SUM).stateful({"next": "sum"}, ttl=0.2)
    state.run({"x": ONE, "sum": ZERO})
    time.sleep(0.2)
    with fails("NOT_FOUND", "state"):
        state.run({"x": ONE})
    wait_until(lambda: kiln.status().handles == 0)


def test_no_lease_runs_out_under_a_step(start_server, connect):
    kiln = connect(start_server())
    slow = parse("g (x, sum) => (y, next) { next = Add(sum, x) m = MatMul(x, x) y = ReduceSum(m) }")
    state, x = kiln.load_onnx(slow).stateful({"next": "sum"}, ttl=0.4), np.ones((3000, 3000))
    state.run({"x": x, "sum": np.float64(0)})
    assert state.run({"x": x[:1, :1]}, outputs=["next"])[0].min() == 2


def test_a_kept_output_has_a_lease_of_its_own(kiln):
    with kiln.load_onnx(SUM) as model, model.stateful({"next": "sum"}) as state:
        state.run({"x": ONE, "sum": ZERO}, keep=True, ttl=0.01)
        time.sleep(0.02)
        assert state.run([ONE]) == [-2]


@pytest.mark.parametrize("shared_memory", [False, True])
def test_a_step_may_carry_all_its_outputs(server, connect, shared_memory):
    model = connect(server, shared_memory=shared_memory).load_onnx(SUM)
    with model.stateful({"next": "sum", "y": "x"}) as state:
        assert state.run([ONE, ONE]) == state.run([ONE, ZERO]) == []
        assert state.run({"x": ONE}, outputs=["next"]) == [2]


def test_a_state_belongs_to_its_token(start_server, connect, tmp_path):
    (tmp_path / "tokens").write_text("alice\nbob\n")
    server = start_server("--token-file", tmp_path / "tokens")
    alice, bob = (connect(server, token=token) for token in ("alice", "bob"))
    state, graph = alice.load_onnx(SUM).stateful({"next": "sum"}), bob.load_onnx(SUM).info.hash
    state.run({"x": ONE, "sum": ZERO})
    with fails("NOT_FOUND", "state"):
        bob.run(graph, ONE, _step=pb.Step(state=state.id))
    assert state.run({"x": ONE}) == [-2]


def test_a_state_never_runs_the_graph_that_has_replaced_its_own(start_server, connect):
    kiln, (first, second) = connect(start_server()), steps([3, 1])
    state = kiln.load_onnx(decoder(), "model").stateful(CARRY)
    started = state.call(first)
    kiln.load_onnx(decoder(fused=True), "model")
    assert state.call(second).stats.graph == started.stats.graph


def test_steps_use_their_own_devices_weights(start_server, connect, tmp_path):
    onnx.save(decoder(), tmp_path / "model.onnx")
    flags = "--devices", "Ascend910B:2", "--device-memory", "64MiB", "--graph-dir", tmp_path
    kiln = connect(start_server(*flags))
    model = kiln.model("model")
    with model.stateful(CARRY) as state:
        assert len({state.call(feeds).stats.device for feeds in steps([1] * 6)}) == 1
    assert all(each.peak_bytes < 1.5 * model.info.weight_bytes for each in kiln.status().devices)


@pytest.fixture
def triton_client(start_server, connect, cleanup):
    server = start_server()
    kiln = connect(server)
    kiln.load_onnx(SUM, "sum")
    kiln.load_onnx(decoder(), "decoder")
    return cleanup(triton.InferenceServerClient(server.address))


def test_tritons_sequences_each_have_a_cache(triton_client):
    feeds = {id_: list(steps([4, 1, 1], seed=seed)) for seed, id_ in enumerate([7, "seven"])}
    logits = {id_: [] for id_ in feeds}
    for step in range(3):
        marks = {"sequence_start": step == 0, "sequence_end": step == 2}
        for id_, each in feeds.items():
            inputs = inference.tensors(**each[step])
            result = triton_client.infer("decoder", inputs, sequence_id=id_, **marks)
            logits[id_].append(inference.only_output(result))
    for id_, each in feeds.items():
        assert_close(logits[id_], by_hand(onnx_runtime(decoder()), each))
    with inference.fails("NOT_FOUND", "sequence_start"):
        triton_client.infer("decoder", inference.tensors(**feeds[7][1]), sequence_id=7)


def test_tritons_parameter_names_what_is_carried(triton_client):
    x = np.float32([1, 2])
    start = {"sequence_start": True, "parameters": {"carry": json.dumps({"next": "sum"})}}
    triton_client.infer("sum", inference.tensors(x=x, sum=x), sequence_id=1, **start)
    result = triton_client.infer("sum", inference.tensors(x=x), sequence_id=1)
    assert_same(inference.only_output(result), -3 * x)
