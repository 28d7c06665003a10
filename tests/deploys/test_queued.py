"""Runs, signals and timers that one version left and another takes."""

import asyncio
from typing import TypedDict

import pytest

from bsp_async import START, CheckpointError, Runner, StateGraph, get_runtime
from bsp_async._cli.check_threads import check_threads
from bsp_async._graph.definition import definition_of
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import open_saver, sketch
from tests.long_runs.kit import SOON, Gate, reaches, until


class Old(TypedDict, total=False):
    price: float


class New(TypedDict, total=False):
    cents: int
    currency: str


def to_cents(values):
    if "price" in values:
        values["cents"] = round(values.pop("price") * 100)
    return {"currency": "EUR", **values}


def graphs(saver, name, node=lambda state: None, upgrade=to_cents):
    old = StateGraph(Old).add_node("wait", node).add_edge(START, "wait").compile(saver, name=name)
    builder = StateGraph(New).add_node("hold", node).add_edge(START, "hold")
    changes = {"version": 2, "upgrades": {1: upgrade}, "renamed": {"wait": "hold"}}
    return old, builder.compile(saver, name=name, **changes)


@pytest.fixture
async def runner():
    async with Runner() as runner:
        yield runner


async def test_an_older_input_is_upgraded_and_gains_defaults(saver, runner, config, thread):
    old, new = graphs(saver, thread)
    await runner.submit(old, {"price": 2.5}, config, key="k")
    runner.watch(new)
    assert await (await runner.find(new, key="k")).result() == {"cents": 250, "currency": "EUR"}


async def test_an_older_signal_or_input_puts_no_default_over_a_value(saver, runner, config, thread):
    old, new = graphs(saver, thread)
    await new.ainvoke({"currency": "USD"}, config)
    await old.asignal(config, {"price": 1.0})
    await runner.submit(old, {}, config, key="k")
    runner.watch(new)
    assert await (await runner.find(new, key="k")).result() == {"cents": 100, "currency": "USD"}


async def test_a_renamed_node_keeps_its_timer(saver, runner, config, thread):
    old, new = graphs(saver, thread, lambda state: get_runtime().sleep_sync(0.1))
    await old.ainvoke({"price": 1.0}, config)
    due = (await old.aget_state(config)).metadata["wakes_at"]
    await new.ainvoke(None, config)
    assert (await new.aget_state(config)).metadata.get("wakes_at", due) == due
    runner.watch(new)
    assert (await reaches(new, config, "done")).values == {"cents": 100, "currency": "EUR"}


async def test_an_older_graph_leaves_newer_work(saver, runner, config, thread, caplog):
    old, new = graphs(saver, thread)
    await new.asignal(config, {"currency": "USD"})
    with pytest.raises(CheckpointError, match="saved by version 2"):
        await old.ainvoke({"price": 1.0}, config)
    run = await runner.submit(new, {"cents": 100}, config)
    runner.watch(old)
    await until(lambda: asyncio.sleep(0, "saved by version 2" in caplog.text))
    runner.watch(new)
    assert await run.result() == {"cents": 100, "currency": "USD"}


async def test_an_older_watcher_wakes_no_thread_past_a_newer_signal(
    saver, runner, config, thread, caplog
):
    async def node(state):
        await get_runtime().sleep(SOON)
        seen.append(state.get("currency"))

    seen, (old, new) = [], graphs(saver, thread, node)
    await old.ainvoke({}, config)
    await new.asignal(config, {"currency": "USD"})
    runner.watch(old)
    await until(lambda: asyncio.sleep(0, "saved by version 2" in caplog.text))
    assert {record.levelname for record in caplog.records} == {"WARNING"}
    runner.watch(new)
    await reaches(new, config, "done")
    assert seen == ["USD"]


async def test_an_older_run_stops_at_a_newer_signal(saver, runner, config, thread):
    def graph(**version):
        builder = sketch("START a b c", a=gate.node, c=lambda state: {"note": list(state["log"])})
        return builder.compile(saver, name=thread, **version)

    gate = Gate()
    run, new = asyncio.create_task(graph().ainvoke({}, config)), graph(version=2)
    await gate.reached.wait()
    await new.asignal(config, {"log": ["stop"]})
    gate.opened.set()
    with pytest.raises(CheckpointError, match="saved by version 2"):
        await run
    [recovered] = await runner.recover(new)
    await recovered.result()
    assert (await new.aget_state(config)).values["note"] == ["gate", "b", "stop"]


async def test_a_graph_with_no_name_leaves_the_runs_of_another(runner, config, caplog):
    saver = InMemorySaver()
    mail, billing = sketch("START send").compile(saver), sketch("START bill").compile(saver)
    run = await runner.submit(mail, {}, config)
    runner.watch(billing)
    await until(lambda: asyncio.sleep(0, 'name="billing"' in caplog.text))
    runner.watch(sketch("START send check").compile(saver))
    assert await run.result() == {"log": ["send", "check"]}


async def test_the_check_finds_a_queued_run_that_cannot_be_upgraded(
    address, runner, config, thread
):
    with open_saver(address) as saver:
        old, new = graphs(saver, thread, upgrade=lambda values: {"cents": values["cost"]})
        run = await runner.submit(old, {"price": 2.5}, config)
    verdict = await asyncio.to_thread(check_threads, definition_of(new), address)
    assert verdict.stuck[thread].startswith(f"In its run {run.id}: upgrades[1]")
