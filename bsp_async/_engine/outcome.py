"""What execute hands to barrier and plan: an outcome for each task, in a write buffer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from .._state.built import Built
from .._state.patches import Write, as_patch
from .program import Program, Task


class Source(NamedTuple):
    """Where an outcome came from, for those who report or save it. The engine never reads it."""

    kind: Literal["node", "handler", "dropped"] = "node"
    attempt: int = 1
    failure: Exception | None = None  # of the node, if the task ended well in spite of it
    is_restored: bool = False  # from an earlier run


class Validated(NamedTuple):
    """What a model has made of a task's writes already. See `preview`."""

    values: dict[str, Any]  # of plain fields, where no other field has a say
    built: list[Built]


class Outcome:
    """What a finished task wrote, and where it said to go."""

    jumps: Sequence[Task] = ()  # those of `goto` and `sends` that a `Command` gave, not a router
    has_goto = False  # a `Command` gave one, if only END
    has_patch = True  # False when the node returned None
    handed_back: Sequence[str] = ()  # fields returned but not written, perhaps edited deep inside
    source = Source()
    validated: Validated | None = None

    def __init__(self, task: Task, writes: Sequence[Write]) -> None:
        self.task = task
        self.writes = writes
        self.goto: Sequence[Task] = ()
        self.sends: Sequence[Task] = ()
        self.follows_edges = True

    def patch(self, program: Program) -> Any:
        return as_patch(program.channels, self.writes) if self.has_patch else None


class SingleWrite(Outcome):
    """One object in place of three. A wide step keeps thousands, and each brings on collections."""

    @property
    def writes(self) -> Sequence[Write]:
        return ((self._field, self._value),)

    @writes.setter
    def writes(self, writes: Sequence[Write]) -> None:
        [(self._field, self._value)] = writes


class WriteBuffer:
    """A step's outcomes in plan order, and their writes by field. It lasts only for its step."""

    __slots__ = ("merged", "outcomes", "routing_outcomes", "writes")

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self.outcomes = outcomes
        # All that `plan` needs. A wide step leaves out each that goes the same way as the last.
        self.routing_outcomes = outcomes
        self.merged: dict[str, Any] | None = None  # the barrier's result, if a router needed it
        self.writes: dict[str, list[Any]] = {}
        writes = self.writes
        for outcome in outcomes:
            for name, value in outcome.writes:
                if name in writes:
                    writes[name].append(value)
                else:
                    writes[name] = [value]

    def joined(self, field: str) -> list[Any] | None:
        """All the items of the field's writes, if they are lists that have been joined already."""
        return None

    def writers(self, field: str) -> list[Outcome]:
        """The outcome behind each of the field's writes."""
        return [outcome for outcome in self.outcomes for name, _ in outcome.writes if name == field]
