"""ModelStreamInfer answers in the order of its requests, and loses none to a later failure."""

import queue

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2 as oip

from tests.e2e.support.graphs import Graphs, graph, node
from tests.e2e.support.samples import ramp
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until
from tests.e2e.support.wire import MIB, outer_sum


def negate(x, model="Neg"):
    """A request without an id."""
    tensor = {"name": "X", "datatype": "INT32", "shape": x.shape}
    request = oip.ModelInferRequest(
        model_name=model, inputs=[tensor], raw_input_contents=[x.tobytes()]
    )
    return request.SerializeToString()


def open_stream(wire, requests, **options):
    method = wire.channel.stream_stream(
        "/inference.GRPCInferenceService/ModelStreamInfer",
        response_deserializer=oip.ModelStreamInferResponse.FromString,
    )
    return method(iter(requests), PATIENCE_SECONDS, **options)


def assert_negates(response, x):
    assert response.error_message == ""
    assert response.infer_response.raw_output_contents == [(-x).tobytes()]


def hold_memory(wire, byte_count):
    """Reserves that much, and gives a function that frees it."""
    holder = wire.stream()
    holder.open(1, "Neg", ramp(byte_count))
    holder.sync()
    return lambda: holder.send(1, cancel=True)


def test_small_and_failed_requests_wait_for_the_large_ones_before_them(wire):
    sizes = np.random.default_rng(0).choice([-1, 0, 3, 700, 900_000], 120, p=[0.2] * 5)
    inputs = [np.arange(size, dtype=np.int32) + n for n, size in enumerate(sizes)]
    models = ["Neg" if size >= 0 else f"Missing{n}" for n, size in enumerate(sizes)]
    responses = open_stream(wire, map(negate, inputs, models))
    for response, x, model in zip(responses, inputs, models, strict=True):
        if model == "Neg":
            assert_negates(response, x)
        else:
            assert f'"{model}"' in response.error_message


def test_more_requests_than_may_be_open_are_all_answered(wire):
    inputs = [np.arange(900_000, dtype=np.int32), *np.arange(3000, dtype=np.int32)[:, None]]
    for response, x in zip(open_stream(wire, map(negate, inputs)), inputs, strict=True):
        assert_negates(response, x)


def slow_product():
    """It runs for far longer than the next request takes to arrive."""
    ones = np.ones((960, 960), np.float32)
    tensors = [{"name": name, "datatype": "FP32", "shape": ones.shape} for name in "AB"]
    request = oip.ModelInferRequest(
        model_name="MatMul", inputs=tensors, raw_input_contents=[ones.tobytes()] * 2
    )
    return request.SerializeToString(), (960 * ones).tobytes()


@pytest.mark.parametrize(
    ("failure", "code"),
    [(negate(np.int32([1]), "Missing"), "NOT_FOUND"), (b"\xff", "INVALID_ARGUMENT")],
    ids=["an error as the status", "a malformed message"],
)
def test_a_failure_that_ends_the_stream_comes_after_earlier_results(wire, failure, code):
    request, product = slow_product()
    responses = open_stream(wire, [request, failure], metadata=[("triton_grpc_error", "true")])
    assert next(responses).infer_response.raw_output_contents == [product]
    with pytest.raises(grpc.RpcError, match=code):
        next(responses)


def test_a_later_request_does_not_take_the_memory_that_an_earlier_one_waits_for(
    start_server, open_wire
):
    server = start_server("--devices", "Ascend910B", "--device-memory", "3MiB")
    wire, outbox = open_wire(server), queue.Queue()
    free = hold_memory(wire, MIB // 2)
    responses = open_stream(wire, iter(outbox.get, None))
    inputs = [np.arange(size, dtype=np.int32) for size in (3 * MIB // 8, 8, 8)]
    for x in inputs:
        outbox.put(negate(x))
    outbox.put(None)
    wait_until(lambda: wire.device().queue_depth == 1)
    free()
    for response, x in zip(responses, inputs, strict=True):
        assert_negates(response, x)


def test_a_result_that_waits_for_an_earlier_request_is_not_its_clients_delay(
    start_server, open_wire
):
    server = start_server(
        "--devices", "Ascend910B", "--device-memory", "80MiB", "--stall-timeout", 1
    )
    wire, x = open_wire(server), np.arange(3 * MIB // 4, dtype=np.int32)
    # A remainder of such numbers takes microseconds, so this runs until its timeout.
    nodes = [node("ramp", "Range", "one", "count", "one"), node("m0", "Add", "ramp", "x")]
    for i in range(100):
        nodes.append(node(f"a{i}", "Max", f"m{i}", "m0"))
        nodes.append(node(f"m{i + 1}", "Mod", f"a{i}", "tiny", attrs={"fmod": {"i": 1}}))
    weights = {"one": np.array(1.0), "count": np.array(4e5), "tiny": np.array(3e-300)}
    Graphs(wire).put(graph("x", nodes, ["m100"], **weights), "endless")
    endless = oip.ModelInferRequest(
        model_name="endless",
        inputs=[{"name": "x", "datatype": "FP64", "contents": {"fp64_contents": [1e300]}}],
        parameters={"timeout": {"int64_param": 1_500_000}},
    )
    responses = open_stream(wire, [endless.SerializeToString(), negate(x)])
    wait_until(lambda: wire.device().used_bytes > 2 * x.nbytes)
    waiter = wire.method("Execute").future(outer_sum(76 * MIB, keep=True)[0])
    assert "timeout" in next(responses).error_message
    assert_negates(next(responses), x)
    assert waiter.result().outputs
