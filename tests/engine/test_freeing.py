"""However a run ends, reference counts alone free its state. Nothing waits for a collection."""

import asyncio
import gc
import sys
import weakref
from contextlib import suppress

import pytest

from bsp_async import (
    START,
    Command,
    HedgePolicy,
    NodeTimeoutError,
    RetryPolicy,
    Runner,
    StateGraph,
    interrupt,
    task,
)
from bsp_async.checkpoint import InMemorySaver

from .kit import State, forever, in_a_row, side_by_side, turns, until

pytestmark = pytest.mark.usefixtures("no_task_left")
FRAMES_KEEP_CALLERS = sys.version_info[:2] in ((3, 12), (3, 13))


@pytest.fixture(autouse=True)
def no_collections():
    gc.disable()
    yield
    gc.enable()


async def returns(state):
    await asyncio.sleep(0)


async def pauses(state):
    interrupt("Go on?")


async def fails(state):
    await asyncio.sleep(0)
    raise ValueError


def fails_on_a_thread(state):
    raise ValueError


async def lingers(state):
    await turns()


def calling(node):
    child = in_a_row(a=node).compile()

    async def call(state):
        return await child.ainvoke(state)

    return call


def with_options(node, **options):
    return StateGraph(State).add_node("a", node, **options).add_edge(START, "a")


SHAPES = {
    "alone": lambda node: in_a_row(a=node),
    "beside others": lambda node: side_by_side(a=node, b=lingers, c=node),
    "in a subgraph": lambda node: in_a_row(a=in_a_row(a=node).compile()),
    "in a called graph": lambda node: in_a_row(a=calling(node)),
    "retried": lambda node: with_options(
        node, retry_policy=RetryPolicy(initial_interval=0, retry_on=ValueError)
    ),
    "handled": lambda node: with_options(node, error_handler=returns),
    "timed": lambda node: with_options(node, timeout=60),
    "hedged": lambda node: with_options(node, hedge=HedgePolicy()),
    "started early": lambda node: (
        side_by_side(a=returns, b=lingers).add_node("c", node, speculative=True).add_edge("a", "c")
    ),
}


class Context:
    pass


async def assert_freed(builder, use, *raised):
    """A run holds its context for as long as it holds its state."""
    graph, context = builder.compile(InMemorySaver()), Context()
    graph = graph.with_config(thread_id="1")
    reference = weakref.ref(context)
    with suppress(*raised):
        await use(graph, context)
    del context
    await until(lambda: reference() is None)


async def invoked(graph, context):
    await graph.ainvoke({}, context=context)


async def streamed(graph, context):
    modes = ["messages", "values", "updates"]
    async for _ in graph.astream({}, context=context, stream_mode=modes, subgraphs=True):
        pass


@pytest.mark.parametrize("use", [invoked, streamed])
@pytest.mark.parametrize("node", [returns, pauses, fails, fails_on_a_thread])
@pytest.mark.parametrize("shape", SHAPES)
async def test_a_run_is_freed_when_it_returns_pauses_or_fails(shape, node, use):
    if shape == "handled" and node in (fails, fails_on_a_thread) and FRAMES_KEEP_CALLERS:
        pytest.skip("the error's frames lead to those that hold its outcome")
    await assert_freed(SHAPES[shape](node), use, ValueError)


@pytest.mark.parametrize("shape", ["alone", "beside others", "in a called graph"])
async def test_a_cancelled_run_is_freed(shape):
    async def cancelled(graph, context):
        async with asyncio.timeout(0.01):
            await invoked(graph, context)

    await assert_freed(SHAPES[shape](forever), cancelled, TimeoutError)


async def test_a_run_whose_node_timed_out_is_freed():
    await assert_freed(with_options(forever, timeout=0.001), invoked, NodeTimeoutError)


async def test_a_resumed_run_is_freed():
    async def resumed(graph, context):
        await graph.ainvoke({})
        await graph.ainvoke(Command(resume="yes"), context=context)

    await assert_freed(SHAPES["in a subgraph"](pauses), resumed)


@pytest.mark.parametrize("node", [returns, pauses])
async def test_a_background_run_is_freed(node):
    async def started(graph, context):
        async with Runner() as runner:
            await runner.start(graph, {}, context=context).result()

    await assert_freed(in_a_row(a=node), started)


@pytest.mark.parametrize("body", [returns, pauses])
async def test_a_run_that_called_a_task_is_freed(body):
    async def node(state):
        await task(body)(1)

    await assert_freed(in_a_row(a=node), invoked)


@pytest.mark.parametrize("node", [returns, pauses, fails])
async def test_a_sync_callers_run_is_freed(node):
    async def called_in_sync(graph, context):
        graph.invoke({}, context=context)

    await assert_freed(in_a_row(a=node), called_in_sync, ValueError)
