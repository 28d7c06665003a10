"""Which earlier call of a task a call is, when the function that makes it runs again.

- A call is known by its task, its arguments, and how many equal calls came before it. So calls may
  come in any order, and one whose arguments have changed is another call.
- A function that is resumed on the same input is meant to make the same calls. If one differs
  then, a clock or a random value has got into it. It is taken for the call that was made in its
  place, with a warning: otherwise it would repeat its work, or ask its question for ever.
- After a failure comes another try, so there no call is taken for another.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from hashlib import blake2b
from itertools import count, takewhile
from typing import Any

from .._engine.execute.call import Call
from .._features.attempts import Subtask, may_run_again, outwards
from .._features.replay_log import replay_log
from .._features.subgraphs.children import is_in_order
from .._features.subtasks.records import note
from .._journal.children import without_ids
from .._state.isolation import SCALARS
from .._types.errors import GraphError, GraphWarning, SerializationError
from ..checkpoint._codec.codec import Codec

_DEEPEST = 20  # levels of an argument that cannot be saved, which may contain itself


class Slots:
    """The calls of one function. Its records are the slot at each place, and its own input."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._log = replay_log(call.attempt.step.run)
        self._prefix = f"{call.attempt.task_id}>{call.role}@"
        self._is_matched = may_run_again(call.attempt)
        self._equals: Counter[str] = Counter()
        self._places = count()
        self._earlier: list[str] | None = None  # the slots of the run that this one resumes
        self._unclaimed: set[str] = set()  # of those
        self._borrowed: set[str] = set()
        self._lock = threading.Lock()

    def take(self, name: str, arguments: Any) -> str:
        mark = f"{name}|{self._mark(arguments) if self._is_matched else ''}"
        with self._lock:
            self._equals[mark] += 1
            slot = f"{mark}#{self._equals[mark]}"
            if slot in self._borrowed:
                raise GraphError(
                    f"{self._call.attempt.task.node.label} called task {name!r} in another order "
                    "than before it paused, so one call was given another's result. Continue the "
                    "thread with None as the input, which matches calls by their arguments alone."
                )
            if self._log.saving is not None and is_in_order(self._call):
                slot = self._at_next_place(name, slot)
            self._unclaimed.discard(slot)
            return slot

    def _at_next_place(self, name: str, slot: str) -> str:
        if self._earlier is None:
            self._earlier = self._load()
            self._unclaimed = set(self._earlier)
        place = next(self._places)
        before = self._earlier[place] if place < len(self._earlier) else ""
        is_new = slot not in self._unclaimed
        if is_new and before in self._unclaimed and before.partition("|")[0] == name:
            self._call.attempt.step.run.warn(
                GraphWarning(
                    f"{self._call.attempt.task.node.label} called task {name!r} with other "
                    "arguments than before it was resumed, and that is taken for the same call. "
                    "Make clocks and random values inside a task, so that they are recorded."
                )
            )
            self._borrowed.add(slot := before)
        self._note(place, slot)
        return slot

    def _load(self) -> list[str]:
        attempt, effects = self._call.attempt, self._log.effects
        earlier = list(takewhile(bool, (effects.get(f"{self._prefix}{n}", "") for n in count())))
        basis = self._mark(self._own_input())
        is_first = all(outer.number == 1 for outer in outwards(attempt))
        if is_first and effects.get(self._prefix) == basis:
            return earlier
        for place in range(len(earlier)):
            self._note(place, None)
        self._note("", basis)
        return []

    def _own_input(self) -> Any:
        attempt = self._call.attempt
        if type(attempt.task) is Subtask:
            return None  # its id stands for its arguments
        task = attempt.task
        return task.arg if task.origin else task.node.view.select(attempt.step.values)

    def _note(self, place: int | str, value: str | None) -> None:
        if self._log.effects.get(key := f"{self._prefix}{place}") != value:
            note(self._call.attempt, key, value)

    def note_failure(self) -> None:
        """What it does next may be different the next time, for a good reason."""
        if self._earlier is not None:
            note(self._call.attempt, self._prefix, None)

    def _mark(self, value: Any) -> str:
        saving, program = self._log.saving, self._call.attempt.step.run.program
        codec = _plain_codec() if saving is None else saving.codec_for(program, ())
        data = _identify(partial(codec.identify, what="an argument"), value, _DEEPEST)
        return blake2b(data, digest_size=16).hexdigest()

    def cancel(self) -> None:
        pass

    async def settle(self, ending: BaseException | None) -> None:
        if isinstance(ending, Exception):
            self.note_failure()


_plain_codec = cache(Codec)


def _identify(encode: Callable[[Any], bytes], value: Any, depth: int) -> bytes:
    """What cannot be saved, such as a client, counts by its name and its plain attributes."""
    try:
        return encode(without_ids(value, ()))
    except (SerializationError, RecursionError):
        if not depth:
            return b""
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else value
        return encode([_identify(encode, item, depth - 1) for item in items])
    own = getattr(value, "__dict__", {})
    plain = {k: v for k, v in own.items() if type(v) in SCALARS and not k.startswith("_")}
    return encode([getattr(value, "__qualname__", type(value).__qualname__), plain])


def slots_of(call: Call) -> Slots:
    return call.dependent(Slots, partial(Slots, call))
