"""Gives a run the parts of the bridge that it needs, which for most runs is none."""

from __future__ import annotations

import sys
from typing import Any

from .._engine.run import Hook, Run
from .._features.streaming.modes import Events
from .._types.errors import ArgumentTypeError
from .messages_mode import MessagesMode


def bridge(run: Run, hooks: list[Hook], given: Any) -> None:
    """Add to the run's hooks, and to the callbacks of its config."""
    has_langchain = sys.modules.get("langchain_core") is not None
    if mode := _messages_mode(hooks):
        # Just inside the streams, so that a task's messages come before its update.
        first = next((at for at, hook in enumerate(hooks) if isinstance(hook, Events)), 0)
        hooks.insert(first, mode)
        if has_langchain:
            from .tokens import Tokens

            mode.tokens = mode.tokens or Tokens(mode)
    if (callbacks := run.config.get("callbacks")) and has_langchain:
        from .chains import Chains, has_listener

        if has_listener(_checked(callbacks)):
            hooks.insert(0, Chains(given))  # the last to close, so it sees a failure to save
    if mode and mode.tokens:
        callbacks = merge_callbacks(callbacks or [], [mode.tokens])
        run.config = {**run.config, "callbacks": callbacks}


def _messages_mode(hooks: list[Hook]) -> MessagesMode | None:
    """The inherited one, taken out of the list, or a new one if somebody reads that mode."""
    for hook in hooks:
        if isinstance(hook, MessagesMode):
            hooks.remove(hook)
            return hook
    is_read = any(isinstance(hook, Events) and "messages" in hook.modes for hook in hooks)
    return MessagesMode() if is_read else None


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
