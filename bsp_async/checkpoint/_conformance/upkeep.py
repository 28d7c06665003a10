"""Listing, deleting and pruning threads."""

from __future__ import annotations

from typing import Any

from ..._types.errors import ThreadBusyError
from .._codec.chain import Appended, Chain, restore
from .._codec.codec import Codec
from .._codec.history import history
from .._rows import RecordRow
from .checks import ODD_TEXTS, Saver, check, ids, info, records, refused, row, same

_codec = Codec()


async def _save_log(saver: Saver, thread: str, ns: str, steps: int, status: str) -> None:
    """Checkpoints whose logs are [0], [0, 1] and so on, each with a record."""
    lease, chain = await saver.acquire(thread), Chain(_codec, ns)
    for step in range(steps):
        values = {"log": list(range(step + 1))}
        added = chain.add(values, {"log": Appended(1)}, {"next": ["node"]}, settles=False)
        await saver.write(lease, [added, RecordRow(ns, added.id, "a", b".")])
    await saver.release(lease, status)


async def _log_lengths(saver: Saver, thread: str, ns: str = "") -> list[int]:
    return [len(found.values["log"]) async for found in history(saver, _codec, thread, ns)]


class UpkeepChecks:
    @check
    async def test_threads_are_listed_by_filter(self, saver: Saver, thread: str) -> None:
        async def listed(**filters: Any) -> str:
            return "".join(found.thread_id[-1] for found in await saver.alist_threads(**filters))

        for name, owner, status in ("c", "1", "done"), ("a", "2", "done"), ("b", "1", "failed"):
            lease = await saver.acquire(thread + name, graph=thread, owner=thread + owner)
            await saver.release(lease, status)
        running = await saver.acquire(thread + "c")
        same(await listed(graph=thread), "abc")
        same(await listed(owner=thread + "1"), "bc")
        same(await listed(graph=thread, status="done"), "a")
        same(await listed(graph=thread, status="running"), "c")
        same(await listed(graph=thread, status="stopped"), "")
        same(await listed(graph=thread, after=thread + "a", limit=1), "b")
        await saver.release(running, None)

    @check
    async def test_pages_cover_every_thread_once(self, saver: Saver, thread: str) -> None:
        names = [thread + text for text in ODD_TEXTS]
        for name in names:
            await saver.release(await saver.acquire(name, owner=thread), "done")
        seen: list[str] = []
        while page := await saver.alist_threads(owner=thread, after=(seen or [""])[-1], limit=2):
            seen += [found.thread_id for found in page]
        same(sorted(seen), sorted(names))

    @check
    async def test_delete_removes_all_of_one_thread(self, saver: Saver, thread: str) -> None:
        for name, ns in (thread, ""), (thread, "child"), (thread + "2", ""):
            await _save_log(saver, name, ns, 2, "done")
        old_id = (await ids(saver, thread))[0]
        await saver.adelete_thread(thread)
        await saver.adelete_thread(thread)
        same((await saver.get_thread(thread), await saver.list_namespaces(thread)), (None, []))
        same(await _log_lengths(saver, thread + "2"), [2, 1])
        lease = await saver.acquire(thread)
        await saver.write(lease, [row(1)._replace(id=old_id, base_id=old_id)])
        await saver.release(lease, "done")
        same(await records(saver, thread), {})

    @check
    async def test_upkeep_is_refused_while_a_run_holds_on(self, saver: Saver, thread: str) -> None:
        lease = await saver.acquire(thread)
        await refused(ThreadBusyError, saver.adelete_thread(thread))
        await refused(ThreadBusyError, saver.aprune(thread))
        await saver.release(lease, None)

    @check
    async def test_prune_leaves_the_newest_readable(self, saver: Saver, thread: str) -> None:
        await saver.aprune(thread)
        same(await saver.get_thread(thread), None)
        await _save_log(saver, thread, "", 8, "interrupted")
        before, newest = await info(saver, thread), (await ids(saver, thread))[:3]
        await saver.aprune(thread, keep=3)
        same((await ids(saver, thread), await _log_lengths(saver, thread)), (newest, [8, 7, 6]))
        await saver.aprune(thread)
        stored = await saver.load(thread)
        same(stored and restore(_codec, stored.chain)[0].values, {"log": list(range(8))})
        same((await ids(saver, thread), await records(saver, thread)), (newest[:1], {"a": b"."}))
        same(await saver.get_thread(thread), before)

    @check
    async def test_prune_keeps_the_subgraphs_still_needed(self, saver: Saver, thread: str) -> None:
        for ns in ("", "node:task", "lasting", "lasting|node:task"):
            await _save_log(saver, thread, ns, 3, "interrupted")
        await saver.aprune(thread)
        same(await _log_lengths(saver, thread, "node:task"), [3])
        same(await records(saver, thread, "node:task"), {"a": b"."})
        await saver.release(await saver.acquire(thread), "done")
        await saver.aprune(thread)
        same(sorted(await saver.list_namespaces(thread)), ["", "lasting"])

    @check
    async def test_sync_methods_work_inside_a_running_loop(self, saver: Saver, thread: str) -> None:
        await saver.release(await saver.acquire(thread, owner=thread), "done")
        await _save_log(saver, thread, "", 3, "done")
        saver.prune(thread, keep=2)
        same(await _log_lengths(saver, thread), [3, 2])
        same([found.thread_id for found in saver.list_threads(owner=thread)], [thread])
        saver.delete_thread(thread)
        same(saver.list_threads(owner=thread), [])
