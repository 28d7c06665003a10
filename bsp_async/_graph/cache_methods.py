"""The methods of a compiled graph that reach its node cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from .._types.errors import InvalidArgumentError
from .definition import Defined, Definition
from .options import Names, read_names
from .sync import wait_for

if TYPE_CHECKING:
    from ..cache import BaseCache


class CacheMethods(Defined):
    @property
    def cache(self) -> BaseCache | None:
        return self._definition.cache

    async def aclear_cache(self, nodes: Names = None) -> None:
        """Forget the results of these nodes, or of all. A subgraph's own nodes go with it."""
        from .._features.cache.core import clear

        graph = self._definition
        names = read_names("clear_cache()", nodes, graph.program)
        if graph.cache is None and not any(_owners(graph, graph.program.nodes, None)):
            raise InvalidArgumentError(
                f"Graph {graph.name!r} has no cache to clear. Give it one with "
                "compile(cache=InMemoryCache()), from bsp_async.cache."
            )
        for cache, owner in _owners(graph, graph.program.nodes if names is None else names, None):
            await clear(cache, owner)

    def clear_cache(self, nodes: Names = None) -> None:
        """`aclear_cache`, for sync code."""
        wait_for(partial(self.aclear_cache, nodes))


def _owners(
    graph: Definition, names: Iterable[str], inherited: BaseCache | None
) -> Iterator[tuple[BaseCache, str]]:
    cache = graph.cache if inherited is None else inherited
    for name in names:
        if cache is not None and (owner := graph.program.nodes[name].policies.cache_owner):
            yield cache, owner
        if (child := graph.subgraphs.get(name)) is not None:
            yield from _owners(child, child.program.nodes, cache)
