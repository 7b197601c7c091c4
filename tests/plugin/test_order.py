"""Flags, queues and barriers are the only order of pipes and cores, for races and for cycles."""

import json
import re
from functools import partial

import numpy as np
import pytest

import opkiln
from tests.e2e.support.asserts import assert_same
from tests.plugin.support import KERNELS, enumerators, site

pytestmark = pytest.mark.filterwarnings("error::opkiln.KernelWarning")

X = np.arange(20480, dtype=np.float32)
WAYS = enumerators("cores.cpp")
in_cores = partial(site, source="cores.cpp")

# For each mode of planted.cpp: the call's options, and each finding's kind and words.
PLANTED = {
    1: ({}, {"pipe-race": ["Adds on V reads", "DataCopy on MTE2 at planted.cpp:", "MTE2_V"]}),
    2: ({}, {"pipe-race": ["DataCopy on MTE3 reads", "Adds on V", "HardEvent::V_MTE3"]}),
    5: ({}, {"pipe-race": ["on MTE2 writes", "may still be reading", "MTE3_MTE2"]}),
    6: ({}, {"hang": ["WaitFlag<HardEvent::MTE2_V> waits for flag 3"]}),
    7: ({}, {"flag-set-twice": ["sets flag 0 twice"], "flag-left-set": ["no WaitFlag clears"]}),
    8: ({}, {"event-id": ["the id 99", "from 0 to 7"]}),
    10: ({}, {"pipe-race": ["MTE2_MTE3"]}),
    11: ({"blocks": 8}, {"cache-line": ["SetValue on core 0", "core 1 of 8"]}),
    12: ({"blocks": 2}, {"core-race": ["core 1 writes bytes 32 to 63", "core 0 reads"]}),
    15: ({"blocks": 4}, {"core-race": ["a pointer on core 1 writes", "as core 0 does"]}),
    24: ({}, {"field-limit": ["count of 24", "multiple of 64"]}),
    26: ({}, {"field-limit": ["240 bytes"]}),
    27: ({}, {"overlap": ["wholly or not at all"]}),
    29: ({"soc": "Ascend310P"}, {"unsupported": ["DataCopyPad is missing on Ascend310P"]}),
    30: ({}, {"writes-input": ["input x", "in_place"]}),
    31: ({}, {"atomic-left-on": ["SetAtomicNone"]}),
    34: ({}, {"pipe-race": ["of the workspace", "MTE3_MTE2"]}),
    38: ({}, {"atomic-dtype": ["float32", "float16"]}),
    40: ({}, {"field-limit": ["5000 bursts"]}),
}


def failure(kiln, *arguments, **options):
    with pytest.raises(opkiln.Error) as caught:
        kiln.run(*arguments, **options)
    assert caught.value.code.name == "FAILED_PRECONDITION"
    return caught.value


def line_of(mode):
    lines = (KERNELS / "planted.cpp").read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if f"case {mode}:" in line)
    return f"planted.cpp:{number}: "


@pytest.mark.parametrize("mode", PLANTED)
def test_a_planted_mistake_is_named_once_and_nothing_else_is(kiln, mode):
    options, wanted = PLANTED[mode]
    error = failure(kiln, "Planted", X, mode=mode, **options)
    assert error.message.splitlines() == error.findings
    for finding, (kind, words) in zip(error.findings, wanted.items(), strict=True):
        assert finding.startswith(line_of(mode))
        assert finding.endswith(f"[{kind}]")
        assert all(word in finding for word in words), finding


def test_one_run_names_both_missing_steps_of_the_queues(kiln):
    findings = failure(kiln, "Planted", X, mode=9).findings
    assert [re.search(r"HardEvent::(\w+)", each)[1] for each in findings] == ["MTE2_V", "V_MTE3"]


def test_an_index_past_an_array_on_the_stack_is_named(kiln):
    assert line_of(45) + "the index 4 is outside" in failure(kiln, "Planted", X, mode=45).message


@pytest.mark.parametrize(("mode", "first"), [(0, 1), (3, 1), (4, 2), (29, 0)])
def test_what_the_devices_compiler_inserts_is_no_mistake(kiln, mode, first):
    assert kiln.run("Planted", X, mode=mode)[0] == first


def test_the_build_can_turn_auto_sync_off_and_allow_a_kind(command, start_server, connect):
    build = ["plugin", "build", KERNELS / "planted.cpp", "--spec", KERNELS / "planted.json", "-o."]
    assert "the kinds are pipe-race" in command.failure(2, *build, "--allow", "races")
    command.output(*build, "--no-auto-sync", "--allow", "atomic-left-on", "--allow=overlap")
    kiln = connect(start_server("--plugin-dir", command.folder))
    assert "HardEvent::V_S" in failure(kiln, "Planted", X, mode=3).message
    assert "PipeBarrier<PIPE_V>" in failure(kiln, "Planted", X, mode=4).message
    assert_same(kiln.run("Planted", X, mode=0)[:256], X[:256] + 1)
    assert_same(kiln.run("Planted", X, mode=31)[:8], X[:8])
    assert kiln.run("Planted", X, mode=27)[8] == 1


def test_the_versions_of_a_kernel_rank_by_their_order(kiln):
    x = np.arange(65536, dtype=np.float32)
    results = [kiln.call("Profile", x, mode=mode) for mode in range(5)]
    for result in results:
        assert_same(result.outputs[0], 2 * x)
        assert result.stats.profile.bytes_read == result.stats.profile.bytes_written == x.nbytes
    ping_pong, quarters, flag, barrier, scalar = (result.stats.cycles for result in results)
    assert ping_pong == quarters < flag == barrier < scalar


def test_lines_and_the_trace_account_for_work_and_for_waits(kiln):
    profile = kiln.call("Profile", np.ones(65536, np.float32), mode=3, trace=True).stats.profile
    spans = [event for event in json.loads(profile.trace)["traceEvents"] if event["ph"] == "X"]
    waits = [span for span in spans if span.get("cat") == "wait"]
    assert {span["name"] for span in waits} == {"wait: WaitFlag", "wait: PipeBarrier"}
    assert sum(line.busy_cycles for line in profile.lines) == sum(profile.busy_cycles.values())
    for line in profile.lines:
        here = [span for span in waits if span["args"]["line"] == f"{line.file}:{line.line}"]
        assert line.waiting_cycles == sum(span["args"]["cycles"] for span in here)


def rows(blocks):
    return np.arange(16 * blocks, dtype=np.float32).reshape(blocks, 16)


@pytest.mark.parametrize("blocks", [1, 2, 24])
@pytest.mark.parametrize("way", list(WAYS)[: WAYS["no_sync"]])
def test_cores_that_wait_for_each_other_pass_their_rows_on(kiln, way, blocks):
    x = rows(blocks)
    assert_same(kiln.run("Cores", x, which=WAYS[way], blocks=blocks), np.roll(x, 1, 0))


@pytest.mark.parametrize(
    ("way", "line", "kind", "words"),
    [
        ("no_sync", "load", "core-race", "which core 0 writes at " + in_cores("store")),
        ("no_sync", "store", "core-race", "which core 0 reads at " + in_cores("load")),
        ("pointers_unordered", "pointers_unordered", "core-race", "a pointer on core 1 reads"),
        ("one_core_skips", "one_core_skips", "hang", "SyncAll waits for the other cores"),
        ("scalars_unflushed", "scalars_unflushed", "stale-cache", in_cores("scalar_store")),
        ("scalars_cached", "scalars_cached", "stale-cache", "loaded before"),
    ],
)
def test_cores_that_do_not_are_named(kiln, way, line, kind, words):
    findings = failure(kiln, "Cores", rows(4), which=WAYS[way], blocks=4).findings
    pattern = re.escape(in_cores(line)) + f": .*{re.escape(words)}.*\\[{kind}]"
    assert sum(bool(re.fullmatch(pattern, each)) for each in findings) == 1, findings


def test_sync_all_hangs_with_more_blocks_than_cores(kiln):
    error = failure(kiln, "Cores", rows(49), which=WAYS["sync_all"], blocks=49)
    assert "Ascend910B runs 48 blocks at once" in error.message


def test_printing_reaches_the_caller_and_never_the_log(kiln, server, capsys):
    def printed(blocks):
        return "".join(
            f"core {core} has 2.5\n{in_cores('prints')}: DumpTensor 7 (core {core} of {blocks}): "
            f"float32[3] = [{16 * core + 6}, {16 * core + 7}, ?]\n"
            for core in range(blocks)
        )

    result = kiln.call("Cores", rows(2), which=WAYS["prints"], blocks=2)
    assert result.stats.profile.printed == printed(2) == capsys.readouterr().out
    assert failure(kiln, "Cores", rows(3), which=WAYS["prints"], blocks=3).printed == printed(3)
    assert "has 2.5" not in server.log()
