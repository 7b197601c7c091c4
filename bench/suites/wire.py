"""A float32 Add over loopback from C++, against a conventional service and a raw stream.

opkiln's client uses an open stream. The conventional service has unary RPCs with `bytes` fields.
"Tuned malloc" is that service with opkiln's malloc settings at both ends. The raw stream moves the
same bytes between arrays and computes nothing, so it is the limit. Both are in bench/native. For
pipelined calls, each client has one thread and one connection, and the conventional one uses gRPC's
asynchronous interface.

At 1 MiB, three quarters of the time is the operating system's, and the raw stream is no faster than
opkiln. Other frame sizes and flow-control windows do not help.
"""

from contextlib import ExitStack
from dataclasses import replace

from bench import report
from bench.call import Burst
from bench.comparison import OPKILN
from bench.process import NATIVE, start_opkiln, start_server
from bench.race import compete
from bench.settings import Settings
from bench.worker import Worker, start_worker
from bench.workloads.round_trips import LARGE, MEDIUM, ROUND_TRIPS, SMALL, RoundTrip

UNARY, TUNED_UNARY, RAW = "Unary protobuf", "Unary, tuned malloc", "Raw stream"
CLIENTS = {OPKILN: "opkiln_caller", UNARY: "unary_add", TUNED_UNARY: "unary_add", RAW: "raw_stream"}
# The settings of transport::TuneProcess.
TUNED_MALLOC = f"glibc.malloc.mmap_threshold={32 << 20}:glibc.malloc.trim_threshold={256 << 20}"
ENVIRONMENTS = {TUNED_UNARY: {"GLIBC_TUNABLES": TUNED_MALLOC}}
TARGETS_OVER_UNARY = {LARGE: 2.3, MEDIUM: 2.5, SMALL: 1.3}
ROUNDS = 41
TURN_SECONDS = 0.05

IN_FLIGHT = [4, 16, 64, 256]
BURST_CALLS = 1024
BURST_ROUNDS = 13


class Services:
    """The servers, and C++ clients of them, which last as long as `stack`."""

    def __init__(self, stack: ExitStack, isa: str | None) -> None:
        self._stack = stack
        self.addresses = {OPKILN: stack.enter_context(start_opkiln(isa))}
        for name in (UNARY, TUNED_UNARY, RAW):
            command = NATIVE / CLIENTS[name], "serve"
            server = start_server(*command, environment=ENVIRONMENTS.get(name))
            self.addresses[name] = stack.enter_context(server)

    def connect(self, name: str) -> Worker:
        command = NATIVE / CLIENTS[name], self.addresses[name]
        client = start_worker(name, *command, environment=ENVIRONMENTS.get(name))
        return self._stack.enter_context(client)


def run(settings: Settings) -> list[report.Target]:
    targets = []
    with ExitStack() as stack:
        services = Services(stack, settings.isa)
        if round_trips := settings.workloads(ROUND_TRIPS):
            report.print_heading(
                "Round trips",
                "Microseconds for a float32 Add, from the client's arrays to its array.",
            )
            report.print_header(
                "Each input", *CLIENTS, "Unary / opkiln", "Tuned / opkiln", "opkiln / raw"
            )
            clients = {name: services.connect(name) for name in CLIENTS}
            for round_trip in round_trips:
                targets += print_round_trip(round_trip, clients, settings)
        if settings.picks("Pipelined"):
            targets.append(print_pipelined(services, settings))
    return targets


def print_round_trip(
    round_trip: RoundTrip, clients: dict[str, Worker], settings: Settings
) -> list[report.Target]:
    add = round_trip.case()
    # The raw stream does no arithmetic: it answers with the first input.
    echo = replace(add, expected=add.inputs[0])
    entries = {name: (client, echo if name == RAW else add) for name, client in clients.items()}
    times = compete(entries, settings.folder, settings.rounds(ROUNDS), TURN_SECONDS)
    over_unary, under_raw = times[UNARY] / times[OPKILN], times[OPKILN] / times[RAW]
    ratios = over_unary, times[TUNED_UNARY] / times[OPKILN], under_raw
    cells = [*map(report.microseconds, times.values()), *map(report.times, ratios)]
    report.print_row(round_trip.name, *cells)
    what, limit = f"{round_trip.name} Add", TARGETS_OVER_UNARY[round_trip]
    label = f"{what}, against unary protobuf"
    return [
        report.Target(f"{what}: unary protobuf / opkiln", over_unary, "at least", limit, label),
        report.Target(f"{what}: opkiln / raw stream", under_raw, "at most", 1.2),
    ]


def print_pipelined(services: Services, settings: Settings) -> report.Target:
    names, add = [OPKILN, UNARY], SMALL.case()
    entries = {
        (name, calls): (services.connect(name), replace(add, burst=Burst(BURST_CALLS, calls)))
        for calls in IN_FLIGHT
        for name in names
    }
    times = compete(entries, settings.folder, settings.rounds(BURST_ROUNDS), turn_seconds=0.05)
    rates = {key: BURST_CALLS * 1e9 / time for key, time in times.items()}
    report.print_heading("Pipelined calls", f"Calls a second, for an Add of {SMALL.name} inputs.")
    report.print_header("In flight", *names)
    for calls in IN_FLIGHT:
        report.print_row(str(calls), *(report.figure(rates[name, calls]) for name in names))
    ours, theirs = (max(rates[name, calls] for calls in IN_FLIGHT) for name in names)
    what = "Pipelined calls a second: opkiln / unary protobuf, each at its best"
    label = "Pipelined calls, against unary protobuf"
    return report.Target(what, ours / theirs, "at least", 3, label)
