"""The config of a node or router, with the private keys that LangGraph's own parts look for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import langgraph.runtime
from langchain_core.callbacks import CallbackManager
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.config import get_config
from langgraph.runtime import Runtime

from .._engine.barrier import merge
from .._engine.execute.call import Call
from .._engine.execute.node import read_patch
from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import Attempt, Hook
from .._features.attempts import Subtask
from .._features.node_call import NodeCall
from .._langchain.node_run import NO_RUN
from .._state.patches import Write
from .._types.runtime import CURRENT
from ._callers import CALL
from ._releases import RUNTIME_FIELDS
from ._values import own_writes

RUNTIME, TASK_ID = "__pregel_runtime", "__pregel_task_id"


class CallersSettings(Hook):
    """What one call of a graph has chosen for all its nodes."""

    is_sync = False  # a runnable may have a sync and an async function that differ
    runtime: Runtime[Any] = Runtime()  # with what only LangGraph's has, such as `control`
    checkpointer: Any = None  # the user's own object
    streamed_keys: Any = None  # a stream's, with which the graph's chain ends too


_UNSET = CallersSettings()  # for a graph that is a node of one of ours


def settings_of(call: Call) -> CallersSettings:
    return call.attempt.step.run.find(CallersSettings) or _UNSET


def input_of(attempt: Attempt) -> Any:
    step, task = attempt.step, attempt.task
    if task.origin:
        return task.arg
    return task.node.view.copy_for_node(step.values, step.remaining, "")[0]


def is_in_switched_node() -> bool:
    config = var_child_runnable_config.get()
    if type(config) is not dict or not isinstance(call := CURRENT.get(), Call):
        return False
    return bool(config.get("configurable", {}).get(TASK_ID) == call.attempt.task_id)


def current_runtime() -> Any:
    """Also in a node of our own API, whose config has none of LangGraph's keys."""
    if isinstance(call := CURRENT.get(), NodeCall) and not is_in_switched_node():
        return _runtime_of(call, call.info, settings_of(call))
    return get_config()["configurable"][RUNTIME]


def _runtime_of(call: NodeCall, info: Any, settings: CallersSettings) -> Runtime[Any]:
    fields = {
        "context": call.context,
        "store": call.store,
        "stream_writer": call.write,
        "previous": _previous(call),
    }
    if "heartbeat" in RUNTIME_FIELDS:
        fields["heartbeat"] = call.heartbeat
    if "execution_info" in RUNTIME_FIELDS:
        fields["execution_info"] = langgraph.runtime.ExecutionInfo(
            checkpoint_id=info.checkpoint_id or call.attempt.step.run.id,
            checkpoint_ns=info.checkpoint_ns,
            task_id=info.task_id,
            thread_id=info.thread_id,
            run_id=info.run_id,
            node_attempt=info.node_attempt,
            node_first_attempt_time=info.node_first_attempt_time,
        )
    given = settings.runtime
    return Runtime(**fields) if given is _UNSET.runtime else given.override(**fields)  # for speed


def enter(call: NodeCall, sent: list[Write], **keys: Any) -> Any:
    """Make the config, and let `get_config` find it. What the function sends is added to `sent`."""
    own, info, settings = call.config, call.info, settings_of(call)
    run = call.attempt.step.run
    configurable = {
        **own["configurable"],
        "checkpoint_ns": info.checkpoint_ns,
        "checkpoint_id": None,
        "checkpoint_map": {"|".join(run.ns): info.checkpoint_id or run.id},
        RUNTIME: _runtime_of(call, info, settings),
        TASK_ID: info.task_id,
        CALL: call,
        "__pregel_checkpointer": settings.checkpointer,
        "__pregel_send": sent.extend,
        # A `ToolNode` may take the fields' names from the second argument.
        "__pregel_read": partial(_read, call, run.program.channels.fields, sent),
        "__pregel_read_state": partial(_read_state, call, sent),
        **keys,
    }
    # `dispatch_custom_event` refuses to work outside a run, even where nobody is listening.
    callbacks = own["callbacks"] or CallbackManager([], parent_run_id=NO_RUN)
    config: Any = {**own, "callbacks": callbacks, "configurable": configurable}
    if not config["tags"]:
        del config["tags"]
    var_child_runnable_config.set(config)
    return config


def _previous(call: NodeCall) -> Any:
    """A task has that of the function that called it, whose config is still the ambient one."""
    if (
        type(call.attempt.task) is Subtask
        and type(above := var_child_runnable_config.get()) is dict
    ):
        return getattr(above.get("configurable", {}).get(RUNTIME), "previous", None)
    return call.previous


def _with_sent(call: Call, sent: list[Write]) -> dict[str, Any]:
    step, task = call.attempt.step, call.attempt.task
    if not sent:
        return step.values
    program = step.run.program
    pairs = own_writes(program, list(sent), program.channels.names)
    outcome = Outcome(task, read_patch(step.run, pairs, task.node.label, pairs=True))
    return merge(program.channels, step.values, WriteBuffer([outcome]), step.number)


def _read(
    call: Call,
    fields: Mapping[str, Any],
    sent: list[Write],
    select: str | Sequence[str],
    fresh: bool = False,
) -> Any:
    values = _with_sent(call, sent) if fresh else call.attempt.step.values
    if not isinstance(select, str):
        return {name: values[name] for name in select if name in values}
    if select not in fields:
        raise KeyError(select)
    return values.get(select)


def _read_state(call: Call, sent: list[Write]) -> Any:
    node = call.attempt.task.node
    return node.view.copy_for_node(_with_sent(call, sent), call.attempt.step.remaining, "")[0]
