"""Graphs behind the proxy, where each replica knows only those that it was sent."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opkiln
from opkiln import dsl
from opkiln._routing import Destination
from opkiln.v1 import kiln_pb2 as pb
from tests.cli.command import Command
from tests.deploy.support.fleet import name_of
from tests.e2e.support.asserts import assert_same, fails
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


def test_a_request_for_one_replica_only_reaches_no_other(fleet, proxy, connect):
    gone, survivor = fleet.replicas
    only_there = Destination(replica=name_of(gone), only_there=True)
    connect(survivor).load_graph(times(2), "prod")
    fleet.kill(gone)
    with fails("UNAVAILABLE"):
        connect(proxy)._ask(pb.DeleteGraphRequest(name="prod"), PATIENCE_SECONDS, only_there)
    assert holders(fleet, connect, "prod") == [survivor]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_load_finds_a_name_and_follows_it(binary, tmp_path, cleanup, fleet, connect, transport):  # noqa: PLR0913, PLR0917
    proxy, (first, second) = fleet.add_proxy(), fleet.replicas

    def successes(replica):
        return replica.metrics().total("opkiln_requests_total", code="OK")

    settled_on(first, proxy, connect).load_graph(times(2), "prod")
    flags = ["--check", "--clients", 3, "--rate", 200, "--transport", transport]
    running = Load(binary, tmp_path, cleanup).start(proxy, "prod", "int64[4]", *flags)
    wait_until(lambda: successes(first) > 20)
    settled_on(second, proxy, connect).load_graph(times(3), "prod")
    wait_until(lambda: successes(second) > 20)
    report = interrupt(running)
    assert (report["wrong"], report["checked"] > 20) == (0, True)
