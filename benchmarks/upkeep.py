"""What does not grow with the store: a search for stopped threads, and a page of history."""

import sqlite3
import tempfile
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import (
    compare,
    format_seconds,
    percentile,
    print_table,
    run,
    verdict,
)
from benchmarks.postgres import PostgresServer
from bsp_async import END, START, Runner, StateGraph
from bsp_async.checkpoint import InMemorySaver, PostgresSaver, SqliteSaver

GROWTH_TARGET = 1.5
_FINISHED_THREADS = """
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
    INSERT INTO bsp_threads
        (thread, thread_id, graph, status, cancel_requested, created_at, updated_at)
    SELECT 't' || n, 't' || n, 'graph', 'done', false, 0, 0 FROM numbers
"""


async def _append(state):
    return {"count": state["count"] + 1, "log": ["x" * 200]}


def _graph(saver, steps: int = 1):
    builder = StateGraph(workloads.Log).add_node("append", _append).add_edge(START, "append")
    builder.add_conditional_edges("append", lambda s: END if s["count"] == steps else "append")
    return builder.compile(saver, recursion_limit=steps)


async def _filled(stack: AsyncExitStack, server: PostgresServer | None, count: int):
    script = _FINISHED_THREADS.format(count=count)
    if server is None:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "threads.db"
        saver = await stack.enter_async_context(SqliteSaver(path))
        await saver.get_thread("none")
        with closing(sqlite3.connect(path)) as db:
            db.executescript(script)
    else:
        saver = await stack.enter_async_context(PostgresSaver(dsn := server.create_database()))
        await saver.get_thread("none")
        server.sql(f"{script}; ANALYZE; CHECKPOINT", dsn)
    return saver


async def idle_sweeps(server: PostgresServer, quick: bool) -> None:
    counts, rows = (1000, 2000 if quick else 1_000_000), []
    for kind in ("SQLite", "Postgres"):
        async with AsyncExitStack() as stack, Runner() as runner:
            where = server if kind == "Postgres" else None
            graphs = {str(n): _graph(await _filled(stack, where, n)) for n in counts}
            sweeps = {name: partial(runner.recover, graph) for name, graph in graphs.items()}
            timings = await compare(sweeps, 0.1 if quick else 4)
        few, many = (percentile(timing.latencies, 0.5) for timing in timings.values())
        judged = [f"at most {GROWTH_TARGET}x", verdict(many / few <= GROWTH_TARGET)]
        rows.append(
            [kind, format_seconds(few), format_seconds(many), f"{many / few:.2f}x", *judged]
        )
    print_table(
        ["Store", *(f"{count:,} threads" for count in counts), "Ratio", "Target", "Result"],
        rows,
        "The median wall time of a `recover` that finds nothing among finished threads.",
    )


async def history_pages(quick: bool) -> None:
    steps, config = 50 if quick else 2000, {"configurable": {"thread_id": "t"}}
    graph = _graph(InMemorySaver(), steps)
    await graph.ainvoke({"count": 0, "log": []}, config)

    async def first_step(**options):
        found = [state async for state in graph.aget_state_history(config, **options)]
        return [state.values for state in found if state.metadata["step"] == 1]

    calls = {"filter": partial(first_step, filter={"step": 1}), "all": first_step}
    timings = await compare(calls, 0.1 if quick else 8)
    filtered, whole = (timing.cpu_per_run for timing in timings.values())
    print_table(
        ["With `filter`", "Reading all", "Ratio"],
        [[format_seconds(filtered), format_seconds(whole), f"{whole / filtered:.0f}x"]],
        f"CPU to find the first of {steps:,} steps that each append 200 bytes, in memory.",
    )


def main(quick: bool) -> None:
    with PostgresServer() as server:
        run(idle_sweeps(server, quick))
    run(history_pages(quick))
