"""Only a caller passes a pause. The sweep tries the crashes, and these the rest."""

import asyncio
from collections import Counter

import pytest

from bsp_async import Command, RetryPolicy, Runner, ThreadBusyError
from bsp_async.checkpoint import InMemorySaver, Lease
from bsp_async.tracing import TaskEnded
from tests.durable.kit import Gate, asks, fails, sketch
from tests.recovery.kit import recover, status_of, stop_at


async def die_holding(saver, thread):
    """As a process does that is killed right after its claim."""
    assert (await saver.claim_thread(Lease(thread, 0), None))[0]


@pytest.mark.parametrize("status", ["interrupted", "failed", "cancelled", "stopped", "done"])
async def test_a_lease_that_wrote_nothing_leaves_the_status(saver, thread, status):
    await saver.release(await saver.acquire(thread, graph=thread), status)
    before = await saver.get_thread(thread)
    for _ in range(2):
        await die_holding(saver, thread)
        assert await saver.get_thread(thread) == before
        assert await saver.alist_threads(graph=thread, status=status) == [before]
    stopped = await saver.alist_threads(graph=thread, status="stopped")
    assert len(stopped) == (status == "stopped")


async def test_a_cancel_request_outlasts_its_holder_and_the_next_claim(saver, thread):
    await saver.release(await saver.acquire(thread), "stopped")
    await saver.claim_thread(lease := Lease(thread, 0), None)
    assert await saver.flag_cancel(thread, lease.token)
    await saver.write(lease, [])
    await die_holding(saver, thread)
    assert (await saver.get_thread(thread)).status == "cancelled"


async def test_a_cancellation_is_on_record_before_the_nodes_have_cleaned_up(saver, config, thread):
    running, cleaning = Gate(), Gate()

    async def slow_to_clean_up(state):
        try:
            await running.node(state)
        finally:
            await cleaning.node(state)

    async with Runner() as runner:
        run = runner.start(sketch("START a", a=slow_to_clean_up).compile(saver), {}, config)
        await running.reached.wait()
        run.cancel()
        await cleaning.reached.wait()
        with pytest.raises(ThreadBusyError):
            await saver.acquire(thread)
        while (await saver.read_thread(thread)).status != "cancelled":
            await asyncio.sleep(0.001)
        cleaning.opened.set()
        assert await run.wait() == "cancelled"


class AfterTheSubgraph:
    """An observer, and a node that waits for its sibling "sub" to pause before it does `then`."""

    def __init__(self, then):
        self.then, self.has_paused = then, asyncio.Event()

    def on_event(self, event):
        if isinstance(event, TaskEnded) and event.task.node == "sub":
            self.has_paused.set()

    async def node(self, state):
        await self.has_paused.wait()
        return await self.then(state)

    def beside(self, child, saver, name=None):
        builder = sketch("START sub, START other", sub=child, other=self.node)
        return builder.compile(saver, name=name, observers=[self])


@pytest.mark.parametrize("pause", ["breakpoint", "question"])
async def test_a_deploy_that_drops_a_pause_does_not_answer_it(saver, config, thread, pause):
    gate, calls = Gate(), Counter()
    sibling = AfterTheSubgraph(gate.node)
    if pause == "breakpoint":
        old = sketch("START pay").compile(interrupt_before=["pay"])
    else:
        old = sketch("START pay", pay=asks("sure?")).compile()
    await stop_at(gate, sibling.beside(old, saver, thread), config)
    new = sibling.beside(sketch("START pay", calls).compile(), saver, thread)
    assert (await recover(new), calls) == (["interrupted"], {})
    assert await new.ainvoke(None, config) == {"log": ["pay", "gate"]}


async def test_a_caller_is_shown_a_breakpoint_that_a_siblings_failure_hid(saver, config):
    calls = Counter()
    child = sketch("START pay", calls).compile(interrupt_before=["pay"])
    graph = AfterTheSubgraph(fails()).beside(child, saver)
    with pytest.raises(OSError):
        await graph.ainvoke({}, config)
    await graph.ainvoke(None, config)
    assert (await status_of(saver, config), calls) == ("interrupted", {})
    await graph.ainvoke(None, config)
    assert calls == {"pay": 1}


async def test_a_reader_who_has_seen_a_subgraphs_pause_passes_it_at_once(saver, config):
    gate, calls = Gate(), Counter()
    child = sketch("START pay", calls).compile(interrupt_before=["pay"])
    graph = sketch("START sub, START other", sub=child, other=gate.node).compile(saver)
    async with graph.astream({}, config, subgraphs=True) as chunks:
        while "__interrupt__" not in (await anext(chunks))[1]:
            pass
    gate.opened.set()
    assert (await status_of(saver, config), calls) == ("cancelled", {})
    assert await graph.ainvoke(None, config) == {"log": ["pay", "gate"]}


async def test_a_retry_does_not_pass_the_breakpoint_that_an_early_attempt_met(saver, config):
    calls, has_paused = Counter(), asyncio.Event()
    child = sketch("START pay", calls).compile(interrupt_before=["pay"])

    async def slow(state):
        await has_paused.wait()

    async def early(state):
        try:
            await child.ainvoke({})
        finally:
            if not has_paused.is_set():
                has_paused.set()
                raise OSError("once")

    retry = RetryPolicy(initial_interval=0.001, retry_on=OSError)
    options = {"early": {"speculative": True, "retry_policy": retry}}
    builder = sketch(
        "START ask a early, ask slow",
        None,
        options=options,
        ask=asks("go?"),
        slow=slow,
        early=early,
    )
    graph = builder.compile(saver)
    await graph.ainvoke({}, config)
    await graph.ainvoke(Command(resume="yes"), config)
    assert (await status_of(saver, config), calls) == ("interrupted", {})


async def test_a_subgraph_that_has_ended_does_not_pause_again(saver, config):
    child = sketch("START draft").compile(interrupt_after=["draft"])

    async def call_then_ask(state):
        await child.ainvoke({})
        return await asks("sure?")(state)

    graph = sketch("START a", a=call_then_ask).compile(saver)
    await graph.ainvoke({}, config)
    assert "__interrupt__" in await graph.ainvoke(None, config)
    assert await graph.ainvoke(Command(resume="yes"), config) == {"log": ["yes"]}


async def test_an_approval_outlasts_a_shutdown(saver, config, thread):
    gate = Gate()
    graph = sketch("START pay z", pay=gate.node).compile(
        saver, name=thread, interrupt_before=["pay"]
    )
    await graph.ainvoke({}, config)
    await stop_at(gate, graph, config, Command(resume="go"))
    assert await recover(graph) == ["done"]


async def test_breakpoints_of_one_call_do_not_bind_the_next(saver, config, thread):
    gate = Gate()
    graph = sketch("START a slow z", slow=gate.node).compile(saver, name=thread)
    await graph.ainvoke({}, config, interrupt_before=["slow", "z"])
    await stop_at(gate, graph, config, Command(resume="go"))
    assert await recover(graph) == ["done"]


async def test_an_edit_of_a_stopped_subgraph_is_no_approval_and_no_renaming(config):
    gate, calls, saver = Gate(), Counter(), InMemorySaver()
    child = sketch("START draft pay", calls, draft=gate.node).compile(
        name="child", interrupt_before=["pay"]
    )
    graph = sketch("START sub", sub=child).compile(saver, name="parent")
    await stop_at(gate, graph, config)
    inner = (await graph.aget_state(config, subgraphs=True)).tasks[0].state
    await graph.aupdate_state(inner.config, {"log": ["edit"]}, as_node="draft")
    assert [(info.graph, info.status) for info in saver.list_threads()] == [("parent", "stopped")]
    assert (await recover(graph), calls["pay"]) == (["interrupted"], 0)
    assert await graph.ainvoke(None, config) == {"log": ["edit", "pay"]}
