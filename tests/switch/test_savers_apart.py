"""Programs that reach past a saver's methods, to its file or its dicts."""

import sqlite3
from contextlib import closing

import aiosqlite
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from bsp_async import GraphWarning
from bsp_async.compat._savers import ours_for

from .kit import T, same_on_both, switched_on
from .test_import import chain, logs
from .test_savers import on

pytestmark = pytest.mark.filterwarnings("error::bsp_async.GraphWarning")


@pytest.mark.parametrize("kind", ["sync", "set up by hand", "async"])
async def test_deleting_only_langgraphs_file_is_warned_of(kind, tmp_path, caplog):
    async def run():
        if kind == "async":
            connection = aiosqlite.connect(file)
            async with ours_for(saver := AsyncSqliteSaver(connection)):
                result = await chain(saver, a=logs("a")).ainvoke({}, T)
            await connection.close()
            return result["log"]
        with SqliteSaver.from_conn_string(str(file)) as saver:
            if kind == "set up by hand":
                saver.setup()
            return chain(saver, a=logs("a")).invoke({}, T)["log"]

    file = tmp_path / "x.db"
    with switched_on():
        await run()
        file.unlink()
        with pytest.warns(GraphWarning, match=r"x\.db is new, but .*x\.db\.bsp"):
            assert await run() == ["a", "a"]
        assert await run() == ["a", "a", "a"]
    assert caplog.text.count("x.db.bsp") == 1


@same_on_both
def test_a_run_makes_langgraphs_tables():
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        chain(SqliteSaver(connection), a=logs("a")).invoke({}, T)
        return connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()


@same_on_both
def test_threads_are_dropped_through_storage():
    graph = chain(saver := InMemorySaver(), a=logs("a"))

    def lengths():
        return [len(graph.invoke({}, on(thread))["log"]) for thread in "abc"]

    seen = [lengths(), list(saver.storage), "a" in saver.storage, saver.storage.pop("z", None)]
    saver.storage.pop("a")
    del saver.storage["b"]
    seen.append(lengths())
    for held in (saver.writes, saver.blobs, saver.storage):
        held.clear()
    seen.append(lengths())
    saver.storage = InMemorySaver().storage
    return [*seen, lengths()]


def test_reading_the_dicts_warns_once():
    with switched_on():
        chain(saver := InMemorySaver(), a=logs("a")).invoke({}, T)
        with pytest.warns(GraphWarning, match="lack them"):
            assert not saver.storage["t"]
        assert not saver.blobs
