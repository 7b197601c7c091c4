"""How `opkiln load` paces, times and counts its calls, and how a run ends."""

import os
import pty
import select
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.e2e.support.process import mappings
from tests.e2e.support.server import PATIENCE_SECONDS, wait_until
from tests.load.harness import NEG, TRANSPORTS, Load, interrupt
from tests.load.mock_server import negate


@pytest.fixture
def load(binary, tmp_path, cleanup):
    return Load(binary, tmp_path, cleanup)


def served(server, **labels):
    return server.metrics().total("opkiln_requests_total", **labels)


def assert_slowest_took(latencies, total, count, seconds):
    """By the lowest percentile that lies among the `count` slowest of `total` calls."""
    shares = {"p50": 0.5, "p90": 0.1, "p99": 0.01, "p999": 0.001, "max": 0}
    name = next(name for name, share in shares.items() if share * total < count)
    assert latencies[name] >= seconds * 1e6


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("pace", ["--concurrency=7", "--rate=200"])
def test_it_counts_what_the_server_counts(load, start_server, pace, transport):
    server = start_server()
    call = ["Add", "float32[1024]", "float32[1024]", "--transport", transport]
    report = load.report(server, *call, pace, "--streams", 3, "--duration", "200ms", status=None)
    assert report["errors"] == 0
    wait_until(lambda: served(server) == report["requests"] + 3)
    assert report["per_second"] == pytest.approx(report["requests"] / report["seconds"])
    assert report["bytes_per_second"] == pytest.approx(report["per_second"] * 3 * 4096)
    assert sum(part["requests"] for part in report["timeline"]["intervals"]) == report["requests"]
    latency = report["latency_us"]
    assert 0 < latency["p50"] <= latency["p99"] <= latency["p999"] <= latency["max"]


@pytest.mark.parametrize("flags", [[], ["--shared-memory"]], ids=["socket", "shared"])
def test_it_keeps_to_the_socket_unless_it_is_told_to_share_memory(load, start_server, flags):
    server, seen = start_server(), []
    call = ["Add", "float32[262144]", "float32[262144]", "--check", "--duration", "1s"]
    with ThreadPoolExecutor() as pool:
        run = pool.submit(load.report, server, *call, *flags)
        wait_until(lambda: seen.extend(mappings(server.process)) or run.done())
    assert run.result()["requests"] > 0
    assert any("memfd:" in line for line in seen) == bool(flags)


def test_shared_memory_is_refused_where_there_is_none(load):
    address = load.mock(negate).address
    assert "behind a proxy" in load.failure(1, "load", *NEG, "--shared-memory", "--target", address)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_closed_loop_keeps_as_many_calls_in_flight_as_asked(load, server, transport):
    flags = ["--concurrency", 11, "--streams", 4, "--duration", "1ns", "--transport", transport]
    assert load.report(server, *NEG, *flags)["requests"] == 11


def test_an_open_loop_offers_its_rate_and_sends_nothing_early(load):
    times = []
    mock = load.mock(lambda call: times.append(time.monotonic()) or negate(call))
    report = load.report(mock, *NEG, "--rate", 40, "--duration", "0.5", "--streams", 1, status=None)
    assert report["requests"] + report["unsent"] == 20
    assert report["offered_per_second"] == 40
    assert all(at - times[0] >= number / 40 for number, at in enumerate(times[1:]))


def test_poisson_arrivals_follow_the_seed(load, server):
    def offered(seed):
        flags = ["--rate", 5000, "--arrivals", "poisson", "--duration", "40ms", "--seed", seed]
        report = load.report(server, *NEG, *flags, status=None)
        return report["requests"] + report["unsent"]

    counts = [offered(seed) for seed in (1, 2, 3)]
    assert counts == [pytest.approx(200, abs=70)] * 3
    assert len(set(counts)) > 1
    assert offered(1) == counts[0]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_each_client_has_a_connection_of_its_own(load, transport):
    mock = load.mock()
    load.report(mock, *NEG, "--clients", 5, "--duration", "1ns", "--transport", transport)
    assert len({call.peer for call in mock.calls[5:]}) == 5
    assert {call.method for call in mock.calls} == {transport}


def test_the_warm_up_is_sent_but_not_measured(load):
    mock = load.mock(lambda call: grpc.StatusCode.INTERNAL if call.number == 1 else negate(call))
    report = load.report(mock, *NEG, "--warmup", "1ns", "--duration", "1ns")
    assert (len(mock.calls), report["requests"], report["errors"]) == (3, 1, 0)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_calls_that_a_stall_holds_back_count_from_when_they_were_due(load, transport):
    mock = load.mock(lambda call: time.sleep(0.6 if call.number == 1 else 0) or negate(call))
    flags = ["--rate", 100, "--duration", "0.5", "--streams", 1, "--max-in-flight", 1]
    report = load.report(mock, *NEG, *flags, "--transport", transport, status=None)
    # Only one call was slow to answer. Timed from when they were sent, the rest would look quick.
    assert report["latency_us"]["p50"] >= 300_000
    assert report["requests"] + report["unsent"] == 50
    assert report["generator"]["behind"]


def stop_for_a_second(process, server):
    """Stops either end of a load of 200 calls a second, and waits until its backlog is served."""
    wait_until(lambda: served(server) > 5)
    process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    process.send_signal(signal.SIGCONT)
    wait_until(lambda: served(server) > 220)


def test_a_stopped_server_shows_in_every_call_that_came_due_meanwhile(load, start_server):
    server = start_server()
    process = load.start(server, *NEG, "--rate", 200, "--streams", 1)
    stop_for_a_second(server.process, server)
    report = interrupt(process)
    assert_slowest_took(report["latency_us"], report["requests"], count=80, seconds=0.5)


def test_a_stopped_generator_says_that_it_fell_behind(load, start_server):
    server = start_server()
    process = load.start(server, *NEG, "--rate", 200, "--streams", 1)
    stop_for_a_second(process, server)
    report = interrupt(process)
    assert_slowest_took(report["send_delay_us"], report["requests"], count=80, seconds=0.5)
    assert report["generator"]["behind"]
    assert any("fell behind" in warning for warning in report["warnings"])


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_hung_server_ends_the_run_and_every_due_call_is_accounted_for(load, transport):
    mock = load.mock(lambda call: None if call.number else negate(call))
    flags = ["--rate", "1e7", "--duration", "100ms", "--streams", 1, "--max-in-flight", 3]
    flags += ["--drain-timeout", "2s", "--transport", transport]
    report = load.report(mock, *NEG, *flags, status=1)
    assert report["errors_by_code"] == {"CANCELLED": 3}
    assert report["unsent"] == 1_000_000 - 3
    assert report["latency_us"]["p99"] is None


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_errors_are_counted_by_code_and_refusals_are_timed_apart(load, transport):
    def answer(call):
        if call.number == 4:
            time.sleep(0.2)
            return grpc.StatusCode.RESOURCE_EXHAUSTED
        return grpc.StatusCode.INTERNAL if call.number else negate(call)

    flags = ["--concurrency", 4, "--streams", 1, "--duration", "1ns", "--transport", transport]
    report = load.report(load.mock(answer), *NEG, *flags, status=1)
    assert report["errors_by_code"] == {"RESOURCE_EXHAUSTED": 1, "INTERNAL": 3}
    assert report["refusal_latency_us"]["p50"] >= 200_000
    assert (report["per_second"], report["latency_us"]["max"]) == (0, None)


def test_48_clients_overload_a_server_and_both_ends_count_the_same(load, start_server):
    server = start_server("--devices", "Ascend910B", "--device-memory", "6MiB", "--queue-depth", 0)
    call = ["Add", "float32[1024,1]", "float32[1024]", "--clients", 48, "--streams", 1]
    flags = ["--rate", 20_000, "--duration", "50ms", "--max-errors", "100%"]
    report = load.report(server, *call, *flags)
    refused = report["errors_by_code"]["RESOURCE_EXHAUSTED"]
    assert report["errors"] == refused
    assert report["requests"] + report["unsent"] == 1000
    assert 0 < report["per_second"] < report["offered_per_second"]
    wait_until(lambda: served(server) == report["requests"] + 48)


def test_a_server_that_dies_leaves_errors_and_a_report(load, start_server):
    server = start_server()
    process = load.start(server, *NEG, "--concurrency", 2, "--streams", 1)
    wait_until(lambda: served(server) > 5)
    server.kill()
    time.sleep(0.2)
    assert "UNAVAILABLE" in interrupt(process)["errors_by_code"]
    assert process.returncode == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_early_with_its_reports(load, number):
    mock = load.mock()
    process = load.start(mock, *NEG, "--streams", 1, "--html", load.folder / "report.html")
    wait_until(lambda: len(mock.calls) > 3)
    report = interrupt(process, number)
    assert (process.returncode, report["interrupted"]) == (0, True)
    assert report["requests"] == len(mock.calls) - 1
    assert "interrupted" in (load.folder / "report.html").read_text()


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_ctrl_c_does_not_wait_for_a_hung_server(load, transport):
    mock = load.mock(lambda call: None if call.number else negate(call))
    process = load.start(mock, *NEG, "--drain-timeout", "10m", "--transport", transport)
    wait_until(lambda: len(mock.calls) == 2)
    assert interrupt(process)["errors_by_code"] == {"CANCELLED": 1}
    assert process.returncode == 1


def test_a_terminal_gets_a_progress_line(load, server):
    screen, terminal = pty.openpty()
    process = load.start(server, *NEG, "--rate", 50, stderr=terminal)
    shown = b""
    while b"errors" not in shown:
        assert select.select([screen], [], [], PATIENCE_SECONDS)[0]
        shown += os.read(screen, 1024)
    assert interrupt(process)["requests"] > 0
    assert b"\rmeasuring, " in shown
    assert b"\n" not in shown
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("flags", "failed"),
    [
        ("--max-errors 25% --max-p99 10m --min-rate 0.001", []),
        ("--max-errors 24%", ["max_errors"]),
        ("--max-errors 25% --max-p99 1ns", ["max_p99"]),
        ("--min-rate 1e8", ["max_errors", "min_rate"]),
    ],
)
def test_thresholds_set_the_exit_status(load, flags, failed):
    mock = load.mock(lambda call: grpc.StatusCode.INTERNAL if call.number == 2 else negate(call))
    pace = ["--concurrency", 4, "--streams", 1, "--duration", "1ns"]
    report = load.report(mock, *NEG, *pace, *flags.split(), status=1 if failed else 0)
    assert [item["name"] for item in report["thresholds"] if not item["passed"]] == failed


def test_a_sweep_closes_in_on_the_highest_rate_that_passed(load):
    # It answers the first call, 10 at 100/s and 20 at 200/s, and is full ever after.
    full = grpc.StatusCode.RESOURCE_EXHAUSTED
    mock = load.mock(lambda call: negate(call) if call.number <= 30 else full)
    flags = ["--sweep", "--max-p99", "10m", "--duration", "100ms", "--streams", 1]
    report = load.report(mock, *NEG, *flags)
    steps = [(step["rate"], step["passed"]) for step in report["sweep"]["steps"]]
    assert steps == [(100, True), (200, True)] + [(r, False) for r in (400, 283, 238, 218, 209)]
    assert (report["sweep"]["best_rate"], report["requests"]) == (200, 20)


def test_a_sweep_fails_if_no_rate_meets_the_limit(load, server):
    flags = ["--sweep", "--rate", 400, "--max-p99", "1ns", "--duration", "100ms"]
    sweep = load.report(server, *NEG, *flags, status=1)["sweep"]
    assert [step["rate"] for step in sweep["steps"]] == [400, 200, 100]
    assert sweep["best_rate"] is None


@pytest.mark.parametrize(
    ("status", "line", "cause"),
    [
        (2, "", "the operator is missing"),
        (2, "Neg 1 --duration 0", "--duration: it must be above 0"),
        (2, "Neg 1 --rate 0", '--rate: "0" is not a number of calls a second'),
        (2, "Neg 1 --rate nan", '--rate: "nan"'),
        (2, "Neg 1 --rate 5 --concurrency 2", "give only one"),
        (2, "Neg 1 --arrivals poisson", "give --rate too"),
        (2, "Neg 1 --transport tcp", '"tcp" is neither stream nor unary'),
        (2, "Neg 1 --transport unary --shared-memory", "unary calls cannot go through shared"),
        (2, "Neg 1 --max-errors 1", "such as 0.1%"),
        (2, "Neg 1 --sweep", "give --max-p99"),
        (2, "Neg 1 --clients 3 --concurrency 2", "without a call"),
        (2, "Neg float32[n]", '"n" is not a number'),
        (1, "Neg 1 --duration 10m --html missing/report.html", '"missing/report.html": cannot'),
        (1, "Sofmax 1", 'did you mean "Softmax"'),
        (1, "Add int8[2] int8[3] --duration 10m", "cannot broadcast"),
    ],
)
def test_a_mistake_stops_it_before_any_load(load, server, status, line, cause):
    assert cause in load.failure(status, "load", *line.split(), "--target", server.address)
