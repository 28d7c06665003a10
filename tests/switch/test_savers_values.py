"""Under the switch a saver keeps what LangGraph's serializer keeps, with no list of classes."""

import enum
import importlib
import sys
import threading
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

import pydantic.v1
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import Item, SearchItem
from langgraph.types import Command, Interrupt, Send
from pydantic import BaseModel, PrivateAttr

from bsp_async import START, SerializationError, StateGraph
from bsp_async.compat._savers import ours_for, switch_savers, values
from tests.switch.kit import has, recent

Overwrite = recent("types.Overwrite")

T = TypeVar("T")
CONFIG = {"configurable": {"thread_id": "t"}}
NOW = datetime(2026, 1, 2, tzinfo=UTC)


class State(TypedDict):
    value: Any


class Order(BaseModel):
    item: str


class Box(BaseModel, Generic[T]):
    content: T


class OldOrder(pydantic.v1.BaseModel):
    item: str


class Client(BaseModel):
    url: str
    _lock: Any = PrivateAttr(default_factory=threading.Lock)

    def __eq__(self, other):
        return self.url == other.url and not other._lock.locked()


@dataclass
class Guarded:
    n: int

    def __post_init__(self):
        self.lock = threading.Lock()


@dataclass(frozen=True)
class Point:
    x: int


class Pair(NamedTuple):
    left: int
    right: Point


class Colour(enum.StrEnum):
    RED = "red"


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Name(str): ...


class Note(AIMessage): ...


def graph_on(saver, schema=State):
    builder = StateGraph(schema).add_node("a", lambda state: None).add_edge(START, "a")
    return builder.compile(ours_for(saver))


def saved(value, saver=None):
    graph = graph_on(saver or InMemorySaver())
    graph.invoke({"value": value}, CONFIG)
    return graph


def read(graph):
    return graph.get_state(CONFIG).values["value"]


@pytest.mark.parametrize(
    "value",
    [
        Order(item="tea"),
        Box[int](content=1),
        OldOrder(item="tea"),
        Client(url="u"),
        Guarded(1),
        {Point(1)},
        Pair(1, Point(2)),
        Colour.RED,
        Right.READ | Right.WRITE,
        Name("ann"),
        Note("hi"),
        defaultdict(lambda: 1, a=2),
        ValueError("no"),
        Send("a", Order(item="tea")),
        *([Send("a", None, timeout=3)] if has("types.TimeoutPolicy") else []),
        Command(goto=[Send("a", 1)], update={"n": 1}),
        Interrupt("why?", "id"),
        *([Overwrite([1])] if has("types.Overwrite") else []),
        Item(value={"a": 1}, key="k", namespace=("n",), created_at=NOW, updated_at=NOW),
        SearchItem(("n",), "k", {"a": 1}, NOW, NOW, 0.5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_from_langgraphs_serializer(value, monkeypatch):
    serde, saver = JsonPlusSerializer(), InMemorySaver()
    [expected] = serde.loads_typed(serde.dumps_typed([value]))
    switch_savers(partial(monkeypatch.setattr, raising=False))
    for [found] in read(saved([value], saver)), saver.get(CONFIG)["channel_values"]["value"]:
        assert (type(found), found) == (type(expected), expected)


def test_classes_of_one_name_that_were_made_in_a_function_are_told_apart():
    both = [pydantic.create_model("Made", **{name: int})(**{name: 1}) for name in "ab"]
    assert read(saved(both)) == both


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """Imports a module with the given class body, as a new process would."""

    def load(body):
        text = f"import dataclasses\nmade = []\n@dataclasses.dataclass\nclass Cart:\n{body}"
        (tmp_path / "shop.py").write_text(text)
        forget()
        return importlib.import_module("shop")

    def forget():
        sys.modules.pop("shop", None)
        values._saved_here.clear()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    load.forget = forget
    yield load
    forget()


def test_a_class_is_never_imported_and_its_constructor_is_not_called(shop, caplog):
    body = " n: int\n def __post_init__(self): made.append(self)"
    graph = saved(shop(body).Cart(1))
    shop.forget()
    assert read(graph) == {"n": 1}
    assert "shop" not in sys.modules and "shop:Cart is read as plain data" in caplog.text
    module = shop(f" paid: bool = dataclasses.field(default=False, kw_only=True)\n{body}")
    found = read(graph)
    assert (type(found), vars(found), module.made) == (module.Cart, {"n": 1, "paid": False}, [])


def test_a_process_that_lacks_a_class_does_not_erase_it(shop):
    graph = saved([shop(" n: int").Cart(1)])
    shop.forget()
    graph.invoke({"value": [0, *read(graph)]}, CONFIG)
    module = shop(" n: int")
    assert read(graph) == [0, module.Cart(1)]


def test_a_value_with_live_parts_is_constructed_only_if_a_schema_names_its_class(shop):
    body = " n: int\n def __post_init__(self): self.live = iter(made)"
    graph = saved(shop(body).Cart(1), saver := InMemorySaver())
    module = shop(body)
    assert read(graph) == {"n": 1}
    found = read(graph_on(saver, TypedDict("Named", {"value": module.Cart})))
    assert found == module.Cart(1) and list(found.live) == []


def test_the_serializers_allowlist_is_honoured():
    serde = JsonPlusSerializer(allowed_msgpack_modules=[Point])
    value = [Point(1), Order(item="tea"), Interrupt("why?", "id")]
    expected = [Point(1), {"item": "tea"}, Interrupt("why?", "id")]
    assert read(saved(value, InMemorySaver(serde=serde))) == expected
    assert serde.loads_typed(serde.dumps_typed(value)) == expected


def test_nothing_is_pickled():
    saver = InMemorySaver(serde=JsonPlusSerializer(pickle_fallback=True))
    with pytest.raises(SerializationError, match=r"'value'.* type object, and nothing is pickled"):
        saved([Box(content=object())], saver)
