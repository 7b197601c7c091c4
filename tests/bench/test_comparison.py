"""Which rows and which peers count in the benchmark's claims."""

from dataclasses import dataclass

import numpy as np
import pytest

from bench.case import WrongResultError
from bench.comparison import OPKILN, compete_on_threads, print_comparison
from bench.peers.environment import ONEDNN, ONNX_RUNTIME, cpu_flags
from bench.settings import Settings
from bench.workloads.cube import WORKLOADS, MatMul


@dataclass
class Multiplier:
    """A contender that adds each two products in `pairs`, which saturates, and takes `ns`."""

    pairs: type
    ns: float

    def load(self, call):
        a, b = (tensor.read().astype(np.int64) for tensor in call.inputs)
        products = a[:, :, None] * b
        limits = np.iinfo(self.pairs)
        self.sums = np.clip(products[:, ::2] + products[:, 1::2], limits.min, limits.max).sum(1)
        return {}

    def time_ns(self, _seconds):
        return self.ns

    def result(self, _output):
        return self.sums


def race_bytes(folder, bits, ours):
    contenders = {
        (OPKILN, 1): Multiplier(ours, 2),
        ("saturating", 1): Multiplier(np.int16, 1),
        ("exact", 1): Multiplier(np.int32, 3),
    }
    case = MatMul("int8", 8, 64, 8, bits).case()
    return compete_on_threads(contenders, [case], Settings(folder), rounds=2)[1][case.name]


def test_a_peer_gets_no_time_where_its_sums_saturate(tmp_path):
    assert race_bytes(tmp_path, 7, np.int32) == {OPKILN: 2, "saturating": 1, "exact": 3}
    assert race_bytes(tmp_path, 8, np.int32) == {OPKILN: 2, "exact": 3}


def test_opkiln_itself_may_never_saturate(tmp_path):
    with pytest.raises(WrongResultError, match=OPKILN):
        race_bytes(tmp_path, 8, np.int16)


def test_an_emulated_row_is_shown_but_counts_in_no_mean(capsys):
    peer = {"a": 2000, "b": 8000, "c": 900_000}
    times = {workload: {OPKILN: 1000, "peer": ns} for workload, ns in peer.items()}
    assert print_comparison([OPKILN, "peer"], times, emulated=["c"]) == {"a": 2, "b": 8}
    *_, row, mean = capsys.readouterr().out.splitlines()
    assert row == "| c | 1.00 | 900 | emulated |"
    assert "**4.00" in mean


@pytest.mark.parametrize(
    ("flags", "emulated"),
    [
        (cpu_flags("avx2"), [("bfloat16", None), ("int8", 8)]),
        ({"avx512f", "avx512_vnni"}, [("bfloat16", None)]),
        ({"avx512f", "avx512_vnni", "avx512_bf16"}, []),
        ({"amx_bf16", "amx_int8"}, []),
    ],
)
def test_a_product_is_emulated_where_the_host_has_no_instruction_for_it(flags, emulated):
    assert [(each.dtype, each.bits) for each in WORKLOADS if each.is_emulated(flags)] == emulated


def test_a_peer_that_would_use_avx512_does_not_race_against_avx2():
    wide, narrow = {"avx2", "avx512f"}, {"avx2"}
    assert not ONNX_RUNTIME.keeps_to("avx2", wide)
    assert ONNX_RUNTIME.keeps_to("avx2", narrow)
    assert ONNX_RUNTIME.keeps_to(None, wide)
    assert ONEDNN.keeps_to("avx2", wide)
