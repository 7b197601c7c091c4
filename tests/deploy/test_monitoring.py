"""The shipped Prometheus configuration, alerts and dashboard, against live replicas."""

import itertools
import json
import math
import re
import subprocess
import time

import numpy as np
import pytest
import yaml

import opkiln
from tests.deploy.support.daemon import DEPLOY, ROOT, program
from tests.deploy.support.fleet import Fleet, host_of
from tests.deploy.support.prometheus import Prometheus, may_replace_dns
from tests.e2e.support.model_folder import X, publish, version_model
from tests.e2e.support.server import wait_until

ALERT_TESTS = ROOT / "tests/deploy/alerts_test.yml"
(RULES,) = (
    group["rules"]
    for group in yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
)
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/opkiln.json").read_text())


@pytest.fixture(scope="module")
def monitored(binary, tmp_path_factory):
    """A fleet, and a Prometheus that has seen calls of one kind arrive on each replica."""
    with Fleet(binary, dns_port=53 if may_replace_dns() else 0) as fleet:
        publish(fleet.models, "m.onnx", version_model(1))
        publish(fleet.models, "damaged.onnx", b"")
        for _ in range(2):
            fleet.add_replica()
        proxy = fleet.add_proxy()
        prometheus = fleet.enter_context(Prometheus(fleet, tmp_path_factory.mktemp("prometheus")))
        clients = [fleet.enter_context(opkiln.connect(s.address)) for s in (proxy, *fleet.replicas)]
        sizes = itertools.count(1)

        def has_rates():
            x = np.ones(next(sizes), np.float32)
            for kiln in clients * 2:
                kiln.run("Add", x, x)
                kiln.run("m", X)
                with pytest.raises(opkiln.Error):
                    kiln.run("m", x)
            time.sleep(0.2)
            rates = prometheus.query('rate(opkiln_requests_total{op="Add"}[1h]) > 0')
            return len(rates) == 2 and prometheus.query('up{job="haproxy"} == 1')

        wait_until(has_rates)
        yield fleet, prometheus


def test_prometheus_finds_each_replica(monitored):
    fleet, prometheus = monitored
    found = {labels["instance"] for labels, _ in prometheus.query('up{job="opkiln"} == 1')}
    assert found == {f"{host_of(replica)}:9464" for replica in fleet.replicas}


@pytest.mark.parametrize(
    "panel", [p for p in DASHBOARD["panels"] if p["type"] != "row"], ids=lambda p: p["title"]
)
def test_every_query_of_the_dashboard_returns_data(monitored, panel):
    fleet, prometheus = monitored
    (variable,) = DASHBOARD["templating"]["list"]
    assert panel["targets"]
    choices = [variable["allValue"], fleet.replicas[0].metrics_address]
    for target, choice in itertools.product(panel["targets"], choices):
        query = target["expr"].replace("$" + variable["name"], choice)
        samples = prometheus.query(query.replace("$__rate_interval", "1h"))
        assert any(math.isfinite(value) for _, value in samples), query
        for label in re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")):
            assert all(label in labels for labels, _ in samples), f"{query} has no {label}"


def test_the_dashboard_offers_each_replica(monitored):
    fleet, prometheus = monitored
    (variable,) = DASHBOARD["templating"]["list"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    offered = {labels[label] for labels, _ in prometheus.query(metric)}
    assert offered == {replica.metrics_address for replica in fleet.replicas}


def test_the_alerts_watch_series_that_exist_and_only_the_damaged_file_trips_one(monitored):
    _, prometheus = monitored
    (group,) = prometheus.api("rules")["groups"]
    assert [rule["name"] for rule in group["rules"]] == [rule["alert"] for rule in RULES]
    for rule in RULES:
        assert len(prometheus.query(rule["expr"])) == (rule["alert"] == "OpkilnModelFails")
        selectors = re.findall(
            r"\b(?:up\b|(?:opkiln|haproxy|process)_\w+)(?:\{.*?\})?", rule["expr"]
        )
        assert selectors
        for selector in selectors:
            # A status code has no series until a call ends with it.
            assert prometheus.query(re.sub(r'code=~".*?"', 'code="OK"', selector)), selector


def test_each_alert_fires_when_it_should():
    subprocess.run([program("promtool"), "test", "rules", ALERT_TESTS], check=True)
    fired = {
        case["alertname"]
        for test in yaml.safe_load(ALERT_TESTS.read_text())["tests"]
        for case in test["alert_rule_test"]
        if case.get("exp_alerts")
    }
    assert fired == {rule["alert"] for rule in RULES}
