"""pip installs the server, from its wheel or from git. Run by `./dev test-packages`.

mmdebstrap makes the bare systems, which needs root or user namespaces.
"""

import os
import shlex
import shutil
import sys
from subprocess import check_call, check_output

import pytest

from tests.deploy.support.daemon import ROOT
from tests.deploy.support.packages import make_repository, package
from tests.e2e.support.onnx_models import parse
from tests.e2e.test_docs import TINY_MODEL, blocks

PYTHONS = {"bookworm": "3.11", "trixie": "3.13"}
LESS = "opkiln run Less '[1,2,3,4,5]' '[5,4,3,2,1]' --dtype float16"


def write_readme(folder):
    """The README's Python, and the model that it loads."""
    (folder / "readme.py").write_text("".join(code for _, code in blocks("README.md", "python")))
    (folder / "model.onnx").write_bytes(parse(TINY_MODEL).SerializeToString())


def download(folder, release, *requirements):
    """The bare system gets no network, so it installs from this folder."""
    tags = [f"--platform=manylinux_2_{minor}_{os.uname().machine}" for minor in range(17, 37)]
    options = ["-q", "--only-binary=:all:", "--python-version", PYTHONS[release], *tags]
    check_call([sys.executable, "-m", "pip", "download", *options, "-d", folder, *requirements])


def run_on_bare_debian(release, folder, script):
    """Runs it in a new virtual environment, as a user without root, and returns what it printed."""
    start = "cd /work; ! command -v cc c++ gcc || exit; python3 -m venv venv; . venv/bin/activate"
    (folder / "try.sh").write_text(f"{start}\n{script}")
    user = "setpriv --reuid=nobody --regid=nogroup --clear-groups env -i HOME=/work PATH=/usr/bin"
    hooks = [
        'mkdir "$1/work"',
        f"sync-in {shlex.quote(str(folder))} /work",
        'chroot "$1" chown -R nobody /work',
        f'chroot "$1" {user} sh -e /work/try.sh >"$1/printed"',
        f"download /printed {shlex.quote(str(folder / 'printed'))}",
    ]
    options = ["--variant=apt", "--include=git,python3-venv", "--format=null"]
    check_call(["mmdebstrap", *options, *(f"--customize-hook={hook}" for hook in hooks), release])
    return (folder / "printed").read_text()


@pytest.mark.parametrize("release", PYTHONS)
def test_the_wheels_run_the_readme_on_a_system_with_no_compiler(release, tmp_path):
    write_readme(tmp_path)
    download(tmp_path, release, package("opkiln-*.whl"))
    shutil.copy(package("opkiln_server-*.whl"), tmp_path)
    script = f"""
        pip install -q --no-index --find-links . opkiln*.whl
        python readme.py
        {LESS}
        ! grep -rl {ROOT} venv/libexec || exit
        ldd venv/bin/opkiln | grep ' => '
        deactivate
        venv/bin/python readme.py
        cd venv/share/opkiln/examples
        /work/venv/bin/opkiln check less.json --operators less.py | tail -1
        cd /work
        venv/bin/pip uninstall -qy opkiln-server
        find venv/bin venv/libexec -path '*opkiln*' -type f 2>/dev/null || true
        venv/bin/pip install -q --no-index --find-links . --target elsewhere opkiln*.whl
        PYTHONPATH=elsewhere python3 readme.py
    """
    less, *libraries, checked = run_on_bare_debian(release, tmp_path, script).splitlines()
    assert less == "[1, 1, 0, 0, 0]"
    glibc = {"libc", "libdl", "libm", "libpthread", "libresolv", "librt"}
    is_bundled = {line.strip().partition(".")[0]: "/work/venv/" in line for line in libraries}
    assert is_bundled == {name: name not in glibc for name in {*is_bundled, "libc", "libgrpc"}}
    assert checked.endswith(" passed")


def test_pip_names_every_missing_package_before_it_builds(tmp_path):
    make_repository(tmp_path / "source")
    download(tmp_path, "bookworm", "hatchling")
    script = "! pip install --no-index --find-links . git+file:///work/source 2>&1"
    printed = run_on_bare_debian("bookworm", tmp_path, script)
    named = printed.partition("apt-get install ")[2].partition("\n")[0].split()
    assert {"cmake", "g++", "libgrpc++-dev", "llvm-19-dev", "zlib1g-dev"} <= set(named), printed
    assert "ccache" not in named


@pytest.mark.parametrize("source", ["wheels", "git"])
def test_the_command_from_pip_runs_the_readme_and_builds_a_kernel(source, tmp_path):
    requirements = {
        "wheels": [package("opkiln-*.whl"), package("opkiln_server-*.whl")],
        "git": [f"git+{make_repository(tmp_path / 'source')}"],
    }[source]
    check_call([sys.executable, "-m", "venv", tmp_path / "venv"])
    check_call([tmp_path / "venv/bin/pip", "install", "-q", "--no-compile", *requirements])
    write_readme(tmp_path)
    script = f"""
        . venv/bin/activate
        export XDG_CACHE_HOME=$PWD
        python -I readme.py
        {LESS}
        cd venv/share/opkiln/examples/ascendc/row_sum
        opkiln plugin build row_sum.cpp --spec OP.json -o . >/dev/null
        opkiln run RowSum '[1,2]' --plugin-dir .
    """
    assert check_output(["sh", "-ec", script], cwd=tmp_path, text=True) == "[1, 1, 0, 0, 0]\n3\n"
    assert list(tmp_path.glob("venv/lib/*/site-packages/opkiln/py.typed"))
