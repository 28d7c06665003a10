"""Where the engines differ on pauses and checkpoints. Each test shows both behaviours."""

import asyncio
import contextlib
from typing import Any, TypedDict

from tests.compat.kit import (
    T,
    Unlisted,
    asks,
    attempt,
    either,
    outline,
    questions,
    row,
    saved,
    says,
    single,
    wired,
)


@row("Resume")
def test_resume(e):
    graph = saved(e, "S>a", a=asks(e))
    unknown_thread = attempt(lambda: questions(graph.invoke(e.Command(resume=1), {"thread_id": 2})))
    assert unknown_thread == either(e, "InvalidResumeError", ["?"])
    graph.invoke({}, T)
    unknown_id = attempt(lambda: questions(graph.invoke(e.Command(resume={"0" * 32: 1}), T)))
    assert unknown_id == either(e, "InvalidResumeError", ["?"])
    none = attempt(graph.invoke, e.Command(resume=None), T)
    assert none == either(e, {"log": [None]}, "UnboundLocalError", "InvalidUpdateError")


@row("Answers")
def test_answers(e):
    graph = saved(e, "S>a", a=asks(e, "first", "second"))
    graph.invoke({}, T)
    graph.invoke(e.Command(resume="yes"), T)
    assert graph.invoke(None, T)["log"] == either(e, [], ["yes", "yes"])

    graph = saved(e, "S>a", a=lambda state: {"x": 1 // e.interrupt("?")})
    graph.invoke({}, T)
    assert attempt(graph.invoke, e.Command(resume=0), T) == "ZeroDivisionError"
    again = attempt(graph.invoke, e.Command(resume=1), T)
    assert again == either(e, {"log": [], "x": 1}, "ZeroDivisionError")


@row("Partial resume")
def test_partial_resume(e):
    runs = []
    graph = saved(e, "S>a S>b", a=asks(e, "a?"), b=lambda s: runs.append(1) or e.interrupt("b?"))
    ids = {q.value: q.id for q in graph.invoke({}, T)["__interrupt__"]}
    graph.invoke(e.Command(resume={ids["a?"]: 1}), T)
    assert len(runs) == either(e, 1, 2)


@row("Response schemas")
def test_response_schemas(e):
    schema = {"type": "integer"}
    graph = saved(e, "S>a", a=lambda state: {"x": e.interrupt("?", response_schema=schema)})
    graph.invoke({}, T)
    result = attempt(lambda: graph.invoke(e.Command(resume="text"), T)["x"])
    assert result == either(e, "InvalidAnswer", "text")


@row("Catching a pause")
def test_catching_a_pause(e):
    def careless(state):
        with contextlib.suppress(Exception):
            e.interrupt("?")
        return {"x": 1}

    assert ("__interrupt__" in saved(e, "S>a", a=careless).invoke({}, T)) == either(e, True, False)


@row("Pause with no saver")
def test_pause_with_no_saver(e):
    asked = attempt(lambda: questions(single(e, asks(e)).invoke({})))
    assert asked == either(e, "NoCheckpointerError", ["?"])
    stopped = attempt(wired(e, "S>a a>b").compile(interrupt_before=["b"]).invoke, {})
    assert stopped == either(e, "NoCheckpointerError", {"log": ["a"]})


@row("Values at a pause")
def test_values_at_a_pause(e):
    chunks = saved(e, "S>a S>b", a=asks(e)).stream({"x": 1}, T, stream_mode="values")
    shown = [(chunk["log"], "__interrupt__" in chunk) for chunk in chunks][1:]
    assert shown == either(e, [(["b"], True)], [([], True), (["b"], False)])


@row("Breakpoints")
def test_breakpoints(e):
    graph = saved(e, "S>a a>b")
    assert attempt(graph.invoke, {}, {**T, "recursion_limit": 1}) == "GraphRecursionError"
    assert graph.invoke(None, T, interrupt_before=["b"])["log"] == either(e, ["a"], ["a", "b"])


@row("New input on a paused thread")
def test_new_input_on_a_paused_thread(e):
    graph = saved(e, "S>a S>b", a=asks(e))
    graph.invoke({}, T)
    assert graph.invoke({"log": ["new"]}, T)["log"] == either(e, ["b", "new", "b"], ["new", "b"])


@row("update_state on a paused thread")
def test_update_state_on_a_paused_thread(e):
    def updated(graph, as_node=None, **options):
        graph.invoke({}, T, **options)
        state = graph.get_state(graph.update_state(T, {"x": 1}, as_node))
        return state.next, len(state.interrupts)

    assert updated(saved(e, "S>a S>b", a=asks(e))) == either(e, (("a",), 1), (("a", "b"), 0))
    jumps = saved(e, "S>a", a=lambda state: e.Command(goto="b"), b=says("b"))
    assert updated(jumps, "a", interrupt_before=["b"])[0] == either(e, ("b",), ())
    lanes = saved(e, "S>a S>b a>c b>d")
    assert updated(lanes, "a", interrupt_after=["a"])[0] == either(e, ("c", "d"), ("c",))


@row("update_state without as_node")
def test_update_state_without_as_node(e):
    graph = saved(e, "S>a a>b")
    graph.update_state(T, {"x": 1})
    graph.update_state(T, {"x": 2}, "a")
    assert graph.get_state(graph.update_state(T, {"x": 3})).next == either(e, ("b",), ("a",))


@row("History entries")
def test_history_entries(e):
    graph = saved(e, "S>a S>b", a=asks(e))
    graph.invoke({}, T)
    assert next(graph.get_state_history(T)).next == either(e, ("a",), ("a", "b"))
    graph.invoke(e.Command(resume=1, update={"x": 1}), T)
    older = list(graph.get_state_history(T))[1]
    assert older.tasks[1].result == either(e, None, {"log": ["b"]})

    graph = saved(e, "S>a", a=asks(e, "first", "second"))
    for given in ({}, e.Command(resume=1), e.Command(resume=2)):
        graph.invoke(given, T)
    asked = [question.value for question in list(graph.get_state_history(T))[1].interrupts]
    assert asked == either(e, ["first", "second"], ["second"])

    graph = saved(e, "S>a", b=asks(e))
    graph.invoke({}, T)
    graph.invoke(e.Command(goto="b"), T)
    assert graph.get_state(T).next == either(e, ("b",), ())


def _before(graph, config, node):
    return [entry for entry in graph.get_state_history(config) if entry.next == (node,)][-1]


@row("Time travel in subgraphs")
def test_time_travel_in_subgraphs(e):
    graph = saved(e, "S>sub", sub=wired(e, "S>a a>b").compile())
    graph.invoke({}, T)
    inside = _before(graph, _before(graph, T, "sub").tasks[0].state, "b")
    fork = graph.update_state(inside.config, {"log": ["edit"]})
    assert graph.invoke(None, fork)["log"] == either(e, ["a", "edit", "b"], ["a", "b"])


@row("Subgraphs with checkpointer=True")
def test_subgraphs_with_checkpointer_true(e):
    child = wired(e, "S>a").compile(True)

    def count(state):
        return {"x": len(child.invoke({"log": []})["log"])}

    graph = saved(e, "S>count", count=count)
    assert [graph.invoke({}, T)["x"] for _ in range(2)] == [1, 2]
    graph.invoke({}, T, interrupt_before=["count"])
    assert graph.invoke(None, T)["x"] == either(e, 3, 2)

    graph = saved(e, "S>first first>count", count=count)
    assert [graph.invoke({}, T)["x"] for _ in range(2)] == [1, 2]
    graph.update_state(_before(graph, T, "first").config, {"log": ["edit"]})
    assert graph.invoke(None, T)["x"] == either(e, 1, 3)


@row("Checkpoint ids")
def test_checkpoint_ids(e):
    runs = []
    graph = saved(e, "S>a S>b", a=asks(e), b=lambda state: runs.append(1) or {"x": 1})
    graph.invoke({}, T)
    graph.invoke(None, graph.get_state(T).config)
    assert len(runs) == either(e, 1, 2)
    unknown = {"configurable": {"thread_id": "t", "checkpoint_id": "0"}}
    assert isinstance(attempt(graph.invoke, {}, unknown), either(e, str, dict))


@row("Removed nodes")
def test_removed_nodes(e):
    saver = e.InMemorySaver()
    wired(e, "S>a a>gone").compile(saver).invoke({}, T, interrupt_before=["gone"])
    result = attempt(wired(e, "S>a").compile(saver).invoke, None, T)
    assert result == either(e, "CheckpointError", {"log": ["a"]})


@row("A subgraph's own saver")
def test_a_subgraphs_own_saver(e):
    child = saved(e, "S>c")
    result = attempt(lambda: saved(e, "S>a", a=child).invoke({}, T))
    assert result == either(e, "InvalidGraphError", {"log": ["c"]})


@row("Saved types")
def test_saved_types(e):
    graph = saved(e, "S>a", TypedDict("Loose", {"v": Any}), a=lambda state: {"v": (1, 2)})
    graph.invoke({}, T)
    assert graph.get_state(T).values["v"] == either(e, (1, 2), [1, 2])

    graph = saved(e, "S>a", TypedDict("Loose", {"v": Any}), a=lambda state: {"v": Unlisted(1)})
    assert attempt(graph.invoke, {}, T) == either(e, "SerializationError", {"v": Unlisted(1)})


@row("Default durability")
async def test_default_durability(e):
    """Our first node finds its checkpoints saved. LangGraph's runs ahead of a slow saver."""
    counts, has_run = [], asyncio.Event()

    class Slow(e.InMemorySaver):
        async def aput(self, *args):  # LangGraph's
            await has_run.wait()
            return await super().aput(*args)

    async def node(state):
        counts.append(len([entry async for entry in graph.aget_state_history(T)]))
        has_run.set()

    graph = wired(e, "S>a", a=node).compile(Slow())
    await graph.ainvoke({}, T)
    assert counts == either(e, [2], [0])


@row('Durability "exit"')
def test_durability_exit(e):
    graph = saved(e, "S>a a>b")
    chunks = graph.stream({}, T, stream_mode="checkpoints", durability="exit")
    assert [chunk["metadata"]["step"] for chunk in chunks] == either(e, [2], [-1, 0, 1, 2])
    graph = saved(e, "S>a a>b")
    graph.invoke({}, T)
    graph.invoke(None, list(graph.get_state_history(T))[1].config, durability="exit")
    assert (("fork", 2) in outline(graph)) == either(e, True, False)
