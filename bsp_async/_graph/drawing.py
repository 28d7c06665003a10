"""A graph as a Mermaid flowchart."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .._features.mixed_engines import package_of
from .._types.not_offered import ExplainsMissing
from .._types.topology import END, START, Choice, Topology
from .definition import Definition

_WAITING_NOTES = {"all": "join: all", "any": "join: any", "defer": "deferred"}

# Mermaid reads Markdown, HTML, maths and icons inside quotes. Only letters and digits are safe,
# with a single separator between two of them. A line with "direction TB" in it is a statement.
_UNSAFE = re.compile(r"(?<=direction) |(?<![^\W_])[ _-]|[ _-](?![^\W_])|[^\w -]")


class GraphDrawing(ExplainsMissing):
    """What `graph.get_graph()` returns."""

    __slots__ = ("_box", "_name", "_subgraphs", "_topology")

    def __init__(
        self, topology: Topology, subgraphs: Mapping[str, GraphDrawing], name: str = "graph"
    ) -> None:
        self._topology = topology
        self._subgraphs = subgraphs
        self._name = name
        self._box: Any = None

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """When LangChain draws a pipe, it takes this for a drawing of its own: one box."""
            if package_of(sys._getframe(1)) != "langchain_core":  # noqa: SLF001
                return super().__getattr__(name)
            if self._box is None:
                from langchain_core.runnables import RunnableLambda

                self._box = RunnableLambda(lambda given: given, name=self._name).get_graph()
            return getattr(self._box, name)

    def draw_mermaid(self) -> str:
        """Mermaid source. Routers are diamonds, and the routes that they choose among are dotted.

        Nodes with `join` or `defer` are hexagons. The thick lines of a list edge meet in a circle.
        A subgraph is drawn inside its node.
        """
        return "\n".join(["flowchart TD", *self._lines(prefix="", indent="    ")]) + "\n"

    def _lines(self, prefix: str, indent: str) -> Iterator[str]:
        topology = self._topology
        # Names appear only in labels, so none can clash with a keyword or with another id.
        ids = {name: f"{prefix}n{index}" for index, name in enumerate(topology.nodes)}
        ids |= {START: f"{prefix}entry", END: f"{prefix}exit"}

        yield f'{indent}{ids[START]}(["START"])'
        for name in topology.nodes:
            label = _escape(name)
            if name in topology.waiting:
                label += f"<br>({_WAITING_NOTES[topology.waiting[name]]})"
            if name in self._subgraphs:
                yield f'{indent}subgraph {ids[name]} ["{label.replace("<br>", " ")}"]'
                yield f"{indent}    direction TB"
                yield from self._subgraphs[name]._lines(f"{ids[name]}_", indent + "    ")  # noqa: SLF001
                yield f"{indent}end"
            elif name in topology.waiting:
                yield f'{indent}{ids[name]}{{{{"{label}"}}}}'
            else:
                yield f'{indent}{ids[name]}["{label}"]'
        if _has_edge_to_end(topology):
            yield f'{indent}{ids[END]}(["END"])'
        for line in _edge_lines(topology, ids, prefix):
            yield indent + line


def _has_edge_to_end(topology: Topology) -> bool:
    choices = (choice for choices in topology.choices.values() for choice in choices)
    return (
        any(END in targets for targets in topology.edges.values())
        or any(edge.target == END for edge in topology.list_edges)
        or any(target == END for choice in choices for _, target in choice.targets or ())
    )


def _edge_lines(topology: Topology, ids: Mapping[str, str], prefix: str) -> Iterator[str]:
    for source, targets in topology.edges.items():
        for target in dict.fromkeys(targets):
            yield f"{ids[source]} --> {ids[target]}"
    for index, (sources, target) in enumerate(topology.list_edges):
        junction = f"{prefix}all{index}"
        yield f'{junction}(("all"))'
        for source in dict.fromkeys(sources):
            yield f"{ids[source]} === {junction}"
        yield f"{junction} ==> {ids[target]}"
    for source, choices in topology.choices.items():
        for index, choice in enumerate(choices):
            yield from _choice_lines(choice, ids[source], f"{ids[source]}r{index}", ids)


def _choice_lines(
    choice: Choice, source: str, router: str, ids: Mapping[str, str]
) -> Iterator[str]:
    origin = source
    if choice.kind == "router":
        origin = router
        yield f'{source} --- {router}{{"{_escape(choice.name)}"}}'
    if choice.targets is None:
        yield f'{origin} -.-> {router}any>"any node"]'
        return
    for label, target in choice.targets:
        if label != target:
            yield f'{origin} -.->|"{_escape(label)}"| {ids[target]}'
        elif choice.kind == "goto":
            yield f'{origin} -.->|"goto"| {ids[target]}'
        else:
            yield f"{origin} -.-> {ids[target]}"


def _escape(text: str) -> str:
    return _UNSAFE.sub(lambda match: _encode(match[0]), text) or "#160;"


def _encode(character: str) -> str:
    if character == "\n":
        return "<br>"
    code = ord(character)
    if code < 0x20 or 0x7F <= code < 0xA0 or 0xD800 <= code < 0xE000:  # these have no glyph
        return _escape(repr(character)[1:-1])
    return f"#{code};"


def drawing_of(graph: Definition, *, xray: bool = True) -> GraphDrawing:
    inner = {name: drawing_of(child) for name, child in graph.subgraphs.items() if xray}
    return GraphDrawing(graph.declaration.topology, inner, graph.name)
