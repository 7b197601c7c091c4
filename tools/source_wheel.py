"""Hatchling's hooks for `pip install git+URL`, which builds the server beside the client."""

import os
import shutil
import subprocess
import sysconfig
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


class ClientMetadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        with Path(self.root, "clients/python/pyproject.toml").open("rb") as file:
            metadata.update(tomllib.load(file)["project"])


class ServerBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:  # noqa: ARG002
        root = Path(self.root)
        try:
            stage = build_server(root)
        except (OSError, subprocess.CalledProcessError):
            # CMake fails within seconds, but names only the first library that it lacks.
            if not (missing := missing_packages(root / "packages.txt")):
                raise
            raise SystemExit(
                "opkiln's server cannot be built without these packages. As root, run:\n\n"
                f"    apt-get install --no-install-recommends {' '.join(missing)}\n"
            ) from None
        build_data["shared_scripts"][str(stage / "bin/opkiln")] = "opkiln"
        build_data["shared_data"][str(stage / "share")] = "share"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"


def missing_packages(listing: Path) -> list[str]:
    """Those of the section [build]. Where dpkg does not keep the packages, CMake names them."""
    if not shutil.which("dpkg-query"):
        return []
    section = listing.read_text().partition("[build]\n")[2].partition("\n\n")[0]
    wanted = [line for line in section.splitlines() if not line.endswith("# optional")]
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n"]
    states = subprocess.check_output(query, text=True).splitlines()
    return [package for package in wanted if f"installed {package}" not in states]


def build_server(root: Path) -> Path:
    """Returns the folder that it has installed the server into."""
    stage = root / "build/stage"
    shutil.rmtree(stage, ignore_errors=True)
    # Ninja's own default is two jobs more, and each takes up to 1 GiB.
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
    for arguments in (
        ["--preset", "release"],
        ["--build", "build", "--target", "opkiln", "--parallel", jobs],
        ["--install", "build", "--component", "server", "--strip", "--prefix", str(stage)],
    ):
        subprocess.run(["cmake", *arguments], cwd=root, check=True)
    return stage
