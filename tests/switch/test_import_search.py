"""Random graphs run on LangGraph up to a random pause or failure, and go on from there twice:
under the switch, and on LangGraph. Both must call the same nodes and end in the same state.

For a longer search: BSP_ASYNC_TEST_SEEDS=2000 pytest -s tests/switch/test_import_search.py
"""

import asyncio
import copy
import os
from collections import Counter
from random import Random

from langgraph.types import Command

from benchmarks.differential.clock import JumpingLoop
from benchmarks.differential.engines import THEIRS
from benchmarks.differential.programs import BrokenError, Program
from benchmarks.differential.shapes import random_shape

from .kit import T, switched_on

SEEDS = range(int(os.environ.get("BSP_ASYNC_TEST_SEEDS", "12")))


async def answers(graph, rng=None):
    """To all that is open, or with `rng` to some of it."""
    asked = sorted((await graph.aget_state(T)).interrupts, key=lambda question: question.value)
    asked = rng.sample(asked, rng.randint(1, len(asked))) if rng and asked else asked
    return Command(resume={q.id: f"yes to {q.value}" for q in asked}) if asked else None


async def begin(program, shape, rng):
    """How it was left, and the input with which a client would go on."""
    graph, given = program.graph, {"marks": ["first"]}
    options = {"durability": rng.choice(["sync", "sync", "exit"])}
    if rng.random() < 0.4:
        options[rng.choice(["interrupt_before", "interrupt_after"])] = [rng.choice([*shape.nodes])]
    for _ in range(rng.randint(1, 4)):
        try:
            await graph.ainvoke(given, T, **options)
        except BrokenError:
            return "failed", None
        if not (await graph.aget_state(T)).tasks:
            return "finished", {"marks": ["second"]}
        given = await answers(graph)
    return "asking" if given else "at a breakpoint", given


async def finish(program, given):
    program.is_broken, program.calls = False, []
    for _ in range(200):
        await program.graph.ainvoke(given, T)
        state = await program.graph.aget_state(T)
        if not state.tasks:
            return state.values, sorted(program.calls)
        given = await answers(program.graph)
    raise AssertionError("it never ends")


async def compare(seed):
    rng = Random(seed)
    shape = random_shape(rng)
    theirs = Program(THEIRS, shape, seed, is_saved=True)
    try:
        how, given = await begin(theirs, shape, rng)
        stored = copy.deepcopy((theirs.graph.checkpointer.storage, theirs.graph.checkpointer.writes))
        blobs = dict(theirs.graph.checkpointer.blobs)
        expected = await finish(theirs, given)
    except THEIRS.InvalidUpdateError:
        return "two writes clash on LangGraph"
    with switched_on():
        ours = Program(THEIRS, shape, seed, is_saved=True)
        saver = ours.graph.checkpointer
        (saver.storage, saver.writes), saver.blobs = stored, blobs
        try:
            found = await finish(ours, given)
        except Exception as error:
            found = repr(error)
    if found != expected and os.environ.get("DBG"):
        print(seed, how, found if isinstance(found, str) else (found[0] == expected[0], Counter(found[1]) - Counter(expected[1]), Counter(expected[1]) - Counter(found[1])))
    return how if found == expected else "different"


def test_a_random_thread_goes_on_as_it_would_have_on_langgraph():
    outcomes = {}
    for seed in SEEDS:
        with asyncio.Runner(loop_factory=JumpingLoop) as runner:
            outcomes[seed] = runner.run(compare(seed))
    print(Counter(outcomes.values()))
    assert [seed for seed, outcome in outcomes.items() if outcome == "different"] == []
    assert "asking" in outcomes.values()
