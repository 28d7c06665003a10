"""What can be a node, and what a node can ask for."""

import asyncio
import functools
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from bsp_async import (
    START,
    OutsideRunError,
    Runtime,
    Send,
    StateGraph,
    get_config,
    get_runtime,
    get_stream_writer,
    interrupt,
)

from .kit import State, chunks_of, in_a_row, logs, side_by_side

PATCH = {"x": 1}


async def plain(state, patch=PATCH):
    return patch


async def returns_a_coroutine(state):
    return plain(state)


async def returns_a_task(state):
    return asyncio.create_task(plain(state))


async def generator(state):
    yield {"x": 0}
    yield PATCH


@functools.wraps(plain)
def sync_decorated(*args, **kwargs):
    return plain(*args, **kwargs)


class Service:
    async def __call__(self, state):
        return PATCH

    def method(self, state):
        return PATCH

    def __await__(self):
        return plain(None).__await__()


class Runnable:
    async def ainvoke(self, state, config):
        return PATCH


NODES = {
    "lambda": lambda state: plain(state),
    "awaitable": lambda state: Service(),
    "coroutine": returns_a_coroutine,
    "task": returns_a_task,
    "generator": generator,
    "decorated": sync_decorated,
    "partial": functools.partial(plain, patch=PATCH),
    "object": Service(),
    "method": Service().method,
    "runnable": Runnable(),
}


@pytest.mark.parametrize("kind", NODES)
async def test_whatever_a_node_returns_that_is_awaitable_is_awaited(kind):
    assert (await in_a_row(a=NODES[kind]).compile().ainvoke({}))["x"] == 1


async def test_a_lambda_router_may_return_a_coroutine():
    builder = StateGraph(State).add_node("a", logs("a"))
    builder.add_conditional_edges(START, lambda state: plain(state, "a"))
    assert (await builder.compile().ainvoke({}))["log"] == ["a"]


async def test_config_runtime_and_writer_are_passed_by_name_to_nodes_and_routers(flavour):
    def node(state, writer, config: dict, *, runtime, mine="kept"):
        writer((config["configurable"]["user"], runtime.context, mine))

    def router(state, runtime, writer, config):
        return node(state, writer, config, runtime=runtime) or []

    graph = in_a_row(a=flavour(node)).add_conditional_edges("a", flavour(router)).compile()
    chunks = await chunks_of(graph, {}, {"user": "ada"}, context="db", stream_mode="custom")
    assert chunks == [("ada", "db", "kept")] * 2


async def test_runtime_is_also_passed_by_its_annotation(flavour):
    def node(state, handle: Runtime[int]):
        return {"x": handle.context}

    assert (await in_a_row(a=flavour(node)).compile().ainvoke({}, context=3))["x"] == 3
    assert node({}, Runtime(context=4)) == {"x": 4}


@dataclass
class Settings:
    user: str
    retries: int = 1


class ModelSettings(BaseModel):
    user: str
    retries: int = 1


@pytest.mark.parametrize("kind", [Settings, ModelSettings])
async def test_a_dict_context_becomes_an_instance_of_its_schema(kind):
    builder = StateGraph(State, kind).add_edge(START, "a")
    graph = builder.add_node("a", lambda state: {"log": [get_runtime().context]}).compile()
    assert (await graph.ainvoke({}, context={"user": "ada"}))["log"] == [kind(user="ada")]
    assert (await graph.ainvoke({}))["log"] == [None]


async def test_a_nodes_config_merges_the_graphs_the_calls_and_its_own():
    builder = StateGraph(State).add_edge(START, "a")
    builder.add_node("a", lambda state: {"log": [get_config()]}, metadata={"own": 1})
    graph = builder.compile()
    bound = graph.with_config({"configurable": {"a": 1, "b": 1}}, tags=["bound"])
    given = {"configurable": {"b": 2}, "tags": ["call"], "metadata": {"call": 1}}
    (config,) = (await bound.ainvoke({}, given))["log"]
    assert (config["configurable"], config["tags"]) == ({"a": 1, "b": 2}, ["bound", "call"])
    wanted = {"own": 1, "call": 1, "langgraph_step": 1, "langgraph_node": "a"}
    assert config["metadata"].items() >= wanted.items()
    assert (await graph.ainvoke({}))["log"][0]["configurable"] == {}


async def test_an_edit_of_the_config_reaches_no_other_node_and_no_caller():
    def edit(state, config):
        seen = dict(config["configurable"])
        config["configurable"]["user"] = "edited"
        return {"log": [seen]}

    given = {"configurable": {"user": "ada"}}
    result = await in_a_row(a=edit, b=edit).compile().ainvoke({}, given)
    assert [*result["log"], given["configurable"]] == [{"user": "ada"}] * 3


async def test_every_task_of_every_run_has_its_own_id():
    def note(state, runtime):
        assert runtime.idempotency_key == runtime.execution_info.task_id
        return {"log": [runtime.idempotency_key]}

    child = in_a_row(a=note, b=note).compile()
    builder = side_by_side(a=note, b=note).add_node("sent", note).add_node("sub", child)
    for source in "ab":
        builder.add_conditional_edges(source, lambda state: [Send("sent", {}), Send("sub", {})] * 2)
    ids = [key for result in await builder.compile().abatch([{}, {}]) for key in result["log"]]
    assert len(set(ids)) == len(ids) == 28


@pytest.mark.parametrize("fn", [get_config, get_runtime, get_stream_writer, lambda: interrupt(1)])
def test_outside_a_run_the_getters_say_so(fn):
    with pytest.raises(OutsideRunError, match="only inside a running node"):
        fn()
