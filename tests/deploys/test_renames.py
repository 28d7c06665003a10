from collections import Counter

import pytest

from bsp_async import START, CheckpointError, Command, Send, StateGraph, interrupt, task
from bsp_async.checkpoint import InMemorySaver
from bsp_async.prebuilt import ToolNode
from tests.durable.kit import State, asks, history, logs, questions, sketch

RENAMED = {"renamed": {"old": "new"}}


def charges(done):
    """A node with a side effect and two questions."""

    async def node(state, runtime):
        await runtime.once("charge", lambda: done.append(runtime.idempotency_key))
        answers = [interrupt("a"), interrupt("b")]
        assert done[-1] == runtime.idempotency_key
        return {"log": answers}

    return node


def around(name, node, saver, **options):
    return StateGraph(State).add_node(name, node).add_edge(START, name).compile(saver, **options)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("place", ["node", "inside a subgraph", "a subgraph", "a caller", "a task"])
def test_a_renamed_node_keeps_its_questions_answers_effects_and_ids(saver, config, place, version):
    done = []
    node = charges(done)
    child = around("inner", node, None)

    async def caller(state):
        return await child.ainvoke({})

    @task
    async def step(state, runtime):
        return await node(state, runtime)

    async def owner(state):
        return await step(state)

    def build(name, **options):
        if place == "inside a subgraph":
            return around("outer", around(name, node, None, **options), saver)
        body = {"node": node, "a subgraph": child, "a caller": caller, "a task": owner}[place]
        return around(name, body, saver, **options)

    old, new = build("old"), build("new", version=version, **RENAMED)
    old.invoke({}, config)
    asked = questions(old.invoke(Command(resume=1), config))
    before, after = (graph.get_state(config, subgraphs=True) for graph in (old, new))
    assert questions(after) == asked
    assert after.tasks[0].id == before.tasks[0].id
    shown = after.tasks[0].state if place == "inside a subgraph" else after
    assert (shown.next, shown.tasks[0].name, shown.tasks[0].path[1]) == (("new",), "new", "new")
    if place in ("a subgraph", "a caller"):
        assert after.tasks[0].state == before.tasks[0].state
        assert after.tasks[0].state.next == ("inner",)
    assert questions(new.invoke(None, config)) == asked
    assert new.invoke(Command(resume={asked["b"]: 2}), config) == {"log": [1, 2]}
    assert len(done) == 1


def test_a_renamed_tool_node_keeps_its_calls(saver, config):
    done = []

    def quick():
        """Finishes at once."""
        return done.append("quick") or "done"

    def slow():
        """Asks first."""
        return interrupt("ok?")

    def build(name, **options):
        tools = ToolNode([quick, slow], messages_key="log")
        return (
            StateGraph(State).add_node(name, tools).add_edge(START, name).compile(saver, **options)
        )

    calls = [{"name": name, "args": {}, "id": name} for name in ("quick", "slow")]
    build("old").invoke({"log": [{"role": "assistant", "tool_calls": calls}]}, config)
    result = build("new", **RENAMED).invoke(Command(resume="yes"), config)
    assert [message["content"] for message in result["log"][1:]] == ["done", "yes"]
    assert done == ["quick"]


def test_sends_to_a_renamed_node_keep_their_results_and_questions(saver, config):
    calls = Counter()

    def build(name, **options):
        def work(n: int):
            calls[n] += 1
            return {"log": [interrupt(n) if n else "free"]}

        builder = StateGraph(State).add_node(name, work)
        builder.add_conditional_edges(START, lambda state: [Send(name, n) for n in range(3)])
        return builder.compile(saver, **options)

    asked = questions(build("old").invoke({}, config))
    new = build("new", **RENAMED)
    assert new.get_state(config).next == ("new", "new")
    new.invoke(Command(resume={asked[2]: "two"}), config)
    assert new.invoke(Command(resume={asked[1]: "one"}), config) == {"log": ["free", "one", "two"]}
    assert calls == {0: 1, 1: 2, 2: 2}


def test_a_list_join_keeps_its_arrivals_when_its_nodes_are_renamed(saver, config):
    def build(early, late, join, **options):
        nodes = {early: logs("early"), late: asks("ok?"), join: logs("join")}
        builder = sketch(f"START {early}, START wait {late}", **nodes)
        return builder.add_edge([early, late], join).compile(saver, **options)

    build("a", "b", "j").invoke({}, config)
    new = build("z", "y", "k", renamed={"a": "z", "b": "y", "j": "k"})
    assert new.invoke(Command(resume=1), config) == {"log": ["early", "wait", 1, "join"]}


@pytest.mark.parametrize("waits", [{"defer": True}, {"join": "all"}])
def test_a_waiting_node_that_is_renamed_runs_once(saver, config, waits):
    def build(name, **options):
        paths = f"START a {name}, START b ask {name}"
        nodes = {name: logs("last"), "ask": asks("ok?")}
        return sketch(paths, options={name: waits}, **nodes).compile(saver, **options)

    build("old").invoke({}, config)
    assert build("new", **RENAMED).invoke(Command(resume=1), config)["log"] == ["a", "b", 1, "last"]


def test_a_finished_tasks_goto_follows_the_rename(saver, config):
    def build(name, **options):
        nodes = {"jump": lambda state: Command(goto=name), "ask": asks("ok?"), name: logs("last")}
        return sketch(f"START jump, START ask {name}", **nodes).compile(saver, **options)

    build("old").invoke({}, config)
    assert build("new", **RENAMED).invoke(Command(resume=1), config) == {"log": [1, "last"]}


@pytest.mark.parametrize("edit", ["update", "update as its router", "goto"])
def test_an_edit_keeps_the_renamed_nodes_open_question(saver, config, edit):
    def build(first, name, **options):
        builder = sketch(f"START {first}", **{first: logs("first"), name: asks("a", "b")})
        return builder.add_conditional_edges(first, lambda state: name).compile(saver, **options)

    old, new = build("one", "old"), build("two", "new", renamed={"one": "two", "old": "new"})
    old.invoke({}, config)
    asked = questions(old.invoke(Command(resume=1), config))
    if edit == "goto":
        new.invoke(Command(goto="new"), config)
    else:
        new.update_state(config, {"note": 1}, as_node=None if edit == "update" else "two")
    state = new.get_state(config)
    assert (state.next, questions(state)) == (("new",), asked)
    assert new.invoke(Command(resume=2), config)["log"] == ["first", 1, 2]


def test_an_update_can_stand_for_the_renamed_node(saver, config):
    sketch("START old last", old=asks("ok?")).compile(saver).invoke({}, config)
    new = sketch("START new last", new=asks("ok?")).compile(saver, **RENAMED)
    new.update_state(config, {"log": ["given"]}, as_node="new")
    assert new.invoke(None, config) == {"log": ["given", "last"]}


def test_a_router_that_decides_again_can_drop_the_renamed_node(config):
    def build(name, **options):
        builder = sketch("START first", **{name: asks("ok?"), "other": logs("other")})
        builder.add_conditional_edges("first", lambda state: state.get("note", name))
        return builder.compile(saver, **options)

    saver = InMemorySaver()
    build("old").invoke({}, config)
    new = build("new", **RENAMED)
    new.update_state(config, {"note": "other"})
    assert new.get_state(config).next == ("other",)


def test_history_has_the_new_name_and_can_be_replayed(saver, config):
    child = sketch("START a ask", ask=asks("ok?")).compile()
    old, new = around("old", child, saver), around("new", child, saver, **RENAMED)
    old.invoke({}, config)
    old.invoke(Command(resume=1), config)
    past = history(new, config)
    assert [snapshot.next for snapshot in past] == [(), ("new",), (START,)]
    inner = history(new, past[1].tasks[0].state)
    assert inner[1].next == ("ask",)
    for start in past[1].config, new.update_state(inner[1].config, {"note": "edited"}):
        new.invoke(None, start)
        result = new.invoke(Command(resume=2), config)
        assert result["log"] == ["a", 2]
    assert result["note"] == "edited"


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_subgraph_keeps_its_state_through_renames_and_after_them(saver, config, is_nested):
    class Own(State):
        calls: int

    def count(state: Own):
        calls = state.get("calls", 0) + 1
        return {"calls": calls, "note": (calls, interrupt("ok?"))}

    def build(name, **options):
        child = sketch("START count", state=Own, count=count).compile(True)
        if is_nested:
            return around("outer", around(name, child, None, **options), saver)
        return around(name, child, saver, **options)

    def innermost(graph):
        state = graph.get_state(config, subgraphs=True).tasks[0].state
        return state.tasks[0].state if is_nested else state

    graphs = [
        build("old"),
        build("new", **RENAMED),
        build("new"),
        build("third", renamed={"old": "new", "new": "third"}),
        build("third"),
    ]
    for calls, graph in enumerate(graphs, 1):
        graph.invoke({}, config)
        answering = graphs[1] if calls == 1 else graph
        assert innermost(answering).values.get("calls", 0) == calls - 1
        assert innermost(answering).next == ("count",)
        assert answering.invoke(Command(resume="yes"), config)["note"] == (calls, "yes")


def test_a_breakpoint_still_holds_and_a_loop_goes_on_under_the_new_name(saver, config):
    def build(name, **options):
        builder = sketch(f"START {name}", **{name: logs("lap")})
        builder.add_conditional_edges(name, lambda state: name if len(state["log"]) < 2 else [])
        return builder.compile(saver, interrupt_before=[name], **options)

    build("old").invoke({}, config)
    chunks = list(build("new", **RENAMED).stream(None, config))
    assert chunks == [{"new": {"log": ["lap"]}}, {"__interrupt__": ()}]
    assert build("new").invoke(None, config) == {"log": ["lap", "lap"]}


def test_the_error_for_a_lost_node_suggests_renamed(config):
    saver = InMemorySaver()
    around("old", asks("ok?"), saver).invoke({}, config)
    with pytest.raises(CheckpointError, match=r"compile\(renamed=\{'old': \.\.\.\}\)"):
        around("new", asks("ok?"), saver).invoke(Command(resume=1), config)
