import pytest
from fastapi import APIRouter, FastAPI

from benchmarks.web.serving import routed, serve
from bsp_async import interrupt
from bsp_async.checkpoint import InMemorySaver
from bsp_async.web import graph_router
from tests.durable.kit import sketch
from tests.long_runs.kit import NEVER
from tests.runner.graphs import one_node
from tests.web.serving import BOB, faults, problem, queued, user

ASK = {"input": {"log": ["ask"]}}


def asks_if_told(state):
    return {"log": [interrupt("ok?", timeout=NEVER)]} if state["log"] else None


async def test_an_inbox_pages_through_the_callers_open_questions(build, saver, thread):
    builder = sketch("START a", a=asks_if_told)
    other_graph = builder.compile(saver, name=f"other-{thread}")
    async with (
        routed(build(builder), owner=user) as client,
        routed(other_graph, owner=user) as other,
    ):
        asked = {}
        for name in (f"{thread}-{letter}" for letter in "ab cé"):
            asked[name] = (await client.post(f"/threads/{name}/runs", json=ASK)).json()[
                "interrupts"
            ]
        await client.post(f"/threads/{thread}-done/runs", json={"input": {}})
        await queued(client, f"{thread}-later", input={}, delay=NEVER)
        await client.post(f"/threads/{thread}-bobs/runs", json=ASK, headers=BOB)
        await other.post(f"/threads/{thread}-others/runs", json=ASK)

        pages, query = [], {"status": "interrupted", "limit": 2, "after": ""}
        while query["after"] is not None:
            page = (await client.get("/threads", params=query)).json()
            pages.append(page["threads"])
            query["after"] = page["next_after"]
        assert list(map(len, pages)) == [2, 2, 1]
        assert {row["thread_id"]: row["interrupts"] for page in pages for row in page} == asked
        assert pages[0][0].keys() == {
            "thread_id",
            "status",
            "created_at",
            "updated_at",
            "interrupts",
        }
        assert pages[0][0]["interrupts"][0]["expires_at"]

        everything = (await client.get("/threads")).json()["threads"]
        assert sorted(row["status"] for row in everything) == [
            "done",
            *["interrupted"] * 5,
            "queued",
        ]
        [his] = (await client.get("/threads", headers=BOB)).json()["threads"]
        assert his["thread_id"] == f"{thread}-bobs"


async def test_a_bad_query_or_an_unknown_caller_lists_nothing():
    async with routed(one_node(asks_if_told, InMemorySaver()), owner=user) as client:
        for name, value in [("status", "paused"), ("limit", "101"), ("limit", "0")]:
            assert faults(await client.get("/threads", params={name: value})) == [name]
        nobody = await client.get("/threads", headers={"X-User": ""})
        assert problem(nobody) == (401, "unauthenticated")


@pytest.mark.parametrize(
    ("options", "is_listed"),
    [({}, False), ({"list_threads": True}, True), ({"owner": user, "list_threads": False}, False)],
)
async def test_threads_with_no_owner_are_listed_only_if_the_app_asks(options, is_listed):
    async with routed(one_node(asks_if_told, InMemorySaver()), **options) as client:
        assert (await client.get("/threads")).status_code == (200 if is_listed else 404)
        assert ("/threads" in (await client.get("/openapi.json")).json()["paths"]) == is_listed


async def test_an_apps_own_list_of_threads_is_not_hidden():
    app, own = FastAPI(), APIRouter()
    own.get("/threads")(lambda: "the app's")
    graph = one_node(asks_if_told, InMemorySaver())
    for prefix in ("/with", "/without"):
        app.include_router(graph_router(graph, owner=user), prefix=prefix)
    app.include_router(own, prefix="/with")
    async with serve(app) as client:
        assert (await client.get("/with/threads")).json() == "the app's"
        assert (await client.get("/without/threads")).json() == {"threads": [], "next_after": None}
