"""Values that other libraries make, and those that a Converter saves."""

import enum
import re
import subprocess
import sys
import threading
from typing import Any, TypedDict

import pydantic
import pytest
from langchain_core.agents import AgentAction
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables.utils import AddableDict

from bsp_async import START, Command, GraphError, SerializationError, StateGraph, interrupt
from bsp_async.checkpoint import Converter, InMemorySaver
from bsp_async.checkpoint._codec.codec import Codec
from tests.storage.test_classes import carry
from tests.storage.values import Point, shape

T = {"thread_id": "t"}


class State(TypedDict, total=False):
    x: Any


def asking(saver):
    builder = StateGraph(State).add_node("ask", lambda state: interrupt("?") and state)
    return builder.add_edge(START, "ask").compile(saver)


class Mood(enum.Enum):
    GLAD = "glad"


class Answer(pydantic.BaseModel):
    mood: Mood
    others: list["Answer"] = []


class Place(pydantic.BaseModel):
    at: Point


PARSED = AIMessage("", additional_kwargs={"parsed": Answer(mood="glad", others=[{"mood": "glad"}])})


@pytest.mark.parametrize(
    "value",
    [
        AIMessage("hi").text,
        ToolMessage("", tool_call_id="1", artifact=[Document("text", metadata={"page": (1,)})]),
        PARSED,
        ToolMessage("", tool_call_id="1", artifact=Place(at=Point(1))),
        AddableDict(a=1),
        ChatGeneration(message=AIMessage("hi")),
        AgentAction("look", {"q": 1}, ""),
        ChatPromptTemplate([("user", "hi")]).invoke({}),
        pydantic.SecretStr("a"),
        pydantic.SecretBytes(b"a"),
        pydantic.Secret[int](1),
        pydantic.PostgresDsn("postgres://u:p@a,b/db"),
        pydantic.NameEmail("Ann", "ann@example.com"),
        pydantic.ByteSize(5),
        re.compile(r"(?P<a>\w+)", re.IGNORECASE | re.ASCII),
        re.compile(b"\xff"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_librarys_value_needs_no_listing(value):
    loaded = carry({"in": [value]}, [])["in"][0]
    assert loaded == value and shape(loaded) == shape(value)


def test_structured_output_is_plain_data_where_its_class_is_not_loaded():
    code = (
        "import sys; from bsp_async.checkpoint._codec.codec import Codec;"
        "print(Codec().decode(sys.stdin.buffer.read()).additional_kwargs['parsed']);"
        f"assert {__name__!r} not in sys.modules"
    )
    data = Codec().encode(PARSED, "x")
    done = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True, check=True)
    assert done.stdout.strip() == b"{'mood': 'glad', 'others': [{'mood': 'glad', 'others': []}]}"


def test_changed_structured_output_is_validated_only_if_its_class_is_listed(monkeypatch):
    data = Codec().encode(PARSED, "x")
    later = pydantic.create_model("Answer", __module__=__name__, mood=(Mood | None, ...))
    monkeypatch.setitem(globals(), "Answer", later)
    assert type(Codec().decode(data).additional_kwargs["parsed"]) is dict
    assert Codec([later]).decode(data).additional_kwargs["parsed"] == later(mood="glad")
    with pytest.raises(SerializationError, match="no schema of the graph names"):
        carry(later(mood=None), [])


def test_structured_output_is_never_taken_for_another_class_of_its_name(monkeypatch):
    other = pydantic.create_model("Answer", __module__="shop", text=(str, ""))
    moved = pydantic.create_model("Place", __module__="shop", at=(Point, ...))
    assert carry(PARSED, [other]) == PARSED
    data = Codec().encode(ToolMessage("", tool_call_id="1", artifact=Place(at=Point(1))), "x")
    monkeypatch.delitem(globals(), "Place")
    monkeypatch.setattr("bsp_async.checkpoint._codec.classes._guests", {})
    unlike = pydantic.create_model("Place", __module__="shop", name=(str, ""))
    assert Codec([moved]).decode(data).artifact == moved(at=Point(1))
    assert Codec([unlike]).decode(data).artifact == {"at": Point(1)}


@pytest.mark.parametrize(
    ("base", "held"), [(pydantic.Secret[Point], Point(1)), (pydantic.SecretStr, "hunter2")]
)
def test_a_subclass_of_a_secret_keeps_its_class_and_stays_hidden(base, held):
    class Hidden(base):
        pass

    data = Codec([Hidden]).encode(Hidden(held), "x")
    loaded = Codec([Hidden]).decode(data)
    assert (type(loaded), loaded.get_secret_value()) == (Hidden, held)
    assert str(Codec(opaque=True).decode(data)) == "**********"


class Money:
    def __init__(self, cents):
        self.cents = cents


MONEY = Converter(Money, save=lambda money: Point(money.cents), load=lambda data: Money(data.x))


def test_a_converter_saves_a_data_frame_through_a_pause():
    pandas = pytest.importorskip("pandas")
    frames = Converter(pandas.DataFrame, save=lambda f: f.to_dict("list"), load=pandas.DataFrame)
    graph, frame = asking(InMemorySaver(types=[frames])), pandas.DataFrame({"a": [1, 2]})
    graph.invoke({"x": frame}, T)
    assert graph.invoke(Command(resume=1), T)["x"].equals(frame)
    assert graph.get_state(T).values["x"].equals(frame)


def test_converted_data_can_be_read_without_the_converter_only_as_data():
    data = Codec([MONEY, Point]).encode([Money(5)], "x")
    assert Codec([MONEY, Point]).decode(data)[0].cents == 5
    assert Codec(opaque=True).decode(data) == [{"x": 5, "y": 0}]
    with pytest.raises(SerializationError, match=r"Money.*Converter"):
        Codec([Point]).decode(data)


def test_a_converter_that_fails_is_named_with_the_field():
    with pytest.raises(SerializationError, match=r"field 'x'.*Converter of Money raised TypeError"):
        carry(Money(1), [Converter(Money, save=int, load=Money)])
    graph = asking(InMemorySaver(types=[Converter(Money, save=vars, load=int)]))
    graph.invoke({"x": Money(1)}, T)
    with pytest.raises(SerializationError, match=r"field 'x'.*Converter of Money raised TypeError"):
        graph.get_state(T)
    with pytest.raises(SerializationError, match=r"Converter\(Coin"):
        carry(type("Coin", (Money,), {})(1), [MONEY, Point])


@pytest.mark.parametrize(("cls", "save"), [(Money(1), str), (Money, None), (dict, str)])
def test_a_wrong_converter_is_refused_at_once(cls, save):
    with pytest.raises(GraphError, match="Converter"):
        Converter(cls, save=save, load=str)


def test_metadata_never_fails_a_run():
    loop, growing = [], [1]
    loop.append(loop)
    kept = {"user": "ann", "at": Point(1), "list": growing}
    left_out = {"lock": threading.Lock(), "loop": loop, object(): 1}
    left_out["key"] = {"in": pydantic.SecretStr("hunter2")}
    builder = StateGraph(State).add_node("ask", lambda state: interrupt("?") and None)
    builder.add_conditional_edges(START, lambda state: growing.append(object()) or "ask")
    saver = InMemorySaver(types=[Point])
    graph = builder.compile(saver)
    graph.invoke({}, {**T, "metadata": kept | left_out})
    own = {"source": "loop", "step": 0, "parents": {}, "user": "ann", "list": [1]}
    assert graph.get_state(T).metadata == {**own, "at": Point(1)}

    saver.types = ()
    assert graph.get_state(T).metadata == own
    assert graph.invoke(Command(resume=1), T) == {}
