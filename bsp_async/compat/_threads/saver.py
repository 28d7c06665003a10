"""The saver of a switched graph. It imports a thread before anything takes it or looks at it.

Every run and edit starts with `acquire`, and every read with `get_thread`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._aio.scope import to_completion
from ..._graph.definition import Definition
from ..._types.errors import NotSupportedError
from ...checkpoint import BaseCheckpointSaver, Lease, ThreadInfo
from ...checkpoint._arguments import check_text
from ...checkpoint._internals import codec_class, keeps_resting_status, write_now_of
from ...checkpoint._rows import CheckpointRow, Stored
from .._savers.heads import heads_of
from .._savers.theirs import acall, without_overrides
from .importer import Importer
from .past import is_their_id
from .places import imported_id
from .steps import unswitched


def importing(graph: Any, defined: Definition) -> Definition:
    if defined.saver is None or defined.saver is graph.checkpointer:
        return defined
    plain = unswitched(graph, None)
    vars(plain).pop("_defined", None)  # or each definition would keep the last one alive
    importer = Importer(plain, graph.checkpointer, defined, defined.saver)
    return replace(defined, checkpointer=ImportingSaver(importer))


def _passed_on(name: str) -> Any:
    return property(lambda self: getattr(self._behind, name))


class ImportingSaver(BaseCheckpointSaver):
    """It has no state of its own. Leases and all else are those of the saver behind it."""

    _behind: BaseCheckpointSaver

    def __init__(self, importer: Importer) -> None:
        self.importer, self._behind = importer, importer.ours
        vars(self).update(
            _codec_class=codec_class(importer.ours),
            _keeps_resting_status=keeps_resting_status(importer.ours),
            _write_now=write_now_of(importer.ours),
        )

    types = _passed_on("types")
    lease_seconds = _passed_on("lease_seconds")
    _late = _passed_on("_late")
    _heads = _passed_on("_heads")
    _open_queue = _passed_on("_open_queue")
    release = _passed_on("release")
    request_cancel = _passed_on("request_cancel")
    claim_thread = _passed_on("claim_thread")
    renew_leases = _passed_on("renew_leases")
    release_thread = _passed_on("release_thread")
    flag_cancel = _passed_on("flag_cancel")
    read_thread = _passed_on("read_thread")
    scan_threads = _passed_on("scan_threads")
    write = _passed_on("write")
    list_checkpoints = _passed_on("list_checkpoints")
    list_namespaces = _passed_on("list_namespaces")
    aclose = _passed_on("aclose")

    async def acquire(self, thread_id: str, **options: Any) -> Lease:
        check_text("thread_id", thread_id)
        while True:
            is_theirs = await self.importer.on_use(thread_id)
            lease = await self._behind.acquire(thread_id, **options)
            try:
                lease.previous = await self.importer.as_seen(lease.previous)
                if not is_theirs or (lease.previous and lease.previous.status != "stopped"):
                    return lease
                if await self._behind.list_namespaces(thread_id):
                    return lease
            except BaseException:
                await to_completion(self._behind.release(lease, None))
                raise
            await to_completion(self._behind.release(lease, None))  # it is being imported anew

    async def get_thread(self, thread_id: str) -> ThreadInfo | None:
        check_text("thread_id", thread_id)
        while True:
            is_theirs = await self.importer.on_use(thread_id)
            if (found := await self._behind.get_thread(thread_id)) or not is_theirs:
                return await self.importer.as_seen(found)

    async def load(
        self, thread_id: str, ns: str = "", checkpoint_id: str | None = None
    ) -> Stored | None:
        if checkpoint_id is None or not is_their_id(checkpoint_id):
            stored = await self._behind.load(thread_id, ns, checkpoint_id)
            # It is gone for a moment while another imports it anew.
            while not (stored or ns or checkpoint_id) and await self.importer.on_use(thread_id):
                stored = await self._behind.load(thread_id)
            return stored
        stored = await self._behind.load(thread_id, ns, imported_id(checkpoint_id))
        if stored is None and await heads_of(self.importer.saver, thread_id):
            raise NotSupportedError(
                f"Checkpoint {checkpoint_id!r} is from before thread {thread_id!r} was imported "
                "from LangGraph, so nothing can be replayed or forked from it. Read it with "
                "graph.get_state(config), and pass its values to update_state on a new thread."
            )
        return stored

    async def _load_since(
        self, thread_id: str, known: CheckpointRow, lease: Lease | None
    ) -> Stored | None:
        stored = await self._behind._load_since(thread_id, known, lease)  # noqa: SLF001
        return stored or await self.load(thread_id, known.ns)

    async def replace_checkpoints(self, lease: Lease, rows: Sequence[CheckpointRow]) -> None:
        """A deletion takes LangGraph's copy first, or the thread would be imported again."""
        if not rows and await heads_of(theirs := self.importer.saver, lease.thread_id):
            await acall(without_overrides(theirs), "delete_thread", lease.thread_id)
        await self._behind.replace_checkpoints(lease, rows)
