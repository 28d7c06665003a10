"""A run's input, read into the writes of its first step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._state.isolation import attributes, shallow_copy
from .._state.patches import Write, left_at_default
from .._state.schema import ROOT
from .._types.control import MISSING, Command, Overwrite
from .._types.errors import InvalidUpdateError, UnknownKeyWarning
from .execute.node import read_patch
from .program import Plan, Task
from .run import RunState


@dataclass(slots=True)
class Entry:
    """A caller's input: the writes that start a new run, or else how to go on with an old one."""

    writes: list[Write] | None  # None to go on
    defaults: dict[str, Any]  # an input instance's, for the fields that have no value yet
    command: Command[Any] | None
    fit: Callable[[RunState, Entry, Any], Entry] | None = None  # to the thread, once it is loaded


class ReadInput(dict[str, Any]):
    """An input's writes, read before it was queued. To read it again would run validators twice."""

    defaults: dict[str, Any]


def read_input(run: RunState, given: Any) -> Entry:
    if given is None:
        return Entry(None, {}, None)
    if isinstance(given, Command):
        if given.resume is MISSING and given.update is None and not given.goto:
            raise InvalidUpdateError("The input Command is empty. Give it resume, update or goto.")
        return Entry(None, {}, given)
    channels = run.program.channels
    if type(given) is dict and channels.takes_as_given(given):
        return Entry(list(given.items()), {}, None)
    if type(given) is ReadInput:
        writes = read_patch(run, dict(given), "The input")
        return Entry(writes, given.defaults, None)
    accepted = channels.input
    if channels.aliases and isinstance(given, dict):
        given = {channels.aliases.get(key, key): value for key, value in given.items()}
    if accepted.kind == "pydantic" and isinstance(given, dict):
        given = _from_model(run, given)
    writes = read_patch(run, given, "The input")
    for name, _ in writes:
        if name not in accepted.fields:
            text = f"The input has {name!r}, which is not in {accepted.name}, so it is dropped."
            run.warn(UnknownKeyWarning(f"{text} Add it to the input schema."))
    defaults = {}
    if type(given) is not dict and (fields := attributes(given)) and not channels.is_root:
        unset = left_at_default(given, fields).intersection(accepted.fields, channels.names)
        defaults = {name: shallow_copy(fields[name]) for name in unset}
        if not hasattr(given, "model_fields_set"):  # a dataclass may have been given its default
            writes += [(n, defaults[n]) for n in defaults if not channels.fields[n].reducer]
    return Entry([write for write in writes if write[0] in accepted.fields], defaults, None)


def _from_model(run: RunState, given: dict[str, Any]) -> dict[str, Any]:
    """The input, validated here if the barrier will not use this model."""
    channels = run.program.channels
    model = channels.input.source
    if model is channels.state.source:
        return given
    from .._state.validation import build

    known = {name: value for name, value in given.items() if name in channels.input.fields}
    checked = build(model, known, "The input")
    return {**given, **{name: getattr(checked, name) for name in known}}


def seed(run: RunState, given: Any, *, is_persistent: bool) -> Entry:
    """A subgraph's input from its parent: values to start from, which no reducer sees.

    One that keeps its state merges its conversations, where ids keep a message from coming twice.
    """
    channels = run.program.channels
    if channels.is_root:
        if is_persistent and given is not None and _is_merged(run, ROOT):
            return Entry([(ROOT, channels.prepared[ROOT](given))], {}, None)
        return Entry([(ROOT, Overwrite(given))], {}, None)
    entry = read_input(run, {} if given is None else given)
    writes = entry.writes or []
    for place, (name, value) in enumerate(writes):
        if (reducer := channels.fields[name].reducer) and type(value) is not Overwrite:
            whole = value if is_persistent and _is_merged(run, name) else Overwrite(value)
            writes[place] = name, reducer.prepare(whole) if reducer.prepare else whole
    return entry


def _is_merged(child: RunState, name: str) -> bool:
    """Not if the parent gathers the field with another reducer, which gives its messages no ids."""
    assert child.caller is not None
    parent = child.caller.step.run.program.channels
    return name in child.program.channels.prepared and bool(
        child.caller.task.origin or name in parent.prepared or not parent.reducers.get(name)
    )


def begin(run: RunState, entry: Entry, values: dict[str, Any]) -> None:
    """Plan the input step, on top of the values that earlier runs have left."""
    if entry.defaults:
        values = {**entry.defaults, **values}
    run.values = run.program.channels.with_defaults(values, for_input=True)
    run.plan = Plan((Task(run.program.start, entry.writes),))
