"""Random calls agree with the oracle, and give the same bits however and wherever they run."""

from contextlib import ExitStack

import numpy as np
import pytest

import opkiln
from opkiln._attributes import encode_attribute
from opkiln.v1 import kiln_pb2 as pb
from tests.e2e.support import peer_calls
from tests.e2e.support.asserts import assert_agrees, assert_same, blaming
from tests.e2e.support.calls import (
    GENERATORS,
    WITHOUT_A_TENSOR,
    random_call,
    random_call_in_formats,
)
from tests.e2e.support.calls.draw import pick
from tests.e2e.support.formats import data_of
from tests.e2e.support.oracle import BINARY, UNARY
from tests.e2e.support.samples import SOCS
from tests.e2e.support.server import Server
from tests.e2e.support.wire import chunks_of, described, header, inline

_LONG_SEEDS = 40


def seeded_calls(quick_seeds):
    """Plain elementwise operators differ only in their expression, so they get fewer seeds."""
    calls = [
        pytest.param(
            op,
            draw,
            seed,
            id=f"{op}-{layout}-{seed}",
            marks=[pytest.mark.long] * (seed >= (1 if op in UNARY + BINARY else quick_seeds)),
        )
        for op in GENERATORS
        for layout, draw in [("plain", random_call), ("formats", random_call_in_formats)]
        if layout == "plain" or op not in WITHOUT_A_TENSOR
        for seed in range(_LONG_SEEDS)
    ]
    return pytest.mark.parametrize(("op", "draw", "seed"), calls)


def in_header(tensor):
    """Contents that may decide a shape are inline, and all others follow in chunks."""
    if tensor is None:
        return pb.Tensor()
    data = data_of(tensor)
    message = inline(data) if data.ndim <= 1 and data.size <= 16 else described(data)
    if isinstance(tensor, opkiln.Tensor):
        message.format, message.ori_format = tensor.format, tensor.ori_format
        message.ori_shape.extend(tensor.ori_shape)
    return message


def run_in_random_chunks(stream, op, inputs, options, rng):
    fields = {name: options[name] for name in ("outputs", "out_dtype") if name in options}
    attrs = {name: encode_attribute(value) for name, value in options.items() if name not in fields}
    tensors = [*map(in_header, inputs)]
    stream.send(1, header=header(op, *tensors, attrs=attrs, **fields))
    pending = [
        chunks_of(x, index, size=min(x.nbytes // rng.integers(1, 12) + 1, 1 << 20))
        for index, x in enumerate(map(data_of, inputs))
        if x is not None and not tensors[index].data
    ]
    while pending := [chunks for chunks in pending if chunks]:
        stream.send(1, chunks=[pick(rng, pending).pop(0)])
    return stream.finish(1).arrays()


@pytest.fixture(scope="module")
def other_clients(binary, isa_clients, shared_cache):
    """Clients of servers that differ. Most load from disk the kernels that another compiled."""
    flags = [*shared_cache, "--threads"]
    # The default server already has the widest instruction set.
    _, *narrower = isa_clients.items()
    with ExitStack() as stack:
        servers = {count: stack.enter_context(Server(binary, *flags, count)) for count in (1, 5)}
        yield dict(narrower) | {
            f"{count} threads": stack.enter_context(opkiln.connect(server.address))
            for count, server in servers.items()
        }


def test_every_operator_has_random_calls(kiln):
    # Random graphs hold those that run graphs or take sequences.
    names = {op.name for op in kiln.operators() if op.family not in ("Control", "Sequences")}
    assert names == GENERATORS.keys() | peer_calls.GENERATORS.keys()


@seeded_calls(quick_seeds=4)
def test_a_random_call_has_one_right_answer(kiln, other_clients, stream, op, draw, seed):  # noqa: PLR0913, PLR0917
    inputs, options = draw(op, seed)
    first = assert_agrees(kiln, op, *inputs, **options)

    others = {
        name: client.call(op, *inputs, **options).outputs for name, client in other_clients.items()
    }
    others |= {soc: kiln.call(op, *inputs, soc=soc, **options).outputs for soc in SOCS}
    rng = np.random.default_rng(seed)
    others["chunks"] = run_in_random_chunks(stream, op, inputs, options, rng)
    for name, outputs in others.items():
        with blaming(name, op, inputs, options):
            for actual, expected in zip(outputs, first, strict=True):
                assert_same(data_of(actual), data_of(expected))
