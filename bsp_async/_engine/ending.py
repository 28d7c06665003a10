"""How a run, a task or an attempt ended, and what a run has to show. All who report it ask here."""

from __future__ import annotations

import asyncio
from typing import Any, Literal, NamedTuple

from .._state.isolation import copy_items, shallow_copy
from .._types.control import (
    INTERRUPT,
    BadAnswer,
    Interrupt,
    ParentCommand,
    Pause,
    Stop,
    questions_in,
)
from .._types.errors import RunCancelledError
from .barrier import paused_values
from .run import RunState

OutputKeys = str | tuple[str, ...] | None


class Ending(NamedTuple):
    status: Literal["done", "failed", "interrupted", "sleeping", "cancelled", "stopped"]
    error: BaseException | None = None  # a pause has one only if it turned down an answer
    interrupts: tuple[Interrupt, ...] = ()

    @property
    def is_fault(self) -> bool:
        """Whether something went wrong: in the run, or around it."""
        return self.status in ("failed", "stopped") and self.error is not None


DONE = Ending("done")


def ending_of(raised: BaseException | None) -> Ending:
    """For anything that returned, or that raised this."""
    if raised is None or isinstance(raised, ParentCommand):
        return DONE
    if isinstance(raised, Pause):
        return Ending("interrupted", None, questions_in(raised.interrupts))
    if isinstance(raised, BadAnswer):
        return Ending("interrupted", raised.error)
    if isinstance(raised, Stop):
        return Ending("stopped")
    is_cancelled = isinstance(raised, asyncio.CancelledError | GeneratorExit | RunCancelledError)
    return Ending("cancelled" if is_cancelled else "failed", raised)


def stop_ending(reason: BaseException) -> Ending:
    """Of a run that was ended from outside. Trouble there, as in its store, is not its failure."""
    ending = ending_of(reason)
    return ending._replace(status="stopped") if ending.status == "failed" else ending


def run_ending(run: RunState, raised: BaseException | None) -> Ending:
    """As its thread records it. A run with no work left is done, whatever then came between."""
    if isinstance(raised, asyncio.CancelledError):
        return stop_ending(run.stopped_by or raised) if run.plan.tasks else DONE
    if raised is not None and raised is run.stopped_by:
        return stop_ending(raised)
    ending = ending_of(raised)
    if ending.status == "cancelled":  # that was some other run, which a node awaited
        return Ending("failed", raised)
    if ending.status == "interrupted" and not run.plan.tasks:
        return DONE
    is_asleep = isinstance(raised, Pause) and raised.interrupts and not ending.interrupts
    return Ending("sleeping") if is_asleep else ending


def output(run: RunState, keys: OutputKeys = None, *, typed: bool = False) -> Any:
    """The run's values for its caller. A paused step's finished tasks are included."""
    step, values = run.step, run.values
    if step is not None and step.finished:
        values = paused_values(run.program.channels, values, step.finished)
    if keys is None:
        return run.program.output.show(values, typed=typed)
    if isinstance(keys, str):
        return shallow_copy(values.get(keys))
    return copy_items({key: values[key] for key in values if key in keys})


def with_interrupts(shown: Any, interrupts: Any) -> Any:
    return {**shown, INTERRUPT: interrupts} if isinstance(shown, dict) else {INTERRUPT: interrupts}
