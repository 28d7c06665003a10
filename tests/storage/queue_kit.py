import asyncio
from contextlib import AsyncExitStack

from bsp_async import Runner, get_runtime, interrupt
from bsp_async._runner.retention import Retention
from tests.durable.kit import sketch

SOON = 0.02


def on(thread):
    return {"configurable": {"thread_id": thread}}


async def _waits(state):
    await get_runtime().sleep(SOON)
    return {"log": [interrupt("ok?", timeout=SOON, default="expired")]}


async def use_everything(*savers):
    """Each saver is a replica that submits, signals, cancels, works and clears up."""
    graphs = [sketch("START a", a=_waits).compile(saver, name="everything") for saver in savers]

    async def use(number, graph, runner):
        config = on(f"everything-{number}")
        await graph.asignal(config, {"log": ["signal"]})
        runs = [await runner.submit(graph, {"log": [n]}, config) for n in range(2)]
        shared = await runner.submit(graph, {}, on("shared"), key="once", delay=3600)
        while await runs[-1].wait() != "done":
            await asyncio.sleep(SOON)
        assert await runs[-1].result() == {"log": [0, "signal", "expired", 1, "expired"]}
        return shared

    async with AsyncExitStack() as stack, asyncio.timeout(60):
        runners = [await stack.enter_async_context(Runner()) for _ in graphs]
        for graph, runner in zip(graphs, runners, strict=True):
            runner.watch(graph)
        shared = await asyncio.gather(*map(use, range(len(graphs)), graphs, runners))
        assert len({run.id for run in shared}) == 1 and await shared[0].cancel()
    await Retention(savers[0], "everything", 1e-6, 1).sweep()
    assert await savers[0].alist_threads(graph="everything") == []
