"""A client in a container that shares only a socket's volume with its server's."""

import json
import subprocess

import pytest
import yaml

from tests.deploy.support.daemon import DEPLOY, ROOT

SERVICES = yaml.safe_load((DEPLOY / "compose.beside.yaml").read_text())["services"]
APART = ["unshare", "--user", "--map-root-user", "--net", "--ipc"]


def test_the_client_shares_memory_with_nothing_but_the_socket_in_common(
    binary, start_server, tmp_path
):
    if subprocess.run([*APART, "--pid", "--fork", "true"], check=False).returncode != 0:
        pytest.skip("this user may make no namespaces")

    def in_folder(words):
        return [word.replace("/run/opkiln", str(tmp_path)) for word in words]

    _, *flags = in_folder(SERVICES["opkiln"]["command"])
    start_server(*flags, "--metrics", "off", wrapper=APART)
    apart = [*APART, "--pid", "--fork", binary]
    _, _, *health = in_folder(SERVICES["opkiln"]["healthcheck"]["test"])
    subprocess.run([*apart, *health], check=True)
    load = [*in_folder(SERVICES["client"]["command"]), "--duration=1ns", "--check"]
    report = subprocess.check_output([*apart, *load, "--json"])
    assert json.loads(report)["settings"]["shared_memory"]


def test_the_image_gives_the_sockets_volume_to_its_user():
    assert "-g opkiln /var/cache/opkiln /run/opkiln" in (ROOT / "Dockerfile").read_text()
