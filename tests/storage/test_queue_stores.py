"""The queue in the SQL stores: behind a pooler, at its bound, and in large tables."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from bsp_async import QueueFullError, Runner
from bsp_async.checkpoint import PostgresSaver
from tests.durable.kit import open_saver, sketch
from tests.storage.queue_kit import on, use_everything
from tests.storage.relay import relayed
from tests.storage.test_upgrade import OldStore


@pytest.mark.parametrize("schema", [None, "tenant"])
async def test_it_all_works_behind_pgbouncer(pgbouncer, postgres_server, postgres_dsn, schema):
    savers = [PostgresSaver(pgbouncer.through(postgres_dsn), schema=schema) for _ in range(5)]
    await use_everything(*savers)
    await asyncio.gather(*[saver.aclose() for saver in savers])
    assert postgres_server.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == "0"


@pytest.mark.parametrize("most", [1, 7, 100])
async def test_replicas_that_submit_at_once_fill_the_backlog_exactly(address, most):
    async def fill(lap):
        submissions = [
            Runner(max_backlog=most).submit(graphs[n % 3], {}, on(f"{lap}-{n}")) for n in range(200)
        ]
        ends = await asyncio.gather(*submissions, return_exceptions=True)
        return [end for end in ends if not isinstance(end, QueueFullError)]

    async with AsyncExitStack() as stack:
        savers = [await stack.enter_async_context(open_saver(address)) for _ in range(3)]
        graphs = [sketch("START a").compile(saver) for saver in savers]
        await asyncio.gather(*[saver.get_thread(str(n)) for saver in savers for n in range(4)])
        first = await Runner(max_backlog=most).submit(graphs[0], {}, on("first"))
        assert len(await fill(1)) == most - 1
        await savers[0].adelete_thread(first.thread_id)
        [last] = await fill(2)
        await last.cancel()
        assert len(await fill(3)) == 1


async def test_a_run_comes_after_one_that_was_added_before_the_clock_went_back(address, request):
    async with open_saver(address) as saver, Runner() as runner:
        graph = sketch("START a").compile(saver)
        await runner.submit(graph, {"log": [1]}, on("t"))
        server = request.getfixturevalue("postgres_server") if "postgresql:" in address else None
        ahead = "UPDATE bsp_queue SET created_at = created_at + 0.3, due_at = due_at + 0.3"
        OldStore(address, server).sql(ahead)
        second = await runner.submit(graph, {"log": [2]}, on("t"))
        runner.watch(graph)
        assert await second.result() == {"log": [1, "a", 2, "a"]}


@pytest.mark.parametrize(("fault", "at"), [(f, at) for f in ("hang up", "hold") for at in range(5)])
async def test_a_lost_or_late_statement_adds_or_ends_nothing_twice(
    postgres_server, postgres_dsn, fault, at
):
    async with relayed(postgres_server, postgres_dsn) as (relay, dsn), PostgresSaver(dsn) as saver:
        graph, runner = sketch("START a").compile(saver), Runner()
        relay.faults = [None] * at + [fault]
        await graph.asignal(on("t"), {"log": ["signal"]})
        assert await (await runner.submit(graph, {"log": ["dropped"]}, on("t"))).cancel()
        queued = await runner.submit(graph, {"log": ["in"]}, on("t"))
        async with runner:
            runner.watch(graph)
            assert await queued.result() == {"log": ["in", "signal", "a"]}
        await saver.adelete_thread("t")
        await relay.deliver()
        assert not relay.faults and await saver.alist_threads() == []


ROWS = 20_000
CROWD = f"""
    INSERT INTO bsp_threads
        (thread, thread_id, graph, status, cancel_requested, created_at, updated_at)
    SELECT s || n, s || n, 'graph', s, false, 0, 0
    FROM generate_series(1, {ROWS}) n, unnest(ARRAY['done', 'sleeping', 'queued']) s;
    INSERT INTO bsp_queue (id, thread, graph, kind, state, created_at, due_at, settings, data)
    SELECT t || n, CASE t WHEN 'deep' THEN t ELSE t || n END, 'graph', 'run', 'queued', 0, n, '', ''
    FROM generate_series(1, {ROWS}) n, unnest(ARRAY['queued', 'deep']) t;
    INSERT INTO bsp_schedule SELECT s || n, 'graph', NULL, due + n, s || n, false
    FROM generate_series(1, {ROWS}) n, (VALUES ('queued', 0), ('sleeping', 1e12)) v (s, due);
"""
READ = """
    SELECT sum(seq_tup_read) + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)
    FROM pg_stat_user_tables"""
SESSIONS = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"


@pytest.fixture
def rows_read_by(postgres_server, postgres_dsn):
    def rows_read():
        while postgres_server.sql(SESSIONS, postgres_dsn) != "1":  # each reports as it ends
            pass
        return int(postgres_server.sql(READ, postgres_dsn) or 0)

    async def rows_read_by(saver, work):
        before = rows_read()
        async with saver:
            await work()
        return rows_read() - before

    return rows_read_by


async def test_plans_that_were_made_for_empty_tables_stay_good(postgres_dsn, rows_read_by):
    async def submit_and_run():
        async with Runner() as runner:
            runs = [await runner.submit(graph, {}, on(str(n))) for n in range(500)]
            runner.watch(graph)
            assert {await run.wait() for run in runs} == {"done"}

    graph = sketch("START a").compile(saver := PostgresSaver(postgres_dsn))
    assert await rows_read_by(saver, submit_and_run) < 500 * 150


async def test_no_call_reads_a_table_through(postgres_server, postgres_dsn, rows_read_by):
    """One count of the backlog aside, which serves a whole batch and the runs after it."""

    async def submit_at_once():
        await asyncio.gather(*[runner.submit(graph, {}, on(f"new-{n}")) for n in range(50)])

    async def all_else():
        queue = saver._open_queue()
        assert await queue.take("idle", 100, []) == []
        assert len(await queue.take("graph", 100, [])) == 100
        assert await saver.alist_threads(status="stopped", graph="graph", limit=100) == []
        for thread in ("deep", "new"):
            await graph.asignal(on(thread), {"log": [1]})
            assert await (await runner.submit(graph, {}, on(thread))).cancel()
        assert await runner.find(graph, key="none") is None
        assert len(await queue.finished("graph", idle=(1, 1e12), keep=0, after="", limit=9)) == 9

    saver, runner = PostgresSaver(postgres_dsn), Runner()
    graph = sketch("START a").compile(saver, name="graph")
    async with saver:
        await saver.get_thread("none")
    postgres_server.sql(f"{CROWD} ANALYZE", postgres_dsn)
    assert 2 * ROWS < await rows_read_by(saver, submit_at_once) < 10 * 2 * ROWS
    assert await rows_read_by(saver, all_else) < ROWS / 10
