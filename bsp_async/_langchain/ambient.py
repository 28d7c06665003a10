"""The config that a runnable finds when its caller passes none.

LangChain keeps it in a context variable. A run sets that once, to a view of whichever node is
running, so a node that calls no runnable pays nothing.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import Context, ContextVar, copy_context
from importlib import import_module
from typing import Any, TypeVar

from .._types.policies import positive_int
from .._types.runtime import CURRENT

Result = TypeVar("Result")

_CONFIG_MODULE = "langchain_core.runnables.config"
# LangChain fills in these keys for each runnable that it calls, with this limit if there is none.
_FILLED_IN = {"tags", "metadata", "callbacks", "recursion_limit", "configurable"}
_DEFAULT_LIMIT = 25


class _RunningConfig(Mapping[str, Any]):
    def copy(self) -> dict[str, Any]:
        return {key: self._shown(key, value) for key, value in _running_config().items()}

    def __getitem__(self, key: str) -> Any:
        return self._shown(key, _running_config()[key])

    def _shown(self, key: str, value: Any) -> Any:
        if key != "callbacks" or type(value or []) is not list:
            return value
        from .node_run import as_a_run

        return as_a_run(value or [])

    def __iter__(self) -> Iterator[str]:
        return iter(_running_config())

    def __len__(self) -> int:
        return len(_running_config())


def _running_config() -> dict[str, Any]:
    running = CURRENT.get()
    return {} if running is None else running.config


_RUNNING_CONFIG = _RunningConfig()


def _variable() -> ContextVar[Any] | None:
    module = sys.modules.get(_CONFIG_MODULE)
    if module is None and "langchain_core.callbacks.manager" in sys.modules:
        module = import_module(_CONFIG_MODULE)  # which `dispatch_custom_event` would do too late
    return getattr(module, "var_child_runnable_config", None)


def sharing_config(spawn: Callable[[Any], Result], work: Any) -> Result:
    """Start a run's driver, so that runnables inside its nodes find the node's config."""
    if (variable := _variable()) is None:
        return spawn(work)
    token = variable.set(_RUNNING_CONFIG)
    try:
        return spawn(work)
    finally:
        variable.reset(token)


def callers_config() -> dict[str, Any] | None:
    """What a graph inherits from the runnable that calls it, such as a tool."""
    variable = _variable()
    if variable is None or type(config := variable.get()) is not dict:
        return None
    inherited = {key: config[key] for key in ("callbacks", "tags", "metadata") if config.get(key)}
    if (limit := config.get("recursion_limit")) not in (None, _DEFAULT_LIMIT):
        inherited["recursion_limit"] = positive_int("config['recursion_limit']", limit)
    given = config.get("configurable", {})
    # Inside a node, ours or LangGraph's, the thread is that of another run.
    is_in_node = CURRENT.get() is not None or any(str(k).startswith("__pregel") for k in given)
    hidden = ("__", "checkpoint_", "thread_id") if is_in_node else ("__", "checkpoint_")
    configurable = {key: value for key, value in given.items() if not str(key).startswith(hidden)}
    return {**inherited, "configurable": configurable} if configurable else inherited


def has_default_limit(config: Mapping[str, Any]) -> bool:
    """Whether its `recursion_limit` is one that LangChain has filled in, and no caller's choice."""
    if config["recursion_limit"] != _DEFAULT_LIMIT or not config.keys() >= _FILLED_IN:
        return False
    variable = _variable()
    around = (variable and variable.get()) or {}
    if "recursion_limit" in around:  # which LangChain would have handed on
        return bool(around["recursion_limit"] == _DEFAULT_LIMIT and type(around) is dict)
    # A pipe's batch sets no config around its steps, but it does begin a run.
    return _run_of(config) not in (None, _run_of(around))


def _run_of(config: Mapping[str, Any]) -> Any:
    return getattr(config.get("callbacks"), "parent_run_id", None)


def continue_under(task_config: dict[str, Any]) -> None:
    """In a task's own context. If a runnable called it, what it calls would report to that."""
    if (variable := _variable()) is not None and type(config := variable.get()) is dict:
        metadata = {**config.get("metadata", {}), **task_config["metadata"]}
        variable.set({**config, "callbacks": task_config["callbacks"], "metadata": metadata})


def outside_any_node() -> Context:
    """The caller's context, less what ties it to the calling node."""
    context = copy_context()
    for variable in filter(None, (CURRENT, _variable())):
        context.run(variable.set, None)
    return context
