"""The superstep loop: execute, barrier, plan, and again.

- Every task of a step sees the same snapshot. A write is first visible in the next step.
- The order in which tasks finish never changes a committed step.
- A step commits whole or not at all.

Saving, streaming, breakpoints and the rest are hooks around this loop, never flags in it.
`_graph/hooks.py` lists them. A run that pauses leaves the loop by an exception, `Pause`, which is
raised in `_features/questions.py`, gathered in `execute/step.py`, and saved in `_journal/hook.py`.
"""

from __future__ import annotations

from time import perf_counter

from .._types.control import ControlFlow
from .barrier import barrier
from .execute.step import execute
from .execute.wide import yield_to_loop
from .plan import plan, unfinished_joins
from .run import Hook, RunState


async def supersteps(run: RunState) -> None:
    program, hooks, pacer = run.program, run.hooks, run.family.pacer
    while run.plan.tasks:
        step = run.begin_step()
        for hook in hooks:
            await hook.before(step)

        buffer = await execute(step)
        values = buffer.merged  # set if a router has needed the barrier's result already
        if values is None:
            values = barrier(program.channels, step.values, buffer, step.number, step.is_input)
        run.commit(step, values, plan(program, step.plan, buffer.routing_outcomes))

        for hook in hooks:
            await hook.after(step, buffer)
        if perf_counter() > pacer.deadline:
            await yield_to_loop(step, buffer)
    if run.plan.arrived:
        run.warn(unfinished_joins(run.plan))


async def run_with_hooks(run: RunState) -> None:
    """The loop inside its hooks. Each hook that was opened is closed, whatever happens."""
    opened: list[Hook] = []
    error: BaseException | None = None
    try:
        for hook in run.hooks:
            opened.append(hook)
            await hook.open(run)
        await supersteps(run)
    except BaseException as raised:
        error = raised
    while opened:
        try:
            await opened.pop().close(run, error)
        except BaseException as raised:
            if raised is not error:
                raised.__context__ = raised.__context__ or error
            error = raised
    if error is not None:
        run.end()
        if isinstance(error, ControlFlow):
            error.__traceback__ = None  # nobody reads it, and its frames may hold the exception
        try:
            raise error
        finally:
            error = None  # or the traceback and this frame keep each other alive
