"""Compose and kubectl themselves read deploy/. Run by `./dev test-manifests`.

Neither command talks to an engine or a cluster.
"""

import json
import os
import re
import secrets
import shutil
from subprocess import check_output

import kubernetes_validate
import pytest
import yaml

from tests.deploy.support.daemon import DEPLOY
from tests.deploy.test_manifests import KUBERNETES_VERSIONS, OBJECTS


def compose_services(*flags, file="compose.yaml", **variables):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    command = [*compose, "-f", DEPLOY / file, *flags, "config", "--format", "json"]
    return json.loads(check_output(command, env={**os.environ, **variables}))["services"]


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    """What `kubectl apply -k` would send, by kind and name."""
    folder = shutil.copytree(DEPLOY, tmp_path_factory.mktemp("copy") / "deploy") / "kubernetes"
    (folder / "tokens").write_text(secrets.token_hex(32))
    objects = yaml.safe_load_all(check_output(["kubectl", "kustomize", folder]))
    return {(item["kind"], item["metadata"]["name"]): item for item in objects}


def test_compose_starts_the_load_only_with_its_profile():
    always = {"opkiln", "haproxy", "prometheus", "grafana"}
    assert compose_services().keys() == always
    assert compose_services("--profile", "load").keys() == always | {"load"}


def test_compose_gives_a_client_beside_its_server_only_the_sockets_volume():
    client = compose_services(file="compose.beside.yaml")["client"]
    assert [volume["source"] for volume in client["volumes"]] == ["socket"]
    assert client["network_mode"] == "none"


def test_compose_takes_the_documented_variables():
    names = re.findall(r"(?m)^# +(\w+_PORT) ", (DEPLOY / "compose.yaml").read_text())
    ports = {name: str(port) for port, name in enumerate(names, 1)}
    services = compose_services(
        "--profile", "load", REPLICA_MEMORY="1g", LOAD_DURATION="7s", **ports
    )
    published = {
        (port["host_ip"], port["published"])
        for service in services.values()
        for port in service.get("ports", [])
    }
    assert published == {("127.0.0.1", port) for port in ports.values()}
    assert int(services["opkiln"]["deploy"]["resources"]["limits"]["memory"]) == 1 << 30
    assert "--duration=7s" in services["load"]["command"]


@pytest.mark.parametrize("version", KUBERNETES_VERSIONS)
def test_what_kustomize_renders_fits_the_schema_of_kubernetes(rendered, version):
    assert rendered.keys() > OBJECTS.keys()
    for item in rendered.values():
        assert kubernetes_validate.validate(item, version, strict=True) == version


def test_the_replicas_mount_the_secret_that_kustomize_makes(rendered):
    volumes = rendered["Deployment", "opkiln"]["spec"]["template"]["spec"]["volumes"]
    (name,) = (volume["secret"]["secretName"] for volume in volumes if "secret" in volume)
    assert rendered["Secret", name]["data"].keys() == {"tokens"}


def test_the_proxy_mounts_the_files_that_the_tests_run(rendered):
    (volume,) = rendered["Deployment", "opkiln-proxy"]["spec"]["template"]["spec"]["volumes"]
    files = rendered["ConfigMap", volume["configMap"]["name"]]["data"]
    assert "haproxy.cfg" in files
    assert files == {name: (DEPLOY / "haproxy" / name).read_text() for name in files}
