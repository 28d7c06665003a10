"""`watch(delete_after=..., keep_checkpoints=...)`."""

import asyncio
from contextlib import suppress

import pytest

from bsp_async import CheckpointError, Command
from bsp_async._runner.retention import Retention
from tests.durable.kit import asks, sketch
from tests.long_runs.kit import NEVER, Gate, sleeps, until


def on(thread):
    return {"configurable": {"thread_id": thread}}


async def count_checkpoints(saver, thread):
    return len(await saver.list_checkpoints(thread, limit=100))


async def test_only_finished_threads_are_pruned_and_deleted(build, saver, runner, thread):
    gate = Gate()
    nodes = {"interrupted": asks("ok?"), "sleeping": sleeps(NEVER), "cancelled": gate.node}

    async def node(state):
        assert state["note"] != "failed"
        return await nodes[state["note"]](state) if state["note"] in nodes else None

    graph = build(sketch("START a b", b=node))
    names = {kind: f"{thread}-{kind}" for kind in (*nodes, "failed", "queued", "signalled", "done")}
    for kind, name in names.items():
        run = runner.start(graph, {"note": kind}, on(name))
        if kind == "cancelled":
            await gate.reached.wait()
            run.cancel()
        await run.wait()
    await runner.submit(graph, {}, on(names["queued"]), delay=NEVER)
    await graph.asignal(on(names["signalled"]), {"note": 1})
    await sketch("START a").compile(saver, name="other").ainvoke({}, on(thread))
    names["another graph's"] = thread

    async def counts():
        return {kind: await count_checkpoints(saver, name) for kind, name in names.items()}

    before = await counts()
    await Retention(saver, graph.name, NEVER, 2).sweep()
    assert await counts() == before | {"done": 2}
    assert (await graph.aget_state(on(names["done"]))).values == {"log": ["a"], "note": "done"}
    await Retention(saver, graph.name, 1e-6, None).sweep()
    assert await counts() == before | {"done": 0}
    assert await saver.get_thread(names["done"]) is None


async def test_cancelled_work_that_a_goto_added_is_kept(build, saver, runner, config):
    gate = Gate()
    graph = build(sketch("START a", b=gate.node))
    await graph.ainvoke({}, config)
    run = runner.start(graph, Command(goto="b"), config)
    await gate.reached.wait()
    run.cancel()
    assert await run.wait() == "cancelled"
    await Retention(saver, graph.name, 1e-6, None).sweep()
    assert (await graph.aget_state(config)).next == ("b",)


async def test_a_watcher_clears_old_threads_only_if_asked(build, saver, runner, config, thread):
    graph = build(sketch("START a"))
    runner.watch(graph)
    assert await (await runner.submit(graph, {}, config)).wait() == "done"
    assert await count_checkpoints(saver, thread) == 3
    runner.watch(graph, delete_after=1e-6)

    async def is_gone():
        return await saver.get_thread(thread) is None

    await until(is_gone)


async def test_a_run_never_finds_its_thread_busy_with_retention(build, saver, config):
    graph = build(sketch("START a"))
    retention = Retention(saver, graph.name, None, 1)

    async def keep_sweeping():
        while True:
            await retention.sweep()
            await asyncio.sleep(0)

    sweeper = asyncio.create_task(keep_sweeping())
    for count in range(1, 25):
        assert await graph.ainvoke({}, config) == {"log": ["a"] * count}
        await asyncio.sleep(count % 5 / 1000)
    sweeper.cancel()
    with suppress(asyncio.CancelledError):
        await sweeper


async def test_a_result_that_was_pruned_says_so(build, saver, runner, config):
    graph = build(sketch("START a"))
    runner.watch(graph)
    first, second = [await runner.submit(graph, {}, config) for _ in range(2)]
    await second.wait()
    await Retention(saver, graph.name, None, 1).sweep()
    assert await second.result() == {"log": ["a", "a"]}
    with pytest.raises(CheckpointError, match="pruned"):
        await first.result()
