"""Machine code outlives the process, and no state of the disk harms a call."""

import os
import resource
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import opkiln
from tests.e2e.support.asserts import assert_agrees
from tests.e2e.support.samples import sample
from tests.e2e.support.server import wait_until

KERNELS = [(op, dtype) for op in ("Neg", "Abs", "ReduceMax") for dtype in ("float32", "int16")]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "kernels"


@pytest.fixture
def start(start_server, folder):
    return partial(start_server, "--cache-dir", folder)


def run_kernels(server, kernels=KERNELS):
    """Checks each kernel's result, and returns how often the server has run LLVM."""
    with opkiln.connect(server.address) as kiln:
        for op, dtype in kernels:
            assert_agrees(kiln, op, sample(dtype, (5, 100)))
    return server.metrics().total("opkiln_compiles_total")


def test_a_restart_runs_llvm_for_nothing_that_it_had(start, connect):
    first = start()
    assert run_kernels(first) == len(KERNELS)
    first.stop()

    second = start()
    assert connect(second).call("Neg", sample("float32", 9999)).stats.cache == "disk"
    assert run_kernels(second) == 0
    metrics = second.metrics()
    assert metrics.total("opkiln_cache_lookups_total", level="disk", result="hit") == len(KERNELS)
    assert metrics.total("opkiln_cache_bytes", level="disk") > 0


@pytest.mark.parametrize(
    ("variable", "place"), [("XDG_CACHE_HOME", "opkiln"), ("HOME", ".cache/opkiln")]
)
def test_the_folder_is_the_users_cache_by_default(start_server, tmp_path, variable, place):
    unset = {"OPKILN_CACHE_DIR": "", "XDG_CACHE_HOME": ""}
    run_kernels(start_server(variables=unset | {variable: str(tmp_path)}), KERNELS[:1])
    assert len(list((tmp_path / place).iterdir())) == 1


def test_code_for_one_instruction_set_is_not_used_for_another(start, isa_clients):
    for isa in isa_clients:
        assert run_kernels(start("--isa", isa), KERNELS[:1]) == 1


def test_another_builds_code_is_not_used(start, binary, tmp_path):
    run_kernels(start(), KERNELS[:1])
    other = tmp_path / "other-build"
    other.write_bytes(binary.read_bytes() + b"\0")
    other.chmod(0o700)
    # The image's binary finds its gRPC by its own place.
    libraries = {"LD_LIBRARY_PATH": str(binary.parents[1] / "libexec/opkiln")}
    assert run_kernels(start(binary=other, variables=libraries), KERNELS[:1]) == 1


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def replace_with(make):
    return lambda path: (path.unlink(), make(path))


DAMAGE = {
    "a flipped bit": flip_a_bit,
    "cut short": lambda path: os.truncate(path, path.stat().st_size - 1),
    "empty": lambda path: os.truncate(path, 0),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "writable by anyone": lambda path: path.chmod(0o666),
    "a pipe": replace_with(os.mkfifo),
}


def test_a_damaged_file_is_compiled_again_and_replaced(start, folder):
    run_kernels(start())
    for path, damage in zip(folder.iterdir(), DAMAGE.values(), strict=True):
        damage(path)
    assert run_kernels(start()) == len(KERNELS)
    assert run_kernels(start()) == 0


def test_a_file_under_another_kernels_name_is_not_run(start, folder):
    run_kernels(start(), KERNELS[:2])
    one, other = folder.iterdir()
    one.write_bytes(other.read_bytes())
    assert run_kernels(start(), KERNELS[:2]) == 1


def test_the_folder_may_vanish_under_a_running_server(start, folder):
    server = start()
    run_kernels(server, KERNELS[:1])
    folder.rename(folder.with_name("gone"))
    run_kernels(server)
    assert len(list(folder.iterdir())) == len(KERNELS) - 1


def test_the_folder_stays_within_its_size_and_keeps_other_files(start, folder):
    folder.mkdir()
    (folder / "notes.txt").write_text("x" * 20_000)
    server = start("--cache-dir-size", "6KiB")
    run_kernels(server)
    assert 0 < sum(path.stat().st_size for path in folder.glob("*.kernel")) <= 6 * 1024
    assert server.metrics().total("opkiln_cache_evictions_total", level="disk") > 0
    assert (folder / "notes.txt").exists()


def test_a_full_disk_costs_one_warning_and_leaves_no_part_of_a_file(start, folder):
    server = start()
    # It holds for root too. The log is a file as well, and stays below this.
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (600, 600))
    assert run_kernels(server) == len(KERNELS)
    server.stop()
    assert server.log().count("event=disk_cache_unwritable") == 1
    assert not list(folder.iterdir())


def test_a_folder_that_cannot_be_made_costs_one_warning(start, folder):
    folder.write_text("a file")
    server = start()
    assert run_kernels(server) == len(KERNELS)
    server.stop()
    assert server.log().count("event=disk_cache_unwritable") == 1


def test_a_read_only_folder_still_gives_what_it_has(start, folder):
    run_kernels(start(), KERNELS[:2])
    folder.chmod(0o555)
    # Root writes anywhere, unless it gives that power up.
    confined = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert run_kernels(start(wrapper=confined)) == len(KERNELS) - 2
    assert len(list(folder.iterdir())) == 2


def test_two_servers_share_one_folder(start, folder):
    with ThreadPoolExecutor() as threads:
        assert sum(threads.map(run_kernels, [start(), start()])) >= len(KERNELS)
    assert len(list(folder.iterdir())) == len(KERNELS)
    assert run_kernels(start()) == 0


def test_a_server_killed_during_a_write_leaves_nothing_harmful(start, folder, tmp_path):
    # The kill comes as the first file is about to take its name.
    calls = "rename,renameat,renameat2"
    tracer = ["strace", "-f", "-o", tmp_path / "trace", f"--inject={calls}:signal=KILL"]
    victim = start(wrapper=[*tracer, f"--trace={calls}"])
    with pytest.raises(opkiln.Error):
        run_kernels(victim)
    wait_until(lambda: victim.process.poll() is not None)
    victim.kill()
    (draft,) = folder.iterdir()
    os.truncate(draft, 100)

    assert run_kernels(start()) == len(KERNELS)

    os.utime(draft, (0, 0))
    assert run_kernels(start()) == 0
    assert not draft.exists()
