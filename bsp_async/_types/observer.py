"""The `Observer` protocol, and the events that it is told of. See docs/tracing.md.

The four `...Info` objects compare by identity, and the same one is in every event about its
subject, so they serve as dict keys. Each event's `time` is in seconds since the epoch, on a clock
that never steps back within a run.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

from .control import Interrupt
from .released import keep_released_name

Ending = Literal["done", "failed", "interrupted", "cancelled", "stopped"]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class RunInfo:
    """One call of a graph. A resumed thread is a new run, and so is each call of a subgraph."""

    graph: str
    thread_id: str | None = None
    parent: AttemptInfo | None = None  # the attempt that called it


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class StepInfo:
    run: RunInfo
    number: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Trigger:
    """An earlier task that caused this one. The input's `node` is START, and it has no task."""

    kind: Literal["edge", "list edge", "router", "goto", "send"]
    node: str
    step: int
    task_id: str | None = None


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class TaskInfo:
    """One planned execution of a node. `triggers` lacks those from before a resume."""

    step: StepInfo
    id: str
    node: str
    triggers: tuple[Trigger, ...] = ()
    reads: tuple[str, ...] = ()  # the state fields that the node is shown
    waits: bool = False  # it has `join="all"` or `defer=True`
    payload: Any = None  # of its `Send`


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class AttemptInfo:
    """One call of a node. An early one starts before its step, whose task may never be planned."""

    run: RunInfo
    step: int
    task_id: str
    node: str
    number: int = 1
    kind: Literal["first", "retry", "hedge", "handler"] = "first"
    is_early: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """Base of all events. Later versions may add kinds, so ignore those that you do not know."""

    time: float


@dataclass(frozen=True, slots=True, kw_only=True)
class RunStarted(Event):
    run: RunInfo


@dataclass(frozen=True, slots=True, kw_only=True)
class StepStarted(Event):
    step: StepInfo
    tasks: tuple[TaskInfo, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class AttemptStarted(Event):
    """Sent in the context that the node inherits, so it sees a context variable set now."""

    attempt: AttemptInfo


@dataclass(frozen=True, slots=True, kw_only=True)
class AttemptEnded(Event):
    """Sent in the same context as its `AttemptStarted`."""

    attempt: AttemptInfo
    status: Ending
    error: BaseException | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskEnded(Event):
    """The task's attempts and routers are over, and it now waits at the barrier."""

    task: TaskInfo
    status: Ending | Literal["dropped", "restored"]
    attempts: tuple[AttemptInfo, ...] = ()  # without the early ones that were discarded
    winner: AttemptInfo | None = None  # the one whose result counts
    writes: tuple[str, ...] = ()
    patch: Any = None
    error: BaseException | None = None
    interrupts: tuple[Interrupt, ...] = ()
    queued: tuple[tuple[str, float, float], ...] = ()  # each wait: for what, from when, until when


@dataclass(frozen=True, slots=True, kw_only=True)
class BarrierPassed(Event):
    """The step's writes are merged. Its checkpoint is not yet saved."""

    step: StepInfo
    writes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckpointSaved(Event):
    """With `durability="async"` the write has been queued, and may not have finished."""

    run: RunInfo
    step: int
    checkpoint_id: str


@dataclass(frozen=True, slots=True, kw_only=True)
class StepEnded(Event):
    step: StepInfo
    status: Ending
    error: BaseException | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RunEnded(Event):
    run: RunInfo
    status: Ending
    error: BaseException | None = None
    interrupts: tuple[Interrupt, ...] = ()


@runtime_checkable
class Observer(Protocol):
    def on_event(self, event: Event, /) -> None:
        """Called on the run's event loop, so it must be quick, and must not edit what it is shown.

        An exception is logged, and the run goes on.
        """


keep_released_name(__name__, "bsp_async._observer")
