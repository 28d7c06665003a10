"""Puts saved values, and patches to them, through a graph's `upgrades`.

- A function is handed plain data. What it leaves alone comes back exactly as it was saved. What it
  changes is *touched*, and the `Layout` then fits that to its field's type.
- A function is written for a state, and a patch is only a part of one. So it is handed the state
  with the patch's values in place, and the new patch is what its result owes to those values.
- Nothing declares what a function derives from what. So it is called again with each of the patch's
  values changed or left out, and what differs then belongs to the patch. A default does not.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from .._engine.program import Program
from .._types.control import MISSING
from .._types.errors import CheckpointError, nearest
from ..checkpoint._codec.codec import Codec
from ..checkpoint._codec.plain import Encoded, PlainReader
from ..checkpoint._codec.shapes import Marks
from .deploy import layout_of

Values = dict[str, Any]
Fields = Mapping[str, Encoded]

_NOT_EMPTY: dict[type, Any] = {str: "?", int: 1, float: 1.0, bool: True, list: [0], dict: {"?": 0}}


class UpgradeFailed(CheckpointError):
    """One of a graph's `upgrades` raised, or returned something other than values."""


class Upgrade:
    """From one version to the program's. `marks` are those with which the values were saved."""

    def __init__(self, program: Program, codec: Codec, version: int, marks: Marks | None) -> None:
        self.reader = PlainReader(codec)
        self.touched: set[str] = set()
        self._program, self._layout, self._marks = program, layout_of(program, codec), marks
        self._steps = sorted(step for step in program.upgrades.items() if step[0] >= version)

    def state(self, state: Fields, given: Fields) -> Values:
        """`given` is an input that is still to be applied, and that a function may count on."""
        try:
            after = self._run(state)
        except UpgradeFailed:
            if not (lent := {name: given[name] for name in given if name not in state}):
                raise
            after, owed = self._owed_to(lent, state)
            after = {name: value for name, value in after.items() if name not in owed}
        return {name: self._settled(name, value, state) for name, value in after.items()}

    def patch(self, patch: Fields, state: Fields) -> Values:
        """Of whole values, as a payload has them."""
        after, owed = self._owed_to(patch, state)
        return {name: self._settled(name, after[name], patch) for name in owed}

    def writes(self, rows: list[list[Encoded]], state: Fields) -> list[list[Any]]:
        """Rows of `[field, value]`, with a third item if the value replaces the field's."""
        upgraded = []
        for group in _distinct(rows):
            patch = {name: row[1] for name, row in group.items()}
            after, owed = self._owed_to(patch, state)
            for name, source in owed.items():
                value, replaces = after[name], group[source][2:]
                if self._program.channels.reducers.get(name) and not replaces:
                    value = self._less_defaults(name, value, source, {**state, **patch})
                upgraded.append([name, self._settled(name, value, patch), *replaces])
        return upgraded

    def names_of(self, name: str, state: Fields) -> list[str]:
        """The fields that a field of the state has become."""
        return list(self._owed_to({name: state[name]}, state)[1]) if name in state else [name]

    def _run(self, fields: Fields, changed: Values | None = None) -> Values:
        values = {name: self.reader.plain_again(value) for name, value in fields.items()}
        values = {name: v for name, v in (values | (changed or {})).items() if v is not MISSING}
        for version, function in self._steps:
            which = f"upgrades[{version}] of graph {self._program.name!r}"
            had = set(values)
            try:
                values = function(values)
            except Exception as error:
                raise UpgradeFailed(_raised(which, error, fields)) from error
            if not isinstance(values, Mapping) or not all(type(key) is str for key in values):
                raise UpgradeFailed(
                    f"{which} returned {type(values).__name__}. It must return a dict of version "
                    f"{version + 1}'s values, by field."
                )
            values = dict(values)
            if version + 1 == self._program.version:
                self._refuse_strays(which, values.keys() - had)
        return values

    def _refuse_strays(self, which: str, added: set[str]) -> None:
        channels = self._program.channels
        for name in sorted(added.difference(channels.names)):
            raise UpgradeFailed(
                f"{which} added {name!r}, which is not a state field. "
                f"{nearest(name, channels.fields)} Nothing was changed."
            )

    def _try(self, fields: Fields, changed: Values | None = None) -> Values | None:
        with suppress(UpgradeFailed):
            return self._run(fields, changed)
        return None

    def _owed_to(self, patch: Fields, state: Fields) -> tuple[Values, dict[str, str]]:
        """The upgraded values, and for those that come of the patch, from which of its fields."""
        whole = {**state, **patch} if self._steps else patch
        after = self._run(whole)
        owed = {name: name for name in patch if name in after}
        # A reducer's write is not its field's value, so nothing is to be worked out from it.
        reducers = self._program.channels.reducers
        sources = [name for name in patch if not (name in after and reducers.get(name))]
        if len(owed) == len(after) or not sources:
            return after, owed
        trials = [
            (source, self._try(whole, {source: other}) or {})
            for source in sources
            for other in (
                *_unlike(self.reader.plain(patch[source])),
                *([self.reader.plain(state[source])] if source in state else ()),
            )
        ]
        without = [(source, self._try(whole, {source: MISSING})) for source in sources]
        before = self._try(state) or {}
        again = self._run(whole)  # what differs here is a fresh id or a time

        def differs(name: str, other: Values) -> bool:
            return self._differs(after[name], again.get(name), other.get(name, MISSING))

        for source, trial in trials:
            owed |= {n: source for n in after if n in trial and n not in owed and differs(n, trial)}
        # That a field is missing says less, since the function may have returned early.
        for source, rest in without:
            if rest is not None and (state or source not in owed.values()):
                left = (name for name in after if name not in owed)
                owed |= {n: source for n in left if differs(n, rest) and differs(n, before)}
        return after, owed

    def _differs(self, value: Any, again: Any, trial: Any) -> bool:
        if trial is MISSING or self.reader.alike(value, again):
            return not self.reader.alike(value, trial)
        kind = type(value)
        if kind is not type(trial) or kind is not type(again) or kind not in (list, dict):
            return kind is not type(trial)
        if kind is dict:
            value, again, trial = (list(one.values()) for one in (value, again, trial))
        return len(value) != len(trial) or any(map(self._differs, value, again, trial))

    def _less_defaults(self, name: str, write: Any, source: str, whole: Fields) -> Any:
        """Without the items that a function would add to an empty write too. The state has them."""
        given, added = self.reader.plain(whole[source]), None
        if self._steps and type(given) in (list, dict):
            added = (self._try(whole, {source: type(given)()}) or {}).get(name)
        if type(write) is type(added) is dict:
            return {
                key: item
                for key, item in write.items()
                if key in given or key not in added or not self.reader.alike(item, added[key])
            }
        if type(write) is type(added) is list:
            write = write.copy()
            for item in added:
                places = [n for n, own in enumerate(write) if self.reader.alike(own, item)]
                if places:
                    del write[places[-1]]
        return write

    def _settled(self, name: str, value: Any, saved: Fields) -> Any:
        """The value to go on with: what was saved if it will do, and plain data if nothing does."""
        reader, layout = self.reader, self._layout
        if name in saved and reader.alike(value, reader.plain(saved[name])):
            exact = reader.exact(saved[name])
            if exact is not MISSING and layout.takes(name, exact, self._marks):
                return exact
        self.touched.add(name)
        restored = reader.with_instances(value)
        return restored if layout.takes(name, restored, None) else value


def _distinct(rows: list[list[Any]]) -> Iterator[dict[str, list[Any]]]:
    """In order, and in as few groups as will keep a field from being in one twice."""
    group: dict[str, list[Any]] = {}
    for row in rows:
        if row[0] in group:
            yield group
            group = {}
        group[row[0]] = row
    if group:
        yield group


def _unlike(value: Any) -> Iterator[Any]:
    """Other values for the same field, to see what a function's result owes to this one."""
    kind = type(value)
    if kind not in _NOT_EMPTY:
        yield None if value is not None else "?"
    elif not value:
        yield kind(_NOT_EMPTY[kind])
    else:
        yield kind()
        if kind not in (bool, dict):
            yield value + value


def _raised(which: str, error: Exception, given: Fields) -> str:
    key = error.args[0] if isinstance(error, KeyError) and error.args else None
    if type(key) is str and key.isidentifier() and key not in given:
        return (
            f"{which} raised KeyError for {key!r}. A field that nothing has written yet is absent, "
            f"so allow for that: `if {key!r} in values:`. Nothing was changed."
        )
    return f"{which} raised {type(error).__name__}. Mend that function. Nothing was changed."
