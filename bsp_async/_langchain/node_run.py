"""LangChain refuses `dispatch_custom_event` outside a run, even where nobody is listening."""

from __future__ import annotations

from typing import Any
from uuid import uuid4

from langchain_core.callbacks import CallbackManager
from langsmith.run_helpers import get_current_run_tree

_NO_RUN = uuid4()


def as_a_run(handlers: list[Any]) -> Any:
    """The callbacks of a node that no handler was told of, with a parent that is no run."""
    if get_current_run_tree() is not None:  # a parent of ours would cut it off from that trace
        return handlers
    return CallbackManager(list(handlers), list(handlers), parent_run_id=_NO_RUN)
