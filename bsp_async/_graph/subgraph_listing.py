"""Lists the graphs that a graph's nodes are or call."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from .definition import Defined, Definition, definition_of


def subgraphs_of(
    graph: Definition, recurse: bool, above: tuple[Definition, ...] = ()
) -> Iterator[tuple[str, Definition]]:
    above = (*above, graph)
    for name in graph.program.nodes:
        if (child := subgraph_of(graph, name)) is None:
            continue
        yield name, child
        if recurse and child not in above:  # a graph may call itself
            for inner, found in subgraphs_of(child, recurse, above):
                yield f"{name}|{inner}", found


def subgraph_of(graph: Definition, name: str) -> Definition | None:
    """The graph that a node is. Or the one that its function names, or that its pipe holds.

    Those are guesses: a stored namespace names only the node, and nothing declares what a function
    calls. They serve only to list, read or edit subgraphs. With none, a state is shown as stored.

    As in a namespace, the name may go on to the node's tools and tasks: "node/tool/task".
    """
    path: list[str] = []
    while name not in graph.program.nodes and "/" in name:
        name, _, last = name.rpartition("/")
        path.insert(0, unquote(last))
    node = graph.program.nodes.get(name)
    if name in graph.subgraphs or node is None or node.action is None:
        return graph.subgraphs.get(name)
    owner = getattr(node.action.fn, "__self__", None)
    is_holder = _is_langchains(owner) or _tools_of(owner)
    named = [owner] if is_holder else _named_by(node.action.fn)
    for subtask in path:
        named = [value for fn in _functions_of(subtask, named) for value in _named_by(fn)]
    found = [value for value in named if isinstance(value, Defined)] or _graphs_in(named, {})
    graphs = set(map(definition_of, found))
    return graphs.pop() if len(graphs) == 1 else None


def _tools_of(value: Any) -> dict[str, Any]:
    tools: dict[str, Any] = getattr(value, "__dict__", {}).get("tools_by_name", {})
    return tools


def _functions_of(subtask: str, named: list[Any]) -> Iterator[Any]:
    """Of the `@task` or the tool that has this name."""
    for value in named:
        if getattr(value, "__dict__", {}).get("_task_name") == subtask:
            yield value
        elif (tool := _tools_of(value).get(subtask)) is not None:
            yield tool
            yield from (getattr(tool, key, None) for key in ("func", "coroutine", "_run", "_arun"))


def _named_by(fn: Any) -> list[Any]:
    with suppress(TypeError, ValueError):
        names = inspect.getclosurevars(inspect.unwrap(fn))
        return [*names.nonlocals.values(), *names.globals.values()]
    return []


def _is_langchains(value: Any) -> bool:
    """Whether it is a pipe, or another of the runnables that wrap runnables."""
    return str(type(value).__module__).startswith("langchain_core.runnables.")


def _graphs_in(values: list[Any], seen: dict[int, Any]) -> list[Defined]:
    found = [value for value in values if isinstance(value, Defined)]
    for runnable in filter(_is_langchains, values):
        if id(runnable) not in seen:  # a function may name the pipe that it is in
            seen[id(runnable)] = runnable
            found += _graphs_in(_parts(list(getattr(runnable, "__dict__", {}).values())), seen)
    return found


def _parts(value: Any) -> list[Any]:
    if type(value) in (list, tuple, dict):
        items = value.values() if type(value) is dict else value
        return [part for item in items for part in _parts(item)]
    return _named_by(value) if inspect.isroutine(value) else [value]
