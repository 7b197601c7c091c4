"""Builds the examples and the tests' own kernels once, and serves them."""

import pytest

import opkiln
from tests.cli.command import Command
from tests.e2e.support.once import made_once
from tests.e2e.support.server import Server
from tests.plugin.support import EXAMPLES, KERNELS, LINEAR_HOST, LINEAR_KERNEL


@pytest.fixture(scope="session")
def plugins(binary, run_folder):
    sources = [(*spec.parent.glob("*.cpp"), spec) for spec in EXAMPLES.glob("*/OP.json")]
    sources += [(source, source.with_suffix(".json")) for source in KERNELS.glob("*.cpp")]

    def build(folder):
        command = Command(binary, run_folder)
        for source, spec in sources:
            command.output("plugin", "build", source, "--spec", spec, "-o", folder)
        command.output("plugin", "build", LINEAR_KERNEL, "--host", LINEAR_HOST, "-o", folder)

    return made_once(run_folder / "plugins", build)


@pytest.fixture(scope="session")
def server(binary, plugins):
    with Server(binary, "--plugin-dir", plugins) as shared:
        yield shared


@pytest.fixture(scope="session")
def kiln(server):
    with opkiln.connect(server.address) as client:
        yield client


@pytest.fixture
def command(binary, tmp_path):
    return Command(binary, tmp_path)
