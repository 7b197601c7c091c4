"""Runs the suites, prints their tables, and exits with 1 when a target does not hold."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import opkiln
from bench import report
from bench.host import describe_host, watching_for_noise
from bench.process import ROOT
from bench.record import Run, record
from bench.settings import CPUS, Settings
from bench.suites import (
    compile_time,
    cube,
    decoding,
    growth,
    in_process,
    kernels,
    loading,
    models,
    new_shapes,
    plugins,
    python_clients,
    resident,
    same_host,
    simulator,
    stress,
    swapping,
    together,
    wire,
)

SUITES = {
    "calls": in_process.run,
    "shared": same_host.run,
    "kernels": kernels.run,
    "resident": resident.run,
    "cube": cube.run,
    "models": models.run,
    "decoding": decoding.run,
    "together": together.run,
    "loading": loading.run,
    "swapping": swapping.run,
    "wire": wire.run,
    "python": python_clients.run,
    "compile": compile_time.run,
    "shapes": new_shapes.run,
    "growth": growth.run,
    "sim": simulator.run,
    "plugin": plugins.run,
    "stress": stress.run,
}
# The options that make a run differ from the one that the docs describe.
TRIAL_OPTIONS = ["only", "against", "threads", "quick", "isa"]


def pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from error


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; by default, all")
    add("--record", action="store_true", help="writes the figures into docs/performance.md")
    add(
        "--only",
        type=pattern,
        default="",
        metavar="REGEX",
        help="picks workloads by name, in any letter case; x stands for the multiplication sign",
    )
    add(
        "--against",
        type=pattern,
        default="",
        metavar="REGEX",
        help="picks peers by name, in calls, kernels, cube and models",
    )
    add(
        "--threads",
        type=int,
        choices=range(1, CPUS + 1),
        metavar="N",
        help="runs cube, models and decoding on N threads, instead of on both one and all",
    )
    add("--quick", action="store_true", help="takes fewer turns")
    add("--isa", help="opkiln's instruction set, and that of the peers that can be held to it")
    arguments = parser.parse_args()
    for suite in arguments.suites:
        if suite not in SUITES:
            parser.error(f"no suite is called {suite}; choose from {', '.join(SUITES)}")
    for option in TRIAL_OPTIONS:
        if arguments.record and getattr(arguments, option):
            parser.error(f"--record takes whole suites as they are, so it cannot have --{option}")
    return arguments


def run_suite(suite: str, host: str, arguments: argparse.Namespace) -> Run:
    options = {option: getattr(arguments, option) for option in TRIAL_OPTIONS}
    with (
        watching_for_noise(suite),
        tempfile.TemporaryDirectory(prefix="opkiln-bench-") as folder,
        report.transcript() as tables,
    ):
        targets = SUITES[suite](Settings(Path(folder), **options))
    return Run(suite, host, tables.getvalue(), targets)


def main() -> int:
    arguments = parse_arguments()
    targets: list[report.Target] = []
    try:
        host = describe_host(arguments.isa)
        print(f"{host}.")
        for suite in arguments.suites or SUITES:
            run = run_suite(suite, host, arguments)
            targets += run.targets
            if arguments.record:
                record(run, ROOT)
    except (RuntimeError, opkiln.Error) as error:
        sys.exit(f"bench: {error}")
    if not targets:
        sys.exit("bench: the options leave nothing to compare")
    print(f"\n### Targets\n\n{report.table_of_targets(targets)}", end="")
    return 0 if all(target.holds for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
