"""Nodes, routing, running, streaming and policies: each test passes on both engines."""

import asyncio
import threading
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import pydantic
import pytest
from langchain_core.runnables import RunnableConfig, RunnableLambda

from tests.compat.kit import (
    END,
    START,
    State,
    T,
    fails,
    fails_once,
    saved,
    says,
    schema_of,
    single,
    wired,
)
from tests.engine.kit import turns


async def test_every_kind_of_node_runs(e):
    async def generator(state):
        yield {"log": ["generator"]}

    def on_a_thread(state):
        return {"log": [threading.current_thread() is threading.main_thread()]}

    nodes = {"a": generator, "b": RunnableLambda(says("runnable")), "c": on_a_thread}
    result = await wired(e, "S>a a>b b>c", **nodes).compile().ainvoke({})
    assert result["log"] == ["generator", "runnable", False]


async def test_extra_parameters_are_supplied_by_name(e):
    def node(state, config: RunnableConfig, runtime, writer, store):
        writer(config["configurable"]["user"])
        writer((runtime.context, store))

    async def router(state, config, runtime):
        runtime.stream_writer(config["metadata"]["langgraph_node"])
        return END

    graph = wired(e, "S>a", a=node).add_conditional_edges("a", router).compile()
    chunks = graph.astream({}, {"configurable": {"user": "u"}}, context=7, stream_mode="custom")
    assert [chunk async for chunk in chunks] == ["u", (7, None), "a"]


def test_what_a_node_may_return(e):
    def log_after(result):
        return (
            wired(e, "S>a", a=lambda state: result, b=says("b")).compile().invoke({"x": 0})["log"]
        )

    assert log_after(None) == []
    assert log_after(e.Send("b", {})) == ["b"]
    assert log_after(e.Command(update=[("log", [1]), ("log", [2])], goto=["b"])) == [1, 2, "b"]
    assert log_after([{"log": [1]}, e.Command(update={"log": [2]})]) == [1, 2]
    for wrong in (3, "b", [{"x": 1}], [e.Send("b", {})]):
        with pytest.raises(e.InvalidUpdateError):
            log_after(wrong)


def test_goto_adds_to_static_edges(e):
    graph = wired(e, "S>a a>b", a=lambda state: e.Command(goto=END)).compile()
    assert graph.invoke({})["log"] == ["b"]


def test_equal_sends_each_run_with_any_payload_and_their_successor_once(e):
    builder = wired(e, "a>b", a=lambda given: {"log": [given]})
    builder.add_conditional_edges(START, lambda state: (e.Send("a", 7), e.Send("a", 7)), ["b"])
    assert builder.compile().invoke({})["log"] == [7, 7, "b"]


def test_a_wrong_route_raises_the_same_builtin(e):
    def literal(state) -> Literal["a"]:
        return END

    for router, paths, kind in [
        (lambda state: None, None, ValueError),
        (lambda state: START, None, ValueError),
        (lambda state: e.Send(END, {}), None, e.InvalidUpdateError),
        (lambda state: END, {"go": "a"}, KeyError),
        (literal, None, KeyError),
    ]:
        with pytest.raises(kind):
            wired(e, "S>a").add_conditional_edges("a", router, paths).compile().invoke({})


async def test_max_concurrency_limits_a_step(e):
    running, seen = set(), []

    async def node(index):
        running.add(index)
        await turns(100)  # not `idle`, which takes one caller at a time
        seen.append(len(running))
        running.remove(index)

    builder = wired(e, "", a=node)
    builder.add_conditional_edges(START, lambda state: [e.Send("a", i) for i in range(8)])
    await builder.compile().ainvoke({}, {"max_concurrency": 2})
    assert max(seen) == 2


def test_a_run_out_of_steps_can_be_resumed(e):
    graph = saved(e, "S>a a>b b>c c>d")
    with pytest.raises(RecursionError):
        graph.invoke({}, {**T, "recursion_limit": 2})
    assert graph.invoke(None, T)["log"] == ["a", "b", "c", "d"]
    with pytest.raises(ValueError, match="recursion_limit"):
        graph.invoke({}, {**T, "recursion_limit": 0})


def test_options_of_a_call(e, capsys):
    graph = single(e, says("a", x=1))
    assert graph.invoke({}, stream_mode="updates") == [{"a": {"log": ["a"], "x": 1}}]
    assert graph.invoke({}, output_keys="x") == 1
    assert graph.invoke({}, output_keys=["x"]) == {"x": 1}
    assert list(graph.stream({}, output_keys="x")) == [{"a": 1}]
    graph.invoke({}, print_mode="updates")
    assert "[updates]" in capsys.readouterr().out
    wired(e, "S>a").compile(debug=True).invoke({})
    assert "[values]" in capsys.readouterr().out
    with pytest.warns(DeprecationWarning):
        assert graph.invoke({}, version="v2")["x"] == 1


async def test_batches(e):
    graph = single(e, lambda state, config: {"x": config["configurable"]["n"] // state["x"]})
    bound, inputs = graph.with_config(configurable={"n": 6}), [{"x": 2}, {"x": 0}]
    good, bad = await bound.abatch(inputs, return_exceptions=True)
    assert (good["x"], type(bad)) == (3, ZeroDivisionError)
    configs = [{"configurable": {"n": n}} for n in (2, 4)]
    assert [result["x"] for result in graph.batch([{"x": 2}] * 2, configs)] == [1, 2]
    assert [(i, r["x"]) async for i, r in bound.abatch_as_completed([{"x": 1}])] == [(0, 6)]


def test_wrong_input(e):
    with pytest.raises(e.EmptyInputError):
        single(e, says("a")).invoke(None)
    with pytest.raises(e.InvalidUpdateError):
        single(e, says("a")).invoke(3)
    graph = saved(e, "S>a")
    with pytest.raises(ValueError, match="thread_id"):
        graph.invoke({})
    graph.invoke({}, {"thread_id": 7})
    assert graph.get_state({"configurable": {"thread_id": 7}}).values == {"log": ["a"]}


def test_values_come_after_each_step_that_wrote(e):
    graph = wired(e, "S>a a>b b>c", a=lambda s: {"x": 1}, b=lambda s: None, c=lambda s: {"x": 1})
    assert [chunk["x"] for chunk in graph.compile().stream({"x": 1}, stream_mode="values")] == [
        1
    ] * 3


def test_the_keys_of_detailed_chunks(e):
    def keys(mode, **options):
        return [set(chunk) for chunk in saved(e, "S>a").stream({}, T, stream_mode=mode, **options)]

    start, end = keys("tasks")
    assert start - {"metadata"} == {"id", "name", "input", "triggers"}
    assert end == {"id", "name", "error", "result", "interrupts"}
    assert keys("checkpoints")[1] == {
        "config",
        "parent_config",
        "values",
        "metadata",
        "next",
        "tasks",
    }
    assert keys("debug")[0] == {"step", "timestamp", "type", "payload"}
    assert keys("values", version="v2")[0] == {"type", "ns", "data", "interrupts"}
    assert list(single(e, says("a")).stream({}, stream_mode="checkpoints")) == []


def test_v2_values_hold_the_model(e):
    model = pydantic.create_model("Model", x=(int, 0))
    chunks = single(e, lambda s: {"x": 2}, model).stream(
        {"x": 1}, stream_mode="values", version="v2"
    )
    assert [chunk["data"] for chunk in chunks] == [model(x=1), model(x=2)]


def test_closing_a_stream_leaves_a_thread_that_can_go_on(e):
    graph = saved(e, "S>a a>b")
    chunks = graph.stream({}, T)
    next(chunks)
    chunks.close()
    assert graph.get_state(T).values == {"log": ["a"]}
    assert graph.invoke(None, T) == {"log": ["a", "b"]}


def test_a_dict_context_becomes_its_dataclass(e):
    @dataclass
    class Context:
        user: str

    builder = e.StateGraph(State, Context).add_edge(START, "a")
    graph = builder.add_node("a", lambda state: {"log": [e.get_runtime().context]}).compile()
    assert graph.invoke({}, context={"user": "u"})["log"] == [Context("u")]
    assert graph.invoke({})["log"] == [None]
    with pytest.raises(TypeError):
        graph.invoke({}, context={"usr": "u"})


def test_what_a_node_learns_about_its_task(e):
    seen = {}

    def node(state, runtime):
        seen.update(e.get_config(), info=runtime.execution_info)

    graph = saved(e, "S>a", a=(node, {"metadata": {"own": 1}}))
    graph.invoke({}, {**T, "run_name": "mine"})
    info, head = seen["info"], list(graph.get_state_history(T))[1]
    assert (info.thread_id, info.node_attempt, info.run_id) == ("t", 1, None)
    assert info.task_id == head.tasks[0].id
    assert info.checkpoint_id == head.config["configurable"]["checkpoint_id"]
    assert info.checkpoint_ns == f"a:{info.task_id}"
    assert seen["configurable"]["thread_id"] == "t"
    assert seen["metadata"] == {
        "thread_id": "t",
        "langgraph_step": 1,
        "langgraph_node": "a",
        "langgraph_triggers": ("branch:to:a",),
        "langgraph_path": ("__pregel_pull", "a"),
        "langgraph_checkpoint_ns": f"a:{info.task_id}",
        "own": 1,
    }
    assert not {"recursion_limit", "run_name"} & set(seen)


def test_outside_a_run(e):
    for call in (e.get_config, e.get_stream_writer, lambda: e.interrupt("?")):
        with pytest.raises(RuntimeError):
            call()


def test_managed_fields_stay_out_of_the_output(e):
    schema = schema_of(x=int, left=e.RemainingSteps, last=e.IsLastStep)
    graph = single(e, lambda state: {"x": (state["left"] == 1) == state["last"]}, schema)
    assert graph.invoke({}) == {"x": True}


async def test_an_error_comes_as_itself_with_a_note_for_each_level(e):
    async def cancels(state):
        raise asyncio.CancelledError

    with pytest.raises(ValueError, match="broken") as caught:
        await single(e, wired(e, "S>b", b=fails).compile()).ainvoke({})
    assert len(caught.value.__notes__) == 2
    with pytest.raises(e.NodeCancelledError):
        await single(e, cancels).ainvoke({})


def test_retry_policies(e):
    assert tuple(e.RetryPolicy())[:5] == (0.5, 2.0, 128.0, 3, True)
    quick = e.RetryPolicy(initial_interval=0.001, jitter=False)
    for retry_on in (ValueError, (KeyError, ValueError), lambda error: "broken" in str(error)):
        policies = [quick._replace(retry_on=KeyError), quick._replace(retry_on=retry_on)]
        assert single(e, fails_once({"x": 1}), retry_policy=policies).invoke({})["x"] == 1
    with pytest.raises(ValueError, match="broken"):
        single(e, fails_once({"x": 1}), retry_policy=quick).invoke({})


def test_a_routers_failure_retries_its_node(e):
    policy = e.RetryPolicy(initial_interval=0.001, jitter=False, retry_on=ValueError)
    builder = wired(e, "S>a", a=(lambda state, writer: writer("ran"), {"retry_policy": policy}))
    graph = builder.add_conditional_edges("a", fails_once(END)).compile()
    assert list(graph.stream({}, stream_mode="custom")) == ["ran", "ran"]


async def hangs(state):
    await asyncio.Event().wait()


async def test_timeouts(e):
    for timeout, kind in [
        (0.01, "run"),
        (timedelta(seconds=0.01), "run"),
        (e.TimeoutPolicy(idle_timeout=0.01, refresh_on="heartbeat"), "idle"),
    ]:
        with pytest.raises(e.NodeTimeoutError) as caught:
            await single(e, hangs, timeout=timeout).ainvoke({})
        assert (caught.value.node, caught.value.kind, caught.value.timeout) == ("a", kind, 0.01)
    builder = wired(e, "", a=(hangs, {"timeout": 60}))
    builder.add_conditional_edges(START, lambda state: e.Send("a", {}, timeout=0.01))
    with pytest.raises(e.NodeTimeoutError):
        await builder.compile().ainvoke({})


async def test_an_error_handler_catches_timeouts_and_router_errors(e):
    async def handler(state, error: e.NodeError):
        return {"log": [error.node, type(error.error).__name__]}

    graph = single(e, hangs, timeout=0.01, error_handler=handler)
    chunks = [chunk async for chunk in graph.astream({})]
    assert chunks == [{"__error_handler__a": {"log": ["a", "NodeTimeoutError"]}}]
    builder = wired(e, "S>a", a=lambda state: None).add_conditional_edges("a", fails_once(END))
    chunks = builder.set_node_defaults(error_handler=handler).compile().astream({})
    assert [c async for c in chunks][-1] == {
        "__default_error_handler__": {"log": ["a", "ValueError"]}
    }
    with pytest.raises(ZeroDivisionError):
        await single(e, fails, error_handler=lambda state: 1 / 0).ainvoke({})
