import asyncio
from dataclasses import dataclass
from datetime import date
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel, Field, field_validator

from benchmarks.web.serving import app_for, routed
from bsp_async import ArgumentTypeError, InvalidArgumentError, interrupt
from bsp_async.checkpoint import InMemorySaver
from bsp_async.web import graph_router
from tests.durable.kit import sketch
from tests.long_runs.kit import Gate
from tests.runner.graphs import one_node
from tests.web.serving import faults, problem, reaches

NEW = {"input": {}}


def pauses(state):
    interrupt("ok?")


async def signal(client, thread="t", **patch):
    return await client.post(f"/threads/{thread}/signals", json={"input": patch})


async def test_a_signal_reaches_a_run_on_another_replica_once(build, thread):
    gate, path = Gate(), f"/threads/{thread}"
    graph = build(sketch("START a b", a=gate.node))
    async with routed(graph) as one, routed(graph, signals=True) as other:
        await one.post(f"{path}/runs", json={**NEW, "background": True})
        await gate.reached.wait()
        assert problem(await signal(one, thread, log=["x"])) == (501, "not_enabled")
        request = {"json": {"input": {"log": ["steer"]}}, "headers": {"Idempotency-Key": "k"}}
        sent = await asyncio.gather(*(other.post(f"{path}/signals", **request) for _ in range(3)))
        [waiting] = (await other.get(f"{path}/signals")).json()["signals"]
        gate.opened.set()
        assert (await reaches(one, path, "done"))["values"] == {"log": ["gate", "steer", "b"]}
        sent.append(await other.post(f"{path}/signals", **request))
        assert {(s.status_code, s.json()["signal_id"]) for s in sent} == {
            (202, waiting["signal_id"])
        }
        assert (await other.get(f"{path}/signals")).json() == {"signals": []}


Seats = Annotated[int, Field(gt=0)]


class AsDict(TypedDict):
    day: date
    seats: Seats


@dataclass
class AsDataclass:
    day: date
    seats: Seats


class AsModel(BaseModel):
    day: date
    seats: Seats


class State(AsDict):
    is_approved: bool


class ModelState(AsModel):
    is_approved: bool = False


@pytest.mark.parametrize("state", [State, ModelState])
@pytest.mark.parametrize("given", [AsDict, AsDataclass, AsModel])
async def test_a_signal_is_any_part_of_the_input_schema_and_nothing_else(state, given):
    graph = one_node(pauses, InMemorySaver(), state, input_schema=given)
    async with routed(graph, signals=True) as client:
        assert problem(await signal(client, seats=1)) == (404, "thread_not_found")
        await client.post("/threads/t/runs", json={"input": {"day": "2030-01-02", "seats": 1}})
        assert faults(await signal(client, is_approved=True)) == ["input.is_approved"]
        for bad in (0, "many", {"__overwrite__": 1}):
            assert faults(await signal(client, seats=bad)) == ["input.seats"]
        assert faults(await signal(client)) == ["input"]
        assert (await signal(client, day="2031-01-02")).status_code == 202
        await client.post("/threads/t/runs", json={"resume": 1})
    values = (await graph.aget_state({"configurable": {"thread_id": "t"}})).values
    assert (values["day"], values["seats"]) == (date(2031, 1, 2), 1)


@pytest.mark.parametrize("is_state", [True, False])
async def test_the_inputs_validators_change_a_signal_once(is_state):
    class Doubling(AsModel):
        @field_validator("seats")
        @classmethod
        def in_pairs(cls, seats):
            return seats * 2

    schemas = {"state": Doubling} if is_state else {"state": State, "input_schema": Doubling}
    async with routed(one_node(pauses, InMemorySaver(), **schemas), signals=True) as client:
        await client.post("/threads/t/runs", json={"input": {"day": "2030-01-02", "seats": 1}})
        assert faults(await signal(client, seats=0)) == ["input.seats"]
        await signal(client, seats=5)
        done = await client.post("/threads/t/runs", json={"resume": 1})
        assert done.json()["values"]["seats"] == 10


async def test_an_app_can_name_the_fields_that_a_signal_may_write():
    graph = one_node(pauses, InMemorySaver(), State, input_schema=AsModel)
    async with routed(graph, signals=["day"]) as client:
        await client.post("/threads/t/runs", json={"input": {"day": "2030-01-02", "seats": 1}})
        assert faults(await signal(client, seats=2)) == ["input.seats"]
        assert (await signal(client, day="2031-01-02")).status_code == 202
    patch = app_for(graph, signals=["day"]).openapi()["components"]["schemas"]["GraphPatch"]
    assert (list(patch["properties"]), patch.get("required")) == (["day"], None)
    assert "signals" not in str(app_for(graph).openapi()["paths"])
    with pytest.raises(InvalidArgumentError, match="is_approved"):
        graph_router(graph, signals=["is_approved"])
    with pytest.raises(ArgumentTypeError, match="list of field names"):
        graph_router(graph, signals="day")


async def test_a_signal_that_is_set_aside_shows_why_without_the_errors_text():
    def spend(left: int, amount: int):
        if left + amount < 0:
            raise ArithmeticError(f"only {left} is left")
        return left + amount

    class Budget(TypedDict):
        left: Annotated[int, spend]

    async with routed(one_node(pauses, InMemorySaver(), Budget), signals=True) as client:
        await client.post("/threads/t/runs", json={"input": {"left": 4111}})
        refused = await signal(client, left=-5000)
        assert faults(refused) == ["input.left"]
        for _ in range(2):
            assert (await signal(client, left=-4000)).status_code == 202
        done = await client.post("/threads/t/runs", json={"resume": 1})
        assert done.json()["values"] == {"left": 111}
        listed = await client.get("/threads/t/signals")
        [aside] = listed.json()["signals"]
        assert (aside["status"], aside["reason"]) == ("failed", "ArithmeticError")
        assert "is left" not in listed.text + refused.text


async def test_a_thread_takes_only_so_many_signals(monkeypatch):
    monkeypatch.setattr("bsp_async._graph.queueing.MOST_SIGNALS", 1)
    async with routed(one_node(pauses, InMemorySaver()), signals=True) as client:
        await client.post("/threads/t/runs", json=NEW)
        await signal(client, log=["a"])
        assert problem(await signal(client, log=["b"])) == (429, "queue_full")
