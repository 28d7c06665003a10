"""What an early attempt may do before it is adopted, and how it goes with the other options."""

import asyncio

import pytest

from bsp_async import END, START, Command, HedgePolicy, NodeTimeoutError, StateGraph, interrupt
from bsp_async._features.limits import Permits
from bsp_async.checkpoint import InMemorySaver
from bsp_async.tracing import AttemptStarted
from tests.engine.kit import chunks_of, forever, logs, turns, until
from tests.loops import idle

from .kit import (
    AMPLE,
    AT_ONCE,
    BRIEF,
    THREAD,
    Gated,
    State,
    alone,
    attempt,
    beside,
    collect,
    running,
)

ADOPTED, DISCARDED = {}, {"input_schema": State}  # the straggler writes a field of State
either_fate = pytest.mark.parametrize("fate", [ADOPTED, DISCARDED], ids=["adopted", "discarded"])


@pytest.fixture
def slow():
    return Gated()


@pytest.fixture
def calls():
    return []


async def gone_as_far_as_it_can(calls, on_thread):
    """A thread turns to the loop when it ends, or has to wait for its adoption."""
    loop = asyncio.get_running_loop()
    await until(lambda: calls and (loop.has_heard_from_a_thread or not on_thread))
    await idle()


async def finish_behind(slow, calls, work, *, on_thread=False):
    """Run `work`, and let the straggler go once the early node has done all that it can."""
    async with running(work) as run:
        await gone_as_far_as_it_can(calls, on_thread)
        slow.finish(1)
        return await run


@either_fate
@pytest.mark.parametrize("is_nested", [False, True])
async def test_stream_output_comes_once_and_in_its_own_step(slow, calls, fate, is_nested):
    def talk(state, writer):
        writer("hello")
        calls.append(True)

    graph = beside(slow.node, alone(talk).compile() if is_nested else talk, **fate).compile()
    chunks = await finish_behind(
        slow, calls, chunks_of(graph, {}, stream_mode=["custom", "updates"]), on_thread=True
    )
    assert [data if mode == "custom" else next(iter(data)) for mode, data in chunks] == [
        "head",
        "straggler",
        "hello",
        "n1",
    ]
    assert len(calls) == (1 if fate is ADOPTED else 2)


async def test_a_stream_that_the_early_node_reads_itself_is_not_held(slow, calls):
    child = alone(lambda state, writer: writer("inner")).compile()

    async def relay(state):
        calls.extend(await chunks_of(child, {}, stream_mode="custom"))

    chunks = []
    stream = beside(slow.node, relay).compile().astream({}, stream_mode="custom")
    async with running(collect(stream, chunks)) as run:
        await until(lambda: calls)
        assert (calls, chunks) == (["inner"], [])
        slow.finish(1)
        await run
    assert calls == chunks == ["inner"]


@pytest.mark.parametrize("waits", [True, False])
async def test_held_output_is_bounded_and_none_of_it_is_lost(slow, calls, waits):
    async def talk(state, writer):
        for n in range(50):
            calls.append(n)
            await writer.send(n) if waits else writer(n)
            for _ in range(3):
                await asyncio.sleep(0)

    graph = beside(slow.node, talk).compile()
    async with running(chunks_of(graph, {}, {"stream_buffer": 8}, stream_mode="custom")) as run:
        await until(lambda: len(calls) > 8)
        await idle()
        assert max(calls) < 12
        slow.finish(1)
        assert await run == list(range(50))


async def test_an_error_is_raised_in_its_own_step_after_the_stragglers_is_saved(slow, calls):
    async def fail(state):
        calls.append(True)
        raise KeyError

    graph = beside(slow.node, fail).compile(InMemorySaver())
    with pytest.raises(KeyError):
        await finish_behind(slow, calls, graph.ainvoke({}, THREAD))
    state = await graph.aget_state(THREAD)
    assert (state.values["log"], state.next, len(calls)) == ([1], ("n1",), 1)


async def test_an_error_that_came_of_a_wrong_guess_is_never_seen(slow, calls):
    async def needs_the_straggler(state):
        calls.append(True)
        return {"lane": [state["log"][0]]}

    graph = beside(slow.node, needs_the_straggler, **DISCARDED).compile()
    assert (await finish_behind(slow, calls, graph.ainvoke({})))["lane"] == ["head", 1]


async def test_retries_and_the_handler_wait_for_adoption_and_go_on_counting(slow, calls):
    async def fail(state):
        calls.append((attempt(), bool(slow.ended)))
        raise ConnectionError

    graph = beside(slow.node, fail, retry_policy=AT_ONCE, error_handler=logs("handled")).compile()
    assert (await finish_behind(slow, calls, graph.ainvoke({})))["log"] == [1, "handled"]
    assert calls == [(1, False), (2, True), (3, True)]


async def test_a_pause_is_held_and_its_question_can_be_answered(slow, calls):
    async def ask(state):
        calls.append(True)
        return {"log": [interrupt("?")]}

    graph = beside(slow.node, ask).compile(InMemorySaver())
    [question] = (await finish_behind(slow, calls, graph.ainvoke({}, THREAD)))["__interrupt__"]
    assert len(calls) == 1
    assert (await graph.ainvoke(Command(resume={question.id: "yes"}), THREAD))["log"] == [1, "yes"]


@either_fate
@pytest.mark.parametrize("how", ["async", "sync", "in a graph that blocks the loop"])
async def test_once_waits_for_adoption(slow, calls, fate, how):
    effects = []

    def effect():
        effects.append(bool(slow.ended))

    async def on_the_loop():  # on a thread, an effect that began too soon could still look late
        effect()

    async def in_async(state, runtime):
        calls.append(True)
        await runtime.once("effect", on_the_loop)

    def in_sync(state, runtime):
        calls.append(True)
        runtime.once_sync("effect", effect)

    async def blocking(state):
        alone(in_async).compile().invoke({})

    node = {"async": in_async, "sync": in_sync}.get(how, blocking)
    graph = beside(slow.node, node, **fate).compile()
    await finish_behind(slow, calls, graph.ainvoke({}), on_thread=node is in_sync)
    assert effects == [True]


async def test_a_thread_that_waits_in_once_is_let_go_when_the_run_is_cancelled(slow, calls):
    def work(state, runtime):
        calls.append("waiting")
        try:
            runtime.once_sync("effect", calls.append, "effect")
        finally:
            calls.append("let go")

    tasks = asyncio.all_tasks()
    async with running(beside(slow.node, work).compile().ainvoke({})):
        await gone_as_far_as_it_can(calls, on_thread=True)
    assert asyncio.all_tasks() == tasks
    await until(lambda: "let go" in calls)
    assert calls == ["waiting", "let go"]


async def test_waiting_for_adoption_counts_towards_neither_timeout_nor_hedge(slow, calls):
    async def charge(state, runtime):
        calls.append(True)
        return await runtime.once("charge", logs("charged"), {})

    hedge = HedgePolicy(after=AMPLE * 0.9)
    graph = beside(slow.node, charge, timeout=AMPLE, hedge=hedge).compile()
    async with running(graph.ainvoke({})) as run:
        await until(lambda: calls)
        await asyncio.sleep(AMPLE + BRIEF)  # a later timer than both, on the same loop
        slow.finish(1)
        assert (await run)["log"] == [1, "charged"]
    assert len(calls) == 1


async def test_an_early_attempt_that_is_too_slow_times_out_as_it_would_have(slow, calls):
    async def hang(state):
        calls.append(True)
        await forever()

    with pytest.raises(NodeTimeoutError, match="in step 2"):
        await finish_behind(
            slow, calls, beside(slow.node, hang, timeout=BRIEF).compile().ainvoke({})
        )


async def test_an_early_attempt_is_hedged_too(slow):
    early = Gated()
    early.finish(2)
    graph = beside(slow.node, early.node, hedge=HedgePolicy(after=0)).compile()
    updates = await finish_behind(slow, early.ended, chunks_of(graph, {}, version="v2"))
    assert (updates[-1]["attempt"], updates[-1]["data"]) == (2, {"n1": {"log": [2]}})


@either_fate
async def test_a_subgraph_saves_nothing_until_adopted_and_then_names_its_real_parent(slow, fate):
    inner, saver = Gated(), InMemorySaver()
    graph = beside(slow.node, alone(inner.node).compile(), **fate).compile(saver)
    async with running(
        chunks_of(graph, {}, THREAD, stream_mode="checkpoints", subgraphs=True)
    ) as run:
        await inner.has_started()
        assert await saver.list_namespaces("t") == [""]
        slow.finish(1)
        await idle()
        inner.finish(1, 2)
        streamed = [data["metadata"]["parents"] for ns, data in await run if ns]
    [parent] = [s.config async for s in graph.aget_state_history(THREAD) if s.next == ("n1",)]
    [ns] = filter(None, await saver.list_namespaces("t"))
    history = graph.aget_state_history({"configurable": {"thread_id": "t", "checkpoint_ns": ns}})
    saved = [snapshot.metadata["parents"] async for snapshot in history]
    assert saved == streamed == [{"": parent["configurable"]["checkpoint_id"]}] * 3


class SlowSaver(InMemorySaver):
    """Its writes wait unless `is_free`."""

    def __init__(self):
        super().__init__()
        self.is_free = asyncio.Event()
        self.is_free.set()

    async def write(self, lease, rows):
        await self.is_free.wait()
        await super().write(lease, rows)


async def test_a_checkpoint_made_before_adoption_and_queued_after_names_its_real_parent(slow):
    inner, saver = Gated(), SlowSaver()
    graph = beside(slow.node, alone(inner.node).compile()).compile(saver)
    async with graph.astream({}, THREAD, durability="async") as chunks:
        await anext(chunks)
        await inner.has_started()
        await idle()
        saver.is_free.clear()
        slow.finish(1)
        await anext(chunks)  # the next step, and so the adoption, waits for another read
        await idle()
        inner.finish(1)  # the child's barrier waits for the parent's write
        await idle()
        async with running(collect(chunks, [])) as rest:
            await idle()
            saver.is_free.set()
            await rest
    [ns] = filter(None, await saver.list_namespaces("t"))
    history = graph.aget_state_history({"configurable": {"thread_id": "t", "checkpoint_ns": ns}})
    [parent] = [s.config async for s in graph.aget_state_history(THREAD) if s.next == ("n1",)]
    named = {snapshot.metadata["parents"][""] async for snapshot in history}
    assert named == {parent["configurable"]["checkpoint_id"]}


async def test_a_subgraph_that_keeps_its_state_is_entered_only_once_adopted(slow, calls):
    async def tick(state):
        was_adopted.append(bool(slow.ended))
        return {"log": ["tick"]}

    counter, was_adopted = alone(tick).compile(checkpointer=True), []

    async def count(state):
        calls.append(True)
        return {"lane": [len((await counter.ainvoke({}))["log"])]}

    builder = beside(slow.node, count)
    builder.add_conditional_edges("n1", lambda state: "n1" if len(state["lane"]) < 4 else END)
    result = await finish_behind(slow, calls, builder.compile(InMemorySaver()).ainvoke({}, THREAD))
    assert result["lane"] == ["head", 1, 2, 3]
    assert was_adopted == [True] * 3


async def test_a_subgraph_looks_ahead_within_itself(slow):
    early = Gated()
    early.finish(1)
    graph = alone(beside(slow.node, early.node).compile()).compile(InMemorySaver())
    assert (await finish_behind(slow, early.ended, graph.ainvoke({}, THREAD)))["log"] == [1, 1]


@pytest.mark.parametrize("ending", ["cancel", "failure", "pause"])
async def test_however_the_run_ends_early_attempts_end_with_it(slow, ending):
    early = Gated()

    async def straggler(state):
        await slow.node(state)
        interrupt("?")

    async with running(
        beside(straggler, early.node).compile(InMemorySaver()).ainvoke({}, THREAD)
    ) as run:
        await early.has_started()
        if ending != "cancel":
            slow.finish(1, error=KeyError() if ending == "failure" else None)
            await asyncio.wait([run])
    assert early.cancelled == [1]


async def test_a_cancelled_run_waits_for_an_adopted_thread_and_keeps_its_work(slow):
    early = Gated()
    graph = beside(slow.node, early.sync_node).compile(InMemorySaver())
    chunks = []
    async with running(collect(graph.astream({}, THREAD, stream_mode="tasks"), chunks)) as run:
        await early.has_started()
        slow.finish(1)
        await until(lambda: any(task["name"] == "n1" for task in chunks))
        await idle()
        run.cancel()
        await idle()
        early.finish(1)
    assert (await graph.aget_state(THREAD)).values["log"] == [1, 1]


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_real_task_calls_in_the_permit_that_an_early_attempt_has_borrowed(is_nested, pools):
    early, real = Gated(), Gated()
    pair = StateGraph(State).add_node("a", real.node).add_node("b", real.node)
    child = pair.add_edge(START, "a").add_edge(START, "b").compile()

    async def straggler(state):
        await early.has_started()
        await child.ainvoke({})

    graph = beside(straggler, alone(early.node).compile() if is_nested else early.node).compile()
    async with running(graph.ainvoke({}, {"max_concurrency": 2})) as run:
        await real.has_started(2)
        assert early.cancelled == [1]
        real.finish(1, 2)
        early.finish(2, 3)
        await run
    assert [pool.free for pool in pools] == [2]


async def test_a_permit_that_comes_together_with_a_cancellation_is_passed_on():
    pool = Permits(1)
    await pool.acquire()
    async with running(pool.acquire()):
        await turns()
        pool.release()
    assert pool.free == 1


async def test_early_attempts_take_turns_at_the_permits_that_are_spare(slow, calls):
    async def note(state):
        calls.append(len(slow.ended))
        await asyncio.sleep(0)

    builder = beside(slow.node)
    for name in "abc":
        builder.add_node(name, note, speculative=True).add_edge("head", name)
    async with running(builder.compile().ainvoke({}, {"max_concurrency": 2})):
        await until(lambda: len(calls) == 3)
    assert calls == [0, 0, 0]


class StartedNodes(set):
    def on_event(self, event):
        if isinstance(event, AttemptStarted):
            self.add(event.attempt.node)


@pytest.mark.parametrize("is_nested", [False, True])
async def test_under_a_limit_no_thread_starts_early(slow, calls, is_nested):
    graph = beside(
        slow.node, alone(calls.append).compile() if is_nested else calls.append
    ).compile()
    name = "work" if is_nested else "n1"
    started = StartedNodes()  # known on the loop, however late a thread gets going
    async with running(graph.ainvoke({}, {"max_concurrency": 5}, observers=[started])) as run:
        await idle()
        assert calls == [] and name not in started
        slow.finish(1)
        await run
    assert len(calls) == 1 and name in started
