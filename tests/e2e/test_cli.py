"""The subcommands of the real binary."""

import json
import os
import pty
import re
import shlex
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.cli.command import Command
from tests.deploy.support.fleet import Fleet
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/cli.md").read_text()
COMMANDS = ["run", "explain", "check", "ops", "status", "health"]
FREE_PORTS = ["--listen", "127.0.0.1:0", "--metrics", "off"]


@pytest.fixture
def local(binary, tmp_path):
    return Command(binary, tmp_path)


@pytest.fixture
def remote(binary, tmp_path, server):
    return Command(binary, tmp_path, "--target", server.address)


@pytest.fixture
def serve(local, cleanup):
    """`serve(*flags, **variables)` gives a server's process and the line that it printed."""

    def start(*flags, **variables):
        process = cleanup(
            subprocess.Popen(
                [local.binary, "serve", *flags],
                env=local.environment | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        started.append(process)
        return process, process.stdout.readline()

    started = []
    yield start
    for process in started:
        process.kill()


@pytest.fixture
def own_port():
    """A socket that holds a loopback port, and refuses connections until it listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def address_of(held):
    return f"127.0.0.1:{held.getsockname()[1]}"


def test_the_examples_of_the_manual_print_what_it_says(local):
    (local.folder / "examples").symlink_to(ROOT / "examples")
    blocks = "".join(re.findall(r"```console\n(.*?)```", MANUAL, re.DOTALL))
    examples = re.findall(r"^\$ opkiln (.*)\n((?:[^$].*\n|\n)*?)(?=\$|\Z)", blocks, re.MULTILINE)
    assert len(examples) == MANUAL.count("$ opkiln")
    for line, expected in examples:
        printed = local.run(*shlex.split(line), stderr=subprocess.STDOUT).stdout.decode()
        pattern = ".*".join(map(re.escape, expected.split("...")))
        assert re.fullmatch(pattern, printed, re.DOTALL), f"{line} printed:\n{printed}"


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_flag_that_help_lists(local, command):
    assert f"  {command} " in local.output("--help")
    flags = set(re.findall(r"^  (-[\w-]+)", local.output(command, "--help"), re.MULTILINE))
    assert len(flags) > 2
    assert [flag for flag in flags - {"-h"} if f"`{flag}" not in MANUAL] == []


def test_version_is_the_servers(local, remote):
    version = json.loads(remote.output("status", "--json"))["version"]
    assert local.output("--version") == f"opkiln {version}\n"


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("Sub -1 -.5", "-0.5"),
        ("Max -inf -1e3 -nan", "nan"),
        ("Identity '[[], []]'", "[[], []]"),
        ("ReduceSum 'float32[0,2]' --attr axes=0", "[[0, 0]]"),
        ("Add 9007199254740993 2", "9007199254740995"),
        ("Sub 18446744073709551615 1", "18446744073709551614"),
        ("Equal '[True,false]' true", "[1, 0]"),
        ("Softmax '[0,0]'", "[0.5, 0.5]"),
        ("ReduceSum '[[1,2],[3,4]]' '[-1]' --dtype fp16", "[[3], [7]]"),
        ("ReduceSum '[[1,2],[3,4]]' 'int32:[0]' --dtype=fp16", "[[4, 6]]"),
        ("ReduceSum '[[1,2],[3,4]]' --attr 'axes=[0, 1]' --attr keepdims=0", "10"),
        ("--attr keepdims=0 --soc Ascend310 ReduceMax '[1,2]' --engine jit", "2"),
        ("Div 1.0 3 --out-dtype bfloat16", "0.334"),
    ],
)
def test_run_reads_literals(remote, line, printed):
    assert remote.output("run", *shlex.split(line)) == printed + "\n"


def test_what_follows_two_dashes_is_no_flag(local):
    np.save(local.folder / "--x.npy", np.int8(3))
    assert local.output("run", "Neg", "--", "--x.npy") == "-3\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "Usage: opkiln COMMAND"),
        ("rnu", 'unknown command "rnu"'),
        ("run", "the operator is missing"),
        ("run Neg 1 --dtpye int8", 'unknown flag "--dtpye"'),
        ("run Neg 1 --dtype", "--dtype"),
        ("run Neg 1 --dtype int7", '--dtype: unknown dtype "int7"'),
        ("run Neg 1 --target ''", "--target: it is empty"),
        ("run Neg 1 --timeout soon", '"soon" is not a duration'),
        ("run Neg 1 --attr axis", '"axis" is not NAME=VALUE'),
        ("run Neg 1 --attr a=1 --attr a=2", '"a" comes twice'),
        ("run Neg 1 -o a.npy -o a.npy", '"a.npy" comes twice'),
        ("run Neg 1 --outputs 2 -o a.npy", "needs as many -o"),
        ("run Add 1 '[[1],2]'", "input 1: the list is ragged"),
        ("run Neg [1, 2]", "input 0: expected a number or a list at the end"),
        ("run Neg '[1, n/a]'", '"n/a" is not a number'),
        ("run Neg 1,2", "write a list in quotes"),
        ("run Neg ''", "write none to omit"),
        ("run Neg 'float32[4]'", "only a shape"),
        ("explain Neg 'flaot32[4]'", 'unknown dtype "flaot32"'),
        ("run Neg 1 --tls", "TLS needs --target"),
        ("ops Add Sub", 'unexpected argument "Sub"'),
        ("status now", 'unexpected argument "now"'),
    ],
)
def test_wrong_usage_exits_with_2_and_names_the_cause(local, line, cause):
    assert cause in local.failure(2, *shlex.split(line))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run Sofmax 1", 'NOT_FOUND: unknown operator "Sofmax"; did you mean "Softmax"?'),
        ("run Add '[1,2]' '[1,2,3]'", "cannot broadcast"),
        ("run Add 1", "input 1 (B) is missing"),
        ("run Neg 1 2", "takes at most 1"),
        ("run Neg 1 --soc Ascend1", '"Ascend1"'),
        ("run Neg 1 --timeout 1ns", "DEADLINE_EXCEEDED"),
        ("run Neg x.npy", '"x.npy": cannot open it: No such file'),
        ("run Neg .", "Is a directory"),
        ("run '\x1b[2J' 1", r'unknown operator "\x1b[2J"'),
        ("run Neg 1 --soc caf\udce9", r'"caf\xe9" is not UTF-8'),
        ("explain Softmax 'int8[4]'", "its dtype must be one of"),
        ("ops Sofmax", "did you mean"),
    ],
)
def test_a_failed_request_exits_with_1_and_names_the_cause(remote, line, cause):
    assert cause in remote.failure(1, *shlex.split(line))


def test_an_unreachable_server_is_named(local, own_port):
    error = local.failure(1, "run", "Neg", "1", "--target", address_of(own_port))
    assert f'the server at "{address_of(own_port)}" is unavailable' in error


def test_timeout_holds_against_a_server_that_never_speaks(local, own_port):
    own_port.listen()
    error = local.failure(1, "status", "--target", address_of(own_port), "--timeout", "50ms")
    assert "DEADLINE_EXCEEDED" in error


def test_a_result_that_cannot_be_printed_is_a_failure(remote):
    with Path("/dev/full").open("wb") as full:
        assert "No space left" in remote.failure(1, "run", "Neg", "1", stdout=full)


def test_stats_and_forced_progress_leave_the_result_alone(remote):
    np.save(remote.folder / "x.npy", np.arange(1 << 20, dtype="int32"))
    done = remote.run("run", "Add", "x.npy", "x.npy", "--stats", "--progress", "--soc", "Ascend310")
    assert done.stdout.decode() == (
        "int32[1048576]: 0, 2, 4, ..., 2097146, 2097148, 2097150 "
        "(min 0, max 2097150, mean 1.04858e+06)\n"
    )
    assert b"sent 8 MiB of 8 MiB, received 4 MiB of 4 MiB\n" in done.stderr
    assert re.search(rb"^device +Ascend310:0$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(("mebibytes", "shown"), [(1, False), (32, True)])
def test_a_terminal_shows_the_progress_of_large_transfers(remote, mebibytes, shown):
    np.save(remote.folder / "x.npy", np.ones(mebibytes << 20, "int8"))
    screen, terminal = pty.openpty()
    with ThreadPoolExecutor() as pool, open(screen, "rb", buffering=0) as reader:  # noqa: PTH123
        done = pool.submit(remote.run, "run", "Neg", "x.npy", "-o", "y.npy", stderr=terminal)
        done.add_done_callback(lambda _: os.close(terminal))
        text = b""
        with suppress(OSError):  # How a terminal ends.
            while True:
                text += reader.read(4096)
    assert done.result().returncode == 0
    assert text.endswith(b"received 32 MiB of 32 MiB\x1b[K\r\n") if shown else text == b""


def test_explain_shows_assembly_only_when_asked(remote):
    call = ["explain", "ReduceSum", "float32[64,1000]", "[1]"]
    plain, full = remote.output(*call), remote.output(*call, "--asm")
    assert "== Tile ==" in plain
    assert "outputs  float32[64,1]" in plain
    assert "== Assembly ==" not in plain
    assert re.search(r"vaddps|fadd", full.partition("== Assembly ==")[2])


def test_ops_lists_the_same_operators_as_text_and_as_json(remote):
    operators = {op["name"]: op for op in json.loads(remote.output("ops", "--json"))}
    assert [line.split()[0] for line in remote.output("ops").splitlines()[1:]] == list(operators)
    assert json.loads(remote.output("ops", "ReduceSum", "--json")) == operators["ReduceSum"]
    assert operators["ReduceSum"]["inputs"][1]["decides_shape"] is True
    assert re.search(r"attribute +to +dtype; required", remote.output("ops", "Cast"))


def test_status_lists_plans_with_their_hits(local, start_server):
    target = ["--target", start_server("--devices", "Ascend910B:2").address]
    for _ in range(3):
        local.output("run", "Neg", "[1,2]", *target)
    status = json.loads(local.output("status", "--cache", "--json", *target))
    assert [device["name"] for device in status["devices"]] == ["Ascend910B:0", "Ascend910B:1"]
    [plan] = status["plans"]
    assert (plan["key"], plan["hits"]) == ("Neg(int64[2]) on Ascend910B", 2)
    last_line = local.output("status", "--cache", *target).splitlines()[-1]
    assert last_line.split(maxsplit=2) == ["2", str(plan["bytes"]), plan["key"]]
    assert "Neg" not in local.output("status", *target)


def test_json_has_numbers_for_64_bit_fields_and_keeps_defaults(local, tmp_path):
    status = json.loads(local.output("status", "--json"))
    assert (status["compiles"], status["devices"][0]["used_bytes"]) == (0, 0)
    assert "plans" not in status
    assert json.loads(local.output("status", "--cache", "--json"))["plans"] == []
    assert json.loads(local.output("graph", "list", "--json")) == []
    node = {"name": "y", "op": "Neg", "inputs": ["x"]}
    x = {"name": "x", "shape": {"sizes": [-1, 2**40], "names": ["7", ""]}}
    graph = {"inputs": [x], "nodes": [node], "outputs": [{"name": "y"}]}
    (tmp_path / "g.json").write_text(json.dumps(graph))
    info = json.loads(local.output("graph", "list", tmp_path / "g.json", "--json"))
    defaults = {"dtype": "", "sequence": False, "optional": False}
    assert info["inputs"] == [x | defaults | {"shape": x["shape"] | {"hint": False}}]
    assert info["outputs"] == [{"name": "y"} | defaults]
    assert (info["weight_bytes"], info["read_only"], info["names"]) == (0, False, [])


def test_json_finds_graphs_on_every_replica(local, pytestconfig):
    dense = [pytestconfig.rootpath / "examples/graphs/dense.json", "--weight", "w=[[1.0],[2]]"]
    with Fleet(local.binary) as fleet:
        for name in "ab":
            fleet.add_replica()
            local.output("graph", "put", name, *dense, "--target", fleet.replicas[-1].address)
        flags = ["--json", "--target", fleet.add_proxy().address]
        listed = json.loads(local.output("graph", "list", *flags))
        assert sorted(info["names"] for info in listed) == [["a", "b"]]
        for name in "ab":
            assert json.loads(local.output("graph", "list", name, *flags))["names"] == [name]
            assert json.loads(local.output("ops", name, *flags))["name"] == name


def test_explain_warms_the_replica_that_run_then_reaches(local):
    with Fleet(local.binary) as fleet:
        fleet.add_replica()
        fleet.add_replica()
        target = ["--target", fleet.add_proxy().address]
        for op in ("Add", "Sub", "Mul", "Max", "Min", "Less", "Greater", "Equal"):
            local.output("explain", op, "int8:1", "int8:2", *target)
            done = local.run("run", op, "int8:1", "int8:2", "--stats", *target)
            assert re.search(rb"^cache +plan$", done.stderr, re.MULTILINE)


def test_health_succeeds_only_while_the_server_is_serving(local, start_server, open_wire):
    server = start_server()
    health = ["health", "--target", server.address]
    assert local.output(*health) == "SERVING\n"

    stream = open_wire(server).stream()
    stream.open(1, "Neg", np.arange(1 << 16))
    stream.sync()
    server.process.terminate()
    wait_until(lambda: local.run(*health).returncode != 0)
    done = local.run(*health)
    assert (done.returncode, done.stdout) == (1, b"NOT_SERVING\n")

    server.kill()
    assert "is unavailable" in local.failure(1, *health)


def test_health_asks_where_serve_listens_by_default(local):
    assert "(default: 127.0.0.1:50051)" in local.output("health", "--help")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_serve_prints_one_line_and_exits_with_0_on_a_signal(serve, stop):
    process, line = serve("--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0")
    assert re.fullmatch(r"opkiln ready grpc=127.0.0.1:[1-9]\d* metrics=127.0.0.1:[1-9]\d*\n", line)
    process.send_signal(stop)
    rest, log = process.communicate(timeout=PATIENCE_SECONDS)
    assert (process.returncode, rest) == (0, "")
    assert f"event=draining signal={stop.name}" in log


def test_serve_reads_variables_and_flags_win(serve, local, tmp_path_factory):
    address = f"unix:{tmp_path_factory.mktemp('s')}/kiln"
    _, line = serve(
        "--threads=3",
        OPKILN_THREADS="not read",
        OPKILN_LISTEN=address,
        OPKILN_METRICS="off",
        OPKILN_DEVICES="Ascend310",
        OPKILN_DEVICE_MEMORY="1.5g",
        OPKILN_CACHE_SIZE="",
    )
    assert line == f"opkiln ready grpc={address} metrics=off\n"
    status = json.loads(local.output("status", "--json", "--target", address))
    assert status["threads"] == 3
    assert [(d["soc"], d["capacity_bytes"]) for d in status["devices"]] == [("Ascend310", 3 << 29)]


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--listen", "nowhere"),
        ("--metrics", "127.0.0.1:70000"),
        ("--devices", "Ascend1"),
        ("--device-memory", "lots"),
        ("--queue-depth", "-1"),
        ("--threads", "2.5"),
        ("--cache-size", "-1"),
        ("--isa", "mmx"),
        ("--stall-timeout", "-1s"),
        ("--drain-timeout", "later"),
    ],
)
def test_serve_names_a_bad_setting(local, flag, value):
    assert f'"{value}"' in local.failure(2, "serve", *FREE_PORTS, flag, value)


def test_serve_names_a_bad_variable(local):
    local.environment["OPKILN_QUEUE_DEPTH"] = "deep"
    assert 'OPKILN_QUEUE_DEPTH: "deep"' in local.failure(2, "serve", *FREE_PORTS)


@pytest.mark.parametrize("flag", ["--listen", "--metrics"])
def test_serve_names_a_port_in_use(local, own_port, flag):
    own_port.listen()
    error = local.failure(1, "serve", *FREE_PORTS, flag, address_of(own_port))
    assert re.search(f"^opkiln: .*{address_of(own_port)}.*in use", error, re.MULTILINE)
