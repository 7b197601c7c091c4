"""The .deb and the client's wheel work outside the checkout. Run by `./dev test-packages`."""

import os
import sys
from subprocess import check_call, check_output

import grpc
import pytest

from opkiln.v1 import kiln_pb2
from tests.deploy.support.daemon import ROOT
from tests.deploy.support.example import run_first_example
from tests.deploy.support.packages import make_repository, package
from tests.e2e.support.server import Server
from tests.e2e.test_docs import blocks

CLIENTS = ROOT / "tests/deploy/clients"
PROGRAM = """
#include <iostream>

#include "opkiln/client.h"

int main(int, char** argv) {
  auto x = opkiln::Tensor::FromVector<float>({opkiln::DType::kFloat32, {2}}, {3, 4});
  auto result = opkiln::Client(argv[1]).Execute({.op = "Mul", .inputs = {x, x}});
  if (!result.ok()) return 1;
  for (float square : result->outputs[0].As<float>()) std::cout << square << ' ';
}
"""


def field(name):
    return check_output(["dpkg-deb", "--field", package("opkiln_*.deb"), name], text=True).strip()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The .deb's /usr. Unpacking it needs no root, and leaves the system alone."""
    folder = tmp_path_factory.mktemp("deb")
    check_call(["dpkg-deb", "--extract", package("opkiln_*.deb"), folder])
    return folder / "usr"


@pytest.fixture(scope="module")
def server(prefix):
    with Server(prefix / "bin/opkiln") as installed:
        yield installed


def test_apt_can_install_the_deb():
    plan = check_output(["apt-get", "install", "--simulate", package("opkiln_*.deb")], text=True)
    assert "opkiln" in plan
    assert "libllvm19" in field("Depends")


def test_the_packages_and_the_manifests_agree_on_the_version(prefix):
    version = field("Version")
    assert version in check_output([prefix / "bin/opkiln", "--version"], text=True).split()
    for wheel in "opkiln-*.whl", "opkiln_server-*.whl":
        assert package(wheel).name.split("-")[1] == version
    assert f"newTag: {version}}}" in (ROOT / "deploy/kubernetes/kustomization.yaml").read_text()


def test_the_installed_command_runs_an_operator(prefix, tmp_path):
    arguments = ["run", "Less", "[1,2,3,4,5]", "[5,4,3,2,1]", "--dtype", "float16"]
    output = check_output([prefix / "bin/opkiln", *arguments], cwd=tmp_path, text=True)
    assert output == "[1, 1, 0, 0, 0]\n"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_client_alone_runs_against_the_deb(server, tmp_path, source):
    requirement = {
        "wheel": package("opkiln-*.whl"),
        "git": f"git+{make_repository(tmp_path / 'source')}#subdirectory=clients/python",
    }[source]
    check_call([sys.executable, "-m", "venv", tmp_path / "venv"])
    python = tmp_path / "venv/bin/python"
    check_call([python, "-m", "pip", "install", "-q", "--no-compile", requirement], cwd=tmp_path)
    run_first_example(python, server.address, tmp_path)
    assert list(tmp_path.glob("venv/lib/*/site-packages/opkiln/py.typed"))


def test_a_cpp_program_finds_the_client_as_the_docs_say(prefix, server, tmp_path):
    ((_, project),) = blocks("docs/cpp.md", "cmake")
    (tmp_path / "CMakeLists.txt").write_text(project)
    headers = sorted((prefix / "include/opkiln").glob("*.h"))
    includes = "".join(f'#include "opkiln/{header.name}"\n' for header in headers)
    (tmp_path / "main.cc").write_text(includes + PROGRAM)
    check_call(["cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}"], cwd=tmp_path)
    check_call(["ninja", "-C", "build"], cwd=tmp_path)
    assert str(ROOT) not in (tmp_path / "build/build.ninja").read_text()
    assert check_output([tmp_path / "build/app", server.address], text=True) == "9 16 "


def generate(prefix, *flags):
    protos = ["opkiln/v1/kiln.proto", "inference/inference.proto"]
    check_call(["protoc", *flags, *protos], cwd=prefix / "share/opkiln/proto")


def test_a_go_program_calls_with_the_installed_contract(prefix, server, tmp_path):
    sources = tmp_path / "src"
    sources.mkdir()
    generate(prefix, f"--go_out={sources}", f"--go-grpc_out={sources}")
    # Debian's Go packages are no modules.
    variables = os.environ | {"GO111MODULE": "off", "GOPATH": f"{tmp_path}:/usr/share/gocode"}
    command = ["go", "run", CLIENTS / "square.go", server.address]
    assert check_output(command, env=variables, text=True) == "[9 16] true\n"


def test_a_java_program_writes_a_request_with_the_installed_contract(prefix, server, tmp_path):
    generate(prefix, f"--java_out={tmp_path}")
    paths = ["-cp", f"/usr/share/java/protobuf.jar:{tmp_path}"]
    check_call(
        ["javac", *paths, "-d", tmp_path, *tmp_path.rglob("*.java"), CLIENTS / "Square.java"]
    )
    request = check_output(["java", *paths, "Square"])
    with grpc.insecure_channel(server.address) as channel:
        response = channel.unary_unary("/opkiln.v1.Kiln/Execute")(request)
    assert kiln_pb2.ExecuteResponse.FromString(response).outputs[0].values == [9, 16]


def test_the_installed_command_and_header_each_build_a_kernel(prefix, tmp_path):
    example = prefix / "share/opkiln/examples/ascendc/row_sum"
    source, command = example / "row_sum.cpp", prefix / "bin/opkiln"
    check_call(["c++", "-fsyntax-only", f"-I{prefix}/include/opkiln/ascendc", source])
    check_call([command, "plugin", "build", source, "--spec", example / "OP.json", "-o", tmp_path])
    assert check_output([command, "run", "RowSum", "[1,2]", "--plugin-dir", tmp_path]) == b"3\n"
