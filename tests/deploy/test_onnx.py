"""ONNX models and sequences behind the proxy."""

import numpy as np
import onnx

from tests.cli.command import Command
from tests.deploy.support.fleet import needs_haproxy_3_2
from tests.deploy.test_graphs import holders, settled_on
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.onnx_models import normal, parse

W = normal(3_000_000)


def scaling(weight):
    return parse("g (float x) => (y) { y = Mul(x, w) }", w=weight)


def test_a_model_goes_to_its_clients_replica_and_takes_its_name_along(
    binary, tmp_path, fleet, proxy, connect
):
    for factor, replica in enumerate(fleet.replicas, 2):
        settled_on(replica, proxy, connect).load_onnx(scaling(factor * W), "prod")
        assert holders(fleet, connect, "prod") == [replica]
        assert_same(connect(proxy).model("prod").run([1])[0], factor * W)
    onnx.save(scaling(-W), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    Command(binary, tmp_path, "--target", proxy.address).output("graph", "put", "prod", "m.onnx")
    assert len(holders(fleet, connect, "prod")) == 1
    assert_same(connect(proxy).model("prod").run([1])[0], -W)


def test_a_handle_inside_a_sequence_leads_the_call_to_its_replica(fleet, proxy, connect):
    kiln = connect(proxy)
    handles = [connect(replica).upload(np.int8(7)) for replica in fleet.replicas]
    for handle in handles:
        assert kiln.run("SequenceAt", [np.int8(1), handle], 1) == 7
    kiln.release(handles)
    assert [connect(replica).status().handles for replica in fleet.replicas] == [0, 0]


@needs_haproxy_3_2
def test_a_refusal_keeps_its_cause_through_the_proxy(proxy, connect):
    kiln = connect(proxy, retry_seconds=0)
    for _ in range(50):
        with fails("UNIMPLEMENTED", "ImageDecoder"):
            kiln.load_onnx(parse("g (float x) => (y) { y = ImageDecoder(w) }", w=W[:5000]))
