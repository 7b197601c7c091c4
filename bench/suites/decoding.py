"""A language model's token through `model.stateful`, against ONNX Runtime and llama.cpp.

A turn's time is the mean of its tokens, so it includes planning each new length. The 4-bit file
lets ONNX Runtime round activations to int8, as llama.cpp does, while opkiln keeps float32.
llama.cpp also has its embedding in 4 bits and its KV cache in 16. opkiln's logits must be within
1e-3 of ONNX Runtime's with float32 activations.

A token's bytes are the weights that it multiplies by, and its KV cache. The memory's speed is that
of NumPy reading 1 GiB.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx

from bench import model_caller, report
from bench.case import Case
from bench.comparison import OPKILN, Times, print_comparison, speedup_targets
from bench.peers.environment import LLAMA_CPP, ONNX_RUNTIME_ENGINE
from bench.peers.jobs import STEPS
from bench.peers.serve import duration_ns
from bench.process import on_cpus
from bench.published import model_file
from bench.race import compete
from bench.settings import Settings
from bench.workloads.models import DECODERS, Decoder

ROUNDS = 5
PASTS = [9, 700]
FOUR_BITS = "smollm_int4"
# With 4 bits both peers round activations to int8, and llama.cpp has rounded the weights its own
# way. Unrelated logits would be over 1 apart.
PEER_DISTANCES = {ONNX_RUNTIME_ENGINE.name: 0.2, LLAMA_CPP.name: 0.6}


def run(settings: Settings) -> list[report.Target]:
    workloads = [(decoder, past) for decoder in settings.workloads(DECODERS) for past in PASTS]
    times: dict[int, Times] = {threads: {} for threads in settings.thread_counts}
    sizes = {}
    with model_caller.beside([ONNX_RUNTIME_ENGINE, LLAMA_CPP], settings) as contenders:
        for decoder, past in workloads:
            case = decoder.case([past])
            sizes[case.name], cases = _bytes_of_a_token(decoder, past), _for_each(decoder, case)
            entries = {key: (x, cases[key[0]]) for key, x in contenders.items() if key[0] in cases}
            row = compete(entries, settings.folder, settings.rounds(ROUNDS), 0)
            for (name, threads), time in row.items():
                times[threads].setdefault(case.name, {})[name] = time

    targets = []
    for threads, table in times.items():
        title = f"A token, {report.threads(threads)}"
        report.print_heading(title, f"Microseconds, against {ONNX_RUNTIME_ENGINE}.")
        speedups = print_comparison([OPKILN, ONNX_RUNTIME_ENGINE.name], table)
        targets += speedup_targets(title, speedups, mean=1.3, least=1)
    _print_limits(sizes, times)
    return targets


def _for_each(decoder: Decoder, case: Case) -> dict[str, Case]:
    """The case of each contender that has one."""
    if decoder.model != FOUR_BITS:
        return dict.fromkeys([OPKILN, ONNX_RUNTIME_ENGINE.name], case)
    cases = {name: replace(case, within=distance) for name, distance in PEER_DISTANCES.items()}
    gguf = str(model_file("smollm_gguf", "model.gguf"))
    return cases | {OPKILN: case, LLAMA_CPP.name: replace(cases[LLAMA_CPP.name], model=gguf)}


def _print_limits(sizes: dict[str, int], times: dict[int, Times]) -> None:
    report.print_heading("What bounds a token", f"Microseconds, beside {LLAMA_CPP}.")
    report.print_header("Workload", "Threads", OPKILN, "Memory, GB/s", "Share of it", "llama.cpp")
    for threads, table in times.items():
        bandwidth = _bandwidth(threads)
        for name, row in table.items():
            share = sizes[name] / row[OPKILN] / bandwidth
            peer = report.microseconds(row[LLAMA_CPP.name]) if LLAMA_CPP.name in row else "-"
            figures = report.microseconds(row[OPKILN]), report.figure(bandwidth), f"{share:.0%}"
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
    with on_cpus(threads), ThreadPoolExecutor(threads) as pool:
        time = min(duration_ns(lambda: list(pool.map(np.max, parts))) for _ in range(ROUNDS))
    return parts.nbytes / time
