"""Installs the peers, pinned, under the user's cache folder, and starts them there."""

import os
import shutil
import subprocess
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.worker import start_worker

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PREFIX = CACHE / "opkiln-bench" / "peers"
PYTHON = PREFIX / "bin" / "python"

# Freed memory stays in the process, on huge pages, so no call pays to fault its buffers in again.
WARM_MALLOC = {
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{setting}"
        for setting in ["mmap_max=0", f"trim_threshold={2**32}", "arena_max=1", "hugetlb=1"]
    )
}


@dataclass(frozen=True)
class Peer:
    name: str
    version: str
    module: str
    uses_openmp: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def start(self, threads: int = 1) -> AbstractContextManager[Any]:
        install()
        # OpenMP's threads stay on their CPUs, and spin between calls.
        openmp = {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "active"}
        if self.uses_openmp:
            openmp["OMP_PROC_BIND"] = "close"
        module = f"bench.peers.{self.module}"
        return start_worker(self.name, PYTHON, "-s", "-m", module, environment=WARM_MALLOC | openmp)


ONNX_RUNTIME = Peer("ONNX Runtime", "1.32.0", "onnx_runtime")
PYTORCH = Peer("PyTorch", "2.14.1", "pytorch", uses_openmp=True)
ONEDNN = Peer("oneDNN", "3.13.4", "onednn", uses_openmp=True)
XLA = Peer("XLA", "0.10.2", "xla")

# PyPI's PyTorch brings gigabytes of CUDA with it.
FROM_CONDA_FORGE = ["python=3.13", "pip", f"pytorch-cpu={PYTORCH.version}"]
FROM_PYPI = [
    f"jax=={XLA.version}",
    f"jaxlib=={XLA.version}",
    f"onnxruntime=={ONNX_RUNTIME.version}",
    "onnx==1.24.0",
]


def install() -> None:
    record = PREFIX / "installed"
    wanted = " ".join(FROM_CONDA_FORGE + FROM_PYPI)
    if record.exists() and record.read_text() == wanted:
        return
    if not shutil.which("micromamba"):
        raise RuntimeError("the peers need micromamba: install it, and put it on the PATH")
    print(f"bench: installing {wanted} into {PREFIX}", file=sys.stderr)
    shutil.rmtree(PREFIX, ignore_errors=True)
    channel = ["--override-channels", "--channel", "conda-forge"]
    _run("micromamba", "create", "--yes", "--prefix", str(PREFIX), *channel, *FROM_CONDA_FORGE)
    _run(str(PYTHON), "-s", "-m", "pip", "install", *FROM_PYPI)
    record.write_text(wanted)


def _run(*command: str) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"`{' '.join(command)}` failed:\n{result.stdout}{result.stderr}")
