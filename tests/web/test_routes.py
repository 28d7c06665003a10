import asyncio

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel, field_validator

from benchmarks.web.serving import app_for, routed, serve
from bsp_async import (
    START,
    ArgumentTypeError,
    InvalidArgumentError,
    Runner,
    StateGraph,
    ThreadBusyError,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from bsp_async.web import graph_router
from tests.runner.graphs import Log, Steps, one_node, until
from tests.web.serving import has_status, names, problem, read_all

NEW = {"input": {}}
BACKGROUND = {"input": {}, "background": True}


def asking(saver=None, **question):
    return one_node(lambda state: {"log": [repr(interrupt("ok?", **question))]}, saver)


async def test_a_graph_with_no_saver_runs_and_says_that_it_keeps_no_threads():
    async with routed(Steps("a", "b").compile()) as client:
        done = await client.post("/runs", json={"input": {"log": ["in"]}})
        assert done.json() == {
            "thread_id": None,
            "status": "done",
            "values": {"log": ["in", "a", "b"]},
            "interrupts": [],
        }
        assert problem(await client.get("/threads/t")) == (404, "no_threads")
        assert problem(await client.post("/runs", json=BACKGROUND)) == (422, "invalid_request")
        assert list((await client.get("/openapi.json")).json()["paths"]) == ["/runs"]


async def test_a_run_with_no_thread_leaves_one_only_if_the_caller_needs_it():
    saver = InMemorySaver()
    graph = one_node(lambda state: {"log": [interrupt("ok?")]} if state["log"] else None, saver)
    async with routed(graph) as client:
        assert (await client.post("/runs", json=NEW)).json()["thread_id"] is None
        paused = (await client.post("/runs", json={"input": {"log": ["ask"]}})).json()
        done = await client.post(f"/threads/{paused['thread_id']}/runs", json={"resume": "yes"})
        assert done.json()["values"] == {"log": ["ask", "yes"]}
        detached = await client.post("/runs", json=BACKGROUND)
        assert (await client.get(detached.headers["location"])).status_code == 200
    kept = {info.thread_id for info in await saver.alist_threads()}
    assert kept == {paused["thread_id"], detached.json()["thread_id"]}


async def test_a_pause_is_answered_once():
    async with routed(asking(InMemorySaver())) as client:
        [question] = (await client.post("/threads/t/runs", json=NEW)).json()["interrupts"]
        state = (await client.get("/threads/t")).json()
        assert (state["status"], state["next"]) == ("interrupted", ["only"])
        assert state["interrupts"] == [question]
        stale = await client.post("/threads/t/runs", json={"resume": {"0" * 32: 1}})
        assert problem(stale) == (409, "nothing_to_resume")
        done = await client.post("/threads/t/runs", json={"resume": None})
        assert done.json()["values"] == {"log": ["None"]}
        for body in ({"resume": {question["id"]: 1}}, {"resume": 1}, {}, None):
            again = await client.post("/threads/t/runs", json=body)
            assert problem(again) == (409, "nothing_to_resume")


async def test_an_answer_that_does_not_fit_is_a_422_and_the_question_stays_open():
    class Answer(BaseModel):
        count: int

        @field_validator("count")
        @classmethod
        def is_even(cls, count):
            assert count % 2 == 0
            return count

    async with routed(asking(InMemorySaver(), response_schema=Answer)) as client:
        await client.post("/threads/t/runs", json=NEW)
        for body in ({"resume": {"count": "x"}, "background": True}, {"resume": {"count": 1}}):
            bad = await client.post("/threads/t/runs", json=body)
            assert (bad.status_code, bad.json()["fields"][0]["field"]) == (422, "resume.count")
        done = await client.post("/threads/t/runs", json={"resume": {"count": 2}})
        assert done.json()["values"] == {"log": ["Answer(count=2)"]}


async def test_several_questions_are_answered_by_id():
    builder = StateGraph(Log)
    for name in "ab":
        builder.add_node(name, lambda state: {"log": [interrupt("?")]}).add_edge(START, name)
    async with routed(builder.compile(InMemorySaver())) as client:
        asked = (await client.post("/threads/t/runs", json=NEW)).json()["interrupts"]
        vague = await client.post("/threads/t/runs", json={"resume": "x"})
        assert problem(vague) == (422, "invalid_request")
        answers = {question["id"]: text for question, text in zip(asked, "xy", strict=True)}
        done = await client.post("/threads/t/runs", json={"resume": answers})
        assert done.json()["values"] == {"log": ["x", "y"]}


async def test_an_unknown_thread_is_a_404_on_every_route_and_is_not_created():
    saver = InMemorySaver()
    async with routed(asking(saver)) as client:
        responses = [await client.get(f"/threads/x{end}") for end in ("", "/history", "/events")]
        responses += [await client.delete("/threads/x"), await client.post("/threads/x/cancel")]
        responses += [await client.post("/threads/x/runs", json=b) for b in ({}, {"resume": 1})]
    assert set(map(problem, responses)) == {(404, "thread_not_found")}
    assert await saver.alist_threads() == []


async def test_a_busy_thread_refuses_or_queues():
    steps, runner = Steps("a", held=["a"]), Runner()
    async with routed(steps.compile(InMemorySaver()), runner=runner) as client:
        first = await client.post("/threads/t/runs", json=BACKGROUND)
        assert (first.status_code, first.headers["location"]) == (202, "/threads/t")
        for body in (NEW, BACKGROUND):
            assert problem(await client.post("/threads/t/runs", json=body)) == (409, "thread_busy")
        assert problem(await client.delete("/threads/t")) == (409, "thread_busy")
        queued = asyncio.create_task(client.post("/threads/t/runs", json=NEW | {"on_busy": "wait"}))
        await until(lambda: len(runner.runs) == 2)
        steps.release.set()
        assert (await queued).json()["values"] == {"log": ["a", "a"]}
        assert (await client.delete("/threads/t")).status_code == 204
        assert (await client.get("/threads/t/events")).status_code == 404


async def test_a_cancelled_run_answers_its_caller_and_can_be_continued():
    steps = Steps("a", "b", held=["b"])
    async with routed(steps.compile(InMemorySaver())) as client:
        waiting = asyncio.create_task(client.post("/threads/t/runs", json=NEW))
        await steps.entered["b"].wait()
        for _ in range(2):
            cancel = await client.post("/threads/t/cancel")
            assert (cancel.status_code, cancel.json()["status"]) == (200, "cancelled")
        answer = (await waiting).json()
        assert (answer["status"], answer["values"]) == ("cancelled", {"log": ["a"]})
        steps.release.set()
        assert (await client.post("/threads/t/runs")).json()["values"] == {"log": ["a", "b"]}
    assert steps.calls == ["a", "b", "b"]


@pytest.mark.parametrize(
    ("path", "choice", "calls"),
    [
        ("/threads/t/runs", None, ["a", "b"]),
        ("/threads/t/runs", "cancel", ["a"]),
        ("/runs", None, ["a"]),
        ("/runs", "continue", ["a", "b"]),
    ],
)
@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
async def test_what_a_disconnect_does(path, choice, calls, accept):
    steps, runner = Steps("a", "b", held=["a"]), Runner()
    async with routed(steps.compile(InMemorySaver()), runner=runner) as client:
        body = NEW | {"on_disconnect": choice}
        request = asyncio.create_task(client.post(path, json=body, headers={"Accept": accept}))
        await steps.entered["a"].wait()
        [run] = runner.runs
        request.cancel()
        await until(lambda: not client.server.server_state.connections)
        if "b" in calls:
            await client.get("/threads/t")
            steps.release.set()
        assert await run.wait() == ("done" if "b" in calls else "cancelled")
    assert steps.calls == steps.cleaned == calls


@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
async def test_a_disconnect_is_seen_through_an_apps_middleware(accept, caplog):
    steps = Steps("a", held=["a"])
    app = app_for(steps.compile())
    app.middleware("http")(lambda request, call_next: call_next(request))
    async with serve(app) as client:
        request = asyncio.create_task(client.post("/runs", json=NEW, headers={"Accept": accept}))
        await steps.entered["a"].wait()
        request.cancel()
        await until(lambda: steps.cleaned and not client.server.server_state.tasks)
        steps.release.set()
        assert names(await read_all(client, "/runs", NEW)) == ["updates", "end"]
    assert caplog.records == []


async def test_a_full_server_sheds_runs_and_still_answers_the_rest():
    steps = Steps("a", held=["a"])
    async with routed(steps.compile(InMemorySaver()), runner=Runner(1, 0)) as client:
        await client.post("/threads/t/runs", json=BACKGROUND)
        for path in ("/runs", "/threads/u/runs"):
            shed = await client.post(path, json=NEW)
            assert (*problem(shed), shed.headers["retry-after"]) == (503, "overloaded", "1")
        assert await has_status(client, "t", "running")
        await client.post("/threads/t/cancel")
        steps.release.set()
        assert (await client.post("/runs", json=NEW)).status_code == 200


@pytest.mark.parametrize("kind", [ValueError, ThreadBusyError])
async def test_a_nodes_error_is_logged_and_only_there(kind, caplog):
    def fail(state):
        raise kind("SECRET")

    async with routed(one_node(fail, InMemorySaver())) as client:
        failed = await client.post("/threads/t/runs", json=NEW)
        assert problem(failed) == (500, "run_failed")
        events = await read_all(client, "/threads/t/runs", {"stream_mode": ["tasks", "debug"]})
        assert (events[-1].name, events[-1].data) == ("error", failed.json())
        assert await has_status(client, "t", "failed")
        seen = [(await client.get(f"/threads/t{end}")).text for end in ("", "/history")]
    assert "SECRET" not in f"{failed.text}{events}{seen}"
    assert [record.exc_info[0] for record in caplog.records] == [kind, kind]


async def test_history_comes_in_pages():
    async with routed(Steps(*"abcd").compile(InMemorySaver())) as client:
        await client.post("/threads/t/runs", json=NEW)
        pages, query = [], {"limit": 3}
        while query.get("before", "") is not None:
            page = (await client.get("/threads/t/history", params=query)).json()
            pages.append([checkpoint["step"] for checkpoint in page["checkpoints"]])
            query["before"] = page["next_before"]
        assert pages == [[4, 3, 2], [1, 0, -1]]
        for bad in ("limit=0", "limit=101", "limit=x", "before=%00"):
            assert (await client.get(f"/threads/t/history?{bad}")).status_code == 422


async def test_two_graphs_share_an_app_and_a_saver_but_no_thread():
    saver, app = InMemorySaver(), FastAPI()
    for name in ("left", "right"):
        app.include_router(graph_router(Steps(name).compile(saver, name=name)), prefix=f"/{name}")
    async with serve(app) as client:
        started = await client.post("/left/threads/t/runs", json=BACKGROUND)
        assert started.headers["location"] == "/left/threads/t"
        assert names(await read_all(client, "/left/threads/t/events")) == ["updates", "end"]
        assert (await client.get("/right/threads/t")).status_code == 404
        assert (await client.post("/right/threads/t/runs", json=NEW)).status_code == 404
        schemas = (await client.get("/openapi.json")).json()["components"]["schemas"]
        assert {"LeftInput", "RightInput"} <= set(schemas)


def test_it_works_with_no_lifespan_and_through_several():
    app = app_for(one_node(lambda state: {"log": ["a"]}, InMemorySaver()))
    for _ in range(2):
        assert TestClient(app).post("/threads/t/runs", json=NEW).status_code == 200
        with TestClient(app) as client:
            assert client.post("/threads/t/runs", json=NEW).status_code == 200


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"expose": ["lag"]}, InvalidArgumentError, "Did you mean 'log'"),
        ({"expose": "log"}, ArgumentTypeError, "list of field names"),
        ({"stream_modes": ["token"]}, InvalidArgumentError, "stream_modes"),
        ({"context": {"user": 1}}, ArgumentTypeError, "FastAPI dependency"),
        ({"context": dict, "recover": True}, InvalidArgumentError, "no request"),
        ({"durability": "never"}, InvalidArgumentError, "durability"),
        ({"max_body_bytes": 0}, InvalidArgumentError, "max_body_bytes"),
    ],
)
def test_a_bad_option_is_explained(options, error, text):
    with pytest.raises(error, match=text):
        graph_router(asking(InMemorySaver()), **options)
