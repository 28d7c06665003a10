"""An edit of a subgraph leaves the graphs above it alone, and a run from it takes them back."""

import asyncio
from collections import Counter
from itertools import count

import pytest

from bsp_async import Command
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import asks, history, questions, sketch
from tests.durable.test_travel import before, calling, inside, namespace, remembering

LASTING = pytest.mark.parametrize("lasting", [None, True])


def paused_beside_a_payment(saver, config, calls, lasting=None):
    child = sketch("START x y q", calls, q=asks("ok?")).compile(lasting)
    graph = sketch("START sub, START pay", calls, sub=child).compile(saver)
    graph.invoke({}, config)
    return graph, inside(graph, config, "sub", "q")


@LASTING
def test_a_second_edit_with_the_same_config_keeps_the_question(saver, config, lasting):
    graph, paused = paused_beside_a_payment(saver, config, calls := Counter(), lasting)
    asked = questions(graph.get_state(config))
    for text in "12":
        graph.update_state(paused, {"log": [text]})
    assert questions(graph.get_state(config)) == asked
    assert graph.invoke(Command(resume="yes"), config)["log"] == ["x", "y", "2", "yes", "pay"]
    assert calls["pay"] == 1


def test_an_edit_of_a_paused_calls_past_is_where_the_thread_goes_on(config):
    graph, _ = paused_beside_a_payment(InMemorySaver(), config, calls := Counter())
    graph.update_state(inside(graph, config, "sub", "y"), {"log": ["e"]})
    assert graph.invoke(Command(resume="yes"), config)["log"] == ["x", "e", "y", "yes", "pay"]
    assert calls["pay"] == 1


@LASTING
@pytest.mark.parametrize("answers_at_once", [False, True])
@pytest.mark.parametrize("chosen", ["", "1"])
def test_any_edit_of_the_paused_step_can_be_gone_on_from(config, lasting, answers_at_once, chosen):
    graph, paused = paused_beside_a_payment(InMemorySaver(), config, calls := Counter(), lasting)
    where = {"": paused} | {text: graph.update_state(paused, {"log": [text]}) for text in "12"}
    if not answers_at_once:
        graph.invoke(None, where[chosen])
    log = graph.invoke(Command(resume="yes"), where[chosen] if answers_at_once else config)["log"]
    assert (log, calls["pay"]) == (["x", "y", *chosen, "yes", "pay"], 1)


@LASTING
def test_a_run_from_an_edit_of_the_past_calls_and_asks_anew(config, lasting):
    async def read(state):
        return {"note": state["log"]}

    inner = sketch("START read", read=read).compile()
    child = sketch("START inner p q", inner=inner, p=asks("p?"), q=asks("q?")).compile(lasting)
    graph = sketch("START sub", sub=child).compile(InMemorySaver())
    graph.invoke({}, config)
    graph.invoke(Command(resume="old"), config)
    fork = graph.update_state(inside(graph, config, "sub", "inner"), {"log": ["e"]})
    assert list(questions(graph.invoke(None, fork))) == ["p?"]
    graph.invoke(Command(resume=1), config)
    assert graph.invoke(Command(resume=2), config) == {"log": ["e", 1, 2], "note": ["e"]}


def test_an_edit_of_a_finished_subgraph_leaves_its_paused_sibling(config):
    calls, child = Counter(), sketch("START x").compile()
    builder = sketch("START sub, START q, START pay", calls, sub=child, q=asks("ok?"))
    graph = builder.compile(InMemorySaver())
    graph.invoke({}, config)
    graph.update_state(graph.get_state(config, subgraphs=True).tasks[0].state.config, {"note": 1})
    assert graph.invoke(Command(resume="yes"), config) == {"log": ["x", "yes", "pay"]}
    assert calls["pay"] == 1


def test_an_edit_of_a_memory_never_takes_the_conversation_back(config):
    graph, stale = remembering(InMemorySaver()), []
    for text in "12":
        graph.invoke({"log": [text]}, config)
        stale.append(graph.get_state(namespace(config, "turn")).config)
    old = history(graph, config)
    for where in (stale[1], stale[1], stale[0]):
        graph.update_state(where, {"log": ["e"]})
        assert history(graph, config) == old
    assert graph.invoke({"log": ["3"]}, config)["note"][0] == "1e3"


@pytest.mark.parametrize("lasting", [None, True])
@pytest.mark.parametrize("as_node", [None, "m"])
def test_a_run_from_an_edit_takes_the_memories_below_it_back(config, lasting, as_node):
    memory = sketch("START x").compile(True)
    middle = sketch("START m recall", recall=calling(memory)).compile(lasting)
    graph = sketch("START middle", middle=middle).compile(InMemorySaver())
    graph.invoke({}, config)
    target = inside(graph, config, "middle", "m")
    graph.invoke({}, config)
    log = graph.invoke(None, graph.update_state(target, {"log": ["e"]}, as_node))["log"]
    assert log == (["e", "x"] if as_node else ["e", "m", "x"])


def test_a_nodes_second_call_is_no_subgraph_of_its_first(saver, config):
    memory = sketch("START x y").compile(True)

    async def twice(state):
        return {"note": ["".join((await memory.ainvoke({"log": [n]}))["log"]) for n in "12"]}

    graph = sketch("START twice", twice=twice).compile(saver)
    graph.invoke({}, config)
    for ns in ("twice|1", "twice", "twice|1"):
        target = before(graph, namespace(config, ns), "y").config
        assert graph.invoke(None, target)["note"] == ["1xy", "2xy"]


def test_a_branch_from_before_a_replayed_call_does_not_see_that_call(config):
    memory = sketch("START x y").compile(True)
    middle = sketch("START recall", recall=calling(memory)).compile()
    graph = sketch("START middle", middle=middle).compile(InMemorySaver())
    graph.invoke({}, config)
    graph.invoke(None, inside(graph, config, "middle", "recall", "y"))
    assert graph.invoke(None, inside(graph, config, "middle", "recall"))["log"] == ["x", "y"]


def querying(saver, calls_at_once):
    child, numbers = sketch("START x y").compile(), count()

    async def call(state):
        given = [{"log": [next(numbers)]} for _ in range(calls_at_once)]
        return (await asyncio.gather(*map(child.ainvoke, given)))[0]

    return sketch("START call", call=call).compile(saver)


def edit_first_call(graph, config):
    ns = f"call:{before(graph, config, 'call').tasks[0].id}"
    return graph.update_state(before(graph, namespace(config, ns), "y").config, {"log": ["e"]})


def test_a_nodes_only_call_finds_its_fork_whatever_its_input(saver, config):
    graph = querying(saver, 1)
    graph.invoke({}, config)
    assert graph.invoke(None, edit_first_call(graph, config))["log"] == [0, "x", "e", "y"]


def test_a_fork_that_no_concurrent_call_knows_is_an_error_once(saver, config):
    graph = querying(saver, 2)
    graph.invoke({}, config)
    with pytest.raises(ValueError, match="Node 'call' finished without repeating the call"):
        graph.invoke(None, edit_first_call(graph, config))
    assert graph.get_state(config).status == "failed"
    assert graph.invoke(None, config)["log"] == [4, "x", "y"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("calls_again", [False, True])
def test_a_fork_waits_for_its_call_across_a_pause(config, durability, calls_again):
    child, ask = sketch("START x y").compile(), asks("call it?")

    async def call(state):
        return await child.ainvoke({}) if (await ask(state))["log"][0] else {}

    graph = sketch("START call", call=call).compile(InMemorySaver())
    graph.invoke({}, config)
    graph.invoke(Command(resume=True), config)
    graph.invoke(None, edit_first_call(graph, config), durability=durability)
    if calls_again:
        assert graph.invoke(Command(resume=True), config)["log"] == ["x", "e", "y"]
    else:
        with pytest.raises(ValueError, match="without repeating the call"):
            graph.invoke(Command(resume=False), config)
