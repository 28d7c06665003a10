"""Patches that wait in the store, as queued inputs and signals do."""

import uuid
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import pytest

from bsp_async import CheckpointError, Overwrite, SerializationError, UntrackedValue
from bsp_async._graph.definition import definition_of
from bsp_async._journal.versions import NewerVersion, dump_patch, load_patch
from bsp_async.checkpoint import InMemorySaver
from tests.deploys.kit import One, Two, guarded, strict, tolerant
from tests.durable.kit import sketch

SAVER = InMemorySaver()


def program(state, upgrade=None):
    options = {"version": 2, "upgrades": {1: upgrade}} if upgrade else {}
    return definition_of(sketch("START a", state=state).compile(**options)).program


def carried(patch, upgrade, state=Two):
    data = dump_patch(program(One), SAVER, patch, "the signal")
    return load_patch(program(state, upgrade), SAVER, data, 1)


def with_defaults(values):
    values = {"price": 0, "log": []} | values
    return strict(values) | {"currency": uuid.uuid4().hex}


@pytest.mark.parametrize("upgrade", [tolerant, with_defaults])
@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        ({}, {}),
        ({"price": 0}, {"cents": 0}),
        ({"log": ["a"]}, {"events": ["a"]}),
        ({"log": Overwrite([]), "price": 2.5}, {"events": Overwrite([]), "cents": 250}),
    ],
)
def test_a_patch_is_upgraded_and_gains_no_default(patch, expected, upgrade):
    assert carried(patch, upgrade) == expected
    assert carried(patch, None, One) == patch


def test_a_function_that_returns_early_adds_no_default_either():
    assert carried({"price": 2.5}, guarded) == {"cents": 250}
    assert carried({"cents": 1}, lambda values: values and tolerant(values)) == {"cents": 1}


def test_items_that_each_get_a_fresh_id_become_instances():
    @dataclass
    class Event:
        text: str
        id: str

    def upgrade(values):
        return {"events": [{"text": t, "id": uuid.uuid4().hex} for t in values.get("log", ())]}

    [event] = carried({"log": ["a"]}, upgrade, TypedDict("Typed", {"events": list[Event]}))[
        "events"
    ]
    assert (type(event), event.text) == (Event, "a")


def test_a_function_that_needs_a_field_which_the_patch_lacks_is_told_so():
    with pytest.raises(CheckpointError, match="if 'price' in values"):
        carried({"log": ["a"]}, strict)


def test_a_newer_patch_is_refused():
    data = dump_patch(program(Two, strict), SAVER, {"cents": 1}, "the signal")
    with pytest.raises(NewerVersion, match="saved by version 2"):
        load_patch(program(One), SAVER, data, 2)


@pytest.mark.parametrize(
    ("patch", "text"),
    [({"a": object()}, "field 'a' of the signal"), ({"client": 1}, "the signal: it has 'client'")],
)
def test_what_cannot_be_saved_is_named(patch, text):
    class Live(TypedDict):
        a: Any
        client: Annotated[Any, UntrackedValue]

    with pytest.raises(SerializationError, match=text):
        dump_patch(program(Live), SAVER, patch, "the signal")
