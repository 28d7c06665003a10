import re

import pytest

from bsp_async._graph.analysis import uneven_joins

from .shapes import inside_a_loop, random_acyclic, shape, with_a_retry
from .simulation import every_run, repeated

UNEVEN = "START a m; START b c m"


def reported(topology):
    return [re.match(r"Node '(\w+)'", message)[1] for message in uneven_joins(topology)]


def test_the_message_prints_both_paths_and_the_fix():
    topology = shape("START hard_review report END; START background_check soft_review report")
    assert uneven_joins(topology) == [
        "Node 'report' can run twice, because parallel paths reach it in different steps:\n"
        "  START -> hard_review -> report (2 steps)\n"
        "  START -> background_check -> soft_review -> report (3 steps)\n"
        "To run it once, use add_node('report', ..., join=\"all\"), or make the paths equally "
        'long. If running twice is harmless, say so with join="any".'
    ]


def test_padding_is_not_offered_as_a_cure_for_a_loop():
    (message,) = uneven_joins(shape("START a m; START b; b ? tool m; tool b"))
    assert "START -> b -> m (2 steps, more when 'b' loops)" in message
    assert "equally long" not in message


def test_join_all_is_not_offered_as_a_cure_for_a_deferred_path():
    (message,) = uneven_joins(shape("START a m; START d m", d="defer"))
    assert "plus the wait at the deferred 'd'" in message
    assert "defer=True" in message
    assert 'join="all"' not in message


FAULTY = {
    "not the nodes downstream": (shape(f"{UNEVEN} x y; m z y"), "m"),
    "not the exclusive branches downstream": (shape(f"{UNEVEN}; m ? x y; x y"), "m"),
    "three lanes": (shape(f"{UNEVEN}; START d e f m"), "m"),
    "two in a row": (shape(f"{UNEVEN} n; m x n"), "m n"),
    "a shortcut": (shape("START a b m; a m"), "m"),
    "inside a loop": (shape("START f a m; f b c m; m ? f END"), "m"),
    "at the head of a loop": (shape(f"{UNEVEN}; m ? m END"), "m"),
    "both paths loop back": (shape("START h; h ? f END; f a h; f b c h"), "h"),
    "one branch is retried": (shape(f"{UNEVEN}; m ? b END"), "m"),
    "behind a router": (shape("START ? f m; f a m; f b c m"), "m"),
    "behind an undeclared router": (shape("START ?; f a m; f b c m"), "m"),
    "one of two forks": (shape("START ? f g; f a m; f b c m; g a; g c"), "m"),
    "edge beside a router": (shape("START f m; f ? a END; a m"), "m"),
    "edge beside a goto": (shape("START f m; f ! a END; a m"), "m"),
    "the second route of two": (shape("START a x m; START ? x b; b m"), "x m"),
    "two routers": (shape("START ? a END; START ? b END; a m; b c m"), "m"),
    "length depends on a router": (shape("START a m; START b; b ? m c; c m"), "m"),
    "length depends on a loop": (shape("START a m; START b; b ? b m"), "m"),
    "two loops": (shape("START a; a ? a m; START b; b ? b m"), "m"),
    "edge beside a list edge": (shape("START a; START b c; a c & m; START x m"), "m"),
    "path beside a join": (shape(f"{UNEVEN} n; START x y n", m="all"), "n"),
    "longer path beside a join": (shape(f"{UNEVEN} n; START w x y z n", m="all"), "n"),
    "paths behind two deferred nodes": (shape(UNEVEN, a="defer", b="defer"), "m"),
}

CORRECT = {
    "chain": shape("START a b END"),
    "nothing": shape("START END"),
    "padded": shape("START a pad m; START b c m"),
    "meeting at END": shape("START a END; START b c END"),
    "exclusive routes": shape("START ? a b; a m; b c m"),
    "exclusive gotos": shape("START f; f ! a b; a m; b c m"),
    "exclusive after a diamond": shape("START a x; START b x; x ? m c; c m"),
    "diamond beside an exclusive shortcut": shape("START ? f m; f a m; f b m"),
    "exclusive beside an unrelated branch": shape("START x y; START r; r ? m c; c m"),
    "edge and router to one node": shape("START f m; f ? m END; START x y; x z y", y="all"),
    "tool loop": shape("START agent; agent ? tools END; tools agent; START x"),
    "even fork in a loop": shape("START f a m; f b m; m ? f END"),
    "even paths loop back": shape("START h; h ? f END; f a h; f b h"),
    "exclusive paths loop back": shape("START h; h ? a b END; a h; b c h; START x"),
    "one even branch is retried": shape("START a m; START b m; m ? a b END"),
    "loop before a diamond": shape("START h; h ? h f; f a m; f b m"),
    "list edge": shape("START a; START b c; a c & m; m n"),
    "a list edge for each route": shape("START ? a x; x y; START b; a b & m; y b & m"),
    "join all": shape(f"{UNEVEN} n", m="all"),
    "join any": shape(f"{UNEVEN} n", m="any"),
    "defer": shape(f"{UNEVEN} n", m="defer"),
    "diamond behind join any": shape(f"{UNEVEN} x n; m y n", m="any"),
    "padded to match a join": shape(f"{UNEVEN} n; START x y z n", m="all"),
    "padded to match a list edge": shape("START a; START b c; a c & m; m n; START x y z n"),
    "join behind join any": shape("START x j n; START a x; a b c n", x="any", j="all"),
    "deferred together": shape("START a d m; START b c e m", d="defer", e="defer"),
    "both wait for one loop": shape("START j m; START h; h ? h x; x j; x y m", j="all"),
}


@pytest.mark.parametrize("case", FAULTY)
def test_reports(case):
    topology, nodes = FAULTY[case]
    assert reported(topology) == nodes.split()


@pytest.mark.parametrize("case", CORRECT)
def test_is_quiet_on(case):
    assert reported(CORRECT[case]) == []


def first_to_repeat(run):
    """The nodes that ran twice though nothing upstream of them did."""
    twice, downstream = repeated(run), set()
    for step in run:
        downstream |= {node for node, sources in step.items() if sources & (twice | downstream)}
    return twice - downstream


def check_against_every_run(topology, seed, *, complete, max_steps=20):
    runs = list(every_run(topology, max_steps=max_steps))
    found = set(reported(topology))
    assert found <= set().union(*map(repeated, runs)), f"false alarm, seed {seed}"
    if complete:
        causes = set().union(*map(first_to_repeat, runs)) - set(topology.waiting)
        assert causes <= found, f"missed, seed {seed}"
    return bool(found)


def test_random_graphs_are_reported_exactly_when_a_node_can_run_twice():
    faulty = sum(check_against_every_run(random_acyclic(s), s, complete=True) for s in range(500))
    assert 100 < faulty < 450


def test_random_graphs_with_joins_and_list_edges_but_no_router_are_judged_exactly():
    for seed in range(500):
        topology = random_acyclic(seed, routers=0, waits=["all"], list_edges=0.4)
        check_against_every_run(topology, seed, complete=True)


def test_random_graphs_with_every_feature_raise_no_false_alarm():
    faulty = 0
    for seed in range(700):
        topology = random_acyclic(seed, waits=["all", "all", "any", "defer"], list_edges=0.3)
        faulty += check_against_every_run(topology, seed, complete=False)
    assert faulty > 100


def test_random_graphs_with_a_loop_on_one_path_are_judged_exactly():
    for seed in range(100):
        topology = random_acyclic(seed, routers=0.15)
        looping = with_a_retry(topology, topology.nodes[seed % len(topology.nodes)])
        check_against_every_run(looping, seed, complete=True, max_steps=12)


def test_a_loop_around_a_random_graph_changes_no_finding():
    for seed in range(300):
        topology = random_acyclic(seed)
        assert reported(inside_a_loop(topology)) == reported(topology), seed


def each(count, pattern):
    return "; ".join(pattern.format(i=i, j=i + 1) for i in range(count))


def words(count, pattern):
    return each(count, pattern).replace(";", "")


def dense_layers():
    layers = [[f"n{layer}_{i}" for i in range(20)] for layer in range(100)]
    edges = (f"{a} {b}" for i in range(99) for a in layers[i] for b in layers[i + 1])
    return f"{each(20, 'START n0_{i}')}; {'; '.join(edges)}; {each(20, 'n99_{i} m')}; START m"


# Each ends in one fault, which a quadratic search would run out of moves before it found.
LARGE = {
    "chain": lambda: f"START {words(10_000, 'n{i}')} m; START m",
    "fan": lambda: f"{each(10_000, 'START n{i} m')}; START a b m",
    "fan beside a shortcut": lambda: f"START ? f x; {each(5000, 'f n{i} x')}; x m; x y m",
    "ladder": lambda: f"START n0; {each(2000, 'n{i} a{i} n{j}; n{i} b{i} n{j}')}; n2000 m; n0 m",
    "dense layers": dense_layers,
    "routers in a row": lambda: (
        f"START n0; {each(2500, 'n{i} ? a{i} n{j}; a{i} n{j}')}; n2500 m; START m"
    ),
    "one wide router": lambda: (
        f"START ? {words(1000, 'r{i}')}; "
        f"{each(1000, 'r{i} a{i} c{i}; r{i} b{i} c{i}; c{i} ? x d{i}; d{i} x')}; x m; x y m"
    ),
    "nested loops": lambda: f"START n0; {each(2000, 'n{j} ? n{i} END; n{i} n{j}')}; n2000 m; n0 m",
}


@pytest.mark.parametrize("case", LARGE)
def test_finds_the_one_fault_in_a_large_graph(case):
    topology = shape(LARGE[case]())
    assert reported(topology) == ["m"]


def test_a_long_path_is_abridged():
    (message,) = uneven_joins(shape(f"START {words(100, 'n{i}')} m; START m"))
    assert "START -> n0 -> n1 -> n2 -> n3 -> (92 more) -> n96 -> n97 -> n98 -> n99 -> m" in message
