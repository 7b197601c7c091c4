"""load_onnx against the real server. test_onnx_files.py has what a server may read."""

import os
import pty
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import opkiln.backend
from tests.cli.command import Command
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.onnx_models import normal, parse
from tests.e2e.support.server import PATIENCE_SECONDS
from tests.python.fake_importer import LOADED, FakeImporter, ranges

X, W = normal(300), normal(2000, 300)


def scaling():
    return parse("g (float[300] x) => (y) { y = Mul(x, w) }", w=W)


def external(name, shape, location, offset=0):
    tensor = onnx.TensorProto(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="offset", value=str(offset))
    return tensor


def with_external_data(folder, location):
    model = scaling()
    model.graph.initializer[0].CopyFrom(external("w", W.shape, location))
    folder.mkdir(exist_ok=True)
    W.tofile(folder / location)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, timeout=10 * PATIENCE_SECONDS, check=True, **options)


def test_every_form_of_a_model_is_the_same_graph(client, wait, tmp_path):
    sources = scaling(), scaling().SerializeToString(), with_external_data(tmp_path, "w.bin")
    models = [wait(client.load_onnx(source)) for source in sources]
    assert len({model.info.hash for model in models}) == 1
    assert_same(wait(models[2].run([X]))[0], X * W)
    overridden = wait(client.load_onnx(sources[2], override=["w"], soc="Ascend910"))
    assert_same(wait(overridden.run({"x": X, "w": -W}))[0], X * -W)


def test_external_data_comes_only_from_the_models_folder(client, wait, tmp_path):
    path = with_external_data(tmp_path / "net", "../w.bin")
    with fails("INVALID_ARGUMENT", "m.onnx", "../w.bin", "outside the model's folder"):
        wait(client.load_onnx(path))
    with fails("INVALID_ARGUMENT", "give the model by its path"):
        wait(client.load_onnx(with_external_data(tmp_path, "w.bin").read_bytes()))


def test_a_refusal_that_races_with_a_write_is_told(start_server, open_client, wait):
    client = open_client(start_server("--device-memory", "1MiB"))
    model = scaling().SerializeToString()
    for _ in range(10):
        with fails("RESOURCE_EXHAUSTED"):
            wait(client.load_onnx(model))
        with fails("INVALID_ARGUMENT", "Add"):
            wait(client.load_onnx(model, "Add"))


def test_a_check_of_compatibility_registers_nothing(start_server, connect):
    kiln = connect(start_server())
    assert opkiln.backend.is_compatible(scaling(), target=kiln)
    text = "g (string[1] x) => (y) { y = StringNormalizer(x) }"
    assert not opkiln.backend.is_compatible(parse(text), target=kiln)
    assert (kiln.graphs(), kiln.status().devices[0].peak_bytes) == ([], 0)


def test_a_path_or_bytes_needs_no_onnx_package(server, tmp_path):
    script = """
import sys
sys.modules["onnx"] = None
import opkiln
kiln = opkiln.connect(sys.argv[1])
for source in sys.argv[2], open(sys.argv[3], "rb").read():
    print(kiln.load_onnx(source).run([[1] * 300])[0].shape)
"""
    (whole := tmp_path / "whole.onnx").write_bytes(scaling().SerializeToString())
    path = with_external_data(tmp_path, "w.bin")
    done = python(script, server.address, path, whole, capture_output=True)
    assert (done.stdout, done.stderr) == (b"(2000, 300)\n" * 2, b"")


def test_only_a_terminal_shows_the_progress_of_a_long_load(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(bytes(4 << 20))
    script = "import opkiln, sys; opkiln.connect(sys.argv[1]).load_onnx(sys.argv[2])"
    weights = ranges(("", 0, 4 << 20), weight_bytes=4 << 20)
    with FakeImporter(lambda: time.sleep(0.6), weights, LOADED) as server:
        assert python(script, server.address, path, capture_output=True).stderr == b""
        screen, terminal = pty.openpty()
        python(script, server.address, path, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # How a terminal ends.
        while True:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert shown.startswith(b"\rloading m.onnx: 25% of 4 MiB")
    assert re.search(rb"\rloading m.onnx: 100% of 4 MiB\r +\r$", shown)


def peak_mebibytes(status):
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) >> 10


@pytest.mark.long
@pytest.mark.parametrize("client_kind", ["python", "cpp"])
def test_a_model_over_2_gb_loads_with_little_memory_beyond_its_weights(
    start_server, connect, binary, tmp_path, client_kind
):
    size, mebibytes = 600 << 20, 2400
    model = parse("g (int64[n] at) => (y) { y = Gather(w, at) }")
    model.graph.initializer.append(external("w", [size], "w.bin"))
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "w.bin").open("wb") as file:
        file.write(np.float32(3).tobytes())
        file.seek(4 * (size - 1))
        file.write(np.float32(5).tobytes())
    server = start_server("--device-memory", "3GiB")
    if client_kind == "python":
        script = """
import opkiln, sys
opkiln.connect(sys.argv[1]).load_onnx(sys.argv[2], "large")
print(open("/proc/self/status").read())
"""
        done = python(script, server.address, path, capture_output=True, text=True)
        client_peak = peak_mebibytes(done.stdout)
    else:
        # A child's peak includes its parent's, so the parent is a small one.
        script = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print("VmHWM:", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, "kB")
"""
        command = Command(binary, tmp_path, "--target", server.address)
        shown = command.output(
            "graph", "put", "large", path, wrapper=[sys.executable, "-c", script]
        )
        client_peak = peak_mebibytes(shown)
    server_peak = peak_mebibytes(Path(f"/proc/{server.process.pid}/status").read_text())
    print(f"peak memory in MiB: client {client_peak}, server {server_peak}")
    assert client_peak < 150
    assert server_peak < mebibytes + 200
    assert connect(server).run("large", np.int64([0, 1, size - 1])).tolist() == [3, 0, 5]
