"""Replicas that share one folder, behind the real proxy."""

import shutil
from collections import Counter

import pytest
import tritonclient.grpc as triton

import opkiln
from opkiln._names import Names
from tests.deploy.support.fleet import name_of
from tests.e2e.support.model_folder import X, publish, version_model, version_that_gave
from tests.e2e.support.rest import calling, curl, inference
from tests.e2e.support.server import wait_until


def infer(proxy, *flags):
    return curl(f"http://{proxy.http_address}/v2/models/m/infer", *flags, body=inference(x=X))


def wait_for_default(fleet, version):
    def has_it(replica):
        return replica.metrics().total("opkiln_model_default_version", model="m") == version

    wait_until(lambda: all(map(has_it, fleet.replicas)))


def test_no_answer_is_wrong_while_versions_change_and_a_replica_dies(fleet, proxy, cleanup):
    publish(fleet.models, "m/1/model.onnx", version_model(1))
    wait_for_default(fleet, 1)
    models = [cleanup(opkiln.connect(proxy.address)).model("m") for _ in range(2)]
    answers, cut_off = Counter(), []

    def over_grpc(index):
        # Shapes decide routes, so these reach both replicas.
        for x in X[:1], X, X.repeat(2, 0), X.repeat(3, 0):
            answers[index, version_that_gave(models[index].run([x])[0], x)] += 1

    def over_http():
        if (reply := infer(proxy)).status != 200:
            cut_off.append(reply)
            return
        number = version_that_gave(*reply.outputs)
        assert reply.json["model_version"] == str(number)
        answers["http", number] += 1

    def expect(version):
        wait_for_default(fleet, version)
        before = answers.copy()
        wait_until(lambda: all((answers - before)[who, version] > 8 for who in (0, 1, "http")))

    with calling(lambda: over_grpc(0), lambda: over_grpc(1), over_http):
        expect(1)
        publish(fleet.models, "m/2/model.onnx", version_model(2))
        expect(2)
        whole = version_model(3).SerializeToString()
        publish(fleet.models, "m/3/model.onnx", whole[: len(whole) // 2])
        wait_until(lambda: fleet.total("opkiln_model_load_failure", version="3") == 2)
        expect(2)
        publish(fleet.models, "m/3/model.onnx", whole)
        expect(3)
        shutil.rmtree(fleet.models / "m/3")
        expect(2)
        assert not cut_off
        assert all(each.metrics().total("opkiln_model_requests_total") for each in fleet.replicas)
        publish(fleet.models, "m/4/model.onnx", version_model(4))
        fleet.kill(fleet.replicas[0])
        expect(4)
        proxy.wait_for([*fleet.replicas, fleet.add_replica()])
        expect(4)
    # curl does not try again, so the call that the replica had is lost.
    assert len(cut_off) <= 1
    for reply in cut_off:
        reply.assert_error(502, "went away")


def test_a_model_is_found_on_the_replica_that_has_loaded_it_first(fleet, cleanup, tmp_path):
    publish(tmp_path, "m.onnx", version_model(1))
    fleet.add_replica("--graph-dir", tmp_path)
    model = cleanup(opkiln.connect(fleet.add_proxy().address)).model("m")
    for rows in range(1, 12):
        assert version_that_gave(model.run([x := X.repeat(rows, 0)])[0], x) == 1


def test_a_call_that_just_misses_a_new_model_is_sent_again(fleet, proxy, cleanup, monkeypatch):
    look_up = Names._look_up

    async def publish_and_look_up(*arguments):
        publish(fleet.models, "m/1/model.onnx", version_model(1))
        wait_for_default(fleet, 1)
        return await look_up(*arguments)

    monkeypatch.setattr(Names, "_look_up", publish_and_look_up)
    assert version_that_gave(cleanup(opkiln.connect(proxy.address)).run("m", X)) == 1


def test_a_named_model_comes_back_after_its_replica_has_died(fleet, proxy, cleanup):
    kiln = cleanup(opkiln.connect(proxy.address))
    model = kiln.load_onnx(version_model(5), "own")
    (holder,) = (r for r in fleet.replicas if r.metrics().series("opkiln_model_state"))
    fleet.kill(holder)
    proxy.wait_for(fleet.replicas)
    assert version_that_gave(model.run([X])[0]) == 5
    cleanup(opkiln.connect(proxy.address)).delete_graph("own")
    with pytest.raises(opkiln.Error, match="NOT_FOUND"):
        model.run([X])


def test_a_request_may_name_its_replica_even_to_a_new_proxy(fleet, proxy):
    publish(fleet.models, "m.onnx", version_model(1))
    wait_for_default(fleet, 1)
    for name in [name_of(replica) for replica in fleet.replicas] * 3:
        assert infer(proxy, f"-Hopkiln-replica: {name}").headers["opkiln-replica"] == [name]


def test_the_proxy_keeps_web_pages_out_and_has_its_own_errors_in_json(fleet):
    proxy = fleet.add_proxy(PROXY_HTTP_HOSTS="localhost|models")
    url = f"http://{proxy.http_address}/v2"
    assert curl(url, "-HHost: localhost:8000").status == 200
    curl(url, "-HHost: localhost.example.org").assert_error(403, "PROXY_HTTP_HOSTS")
    curl(url, "-HHost: models", "-HOrigin: https://example.org").assert_error(403, "web page")
    for replica in list(fleet.replicas):
        fleet.kill(replica)
    proxy.wait_for([])
    curl(url, "-HHost: models").assert_error(503, "no replica")


def test_a_traceparent_passes_the_proxy(fleet, proxy):
    trace = f"00-{32 * 'a'}-{16 * 'b'}-01"
    with triton.InferenceServerClient(proxy.address) as client:
        client.infer("Neg", [triton.InferInput("X", [0], "FP32")], headers={"traceparent": trace})
    wait_until(lambda: any(trace in replica.log() for replica in fleet.replicas))
