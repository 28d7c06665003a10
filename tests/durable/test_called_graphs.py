"""Graphs that a node calls, and runs that start while a stream still shows a pause."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypedDict

from bsp_async import START, Command, StateGraph, interrupt


class State(TypedDict):
    text: str


def one_node(node, saver=None):
    return StateGraph(State).add_node("a", node).add_edge(START, "a").compile(saver)


def shouting(calls):
    async def shout(state):
        calls.append(state["text"])
        return {"text": state["text"].upper()}

    return one_node(shout)


async def test_concurrent_calls_get_their_own_results_when_they_start_in_another_order(
    saver, config
):
    calls, firsts = [], ["a", "b"]
    child = shouting(calls)

    async def parent(state):
        first, has_gone = firsts.pop(), asyncio.Event()

        async def call(text):
            if text != first:
                await has_gone.wait()
            result = await child.ainvoke({"text": text})
            has_gone.set()
            return result["text"]

        results = await asyncio.gather(call("a"), call("b"))
        interrupt("ok?")
        return {"text": "".join(results)}

    graph = one_node(parent, saver)
    await graph.ainvoke({}, config)
    assert await graph.ainvoke(Command(resume=True), config) == {"text": "AB"}
    assert calls == ["b", "a"]


def test_so_do_calls_from_a_sync_nodes_own_threads(saver, config):
    calls, firsts = [], ["a", "b"]
    child = shouting(calls)

    def parent(state):
        first, has_gone = firsts.pop(), threading.Event()

        def call(text):
            if text != first:
                has_gone.wait(30)
            result = child.invoke({"text": text})
            has_gone.set()
            return result["text"]

        with ThreadPoolExecutor(2) as pool:
            results = [pool.submit(copy_context().run, call, text) for text in "ab"]
        interrupt("ok?")
        return {"text": "".join(result.result() for result in results)}

    graph = one_node(parent, saver)
    graph.invoke({}, config)
    assert graph.invoke(Command(resume=True), config) == {"text": "AB"}
    assert calls == ["b", "a"]


async def test_a_call_made_in_turn_is_resumed_whatever_its_input_is_now(saver, config):
    inputs = ["later", "first"]
    child = one_node(lambda state: {"text": state["text"] + interrupt("?")})

    async def parent(state):
        return await child.ainvoke({"text": inputs.pop()})

    graph = one_node(parent, saver)
    await graph.ainvoke({}, config)
    assert await graph.ainvoke(Command(resume="!"), config) == {"text": "first!"}


async def test_a_pause_can_be_answered_from_inside_the_loop_that_reads_it(saver, config):
    graph = one_node(lambda state: {"text": interrupt("?")}, saver)
    results = [
        await graph.ainvoke(Command(resume="yes"), config)
        async for chunk in graph.astream({}, config)
        if "__interrupt__" in chunk
    ]
    assert results == [{"text": "yes"}]


async def test_concurrent_questions_get_their_own_answers_in_whatever_order_they_come(
    saver, config
):
    orders = [["delete", "read"], ["delete", "read"], ["read", "delete"]]

    async def ask(name):
        return f"{name}:{interrupt(name)}"

    async def node(state):
        return {"text": " ".join(sorted(await asyncio.gather(*map(ask, orders.pop()))))}

    graph = one_node(node, saver)
    result = await graph.ainvoke({}, config)
    while questions := result.get("__interrupt__"):
        result = await graph.ainvoke(Command(resume=questions[0].value == "read"), config)
    assert result == {"text": "delete:False read:True"}


async def test_a_call_left_behind_by_a_pause_is_made_only_by_the_rerun(saver, config):
    calls, may_call, late_calls = [], asyncio.Event(), []
    child, asking = shouting(calls), one_node(lambda state: {"text": interrupt("?")})

    async def late():
        await may_call.wait()
        return await child.ainvoke({"text": "b"})

    async def parent(state):
        late_calls.append(asyncio.create_task(late()))
        return (await asyncio.gather(asking.ainvoke({}), late_calls[-1]))[1]

    graph = one_node(parent, saver)
    await graph.ainvoke({}, config)
    may_call.set()
    await asyncio.wait(late_calls)
    assert await graph.ainvoke(Command(resume="a"), config) == {"text": "B"}
    assert calls == ["b"]
