import asyncio
import operator
from collections import Counter
from typing import Annotated, TypedDict

import pytest

from bsp_async import (
    START,
    Command,
    InvalidGraphError,
    InvalidResumeError,
    RetryPolicy,
    Send,
    add_messages,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import State, asks, fails, history, questions, sketch


def as_node(child):
    return child


def called_in_async(child):
    async def node(state):
        return {"log": (await child.ainvoke({}))["log"]}

    return node


def called_in_sync(child):
    return lambda state: {"log": child.invoke({})["log"]}


@pytest.fixture(params=[as_node, called_in_async, called_in_sync])
def embed(request):
    return request.param


def nest(saver, embed, leaf, calls=None):
    middle = sketch("START m1 leaf m2", calls, leaf=embed(leaf)).compile()
    return sketch("START middle top, START side", calls, middle=embed(middle)).compile(saver)


@pytest.mark.parametrize("checkpointer", [None, True, False])
def test_a_pause_rises_through_two_levels(saver, config, embed, checkpointer):
    calls = Counter()
    leaf = sketch("START l1 ask l2", calls, ask=asks("1", "2")).compile(checkpointer)
    graph = nest(saver, embed, leaf, calls)
    assert list(questions(graph.invoke({}, config))) == ["1"]
    assert list(questions(graph.invoke(Command(resume="A"), config, durability="exit"))) == ["2"]
    done = graph.invoke(Command(resume="B"), config, durability="async")
    assert done == {"log": ["m1", "l1", "A", "B", "l2", "m2", "side", "top"]}
    assert calls["l1"] == (3 if checkpointer is False else 1)
    assert calls["m1"] == calls["side"] == calls["l2"] == 1


def test_a_childs_breakpoint_rises_too(saver, config, embed):
    graph = nest(saver, embed, sketch("START l1 l2").compile(interrupt_before=["l2"]))
    assert graph.invoke({}, config) == {"log": ["side"]}
    state = graph.get_state(config, subgraphs=True)
    assert state.status == "interrupted"
    assert state.tasks[0].state.tasks[0].state.next == ("l2",)
    assert graph.invoke(None, config) == {"log": ["m1", "l1", "l2", "m2", "side", "top"]}


def test_parallel_pauses_in_a_child_are_answered_one_at_a_time(saver, config, embed):
    calls = Counter()
    leaf = sketch("START a, START b", calls, a=asks("a"), b=asks("b", response_schema=int))
    graph = nest(saver, embed, leaf.compile())
    ids = questions(graph.invoke({}, config))
    assert questions(graph.invoke(Command(resume={ids["a"]: "A"}), config)) == {"b": ids["b"]}
    assert calls == {"a": 2, "b": 1}
    with pytest.raises(InvalidResumeError, match="response_schema"):
        graph.invoke(Command(resume="x"), config)
    assert graph.invoke(Command(resume="2"), config)["log"][:3] == ["m1", "A", 2]


def test_a_failed_child_goes_on_from_its_own_checkpoint(saver, config, embed):
    calls = Counter()
    graph = nest(saver, embed, sketch("START l1 l2", calls, l2=fails()).compile(), calls)
    with pytest.raises(OSError):
        graph.invoke({}, config)
    assert graph.invoke(None, config)["log"] == ["m1", "l1", "mended", "m2", "side", "top"]
    assert calls["l1"] == calls["m1"] == 1


@pytest.mark.parametrize("checkpointer", [None, False])
def test_a_child_that_fails_on_an_answer_can_be_given_another(config, embed, checkpointer):
    leaf = sketch("START a", a=lambda _: {"log": [1 / interrupt("?")]}).compile(checkpointer)
    graph = nest(InMemorySaver(), embed, leaf)
    graph.invoke({}, config)
    with pytest.raises(ZeroDivisionError):
        graph.invoke(Command(resume=0), config)
    assert questions(graph.get_state(config, subgraphs=True).tasks[0].state) == {}
    assert 0.5 in graph.invoke(Command(resume=2), config)["log"]


def test_a_retry_of_a_subgraph_node_does_not_repeat_finished_steps(saver, config):
    calls = Counter()
    child = sketch("START a b", calls, b=fails()).compile()
    retry = {"child": {"retry_policy": RetryPolicy(initial_interval=0.001, retry_on=OSError)}}
    graph = sketch("START child", options=retry, child=child).compile(saver)
    assert graph.invoke({}, config) == {"log": ["a", "mended"]}
    assert calls == {"a": 1, "b": 2}


def test_a_paused_child_can_be_read_and_edited(saver, config, embed):
    def ask(state):
        return {"log": [(interrupt("?"), state["note"])]}

    graph = nest(saver, embed, sketch("START l1 ask", ask=ask).compile())
    graph.invoke({}, config)
    top = graph.get_state(config)
    middle = graph.get_state(top.tasks[0].state)
    address = middle.tasks[0].state
    leaf = graph.get_state(config, subgraphs=True).tasks[0].state.tasks[0].state
    assert leaf == graph.get_state(address) == history(graph, address)[0]
    assert (leaf.values["log"][-1], leaf.next, leaf.interrupts) == ("l1", ("ask",), top.interrupts)
    above = [snapshot.config["configurable"] for snapshot in (top, middle)]
    assert leaf.metadata["parents"] == {c["checkpoint_ns"]: c["checkpoint_id"] for c in above}

    graph.update_state(address, {"note": "edited", "log": ["u"]})
    done = graph.invoke(Command(resume="!"), config)
    assert done["log"] == ["m1", "l1", "u", ("!", "edited"), "m2", "side", "top"]


def test_standing_in_for_a_childs_paused_node_withdraws_its_question(saver, config, embed):
    graph = nest(saver, embed, sketch("START ask l2", ask=asks("?")).compile())
    graph.invoke({}, config)
    leaf = graph.get_state(config, subgraphs=True).tasks[0].state.tasks[0].state
    graph.update_state(leaf.config, {"log": ["by hand"]}, as_node="ask")
    state = graph.get_state(config, subgraphs=True)
    assert state.interrupts == state.tasks[0].state.interrupts == ()
    assert graph.invoke(None, config)["log"] == ["m1", "by hand", "l2", "m2", "side", "top"]


def test_each_call_in_one_node_is_saved_apart(saver, config):
    calls = Counter()
    plain = sketch("START a", calls).compile()
    asking = sketch("START b ask", calls, ask=asks("?")).compile()

    async def node(state):
        first = await plain.ainvoke({})
        others = await asyncio.gather(asking.ainvoke({"log": [1]}), asking.ainvoke({"log": [2]}))
        return {"log": [result["log"] for result in (first, *others)]}

    graph = sketch("START node", node=node).compile(saver)
    one, two = graph.invoke({}, config)["__interrupt__"]
    assert graph.get_state(config, subgraphs=True).tasks[0].state.values == {"log": [1, "b"]}
    graph.invoke(Command(resume={two.id: "y"}), config)
    done = graph.invoke(Command(resume={one.id: "x"}), config)
    assert done == {"log": [["a"], [1, "b", "x"], [2, "b", "y"]]}
    assert (calls["a"], calls["b"]) == (1, 2)


def test_sends_into_a_subgraph_pause_apart(saver, config):
    child = sketch("START a ask", ask=lambda s: {"log": [interrupt(s["note"])]}).compile()
    builder = sketch("child", child=child)
    builder.add_conditional_edges(START, lambda _: [Send("child", {"note": n}) for n in "xy"])
    graph = builder.compile(saver)
    ids = questions(graph.invoke({}, config))
    graph.invoke(Command(resume={ids["y"]: 2}), config)
    assert graph.invoke(Command(resume=1), config) == {"log": ["a", 1, "a", 2]}


class Remembering(State):
    visits: Annotated[int, operator.add]


class Shared(TypedDict):
    note: int


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(("checkpointer", "visits"), [(True, [0, 1, 2]), (None, [0, 0, 0])])
def test_checkpointer_true_carries_state_between_calls(
    saver, config, checkpointer, visits, is_nested
):
    def visit(state):
        interrupt("?")
        return {"visits": 1, "note": state["visits"]}

    child = sketch("START a", state=Remembering, a=visit).compile(checkpointer)
    if is_nested:
        child = sketch("START leaf", state=Shared, leaf=child).compile()
    graph = sketch("START child", state=Shared, child=child).compile(saver)
    for expected in visits:
        graph.invoke({}, config)
        inner = graph.get_state(config, subgraphs=True).tasks[0].state
        assert (inner.tasks[0].state if is_nested else inner).values["visits"] == expected
        assert graph.invoke(Command(resume=1), config) == {"note": expected}
        saver.prune(config["configurable"]["thread_id"])


def test_a_child_with_one_state_cannot_run_twice_at_once(config):
    async def wait(state):
        await asyncio.Event().wait()

    builder = sketch("child", child=sketch("START a", a=wait).compile(True))
    builder.add_conditional_edges(START, lambda _: [Send("child", {}), Send("child", {})])
    with pytest.raises(InvalidGraphError, match="two tasks run it at once"):
        builder.compile(InMemorySaver()).invoke({}, config)


def test_a_handover_to_the_parent_after_a_pause_keeps_earlier_writes(saver, config):
    def hand_over(state):
        return Command(graph=Command.PARENT, update={"log": [interrupt("?")]}, goto="other")

    child = sketch("START a hand_over", hand_over=hand_over).compile()
    graph = sketch("START child, other", child=child).compile(saver)
    graph.invoke({"log": ["in"]}, config)
    assert graph.invoke(Command(resume="!"), config) == {"log": ["in", "a", "!", "other"]}


def test_pruning_keeps_a_paused_child_and_sheds_finished_ones(saver, config, thread, embed):
    calls = Counter()
    leaf = sketch("START l1 ask", calls, ask=asks("1", "2")).compile()
    early = embed(sketch("START e").compile())
    middle = embed(sketch("START early leaf", early=early, leaf=embed(leaf)).compile())
    builder = sketch("START early middle, early side", calls, early=early, middle=middle)
    graph = builder.compile(saver)
    graph.invoke({}, config)
    graph.invoke(Command(resume="A"), config)
    before = graph.get_state(config)
    assert len(asyncio.run(saver.list_namespaces(thread))) == 5

    saver.prune(thread)
    assert len(asyncio.run(saver.list_namespaces(thread))) == 3
    assert history(graph, config) == [before._replace(parent_config=None)]
    assert graph.invoke(Command(resume="B"), config) == {"log": ["e", "e", "l1", "A", "B", "side"]}
    assert calls["l1"] == calls["side"] == 1
    saver.prune(thread)
    assert asyncio.run(saver.list_namespaces(thread)) == [""]


@pytest.mark.parametrize("reducer", [add_messages(format="dict"), operator.add])
def test_a_lasting_subgraph_node_gets_nothing_twice_from_its_parent(saver, config, reducer):
    class Inner(TypedDict):
        messages: Annotated[list, add_messages(format="dict")]

    class Outer(TypedDict):
        messages: Annotated[list, reducer]

    seen = []

    def reply(state):
        seen.append("".join(message["content"] for message in state["messages"]))
        return {"messages": [{"role": "assistant", "content": "r"}]}

    child = sketch("START a", state=Inner, a=reply).compile(True)
    graph = sketch("START child", state=Outer, child=child).compile(saver)
    for text in "12":
        graph.invoke({"messages": [{"role": "user", "content": text}]}, config)
    assert seen == ["1", "1r2"]
