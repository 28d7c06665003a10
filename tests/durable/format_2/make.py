"""Wrote the two stores here: `python -m tests.durable.format_2.make`.

They stand for users' threads, so they are never written again. A new format gets a new folder.
"""

import asyncio
from pathlib import Path

from benchmarks.postgres import PostgresServer
from bsp_async import Command
from bsp_async.checkpoint import PostgresSaver, SqliteSaver
from tests.durable.format_1.graph import build, pause_threads
from tests.durable.kit import Gate, sketch
from tests.recovery.kit import stop_at

SQLITE_FILE = Path(__file__).with_name("threads.sqlite")
POSTGRES_DUMP = Path(__file__).with_name("threads.sql")


def build_payments(saver, calls=None, **nodes):
    return sketch("START draft pay ship", calls, **nodes).compile(saver, name="payments")


async def stop_a_thread(saver):
    """In "pay", which was approved. Its caller wants a stop before "ship"."""
    gate, config = Gate(), {"thread_id": "stopped"}
    graph = build_payments(saver, pay=gate.node)
    await graph.ainvoke({}, config, interrupt_before=["pay"])
    await stop_at(gate, graph, config, Command(resume="go"), interrupt_before=["ship"])


def fill(saver):
    with saver:
        pause_threads(build(saver, []))
        asyncio.run(stop_a_thread(saver))


def main():
    if SQLITE_FILE.exists() or POSTGRES_DUMP.exists():
        raise SystemExit("The stores exist already, and must stay as they are.")
    fill(SqliteSaver(SQLITE_FILE))
    with PostgresServer() as server:
        fill(PostgresSaver(dsn := server.create_database()))
        POSTGRES_DUMP.write_text(server.dump(dsn), encoding="utf-8")


if __name__ == "__main__":
    main()
