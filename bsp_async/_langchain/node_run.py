"""The callbacks that a node's runnables inherit, where no handler was told of the node.

LangChain refuses `dispatch_custom_event` outside a run, even where nobody is listening.
"""

from __future__ import annotations

import sys
from typing import Any
from uuid import uuid4

from langchain_core.callbacks import CallbackManager
from langsmith.run_helpers import get_current_run_tree

NO_RUN = uuid4()


def as_a_run(handlers: list[Any]) -> Any:
    """The handlers, with a parent that is no run."""
    handlers = [*handlers, *(handler for handler in watchers() if handler not in handlers)]
    if get_current_run_tree() is not None:  # a parent of ours would cut it off from that trace
        return handlers
    return CallbackManager(handlers, list(handlers), parent_run_id=NO_RUN)


def watchers() -> list[Any]:
    """The handlers that every node's runnables get."""
    if "langgraph.callbacks" not in sys.modules:
        return []
    from .langgraph_pauses import PAUSES

    return [PAUSES]
