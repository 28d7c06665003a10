"""A call of LangGraph's `@task` starts a subtask of ours, whenever the task was decorated.

An imported thread may bring results that are known only by their place among a function's calls.
Each becomes the record of the first call in that place, and is matched as ours from then on.
"""

from __future__ import annotations

import re
import threading
from contextvars import ContextVar
from typing import Any

from langgraph._internal._runnable import RunnableCallable
from langgraph.config import get_config
from langgraph.func import task as their_task

from .._engine.run import Attempt
from .._features.attempts import outwards
from .._features.node_call import NodeCall
from .._features.replay_log import replay_log
from .._features.subgraphs.children import is_in_order
from .._features.subtasks.calls import new_subtask
from .._features.subtasks.records import Record, note
from .._functional.slots import Claim, slots_of
from .._functional.task import TaskFunction
from .._graph.build.nodes import read_policies
from .._state.patches import Write
from .._types.control import Pause
from .._types.errors import GraphError, GraphWarning
from .._types.runtime import CURRENT
from ._caches import own_cache_policy
from ._callers import called_by, lost_caller
from ._errors import make_theirs
from ._node_config import is_in_switched_node
from ._nodes import Function
from ._pauses import TaskPause
from ._policies import own_retries
from ._savers import Replace
from ._threads.steps import results_key
from ._values import timeout_of

# In a task: the `configurable` of the function that called it, unless that is of our own API.
_CALLER: ContextVar[Any] = ContextVar("bsp_async.compat.caller", default=None)
# In a task: its call's place, if an imported result is waiting there.
_PLACE: ContextVar[int | None] = ContextVar("bsp_async.compat.place", default=None)
_lock = threading.Lock()


def switch_tasks(replace: Replace) -> None:
    kind: Any = type(their_task(switch_tasks))
    theirs = kind.__init__

    def note_where_made(task: Any, /, *args: Any, **options: Any) -> None:
        theirs(task, *args, **options)
        vars(task)["_is_made_in_run"] = CURRENT.get() is not None

    replace(kind, "__init__", note_where_made)
    replace(kind, "__call__", _start)


def _start(task: Any, /, *args: Any, **kwargs: Any) -> Any:
    own = vars(task).get("_switched")
    if own is None or own.fn is not task.func:  # `functools.wraps` copies another's attributes
        own = vars(task)["_switched"] = _Task(task)
    with called_by(lost_caller()):
        return _start_in_call(own, args, kwargs)


def _start_in_call(own: _Task, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    place = None
    if isinstance(call := CURRENT.get(), NodeCall):
        if not _is_retried(call):
            place = _place_with_result(call)
        elif is_in_switched_node():
            slots_of(call).start_afresh()
    token = _PLACE.set(place)
    try:
        return own.start(args, kwargs)
    finally:
        _PLACE.reset(token)


class _Calls:
    made = 0


def _place_with_result(call: NodeCall) -> int | None:
    attempt = call.attempt
    effects, key = replay_log(attempt.step.run).effects, results_key(attempt.task_id)
    if not (results := effects.get(key)):
        return None
    with _lock:
        calls = attempt.find(_Calls) or attempt.attach(_Calls())
        place, calls.made = calls.made, calls.made + 1
    if place >= len(results) or f"{key}={place}" in effects:
        return None
    if len(results) > 1 and not is_in_order(call):
        text = (
            f"{attempt.task.node.label} calls tasks side by side. Their results from LangGraph are "
            "handed out in order of calling, as there, so one call may get another's."
        )
        attempt.step.run.warn(GraphWarning(text))
    return place


def _inherit(call: NodeCall, claim: Claim, place: int) -> None:
    owner, key = call.attempt, results_key(call.attempt.task_id)
    subtask = new_subtask(call, claim.node, None, claim.slot)
    if not (record := Record(Attempt(owner.step, subtask, owner.scope))).has_result:
        record.keep(replay_log(owner.step.run).effects[key][place])
    note(owner, f"{key}={place}", True)


def _is_retried(call: NodeCall) -> bool:
    """Then its tasks run again, since it may have failed because of what one returned."""
    return any(outer.kind == "retry" for outer in outwards(call.attempt))


class _Task(TaskFunction):
    def __init__(self, task: Any) -> None:
        fn = task.func
        name = getattr(task, "__name__", None) or getattr(fn, "func", type(fn)).__name__
        retries, cache = own_retries(task.retry_policy), own_cache_policy(task.cache_policy, fn)
        policies = read_policies(name, retries, timeout_of(task), None, cache)
        super().__init__(fn, re.sub("[:|]", " ", name), policies)
        self.name = name  # which may have signs that a node's may not
        self._is_made_in_run = vars(task).get("_is_made_in_run", False)
        functions = (None, fn) if self._signature.is_async else (fn, None)
        runnable = RunnableCallable(*functions, explode_args=True, trace=False, recurse=False)
        self._call = Function(runnable, name).as_action(_read).fn

    def _apply(self, arg: Any, /, **supplied: Any) -> Any:
        """LangGraph's runnable supplies `config` and its kin, as objects of its own classes."""
        return self._call(arg)

    async def _run(self, call: Any, claim: Claim, *args: Any) -> Any:
        """It ends with the exceptions that its caller knows. Its context is a copy of theirs."""
        _CALLER.set(caller := get_config()["configurable"] if is_in_switched_node() else None)
        if (place := _PLACE.get()) is not None:
            _inherit(call, claim, place)
        try:
            return await super()._run(call, claim, *args)
        except Pause as pause:
            if caller is None:
                raise
            raise TaskPause(pause) from None
        except GraphError as error:
            make_theirs(error)
            raise


def _read(call: NodeCall, result: Any, sent: list[Write]) -> Any:
    if sent and (caller := _CALLER.get()) is not None:  # as deepagents writes its files
        caller["__pregel_send"](sent)
    return result
