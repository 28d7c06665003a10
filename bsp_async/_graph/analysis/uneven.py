"""The checks behind `UnevenJoinWarning`: the quick ways out, and the wording."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..._types.topology import END, START, Topology

if TYPE_CHECKING:
    from .meetings import Meeting, Path

_NAMES_AT_EACH_END = 5


def uneven_joins(topology: Topology) -> list[str]:
    """A message for each plain node at which parallel paths of unequal length meet."""
    if not _has_fork(topology) or _is_layered(topology):
        return []
    # Most graphs never get here, so they do not pay for the import.
    from .meetings import uneven_meetings

    return [_describe(meeting) for meeting in uneven_meetings(topology)]


def doubtful_joins(topology: Topology) -> list[str]:
    """A message for each loop whose laps a `join="all"` node cannot tell apart."""
    if "all" not in topology.waiting.values():
        return []
    from .laps import unclear_laps

    return list(unclear_laps(topology))


def _has_fork(topology: Topology) -> bool:
    edges = topology.edges
    if topology.list_edges or max(map(len, edges.values()), default=0) > 1:
        return True
    return any(
        len(choices) + len(edges.get(source, ())) > 1
        for source, choices in topology.choices.items()
    )


def _is_layered(topology: Topology) -> bool:
    """Whether all paths to each node are equally long, which leaves no room for a loop either."""
    if "defer" in topology.waiting.values():
        return False
    successors = dict(topology.edges)
    for source, choices in topology.choices.items():
        routes = (target for choice in choices for _, target in choice.targets or ())
        successors[source] = [*successors.get(source, ()), *routes]
    for sources, target in topology.list_edges:
        for source in sources:
            successors[source] = [*successors.get(source, ()), target]

    seen = {START}
    layer = {START}
    while layer:
        following: set[str] = set()
        for name in layer:
            following.update(successors.get(name, ()))
        following.discard(END)
        if not seen.isdisjoint(following):
            return False
        seen |= following
        layer = following
    return len(seen) > len(topology.nodes)


def _describe(meeting: Meeting) -> str:
    node = meeting.late.names[-1]
    paths = (meeting.early, meeting.late)
    if any(path.deferred for path in paths):
        # A waiting deferred node holds back no join="all".
        fix = f"add_node({node!r}, ..., defer=True), or join the paths with one list edge"
    elif any(path.loops or path.waits for path in paths):
        fix = f'add_node({node!r}, ..., join="all")'
    else:
        fix = f'add_node({node!r}, ..., join="all"), or make the paths equally long'
    return (
        f"Node {node!r} can run twice, because parallel paths reach it in different steps:\n"
        f"  {_describe_path(meeting.early)}\n"
        f"  {_describe_path(meeting.late)}\n"
        f"To run it once, use {fix}. "
        'If running twice is harmless, say so with join="any".'
    )


def _describe_path(path: Path) -> str:
    steps = len(path.names) - 1
    notes = [f"{steps} step{'' if steps == 1 else 's'}"]
    if path.loops:
        notes.append(f"more when {path.loops[0]!r} loops")
    if path.deferred:
        notes.append(f"plus the wait at the deferred {path.deferred[0]!r}")
    if path.waits:
        notes.append(f"plus any wait at {path.waits[0]!r}")
    return f"{' -> '.join(_abridge(path.names))} ({', '.join(notes)})"


def _abridge(names: Sequence[str]) -> list[str]:
    shown = ["START" if name == START else name for name in names]
    hidden = len(shown) - 2 * _NAMES_AT_EACH_END
    if hidden > 2:
        shown[_NAMES_AT_EACH_END:-_NAMES_AT_EACH_END] = [f"({hidden} more)"]
    return shown
