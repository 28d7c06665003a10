"""Which classes a codec finds, and what happens when they change between saving and loading."""

import dataclasses
import enum
import subprocess
import sys
from collections import namedtuple
from functools import cached_property
from typing import Annotated, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import pydantic
import pytest

from bsp_async._types.errors import SerializationError
from bsp_async.checkpoint._codec.codec import Codec
from tests.storage.values import Colour, Frozen, Inner, Outer, Point, shape

T = TypeVar("T")


def carry(value, writer, reader=None):
    return Codec(reader or writer).decode(Codec(writer).encode(value, "field 'x'"))


@dataclasses.dataclass
class Tree:
    children: "list[Tree]"
    mixed: "dict[OnlyForTypeCheckers, Frozen] | None" = None  # noqa: F821


class Base(TypedDict):
    tree: NotRequired["Tree"]


class State(Base):
    other: int


class Box(pydantic.BaseModel, Generic[T]):
    item: T


class Holder(NamedTuple):
    items: list["Frozen"]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (State, Tree([Tree([])], {"a": Frozen(1)})),
        (Annotated[list[Point | None], max], Point(1)),
        (dict[str, tuple[Outer, ...]], Inner()),
        (Literal[Colour.RED], Colour.RED),
        (NewType("Id", Frozen), Frozen(1)),
        (Holder, Frozen(1)),
        (Box[Frozen], [Box[Frozen](item=Frozen(1)), Box(item=1)]),
        (pydantic.RootModel[list[int]], pydantic.RootModel[list[int]]([1])),
    ],
)
def test_classes_are_found_however_a_schema_mentions_them(annotation, value):
    assert shape(carry(value, [annotation])) == shape(value)


def test_an_unlisted_class_is_refused_with_the_way_to_list_it():
    with pytest.raises(SerializationError, match=r"field 'x'.*types=\[Frozen\]"):
        carry(Frozen(1), [])
    with pytest.raises(SerializationError, match=r"Frozen.*types="):
        carry(Frozen(1), [Frozen], [int])


def test_loading_runs_no_initialiser_or_validator_again():
    @dataclasses.dataclass
    class Counted:
        number: int

        def __post_init__(self):
            self.number += 1
            self.double = 2 * self.number

        @cached_property
        def handle(self):
            return object()

    class Doubled(pydantic.BaseModel):
        number: Annotated[int, pydantic.AfterValidator(lambda n: 2 * n)]
        _calls: list[Point] = pydantic.PrivateAttr(default_factory=list)

    counted, doubled = Counted(1), Doubled(number=1)
    assert counted.handle
    doubled._calls.append(Point(1))
    loaded = carry([counted, doubled], [Counted, Doubled])
    assert vars(loaded[0]) == {"number": 2, "double": 4}
    assert loaded[1] == doubled


@pytest.mark.parametrize("plain", ["a", 1, 1.5, b"a", [1], (1,), {"a": 1}, {1}, frozenset({1})])
def test_a_listed_subclass_of_a_builtin_keeps_its_class(plain):
    subclass = type("Sub", (type(plain),), {"__str__": lambda self: "masked"})
    value = subclass(plain)
    value.note = "kept"
    loaded = carry(value, [subclass])
    assert (type(loaded), loaded, loaded.note) == (subclass, plain, "kept")


def a_dataclass(**defaults):
    fields = [(n, int) if d is ... else (n, int, d) for n, d in defaults.items()]
    return dataclasses.make_dataclass("Order", fields)


def a_model(**defaults):
    return pydantic.create_model("Order", **{n: (int, d) for n, d in defaults.items()})


def a_pydantic_dataclass(**defaults):
    body = {name: pydantic.Field(default) for name, default in defaults.items()}
    body["__annotations__"] = dict.fromkeys(defaults, int)
    return pydantic.dataclasses.dataclass(type("Order", (), body))


def a_named_tuple(**defaults):
    return namedtuple("Order", defaults, defaults=[d for d in defaults.values() if d is not ...])


@pytest.mark.parametrize("define", [a_dataclass, a_model, a_pydantic_dataclass, a_named_tuple])
def test_a_class_may_lose_a_field_or_gain_one_with_a_default(define):
    old, new, strict = define(a=..., b=...), define(a=..., c=3), define(a=..., c=...)
    assert carry(old(a=1, b=2), [old], [new]) == new(a=1)
    with pytest.raises(SerializationError, match=r"Order has a field 'c' with no default"):
        carry(old(a=1, b=2), [old], [strict])


def test_a_removed_enum_member_or_a_change_of_kind_is_an_error():
    old, new = enum.Enum("Order", {"A": 1, "B": 2}), enum.Enum("Order", {"A": 1})
    with pytest.raises(SerializationError, match="no longer has a member"):
        carry(old.B, [old], [new])
    with pytest.raises(SerializationError, match="another kind of class"):
        carry(old.A, [old], [a_model(a=1)])


def test_two_classes_of_one_name_are_never_mixed_up():
    first, second, twin = a_dataclass(a=1), a_dataclass(a=1), a_dataclass(a=1)
    first.__module__, second.__module__, twin.__module__ = "shop", "bank", "shop"
    assert carry([first(), second()], [first, second]) == [first(), second()]
    with pytest.raises(SerializationError, match="another class of that name"):
        carry(twin(), [first, twin])


SCRIPT = """
import dataclasses, sys
from bsp_async.checkpoint._codec.codec import Codec

@dataclasses.dataclass
class Order:
    number: int

if __name__ == "__main__":
    codec = Codec([Order])
    order, message = codec.decode(sys.stdin.buffer.read())
    assert order == Order(1) and message.tool_calls[0]["name"] == "look"
    sys.stdout.buffer.write(codec.encode([order, message], "x"))
"""


def test_a_scripts_classes_and_unlisted_messages_pass_between_processes(tmp_path):
    messages = pytest.importorskip("langchain_core.messages")
    script = tmp_path / "shop.py"
    script.write_text(SCRIPT)
    imported = {"__name__": __name__}
    exec(SCRIPT, imported)
    message = messages.AIMessage("hi", tool_calls=[{"name": "look", "args": {"a": 1}, "id": "1"}])
    codec, value = Codec([imported["Order"]]), [imported["Order"](1), message]
    done = subprocess.run(
        [sys.executable, script], input=codec.encode(value, "x"), stdout=subprocess.PIPE, check=True
    )
    assert b"__main__:Order" in done.stdout
    assert shape(codec.decode(done.stdout)) == shape(value)
