import pytest

from bsp_async import CheckpointError, Command, interrupt
from bsp_async.checkpoint import InMemorySaver
from bsp_async.checkpoint._codec.chain import restore
from bsp_async.checkpoint._codec.codec import Codec
from tests.deploys.kit import all_stored, first, second
from tests.durable.kit import Gate, asks, history, sketch
from tests.recovery.kit import recover, status_of, stop_at

NEWER = "saved by version 2 of graph 'shop', and this is version 1"


async def newest(graph, config):
    return await anext(graph.aget_state_history(config))


@pytest.mark.parametrize("how", ["began", "only answered", "updated"])
async def test_an_older_graph_refuses_a_newer_thread_and_changes_nothing(
    saver, thread, config, how
):
    def review(state):
        return {"events": [interrupt("ok?"), interrupt("sure?")]}

    old, new = first(saver), second(saver, review=review)
    if how == "began":
        await new.ainvoke({"cents": 250}, config)
    else:
        await old.ainvoke({"price": 2.5}, config)
    if how == "updated":
        await new.aupdate_state(config, {"currency": "USD"})
    await new.ainvoke(Command(resume=1) if how != "updated" else None, config)
    before, past = await all_stored(saver, thread), history(new, config)[-2].config
    for attempt in (
        lambda: old.ainvoke(Command(resume=2), config),
        lambda: old.ainvoke(None, config),
        lambda: old.ainvoke({"price": 1.0}, config),
        lambda: old.ainvoke(None, past),
        lambda: old.aupdate_state(config, {"price": 1.0}),
        lambda: old.aupdate_state(past, {"price": 1.0}),
        lambda: old.aget_state(config),
        lambda: newest(old, config),
    ):
        with pytest.raises(CheckpointError, match=NEWER):
            await attempt()
        assert await all_stored(saver, thread) == before
    assert (await new.ainvoke(Command(resume=2), config))["cents"] == 250


async def test_recovery_leaves_a_newer_thread_for_a_newer_replica(saver, thread, config):
    gate = Gate()
    builder = sketch("START wait", wait=gate.node)
    old, new = (builder.compile(saver, name=thread, version=n) for n in (1, 2))
    await stop_at(gate, new, config)
    before = await all_stored(saver, thread)
    assert await recover(old) == []
    assert await all_stored(saver, thread) == before
    assert len(await recover(new)) == 1
    assert (await new.aget_state(config)).values == {"log": ["gate"]}


@pytest.mark.parametrize("keeps_state", [None, True])
async def test_a_newer_subgraph_is_refused_before_anything_is_written(
    saver, thread, config, keeps_state
):
    def build(version):
        child = sketch("START ask", ask=asks("a", "b")).compile(keeps_state, version=version)
        return sketch("START child", child=child).compile(saver)

    await build(1).ainvoke({}, config)
    await build(2).ainvoke(Command(resume=1), config)
    before = await all_stored(saver, thread)
    inner = (await build(2).aget_state(config)).tasks[0].state
    for attempt in (
        lambda: build(1).ainvoke(Command(resume=2), config),
        lambda: build(1).ainvoke({}, config),
        lambda: build(1).aupdate_state(inner, {"note": 1}),
    ):
        with pytest.raises(CheckpointError, match="version 2 of the subgraph at 'child'"):
            await attempt()
        assert await all_stored(saver, thread) == before


async def test_a_newer_graph_that_a_node_calls_leaves_the_thread_to_recovery(saver, thread, config):
    def build(version):
        child = sketch("START ask", ask=asks("a")).compile(version=version)

        async def call(state):
            return await child.ainvoke({})

        return sketch("START call", call=call).compile(saver, name=thread)

    await build(2).ainvoke({}, config)
    with pytest.raises(CheckpointError, match="saved by version 2"):
        await build(1).ainvoke(Command(resume="yes"), config)
    assert await status_of(saver, config) == "stopped"
    await recover(build(2))
    assert (await build(2).aget_state(config)).values == {"log": ["yes"]}


async def test_a_graph_of_version_1_stores_no_version(thread, config):
    saver = InMemorySaver()
    await first(saver).ainvoke({"price": 2.5}, config)
    stored = await saver.load(thread)
    checkpoint, _ = restore(Codec(), stored.chain)
    assert type(checkpoint.stamp) is bytes
    assert checkpoint.body.keys() == {"source", "step", "run", "lap", "tasks", "ran"}
    assert stored.records.keys() == {"pause:review", "trail:review"}
