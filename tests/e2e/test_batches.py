"""Several messages of a stream in one."""

import numpy as np
import pytest

from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support.asserts import assert_error, assert_same
from tests.e2e.support.samples import ramp
from tests.e2e.support.wire import MIB, chunks_of, described, header, inline

X = np.int32([1, 2, 3, 4])


def message(call_id, **fields):
    return pb.StreamRequest(call_id=call_id, **fields).SerializeToString()


def negation(call_id, x=X):
    return message(call_id, header=header("Neg", inline(x)))


def test_answers_come_in_batches_only_after_a_batch(stream):
    for call_id in range(1, 201):
        stream.send_bytes(negation(call_id))
    assert not any(stream.read().batch for _ in range(200))
    stream.send(0, batch=[negation(300 + i, X + i) for i in range(64)])
    assert len(stream.read().batch) == 64
    for i in range(64):
        assert_same(stream.finish(300 + i).array(), -(X + i))


def test_a_batch_holds_any_message_and_a_failure_ends_its_call_alone(stream):
    large = ramp(2 * MIB)
    batch = [
        message(1, header=header("Neg", described(X))),
        message(2, header=header("Ngeate", inline(X))),
        message(3, header=header("Neg", described(X))),
        negation(4, large),
        message(3, cancel=True),
        message(1, chunks=chunks_of(X, 0)),
    ]
    stream.send(0, batch=batch)
    assert_same(stream.finish(1).array(), -X)
    assert_error(stream.finish(2).error, "NOT_FOUND", "Ngeate")
    assert_error(stream.finish(3).error, "CANCELLED")
    assert_same(stream.finish(4).array(), -large)


@pytest.mark.parametrize(
    ("call_id", "batch", "words"),
    [
        (0, [negation(i) for i in range(65)], "65 messages"),
        (0, [message(0, batch=[negation(1)])], "no batch in it"),
        (1, [negation(1)], "no other field"),
        (0, [b"\xff"], "not a valid"),
    ],
    ids=["long", "nested", "with an id", "garbled"],
)
def test_a_malformed_batch_ends_the_stream(stream, call_id, batch, words):
    stream.send(call_id, batch=batch)
    assert_error(stream.read_to_end(), "INVALID_ARGUMENT", words)
