"""Threads that LangGraph stored go on under the switch."""

import asyncio
import copy
import gc
import sqlite3
from typing import Annotated, TypedDict

import httpx
import pytest
from fastapi import FastAPI
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from bsp_async import CheckpointError, GraphWarning, NotSupportedError, Runner
from bsp_async.compat._savers import ours_for
from bsp_async.web import graph_router

from . import test_savers
from .kit import Log, T, recent, said, scripted, switched_on
from .test_savers import run_on_langgraph

any_saver = test_savers.saver


def chain(saver=None, schema=Log, options=None, **nodes):
    builder = StateGraph(schema).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(saver, **(options or {}))


def logs(name, calls=None):
    def node(state):
        if calls is not None:
            calls.append(name)
        return {"log": [name]}

    return node


def asks(*questions):
    return lambda state: {"log": [interrupt(question) for question in questions]}


def approval(saver, calls=None):
    return chain(saver, a=logs("a", calls), ask=asks("ok?"), b=logs("b", calls))


def busy_step(saver, calls):
    """Its second step has a bit of everything."""

    def sibling(state):
        calls.append("sibling")
        return Command(update={"log": ["sibling"]}, goto=["after", Send("work", 9)])

    def work(n):
        answer = interrupt(f"work {n}?") if n == 2 else n
        calls.append(n)
        return {"log": [answer]}

    builder = StateGraph(Log).add_node("a", logs("a", calls)).add_edge(START, "a")
    builder.add_node(sibling).add_node(work).add_node("twice", asks("first?", "second?"))
    builder.add_node("child", chain(c=logs("c", calls), ask=asks("child?")))
    builder.add_node("after", logs("after")).add_node("join", logs("join"))
    builder.add_node("last", logs("last"), defer=True).add_edge(["a", "twice"], "join")
    for name in ("sibling", "twice", "child", "last"):
        builder.add_edge("a", name)
    return builder.add_conditional_edges("a", lambda s: [Send("work", 1), Send("work", 2)]).compile(
        saver
    )


def answering(result, *only):
    asked = [q for q in result["__interrupt__"] if not only or q.value in only]
    return Command(resume={q.id: q.value.replace("?", "!") for q in asked})


async def test_a_paused_thread_is_answered_by_its_old_ids_and_repeats_nothing(any_saver):
    saver = any_saver

    async def pause(graph, config):
        first = await run_on_langgraph(graph, {"log": []}, config)
        return await run_on_langgraph(graph, answering(first, "first?"), config)

    twin = {"configurable": {"thread_id": "twin"}}
    theirs = busy_step(saver, [])
    expected = await run_on_langgraph(theirs, answering(await pause(theirs, twin)), twin)
    paused, calls = await pause(theirs, T), []
    with switched_on():
        graph = busy_step(saver, calls)
        state = await graph.aget_state(T, subgraphs=True)
        assert {q.id for q in state.interrupts} == {q.id for q in paused["__interrupt__"]}
        assert [t.state.next for t in state.tasks if t.name == "child"] == [("ask",)]
        assert await graph.ainvoke(answering(paused), T) == expected
        assert calls == [2, 9]
        assert await graph.ainvoke(None, T) == expected
        assert not (await graph.aget_state({"configurable": {"thread_id": "new"}})).values


def test_langgraphs_data_is_left_as_it_was():
    saver = InMemorySaver()
    approval(saver).invoke({}, T)
    before = copy.deepcopy((saver.storage, saver.blobs, [w for w in saver.writes.values() if w]))
    with switched_on():
        assert approval(saver).invoke(Command(resume="yes"), T) == {"log": ["a", "yes", "b"]}
    assert (saver.storage, saver.blobs, [w for w in saver.writes.values() if w]) == before


def test_questions_are_answered_one_at_a_time_by_their_old_ids():
    saver = InMemorySaver()
    paused = busy_step(saver, []).invoke({"log": []}, T)
    with switched_on():
        graph = busy_step(saver, [])
        for question in ("child?", "work 2?", "first?"):
            result = graph.invoke(answering(paused, question), T)
        assert [q.value for q in result["__interrupt__"]] == ["second?"]
        assert {"first!", "second!", "child!"} < set(graph.invoke(answering(result), T)["log"])


def test_a_finished_thread_stays_finished_and_a_lasting_subgraph_remembers():
    def build(saver, calls):
        counter = chain(True, count=lambda state: {"x": state.get("x", 0) + 1})
        call = lambda state: {"log": [counter.invoke({})["x"]]}  # noqa: E731
        return chain(saver, a=logs("a", calls), call=call)

    saver, calls = InMemorySaver(), []
    build(saver, []).invoke({}, T)
    with switched_on():
        graph = build(saver, calls)
        assert (graph.get_state(T).next, graph.invoke(None, T), calls) == (
            (),
            {"log": ["a", 1]},
            [],
        )
        assert graph.invoke({}, T) == {"log": ["a", 1, "a", 2]}


async def test_a_breakpoint_is_passed_by_a_caller_and_not_by_recovery():
    def build(saver):
        child = chain(options={"interrupt_before": ["d"]}, c=logs("c"), d=logs("d"))
        return chain(saver, options={"interrupt_before": ["child"]}, a=logs("a"), child=child)

    saver, inner = InMemorySaver(), {"configurable": {"thread_id": "inner"}}
    for given, config in ({}, T), ({}, inner), (None, inner):
        build(saver).invoke(given, config)
    with switched_on():
        graph = build(saver)
        assert [(await graph.aget_state(c)).next for c in (T, inner)] == [("child",)] * 2
        assert {t.status for t in await ours_for(saver).alist_threads()} == {"interrupted"}
        await graph.ainvoke(None, T)
        assert (await graph.aget_state(T, subgraphs=True)).tasks[0].state.next == ("d",)
        assert await graph.ainvoke(None, inner) == {"log": ["a", "a", "c", "d"]}


def test_a_failed_step_keeps_its_answer_and_an_inputs_edits():
    def build(saver, divisor):
        return chain(saver, a=logs("a"), b=lambda state: {"x": interrupt("n?") // divisor})

    saver = InMemorySaver()
    build(saver, 0).invoke({}, T)
    with pytest.raises(ZeroDivisionError):
        build(saver, 0).invoke(Command(resume=8, update={"log": ["edit"]}, goto="a"), T)
    with switched_on():
        state = build(saver, 2).get_state(T)
        assert "ZeroDivisionError" in state.tasks[1].error and not state.interrupts
        assert ours_for(saver).list_threads()[0].status == "failed"
        assert build(saver, 2).invoke(None, T)["log"][:3] == ["a", "edit", "a"]


def test_an_update_as_the_first_use_routes_again():
    def build(saver):
        builder = StateGraph(Log).add_node("a", logs("a")).add_edge(START, "a")
        builder.add_node("low", logs("low")).add_node("high", logs("high"))
        builder.add_conditional_edges("a", lambda state: "high" if state["x"] else "low")
        return builder.compile(saver, interrupt_after=["a"])

    build(saver := InMemorySaver()).invoke({"x": 0}, T)
    with switched_on():
        build(saver).update_state(T, {"x": 1})
        assert build(saver).invoke(None, T) == {"log": ["a", "high"], "x": 1}


def extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


def deltas():
    return TypedDict("Deltas", {"log": Annotated[list, recent("channels.DeltaChannel")(extend)]})


@pytest.mark.parametrize("has_deltas", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_subagents_that_paused_in_parallel_tools_go_on(has_deltas, is_async):
    schema = deltas() if has_deltas else Log
    gc.collect()  # the import searches all graphs, and other tests leave some with such a field

    def build(saver, calls, *replies):
        helpers = {
            "any": chain(None, schema, c=logs("c", calls), ask=lambda s: asks(s["log"][0])(s))
        }

        @tool
        def delegate(job: str) -> str:
            """Hands a job to a helper."""
            return " ".join(helpers["any"].invoke({"log": [job]})["log"])

        agent = create_agent(scripted(*replies), [delegate], checkpointer=saver)
        return (
            (lambda given, to: asyncio.run(agent.ainvoke(given, to))) if is_async else agent.invoke
        )

    saver, calls = InMemorySaver(), []
    jobs = [("delegate", {"job": "x"}), ("delegate", {"job": "y"})]
    asked = build(saver, [], jobs)({"messages": ["hi"]}, T)["__interrupt__"]
    x, y = sorted(asked, key=lambda question: question.value)
    with switched_on():
        result = build(saver, calls, "done")(Command(resume={x.id: "1", y.id: "2"}), T)
    assert [text for kind, text in said(result) if kind == "tool"] == ["x c 1", "y c 2"]
    assert calls == []


def test_an_agents_approvals_keep_their_id():
    def build(saver, paid, *replies):
        @tool
        def pay(amount: int) -> str:
            """Pays."""
            paid.append(amount)
            return "paid"

        middleware = [HumanInTheLoopMiddleware({"pay": True})]
        return create_agent(scripted(*replies), [pay], middleware=middleware, checkpointer=saver)

    saver, paid = InMemorySaver(), []
    agent = build(saver, [], [("pay", {"amount": 1}), ("pay", {"amount": 2})])
    [asked] = agent.invoke({"messages": ["hi"]}, T)["__interrupt__"]
    answer = {"decisions": [{"type": "reject"}, {"type": "approve"}]}
    with switched_on():
        result = build(saver, paid, "done").invoke(Command(resume={asked.id: answer}), T)
    assert (paid, said(result)[0], said(result)[-1]) == ([2], ("human", "hi"), ("ai", "done"))


def adding(saver):
    @task
    def double(n):
        return 2 * n

    @entrypoint(checkpointer=saver)
    def total(n, previous=None):
        n = double(n).result() if n == 5 else n
        n = interrupt("sure?") if n > 1 else n
        return entrypoint.final(value=f"{n} after {previous}", save=n + (previous or 0))

    return total


async def test_finished_tasks_keep_their_results_and_do_not_run_again(any_saver):
    calls = []

    @task
    def inner(n):
        calls.append(n)
        return n or None

    @task
    def outer(n):
        return [inner(n).result()]

    def work(n):
        found = [future.result() for future in (inner(n), outer(n + 1), inner(0))]
        return [*found, interrupt("first?"), inner(n + 2).result(), interrupt("second?")]

    def graphs():
        builder = StateGraph(Log).add_node("work", lambda n: {"log": work(n)})
        builder.add_conditional_edges(START, lambda state: [Send("work", 10), Send("work", 20)])
        return {"function": entrypoint(any_saver)(work), "sends": builder.compile(any_saver)}

    on, results = test_savers.on, {}
    for (name, graph), given in zip(graphs().items(), (1, {"log": []}), strict=True):
        results[name] = await run_on_langgraph(graph, given, on(name))
    calls.clear()
    with switched_on():
        for name, graph in [*graphs().items()] * 2:
            results[name] = await graph.ainvoke(answering(results[name]), on(name))
    wanted = [[n, [n + 1], None, "first!", n + 2, "second!"] for n in (1, 10, 20)]
    assert results == {"function": wanted[0], "sends": {"log": wanted[1] + wanted[2]}}
    assert sorted(calls) == [3, 12, 22]


def test_results_after_a_task_that_failed_are_refused():
    def flow(n):
        with pytest.raises(ZeroDivisionError):
            task(lambda: 1 / n)().result()
        return task(lambda: n)().result(), interrupt("ok?")

    entrypoint(saver := InMemorySaver())(flow).invoke(0, T)
    with switched_on(), pytest.raises(CheckpointError, match="overtaken by a later one"):
        entrypoint(saver)(flow).get_state(T)


def test_an_entrypoint_keeps_its_previous_and_its_pause():
    saver, paused = InMemorySaver(), {"configurable": {"thread_id": "paused"}}
    for given, config in (1, T), (1, T), (1, paused), (2, paused):
        result = adding(saver).invoke(given, config)
    with switched_on():
        assert adding(saver).invoke(0, T) == "0 after 2"
        answer = Command(resume={result["__interrupt__"][0].id: 7})
        assert adding(saver).invoke(answer, paused) == "7 after 1"


def test_what_cannot_be_carried_over_is_refused_on_every_use():
    saver, other = InMemorySaver(), {"configurable": {"thread_id": "other"}}
    approval(saver).invoke({}, T)
    asking = entrypoint(saver)(lambda n: task(lambda: interrupt(n))().result())
    asking.invoke(5, other)
    with switched_on():
        graph = chain(saver, a=logs("a"))
        for use in (
            graph.get_state,
            lambda c: graph.invoke({}, c),
            lambda c: graph.update_state(c, {}),
        ):
            with pytest.raises(CheckpointError, match=r"'ask', which the graph lacks\. Finish"):
                use(T)
        with pytest.raises(CheckpointError, match="that of a @task"):
            entrypoint(saver)(lambda n: n).invoke(Command(resume=1), other)
        assert ours_for(saver).list_threads() == []
        assert approval(saver).invoke(Command(resume="yes"), T)["log"] == ["a", "yes", "b"]


async def test_a_graph_that_only_reads_a_thread_does_not_hide_it_from_its_own():
    class Shop(Log):
        cart: str

    def graphs():
        faq = chain(saver, options={"name": "faq"}, agent=logs("faq"))
        return faq, chain(saver, Shop, {"name": "shop"}, agent=lambda state: {"cart": "book"})

    async def status(graph, thread, method="GET"):
        (app := FastAPI()).include_router(graph_router(graph))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return (await client.request(method, f"http://test/threads/{thread}")).status_code

    saver, on = InMemorySaver(), test_savers.on
    for graph in graphs():
        await graph.ainvoke({"log": []}, on(graph.name))
    with switched_on():
        faq, shop = graphs()
        await faq.aget_state(on("shop"))
        await shop.aget_state(on("faq"))
        assert [await status(graph, "shop") for graph in (faq, shop)] == [404, 200]
        assert await status(faq, "faq") == 200
        await faq.ainvoke({"log": []}, on("faq"))
        assert [await status(graph, "faq") for graph in (faq, shop)] == [200, 404]
        assert await status(shop, "shop", "DELETE") == 204


def test_the_older_history_can_be_read_but_not_replayed():
    approval(saver := InMemorySaver()).invoke({}, T)
    head, older, _ = approval(saver).get_state_history(T)
    with switched_on():
        graph = approval(saver)

        def steps(**options):
            return [state.metadata["step"] for state in graph.get_state_history(T, **options)]

        assert steps() == [1, 0, -1]
        assert graph.get_state(older.config) == older
        assert graph.get_state(T).created_at == head.created_at
        graph.invoke(Command(resume="yes"), head.config)
        assert (steps(), steps(limit=4)) == ([3, 2, 1, 0, -1], [3, 2, 1, 0])
        assert steps(before=older.config) == steps(filter={"source": "input"}) == [-1]
        with pytest.raises(NotSupportedError, match="before thread 't' was imported"):
            graph.invoke(None, older.config)


async def test_a_later_write_by_langgraph_is_taken_up_or_else_told(any_saver):
    saver = any_saver

    def build():
        return chain(saver, ask=asks("first?", "second?", "the third?"))

    theirs = build()
    await run_on_langgraph(theirs, {}, T)
    for question in ("first?", "second?", "the third?"):
        if question != "first?":
            await run_on_langgraph(theirs, Command(resume="theirs"), T)
        with switched_on():
            assert [q.value for q in (await build().aget_state(T)).interrupts] == [question]
    with switched_on():
        await build().ainvoke(Command(resume="ours"), T)
        await ours_for(saver).aprune("t")
        await build().aget_state(T)
    await run_on_langgraph(theirs, Command(resume="theirs"), T)
    with switched_on(), pytest.warns(GraphWarning, match="LangGraph has written to thread 't'"):
        assert (await build().aget_state(T)).values["log"] == ["theirs", "theirs", "ours"]


@pytest.mark.parametrize("is_stale", [False, True])
async def test_readers_that_race_import_once_and_none_is_turned_away(tmp_path, is_stale):
    connections = [sqlite3.connect(tmp_path / "db", check_same_thread=False) for _ in range(4)]
    savers = [SqliteSaver(connection) for connection in connections]
    approval(savers[0]).invoke({}, T)
    if is_stale:
        with switched_on():
            await approval(savers[0]).aget_state(T)
        approval(savers[0]).invoke({}, T)
    with switched_on():
        states = await asyncio.gather(*(approval(one).aget_state(T) for one in savers))
        assert [state.next for state in states] == [("ask",)] * 4
        assert len(await ours_for(savers[0]).list_checkpoints("t", limit=9)) == 1
        for one in savers:
            await ours_for(one).aclose()
            one.conn.close()


async def test_a_runner_and_a_router_import_too_and_a_deleted_thread_stays_so():
    saver, other = InMemorySaver(), {"configurable": {"thread_id": "other"}}
    for config in (T, other):
        approval(saver).invoke({}, config)
    with switched_on():
        async with Runner() as runner:
            run = runner.start(approval(saver), Command(resume="yes"), other)
            assert (await run.result())["log"] == ["a", "yes", "b"]
        app = FastAPI()
        app.include_router(graph_router(approval(saver)))
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            assert (await client.get("/threads/t")).json()["status"] == "interrupted"
            assert (await client.delete("/threads/t")).is_success
            assert (await client.get("/threads/t")).status_code == 404
