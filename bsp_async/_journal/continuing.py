"""After a change of schemas, finds what would fail a continued step before anything is written."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._engine.program import Node, Program
from .._engine.run import task_id
from .._types.errors import SerializationError
from .deploy import layout_of
from .format import TaskRow
from .loading import load
from .read import Saved
from .rewind import lasting
from .session import ThreadSession, codec_for
from .snapshots import child_namespaces


async def check_can_continue(
    program: Program, session: ThreadSession, saved: Saved, values: dict[str, Any]
) -> None:
    check_fields(program, saved, values)
    for key, row, node in _unfinished(program, saved):
        if (child := program.subgraphs.get(node.name)) is not None:
            task, above = task_id(saved.body["run"], saved.body["lap"], key), saved.checkpoint.ns
            spaces = child_namespaces(above, lasting(above), row[0], task)
            ns = spaces[node.policies.checkpointer is True]
            if (stored := await session.saver.load(session.thread_id, ns)) is not None:
                codec = codec_for(child, session.saver)
                inner, _ = load(child, codec, session.thread_id, stored)
                layout_of(child, codec).refit_payloads(inner)
                known = inner.known_values(child, for_input=False)
                await check_can_continue(child, session, inner, known)


def check_fields(program: Program, saved: Saved, values: dict[str, Any]) -> None:
    """Each node that is still to run must find the fields that its class requires."""
    for _, row, node in _unfinished(program, saved):
        schema = node.view.schema
        if len(row) > 1 or node.name in program.subgraphs:
            continue
        for name in node.view.names if schema.kind in ("dataclass", "pydantic") else ():
            field = schema.fields[name]
            is_given = schema.kind == "pydantic" or schema.source.__dataclass_fields__[name].init
            if name not in values and is_given and not (field.default or field.derive):
                raise SerializationError(
                    f"{node.label} needs field {name!r} of {schema.name}, which has no default "
                    "and no saved value. Give it a default, or continue with "
                    f"Command(update={{{name!r}: ...}})."
                )


def _unfinished(program: Program, saved: Saved) -> Iterator[tuple[str, TaskRow, Node]]:
    for key, row in saved.tasks.items():
        node = program.node(row[0])
        if node is not None and node is not program.start and key not in saved.results:
            yield key, row, node
