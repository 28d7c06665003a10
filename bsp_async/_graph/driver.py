"""The one way to start a run and to learn how it ended: for `ainvoke`, streams, Runner and the CLI.

The run gets a task of its own, which stands between the nodes and the caller's way of cancelling.
However often the caller is cancelled, that task is cancelled once, and the caller waits for it.
"""

from __future__ import annotations

import asyncio
from typing import Any

from .._aio.scope import log_unraised
from .._aio.threads import WAITING
from .._engine.ending import (
    DONE,
    Ending,
    ending_of,
    output,
    run_ending,
    stop_ending,
    with_interrupts,
)
from .._engine.execute.call import stray_cancellation
from .._engine.loop import run_with_hooks
from .._engine.run import RunState
from .._features.saving import saving_of
from .._features.streaming.subscription import Subscription
from .._features.subgraphs.children import children_of
from .._langchain.ambient import callers_config, sharing_config
from .._langchain.langsmith_switch import is_traced
from .._types.control import GraphOutput, ParentCommand, Pause
from .._types.errors import InvalidUpdateError, RunCancelledError
from .config import merge_configs
from .definition import Definition
from .launch import calling_node, child_run, root_run
from .options import Options


class Driver:
    def __init__(
        self,
        graph: Definition,
        given: Any,
        options: Options,
        subscription: Subscription | None = None,
    ) -> None:
        self.options = options
        if graph.adapt is not None:
            graph, given = graph.adapt(graph, given, options)
        if inherited := callers_config():
            options.config = merge_configs(merge_configs(inherited, graph.config), options.config)
        call = self._call = options.variant(calling_node)(graph, options)
        if is_traced(graph.program):  # LangChain adds its tracer to whatever callbacks there are
            options.config = {"callbacks": [], **options.config}
        if call is None:
            self.run = root_run(graph, given, options, subscription)
        else:
            self.run = child_run(graph, given, options, call.attempt, call, subscription)
        if (caller := WAITING.get()) is not None:
            caller.waits_for(self.run.scope)
        self.task = sharing_config(self.run.scope.spawn, run_with_hooks(self.run))
        if call is not None and self.run.family is call.attempt.step.run.family:
            children_of(call).add(self.run, self.task)

    @property
    def has_begun(self) -> bool:
        """Whether it got past its input. Until then, a failure is no node's."""
        run = self.run
        return run.remaining < run.limit or (run.step is not None and not run.step.is_input)

    def cancel(self, reason: RunCancelledError | None = None) -> bool:
        """For a caller who wants the run no more, so nobody recovers it. False if it has ended."""
        saving = saving_of(self.run) if self.run.caller is None else None
        is_in_time = not self.task.done() and (saving is None or saving.note_cancel())
        if reason is None:
            self.run.scope.cancel()
        else:
            self.run.stop(reason)
        return is_in_time

    async def join(self) -> None:
        try:
            await self.run.scope.join(self.cancel)
        except asyncio.CancelledError:
            log_unraised(None if self.task.cancelled() else self.task.exception())
            raise

    async def result(self) -> Any:
        try:
            await self.join()
            return self.result_of(self.ending())
        finally:
            del self  # our task holds the error, whose traceback holds this frame

    def ending(self) -> Ending:
        """Once the task is done. Its error is the one to raise in the caller."""
        if self.task.cancelled():
            reason = self.run.stopped_by
            return ending_of(_cancellation(self.run)) if reason is None else stop_ending(reason)
        if (raised := self.task.exception()) is None:
            return DONE
        if self._call is not None:  # a pause, too, rises through the node that called us
            if isinstance(raised, Pause):
                self._call.note_pause(raised)
            return ending_of(raised)._replace(error=raised)
        if isinstance(raised, ParentCommand):
            raised = InvalidUpdateError("A router cannot take a Command.PARENT. Only a node can.")
        return run_ending(self.run, raised)

    def result_of(self, ending: Ending) -> Any:
        """What `ainvoke` returns or raises."""
        if ending.error is not None:
            try:
                raise ending.error
            finally:
                del self, ending  # as in `result`
        interrupts = ending.interrupts
        shown = output(self.run, self.options.output_keys, typed=self.options.is_v2)
        if self.options.is_v2:
            return GraphOutput(shown, interrupts)
        return with_interrupts(shown, list(interrupts)) if interrupts else shown


def _cancellation(run: RunState) -> BaseException:
    if run.caller is not None and run.caller.scope.cancelled:
        return asyncio.CancelledError()
    if not run.scope.cancelled and run.step is not None:
        return stray_cancellation(run.step, run.step.plan.tasks[0])
    return RunCancelledError(
        f"The run of graph {run.program.name!r} was cancelled. A subgraph ends with the node that "
        "started it: await it there, or hand it to a Runner."
    )
