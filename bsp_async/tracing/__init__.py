"""Ways to watch a run. See docs/tracing.md."""

from .._types.observer import (
    AttemptEnded,
    AttemptInfo,
    AttemptStarted,
    BarrierPassed,
    CheckpointSaved,
    Event,
    Observer,
    RunEnded,
    RunInfo,
    RunStarted,
    StepEnded,
    StepInfo,
    StepStarted,
    TaskEnded,
    TaskInfo,
    Trigger,
)
from ._otel import OpenTelemetryObserver
from ._timeline import Timeline

__all__ = [
    "AttemptEnded",
    "AttemptInfo",
    "AttemptStarted",
    "BarrierPassed",
    "CheckpointSaved",
    "Event",
    "Observer",
    "OpenTelemetryObserver",
    "RunEnded",
    "RunInfo",
    "RunStarted",
    "StepEnded",
    "StepInfo",
    "StepStarted",
    "TaskEnded",
    "TaskInfo",
    "Timeline",
    "Trigger",
]
