"""What a `Runner` and its handles raise."""

from __future__ import annotations

from typing import Any

from .._types.errors import GraphError


class RunnerFullError(GraphError):
    """The runner has as many runs as `max_runs` and `max_queued` allow."""


class RunnerClosedError(GraphError, RuntimeError):
    """The runner is shutting down, or has."""


class RunStoppedError(GraphError):
    """The runner shut down before the run had finished."""


class RunCrashedError(GraphError):
    """The run's process died again and again in one step, so recovery gave it up."""


class RunFailedError(GraphError):
    """A queued run failed, perhaps in another process. The message quotes its error."""


class ReplayGapError(GraphError):
    """The events up to the id `lost_until` have left the run's replay buffer."""

    def __init__(self, lost_until: int) -> None:
        self.lost_until = lost_until
        super().__init__(
            f"The run's events up to id {lost_until} have left its replay buffer. Go on with "
            "events(after=error.lost_until), or keep more with Runner(max_events=...)."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.lost_until,), vars(self)
