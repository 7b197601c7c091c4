"""Graphs behind the proxy, where each replica knows only those that it was sent."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

import opkiln
from opkiln import dsl
from opkiln._deadline import Deadline
from opkiln._driver import run_sync
from opkiln._routing import Destination
from opkiln.v1 import kiln_pb2 as pb
from tests.cli.command import Command
from tests.deploy.support.fleet import host_of, name_of
from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.decoders import CARRY, by_hand, decoder, steps
from tests.e2e.support.onnx_models import assert_close, onnx_runtime
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until
from tests.e2e.test_graphs import GAP
from tests.load.harness import TRANSPORTS, Load, interrupt

DTYPES = ["int8", "int16", "int32", "int64", "float16", "float32", "float64"]


def test_a_clients_named_graph_is_found_whatever_the_route(proxy, connect):
    kiln = connect(proxy)
    for name in "abc":
        kiln.put_graph(GAP, name)
        for dtype in DTYPES:
            assert_same(
                kiln.run(name, np.array([1], dtype), np.array([4], dtype)), np.array([3], dtype)
            )
        assert name in kiln.graphs()[0].names
        assert kiln.operators(name)[0].name == name
        kiln.delete_graph(name)


def test_a_state_stays_on_its_replica(proxy, connect):
    model = connect(proxy).load_onnx(decoder())

    def decode(seed):
        feeds = list(steps([1 + seed, 1, 5, 1, 200, 1], seed=seed))
        with model.stateful(CARRY) as state:
            logits = [y for each in feeds for y in state.run(each)]
        assert_close(logits, by_hand(onnx_runtime(decoder()), feeds))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(decode, range(8)))


def test_an_operator_follows_its_calls_to_every_replica(fleet, proxy, connect):
    kiln, x = connect(proxy), np.arange(1 << 18, dtype=np.int32)
    doubled = opkiln.operator(lambda x: dsl.vadd(x, x))
    assert_same(kiln.run(doubled, x), 2 * x)
    (first,) = (each for each in fleet.replicas if each.metrics().total("opkiln_requests_total"))
    fleet.kill(first)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: kiln.run(doubled, x), range(8)):
            assert_same(result, 2 * x)


def times(factor):
    graph = opkiln.GraphBuilder()
    graph.output(graph.node("Mul", graph.input("x"), graph.weight("w", np.int64(factor)), name="y"))
    return graph


def holders(fleet, connect, name):
    return [r for r in fleet.replicas if any(name in graph.names for graph in connect(r).graphs())]


def settled_on(replica, proxy, connect):
    """A client of the proxy whose home is this replica."""
    kiln = connect(proxy)
    kiln.run("Neg", connect(replica).upload(1))
    return kiln


def test_every_client_follows_a_name_from_replica_to_replica(
    binary, tmp_path, fleet, proxy, connect
):
    command, other_proxy = Command(binary, tmp_path, "--target", proxy.address), fleet.add_proxy()
    connect(proxy).load_graph(times(2), "prod")
    model = connect(other_proxy).model("prod")

    async def main():
        async with opkiln.aio.connect(proxy.address) as kiln:
            return await kiln.run("prod", 1)

    for factor, replica in enumerate(2 * fleet.replicas, 3):
        settled_on(replica, proxy, connect).load_graph(times(factor), "prod")
        assert holders(fleet, connect, "prod") == [replica]
        assert model.run([1]) == [factor]
        assert asyncio.run(main()) == factor
        assert command.output("run", "prod", 1) == f"{factor}\n"
        assert "prod" in command.output("graph", "list")
        assert [graph.names for graph in connect(proxy).graphs() if graph.names] == [["prod"]]
    command.output("graph", "rm", "prod")
    with fails("NOT_FOUND", "prod"):
        model.run([1])


def test_a_name_stays_where_it_is_beside_the_handles_of_those_who_found_it(fleet, proxy, connect):
    for replica in fleet.replicas:
        name = f"on-{name_of(replica)}"
        connect(replica).load_graph(times(2), name)
        kiln = connect(proxy)
        model, x = kiln.model(name), kiln.upload(5)
        connect(proxy).load_graph(times(3), name)
        assert model.run([x]) == [15]


def test_the_command_line_takes_a_name_from_every_other_replica(
    binary, tmp_path, fleet, proxy, connect
):
    for replica in fleet.replicas:
        connect(replica).load_graph(times(2), "prod")
    (tmp_path / "gap.pb").write_bytes(GAP.SerializeToString())
    command = Command(binary, tmp_path, "--target", proxy.address)
    command.output("graph", "put", "prod", "gap.pb")
    assert len(holders(fleet, connect, "prod")) == 1
    command.output("graph", "save", "prod", "prod.kiln")
    assert command.output("run", "prod.kiln", 1, 4) == "3\n"


@contextmanager
def frozen(replica):
    replica.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        replica.process.send_signal(signal.SIGCONT)


def successes(replica):
    return replica.metrics().total("opkiln_requests_total", code="OK")


@pytest.fixture
def on_loop():
    """`on_loop(coroutine)` runs it on an event loop that lasts for the test."""
    with asyncio.Runner() as runner:
        yield runner.run


def test_no_client_runs_a_graph_that_was_replaced_while_its_replica_hung(  # noqa: PLR0913, PLR0917
    binary, tmp_path, cleanup, fleet, proxy, connect, on_loop
):
    old, new = fleet.replicas
    # Each reader has a name of its own, since one reader's lookup would cure the name for all.
    names = ["blocking", "asyncio", "listed", "shared", *TRANSPORTS]
    writer = settled_on(old, proxy, connect)
    for name in names:
        writer.load_graph(times(2), name)
    blocking, aio_client = connect(proxy).model("blocking"), opkiln.aio.connect(proxy.address)
    aio = on_loop(aio_client.model("asyncio"))
    loads = [
        Load(binary, tmp_path, cleanup).start(
            proxy, name, "int64[4]", "--rate", 50, "--transport", name
        )
        for name in TRANSPORTS
    ]
    # By then every reader has renewed its lease, and has read the epoch.
    warm = time.monotonic() + 1.5
    while time.monotonic() < warm or successes(old) < 250:
        assert blocking.run([1]) == on_loop(aio.run([1])) == [2]
        time.sleep(0.02)

    with frozen(old):
        proxy.wait_for([new])
        for name in names:
            connect(proxy).load_graph(times(3), name)
    proxy.wait_for(fleet.replicas)

    assert blocking.run([1]) == on_loop(aio.run([1])) == [3]
    assert connect(proxy).model("shared").run([1]) == [3]
    # The C++ clients of the loads find the new graph by themselves.
    wait_until(lambda: all(holders(fleet, connect, name) == [new] for name in TRANSPORTS))
    served = successes(new)
    wait_until(lambda: successes(new) > served + 20)
    for load in loads:
        interrupt(load)

    assert [graph.names for graph in connect(old).graphs()] == [["listed"]]
    listed = {graph.hash: graph.names for graph in connect(proxy).graphs() if graph.names}
    assert listed == {blocking.info.hash: sorted(names)}
    command = Command(binary, tmp_path, "--target", proxy.address)
    assert command.output("graph", "list").count("listed") == 1
    on_loop(aio_client.close())


@pytest.mark.parametrize("old_graph", [times(2), GAP], ids=["answers", "refuses"])
def test_a_first_call_that_reaches_an_older_put_is_sent_again(  # noqa: PLR0913, PLR0917
    binary, tmp_path, fleet, proxy, connect, on_loop, old_graph
):
    command = Command(binary, tmp_path, "--target", proxy.address)

    async def with_asyncio():
        async with opkiln.aio.connect(proxy.address) as kiln:
            return await kiln.run("prod", 1)

    def with_a_handle_to_free():
        with connect(proxy).run("prod", 1, keep=True) as kept:
            return kept.numpy()

    for run in (
        lambda: connect(proxy).run("prod", 1),
        lambda: on_loop(with_asyncio()),
        with_a_handle_to_free,
        lambda: int(command.output("run", "prod", 1)),
    ):
        # The call's route leads to the older put in one of these rounds.
        for old, new in fleet.replicas, fleet.replicas[::-1]:
            connect(old).load_graph(old_graph, "prod")
            connect(new).load_graph(times(3), "prod")
            assert run() == 3
            assert holders(fleet, connect, "prod") == [new]
            assert connect(old).status().handles == 0


def test_a_put_waits_for_a_replica_that_pauses(fleet, proxy, connect):
    old, new = fleet.replicas
    connect(old).load_graph(times(2), "prod")
    reader, writer = connect(proxy).model("prod"), settled_on(new, proxy, connect)
    with ThreadPoolExecutor() as pool, frozen(old):
        put = pool.submit(writer.load_graph, times(3), "prod")
        # This is too short for the health checks, and longer than two of the proxy's tries.
        time.sleep(4.5)
        assert not put.done()
    assert put.result().run([1]) == reader.run([1]) == [3]


def test_the_epoch_changes_when_a_replica_leaves_and_when_it_rejoins(fleet, proxy):
    with grpc.insecure_channel(proxy.address) as channel:

        def epoch():
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            _, rpc = check.with_call(b"", PATIENCE_SECONDS, [("opkiln-epoch", "?")])
            return dict(rpc.initial_metadata())["opkiln-epoch"]

        # It also changes once a minute.
        assert len({epoch() for _ in range(8)}) <= 2
        seen, leaver = [epoch()], fleet.replicas[0]
        fleet.kill(leaver)
        proxy.wait_for(fleet.replicas)
        seen.append(epoch())
        fleet.add_replica(host=host_of(leaver))
        proxy.wait_for(fleet.replicas)
        assert len({*seen, epoch()}) == 3


def test_a_handle_and_a_name_on_different_replicas_are_told_apart(fleet, proxy, connect):
    first, second = fleet.replicas
    connect(first).load_graph(times(2), "prod")
    kiln = settled_on(second, proxy, connect)
    model, x = kiln.model("prod"), kiln.upload(5)
    words = f'"prod" is on replica {name_of(first)}', f"handle is on replica {name_of(second)}"
    with fails("NOT_FOUND", *words):
        model.run([x])
    with fails("NOT_FOUND", *words):
        connect(proxy).compile("prod", x)


def test_a_request_for_one_replica_only_reaches_no_other(fleet, proxy, connect):
    gone, survivor = fleet.replicas
    only_there = Destination(replica=name_of(gone), only_there=True)
    connect(survivor).load_graph(times(2), "prod")
    fleet.kill(gone)
    rpcs, message = connect(proxy)._core.rpcs, pb.DeleteGraphRequest(name="prod")
    with fails("UNAVAILABLE"):
        run_sync(rpcs.ask(message, Deadline(PATIENCE_SECONDS), only_there))
    assert holders(fleet, connect, "prod") == [survivor]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_load_finds_a_name_and_follows_it(binary, tmp_path, cleanup, fleet, connect, transport):  # noqa: PLR0913, PLR0917
    proxy, (first, second) = fleet.add_proxy(), fleet.replicas

    settled_on(first, proxy, connect).load_graph(times(2), "prod")
    flags = ["--check", "--clients", 3, "--rate", 200, "--transport", transport]
    running = Load(binary, tmp_path, cleanup).start(proxy, "prod", "int64[4]", *flags)
    wait_until(lambda: successes(first) > 20)
    settled_on(second, proxy, connect).load_graph(times(3), "prod")
    wait_until(lambda: successes(second) > 20)
    report = interrupt(running)
    assert (report["wrong"], report["checked"] > 20) == (0, True)
    assert report["mix"][0]["check"] == "reference"
    assert any("was replaced" in warning for warning in report["warnings"])
