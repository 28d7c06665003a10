"""A saved thread whose nodes have been renamed since.

- The ids of a task, of its questions, of its `once` records and of its subgraphs all derive from
  its node's name. So a task of the open step keeps the name that it was saved under, until that
  step ends. Whatever has not begun, and so has no ids yet, takes the new name as it is read.
- A `checkpointer=True` subgraph outlasts its step, in a namespace made of nodes' names. It stays
  there, and the root's stamp lists such `moved` namespaces from then on.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .._engine.program import Program
from .._types.control import StateSnapshot
from ..checkpoint._base import BaseCheckpointSaver
from . import format as fmt
from .read import Saved
from .stamps import Stamp


def with_new_names(program: Program, saved: Saved) -> Saved:
    renamed, body, records = program.renamed, dict(saved.checkpoint.body), dict(saved.records)

    def names(old: Iterable[str]) -> list[str]:
        return [renamed.get(name, name) for name in old]

    def key(old: str) -> str:
        name, colon, rest = old.partition(":")
        return renamed.get(name, name) + colon + rest

    def tasks(rows: Iterable[fmt.TaskRow]) -> list[fmt.TaskRow]:
        return [[renamed.get(name, name), *rest] for name, *rest in rows]

    changes: dict[str, Any] = {
        "ran": names,
        "as_node": key,
        "held": tasks,
        "goto": lambda keys: [old if old in saved.tasks else key(old) for old in keys],
        "routed": lambda routed: {key(node): names(chosen) for node, chosen in routed.items()},
        "arrived": lambda seen: {_join(program, j): names(done) for j, done in seen.items()},
        fmt.CALL_BREAKPOINTS: lambda lists: list(map(names, lists)),
    }
    body |= {name: change(body[name]) for name, change in changes.items() if name in body}
    for name, record in saved.records.items():
        if name == fmt.ADDED_HELD:
            records[name] = tasks(record)
        elif name == fmt.CALL_BREAKPOINTS:
            records[name] = list(map(names, record))
        elif name.startswith(fmt.RESULT) and "next" in record:
            following = {"next": tasks(record["next"]), "goto": list(map(key, record["goto"]))}
            records[name] = record | following
    result = Saved(saved.checkpoint._replace(body=body), records)
    result.is_refitted = saved.is_refitted
    return result


def _join(program: Program, name: str) -> str:
    """A list edge's name is made of its nodes': "join:a+b:c"."""
    _, sources, target = name.split(":")
    sources, target = f"+{sources}+", program.renamed.get(target, target)
    for old, new in program.renamed.items():
        sources = sources.replace(f"+{old}+", f"+{new}+")
    wanted = sorted(sources[1:-1].split("+"))
    for join in program.list_joins.values():
        if join.target.node.name == target and sorted("+".join(join.sources).split("+")) == wanted:
            return join.name
    return name


def shown_with_new_names(program: Program, found: StateSnapshot) -> StateSnapshot:
    renamed, tasks = program.renamed, []
    for task in found.tasks:
        name = renamed.get(task.name, task.name)
        path = (task.path[0], name) if task.path[1] == task.name else task.path
        tasks.append(task._replace(name=name, path=path))
    return found._replace(tasks=tuple(tasks), next=tuple(renamed.get(n, n) for n in found.next))


def has_renames(program: Program) -> bool:
    return bool(program.renamed) or any(map(has_renames, program.subgraphs.values()))


def lasting_now(program: Program, ns: str) -> str:
    """A namespace without task ids, as this graph would spell it."""
    graph: Program | None = program
    parts = []
    for part in ns.split("|"):
        if graph is not None:
            # It may go on to the node's tools and tasks: "node/tool".
            node = part if graph.node(part) else part.partition("/")[0]
            part = graph.renamed.get(node, node) + part.removeprefix(node)
            graph = graph.subgraphs.get(part)
        parts.append(part)
    return "|".join(parts)


async def moved_namespaces(
    program: Program, saver: BaseCheckpointSaver, thread_id: str, stamp: Stamp
) -> Mapping[str, str]:
    """Where each is stored, by where this graph would look for it. `stamp` is the root's."""
    if not has_renames(program):
        return stamp.moved
    moved = {lasting_now(program, ns): stored for ns, stored in stamp.moved.items()}
    lasting = {ns for ns in await saver.list_namespaces(thread_id) if ns and ":" not in ns}
    for ns in sorted(lasting.difference(moved.values())):
        if (now := lasting_now(program, ns)) not in lasting:
            moved.setdefault(now, ns)
    return moved
