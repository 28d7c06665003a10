"""Queued and delayed runs, and who starts them."""

import asyncio
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, TypedDict

import pytest
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient
from pydantic import BaseModel, Field, SecretStr, field_validator, model_validator

from benchmarks.web.serving import app_for, routed, serve
from bsp_async import InvalidArgumentError, NotSupportedError, Runner, interrupt
from bsp_async.checkpoint import InMemorySaver
from bsp_async.web import graph_router
from tests.durable.kit import asks, sketch
from tests.long_runs.kit import NEVER, SOON, Gate, sleeps
from tests.recovery.first_contract import FirstContractSaver
from tests.runner.graphs import Steps, one_node, until
from tests.web.serving import (
    BOB,
    faults,
    names,
    problem,
    queued,
    reaches,
    read_all,
    rest,
    streaming,
    user,
)

NEW = {"input": {}}


def nothing(state):
    return None


async def test_runs_wait_behind_a_question_and_each_keeps_its_own_result(build, thread):
    async with routed(build(sketch("START a", a=asks("ok?")))) as client:
        first = await queued(client, thread, input={"log": ["1"]})
        second = await queued(client, thread, input={"log": ["2"]})
        [question] = (await reaches(client, first, "interrupted"))["interrupts"]
        waiting = (await client.get(second)).json()
        assert (waiting["status"], waiting["values"], waiting["interrupts"]) == ("queued", None, [])
        await queued(client, thread, resume={question["id"]: "yes"})
        assert (await reaches(client, second, "interrupted"))["values"]["log"] == ["1", "yes", "2"]
        done = await reaches(client, first, "done")
        assert (done["values"], done["interrupts"]) == ({"log": ["1", "yes"]}, [])


async def test_a_delayed_run_is_looked_up_and_cancelled_on_any_replica(build):
    graph = build(sketch("START a"))
    async with routed(graph) as one, routed(graph) as other:
        moment = datetime.now(UTC) + timedelta(seconds=NEVER)
        for delay in (NEVER, moment.isoformat()):
            made = await one.post("/runs/queue", json={**NEW, "delay": delay})
            path, receipt = made.headers["location"], made.json()
            assert path == "/threads/{thread_id}/runs/{run_id}".format(**receipt)
            due = datetime.fromisoformat((await other.get(path)).json()["due_at"])
            assert abs(due - moment) < timedelta(minutes=1)
            left = await other.post(f"/threads/{receipt['thread_id']}/cancel")
            assert left.json()["status"] == receipt["status"] == "queued"
            assert (await other.post(f"{path}/cancel")).json() == receipt | {"status": "cancelled"}
        soon = await one.post("/runs/queue", json={**NEW, "delay": SOON})
        assert (await reaches(one, soon.headers["location"], "done"))["values"] == {"log": ["a"]}
        assert (await one.post(f"{soon.headers['location']}/cancel")).json()["status"] == "done"


async def test_cancelling_a_queued_run_that_has_started_lets_the_next_one_go(build, thread):
    gate = Gate()
    async with routed(build(sketch("START a", a=gate.node))) as client:
        first, second = [await queued(client, thread, input={}) for _ in range(2)]
        await gate.reached.wait()
        assert (await client.post(f"{first}/cancel")).json()["status"] == "cancelled"
        gate.opened.set()
        assert (await reaches(client, second, "done"))["values"] == {"log": ["gate"]}


async def test_a_queued_run_is_followed_from_before_it_starts(build, thread):
    async with routed(build(sketch("START a b"))) as client:
        for path in ("/threads/{thread}/events", "{run}/events"):
            run = await queued(client, thread, input={}, delay=0.5)
            events = await read_all(client, path.format(thread=thread, run=run))
            assert names(events) == ["updates", "updates", "end"]
        assert len(events[-1].data["values"]["log"]) == 4
        after = {"Last-Event-ID": events[-1].id}
        assert (await client.get(f"{run}/events", headers=after)).status_code == 204
        await queued(client, thread, input={}, delay=0.3)
        later = await read_all(client, f"/threads/{thread}/events", after=events[-1].id)
        assert len(later[-1].data["values"]["log"]) == 6


async def test_a_web_replica_follows_what_a_worker_runs(build, thread):
    gate = Gate()
    graph = build(sketch("START a b", b=gate.node))
    async with routed(graph, watch=False, context=lambda: {}) as client, Runner() as worker:
        run = await queued(client, thread, input={})
        dropped = await queued(client, thread, input={}, delay=NEVER)
        async with streaming(client, f"{run}/events") as events:
            worker.watch(graph)
            seen = [await anext(events), await anext(events)]
            gate.opened.set()
            end = (await rest(events))[-1]
        assert names(seen) == ["gap", "checkpoint"]
        assert (end.data["status"], end.data["values"]) == ("done", {"log": ["a", "gate"]})
        async with streaming(client, f"{dropped}/events") as events:
            await client.post(f"{dropped}/cancel")
            assert [event.data["status"] for event in await rest(events)] == ["cancelled"]


async def test_a_full_runner_still_queues_up_to_the_backlog():
    steps = Steps("a", held=["a"])
    runner = Runner(1, 0, max_backlog=1)
    async with routed(steps.compile(InMemorySaver()), runner=runner) as client:
        await client.post("/runs", json={**NEW, "background": True})
        assert problem(await client.post("/runs", json=NEW)) == (503, "overloaded")
        run = await queued(client, "t", input={})
        refused = await client.post("/runs/queue", json=NEW)
        assert (*problem(refused), refused.headers["retry-after"]) == (429, "queue_full", "1")
        steps.release.set()
        await reaches(client, run, "done")


async def test_a_stranger_cannot_tell_a_thread_or_a_run_from_none(build, thread):
    graph = build(sketch("START a", a=asks("ok?")))
    async with routed(graph, owner=user, signals=True) as client:
        run = await queued(client, thread, input={})
        await reaches(client, run, "interrupted")
        ours, patch = f"/threads/{thread}", {"input": {"log": ["x"]}}
        for method, path, body in [
            ("GET", run, None),
            ("GET", f"{run}/events", None),
            ("POST", f"{run}/cancel", None),
            ("POST", f"{ours}/runs/queue", {"resume": 1}),
            ("POST", f"{ours}/withdraw", None),
            ("POST", f"{ours}/signals", patch),
            ("GET", f"{ours}/signals", None),
        ]:
            real = await client.request(method, path, json=body, headers=BOB)
            none = await client.request(method, path.replace(thread, "no"), json=body, headers=BOB)
            assert (real.status_code, real.text) == (404, none.text)
        taken = await client.post(f"{ours}/runs/queue", json=NEW, headers=BOB)
        assert problem(taken) == (404, "thread_not_found")
        await client.post(f"{ours}-bob/runs", json=NEW, headers=BOB)
        through_his_own = await client.get(run.replace(thread, f"{thread}-bob"), headers=BOB)
        assert problem(through_his_own) == (404, "run_not_found")
        assert (await client.get(run)).json()["status"] == "interrupted"


class Booking(BaseModel):
    day: Annotated[date, Field(strict=True)]
    seats: int = Field(1, gt=0)

    @field_validator("seats")
    @classmethod
    def in_pairs(cls, seats):
        return seats * 2


class Booked(TypedDict):
    day: date
    seats: int


@pytest.mark.parametrize(
    "schemas", [{"state": Booking}, {"state": Booked, "input_schema": Booking}]
)
async def test_queued_input_is_checked_and_read_as_direct_input_is(schemas):
    good = {"day": "2030-01-02", "seats": 2}
    async with routed(one_node(nothing, InMemorySaver(), **schemas)) as client:
        overwrite = {"__overwrite__": 1}
        for bad in (
            {},
            {"day": 3},
            *(good | {"seats": x} for x in (0, overwrite)),
            good | {"x": 1},
        ):
            direct = await client.post("/threads/t/runs", json={"input": bad})
            later = await client.post("/threads/t/runs/queue", json={"input": bad})
            assert faults(later) == faults(direct)
        assert problem(await client.get("/threads/t")) == (404, "thread_not_found")
        direct = await client.post("/runs", json={"input": good})
        later = await reaches(client, await queued(client, "t", input=good), "done")
        assert later["values"] == direct.json()["values"] == good | {"seats": 4}


async def test_an_input_may_count_on_the_one_before_it_and_is_checked_again_when_it_starts():
    async with routed(one_node(nothing, InMemorySaver(), Booking)) as client:
        first = await queued(client, "t", input={"day": "2030-01-02"}, delay=NEVER)
        await client.post(f"{first}/cancel")
        await queued(client, "u", input={"day": "2030-01-02"}, delay=NEVER)
        early = await queued(client, "u", input={"seats": 1})
        assert (await reaches(client, early, "failed"))["reason"] == "StateValidationError"
        assert names(await read_all(client, f"{early}/events")) == ["error"]
        lacking = await client.post("/threads/t/runs/queue", json={"input": {"seats": 1}})
        assert faults(lacking) == ["input.day"]


async def test_the_refusal_of_a_queued_input_or_a_signal_quotes_nothing_masked():
    class Account(BaseModel):
        pin: SecretStr = SecretStr("s3cret")
        guess: str = ""

        @model_validator(mode="after")
        def matches(self):
            if self.guess:
                raise ValueError(f"it is {self.pin.get_secret_value()}")
            return self

    async with routed(one_node(nothing, InMemorySaver(), Account), signals=True) as client:
        await client.post("/threads/t/runs", json=NEW)
        for path in ("runs/queue", "signals"):
            refused = await client.post(f"/threads/t/{path}", json={"input": {"guess": "1"}})
            assert refused.status_code == 422
            assert "s3cret" not in refused.text


async def test_a_queued_answer_is_checked_and_read_as_a_direct_one_is():
    def node(state):
        return {"log": [repr(interrupt("when?", response_schema=Booking, timeout=NEVER))]}

    async with routed(one_node(node, InMemorySaver())) as client:
        path, good = "/threads/t/runs/queue", {"day": "2030-01-02"}
        await client.post("/threads/t/runs", json=NEW)
        assert faults(await client.post(path, json={"resume": {"day": 1}})) == ["resume.day"]
        stale = await client.post(path, json={"resume": {"0" * 32: good}})
        assert problem(stale) == (409, "nothing_to_resume")
        late = await client.post(path, json={"resume": good, "delay": 2 * NEVER})
        assert problem(late) == (409, "answer_too_late")
        done = await reaches(client, await queued(client, "t", resume=good), "done")
        assert done["values"] == {"log": [repr(Booking(day=date(2030, 1, 2)))]}
        assert problem(await client.post(path, json={"resume": good})) == (409, "nothing_to_resume")


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"resume": 1},
        {**NEW, "background": True},
        *({**NEW, "delay": bad} for bad in (-1, 1e30, True, "5", "2030-01-02T00:00:00", [])),
    ],
)
async def test_a_bad_request_to_queue_saves_nothing(body):
    saver = InMemorySaver()
    async with routed(one_node(nothing, saver)) as client:
        [field] = faults(await client.post("/runs/queue", json=body))
    assert field in ("input", "resume", "background", "delay")
    assert await saver.alist_threads() == []


async def test_with_no_way_to_make_a_context_nothing_is_queued_or_woken(caplog):
    calls = []
    graph = sketch("START a", a=lambda state: calls.append("a")).compile(InMemorySaver())
    async with routed(graph, context=lambda: {}) as client:
        await client.post("/runs", json=NEW)
        assert not caplog.text
        assert problem(await client.post("/runs/queue", json=NEW)) == (501, "not_enabled")
        assert "recover=lambda" in caplog.text
    assert calls == ["a"]
    caplog.clear()
    async with routed(one_node(sleeps(0.001), InMemorySaver()), context=lambda: {}) as client:
        for _ in range(2):
            assert (await client.post("/runs", json=NEW)).json()["status"] == "sleeping"
    assert caplog.text.count("fires no timers") == 1
    with pytest.raises(InvalidArgumentError, match="recover=lambda"):
        graph_router(graph, context=lambda: {}, watch=True)


async def test_the_context_dependency_guards_the_queue_too():
    def refuse():
        raise HTTPException(403)

    graph = one_node(nothing, InMemorySaver())
    async with routed(graph, context=refuse, recover=lambda thread: {}, signals=True) as client:
        for path in ("/runs/queue", "/threads/t/runs/queue", "/threads/t/signals"):
            assert (await client.post(path, json=NEW)).status_code == 403


async def test_with_recovery_off_the_queue_is_served_and_stopped_threads_are_left():
    steps = Steps("a", "b", held=["a"])
    graph = steps.compile(InMemorySaver())
    async with Runner() as runner:
        runner.start(graph, {}, {"configurable": {"thread_id": "stopped"}})
        await steps.entered["a"].wait()
        asyncio.get_running_loop().call_soon(steps.release.set)
    async with routed(graph, recover=False, recover_every=0.001) as client:
        await reaches(client, await queued(client, "t", input={}, delay=SOON), "done")
        assert (await client.get("/threads/stopped")).json()["status"] == "stopped"


async def test_a_router_whose_lifespan_does_not_run_says_so(caplog):
    app = FastAPI()
    app.mount("/inner", app_for(one_node(nothing, InMemorySaver())))
    async with serve(app) as client:
        made = await client.post("/inner/runs/queue", json=NEW)
        assert (await client.get(made.headers["location"])).json()["status"] == "queued"
    assert "lifespan is not running" in caplog.text


def test_two_test_clients_may_share_an_app():
    app = app_for(Steps("a").compile(InMemorySaver()))
    with TestClient(app) as one, TestClient(app) as other:
        for client in (one, other, TestClient(app)):
            assert client.post("/runs", json=NEW).json()["status"] == "done"


async def test_a_router_stops_watching_though_its_runner_goes_on():
    graph = Steps("a").compile(InMemorySaver())
    async with Runner() as runner:
        before = asyncio.all_tasks()
        async with routed(graph, runner=runner):
            pass
        await until(lambda: asyncio.all_tasks() <= before)


async def test_retention_clears_finished_threads_only(monkeypatch):
    monkeypatch.setattr("bsp_async._runner.retention.SHORTEST_REST", 0.01)
    graph = one_node(lambda state: interrupt("ok?") if state["log"] else None, InMemorySaver())
    async with routed(graph, delete_after=0.01) as client:
        await client.post("/threads/paused/runs", json={"input": {"log": ["ask"]}})
        await client.post("/threads/done/runs", json=NEW)
        assert (await reaches(client, "/threads/done", None))["code"] == "thread_not_found"
        assert (await client.get("/threads/paused")).status_code == 200


async def test_a_saver_with_no_queue_keeps_what_it_had_and_says_what_it_lacks():
    graph = sketch("START a", a=asks("ok?")).compile(FirstContractSaver())
    async with routed(graph, owner=user) as client:
        await client.post("/threads/t/runs", json=NEW)
        for refused in (
            await client.post("/runs/queue", json=NEW),
            await client.get("/threads/t/runs/1"),
            await client.post("/threads/t/signals", json=NEW),
            await client.post("/runs", json=NEW, headers={"Idempotency-Key": "k"}),
        ):
            assert problem(refused) == (501, "not_enabled")
            assert "checkpointer that has a queue" in refused.json()["message"]
        assert len((await client.get("/threads?status=interrupted")).json()["threads"]) == 1
        assert (await client.post("/threads/t/withdraw")).json()["status"] == "cancelled"
        assert "/runs/queue" not in (await client.get("/openapi.json")).json()["paths"]
    for option in ({"watch": True}, {"signals": True}, {"delete_after": 1}):
        with pytest.raises(NotSupportedError, match="FirstContractSaver"):
            graph_router(graph, **option)
