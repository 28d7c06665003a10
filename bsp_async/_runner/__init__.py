"""Runs that outlive whatever started them."""

from .errors import ReplayGapError, RunnerClosedError, RunnerFullError, RunStoppedError
from .handle import Run, RunEvent
from .runner import Runner

__all__ = [
    "ReplayGapError",
    "Run",
    "RunEvent",
    "RunStoppedError",
    "Runner",
    "RunnerClosedError",
    "RunnerFullError",
]
