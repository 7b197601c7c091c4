"""The examples in the README and the docs run as they stand."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import json_format

from opkiln.v1 import kiln_pb2
from tests.cli.command import Command
from tests.e2e.support.model_folder import publish
from tests.e2e.support.onnx_models import parse
from tests.e2e.support.reflection import call_with_json
from tests.e2e.support.server import PATIENCE_SECONDS

ROOT = Path(__file__).parents[2]
TINY_MODEL = "m (float[n,2] x) => (float[n,2] y) { y = Neg(x) }"


def blocks(page, languages):
    """Each fenced block, with the number of lines before it."""
    text = (ROOT / page).read_text()
    for match in re.finditer(rf"^```(?:{languages})\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        yield text.count("\n", 0, match.start(1)), match[1]


def run_python_blocks(page, server, folder, prelude=""):
    """Runs a page's blocks as one program, whose line numbers are the page's. Gives its output."""
    program = prelude
    for line, code in blocks(page, "python"):
        program += "\n" * (line - program.count("\n")) + code
    assert "assert " in program, f"{page} has no example that checks its result"
    (folder / "page.py").write_text(program.replace("127.0.0.1:50051", server.address))
    command = [sys.executable, "page.py"]
    return subprocess.check_output(command, cwd=folder, text=True, timeout=PATIENCE_SECONDS)


def pattern_of(shown):
    """In a page, ... stands for any text."""
    return re.compile(".*".join(map(re.escape, shown.split("..."))), re.DOTALL)


@pytest.mark.parametrize("page", ["python", "formats", "graphs", "onnx"])
def test_the_python_examples_pass_their_asserts(page, start_server, tmp_path):
    run_python_blocks(f"docs/{page}.md", start_server(), tmp_path)


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("page", ["README.md", "docs/install.md"])
def test_the_examples_with_a_private_server_pass_their_asserts(page, server, tmp_path):
    (tmp_path / "model.onnx").write_bytes(parse(TINY_MODEL).SerializeToString())
    run_python_blocks(page, server, tmp_path)


@pytest.fixture
def checkout(tmp_path):
    """A folder with the examples."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path


def test_the_ascend_pages_python_prints_the_messages_that_it_shows(server, checkout):
    printed = run_python_blocks("docs/ascend.md", server, checkout)
    (messages,) = (text for _, text in blocks("docs/ascend.md", "text") if "vsub" in text)
    assert pattern_of(messages).fullmatch(printed), printed
    assert re.search(r"^page.py:\d+: vsub", printed, re.MULTILINE)
    assert json.loads((checkout / "less.trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize("page", ["README.md", "docs/ascend.md", "docs/ascend-reference.md"])
def test_a_pages_commands_print_what_it_shows(binary, checkout, page):
    variables = Command(binary, checkout).environment
    variables["PATH"] = f"{binary.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    session = "".join(text for _, text in blocks(page, "console"))
    steps = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE)
    assert steps
    folder = checkout
    for line, shown in steps:
        if line.startswith("pip "):
            continue  # ./dev test-packages runs it.
        if line.startswith("cd "):
            folder /= line.removeprefix("cd ")
            continue
        printed = subprocess.run(
            ["bash", "-c", line],
            cwd=folder,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=10 * PATIENCE_SECONDS,
            check=False,
        ).stdout
        assert pattern_of(shown).fullmatch(printed), f"{line} printed:\n{printed}"


def test_the_ascend_references_function_gives_a_cases_exact_answer(binary, tmp_path):
    ((_, code),) = blocks("docs/ascend-reference.md", "python")
    (tmp_path / "golden.py").write_text(code)
    tensor = {"type": "float32", "shape": [8]}
    case = {
        "op": "Add",
        "calc_expect_func_file": "golden.py:add",
        "input_desc": [tensor, tensor],
        "output_desc": [tensor],
    }
    (tmp_path / "case.json").write_text(json.dumps(case))
    subprocess.run(
        [binary, "check", "case.json", "--python", sys.executable],
        cwd=tmp_path,
        env=Command(binary, tmp_path).environment,
        timeout=PATIENCE_SECONDS,
        check=True,
    )


def test_the_ascend_reference_explains_every_kind_of_finding():
    source = (ROOT / "kernels/sim/findings.cc").read_text()
    kinds = re.findall(r'"([a-z-]+)"', source.split("kKindNames{")[1].split("}")[0])
    table = (ROOT / "docs/ascend-reference.md").read_text().split("### Findings")[1].split("###")[0]
    assert kinds
    assert re.findall(r"^\| `([a-z-]+)`", table, re.MULTILINE) == kinds


def test_the_protocol_pages_graph_runs(kiln):
    ((_, text),) = blocks("docs/protocol.md", "json")
    graph = json_format.Parse(text, kiln_pb2.Graph())
    assert kiln.run(graph, np.float32([1, 9, 4]), np.float32([0, 9, 0])).tolist() == [2]


def test_the_operators_shown_as_examples_are_the_real_ones():
    source = "".join(path.read_text() for path in (ROOT / "kernels/ops").glob("*.cc"))
    examples = [code for _, code in blocks("docs/adding-an-operator.md", "cpp")]
    assert examples
    assert [code for code in examples if code not in source] == []


def test_the_readme_counts_the_operators(kiln):
    assert f"There are {len(kiln.operators())} operators" in (ROOT / "README.md").read_text()


def test_the_protocol_page_streams_a_tensor_with_nothing_but_generated_stubs(server, tmp_path):
    plugin = f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}"
    outputs = [f"--python_out={tmp_path}", f"--grpc_out={tmp_path}"]
    subprocess.run(
        ["protoc", plugin, *outputs, "kiln.proto"], cwd=ROOT / "proto/opkiln/v1", check=True
    )
    forbid_the_client = "import sys; sys.modules['opkiln'] = None"
    run_python_blocks("docs/protocol.md", server, tmp_path, forbid_the_client)


def test_the_grpcurl_example_gives_its_answer(wire):
    (shell,) = (
        code for _, code in blocks("docs/protocol.md", "sh|bash|console") if "grpcurl " in code
    )
    words = shlex.split(shell[shell.index("grpcurl ") :].replace("\\\n", ""), comments=True)
    request, path = words[words.index("-d") + 1], words[words.index("127.0.0.1:50051") + 1]
    assert call_with_json(wire.channel, path, request)["outputs"][0]["values"] == [3, 7]


@pytest.mark.parametrize(
    ("page", "values"), [("docs/serving.md", [-1, -2]), ("docs/inference-protocol.md", [6, 8])]
)
def test_the_curl_example_gives_its_answer(start_server, tmp_path, page, values):
    publish(tmp_path, "tiny.onnx", parse(TINY_MODEL))
    (tmp_path / "models").mkdir()
    server = start_server("--graph-dir", tmp_path / "models", "--http", "127.0.0.1:0")
    (shell,) = (code for _, code in blocks(page, "sh") if "curl " in code)
    script = re.sub("opkiln serve .*", "", shell).replace("127.0.0.1:8000", server.http_address)
    variables = os.environ | {"no_proxy": "*"}
    printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=variables)
    assert json.loads(printed.splitlines()[-1])["outputs"][0]["data"] == values


def test_the_operations_pages_files_start_a_server(start_server, connect, tmp_path):
    for language in "ini", "text":
        ((_, text),) = blocks("docs/operations.md", language)
        (tmp_path / language).write_text(text)
    (tmp_path / "tokens.txt").write_text("secret")
    configured = connect(start_server("--config", tmp_path / "ini"), token="secret")
    assert [device.soc for device in configured.status().devices] == ["Ascend910B"] * 2
    warm = connect(start_server("--warmup", tmp_path / "text"))
    assert warm.call("Softmax", np.zeros((8, 1024), np.float16), axis=-1).stats.cache == "plan"


def test_the_load_commands_run(binary, start_server, tmp_path):
    model = "m (float[sequence_length] x) => (float[sequence_length] y) { y = Neg(x) }"
    publish(tmp_path, "minilm.onnx", parse(model))
    server = start_server("--graph-dir", tmp_path, "--http", "127.0.0.1:0")
    ((_, shell),) = blocks("docs/load-testing.md", "sh")
    shell = shell.replace("127.0.0.1:50051", server.address)
    # Later flags win, and no test may depend on the host's speed.
    brief = ["--warmup=0", "--duration=0.1s", "--max-p99=1h", "--json"]
    for line in shell.replace("127.0.0.1:8000", server.http_address).splitlines():
        report = json.loads(Command(binary, tmp_path).output(*shlex.split(line)[1:], *brief))
        assert report["requests"] > report["errors"] == 0


def anchors_of(page):
    text = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, path, anchor)
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text())
    ]
    assert len(links) > 100
    broken = []
    for page, path, anchor in links:
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
