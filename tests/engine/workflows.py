"""Seeded workflows of nested blocks, each of which knows how often its nodes must run."""

import random
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Literal, NamedTuple

from bsp_async import START, Command, Send, StateGraph

from .kit import State

BLOCKS = ["chain", "sequence", "parallel", "some", "fan", "until", "agent", "aside", "rescue"]


class Block(NamedTuple):
    first: str
    last: str
    run: Callable[[], None]  # counts the nodes of one pass through it


class Workflow:
    """`undeclared`: the share of routers with no path map. `lag` lets a join outlast its lap."""

    def __init__(self, seed, *, undeclared=0.0, lag=0):
        self.rng, self.undeclared, self.lag = random.Random(seed), undeclared, lag
        self.builder, self.count = StateGraph(State), 0
        first, _, run = self.block(3)
        self.builder.add_edge(START, first)
        self.expected = Counter()
        run()

    def block(self, depth):
        return getattr(self, self.rng.choice(BLOCKS) if depth else "chain")(depth - 1)

    def node(self, kind, fn=None, **options):
        self.count += 1
        name = f"{kind}{self.count}"

        async def log(state):
            return {"log": [name]}

        self.builder.add_node(name, fn or log, **options)
        return name

    def route(self, source, choose, targets):
        """`choose` is told how often the source has run."""
        paths = None if self.rng.random() < self.undeclared else targets
        self.builder.add_conditional_edges(source, lambda s: choose(s["log"].count(source)), paths)

    def path(self, *names):
        for source, target in pairwise(names):
            self.builder.add_edge(source, target)

    def in_turn(self, *parts):
        def run():
            for part in parts:
                self.expected.update([part]) if isinstance(part, str) else part.run()

        return run

    def chain(self, _, length=None):
        names = [self.node("n") for _ in range(length or self.rng.randint(1, 3))]
        self.path(*names)
        return Block(names[0], names[-1], self.in_turn(*names))

    def sequence(self, depth):
        first, second = self.block(depth), self.block(depth)
        self.path(first.last, second.first)
        return Block(first.first, second.last, self.in_turn(first, second))

    def _forked(self, arms, *, is_routed=False):
        fork, join = self.node("fork"), self.node("join", join="all")
        for arm in arms:
            self.path(arm.last, join)
            if not is_routed:
                self.path(fork, arm.first)
        return fork, join

    def parallel(self, depth):
        arms = self.block(depth), self.block(depth)
        fork, join = self._forked(arms)
        return Block(fork, join, self.in_turn(fork, *arms, join))

    def some(self, depth):
        arms = [self.block(depth), self.block(depth)]
        fork, join = self._forked(arms, is_routed=True)
        picks = [arms[:1], arms, arms[1:]]
        self.route(fork, lambda n: [arm.first for arm in picks[n % 3]], [a.first for a in arms])
        return Block(
            fork, join, lambda: self.in_turn(fork, *picks[(self.expected[fork] + 1) % 3], join)()
        )

    def fan(self, depth):
        arm, worker = self.block(depth), self.node("worker")
        fork, join = self._forked([arm])
        self.path(worker, join)
        self.route(fork, lambda _: [Send(worker, {})] * 2, [worker])
        return Block(fork, join, self.in_turn(fork, arm, worker, worker, join))

    def until(self, depth):
        head, body, tail, out = (
            self.node("head"),
            self.block(depth),
            self.node("tail"),
            self.node("out"),
        )
        self.path(head, body.first), self.path(body.last, tail)
        self.route(tail, lambda n: head if n % 2 else out, [head, out])
        return Block(head, out, self.in_turn(*[head, body, tail] * 2, out))

    def agent(self, depth):
        head, body, out = self.node("agent"), self.block(depth), self.node("out")
        self.path(body.last, head)
        self.route(head, lambda n: body.first if n % 3 else out, [body.first, out])
        return Block(head, out, self.in_turn(head, body, head, body, head, out))

    def aside(self, depth):
        """A join that leads nowhere, beside the path that goes on."""
        short, long = sorted(self.rng.randint(1, 3) for _ in range(2))
        arms = self.chain(0, short), self.chain(0, long + self.rng.randint(0, self.lag))
        fork, join = self._forked(arms)
        main = self.chain(0, long)
        self.path(fork, main.first)
        return Block(fork, main.last, self.in_turn(fork, *arms, join, main))

    def rescue(self, depth):
        """One branch gets to the join only by its error handler's `goto`."""
        arm, before = self.block(depth), self.block(depth)
        fork, join = self._forked([arm])

        def handler(state):
            return Command(goto=join)

        handler.__annotations__["return"] = Command[Literal[join]]
        self.path(fork, before.first)
        self.path(before.last, self.node("failing", lambda state: 1 / 0, error_handler=handler))
        return Block(fork, join, self.in_turn(fork, arm, before, join))
