"""Installs conda-forge's gRPC, with its dependencies and their licences, into a folder.

The image and the server's wheel use it, because Debian 12's has published remote crashes.
This needs py-rattler.
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from rattler import VirtualPackage, install, solve

# With zlib's headers, opkiln links the same zlib as gRPC does.
PACKAGES = ["libgrpc 1.83.*", "zlib"]


async def download(prefix: Path, cache: Path) -> None:
    records = await solve(["conda-forge"], PACKAGES, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=cache, show_progress=False)


def install_grpc(prefix: Path) -> None:
    with tempfile.TemporaryDirectory() as cache:
        asyncio.run(download(prefix, Path(cache)))
        for licences in Path(cache).glob("*/info/licenses"):
            package = licences.parents[1].name
            shutil.copytree(licences, prefix / "share/licenses" / package, dirs_exist_ok=True)


if __name__ == "__main__":
    install_grpc(Path(sys.argv[1]))
