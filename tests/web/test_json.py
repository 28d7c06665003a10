"""JSON means over HTTP what it means to pydantic, and is as cheap to refuse as to take."""

import json
import operator
from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID

import pydantic
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    AnyUrl,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    SecretStr,
    TypeAdapter,
    create_model,
    model_validator,
)

from benchmarks.web.serving import app_for
from bsp_async import Command, InvalidResumeError, MessagesState, RemainingSteps, interrupt
from bsp_async._features import response_schemas
from bsp_async.checkpoint import InMemorySaver
from bsp_async.web import graph_router
from tests.runner.graphs import Log, one_node, thread
from tests.web.serving import SSE

STRICT = ConfigDict(strict=True)
NEW = {"input": {}}


class Size(Enum):
    SMALL = "s"


class Point(NamedTuple):
    x: int
    day: date


class Leg(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    day: date = Field(alias="Day")
    then: "Leg | None" = None


class Trip(BaseModel):
    model_config = STRICT
    day: Annotated[date, AfterValidator(lambda day: day + timedelta(1))] = Field(alias="Day")
    legs: list[Leg] = []

    @model_validator(mode="after")
    def later(self):
        self.day += timedelta(10)
        return self


class Even(BaseModel):
    n: int

    @model_validator(mode="after")
    def is_even(self):
        assert self.n % 2 == 0
        return self


class Odd(BaseModel):
    n: int


CASES = {
    "date": (date, "2020-01-02"),
    "datetime": (datetime, "2020-01-02T03:04:05Z"),
    "tuple": (tuple[int, date], [1, "2020-01-02"]),
    "set": (set[int], [1, 2]),
    "deque": (deque[date], ["2020-01-02"]),
    "defaultdict": (defaultdict[str, list[date]], {"a": ["2020-01-02"]}),
    "int_keys": (dict[int, Size], {"1": "s"}),
    "uuid": (UUID, "3fa85f64-5717-4562-b3fc-2c963f66afa6"),
    "decimal": (Decimal, "1.10"),
    "path": (Path, "a/b"),
    "url": (AnyUrl, "https://example.com/"),
    "secret": (SecretStr, "x"),
    "base64": (Base64Bytes, "YUdrPQ=="),
    "json_text": (Json[list[int]], "[1]"),
    "named_tuple": (Point, [1, "2020-01-02"]),
    "union": (tuple[int, ...] | list[int], [1]),
    "union_by_validator": (Even | Odd, {"n": 1}),
    "nested": (list[Trip], [{"Day": "2020-01-02", "legs": [{"Day": "2021-01-01"}]}]),
    "after": (Annotated[tuple[int, ...], AfterValidator(lambda items: items * 2)], [1]),
    "checked_or": (Annotated[date, AfterValidator(lambda d: d + timedelta(1))] | int, "2020-01-02"),
    "or_checked": (str | Annotated[tuple[int, int], AfterValidator(lambda p: p[::-1])], [1, 2]),
    "before": (Annotated[list[str], BeforeValidator(lambda text: text.split())], "a b"),
    "pattern": (Annotated[str, Field(pattern=r"^\p{L}+$")], "Zoë"),
    "cents": (Annotated[float, Field(multiple_of=0.01)], 19.99),
}
HINTS = {name: hint for name, (hint, _) in CASES.items()}
GIVEN = {name: value for name, (_, value) in CASES.items()}
PADDING = {"set": list(range(2000)), "nested": GIVEN["nested"] * 100}


def received(state, given, **schemas):
    seen = []
    client = TestClient(app_for(one_node(seen.append, state=state, **schemas)))
    response = client.post("/runs", json={"input": given})
    assert response.status_code == 200, response.text
    return seen[0], response.json()["values"]


@pytest.mark.parametrize("given", [GIVEN, GIVEN | PADDING], ids=["small", "big"])
@pytest.mark.parametrize("strict", [False, True])
def test_a_model_reads_its_input_as_pydantic_does(strict, given):
    model = create_model("State", __config__=ConfigDict(strict=strict), **HINTS)
    meant = vars(model.model_validate_json(json.dumps(given)))
    assert vars(received(model, given)[0]) == meant
    loose = TypedDict("Loose", dict.fromkeys(HINTS, Any))
    seen = []
    graph = one_node(seen.append, state=loose, input_schema=model, output_schema=Log)
    TestClient(app_for(graph)).post("/runs", json={"input": given})
    assert seen == [meant]


def test_a_typed_dict_reads_its_input_as_pydantic_does():
    meant = {n: TypeAdapter(HINTS[n]).validate_json(json.dumps(GIVEN[n])) for n in CASES}
    assert received(TypedDict("State", HINTS), GIVEN)[0] == meant


def test_every_kind_of_alias_is_taken():
    class State(BaseModel):
        a: int = Field(validation_alias=AliasChoices("first", "one"))
        b: int = Field(validation_alias=AliasPath("pair", 1))
        c: int = Field(alias="C")
        e: Any = Field(None, validation_alias=AliasPath("deep", "e"))

    @pydantic.dataclasses.dataclass
    class Record:
        a: int = Field(validation_alias=AliasChoices("a", "one"))

    given = {"one": 1, "pair": [0, 2], "C": 3}
    assert received(State, given)[0] == State.model_validate(given)
    assert received(Record, {"one": 1})[0].a == 1
    client = TestClient(app_for(one_node(lambda state: None, state=State)))
    hidden = {**given, "deep": {"e": {"__overwrite__": 1}}}
    assert client.post("/runs", json={"input": hidden}).status_code == 422


def test_a_models_reducers_get_what_the_json_means():
    class State(BaseModel):
        tags: Annotated[set[int], operator.or_] = {1}
        path: Annotated[tuple[int, ...], operator.add] = (1,)
        last: Annotated[date, max] = date(2020, 1, 1)
        odd: Annotated[list[Odd], lambda old, new: [*old, *({"n": x["n"] + 2} for x in new)]] = []

    state, _ = received(State, {"tags": [2], "path": [2], "last": "2021-01-01", "odd": [{"n": 1}]})
    assert state == State(tags={1, 2}, path=(1, 2), last=date(2021, 1, 1), odd=[Odd(n=3)])


@pytest.mark.parametrize(("encoding", "meant"), [("utf8", b"aGk="), ("base64", b"hi")])
def test_a_models_bytes_come_back_as_they_were_sent(encoding, meant):
    class State(BaseModel):
        model_config = ConfigDict(val_json_bytes=encoding, ser_json_bytes=encoding)
        data: bytes
        binary: bytes = b"\xff\0"
        undeclared: Any = b"hi"

    state, values = received(State, {"data": "aGk="})
    assert state.data == meant
    assert values == {"data": "aGk=", "binary": "_wA=", "undeclared": "aGk="}


def test_bytes_that_encode_themselves_are_encoded_once():
    class State(BaseModel):
        data: Base64Bytes

    given = {"data": "aGk="}
    assert received(State, given) == (State(**given), given)
    assert received(TypedDict("Keys", State.__annotations__), given) == ({"data": b"hi"}, given)


def paused(schema, *, is_remembered=True):
    """A client of a thread that waits for an answer, and what its node has been given."""

    def ask(state):
        seen.append(interrupt("?", response_schema=schema))
        interrupt("once more, so that the answer is loaded")

    seen = []
    client = TestClient(app_for(one_node(ask, InMemorySaver())))
    assert client.post("/threads/t/runs", json=NEW).status_code == 200
    if not is_remembered:  # as on another replica
        response_schemas._asked.clear()
    return client, seen


@pytest.mark.parametrize("is_remembered", [True, False])
@pytest.mark.parametrize("form", ["json", "events", "background"])
def test_an_answer_is_read_as_pydantic_does(is_remembered, form):
    model = create_model("Answer", __config__=STRICT, **HINTS)
    client, seen = paused(model, is_remembered=is_remembered)
    options = {"background": form == "background"}
    headers = SSE if form == "events" else {}
    with client:
        bad, good = (
            client.post("/threads/t/runs", json={"resume": answer, **options}, headers=headers)
            for answer in (GIVEN | {"date": "soon"}, GIVEN)
        )
        client.post("/threads/t/runs", json={"resume": 1, "on_busy": "wait"})
    assert (bad.status_code, bad.json()["fields"][0]["field"]) == (422, "resume.date")
    assert good.is_success
    assert seen == [model.model_validate_json(json.dumps(GIVEN))] * 2


def test_a_strict_answer_from_python_stays_strict_and_may_be_of_an_unsaved_class():
    class When(BaseModel):
        model_config = STRICT
        day: date

    graph = one_node(lambda s: {"log": [interrupt("?", response_schema=When).day]}, InMemorySaver())
    graph.invoke({}, thread("t"))
    with pytest.raises(InvalidResumeError):
        graph.invoke(Command(resume={"day": "2020-01-02"}), thread("t"))
    day = date(2020, 1, 2)
    assert graph.invoke(Command(resume=When(day=day)), thread("t")) == {"log": [day]}


def test_a_json_schema_counts_in_decimal():
    client, seen = paused({"type": "number", "multipleOf": 0.01})
    codes = [client.post("/threads/t/runs", json={"resume": n}).status_code for n in (0.015, 19.99)]
    assert (codes, seen) == ([422, 200], [19.99])


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/typo"},
        {"properties": {"a": {"items": {"$ref": "#/$defs/typo"}}}},
        {"$ref": "other.json"},
        {"$ref": "#"},
    ],
)
def test_a_ref_that_leads_nowhere_is_an_error_before_the_pause(schema):
    graph = one_node(lambda state: interrupt("?", response_schema=schema), InMemorySaver())
    with pytest.raises(TypeError, match=r"response_schema has a \$ref"):
        graph.invoke({}, thread("t"))


class Outline(TypedDict):
    title: str
    parts: list["Outline"]


@dataclass
class Chapter:
    outline: Outline
    next: "Chapter | None" = None


class Tree(BaseModel):
    parts: "list[Tree]"


OUTLINE = {"title": "a", "parts": [{"title": "b", "parts": []}]}
CHAPTER = {"outline": OUTLINE, "next": {"outline": OUTLINE, "next": None}}
RECURSIVE = [
    (Outline, OUTLINE, OUTLINE),
    (Chapter, CHAPTER, Chapter(OUTLINE, Chapter(OUTLINE))),
    (Tree, {"parts": [{"parts": []}]}, Tree(parts=[Tree(parts=[])])),
]


@pytest.mark.parametrize(
    ("schema", "given", "meant"),
    [*RECURSIVE, ({"type": "array", "items": {"$ref": "#"}}, [[[]]], [[[]]])],
)
def test_a_response_schema_may_hold_itself(schema, given, meant):
    client, seen = paused(schema)
    bad = json.loads(json.dumps(given).replace("[]", "[1]"))
    codes = [client.post("/threads/t/runs", json={"resume": x}).status_code for x in (bad, given)]
    assert (codes, seen) == ([422, 200], [meant])


@pytest.mark.parametrize(("schema", "given", "meant"), RECURSIVE)
def test_a_state_or_a_field_may_hold_itself(schema, given, meant):
    assert received(schema, given) == (meant, given)
    assert received(TypedDict("State", {"x": schema}), {"x": given}) == ({"x": meant}, {"x": given})


class Ordered(BaseModel):
    code: str = Field(alias="Code", pattern=r"^[A-Z]{3}$")
    count: int = Field(gt=10, multiple_of=7)
    share: float = Field(gt=0, lt=1)
    kind: Literal["a", "b"]
    tags: list[Annotated[str, Field(max_length=2)]] = Field(min_length=2)
    iban: str = Field(pattern=r"^DE\d{4}$", examples=["DE1234"])
    odd: str | None = Field(None, pattern=r"^x-y$")
    left: RemainingSteps = 1


class Picky(BaseModel):
    naive: pydantic.NaiveDatetime
    past: list[pydantic.PastDate]
    earlier: pydantic.PastDatetime
    before: date = Field(lt=date(2020, 1, 1))
    text: Json[list[int]]
    number: complex
    network: IPv4Network
    any_network: pydantic.IPvAnyNetwork
    database: pydantic.PostgresDsn
    pair: pydantic.conset(int, min_length=2)
    words: pydantic.conset(str, min_length=2)
    unguessable: Annotated[date, Field(lt=date(1900, 1, 1))] | None = None


PLAIN = ("date", "datetime", "tuple", "set", "int_keys", "uuid", "decimal", "url", "nested")


@pytest.mark.parametrize(
    "state",
    [
        *(Outline, Chapter, Tree, Ordered, Picky, MessagesState, list[int], dict),
        TypedDict("PickyKeys", Picky.__annotations__),
        TypedDict("Plain", {name: HINTS[name] for name in PLAIN} | {"data": bytes}),
    ],
)
def test_the_example_in_the_docs_page_works_as_it_is(state):
    client = TestClient(app_for(one_node(lambda state: None, InMemorySaver(), state)))
    spec = client.get("/openapi.json").json()
    for path in ("/runs", "/threads/{thread_id}/runs"):
        body = spec["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        [example] = [item["value"] for item in body["examples"].values()]
        schema = spec["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]
        assert schema["examples"] == [example]
        assert example["input"] or state is dict
        assert client.post(path, json=example).json().get("status") == "done"


@pytest.mark.parametrize("kind", ["model", "typed dict", "nested"])
def test_a_pattern_is_read_by_the_engine_that_its_class_chose(kind):
    secret = Annotated[str, Field(pattern=r"^(?=.*\d).+$")]

    class Login(BaseModel, regex_engine="python-re"):
        password: secret

    class Plain(TypedDict):
        password: secret

    class Outer(BaseModel):
        login: Login

    Plain.__pydantic_config__ = {"regex_engine": "python-re"}
    state = {"model": Login, "typed dict": Plain, "nested": Outer}[kind]
    client = TestClient(app_for(one_node(lambda state: None, InMemorySaver(), state)))

    def post(password):
        given = {"password": password}
        return client.post("/runs", json={"input": {"login": given} if kind == "nested" else given})

    assert '"password":"a1"' in post("a1").text
    assert post("aa").status_code == 422
    assert client.get("/openapi.json").status_code == 200


@pytest.mark.parametrize("kind", ["typed dict", "model", "input model", "answer"])
def test_a_big_body_is_given_up_at_its_first_bad_item(kind):
    looked_at = []

    class Item(BaseModel):
        n: Annotated[int, BeforeValidator(lambda n: looked_at.append(n) or n)]

    class Order(BaseModel):
        items: Annotated[dict[str, list[Item]] | None, BeforeValidator(lambda items: items)]

    if kind == "answer":
        key, (client, _) = "resume", paused(Order)
    elif kind == "input model":
        key, client = (
            "input",
            TestClient(app_for(one_node(print, InMemorySaver(), input_schema=Order))),
        )
    else:
        state = Order if kind == "model" else TypedDict("State", Order.__annotations__)
        key, client = "input", TestClient(app_for(one_node(print, InMemorySaver(), state)))
    given = {"items": {name: [{"n": "x"}] * 1000 for name in "ab"}}
    refused = client.post("/threads/t/runs", json={key: given})
    assert [item["field"] for item in refused.json()["fields"]] == [f"{key}.items.a.0.n"]
    assert looked_at == ["x"]


@dataclass
class Closed:
    __pydantic_config__ = ConfigDict(extra="forbid")


@pytest.mark.parametrize("hint", [Leg, Closed, None])
def test_of_very_many_unknown_keys_the_first_are_named(hint):
    client = TestClient(app_for(one_node(print, state=TypedDict("State", {"x": hint or int}))))
    given = {f'{n}}},{{"type":': 1 for n in range(3000)}
    named = [f"input.x.{key}" if hint else f"input.{key}" for key in list(given)[:20]]
    given |= {"Day": "2020-01-02"}
    fields = client.post("/runs", json={"input": {"x": given} if hint else given}).json()["fields"]
    assert [item["field"] for item in fields] == named


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_may_start_with_a_byte_order_mark(encoding):
    client = TestClient(app_for(one_node(lambda state: None)))
    body = '{"input": {"log": ["é"]}}'.encode(encoding)
    done = client.post("/runs", content=body, headers={"Content-Type": "application/json"})
    assert done.json()["values"] == {"log": ["é"]}


def test_a_lone_surrogate_does_not_make_a_thread_unreadable():
    class State(TypedDict):
        text: str
        keyed: dict

    graph = one_node(lambda s: {"text": "a\ud83d", "keyed": {"\ud83d": 1}}, InMemorySaver(), State)
    client = TestClient(app_for(graph))
    assert '"a\\ud83d"' in client.post("/threads/t/runs", json=NEW, headers=SSE).text
    assert client.get("/threads/t").json()["values"] == {"text": "a\ud83d", "keyed": {"?": 1}}


@pytest.mark.parametrize("path", ["/api/apis/threads/t/runs", "/apis/threads/t/runs"])
def test_a_location_includes_the_root_path_once(path):
    app = FastAPI()
    app.include_router(graph_router(one_node(print, InMemorySaver())), prefix="/apis")
    with TestClient(app, root_path="/api") as client:
        started = client.post(path, json=NEW | {"background": True})
    assert started.headers["location"] == "/api/apis/threads/t"
