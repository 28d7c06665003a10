"""Threads that sleep, have a deadline, have failed or are of a newer version."""

from datetime import UTC, datetime

import pytest

from benchmarks.web.serving import routed
from bsp_async.checkpoint import InMemorySaver
from tests.deploys.kit import first, second
from tests.durable.kit import asks, sketch
from tests.long_runs.kit import NEVER, SOON, Gate, past, sleeps
from tests.runner.graphs import one_node
from tests.web.serving import names, problem, queued, reaches, read_all, rest, streaming

NEW = {"input": {}}


async def test_a_temporary_thread_that_sleeps_is_kept_and_woken(build):
    async with routed(build(sketch("START a", a=sleeps(SOON)))) as client:
        asleep = (await client.post("/runs", json=NEW)).json()
        assert (asleep["status"], asleep["interrupts"]) == ("sleeping", [])
        woken = await reaches(client, f"/threads/{asleep['thread_id']}", "done")
        assert woken["values"] == {"log": ["woke"]}


async def test_nothing_that_a_client_sends_cuts_a_sleep_short():
    async with routed(one_node(sleeps(NEVER), InMemorySaver())) as client:
        path = "/threads/t/runs"
        await client.post(path, json=NEW)
        assert problem(await client.post(path, json=NEW)) == (409, "thread_sleeping")
        assert problem(await client.post(path, json={"resume": 1})) == (409, "nothing_to_resume")
        assert (await client.post(path)).json()["status"] == "sleeping"
        assert (await client.post("/threads/t/cancel")).json()["status"] == "sleeping"
        wakes_at = datetime.fromisoformat((await client.get("/threads/t")).json()["wakes_at"])
        assert NEVER - 60 < (wakes_at - datetime.now(UTC)).total_seconds() < NEVER + 1


@pytest.mark.parametrize("waits", [sleeps(0.3), asks("ok?", timeout=0.3, default="woke")])
async def test_a_reader_that_reconnects_sees_the_timer_fire(waits):
    gate = Gate()
    async with routed(sketch("START a b", a=waits, b=gate.node).compile(InMemorySaver())) as client:
        end = (await read_all(client, "/threads/t/runs", NEW))[-1]
        assert end.data["status"] in ("sleeping", "interrupted")
        async with streaming(client, "/threads/t/events", after=end.id) as events:
            assert (await anext(events)).data == {"a": {"log": ["woke"]}}
            gate.opened.set()
            assert names(await rest(events)) == ["updates", "end"]


async def test_a_late_answer_is_refused_before_and_after_the_timer_fires(build, thread):
    graph = build(sketch("START a", a=asks("ok?", timeout=SOON, default="no")))
    path = f"/threads/{thread}/runs"
    async with routed(graph, watch=False) as client:
        [question] = (await client.post(path, json=NEW)).json()["interrupts"]
        await past(datetime.fromisoformat(question["expires_at"]))
        answer = {"resume": {question["id"]: "yes"}}
        assert problem(await client.post(path, json=answer)) == (409, "answer_too_late")
    async with routed(graph) as client:
        assert (await reaches(client, f"/threads/{thread}", "done"))["values"] == {"log": ["no"]}
        assert problem(await client.post(path, json=answer)) == (409, "nothing_to_resume")


@pytest.mark.parametrize("waits", [sleeps(NEVER), asks("ok?")])
async def test_withdrawing_drops_a_threads_work_and_keeps_its_values(build, thread, waits):
    path = f"/threads/{thread}"
    async with routed(build(sketch("START a b", b=waits))) as client:
        run = await queued(client, thread, input={})
        status = (await read_all(client, f"{run}/events"))[-1].data["status"]
        assert (await client.post(f"{path}/cancel")).json()["status"] == status
        for _ in range(2):
            withdrawn = await client.post(f"{path}/withdraw")
            assert withdrawn.json() == {"thread_id": thread, "status": "cancelled"}
        state = (await client.get(path)).json()
        assert (state["values"], state["next"], state["interrupts"]) == ({"log": ["a"]}, [], [])
        assert (await client.get(run)).json()["status"] == "cancelled"
        late = await client.post(f"{path}/runs", json={"resume": "yes"})
        assert problem(late) == (409, "nothing_to_resume")
        assert (await client.post(f"{path}/runs", json=NEW)).json()["status"] == status


async def test_only_a_thread_that_waits_can_be_withdrawn():
    gate = Gate()
    async with routed(one_node(gate.node, InMemorySaver())) as client:
        await client.post("/threads/t/runs", json={**NEW, "background": True})
        assert problem(await client.post("/threads/t/withdraw")) == (409, "thread_busy")
        gate.opened.set()
        await reaches(client, "/threads/t", "done")
        assert problem(await client.post("/threads/t/withdraw")) == (409, "nothing_to_withdraw")


async def test_withdrawing_drops_the_work_that_a_cancelled_run_left():
    async with routed(one_node(Gate().node, InMemorySaver())) as client:
        await client.post("/threads/t/runs", json={**NEW, "background": True})
        for action, left in [("cancel", ["only"]), ("withdraw", [])]:
            assert (await client.post(f"/threads/t/{action}")).json()["status"] == "cancelled"
            assert (await client.get("/threads/t")).json()["next"] == left


async def test_a_failed_thread_and_its_run_name_the_error_and_never_quote_it(build, thread):
    class CardDeclined(Exception):
        pass

    errors = [CardDeclined("card: 4111")]

    def charge(state):
        if errors:
            raise errors.pop()

    async with routed(build(sketch("START a", a=charge)), list_threads=True) as client:
        run, path = await queued(client, thread, input={}), f"/threads/{thread}"
        shown = [await reaches(client, where, "failed") for where in (run, path)]
        shown += (await client.get("/threads?status=failed")).json()["threads"]
        assert [one["reason"] for one in shown] == ["CardDeclined"] * 3
        assert "4111" not in str([shown, await read_all(client, f"{run}/events")])
        await client.post(f"{path}/runs")
        assert "reason" not in (await client.get(path)).json()


async def test_an_older_replica_asks_for_a_retry_on_a_newer_thread(caplog):
    saver = InMemorySaver()
    async with (
        routed(first(saver), list_threads=True, signals=True) as old,
        routed(second(saver)) as new,
    ):
        await new.post("/threads/new/runs", json={"input": {"cents": 1}})
        await old.post("/threads/old/runs", json={"input": {"price": 1}})
        for method, path, body in [
            *(("GET", path, None) for path in ("", "/history", "/events")),
            *(("POST", "/runs", body) for body in (NEW, {"resume": 1}, {})),
            ("POST", "/runs/queue", NEW),
            ("POST", "/signals", {"input": {"price": 1}}),
            ("POST", "/withdraw", None),
        ]:
            refused = await old.request(method, f"/threads/new{path}", json=body)
            assert (*problem(refused), refused.headers["retry-after"]) == (
                503,
                "newer_version",
                "1",
            )
        newer, older = (await old.get("/threads")).json()["threads"]
        assert (newer["error"]["code"], len(older["interrupts"])) == ("newer_version", 1)
        for name in ("new", "old"):
            done = await new.post(f"/threads/{name}/runs", json={"resume": 1})
            assert done.json()["status"] == "done"
    assert not caplog.text
