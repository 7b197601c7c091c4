"""The compose file and the Kubernetes manifests, as far as they can be checked without running."""

import json
import os
import re
import subprocess

import kubernetes_validate
import pytest
import yaml

from tests.deploy.support.daemon import DEPLOY, ROOT, program
from tests.deploy.support.fleet import COMPOSE, REPLICA_VARIABLES, host_of

KUSTOMIZATION = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())
OBJECTS = {
    (item["kind"], item["metadata"]["name"]): item
    for name in KUSTOMIZATION["resources"]
    if name.endswith(".yaml")
    for item in yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())
}
DOCKERFILE = (ROOT / "Dockerfile").read_text()
# The oldest has gRPC probes as a stable feature.
KUBERNETES_VERSIONS = ["1.27", "1.37"]


def spec(kind, name):
    return OBJECTS[kind, name]["spec"]


def container(deployment):
    (only,) = spec("Deployment", deployment)["template"]["spec"]["containers"]
    return only


def variable(deployment, name):
    (value,) = (entry["value"] for entry in container(deployment)["env"] if entry["name"] == name)
    return value


def test_compose_publishes_on_loopback_only():
    ports = [port for service in COMPOSE["services"].values() for port in service.get("ports", [])]
    assert len(ports) == 5
    assert all(port.startswith("127.0.0.1:") for port in ports)


def test_compose_bounds_every_log():
    for service in COMPOSE["services"].values():
        assert {"max-size", "max-file"} <= set(service["logging"]["options"])


def test_composes_check_of_the_proxy_passes_only_while_it_has_a_replica(fleet, proxy):
    _, *command = COMPOSE["services"]["haproxy"]["healthcheck"]["test"]
    command = [word.replace("$$", "$") for word in command]
    environment = {**os.environ, "PROXY_ADDRESS": host_of(proxy)}
    assert subprocess.call(command, env=environment) == 0
    for replica in list(fleet.replicas):
        fleet.kill(replica)
    proxy.wait_for([])
    assert subprocess.call(command, env=environment) == 1


def test_what_compose_mounts_and_runs_is_in_the_checkout():
    services = COMPOSE["services"].values()
    for volume in (volume for service in services for volume in service.get("volumes", [])):
        source = re.sub(r"\$\{\w+:-(.*?)\}", r"\1", volume).partition(":")[0]
        assert source in COMPOSE["volumes"] or (DEPLOY / source).is_dir()
    (scenario,) = re.findall(
        r"/usr/share/opkiln/(\S+)", " ".join(COMPOSE["services"]["load"]["command"])
    )
    assert (ROOT / scenario).is_file()


def test_every_panel_reads_the_provisioned_data_source():
    provisioning = DEPLOY / "grafana/provisioning/datasources/prometheus.yaml"
    (source,) = yaml.safe_load(provisioning.read_text())["datasources"]
    panels = json.loads((DEPLOY / "grafana/dashboards/opkiln.json").read_text())["panels"]
    assert {panel["datasource"]["uid"] for panel in panels if "targets" in panel} == {source["uid"]}
    prometheus = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    assert source["jsonData"]["timeInterval"] == prometheus["global"]["scrape_interval"]


@pytest.mark.parametrize("version", KUBERNETES_VERSIONS)
@pytest.mark.parametrize("key", OBJECTS, ids="/".join)
def test_each_object_fits_the_schema_of_kubernetes(key, version):
    assert kubernetes_validate.validate(OBJECTS[key], version, strict=True) == version


@pytest.mark.parametrize(
    ("deployment", "service"), [("opkiln", "opkiln-replicas"), ("opkiln-proxy", "opkiln")]
)
def test_services_and_budgets_select_their_pods(deployment, service):
    labels = spec("Deployment", deployment)["template"]["metadata"]["labels"]
    assert spec("Service", service)["selector"] == labels
    assert spec("PodDisruptionBudget", deployment)["selector"]["matchLabels"] == labels
    ports = {port["name"] for port in container(deployment)["ports"]}
    assert {port["targetPort"] for port in spec("Service", service)["ports"]} <= ports


def test_the_proxy_looks_up_a_headless_service_and_has_a_slot_for_every_pod():
    service = variable("opkiln-proxy", "REPLICAS_NAME").partition(".")[0]
    assert spec("Service", service)["clusterIP"] == "None"
    slots = re.search(r"REPLICAS_MAX (\d+)", (DEPLOY / "haproxy/haproxy.cfg").read_text())[1]
    assert spec("HorizontalPodAutoscaler", "opkiln")["maxReplicas"] < int(slots)


def test_a_pod_demands_the_tokens_of_a_secret_that_the_repository_lacks():
    assert REPLICA_VARIABLES["OPKILN_ALLOW_ANONYMOUS"] == "true"
    assert "OPKILN_ALLOW_ANONYMOUS" not in str(container("opkiln")) + DOCKERFILE.partition("ENV")[2]
    (secret,) = KUSTOMIZATION["secretGenerator"]
    volumes = spec("Deployment", "opkiln")["template"]["spec"]["volumes"]
    (volume,) = (v["name"] for v in volumes if v.get("secret") == {"secretName": secret["name"]})
    (mount,) = (each for each in container("opkiln")["volumeMounts"] if each["name"] == volume)
    (file,) = secret["files"]
    assert variable("opkiln", "OPKILN_TOKEN_FILE") == f"{mount['mountPath']}/{file}"
    assert f"/{file}" in (DEPLOY / "kubernetes/.gitignore").read_text().split()


@pytest.mark.parametrize("deployment", ["opkiln", "opkiln-proxy"])
def test_a_policy_says_who_may_reach_each_port_of_a_pod(deployment):
    policy, pod = spec("NetworkPolicy", deployment), spec("Deployment", deployment)["template"]
    assert policy["podSelector"]["matchLabels"] == pod["metadata"]["labels"]
    assert all(rule["from"] for rule in policy["ingress"])
    allowed = {port["port"] for rule in policy["ingress"] for port in rule["ports"]}
    assert allowed == {port["containerPort"] for port in container(deployment)["ports"]}


def test_only_the_proxies_may_call_the_replicas():
    rules = spec("NetworkPolicy", "opkiln")["ingress"]
    (callers,) = (rule["from"] for rule in rules if {"port": 50051} in rule["ports"])
    assert callers == [{"podSelector": spec("Deployment", "opkiln-proxy")["selector"]}]


def test_every_replica_watches_one_folder_that_it_cannot_write():
    folder = variable("opkiln", "OPKILN_GRAPH_DIR")
    (mount,) = (each for each in container("opkiln")["volumeMounts"] if each["mountPath"] == folder)
    volumes = spec("Deployment", "opkiln")["template"]["spec"]["volumes"]
    (claim,) = (v["persistentVolumeClaim"] for v in volumes if v["name"] == mount["name"])
    assert mount["readOnly"]
    assert spec("PersistentVolumeClaim", claim["claimName"])["accessModes"] == ["ReadWriteMany"]
    mounts = COMPOSE["services"]["opkiln"]["volumes"]
    assert any(each.endswith(f":{REPLICA_VARIABLES['OPKILN_GRAPH_DIR']}:ro") for each in mounts)


def test_a_pod_has_time_to_drain():
    sleep = int(container("opkiln")["lifecycle"]["preStop"]["exec"]["command"][1])
    drain = int(variable("opkiln", "OPKILN_DRAIN_TIMEOUT").removesuffix("s"))
    pod = spec("Deployment", "opkiln")["template"]["spec"]
    assert sleep + drain < pod["terminationGracePeriodSeconds"]


def test_the_autoscaler_reads_a_gauge_that_the_server_has(server):
    metric = spec("HorizontalPodAutoscaler", "opkiln")["metrics"][0]["pods"]["metric"]["name"]
    assert server.metrics().kinds[metric] == "gauge"


def test_each_variable_of_the_image_and_the_pod_is_a_flag_of_the_server(binary):
    usage = subprocess.check_output([binary, "serve", "--help"], text=True)
    names = re.findall(r"OPKILN_(\w+)=", DOCKERFILE.partition("\nENV ")[2])
    names += [entry["name"].removeprefix("OPKILN_") for entry in container("opkiln")["env"]]
    assert len(names) > 1
    for name in names:
        assert f"--{name.lower().replace('_', '-')} " in usage


def test_haproxy_accepts_the_settings_of_its_pod_without_a_warning():
    folder = DEPLOY / "haproxy"
    mounted = yaml.safe_load((folder / "kustomization.yaml").read_text())["configMapGenerator"][0]
    assert {*mounted["files"], "kustomization.yaml"} == {path.name for path in folder.iterdir()}
    environment = {
        "PROXY_FOLDER": folder,
        "PROXY_NAMESERVER": "127.0.0.1:53",
        "REPLICAS_NAME": variable("opkiln-proxy", "REPLICAS_NAME").replace("$(NAMESPACE)", "ml"),
    }
    command = [program("haproxy"), "-c", "-dW", "-f", folder / "haproxy.cfg"]
    subprocess.run(command, env=environment, check=True)


@pytest.mark.parametrize("file", ["compose.yaml", "haproxy/haproxy.cfg"])
def test_a_files_opening_comment_describes_every_variable_that_it_reads(file):
    text = (DEPLOY / file).read_text()
    # Compose leaves $${NAME} to the container, and haproxy.cfg sets PIPELINE_BYTES for itself.
    names = set(re.findall(r"(?<!\$)\$\{(\w+)", text)) - {"PIPELINE_BYTES"}
    assert names
    assert set(re.findall(r"^#   ([A-Z_]+)  +\S", text, re.MULTILINE)) == names


def test_every_alert_says_what_is_wrong():
    (group,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    assert group["rules"]
    assert all(rule["annotations"]["summary"] for rule in group["rules"])
