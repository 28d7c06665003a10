"""What may leave the server, and to whom."""

import operator
from typing import Annotated, TypedDict

import pytest
from fastapi import Depends, Header, HTTPException
from fastapi.testclient import TestClient
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, BaseMessage
from pydantic import BaseModel, Field, field_serializer

from benchmarks.web.serving import app_for, routed
from bsp_async import START, MessagesState, Overwrite, Send, StateGraph, add_messages, interrupt
from bsp_async.checkpoint import InMemorySaver
from tests.runner.graphs import Log, Steps, one_node
from tests.web.serving import has_status, names, problem, read_all

MODES = ["updates", "values", "custom", "tasks", "checkpoints", "debug"]
NEW = {"input": {}}


class State(Log):
    salary: str
    notes: Annotated[list[str], operator.add]


class Inner(State):
    scratch: str


def secretive():
    """It has "SECRET" in every place but the output, and "shown" there."""
    inner = StateGraph(Inner)
    inner.add_node("think", lambda s: {"scratch": "SECRET", "notes": ["SECRET"], "log": ["shown"]})
    builder = StateGraph(State, output_schema=Log)
    builder.add_node("pay", lambda s: {"salary": "SECRET", "notes": Overwrite(["SECRET"])})
    builder.add_node("inner", inner.add_edge(START, "think").compile())
    builder.add_node("sent", lambda s: {"notes": ["SECRET"]}, metadata={"key": "SECRET"})
    builder.add_node("ask", lambda s: {"salary": interrupt("ok?")})
    builder.add_edge(START, "pay").add_edge("pay", "inner")
    builder.add_conditional_edges("inner", lambda s: [Send("sent", {"log": "SECRET"}), "ask"])
    config = {"metadata": {"key": "SECRET"}, "configurable": {"token": "SECRET"}}
    return builder.compile(InMemorySaver()).with_config(config)


async def everything_sent(client):
    streamed = {"stream_mode": MODES}
    seen = await read_all(client, "/threads/t/runs", {"input": {"salary": "SECRET"}, **streamed})
    seen += [(await client.get(f"/threads/t{end}")).text for end in ("", "/history")]
    seen += await read_all(client, "/threads/t/events", after="checkpoint:0")
    seen += await read_all(client, "/threads/t/runs", {"resume": "SECRET", **streamed})
    seen += await read_all(client, "/threads/t/events")
    seen += [(await client.post("/runs", json=NEW)).text]
    return seen


@pytest.mark.parametrize("subgraphs", [False, True])
async def test_only_output_fields_leave_on_any_route_or_mode(subgraphs):
    async with routed(secretive(), subgraphs=subgraphs) as client:
        seen = await everything_sent(client)
    assert "shown" in str(seen)
    assert ("'think'" in str(seen)) == subgraphs
    assert {*MODES, "checkpoint", "end"} - {getattr(item, "name", "") for item in seen} == {
        "custom"
    }
    assert [item for item in seen if "SECRET" in str(item) or "'skipped'" in str(item)] == []


@pytest.mark.parametrize(
    ("expose", "fields"), [(["notes"], {"log", "notes"}), ("*", {"log", "notes", "salary"})]
)
async def test_an_app_can_opt_in_to_more(expose, fields):
    async with routed(secretive(), expose=expose) as client:
        events = await read_all(client, "/threads/t/runs", NEW | {"stream_mode": MODES[:2]})
        assert events[1].data["pay"]["notes"] == {"__overwrite__": ["SECRET"]}
        assert set(events[2].data) == set(events[-1].data["values"]) == fields
        assert set((await client.get("/threads/t")).json()["values"]) == fields


class Person(BaseModel):
    name: str


class Account(Person):
    password: str


def test_a_value_is_sent_as_its_output_type_declares():
    class Full(TypedDict):
        user: Account
        card: str
        key: str

    class Shown(BaseModel):
        user: Person
        card: str
        key: str = Field(exclude=True)

        @field_serializer("card")
        def mask(self, card):
            return "*" + card[-2:]

    class Bare(TypedDict):
        user: Person

    written = {"user": Account(name="Ada", password="x"), "card": "4111", "key": "k"}
    for schema, more in ((Shown, {"card": "*11"}), (Bare, {})):
        graph = one_node(lambda state: written, state=Full, output_schema=schema)
        done = TestClient(app_for(graph)).post("/runs", json=NEW)
        assert done.json()["values"] == {"user": {"name": "Ada"}, **more}


async def test_tokens_are_opt_in_and_come_without_metadata():
    async def chat(state):
        reply = AIMessage("good day", response_metadata={"account": "SECRET"})
        said = await GenericFakeChatModel(messages=iter([reply])).ainvoke("hi")
        return {"messages": [said, AIMessage("bye", additional_kwargs={"trace": "SECRET"})]}

    graph = one_node(chat, state=MessagesState).with_config({"metadata": {"key": "SECRET"}})
    async with routed(graph, stream_modes=["messages"]) as client:
        *tokens, end = await read_all(client, "/runs", NEW)
    assert [event.data[0]["content"] for event in tokens] == ["good", " ", "day", "bye"]
    assert tokens[0].data[1] == {"langgraph_node": "only", "langgraph_step": 1}
    assert "SECRET" not in str(tokens)
    assert [message["type"] for message in end.data["values"]["messages"]] == ["ai", "ai"]


def test_messages_declared_by_their_base_class_keep_their_tool_calls():
    class Chat(TypedDict):
        messages: Annotated[list[BaseMessage], add_messages]

    class Masking(BaseModel):
        messages: Annotated[list[BaseMessage], add_messages] = []
        card: str = ""

        @field_serializer("card")
        def mask(self, card):
            return "*"

    asking = AIMessage("", tool_calls=[{"name": "search", "args": {}, "id": "1"}])
    for state in (Chat, Masking):
        graph = one_node(lambda state: {"messages": [asking]}, state=state)
        [sent] = TestClient(app_for(graph)).post("/runs", json=NEW).json()["values"]["messages"]
        assert sent["tool_calls"] == asking.tool_calls


async def test_a_value_with_no_json_form_is_never_sent_as_its_repr(caplog):
    class Loose(TypedDict):
        thing: object

    def node(state, writer):
        writer(ValueError("SECRET"))
        writer("next")
        return {"thing": ValueError("SECRET")}

    async with routed(one_node(node, state=Loose)) as client:
        events = await read_all(client, "/runs", NEW | {"stream_mode": "custom"})
        assert names(events) == ["skipped", "custom", "error"]
        assert problem(await client.post("/runs", json=NEW)) == (500, "internal_error")
    assert "ValueError has no JSON form" in caplog.text


async def caller(x_user: Annotated[str | None, Header()] = None):
    return x_user


async def every_route(client, thread_id, headers):
    path = f"/threads/{thread_id}"
    bodies = (NEW, {}, {"resume": 1}, NEW | {"on_busy": "wait"})
    return [
        *[await client.get(path + end, headers=headers) for end in ("", "/history", "/events")],
        *[await client.post(f"{path}/runs", json=body, headers=headers) for body in bodies],
        await client.post(f"{path}/cancel", headers=headers),
        await client.delete(path, headers=headers),
    ]


async def test_one_caller_can_neither_see_nor_touch_anothers_thread():
    steps = Steps("a", held=["a"])
    async with routed(steps.compile(InMemorySaver()), owner=caller) as client:
        client.headers["X-User"] = "ada"
        await client.post("/threads/t/runs", json=NEW | {"background": True})
        unknown = await client.get("/threads/unknown")
        for status in ("running", "done"):
            refused = await every_route(client, "t", {"X-User": "bob"})
            assert {(r.status_code, r.text) for r in refused} == {(404, unknown.text)}
            assert await has_status(client, "t", status)
            steps.release.set()
            await read_all(client, "/threads/t/events")
        nobody = await every_route(client, "t", {"X-User": ""})
        assert set(map(problem, nobody)) == {(401, "unauthenticated")}
    assert steps.calls == ["a"]


async def test_an_id_that_changes_hands_does_not_replay_the_last_owners_events():
    graph = one_node(lambda state: {"log": state["log"]}, InMemorySaver())
    async with routed(graph, owner=caller) as one, routed(graph, owner=caller) as other:
        ada, bob = {"X-User": "ada"}, {"X-User": "bob"}
        first, _ = await read_all(
            one, "/threads/t/runs", {"input": {"log": ["SECRET"]}}, headers=ada
        )
        await other.delete("/threads/t", headers=ada)
        await other.post("/threads/t/runs", json=NEW, headers=bob)
        for after in (None, first.id.replace(":1", ":0")):
            events = await read_all(one, "/threads/t/events", after=after, headers=bob)
            assert names(events) == ["gap", "checkpoint", "end"]


async def test_ownership_is_checked_again_once_the_thread_is_held():
    class Overtaken(InMemorySaver):
        async def get_thread(self, thread_id):
            info = await super().get_thread(thread_id)
            await self.release(await self.acquire(thread_id, graph="graph", owner="ada"), "done")
            return info

    steps = Steps("a")
    async with routed(steps.compile(Overtaken()), owner=lambda: "bob") as client:
        assert (await client.post("/threads/t/runs", json=NEW)).status_code == 404
    assert steps.calls == []


async def test_an_owner_that_is_no_id_fails_closed(caplog):
    async with routed(Steps("a").compile(InMemorySaver()), owner=lambda: {"id": 1}) as client:
        assert (await client.post("/threads/t/runs", json=NEW)).status_code == 500
    assert "Return the caller's id" in caplog.text


async def test_guards_come_first_on_every_route_and_the_context_reaches_nodes():
    async def guard(user: Annotated[str | None, Depends(caller)]):
        if user is None:
            raise HTTPException(403)

    steps = Steps("a")
    graph = steps.compile(InMemorySaver())
    async with routed(graph, dependencies=[Depends(guard)], context=caller) as client:
        refused = [*await every_route(client, "t", {}), await client.post("/runs", content="{")]
        assert {response.status_code for response in refused} == {403}
        await client.post("/runs", json=NEW, headers={"X-User": "ada"})
    assert steps.contexts == ["ada"]
