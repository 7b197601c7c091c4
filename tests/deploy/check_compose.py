"""compose.yaml runs as it stands. Run by `./dev test-compose`, on a network of its own."""

import json
import os
import re
import signal
import socket
from pathlib import Path
from urllib.parse import urlencode

import pytest

import opkiln
from tests.deploy.support.podman import Podman
from tests.e2e.support.model_folder import X, publish, version_model, version_that_gave
from tests.e2e.support.rest import calling, curl, inference
from tests.e2e.support.server import Metrics, wait_until

GIB = 1 << 30
# Debian has no Grafana to stand in for its image.
SERVICES = "opkiln", "haproxy", "prometheus"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    folder.chmod(0o755)
    publish(folder, "m/1/model.onnx", version_model(1))
    return folder


@pytest.fixture(scope="module")
def engine(tmp_path_factory, models):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run ./dev test-compose"
    variables = {"MODELS": str(models), "REPLICA_MEMORY": "2g", "LOAD_DURATION": "10s"}
    with Podman(tmp_path_factory.mktemp("engine"), **variables) as started:
        scale(started, 2)
        yield started


def in_service():
    metrics = Metrics(curl("http://127.0.0.1:8404/metrics").body.decode())
    backends = "by_route", "least_busy", "rest"
    return {metrics.total("haproxy_backend_active_servers", proxy=name) for name in backends}


def scale(engine, count):
    # With podman, Compose takes every container for out of date.
    flags = "--wait", "--no-build", "--pull=never", "--no-recreate"
    engine.compose("up", *flags, f"--scale=opkiln={count}", *SERVICES)
    wait_until(lambda: in_service() == {count})


def infer():
    return curl("http://127.0.0.1:8000/v2/models/m/infer", body=inference(x=X))


def prometheus(query):
    reply = curl(f"http://127.0.0.1:9090/api/v1/query?{urlencode({'query': query})}")
    return [float(each["value"][1]) for each in json.loads(reply.body)["data"]["result"]]


def test_each_container_is_confined_as_the_file_says(engine):
    for service in SERVICES:
        for container in engine.containers(service):
            status = Path(f"/proc/{container['State']['Pid']}/status").read_text()
            assert re.search(r"^CapBnd:\s+0+$", status, re.MULTILINE)
            assert re.search(r"^NoNewPrivs:\s+1$", status, re.MULTILINE)
            assert not re.search(r"^Uid:\s+0\s", status, re.MULTILINE)
    replica = engine.containers("opkiln")[0]["Id"]
    for folder, is_writable in ("/", False), ("/models", False), ("/var/cache/opkiln", True):
        mounts = engine.podman("exec", replica, "findmnt", "-no", "OPTIONS", folder)
        assert mounts.startswith("rw" if is_writable else "ro")
    with opkiln.connect("127.0.0.1:50051") as kiln:
        assert GIB < max(device.capacity_bytes for device in kiln.status().devices) < 2 * GIB


def test_the_health_checks_pass_and_prometheus_finds_each_container_by_its_name(engine):
    for container in engine.containers("opkiln") + engine.containers("haproxy"):
        assert container["State"]["Health"]["Status"] == "healthy"
    wait_until(lambda: prometheus("sum by (job) (up)") in ([1, 2], [2, 1]))


def test_a_version_that_is_copied_in_is_served_on_both_ports(engine, models):
    assert version_that_gave(*infer().outputs) == 1
    with opkiln.connect("127.0.0.1:50051") as kiln:
        model = kiln.model("m")
        with calling(lambda: version_that_gave(*infer().outputs), lambda: model.run([X])):
            publish(models, "m/2/model.onnx", version_model(2))
            replicas = len(engine.containers("opkiln"))
            wait_until(lambda: prometheus("opkiln_model_default_version") == [2] * replicas)
        assert version_that_gave(*model.run([X])) == version_that_gave(*infer().outputs) == 2
    curl("http://127.0.0.1:8000/v2/models/m", "-HHost: example.org").assert_error(403)


def test_it_scales_and_gets_over_a_lost_replica_with_no_failed_call(engine):
    with opkiln.connect("127.0.0.1:50051") as kiln:
        model = kiln.model("m")
        with calling(lambda: version_that_gave(*model.run([X]))):
            scale(engine, 3)
            assert len({infer().headers["opkiln-replica"][0] for _ in range(30)}) == 3
            for lost in engine.containers("opkiln")[:2]:
                os.kill(lost["State"]["Pid"], signal.SIGKILL)
                before = lost["Id"], lost["State"]["Pid"]
                # The file's policy starts it again.
                wait_until(lambda before=before: has_restarted(engine, *before))
                wait_until(lambda: in_service() == {3})
            scale(engine, 2)


def has_restarted(engine, container, pid):
    return any(
        each["Id"] == container and each["State"]["Pid"] != pid
        for each in engine.containers("opkiln")
    )


def test_the_load_profile_is_served(engine):
    flags = "--no-build", "--no-deps", "--pull=never", "--exit-code-from=load"
    report = engine.compose("--profile=load", "up", *flags, "load")
    assert re.search(r"max_errors +pass +0 of [1-9]", report)
