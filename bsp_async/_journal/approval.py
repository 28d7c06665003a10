"""Whether a step that an earlier run left may start. Only a caller passes a pause.

- The step's `breakpoint` record is absent until its breakpoints stop a run, True while it waits,
  and False once a caller has let it go on.
- A subgraph reads its record only when its node runs again, which may be long after the caller's
  word. So the root lists the subgraphs' pauses that a caller was `shown`, and the next caller's
  first write moves them to `passed`.
- Recovery is no caller, so it starts only a step that has no breakpoint, or that was passed. Where
  a crash leaves that in doubt, the step waits.
"""

from __future__ import annotations

from typing import Any, Literal

from .._types.control import MISSING
from . import format as fmt
from .read import Saved

Approval = Literal[
    "free",  # it has no breakpoints, or is past them
    "due",  # the last run ended before it looked at them
    "passing",  # a caller lets it go on, which must be put on record
    "held",  # it waits, whatever breakpoints the graph has now
]

_SIGNS_OF_A_START = (fmt.RESULT, fmt.PAUSE, fmt.ERROR, fmt.ANSWER, fmt.REOPENED, fmt.EFFECT)


class Approvals:
    """Of one root run, with its subgraphs."""

    def __init__(self, is_recovery: bool) -> None:
        self._is_recovery = is_recovery
        self.was_interrupted = False  # the thread, as this run found it
        # Ids of subgraphs' checkpoints: where this run met a breakpoint, and a caller passed one.
        self.reached: set[str] = set()
        self._passed: list[str] = []

    def take_up(self, root: Saved) -> dict[str, Any]:
        """Read the root's lists, and return the records that a caller changes."""
        self._passed = root.records.get(fmt.PASSED, [])
        if self._is_recovery or fmt.SHOWN not in root.records:
            return {}
        self._passed = [*self._passed, *root.records[fmt.SHOWN]]
        return {fmt.SHOWN: MISSING, fmt.PASSED: self._passed}

    def shown(self) -> dict[str, Any]:
        """The root's record, for when this run's caller has seen its pauses."""
        return {fmt.SHOWN: sorted(self.reached)}

    def of(self, saved: Saved, *, has_expired: bool) -> Approval:
        """`has_expired`: a deadline of this step has passed, which counts as its answer would."""
        ns, source = saved.checkpoint.ns, saved.body["source"]
        is_waiting = saved.records.get(fmt.BREAKPOINT)
        # A subgraph with no tasks left may still wait after its last node, and its parent with it.
        if is_waiting is False or not (ns or saved.checkpoint.body["tasks"]):
            return "free"
        if saved.id in self._passed:
            return "passing"
        if source in ("update", "fork"):  # an edit is no approval, and a replay is a caller's
            return "held" if self._is_recovery and not has_expired else "passing"
        if source == "input" or any(key.startswith(_SIGNS_OF_A_START) for key in saved.records):
            return "free"
        if is_waiting is None:
            return "due"
        # A caller who continues a crashed or failed run has not seen this pause, and one who is
        # waiting for this very run has not either.
        return "passing" if self.was_interrupted and saved.id not in self.reached else "held"
