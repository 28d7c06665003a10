"""Which of a changed class's code runs on a saved instance, and which does not."""

import dataclasses
import datetime as dt
import enum
import uuid
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any, Generic, TypeVar

import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field, create_model, model_validator

from bsp_async import SerializationError
from tests.storage.test_classes import carry

Item = TypeVar("Item")
TO_CENTS = AfterValidator(lambda n: 100 * n)


def holder(hint):
    return create_model("Holder", x=(hint, ...))


def reloaded(value, new):
    return carry(value, [type(value)], [new])


@pytest.mark.parametrize(
    ("old", "given", "new", "expected"),
    [
        (
            Annotated[int, Field(le=9), TO_CENTS],
            5,
            Annotated[int, Field(le=9), TO_CENTS] | None,
            500,
        ),
        (Annotated[int, TO_CENTS], 5, Annotated[int, TO_CENTS, Field(gt=0)], 500),
        (Annotated[int, TO_CENTS], 5, Annotated[Decimal, TO_CENTS], Decimal(500)),
        (Annotated[int, TO_CENTS], -5, Annotated[int, TO_CENTS, AfterValidator(abs)], 500),
        (list[Annotated[int, TO_CENTS]], [5], Sequence[Annotated[int, TO_CENTS]], [500]),
        (list[pydantic.Base64Str], ["aGk="], list[pydantic.Base64Str | None], ["hi"]),
        (
            Annotated[int, AfterValidator(str)],
            5,
            Annotated[int, Field(gt=0), AfterValidator(str)],
            "5",
        ),
        (str, "a", pydantic.SecretStr, pydantic.SecretStr("a")),
    ],
)
def test_a_value_goes_through_each_validator_once(old, given, new, expected):
    loaded = reloaded(holder(old)(x=given), holder(new)).x
    assert (loaded, type(loaded)) == (expected, type(expected))


def test_a_decorated_validator_is_spared_and_a_new_constraint_is_not():
    def define(hint):
        cents = pydantic.field_validator("x")(lambda n: 100 * n)
        return create_model("Price", x=(hint, ...), __validators__={"cents": cents})

    assert reloaded(define(int)(x=5), define(int | None)).x == 500
    with pytest.raises(SerializationError, match="'x'"):
        reloaded(define(int)(x=5), define(Annotated[int, Field(lt=0)]))


def test_a_bound_that_is_read_from_the_clock_is_no_change():
    today, tomorrow = dt.date(2026, 1, 1), dt.date(2026, 1, 2)
    old, new = (holder(Annotated[dt.date, Field(ge=day)]) for day in (today, tomorrow))
    assert reloaded(old(x=today), new).x == today


def test_only_a_new_model_validator_runs_when_no_field_has_changed():
    class Old(BaseModel):
        cents: int

        @model_validator(mode="before")
        @classmethod
        def parse(cls, data):
            return {"cents": 100 * data["dollars"]}

    class Rounded(Old):
        @model_validator(mode="after")
        def round(self):
            self.cents += 1
            return self

    old = create_model("Money", __base__=Old)(dollars=2)
    noted = create_model("Money", __base__=Old, note=(str, ""))
    assert vars(reloaded(old, noted)) == {"cents": 200, "note": ""}
    assert reloaded(old, create_model("Money", __base__=Rounded)).cents == 201
    listed = holder(list[type(old)]).model_construct(x=[old])
    assert reloaded(listed, holder(Sequence[type(old)])).x == [old]


def test_a_base_class_sees_no_new_subclass():
    class Plugin(BaseModel):
        def __init_subclass__(cls):
            registry.append(cls)

    registry = []
    old, new = (create_model("Tool", __base__=Plugin, x=(kind, ...)) for kind in (str, int))
    assert reloaded(old(x="5"), new).x == 5 and registry == [old, new]


def test_a_generic_classes_arguments_change_only_its_fields():
    @dataclasses.dataclass
    class Box(Generic[Item]):
        value: Annotated[Item, Field(alias="v")]

        def __post_init__(self):
            self.value *= 2

    class Crate(BaseModel, Generic[Item]):
        value: Item

    assert reloaded(holder(Box[str])(x={"v": "5"}), holder(Box[int])).x.value == 55
    assert reloaded(holder(Box[int])(x={"v": 5}), holder(Box[int] | None)).x.value == 10
    assert reloaded(Crate[str](value="5"), Crate[int]) == Crate[int](value=5)


def test_a_class_that_no_schema_names_any_more_is_coerced_once_it_is_listed():
    colour = enum.StrEnum("Colour", "RED")
    old, new = holder(colour)(x="red"), holder(str)
    with pytest.raises(SerializationError, match=r"Colour.*no schema.*types=.*coerced"):
        reloaded(old, new)
    assert type(carry(old, [type(old)], [new, colour]).x) is str


@pytest.mark.parametrize("wrap", [lambda make: make, pydantic.AliasGenerator])
def test_an_alias_generator_renames_a_plain_dataclasses_field(wrap):
    config = {"__pydantic_config__": {"alias_generator": wrap(lambda name: f"item_{name}")}}
    old = dataclasses.make_dataclass("Line", [("item_qty", int)])
    new = dataclasses.make_dataclass("Line", [("qty", int, 1)], namespace=config)
    assert reloaded(old(7), new).qty == 7


@pytest.mark.parametrize("is_model", [True, False])
def test_what_was_derived_from_a_coerced_field_follows_it_and_the_rest_stays(is_model):
    def define(kind):
        def derive(self, *_):
            self._triple, self._id, self._notes = 3 * self.x, uuid.uuid4(), []

        if not is_model:
            return dataclasses.make_dataclass(
                "P", [("x", kind)], namespace={"__post_init__": derive}
            )

        class P(BaseModel):
            x: kind
            _triple: Any
            _id: Any
            _notes: Any
            model_post_init = derive

        return P

    old = define(str)(x="5")
    old._notes.append("kept")
    loaded = reloaded(old, define(int))
    assert (loaded._triple, loaded._id, loaded._notes) == (15, old._id, ["kept"])
