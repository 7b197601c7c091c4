"""What a warm call of a plugin costs beyond its simulation."""

import signal
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import opkiln
from bench import report
from bench.process import OPKILN, address_of, opkiln_serve, start
from bench.settings import Settings

EXAMPLE = Path(__file__).parents[2] / "examples/ascendc/add_tiled"
ROUNDS = 500


def run(settings: Settings) -> list[report.Target]:
    report.print_heading(
        "A plugin's call",
        "The median time of an Add of 64 floats from Python, with calls back to back. "
        "The built-in is simulated within the server.",
    )
    report.print_header("Call", "Plugin, ms", "Built-in on `sim`, ms")
    x = np.arange(64, dtype=np.float32)
    with tempfile.TemporaryDirectory() as folder:
        sources = [EXAMPLE / "add_tiled.cpp", "--spec", EXAMPLE / "OP.json"]
        build = [OPKILN, "plugin", "build", *sources, "-o", folder]
        subprocess.run(list(map(str, build)), check=True, stdout=subprocess.DEVNULL)
        # A killed server would not reap its workers, whose time would then look like noise.
        serving = start(
            *opkiln_serve(settings.isa, "--plugin-dir", folder), end_with=signal.SIGTERM
        )
        with serving as server, opkiln.connect(address_of(server)) as kiln:
            plugin, built_in = (
                milliseconds(kiln, op, x, settings.rounds(ROUNDS)) for op in ("AddTiled", "Add")
            )
    report.print_row("warm", f"{plugin:.2f}", f"{built_in:.2f}")
    beyond = plugin - built_in
    return [report.Target("A plugin call, less the built-in / 2 ms", beyond / 2, "at most", 1)]


def milliseconds(kiln: opkiln.Client, op: str, x: np.ndarray, rounds: int) -> float:
    times = []
    for _ in range(1 + rounds):
        started = time.perf_counter()
        result = kiln.run(op, x, x, engine="sim")
        times.append(time.perf_counter() - started)
        np.testing.assert_array_equal(result, x + x)
    return 1000 * median(times[1:])
