"""What clients of the proxy see when a replica goes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import numpy as np
import pytest

from opkiln._errors import from_rpc_error, may_have_been_delivered
from tests.deploy.support.fleet import Fleet, name_of, needs_haproxy_3_2
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until
from tests.e2e.support.wire import MIB, Wire, outer_sum

OPERATORS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum}


def call_until(stop, kiln, op, size):
    x, y = np.arange(size, dtype=np.int32) % 1000, np.int32([3])
    while not stop.is_set():
        assert np.array_equal(kiln.run(op, x, y), OPERATORS[op](x, y))


def successes(replica):
    return replica.metrics().total("opkiln_requests_total", code="OK")


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_losing_a_replica_under_load_fails_no_call(fleet, proxy, connect, ending):
    kiln, stop = connect(proxy, retry_seconds=PATIENCE_SECONDS), threading.Event()
    with ThreadPoolExecutor(8) as pool:
        callers = [
            pool.submit(call_until, stop, kiln, op, size)
            for op in OPERATORS
            for size in (4, 1 << 17)
        ]

        def wait_for_successes(replica, more):
            goal = successes(replica) + more
            wait_until(lambda: successes(replica) >= goal or any(c.done() for c in callers))

        try:
            for replica in fleet.replicas:
                wait_for_successes(replica, 20)
            victim, survivor = fleet.replicas
            getattr(victim, ending)()
            proxy.wait_for([survivor])
            wait_for_successes(survivor, 50)
        finally:
            stop.set()
    assert [caller.exception() for caller in callers] == [None] * len(callers)


def test_a_new_call_passes_a_dead_replica_or_is_told_that_it_never_ran(fleet, caller):
    victim, survivor = fleet.replicas
    fleet.kill(victim)
    answered = []

    def is_answered(route):
        try:
            answered.append(caller.who_answers(route))
        except grpc.RpcError as error:
            if may_have_been_delivered(from_rpc_error(error)):
                raise
            return False
        return True

    for route in [None, None, *(f"Op{number}:float32" for number in range(16))]:
        wait_until(partial(is_answered, route))
    assert set(answered) == {name_of(survivor)}


def test_no_other_replica_gets_a_request_that_one_died_with(binary, cleanup):
    fleet = cleanup(Fleet(binary))
    victim = fleet.add_replica("--devices", "Ascend910B", "--device-memory", "10MiB")
    proxy = fleet.add_proxy()
    # The request is small and whole, and waits for the memory that another holds.
    cleanup(Wire(victim)).stream().open(1, "Neg", np.zeros(MIB, np.int32))
    wait_until(lambda: fleet.total("opkiln_requests_in_flight") == 1)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(cleanup(Wire(proxy)).unary, "Execute", outer_sum(4 * MIB)[0])
        wait_until(lambda: fleet.total("opkiln_requests_in_flight") == 2)
        survivor = fleet.add_replica()
        proxy.wait_for(fleet.replicas)
        fleet.kill(victim)
        assert call.exception().code == grpc.StatusCode.UNAVAILABLE
        assert may_have_been_delivered(call.exception())
    assert survivor.metrics().total("opkiln_requests_total") == 0


@pytest.mark.parametrize("ender", ["client", pytest.param("replica", marks=needs_haproxy_3_2)])
def test_a_draining_replica_finishes_its_call_and_gets_no_other(
    fleet, proxy, caller, cleanup, ender
):
    # The result outgrows every buffer on its way, so the replica cannot end the stream before the
    # client has begun to read.
    column, row = np.arange(0, 8 * MIB, 1024, np.int32)[:, None], np.arange(1024, dtype=np.int32)
    stream = cleanup(Wire(proxy)).stream()
    stream.open(1, "Add", column, row)
    wait_until(lambda: fleet.total("opkiln_requests_in_flight") == 1)
    other, draining = sorted(
        fleet.replicas, key=lambda replica: replica.metrics().total("opkiln_requests_in_flight")
    )
    draining.process.terminate()
    proxy.wait_for([other])
    assert {caller.who_answers() for _ in range(4)} == {name_of(other)}
    stream.send_contents(1, column, row)
    if ender == "client":
        stream.half_close()
    assert np.array_equal(stream.finish(1).array(), column + row)
    draining.wait_for_clean_exit()


def test_a_proxy_without_replicas_is_unavailable_until_one_comes(fleet, proxy, caller):
    assert proxy.get("/ready")[0] == 200
    for replica in list(fleet.replicas):
        fleet.kill(replica)
    proxy.wait_for([])
    assert proxy.get("/ready")[0] == 503
    with pytest.raises(grpc.RpcError) as failure:
        caller.who_answers()
    assert failure.value.code() == grpc.StatusCode.UNAVAILABLE

    added = fleet.add_replica()
    proxy.wait_for([added])
    assert caller.who_answers() == name_of(added)
