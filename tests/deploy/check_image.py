"""The image runs as an engine would run it. Run by `./dev test-image`, on a network of its own."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from subprocess import check_output

import numpy as np
import pytest

import opkiln
from tests.deploy.support.daemon import ROOT
from tests.deploy.support.example import run_first_example
from tests.deploy.support.fleet import COMPOSE
from tests.e2e.support.server import PATIENCE_SECONDS

BUILDAH = ROOT / "tools/buildah.sh"
ADDRESS = "127.0.0.1:50051"


def buildah(*arguments):
    return check_output([BUILDAH, *arguments], text=True).strip()


def innermost(pid):
    """The end of a chain of processes, of which each has started the next."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return innermost(*children) if children else pid


class Container:
    def __init__(self, image):
        self.name = buildah("from", "--pull-never", image)
        self.files = Path(buildah("mount", self.name))
        self.config = json.loads(buildah("inspect", self.name))["Docker"]["config"]

    def _command(self, words):
        return [BUILDAH, "run", self.name, "--", *words]

    def own_command(self, *flags):
        return self._command([*self.config["Entrypoint"], *self.config["Cmd"], *flags])

    def output(self, *words):
        return check_output(self._command(words), text=True, timeout=PATIENCE_SECONDS)

    def is_healthy(self):
        _, *words = self.config["Healthcheck"]["Test"]
        return subprocess.call(self._command(words), timeout=PATIENCE_SECONDS) == 0

    @contextmanager
    def serving(self):
        """Runs the image's own command, and asserts that SIGTERM ends it cleanly."""
        command = self.own_command("--allow-anonymous")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                ready = process.stdout.readline()
                assert ready == "opkiln ready grpc=0.0.0.0:50051 metrics=0.0.0.0:9464\n"
                yield
            finally:
                # buildah would turn the signal into SIGKILL.
                os.kill(innermost(process.pid), signal.SIGTERM)
        assert process.returncode == 0


@pytest.fixture
def container(request):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run ./dev test-image"
    made = Container(getattr(request, "param", "opkiln"))
    yield made
    buildah("rm", made.name)


def test_it_is_not_root_and_holds_no_toolchain(container):
    assert container.output("id", "-u") == "10001\n"
    packages = container.output("dpkg-query", "--show", "--showformat=${Package} ").split()
    assert "opkiln" in packages
    assert not [name for name in packages if name.endswith("-dev") or "llvm" in name]
    assert not list(container.files.glob("usr/lib/**/libopkiln_*.a"))


def test_it_has_a_current_grpc_and_not_debians(container):
    libraries = container.output("ldd", "/usr/bin/opkiln")
    assert "not found" not in libraries
    assert re.search(r"libgrpc\+\+\.so\.1\.83 => \S*/libexec/opkiln/", libraries)
    assert "libgrpc" not in container.output("dpkg-query", "--show")
    assert list(container.files.glob("usr/libexec/opkiln/licenses/libgrpc-*/LICENSE"))


def test_it_serves_nobody_until_it_is_told_whom(container):
    refused = subprocess.run(
        container.own_command(),
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        check=False,
    )
    assert refused.returncode != 0
    assert "--allow-anonymous" in refused.stderr


def test_the_health_check_passes_only_while_it_serves(container):
    assert not container.is_healthy()
    with container.serving():
        assert container.is_healthy()


def test_it_runs_the_readme(container, tmp_path):
    with container.serving():
        run_first_example(sys.executable, ADDRESS, tmp_path)


def test_it_writes_only_its_kernels_and_finds_them_after_a_restart(container, tmp_path):
    (tmp_path / "start").touch()
    found = []
    for _ in range(2):
        with container.serving(), opkiln.connect(ADDRESS) as kiln:
            found.append(kiln.call("Neg", np.float32([1])).stats.cache)
    assert found == ["miss", "disk"]
    # So the root file system can be read-only.
    search = ["find", container.files, "-uid", "10001", "-cnewer", tmp_path / "start"]
    written = check_output(search, text=True).splitlines()
    assert written
    assert all(Path(path).is_relative_to(container.files / "var/cache/opkiln") for path in written)


def test_it_runs_the_load_of_the_compose_file(container):
    replaced = {"--target": ADDRESS, "--duration": "2s"}
    command = [w for w in COMPOSE["services"]["load"]["command"] if w.split("=")[0] not in replaced]
    command += [f"{flag}={value}" for flag, value in replaced.items()]
    with container.serving():
        report = json.loads(container.output(*container.config["Entrypoint"], *command, "--json"))
    assert report["requests"] > 0
    assert report["errors"] == 0


@pytest.mark.parametrize("container", ["opkiln-ascendc"], indirect=True)
def test_the_stage_with_a_compiler_builds_and_runs_a_kernel(container):
    example = "/usr/share/opkiln/examples/ascendc/row_sum"
    sources = [f"{example}/row_sum.cpp", "--spec", f"{example}/OP.json"]
    container.output("opkiln", "plugin", "build", *sources, "-o", "plugins")
    assert container.output("opkiln", "run", "RowSum", "[1,2]", "--plugin-dir=plugins") == "3\n"
