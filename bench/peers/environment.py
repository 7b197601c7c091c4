"""Installs the peers, pinned, under the user's cache folder, and starts them there.

They come from conda-forge and PyPI, through micromamba, and llama.cpp is built from its source.
"""

import os
import shutil
import subprocess
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from bench.worker import Worker, start_worker

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opkiln-bench"

# Freed memory stays in the process, on huge pages, so no call pays to fault its buffers in again.
WARM_MALLOC = {
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{setting}"
        for setting in ["mmap_max=0", f"trim_threshold={2**32}", "arena_max=1", "hugetlb=1"]
    )
}

# What holds oneDNN, PyTorch with its MKL, and XLA to AVX2. ONNX Runtime has no such setting.
ONLY_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


@dataclass(frozen=True)
class Environment:
    prefix: Path
    from_conda_forge: list[str]
    from_pypi: list[str]

    def python(self) -> list[str]:
        """The command of its interpreter, once everything is installed."""
        python = [str(self.prefix / "bin" / "python"), "-s"]
        record = self.prefix / "installed"
        wanted = self.from_conda_forge + self.from_pypi
        if record.exists() and record.read_text().split() == wanted:
            return python
        if not shutil.which("micromamba"):
            raise RuntimeError("the peers need micromamba: install it, and put it on the PATH")
        print(f"bench: installing {' '.join(wanted)} into {self.prefix}", file=sys.stderr)
        shutil.rmtree(self.prefix, ignore_errors=True)
        place = ["--prefix", str(self.prefix), "--override-channels", "--channel", "conda-forge"]
        _run("micromamba", "create", "--yes", *place, *self.from_conda_forge)
        _run(*python, "-m", "pip", "install", *self.from_pypi)
        record.write_text(" ".join(wanted))
        return python


@dataclass(frozen=True)
class Peer:
    name: str
    version: str
    module: str
    uses_openmp: bool = False
    has_isa_setting: bool = True
    # Unset for a peer that lives with the frameworks.
    environment: Environment | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def keeps_to(self, isa: str | None, host_flags: set[str]) -> bool:
        """Whether it uses no wider instructions than `isa`, on a CPU with these flags."""
        return self.has_isa_setting or not _is_avx2(isa) or "avx512f" not in host_flags

    def start(self, threads: int = 1, isa: str | None = None) -> AbstractContextManager[Worker]:
        # OpenMP's threads stay on their CPUs, and spin between calls.
        openmp = {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "active"}
        if self.uses_openmp:
            openmp["OMP_PROC_BIND"] = "close"
        command = [*(self.environment or FRAMEWORKS).python(), "-m", f"bench.peers.{self.module}"]
        limits = ONLY_AVX2 if _is_avx2(isa) else {}
        return start_worker(self.name, *command, environment=WARM_MALLOC | openmp | limits)


ONNX_RUNTIME = Peer("ONNX Runtime", "1.32.0", "onnx_runtime", has_isa_setting=False)
PYTORCH = Peer("PyTorch", "2.14.1", "pytorch", uses_openmp=True)
ONEDNN = Peer("oneDNN", "3.13", "onednn", uses_openmp=True)
XLA = Peer("XLA", "0.10.2", "xla")
NUMPY = Peer("NumPy", "2.4.6", "plain_numpy")

# PyPI's PyTorch brings gigabytes of CUDA with it. conda-forge's brings oneDNN.
FRAMEWORKS = Environment(
    CACHE / "peers",
    ["python=3.13", "pip", f"pytorch-cpu={PYTORCH.version}"],
    [
        f"jax=={XLA.version}",
        f"jaxlib=={XLA.version}",
        f"onnxruntime=={ONNX_RUNTIME.version}",
        f"numpy=={NUMPY.version}",
        "onnx==1.24.0",
    ],
)

_OPENVINO_VERSION = "2026.5.1"
_LLAMA_CPP_VERSION = "0.3.38"

# OpenVINO's dependencies include a package for telemetry, so each one that is needed is named.
# conda-forge's llama.cpp has no AVX, so it is built from the source in its Python binding.
ENGINES = Environment(
    CACHE / "engines",
    ["python=3.13", "pip", "packaging", "pyyaml", "diskcache", "jinja2", "typing_extensions"],
    [
        "--no-deps",
        f"openvino=={_OPENVINO_VERSION}",
        f"llama-cpp-python=={_LLAMA_CPP_VERSION}",
        "--config-settings=cmake.define.LLAVA_BUILD=OFF",
        f"numpy=={NUMPY.version}",
        "gguf==0.19.0",
        "ml_dtypes==0.5.4",
        "safetensors==0.8.0",
    ],
)

# These run whole models, as bench/peers/jobs.py asks.
ONNX_RUNTIME_ENGINE = replace(ONNX_RUNTIME, module="onnx_runtime_engine")
OPENVINO = Peer("OpenVINO", _OPENVINO_VERSION, "openvino_engine", environment=ENGINES)
LLAMA_CPP = Peer(
    "llama.cpp", f"of llama-cpp-python {_LLAMA_CPP_VERSION}", "llama_engine", environment=ENGINES
)


def cpu_flags(isa: str | None) -> set[str]:
    """Words of /proc/cpuinfo, which name each extension that peers held to `isa` may use."""
    if _is_avx2(isa):
        return {"avx2", "fma", "f16c"}
    return set(Path("/proc/cpuinfo").read_text().split())


def _is_avx2(isa: str | None) -> bool:
    return (isa or "").lower() == "avx2"


def _run(*command: str) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"`{' '.join(command)}` failed:\n{result.stdout}{result.stderr}")
