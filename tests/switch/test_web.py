"""`graph_router` and `EventStreamResponse`, on graphs that LangGraph's builder made."""

import asyncio
import operator
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, ClassVar, NotRequired, TypedDict

import pytest
from fastapi import FastAPI, Header
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    HumanInTheLoopMiddleware,
)
from langchain.agents.middleware.types import OmitFromOutput, PrivateStateAttr
from langchain_core.messages import AnyMessage
from langchain_core.tools import tool
from langgraph.channels import Topic, UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph, add_messages
from langgraph.managed import RemainingSteps
from langgraph.types import interrupt
from pydantic import BaseModel, Field, SecretStr, field_serializer, model_validator

from benchmarks.web.serving import routed, serve
from bsp_async import GraphError
from bsp_async.web import EventStreamResponse, graph_router
from tests.switch.kit import Log, recent, scripted
from tests.web.serving import faults, problem, queued, reaches, read_all

DeltaChannel = recent("channels.DeltaChannel")

pytestmark = pytest.mark.usefixtures("switch")

MODES = ["updates", "values", "custom", "tasks", "checkpoints", "debug"]


def single(node, state=Log, **schemas):
    builder = StateGraph(state, **schemas).add_node("work", node)
    return builder.add_edge(START, "work").compile(InMemorySaver())


async def post(client, body, thread="t", **options):
    return await client.post(f"/threads/{thread}/runs", json=body, **options)


async def all_that_leaves(graph, given, **options):
    """The text of every route and stream mode, and the last values."""
    async with routed(graph, subgraphs=True, **options) as client:
        events = await read_all(client, "/threads/t/runs", {"input": given, "stream_mode": MODES})
        assert {event.name for event in events} == {*MODES, "end"} - {"custom"}
        paths = "/threads/t", "/threads/t/history", "/threads/t/events", "/openapi.json", "/docs"
        answers = [await client.get(path) for path in paths]
        assert {answer.status_code for answer in answers} == {200}
        return repr([events, [answer.text for answer in answers]]), events[-1].data["values"]


async def test_a_plain_graph_pauses_and_is_answered_read_and_deleted_by_its_owner_alone():
    graph = single(lambda state: {"log": [interrupt("name?")]})
    ada, eve = ({"headers": {"user": name}} for name in ("ada", "eve"))

    def owner(user: Annotated[str, Header()]):
        return user

    async with routed(graph, owner=owner) as client:
        assert faults(await post(client, {"input": {"x": "one", "y": 1}}, **ada)) == [
            "input.x",
            "input.y",
        ]
        await post(client, {"input": {"x": 1}}, **ada)
        state = (await client.get("/threads/t", **ada)).json()
        assert (state["status"], state["next"]) == ("interrupted", ["work"])
        assert problem(await post(client, {"resume": "Eve"}, **eve)) == (404, "thread_not_found")
        done = await post(client, {"resume": {state["interrupts"][0]["id"]: "Ada"}}, **ada)
        assert done.json()["values"] == {"log": ["Ada"], "x": 1}
        history = (await client.get("/threads/t/history", **ada)).json()["checkpoints"]
        assert [checkpoint["step"] for checkpoint in history] == [1, 0, -1]
        assert (await client.delete("/threads/t", **ada)).status_code == 204
    assert graph.get_state({"configurable": {"thread_id": "t"}}).values == {}


async def test_a_run_is_cancelled_and_holds_its_thread_until_then():
    entered = asyncio.Event()

    async def hang(state):
        entered.set()
        await asyncio.Event().wait()

    async with routed(single(hang)) as client:
        assert (await post(client, {"input": {}, "background": True})).status_code == 202
        await entered.wait()
        assert problem(await post(client, {"input": {}})) == (409, "thread_busy")
        assert (await client.post("/threads/t/cancel")).json()["status"] == "cancelled"


class Card(BaseModel):
    last: str
    number: str = Field(exclude=True)


class Account(BaseModel):
    kind: ClassVar[str] = "account"
    name: str = Field(min_length=2)
    since: date | None = None
    key: SecretStr = SecretStr("SECRET default")
    notes: str = Field("", exclude=True)
    phone: str = ""
    card: Card | None = None
    live: Annotated[Any, UntrackedValue] = None
    log: Annotated[list[str], operator.add] = []
    remaining: RemainingSteps = 0

    @field_serializer("phone")
    def hide(self, phone):
        return "..." + phone[-2:]

    @model_validator(mode="after")
    def is_not_the_phone(self):
        assert self.name != "phone", self.phone
        return self


def fill(state):
    written = dict.fromkeys(("key", "notes", "live"), "SECRET") | {"phone": "SECRET 42"}
    card = {"last": "11", "number": "SECRET"}
    return {**written, "card": card, "log": [f"{state.name} {state.since and state.since.year}"]}


class Shown(TypedDict):
    phone: str
    notes: str


async def test_a_models_masks_and_excluded_and_untracked_fields_hold():
    text, values = await all_that_leaves(single(fill, Account), {"name": "Ada"}, expose="*")
    assert "SECRET" not in text
    assert values == {
        "name": "Ada",
        "key": "**********",
        "phone": "...42",
        "card": {"last": "11"},
        "log": ["Ada None"],
    }
    text, values = await all_that_leaves(single(fill, Account, output_schema=Shown), {"name": "Al"})
    assert "SECRET" not in text and values == {"phone": "...42"}


async def test_a_model_judges_the_input_before_anything_is_saved():
    async with routed(single(fill, Account)) as client:
        assert faults(await post(client, {"input": {"since": "May"}})) == [
            "input.name",
            "input.since",
        ]
        assert problem(await client.get("/threads/t")) == (404, "thread_not_found")
        await post(client, {"input": {"name": "Ada"}})
        assert faults(await post(client, {"input": {"name": "A"}})) == ["input.name"]
        quoting = await post(client, {"input": {"name": "phone"}})
        assert faults(quoting) == ["input"] and "SECRET" not in quoting.text
        later = await post(client, {"input": {"since": "2020-01-02"}})  # the name is saved
        assert later.json()["values"]["log"] == ["Ada None", "Ada 2020"]


@dataclass
class Order:
    item: str
    count: int = 1


class Wide(TypedDict, total=False):
    item: str
    count: int
    total: int
    cost: str
    seen: Annotated[list[str], Topic(str)]


class Total(TypedDict):
    total: int


class Scratch(TypedDict):
    scratch: str


async def test_the_input_and_output_schemas_decide_and_a_nodes_own_fields_stay_private():
    def price(state: Scratch):
        return {"total": 5, "cost": "SECRET", "scratch": "PRIVATE", "seen": "SECRET"}

    graph = single(price, Wide, input_schema=Order, output_schema=Total)
    async with routed(graph) as client:
        assert faults(await post(client, {"input": {"total": 0}})) == ["input.item", "input.total"]
    text, values = await all_that_leaves(graph, {"item": "tea"})
    assert values == {"total": 5} and "SECRET" not in text and "PRIVATE" not in text
    text, values = await all_that_leaves(graph, {"item": "tea"}, expose="*")
    assert values["cost"] == "SECRET" and "PRIVATE" not in text


@tool
def pay(amount: int) -> str:
    """Pay."""
    return f"paid {amount}"


class Guarded(AgentState):
    budget: NotRequired[Annotated[str, PrivateStateAttr]]
    hint: NotRequired[Annotated[str, OmitFromOutput]]


class Budget(AgentMiddleware):
    state_schema = Guarded

    def before_model(self, state, runtime):
        return {"budget": "PRIVATE", "hint": "SECRET"}


def paying_agent(*middleware, **options):
    model = scripted([("pay", {"amount": 9})], "It is paid")
    return create_agent(model, [pay], middleware=middleware, **options)


async def test_an_agent_streams_tokens_and_takes_an_approvals_decisions():
    agent = paying_agent(HumanInTheLoopMiddleware({"pay": True}), checkpointer=InMemorySaver())
    async with routed(agent, stream_modes=["updates", "messages"]) as client:
        assert faults(await post(client, {"input": {"messages": [{"role": "x"}]}})) == [
            "input.messages"
        ]
        assert problem(await client.get("/threads/t")) == (404, "thread_not_found")
        paused = await post(client, {"input": {"messages": [{"role": "user", "content": "Pay"}]}})
        [question] = paused.json()["interrupts"]
        assert question["value"]["action_requests"][0]["args"] == {"amount": 9}
        assert problem(await post(client, {"resume": {"decisions": []}})) == (500, "run_failed")
        edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 3}}}
        body = {"resume": {"decisions": [edit]}}
        done = (await post(client, body)).json()["values"]["messages"]
        assert [message["type"] for message in done] == ["human", "ai", "tool", "ai"]
        assert "paid 3" in done[2]["content"] and done[1]["tool_calls"][0]["name"] == "pay"

    async with routed(create_agent(scripted("Good day")), stream_modes=["messages"]) as client:
        *tokens, _ = await read_all(client, "/runs", {"input": {"messages": "Hi"}})
    assert [event.data[0]["content"] for event in tokens] == ["Good", " ", "day"]


async def test_a_middlewares_private_state_is_neither_taken_nor_sent():
    def agent():
        return paying_agent(Budget(), checkpointer=InMemorySaver())

    text, values = await all_that_leaves(agent(), {"messages": "Pay"})
    assert list(values) == ["messages"] and "PRIVATE" not in text and "SECRET" not in text
    text, values = await all_that_leaves(agent(), {"messages": "Pay"}, expose="*")
    assert values["hint"] == "SECRET" and "PRIVATE" not in text
    async with routed(agent()) as client:
        given = {"messages": "Pay", "budget": "all", "jump_to": "end"}
        assert faults(await post(client, {"input": given})) == ["input.budget", "input.jump_to"]
    with pytest.raises(GraphError, match="expose names 'budget'"):
        graph_router(agent(), expose=["budget"])


async def test_an_agents_own_stream_is_sent_without_its_private_state():
    app = FastAPI()

    @app.get("/")
    async def stream():
        chunks = paying_agent(Budget()).astream({"messages": "Pay"}, stream_mode=MODES)
        return EventStreamResponse(chunks)

    async with serve(app) as client:
        text = repr(events := await read_all(client, "/"))
    assert events[-1].data["values"]["messages"][-1]["content"] == "It is paid"
    assert "PRIVATE" not in text and "SECRET" not in text


async def test_messages_in_a_delta_channel_are_taken_as_any_others():
    def merge(current, writes):
        for write in writes:
            current = add_messages(current, write)
        return current

    class Chat(TypedDict):
        messages: Annotated[list[AnyMessage], DeltaChannel(merge)]

    given = {"messages": [{"role": "user", "content": "Hi"}]}
    _, values = await all_that_leaves(single(lambda _: {"messages": [("ai", "Yes")]}, Chat), given)
    assert [(m["type"], m["content"]) for m in values["messages"]] == [
        ("human", "Hi"),
        ("ai", "Yes"),
    ]


async def test_a_state_that_is_one_value_is_served():
    graph = single(lambda state: [len(state)], Annotated[list[int], operator.add])
    async with routed(graph) as client:
        assert faults(await post(client, {"input": ["x"]})) == ["input.0"]
        assert (await post(client, {"input": [7]})).json()["values"] == [7, 1]


async def test_an_entrypoints_annotations_check_its_input_and_mask_its_result():
    @entrypoint(checkpointer=InMemorySaver())
    async def issue(order: "Order") -> "entrypoint.final[Card, str]":
        return entrypoint.final(value={"last": order.item, "number": "SECRET"}, save="SECRET")

    async with routed(issue) as client:
        assert faults(await post(client, {"input": {}})) == ["input.item"]
    text, values = await all_that_leaves(issue, {"item": "tea"})
    assert values == {"last": "tea"} and "SECRET" not in text


class Seats(BaseModel):
    row: str
    seats: int = Field(1, gt=0)


class Seated(TypedDict):
    row: str
    seats: int


@pytest.mark.parametrize("schemas", [{"state": Seats}, {"state": Seated, "input_schema": Seats}])
async def test_a_queued_input_and_a_signal_are_held_to_their_model(schemas):
    graph = single(lambda state: {"row": interrupt("row?")}, **schemas)
    async with routed(graph, signals=True) as client:
        bad = {"input": {"row": "A", "seats": 0}}
        assert faults(await client.post("/threads/t/runs/queue", json=bad)) == ["input.seats"]
        run = await queued(client, "t", input={"row": "A"})
        await reaches(client, run, "interrupted")
        assert faults(await client.post("/threads/t/signals", json=bad)) == ["input.seats"]
        await client.post("/threads/t/signals", json={"input": {"seats": 2}})
        for _ in range(2):
            done = await post(client, {"resume": "B"}, headers={"Idempotency-Key": "k"})
            assert done.json()["values"] == {"row": "B", "seats": 2}
