"""What a server tells about itself: health, reflection, operators and status."""

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from tests.e2e.support.asserts import fails
from tests.e2e.support.reflection import call_with_json, list_services
from tests.e2e.support.samples import SOCS
from tests.e2e.support.wire import KIB, MIB


@pytest.mark.parametrize("service", ["", "opkiln.v1.Kiln", "inference.GRPCInferenceService"])
def test_health_says_serving(wire, service):
    response = HealthStub(wire.channel).Check(HealthCheckRequest(service=service))
    assert response.status == HealthCheckResponse.SERVING


def test_health_does_not_know_other_services(wire):
    with pytest.raises(grpc.RpcError) as caught:
        HealthStub(wire.channel).Check(HealthCheckRequest(service="other"))
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND


def test_reflection_lists_the_services(wire):
    assert {"opkiln.v1.Kiln", "grpc.health.v1.Health"} <= set(list_services(wire.channel))


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_each_version_of_reflection_describes_every_service(wire, version):
    """The two versions have the same fields."""
    name = f"grpc.reflection.{version}.ServerReflection"
    rpc = wire.channel.stream_stream(
        f"/{name}/ServerReflectionInfo",
        ServerReflectionRequest.SerializeToString,
        ServerReflectionResponse.FromString,
    )
    (listing,) = rpc(iter([ServerReflectionRequest(list_services="*")]))
    services = [service.name for service in listing.list_services_response.service]
    assert {name, "opkiln.v1.Kiln"} <= set(services)
    answers = rpc(ServerReflectionRequest(file_containing_symbol=each) for each in services)
    for service, answer in zip(services, answers, strict=True):
        file = FileDescriptorProto.FromString(
            answer.file_descriptor_response.file_descriptor_proto[0]
        )
        assert f"{file.package}.{file.service[0].name}" == service


def test_typed_json_works_through_reflection(wire):
    request = """{"op": "Less", "soc": "Ascend910", "inputs": [
        {"dtype": "float16", "shape": [5], "values": [1, 2, 3, 4, 5]},
        {"dtype": "float16", "shape": [5], "values": [5, 4, 3, 2, 1]}]}"""
    response = call_with_json(wire.channel, "opkiln.v1.Kiln/Execute", request)
    assert response["outputs"] == [{"dtype": "bool", "shape": ["5"], "values": [1, 1, 0, 0, 0]}]
    assert response["stats"]["soc"] == "Ascend910"


def test_json_carries_attributes_and_special_values(wire):
    request = """{"op": "Softmax", "attrs": {"axis": {"i": 0}}, "inputs": [
        {"dtype": "bf16", "shape": [2, 2], "values": ["-Infinity", 1, 7, "NaN"]}]}"""
    response = call_with_json(wire.channel, "opkiln.v1.Kiln/Execute", request)
    assert response["outputs"][0]["values"] == [0, "NaN", 1, "NaN"]


def test_an_operator_is_described_by_the_names_that_onnx_uses(kiln):
    (op,) = kiln.operators("LayerNormalization")
    assert [(x.name, x.optional) for x in op.inputs] == [
        ("X", False),
        ("Scale", False),
        ("B", True),
    ]
    assert [y.name for y in op.outputs if y.optional] == ["Mean", "InvStdDev"]
    assert (op.attrs[0].name, op.attrs[0].type, op.attrs[0].default_value) == ("axis", "int", "-1")
    assert kiln.operators("ReduceSum")[0].inputs[1].decides_shape
    assert kiln.operators("Max")[0].inputs[0].variadic


def test_an_operator_says_what_may_be_left_out_repeated_or_given_as_an_attribute(kiln):
    ops = {op.name: op for op in kiln.operators()}
    assert [(a.name, a.optional, a.default_value) for a in ops["Split"].attrs] == [
        ("axis", True, "0"),
        ("num_outputs", True, ""),
    ]
    assert not ops["Concat"].attrs[0].optional
    assert ops["Pad"].attrs[0].choices == ["constant", "reflect", "edge", "wrap"]
    variadic = [op.name for op in ops.values() if op.outputs[0].variadic]
    assert variadic == ["Split", "If", "Loop", "Scan", "SequenceMap"]
    assert [(x.attribute, x.own_dtype) for x in ops["TopK"].inputs] == [("", False), ("k", True)]
    assert [(x.attribute, x.own_dtype) for x in ops["Clip"].inputs[1:]] == [
        ("min", False),
        ("max", False),
    ]


def test_json_carries_a_tensor_attribute_and_a_format(wire):
    request = """{"op": "Constant", "attrs": {"value": {"t": {"dtype": "int8", "values": [7]}}}}"""
    response = call_with_json(wire.channel, "opkiln.v1.Kiln/Execute", request)
    assert response["outputs"] == [{"dtype": "int8", "data": "Bw=="}]

    request = """{"op": "Mul", "inputs": [
        {"dtype": "int8", "shape": [1, 1, 1, 2], "format": "nhwc", "values": [1, 2]},
        {"dtype": "auto", "int_values": [3]}]}"""
    (y,) = call_with_json(wire.channel, "opkiln.v1.Kiln/Execute", request)["outputs"]
    assert (y["dtype"], y["format"], y["oriFormat"], y["values"]) == (
        "int8",
        "NHWC",
        "NHWC",
        [3, 6],
    )
    assert y["oriShape"] == y["shape"]


def test_asking_for_an_unknown_operator_suggests_a_near_one(kiln):
    with fails("NOT_FOUND", '"Softmax"'):
        kiln.operators("Sofmax")


def test_the_default_pool_has_one_device_of_each_soc(kiln):
    status = kiln.status()
    assert [device.name for device in status.devices] == [f"{soc}:0" for soc in SOCS]
    assert status.default_soc == kiln.call("Neg", 1).stats.soc == "Ascend910B"


def test_status_shows_what_the_flags_asked_for(start_server, connect):
    flags = "--devices Ascend910:2,Ascend310 --device-memory 5MiB --threads 3 --cache-size 1MiB"
    status = connect(start_server(*flags.split())).status()

    assert [(d.name, d.unified_buffer_bytes, d.capacity_bytes) for d in status.devices] == [
        ("Ascend910:0", 256 * KIB, 5 * MIB),
        ("Ascend910:1", 256 * KIB, 5 * MIB),
        ("Ascend310:0", 248 * KIB, 5 * MIB),
    ]
    assert (status.default_soc, status.threads) == ("Ascend910", 3)
    assert sum(cache.capacity_bytes for cache in status.caches) == MIB


def test_a_server_uses_the_instruction_set_that_it_is_held_to(isa_clients, kiln):
    assert [client.status().isa for client in isa_clients.values()] == [*isa_clients]
    assert kiln.status().isa == next(iter(isa_clients))
