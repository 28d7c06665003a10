"""Lists the graphs that a graph's nodes are or call."""

from __future__ import annotations

from collections.abc import Iterator

from .definition import Definition


def subgraphs_of(
    graph: Definition, recurse: bool, above: tuple[Definition, ...] = ()
) -> Iterator[tuple[str, Definition]]:
    from .history import _called_by

    above = (*above, graph)
    for name in graph.program.nodes:
        if (child := graph.subgraphs.get(name) or _called_by(graph, name)) is None:
            continue
        yield name, child
        if recurse and child not in above:  # a graph may call itself
            for inner, found in subgraphs_of(child, recurse, above):
                yield f"{name}|{inner}", found
