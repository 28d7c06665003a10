"""Tells whether an early attempt saw what the real one would see. Pure.

Each field has a version, which names the ordered writes that made it. Equal versions mean that the
same writes went through the same reducers. Equal values would not be enough to go by, since a
shared object may have been edited and handed back.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from ..._engine.outcome import Outcome
from ..._engine.program import Program, Task

Versions = dict[str, int]
Seen = tuple[int, ...]  # the versions of the fields that a task is shown


class Provenance:
    def __init__(self, program: Program) -> None:
        self.committed: Versions = {}
        self._numbers = count(1)
        # By step index: a number for each outcome, and for each sequence of writes to a field.
        self._known: defaultdict[int, dict[object, int]] = defaultdict(dict)
        validator = program.channels.validator
        self._sees_all = validator is not None and validator.links_fields

    def copy(self, index: int, outcome: Outcome) -> Outcome:
        """A copy to route, which still stands for the same writes."""
        twin = copy.copy(outcome)
        self._known[index][twin] = self._number(index, outcome)
        return twin

    def advance(self, versions: Versions, index: int, outcomes: Sequence[Outcome]) -> Versions:
        writers: dict[str, list[int]] = {}
        for outcome in outcomes:
            number = self._number(index, outcome)
            for name, _ in outcome.writes:
                writers.setdefault(name, []).append(number)
            for name in outcome.handed_back:
                writers.setdefault(name, []).append(number)
        advanced = dict(versions)
        for name, numbers in writers.items():
            advanced[name] = self._number(index, (name, versions.get(name, 0), *numbers))
        return advanced

    def commit(self, index: int, outcomes: Sequence[Outcome]) -> None:
        self.committed = self.advance(self.committed, index, outcomes)
        del self._known[index]

    def seen_by(self, task: Task, versions: Versions) -> Seen:
        if task.origin:
            return ()
        names = sorted(versions) if self._sees_all else task.node.view.names
        return tuple([versions.get(name, 0) for name in names])

    def _number(self, index: int, what: object) -> int:
        known = self._known[index]
        return known.get(what) or known.setdefault(what, next(self._numbers))
