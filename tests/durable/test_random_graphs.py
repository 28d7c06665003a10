"""Whatever stops a run on the way, resuming it gives what an undisturbed run gives."""

import asyncio
import operator
import random
import warnings
from collections import Counter
from typing import Annotated, TypedDict
from uuid import uuid4

from hypothesis import assume
from hypothesis import strategies as st

from bsp_async import (
    END,
    START,
    Command,
    GraphWarning,
    Send,
    StateGraph,
    get_runtime,
    interrupt,
)
from tests.durable.kit import check_examples


class State(TypedDict):
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]


class Mishap(Exception):
    pass


class World:
    """Decides what befalls each call, and counts those that got to their end."""

    def __init__(self, seed, rate):
        self.random, self.rate = random.Random(seed), rate
        self.asks = {}
        self.finished = Counter()
        self.run = None

    async def befall(self):
        key = get_runtime().idempotency_key
        for _ in range(self.random.randrange(3)):
            await asyncio.sleep(0)
        for number in range(self.asks.setdefault(key, self._happens() + self._happens())):
            assert interrupt((key, number)) == (key, number), "each answer finds its question"
        if self._happens():
            raise Mishap
        if self._happens():
            self.run.cancel()
            await asyncio.sleep(0)
        self.finished[key] += 1

    def _happens(self):
        return self.random.random() < self.rate


def random_graph(seed, world, depth=0):
    """Edges go forwards, but for one router that loops back until the total is high enough."""
    choose = random.Random(seed)
    names = [f"n{depth}{number}" for number in range(choose.randint(2, 6 - 2 * depth))]
    builder = StateGraph(State)
    for place, name in enumerate(names):
        later = names[place + 1 :]
        waits = choose.choice([{}, {}, {}, {"join": "all"}, {"defer": True}])
        builder.add_node(name, random_node(choose, world, name, later, depth), **waits)
        earlier = [START, *names[:place]]
        for source in choose.sample(earlier, min(len(earlier), choose.randint(1, 2))):
            builder.add_edge(source, name)
        if place >= 2 and choose.random() < 0.3:
            builder.add_edge(choose.sample(names[:place], 2), name)
        if later and choose.random() < 0.3:
            target = choose.choice(later)
            builder.add_conditional_edges(name, sending(target), [target])
    if not depth and choose.random() < 0.4:
        back = names[-2]
        builder.add_conditional_edges(
            names[-1], lambda state: back if state["total"] < 8 else END, [back, END]
        )
    return builder


def sending(target):
    return lambda state: [Send(target, {"log": [], "total": n}) for n in range(state["total"] % 3)]


def random_node(choose, world, name, later, depth):
    kind = choose.choice(["plain"] * 4 + ["goto"] + ["child", "call"] * (depth < 2))
    if kind in ("child", "call"):
        child = random_graph(choose.random(), world, depth + 1).compile()
        if kind == "child":
            return child
    goto = choose.choice(later) if kind == "goto" and later else ()

    async def node(state):
        inner = (await child.ainvoke({}))["log"] if kind == "call" else ()
        await world.befall()
        entry = name, state["total"], len(state["log"]), hash(tuple(inner))
        return Command(update={"log": [entry], "total": 1}, goto=goto)

    return node


async def run_to_the_end(graph, world, saver, config):
    choose, given = world.random, {}
    while True:
        options = {"durability": choose.choice(["sync", "async", "exit"])}
        if choose.random() < 0.2:
            options[choose.choice(["interrupt_before", "interrupt_after"])] = "*"
        world.run = asyncio.ensure_future(graph.ainvoke(given, config, **options))
        await asyncio.wait([world.run])
        if not world.run.cancelled() and not isinstance(world.run.exception(), Mishap):
            world.run.result()
        state = await graph.aget_state(config)
        if not state.next:
            assert state.status == "done"
            return state.values
        if choose.random() < 0.15:
            await saver.aprune(config["thread_id"], keep=choose.randint(1, 2))
        if choose.random() < 0.15:
            await graph.aupdate_state(config, None, as_node="__copy__")
        answers = {item.id: item.value for item in state.interrupts if choose.random() < 0.8}
        given = Command(resume=answers) if answers else None


def test_a_disturbed_run_ends_as_an_undisturbed_one(saver):
    seeds = st.integers(0, 2**32)
    check_examples(compare_with_a_calm_run, saver, shape=seeds, fate=seeds)


def compare_with_a_calm_run(saver, shape, fate):
    calm, rough = World(fate, 0), World(fate, 0.12)
    config = {"thread_id": uuid4().hex, "recursion_limit": 100}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GraphWarning)  # uneven and unfinished joins
        expected = random_graph(shape, calm).compile().invoke({}, config)
        assume(len(calm.finished) <= 60)
        graph = random_graph(shape, rough).compile(saver)
        assert asyncio.run(run_to_the_end(graph, rough, saver, config)) == expected
    assert list(rough.finished.values()) == [1] * len(calm.finished), "each task finishes once"
