"""The migration page's rows on tools, tasks and caches, each on both engines."""

import itertools
from concurrent.futures import wait
from contextlib import suppress

import langgraph.cache.memory
import langgraph.func
import langgraph.prebuilt
from langchain_core.messages import AIMessage

import bsp_async.cache
import bsp_async.prebuilt
from benchmarks.differential.engines import OURS
from tests.compat.kit import State, T, attempt, either, row


def functional(e):
    return bsp_async if e is OURS else langgraph.func


def new_cache(e):
    return (bsp_async.cache if e is OURS else langgraph.cache.memory).InMemoryCache()


def tool_graph(e, *tools):
    node = (bsp_async.prebuilt if e is OURS else langgraph.prebuilt).ToolNode(tools)
    builder = e.StateGraph(e.MessagesState).add_node(node).add_edge(e.START, "tools")
    return builder.compile(e.InMemorySaver())


def calling(name, *arguments):
    calls = [{"id": str(n), "name": name, "args": args} for n, args in enumerate(arguments)]
    return {"messages": [AIMessage("", tool_calls=calls)]}


@row("Tools that pause")
def test_tools_that_pause(e):
    paid = []

    def pay(amount: int):
        """Pays, after asking about a large amount."""
        if amount < 100 or e.interrupt(amount):
            paid.append(amount)

    graph = tool_graph(e, pay)
    result = graph.invoke(calling("pay", {"amount": 1}, {"amount": 100}, {"amount": 200}), T)
    assert len(result["__interrupt__"]) == either(e, 2, 1)
    while asked := result.get("__interrupt__"):
        result = graph.invoke(e.Command(resume={question.id: True for question in asked}), T)
    assert (paid.count(1) > 1) == either(e, False, True)


@row("A tool's bad arguments")
def test_a_tools_bad_arguments(e):
    def pay(amount: int):
        """Pays."""

    answer = tool_graph(e, pay).invoke(calling("pay", {"amount": "x"}), T)["messages"][-1]
    assert answer.status == "error"
    assert answer.text.startswith(either(e, "Error: pay cannot take", "Error invoking tool 'pay'"))


@row("A task whose arguments changed")
def test_a_task_whose_arguments_changed(e):
    api, tries = functional(e), itertools.count()

    @api.task
    def echo(value):
        return value

    @api.entrypoint(checkpointer=e.InMemorySaver())
    def flow(given):
        number = next(tries)
        result = echo(number).result()
        if number == 0:
            raise ValueError
        return {"echoed": result}

    with suppress(ValueError):
        flow.invoke(1, T)
    assert flow.invoke(None, T) == {"echoed": either(e, 1, 0)}


@row("Tasks under a caller's retry_policy")
def test_tasks_under_a_callers_retry_policy(e):
    api, replies = functional(e), itertools.count()
    policy = e.RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)

    @api.task
    def ask():
        return next(replies)

    @api.entrypoint(retry_policy=policy)
    def flow(given):
        if ask().result() == 0:
            raise ValueError
        return "accepted"

    assert attempt(flow.invoke, 1) == either(e, "ValueError", "accepted")


@row("Sub-agents with checkpointer=True in tools")
def test_sub_agents_in_tools(e):
    def tool(name):
        builder = e.StateGraph(e.MessagesState).add_node("a", lambda state: None)
        agent = builder.add_edge(e.START, "a").compile(True)

        def ask():
            """Counts what its agent has heard."""
            return len(agent.invoke({"messages": [name]})["messages"])

        ask.__name__ = name
        return ask

    graph = tool_graph(e, tool("fruit"), tool("veg"))
    heard = [graph.invoke(calling(name, {}), T)["messages"][-1].text for name in ("fruit", "veg")]
    assert heard == ["1", either(e, "1", "2")]


@row("A task's failure that nobody looks at")
def test_a_failure_that_nobody_looks_at(e):
    api = functional(e)

    @api.task
    def broken():
        raise ValueError

    @api.entrypoint()
    def flow(given):
        wait([broken()])
        return "done"

    assert attempt(flow.invoke, 1) == either(e, "ValueError", "done")


@row("A cached entrypoint")
def test_a_cached_entrypoint(e):
    @functional(e).entrypoint(e.InMemorySaver(), cache=new_cache(e), cache_policy=e.CachePolicy())
    def total(n, *, previous):
        return n + (previous or 0)

    assert [total.invoke(1, T), total.invoke(1, T)] == [1, either(e, 2, 1)]


def cached_graph(e, node, cache):
    builder = e.StateGraph(State)
    builder.add_node("a", node, cache_policy=e.CachePolicy()).add_edge(e.START, "a")
    return builder.compile(cache=cache)


@row("Cache keys")
def test_cache_keys(e):
    graph = cached_graph(e, lambda state, runtime: {"x": runtime.context["x"]}, new_cache(e))
    results = [graph.invoke({"x": 0}, context={"x": x})["x"] for x in (1, 2)]
    assert results == [1, either(e, 2, 1)]


@row("Whose cached results")
def test_whose_cached_results(e):
    cache = new_cache(e)
    graphs = [cached_graph(e, lambda state, x=x: {"x": x}, cache) for x in (1, 2)]
    assert [graph.invoke({"x": 0})["x"] for graph in graphs] == [1, either(e, 2, 1)]
