"""Runs an elementwise operator on each of its inputs' tails, as calls of their own."""

import numpy as np

from opkiln._attributes import encode_attribute
from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support import oracle
from tests.e2e.support.asserts import assert_between, blaming
from tests.e2e.support.samples import tails
from tests.e2e.support.wire import header, inline

_MOST_IN_A_BATCH = 64


def _run_in_batches(wire, headers):
    """A message costs many times what so small a call does."""
    messages = [
        pb.StreamRequest(call_id=call, header=each).SerializeToString()
        for call, each in enumerate(headers)
    ]
    stream = wire.stream()
    for start in range(0, len(messages), _MOST_IN_A_BATCH):
        stream.send(0, batch=messages[start : start + _MOST_IN_A_BATCH])
    stream.half_close()
    return [stream.finish(call).array() for call in range(len(messages))]


def assert_tails_agree(wires, op, *inputs, **attributes):
    """`inputs` have one axis, of one length. `wires` are connections by name."""
    (allowed,) = oracle.expect(op, *inputs, **attributes)
    attrs = {name: encode_attribute(value) for name, value in attributes.items()}
    calls = zip(*map(tails, inputs), strict=True)
    headers = [header(op, *map(inline, pieces), attrs=attrs) for pieces in calls]
    for name, wire in wires.items():
        with blaming(name, op, inputs, attributes):
            results = _run_in_batches(wire, headers)
            assert [y.shape for y in results] == [x.shape for x in tails(inputs[0])]
            assert_between(np.concatenate(results, casting="no"), *allowed, "in tails")
