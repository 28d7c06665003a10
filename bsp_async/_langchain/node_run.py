"""LangChain refuses `dispatch_custom_event` outside a run, even where nobody is listening."""

from __future__ import annotations

from typing import Any
from uuid import UUID

from langchain_core.callbacks import CallbackManager
from langsmith.run_helpers import get_current_run_tree


def as_a_run(handlers: list[Any], task_id: str) -> Any:
    """The callbacks of a node that no handler was told of, with its task as their parent."""
    if get_current_run_tree() is not None:  # a parent of ours would cut it off from that trace
        return handlers
    return CallbackManager(list(handlers), list(handlers), parent_run_id=UUID(task_id))
