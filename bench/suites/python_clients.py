"""A float32 Add from Python, against Triton. Each server is called through its own client.

Calls go from NumPy to NumPy over gRPC, without shared memory, and nothing is subtracted. Triton's
Add is NumPy's, in its Python backend, which is the only backend that its PyPI package has.
"""

from contextlib import ExitStack

from bench import python_caller, report
from bench.comparison import OPKILN
from bench.peers import triton
from bench.process import start_opkiln
from bench.race import compete
from bench.settings import Settings
from bench.workloads.round_trips import LARGE, ROUND_TRIPS

ROUNDS = 9
TURN_SECONDS = 0.12
TRANSPORTS = {"Triton, unary": "unary", "Triton, stream": "stream"}


def run(settings: Settings) -> list[report.Target]:
    round_trips = settings.workloads(ROUND_TRIPS)
    if not round_trips:
        return []
    targets = []
    with ExitStack() as stack:
        ours = stack.enter_context(start_opkiln(settings.isa))
        theirs = stack.enter_context(triton.start_triton(settings.folder))
        clients = [stack.enter_context(python_caller.start(OPKILN, ours, "tcp"))]
        for name, transport in TRANSPORTS.items():
            clients.append(stack.enter_context(triton.start_client(name, theirs, transport)))

        report.print_heading(
            "From Python",
            f"Microseconds for a float32 Add, against the Triton of {triton.PACKAGE} "
            f"{triton.VERSION}.",
        )
        report.print_header("Each input", OPKILN, *TRANSPORTS, "Triton's best / opkiln")
        for round_trip in round_trips:
            case = round_trip.case()
            entries = {client.name: (client, case) for client in clients}
            times = compete(entries, settings.folder, settings.rounds(ROUNDS), TURN_SECONDS)
            ratio = min(times[name] for name in TRANSPORTS) / times[OPKILN]
            cells = map(report.microseconds, times.values())
            report.print_row(round_trip.name, *cells, report.times(ratio))
            what, limit = f"{round_trip.name} Add from Python", 2 if round_trip is LARGE else 1
            label = f"{what}, against Triton"
            targets.append(
                report.Target(f"{what}: Triton / opkiln", ratio, "at least", limit, label)
            )
    return targets
