"""Runs that outlive whatever started them."""

from .errors import (
    ReplayGapError,
    RunCrashedError,
    RunFailedError,
    RunnerClosedError,
    RunnerFullError,
    RunStoppedError,
)
from .handle import Run, RunEvent
from .queued import QueuedRun
from .runner import Runner

__all__ = [
    "QueuedRun",
    "ReplayGapError",
    "Run",
    "RunCrashedError",
    "RunEvent",
    "RunFailedError",
    "RunStoppedError",
    "Runner",
    "RunnerClosedError",
    "RunnerFullError",
]
