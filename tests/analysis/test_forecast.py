from itertools import combinations

import pytest

from bsp_async._graph.analysis.forecast import (
    expected_supersteps,
    fewest_steps,
    parallel_pairs,
    unreachable_nodes,
)

from .shapes import random_acyclic, shape
from .simulation import every_run

UNEVEN = "START a m; START b c m"
EVERY_FEATURE = {"waits": ["all", "all", "any", "defer"], "list_edges": 0.3}


@pytest.mark.parametrize(
    ("topology", "steps"),
    [
        (shape("START END"), ""),
        (shape(UNEVEN), "a b, m c, m"),
        (shape(UNEVEN, m="all"), "a b, c, m"),
        (shape(f"{UNEVEN}; START x y z", m="defer"), "a b x, c y, z, m"),
        (shape("START a; START b c; a c & m"), "a b, c, m"),
        (shape("START a; a ? b c; b m; c d m", m="all"), "a, b? c?, d?, m?"),
        (shape("START draft review; review ? draft publish"), "draft, review, publish?"),
        (shape("START a b; b ?; c d"), "a, b"),
    ],
)
def test_expected_supersteps(topology, steps):
    shown = [
        " ".join([*step.certain, *(f"{name}?" for name in step.possible)])
        for step in expected_supersteps(topology)
    ]
    assert ", ".join(shown) == steps


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("START a; b c", "b c"),
        ("START a; a ! b; b ? c END", ""),
        ("START a; a ?; b c", ""),
        ("START a; b ?", "b"),
        ("START a; a b & c", "b c"),
    ],
)
def test_unreachable_nodes(text, nodes):
    assert unreachable_nodes(shape(text)) == nodes.split()


@pytest.mark.parametrize(
    ("topology", "steps"),
    [
        (shape("START END"), 0),
        (shape(UNEVEN), 3),
        (shape("START a; a ? b END; b c d"), 1),
        (shape("START a b; b ? a c; c d"), 4),
        (shape("START a; a ?; b c"), 1),
        (shape("START a; START b c; a c & m; m n"), 4),
        (shape("START a b c; START d e", d="defer"), 5),
        (shape("START a b a"), None),
        (shape("START a; a ? b c; b a; c a"), None),
    ],
)
def test_fewest_steps(topology, steps):
    assert fewest_steps(topology) == steps


def test_parallel_pairs_leaves_out_exclusive_branches_and_follows_loops():
    topology = shape("START r; r ? a b; a r; START x y z")
    assert parallel_pairs(topology, ["a", "b", "y"]) == [("a", "y"), ("b", "y")]
    assert ("r", "z") in parallel_pairs(topology)


@pytest.mark.parametrize(
    ("options", "exact"),
    [({}, True), ({"routers": 0, **EVERY_FEATURE}, False), (EVERY_FEATURE, False)],
    ids=["routers", "waiting", "both"],
)
def test_forecasts_agree_with_every_run_of_a_random_graph(options, exact):
    for seed in range(200):
        topology = random_acyclic(seed, **options)
        runs = list(every_run(topology, max_steps=40))
        shortest = min(map(len, runs))
        together = {pair for run in runs for step in run for pair in combinations(sorted(step), 2)}
        expected = expected_supersteps(topology)

        if exact or not topology.choices:
            assert fewest_steps(topology) == shortest, seed
            assert set(parallel_pairs(topology)) >= together, seed
            for place, step in enumerate(expected):
                seen = {name for run in runs if place < len(run) for name in run[place]}
                assert {*step.certain, *step.possible} == seen, seed
        assert fewest_steps(topology) <= shortest, seed
        if exact or not (topology.waiting or topology.list_edges):
            assert set(parallel_pairs(topology)) == together, seed
        for place, step in enumerate(expected):
            assert all(name in run[place] for name in step.certain for run in runs), seed


def test_a_long_chain_needs_no_recursion():
    topology = shape(f"START {' '.join(f'n{i}' for i in range(3000))}")
    assert fewest_steps(topology) == 3000
    assert len(expected_supersteps(topology, limit=2000)) == 2000
    assert unreachable_nodes(topology) == parallel_pairs(topology) == []
