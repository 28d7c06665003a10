"""`Idempotency-Key`. Two routers on one store stand for two replicas."""

import asyncio

import pytest

from benchmarks.web.serving import routed
from bsp_async import Runner, get_runtime, interrupt
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import asks, fails, open_saver, sketch
from tests.long_runs.kit import Gate
from tests.runner.graphs import Steps, until
from tests.web.serving import BOB, names, problem, queued, reaches, read_all, user

NEW = {"input": {}}


def key(text="k", **more):
    return {"Idempotency-Key": text, **more}


@pytest.mark.parametrize(
    "path", ["/runs", "/runs/queue", "/threads/%/runs", "/threads/%/runs/queue"]
)
async def test_twins_sent_at_once_to_two_replicas_make_one_run(build, saver, thread, path):
    calls = []
    graph = build(sketch("START a", a=lambda state: calls.append("a") or {"log": ["a"]}))
    async with routed(graph) as one, routed(graph) as other:
        sent = [
            client.post(path.replace("%", thread), json=NEW, headers=key())
            for client in (one, other) * 4
        ]
        answers = await asyncio.gather(*sent)
        assert [answer.is_success for answer in answers] == [True] * 8
        assert sum("idempotent-replayed" in answer.headers for answer in answers) == 7
        [(made, _)] = {(a.json()["thread_id"], a.json().get("run_id")) for a in answers}
        assert (await reaches(one, f"/threads/{made}", "done"))["values"] == {"log": ["a"]}
        if "queue" not in path:
            assert [answer.json() for answer in answers] == [answers[0].json()] * 8
    assert calls == ["a"]
    assert [info.thread_id for info in await saver.alist_threads(graph=graph.name)] == [made]


async def test_a_repeat_gets_its_own_runs_result_though_the_thread_has_moved_on(build, thread):
    path, graph = f"/threads/{thread}/runs", build(sketch("START a"))
    async with routed(graph) as one, routed(graph) as other:
        first = await one.post(path, json=NEW, headers=key())
        await one.post(path, json=NEW)
        assert (await other.post(path, json=NEW, headers=key())).json() == first.json()
        events = await read_all(other, path, NEW, headers=key())
        assert (names(events), events[-1].data) == (["gap", "end"], first.json())
        detached = await other.post(path, json={**NEW, "background": True}, headers=key())
        assert (detached.status_code, detached.json()["status"]) == (202, "done")
        await graph.checkpointer.aprune(thread)
        assert (await other.post(path, json=NEW, headers=key())).json()["values"] is None


async def test_a_repeated_answer_does_not_reach_the_next_question(build, thread):
    path, answer = f"/threads/{thread}/runs", {"resume": "yes"}
    async with routed(build(sketch("START a b", a=asks("one?"), b=asks("two?")))) as client:
        await client.post(path, json=NEW)
        first = await client.post(path, json=answer, headers=key())
        again = await client.post(path, json=answer, headers=key())
        assert again.json() == first.json()
        assert [asked["value"] for asked in again.json()["interrupts"]] == ["two?"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_a_repeat_joins_the_run_that_is_under_way(build, thread, durability):
    gate = Gate()
    graph = build(sketch("START a b", b=gate.node))
    async with routed(graph, durability=durability) as one, routed(graph) as other:
        first = asyncio.create_task(one.post("/runs", json=NEW, headers=key()))
        await gate.reached.wait()
        first.cancel()  # the connection drops, which is why clients repeat
        waiting = asyncio.create_task(other.post("/runs", json=NEW, headers=key()))
        streamed = asyncio.create_task(read_all(one, "/runs", NEW, headers=key()))
        detached = await other.post("/runs", json={**NEW, "background": True}, headers=key())
        assert detached.json()["status"] == "running"
        gate.opened.set()
        assert (await waiting).json()["values"] == {"log": ["a", "gate"]}
        assert names(await streamed) == ["updates", "updates", "end"]


async def test_a_request_that_was_refused_has_not_used_its_key_up(build, thread):
    path, gate = f"/threads/{thread}/runs", Gate()
    async with routed(build(sketch("START a", a=gate.node))) as client:
        assert (
            await client.post(path, json={"input": {"no": 1}}, headers=key())
        ).status_code == 422
        await client.post(path, json={**NEW, "background": True})
        assert problem(await client.post(path, json=NEW, headers=key())) == (409, "thread_busy")
        gate.opened.set()
        await reaches(client, f"/threads/{thread}", "done")
        done = await client.post(path, json=NEW, headers=key())
        assert done.json()["values"] == {"log": ["gate", "gate"]}


async def test_a_repeat_of_a_failed_run_does_not_try_again(build, thread):
    async with routed(build(sketch("START a", a=fails()))) as client:
        for _ in range(2):
            failed = await client.post(f"/threads/{thread}/runs", json=NEW, headers=key())
            assert problem(failed) == (500, "run_failed")


async def test_an_answer_that_its_node_turned_down_is_refused_again(build, thread, monkeypatch):
    monkeypatch.setattr("bsp_async.web._answers.schema_behind", lambda question: None)
    path = f"/threads/{thread}/runs"
    async with routed(build(sketch("START a", a=asks("how many?", response_schema=int)))) as client:
        await client.post(path, json=NEW)
        for _ in range(2):
            refused = await client.post(path, json={"resume": "many"}, headers=key())
            assert problem(refused) == (422, "invalid_request")
        assert (await client.post(path, json={"resume": 3})).json()["status"] == "done"


async def test_a_key_is_its_owners_and_serves_one_request(build, thread):
    graph, body = build(sketch("START a")), {"input": {"log": ["in"]}}
    async with routed(graph, owner=user, signals=True) as client:
        ours = (await client.post("/runs", json=body, headers=key())).json()["thread_id"]
        theirs = await client.post("/runs", json=body, headers=key(**BOB))
        assert theirs.json()["thread_id"] != ours
        assert "idempotent-replayed" not in theirs.headers
        for path, other in [
            ("/runs", NEW),
            ("/runs/queue", body),
            (f"/threads/{thread}/runs", body),
            (f"/threads/{ours}/signals", body),
        ]:
            assert problem(await client.post(path, json=other, headers=key())) == (
                422,
                "key_reused",
            )
        assert await Runner().find(graph, key="k") is None
        for bad in ("", "k" * 257):
            assert (await client.post("/runs", json=NEW, headers=key(bad))).status_code == 422


async def test_a_key_is_forgotten_with_its_thread(build):
    async with routed(build(sketch("START a"))) as client:
        first = (await client.post("/runs", json=NEW, headers=key())).json()["thread_id"]
        await client.delete(f"/threads/{first}")
        assert (await client.post("/runs", json=NEW, headers=key())).json()["thread_id"] != first


async def test_a_run_with_a_key_has_its_requests_context_and_keeps_no_queued_run_waiting():
    def node(state):
        return {"log": [get_runtime().context["by"], interrupt("ok?") if not state["log"] else ""]}

    graph = sketch("START a", a=node).compile(InMemorySaver())
    contexts = {"context": lambda: {"by": "request"}, "recover": lambda thread: {"by": "watcher"}}
    async with routed(graph, **contexts) as client:
        await client.post("/threads/t/runs", json=NEW, headers=key("one"))
        behind = await queued(client, "t", input={})
        await client.post("/threads/t/runs", json={"resume": "yes"}, headers=key("two"))
        log = (await reaches(client, behind, "done"))["values"]["log"]
        assert log == ["request", "yes", "watcher", ""]


async def test_a_repeat_after_a_shutdown_gets_the_recovered_run():
    steps = Steps("a", "b", held=["a"])
    graph, runner = steps.compile(InMemorySaver()), Runner()
    async with routed(graph, runner=runner) as client:
        await client.post("/runs", json={**NEW, "background": True}, headers=key())
        await until(lambda: steps.calls)
        asyncio.get_running_loop().call_soon(steps.release.set)
        await runner.aclose()
    assert steps.calls == ["a"]
    async with routed(graph) as client:
        assert (await client.post("/runs", json=NEW, headers=key())).json()["status"] == "done"
    assert steps.calls == ["a", "b"]


async def test_many_keys_race_between_two_connections_to_a_store(address, thread):
    calls, count = [], 40

    async def note(state):
        calls.extend(state["log"])

    async def send(client, number):
        body = {"input": {"log": [str(number)]}}
        answer = await client.post("/runs", json=body, headers=key(str(number)))
        assert answer.status_code == 200, answer.text
        return answer.json()["thread_id"]

    builder = sketch("START a", a=note)
    async with (
        open_saver(address) as ours,
        open_saver(address) as theirs,
        routed(builder.compile(ours, name=thread)) as one,
        routed(builder.compile(theirs, name=thread)) as other,
    ):
        sent = [send(client, number) for number in range(count) for client in (one, other)]
        made = await asyncio.gather(*sent)
        assert made[::2] == made[1::2]
        assert len(await ours.alist_threads(graph=thread)) == count
    assert sorted(map(int, calls)) == list(range(count))
