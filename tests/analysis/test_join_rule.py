import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from bsp_async._engine.joins import JoinRule
from bsp_async._types.topology import START, Choice, Topology

from .rule import Rule
from .shapes import inside_a_loop, random_acyclic, shape
from .simulation import declared_successors, every_run, repeated, unreached_joins

CHAINED = "f a j; f b j k; f c k"
ASIDE = "START h j; h b j; h x m; m ? h END"


def rule(text):
    """The nodes named j, k and l are joins, and d is deferred."""
    topology = shape(text)
    kinds = {"j": "all", "k": "all", "l": "all", "d": "defer"}
    return JoinRule(topology._replace(waiting={n: kinds[n] for n in topology.nodes if n in kinds}))


@pytest.mark.parametrize(
    ("text", "waiting", "active", "released"),
    [
        pytest.param("START a j; START b c j", "j", "c", "", id="waits for a slower path"),
        pytest.param("START a j; START b c", "j", "c", "j", id="ignores an unrelated branch"),
        pytest.param("START j; START a; a ? b c; b j", "j", "a", "", id="waits for a router"),
        pytest.param("START j; START a; a ? b c; b j", "j", "c", "j", id="skipped branch"),
        pytest.param("START j; START a; a ! j END", "j", "a", "", id="declared goto"),
        pytest.param("START j; START a b; b ?", "j", "a", "", id="undeclared router"),
        pytest.param("START j; j ?", "j", "", "j", id="its own undeclared router"),
        pytest.param("START j; START a; START b; a b & j", "j", "b", "", id="list edge"),
        pytest.param("START j; START a d j", "j", "a", "", id="path through a deferred node"),
        pytest.param("START j; j ? j END", "j", "j", "j", id="its own Send task"),
        pytest.param("START j; START a; a ? b j; b a", "j", "b", "", id="loop on one path"),
        pytest.param(f"START f; {CHAINED}", "k j", "", "j", id="upstream first"),
        pytest.param(f"START f; {CHAINED}; k ? f END", "k j", "", "j", id="chained in a loop"),
        pytest.param(f"START f; {CHAINED}; k ?", "k j", "", "j", id="undeclared loop-back"),
        pytest.param(f"START ?; {CHAINED}; k ? f END", "k j", "", "j", id="undeclared entry"),
        pytest.param(
            f"START f; {CHAINED}; k ? f END; START x", "k j", "x", "j", id="loop beside a branch"
        ),
        pytest.param(
            f"START f; {CHAINED}; k ? f END; START l f", "k j l", "", "j l", id="join above a lap"
        ),
        pytest.param(
            f"START f; {CHAINED}; k ? f l", "l k j", "", "j", id="join below a loop waits on"
        ),
        pytest.param(ASIDE, "j", "x m h", "j", id="the next lap holds nothing"),
        pytest.param(ASIDE, "j", "b", "", id="this lap still does"),
        pytest.param(f"{ASIDE}; b ? h", "j", "x", "", id="its own branch may start over"),
        pytest.param(f"{ASIDE}; j ? h b", "j", "x", "j", id="its own loop-back does not count"),
        pytest.param("START j; START k; j ?; k ?; x k", "k j", "", "j", id="after an orphan"),
        pytest.param("START c k; START a j k; k ? a END", "k j", "", "j", id="one branch retried"),
        pytest.param("START c k; START a j k; k ? x END; x a", "k j", "", "j", id="retry by a fix"),
        pytest.param("START f j m; f k m; m ? f END", "k j", "", "k j", id="tie in a loop"),
        pytest.param("START j; START k; j ? k END; k ? j END", "k j", "", "k j", id="mutual tie"),
        pytest.param("START j; START k; j ?; k ?", "j k", "", "j k", id="undeclared tie"),
        pytest.param("START j; START k; k ?", "j k", "", "k", id="only one can reach the other"),
    ],
)
def test_releases(text, waiting, active, released):
    assert rule(text).release(waiting.split(), iter(active.split())) == released.split()


def random_tangle(rng):
    nodes = [f"n{i}" for i in range(rng.randint(2, 9))]
    edges = {name: rng.sample(nodes, rng.choice([0, 1, 1, 2])) for name in [START, *nodes]}
    if rng.random() < 0.7:  # give every node a way in
        for place, name in enumerate(nodes):
            edges[rng.choice([START, *nodes[:place]])].append(name)
    choices = {
        name: [Choice("router", "route", rng.choice([None, *(((t, t),) for t in nodes)]))]
        for name in nodes
        if rng.random() < 0.3
    }
    return Topology(nodes, edges, [], choices, {n: "all" for n in nodes if rng.random() < 0.6})


def test_any_graph_releases_the_unheld_keeps_the_held_and_never_hangs():
    ties = laps = 0
    for seed in range(1200):
        rng = random.Random(seed)
        topology = random_tangle(rng)
        names = [START, *topology.nodes]
        undeclared = [n for n, [choice] in topology.choices.items() if choice.targets is None]
        literal = Rule({n: declared_successors(topology, n) for n in names}, undeclared)
        waiting = rng.sample(list(topology.waiting), rng.randint(0, len(topology.waiting)))
        active = rng.sample(topology.nodes, rng.choice([0, 0, 1, 2]))
        released = JoinRule(topology).release(waiting, active)

        assert released == [join for join in waiting if join in released], seed
        assert released or active or not waiting, seed
        if literal.reached(START) == set(topology.nodes):
            unheld = [j for j in waiting if not any(literal.holds(n, j) for n in active + waiting)]
            assert set(unheld) <= set(released), seed
            assert all(j in unheld or literal.may_go(j, waiting, active) for j in released), seed
            ties += released != unheld
            laps += unheld != unreached_joins(topology, waiting, active)
    assert ties > 30 and laps > 30


def runs_under_the_rule(topology, **options):
    joins = JoinRule(topology)
    return every_run(topology, release=lambda _, *tasks: joins.release(*tasks), **options)


def test_in_a_graph_of_joins_each_node_runs_once_per_lap():
    second_laps = 0
    for seed in range(150):
        plain = random_acyclic(seed, routers=0.2)
        # Every branch leads to the last node, so that a lap has one end.
        edges = {name: [*plain.edges[name], "last"] for name in [START, *plain.nodes]}
        nodes = [*plain.nodes, "last"]
        body = plain._replace(nodes=nodes, edges=edges, waiting=dict.fromkeys(nodes, "all"))
        laps = list(every_run(body))
        assert not any(map(repeated, laps)), seed

        possible = [[set(step) for step in lap] for lap in laps]
        for run in runs_under_the_rule(inside_a_loop(body), max_steps=16):
            starts = [place for place, step in enumerate(run) if "head" in step]
            for start, end in pairwise(starts):
                assert [set(step) for step in run[start + 1 : end]] in possible, seed
                second_laps += start > 0
    assert second_laps > 100


def test_thousands_of_chained_joins_in_a_loop_go_one_at_a_time_from_any_thread():
    names = [f"j{i}" for i in range(5000)]
    text = f"START {' '.join(names)}; {names[-1]} ? j0 END"
    joins = JoinRule(shape(text, **dict.fromkeys(names, "all")))
    with ThreadPoolExecutor(2) as pool:
        released = pool.map(lambda first: joins.release(names[:first:-1], []), [0, 2500, 4998])
    assert list(released) == [["j1"], ["j2501"], ["j4999"]]
