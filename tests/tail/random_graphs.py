"""Random graphs whose every choice follows from what a node sees, and never from timing."""

import asyncio
import operator
import random
import time
import zlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

from bsp_async import (
    END,
    START,
    Command,
    HedgePolicy,
    RemainingSteps,
    RetryPolicy,
    Send,
    StateGraph,
    interrupt,
)

LANES = ("a", "b", "c", "d")
_FIELDS = dict.fromkeys((*LANES, "log"), Annotated[list, operator.add]) | {"last": int}
State = TypedDict("State", _FIELDS)
_LAST_LOOP = 5  # the step after which no route leads back or fans out


class Broken(Exception):
    """Raised until the test has seen it and mended its cause."""


@dataclass
class World:
    """What the nodes share with the test. With no `marks` the graph is plain BSP."""

    marks: random.Random | None
    hedges: bool = False
    cancels: list | None = None  # seconds after which to cancel each of the next few runs
    mended: set = field(default_factory=set)
    effects: Counter = field(default_factory=Counter)
    running: int = 0
    peak: int = 0

    def delay(self) -> float:
        return self.marks.choice((0, 0, 0, 0.001, 0.001, 0.006)) if self.marks else 0

    def options(self, node_limit) -> dict:
        if self.marks is None:
            return {}
        options = {"speculative": self.marks.random() < 0.75}
        if self.hedges and node_limit != 1 and self.marks.random() < 0.4:
            options["hedge"] = HedgePolicy(after=0.001, budget=1)
        return options


def fingerprint(*things) -> int:
    return zlib.crc32(repr(things).encode())


class Body:
    """One node's function."""

    def __init__(self, name, rng, world, lane, trouble, jumps):
        self.name, self.world, self.trouble, self.jumps = name, world, trouble, jumps
        self.writes = [f for f in (lane, "log") if rng.random() < 0.9]
        self.writes_last = "." not in name and rng.random() < 0.08
        self.has_effect = rng.random() < 0.12
        self.talks = True

    async def run(self, state, config, runtime):
        world, mark = self.world, self.begin(state, config, runtime)
        world.running += 1
        world.peak = max(world.peak, world.running)
        try:
            await asyncio.sleep(world.delay())
            if self.has_effect:
                await runtime.once("effect", self.effect, mark)
            return self.finish(mark, config, runtime)
        finally:
            world.running -= 1

    def run_sync(self, state, config, runtime):
        mark = self.begin(state, config, runtime)
        time.sleep(self.world.delay())
        return self.finish(mark, config, runtime)

    async def effect(self, mark):
        self.world.effects[mark] += 1

    def begin(self, state, config, runtime):
        mark = fingerprint(self.name, state, config["metadata"]["langgraph_step"])
        if self.talks:
            runtime.stream_writer({"mark": mark, "task": runtime.idempotency_key})
        return mark

    def finish(self, mark, config, runtime):
        trouble = self.trouble if mark % 3 else None
        if trouble == "flaky" and runtime.execution_info.node_attempt == 1:
            raise ConnectionError
        if trouble == "handled":
            raise ValueError(mark)
        if trouble == "broken" and mark not in self.world.mended:
            raise Broken(mark)
        if trouble == "pause":
            mark += interrupt(mark)
        patch = {name: [mark] for name in self.writes} | (
            {"last": mark} if self.writes_last else {}
        )
        if self.jumps is None:
            return patch
        return Command(update=patch, goto=self.jumps.choose(mark, config))


class Choices:
    """A router, or a node's `goto`."""

    def __init__(self, rng, world, ahead, behind):
        self.world = world
        self.ahead = rng.sample(ahead, min(len(ahead), 2))
        self.behind = rng.sample(behind, rng.randint(0, 1))
        self.targets = [*self.ahead, *self.behind, END]

    def choose(self, mark, config):
        is_young = config["metadata"]["langgraph_step"] <= _LAST_LOOP
        rng = random.Random(mark)
        if is_young and self.ahead and rng.random() < 0.3:
            target = rng.choice(self.ahead)
            return [Send(target, {"a": [mark % 3, place]}) for place in range(rng.randint(1, 2))]
        return rng.choice(self.targets if is_young else [*self.ahead, END])

    def route(self, state, config):
        return self.choose(fingerprint(state), config)

    async def route_slowly(self, state, config):
        await asyncio.sleep(self.world.delay())
        return self.route(state, config)


def _view(rng, lane):
    names = rng.choice([[lane]] * 6 + [[lane, rng.choice(LANES)], [], list(_FIELDS)])
    managed = {"left": RemainingSteps} if rng.random() < 0.1 else {}
    return {name: _FIELDS[name] for name in names}, managed


def _add_node(builder, rng, world, name, lane, choices, troubles):
    fields, managed = _view(rng, lane)
    if "broken" in troubles:  # each resume has a budget of its own, and resumes vary in number
        managed = {}
    options = rng.choice([{"join": "any"}] * 8 + [{"join": "all"}, {"defer": True}]).copy()
    options["input_schema"] = TypedDict("View", fields | managed)
    if name.count(".") < 2 and rng.random() < 0.12:
        child = build(rng, world, troubles, f"{name}.").compile(recursion_limit=50)
        builder.add_node(name, child, **options, **world.options(None))
        return
    trouble = rng.choice(troubles) if rng.random() < 0.3 else None
    jumps = choices() if rng.random() < 0.12 else None
    body = Body(name, rng, world, lane, trouble, jumps)
    is_sync = rng.random() < 0.1
    # A thread that outlasts a sibling's failure keeps its result and loses its chunks, by chance.
    body.talks = not (is_sync and "broken" in troubles)
    limit = None if is_sync else rng.choice([None] * 6 + [1, 2])
    if jumps is not None:
        options["destinations"] = jumps.targets
    if trouble == "flaky":
        options["retry_policy"] = RetryPolicy(initial_interval=0)
    if trouble == "handled":
        options["error_handler"] = lambda state, error: {"log": [repr(error.error)]}
    action = body.run_sync if is_sync else body.run
    builder.add_node(name, action, max_concurrency=limit, **options, **world.options(limit))


def build(rng, world, troubles, prefix=""):
    """Lanes side by side, with edges, routes and joins that cross between them."""
    width, depth = (rng.randint(1, 2), 2) if prefix else (rng.randint(2, 4), rng.randint(2, 4))
    layers = [[f"{prefix}{lane}{place}" for lane in LANES[:width]] for place in range(depth)]
    builder = StateGraph(State)
    joins = []
    for place, layer in enumerate(layers):
        ahead = [name for later in layers[place + 1 :] for name in later]
        behind = [name for earlier in layers[: place + 1] for name in earlier]

        def choices(ahead=ahead, behind=behind):
            return Choices(rng, world, ahead, behind)

        for index, name in enumerate(layer):
            _add_node(builder, rng, world, name, LANES[index], choices, troubles)
            if not place or rng.random() < 0.85:
                builder.add_edge(layers[place - 1][index] if place else START, name)
            if ahead and rng.random() < 0.12:
                builder.add_edge(name, rng.choice(ahead))
            if rng.random() < 0.2:
                router = choices()
                route = rng.choice((router.route, router.route_slowly))
                builder.add_conditional_edges(name, route, rng.choice((router.targets, None)))
        if ahead and width > 1 and rng.random() < 0.2:
            joins.append((rng.sample(layer, 2), rng.choice(ahead)))
    for sources, target in joins:
        builder.add_edge(sources, target)
    return builder
