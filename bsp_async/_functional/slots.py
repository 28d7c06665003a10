"""Which earlier call of a task a call is, when the function that makes it runs again.

A call is known by its task, its exact mark (`marks.py`), and how many equal calls came before it.
So calls may come in any order. One that failed and was then made again is left out of that count,
or a rerun would repeat what the second try did.

A call that is not known so is new, unless it *borrows* an earlier one that no call has claimed.
That always warns, and is an error if the rightful call comes after all. It borrows:

- One with the same rough mark, since a client that has changed must not repeat the work.
- The one that had the same turn, if the function was resumed on the same input. Then a clock or
  a random value has got into the arguments. After a failure, or in the function's own tasks and
  threads, it may as well be another call. So there both must also have asked the same question.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, takewhile
from typing import Any, NamedTuple
from weakref import proxy

from .._engine.execute.call import Call
from .._engine.program import Node
from .._engine.run import GIVE_WARNING, Attempt
from .._features.attempts import Subtask, may_run_again, outwards
from .._features.replay_log import replay_log
from .._features.subgraphs.children import is_in_order
from .._features.subtasks.calls import new_subtask
from .._features.subtasks.records import Record, note
from .._types.control import Pause
from .._types.errors import GraphError, GraphWarning
from .marks import Mark, Reader

_RECORD_THEM = "Make clocks and random values inside a task, so that they are recorded."
_TELL_APART = "Pass clients through context=, and what tells calls apart as plain arguments."
_GIVEN_UP = ""  # as a slot's entry: no call is to have that slot again

# How often each task has been called on the way here. A branch of `gather` counts on by itself.
_TURNS: ContextVar[tuple[object, Mapping[str, int]]] = ContextVar("bsp_async.turns")


class _Entry(NamedTuple):
    """What is on record of a call."""

    slot: str
    rough: str  # its task's name, and its rough mark
    turn: int
    is_fixed: bool  # the function's own code made it, and no call had failed


@dataclass(eq=False)
class Claim:
    """One call, in this run of the function."""

    node: Node
    own: _Entry
    slot: str  # its own, or one that it has borrowed
    is_new: bool = False
    borrows_result: bool = False


class Slots:
    """The calls of one function. Its records are an entry for each, and its own input."""

    def __init__(self, call: Call) -> None:
        self._call: Call = proxy(call)  # which holds us
        self._label = call.attempt.task.node.label
        self._log = replay_log(call.attempt.step.run)
        self._prefix = f"{call.attempt.task_id}>{call.role}@"
        self.is_matched = may_run_again(call.attempt)
        self._lock = threading.Lock()
        self._equals: Counter[str] = Counter()
        self._claims: dict[str, Claim] = {}  # by slot
        self._clients: dict[str, list[Any]] = {}  # of the first call with each exact mark
        self._failed: defaultdict[str, list[str]] = defaultdict(list)  # slots, by exact mark
        self._has_failure = False
        self._asking: list[Claim] = []  # new calls that have paused
        self._entries: list[_Entry] = []
        self._earlier: set[str] = set()  # their slots, when this run began
        self._alike: defaultdict[str, list[_Entry]] = defaultdict(list)  # by rough mark
        # By task and turn: those since the function last failed, if its input is as it was then.
        self._resumed: defaultdict[tuple[str, int], list[_Entry]] = defaultdict(list)
        self._is_loaded = not self.is_matched

    def take(self, node: Node, mark: Mark, clients: list[Any]) -> Claim:
        exact, rough = f"{node.name}|{mark.exact.hex()}", f"{node.name}|{mark.rough.hex()}"
        with self._lock:
            if not self._is_loaded:
                self._load()
            slot = self._next_slot(exact)
            if not self.is_matched:
                return Claim(node, _Entry(slot, rough, 0, False), slot)
            in_order = is_in_order(self._call)
            own = _Entry(slot, rough, self._turn(node.name), in_order and not self._has_failure)
            claim = Claim(node, own, slot, is_new=slot not in self._earlier)
            if slot in self._claims:
                raise self._was_borrowed(self._claims[slot])
            if not claim.is_new:
                first = self._clients.setdefault(exact, clients)
                if not in_order and list(map(id, first)) != list(map(id, clients)):
                    self._warn(
                        f"called task {node.name!r} side by side with objects that cannot be told "
                        f"apart, so one call may get another's result. {_TELL_APART}"
                    )
            elif not self._borrow_at_once(claim):
                self._add(own)
            self._claims[claim.slot] = claim
            if failed := self._failed.get(exact):
                self._note(failed.pop(), _GIVEN_UP)
            return claim

    def start_afresh(self) -> None:
        """Before the first call: give up those of earlier runs, so that each is made again."""
        with self._lock:
            if not self._is_loaded:
                self._load()
                for entry in self._unclaimed(self._entries):
                    self._note(entry.slot, _GIVEN_UP)

    def _next_slot(self, exact: str) -> str:
        while True:
            self._equals[exact] += 1
            if not self._is_given_up(slot := f"{exact}#{self._equals[exact]}"):
                return slot

    def _is_given_up(self, slot: str) -> bool:
        return self.is_matched and f"{self._prefix}{slot}" in self._log.effects

    def _turn(self, name: str) -> int:
        owner, turns = _TURNS.get((None, {}))
        turns = turns if owner is self._lock else {}  # not `self`, which a context would keep alive
        _TURNS.set((self._lock, {**turns, name: (turn := turns.get(name, 0) + 1)}))
        return turn

    def _unclaimed(self, entries: Iterable[_Entry]) -> Iterable[_Entry]:
        return (e for e in entries if not (e.slot in self._claims or self._is_given_up(e.slot)))

    def _borrow_at_once(self, claim: Claim) -> bool:
        own, name = claim.own, claim.node.name
        for entry in self._unclaimed(self._alike.get(own.rough, ())):
            self._warn(
                f"called task {name!r} with an object or a closure that may have changed since it "
                f"last ran, and that is taken for the same call. {_TELL_APART}"
            )
            return self._borrow(claim, entry)
        same_turn = self._resumed.get((name, own.turn), ()) if own.is_fixed else ()
        for entry in self._unclaimed(entry for entry in same_turn if entry.is_fixed):
            self._warn_of_arguments(name)
            return self._borrow(claim, entry)
        return False

    def borrow_answer(self, claim: Claim, pause: Pause) -> bool:
        """The call has paused. Whether it is now to run as the one that asked this before."""
        if not (claim.is_new and self._resumed):
            return False
        name, asked = claim.node.name, Reader().read([q.value for q in pause.interrupts])
        with self._lock:
            found = [
                entry
                for entry in self._unclaimed(self._resumed.get((name, claim.own.turn), ()))
                if (before := self._record(claim.node, entry.slot).questions())
                and Reader().read([q.value for q in before]).rough == asked.rough
            ]
            if len(found) > 1:
                raise GraphError(
                    f"{self._label} called task {name!r} with other arguments than before it "
                    f"paused, and {len(found)} calls had asked the same question, so it is not "
                    f"known which answer is whose. {_RECORD_THEM}"
                )
            if not found:
                self._asking.append(claim)
                return False
            self._warn_of_arguments(name)
            self._note(claim.slot, _GIVEN_UP)
            self._claims[found[0].slot] = claim
            return self._borrow(claim, found[0])

    def _borrow(self, claim: Claim, entry: _Entry) -> bool:
        claim.slot, claim.is_new = entry.slot, False
        claim.borrows_result = self._record(claim.node, entry.slot).has_result
        return True

    def _was_borrowed(self, borrower: Claim) -> GraphError:
        """Sets the records right for the next try."""
        self._add(borrower.own)
        if not borrower.borrows_result:  # so what is under that slot now is the borrower's work
            self._note(borrower.slot, _GIVEN_UP)
        return GraphError(
            f"{self._label} called task {borrower.node.name!r} in another order than when it last "
            "ran, so one call was given another's result. Continue the thread with None as the "
            "input, which gives each call its own."
        )

    def _warn_of_arguments(self, name: str) -> None:
        self._warn(
            f"called task {name!r} with other arguments than before it was resumed, and that is "
            f"taken for the same call. {_RECORD_THEM}"
        )

    def _warn(self, text: str) -> None:
        self._call.attempt.step.run.warn(GraphWarning(f"{self._label} {text}"))

    def _record(self, node: Node, slot: str) -> Record:
        owner = self._call.attempt
        return Record(Attempt(owner.step, new_subtask(self._call, node, None, slot), owner.scope))

    def _load(self) -> None:
        self._is_loaded = True
        self._log.forget_before(self._call.attempt.step.run.root.step_index)
        effects = self._log.effects
        rows = takewhile(bool, (effects.get(f"{self._prefix}{n}") for n in count()))
        self._entries = [_Entry(*row or ()) for row in rows]
        for entry in self._entries:
            self._earlier.add(entry.slot)
            self._alike[entry.rough].append(entry)
        if self._log.saving is None:
            return
        basis, since = effects.get(self._prefix) or (None, 0)
        is_first = all(outer.number == 1 for outer in outwards(self._call.attempt))
        if is_first and basis == self._basis:
            for entry in self._entries[since:]:
                self._resumed[entry.slot.rpartition("|")[0], entry.turn].append(entry)
        else:
            self._note("", [self._basis, len(self._entries)])

    @cached_property
    def _basis(self) -> str:
        task, values = self._call.attempt.task, self._call.attempt.step.values
        if type(task) is Subtask:
            return ""  # its id stands for its arguments
        return Reader().read(task.arg if task.origin else task.node.view.select(values)).rough.hex()

    def _add(self, entry: _Entry) -> None:
        self._note(len(self._entries), list(entry))
        self._entries.append(entry)

    def _note(self, key: int | str, value: Any) -> None:
        note(self._call.attempt, f"{self._prefix}{key}", value)

    def note_failure(self, claim: Claim) -> None:
        """A call that has asked stays in the count, so that a rerun uses up the same tries."""
        if self.is_matched:
            with self._lock:
                self._has_failure = True
                if not self._record(claim.node, claim.slot).has_paused:
                    self._failed[claim.own.slot.rpartition("#")[0]].append(claim.slot)

    def cancel(self) -> None:
        pass

    async def settle(self, ending: BaseException | None) -> None:
        if isinstance(ending, Exception) and self._log.saving is not None:
            self._note("", None)  # next comes another try, which may differ for a good reason
        for claim in self._asking if isinstance(ending, Pause) else ():
            name = claim.node.name
            earlier = self._unclaimed(self._resumed.get((name, claim.own.turn), ()))
            records = (self._record(claim.node, entry.slot) for entry in earlier)
            if any(record.is_answered and not record.has_result for record in records):
                text = (
                    f"{self._label} did not make again the call of task {name!r} that was "
                    f"answered, and another call of it has asked something else. {_RECORD_THEM}"
                )
                GIVE_WARNING.get()(GraphWarning(text))
                return


def slots_of(call: Call) -> Slots:
    return call.dependent(Slots, partial(Slots, call))
