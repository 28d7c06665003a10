"""Runs that outlive whatever started them."""

from .errors import (
    ReplayGapError,
    RunCrashedError,
    RunnerClosedError,
    RunnerFullError,
    RunStoppedError,
)
from .handle import Run, RunEvent
from .runner import Runner

__all__ = [
    "ReplayGapError",
    "Run",
    "RunCrashedError",
    "RunEvent",
    "RunStoppedError",
    "Runner",
    "RunnerClosedError",
    "RunnerFullError",
]
