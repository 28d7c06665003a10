"""When a runner may try again a thread that it could not continue.

This is kept in memory, not in the store: a replica with other code should get its try at once.
"""

from __future__ import annotations

from time import monotonic
from typing import NamedTuple

_LONGEST_DELAY = 300


class _Setback(NamedTuple):
    delay: float
    until: float


class Backoff:
    """No delay after the first failure, which may have been chance. Then 1, 2, 4 s and so on."""

    def __init__(self) -> None:
        self._setbacks: dict[str, _Setback] = {}

    def is_due(self, thread_id: str) -> bool:
        return thread_id not in self._setbacks or self._setbacks[thread_id].until <= monotonic()

    def waiting(self) -> list[str]:
        now = monotonic()
        return [thread_id for thread_id, kept in self._setbacks.items() if kept.until > now]

    def note_failure(self, thread_id: str) -> bool:
        """Whether it is the first in a row."""
        last = self._setbacks.get(thread_id)
        delay = 0 if last is None else min(max(2 * last.delay, 1), _LONGEST_DELAY)
        self._setbacks[thread_id] = _Setback(delay, monotonic() + delay)
        return last is None

    def forget(self, thread_id: str) -> None:
        self._setbacks.pop(thread_id, None)

    def forget_old(self) -> None:
        """Those that have long been due are no longer stopped."""
        oldest = monotonic() - 2 * _LONGEST_DELAY
        self._setbacks = {id: kept for id, kept in self._setbacks.items() if kept.until > oldest}
