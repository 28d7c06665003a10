"""The deadlines of a paused step: which have passed, and when the thread is next due.

A run looks at them once, as it takes the thread. It holds the lease then, and saves each expiry
where an answer would go. So of an answer and a deadline that race, exactly one wins.
"""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from .._types.control import Interrupt, Sleep
from .._types.errors import InvalidResumeError, ThreadBusyError
from .._types.waits import EXPIRED
from .read import Saved


class Asleep(ThreadBusyError):
    """A new input came to a sleeping thread."""


class LateAnswer(InvalidResumeError):
    """An answer came after its question's deadline."""


def waits_in(saved: Saved) -> list[Interrupt]:
    """The open questions and sleeps."""
    return [w for waits in saved.pauses.values() for w in waits if w.id not in saved.answers]


def deadlines_in(saved: Saved) -> dict[str, datetime]:
    """Of answered questions too, since an answer that does not fit is taken back."""
    return {w.id: w.expires_at for waits in saved.pauses.values() for w in waits if w.expires_at}


def expiries(saved: Saved, now: float) -> dict[str, bytes]:
    """As answers, by id."""
    waits = waits_in(saved)
    return {w.id: EXPIRED for w in waits if w.expires_at and w.expires_at.timestamp() <= now}


def earliest(waits: Iterable[Interrupt]) -> datetime | None:
    return min((wait.expires_at for wait in waits if wait.expires_at), default=None)


def wakes_at(saved: Saved) -> datetime | None:
    """When the first of its sleeps ends."""
    return earliest(wait for wait in waits_in(saved) if type(wait) is Sleep)


def asleep(thread_id: str, saved: Saved) -> Asleep:
    return Asleep(
        f"Thread {thread_id!r} sleeps until {wakes_at(saved)}, and a new input would drop that "
        "work. Queue the input behind it with Runner.submit, or first drop the work with "
        "update_state(config, None, as_node=END)."
    )
