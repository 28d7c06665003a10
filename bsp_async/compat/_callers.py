"""Finds the calling node by its config, as LangGraph does. Our engine looks only at the context.

A worker thread has no such context, so `pool.submit(graph.invoke, state, config)` would be a run
apart, whose pause reaches nobody. The config carries the node's call, to put it back.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._config import ensure_config

from .._engine.execute.call import Call
from .._types.control import MISSING
from .._types.runtime import CURRENT

CALL = "__pregel_bsp_call"
_AS_IT_IS = nullcontext()


def lost_caller(*configs: Any) -> Call | None:
    """The running call that these configs or the ambient one name, if the context has none."""
    current = CURRENT.get()
    if current is not None and not (isinstance(current, Call) and current.is_over):
        return None
    for config in (*configs, var_child_runnable_config.get()):
        if config and CALL in (config.get("configurable") or ()):
            call = ensure_config(*configs)["configurable"].get(CALL)
            return call if isinstance(call, Call) and not call.is_over else None
    return None


def called_by(call: Call | None) -> AbstractContextManager[None]:
    return _AS_IT_IS if call is None else _as_current(call)


@contextmanager
def _as_current(call: Call) -> Iterator[None]:
    token = CURRENT.set(call)
    try:
        yield
    finally:
        CURRENT.reset(token)


def read_by(call: Call, chunks: Generator[Any, None, None]) -> Generator[Any, None, None]:
    """The reader's own context is left as it was between chunks."""
    try:
        while True:
            with called_by(call):
                chunk = next(chunks, MISSING)
            if chunk is MISSING:
                return
            yield chunk
    finally:
        chunks.close()
