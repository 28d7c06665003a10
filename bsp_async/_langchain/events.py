"""`astream_events`. LangChain makes the events, from a graph's stream and from its callbacks."""

from __future__ import annotations

from typing import Any
from weakref import WeakSet

from langchain_core.runnables import Runnable


class EventSource(Runnable[Any, Any]):
    """A true subclass, since `Runnable.astream_events` calls private methods of its own."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self.streams = WeakSet[Any]()

    def invoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        return self._graph.invoke(input, config, **options)

    def astream(self, input: Any, config: Any = None, **options: Any) -> Any:
        # The caller's limit is on the graph already. This one is LangChain's.
        config = {key: value for key, value in (config or {}).items() if key != "recursion_limit"}
        self.streams.add(stream := self._graph.astream(input, config, **options))
        return stream
