"""What a schema's own serialization masks or leaves out stays on the server."""

import dataclasses
import operator
import warnings
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from datetime import date
from typing import Annotated, Any, Generic, TypedDict, TypeVar
from uuid import uuid4

import pydantic
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SecretStr,
    SerializeAsAny,
    SkipValidation,
    field_serializer,
    model_serializer,
    model_validator,
)

from benchmarks.web.serving import app_for
from bsp_async import START, Overwrite, StateGraph, interrupt
from bsp_async.checkpoint import InMemorySaver
from bsp_async.web import EventStreamResponse
from tests.runner.graphs import one_node
from tests.web.serving import SSE

CARD = "4111-1111"  # no id or time has this in it
pytestmark = pytest.mark.filterwarnings("ignore:`json_encoders` is deprecated")

MODES = ["updates", "values", "custom", "tasks", "checkpoints", "debug"]
Starred = Annotated[str, PlainSerializer(lambda _: "****")]


class ByField(BaseModel):
    card: str = ""
    note: str = ""

    @field_serializer("card")
    def mask(self, card):
        return "****"


class ByModel(BaseModel):
    card: str = ""
    note: str = ""

    @model_serializer(mode="wrap")
    def mask(self, handler):
        shown = handler(self)
        del shown["card"]
        return shown


class ByPlainModel(BaseModel):
    card: str = ""
    note: str = ""

    @model_serializer
    def mask(self):
        return {"note": self.note, "ends": self.card[-2:]}


class ByAnnotation(BaseModel):
    card: Starred = ""
    note: str = ""


class Excluded(BaseModel):
    card: str = Field("", exclude=True)
    note: str = ""


class ExcludedIf(BaseModel):
    card: str = Field("", exclude_if=lambda card: card.startswith("4"))
    note: str = ""


class Secret(BaseModel):
    card: SecretStr | None = None
    note: str = ""


with warnings.catch_warnings(action="ignore"):

    class Encoded(BaseModel):
        model_config = ConfigDict(json_encoders={str: lambda text: text.replace(CARD, "****")})
        card: str = ""
        note: str = ""


class OwnDump(BaseModel):
    card: str = ""
    note: str = ""

    def model_dump(self, **options):
        return super().model_dump(**options) | {"card": "****"}


class Aliased(ByModel):
    note: str = Field("", serialization_alias="Note")
    card: str = Field("", serialization_alias="Card")


@dataclasses.dataclass
class Record:
    card: str = ""
    note: str = ""

    @field_serializer("card")
    def mask(self, card):
        return "****"


@pydantic.dataclasses.dataclass
class CheckedRecord:
    card: Annotated[str, Field(exclude=True)] = ""
    note: str = ""


class Keys(TypedDict, total=False):
    card: str
    note: str

    @field_serializer("card")
    def mask(self, card):
        return "****"


class Open(TypedDict, total=False):
    card: str
    note: str


NESTABLE = [ByField, ByModel, ByPlainModel, ByAnnotation, Excluded, ExcludedIf, Secret, Encoded]
NESTABLE += [Record, CheckedRecord, Keys]


def all_sent(state, patch, *, saves=True, expose=(), **schemas):
    """The text of each way out, for a graph that writes `patch` and then pauses."""
    builder = StateGraph(state, **schemas).add_node("pay", lambda _: patch, input_schema=state)
    builder.add_edge(START, "pay")
    if saves:
        builder.add_node("ask", lambda _: interrupt("ok?") and None).add_edge("pay", "ask")
    client = TestClient(app_for(builder.compile(InMemorySaver() if saves else None), expose=expose))
    body = {"input": {}, "stream_mode": MODES}
    sent = [client.post("/runs", json=body, headers=headers) for headers in (SSE, {})]
    if saves:
        path = f"/threads/{sent[1].json()['thread_id']}"
        sent += [client.get(path + end) for end in ("", "/history", "/events?after=checkpoint:0")]
        sent += [client.post(f"{path}/runs", json={"resume": 1, "stream_mode": MODES}, headers=SSE)]
    return [response.text for response in sent]


def assert_masked(texts):
    for text in texts:
        assert "shown" in text
        assert CARD not in text
        assert "event: skipped" not in text


@pytest.mark.parametrize("schema", [*NESTABLE, OwnDump, Aliased])
@pytest.mark.parametrize("role", ["state", "output", "state behind a plain output"])
def test_the_masks_of_a_state_or_output_schema_hold_on_every_way_out(schema, role):
    state, output = {"state": (schema, schema), "output": (Open, schema)}.get(role, (schema, Open))
    patch = {"card": CARD, "note": "shown"}
    saves = role != "state behind a plain output" and schema is not Secret
    assert_masked(all_sent(state, patch, saves=saves, expose="*", output_schema=output))


@pytest.mark.parametrize("inner", NESTABLE)
@pytest.mark.parametrize("as_dict", [False, True])
def test_nested_masks_hold_even_if_a_node_writes_plain_data(inner, as_dict):
    class Holder(TypedDict):
        item: inner

    @dataclasses.dataclass
    class Box:
        holder: Holder

    class State(TypedDict):
        one: inner | None
        many: Annotated[list[inner], operator.add]
        appended: Annotated[list[inner], lambda items, item: [*items, item]]
        replaced: Annotated[list[inner], operator.add]
        by_key: dict[str, tuple[inner, ...]]
        box: Box

    item = (dict if as_dict else inner)(card=CARD, note="shown")
    patch = {"one": item, "many": [item], "appended": item, "replaced": Overwrite([item])}
    patch |= {"by_key": {"k": (item,)}, "box": Box({"item": item})}
    events, result = all_sent(State, patch, saves=False)
    assert_masked([events, result])
    assert events.partition("event: updates")[2].partition("\n\n")[0].count("shown") == len(patch)


def test_a_value_that_its_masking_type_cannot_take_is_not_sent(caplog):
    class State(TypedDict):
        paid: ByField
        note: str

    assert_masked(all_sent(State, {"paid": [[CARD]], "note": "shown"}, saves=False))
    assert "'paid' is not sent" in caplog.text
    assert CARD not in caplog.text


def test_a_patch_shows_no_default_that_the_state_will_not_have():
    class Payment(ByField):
        id: str = Field(default_factory=lambda: uuid4().hex)

    class State(BaseModel):
        paid: Payment | None = None

    events, _ = all_sent(State, {"paid": {"card": CARD}}, saves=False)
    assert 'data: {"pay":{"paid":{"card":"****"}}}' in events


def test_a_subclass_masks_too_but_adds_nothing():
    class Base(BaseModel):
        card: str
        pin: str
        note: str

    class Careful(Base):
        card: Starred
        pin: str = Field(exclude=True)
        more: str = CARD

    class State(TypedDict):
        paid: list[Base]

    patch = {"paid": [Careful(card=CARD, pin=CARD, note="shown")]}
    events, result = all_sent(State, patch, saves=False)
    assert_masked([events])
    assert '"paid":[{"card":"****","note":"shown"}]' in result


class Conditional(BaseModel):
    is_private: bool = False
    card: str = ""
    note: str = ""

    @field_serializer("card")
    def mask(self, card):
        return "****" if self.is_private else card


@pytest.mark.parametrize("output", [Conditional, Open])
def test_a_mask_that_depends_on_another_field_sees_that_field(output):
    builder = StateGraph(Conditional, output_schema=output)
    builder.add_node("pay", lambda _: {"card": CARD, "note": "shown"}).add_edge(START, "pay")
    builder.add_node("ask", lambda _: interrupt("ok?") and None).add_edge("pay", "ask")
    graph = builder.compile(InMemorySaver())
    app = app_for(graph)

    @app.get("/own")
    async def own():
        config = {"configurable": {"thread_id": "own"}}
        return EventStreamResponse(graph.astream({"is_private": True}, config, stream_mode=MODES))

    client, streamed = TestClient(app), {"stream_mode": MODES}
    bodies = [{"input": {"is_private": True}, **streamed}, {"resume": 1, **streamed}]
    sent = [client.post("/threads/t/runs", json=body, headers=SSE) for body in bodies]
    sent += [client.get(path) for path in ("/threads/t", "/threads/t/history", "/own")]
    assert_masked(response.text for response in sent)
    assert client.post("/runs", json={"input": {}}).json()["values"]["card"] == CARD


def test_a_serializer_that_needs_an_unwritten_field_fails_no_request():
    class Receipt(BaseModel):
        card: str
        note: str

        @model_serializer
        def mask(self):
            return {"note": self.note, "ends": self.card[-2:]}

    texts = all_sent(Open, {"card": CARD, "note": "shown"}, output_schema=Receipt)
    assert_masked(texts)
    assert '"values":{"note":"shown","ends":"11"}' in texts[1]


@pytest.mark.parametrize("inner", [ByField, ByModel, Excluded, ByAnnotation])
def test_a_model_masks_itself_where_no_type_is_declared(inner):
    class State(TypedDict):
        thing: Any

    def node(state, writer):
        writer(item)
        return {"thing": interrupt(item) and item}

    item = {"paid": [inner(card=CARD, note="shown")]}
    saver = InMemorySaver(types=[inner])
    client = TestClient(app_for(one_node(node, saver, State)))
    for body in ({"input": {}}, {"resume": 1}):
        sent = client.post("/threads/t/runs", json=body | {"stream_mode": MODES}, headers=SSE)
        assert_masked([sent.text, client.get("/threads/t").text])


@pytest.mark.parametrize("mode", ["values", "updates"])
def test_a_handlers_single_output_key_is_masked(mode):
    graph, app = one_node(lambda state: {"card": CARD}, state=ByField), FastAPI()

    @app.get("/")
    async def own():
        return EventStreamResponse(graph.astream({}, stream_mode=mode, output_keys="card"))

    text = TestClient(app).get("/").text
    assert CARD not in text
    assert {"values": 'data: "****"', "updates": 'data: {"only":"****"}'}[mode] in text


def test_a_validators_message_does_not_quote_a_saved_value_that_is_masked():
    class State(ByField):
        amount: int = 0

        @model_validator(mode="after")
        def is_covered(self):
            assert self.amount < 100, f"Over the limit of {self.card}"
            return self

    client = TestClient(app_for(one_node(lambda state: {"card": CARD}, InMemorySaver(), State)))
    amounts = [100, 1, 100, "x"]
    new, _, saved, other = [
        client.post("/threads/t/runs", json={"input": {"amount": n}}) for n in amounts
    ]
    assert "Over the limit" in new.text
    assert (saved.status_code, CARD in saved.text) == (422, False)
    assert "valid integer" in other.text


def values_sent(state, patch, **schemas):
    graph = one_node(lambda _: patch() if callable(patch) else patch, state=state, **schemas)
    return TestClient(app_for(graph)).post("/runs", json={"input": {}}).json()["values"]


class StarredKeys(TypedDict):
    card: Starred


@pytest.mark.parametrize(
    ("inner", "given", "masked"),
    [
        (pydantic.Secret[str], CARD, "**********"),
        (pydantic.Secret[int], 4111, "**********"),
        (ByField, {"card": CARD}, {"card": "****"}),
        (StarredKeys, {"card": CARD, "other": CARD}, {"card": "****"}),
    ],
)
def test_plain_data_is_masked_whatever_wraps_its_type(inner, given, masked):
    single = [inner, SerializeAsAny[inner], SkipValidation[inner], inner | Odd]
    single += [Annotated[inner, PlainValidator(lambda value: value)]]
    many = [Collection[inner], Iterable[inner], deque[inner], tuple[inner, ...]]
    state = TypedDict("State", {f"f{n}": hint for n, hint in enumerate(single + many)})
    patch = dict(zip(state.__annotations__, [given] * 5 + [[given]] * 4, strict=True))
    assert list(values_sent(state, patch).values()) == [masked] * 5 + [[masked]] * 4


class Odd(BaseModel):
    odd: int


Spaced = Annotated[str, PlainSerializer(lambda card: card.replace("-", " "))]
Ending = Annotated[str, PlainSerializer(lambda card: f"ends {card[-2:]}")]


@pytest.mark.parametrize(
    ("one", "other", "sent"),
    [(Spaced, Starred, "****"), (Spaced, Ending, None), (str, Ending, "ends 11")],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_format_does_not_undo_a_mask(one, other, sent, order):
    one, other = (one, other)[::order]
    base = pydantic.create_model("Base", card=(one, ""))
    sub = pydantic.create_model("Sub", __base__=base, card=(other, ""))
    assert values_sent(sub, {"card": CARD}, output_schema=base) == {"card": sent}
    if other is not str:
        assert values_sent(TypedDict("State", {"x": base}), {"x": sub(card=CARD)}) == {
            "x": {"card": sent}
        }


def test_a_subclass_that_is_built_late_masks_too():
    class Base(BaseModel):
        card: str

    class Late(Base):
        model_config = ConfigDict(defer_build=True)
        card: str = Field(exclude=True)

    class State(TypedDict):
        x: Base

    assert values_sent(State, {"x": Base(card="1")}) == {"x": {"card": "1"}}
    assert values_sent(State, lambda: {"x": Late(card=CARD)}) == {"x": {}}


T = TypeVar("T")


class Generic1(TypedDict, Generic[T], total=False):
    card: T


class Generic2(Generic1[Starred], Generic[T], total=False):
    note: T


@dataclasses.dataclass
class GenericRecord(Generic[T]):
    card: T = ""
    note: str = ""


@dataclasses.dataclass
class FilledRecord(GenericRecord[Starred]):
    pass


@pytest.mark.parametrize("state", [Generic2[str], GenericRecord[Starred], FilledRecord])
def test_a_generic_schema_has_the_masks_of_its_arguments(state):
    patch, masked = {"card": CARD, "note": "shown"}, {"card": "****", "note": "shown"}
    assert values_sent(state, patch) == masked
    assert values_sent(TypedDict("State", {"x": state}), {"x": patch}) == {"x": masked}


def test_a_dataclass_keeps_its_masks_in_metadata_and_beside_an_unknown_name():
    @dataclasses.dataclass
    class Inner:
        card: Starred
        other: "Undefined" = None  # noqa: F821

    @dataclasses.dataclass
    class State:
        card: str = dataclasses.field(default="", metadata={"exclude": True})
        inner: Inner | None = None

    sent = values_sent(State, {"card": CARD, "inner": Inner(CARD)})
    assert sent == {"inner": {"card": "****", "other": None}}


def test_a_field_that_pydantic_cannot_read_is_withheld_only_if_it_has_a_mask():
    class Unreadable:
        def __get_pydantic_core_schema__(self, *_):
            raise TypeError

    class State(TypedDict):
        masked: Annotated[StarredKeys, Unreadable()]
        open: Annotated[Open, Unreadable()]
        by_key: defaultdict[str, StarredKeys]

    patch = {"masked": {"card": CARD}, "open": {"note": "a"}, "by_key": {"k": {"card": CARD}}}
    assert values_sent(State, patch) == {"open": {"note": "a"}, "by_key": {"k": {"card": "****"}}}


def test_masking_changes_no_other_value():
    @dataclasses.dataclass
    class Price:
        cents: int
        key: SecretStr

        def __post_init__(self):
            self.cents *= 100

    class Item(BaseModel):
        name: str
        count: Annotated[int, pydantic.AfterValidator(lambda count: count * 100)] = 1
        day: Annotated[date, PlainSerializer(date.isoformat)] | None = None

    class Labelled(Item):
        @field_serializer("day")
        def label(self, day):
            return self.name

    class State(TypedDict):
        price: Price
        items: list[Item]
        labelled: Labelled

    partial = {"count": 2, "day": "2020-01-02"}
    patch = {"price": Price(5, CARD), "items": [partial, Item(name="a")], "labelled": partial}
    assert values_sent(State, patch) == {
        "price": {"cents": 500, "key": "**********"},
        "items": [partial, {"name": "a", "count": 1, "day": None}],
        "labelled": {"count": 2},
    }


def test_the_spec_has_no_default_that_is_masked():
    class Whole(ByModel):
        card: str = CARD

    class Given(BaseModel):
        starred: Starred = CARD
        excluded: str = Field(CARD, exclude=True)
        later: str = CARD
        whole: Whole = Whole()
        note: str = "shown"

    class State(Given):
        later: str = ""

        @field_serializer("later")
        def mask(self, later):
            return "****"

    client = TestClient(app_for(one_node(lambda _: None, state=State, input_schema=Given)))
    spec = client.get("/openapi.json")
    assert CARD not in spec.text
    given = spec.json()["components"]["schemas"]["Given"]
    assert (given["properties"]["note"]["default"], given.get("required")) == ("shown", None)
