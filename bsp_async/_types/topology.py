"""A graph's declared shape, without its functions. Analysis, joins and drawing read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final, Literal, NamedTuple

START: Final = "__start__"
END: Final = "__end__"

Waiting = Literal["all", "any", "defer"]


class ListEdge(NamedTuple):
    """`add_edge([a, b], j)`: fires once every source has finished."""

    sources: tuple[str, ...]
    target: str


class Choice(NamedTuple):
    """A router, or a node's declared `goto`. It picks among its targets at run time."""

    kind: Literal["router", "goto"]
    name: str
    # (label, target) pairs, where a target may be END. None for a router that declares none.
    targets: tuple[tuple[str, str], ...] | None


class Topology(NamedTuple):
    nodes: Sequence[str]  # in the order added, without START and END
    edges: Mapping[str, Sequence[str]]  # by source, START included; a target may be END
    list_edges: Sequence[ListEdge]
    choices: Mapping[str, Sequence[Choice]]  # by source, START included
    waiting: Mapping[str, Waiting]  # only the nodes with `join=` or `defer=True`
    # By node. These replace its edges rather than fire beside them, so they are not `choices`.
    handler_gotos: Mapping[str, Sequence[str]] = {}

    def with_handler_gotos(self) -> Topology:
        """For a question of what can reach what, and not of what runs together."""
        choices = dict(self.choices)
        for name, targets in self.handler_gotos.items():
            goto = Choice("goto", name, tuple((target, target) for target in targets))
            choices[name] = [*choices.get(name, ()), goto]
        return self._replace(choices=choices, handler_gotos={})
