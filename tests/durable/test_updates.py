import operator
from collections import Counter
from typing import Annotated, TypedDict

import pydantic
import pytest

from bsp_async import (
    END,
    START,
    Command,
    InvalidUpdateError,
    Overwrite,
    Send,
    add_messages,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import asks, history, outline, questions, sketch


@pytest.mark.parametrize(
    ("values", "as_node", "source", "log", "pending"),
    [
        ({"log": ["u"]}, None, "update", ["a", "u"], ("b",)),
        ({"log": Overwrite(["u"])}, "a", "update", ["u"], ("b",)),
        ({"log": ["u"]}, "b", "update", ["a", "u"], ("c",)),
        (None, "b", "update", ["a"], ("c",)),
        (None, "c", "update", ["a"], ()),
        (Command(update={"log": ["u"]}, goto="c"), None, "update", ["a", "u"], ("b", "c")),
        ({"log": ["u"]}, START, "update", ["a", "u"], ("a",)),
        ({"log": ["u"]}, "__input__", "input", ["a", "u"], (START,)),
        (None, END, "update", ["a"], ()),
        (None, "__copy__", "fork", ["a"], ("b",)),
    ],
)
def test_as_node_decides_what_is_next(saver, config, values, as_node, source, log, pending):
    builder = sketch("START a b c")
    builder.compile(saver, interrupt_before=["b"]).invoke({}, config)
    graph = builder.compile(saver)
    updated = graph.update_state(config, values, as_node)
    state = graph.get_state(config)
    assert (state.config, state.values["log"]) == (updated, log)
    assert outline(graph, config)[-1] == (source, 2, pending)
    assert state.status == ("interrupted" if pending else "done")
    rest = {(): "", ("a",): "abc", (START,): "abc", ("b",): "bc", ("c",): "c", ("b", "c"): "bcc"}
    assert graph.invoke(None, config)["log"] == log + list(rest[pending])


def test_an_update_starts_a_new_thread_and_edits_a_finished_one(saver, config):
    graph = sketch("START a").compile(saver)
    graph.update_state(config, {"log": [1]})
    assert outline(graph, config) == [("update", 0, ("a",))]
    graph.invoke(None, config)
    graph.update_state(config, {"log": [2]})
    state = graph.get_state(config)
    assert (state.values, state.next, state.status) == ({"log": [1, "a", 2]}, (), "done")


def test_a_bad_update_changes_nothing(saver, config):
    class Strict(pydantic.BaseModel):
        log: object = None
        age: int = 0

    nothing = dict.fromkeys("abcd", lambda _: None)
    builder = sketch("START a c, START b d", state=Strict, **nothing)
    graph = builder.compile(saver, interrupt_before=["c"])
    graph.invoke({}, config)
    before = history(graph, config)
    for values, as_node, task_id, text in [
        ({}, None, None, "Ambiguous update: 'a' and 'b'"),
        ({}, "aa", None, "Did you mean 'a'"),
        ({}, 3, None, "not a node"),
        ({}, "c", "nonsense", "No pending task"),
        ({}, END, None, "values=None"),
        ("text", "a", None, "not a patch"),
        ({"age": "old"}, "a", None, "age"),
        ({"log": object()}, "a", None, "field 'log'"),
        ({"log": object()}, "c", None, "field 'log'"),
        ({"age": "old"}, "c", None, "age"),
    ]:
        with pytest.raises((InvalidUpdateError, TypeError), match=text):
            graph.update_state(config, values, as_node, task_id)
        assert history(graph, config) == before


def test_the_routers_decide_again_on_the_new_values(saver, config):
    builder = sketch("START a always, left, right")
    builder.add_conditional_edges("a", lambda state: state["note"])
    graph = builder.compile(saver, interrupt_after=["a"])
    graph.invoke({"note": "left"}, config)
    for note, pending in [("right", ("always", "right")), ("always",) * 2, (END, "always")]:
        graph.update_state(config, {"note": note})
        assert graph.get_state(config).next == (pending if note == "right" else (pending,))


def test_an_update_as_one_of_several_leaves_the_other_branches_alone(saver, config):
    builder = sketch("START a, START b d, left, right, e")
    builder.add_conditional_edges("a", lambda state: state["note"])
    builder.add_conditional_edges("b", lambda state: "e")
    graph = builder.compile(saver, interrupt_after=["a"])
    graph.invoke({"note": "left"}, config)
    graph.update_state(config, {"note": "e"}, as_node="a")
    assert graph.get_state(config).next == ("d", "e")
    graph.update_state(config, {"note": "right"})
    assert graph.get_state(config).next == ("d", "e", "right")


@pytest.mark.parametrize("as_node", [None, "a", "__copy__"])
def test_an_update_keeps_siblings_answers_and_goto_targets(saver, config, as_node):
    def ask(state):
        return {"log": [(interrupt("1"), interrupt("2"))]}

    calls = Counter()
    jump = Command(goto=["ask", Send("sent", 1)])
    builder = sketch("START a side next, ask, sent", calls, a=lambda _: jump, ask=ask)
    graph = builder.compile(saver)
    graph.invoke({}, config)
    ids = questions(graph.invoke(Command(resume="x"), config))
    for _ in range(2):
        graph.update_state(config, None if as_node == "__copy__" else {"note": 1}, as_node)
    state = graph.get_state(config)
    assert (state.values["log"], state.next, questions(state)) == (["side", "sent"], ("ask",), ids)
    done = graph.invoke(Command(resume={ids["2"]: "y"}), config)
    assert done["log"] == ["side", ("x", "y"), "sent", "next"]
    assert calls["side"] == calls["sent"] == 1


def test_standing_in_for_the_paused_node_keeps_its_siblings_successors(saver, config):
    graph = sketch("START ask after, START side next", ask=asks("?")).compile(saver)
    graph.invoke({}, config)
    graph.update_state(config, {"log": ["by hand"]}, as_node="ask")
    graph.update_state(config, {"log": ["more"]})
    state = graph.get_state(config)
    assert (state.next, state.interrupts) == (("after", "next"), ())
    assert graph.invoke(None, config)["log"] == ["by hand", "side", "more", "after", "next"]


def test_standing_in_for_one_of_two_paused_nodes_leaves_the_other_asking(saver, config):
    graph = sketch("START a c, START b", a=asks("a"), b=asks("b")).compile(saver)
    ids = questions(graph.invoke({}, config))
    graph.update_state(config, {"log": [1]}, as_node="a")
    graph.update_state(config, {"log": [2]}, as_node="a")
    assert questions(graph.get_state(config)) == {"b": ids["b"]}
    assert graph.invoke(Command(resume="B"), config) == {"log": [1, 2, "B", "c"]}


def test_a_finished_siblings_write_does_not_undo_the_update(saver, config):
    nodes = {"ask": asks("?"), "side": lambda _: {"note": "old", "log": ["side"]}}
    graph = sketch("START ask, START side", **nodes).compile(saver)
    graph.invoke({}, config)
    graph.update_state(config, {"note": "new"})
    assert graph.get_state(config).values["note"] == "new"
    assert graph.invoke(Command(resume=1), config) == {"log": [1, "side"], "note": "new"}


@pytest.mark.parametrize("as_node", [None, "ask"])
def test_an_update_can_edit_what_a_finished_sibling_merged_in(saver, config, as_node):
    class Chat(TypedDict):
        chat: Annotated[list, add_messages(format="dict")]
        index: Annotated[dict, operator.or_]
        log: Annotated[list, operator.add]

    def patch(text, log):
        message = {"id": "1", "role": "user", "content": text}
        return {"chat": [message], "index": {"key": text}, "log": log}

    nodes = {"ask": asks("?"), "side": lambda _: patch("old", Overwrite(["old"]))}
    graph = sketch("START ask, START side", state=Chat, **nodes).compile(saver)
    graph.invoke({}, config)
    graph.update_state(config, patch("new", ["new"]), as_node)
    assert graph.get_state(config).values == patch("new", ["old", "new"])
    assert graph.invoke(None, config)["chat"] == patch("new", [])["chat"]


def test_end_drops_pending_work_and_keeps_finished_patches(saver, config):
    graph = sketch("START ask, START side next", ask=asks("?")).compile(saver)
    graph.invoke({}, config)
    graph.update_state(config, None, as_node=END)
    graph.update_state(config, {"note": 1})
    state = graph.get_state(config)
    assert (state.values, state.next, state.status) == ({"log": ["side"], "note": 1}, (), "done")


def reviews(saver, calls):
    def review(item):
        calls[item] += 1
        return {"log": [(item, interrupt(item) if item.startswith("ask") else None)]}

    builder = sketch("review report", review=review)
    builder.add_conditional_edges(START, lambda state: [Send("review", n) for n in state["note"]])
    return builder.compile(saver)


def test_a_task_id_picks_one_send_and_its_node_picks_them_all(saver, config):
    graph = reviews(saver, Counter())
    graph.invoke({"note": ["ask1", "ask2", "ask3"]}, config)
    graph.update_state(config, {"log": [2]}, task_id=graph.get_state(config).tasks[1].id)
    assert list(questions(graph.get_state(config))) == ["ask1", "ask3"]
    graph.update_state(config, {"log": ["rest"]}, as_node="review")
    assert graph.invoke(None, config)["log"] == ["rest", 2, "report"]


def test_a_send_with_the_same_payload_is_the_same_task(saver, config):
    calls = Counter()
    graph = reviews(saver, calls)
    ids = questions(graph.invoke({"note": ["old", "kept", "ask", "ask gone"]}, config))
    graph.update_state(config, {"note": ["ask", "new", "kept"]})
    assert questions(graph.get_state(config)) == {"ask": ids["ask"]}
    done = graph.invoke(Command(resume="!"), config)
    assert done["log"] == [("ask", "!"), ("new", None), ("kept", None), "report"]
    assert calls["kept"] == 1


@pytest.mark.parametrize("as_node", [None, "each"])
@pytest.mark.parametrize("count", [2, 20])
def test_what_several_tasks_of_one_node_each_chose_stands(config, as_node, count):
    def log(payload):
        return {"log": [payload]}

    builder = sketch("each, then", each=log, then=log)
    builder.add_conditional_edges(START, lambda _: [Send("each", n) for n in range(count)])
    builder.add_conditional_edges("each", lambda state: Send("then", state["log"][-1]))
    graph = builder.compile(InMemorySaver(), interrupt_before=["then"])
    graph.invoke({}, config)
    graph.update_state(config, {"note": 1}, as_node)
    assert graph.invoke(None, config)["log"] == [*range(count)] * 2


def test_sends_that_an_update_leaves_alone_keep_their_place(config):
    builder = sketch("START a, START b, sent", sent=lambda payload: {"log": [payload]})
    for name in "ab":
        builder.add_conditional_edges(name, lambda _, name=name: Send("sent", name.upper()))
    graph = builder.compile(InMemorySaver(), interrupt_before=["sent"])
    graph.invoke({}, config)
    graph.update_state(config, {}, as_node="a")
    assert graph.invoke(None, config) == {"log": ["a", "b", "A", "B"]}


@pytest.mark.parametrize("kind", ["list", "all", "defer"])
@pytest.mark.parametrize("stop", ["long", "join"])
def test_join_state_outlasts_a_pause_and_an_update(saver, config, kind, stop):
    if kind == "list":
        builder = sketch("START short, START a long, join").add_edge(["short", "long"], "join")
    else:
        waits = {"join": {"join": "all"} if kind == "all" else {"defer": True}}
        builder = sketch("START short join, START a long join", options=waits)
    graph = builder.compile(saver, interrupt_before=[stop])
    graph.invoke({}, config)
    graph.update_state(config, {"note": 1}, as_node="short" if stop == "long" else "long")
    assert graph.get_state(config).next == (stop,)
    assert graph.invoke(None, config)["log"] == ["short", "a", "long", "join"]


def test_a_half_filled_join_does_not_outlive_its_run(saver, config):
    graph = sketch("START a, b, join").add_edge(["a", "b"], "join").compile(saver)
    with pytest.warns(UserWarning, match="still waiting for 'b'"):
        graph.invoke({}, config)
    with pytest.warns(UserWarning, match="still waiting for 'a'"):
        assert graph.invoke(Command(goto="b"), config) == {"log": ["a", "b"]}


def test_a_router_that_asks_cannot_be_run_by_an_update(config):
    builder = sketch("START a, b").add_conditional_edges("a", lambda _: interrupt("way?"))
    graph = builder.compile(InMemorySaver())
    graph.invoke({}, config)
    with pytest.raises(InvalidUpdateError, match=r"router of 'a' called interrupt\(\)"):
        graph.update_state(config, {}, as_node="a")


def test_a_router_that_an_update_runs_knows_its_checkpoint(saver, config):
    seen = []

    def router(state, runtime):
        seen.append(runtime.execution_info.checkpoint_id)
        return END

    graph = sketch("START a").add_conditional_edges("a", router).compile(saver)
    graph.invoke({}, config)
    newest = graph.get_state(config).config["configurable"]["checkpoint_id"]
    graph.update_state(config, {"note": 1}, as_node="a")
    assert seen[-1] == newest
