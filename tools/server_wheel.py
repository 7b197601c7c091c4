"""Packs an installed server, and every library that it loads but glibc, into a platform wheel.

Usage: server_wheel.py INSTALLED_FOLDER GRPC_FOLDER WHEEL_FOLDER

pip puts the binary into the environment's bin, from where its RPATH leads to libexec/opkiln.
"""

import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LIBRARIES = Path("libexec/opkiln")


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def debian_package_of(library: Path) -> str:
    # dpkg may know a file under /lib or under /usr/lib, which are one folder.
    pattern = f"*{str(library.resolve()).removeprefix('/usr')}"
    return output_of("dpkg-query", "--search", pattern).partition(":")[0]


def detach_grpc_libraries(folder: Path, grpc: Path) -> None:
    """Makes those that CMake has installed fit for a wheel, and for any machine."""
    # A wheel cannot hold links, so each library is kept under the one name that is asked for.
    for link in filter(Path.is_symlink, list(folder.iterdir())):
        link.resolve().replace(link)
    # OpenSSL loads its settings from where it was installed. Only root can create this path.
    built_at = bytes(grpc)
    nowhere = b"/opt/opkiln".ljust(len(built_at), b"/")
    for library in folder.glob("*.so*"):
        output_of("strip", "--strip-unneeded", library)
        library.write_bytes(library.read_bytes().replace(built_at, nowhere))


def bundle_debian_libraries(prefix: Path) -> None:
    """Adds each with its licence. The current gRPC's libraries are there already."""
    for found in re.findall(r" => (/.*) \(0x", output_of("ldd", prefix / "bin/opkiln")):
        library = Path(found)
        if library.resolve().is_relative_to(prefix):
            continue
        if (package := debian_package_of(library)) != "libc6":
            shutil.copy(library, prefix / LIBRARIES)
            add_licence(package, prefix)


def add_licence(package: str, prefix: Path) -> None:
    version = output_of("dpkg-query", "--show", "--showformat=${Version}", package)
    folder = prefix / LIBRARIES / "licenses" / f"{package}-{version.rpartition(':')[2]}"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(f"/usr/share/doc/{package}/copyright", folder)


def make_wheel(installed: Path, grpc: Path, destination: Path, folder: Path) -> None:
    version = output_of(installed / "bin/opkiln", "--version").split()[1]
    data = folder / f"opkiln_server-{version}.data"
    prefix = data / "data"
    shutil.copytree(installed, prefix, symlinks=True)
    detach_grpc_libraries(prefix / LIBRARIES, grpc)
    bundle_debian_libraries(prefix)
    # LLVM and these headers are compiled into the binary.
    for package in "llvm-19-dev", "libcli11-dev", "nlohmann-json3-dev":
        add_licence(package, prefix)
    shutil.copytree("/usr/share/common-licenses", prefix / LIBRARIES / "licenses/common")
    (prefix / "bin").rename(data / "scripts")

    glibc = platform.libc_ver()[1].replace(".", "_")
    info = folder / f"opkiln_server-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: opkiln-server\nVersion: {version}\n"
        "Summary: The opkiln command and server, with its libraries\n"
    )
    (info / "WHEEL").write_text(
        "Wheel-Version: 1.0\nGenerator: opkiln\nRoot-Is-Purelib: false\n"
        f"Tag: py3-none-manylinux_{glibc}_{platform.machine()}\n"
    )
    output_of(sys.executable, "-m", "wheel", "pack", folder, "--dest-dir", destination)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        installed, grpc, destination = (Path(each).absolute() for each in sys.argv[1:])
        make_wheel(installed, grpc, destination, Path(scratch).resolve())
