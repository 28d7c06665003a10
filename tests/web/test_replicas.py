import asyncio
from contextlib import suppress

import httpx

from benchmarks.web.serving import routed
from bsp_async.checkpoint import PostgresSaver, SqliteSaver
from tests.runner.graphs import until
from tests.web.replica import build
from tests.web.serving import names, problem, read_all, rest, serve_apart, streaming

FINISHED = {"log": ["draft", "yes", "send", "file"]}
RESUME = {"resume": "yes", "background": True}


def calls(folder, thread_id):
    return (folder / thread_id).read_text().split()


def key(text):
    return {"Idempotency-Key": text}


async def held_in_send(client, folder, thread_id):
    await client.post(f"/threads/{thread_id}/runs", json={"input": {}})
    await client.post(f"/threads/{thread_id}/runs", json=RESUME, headers=key(thread_id))
    await until(lambda: "send@far" in calls(folder, thread_id))


async def test_two_replicas_share_their_threads(postgres_dsn, tmp_path):
    """One test, since a process takes seconds to start."""
    async with (
        serve_apart("tests.web.replica", postgres_dsn, tmp_path) as far,
        PostgresSaver(postgres_dsn) as saver,
        routed(build(saver, tmp_path, "near"), recover_every=0.05) as near,
    ):
        await pause_on_one_and_resume_on_the_other(far, near, tmp_path)
        await cancel_from_the_other(far, near, tmp_path)
        await kill_one_and_the_other_finishes(far, near, tmp_path)
        assert (await near.get("/threads/cancelled")).json()["status"] == "cancelled"


async def pause_on_one_and_resume_on_the_other(far, near, folder):
    (folder / "paused.go").touch()
    [question] = (await far.post("/threads/paused/runs", json={"input": {}})).json()["interrupts"]
    done = await near.post("/threads/paused/runs", json={"resume": {question["id"]: "yes"}})
    assert done.json()["values"] == (await far.get("/threads/paused")).json()["values"] == FINISHED
    assert calls(folder, "paused") == ["draft@far", "ask@near", "send@near", "file@near"]


async def cancel_from_the_other(far, near, folder):
    await held_in_send(far, folder, "cancelled")
    assert problem(await near.post("/threads/cancelled/runs")) == (409, "thread_busy")
    async with streaming(far, "/threads/cancelled/events") as events:
        assert (await near.post("/threads/cancelled/cancel")).is_success
        assert (await rest(events))[-1].data["status"] == "cancelled"


async def kill_one_and_the_other_finishes(far, near, folder):
    await held_in_send(far, folder, "killed")
    async with streaming(far, "/threads/killed/events") as events:
        last = await anext(events)
        far.process.kill()
        with suppress(httpx.TransportError):
            await rest(events)
    await asyncio.to_thread(far.process.wait)
    async with streaming(near, "/threads/killed/events", after=last.id) as events:
        seen = [await anext(events), await anext(events)]
        (folder / "killed.go").touch()
        seen += await rest(events)
    assert names(seen) == ["gap", "checkpoint", "checkpoint", "checkpoint", "end"]
    assert (seen[-1].data["status"], seen[-1].data["values"]) == ("done", FINISHED)
    again = await near.post("/threads/killed/runs", json={"resume": "yes"}, headers=key("killed"))
    assert again.json() == seen[-1].data
    assert calls(folder, "killed") == ["draft@far", "ask@far", "send@far", "send@near", "file@near"]


async def test_sigterm_stops_a_run_at_its_barrier_though_a_client_is_attached(tmp_path):
    store = tmp_path / "threads.db"
    async with serve_apart("tests.web.replica", store, tmp_path) as far:
        await held_in_send(far, tmp_path, "t")
        async with streaming(far, "/threads/t/events") as events:
            # A waiting run is turned away as the shutdown begins, which tells us that it has.
            waiting = {"input": {}, "on_busy": "wait"}
            turned_away = asyncio.create_task(far.post("/threads/t/runs", json=waiting))
            await far.get("/threads/t")
            await far.get("/threads/t")
            far.process.terminate()
            assert problem(await turned_away) == (503, "shutting_down")
            (tmp_path / "t.go").touch()
            end = (await rest(events))[-1]
        assert (end.name, end.data["status"]) == ("end", "stopped")
        await asyncio.to_thread(far.process.wait)
    async with SqliteSaver(store) as saver, routed(build(saver, tmp_path, "near")) as near:
        events = await read_all(near, "/threads/t/events", after=end.id)
    assert events[-1].data["values"] == FINISHED
    assert calls(tmp_path, "t") == ["draft@far", "ask@far", "send@far", "file@near"]
