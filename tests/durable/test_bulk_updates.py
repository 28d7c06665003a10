from collections import Counter

import pytest

from bsp_async import END, START, Command, InvalidUpdateError, Send, StateGraph, StateUpdate
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import State, asks, history, outline, questions, sketch

PATHS = "START a b d, a c e"


def says(node, **more):
    return StateUpdate({"log": [node.upper()], **more}, node)


def test_each_list_is_one_step(saver, config):
    graph = sketch(PATHS).compile(saver)
    steps = [[StateUpdate({}, START)], [says("a")], [says("b"), says("c")]]
    last = graph.bulk_update_state(config, steps)
    assert outline(graph, config) == [
        ("update", 0, ("a",)),
        ("update", 1, ("b", "c")),
        ("update", 2, ("d", "e")),
    ]
    assert (graph.get_state(config).config, graph.get_state(config).status) == (last, "interrupted")
    assert graph.invoke(None, config)["log"] == ["A", "B", "C", "d", "e"]


@pytest.mark.parametrize(
    ("nodes", "following"), [("bc", ("d", "e")), ("ab", ("b", "c", "d")), ("de", ())]
)
async def test_the_successors_of_all_are_next(config, nodes, following):
    graph = sketch(PATHS).compile(InMemorySaver())
    await graph.ainvoke({}, config, interrupt_before=["a"])
    await graph.abulk_update_state(config, [[says(node) for node in nodes]])
    state = await graph.aget_state(config)
    assert (state.next, state.values["log"]) == (following, list(nodes.upper()))


def test_sends_are_picked_by_id_and_the_rest_stay_paused(saver, config):
    builder = StateGraph(State).add_node("ask", asks("ok?"))
    builder.add_conditional_edges(START, lambda state: [Send("ask", {})] * 3)
    graph = builder.compile(saver)
    graph.invoke({}, config)
    first, second, third = graph.get_state(config).tasks
    updates = [StateUpdate({"log": [n]}, task_id=t.id) for n, t in ((3, third), (1, first))]
    graph.bulk_update_state(config, [updates])
    assert questions(graph.get_state(config)) == questions(second)
    assert graph.invoke(Command(resume=2), config)["log"] == [1, 2, 3]


def test_it_forks_and_reaches_into_subgraphs(saver, config):
    calls = Counter()
    graph = sketch("START sub z", sub=sketch(PATHS, calls).compile()).compile(saver)
    graph.invoke({}, config)
    inner = history(graph, config)[2].tasks[0].state
    [start] = [s.config for s in history(graph, inner) if s.next == ("a",)]
    fork = graph.bulk_update_state(start, [[says("a")], [says("b"), says("c")]])
    assert graph.invoke(None, fork)["log"] == ["A", "B", "C", "d", "e", "z"]
    assert calls["a"] == calls["b"] == 1


@pytest.mark.parametrize(
    ("last", "error", "text"),
    [
        ([says("nowhere")], InvalidUpdateError, "is not a node"),
        ([says("b", note=1), says("c", note=2)], InvalidUpdateError, "only one value"),
        ([says("d", note=1), says("e", note=2)], InvalidUpdateError, "only one value"),
        ([says("b"), StateUpdate({})], InvalidUpdateError, "must name a node"),
        ([says("b"), StateUpdate(None, END)], InvalidUpdateError, "must name a node"),
        ([says("b", note=object())], Exception, "Cannot save"),
        ([StateUpdate([{"log": []}], "__copy__")], TypeError, "takes None, or"),
        ([], ValueError, "empty list"),
        (says("b"), TypeError, "list of lists"),
        ([{"log": []}], TypeError, "Wrap it"),
    ],
)
def test_one_bad_update_writes_nothing(config, last, error, text):
    graph = sketch(PATHS).compile(InMemorySaver())
    graph.invoke({}, config)
    old = history(graph, config)
    with pytest.raises(error, match=text):
        graph.bulk_update_state(config, [[says("a")], last])
    assert history(graph, config) == old
