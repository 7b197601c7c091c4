"""The config file and the warm-up list of `opkiln serve`."""

import codecs
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.cli.command import Command
from tests.e2e.support.server import PATIENCE_SECONDS
from tests.e2e.support.wire import MIB

CONFIG = """\
# One small device.
devices = Ascend310:2,Ascend910
device-memory = 4MiB  # for each
"""

SAVED_AS = {
    "plain": str.encode,
    "with a byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "with CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "as UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "without a last line end": lambda text: text.rstrip().encode(),
    "with no-break spaces": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "with blanks": lambda text: text.replace("\n", " \t\n\n  ").encode(),
}

TYPED_AS = {
    "yaml": "---\ndevices: 'Ascend310:2,Ascend910'\ndevice_memory: 4MiB\n",
    "toml": 'devices = "Ascend310:2,Ascend910"\ndevice_memory = 4194304\n',
    "shell": "DEVICES=Ascend310:2,Ascend910\nDEVICE_MEMORY=4m\n",
}


@pytest.fixture
def local(binary, tmp_path):
    flags = ["--listen", "127.0.0.1:0", "--metrics", "off", "--cache-dir", "off"]
    return Command(binary, tmp_path, *flags)


@pytest.fixture
def write(tmp_path):
    def write(name, contents):
        path = tmp_path / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return write


def capacities(server):
    series = server.metrics().series("opkiln_device_memory_bytes", state="capacity")
    return {labels["device"]: value for labels, value in series}


@pytest.mark.parametrize(
    "contents",
    [*(save(CONFIG) for save in SAVED_AS.values()), *TYPED_AS.values()],
    ids=[*SAVED_AS, *TYPED_AS],
)
def test_a_config_file_is_taken_as_people_save_it(start_server, write, contents):
    server = start_server("--config", write("opkiln.conf", contents))
    names = ["Ascend310:0", "Ascend310:1", "Ascend910:0"]
    assert capacities(server) == dict.fromkeys(names, 4 * MIB)


@pytest.mark.parametrize(
    ("text", "size"),
    [("4GiB", 4 << 30), ("4g", 4 << 30), ("4 gib", 4 << 30), ("4096MB", 4096 * 10**6)],
)
def test_sizes_are_taken_as_people_type_them(start_server, write, text, size):
    server = start_server("--config", write("opkiln.conf", f"device-memory = {text}"))
    assert set(capacities(server).values()) == {size}


def test_a_flag_overrides_a_variable_which_overrides_the_file(start_server, write):
    variables = {"OPKILN_CONFIG": str(write("opkiln.conf", CONFIG)), "OPKILN_DEVICES": "Ascend310"}
    assert capacities(start_server(variables=variables)) == {"Ascend310:0": 4 * MIB}
    server = start_server("--devices", "Ascend910B", variables=variables)
    assert capacities(server) == {"Ascend910B:0": 4 * MIB}


def test_every_flag_is_a_key_and_is_in_the_manual(local, write, pytestconfig):
    flags = set(re.findall(r"^  --([a-z-]+)", local.output("serve", "--help"), re.MULTILINE))
    error = local.failure(2, "serve", "--config", write("opkiln.conf", "x = 1"))
    keys = error.splitlines()[0].partition("the keys are ")[2].split(", ")
    assert set(keys) == flags - {"config"}
    manual = (pytestconfig.rootpath / "docs/operations.md").read_text()
    assert set(re.findall(r"`--([a-z-]+)[` ]", manual)) == flags


def test_a_relative_path_starts_from_the_config_files_folder(start_server, write):
    write("hot #1.txt", "Neg float32[4]")
    server = start_server("--config", write("opkiln.conf", 'warmup = "hot #1.txt"'))
    assert server.metrics().total("opkiln_compiles_total") == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\ndevice-memroy = 4g", 'conf:2: unknown key "device-memroy"'),
        ("threads = many", 'conf:1: threads: "many" is not a whole number'),
        ("threads = 1\nthreads = 2", "conf:2: threads is set twice"),
        ("[server]", 'conf:1: "[server]" is not `key = value`'),
        ("allow-anonymous", 'conf:1: "allow-anonymous" is not `key = value`'),
        ("[a=b]", 'conf:1: "[a=b]" is not `key = value`'),
        ("server.threads = 1", 'conf:1: unknown key "server.threads"'),
        ("threads = [1, 2]", 'conf:1: threads: "[1, 2]" is not a whole number'),
        ("cache-dir =", "conf:1: cache-dir: it is empty"),
        ("config = other.conf", 'unknown key "config"'),
    ],
)
def test_a_bad_config_file_is_an_error_with_its_line(local, write, text, cause):
    assert cause in local.failure(2, "serve", "--config", write("opkiln.conf", text))


@pytest.mark.parametrize("flag", ["--config", "--warmup", "--token-file"])
@pytest.mark.parametrize("path", ["absent.txt", "."])
def test_a_file_that_cannot_be_read_is_named(local, flag, path):
    error = local.failure(2, "serve", flag, path)
    assert flag in error
    assert f'"{path}"' in error


def test_a_unix_socket_in_use_is_an_error_and_an_abandoned_one_is_not(
    start_server, connect, local, tmp_path_factory
):
    address = f"unix:{tmp_path_factory.mktemp('s')}/socket"
    first = start_server("--listen", address)
    error = Command(local.binary, local.folder).failure(1, "serve", "--listen", address)
    assert "in use" in error
    assert connect(first).run("Neg", 1) == -1

    first.kill()
    assert connect(start_server("--listen", address)).run("Neg", 1) == -1


WARMUP = """\
# What the first requests will be.
Softmax float16[8, 1024] --attr axis=-1 --soc Ascend310
ReduceSum 'int32[2,3]' none --attr "axes=[0]"
Less float32[5] float32[5] --out-dtype uint8
"""


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_warm_up_list_is_compiled_before_the_server_serves(start_server, connect, write, save):
    server = start_server("--warmup", write("warmup.txt", save(WARMUP)))
    assert server.metrics().total("opkiln_compiles_total") == 3
    kiln, x = connect(server), np.ones(5, "float32")
    results = [
        kiln.call("Softmax", np.ones((8, 1024), "float16"), axis=-1, soc="Ascend310"),
        kiln.call("ReduceSum", np.ones((2, 3), "int32"), None, axes=[0]),
        kiln.call("Less", x, x, out_dtype="uint8"),
    ]
    assert [result.stats.cache for result in results] == ["plan"] * 3


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Sofmax float32[4]", 'did you mean "Softmax"'),
        ("Add float32[2] float32[3]", "cannot broadcast"),
        ("Neg flaot32[2]", "flaot32"),
        ("Neg float32[2] --target x:1", 'unknown flag "--target"'),
        ("Neg 'float32[2]", "quote"),
        ("--soc Ascend310", "the operator is missing"),
    ],
)
def test_a_bad_warm_up_line_is_an_error_with_its_number(local, write, line, cause):
    error = local.failure(2, "serve", "--warmup", write("warmup.txt", f"Neg int8[1]\n{line}"))
    assert "warmup.txt:2: " in error
    assert cause in error


def test_a_server_that_may_not_run_generated_code_says_so_and_does_not_start(binary):
    set_mdwe, refuse_exec_gain = 65, 1
    deny = (
        "import ctypes, os, sys\n"
        f"if ctypes.CDLL(None).prctl({set_mdwe}, {refuse_exec_gain}, 0, 0, 0): sys.exit(77)\n"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    flags = ["--listen", "127.0.0.1:0", "--metrics", "off", "--cache-dir", "off"]
    command = [sys.executable, "-c", deny, binary, "serve", *flags]
    run = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
    )
    if run.returncode == 77:
        pytest.skip("PR_SET_MDWE needs Linux 6.3")
    assert (run.returncode, run.stdout) == (1, "")
    assert "may not make memory executable" in run.stderr
