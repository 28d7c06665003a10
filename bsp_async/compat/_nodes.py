"""Calls LangGraph's nodes, routers and error handlers, each of which is a runnable.

A node gets the very objects that the state holds, as in LangGraph, since working programs edit them
in place. `_journal.py` saves such edits at the barrier. A list, dict or set that was edited is also
marked here, so that it is saved with the task's result if a sibling keeps the step from ending.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, cast

from langchain_core.runnables.config import run_in_executor
from langgraph import errors
from langgraph._internal._runnable import RunnableCallable

from .._engine.execute.call import invoke
from .._engine.execute.node import read_patch, read_result
from .._engine.outcome import Outcome
from .._engine.program import Program
from .._engine.run import Attempt
from .._features.node_call import NodeCall
from .._state.channels import Channels
from .._state.isolation import copy_items
from .._state.patches import Write
from .._state.schema import ROOT, Schema
from .._state.views import Values, View, edited, fields_of
from .._types.control import Command, ParentCommand, Pause, Stop
from .._types.errors import NodeCancelledError
from .._types.runtime import CURRENT, Action
from .._types.topology import END
from ._errors import make_theirs
from ._graph import Switched
from ._node_config import enter, input_of, settings_of
from ._pauses import Handover, hand_over, pause_for
from ._releases import GraphDrained
from ._values import COMMANDS, as_command, items_of, own_writes, read_items


class SharedView(View):
    def __init__(
        self, schema: Schema, channels: Channels, managed: Mapping[str, Any], mapper: Any
    ) -> None:
        super().__init__(schema, channels)
        self.watches_returns = False
        self._managed, self._mapper = managed, mapper
        self._is_plain = schema.kind == "dict" and not managed and mapper is None

    def copy_for_node(self, values: Values, remaining: int, reader: str) -> tuple[Any, Values]:
        state: Any = self.select(values)
        if self._is_plain:
            return state, state
        if self.schema.kind == "root":
            state = state.get(ROOT)
        else:
            for name, kind in self._managed.items():
                state[name] = kind.get(SimpleNamespace(step=1, stop=remaining))
            state = state if self._mapper is None else self._mapper(state)
        return state, fields_of(state)  # itself, so that no edit is reported as lost


class Function:
    """A runnable, and which of its two methods to call."""

    def __init__(self, runnable: Any, name: str) -> None:
        self.runnable = runnable
        self._sync = Action(self._invoke, name, False)
        self._async = Action(self._ainvoke, name, True)
        self.only: Action | None = None  # if the caller has no say
        if isinstance(runnable, Switched):  # it needs no thread to wait on
            self.only = self._async
        elif isinstance(runnable, RunnableCallable):
            afunc = runnable.afunc
            if runnable.func is None:
                self.only = self._async
            elif afunc is None or getattr(afunc, "func", None) is run_in_executor:
                self.only = self._sync  # on our threads, which a cancelled run waits for

    def action(self, call: NodeCall) -> Action:
        return self.only or (self._sync if settings_of(call).is_sync else self._async)

    def _invoke(self, given: tuple[Any, list[Write], dict[str, Any]]) -> Any:
        (state, sent, keys), call = given, _current()
        try:
            return self.runnable.invoke(state, enter(call, sent, **keys))
        except errors.GraphBubbleUp as raised:
            return _instead_of(call, raised)

    async def _ainvoke(self, given: tuple[Any, list[Write], dict[str, Any]]) -> Any:
        (state, sent, keys), call = given, _current()
        config, runnable = enter(call, sent, **keys), self.runnable
        try:
            if isinstance(runnable, Switched):
                return await runnable.run(state, config, {}, is_sync=settings_of(call).is_sync)
            return await runnable.ainvoke(state, config)
        except errors.GraphBubbleUp as raised:
            return _instead_of(call, raised)

    def as_action(self, read: Callable[[NodeCall, Any, list[Write]], Any]) -> Action:
        """For the engine to call by itself. `read` makes its result one of ours."""

        async def call_async(state: Any) -> Any:
            call, sent = _current(), list[Write]()
            return read(call, await self._ainvoke((state, sent, _error_key(call))), sent)

        def call_either(state: Any) -> Any:
            call, sent = _current(), list[Write]()
            if self.action(call).is_async:
                return call_async(state)
            return read(call, self._invoke((state, sent, _error_key(call))), sent)

        is_async = self.only is self._async
        return Action(call_async if is_async else call_either, self._sync.name, is_async)


def _current() -> NodeCall:
    return cast(NodeCall, CURRENT.get())


def _error_key(call: NodeCall) -> dict[str, Any]:
    if call.error is None:
        return {}
    return {"__pregel_node_error": errors.NodeError(call.error.node, make_theirs(call.error.error))}


def _instead_of(call: NodeCall, raised: errors.GraphBubbleUp) -> Any:
    if isinstance(raised, Pause):  # a task's, which must not be taken for a failure
        raise Pause(raised.interrupts) from None
    if isinstance(raised, Handover):
        return raised.commands
    if isinstance(raised, errors.ParentCommand):
        return raised.args[0]
    if isinstance(raised, GraphDrained):  # a subgraph's, which is no failure of this task
        raise Stop from None
    if isinstance(raised, errors.GraphInterrupt) and not call.raised:
        pause_for(call, raised)
    raise raised


def _read(call: NodeCall, result: Any, sent: list[Write]) -> tuple[list[Write], list[Any]]:
    attempt = call.attempt
    program = attempt.step.run.program
    if not (sent or program.channels.is_root) and (patch := _lone_patch(result)) is not None:
        return own_writes(program, patch.items(), program.channels.names), []
    items = items_of(result)
    if leaving := [i for i in items if isinstance(i, COMMANDS) and i.graph == Command.PARENT]:
        hand_over(call, leaving)
    if sent:
        items.insert(0, Command(update=sent))
    return read_items(program, items, attempt.task.node.label)


def _lone_patch(result: Any) -> dict[str, Any] | None:
    """The usual results: a dict, or as LangChain's agents give it, `[Command(update=dict)]`."""
    if type(result) is list and len(result) == 1 and type(only := result[0]) in COMMANDS:
        result = None if only.goto or only.graph else only.update
    return result if type(result) is dict else None


class _AsWritten(Outcome):
    """Streams show a patch as its node gave it: a dict is not yet a message, nor is one a list."""

    written: list[Write]
    returned: Any  # by the node

    def patch(self, program: Program) -> Any:
        patch = dict(self.written)
        if not patch or len(patch) < len(self.written):
            return super().patch(program)
        return copy_items(patch)[ROOT] if program.channels.is_root else copy_items(patch)


async def call_node(function: Function, attempt: Attempt) -> Outcome:
    step, task, call = attempt.step, attempt.task, NodeCall(attempt)
    state, sent = input_of(attempt), list[Write]()
    is_watched = not task.origin and step.run.thread_id is not None
    if is_watched:
        before = copy_items(shared := task.node.view.select(step.values))
    try:
        result = await invoke(call, function.action(call), (state, sent, {}))
    except ParentCommand as handover:  # from one of our own graphs
        result = handover.commands
    except NodeCancelledError as error:
        vars(error).setdefault("node", task.node.name)
        raise
    writes, targets = _read(call, result, sent)
    program = step.run.program
    if targets or program.channels.is_root or not 0 < len(patch := dict(writes)) == len(writes):
        outcome = cast(_AsWritten, await read_result(attempt, as_command(program, writes, targets)))
        outcome.__class__ = _AsWritten
    else:
        outcome = _AsWritten(task, read_patch(step.run, patch, task.node.label))
    outcome.written, outcome.returned = writes, result
    if is_watched:
        outcome.handed_back = edited(shared, before, False)
    return outcome


def read_handled(call: NodeCall, result: Any, sent: list[Write]) -> Any:
    """The failed node's edges are not followed, as they are not after any `goto` of a handler."""
    writes, targets = _read(call, result, sent)
    return as_command(call.attempt.step.run.program, writes, targets or [END])
