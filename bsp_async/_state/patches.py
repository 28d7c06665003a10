"""Turns a patch into writes, leaving out what the node only handed back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from .._types.control import MISSING, Overwrite, as_edit
from .._types.errors import InvalidUpdateError, listed
from .channels import Channels
from .isolation import COPIERS, attributes, looks_same, same, shallow_copy
from .reducers import Reducer, WriteRejected
from .schema import ROOT, read_schema
from .views import Received

Write = tuple[str, Any]


class NodeInput(NamedTuple):
    """What one attempt was given, to tell what it wrote from what it only handed back."""

    state: Any
    handed: Mapping[str, Any]  # the object that each field of `state` held
    original: Mapping[str, Any]
    handed_back: list[str]  # filled in with the reducer fields that came back
    unedited: Mapping[str, Any]  # with a deep copy: a shallow one of that, from before the call


def writes_of(
    channels: Channels, patch: Any, given: NodeInput | None, writer: str
) -> list[Write] | None:
    """None when `patch` is no kind of patch. Unknown keys are still in the result."""
    if channels.is_root:
        return [(ROOT, patch)]
    if isinstance(patch, Mapping):
        pairs, is_whole = list(patch.items()), given is not None and patch is given.state
    elif (fields := attributes(patch)) is not None:
        pairs, is_whole = _instance_writes(channels, patch, fields, given, writer)
    else:
        return None
    if given is None:
        return pairs
    news = ((name, _new_part(channels, name, value, given, is_whole)) for name, value in pairs)
    return [(name, value) for name, value in news if value is not MISSING]


def maybe_doubled(channels: Channels, patch: Any, given: NodeInput) -> list[str]:
    """The sums that `{**state, ...}` adds to themselves. They are written, as they may be meant."""
    handed = given.handed
    if type(patch) is not dict or patch is given.state or not patch.keys() >= handed.keys():
        return []
    carried = [name for name, value in handed.items() if patch[name] is value]
    containers = [name for name in carried if COPIERS[type(handed[name])]]
    if not any(looks_same(handed[name], given.original[name]) for name in containers):
        return []
    sums = [n for n in carried if (r := channels.reducers.get(n)) and r.kind == "append"]
    return [n for n in sums if type(handed[n]) in (int, float, str, tuple) and handed[n]]


def _new_part(channels: Channels, name: str, value: Any, given: NodeInput, is_whole: bool) -> Any:
    """What to write for a returned value. Reducing a field with itself would double it."""
    if value is not given.handed.get(name, MISSING):
        return value
    field = channels.fields.get(name)
    if field is None:
        return MISSING  # a managed field
    # Equal numbers are often one object, so for them identity alone proves nothing.
    if field.reducer is None or not (is_whole or COPIERS[type(value)]):
        return value
    given.handed_back.append(name)
    original = given.original.get(name, MISSING)
    if looks_same(value, original):
        return MISSING
    if name in given.unedited and looks_same(value, given.unedited[name]):
        # Any edit is deep inside, where without the deep copy it would have been shared.
        return MISSING if same(value, original) else as_edit(value)
    edits = _edits(field.reducer, original, value)
    return as_edit(value) if edits is None else edits


def _edits(reducer: Reducer, original: Any, value: Any) -> Any:
    """A write that turns `original` into its edited copy, and undoes no sibling's. Or None."""
    if reducer.traits is not None and isinstance(value, list):
        return reducer.traits.edits(original, value)
    added = _additions(original, value) if type(original) is type(value) else None
    if reducer.kind != "other":
        is_fit = isinstance(value, list if reducer.kind == "append" else dict | set)
        return added if is_fit else None if COPIERS[type(value)] else value
    with suppress(WriteRejected):  # only a trial can tell what a user's own reducer does
        if added is not None and same(reducer.fold(original, [added]), value):
            return added
    return value


def _additions(original: Any, value: Any) -> Any:
    """The items or keys that are new. None if there is more to the edit than that."""
    if isinstance(value, list):
        kept = value[: len(original)]
        is_grown = looks_same(kept, original) or same(kept, original)
        return value[len(original) :] if is_grown else None
    if isinstance(value, set):
        return value - original if value >= original else None
    if not (isinstance(value, dict) and value.keys() >= original.keys()):
        return None
    changed = shallow_copy(value)
    for key, item in original.items():
        if same(value[key], item):
            del changed[key]
    return changed


def _instance_writes(
    channels: Channels, patch: Any, fields: dict[str, Any], given: NodeInput | None, writer: str
) -> tuple[list[Write], bool]:
    """The fields that the author of an instance meant, and whether it is a copy of their state."""
    if hasattr(patch, "model_fields_set"):
        if given is not None and isinstance(patch.model_fields_set, Received):
            return list(fields.items()), True
        return [(name, fields[name]) for name in fields if name in patch.model_fields_set], False
    unset = left_at_default(patch, fields)
    explicit = [(name, value) for name, value in fields.items() if name not in unset]
    if given is None or type(patch) is not type(given.state):
        return explicit, False
    declared = read_schema(type(patch)).fields
    carried = [name for name, value in fields.items() if value is given.handed.get(name, MISSING)]
    if patch is given.state or any(
        COPIERS[type(fields[name])]
        or (name not in unset and declared[name].default and not declared[name].reducer)
        for name in carried
    ):
        return list(fields.items()), True
    # A dataclass does not record which arguments it was given.
    unclear = [
        name
        for name, field in channels.fields.items()
        if name in fields
        and (
            name in carried and name not in unset
            if field.reducer
            else name in unset and not same(fields[name], given.original.get(name, fields[name]))
        )
    ]
    if unclear:
        raise InvalidUpdateError(
            f"{writer} returned a new {type(patch).__name__}, which does not tell whether it "
            f"means to write {listed(unclear)}. Return a dict of only the fields to write."
        )
    return explicit, False


def left_at_default(instance: Any, fields: Mapping[str, Any]) -> set[str]:
    """The fields that an instance's author did not give, as far as can be told."""
    if hasattr(instance, "model_fields_set"):
        return set(fields).difference(instance.model_fields_set)
    declared = read_schema(type(instance)).fields
    return {
        name
        for name, value in fields.items()
        if name not in declared or ((default := declared[name].default) and same(value, default()))
    }


def as_patch(channels: Channels, writes: Iterable[Write]) -> Any:
    """Writes as a reader sees them: one value for each field, safe to edit."""
    patch: dict[str, Any] = {}
    for name, value in writes:
        patch[name] = (
            shallow_copy(value)
            if name not in patch
            else _combine(channels, name, patch[name], value)
        )
    return patch.get(ROOT) if channels.is_root else patch


def _combine(channels: Channels, name: str, first: Any, second: Any) -> Any:
    if isinstance(first, Overwrite) or isinstance(second, Overwrite):
        return first if isinstance(first, Overwrite) else second
    reducer = channels.fields[name].reducer
    if (
        reducer
        and type(first) is type(second) is list
        and (reducer.kind == "append" or reducer.prepare)
    ):
        first.extend(second)
        return first
    try:
        return reducer.fold(first, [second]) if reducer else second
    except WriteRejected:  # the reducer's two arguments differ in type, so writes do not combine
        return second
