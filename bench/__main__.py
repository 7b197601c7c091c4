"""Runs the suites, prints their tables, and exits with 1 when a target does not hold."""

import argparse
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import opkiln
from bench import report
from bench.process import start_opkiln
from bench.settings import Settings
from bench.suites import compile_time, cube, kernels, simulator, stress, wire

SUITES = {
    "kernels": kernels.run,
    "cube": cube.run,
    "compile": compile_time.run,
    "sim": simulator.run,
    "wire": wire.run,
    "stress": stress.run,
}


def describe_host(isa: str | None) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = models[0] if models else platform.machine()
    with start_opkiln(isa) as address, opkiln.connect(address) as kiln:
        status = kiln.status()
    cores = len(os.sched_getaffinity(0))
    return f"opkiln {status.version} with {status.isa} kernels, on {cores} CPUs of {cpu}."


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, help="by default, all of them")
    parser.add_argument("--isa", help="opkiln's instruction set; the peers keep their widest")
    parser.add_argument("--only", default="", metavar="REGEX", help="picks workloads by name")
    parser.add_argument("--against", default="", metavar="REGEX", help="picks peers by name")
    parser.add_argument("--threads", type=int, help="by default, both 1 and all")
    parser.add_argument("--quick", action="store_true", help="takes fewer turns")
    arguments = parser.parse_args()

    targets: list[report.Target] = []
    try:
        print(describe_host(arguments.isa))
        with tempfile.TemporaryDirectory(prefix="opkiln-bench-") as folder:
            options = {name: value for name, value in vars(arguments).items() if name != "suite"}
            settings = Settings(Path(folder), **options)
            for suite in [arguments.suite] if arguments.suite else SUITES:
                targets += SUITES[suite](settings)
    except RuntimeError as error:
        sys.exit(f"bench: {error}")
    report.print_targets(targets)
    return 0 if all(target.holds for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
