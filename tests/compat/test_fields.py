"""Ephemeral and untracked fields, side by side with LangGraph."""

import threading
from typing import Annotated, Any

import pytest
from langgraph import channels

import bsp_async
from tests.compat.kit import END, T, attempt, either, row, saved, schema_of, wired

BOTH = {"hint": "a", "live": "a"}


def state_of(e):
    kinds = either(e, bsp_async, channels)
    return schema_of(
        hint=Annotated[str, kinds.EphemeralValue], live=Annotated[Any, kinds.UntrackedValue], n=int
    )


def sees(seen, patch=None):
    return lambda state: seen.append(state) or patch


def test_what_nodes_streams_and_history_show(e):
    seen = []
    nodes = {"a": sees(seen, BOTH), "b": sees(seen), "c": sees(seen, {"hint": "c"})}
    graph = saved(e, "S>a a>b b>c", state_of(e), **nodes)
    given, last = {"hint": "in", "live": "in"}, {"hint": "c", "live": "a"}
    assert list(graph.stream(given, T, stream_mode="values")) == [given, BOTH, last]
    assert seen == [given, BOTH, {"live": "a"}]
    history = [entry.values for entry in graph.get_state_history(T)]
    assert history == [{"hint": "c"}, {}, {"hint": "a"}, {"hint": "in"}, {}]
    assert graph.invoke({"n": 1}, T) == {**last, "n": 1}
    assert seen[3] == {"n": 1}


@pytest.mark.parametrize("edges", ["S>a a>b", "S>a a>b a>c"])
def test_a_router_sees_only_what_its_own_node_wrote(e, edges):
    seen = []
    builder = wired(e, edges, state_of(e), a=sees([], BOTH), b=sees([]), c=sees([]))
    for name in "ab":
        builder.add_conditional_edges(name, sees(seen, END))
    builder.compile().invoke({"hint": "in"})
    assert seen == [BOTH, {"live": "a"}]


@pytest.mark.parametrize("kind", ["EphemeralValue", "UntrackedValue"])
@pytest.mark.parametrize(("guard", "result"), [(True, "InvalidUpdateError"), (False, {"v": "b"})])
def test_two_writes_in_a_step(e, kind, guard, result):
    note = getattr(either(e, bsp_async, channels), kind)(str, guard=guard)
    nodes = {name: sees([], {"v": name}) for name in "ab"}
    graph = wired(e, "S>a S>b", schema_of(v=Annotated[str, note]), **nodes).compile()
    assert attempt(graph.invoke, {}) == result


def test_after_a_pause_only_the_ephemeral_field_is_there(e):
    seen = []
    nodes = {"a": sees([], BOTH), "b": lambda state: seen.append(state) or {"n": e.interrupt("?")}}
    graph = saved(e, "S>a a>b", state_of(e), **nodes)
    graph.invoke({}, T)
    assert graph.invoke(e.Command(resume=1), T) == {"n": 1}
    assert seen == [BOTH, {"hint": "a"}]


def test_a_finished_siblings_untracked_write_is_gone_after_a_pause(e):
    graph = saved(e, "S>a S>b", state_of(e), a=sees([], BOTH), b=lambda _: {"n": e.interrupt("?")})
    assert graph.invoke({}, T)["live"] == "a"
    assert graph.invoke(e.Command(resume=1), T) == {"hint": "a", "n": 1}


@pytest.mark.parametrize(("patch", "values"), [({"n": 1}, {"n": 1}), (BOTH, {"hint": "a"})])
def test_update_state_counts_as_a_step(e, patch, values):
    builder = wired(e, "S>a a>b", state_of(e), a=sees([], {"hint": "old"}), b=sees([]))
    graph = builder.compile(e.InMemorySaver(), interrupt_before=["b"])
    graph.invoke({}, T)
    graph.update_state(T, patch)
    assert graph.get_state(T).values == values


def test_a_saved_send_lacks_the_untracked_field(e):
    seen, lock = [], threading.Lock()
    nodes = {"a": sees([], {"live": lock}), "b": lambda s: seen.append(s) or {"n": e.interrupt(1)}}
    builder = wired(e, "S>a", state_of(e), **nodes)
    builder.add_conditional_edges("a", lambda state: [e.Send("b", {**state, "k": 1})])
    graph = builder.compile(e.InMemorySaver())
    graph.invoke({}, T)
    graph.invoke(e.Command(resume=1), T)
    assert seen == [{"live": lock, "k": 1}, {"k": 1}]


def test_a_subgraph_takes_both_and_gives_both_back(e):
    seen, own = [], {"hint": "child", "live": "child"}
    child = wired(e, "S>x x>y", state_of(e), x=sees(seen), y=sees(seen, own)).compile()
    saved(e, "S>a a>b b>c", state_of(e), a=sees([], BOTH), b=child, c=sees(seen)).invoke({}, T)
    assert seen == [BOTH, {"live": "a"}, own]


@row("Ephemeral fields")
def test_the_output_after_a_last_step_that_wrote_nothing(e):
    graph = saved(e, "S>a a>b", state_of(e), a=sees([], {"hint": "a", "n": 1}), b=sees([]))
    assert graph.invoke({}, T) == either(e, {"n": 1}, {"hint": "a", "n": 1})
    assert graph.get_state(T).values == {"n": 1}


@pytest.mark.parametrize("note", [channels.EphemeralValue, channels.UntrackedValue(int)])
def test_langgraphs_own_classes_are_refused(note):
    with pytest.raises(bsp_async.NotSupportedError, match=r"Import \w+Value from bsp_async"):
        bsp_async.StateGraph(schema_of(v=Annotated[int, note]))
