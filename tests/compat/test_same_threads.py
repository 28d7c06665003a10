"""Pauses, checkpoints and subgraphs: each test passes on both engines."""

import re
from datetime import datetime
from typing import TypedDict

import pydantic
import pytest

from tests.compat.kit import (
    END,
    START,
    T,
    asks,
    fails,
    outline,
    questions,
    saved,
    says,
    single,
    wired,
)


def test_questions_are_answered_one_by_one_under_steady_ids(e):
    graph = saved(e, "S>a", a=asks(e, "first", "second"))
    [question] = graph.invoke({}, T)["__interrupt__"]
    assert re.fullmatch("[0-9a-f]{32}", question.id)
    assert graph.invoke(None, T)["__interrupt__"] == [question]
    [later] = graph.invoke(e.Command(resume=False), T)["__interrupt__"]
    assert (later.value, later.id != question.id) == ("second", True)
    assert graph.invoke(e.Command(resume={"not an id": 1}), T) == {"log": [False, {"not an id": 1}]}


def test_several_questions_need_ids_and_may_be_answered_in_part(e):
    graph = saved(e, "S>a S>b", a=asks(e, "a?"), b=asks(e, "b?"))
    ids = {q.value: q.id for q in graph.invoke({}, T)["__interrupt__"]}
    with pytest.raises(RuntimeError):
        graph.invoke(e.Command(resume=1), T)
    assert questions(graph.invoke(e.Command(resume={ids["b?"]: None}), T)) == ["a?"]
    assert graph.invoke(e.Command(resume={ids["a?"]: 1}), T) == {"log": [1, None]}


def test_a_router_may_ask(e):
    builder = wired(e, "S>a", a=lambda state: None, b=says("b"))
    graph = builder.add_conditional_edges("a", lambda s: e.interrupt("?")).compile(
        e.InMemorySaver()
    )
    graph.invoke({}, T)
    assert graph.invoke(e.Command(resume="b"), T) == {"log": ["b"]}


def test_an_answer_that_does_not_fit_its_model_can_be_corrected(e):
    model = pydantic.create_model("Answer", ok=(bool, ...))
    graph = saved(e, "S>a", a=lambda state: {"log": [e.interrupt("?", response_schema=model).ok]})
    [question] = graph.invoke({}, T)["__interrupt__"]
    assert question.response_schema == model.model_json_schema()
    with pytest.raises(pydantic.ValidationError):
        graph.invoke(e.Command(resume={"ok": "maybe"}), T)
    assert graph.invoke(e.Command(resume={"ok": True}), T) == {"log": [True]}


def test_an_answer_can_bring_an_update_and_a_goto(e):
    graph = saved(e, "S>a", a=lambda state: {"log": [e.interrupt("?"), state["x"]]}, b=says("b"))
    graph.invoke({"x": 1}, T)
    command = e.Command(resume="yes", update={"x": 2}, goto="b")
    assert graph.invoke(command, T) == {"log": ["yes", 2, "b"], "x": 2}


def test_breakpoints(e):
    graph = wired(e, "S>a a>b b>c").compile(e.InMemorySaver(), interrupt_before=["b", "c"])
    assert list(graph.stream({}, T)) == [{"a": {"log": ["a"]}}, {"__interrupt__": ()}]
    graph.update_state(T, {"x": 1})
    assert graph.invoke(e.Command(resume="go"), T) == {"log": ["a", "b"], "x": 1}
    assert list(graph.stream(None, T, interrupt_after="*"))[-1] == {"__interrupt__": ()}
    assert graph.invoke({"log": [1]}, {"thread_id": 2}, interrupt_before=["a"]) == {"log": [1]}


def test_a_snapshot(e):
    graph = saved(e, "S>a a>b b>c")
    unknown = graph.get_state(T)
    assert (unknown.values, unknown.next, unknown.metadata) == ({}, (), None)
    graph.invoke({}, {"configurable": {"thread_id": "t", "user": "u"}, "metadata": {"why": 1}})
    state = graph.get_state(T)
    assert state.metadata == {"source": "loop", "step": 3, "parents": {}, "user": "u", "why": 1}
    assert set(state.config["configurable"]) == {"thread_id", "checkpoint_ns", "checkpoint_id"}
    assert datetime.fromisoformat(state.created_at).tzinfo is not None
    assert (
        graph.get_state({"configurable": {"thread_id": "t", "checkpoint_id": "0"}}).metadata is None
    )
    with pytest.raises(ValueError, match="checkpointer"):
        single(e, says("a")).get_state(T)


def test_history_and_its_filters(e):
    graph = saved(e, "S>a a>b")
    graph.invoke({}, T)
    graph.invoke({}, T)
    assert [step for _, step in outline(graph)] == list(range(-1, 7))

    def steps(config=T, **options):
        return [entry.metadata["step"] for entry in graph.get_state_history(config, **options)]

    third = list(graph.get_state_history(T))[2].config
    assert steps(filter={"source": "input"}) == [3, -1]
    assert steps(before=third, limit=2) == [3, 2]
    assert steps(third) == [4]


def test_update_state_as_each_kind_of_node(e):
    graph = saved(e, "S>a a>b b>c")

    def after(values, as_node=None):
        state = graph.get_state(graph.update_state(T, values, as_node))
        return state.metadata["source"], state.next, state.values["log"]

    assert after({"log": [1]}) == ("update", ("a",), [1])
    assert after({"log": e.Overwrite([2])}, "a") == ("update", ("b",), [2])
    assert after(e.Command(update={"log": [3]}), "a") == ("update", ("b",), [2, 3])
    assert after(None, "__copy__") == ("fork", ("b",), [2, 3])
    assert after(None, END) == ("update", (), [2, 3])
    assert after({"log": [4]}, START) == ("update", ("a",), [2, 3, 4])
    after(None, END)
    assert after({"log": [5]}, "__input__")[:2] == ("input", (START,))
    with pytest.raises(e.InvalidUpdateError):
        after({}, "nobody")


def test_clearing_a_pause_keeps_finished_siblings(e):
    graph = saved(e, "S>a S>b", a=asks(e))
    graph.invoke({}, T)
    state = graph.get_state(graph.update_state(T, None, END))
    assert (state.values, state.next) == ({"log": ["b"]}, ())


def test_a_single_answer_still_fits_after_an_update(e):
    graph = saved(e, "S>a", a=asks(e))
    graph.invoke({}, T)
    graph.update_state(T, {"log": ["edit"]})
    assert graph.invoke(e.Command(resume="yes"), T) == {"log": ["edit", "yes"]}


def test_new_input_on_an_old_checkpoint_branches_from_it(e):
    graph = saved(e, "S>a a>b")
    graph.invoke({}, T)
    after_a = list(graph.get_state_history(T))[1].config
    assert graph.invoke({"log": ["new"]}, after_a) == {"log": ["a", "new", "a", "b"]}
    assert graph.get_state(T).values == {"log": ["a", "new", "a", "b"]}


def test_durability_exit_leaves_one_checkpoint(e):
    graph = saved(e, "S>a a>b")
    graph.invoke({}, T, durability="exit")
    assert outline(graph) == [("loop", 2)]


class Shared(TypedDict, total=False):
    x: int


def test_graphs_called_in_a_node_are_subgraphs_and_keep_their_finished_steps(e):
    ran = []
    nodes = {"c": lambda state: ran.append(e.get_runtime().context), "d": asks(e)}
    child = wired(e, "S>c c>d", **nodes).compile()
    graph = saved(
        e, "S>a", a=lambda state: {"log": child.invoke({})["log"] + child.invoke({})["log"]}
    )
    graph.invoke({}, T, context="given")
    chunks = list(graph.stream(e.Command(resume=1), T, context="given", subgraphs=True))
    assert [(ns[0][:2], ns[1:]) for ns, data in chunks if "c" in data] == [("a:", ("1",))]
    assert [len(ns) for ns, data in chunks if "__interrupt__" in data] == [2, 0]
    assert graph.invoke(e.Command(resume=2), T) == {"log": [1, 2]}
    assert ran == ["given", "given"]


@pytest.mark.parametrize(("checkpointer", "lengths"), [(None, [0, 0]), (True, [0, 1])])
def test_a_subgraph_starts_afresh_unless_it_asks_to_remember(e, checkpointer, lengths):
    child = wired(e, "S>c", c=lambda state: {"log": [0], "x": len(state["log"])})
    graph = saved(e, "S>a", Shared, a=child.compile(checkpointer))
    assert [graph.invoke({}, T)["x"] for _ in lengths] == lengths


def test_an_unsaved_subgraph_restarts_after_a_pause(e):
    ran = []
    child = wired(e, "S>c c>d", c=lambda state: ran.append("c"), d=asks(e)).compile(False)
    graph = saved(e, "S>a", a=child)
    graph.invoke({}, T)
    assert (graph.invoke(e.Command(resume=1), T), ran) == ({"log": [1]}, ["c", "c"])
    with pytest.raises(RuntimeError):
        wired(e, "S>a").compile(True).invoke({}, T)


def test_a_paused_subgraph_can_be_read_and_edited(e):
    child = wired(e, "S>c c>d", d=lambda state: {"x": state["x"] * 2}).compile(
        interrupt_before=["d"]
    )
    graph = saved(e, "S>a", Shared, a=child)
    graph.invoke({"x": 1}, T)
    state = graph.get_state(T)
    inner = graph.get_state(T, subgraphs=True).tasks[0].state
    assert inner.metadata["parents"] == {"": state.config["configurable"]["checkpoint_id"]}
    assert outline(graph, state.tasks[0].state) == [("input", -1), ("loop", 0), ("loop", 1)]
    graph.update_state(state.tasks[0].state, {"x": 5})
    assert graph.invoke(None, T) == {"x": 10}


def test_a_parent_command_ends_the_wrapping_function_and_its_edges_still_fire(e):
    command = e.Command(graph=e.Command.PARENT, update={"log": ["child"]}, goto="c")
    child = single(e, lambda state: command)
    builder = wired(e, "S>a a>b", a=lambda state: child.invoke({}) and 1 / 0, c=says("c"))
    assert builder.compile().invoke({}) == {"log": ["child", "b", "c"]}


def test_an_update_as_a_handled_node_runs_its_routers(e):
    handled = (fails, {"error_handler": lambda state: e.Command(goto=END)})
    builder = wired(e, "S>a", a=handled, b=says("b")).add_conditional_edges("a", lambda state: "b")
    graph = builder.compile(e.InMemorySaver())
    graph.invoke({}, T)
    assert graph.get_state(graph.update_state(T, {"x": 1}, "a")).next == ("b",)


def test_a_bulk_update_can_write_out_a_runs_history(e):
    graph, given = saved(e, "S>a a>b"), {"log": [1]}
    updates = [(given, "__input__"), (given, START), ({"log": [2]}, "a")]
    graph.bulk_update_state(T, [[e.StateUpdate(*update)] for update in updates])
    entries = list(graph.get_state_history(T))[::-1]
    assert [(s.metadata["step"], s.next, s.values["log"]) for s in entries] == [
        (-1, (START,), []),
        (0, ("a",), [1]),
        (1, ("b",), [1, 2]),
    ]
    assert graph.invoke(None, entries[0].config) == {"log": [1, "a", "b"]}


def test_a_copy_can_come_with_updates(e):
    graph = saved(e, "S>a a>b")
    graph.invoke({}, T)
    [past] = [s.config for s in graph.get_state_history(T) if s.next == ("b",)]
    fork = graph.update_state(past, [({"log": [1]}, "a")], "__copy__")
    assert [s.metadata["source"] for s in graph.get_state_history(T, limit=2)] == ["update", "fork"]
    assert graph.invoke(None, fork) == {"log": ["a", 1, "b"]}
