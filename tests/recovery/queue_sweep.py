"""Plays a scenario of the queue with one fault at one call to the store.

A process that died is replaced, and an action that failed is repeated, as a client would. So the
scenario must end just as it does with no fault.
"""

from contextlib import suppress
from functools import partial

from bsp_async import CheckpointError, LeaseLostError, RunFailedError, Runner
from tests.recovery.process import Process
from tests.recovery.queue_scenarios import QueueWorld, Stuck, working
from tests.recovery.sweep import each_fault


async def play(store, scenario, durability, fault=None, at=None):
    """Returns the world and its first process."""
    lapsed = set()
    world = QueueWorld(scenario, durability, store, lapsed)
    world.move_to(first := Process(store, lapsed, fault, at))
    try:
        for action in scenario.actions:
            had_struck = first.has_struck
            try:
                await action(world)
            except CheckpointError:
                if had_struck or not first.has_struck:
                    raise
                is_acknowledged = False
            else:
                is_acknowledged = not first.is_dead or had_struck
            if first.is_dead and world.saver is first:
                await first.end()
                world.move_to(Process(store, lapsed))
            if not is_acknowledged:
                await action(world)
            if first.late is not None:
                lapsed.update(first.tokens)  # a late claim takes the thread for nobody
                with suppress(LeaseLostError):
                    await first.late()
                first.late = None
    finally:
        await world.saver.end()
    return world, first


def _apart(log):
    """The signals, and all else."""
    return [
        [entry for entry in log if entry.startswith("signal") is kind] for kind in (True, False)
    ]


async def problems(world, is_disturbed):
    scenario, graph, calls = world.scenario, world.witness, world.calls.copy()
    world.move_to(graph.checkpointer)
    async with working(world) as worker:
        await worker.recover()
        await worker.take()
    if more := world.calls - calls:
        yield f"{more} ran after the end"
    state = await graph.aget_state(world.config)
    log, expected = state.values.get("log", []), scenario.log.split(", ")
    # A recovered step counts as still running, so a crash may put a signal off by one barrier.
    # So may a write that the run does not wait for, since its answer brings the news.
    slack = is_disturbed + (world.options["durability"] != "sync")
    if _apart(log) != _apart(expected) or not all(
        0 <= log.index(text) - expected.index(text) <= slack for text in _apart(log)[0]
    ):
        yield f"the log ends as {log}"
    if state.status != "done":
        yield f"the thread is left {state.status}"
    if world.early:
        yield f"{world.early} ended early"
    if (runs := {key: await world.status(key) for key in scenario.runs}) != scenario.runs:
        yield f"the runs end as {runs}"
    for key in (key for key, status in runs.items() if status == "failed"):
        try:
            await (await Runner().find(graph, key=key)).result()
        except RunFailedError as error:
            if str(error).endswith("failed."):
                yield f"{key} failed with no reason"
    signals = await graph.aget_signals(world.config)
    if [signal.reason is not None for signal in signals] != [True] * scenario.set_aside:
        yield f"{signals} are left"


async def play_badly(store, scenario, durability, well, fault, at):
    try:
        world, _ = await play(store, scenario, durability, fault, at)
    except Stuck:
        yield "it is stuck"
        return
    except Exception as error:
        yield f"it raises {error!r}"
        return
    async for problem in problems(world, is_disturbed=True):
        yield problem
    # Only the step in flight runs again, or with another durability the steps not yet saved.
    again = world.calls - well.calls
    if max(again.values(), default=0) > 1 or len({key for key, _ in again}) > 1:
        yield f"{again} ran again"


async def sweep(store, scenario, durability):
    """Every fault at every call. Returns how many cases there were, and what went wrong."""
    well, process = await play(store, scenario, durability)
    assert [problem async for problem in problems(well, is_disturbed=False)] == []
    return await each_fault(process.calls, partial(play_badly, store, scenario, durability, well))
