"""Replicas behind the real HAProxy, with the shipped configuration.

Each process has a loopback address of its own and the shipped ports, as a container would.
"""

import csv
import itertools
import secrets
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.deploy.support.caller import Caller
from tests.deploy.support.daemon import DEPLOY, Daemon, program
from tests.deploy.support.dns import Dns
from tests.e2e.support.server import Server, wait_until

COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
REPLICA_VARIABLES = COMPOSE["services"]["opkiln"]["environment"]


def _haproxy_is_at_least(version):
    command = [program("haproxy"), "-cc", f"version_atleast({version})"]
    return subprocess.call(command) == 0


needs_haproxy_3_2 = pytest.mark.skipif(
    not _haproxy_is_at_least("3.2"), reason="only the shipped HAProxy, 3.2, can do this"
)


def host_of(process):
    return process.address.partition(":")[0]


def name_of(replica):
    """What the replica calls itself in headers and handles."""
    with Caller(replica.address) as direct:
        return direct.who_answers()


class Proxy(Daemon):
    def __init__(self, host, dns, **variables):
        self.address = f"{host}:50051"
        self.http_address = f"{host}:8000"
        folder = DEPLOY / "haproxy"
        variables.update(PROXY_ADDRESS=host, PROXY_FOLDER=folder, PROXY_NAMESERVER=dns.address)
        command = [program("haproxy"), "-db", "-f", folder / "haproxy.cfg"]
        super().__init__(command, f"{host}:8404", variables)

    def _slots(self):
        """HAProxy's statistics of each slot that DNS has filled."""
        return [row for row in csv.DictReader(self.get("/;csv")[1].splitlines()) if row["addr"]]

    def hosts_in_service(self, backend):
        return {
            slot["addr"].partition(":")[0]
            for slot in self._slots()
            if slot["# pxname"] == backend and slot["status"].startswith("UP")
        }

    def wait_for_streams(self, count):
        """HAProxy may count a stream for a moment after its client has seen the end."""
        wait_until(lambda: sum(int(slot["scur"]) for slot in self._slots()) == count)

    def wait_for(self, replicas):
        """Waits until exactly these replicas get new calls."""
        wanted = set(map(host_of, replicas))
        backends = "by_route", "least_busy", "rest"
        wait_until(lambda: all(wanted == self.hosts_in_service(each) for each in backends))


class Fleet(ExitStack):
    """Starts empty. Leaving its `with` block ends every process."""

    def __init__(self, binary, dns_port=0):
        super().__init__()
        self._binary = binary
        # Random, so that two runs of the tests can share a machine.
        network = f"127.{1 + secrets.randbelow(254)}.{secrets.randbelow(256)}"
        self._hosts = (f"{network}.{number}" for number in itertools.count(1))
        self.dns = self.enter_context(Dns(self.new_host(), dns_port))
        self.dns.records.update(opkiln=[], haproxy=[])
        self.replicas = []
        self.models = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def new_host(self):
        return next(self._hosts)

    def add_replica(self, *flags, host=None):
        host = host or self.new_host()
        addresses = ["--listen", f"{host}:50051", "--metrics", f"{host}:9464"]
        addresses += ["--http", f"{host}:8000"]
        variables = REPLICA_VARIABLES | {"OPKILN_GRAPH_DIR": str(self.models)}
        replica = Server(self._binary, *addresses, *flags, variables=variables)
        self.enter_context(replica)
        # Only the tests of draining need to wait for a clean exit.
        self.callback(replica.kill)
        self.replicas.append(replica)
        if host not in self.dns.records["opkiln"]:
            self.dns.records["opkiln"].append(host)
        return replica

    def named(self, name):
        (replica,) = (replica for replica in self.replicas if name_of(replica) == name)
        return replica

    def total(self, metric, **labels):
        return sum(replica.metrics().total(metric, **labels) for replica in self.replicas)

    def kill(self, replica):
        """Its address stays in DNS, as it does for a while after a crash."""
        replica.kill()
        self.replicas.remove(replica)

    def add_proxy(self, host=None, **variables):
        host = host or self.new_host()
        proxy = self.enter_context(Proxy(host, self.dns, **variables))
        self.dns.records["haproxy"].append(host)
        proxy.wait_for(self.replicas)
        return proxy
