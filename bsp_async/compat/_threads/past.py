"""The checkpoints from before a thread's import. They stay with LangGraph, which reads them."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from ..._graph.definition import Definition
from .._savers import as_stored_by_langgraph
from .._savers.heads import heads_of
from .._savers.tuples import as_their_id
from .._shapes import their_snapshot
from .importer import Importer
from .places import imported_id
from .steps import apart, unswitched

_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PAGE = 50


def is_their_id(checkpoint_id: object) -> bool:
    return isinstance(checkpoint_id, str) and _UUID.fullmatch(checkpoint_id) is not None


def _reader(importer: Importer) -> Any:
    return unswitched(importer.graph, as_stored_by_langgraph(importer.saver))


async def _is_imported(importer: Importer, where: dict[str, Any]) -> bool:
    ns, own_id = where.get("checkpoint_ns") or "", imported_id(where["checkpoint_id"])
    return await importer.ours.load(str(where["thread_id"]), ns, own_id) is not None


async def older_state(saver: Any, config: Any, subgraphs: bool) -> Any:
    """None unless the config names such a checkpoint."""
    importer, where = getattr(saver, "importer", None), config["configurable"]
    if importer is None or "thread_id" not in where or not is_their_id(where.get("checkpoint_id")):
        return None
    await importer.on_use(str(where["thread_id"]))
    if await _is_imported(importer, where):
        return None
    return await apart(_reader(importer).aget_state({"configurable": where}, subgraphs=subgraphs))


async def with_older(
    graph: Definition, config: Any, own: Any, options: dict[str, Any]
) -> AsyncIterator[Any]:
    """`own` is our history of the thread, which comes first."""
    saver = graph.saver
    importer, where = getattr(saver, "importer", None), config["configurable"]
    before = (options.get("before") or {}).get("configurable", {}).get("checkpoint_id")
    left = options.get("limit")
    async with aclosing(own):
        if (named := await older_state(saver, config, False)) is not None:
            if named.metadata is not None:
                yield named
            return
        if not is_their_id(before):
            async for snapshot in own:
                left = left and left - 1
                yield their_snapshot(snapshot, graph)
    if importer is None or where.get("checkpoint_id") or left == 0:
        return
    await importer.on_use(thread_id := str(where["thread_id"]))
    if (where.get("checkpoint_ns") or "") not in await heads_of(importer.saver, thread_id):
        return

    async def page_before(checkpoint_id: str | None) -> list[Any]:
        until = checkpoint_id and {"configurable": {"checkpoint_id": checkpoint_id}}
        history = _reader(importer).aget_state_history(
            {"configurable": where}, filter=options.get("filter"), before=until, limit=_PAGE
        )
        return [snapshot async for snapshot in history]

    before = before and as_their_id(before)
    while page := await apart(page_before(before)):
        for snapshot in page:
            before = snapshot.config["configurable"]["checkpoint_id"]
            if not await _is_imported(importer, snapshot.config["configurable"]):
                yield snapshot
                if (left := left and left - 1) == 0:
                    return
