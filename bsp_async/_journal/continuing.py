"""After a change of schemas, finds what would fail a continued step before anything is written."""

from __future__ import annotations

from typing import Any

from .._engine.program import Program
from .._engine.run import task_id
from .._types.errors import SerializationError
from .deploy import layout_of
from .read import Saved, read
from .rewind import lasting
from .session import ThreadSession, codec_for
from .snapshots import child_namespaces


async def check_can_continue(
    program: Program, session: ThreadSession, saved: Saved, values: dict[str, Any]
) -> None:
    for key, row in saved.tasks.items():
        node = program.nodes.get(row[0])
        if node is None or key in saved.results:
            continue
        if (child := program.subgraphs.get(node.name)) is not None:
            task = task_id(saved.body["run"], saved.body["lap"], key)
            spaces = child_namespaces(
                saved.checkpoint.ns, lasting(saved.checkpoint.ns), node.name, task
            )
            ns = spaces[node.policies.checkpointer is True]
            if (stored := await session.saver.load(session.thread_id, ns)) is not None:
                codec = codec_for(child, session.saver)
                layout = layout_of(child, codec)
                inner = layout.refit_state(read(codec, stored)[0])
                layout.refit_payloads(inner)
                known = inner.known_values(child, for_input=False)
                await check_can_continue(child, session, inner, known)
        elif len(row) == 1 and (schema := node.view.schema).kind in ("dataclass", "pydantic"):
            for name in node.view.names:
                field = schema.fields[name]
                is_given = (
                    schema.kind == "pydantic" or schema.source.__dataclass_fields__[name].init
                )
                if name not in values and is_given and not (field.default or field.derive):
                    raise SerializationError(
                        f"{node.label} needs field {name!r} of {schema.name}, which has no default "
                        "and no saved value. Give it a default, or continue with "
                        f"Command(update={{{name!r}: ...}})."
                    )
