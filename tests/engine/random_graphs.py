"""Seeded random graphs, as plain data.

What a node writes and where it goes is a pure function of what it saw, so a task that sees the
wrong snapshot, or a write merged out of order, changes everything after it.
"""

import random
from dataclasses import dataclass, field
from zlib import crc32

from bsp_async import Send


def mix(current, new):
    """A reducer for which order matters."""
    return (current * 31 + new) % 1_000_003


@dataclass
class Choice:
    """A router or a `goto`."""

    salt: str
    targets: list[str]
    is_declared: bool = True

    def pick(self, state):
        roll = crc32(f"{self.salt}|{state['digest']}".encode())
        picked = []
        for target in self.targets:
            roll, way = divmod(roll, 8)
            if way == 0:
                picked += [Send(target, {"digest": roll % 97 + n, "log": []}) for n in range(2)]
            elif way > 2:
                picked.append(target)
        return picked


@dataclass
class Node:
    name: str
    waits: str | None = None  # "all" or "defer"
    is_sync: bool = False
    writes_plain: bool = False
    child: "Graph | None" = None
    goto: Choice | None = None
    routers: list[Choice] = field(default_factory=list)

    def patch(self, state):
        seen = crc32(repr((self.name, sorted(state.items()))).encode())
        patch = {"log": [self.name], "digest": seen}
        return {**patch, "plain": seen} if self.writes_plain else patch


@dataclass
class Graph:
    """Its nodes are upstream first. Loops go back to the first node, or from a node to itself."""

    nodes: dict[str, Node]
    entries: list[str]
    edges: list[tuple[tuple[str, ...], str]]  # as declared; several sources make a list edge


def random_graph(seed, *, choices=True, prefix=""):
    """A `prefix` makes it a subgraph, which is smaller and always runs to its end."""
    rng = random.Random(seed)
    names = [prefix + name for name in rng.sample("abcdefghij", rng.randint(2, 4 if prefix else 9))]
    has_loops = choices and not prefix and rng.random() < 0.5
    graph = Graph({name: Node(name) for name in names}, names[:1], [])
    for place, node in enumerate(graph.nodes.values()):
        node.is_sync = rng.random() < 0.1
        node.writes_plain = place == 0 or (not prefix and rng.random() < 0.1)
        if choices and prefix.count(".") < 2 and rng.random() < 0.12:
            node.child = random_graph(rng.random(), prefix=f"{node.name}.")
        if place:
            node.waits = rng.choice([None, None, None, None, "all", "all", "defer"])
            _link_into(graph, node.name, names[:place], rng, choices)
        if place and not (has_loops or prefix) and rng.random() < 0.2:
            graph.entries.append(node.name)
        if has_loops and rng.random() < 0.3:
            _add_choice(node, rng.choice([names[0], names[0], node.name]), rng)
        if choices and names[place + 1 :] and rng.random() < 0.08:
            node.routers.append(Choice(f"{node.name}?", names[place + 1 :][-2:], is_declared=False))
    rng.shuffle(graph.edges)
    if prefix:  # at most one write in all, so that nothing clashes inside
        graph.nodes[names[0]].writes_plain = prefix.count(".") == 1 and rng.random() < 0.3
    return graph


def _link_into(graph, target, earlier, rng, choices):
    sources = rng.sample(earlier, min(len(earlier), rng.choice([1, 1, 2, 2, 3])))
    if len(sources) > 1 and rng.random() < 0.25:
        graph.edges.append((tuple(sources), target))
        return
    for source in sources:
        if choices and rng.random() < 0.35:
            _add_choice(graph.nodes[source], target, rng)
        else:
            graph.edges.append(((source,), target))


def _add_choice(node, target, rng):
    declared = [router for router in node.routers if router.is_declared]
    if node.child is None and rng.random() < 0.4:
        choice = node.goto = node.goto or Choice(f"{node.name}!", [])
    elif declared and rng.random() < 0.6:
        choice = declared[-1]
    else:
        node.routers.append(choice := Choice(f"{node.name}{len(node.routers)}", []))
    choice.targets.append(target)
