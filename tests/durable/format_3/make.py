"""Wrote the two stores here: `python -m tests.durable.format_3.make`.

They stand for users' threads, so they are never written again. A new format gets a new folder.
"""

import asyncio
from datetime import timedelta
from pathlib import Path

from benchmarks.postgres import PostgresServer
from bsp_async import Command, Runner, get_config, get_runtime, interrupt
from bsp_async.checkpoint import PostgresSaver, SqliteSaver
from tests.durable.format_1.graph import build, pause_threads
from tests.durable.format_2.make import stop_a_thread
from tests.durable.kit import sketch

SQLITE_FILE = Path(__file__).with_name("threads.sqlite")
POSTGRES_DUMP = Path(__file__).with_name("threads.sql")
CENTURY = timedelta(days=36_500)


async def wait(state):
    """As its thread's name says."""
    configurable = get_config()["configurable"]
    match configurable["thread_id"]:
        case "asleep":
            await get_runtime().sleep(0.01)
        case "expired":
            return {"log": [interrupt("Approve?", timeout=0.01, default="too late")]}
        case "asking":
            if not state.get("note"):
                interrupt("Send a reminder?")
            return {"log": [interrupt("Refund?", timeout=CENTURY)]}
    return {"log": [configurable.get("shop", "no shop")]}


def build_waits(saver, version=2):
    return sketch("START wait", wait=wait).compile(saver, name="waits", version=version)


def on(thread_id, **more):
    return {"configurable": {"thread_id": thread_id, **more}}


async def leave_work(saver):
    graph = build_waits(saver)
    async with Runner() as runner:
        runner.watch(graph)
        await (await runner.submit(graph, {}, on("done"), key="done")).wait()
    for thread_id in ("asleep", "expired", "asking"):
        await graph.ainvoke({}, on(thread_id))
    await graph.ainvoke(Command(resume="remind"), on("asking"))
    await graph.asignal(on("asking"), {"note": "paid"})
    async with Runner() as runner:
        for key in ("first", "second"):
            await runner.submit(graph, {"log": [key]}, on("queued", shop="north"), key=key)
        await runner.submit(graph, {}, on("delayed"), delay=CENTURY, key="delayed")


def fill(saver):
    with saver:
        pause_threads(build(saver, []))
        asyncio.run(stop_a_thread(saver))
        asyncio.run(leave_work(saver))


def main():
    if SQLITE_FILE.exists() or POSTGRES_DUMP.exists():
        raise SystemExit("The stores exist already, and must stay as they are.")
    fill(SqliteSaver(SQLITE_FILE))
    with PostgresServer() as server:
        fill(PostgresSaver(dsn := server.create_database()))
        POSTGRES_DUMP.write_text(server.dump(dsn), encoding="utf-8")


if __name__ == "__main__":
    main()
