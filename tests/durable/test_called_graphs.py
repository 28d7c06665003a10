"""Graphs that a node calls, and runs that start while a stream still shows a pause."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import TypedDict
from uuid import uuid4

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage

from bsp_async import (
    END,
    START,
    Command,
    GraphWarning,
    HedgePolicy,
    MessagesState,
    RetryPolicy,
    StateGraph,
    interrupt,
)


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


def retried(node, saver, **options):
    policy = RetryPolicy(initial_interval=0, retry_on=ValueError, max_attempts=5)
    builder = StateGraph(State).add_node("a", node, retry_policy=policy, **options)
    return builder.add_edge(START, "a").compile(saver)


@pytest.mark.parametrize("kind", ["plain", "nested", "persistent", "hedged"])
async def test_a_retry_with_a_new_input_gets_a_new_result(saver, config, kind):
    texts, seen = ["a", "b", "a", "c"], []
    inner = shouting([])

    async def calls_inner(state):
        return await inner.ainvoke(state)

    child = {
        "nested": one_node(calls_inner),
        "persistent": one_node(calls_inner, saver=True),
    }.get(kind, inner)

    async def parent(state):
        seen.append((await child.ainvoke({"text": texts[len(seen)]}))["text"])
        if len(seen) < len(texts):
            raise ValueError
        return {"text": seen[-1]}

    options = {"hedge": HedgePolicy(after=60)} if kind == "hedged" else {}
    await retried(parent, saver, **options).ainvoke({"text": ""}, config)
    assert seen == ["A", "B", "A", "C"]


@pytest.mark.parametrize("change", ["graph", "configurable", "context", "removal", "nothing"])
async def test_so_does_one_that_changes_anything_else_in_its_call(saver, config, change):
    runs = []

    def build(version):
        builder = StateGraph(MessagesState).add_node("a", lambda state: runs.append(version))
        return builder.add_edge(START, "a").compile()

    async def parent(state, runtime):
        new = {change: runtime.execution_info.node_attempt - 1}
        chat = [HumanMessage("", id="0"), HumanMessage("", id="1"), HumanMessage("")]
        await build(new.get("graph", 0)).ainvoke(
            {"messages": [*chat, RemoveMessage(str(new.get("removal", 0)))]},
            {"configurable": {"model": new.get("configurable", 0)}},
            context={"model": new.get("context", 0)},
        )
        if not new[change]:
            raise ValueError

    await retried(parent, saver).ainvoke({"text": ""}, config)
    assert len(runs) == (1 if change == "nothing" else 2)


@pytest.mark.parametrize(("update", "expected"), [({"text": "b"}, ["a", "b"]), ({}, ["a"])])
async def test_and_a_later_run_that_mends_the_input_of_a_failed_node(
    saver, config, update, expected
):
    calls, failures = [], [KeyError]
    child = shouting(calls)

    async def parent(state):
        result = await child.ainvoke(state)
        if failures:
            raise failures.pop()
        return result

    graph = one_node(parent, saver)
    with pytest.raises(KeyError):
        await graph.ainvoke({"text": "a"}, config)
    result = await graph.ainvoke(Command(update=update), config)
    assert (result["text"], calls) == (expected[-1].upper(), expected)


async def test_a_concurrent_call_that_cannot_be_known_again_gives_a_warning(saver, config):
    child = one_node(lambda state: {"text": interrupt("?")})

    async def parent(state):
        return (await asyncio.gather(child.ainvoke({"text": uuid4().hex})))[0]

    graph = one_node(parent, saver)
    await graph.ainvoke({"text": ""}, config)
    with pytest.warns(GraphWarning, match="started afresh"):
        await graph.ainvoke(Command(resume="yes"), config)


async def test_an_input_counts_as_it_was_at_the_call(saver, config):
    class Nested(TypedDict):
        request: dict

    seen, request = [], {"notes": []}
    builder = StateGraph(Nested).add_node("a", lambda s: seen.append(len(s["request"]["notes"])))
    child = builder.add_edge(START, "a").compile()

    async def parent(state):
        await child.ainvoke({"request": request})
        request["notes"].append("failed")
        if len(request["notes"]) < 2:
            raise ValueError

    await retried(parent, saver).ainvoke({"text": ""}, config)
    assert seen == [0, 1]


async def test_the_child_of_a_retry_can_pause_be_read_and_go_on(saver, config):
    inputs, effects = ["small", "large", "large"], []

    async def asks(state, runtime):
        await runtime.once("charge", effects.append, "charged")
        return {"text": state["text"] + (interrupt("?") if state["text"] == "large" else "")}

    child = one_node(asks)

    async def parent(state):
        if (result := await child.ainvoke({"text": inputs.pop(0)})) == {"text": "small"}:
            raise ValueError
        return result

    graph = retried(parent, saver)
    await graph.ainvoke({"text": ""}, config)
    [task] = (await graph.aget_state(config, subgraphs=True)).tasks
    assert (task.state.values, task.state.next) == ({"text": "large"}, ("a",))
    assert await graph.ainvoke(Command(resume="!"), config) == {"text": "large!"}
    assert effects == ["charged"]


@pytest.mark.parametrize(
    "message", [HumanMessage, lambda text: {"type": "human", "content": text, "id": uuid4().hex}]
)
async def test_concurrent_calls_are_known_again_though_their_messages_are_new(
    saver, config, message
):
    started, order = [], ["a", "b"]

    async def work(state):
        started.append(state["messages"][0].content)

    async def asks(state):
        return {"messages": interrupt(state["messages"][0].content)}

    builder = StateGraph(MessagesState).add_sequence([work, asks]).add_edge(START, "work")
    child = builder.compile()

    async def parent(state):
        order.reverse()
        results = await asyncio.gather(*[child.ainvoke({"messages": [message(t)]}) for t in order])
        return {"text": " ".join(m.content for result in results for m in result["messages"])}

    graph = one_node(parent, saver)
    asked = (await graph.ainvoke({"text": ""}, config))["__interrupt__"]
    answers = {question.id: question.value.upper() for question in asked}
    assert await graph.ainvoke(Command(resume=answers), config) == {"text": "a A b B"}
    assert started == ["b", "a"]


async def _ask(question):
    return interrupt(question)


async def _gathers(ask):
    return await asyncio.gather(ask("a"), ask("b"), return_exceptions=True)


async def _waits(ask):
    tasks = [asyncio.ensure_future(ask(question)) for question in "ab"]
    await asyncio.wait(tasks)
    return [task.exception() or task.result() for task in tasks]


async def _catches_all(ask):
    answers = []
    for question in "ab":
        try:
            answers.append(await ask(question))
        except BaseException:
            answers.append("failed")
    return answers


async def _wraps(ask):
    try:
        return [await ask("a"), await ask("b")]
    except BaseException as caught:
        raise ValueError from caught


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize("careless", [_gathers, _waits, _catches_all, _wraps])
async def test_a_pause_that_is_caught_still_pauses_its_task(saver, config, careless, in_child):
    child = one_node(lambda state: {"text": interrupt(state["text"])})

    async def ask_child(question):
        return (await child.ainvoke({"text": question}))["text"]

    async def parent(state):
        return {"text": "".join(await careless(ask_child if in_child else _ask))}

    graph, asked = retried(parent, saver), []
    result = await graph.ainvoke({"text": ""}, config)
    while questions := result.get("__interrupt__"):
        asked += [question.value for question in questions]
        answers = {question.id: question.value.upper() for question in questions}
        result = await graph.ainvoke(Command(resume=answers), config)
    assert (result, sorted(asked)) == ({"text": "AB"}, ["a", "b"])


def test_so_does_one_that_a_sync_node_or_a_router_catches(saver, config):
    def careless(state):
        with suppress(BaseException):
            interrupt("?")
        return END if state["text"] else {"text": "done"}

    builder = StateGraph(State).add_node("a", careless).add_edge(START, "a")
    graph = builder.add_conditional_edges("a", careless).compile(saver)
    assert "__interrupt__" in graph.invoke({"text": ""}, config)
    assert "__interrupt__" in graph.invoke(Command(resume=1), config)
    assert graph.invoke(Command(resume=1), config) == {"text": "done"}


def test_under_strict_a_called_graph_can_still_be_edited(saver, config):
    child = one_node(lambda state: {"text": state["text"] + interrupt("?")})

    async def parent(state):
        return await child.ainvoke(state)

    graph = StateGraph(State).add_node(parent).add_edge(START, "parent").compile(saver, strict=True)
    graph.invoke({"text": "old"}, config)
    graph.update_state(graph.get_state(config).tasks[0].state, {"text": "new"})
    assert graph.invoke(Command(resume="!"), config) == {"text": "new!"}
