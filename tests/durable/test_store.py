"""A store only passes through, to everything that a run calls."""

from contextlib import asynccontextmanager

import pytest

from bsp_async import (
    START,
    ArgumentTypeError,
    Command,
    InvalidArgumentError,
    NotSupportedError,
    Runtime,
    StateGraph,
    get_store,
    interrupt,
    task,
)
from bsp_async.checkpoint import InMemorySaver
from bsp_async.executors import ProcessExecutor
from tests.durable.kit import State, asks, sketch


@asynccontextmanager
async def langgraph_store(kind, request, tmp_path):
    if kind == "memory":
        from langgraph.store.memory import InMemoryStore

        yield InMemoryStore()
        return
    if kind == "sqlite":
        from langgraph.store.sqlite.aio import AsyncSqliteStore as Store

        address = str(tmp_path / "store.db")
    else:
        from langgraph.store.postgres.aio import AsyncPostgresStore as Store

        address = request.getfixturevalue("postgres_server").create_database()
    async with Store.from_conn_string(address) as store:
        await store.setup()
        yield store


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
async def test_langgraphs_stores_keep_a_memory_across_threads(kind, request, tmp_path):
    def recall(state, store):
        return {"log": [item.value["fact"] for item in store.search(("facts",))]}

    async def remember(state, runtime):
        await runtime.store.aput(("facts",), "key", {"fact": interrupt("what?")})

    builder = StateGraph(State).add_sequence([recall, remember]).add_edge(START, "recall")
    async with langgraph_store(kind, request, tmp_path) as store:
        graph = builder.compile(InMemorySaver(), store=store)
        await graph.ainvoke({}, {"thread_id": "1"})
        await graph.ainvoke(Command(resume="likes tea"), {"thread_id": "1"})
        assert (await graph.ainvoke({}, {"thread_id": "2"}))["log"] == ["likes tea"]


def test_an_empty_store_reaches_routers_handlers_tasks_and_every_kind_of_child(config):
    own, seen = {}, {}

    def sees(name):
        return lambda state: seen.update({name: get_store()})

    called = sketch("START a", a=sees("called")).compile(store={"its": "own"})
    apart = sketch("START a", a=sees("apart")).compile(InMemorySaver())

    def node(state, store=None):
        seen["node"] = store
        task(lambda store: seen.update(task=store))().result()
        called.invoke({})
        apart.invoke({}, {"thread_id": "other"})
        raise KeyError

    def router(state, runtime):
        seen["router"] = runtime.store
        return "child"

    builder = StateGraph(State).add_node(node, error_handler=sees("handler"))
    builder.add_node("child", sketch("START a", a=sees("child")).compile())
    builder.add_edge(START, "node").add_conditional_edges("node", router, ["child"])
    graph = builder.compile(InMemorySaver(), store=own)
    graph.invoke({}, config)
    assert sorted(seen) == ["apart", "called", "child", "handler", "node", "router", "task"]
    assert all(store is own for store in seen.values())
    seen.clear()
    graph.update_state(config, {}, as_node="node")
    assert seen["router"] is own


def test_a_subgraph_keeps_its_own_store_under_a_parent_with_none():
    child = sketch("START a", a=lambda state: {"note": get_store()}).compile(store="own")
    assert sketch("START child", child=child).compile().invoke({})["note"] == "own"


def test_a_store_parameter_with_a_default_of_its_own_keeps_it():
    builder = StateGraph(State).add_node("a", lambda state, store="north": {"note": store})
    assert builder.add_edge(START, "a").compile(store={}).invoke({})["note"] == "north"


def test_a_runtime_can_be_made_for_a_unit_test():
    runtime = Runtime(store={"a": 1}, previous=2)
    assert (runtime.store, runtime.previous, Runtime().store) == ({"a": 1}, 2, None)


def test_a_worker_is_not_given_a_copy_of_the_store():
    with ProcessExecutor(1) as pool:
        builder = StateGraph(State).add_node(
            "a", lambda state, store: {"note": store}, executor=pool
        )
        builder.add_edge(START, "a")
        assert builder.compile().invoke({})["note"] is None
        with pytest.raises(NotSupportedError, match="cannot reach the graph's store"):
            builder.compile(store={}).invoke({})


def test_a_graph_compiled_at_import_is_connected_later(saver, config):
    child = sketch("START ask", ask=asks("ok?")).compile()
    builder = sketch("START a child", a=lambda state: {"note": get_store()}, child=child)
    bare = builder.compile().with_config(tags=["kept"])
    graph = bare.copy(update={"checkpointer": saver, "store": "memories", "name": "served"})
    graph.invoke({}, config)
    assert graph.invoke(Command(resume="yes"), config) == {"log": ["yes"], "note": "memories"}
    assert (graph.name, graph.store, graph.builder) == ("served", "memories", builder)
    assert (bare.name, bare.store, bare.checkpointer) == ("graph", None, None)
    assert bare.builder.compile(saver).get_state(config).values["log"] == ["yes"]


@pytest.mark.parametrize(
    ("update", "error", "advice"),
    [
        ({"checkpoint": None}, InvalidArgumentError, "'checkpointer'"),
        ({"checkpointer": "threads.db"}, ArgumentTypeError, "must be a saver"),
        ({"name": 1}, ArgumentTypeError, "must be text"),
        (InMemorySaver(), ArgumentTypeError, "takes a dict"),
    ],
)
def test_a_bad_copy_is_refused(update, error, advice):
    with pytest.raises(error, match=advice):
        sketch("START a").compile().copy(update)
