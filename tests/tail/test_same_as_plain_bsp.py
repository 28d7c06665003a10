"""Marking nodes speculative or hedged changes nothing that a user can see but the time taken.

BSP_TAIL_SEEDS=0:5000 runs more seeds than the suite's sample.
"""

import asyncio
import os
import random
import re
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pytest

from bsp_async import Command, GraphRecursionError, InvalidUpdateError
from bsp_async.checkpoint import InMemorySaver, SqliteSaver
from bsp_async.tracing import AttemptStarted, TaskEnded

from .random_graphs import Broken, World, build

SEEDS = range(*map(int, os.environ.get("BSP_TAIL_SEEDS", "0:40").split(":")))
THREAD = {"configurable": {"thread_id": "t"}}
INPUT = {"log": [0]}
MODES = ["values", "updates", "custom", "tasks", "checkpoints"]

pytestmark = [
    pytest.mark.timeout(120 + len(SEEDS)),
    pytest.mark.filterwarnings("ignore::bsp_async.UnfinishedJoinWarning"),
    pytest.mark.filterwarnings("ignore:In a loop:bsp_async.UnevenJoinWarning"),
    pytest.mark.filterwarnings("ignore:The loop through:bsp_async.UnevenJoinWarning"),
]


@dataclass
class Trace:
    ending: object = None
    events: Counter = field(default_factory=Counter)  # each with the step that it came in
    checkpoints: Counter = field(default_factory=Counter)
    step: int = 0
    task_ids: set = field(default_factory=set)

    def note(self, chunk):
        kind, data = chunk["type"], chunk["data"]
        if kind == "checkpoints":
            if not chunk["ns"]:
                self.step = data["metadata"]["step"]
            data = data["metadata"]["step"], data["values"], data["next"]
        elif kind == "tasks":
            self.task_ids.add(data["id"])
            asked = [question["value"] for question in data.get("interrupts", ())]
            data = data["name"], data.get("input"), data.get("result"), sorted(asked)
            if chunk["data"].get("error"):
                return  # which of several failures is seen first is a matter of timing
        elif kind == "custom":
            assert data["task"] in self.task_ids, "a chunk came from a task that is not planned"
            data = data["mark"]
        elif kind == "updates" and "__interrupt__" in data:
            data = sorted(question.value for question in data["__interrupt__"])
        elif kind == "updates":
            data = {name: patch for name, patch in data.items() if name != "__metadata__"}
        self.events[self.step, kind, without_ids("|".join(chunk["ns"])), repr(data)] += 1


def without_ids(ns):
    return re.sub(r":[0-9a-f-]{36}", "", ns)


class Tally(Counter):
    def on_event(self, event):
        if isinstance(event, AttemptStarted):
            self["early"] += event.attempt.is_early
            self["hedges"] += event.attempt.kind == "hedge"
        elif isinstance(event, TaskEnded):
            self["adopted"] += sum(attempt.is_early for attempt in event.attempts)
            self["hedges won"] += event.winner is not None and event.winner.kind == "hedge"


async def drive(graph, world, config, **options):
    """Answer each pause, mend each failure and resume after each cancel, until the run ends."""
    trace, given = Trace(), INPUT
    options |= {"stream_mode": MODES, "subgraphs": True, "version": "v2"}
    while True:
        try:
            async with asyncio.timeout(world.cancels.pop() if world.cancels else None):
                async for chunk in graph.astream(given, config, **options):
                    trace.note(chunk)
        except Broken as error:
            world.mended.add(error.args[0])
            given = None
            continue
        except (GraphRecursionError, InvalidUpdateError) as error:
            trace.ending = str(error)
            return trace
        except TimeoutError:
            given = None if (await graph.aget_state(THREAD)).metadata else INPUT
            continue
        state = await graph.aget_state(THREAD)
        if not state.next:
            trace.ending = state.values
            return trace
        answers = {question.id: question.value % 7 for question in state.interrupts}
        given = Command(resume=answers) if answers else None


async def saved_history(graph, saver):
    """Every checkpoint of every namespace, with steps in place of ids."""
    snapshots = []
    for ns in await saver.list_namespaces("t"):
        where = {"configurable": {"thread_id": "t", "checkpoint_ns": ns}}
        snapshots += [(ns, snapshot) async for snapshot in graph.aget_state_history(where)]
    steps = {s.config["configurable"]["checkpoint_id"]: s.metadata["step"] for _, s in snapshots}
    return Counter(
        (
            without_ids(ns),
            s.metadata["step"],
            s.metadata["source"],
            repr(s.values),
            s.next,
            tuple(steps[parent] for parent in s.metadata["parents"].values()),
        )
        for ns, s in snapshots
    )


async def play(seed, world, observers=(), saver=None):
    rng, saver = random.Random(seed), saver or InMemorySaver()
    can_break = rng.random() < 0.25 or world.cancels is not None
    builder = build(rng, world, ["flaky", "handled", "pause"] + ["broken"] * can_break)
    breakpoints = {rng.choice(("interrupt_before", "interrupt_after")): ["b1"]}
    graph = builder.compile(
        saver,
        recursion_limit=50 if can_break else rng.choice((3, 50, 50, 50)),
        merge_order=rng.choice(("activation", "name")),
        **(breakpoints if rng.random() < 0.15 else {}),
    )
    limit = rng.choice((None, None, None, 2, 3, 5))
    config = THREAD | ({"max_concurrency": limit} if limit else {})
    durability = rng.choice(("sync", "sync", "sync", "async"))
    trace = await drive(graph, world, config, observers=list(observers), durability=durability)
    trace.checkpoints = await saved_history(graph, saver)
    assert world.running == 0
    assert limit is None or world.peak <= limit
    return trace


def differences(marked, plain):
    return list(marked - plain), list(plain - marked)


async def check(seed, tally):
    plain_world, marked_world = World(None), World(random.Random(seed), hedges=seed % 3 > 0)
    plain = await play(seed, plain_world)
    marked = await play(seed, marked_world, [tally] if seed % 2 else [])
    assert marked.ending == plain.ending
    assert differences(marked.checkpoints, plain.checkpoints) == ([], [])
    assert marked_world.effects == plain_world.effects
    assert differences(marked.events.keys(), plain.events.keys()) == ([], [])
    if not (marked_world.hedges or marked_world.mended):  # else some attempts repeat others' chunks
        assert differences(marked.events, plain.events) == ([], [])


@asynccontextmanager
async def leaving_nothing(seed, pools):
    tasks = asyncio.all_tasks()
    pools.clear()
    try:
        async with asyncio.timeout(60):
            yield
        assert asyncio.all_tasks() == tasks
        assert all(pool.free == pool.count and not pool.borrowers for pool in pools)
    except Exception as error:
        error.add_note(f"BSP_TAIL_SEEDS={seed}:{seed + 1}")
        raise


async def test_marking_nodes_changes_no_result_checkpoint_or_event(pools):
    tally = Tally()
    for seed in SEEDS:
        async with leaving_nothing(seed, pools):
            await check(seed, tally)
        tally["pools"] += len(pools)
    tally["discarded"] = tally["early"] - tally["adopted"]
    print(dict(tally))
    if len(SEEDS) >= 40:
        assert min(tally[k] for k in ("adopted", "discarded", "hedges", "pools")) >= 10, tally


async def test_nor_does_cancelling_and_resuming_them_on_a_store_that_takes_its_time(
    pools, tmp_path
):
    for seed in SEEDS[::5]:
        rng = random.Random(seed)
        world = World(rng, hedges=True, cancels=[rng.uniform(0.002, 0.02) for _ in range(4)])
        async with leaving_nothing(seed, pools):
            plain = await play(seed, World(None, cancels=[]))
            async with SqliteSaver(tmp_path / f"{seed}.db") as saver:
                marked = await play(seed, world, saver=saver)
            assert marked.ending == plain.ending
            assert differences(marked.checkpoints, plain.checkpoints) == ([], [])
