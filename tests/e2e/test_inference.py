"""The Open Inference Protocol, through NVIDIA's own client."""

import asyncio
import queue

import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

from tests.e2e.support import oracle
from tests.e2e.support.asserts import assert_between, assert_same
from tests.e2e.support.certificates import Authority
from tests.e2e.support.dtypes import ALL, NUMBERS
from tests.e2e.support.samples import edge_values, ramp, sample
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until
from tests.e2e.support.wire import MIB
from tests.e2e.test_docs import run_python_blocks

TABLE = np.float32([[1, 5], [0, 8]])


def tensors(**arrays):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


def outputs_of(result):
    return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}


def only_output(result):
    (array,) = outputs_of(result).values()
    return array


def fails(code, message=""):
    return pytest.raises(InferenceServerException, match=rf"^\[StatusCode.{code}\] .*{message}")


@pytest.fixture
def open_client(cleanup):
    return lambda server, **tls: cleanup(triton.InferenceServerClient(server.address, **tls))


@pytest.fixture
def client(server, open_client):
    return open_client(server)


class Answers(queue.Queue):
    """A callback that keeps each result or error."""

    def __call__(self, result, error):
        self.put(error or result)

    def next(self):
        return self.get(timeout=PATIENCE_SECONDS)

    def by_id(self, count):
        results = [self.next() for _ in range(count)]
        return {result.get_response().id: only_output(result) for result in results}


def test_the_examples_of_the_manual_pass_their_asserts(server, tmp_path):
    run_python_blocks("docs/inference-protocol.md", server, tmp_path)


def test_the_server_describes_itself_and_has_a_model_for_each_operator(client, kiln):
    assert client.is_server_live()
    assert client.is_server_ready()
    metadata = client.get_server_metadata()
    assert (metadata.name, metadata.version) == ("opkiln", kiln.status().version)
    assert "statistics" in metadata.extensions
    assert [(m.name, m.version, m.state) for m in client.get_model_repository_index().models] == [
        (op.name, "1", "READY") for op in kiln.operators()
    ]


def test_a_model_is_ready_if_its_name_dtype_and_version_exist(client):
    for name, version in [("Add", ""), ("Add", "1"), ("Add:float16", ""), ("Add:BF16", "")]:
        assert client.is_model_ready(name, version)
    for name, version in [("Sofmax", ""), ("Add", "2"), ("Add:float7", ""), ("", "")]:
        assert not client.is_model_ready(name, version)
        for ask in (client.get_model_metadata, client.get_model_config):
            with fails("NOT_FOUND"):
                ask(name, version)


@pytest.mark.parametrize(
    ("model", "inputs", "outputs"),
    [
        ("Add", "A:FP32 B:FP32", "C:FP32"),
        ("Add:float16", "A:FP16 B:FP16", "C:FP16"),
        ("Less:int8", "A:INT8 B:INT8", "C:BOOL"),
        ("Where:bfloat16", "condition:BOOL X:BF16 Y:BF16", "output:BF16"),
        ("Gather:fp16", "data:FP16 indices:INT64", "output:FP16"),
        ("TopK:int8", "X:INT8 K:INT64", "Values:INT8 Indices:INT64"),
        ("Split", "input:FP32", "outputs_0:FP32"),
        ("Range:int32", "start:INT32 limit:INT32 delta:INT32", "output:INT32"),
        ("Aipp", "images:UINT8", "features:FP16"),
        ("ReduceSum", "data:FP32", "reduced:FP32"),
        ("LayerNormalization:fp16", "X:FP16 Scale:FP16 B:FP16", "Y:FP16 Mean:FP32 InvStdDev:FP32"),
    ],
)
def test_metadata_and_config_list_the_tensors_of_onnx(client, model, inputs, outputs):
    metadata, config = client.get_model_metadata(model), client.get_model_config(model).config
    assert (metadata.name, metadata.versions, config.name) == (model, ["1"], model)
    assert config.max_batch_size == 0
    for listed, configured, expected in [
        (metadata.inputs, config.input, inputs),
        (metadata.outputs, config.output, outputs),
    ]:
        assert [f"{t.name}:{t.datatype}" for t in listed] == expected.split()
        assert [(t.name, f"TYPE_{t.datatype}", t.shape) for t in listed] == [
            (t.name, triton.model_config_pb2.DataType.Name(t.data_type), t.dims) for t in configured
        ]
        assert all(t.shape == [-1] for t in listed)


@pytest.mark.parametrize("suffix", ["", ":float16"])
def test_a_tool_that_goes_by_the_metadata_runs_a_model_or_learns_what_it_lacks(client, suffix):
    ran, refusals = set(), {}
    for model in client.get_model_repository_index().models:
        metadata = client.get_model_metadata(model.name + suffix)
        arrays = {t.name: np.ones(3, triton_to_np_dtype(t.datatype)) for t in metadata.inputs}
        try:
            result = client.infer(metadata.name, tensors(**arrays))
        except InferenceServerException as error:
            refusals[model.name] = str(error)
            continue
        ran.add(model.name)
        # The metadata has one entry for all of Split's outputs.
        assert {(t.name.split(":")[0], t.datatype) for t in result.get_response().outputs} == {
            (t.name, t.datatype) for t in metadata.outputs
        }, model.name
        # The other operators' values are held to their peers elsewhere.
        if model.name in oracle.DTYPES:
            bounds = oracle.expect(model.name, *arrays.values())[0]
            assert_between(result.as_numpy(metadata.outputs[0].name), *bounds, model.name)
    for name, refusal in refusals.items():
        assert refusal.startswith("[StatusCode.INVALID_ARGUMENT]"), refusal
        assert name in refusal
    assert ran >= {*oracle.UNARY, *oracle.BINARY, *oracle.REDUCTIONS, "Softmax"} - {"BitShift"}


@pytest.mark.parametrize("dtype", ALL)
def test_every_dtype_passes_unchanged(client, dtype):
    x = sample(dtype, (3, 5)) if dtype == "bool" else edge_values(dtype)
    assert_same(client.infer("Identity", tensors(input=x)).as_numpy("output"), x)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_a_request_may_use_any_dtype_and_shape(client, dtype):
    a, b = sample(dtype, (4, 1, 33)), sample(dtype, (3, 1), seed=1)
    assert_same(client.infer("Sub", tensors(A=a, B=b)).as_numpy("C"), a - b)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_tensors_have_their_raw_contents(client, shape):
    x = np.ones(shape, np.float32)
    result = client.infer("Add", tensors(A=x, B=np.array(1, np.float32)))
    assert_same(result.as_numpy("C"), x + 1)
    assert len(result.get_response().raw_output_contents) == 1


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_a_message_may_be_large_or_compressed(client, compression):
    x = ramp(MIB if compression else 24 * MIB)
    result = client.infer("Add", tensors(A=x, B=x), compression_algorithm=compression)
    assert_same(result.as_numpy("C"), x + x)


def test_inputs_go_by_name_or_if_no_name_is_known_by_position(client):
    one, ten = np.int8([1]), np.int8([10])
    assert only_output(client.infer("Sub", tensors(B=one, A=ten))) == 9
    assert only_output(client.infer("Sub", tensors(INPUT1=one, INPUT0=ten))) == -9
    assert only_output(client.infer("Max", tensors(data_2=ten, data_0=one, data_1=one))) == 10
    assert only_output(client.infer("ReduceMax", tensors(axes=np.int64([0]), data=ten))) == 10


def test_concat_takes_numbered_inputs(client):
    one, ten = np.int8([1]), np.int8([10])
    for inputs in (tensors(inputs_1=ten, inputs_0=one), tensors(inputs=one, inputs_1=ten)):
        assert only_output(client.infer("Concat", inputs, parameters={"axis": 0})).tolist() == [
            1,
            10,
        ]


@pytest.mark.parametrize(
    ("parameters", "names", "expected"),
    [
        ({"split": "1,3"}, [], {"outputs_0": [1], "outputs_1": [2, 3, 4]}),
        ({"num_outputs": 4}, ["outputs_2", "outputs_0"], {"outputs_2": [3], "outputs_0": [1]}),
        ({}, ["outputs_1"], {"outputs_1": [3, 4]}),
    ],
)
def test_split_gives_numbered_outputs(client, parameters, names, expected):
    asked = list(map(triton.InferRequestedOutput, names))
    inputs = tensors(input=np.int8([1, 2, 3, 4]))
    result = client.infer("Split", inputs, outputs=asked, parameters=parameters)
    assert [(name, y.tolist()) for name, y in outputs_of(result).items()] == [*expected.items()]


@pytest.mark.parametrize("name", ["outputs", "outputs_01", "outputs_2", "outputs_1024"])
def test_split_refuses_an_output_that_it_lacks(client, name):
    asked = [triton.InferRequestedOutput(name)]
    with fails("INVALID_ARGUMENT", "outputs"):
        client.infer("Split", tensors(input=TABLE), outputs=asked, parameters={"num_outputs": 2})


def test_a_required_shape_is_an_input_or_a_parameter_and_an_operator_may_have_no_input(client):
    assert only_output(client.infer("Reshape", tensors(data=TABLE, shape=np.int64([4])))).shape == (
        4,
    )
    by_parameter = client.infer("Reshape", tensors(data=TABLE), parameters={"shape": "4,1"})
    assert only_output(by_parameter).shape == (4, 1)
    assert_same(only_output(client.infer("Constant", [], parameters={"value": "[1,2]"})), [1, 2])


def test_all_outputs_come_or_those_asked_for_in_their_order(client):
    inputs = tensors(X=TABLE, Scale=np.float32([1, 1]))
    expected = {"Y": [[-1, 1], [-1, 1]], "Mean": [[3], [4]], "InvStdDev": [[0.5], [0.25]]}
    for names in ([], ["Mean"], ["InvStdDev", "Y"]):
        asked = list(map(triton.InferRequestedOutput, names))
        result = client.infer("LayerNormalization", inputs, "", asked, parameters={"epsilon": 0})
        assert [(name, y.tolist()) for name, y in outputs_of(result).items()] == [
            (name, expected[name]) for name in names or expected
        ]


@pytest.mark.parametrize(
    ("model", "parameters", "expected"),
    [
        ("ReduceSum", {"axes": 1, "keepdims": False}, np.float32([6, 8])),
        ("ReduceSum", {"axes": "[-2]", "keepdims": "0"}, np.float32([1, 13])),
        ("ReduceSum", {"axes": "0, 1", "keepdims": True}, np.float32([[14]])),
        ("ReduceSum", {"axes": "[]", "noop_with_empty_axes": 1}, TABLE),
        ("Cast", {"to": "int8"}, TABLE.astype(np.int8)),
        ("Cast", {"to": "FP16"}, TABLE.astype(np.float16)),
        ("Cast", {"to": 7}, TABLE.astype(np.int64)),
        ("Neg", {"out_dtype": "INT16", "engine": "jit"}, -TABLE.astype(np.int16)),
    ],
)
def test_attributes_are_parameters(client, model, parameters, expected):
    assert_same(only_output(client.infer(model, tensors(x=TABLE), parameters=parameters)), expected)


@pytest.mark.parametrize("epsilon", [12.0, 12, "1.2e1"])
def test_a_real_attribute_may_be_a_number_or_text(client, epsilon):
    inputs = tensors(X=TABLE[0], Scale=np.float32([1, 1]))
    result = client.infer("LayerNormalization", inputs, parameters={"epsilon": epsilon})
    assert result.as_numpy("Y").tolist() == [-0.5, 0.5]


def test_the_response_echoes_the_request_and_says_where_it_ran(client):
    client.infer("Neg", tensors(X=TABLE), parameters={"soc": "Ascend310"})
    tritons_own = {"priority": 3, "sequence_id": 7, "sequence_start": True, "timeout": 10**9}
    response = client.infer(
        "Neg:float16",
        tensors(X=TABLE),
        request_id="mine é",
        parameters={"soc": "Ascend310"},
        **tritons_own,
    ).get_response()
    assert (response.model_name, response.model_version) == ("Neg:float16", "1")
    assert response.id == "mine é"
    assert response.parameters["device"].string_param == "Ascend310:0"
    assert response.parameters["cache"].string_param == "plan"


@pytest.mark.parametrize(
    ("model", "arrays", "parameters", "failure"),
    [
        ("Sofmax", {"x": TABLE}, {}, ("NOT_FOUND", 'did you mean "Softmax"')),
        ("Neg", {"X": TABLE}, {"soc": "Ascend1"}, ("NOT_FOUND", "Ascend1")),
        ("Neg", {"X": TABLE}, {"axis": 1}, ("INVALID_ARGUMENT", "axis")),
        ("Softmax", {"input": TABLE}, {"axis": "last"}, ("INVALID_ARGUMENT", "axis")),
        ("ReduceSum", {"data": TABLE}, {"axes": "[1"}, ("INVALID_ARGUMENT", "axes")),
        ("ReduceSum", {"data": TABLE}, {"axes": "0,,1"}, ("INVALID_ARGUMENT", "axes")),
        ("Cast", {"input": TABLE}, {}, ("INVALID_ARGUMENT", "to")),
        ("Neg", {"X": np.array([b"text"], object)}, {}, ("INVALID_ARGUMENT", '"X".*BYTES')),
        ("Add", {"B": TABLE}, {}, ("INVALID_ARGUMENT", r"\(A\) is missing")),
        ("Add", {"A": TABLE, "b": TABLE}, {}, ("INVALID_ARGUMENT", '"b"; its inputs are A, B')),
        ("Add", {"A": TABLE, "B": ramp(12)}, {}, ("INVALID_ARGUMENT", "cannot broadcast")),
    ],
)
def test_a_bad_request_gets_its_code_and_cause(client, model, arrays, parameters, failure):
    with fails(*failure):
        client.infer(model, tensors(**arrays), parameters=parameters)


def test_unknown_outputs_and_tritons_other_extensions_are_refused(client):
    with fails("INVALID_ARGUMENT", '"Z"; its outputs are Y'):
        client.infer("Neg", tensors(X=TABLE), outputs=[triton.InferRequestedOutput("Z")])
    with fails("UNIMPLEMENTED", "classification"):
        client.infer("Neg", tensors(X=TABLE), outputs=[triton.InferRequestedOutput("Y", 2)])
    with fails("UNIMPLEMENTED", "shared_memory"):
        client.infer("Neg", [tensors(X=TABLE)[0].set_shared_memory("region", 16)])
    with fails("UNIMPLEMENTED"):
        client.get_trace_settings()


def test_asynchronous_requests_get_their_own_results(client):
    answers, inputs = Answers(), {str(n): sample("int32", 1 + 997 * n, n) for n in range(40)}
    for name, x in inputs.items():
        client.async_infer("Neg", tensors(X=x), answers, request_id=name)
    results = answers.by_id(len(inputs))
    for name, x in inputs.items():
        assert_same(results[name], -x)


def test_a_stream_answers_every_request_even_after_its_sending_side_has_closed(client):
    answers = Answers()
    inputs = {str(n): sample("int32", 2_000_000 if n % 50 == 0 else n, n) for n in range(200)}
    client.start_stream(answers)
    for name, x in inputs.items():
        client.async_stream_infer("Neg", tensors(X=x), request_id=name)
    client.stop_stream()
    results = answers.by_id(len(inputs))
    for name, x in inputs.items():
        assert_same(results[name], -x)
    assert answers.empty()


def test_an_error_on_a_stream_is_a_message_and_the_stream_goes_on(client):
    answers = Answers()
    client.start_stream(answers)
    client.async_stream_infer("Sofmax", tensors(X=TABLE))
    assert 'did you mean "Softmax"' in answers.next().message()
    client.async_stream_infer("Neg", tensors(X=TABLE), enable_empty_final_response=True)
    result = answers.next()
    assert_same(result.as_numpy("Y"), -TABLE)
    assert result.get_response().parameters["triton_final_response"].bool_param


def test_a_stream_may_ask_to_end_with_its_first_error(client):
    answers = Answers()
    client.start_stream(answers, headers={"triton_grpc_error": "true"})
    client.async_stream_infer("Sofmax", tensors(X=TABLE))
    assert answers.next().status() == "StatusCode.NOT_FOUND"


def test_the_asyncio_client_infers_and_streams(server):
    async def requests():
        for model in ("Neg", "Sofmax"):
            yield {"model_name": model, "inputs": tensors(X=TABLE)}

    async def main():
        async with triton_aio.InferenceServerClient(server.address) as client:
            unary = await client.infer("Neg", tensors(X=TABLE))
            return unary, [answer async for answer in client.stream_infer(requests())]

    unary, answers = asyncio.run(main())
    (streamed, _), (_, error) = answers
    assert "Sofmax" in error.message()
    for result in (unary, streamed):
        assert_same(result.as_numpy("Y"), -TABLE)


def test_statistics_and_metrics_count_the_requests(start_server, open_client):
    server = start_server()
    client = open_client(server)
    for model in ("Neg", "Neg", "Neg:float16"):
        client.infer(model, tensors(X=TABLE))
    with fails("INVALID_ARGUMENT"):
        client.infer("Neg", [])

    (neg,) = client.get_inference_statistics("Neg").model_stats
    times = neg.inference_stats
    assert (neg.name, neg.version, neg.inference_count, neg.execution_count) == ("Neg", "1", 3, 3)
    assert (times.success.count, times.queue.count, times.fail.count) == (3, 3, 1)
    assert times.success.ns > times.compute_infer.ns > 0
    assert [m for m in client.get_inference_statistics().model_stats if m.inference_count] == [neg]
    assert server.metrics().total("opkiln_requests_total", op="Neg", code="OK") == 3


def test_requests_are_admitted_and_timed_out_like_any_other(start_server, open_client, open_wire):
    server = start_server("--device-memory", "8MiB")
    client = open_client(server)
    with fails("RESOURCE_EXHAUSTED"):
        client.infer("Neg", tensors(X=ramp(9 * MIB)))
    holder = open_wire(server).stream()
    holder.open(1, "Neg", ramp(4 * MIB))
    holder.sync()
    for limit in ({"timeout": 20_000}, {"client_timeout": 0.05}):
        with fails("DEADLINE_EXCEEDED"):
            client.infer("Neg", tensors(X=TABLE), **limit)

    client.start_stream(Answers())
    wait_until(lambda: server.metrics().total("opkiln_device_queue_depth") == 0)
    client.async_stream_infer("Neg", tensors(X=TABLE))
    wait_until(lambda: server.metrics().total("opkiln_device_queue_depth") == 1)
    client.stop_stream(cancel_requests=True)
    wait_until(lambda: server.metrics().total("opkiln_device_queue_depth") == 0)


def test_a_draining_server_is_live_but_not_ready_and_ends_idle_streams(
    start_server, open_client, open_wire
):
    server, answers = start_server(), Answers()
    client, holder = open_client(server), open_wire(server).stream()
    client.start_stream(answers)
    client.async_stream_infer("Neg", tensors(X=TABLE))
    answers.next()
    holder.open(1, "Neg", TABLE)
    holder.sync()

    server.process.terminate()

    assert answers.next().status() == "StatusCode.UNAVAILABLE"
    assert client.is_server_live()
    assert not client.is_server_ready()
    assert not client.is_model_ready("Neg")
    with fails("UNAVAILABLE"):
        client.infer("Neg", tensors(X=TABLE))
    holder.send_contents(1, TABLE)
    server.wait_for_clean_exit()


def test_the_client_uses_mutual_tls_and_a_token(start_server, open_client, tmp_path):
    authority = Authority(tmp_path)
    identity = authority.issue("both")
    (tmp_path / "tokens").write_text("s3cret")
    flags = "--tls-client-ca", authority.cert, "--token-file", tmp_path / "tokens"
    client = open_client(
        start_server(*identity.server_flags, *flags),
        ssl=True,
        root_certificates=authority.cert,
        private_key=identity.key,
        certificate_chain=identity.cert,
    )
    assert client.is_server_ready()
    with fails("UNAUTHENTICATED", "needs a token"):
        client.infer("Neg", tensors(X=TABLE))

    token, answers = {"authorization": "Bearer s3cret"}, Answers()
    assert_same(only_output(client.infer("Neg", tensors(X=TABLE), headers=token)), -TABLE)
    client.start_stream(answers, headers=token)
    client.async_stream_infer("Neg", tensors(X=TABLE))
    assert_same(only_output(answers.next()), -TABLE)
