"""Whether a step that an earlier run left may start. Only a caller passes a pause.

The step's `breakpoint` record is absent until its breakpoints stop a run, True while it waits, and
False once a caller has let it go on. Recovery is no caller, so it starts only a step that has no
breakpoint, or that a caller has passed. Where a crash leaves that in doubt, the step waits.
"""

from __future__ import annotations

from typing import Literal

from . import format as fmt
from .read import Saved
from .session import ThreadSession

Approval = Literal[
    "free",  # it has no breakpoints, or is past them
    "due",  # the last run ended before it looked at them
    "passing",  # this caller lets it go on, which must be put on record
    "held",  # it waits, whatever breakpoints the graph has now
]

_SIGNS_OF_A_START = (fmt.RESULT, fmt.PAUSE, fmt.ERROR, fmt.ANSWER, fmt.REOPENED, fmt.EFFECT)


def approval_of(saved: Saved, session: ThreadSession, ns: str) -> Approval:
    is_waiting, source = saved.records.get(fmt.BREAKPOINT), saved.body["source"]
    if is_waiting is False or not saved.checkpoint.body["tasks"]:
        return "free"
    if source in ("update", "fork"):  # an edit is no approval, and a replay is a caller's
        return "held" if session.is_recovery else "passing"
    if source == "input" or any(key.startswith(_SIGNS_OF_A_START) for key in saved.records):
        return "free"
    if is_waiting is None:
        return "due"
    # A caller who continues a crashed or failed run has not seen this pause, and one who is
    # waiting for this very run has not either.
    return "passing" if session.was_paused and ns not in session.paused else "held"
