"""How the planning and the warm calls of a graph grow with its nodes, and what they hold up.

Each chain is planned at seven new shapes whose code is cached, and its figure is the median of the
server's `compile_ns`. Warm calls are timed from Python. So are the Adds of 1 KiB that go on while
the longer chain is planned and run.

Planning is slowest where no two nodes are alike, since no section's plan can be reused. A node of
Resize or Attention is dozens of primitives, and each goes through every pass. Chains of Conv are
planned whole too, since a cut would take their images out of blocks.

A warm call of unlike nodes costs about twice as much a node at 4,000 as at 400, probably since its
plan outgrows the CPU's caches. From 1,200 to 12,000 nodes that cost grows by less than half.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

import numpy as np

import opkiln
from bench import report
from bench.process import start_opkiln
from bench.settings import Settings
from opkiln.v1.kiln_pb2 import Stats

NODES = 400, 4000
NEW_SHAPES = 7
NODE_BUDGET_NS = 30_000
# Each chain keeps this shape, after a first axis that gives each call a plan of its own.
SHAPE = 2, 8, 8


def resize(graph: opkiln.GraphBuilder, x: str, index: int) -> str:
    factor = 0.5 if index % 2 else 2.0
    return graph.node("Resize", x, scales=[1.0, 1.0, factor, factor], mode="linear")


def attention(graph: opkiln.GraphBuilder, x: str, _index: int) -> str:
    return graph.node("Attention", x, x, x)


def pad_and_pool(graph: opkiln.GraphBuilder, x: str, index: int) -> str:
    if index % 2:
        return graph.node("MaxPool", x, kernel_shape=[3, 3])
    return graph.node("Pad", x, pads=[0, 0, 1, 1, 0, 0, 1, 1])


def product_and_relu(graph: opkiln.GraphBuilder, x: str, index: int) -> str:
    if index % 2:
        return graph.node("Relu", x)
    return graph.node("MatMul", x, graph.weight(f"w{index}", np.eye(SHAPE[-1], dtype=np.float32)))


def unlike_resize(graph: opkiln.GraphBuilder, x: str, index: int) -> str:
    """An attribute without effect keeps the planner from taking any two nodes for equal."""
    factor = 0.5 if index % 2 else 2.0
    scales = [1.0, 1.0, factor, factor]
    return graph.node("Resize", x, scales=scales, mode="linear", extrapolation_value=float(index))


def unlike_attention(graph: opkiln.GraphBuilder, x: str, index: int) -> str:
    return graph.node("Attention", x, x, x, scale=1 / (2 + index))


@dataclass(frozen=True)
class Chain:
    name: str
    add_node: Callable[[opkiln.GraphBuilder, str, int], str]

    def graph(self, nodes: int) -> opkiln.GraphBuilder:
        graph = opkiln.GraphBuilder()
        x = graph.input("x", "float32", ["batch", *SHAPE])
        for index in range(nodes):
            x = self.add_node(graph, x, index)
        graph.output(x)
        return graph


CHAINS = [
    Chain("Resize", resize),
    Chain("Attention", attention),
    Chain("Pad and MaxPool", pad_and_pool),
    Chain("MatMul and Relu", product_and_relu),
    Chain("Resize, no two alike", unlike_resize),
    Chain("Attention, no two alike", unlike_attention),
]


@dataclass(frozen=True)
class Times:
    """In nanoseconds."""

    plan: float
    warm_call: float
    slowest_neighbour: float


def run(settings: Settings) -> list[report.Target]:
    chains = settings.workloads(CHAINS)
    if not chains:
        return []
    sizes = " to ".join(f"{nodes:,}" for nodes in NODES)
    report.print_heading("Large graphs", f"Microseconds, for chains of {sizes} nodes.")
    report.print_header(
        "Chain", "Plan, a node", "Ratio", "Warm call, a node", "Ratio", "Slowest small call beside"
    )
    targets = []
    for chain in chains:
        less, more = (measure(chain, nodes, settings) for nodes in NODES)
        cells = []
        for what, pair in [
            ("planning", (less.plan, more.plan)),
            ("a warm call", (less.warm_call, more.warm_call)),
        ]:
            each = (report.microseconds(ns / nodes) for ns, nodes in zip(pair, NODES, strict=True))
            ratio, factor = pair[1] / pair[0], NODES[1] // NODES[0]
            cells += [" to ".join(each), report.times(ratio)]
            title = f"{chain.name}: {what} at {factor} times the nodes / at 1"
            targets.append(report.Target(title, ratio, "at most", factor))
        share = max(less.plan / NODES[0], more.plan / NODES[1]) / NODE_BUDGET_NS
        targets.append(report.Target(f"{chain.name}: planning a node / 30 µs", share, "at most", 1))
        report.print_row(chain.name, *cells, report.microseconds(more.slowest_neighbour))
    return targets


def measure(chain: Chain, nodes: int, settings: Settings) -> Times:
    # The longest chains' plans would not fit the default cache.
    with (
        start_opkiln(settings.isa, "--cache-size", "1GiB") as address,
        opkiln.connect(address) as kiln,
    ):
        kiln.load_graph(chain.graph(nodes), "chain")

        def call(batch: int) -> Stats:
            return kiln.call("chain", np.ones((batch, *SHAPE), np.float32)).stats

        def plan(batch: int) -> float:
            stats = call(batch)
            if stats.cache != "code":
                raise RuntimeError(f"{chain.name}: a new shape's cache level was {stats.cache}")
            return stats.compile_ns

        call(2)
        warm_call = median(timed(lambda: call(2)) for _ in range(3 * NEW_SHAPES))
        planning = median(plan(3 + step) for step in range(NEW_SHAPES))

        small = np.ones(256, np.float32)
        kiln.run("Add", small, small)
        neighbours: list[float] = []
        with ThreadPoolExecutor(1) as pool:
            planned = pool.submit(plan, 3 + NEW_SHAPES)
            while not (neighbours and planned.done()):
                neighbours.append(timed(lambda: kiln.run("Add", small, small)))
            planned.result()
    return Times(planning, warm_call, max(neighbours))


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter_ns()
    action()
    return time.perf_counter_ns() - started
