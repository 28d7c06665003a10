"""The queue, timers and signals in a store that had an older format."""

import asyncio
import json
import os
import sqlite3

import pytest

from bsp_async import CheckpointError, Runner
from bsp_async.checkpoint import PostgresSaver
from tests.durable.format_1 import make as format_1
from tests.durable.format_2 import make as format_2
from tests.durable.kit import copy_of, open_saver, sketch
from tests.storage.queue_kit import on, use_everything
from tests.storage.test_upgrade import OldStore

MAKERS = {1: format_1, 2: format_2}
TOKENS = {1: "a" * 24, 2: "a" * 32}


@pytest.fixture(params=[1, 2], ids="format {}".format)
def version(request):
    return request.param


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
def old(request, kind, version):
    server = request.getfixturevalue("postgres_server") if kind == "postgres" else None
    return OldStore(copy_of(MAKERS[version], kind, request), server)


def hold(old, version, thread):
    """As a process of that format that is in the middle of a run."""
    attempt = ", 0" if old.server and version == 1 else ""
    old.sql(
        f"INSERT INTO bsp_threads VALUES ('{thread}', '{thread}', 'g', NULL, 'stopped', false, "
        f"0, 0, '{TOKENS[version]}', 'elsewhere', 1e12{attempt})"
    )


def release(old, version, thread):
    request = ["Release", thread, TOKENS[version], None, "done", None]
    if not old.server:
        old.sql(f"UPDATE bsp_threads SET token = NULL, status = 'done' WHERE thread = '{thread}'")
    elif version == 1:
        old.sql(f"SELECT bsp_change_v1('{json.dumps([request])}', '', 1)")
    else:
        old.sql(f"SELECT bsp_change_v2('public', '{json.dumps([request])}', '', 1, '[]')")


async def test_replicas_that_start_at_once_share_a_queue(old):
    savers = [open_saver(old.address) for _ in range(4)]
    await use_everything(*savers)
    assert len(await savers[0].alist_threads(status="interrupted")) == 2  # the old ones
    await asyncio.gather(*[saver.aclose() for saver in savers])


@pytest.mark.parametrize("version", [2])
async def test_an_old_thread_takes_a_signal_and_a_queued_run(old):
    async with open_saver(old.address) as saver, Runner() as runner:
        graph = format_2.build_payments(saver)
        await graph.asignal(on("stopped"), {"log": ["signal"]})
        runner.watch(graph)
        while (await graph.aget_state(on("stopped"))).status != "interrupted":
            await asyncio.sleep(0.01)
        going_on = await runner.submit(graph, None, on("stopped"))
        assert await going_on.result() == {"log": ["draft", "pay", "signal", "ship"]}


async def test_a_run_that_waits_behind_an_older_process_starts_after_it(old, version):
    hold(old, version, "t")
    async with open_saver(old.address) as saver, Runner() as runner:
        graph = sketch("START a").compile(saver, name="g")
        queued = await runner.submit(graph, {}, on("t"))
        assert await saver._open_queue().take("g", 9, []) == []
        release(old, version, "t")
        runner.watch(graph)
        assert await asyncio.wait_for(queued.result(), 30) == {"log": ["a"]}


async def test_an_older_process_starts_no_more_runs(old, version):
    async with open_saver(old.address) as saver:
        await saver.load("t")
    with pytest.raises((RuntimeError, sqlite3.Error), match="Upgrade bsp_async"):
        hold(old, version, "t")


@pytest.mark.parametrize("kind", ["postgres"])
async def test_a_role_with_only_grants_can_use_it_all(old):
    role = f"app_{os.urandom(4).hex()}"
    old.sql(
        f"CREATE USER {role}; REVOKE ALL ON ALL FUNCTIONS IN SCHEMA public FROM PUBLIC;"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role};"
        f"GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO {role};"
        "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;"
        "CREATE PUBLICATION everything FOR ALL TABLES"
    )
    before = old.dump()
    async with PostgresSaver(old.address.replace("postgres@", f"{role}@")) as app:
        with pytest.raises(CheckpointError, match="once as the owner"):
            await app.load("t")
        assert old.dump() == before
        async with PostgresSaver(old.address) as owner:
            await owner.load("t")
        await use_everything(app)
