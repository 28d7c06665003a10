"""Cost follows the work. It is counted here, and timed in the benchmarks."""

import sqlite3
from contextlib import closing

import pytest

from bsp_async import END, Command, GraphRecursionError, InvalidGraphError, RetryPolicy
from bsp_async.checkpoint import InMemorySaver, SqliteSaver
from bsp_async.checkpoint._codec import history as walking
from tests.durable.kit import asks, history, open_saver, sketch


async def sql_of_a_sweep(saver, monkeypatch):
    queries, read = [], saver._read
    monkeypatch.setattr(saver, "_read", lambda query: queries.append(query) or read(query))
    assert await saver.alist_threads(status="stopped", graph="g", after="a", limit=100) == []
    [query] = queries
    return query.sql.format(now=0, schema="").replace("$1", "'a'").replace("$2", "'g'")


async def test_an_idle_sweep_of_sqlite_reads_only_an_index(tmp_path, monkeypatch):
    async with SqliteSaver(tmp_path / "t.db") as saver:
        sql = await sql_of_a_sweep(saver, monkeypatch)
    with closing(sqlite3.connect(tmp_path / "t.db")) as db:
        [(*_, plan)] = db.execute(f"EXPLAIN QUERY PLAN {sql}")
    assert "SEARCH" in plan and "bsp_threads_by_status" in plan


async def test_an_idle_sweep_of_postgres_reads_only_an_index(
    postgres_server, postgres_dsn, monkeypatch
):
    async with open_saver(postgres_dsn) as saver:
        sql = await sql_of_a_sweep(saver, monkeypatch)
    fill = (
        "INSERT INTO bsp_threads SELECT 't' || n, n, 'g', NULL, 'done', false, 0, 0 "
        "FROM generate_series(1, 20000) n;"
    )
    for prepare in fill, "ANALYZE;":
        plan = postgres_server.sql(f"{prepare} EXPLAIN ANALYZE {sql}", postgres_dsn)
        assert "bsp_threads_by_status" in plan and "Rows Removed" not in plan


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"filter": {"source": "input"}}, [-1]),
        ({"filter": {"step": 150}}, [150]),
        ({"filter": {"source": "loop"}, "limit": 3}, [200, 199, 198]),
        ({"filter": {"source": "update"}}, []),
        ({"limit": 2}, [200, 199]),
    ],
)
def test_history_rebuilds_only_the_states_that_it_returns(
    saver, config, monkeypatch, options, steps
):
    builder = sketch("START a")
    builder.add_conditional_edges("a", lambda state: END if len(state["log"]) == 200 else "a")
    graph = builder.compile(saver, recursion_limit=200)
    graph.invoke({}, config, durability="async")
    whole = {state.metadata["step"]: state for state in history(graph, config)}
    rebuilt, replay = [], walking.replay
    monkeypatch.setattr(walking, "replay", lambda *chain: rebuilt.append(1) or replay(*chain))
    assert history(graph, config, **options) == [whole[step] for step in steps]
    assert len(rebuilt) <= len(steps)


def nest(levels, leaf, saver=None):
    builder = sketch("START a", a=leaf)
    for _ in range(levels):
        builder = sketch(
            "START a", options={"a": {"retry_policy": RetryPolicy()}}, a=builder.compile()
        )
    return builder.compile(saver)


async def test_subgraphs_work_at_the_limit_of_nesting(config):
    graph = nest(200, asks("deep?"), InMemorySaver())
    chunks = [chunk async for chunk in graph.astream({}, config, subgraphs=True)]
    assert max(len(ns) for ns, _ in chunks) == 200
    assert await graph.ainvoke(Command(resume="yes"), config) == {"log": ["yes"]}
    assert graph.get_graph(xray=True).draw_mermaid().count("subgraph") == 200
    with pytest.raises(InvalidGraphError, match="nested 201 deep, and the limit is 200"):
        nest(201, asks("deep?"))


@pytest.mark.parametrize(("saver", "limit"), [(None, "1,000"), (InMemorySaver(), "200")])
async def test_a_graph_that_calls_itself_for_ever_is_refused(config, saver, limit):
    async def again(state, config):
        return await graph.ainvoke({})

    builder = sketch("START")
    graph = builder.add_node(again).add_edge("__start__", "again").compile()
    with pytest.raises(GraphRecursionError, match=f"nested {limit} deep, which is the limit"):
        await builder.compile(saver).ainvoke({}, config)
