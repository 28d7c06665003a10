"""The store's trouble is not the run's failure."""

import asyncio
from collections import Counter

import pytest

from bsp_async import CheckpointError, LeaseLostError, RetryPolicy, Runner
from bsp_async._runner import backoff
from bsp_async.checkpoint import Lease
from bsp_async.tracing import RunEnded
from tests.durable.kit import Gate, fails, sketch
from tests.recovery.kit import Unreliable, recover, status_of, stop_at


@pytest.fixture
def store():
    with Unreliable() as store:
        yield store


@pytest.fixture
def clock(monkeypatch):
    now = [0]
    monkeypatch.setattr(backoff, "monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize("down", [{"write"}, {"write", "release"}])
async def test_a_run_that_loses_its_store_is_stopped_and_recovered(store, config, down, caplog):
    gate, calls, endings = Gate(), Counter(), []

    class Watcher:
        def on_event(self, event):
            if isinstance(event, RunEnded):
                endings.append((event.status, type(event.error)))

    graph = sketch("START a b c", calls, b=gate.node).compile(store)
    async with Runner() as runner:
        run = runner.start(graph, {}, config, observers=[Watcher()])
        await gate.reached.wait()
        store.down = down
        gate.opened.set()
        assert await run.wait() == await status_of(store, config) == "stopped"
        with pytest.raises(CheckpointError, match="out of reach"):
            await run.result()
    assert "is stopped." in caplog.text and endings == [("stopped", CheckpointError)]
    store.down = set()
    assert (await recover(graph), calls) == (["done"], {"a": 1, "b": 2, "c": 1})


async def test_a_run_that_is_replaced_is_stopped(saver, config, thread):
    gate = Gate()
    async with Runner() as runner:
        run = runner.start(sketch("START a", a=gate.node).compile(saver), {}, config)
        await gate.reached.wait()
        await saver.claim_thread(Lease(thread, 0), (await saver.read_thread(thread)).token)
        gate.opened.set()
        assert await run.wait() == await status_of(saver, config) == "stopped"
        with pytest.raises(LeaseLostError):
            await run.result()


async def test_no_error_handler_stands_in_for_a_subgraph_that_could_not_be_loaded(store, config):
    gate, handled = Gate(), []
    options = {"sub": {"retry_policy": RetryPolicy(), "error_handler": handled.append}}
    child = sketch("START a", a=gate.node).compile()
    graph = sketch("START sub", options=options, sub=child).compile(store)
    await stop_at(gate, graph, config)
    store.down = {"load of a subgraph"}
    with pytest.raises(CheckpointError, match="out of reach"):
        await graph.ainvoke(None, config)
    assert (await status_of(store, config), handled) == ("stopped", [])
    store.down = set()
    assert await recover(graph) == ["done"]


@pytest.mark.parametrize("then", ["recover", "wait", "close"])
async def test_a_cancellation_during_an_outage_reaches_the_store_later(store, config, then):
    gate = Gate()
    graph = sketch("START a", a=gate.node).compile(store)
    async with Runner() as runner:
        run = runner.start(graph, {}, config)
        await gate.reached.wait()
        store.down = {"write", "release"}
        assert run.cancel() and await run.wait() == "cancelled"
    store.down = set()
    if then == "close":
        await store.aclose()
    while then == "wait" and await status_of(store, config) != "cancelled":
        await asyncio.sleep(0.01)
    assert await recover(graph) == []
    lease = await store.acquire(config["configurable"]["thread_id"])
    assert lease.previous.status == "cancelled"


@pytest.mark.parametrize("down", [{"write"}, {"write", "release"}])
async def test_a_caller_who_gives_up_on_a_stopped_run_has_cancelled_it(store, config, down):
    gate, store.releases = Gate(), (releases := asyncio.Event())
    graph = sketch("START a b", a=gate.node).compile(store)
    call = await gate.start(graph.ainvoke({}, config))
    store.down = down
    gate.opened.set()
    await store.is_releasing.wait()
    call.cancel()
    await asyncio.sleep(0)
    releases.set()
    await asyncio.wait([call])
    store.down = set()
    assert (await recover(graph), await status_of(store, config)) == ([], "cancelled")


async def test_a_recovered_run_whose_failure_was_saved_unheard_stays_failed(store, config):
    async def lose_the_answer(lease, rows, write=store.write):
        await write(lease, rows)
        if any(getattr(row, "key", "").startswith("error:") for row in rows):
            raise CheckpointError("no answer")

    await stop_at(gate := Gate(), sketch("START a", a=gate.node).compile(store), config)
    store.write = lose_the_answer
    await recover(sketch("START a", a=fails()).compile(store))
    assert await status_of(store, config) == "failed"


async def test_outages_are_not_counted_as_crashes(store, config):
    gate = Gate()

    async def meets_an_outage(state):
        await gate.node(state)
        store.down = {"write"} if outages else set()

    outages = list(range(8))
    graph = sketch("START a", a=meets_an_outage).compile(store)
    await stop_at(gate, graph, config)
    while outages:
        assert await recover(graph) == ["stopped"]
        store.down = set()
        outages.pop()
    assert await recover(graph) == ["done"]


async def test_a_recovery_that_is_cancelled_while_it_loads_is_not_made_again(store, config):
    graph = sketch("START a", a=(gate := Gate()).node).compile(store)
    await stop_at(gate, graph, config)
    loading = Gate()
    store.load = lambda *where: loading.node(None)
    async with Runner() as runner:
        sweep = await loading.start(runner.recover(graph))
        assert runner.runs[0].cancel() and await sweep == []
    assert await status_of(store, config) == "cancelled"


@pytest.mark.parametrize("where", ["root", "subgraph"])
async def test_a_thread_that_cannot_go_on_is_tried_ever_more_rarely(store, config, clock, where):
    gate = Gate()

    def build(name):
        builder = sketch(f"START {name}", **{name: gate.node})
        return (builder if where == "root" else sketch("START a", a=builder.compile())).compile(
            store
        )

    await stop_at(gate, build("review"), config)
    renamed, tries = build("approve"), []
    async with Runner() as runner:
        for clock[0] in range(20):
            loads = store.loads
            await asyncio.gather(*[run.wait() for run in await runner.recover(renamed)])
            tries += [clock[0]] * (store.loads > loads)
        assert (tries, await status_of(store, config)) == ([0, 1, 2, 4, 8, 16], "stopped")
        [run] = await runner.recover(build("review"))
        assert await run.wait() == "done"
