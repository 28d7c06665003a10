"""Gives a run the parts of the bridge that it needs, which for most runs is none."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from .._engine.run import Hook, RunState
from .._features.streaming.modes import Streaming
from .._types.errors import ArgumentTypeError
from .langsmith_switch import is_traced
from .messages_mode import MessagesMode


def bridge(
    run: RunState,
    given: Any,
    streams: Sequence[Streaming],
    variant: Callable[[Any], Any],
    *,
    is_adapted: bool,
) -> tuple[Hook | None, MessagesMode | None]:
    """The hooks for the config's callbacks and for the `messages` mode, which adds one."""
    has_langchain = sys.modules.get("langchain_core") is not None
    chains, mode = None, run.caller.step.run.find(MessagesMode) if run.caller else None
    if mode is None and any("messages" in stream.modes for stream in streams):
        mode = variant(MessagesMode)(run)
    if not has_langchain or (mode is None and run.config.get("callbacks") is None):
        return None, mode
    from .chains import Chains, callbacks_of, has_listener, refuse_graph_handlers
    from .node_run import as_a_run, watchers
    from .tokens import Tokens

    callbacks = merge_callbacks(callbacks_of(run) or [], watchers())
    if not is_adapted:
        refuse_graph_handlers(run, callbacks)
    if mode:
        mode.tokens = mode.tokens or Tokens()
        callbacks = merge_callbacks(callbacks, [mode.tokens])
    if has_listener(callbacks) or is_traced(run.program):
        chains = variant(Chains)(given, [stream.subscription.buffer for stream in streams])
    elif isinstance(callbacks, list):
        callbacks = as_a_run(callbacks)
    run.config = {**run.config, "callbacks": callbacks}
    return chains, mode


def _checked(callbacks: Any) -> Any:
    if not (isinstance(callbacks, list) or hasattr(callbacks, "inheritable_handlers")):
        raise ArgumentTypeError(
            f"config['callbacks'] must be a list of handlers, not {type(callbacks).__name__}."
        )
    return callbacks


def merge_callbacks(base: Any, over: Any) -> Any:
    """Each is a list of handlers, or a manager, which also knows the run that they are in."""
    _checked(base), _checked(over)
    if isinstance(base, list) and isinstance(over, list):
        return base + [handler for handler in over if handler not in base]
    manager, other = (base, over) if isinstance(over, list) else (over, base)
    merged = manager.copy()
    for handler in other if isinstance(other, list) else other.inheritable_handlers:
        if not any(_is_copy(handler, present) for present in merged.handlers):
            merged.add_handler(handler)
    return merged


def _is_copy(handler: Any, other: Any) -> bool:
    """LangChain copies its tracer to give it metadata. Two copies would send each run twice."""
    runs = getattr(handler, "run_map", None)
    return handler is not other and runs is not None and runs is getattr(other, "run_map", None)
