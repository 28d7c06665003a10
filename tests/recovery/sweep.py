"""Plays a scenario with one fault at one call to the store, recovers, and checks the outcome."""

import asyncio
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import takewhile

from bsp_async import START, Command
from tests.recovery.process import Process, faults_for
from tests.recovery.scenarios import GUARDED, UPKEEP, World, delete, fail, prune, recover

_AT_ONCE = 32
# Recovery brings these to the end that they had.
SURE = ("start", "approve", "answer", "edit", "replay_subgraph")


@asynccontextmanager
async def living(world, process):
    world.move_to(process)
    try:
        yield process
    finally:
        await process.end()


async def look(world):
    return await world.graph.aget_state(world.config, subgraphs=True)


def finished(state):
    """The nodes whose results are saved since the last input, in subgraphs too."""
    if state.next == (START,):
        return set()
    log = takewhile("input".__ne__, reversed(state.values.get("log", ())))
    inner = [task.state for task in state.tasks if task.state and task.result is None]
    return {*log, *(name for child in inner for name in finished(child))}


async def finish(world):
    """Approve and answer everything. Returns the log, or None if nothing of the thread is saved."""
    world.approved |= GUARDED
    for _ in range(5):
        state = await look(world)
        if state.metadata is None or state.status == "done":
            return state.metadata and state.values["log"]
        answers = {item.id: "late" for item in state.interrupts}
        await world.invoke(Command(resume=answers) if answers else None)
    raise AssertionError("The thread does not finish.")


async def play_well(store, scenario, durability, count):
    """With no fault: the calls and the status after `count` actions, and the log in the end."""
    world = World(scenario, durability)
    async with living(world, Process(store, set())) as process:
        for action in scenario.actions[:count]:
            await action(world)
        calls, status = list(process.calls), (await look(world)).status
        assert not world.unapproved
        return calls, status, await finish(world)


async def play_badly(store, scenario, durability, well, fault, at):
    """Yields what went wrong."""
    world, lapsed = World(scenario, durability), set()
    async with living(world, Process(store, lapsed, fault, at)) as first:
        for done, action in enumerate(scenario.actions):  # noqa: B007
            is_acknowledged, writes = False, first.root_writes
            with suppress(Exception):
                await action(world)
                is_acknowledged = True
            if first.has_struck:
                break
            assert is_acknowledged
    if first.late is not None:
        with suppress(Exception):
            await first.late()

    async with living(world, Process(store, lapsed)):
        before, world.ran = await look(world), []
        for _ in range(2):
            await recover(world)
        after, recovered = await look(world), list(world.ran)
        info = await world.saver.get_thread(world.name)
        if world.unapproved:
            yield f"{world.unapproved} ran unapproved"
        log = await finish(world)

    (_, old_status, old_log), (_, new_status, new_log) = well[done : done + 2]
    if before.interrupts and not set(before.interrupts) <= set(after.interrupts):
        yield "recovery dropped a question"
    if asked := [item.value for item in before.interrupts if item.value in recovered]:
        yield f"recovery ran {asked}, which waited for an answer"
    if again := finished(before).intersection(world.ran):
        yield f"{again} had finished, and ran again"
    # An action counts once its caller has heard so, or the root has written something.
    has_effect = first.root_writes > writes or (is_acknowledged and action.__name__ in SURE)
    if has_effect and action.__name__ in SURE and after.status != new_status:
        yield f"recovery ends it as {after.status}, not {new_status}"
    if not has_effect and action.__name__ == "start" and recovered:
        yield f"an input that was lost had {recovered} run"
    if log not in ([new_log] if has_effect else [old_log, new_log]):
        yield f"the log ends as {log}, not {new_log}"
    if world.changes_at_cancel is not None:
        # A process that dies before the store hears of a cancellation takes that with it.
        is_known = first.changes > world.changes_at_cancel or not fault.startswith("crash")
        if is_known and (recovered or (after.metadata and after.status != "cancelled")):
            yield f"a cancelled thread is {after.status}, and ran {recovered}"
    if after.status in ("stopped", "running") and after.metadata:
        yield f"the thread is left {after.status}"
    if after.status == "failed" and after.metadata and fail not in scenario.actions:
        yield "the thread is left failed"
    if after.metadata and info.graph != world.name:
        yield f"the thread is renamed {info.graph!r}"
    expected = old_status if action in (*UPKEEP, delete) else None
    expected = new_status if fault == "deliver it again late" and action is not prune else expected
    if expected not in (None, "stopped") and after.metadata:
        is_exact = getattr(store, "_keeps_resting_status", False)
        if after.status != expected or (is_exact and before.status != expected) or recovered:
            yield f"{expected} became {before.status}, then {after.status}, and {recovered} ran"


async def sweep(store, scenario, durability):
    """Every fault at every call. Returns how many cases there were, and what went wrong."""
    counts = range(len(scenario.actions) + 1)
    well = [await play_well(store, scenario, durability, count) for count in counts]
    return await each_fault(well[-1][0], partial(play_badly, store, scenario, durability, well))


async def each_fault(calls, play_badly):
    places, wrong = asyncio.Semaphore(_AT_ONCE), []

    async def play(fault, at, name):
        async with places:
            async for problem in play_badly(fault, at):
                wrong.append(f"{fault}, at call {at} ({name}): {problem}")

    cases = [(fault, at, name) for at, name in enumerate(calls) for fault in faults_for(name)]
    await asyncio.gather(*[play(*case) for case in cases])
    return len(cases), sorted(wrong)
