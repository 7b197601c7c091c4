"""A main.cpp, built against the installed CMake target."""

import os
import shutil
import subprocess

import pytest

from tests.e2e.support.once import made_once
from tests.plugin.support import EXAMPLES

ROOT = EXAMPLES.parents[1]
# The same program, with another mistake in each copy of its kernel.
BROKEN = {
    "unordered": (
        "    z_queue_.EnQue(z);",
        "    DataCopy(z_global_, z, length_), z_queue_.EnQue(z);",
    ),
    "crashes": ("    Add(a, a, b, length_);", "    *(volatile int*)(length_ / 64 * 8UL) = 1;"),
}


def run(*command, **variables):
    return subprocess.run(
        command, capture_output=True, text=True, check=False, env=os.environ | variables
    )


@pytest.fixture(scope="module")
def programs(run_folder):
    def build(folder):
        shutil.copytree(EXAMPLES, source := folder / "source")
        kernel = (source / "add_bfloat16/add_custom.cpp").read_text()
        with (source / "cpu_debug/CMakeLists.txt").open("a") as project:
            for name, (old, new) in BROKEN.items():
                (source / f"cpu_debug/{name}.cpp").write_text(kernel.replace(old, new))
                print(f"add_executable({name} main.cpp {name}.cpp)", file=project)
                print(f"target_link_libraries({name} opkiln::ascendc)", file=project)
        for command in (
            ["--install", ROOT / "build", "--prefix", folder / "prefix"],
            [
                "-GNinja",
                "-S",
                source / "cpu_debug",
                "-B",
                folder,
                f"-DCMAKE_PREFIX_PATH={folder}/prefix",
            ],
            ["--build", folder],
        ):
            subprocess.run(["cmake", *command], check=True)

    return made_once(run_folder / "cpu_debug", build)


def line_of(text):
    lines = (EXAMPLES / "add_bfloat16/add_custom.cpp").read_text().splitlines()
    return lines.index(text) + 1


def test_a_right_kernel_gives_its_result_and_says_nothing(programs):
    done = run(programs / "add_cpu")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.split() == [str(2 * i) for i in range(16)]


def test_the_checks_apply_and_name_the_programs_variables(programs):
    done = run(programs / "unordered")
    assert done.returncode == 1
    assert f"unordered.cpp:{line_of(BROKEN['unordered'][0])}: DataCopy on MTE3" in done.stderr
    assert "bytes 0 to 31 of z" in done.stderr
    assert run(programs / "unordered", OPKILN_ALLOW="pipe-race").returncode == 0
    assert "Cast does not take bfloat16" in run(programs / "add_cpu", OPKILN_SOC="910").stderr


def test_a_crash_names_its_own_line(programs):
    done = run(programs / "crashes")
    assert done.returncode < 0
    assert f"crashes.cpp:{line_of(BROKEN['crashes'][0])}: add_custom crashed" in done.stderr


def test_gdb_stops_at_a_line_of_the_kernel(programs):
    line = line_of("    Add(a, a, b, length_);")
    steps = [f"break add_custom.cpp:{line}", "run 32", "print length_", "backtrace"]
    done = run("gdb", "-nx", "-batch", *(f"-ex={step}" for step in steps), programs / "add_cpu")
    assert "$1 = 32" in done.stdout
    assert "KernelAdd::Compute (this=" in done.stdout
