"""A header of a few bytes may name any size. huge_calls_test.cc tries every operator."""

import numpy as np
import pytest

from tests.e2e.support.asserts import fails
from tests.e2e.support.process import is_sanitized, memory_bytes

each_engine = pytest.mark.parametrize("engine", ["jit", "sim"])
_WINDOW = {"kernel_shape": [65536] * 2, "pads": [65535] * 4}
_PADS = {"pads": [2**31 - 1] * 4}


@each_engine
@pytest.mark.parametrize(
    ("op", "dtypes", "options"),
    [
        ("MaxPool", ["float32"], _WINDOW),
        ("MaxPool", ["float32"], _WINDOW | {"outputs": 2}),
        ("AveragePool", ["float32"], _WINDOW),
        ("Conv", ["float32"] * 2, _PADS),
        ("ConvInteger", ["uint8"] * 2, _PADS),
    ],
)
def test_huge_padding_is_refused(kiln, op, dtypes, options, engine):
    inputs = [np.ones((1, 1, 2, 2), dtype) for dtype in dtypes]
    for method in kiln.run, kiln.compile:
        with fails("INVALID_ARGUMENT", op, "multiply past 2^48"):
            method(op, *inputs, engine=engine, **options)


@each_engine
def test_attention_over_2_to_the_36_keys_is_planned_in_little_memory(start_server, connect, engine):
    server = start_server()
    kiln = connect(server)
    kiln.compile("Attention", *["float32[1,1,1,1]"] * 3, engine=engine)
    before = memory_bytes(server.process, "VmHWM")
    keys = f"float32[1,1,{2**36},1]"
    compiled = kiln.compile("Attention", "float32[1,1,1,1]", keys, keys, engine=engine)
    assert compiled.memory_bytes > 2**39
    assert is_sanitized(server.process) or memory_bytes(server.process, "VmHWM") - before < 64 << 20
