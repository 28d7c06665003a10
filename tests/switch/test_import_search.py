"""Random graphs run on LangGraph up to a random pause or failure. They go on from there on
LangGraph, under the switch and on our own API, and must call the same nodes and end the same.

For a longer search: BSP_ASYNC_TEST_SEEDS=2000 pytest -s --timeout=0 <this file>
"""

import asyncio
import copy
import os
import warnings
from collections import Counter
from random import Random

from benchmarks.differential.clock import JumpingLoop
from benchmarks.differential.engines import OURS, THEIRS
from benchmarks.differential.programs import BrokenError, Program
from benchmarks.differential.shapes import random_shape
from bsp_async._graph.definition import definition_of
from bsp_async.compat._threads.importer import Importer
from tests.switch.kit import needs

from .kit import T, switched_on

SEEDS = range(int(os.environ.get("BSP_ASYNC_TEST_SEEDS", "12")))
NEW_INPUT = {"marks": ["second"]}


class EndlessError(Exception):
    pass


async def answers(program):
    return {q.id: f"yes to {q.value}" for q in (await program.graph.aget_state(T)).interrupts}


async def go_on(program, answered, **options):
    given = program.engine.Command(resume=answered) if answered else None
    await program.graph.ainvoke(given, T, **options)


async def begin(program, shape, rng):
    """How it was left."""
    graph, options = program.graph, {"durability": rng.choice(["sync", "sync", "exit"])}
    if rng.random() < 0.4:
        options[rng.choice(["interrupt_before", "interrupt_after"])] = [rng.choice([*shape.nodes])]
    try:
        await graph.ainvoke({"marks": ["first"]}, T, **options)
        for _ in range(rng.choice([0, 0, 1, 2, 3])):
            answered = sorted((await answers(program)).items(), key=lambda pair: pair[1])
            await go_on(program, dict(answered[: rng.choice([1, None])]), **options)
    except BrokenError:
        return "failed"
    if not (await graph.aget_state(T)).tasks:
        return "finished"
    return "asking" if await answers(program) else "at a breakpoint"


async def finish(program, how, answered):
    """`answered` has the ids that LangGraph gave out."""
    program.is_broken, program.calls = False, []
    await (program.graph.ainvoke(NEW_INPUT, T) if how == "finished" else go_on(program, answered))
    for _ in range(200):
        if not (state := await program.graph.aget_state(T)).tasks:
            return state.values, Counter(program.calls)
        await go_on(program, await answers(program))
    raise EndlessError


def has_open_join(saver):
    """Of a run that has ended. Only LangGraph keeps that for the next."""
    newest = {}
    for item in saver.list(T):
        newest.setdefault(item.config["configurable"]["checkpoint_ns"], item.checkpoint)
    return any(
        name.startswith("join:") and (value if isinstance(value, set) else value[0])
        for ns, checkpoint in newest.items()
        for name, value in checkpoint["channel_values"].items()
        if ":" not in ns
    )


def verdict(found, expected, how):
    if found == expected:
        return how
    if found[0] == expected[0] and found[1] < expected[1]:
        return f"{how}, and only LangGraph repeats nodes"
    return "different"


async def compare(seed):
    rng = Random(seed)
    shape = random_shape(rng)
    theirs = Program(THEIRS, shape, seed, is_saved=True)
    try:
        how = await begin(theirs, shape, rng)
        saver, answered = theirs.graph.checkpointer, how == "asking" and await answers(theirs)
        if how == "finished" and has_open_join(saver):
            return ["not compared: a list edge outlives its run"]
        stored = copy.deepcopy((saver.storage, saver.writes, saver.blobs))
        expected = await finish(theirs, how, answered)
    except THEIRS.InvalidUpdateError:
        return ["not compared: two writes clash on LangGraph"]
    except EndlessError:
        return ["not compared: it never ends on LangGraph"]
    if how == "at a breakpoint" and any(
        n.child and n.child.is_lasting for n in shape.nodes.values()
    ):
        # After a breakpoint LangGraph skips a checkpointer=True subgraph that has run before.
        with switched_on():
            rng = Random(seed)
            native = Program(THEIRS, random_shape(rng), seed, is_saved=True)
            expected = await finish(native, await begin(native, shape, rng), answered)
        how += ", compared with a thread that began here"
    with switched_on():
        switched = Program(THEIRS, shape, seed, is_saved=True)
        saver = switched.graph.checkpointer
        saver.storage, saver.writes, saver.blobs = stored
        verdicts = [f"switch: {verdict(await finish(switched, how, answered), expected, how)}"]
    spaces = [ns for ns, checkpoints in saver.storage["t"].items() if checkpoints]
    if any(":" not in ns and ns.rpartition("|")[0] not in spaces for ns in spaces):
        # [Subgraph patch] It holds marks that its parent, which was cut off unsaved, lacks.
        return [*verdicts, "own API: not compared"]
    moved = Program(OURS, shape, seed, is_saved=True)
    into = definition_of(moved.graph)
    try:
        await Importer(theirs.graph, saver, into, into.saver).on_use("t")
    except OURS.CheckpointError as error:
        if 'durability="exit"' not in str(error):
            raise
        return [*verdicts, "own API: refused, as a subgraph has no history"]
    return [*verdicts, f"own API: {verdict(await finish(moved, how, answered), expected, how)}"]


@needs("runtime.ExecutionInfo")
def test_a_random_thread_goes_on_as_it_would_have_on_langgraph():
    tally, wrong = Counter(), []
    for seed in SEEDS:
        with asyncio.Runner(loop_factory=JumpingLoop) as runner, warnings.catch_warnings():
            warnings.simplefilter("ignore", OURS.GraphWarning)  # of the graphs' joins
            try:
                verdicts = runner.run(compare(seed))
            except Exception as error:
                verdicts = [f"different: {error!r}"]
        tally.update(verdicts)
        wrong += [(seed, text) for text in verdicts if "different" in text]
    print(*(f"{count:6} {text}" for text, count in sorted(tally.items())), sep="\n")
    assert wrong == []
    assert tally["switch: asking"]
