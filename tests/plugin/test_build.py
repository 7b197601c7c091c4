"""`opkiln plugin build`."""

import json
import re

import numpy as np
import pytest

import opkiln
from tests.e2e.support.server import Server

KERNEL = """\
#include "kernel_operator.h"
#include "beside.h"
#include "elsewhere.h"
extern "C" __global__ __aicore__ void fill(GM_ADDR y, uint32_t n) {
  AscendC::GlobalTensor<int32_t> out;
  out.SetGlobalBuffer((__gm__ int32_t*)y);
  for (uint32_t i = 0; i < n; ++i) out.SetValue(i, kBeside + kElsewhere + EXTRA);
}
"""
SPEC = {
    "name": "Fill",
    "entry": "fill",
    "outputs": [{"name": "y", "dtype": "int32", "shape": [2]}],
    "scalars": [{"dtype": "uint32", "value": "numel(y)"}],
}
# A folder's name stays text, for the shell and for the compiler.
SOURCE = 'my "$(kernels)"/fill.cpp'
BUILD = [
    "plugin",
    "build",
    SOURCE,
    "--spec",
    "OP.json",
    "-o",
    "out/new",
    "-I",
    "include",
    "-DEXTRA=3",
]
RUN = ["run", "Fill", "--plugin-dir", "out/new"]


@pytest.fixture
def write(command):
    def write_files(kernel=KERNEL, encode=str.encode, **spec):
        source = command.folder / SOURCE
        for path, text in [
            (source.with_name("beside.h"), b"constexpr int kBeside = 100;"),
            (command.folder / "include/elsewhere.h", b"constexpr int kElsewhere = 20;"),
            (source, encode(kernel)),
            (command.folder / "OP.json", encode(json.dumps(SPEC | spec, indent=1))),
        ]:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(text)

    return write_files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_builds_files_as_editors_save_them(command, write, encoding):
    write(encode=lambda text: text.replace("\n", "\r\n").encode(encoding))
    command.environment["TMPDIR"] = str(command.folder / "include")
    assert command.output(*BUILD) == "out/new/Fill.plugin\n"
    assert command.output(*RUN) == "[123, 123]\n"
    assert [path.name for path in (command.folder / "include").iterdir()] == ["elsewhere.h"]


def test_a_line_is_right_after_a_launch_and_comments_in_gbk(command, write):
    stub = (
        'extern "C" void fill(GM_ADDR, uint32_t);\nvoid f() { fill<<<1,\n0>>>(0, 0); }  // 启动\n'
    )
    kernel = KERNEL.replace('extern "C"', stub + 'extern "C"').replace("i < n", "i <= n")
    write(kernel, encode=lambda text: text.encode("gbk"))
    command.output(*BUILD)
    assert ": fill.cpp:10: SetValue writes device memory out of range" in command.failure(1, *RUN)


def test_a_failed_build_shows_the_compilers_message_and_keeps_the_old_plugin(command, write):
    write()
    command.output(*BUILD)
    write(KERNEL.replace("out.SetValue(i,", "out.SetValue(out,"))
    message = command.failure(1, *BUILD)
    assert "fill.cpp:7:" in message
    assert "does not compile" in message
    assert command.output(*RUN) == "[123, 123]\n"


@pytest.mark.parametrize(
    ("old", "new", "missing"),
    [
        ("out.SetValue", "out.SetValu", "SetValu"),
        (
            "  for (",
            "  AscendC::MrgSort4Info info; info.count = n; AscendC::Ceil(info, n); for (",
            "MrgSort4Info",
        ),
        ("  for (", "  Sort32<half>(out, out, n); for (", "Sort32"),
        ("beside.h", "lib/hccl/hccl.h", "lib/hccl/hccl.h"),
    ],
)
def test_a_missing_name_gets_one_line(command, write, old, new, missing):
    write(KERNEL.replace(old, new))
    (line,) = command.failure(1, *BUILD).splitlines()
    assert re.search(rf"fill.cpp:\d: opkiln has no {missing},", line)


@pytest.mark.parametrize("entry", ["div", "asinh", "index"])
def test_an_entry_may_be_named_like_a_function_of_the_c_library(command, write, entry):
    launch = "void start(GM_ADDR y) { fill<<<1, nullptr, nullptr>>>(y, 2); }"
    write((KERNEL + launch).replace("fill", entry).replace("__aicore__", "[aicore]"), entry=entry)
    command.output(*BUILD)
    assert command.output(*RUN) == "[123, 123]\n"


def test_an_omitted_input_has_a_null_address(command, write):
    kernel = """
extern "C" void fill(int32_t* a, int32_t* b, int32_t* y, uint32_t n) {
  y[0] = a != nullptr ? *a : -1, y[1] = b != nullptr ? *b : -1;
}"""
    write(
        kernel, inputs=[{"name": n, "dtype": "int32", "shape": [1], "optional": True} for n in "ab"]
    )
    command.output(*BUILD)
    five = np.int32([5])
    with (
        Server(command.binary, "--plugin-dir", command.folder / "out/new") as server,
        opkiln.connect(server.address) as kiln,
    ):
        for inputs, want in ([], [-1, -1]), ([five], [5, -1]), ([None, five], [-1, 5]):
            assert kiln.run("Fill", *inputs).tolist() == want


def test_arguments_come_in_any_order_and_may_change_in_place(command, write):
    kernel = """
#include "kernel_operator.h"
extern "C" __global__ __aicore__ void fill(int32_t* old, float gain, GM_ADDR none,
                                           int32_t* x, int32_t step) {
  static int calls = 0;
  *old = x[0] + ++calls + (none == nullptr ? 0 : 1000);
  for (int i = 0; i < 2; ++i) x[i] = x[i] * gain + step;
}"""
    spec = {
        "inputs": [{"name": "x", "dtype": "int32"}],
        "outputs": [
            {"name": "new", "in_place": "x"},
            {"name": "old", "dtype": "int32", "shape": "[]"},
        ],
        "scalars": [
            {"name": "step", "dtype": "int32", "value": 1},
            {"name": "gain", "dtype": "float32", "value": 10},
        ],
        "arguments": ["old", "gain", None, "x", "step"],
    }
    write(kernel, **spec)
    command.output(*BUILD)
    with (
        Server(command.binary, "--plugin-dir", command.folder / "out/new") as server,
        opkiln.connect(server.address) as kiln,
    ):
        x = kiln.upload(np.int32([2, 3]))
        # Neither the handle nor the kernel's static variable keeps anything of a call.
        for _ in range(3):
            assert [each.tolist() for each in kiln.run("Fill", x)] == [[21, 31], 3]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"entry": "fil"}, "fil"),
        ({"inputs": [{"name": "x", "dtype": "int8"}]}, "fill must take 2 addresses: x, y"),
        ({"scalars": []}, "one number for each of the scalars, which are 0"),
        ({"scalars": [{"dtype": "float32", "value": 1}]}, "must take scalar 0 as float"),
    ],
)
def test_an_entry_that_does_not_fit_the_spec_fails_the_build(command, write, change, words):
    write(**change)
    message = command.failure(1, *BUILD)
    assert "OP.json:1" in message
    assert words in message


def test_a_misspelt_entry_gets_one_line(command, write):
    write(entry="fil")
    (line,) = command.failure(1, *BUILD).splitlines()
    assert line.endswith("fil, and the source does not declare it; did you mean 'fill'?")


def test_it_names_a_mistake_in_the_spec_and_a_missing_compiler(command, write):
    write(block_dim="numel(x)")
    assert '"OP.json": block_dim: there is no tensor "x"' in command.failure(1, *BUILD)
    write()
    command.environment["CXX"] = "absent++ -O0"
    assert "install g++, or name a C++ compiler in CXX" in command.failure(1, *BUILD)
    assert not (command.folder / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "the one action is build"),
        (["make", "k.cpp"], 'not "make"'),
        (["build"], "source file"),
        (["build", "k.cpp", "-o", "out"], "--spec is required"),
        (["build", "k.cpp", "--spec", "OP.json"], "-o is required"),
    ],
)
def test_wrong_usage_says_what_is_missing(command, arguments, words):
    assert words in command.failure(2, "plugin", *arguments)
