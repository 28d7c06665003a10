"""Numbers the attempts of a task that may have several, and finds those around one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from .._aio.scope import Scope
from .._engine.program import Node, Task
from .._engine.run import Attempt
from .replay_log import replay_log


class SubtaskNode(Node):
    """Made for one call. No edge starts it, so it does without `task`, which makes a cycle."""

    __slots__ = ()

    def __post_init__(self) -> None:
        pass


class Subtask(Task):
    """A task that a running function started. See `subtasks/calls.py`."""

    __slots__ = ("name", "owner")

    def __init__(self, node: Node, arg: Any, origin: str, owner: Attempt, name: str) -> None:
        super().__init__(node, arg, origin)
        self.owner = owner
        self.name = name  # of the task or the tool. A tool's `node` has its owner's name.


def outwards(attempt: Attempt | None) -> Iterator[Attempt]:
    """The attempt, and each that waits for it: a subtask's owner, or the caller of a subgraph."""
    while attempt is not None:
        yield attempt
        task = attempt.task
        attempt = task.owner if type(task) is Subtask else attempt.step.run.caller


def planned(attempt: Attempt) -> Attempt:
    """The attempt itself, or for a subtask that of the planned task which it is part of."""
    return next(outer for outer in outwards(attempt) if type(outer.task) is not Subtask)


def may_retry(attempt: Attempt) -> bool:
    return any(outer.task.node.policies.retry for outer in outwards(attempt))


def may_run_again(attempt: Attempt) -> bool:
    return replay_log(attempt.step.run).saving is not None or may_retry(attempt)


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
