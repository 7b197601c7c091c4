"""`opkiln plugin build --host`: an operator's own host code launches its kernel."""

import codecs
import json

import numpy as np
import pytest

import opkiln
from tests.cli.command import Command
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.once import made_once
from tests.e2e.support.server import Server
from tests.plugin.support import KERNELS

SOURCES = KERNELS.parent / "library"
X = np.zeros((2, 3), np.float32)
WHOLE = np.int32([[1, 2, 3], [4, 5, 6]])
KIB = 1024


def sources(name, folder=SOURCES):
    return "plugin", "build", folder / f"{name}.cpp", "--host", folder / f"{name}_host.cpp"


@pytest.fixture(scope="module")
def plugins(binary, run_folder):
    def build(folder):
        command = Command(binary, run_folder)
        command.output(*sources("echo"), "-o", folder)
        command.output(*sources("offset"), "-o", folder)

        windows = run_folder / "saved on Windows"
        windows.mkdir(exist_ok=True)
        for path in SOURCES.glob("shift*"):
            text = codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n")
            (windows / path.name).write_bytes(text)
        command.output(*sources("shift", windows), "--spec", windows / "shift.json", "-o", folder)

    return made_once(run_folder / "host_code_plugins", build)


@pytest.fixture(scope="module")
def server(binary, plugins):
    with Server(binary, "--plugin-dir", plugins) as own:
        yield own


@pytest.fixture(scope="module")
def kiln(server):
    with opkiln.connect(server.address) as client:
        yield client


@pytest.fixture
def echo(kiln):
    def run(x=X, **attributes):
        parts = np.split(kiln.run("EchoCustom", x, **attributes), [3, 6, 9, 12, 19])
        names = "scalars", "sizes", "weights", "input", "soc", "launch"
        return {name: part.tolist() for name, part in zip(names, parts, strict=True)}

    return run


def site(text):
    lines = (SOURCES / "echo_host.cpp").read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if text in line]
    return f"echo_host.cpp:{number}"


def test_attributes_take_the_op_defs_defaults(echo):
    got = echo()
    assert got["scalars"] == [1, -7, np.float32(1e-5)]
    assert (got["sizes"], got["weights"]) == ([1, -2, 0], [0, 0, 0])


def test_attributes_of_every_type_reach_the_kernel(echo):
    got = echo(flag=False, number=-(2**40), scale=2, sizes=[4, 5, 6], weights=[0.5, -1.5])
    assert got["scalars"] == [0, -(2**40), 2]
    assert (got["sizes"], got["weights"]) == ([4, 5, 6], [0.5, -1.5, 0])


def test_a_list_may_be_empty_and_whole_numbers_pass_for_floats(echo):
    got = echo(sizes=[], weights=[1, 2])
    assert (got["sizes"], got["weights"]) == ([0, 0, 0], [1, 2, 0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 5)], ids=str)
def test_host_code_and_kernel_both_see_the_calls_dtype(echo, dtype, shape):
    x = np.zeros(shape, dtype)
    assert echo(x)["input"] == [x.size, x.itemsize, x.itemsize]


def test_the_platform_is_that_of_each_calls_soc(echo):
    for _ in range(2):
        assert echo(soc="Ascend910B")["soc"] == [1, 48, 24, 48, 192 * KIB, 512 * KIB, 128 * KIB]
        assert echo(soc="Ascend910")["soc"] == [0, 32, 32, 32, 256 * KIB, 1024 * KIB, 256 * KIB]


def test_host_code_sets_the_blocks_and_a_tiling_key_of_64_bits(echo):
    assert echo()["launch"] == [3, 1, 0]
    assert echo(mode="keyed")["launch"] == [3, 0, 1]


def test_the_workspace_has_the_size_that_host_code_asks_for(echo):
    with fails("FAILED_PRECONDITION", "echo.cpp:", "workspace", "32"):
        echo(mode="cramped")


@pytest.mark.parametrize("mode", ["prints", "streams"])
def test_what_host_code_prints_reaches_each_caller(echo, capsys, mode):
    for _ in range(2):
        echo(mode=mode)
        assert capsys.readouterr().out == f"mode {mode}\n"


def test_a_tiling_function_that_fails_refuses_the_call_with_what_it_printed(echo):
    with fails("INVALID_ARGUMENT", "EchoCustom", "TilingFunc", "GRAPH_SUCCESS") as caught:
        echo(mode="fails")
    assert "mode fails" in caught.value.printed + caught.value.message


@pytest.mark.parametrize(
    ("mode", "cause"),
    [("throws", "no such layout"), ("reads", "a tensor's values")],
)
def test_a_mistake_of_host_code_is_named(echo, mode, cause):
    with fails("FAILED_PRECONDITION", "host code", cause):
        echo(mode=mode)


@pytest.mark.parametrize(
    ("mode", "call"), [("unsized", "SetDataSize"), ("blockless", "SetBlockDim")]
)
def test_a_call_that_host_code_forgets_is_named(echo, mode, call):
    with pytest.raises(opkiln.Error, match=call):
        echo(mode=mode)


@pytest.mark.parametrize(("mode", "text"), [("crashes", "GetInt(9)"), ("divides", '"divides"')])
def test_a_crash_of_host_code_names_its_line_and_spares_the_server(echo, mode, text):
    with fails("FAILED_PRECONDITION", "host code", site(text)):
        echo(mode=mode, number=0)
    assert echo()["launch"] == [3, 1, 0]


def test_host_code_that_loops_is_stopped(binary, plugins):
    with (
        Server(binary, "--plugin-dir", plugins, "--plugin-timeout", "1s") as server,
        opkiln.connect(server.address) as kiln,
        fails("DEADLINE_EXCEEDED", "host code", "--plugin-timeout"),
    ):
        kiln.run("EchoCustom", X, mode="loops")


def test_a_calls_own_timeout_stops_host_code(echo):
    with fails("DEADLINE_EXCEEDED"):
        echo(mode="loops", timeout=0.3)
    assert echo()["launch"] == [3, 1, 0]


def test_a_plain_struct_reaches_a_kernel_whose_files_were_saved_on_windows(kiln):
    assert_same(kiln.run("ShiftCustom", WHOLE, step=-9), WHOLE - 9)


def test_an_infer_shape_that_fails_refuses_the_call(kiln):
    with fails("INVALID_ARGUMENT", "ShiftCustom", "InferShape"):
        kiln.run("ShiftCustom", WHOLE[None], step=1)


def test_an_optional_input_may_be_left_out(kiln):
    assert_same(kiln.run("OffsetCustom", WHOLE, np.int32([10])), WHOLE + 10)
    assert_same(kiln.run("OffsetCustom", WHOLE), WHOLE)


def test_the_operators_own_struct_is_its_tiling_data_though_a_nested_one_is_registered(command):
    command.output(*sources("offset"), "-D", "REGISTERS_NESTED", "-o", "out")
    assert (
        command.output("run", "OffsetCustom", "[1,2]", "[7]", "--plugin-dir", "out") == "[8, 9]\n"
    )


def test_a_spec_goes_before_the_op_def(command, tmp_path):
    x, bias, y = ({"name": name, "dtype": "int32"} for name in ("x", "bias", "y"))
    y["shape"] = [1, "numel(x)"]
    spec = {"name": "Renamed", "entry": "offset_custom", "inputs": [x, bias], "outputs": [y]}
    (tmp_path / "OP.json").write_text(json.dumps(spec))
    command.output(*sources("offset"), "--spec", "OP.json", "-o", "out")
    got = command.output("run", "Renamed", "[1,2]", "[7]", "--plugin-dir", "out")
    assert json.loads(got) == [[8, 9]]


def test_host_code_without_an_op_def_needs_a_spec(command):
    assert "give --spec too" in command.failure(1, *sources("shift"), "-o", "out")
