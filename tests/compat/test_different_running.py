"""Where the engines differ on streams, failures and limits. Each test shows both behaviours."""

import asyncio
import contextlib
import threading

import pytest

from tests.compat.kit import (
    END,
    START,
    T,
    attempt,
    either,
    fails,
    fails_once,
    row,
    saved,
    says,
    single,
    wired,
)
from tests.loops import idle


@row("Chunks from subgraphs")
def test_chunks_from_subgraphs(e):
    graph = single(e, single(e, lambda state, writer: writer("inner")))
    assert list(graph.stream({}, stream_mode="custom")) == either(e, ["inner"], [])


@row("A tuple of modes")
def test_a_tuple_of_modes(e):
    [chunk] = single(e, says("a")).stream({}, stream_mode=("updates",))
    assert chunk == either(e, ("updates", {"a": {"log": ["a"]}}), {"a": {"log": ["a"]}})


@row("Stream buffer")
def test_stream_buffer(e):
    async def floods(state, writer):
        for number in range(5):
            writer(number)

    reading = single(e, floods).ainvoke({}, {"stream_buffer": 2}, stream_mode="custom")
    assert attempt(asyncio.run, reading) == either(e, "StreamOverflowError", [0, 1, 2, 3, 4])


@row("Cancelled tasks")
async def test_cancelled_tasks(e):
    started = asyncio.Event()

    async def hangs(state):
        started.set()
        await asyncio.Event().wait()

    async def breaks(state):
        await started.wait()
        fails(state)

    graph, ended = single(e, wired(e, "S>b S>c", b=hangs, c=breaks).compile()), set()
    with pytest.raises(ValueError, match="broken"):
        async for _, chunk in graph.astream({}, stream_mode="tasks", subgraphs=True):
            ended |= {chunk["name"]} if "error" in chunk else set()
    assert ended == either(e, {"a", "c"}, {"a", "b", "c"})


@row("A node's config")
def test_a_nodes_config(e):
    graph = saved(e, "S>a", a=lambda state, config: {"log": list(config["configurable"])})
    keys = {key for key in graph.invoke({}, T)["log"] if not key.startswith("__")}
    others = {"checkpoint_ns", "checkpoint_id", "checkpoint_map"}
    assert keys == {"thread_id"} | either(e, set(), others)


@row("A router that raises or pauses")
def test_a_router_that_raises_or_pauses(e):
    builder = wired(e, "S>a", b=says("b")).add_conditional_edges("a", fails_once("b"))
    graph = builder.compile(e.InMemorySaver())
    assert attempt(graph.invoke, {}, T) == "ValueError"
    assert graph.invoke(None, T)["log"] == either(e, ["a", "b"], ["a"])
    builder = wired(e, "S>a").add_conditional_edges("a", lambda state: e.interrupt("?"))
    assert builder.compile(e.InMemorySaver()).invoke({}, T)["log"] == either(e, [], ["a"])


@row("Several tasks fail")
async def test_several_tasks_fail(e):
    async def first(state):
        raise ValueError("first")

    async def second(state):
        raise ValueError("second")

    with pytest.raises(ValueError, match=either(e, "first", "first|second")) as caught:
        await wired(e, "S>a S>b", a=first, b=second).compile().ainvoke({})
    assert len(caught.value.__notes__) == either(e, 2, 1)


@row("Error handlers")
def test_error_handlers(e):
    handled = (fails, {"error_handler": says("handler")})
    log = wired(e, "S>a a>b", a=handled).compile().invoke({})["log"]
    assert log == either(e, ["handler", "b"], ["handler"])
    graph = saved(e, "S>a S>b", a=handled, b=lambda state: e.interrupt("?"))
    graph.invoke({}, T)
    assert graph.get_state(T).values["log"] == either(e, ["handler"], [])
    graph = saved(e, "S>a a>b", a=(fails, {"error_handler": lambda state: e.Command(goto=END)}))
    graph.invoke({}, T)
    assert graph.get_state(graph.update_state(T, {"x": 1})).next == either(e, (), ("b",))


@row("Default retry")
@pytest.mark.parametrize(
    ("error", "ours", "theirs"), [(TimeoutError, 2, 1), (AttributeError, 1, 2)]
)
def test_default_retry(e, error, ours, theirs):
    attempts = []

    def node(state):
        attempts.append(1)
        raise error

    policy = e.RetryPolicy(initial_interval=0.001, jitter=False, max_attempts=2)
    with pytest.raises(error):
        single(e, node, retry_policy=policy).invoke({})
    assert len(attempts) == either(e, ours, theirs)
    assert issubclass(e.NodeTimeoutError, TimeoutError) == either(e, True, False)


@row("max_concurrency")
async def test_max_concurrency(e):
    running, counts = [], []

    async def work(state):
        running.append(1)
        for _ in range(300):
            await asyncio.sleep(0)
            counts.append(len(running))
        running.pop()

    child = wired(e, "S>c S>d", c=work, d=work).compile()
    await wired(e, "S>a S>b", a=child, b=child).compile().ainvoke({}, {"max_concurrency": 2})
    assert max(counts) == either(e, 2, 4)


@row("Sync nodes")
async def test_sync_nodes(e):
    started, release, ended = threading.Event(), threading.Event(), threading.Event()
    failed = asyncio.Event()

    def slow(state):
        started.set()
        release.wait(60)
        ended.set()
        return {"log": ["slow"]}

    async def sibling(state):
        await asyncio.to_thread(started.wait)
        failed.set()
        fails(state)

    async def has_ended_and_log():
        graph = saved(e, "S>a S>b", a=slow, b=sibling)
        with contextlib.suppress(ValueError):
            await graph.ainvoke({}, T)
        return ended.is_set(), (await graph.aget_state(T)).values["log"]

    run = asyncio.create_task(has_ended_and_log())
    await failed.wait()
    await either(e, idle, lambda: run)()
    release.set()
    assert await run == either(e, (True, ["slow"]), (False, []))


@row("Sync routers")
async def test_sync_routers(e):
    threads = []
    builder = wired(e, "").add_conditional_edges(
        START, lambda state: threads.append(threading.current_thread()) or END
    )
    await builder.compile().ainvoke({})
    assert (threads == [threading.current_thread()]) == either(e, True, False)


@row("Two runs on one thread")
async def test_two_runs_on_one_thread(e):
    started, release = asyncio.Event(), asyncio.Event()

    async def node(state):
        if state["x"] == 1:
            started.set()
            await release.wait()

    graph = saved(e, "S>a", a=node)
    first = asyncio.create_task(graph.ainvoke({"x": 1}, T))
    await started.wait()
    [second] = await asyncio.gather(graph.ainvoke({"x": 2}, T), return_exceptions=True)
    release.set()
    await first
    assert type(second).__name__ == either(e, "ThreadBusyError", "dict")


@row("Cancelled tasks")
def test_a_nested_subgraph_after_a_failure(e):
    started = asyncio.Event()

    async def hangs(state):
        started.set()
        await asyncio.Event().wait()

    async def breaks(state):
        await started.wait()
        fails(state)

    async def outlives():
        child = wired(e, "S>c S>d", c=single(e, hangs), d=hangs).compile()
        with pytest.raises(ValueError, match="broken"):
            await saved(e, "S>a S>b", a=child, b=breaks).ainvoke({}, T)
        return len(asyncio.all_tasks()) > 1

    assert asyncio.run(outlives()) == either(e, False, True)
