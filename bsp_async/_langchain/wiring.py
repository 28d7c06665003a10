"""Gives a run the parts of the bridge that it needs, which for most runs is none."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from .._engine.run import Hook, RunState
from .._features.streaming.modes import Streaming
from .._types.errors import ArgumentTypeError
from .messages_mode import MessagesMode


def bridge(
    run: RunState, given: Any, streams: Sequence[Streaming]
) -> tuple[Hook | None, MessagesMode | None]:
    """The hooks for the config's callbacks and for the `messages` mode, which adds one."""
    has_langchain = sys.modules.get("langchain_core") is not None
    chains, mode = None, run.caller.step.run.find(MessagesMode) if run.caller else None
    if mode is None and any("messages" in stream.modes for stream in streams):
        mode = MessagesMode(run)
    if (callbacks := run.config.get("callbacks")) and has_langchain:
        from .chains import Chains, has_listener

        if has_listener(_checked(callbacks)):
            chains = Chains(given)
    if mode and has_langchain:
        from .tokens import Tokens

        mode.tokens = mode.tokens or Tokens(mode)
        run.config = {**run.config, "callbacks": merge_callbacks(callbacks or [], [mode.tokens])}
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
        merged.add_handler(handler)
    return merged
