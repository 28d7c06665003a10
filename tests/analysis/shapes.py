"""Topologies for the tests: written in a small notation, or drawn at random."""

import random
from itertools import pairwise

from bsp_async._types.topology import END, START, Choice, ListEdge, Topology

_ENDS = {"START": START, "END": END}


def shape(text, **waiting):
    """`a b c` is a path, `a ? b c` a router, `a ?` an undeclared one, `a ! b c` a goto, and
    `a b & c` a list edge. Semicolons separate them. Keywords say how nodes wait."""
    nodes, edges, list_edges, choices = {}, {}, [], {}
    for clause in text.split(";"):
        words = [_ENDS.get(word, word) for word in clause.split()]
        nodes.update(dict.fromkeys(w for w in words if w not in (START, END, "?", "!", "&")))
        if "&" in words:
            list_edges.append(ListEdge(tuple(words[:-2]), words[-1]))
        elif "?" in words or "!" in words:
            targets = tuple((target, target) for target in words[2:]) or None
            kind = "router" if "?" in words else "goto"
            choices.setdefault(words[0], []).append(Choice(kind, "route", targets))
        else:
            for source, target in pairwise(words):
                edges.setdefault(source, []).append(target)
    return Topology(list(nodes), edges, list_edges, choices, waiting)


def random_acyclic(seed, *, routers=0.3, waits=(), list_edges=0.0):
    """Up to nine nodes, all reachable, with edges that lead from lower numbers to higher."""
    rng = random.Random(seed)
    names = [START, *(f"n{i}" for i in range(rng.randint(3, 9)))]
    successors = {name: [] for name in names}
    lists = []
    for place, name in enumerate(names[1:], 1):
        near = names[max(0, place - 4) : place]
        sources = rng.sample(near, min(len(near), rng.choice([1, 1, 1, 2, 2, 3])))
        if len(sources) > 1 and START not in sources and rng.random() < list_edges:
            lists.append(ListEdge(tuple(sources[:2]), name))
            sources = sources[2:]
        for source in sources:
            successors[source].append(name)
    edges, choices = {}, {}
    for source, targets in successors.items():
        rng.shuffle(targets)
        while targets and rng.random() < routers:
            cut = rng.randint(2, 3)
            options = [*targets[:cut], *([END] if len(targets) == 1 else [])]
            del targets[: cut - (rng.random() < 0.2)]  # two arms may share a target
            choices.setdefault(source, []).append(
                Choice("router", "route", tuple((t, t) for t in options))
            )
        edges[source] = targets
    nodes = names[1:]
    waiting = {name: rng.choice(waits) for name in nodes if waits and rng.random() < 0.3}
    return Topology(nodes, edges, lists, choices, waiting)


def inside_a_loop(topology):
    """The same graph behind a node `head`, to which a router after the last node may return."""

    def moved(by_source):
        return {"head" if source == START else source: v for source, v in by_source.items()}

    last = topology.nodes[-1]
    again = Choice("router", "again", (("head", "head"), (END, END)))
    return topology._replace(
        nodes=["head", *topology.nodes],
        edges={START: ["head"], **moved(topology.edges)},
        choices={**moved(topology.choices), last: [again]},
    )


def with_a_retry(topology, node):
    """The same graph, but `node` may go round by way of `retry` before it moves on."""

    def moved(by_source):
        return {"done" if source == node else source: v for source, v in by_source.items()}

    again = Choice("router", "again", (("retry", "retry"), ("done", "done")))
    return topology._replace(
        nodes=[*topology.nodes, "retry", "done"],
        edges={**moved(topology.edges), "retry": [node]},
        choices={**moved(topology.choices), node: [again]},
    )
