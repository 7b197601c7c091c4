"""`opkiln.serve` starts a private server, which never outlives its process."""

import asyncio
import gc
import logging
import os
import signal
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import opkiln
from tests.e2e.support.model_folder import publish
from tests.e2e.support.onnx_models import parse
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.usefixtures("installed")


@pytest.fixture
def temporary(monkeypatch):
    """The folder for temporary files. Its name is short, and means something in a URL."""
    with tempfile.TemporaryDirectory(prefix="é %41?#") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


def socket_of(kiln):
    return Path(unquote(kiln.target.removeprefix("unix:")))


def servers_in(folder):
    """The ids of the live processes that listen under this folder."""
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if os.fsencode(f"--listen=unix:{folder}/") in command.read_bytes():
                found.append(int(command.parent.name))
    return found


def leaves_nothing(folder):
    return not servers_in(folder) and not list(folder.iterdir())


@pytest.fixture
def start_script(cleanup):
    def start(code, **options):
        command = [
            sys.executable,
            "-c",
            f"import atexit, opkiln, os, subprocess, sys, tempfile, time\n{code}",
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return cleanup(subprocess.Popen(command, **pipes, **options))

    return start


def test_it_runs_through_shared_memory_and_results_outlive_the_server(temporary):
    x = np.arange(1 << 20, dtype=np.float32)
    with opkiln.serve() as kiln:
        doubled = kiln.run("Add", x, x)
        assert kiln.shares_memory
        assert len(servers_in(temporary)) == 1
    assert leaves_nothing(temporary)
    np.testing.assert_array_equal(doubled, 2 * x)
    kiln.close()


def test_only_this_user_can_reach_it_whatever_the_environment_says(
    temporary, monkeypatch, tmp_path
):
    (tmp_path / "tokens").write_text("secret\n")
    (tmp_path / "opkiln.conf").write_text("http = 127.0.0.1:0\ntls-cert = missing.pem\n")
    monkeypatch.setenv("OPKILN_CONFIG", str(tmp_path / "opkiln.conf"))
    monkeypatch.setenv("OPKILN_TOKEN_FILE", str(tmp_path / "tokens"))
    for port in "OPKILN_LISTEN", "OPKILN_HTTP", "OPKILN_METRICS":
        monkeypatch.setenv(port, "127.0.0.1:0")
    with opkiln.serve() as kiln:
        assert kiln.run("Neg", 1) == -1
        assert stat.S_IMODE(socket_of(kiln).parent.stat().st_mode) == 0o700
        (server,) = servers_in(temporary)
        sockets = {os.readlink(link) for link in Path(f"/proc/{server}/fd").iterdir()}  # noqa: PTH115
        rows = map(str.split, Path("/proc/net/unix").read_text().splitlines())
        # The seventh column is the inode, and the eighth is the address, if there is one.
        addresses = {row[6]: row[7:] for row in rows}
        for inode in (name[8:-1] for name in sockets if name.startswith("socket:")):
            assert " ".join(addresses[inode]) in {"", str(socket_of(kiln))}


def test_settings_are_the_servers_flags(tmp_path):
    publish(tmp_path, "tiny.onnx", parse("m (float[n] x) => (float[n] y) { y = Neg(x) }"))
    settings = {"devices": ["Ascend310:2", "Ascend910"], "device_memory": 1 << 26}
    with opkiln.serve(**settings, graph_dir=tmp_path, cache_dir=False, threads=None) as kiln:
        devices = kiln.status().devices
        assert [device.soc for device in devices] == ["Ascend310", "Ascend310", "Ascend910"]
        assert kiln.model("tiny").run([np.float32([1])])[0] == -1
        with pytest.raises(opkiln.Error, match="64 MiB"):
            kiln.run("Expand", np.float32(1), [1 << 25])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"thread": 2}, 'unknown flag "--thread"'),
        ({"threads": "many"}, '--threads: "many"'),
        ({"devices": "Ascend1"}, "Ascend1"),
        ({"graph_dir": "/nowhere"}, "/nowhere"),
        ({"listen": "127.0.0.1:0"}, "a private server has no setting listen"),
        ({"metrics": "127.0.0.1:0"}, "a private server has no setting metrics"),
        ({"tls-cert": "a.pem"}, "a private server has no setting tls_cert"),
        ({"http": "127.0.0.1:0"}, "a private server has no setting http"),
    ],
)
def test_a_bad_setting_is_named(temporary, settings, cause):
    with pytest.raises(opkiln.Error) as caught:
        opkiln.serve(**settings)
    assert caught.value.code.name == "INVALID_ARGUMENT"
    assert cause in caught.value.message
    assert "\n" not in caught.value.message
    assert leaves_nothing(temporary)


def test_a_missing_server_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sysconfig.get_path", lambda *_: str(tmp_path))
    with pytest.raises(opkiln.Error, match="install the opkiln_server wheel"):
        opkiln.serve()


@pytest.mark.parametrize("name", ["x" * 200, "a,b"])
def test_a_temporary_folder_that_cannot_hold_a_socket_is_no_obstacle(monkeypatch, temporary, name):
    (folder := temporary / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with opkiln.serve() as kiln:
        assert kiln.run("Neg", 1) == -1


def test_other_clients_reach_it_by_its_target():
    async def negate(target):
        async with opkiln.aio.connect(target) as other:
            assert other.target == target
            return await other.run("Neg", 2)

    with opkiln.serve() as kiln:
        assert asyncio.run(negate(kiln.target)) == -2


def test_it_lives_while_a_handle_does_and_outlives_the_thread_that_started_it(temporary):
    with ThreadPoolExecutor() as pool:
        handle = pool.submit(lambda: opkiln.serve().upload([1, 2])).result()
    gc.collect()
    assert handle.numpy().tolist() == [1, 2]
    del handle
    gc.collect()
    assert leaves_nothing(temporary)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, None])
def test_it_ends_with_its_parent_even_if_a_forked_child_lives_on(temporary, start_script, ending):
    parent = start_script(
        "kiln = opkiln.serve()\n"
        "if os.fork() == 0: sys.stdin.read(); os._exit(0)\n"
        f"print(kiln.run('Neg', 1), flush=True); time.sleep({PATIENCE_SECONDS if ending else 0})"
    )
    assert parent.stdout.readline() == "-1\n"
    if ending:
        assert servers_in(temporary)
        parent.send_signal(ending)
    wait_until(lambda: leaves_nothing(temporary))


def test_it_ends_with_its_parent_while_it_is_stuck_starting(temporary, start_script, tmp_path):
    os.mkfifo(pipe := tmp_path / "tokens")
    parent = start_script(
        "folder = tempfile.mkdtemp()\n"
        "flags = [f'--listen=unix:{folder}/socket', f'--parent={os.getpid()}']\n"
        f"subprocess.run(['opkiln', 'serve', *flags, '--token-file={pipe}'])"
    )
    # Opening it waits for the server, which then waits for its contents.
    with pipe.open("w"):
        parent.kill()
        wait_until(lambda: leaves_nothing(temporary))


def test_a_script_that_hides_the_parent_is_named(temporary, binary, monkeypatch, tmp_path):
    (script := tmp_path / "opkiln").write_text(f'#!/bin/sh\n"{binary}" "$@"\nexit $?\n')
    script.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(opkiln.Error, match="must start it with exec"):
        opkiln.serve()
    assert leaves_nothing(temporary)


def test_an_earlier_exit_handler_can_still_call(start_script):
    parent = start_script(
        "atexit.register(lambda: print(kiln.run('Neg', 1)))\nkiln = opkiln.serve()"
    )
    assert parent.communicate(timeout=PATIENCE_SECONDS)[0] == "-1\n"
    assert parent.returncode == 0


def test_a_forked_child_may_connect_and_its_exit_leaves_the_server(start_script):
    parent = start_script(
        "with opkiln.serve() as kiln:\n"
        "    if os.fork() == 0: sys.exit(int(opkiln.connect(kiln.target).run('Abs', -7)))\n"
        "    print(os.waitstatus_to_exitcode(os.wait()[1]), kiln.run('Neg', 1))"
    )
    assert parent.communicate(timeout=PATIENCE_SECONDS)[0] == "7 -1\n"


def test_ctrl_c_in_a_terminal_leaves_the_server(start_script):
    parent = start_script(
        "with opkiln.serve() as kiln:\n"
        "    try: os.killpg(0, 2); time.sleep(60)\n"
        "    except KeyboardInterrupt: time.sleep(0.3); print(kiln.run('Neg', 1))",
        start_new_session=True,
    )
    assert parent.communicate(timeout=PATIENCE_SECONDS)[0] == "-1\n"


def test_its_warnings_and_its_death_reach_the_log_but_failed_calls_do_not(
    temporary, tmp_path, caplog
):
    caplog.set_level(logging.WARNING)
    (tmp_path / "broken.onnx").write_text("no model")
    with opkiln.serve(graph_dir=tmp_path) as kiln:
        with pytest.raises(opkiln.Error, match="Sofmax"):
            kiln.run("Sofmax", 1.0)
        wait_until(lambda: "event=model_failed" in caplog.text)
        os.kill(*servers_in(temporary), signal.SIGKILL)
        wait_until(lambda: "the server ended with status -9" in caplog.text)
        with pytest.raises(opkiln.Error, match="UNAVAILABLE"):
            kiln.run("Neg", 1)
    assert "Sofmax" not in caplog.text
    assert leaves_nothing(temporary)
