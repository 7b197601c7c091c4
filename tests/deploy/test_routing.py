"""Which replica the proxy picks for a call that uses no handle."""

import subprocess
from collections import Counter

import numpy as np

from tests.deploy.support.caller import Caller
from tests.deploy.support.fleet import host_of, name_of, needs_haproxy_3_2
from tests.e2e.support.server import PATIENCE_SECONDS

# They differ only after a comma, where HAProxy's usual reading of a header would stop.
ROUTES = [f"Add:float32,dtype{number}" for number in range(32)]


def homes(caller, proxy, routes=ROUTES):
    """Where each route goes when nothing else is going on."""
    found = {}
    for route in routes:
        proxy.wait_for_streams(0)
        found[route] = caller.who_answers(route)
    return found


def test_a_quiet_key_stays_on_one_replica_and_many_keys_use_both(fleet, proxy, caller):
    first = homes(caller, proxy)
    assert set(first.values()) == set(map(name_of, fleet.replicas))
    # An odd number of calls, so that taking turns could not give the same answers again.
    assert homes(caller, proxy, ROUTES[:1]).items() <= first.items()
    assert homes(caller, proxy) == first


@needs_haproxy_3_2
def test_proxies_that_met_the_replicas_in_another_order_agree(fleet, proxy, caller, cleanup):
    fleet.add_replica()
    proxy.wait_for(fleet.replicas)
    fleet.dns.records["opkiln"].reverse()
    other = fleet.add_proxy()
    assert homes(cleanup(Caller(other.address)), other) == homes(caller, proxy)


def test_a_hot_key_spills_over_but_keeps_most_of_its_streams_at_home(fleet, proxy, caller):
    (home,) = homes(caller, proxy, ROUTES[:1]).values()
    proxy.wait_for_streams(0)
    streams = Counter(caller.open_stream(ROUTES[0]).replica for _ in range(16))
    assert set(streams) == set(map(name_of, fleet.replicas))
    assert 8 < streams[home] <= 12


def test_calls_without_a_route_go_to_the_least_busy_replica(proxy, caller):
    streams = [caller.open_stream() for _ in range(8)]
    relieved = streams[0].replica
    for stream in streams:
        if stream.replica == relieved:
            stream.close()
    proxy.wait_for_streams(4)
    assert {caller.open_stream().replica for _ in range(4)} == {relieved}


def test_a_replica_that_dns_adds_takes_some_keys_and_no_other_key_moves(fleet, proxy, caller):
    before = homes(caller, proxy)
    added = fleet.add_replica()
    proxy.wait_for(fleet.replicas)
    after = homes(caller, proxy)
    assert {after[route] for route in ROUTES if after[route] != before[route]} == {name_of(added)}


def test_a_replica_that_dns_drops_gets_no_new_call(fleet, proxy, caller):
    kept, dropped = fleet.replicas
    fleet.dns.records["opkiln"].remove(host_of(dropped))
    proxy.wait_for([kept])
    assert set(homes(caller, proxy, [*ROUTES, None]).values()) == {name_of(kept)}


def test_python_clients_compile_a_kernel_on_one_replica_only(fleet, proxy, connect):
    x = np.float32([1, 2])
    for _ in range(5):
        proxy.wait_for_streams(0)
        with connect(proxy) as kiln:
            assert kiln.run("Add", x, x).tolist() == [2, 4]
    compiles = [replica.metrics().total("opkiln_compiles_total") for replica in fleet.replicas]
    assert sorted(compiles) == [0, 1]


def test_the_command_line_and_python_choose_the_same_replica(binary, fleet, proxy, connect):
    for op in ("Add", "Sub", "Mul", "Div", "Max", "Min"):
        proxy.wait_for_streams(0)
        command = [binary, "run", op, "[1]", "[2]", "--dtype=float32", "--target", proxy.address]
        subprocess.run(command, check=True, timeout=PATIENCE_SECONDS)
        proxy.wait_for_streams(0)
        with connect(proxy) as kiln:
            assert kiln.call(op, np.float32([1]), np.float32([2])).stats.cache == "plan"
    assert fleet.total("opkiln_compiles_total") == 6
