"""However a run is cancelled, each node is cancelled once, cleans up, and leaves no task."""

import asyncio
import threading

import anyio
import pytest

from bsp_async import START, NodeCancelledError, Send, StateGraph, get_stream_writer
from tests.loops import idle

from .kit import PATIENCE, State, forever, in_a_row, logs, side_by_side, turns, until

pytestmark = pytest.mark.usefixtures("no_task_left")


class Nodes:
    """Nodes that run until they are cancelled, and cannot end before `release`."""

    def __init__(self):
        self.started, self.cleaning, self.ended = [], [], []
        self.expected = 0
        self._released = threading.Event()
        self._may_finish = asyncio.Event()

    async def hang(self, state):
        self.started.append(1)
        get_stream_writer()("started")
        try:
            await forever()
        finally:
            self.cleaning.append(1)
            await self._may_finish.wait()
            await asyncio.sleep(0)
            self.ended.append(1)

    def block(self, state):
        self.cleaning.append(1)  # a thread never hears of a cancellation
        self.started.append(1)
        get_stream_writer()("started")
        self._released.wait(PATIENCE)
        self.ended.append(1)

    def release(self):
        self._released.set()
        self._may_finish.set()

    def graph(self, shape):
        pair = side_by_side(a=self.hang, b=self.hang).compile()
        solo = in_a_row(a=self.hang).compile()

        async def calls(state):
            await asyncio.gather(pair.ainvoke({}), solo.ainvoke({}))

        nodes, self.expected = {
            "solo": ({"a": self.hang}, 1),
            "parallel": ({"a": self.hang, "b": self.hang, "c": self.hang}, 3),
            "subgraph": ({"a": in_a_row(a=solo).compile()}, 1),
            "parallel_subgraphs": ({"a": pair, "b": solo}, 3),
            "called_subgraphs": ({"a": calls}, 3),
            "subgraph_from_thread": ({"a": lambda state: pair.invoke({})}, 2),
            "sync": ({"a": self.block}, 1),
            "sync_and_async": ({"a": self.block, "b": self.hang}, 2),
            "sync_in_subgraph": ({"a": in_a_row(a=self.block, b=self.hang).compile()}, 1),
            "router": ({"a": logs("a")}, 1),
        }[shape]
        builder = side_by_side(**nodes).add_node("next", self.started.append).add_edge("a", "next")
        if shape == "router":
            builder.add_conditional_edges("a", self.hang)
        return builder.compile()

    async def all_started(self):
        await until(lambda: len(self.started) == self.expected)


SHAPES = pytest.mark.parametrize(
    "shape",
    [
        *("solo", "parallel", "subgraph", "parallel_subgraphs", "called_subgraphs", "router"),
        *("sync", "sync_and_async", "sync_in_subgraph", "subgraph_from_thread"),
    ],
)


async def invoke(graph):
    await graph.ainvoke({})


async def iterate(graph):
    async for _ in graph.astream({}, stream_mode="custom"):
        pass


async def batch(graph):
    await graph.abatch([{}])


async def by_task_cancel(run, graph, stop):
    task = asyncio.current_task()
    stop.add_done_callback(lambda _: task.cancel())
    with pytest.raises(asyncio.CancelledError):
        await run(graph)


async def by_timeout(run, graph, stop):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            stop.add_done_callback(lambda _: timeout.reschedule(0))
            await run(graph)


async def by_anyio_scope(run, graph, stop):
    with anyio.CancelScope() as scope:
        stop.add_done_callback(lambda _: scope.cancel())
        await run(graph)
    assert scope.cancelled_caught


async def by_break(run, graph, stop):
    async with graph.astream({}, stream_mode="custom") as chunks:
        async for _ in chunks:
            await stop
            break


async def by_aclose(run, graph, stop):
    chunks = graph.astream({}, stream_mode="custom")
    await anext(chunks)
    await stop
    await chunks.aclose()


async def stop_and_check(way, run, shape, extra_cancels=0):
    nodes, stop = Nodes(), asyncio.Future()
    caller = asyncio.create_task(way(run, nodes.graph(shape), stop))
    await nodes.all_started()
    stop.set_result(None)
    await until(lambda: len(nodes.cleaning) == nodes.expected)
    await idle()
    for _ in range(extra_cancels):
        caller.cancel()
        await turns(3)
    assert not caller.done(), "the caller did not wait for the cleanup"
    nodes.release()
    await asyncio.wait([caller])
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert len(nodes.started) == len(nodes.ended) == nodes.expected
    return caller


@SHAPES
@pytest.mark.parametrize(
    ("way", "run"),
    [
        *(
            (way, run)
            for way in (by_task_cancel, by_timeout, by_anyio_scope)
            for run in (invoke, iterate)
        ),
        (by_task_cancel, batch),
        (by_break, None),
        (by_aclose, None),
    ],
)
async def test_cancelling_waits_for_every_nodes_cleanup(way, run, shape):
    (await stop_and_check(way, run, shape)).result()


@SHAPES
@pytest.mark.parametrize(
    ("way", "run"), [(by_task_cancel, invoke), (by_anyio_scope, iterate), (by_aclose, None)]
)
async def test_cancelling_again_and_again_does_not_cut_the_cleanup_short(way, run, shape):
    await stop_and_check(way, run, shape, extra_cancels=5)


@SHAPES
async def test_after_a_bare_break_the_run_cleans_up_by_itself(shape):
    nodes = Nodes()
    async for _ in nodes.graph(shape).astream({}, stream_mode="custom"):
        await nodes.all_started()
        break
    await until(lambda: len(nodes.cleaning) == nodes.expected)
    await turns()
    nodes.release()
    await until(lambda: len(asyncio.all_tasks()) == 1)
    assert len(nodes.started) == len(nodes.ended) == nodes.expected


@pytest.mark.parametrize("run", [invoke, iterate, batch])
async def test_waiting_under_a_cancelled_anyio_scope_does_not_spin(run):
    nodes, stop = Nodes(), asyncio.Future()
    caller = asyncio.create_task(by_anyio_scope(run, nodes.graph("parallel"), stop))
    await nodes.all_started()
    stop.set_result(None)
    await until(lambda: len(nodes.cleaning) == 3)
    await turns()
    cancels = caller.cancelling()
    await turns(100)
    assert caller.cancelling() == cancels  # a spin is one more cancellation in each turn
    nodes.release()
    await caller


async def test_closing_a_stream_from_another_task_ends_its_reader():
    nodes = Nodes()
    chunks = nodes.graph("solo").astream({})
    reader = asyncio.create_task(anext(chunks, "the end"))
    await nodes.all_started()
    closer = asyncio.create_task(chunks.aclose())
    await turns()
    nodes.release()
    assert await asyncio.gather(reader, closer) == ["the end", None]


@pytest.mark.parametrize("shape", ["solo", "parallel_subgraphs", "called_subgraphs"])
async def test_a_cancellation_in_any_turn_of_the_loop_leaves_nothing_behind(shape):
    for count in range(12):
        nodes = Nodes()
        nodes.release()
        caller = asyncio.create_task(nodes.graph(shape).ainvoke({}))
        await turns(count)
        caller.cancel()
        await asyncio.wait([caller])
        assert caller.cancelled() and asyncio.all_tasks() == {asyncio.current_task()}
        assert len(nodes.started) == len(nodes.ended)
    assert len(nodes.started) == nodes.expected


async def test_a_wide_step_that_is_still_starting_can_be_cancelled():
    nodes = Nodes()
    nodes.release()
    builder = StateGraph(State).add_node("a", nodes.hang)
    builder.add_conditional_edges(START, lambda state: [Send("a", 0)] * 2000)
    caller = asyncio.create_task(builder.compile().ainvoke({}))
    while not nodes.started:
        await turns(1)
    caller.cancel()
    await asyncio.wait([caller])
    assert len(nodes.ended) == len(nodes.started) < 2000


async def test_a_loop_of_nodes_that_never_suspend_can_be_cancelled():
    async def spin(state):
        return None

    graph = in_a_row(a=spin).add_edge("a", "a").compile(recursion_limit=10**9)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(graph.ainvoke({}), 0.01)


@pytest.mark.parametrize("siblings", [{}, {"b": forever}], ids=["solo", "parallel"])
async def test_a_node_that_swallows_its_cancellation_writes_nothing(siblings):
    started, later = asyncio.Event(), []

    async def stubborn(state):
        started.set()
        try:
            await forever()
        except asyncio.CancelledError:
            return {"x": 1}

    builder = side_by_side(a=stubborn, **siblings).add_node("later", later.append)
    builder.add_conditional_edges("a", lambda state: later.append(state) or "later")
    caller = asyncio.create_task(builder.compile().ainvoke({}))
    await started.wait()
    caller.cancel()
    await asyncio.wait([caller])
    assert caller.cancelled() and later == []


async def test_two_nested_timeouts_reach_a_node_as_one_cancellation():
    nodes, timeouts = Nodes(), []
    graph = nodes.graph("solo")

    async def call():
        async with asyncio.timeout(None) as outer, asyncio.timeout(None) as inner:
            timeouts.extend([inner, outer])
            await graph.ainvoke({})

    caller = asyncio.create_task(call())
    await nodes.all_started()
    for timeout in timeouts:
        timeout.reschedule(0)
        await until(timeout.expired)
        await turns()
    nodes.release()
    with pytest.raises(TimeoutError):
        await caller
    assert nodes.ended == [1]


async def test_the_callers_cancel_does_not_cut_short_the_cleanup_after_a_failure():
    nodes = Nodes()

    async def fail(state):
        raise ValueError

    caller = asyncio.create_task(side_by_side(a=nodes.hang, b=fail).compile().ainvoke({}))
    await until(lambda: nodes.cleaning)
    caller.cancel()
    await turns()
    nodes.release()
    await asyncio.wait([caller])
    assert caller.cancelled() and nodes.ended == [1]


async def raises_cancelled(state):
    raise asyncio.CancelledError


async def awaits_cancelled(state):
    future = asyncio.Future()
    future.cancel()
    await future


async def cancels_itself(state):
    asyncio.current_task().cancel()
    await forever()


def sync_raises_cancelled(state):
    raise asyncio.CancelledError


@pytest.mark.parametrize("siblings", [{}, {"b": forever}], ids=["solo", "parallel"])
@pytest.mark.parametrize(
    "node", [raises_cancelled, awaits_cancelled, cancels_itself, sync_raises_cancelled]
)
async def test_a_stray_cancellation_is_an_error_that_names_the_node(node, siblings):
    with pytest.raises(NodeCancelledError, match="Node 'a' was cancelled in step 1"):
        await side_by_side(a=node, **siblings).compile().ainvoke({})
    assert asyncio.current_task().cancelling() == 0


async def test_a_nodes_own_timeouts_and_scopes_do_not_disturb_the_run():
    async def native(state):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await forever()
        return {"log": ["native"]}

    async def scoped(state):
        with anyio.move_on_after(0):
            await forever()
        return {"log": ["scoped"]}

    graph = in_a_row(a=native, b=scoped, c=native).compile()
    assert (await graph.ainvoke({}))["log"] == ["native", "scoped", "native"]


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("run", [invoke, iterate])
async def test_an_error_in_a_cancelled_nodes_cleanup_is_logged(run, width, caplog):
    started = []

    async def fails_to_clean_up(state):
        started.append(1)
        try:
            await forever()
        finally:
            raise OSError("the connection would not close")

    graph = side_by_side(**{f"n{i}": fails_to_clean_up for i in range(width)}).compile()
    caller = asyncio.create_task(run(graph))
    await until(lambda: len(started) == width)
    caller.cancel()
    with pytest.raises(asyncio.CancelledError):
        await caller
    assert [type(record.exc_info[1]) for record in caplog.records] == [OSError]
