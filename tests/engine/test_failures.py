"""What the caller gets when tasks fail."""

import asyncio
import dataclasses
import traceback

import pytest

from bsp_async import START, Send, StateGraph

from .kit import State, forever, in_a_row, logs, side_by_side, turns

pytestmark = pytest.mark.usefixtures("no_task_left")


def raising(error):
    async def node(state):
        raise error

    return node


async def times_out(state):
    async with asyncio.timeout(0):
        await forever()


@pytest.mark.parametrize("siblings", [{}, {"c": forever}], ids=["solo", "parallel"])
async def test_a_nodes_error_passes_through_as_itself_with_a_note(flavour, siblings):
    error = LookupError("mine")

    def fail(state):
        raise error

    builder = in_a_row(a=logs("a"), b=flavour(fail))
    for name, node in siblings.items():
        builder.add_node(name, node).add_edge("a", name)
    for _ in range(2):  # raising the same object again adds no note
        with pytest.raises(LookupError) as caught:
            await builder.compile(name="hiring").ainvoke({})
        assert caught.value is error
        assert error.__notes__ == ["Node 'b' failed in step 2 of graph 'hiring'."]
    assert "fail" in [frame.name for frame in traceback.extract_tb(error.__traceback__)]


async def test_each_graph_on_the_way_up_adds_its_note():
    inner = in_a_row(deep=raising(ValueError())).compile(name="inner")
    middle = in_a_row(calls=lambda state: inner.invoke({})).compile(name="middle")
    with pytest.raises(ValueError) as caught:
        await in_a_row(sub=middle).compile(name="outer").ainvoke({})
    assert caught.value.__notes__ == [
        "Node 'deep' failed in step 1 of graph 'inner'.",
        "Node 'calls' failed in step 1 of graph 'middle'.",
        "Node 'sub' failed in step 1 of graph 'outer'.",
    ]


async def test_a_routers_error_fails_its_task(flavour):
    ran = []
    builder = in_a_row(a=logs("a"), b=ran.append)
    with pytest.raises(ZeroDivisionError) as caught:
        await builder.add_conditional_edges("a", flavour(lambda s: 1 / 0)).compile().ainvoke({})
    assert "Node 'a' failed in step 1" in caught.value.__notes__[0]
    assert ran == []


async def test_of_several_failures_the_first_in_plan_order_is_raised():
    go = asyncio.Event()

    async def first(state):
        await turns(3)  # it is the last to wait, so the last to fail
        asyncio.get_running_loop().call_soon(go.set)
        await go.wait()
        raise KeyError("one")

    async def second(state):
        await go.wait()
        raise ValueError("two")

    with pytest.raises(KeyError) as caught:
        await side_by_side(z=first, a=second).compile().ainvoke({})
    assert caught.value.__notes__[1:] == ["Node 'a' also failed: ValueError: two"]


async def test_the_notes_on_many_failures_stay_short():
    async def fail(number):
        raise ValueError(number)

    builder = StateGraph(State).add_node("a", fail)
    builder.add_conditional_edges(START, lambda state: [Send("a", n) for n in range(30)])
    with pytest.raises(ValueError) as caught:
        await builder.compile().ainvoke({})
    assert caught.value.args == (0,)
    assert len(caught.value.__notes__) == 12
    assert caught.value.__notes__[-1] == "19 more tasks also failed."


@pytest.mark.parametrize("in_subgraph", [False, True])
async def test_a_failure_cancels_siblings_once_and_waits_for_their_cleanup(in_subgraph):
    events = []

    async def sibling(state):
        try:
            await forever()
        finally:
            await turns()
            events.append(asyncio.current_task().cancelling())

    async def fail(state):
        await turns()
        raise ValueError

    node = side_by_side(a=sibling, b=sibling).compile() if in_subgraph else sibling
    with pytest.raises(ValueError):
        await side_by_side(a=node, b=fail, c=fail).compile().ainvoke({})
    assert events == ([1, 1] if in_subgraph else [1])


@pytest.mark.parametrize(
    ("cause", "kind"), [(raising(KeyError()), KeyError), (times_out, TimeoutError)]
)
async def test_an_error_in_a_siblings_cleanup_does_not_hide_the_cause(cause, kind):
    async def sibling(state):
        try:
            await forever()
        finally:
            raise ValueError("in cleanup")

    with pytest.raises(kind) as caught:
        await side_by_side(a=sibling, b=cause).compile().ainvoke({})
    assert caught.value.__notes__[1] == "Node 'a' also failed: ValueError: in cleanup"


async def test_a_stream_gives_its_finished_chunks_before_the_error():
    chunks = in_a_row(a=logs("a"), b=raising(ValueError())).compile().astream({})
    assert await anext(chunks) == {"a": {"log": ["a"]}}
    with pytest.raises(ValueError):
        await anext(chunks)
    assert await anext(chunks, "the end") == "the end"


async def test_an_exception_group_is_not_taken_apart():
    group = ExceptionGroup("mine", [ValueError(), KeyError()])
    with pytest.raises(ExceptionGroup) as caught:
        await side_by_side(a=raising(group), b=forever).compile().ainvoke({})
    assert caught.value is group


async def test_an_exception_that_refuses_attributes_still_passes_through():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    with pytest.raises(Frozen):
        await in_a_row(a=raising(Frozen(3))).compile().ainvoke({})


@pytest.mark.parametrize("siblings", [{}, {"b": forever}], ids=["solo", "parallel"])
async def test_stop_iteration_in_a_node_is_a_failure_not_a_result(flavour, siblings):
    graph = side_by_side(a=flavour(lambda state: next(iter(()))), **siblings).compile()
    with pytest.raises(RuntimeError, match="StopIteration"):
        await graph.ainvoke({})
