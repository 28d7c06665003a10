"""Numbers the attempts of a task that may have several."""

from __future__ import annotations

from typing import Literal

from .._aio.scope import Scope
from .._engine.run import Attempt


class Numbering:
    highest = 1


def share_numbering(attempt: Attempt) -> Numbering:
    """Call it before an attempt is copied, so that the copies count together."""
    return attempt.find(Numbering) or attempt.attach(Numbering())


def next_attempt(
    last: Attempt, scope: Scope, kind: Literal["retry", "hedge", "handler"]
) -> Attempt:
    attempt = Attempt(last.step, last.task, scope)
    numbering = attempt.attach(share_numbering(last))
    numbering.highest += 1
    attempt.number, attempt.kind = numbering.highest, kind
    return attempt
