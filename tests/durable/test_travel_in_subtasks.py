"""Going back into a graph that a tool or a `@task` called."""

from collections import Counter
from itertools import count

import pytest
from langchain_core.messages import AIMessage

from bsp_async import Command, InvalidArgumentError, MessagesState, entrypoint, interrupt, task
from bsp_async._journal.body import join, part_of
from bsp_async.checkpoint import InMemorySaver
from bsp_async.checkpoint._codec.codec import Codec
from bsp_async.prebuilt import ToolNode
from tests.durable.kit import asks, history, questions, sketch
from tests.durable.test_travel import before, inside, namespace


def in_tool(child, saver, *beside):
    def fruit():
        return " ".join(child.invoke({})["log"])

    def other():
        return interrupt("other?")

    calls = [{"name": name, "args": {}, "id": name} for name in (*beside, "fruit")]
    nodes = {
        "think": lambda state: {"messages": [AIMessage("", tool_calls=calls)]},
        "caller": ToolNode([other, fruit]),
    }
    return sketch("START think caller", state=MessagesState, **nodes).compile(saver)


def in_tasks(child, saver):
    @task(name="fruit")
    async def inner():
        return " ".join((await child.ainvoke({}))["log"])

    @task
    async def outer():
        return await inner()

    @entrypoint(saver)
    async def caller(given):
        return {"messages": [AIMessage(await outer())]}

    return caller


def last(result):
    return result["messages"][-1].content


CALLERS = pytest.mark.parametrize("around", [in_tool, in_tasks])


@CALLERS
@pytest.mark.parametrize("lasting", [None, True])
def test_a_replay_and_a_fork_go_on_inside(saver, config, around, lasting):
    calls = Counter()
    graph = around(sketch("START x y z", calls, y=asks("ok?")).compile(lasting), saver)
    graph.invoke({}, config)
    [paused] = graph.get_state(config, subgraphs=True).tasks
    assert (paused.state.values, paused.state.next) == ({"log": ["x"]}, ("y",))
    assert last(graph.invoke(Command(resume="old"), config)) == "x old z"

    old = inside(graph, config, "caller", "y")
    assert list(questions(graph.invoke(None, old))) == ["ok?"]
    assert last(graph.invoke(Command(resume="new"), config)) == "x new z"
    fork = graph.update_state(old, {"log": ["edited"]}, "y")
    assert last(graph.invoke(None, fork)) == "x edited z"
    assert calls["x"] == 1


@CALLERS
@pytest.mark.parametrize("lasting", [None, True])
def test_a_subgraph_of_such_a_graph_has_its_address(config, around, lasting):
    calls = Counter()
    inner = sketch("START x y", calls, y=asks("ok?")).compile(lasting)
    graph = around(sketch("START m A n", calls, A=inner).compile(), InMemorySaver())
    chunks = [
        chunk for _, chunk in graph.stream({}, config, stream_mode="checkpoints", subgraphs=True)
    ]
    [streamed] = [t["state"] for chunk in chunks for t in chunk["tasks"] if t["name"] == "A"]
    middle = graph.get_state(config, subgraphs=True).tasks[0].state
    assert middle.tasks[0].state.next == graph.get_state(streamed).next == ("y",)
    where = namespace(config, middle.config["configurable"]["checkpoint_ns"])
    assert before(graph, where, "A").tasks[0].state == streamed

    graph.invoke(Command(resume="old"), config)
    fork = graph.update_state(before(graph, streamed, "y").config, {"log": ["edited"]}, "y")
    assert last(graph.invoke(None, fork)) == "m x edited n"
    assert (calls["m"], calls["x"]) == (1, 1)


def test_a_paused_graph_in_a_tool_is_edited_in_place(config):
    graph = in_tool(sketch("START x y", y=asks("ok?")).compile(), InMemorySaver())
    graph.invoke({}, config)
    [paused] = graph.get_state(config, subgraphs=True).tasks
    edit = graph.update_state(paused.state.config, {"log": ["edited"]})
    assert last(graph.invoke(Command(resume="yes"), edit)) == "x edited yes"
    assert "fork" not in [entry.metadata["source"] for entry in history(graph, config)]


def test_a_finished_tool_is_gone_back_into_while_its_sibling_waits(config):
    graph = in_tool(sketch("START x").compile(), InMemorySaver(), "other")
    graph.invoke({}, config)
    [paused] = graph.get_state(config, subgraphs=True).tasks
    graph.invoke(None, graph.update_state(paused.state.config, {"log": ["edited"]}))
    assert last(graph.invoke(Command(resume="yes"), config)) == "x edited"


def test_a_task_with_other_arguments_does_not_drop_the_replay_in_silence(config):
    child, clock = sketch("START x y").compile(), count()
    fruit = task(name="fruit")(lambda now: child.invoke({}))

    @entrypoint(InMemorySaver())
    def caller(given):
        return fruit(next(clock)).result()

    caller.invoke({}, config)
    with pytest.raises(InvalidArgumentError, match="a @task or a tool by its arguments"):
        caller.invoke(None, inside(caller, config, "caller", "y"))


@pytest.mark.parametrize("size", [15, 16, 20])
def test_a_body_has_room_for_every_label(size):
    codec, entries = Codec(), [(str(n), n) for n in range(size)]
    head, *rest = (dict(part) for part in (entries[:4], entries[4:10], entries[10:]))
    body = join(codec.pack(head, "a body"), *(part_of(codec, one, "a body") for one in rest))
    assert codec.unpack(body) == dict(entries)
