"""A float32 Add through shared memory, against TCP and against a conventional service.

The conventional service is that of the `wire` suite, called from C++. opkiln's C++ client passes
ordinary arrays, for its result too.

Over TCP, Python is slower than C++ because grpcio copies each message, and takes about 230 µs to
pass it between its threads. The size of the frames does not change that.
"""

from contextlib import ExitStack
from dataclasses import replace

from bench import python_caller, report
from bench.comparison import OPKILN
from bench.race import compete
from bench.settings import Settings
from bench.suites.wire import TUNED_UNARY, UNARY, Services
from bench.workloads.round_trips import LARGE, ROUND_TRIPS, SMALL, RoundTrip

EMPTY, ORDINARY, PYTHON_TCP = "Python, `kiln.empty`", "Python", "Python, TCP"
CPP, CPP_TCP = "C++", "C++, TCP"
ARRAYS: dict[str, python_caller.Arrays] = {EMPTY: "empty", ORDINARY: "ordinary", PYTHON_TCP: "tcp"}
ROUNDS = 21
TURN_SECONDS = 0.05


def run(settings: Settings) -> list[report.Target]:
    round_trips = settings.workloads(ROUND_TRIPS)
    if not round_trips:
        return []
    targets = []
    with ExitStack() as stack:
        services = Services(stack, settings.isa)
        address = services.addresses[OPKILN]
        clients = {
            name: stack.enter_context(python_caller.start(name, address, arrays))
            for name, arrays in ARRAYS.items()
        }
        clients |= {name: services.connect(OPKILN) for name in (CPP, CPP_TCP)}
        clients |= {name: services.connect(name) for name in (UNARY, TUNED_UNARY)}
        report.print_heading(
            "Add on one host", "Microseconds. A client shares memory unless its column says TCP."
        )
        report.print_header("Each input", *clients)
        for round_trip in round_trips:
            case = round_trip.case()
            entries = {name: (client, case) for name, client in clients.items()}
            entries[CPP] = clients[CPP], replace(case, shared_memory=True)
            times = compete(entries, settings.folder, settings.rounds(ROUNDS), TURN_SECONDS)
            report.print_row(round_trip.name, *map(report.microseconds, times.values()))
            targets += targets_of(round_trip, times)
    return targets


def targets_of(round_trip: RoundTrip, times: dict[str, float]) -> list[report.Target]:
    what = f"{round_trip.name} Add"
    if round_trip is SMALL:
        pairs = {"Python": times[PYTHON_TCP] / times[ORDINARY], "C++": times[CPP_TCP] / times[CPP]}
        return [
            report.Target(f"{what} from {client}: TCP / shared memory", ratio, "at least", 4)
            for client, ratio in pairs.items()
        ]
    over_tcp = times[PYTHON_TCP] / times[CPP_TCP]
    targets = [report.Target(f"{what} over TCP: Python / C++", over_tcp, "at most", 1.4)]
    for name, arrays, limit in [(EMPTY, "`kiln.empty`", 12), (ORDINARY, "ordinary arrays", 5)]:
        for rival in (UNARY, TUNED_UNARY) if round_trip is LARGE else ():
            is_charted = name == ORDINARY and rival == UNARY
            label = f"{what} in shared memory, against unary protobuf" if is_charted else ""
            title = f"{what} from Python: {rival.lower()} / {arrays}"
            ratio = times[rival] / times[name]
            targets.append(report.Target(title, ratio, "at least", limit, label))
    return targets
