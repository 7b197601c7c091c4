"""A call that is one long tile holds up neither other calls nor its own end."""

import numpy as np
import pytest

from tests.e2e.support.asserts import assert_error, assert_same
from tests.e2e.support.graphs import graph, node
from tests.e2e.support.server import wait_until
from tests.e2e.support.wire import MIB, header, inline

# The remainder of a huge number by a tiny one takes microseconds, so each tile here takes minutes.
SLOW = [node("ramp", "Range", "one", "count", "one"), node("m0", "Add", "ramp", "x")]
for i in range(50):
    SLOW += [
        node(f"a{i}", "Max", f"m{i}", "m0"),
        node(f"m{i + 1}", "Mod", f"a{i}", "tiny", attrs={"fmod": {"i": 1}}),
    ]
ENDS = {
    "sort": node("y", "TopK", "m50", attrs={"k": {"i": 2}}),
    "scan": node("y", "CumSum", "m50", attrs={"axis": {"i": 0}}),
}


@pytest.mark.parametrize("engine", ["jit", "sim"])
@pytest.mark.parametrize("end", ENDS)
def test_others_pass_a_long_call_which_then_stops_when_told(start_graphs, end, engine):
    graphs = start_graphs("--threads", 1)
    constants = {"one": np.array(1.0), "count": np.array(16.0 * MIB), "tiny": np.array(3e-300)}
    graphs.put(graph("x", [*SLOW, ENDS[end]], "y", **constants), "slow")
    huge = inline(np.float64([1e300]))
    stream = graphs.wire.stream()
    for call in 1, 2:
        stream.send(call, header=header("slow", huge, engine=engine))
    wait_until(lambda: graphs.wire.device().busy_seconds > 0.01)

    x = np.arange(MIB // 2, dtype=np.int32)
    assert_same(graphs.run("Neg", x, engine=engine), -x)
    stream.send(3, header=header("slow", huge, engine=engine, timeout_seconds=0.2))
    assert_error(stream.finish(3).error, "DEADLINE_EXCEEDED")
    for call in 1, 2:
        stream.send(call, cancel=True)
        assert_error(stream.finish(call).error, "CANCELLED")
    # Its memory is free only once its tile has stopped.
    wait_until(lambda: graphs.wire.device().used_bytes == graphs.resident_bytes()[0])
