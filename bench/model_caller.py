"""A worker that does the jobs of peers/jobs.py through opkiln's Python client.

model_caller HOST:PORT
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import opkiln
from bench.comparison import OPKILN
from bench.peers.environment import WARM_MALLOC, Peer
from bench.peers.jobs import serve_models
from bench.process import on_cpus, start_opkiln
from bench.settings import Settings
from bench.worker import Worker, start_worker


@contextmanager
def start(settings: Settings, threads: int) -> Iterator[Worker]:
    """With a server of its own."""
    with start_opkiln(settings.isa, "--threads", str(threads)) as address:
        command = [sys.executable, "-m", "bench.model_caller", address]
        with start_worker(OPKILN, *command, environment=WARM_MALLOC) as worker:
            yield worker


@contextmanager
def beside(peers: list[Peer], settings: Settings) -> Iterator[dict[tuple[str, int], Worker]]:
    """opkiln and the peers, on each number of threads. The client shares the server's CPUs."""
    with ExitStack() as stack:
        contenders = {}
        for threads in settings.thread_counts:
            with on_cpus(threads):
                for each in start(settings, threads), *(peer.start(threads) for peer in peers):
                    worker = stack.enter_context(each)
                    contenders[worker.name, threads] = worker
        yield contenders


def main(address: str) -> None:
    with opkiln.connect(address) as kiln, ExitStack() as loaded:

        def replace_model(path: str) -> opkiln.Model:
            loaded.close()
            return loaded.enter_context(kiln.load_onnx(path))

        serve_models(replace_model)


if __name__ == "__main__":
    main(*sys.argv[1:])
