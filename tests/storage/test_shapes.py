"""What counts as a change to a class."""

import dataclasses
import enum
import re
import typing
from decimal import Decimal
from typing import Annotated, Any, Literal, NewType, NotRequired, Optional, TypedDict, Union

import pydantic
import pytest
import typing_extensions
from pydantic import AfterValidator, Field, PlainSerializer
from typing_extensions import TypeAliasType

from bsp_async import SerializationError
from bsp_async.checkpoint._codec.codec import Codec
from bsp_async.checkpoint._codec.shapes import describe, shape_of
from tests.storage.test_classes import carry
from tests.storage.values import Colour, Point


class Tree(TypedDict):
    size: int
    parts: NotRequired[list["Tree"]]


class Everything(pydantic.BaseModel, str_strip_whitespace=True):
    number: Annotated[Decimal, Field(ge=Decimal("0.5")), AfterValidator(abs)]
    text: str | None = Field(None, pattern=re.compile("é+"), max_length=5)
    choice: Literal["a", 1, None, Colour.RED]
    nested: dict[str, tuple[Point, ...]]
    box: typing_extensions.TypedDict("Box", {"size": NotRequired[int]})

    @pydantic.field_validator("text")
    @classmethod
    def tidy(cls, value):
        return value

    @pydantic.model_validator(mode="after")
    def check(self):
        return self


def test_a_stamp_is_the_same_in_every_process_and_version():
    assert (
        shape_of(Everything).stamp.hex()
        == "2aee6613668ddfdaa54a31f1afab2c53b557565dbba931e5e875b9b7fa5a1741"
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Optional[int], None | int),  # noqa: UP045
        (Union[str, int], int | str),  # noqa: UP007
        (typing.List[int], list[int]),  # noqa: UP006
        (dict[Any, Any], dict),
        (Literal["a", "b"], Literal["b", "a"]),
        (NewType("Id", int), TypeAliasType("Id", int)),
        (Annotated[int, "words", max, Field(description="words"), PlainSerializer(str)], int),
        (TypedDict("A", {"a": int, "b": str}), TypedDict("B", {"b": str, "a": int})),
    ],
)
def test_another_spelling_is_no_change(one, other):
    assert describe(one) == describe(other)


def test_each_real_change_shows():
    hints = [
        *(int, str, int | None, list[int], list[str], tuple[int], tuple[int, ...], Literal[1]),
        *(Literal["1"], Annotated[int, Field(gt=0)], Annotated[int, Field(gt=1)]),
        *(Annotated[int, AfterValidator(abs)], TypedDict("A", {"a": int})),
        *(TypedDict("A", {"a": str}), TypedDict("A", {"a": NotRequired[int]})),
    ]
    assert len(set(map(describe, hints))) == len(hints)


def test_docs_defaults_order_and_postponed_annotations_are_no_change():
    old = pydantic.create_model("M", a=(int, 1), b=(list[Point], ...))
    new = pydantic.create_model(
        "M", __doc__="Words.", b=("list[Point]", []), a=(int, Field(2, description="Words."))
    )
    plain = dataclasses.make_dataclass("M", [("a", "int"), ("b", list[Point])])
    assert shape_of(old).stamp == shape_of(new).stamp
    assert all(shape_of(plain).still_holds(name, shape_of(old).all_marks) for name in "ab")


def test_typed_dicts_that_all_refer_to_each_other_are_described_once_each():
    kinds = [TypedDict(f"Kind{n}", {f"key{n}": int}) for n in range(15)]
    for kind in kinds:
        kind.__annotations__["next"] = Union[tuple(kinds)]  # noqa: UP007
    assert describe(kinds[0]).count(": int") == 15


def test_a_recursive_typed_dict_is_coerced_at_every_depth():
    old, new = (dataclasses.make_dataclass("Box", [("tree", hint)]) for hint in (dict, Tree))
    loaded = carry(old({"size": "1", "parts": [{"size": "2", "more": 3}]}), [old], [new])
    assert loaded.tree == {"size": 1, "parts": [{"size": 2, "more": 3}]}


def test_a_recursive_model_is_coerced_at_every_depth():
    def define(kind):
        class Node(pydantic.BaseModel):
            size: kind
            parts: list["Node"] = []

        return Node

    old, new = define(str), define(int)
    loaded = carry(old(size="1", parts=[old(size="2")]), [old], [new])
    assert loaded == new(size=1, parts=[new(size=2)])


def test_a_root_model_and_an_extra_that_became_a_field_are_coerced():
    old, new = (type("Ids", (pydantic.RootModel[list[kind]],), {}) for kind in (str, int))
    assert carry(old(["1"]), [old], [new]) == new([1])
    config = pydantic.ConfigDict(extra="allow")
    old = pydantic.create_model("M", __config__=config)
    new = pydantic.create_model("M", __config__=config, size=(int, 0))
    assert carry(old(size="1", more=2), [old], [new]) == new(size=1, more=2)


@pytest.mark.parametrize("kind", [enum.Enum, enum.IntEnum, enum.Flag])
def test_a_renumbered_member_is_never_taken_for_another(kind):
    old, grown, shrunk = (kind("Level", names) for names in ("A B C", "A NEW B C", "A C"))
    assert carry(old.B, [old], [grown]) is grown.B
    if kind is enum.Flag:
        assert carry(old.B | old.C, [old], [grown]) == grown.B | grown.C
    with pytest.raises(SerializationError, match="no longer has a member"):
        carry(old.B, [old], [shrunk])


def test_a_renamed_member_is_found_by_its_text_or_an_alias():
    old, new = (
        enum.Enum("Level", {"A": "a", "B": 2}),
        enum.Enum("Level", {"X": "a", "Y": 2, "B": 2}),
    )
    assert carry(list(old), [old], [new]) == [new.X, new.Y]


def test_a_value_is_identified_alike_before_and_after_a_change():
    old, new = (dataclasses.make_dataclass("Job", [("n", hint)]) for hint in (int, int | None))
    assert Codec([old]).identify(old(1), "x") == Codec([new]).identify(new(1), "x")
