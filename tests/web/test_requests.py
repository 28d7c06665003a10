import json
import operator
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Generic, NotRequired, TypedDict, TypeVar

import pytest
from fastapi.testclient import TestClient
from pydantic import BaseModel, Field, field_validator

from benchmarks.web.serving import app_for, routed
from bsp_async import START, MessagesState, RemainingSteps, StateGraph, add_messages
from bsp_async.checkpoint import InMemorySaver
from tests.runner.graphs import one_node
from tests.web.serving import problem


class Job(TypedDict):
    title: str
    reports: NotRequired[list["Job"]]


@dataclass
class Offer:
    job: Job
    pay: int = 0


Item = TypeVar("Item")


class Page(TypedDict, Generic[Item]):
    items: list[Item]


class Opaque:
    pass


def append(items: list[str], item: str) -> list[str]:
    return [*items, item]


class Plain(TypedDict):
    age: Annotated[int, Field(ge=0)]
    start: date
    photo: bytes
    job: Job | None
    offer: Offer
    notes: Annotated[list[str], append]
    extra: dict
    page: Page[Job]
    handle: Opaque
    left: RemainingSteps


async def nothing(state):
    return None


def post(state, body, path="/runs"):
    return TestClient(app_for(one_node(nothing, state=state))).post(path, json=body)


@pytest.fixture(scope="module")
def client():
    with TestClient(app_for(one_node(nothing, InMemorySaver(), Plain), max_body_bytes=2000)) as c:
        yield c


def test_a_plain_typed_dict_takes_any_of_its_keys_and_gets_real_values():
    seen = []
    given = {
        "start": "2030-01-02",
        "photo": "_wA=",
        "offer": {"job": {"title": "chef"}, "pay": 3},
        "notes": "one",
    }
    client = TestClient(app_for(one_node(seen.append, state=Plain)))
    done = client.post("/runs", json={"input": given})
    assert done.json()["values"] == {**given, "notes": ["one"]}
    assert (seen[0]["start"], seen[0]["photo"]) == (date(2030, 1, 2), b"\xff\0")
    assert seen[0]["offer"] == Offer({"title": "chef"}, 3)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"input": {"age": "old"}}, "input.age"),
        ({"input": {"age": -1}}, "input.age"),
        ({"input": {"agee": 1}}, "input.agee"),
        ({"input": {"extra": {"__overwrite__": 3}}}, "input.extra"),
        ({"input": {"left": 999}}, "input.left"),
        ({"input": {"handle": {}}}, "input.handle"),
        ({"input": {"job": {"title": "a", "reports": [{}]}}}, "input.job.reports.0.title"),
        ({"input": {"offer": {"job": {"title": 1}}}}, "input.offer.job.title"),
        ({"input": {"page": {"items": [{}]}}}, "input.page.items.0.title"),
        ({"input": []}, "input"),
        ({"input": {}, "resume": 1}, "resume"),
        ({"input": {}, "config": {"recursion_limit": 999}}, "config"),
        ({"input": {}, "recursion_limit": 999}, "recursion_limit"),
        ({"input": {}, "context": {}}, "context"),
        ({"goto": "only"}, "goto"),
        ({"input": {}, "stream_mode": "messages"}, "stream_mode"),
        ({"input": {}, "stream_mode": []}, "stream_mode"),
        ({"input": {}, "stream_mode": [{}]}, "stream_mode"),
        ({"input": {}, "on_busy": "replace"}, "on_busy"),
        ({"input": {}, "background": True, "on_disconnect": "cancel"}, "on_disconnect"),
        ([], "body"),
    ],
)
def test_a_bad_body_is_a_422_that_names_the_field(client, body, named):
    refused = client.post("/threads/t/runs", json=body)
    assert problem(refused) == (422, "invalid_request")
    assert [item["field"] for item in refused.json()["fields"]] == [named]
    assert client.get("/threads/t").status_code == 404


def nested(depth):
    return '{"input":{"extra":{"k":' + "[" * (depth - 3) + "]" * (depth - 3) + "}}}"


@pytest.mark.parametrize(
    ("content", "status", "text"),
    [
        (nested(64), 200, "done"),
        (nested(65), 422, "at most 64 levels"),
        (nested(900), 422, "at most 64 levels"),
        ('{"input":', 422, "Invalid JSON"),
        ('{"input":{"extra":{"k":NaN}}}', 422, "Invalid JSON"),
        ('{"input":{"notes":"\\ud800"}}', 422, "Invalid JSON"),
        (b'{"input":{"notes":"\xff"}}', 422, "Invalid JSON"),
        ('{"input":{"age":' + "9" * 50 + "}}", 200, "9" * 50),
        ("", 422, "input"),
        ('{"input":{}}'.ljust(2000), 200, "done"),
        ('{"input":{}}'.ljust(2001), 413, "2000 bytes"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_limits_on_a_body(client, content, status, text):
    response = client.post("/runs", content=content, headers={"Content-Type": "application/json"})
    assert (response.status_code, text in response.text) == (status, True)


async def test_a_body_with_no_length_is_cut_off_at_the_limit():
    async def parts():
        for _ in range(3):
            yield b" " * 1000

    async with routed(one_node(nothing), max_body_bytes=2000) as client:
        assert problem(await client.post("/runs", content=parts())) == (413, "body_too_large")


def test_a_form_that_another_site_could_post_is_refused(client):
    sent = client.post("/runs", content='{"input":{}}', headers={"Content-Type": "text/plain"})
    assert problem(sent) == (415, "unsupported_media_type")


@pytest.mark.parametrize("thread_id", ["x" * 257, "a%00b", "a%0Ab"])
def test_a_thread_id_is_short_and_printable(client, thread_id):
    assert problem(client.get(f"/threads/{thread_id}")) == (422, "invalid_request")


@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        ("text/event-stream", "text/event-stream"),
        ("application/json, text/event-stream;q=0.5", "application/json"),
        ("text/event-stream;q=0", "application/json"),
        ("*/*", "application/json"),
    ],
)
def test_accept_chooses_the_form(client, accept, kind):
    response = client.post("/runs", json={"input": {}}, headers={"Accept": accept})
    assert response.headers["content-type"].startswith(kind)


def test_a_model_validates_the_input_once():
    class Model(BaseModel):
        name: str = Field(alias="fullName")
        tags: Annotated[list[str], operator.add] = []

        @field_validator("name")
        @classmethod
        def exclaim(cls, name):
            return name + "!"

    assert post(Model, {"input": {"fullName": "Ada"}}).json()["values"]["name"] == "Ada!"
    for given, named in [
        ({"name": 1}, "name"),
        ({"name": "a", "x": 1}, "x"),
        ({"name": "a", "tags": "x"}, "tags"),
    ]:
        assert post(Model, {"input": given}).json()["fields"][0]["field"] == f"input.{named}"


def test_an_input_model_is_the_clients_to_fit_and_a_context_model_the_servers():
    class Given(BaseModel):
        age: int

    graph = one_node(nothing, state=Plain, input_schema=Given, context_schema=Given)
    refused = TestClient(app_for(graph)).post("/runs", json={"input": {}})
    assert [item["field"] for item in refused.json()["fields"]] == ["input.age"]
    broken = TestClient(app_for(graph, context=lambda: {"age": "x"}))
    assert problem(broken.post("/runs", json={"input": {"age": 1}})) == (500, "internal_error")


def test_a_dataclass_needs_the_fields_that_have_no_default():
    @dataclass
    class Record:
        name: str
        tags: list[str] = field(default_factory=list)

    assert post(Record, {"input": {"name": "a"}}).json()["values"] == {"name": "a", "tags": []}
    assert post(Record, {"input": {}}).json()["fields"][0]["field"] == "input.name"


def test_a_state_that_is_one_value():
    assert post(Annotated[list[int], lambda a, b: a + (b or [])], {"input": [1]}).json()[
        "values"
    ] == [1]
    assert post(list[int], {"input": ["x"]}).json()["fields"][0]["field"] == "input.0"


class Chat(BaseModel):
    messages: Annotated[list, add_messages] = []


@pytest.mark.parametrize("state", [MessagesState, Chat])
def test_messages_come_as_text_or_objects(state):
    given = ["hi", {"role": "assistant", "content": "hello"}]
    messages = post(state, {"input": {"messages": given}}).json()["values"]["messages"]
    assert [message["content"] for message in messages] == ["hi", "hello"]
    for bad in ([{"nonsense": 1}], 5):
        refused = post(state, {"input": {"messages": bad}})
        assert [item["field"] for item in refused.json()["fields"]] == ["input.messages"]


def test_openapi_describes_the_graphs_own_schemas():
    class Given(TypedDict):
        job: Job

    class Shown(TypedDict):
        age: Annotated[int, Field(ge=0)]

    graph = one_node(nothing, InMemorySaver(), Plain, input_schema=Given, output_schema=Shown)
    spec = app_for(graph).openapi()
    schemas = spec["components"]["schemas"]
    assert schemas["GraphInput"]["properties"] == {"job": {"$ref": "#/components/schemas/Job"}}
    assert schemas["GraphValues"]["properties"]["age"]["minimum"] == 0
    assert "photo" not in json.dumps(spec)
    assert sum(map(len, spec["paths"].values())) == 13
    body = spec["paths"]["/runs"]["post"]["requestBody"]["content"]["application/json"]
    assert body["schema"] == {"$ref": "#/components/schemas/GraphRun"}


def test_two_different_graphs_with_one_name_cannot_be_served_from_one_saver():
    saver = InMemorySaver()
    first, second = (
        StateGraph(Job).add_node(name, nothing).add_edge(START, name).compile(saver)
        for name in "ab"
    )
    app_for(first)
    with pytest.raises(ValueError, match=r"Two different graphs named 'graph'.*name="):
        app_for(second)
