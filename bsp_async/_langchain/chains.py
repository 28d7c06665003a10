"""Tells the config's callback handlers of the graph, its nodes and tasks, as nested chain runs."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import signature
from typing import Any, NamedTuple

from langchain_core.callbacks import (
    AsyncCallbackManager,
    AsyncCallbackManagerForChainRun,
    BaseCallbackHandler,
    BaseCallbackManager,
)

from .._engine.ending import Ending, ending_of, output, with_interrupts
from .._engine.outcome import Outcome
from .._engine.run import Attempt, Perform, RunState
from .._features.attempts import Subtask, may_run_again
from .._features.node_call import Callbacks, NodeCall, config_within, thread_metadata
from .._features.reporting import Ended, ShowsSubtasks, reported
from .._features.streaming.buffer import Buffer
from .._features.subtasks.records import Record
from .._state.isolation import copy_items
from .._state.patches import as_patch
from .._state.schema import ROOT
from .._state.views import copy_value
from .._types.control import MISSING, Pause
from .._types.errors import NotSupportedError
from .._types.runtime import CURRENT
from .ambient import callers_config, continue_under
from .node_run import NO_RUN, watchers
from .tokens import Tokens


def handlers_in(callbacks: Any) -> list[Any]:
    """All but our own."""
    handlers = callbacks.handlers if isinstance(callbacks, BaseCallbackManager) else callbacks
    ours = watchers()
    return [h for h in handlers or () if type(h) is not Tokens and h not in ours]


def has_listener(callbacks: Any) -> bool:
    return any(isinstance(h, BaseCallbackHandler) for h in handlers_in(callbacks))


def refuse_graph_handlers(run: RunState, callbacks: Any) -> None:
    """Unless the calling graph has them, which makes it one under the switch."""
    attempt = _calling_attempt(run)
    inherited = handlers_in(attempt.step.run.config.get("callbacks")) if attempt else ()
    for handler in handlers_in(callbacks):
        names = (base.__name__ for base in type(handler).__mro__)
        if "GraphCallbackHandler" in names and handler not in inherited:
            raise NotSupportedError(
                "bsp_async does not offer GraphCallbackHandler. Use an observer from "
                'bsp_async.tracing, or read "__interrupt__" from the result.'
            )


def callbacks_of(run: RunState) -> Any:
    """A run apart inherits the config of the run that calls it, but belongs under the node."""
    callbacks, attempt = run.config.get("callbacks"), _calling_attempt(run)
    if attempt is not None and callbacks is attempt.step.run.config.get("callbacks"):
        return config_within(attempt).get("callbacks")
    return callbacks


def _calling_attempt(run: RunState) -> Attempt | None:
    call = CURRENT.get()
    return run.caller or (call.attempt if isinstance(call, NodeCall) else None)


class _AttemptChain(NamedTuple):
    chain: AsyncCallbackManagerForChainRun
    for_tracers: AsyncCallbackManagerForChainRun | None  # the same run, if the node is `traced`


class Chains(ShowsSubtasks):
    _graph: AsyncCallbackManagerForChainRun | None = None

    def __init__(self, given: Any, buffers: Sequence[Buffer]) -> None:
        self._given = given
        self._buffers = buffers  # of the run's own streams

    async def open(self, run: RunState) -> None:
        config = run.config
        manager = AsyncCallbackManager.configure(
            config["callbacks"],
            inheritable_tags=config.get("tags"),
            inheritable_metadata={**thread_metadata(config), **config.get("metadata", {})},
        )
        if manager.parent_run_id == NO_RUN:
            manager.parent_run_id = None
        # A graph inherits its caller's config, but the id and the name there are the caller's own.
        attempt = _calling_attempt(run)
        above = attempt.step.run.config if attempt else {}
        own = {key: value for key, value in config.items() if value is not above.get(key)}
        self._graph = await manager.on_chain_start(
            None, self._given, own.get("run_id"), name=own.get("run_name") or run.program.name
        )
        run.config = {**config, "callbacks": self._graph.get_child()}  # for routers

    def wrap_call(self, perform: Perform) -> Perform:
        return reported(perform, self._attempt_ended, self._attempt_started)

    async def _attempt_started(self, attempt: Attempt) -> Attempt:
        assert self._graph is not None
        manager = self._graph.get_child(f"graph:step:{attempt.step.number}")
        return await _start(manager, attempt, self.input_of(attempt))

    async def _attempt_ended(self, event: Ended) -> None:
        attempt, _, outcome = event
        await _end_attempt(event, self.output_of(attempt, outcome) if outcome else {})

    def input_of(self, attempt: Attempt) -> Any:
        return _input_of(attempt)

    def output_of(self, attempt: Attempt, outcome: Outcome) -> Any:
        return as_patch(attempt.step.run.program.channels, outcome.writes)

    def wrap_subtask(self, perform: Perform) -> Perform:
        shown = reported(perform, self._subtask_ended, self._subtask_started)

        async def unless_on_record(attempt: Attempt) -> Outcome:
            return await (perform if _is_on_record(attempt) else shown)(attempt)

        return unless_on_record

    async def _subtask_started(self, attempt: Attempt) -> Attempt:
        task = attempt.task
        assert isinstance(task, Subtask)
        runnable = (callers_config() or {}).get("callbacks")  # such as a tool that calls the task
        is_in_runnable = isinstance(runnable, BaseCallbackManager)
        above = runnable if is_in_runnable else config_within(task.owner)["callbacks"]
        inner = await _start(AsyncCallbackManager.configure(above), attempt, _arguments_of(task))
        continue_under(NodeCall(inner).config)
        # A retry is a new attempt, which takes its callbacks from the task's owner again.
        task.owner = task.owner.within(task.owner.scope)
        task.owner.attach(inner.find(Callbacks))
        return inner

    async def _subtask_ended(self, event: Ended) -> None:
        attempt, _, outcome = event
        result = outcome.patch(attempt.step.run.program) if outcome else None
        await _end_attempt(event, copy_value(result)[0])

    async def close(self, run: RunState, error: BaseException | None) -> None:
        try:
            if self._graph and _event_streams(self._graph) and not run.scope.cancelled:
                for buffer in self._buffers:  # a chunk is an event only once it has been read
                    await buffer.drained()
        finally:
            await _end(self._graph, self.result_of(run), ending_of(error))

    def result_of(self, run: RunState) -> Any:
        return output(run)


async def _start(manager: AsyncCallbackManager, attempt: Attempt, given: Any) -> Attempt:
    manager.add_metadata(NodeCall(attempt).config["metadata"])
    name, traced, for_tracers = attempt.task.node.name, attempt.task.node.policies.traced, None
    tracing = _take_tracers(manager) if traced else None
    chain = await manager.on_chain_start(None, given, name=name)
    if traced and tracing:
        shown = traced.input(attempt) if traced.input else given
        for_tracers = await tracing.on_chain_start(None, shown, chain.run_id, name=name)
    inner = attempt.within(attempt.scope)  # a copy, since its routers belong to the graph's run
    inner.attach(_AttemptChain(chain, for_tracers))
    inner.attach(Callbacks(chain.get_child()))
    return inner


def chain_of(attempt: Attempt) -> AsyncCallbackManagerForChainRun:
    started = attempt.find(_AttemptChain)
    assert started is not None
    return started.chain


def _take_tracers(manager: AsyncCallbackManager) -> AsyncCallbackManager | None:
    """Moves them to a manager of their own. Runs below still inherit them from the first."""
    from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer

    tracing = manager.copy()
    tracing.handlers = [h for h in manager.handlers if isinstance(h, BaseTracer | AsyncBaseTracer)]
    manager.handlers = [h for h in manager.handlers if h not in tracing.handlers]
    return tracing if tracing.handlers else None


async def _end_attempt(event: Ended, result: Any) -> None:
    started = event.attempt.find(_AttemptChain)
    assert started is not None
    for handler in _event_streams(started.chain) if event.outcome else ():
        list(handler.tap_output_iter(started.chain.run_id, iter([result])))
    await _end(started.chain, result, event.ending)
    if started.for_tracers and (traced := event.attempt.task.node.policies.traced):
        shown = traced.output(event.outcome) if traced.output and event.outcome else result
        await _end(started.for_tracers, shown, event.ending)


def _is_on_record(attempt: Attempt) -> bool:
    """Whether a task will not run, since it has finished or still waits for its answer."""
    try:
        return may_run_again(attempt) and Record(attempt).result() is not MISSING
    except Pause:
        return True


def _arguments_of(task: Subtask) -> dict[str, Any]:
    """By name. A task's action is a method of the `TaskFunction` that holds the user's function."""
    action: Any = task.node.action
    args, named = task.arg
    return copy_items(signature(action.fn.__self__.fn).bind_partial(*args, **named).arguments)


def _event_streams(chain: AsyncCallbackManagerForChainRun) -> list[Any]:
    """The handlers that want a run's chunks, as that of `astream_events` does."""
    return [h for h in chain.handlers if hasattr(h, "tap_output_iter") and type(h) is not Tokens]


def _input_of(attempt: Attempt) -> Any:
    """As a dict: building the schema's instance could fail, which is for the node to report."""
    if attempt.task.origin:
        return copy_value(attempt.task.arg)[0]
    shown = copy_items(attempt.task.node.view.select(attempt.step.values))
    return shown.get(ROOT, shown)


async def _end(chain: AsyncCallbackManagerForChainRun | None, result: Any, ending: Ending) -> None:
    if chain is None:  # it failed to start
        return
    if ending.error is not None:
        await chain.on_chain_error(ending.error)
    elif ending.interrupts:
        await chain.on_chain_end(with_interrupts(result, list(ending.interrupts)))
    else:
        await chain.on_chain_end(result)
