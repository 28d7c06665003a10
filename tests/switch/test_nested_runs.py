"""Graphs that nodes call from elsewhere, edits in place, and threads that are about to be free."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypedDict

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import bsp_async
from bsp_async.checkpoint import InMemorySaver as OurSaver
from tests.switch.kit import Log, T, raised, same_on_both, switched_on


def chain(*nodes, state=Log, builder=StateGraph, **options):
    graph, last = builder(state), START
    for place, node in enumerate(nodes):
        graph.add_node(f"n{place}", node).add_edge(last, last := f"n{place}")
    return graph.compile(**options)


def ours(*nodes):
    return chain(*nodes, builder=bsp_async.StateGraph, checkpointer=OurSaver())


def ask(state):
    return {"x": interrupt("ok?")}


ON_A_WORKER = {
    "invoke": lambda config: chain(ask).invoke({"x": 0}, config),
    "stream": lambda config: list(chain(ask).stream({"x": 0}, config))[-1],
    "runnable": lambda config: RunnableLambda(ask).invoke({}, config),
    "wrapped": lambda config: RunnableLambda(lambda s: chain(ask).invoke(s)).invoke({}, config),
    "task": lambda config: RunnableLambda(lambda s: task(ask)(s).result()).invoke({}, config),
}


@pytest.mark.parametrize("how", ON_A_WORKER)
@same_on_both
def test_a_question_on_a_worker_thread_pauses_the_run(how):
    def node(state, config):
        with ThreadPoolExecutor() as pool:
            return {"x": pool.submit(ON_A_WORKER[how], config).result()["x"]}

    graph = chain(node, lambda state: {"log": ["paid"]}, checkpointer=InMemorySaver())
    graph.invoke({}, T)
    return graph.get_state(T).next, graph.invoke(Command(resume=7), T)


@same_on_both
async def test_a_graph_that_outlives_its_node_leaves_the_thread_alone():
    saver, paused, tasks = InMemorySaver(), asyncio.Event(), []
    background = chain(lambda state: {"log": ["background"]}, checkpointer=saver)

    async def later():
        await paused.wait()
        own = {"configurable": {"thread_id": "own"}}
        return await background.ainvoke({"x": 1}), await background.ainvoke({"x": 2}, own)

    async def node(state):
        tasks.append(asyncio.create_task(later()))
        return {"log": ["main"]}

    graph = chain(node, ask, checkpointer=saver)
    await graph.ainvoke({}, T)
    paused.set()
    results, state = await tasks[0], await graph.aget_state(T)
    return results, state.values, state.next, len(state.interrupts)


class Cards(TypedDict, total=False):
    cards: list
    x: int


def redact(state):
    state["cards"][0]["number"] = "****"


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("ending", ["done", "question", "breakpoint", "failure"])
def test_an_edit_deep_inside_is_saved_however_the_run_ends(ending, durability):
    last = {"question": ask, "failure": lambda state: 1 / 0}.get(ending, lambda state: {"x": 1})
    stops = ["n1"] if ending == "breakpoint" else []
    with switched_on():
        saver = InMemorySaver()
        graph = chain(redact, last, state=Cards, checkpointer=saver, interrupt_before=stops)
        raised(graph.invoke, {"cards": [{"number": "4111"}]}, T, durability=durability)
        assert graph.get_state(T).values["cards"] == [{"number": "****"}]


def test_a_node_that_appends_and_then_asks_appends_once():
    def add(state):
        state["cards"].append("new")
        return ask(state)

    with switched_on():
        graph = chain(redact, add, state=Cards, checkpointer=InMemorySaver())
        graph.invoke({"cards": [{"number": "4111"}]}, T)
        assert graph.invoke(Command(resume=1), T)["cards"] == [{"number": "****"}, "new"]


@pytest.mark.parametrize("is_ours_outside", [True, False])
@same_on_both
def test_a_half_moved_program_keeps_both_conversations(is_ours_outside):
    def theirs(node):
        return chain(node, checkpointer=InMemorySaver())

    outside, inside = (ours, theirs) if is_ours_outside else (theirs, ours)
    inner = inside(lambda state: {"log": ["inner"]})
    inner.invoke({"log": ["earlier"]}, T)
    outer = outside(lambda state: {"log": inner.invoke({"log": ["asked"]}, T)["log"]})
    return outer.invoke({}, T)["log"], inner.get_state(T).values


def test_the_pause_of_a_graph_apart_is_an_error_unless_the_node_resumes_it():
    def resume(state):
        inner.invoke({}, T)
        return {"x": inner.invoke(Command(resume=3), T)["x"]}

    with switched_on():
        inner = chain(ask, checkpointer=InMemorySaver())
        with pytest.raises(bsp_async.GraphError, match="nobody would be asked"):
            ours(lambda state: {"log": inner.invoke({}, T)["log"]}).invoke({}, T)
        assert ours(resume).invoke({}, T)["x"] == 3


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_thread_is_free_after_a_break_out_of_its_events(is_ours):
    async def node(state):
        if not state["x"]:
            await asyncio.Event().wait()

    async def program():
        graph = ours(node) if is_ours else chain(node, checkpointer=InMemorySaver())
        async for event in graph.astream_events({"x": 0}, T, version="v2"):
            if event["name"] == "n0":
                break
        return await graph.ainvoke({"x": 1}, T)

    with switched_on():
        assert asyncio.run(program())["x"] == 1


def test_an_answer_from_inside_the_stream_waits_for_a_sibling(tmp_path):
    seen, calls = threading.Event(), []

    def sibling(state):
        calls.append(seen.wait(5))
        return {"log": ["sibling"]}

    with switched_on(), closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as db:
        builder = StateGraph(Log).add_node(ask).add_node(sibling)
        graph = builder.add_edge(START, "ask").add_edge(START, "sibling").compile(SqliteSaver(db))
        for chunk in graph.stream({}, T):
            if "__interrupt__" in chunk:
                threading.Timer(0.05, seen.set).start()
                result = graph.invoke(Command(resume=1), T)
        assert (result, calls) == ({"log": ["sibling"], "x": 1}, [True])


@same_on_both
def test_a_deep_edit_before_a_pause_is_made_once():
    class State(TypedDict):
        work: dict
        taken: int

    def take(state):
        item = state["work"]["todo"].pop(0)
        interrupt("ok?")
        return {"taken": item}

    graph = chain(lambda state: {"taken": 0}, take, state=State, checkpointer=InMemorySaver())
    graph.invoke({"work": {"todo": [1, 2]}}, T, durability="sync")
    return graph.invoke(Command(resume=True), T)


async def test_an_answer_from_inside_the_stream_does_not_hold_up_a_subgraph(switch):
    class Steps(TypedDict):
        log: list

    child = chain(*[lambda state: {"log": ["step"]}] * 3, state=Steps)
    builder = StateGraph(Log).add_node(ask).add_node("child", child)
    graph = builder.add_edge(START, "ask").add_edge(START, "child").compile(InMemorySaver())
    results = []
    async with asyncio.timeout(20):
        async for _, chunk in graph.astream({}, T, subgraphs=True):
            if "__interrupt__" in chunk:
                results.append(await graph.ainvoke(Command(resume=1), T))
    assert [result["x"] for result in results] == [1]
