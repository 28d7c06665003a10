"""The two engines under the same names: the imports that a program would change."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace

import langgraph.checkpoint.memory
import langgraph.config
import langgraph.errors
import langgraph.graph
import langgraph.graph.message
import langgraph.managed
import langgraph.runtime
import langgraph.types
import pytest

import bsp_async
import bsp_async.checkpoint
from bsp_async.compat._switch import switch

# Whether our side is a LangGraph program under the switch, rather than one in our own API.
SWITCHED = ContextVar("switched", default=False)


@contextmanager
def switched_on() -> Iterator[None]:
    """For programs the switch stays on. Here it goes off again, so that LangGraph can run."""
    with pytest.MonkeyPatch.context() as patch:
        switch(lambda owner, name, value: patch.setattr(owner, name, value, raising=False))
        yield


def _names(*modules):
    found = {name: value for module in modules for name, value in vars(module).items()}
    return {name: value for name, value in found.items() if not name.startswith("_")}


OURS = SimpleNamespace(**_names(bsp_async.checkpoint, bsp_async), by_name={"merge_order": "name"})
THEIRS = SimpleNamespace(
    **_names(
        langgraph.checkpoint.memory,
        langgraph.config,
        langgraph.errors,
        langgraph.runtime,
        langgraph.managed,
        langgraph.graph.message,
        langgraph.types,
        langgraph.graph,
    ),
    by_name={},
)
