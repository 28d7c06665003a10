"""A random graph, as plain data that either engine can build."""

from __future__ import annotations

from dataclasses import dataclass, field
from random import Random

from benchmarks.differential.engines import SWITCHED

START, END = "__start__", "__end__"

# Not in the order of any sort but by code point, so that a wrong merge order shows.
_NAMES = ["a", "a2", "a10", "b", "M", "_u", "z", "k", "é"]
_TROUBLES = {"asks": 0.14, "asks_twice": 0.04, "fails": 0.08}
# [Error handlers] Not beside those, since LangGraph loses a handler's patch in an unfinished step.
_HANDLERS = {"handled": 0.3}
_HABITS = {
    "flaky": 0.05,
    "silent": 0.08,
    "plain": 0.12,
    "overwrites": 0.06,
    "streams": 0.25,
    "defer": 0.08,
}


@dataclass
class Choice:
    """What a router or a `goto` picks from."""

    ahead: list[str]
    back: list[str]
    sends: list[str]
    is_mapped: bool = False


@dataclass
class Node:
    name: str
    habits: set[str]
    goto: Choice | None = None
    routers: list[Choice] = field(default_factory=list)
    child: Shape | None = None
    is_called: bool = False  # the child is invoked in a function, not added as the node


@dataclass
class Shape:
    depth: int
    nodes: dict[str, Node]
    edges: list[tuple[str | tuple[str, ...], str]] = field(default_factory=list)
    entry_router: Choice | None = None
    hands_over: bool = False  # it ends with a Command.PARENT
    is_lasting: bool = False  # it has checkpointer=True

    @property
    def defers(self) -> bool:
        return self.hands_over or any("defer" in node.habits for node in self.nodes.values())

    @property
    def has_joins(self) -> bool:
        """At any depth."""
        return any(isinstance(source, tuple) for source, _ in self.edges) or any(
            node.child and node.child.has_joins for node in self.nodes.values()
        )

    @property
    def goto_targets(self) -> set[str]:
        choices = [node.goto for node in self.nodes.values() if node.goto]
        return {name for choice in choices for name in choice.ahead + choice.back + choice.sends}

    @property
    def can_fail(self) -> bool:
        """At any depth."""
        return any(
            "fails" in n.habits or (n.child and n.child.can_fail) for n in self.nodes.values()
        )

    @property
    def can_ask(self) -> bool:
        """At any depth."""
        return any(
            {"asks", "asks_twice"} & n.habits or (n.child and n.child.can_ask)
            for n in self.nodes.values()
        )

    @property
    def has_children(self) -> bool:
        return any(node.child for node in self.nodes.values())


def random_shape(rng: Random, depth: int = 0, habits: dict[str, float] | None = None) -> Shape:
    """Edges only lead ahead. Routers and `goto` may lead back, until the log is long enough."""
    habits = habits or _HABITS | (_HANDLERS if rng.random() < 0.1 else _TROUBLES)
    order = rng.sample(_NAMES, rng.randint(1, 3) if depth else rng.randint(2, 7))
    order = [f"{name}{'.' * depth}" for name in order]
    shape = Shape(depth, {name: _node(rng, name, depth, habits) for name in order})
    shape.hands_over = bool(depth) and rng.random() < 0.2
    if shape.hands_over:
        for node in shape.nodes.values():
            node.habits.discard("defer")
    shape.edges.append((START, order[0]))
    shape.nodes[order[0]].habits.discard("silent")
    for place, name in enumerate(order[1:], 1):
        earlier = order[:place]
        if place > 1 and rng.random() < 0.2:
            shape.edges.append((tuple(rng.sample(earlier, rng.randint(2, min(3, place)))), name))
        count = rng.choice([0, 1, 1, 1, 1, 2, 2])
        shape.edges += [(source, name) for source in rng.sample([START, *earlier], count)]
    if rng.random() < 0.15:
        shape.entry_router = _choice(rng, shape, order, [])
    for place, name in enumerate(order):
        _add_routes(rng, shape, shape.nodes[name], order[place + 1 :], order[: place + 1])
    rng.shuffle(shape.edges)
    if any(
        c.back for node in shape.nodes.values() for c in filter(None, [node.goto, *node.routers])
    ):
        for source, target in shape.edges:
            if isinstance(source, tuple):  # [Deferred nodes] They count a loop's laps differently.
                shape.nodes[target].habits.discard("defer")
    if not depth:
        _make_some_last(rng, shape)
    return shape


def _make_some_last(rng: Random, shape: Shape) -> None:
    """Only one task at a time can run such a subgraph, so no Send leads to it, at any level."""
    choices = [shape.entry_router, *(c for n in shape.nodes.values() for c in (n.goto, *n.routers))]
    sent_to = {name for choice in choices if choice for name in choice.sends}
    for node in shape.nodes.values():
        if node.child and node.name not in sent_to and rng.random() < 0.6:
            node.child.is_lasting = True
            _make_some_last(rng, node.child)


def _node(rng: Random, name: str, depth: int, habits: dict[str, float]) -> Node:
    if depth < 2 and rng.random() < 0.11:
        child = random_shape(rng, depth + 1, habits)
        return Node(name, set(), child=child, is_called=rng.random() < 0.4)
    return Node(name, {habit for habit, chance in habits.items() if rng.random() < chance})


def _add_routes(rng: Random, shape: Shape, node: Node, ahead: list[str], back: list[str]) -> None:
    if node.child or "silent" in node.habits:
        back = []  # it adds nothing to the log, so nothing would end the loop
    if "handled" in node.habits:
        node.habits.discard("flaky")
    if rng.random() < 0.2:
        shape.edges.append((node.name, END))
    if node.child is None and rng.random() < 0.2:
        node.goto = _choice(rng, shape, ahead, back)
    if node.child and node.child.hands_over:
        return  # [Command.PARENT] LangGraph fails on an async router here.
    for _ in range(rng.choice([0, 0, 0, 0, 1, 1, 2])):
        node.routers.append(_choice(rng, shape, ahead, back))


def _choice(rng: Random, shape: Shape, ahead: list[str], back: list[str]) -> Choice:
    def some(names: list[str], most: int) -> list[str]:
        return rng.sample(names, rng.randint(0, min(most, len(names))))

    takes_sends = [] if shape.defers and not SWITCHED.get() else ahead  # [Deferred nodes]*
    if shape.hands_over and shape.can_fail:
        takes_sends = []  # [Several tasks fail] LangGraph may take a handover in an error's place.
    return Choice([*some(ahead, 3), END], some(back, 2), some(takes_sends, 2), rng.random() < 0.4)
