"""A language model's token through `model.stateful`, against ONNX Runtime and llama.cpp."""

import json
import math
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np
import onnx

from bench import model_caller, report
from bench.comparison import OPKILN, Times, compete_on_threads, print_comparison, speedup_targets
from bench.peers.environment import ENGINES, LLAMA_CPP_BUILD, ONNX_RUNTIME_ENGINE
from bench.peers.jobs import STEPS
from bench.peers.serve import duration_ns
from bench.process import on_cpus
from bench.published import model_file
from bench.settings import Settings
from bench.workloads.models import DECODERS, Decoder

ROUNDS = 5
PASTS = [9, 700]
# The 4-bit file lets ONNX Runtime round activations to int8, so its logits are only this near.
PEER_DISTANCE = 0.2
FOUR_BITS = "smollm_int4"


def run(settings: Settings) -> list[report.Target]:
    decoders = settings.workloads(DECODERS)
    if not decoders:
        return []
    cases = (
        replace(each.case([past]), within=PEER_DISTANCE) for each in decoders for past in PASTS
    )
    with model_caller.beside([ONNX_RUNTIME_ENGINE], settings) as contenders:
        strictly = partial(replace, within=None)
        times = compete_on_threads(contenders, cases, settings, ROUNDS, strictly)

    targets = []
    for threads, table in times.items():
        title = f"A token, {report.threads(threads)}"
        report.print_heading(title, f"Microseconds, against {ONNX_RUNTIME_ENGINE}.")
        speedups = print_comparison([OPKILN, ONNX_RUNTIME_ENGINE.name], table)
        targets += speedup_targets(title, speedups, mean=1.3, least=1)
    _print_limits(decoders, times)
    return targets


def _print_limits(decoders: list[Decoder], times: dict[int, Times]) -> None:
    text = f"Microseconds, beside build {LLAMA_CPP_BUILD} of llama.cpp."
    report.print_heading("What bounds a token", text)
    report.print_header("Workload", "Threads", OPKILN, "Memory, GB/s", "Share of it", "llama.cpp")
    for threads, table in times.items():
        with on_cpus(threads):
            bandwidth = _bandwidth(threads)
            for decoder in decoders:
                for past in PASTS:
                    name = f"{decoder.name}, after {past}"
                    time = table[name][OPKILN]
                    share = _bytes_of_a_token(decoder, past) / time / bandwidth
                    peer = _llama_cpp(threads, past) if decoder.model == FOUR_BITS else "-"
                    figures = report.microseconds(time), report.figure(bandwidth), f"{share:.0%}"
                    report.print_row(name, str(threads), *figures, peer)


def _bytes_of_a_token(decoder: Decoder, past: int) -> int:
    """The weights that are more than a table to look a row up in, and the cache."""
    graph = onnx.load(model_file(decoder.model), load_external_data=False).graph
    tables = {"Gather", "GroupQueryAttention"}
    read = {name for node in graph.node if node.op_type not in tables for name in node.input}
    weights = sum(
        math.prod(each.dims) * onnx.helper.tensor_dtype_to_np_dtype(each.data_type).itemsize
        for each in graph.initializer
        if each.name in read
    )
    caches = sum(each.name.startswith("past_key_values") for each in graph.input)
    return int(weights + caches * decoder.key_heads * (past + STEPS // 2) * 64 * 4)


def _bandwidth(threads: int) -> float:
    """Bytes a nanosecond, as so many threads read far more than the caches hold."""
    parts = np.ones((threads, 2**27 // threads), np.int64)
    with ThreadPoolExecutor(threads) as pool:
        time = min(duration_ns(lambda: list(pool.map(np.max, parts))) for _ in range(ROUNDS))
    return parts.nbytes / time


def _llama_cpp(threads: int, past: int) -> str:
    """Its own benchmark's figure, which has no result to check."""
    model = model_file("smollm_gguf", "model.gguf")
    ENGINES.python()
    sizes = ["-p", "0", "-n", str(STEPS), "-d", str(past), "-t", str(threads), "-r", str(ROUNDS)]
    command = [str(ENGINES.prefix / "bin" / "llama-bench"), "-m", str(model), "-o", "json", *sizes]
    (row,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return report.microseconds(median(row["samples_ns"]) / STEPS)
