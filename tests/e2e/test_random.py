"""Random numbers have their distributions, and repeat exactly when their seeds say so."""

import math

import numpy as np
import pytest

from tests.e2e.support.asserts import assert_same, fails
from tests.e2e.support.dtypes import FLOATS
from tests.e2e.support.graphs import Graphs, graph, node
from tests.e2e.support.wire import to_array

N = 1 << 18


def assert_counts(counts, chances):
    """Pearson's statistic is within five standard deviations of its mean."""
    expected, freedom = counts.sum() * np.asarray(chances), counts.size - 1
    assert ((counts - expected) ** 2 / expected).sum() < freedom + 5 * math.sqrt(2 * freedom)


def assert_independent(a, b):
    """Of numbers from 0 up to 1."""
    assert_counts(np.histogram2d(a, b, 16, [(0, 1)] * 2)[0], 1 / 256)


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_numbers_fill_their_range_evenly_and_never_reach_its_end(kiln, dtype):
    y = kiln.run("RandomUniform", shape=[N], low=2.0, high=4.0, dtype=dtype, seed=1.0).astype(float)
    assert 2 <= y.min() < y.max() < 4
    assert_counts(np.histogram(y, 64, (2, 4))[0], 1 / 64)


def test_neighbouring_elements_and_neighbouring_seeds_are_independent(kiln):
    a, b = (kiln.run("RandomUniform", shape=[N], seed=seed) for seed in (0.0, 1.0))
    assert_independent(a, b)
    for lag in 1, 2, 16, 4096:
        assert_independent(*a.reshape(-1, 2, lag).swapaxes(0, 1).reshape(2, -1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normal_numbers_have_the_normal_distribution_with_its_tails(kiln, dtype):
    y = kiln.run("RandomNormal", shape=[4 * N], mean=3.0, scale=2.0, dtype=dtype, seed=2.0)
    edges = [-math.inf, *np.linspace(-4, 4, 41), math.inf]
    chances = np.diff([math.erf(edge / math.sqrt(2)) / 2 for edge in edges])
    assert np.isfinite(y).all()
    assert_counts(np.histogram((y - 3) / 2, edges)[0], chances)


def test_bernoulli_hits_with_each_chance(kiln):
    p = np.float32([0, 0.01, 0.5, 0.9, 1])
    means = kiln.run("Bernoulli", np.tile(p, (N, 1)), seed=3.0).mean(0, dtype=float)
    assert (np.abs(means - p) <= 5 * np.sqrt(p * (1 - p) / N)).all()


def test_multinomial_follows_the_softmax_and_never_draws_an_impossible_class(kiln):
    chances = np.array([0, 0.1, 0, 0.6, 0.05, 0.25, 0])
    with np.errstate(divide="ignore"):
        x = np.log(chances) + np.array([[0], [5000]])
    for row in kiln.run("Multinomial", x, sample_size=N, seed=4.0):
        counts = np.bincount(row, minlength=7)
        assert not counts[chances == 0].any()
        assert_counts(counts[chances > 0], chances[chances > 0])


@pytest.mark.parametrize("seed", [5, -5])
def test_dropout_drops_its_ratio_only_in_training(kiln, seed):
    x, ratio = np.arange(N, dtype=np.float32), np.float32(0.75)
    y, mask = kiln.run("TrainingDropout", x, ratio, np.True_, seed=seed, outputs=2)
    assert_counts(np.bincount(mask), [0.75, 0.25])
    assert_same(y, 4 * x * mask)
    y, mask = kiln.run("TrainingDropout", x, ratio, np.True_, outputs=2)
    assert abs(mask.mean() - 0.25) < 0.01
    assert_same(y, 4 * x * mask)
    assert_same(kiln.run("TrainingDropout", x, ratio, np.False_), x)
    with fails("UNIMPLEMENTED", "TrainingDropout"):
        kiln.run("Dropout", x, ratio, np.True_)


def test_a_seed_gives_the_same_bits_on_every_instruction_set_and_thread_count(
    kiln, isa_clients, start_server, connect
):
    clients = [kiln, *isa_clients.values(), connect(start_server("--threads", 3))]
    for op in "RandomUniform", "RandomNormal":
        first = kiln.run(op, shape=[N + 5], seed=6.0)
        for client in clients:
            assert_same(client.run(op, shape=[N + 5], seed=6.0), first)


def test_without_a_seed_each_call_and_each_node_differs(wire):
    graphs = Graphs(wire)
    nodes = [node(name, "RandomNormalLike", "x") for name in "ab"]
    name = graphs.put(graph("x", nodes, "ab")).hash
    outputs = [y for _ in range(2) for y in graphs.call(name, np.zeros(8)).outputs]
    assert len({value for y in outputs for value in to_array(y, y.data)}) == 32


def test_a_seeded_node_draws_anew_in_each_iteration_and_repeats_in_each_call(wire):
    graphs = Graphs(wire)
    draw = node("r", "RandomUniform", attrs={"shape": {"ints": [4096]}, "seed": {"f": 7}})
    loop = node("y", "Loop", "n", graphs={"body": graph("ic", [draw], "cr")})
    name = graphs.put(graph("n", [loop], "y")).hash
    y = graphs.run(name, np.array(16))
    assert_independent(y[::2].ravel(), y[1::2].ravel())
    assert_same(graphs.run(name, np.array(16)), y)


def test_a_seeded_dropout_draws_anew_in_each_iteration(wire):
    graphs = Graphs(wire)
    draw = node("r", "TrainingDropout", "x", attrs={"seed": {"i": 7}})
    loop = node("y", "Loop", "n", graphs={"body": graph("ic", [draw], "cr")})
    y = graphs.run(graphs.put(graph("nx", [loop], "y")).hash, np.array(3), np.ones(4096))
    assert_same(y[0] > 0, np.random.RandomState(7).uniform(size=4096) >= 0.5)
    assert_counts(np.bincount((y > 0).T @ [1, 2, 4]), 1 / 8)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalars_and_empty_tensors_keep_their_shapes(kiln, shape):
    for op in "RandomUniformLike", "RandomNormalLike", "Bernoulli", "TrainingDropout":
        assert kiln.run(op, np.zeros(shape)).shape == shape


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("RandomUniform", [], {"shape": [-1]}, "negative size"),
        ("RandomUniform", [], {"shape": [2], "low": 2.0}, "must ascend"),
        ("RandomUniform", [], {"shape": [2], "high": 1e6, "dtype": "float16"}, "finite as float16"),
        ("RandomNormalLike", [np.int32([1])], {}, "must be a float dtype"),
        ("Multinomial", [np.zeros((2, 0))], {}, "at least one class"),
        ("Multinomial", [np.array([[0, 0], [0, np.nan]])], {}, "NaN"),
        ("Multinomial", [np.full((1, 2), -np.inf)], {}, "-inf"),
        ("TrainingDropout", [np.zeros(2), np.array(1.0)], {}, "ratio is 1"),
    ],
)
def test_a_senseless_call_is_refused(kiln, op, inputs, attributes, words):
    with fails("INVALID_ARGUMENT", op, words):
        kiln.run(op, *inputs, **attributes)
