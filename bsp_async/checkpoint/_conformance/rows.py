"""Writing and reading checkpoints and records."""

from __future__ import annotations

import asyncio

from .._rows import CheckpointRow, RecordRow, Stored
from .checks import ODD_TEXTS, Saver, check, ids, info, records, row, same


async def _write(saver: Saver, thread: str, *rows: CheckpointRow | RecordRow) -> None:
    lease = await saver.acquire(thread)
    await saver.write(lease, rows)
    await saver.release(lease, "done")


class RowChecks:
    @check
    async def test_what_was_never_written_is_absent(self, saver: Saver, thread: str) -> None:
        same(await saver.load(thread), None)
        same((await ids(saver, thread), await saver.list_namespaces(thread)), ([], []))
        await _write(saver, thread, row(1))
        same(await saver.load(thread, "child"), None)
        for checkpoint_id in ("0000", "0002", *ODD_TEXTS):
            same(await saver.load(thread, "", checkpoint_id), None)

    @check
    async def test_load_follows_parents_to_the_base(self, saver: Saver, thread: str) -> None:
        rows = [row(0), row(1, 0), row(2, 1, 1), row(3, 2, 1), row(4, 2, 1), row(5, 4, 1)]
        await _write(saver, thread, *rows)
        same(await saver.load(thread), Stored([rows[1], rows[2], rows[4], rows[5]], {}))
        same(await saver.load(thread, "", "0003"), Stored(rows[1:4], {}))
        same(await saver.load(thread, "", "0001"), Stored([rows[1]], {}))

    @check
    async def test_checkpoints_are_listed_newest_first(self, saver: Saver, thread: str) -> None:
        rows = [row(number) for number in range(5)]
        await _write(saver, thread, *rows, row(9)._replace(ns="child"))
        same(await saver.list_checkpoints(thread, limit=2), [rows[4], rows[3]])
        same(await saver.list_checkpoints(thread, before="0003", limit=9), rows[2::-1])
        same(await saver.list_checkpoints(thread, before="0000", limit=9), [])
        same(sorted(await saver.list_namespaces(thread)), ["", "child"])

    @check
    async def test_a_record_is_replaced_or_deleted(self, saver: Saver, thread: str) -> None:
        def record(key: str, data: bytes | None) -> RecordRow:
            return RecordRow("", "0001", key, data)

        await _write(saver, thread, row(1), record("a", b"1"), record("b", b"1"), record("c", b""))
        await _write(saver, thread, record("a", None), record("a", b"2"), record("b", None))
        await _write(saver, thread, record("d", b"1"), record("d", None))
        same(await records(saver, thread), {"a": b"2", "c": b""})

    @check
    async def test_settling_drops_only_the_parents_records(self, saver: Saver, thread: str) -> None:
        await _write(
            saver, thread, row(1)._replace(ns="child"), RecordRow("child", "0001", "a", b".")
        )
        await _write(saver, thread, row(1), RecordRow("", "0001", "a", b"."), row(2, 1))
        same(await records(saver, thread, "", "0001"), {"a": b"."})
        early, late = (RecordRow("", "0001", key, b".") for key in ("early", "late"))
        await _write(saver, thread, early, row(3, 1)._replace(settles=True), late)
        same(await records(saver, thread, "", "0001"), {"late": b"."})
        same(await records(saver, thread, "child"), {"a": b"."})

    @check
    async def test_a_write_can_be_repeated(self, saver: Saver, thread: str) -> None:
        rows = (row(1), row(2, 1)._replace(settles=True), RecordRow("", "0002", "a", b"."))
        await _write(saver, thread, *rows)
        await _write(saver, thread, *rows)
        same(
            (await ids(saver, thread), await records(saver, thread)),
            (["0002", "0001"], {"a": b"."}),
        )

    @check
    async def test_names_may_hold_any_text(self, saver: Saver, thread: str) -> None:
        for text in ODD_TEXTS:
            lease = await saver.acquire(thread + text, graph=text, owner=text)
            same(lease.previous, None)
            await saver.write(lease, [row(1)._replace(ns=ns) for ns in ODD_TEXTS])
            await saver.write(lease, [RecordRow(text, "0001", key, b".") for key in ODD_TEXTS])
            await saver.release(lease, "done")
        for text in ODD_TEXTS:
            same((await info(saver, thread + text))[:3], (thread + text, text, text))
            same(sorted(await saver.list_namespaces(thread + text)), sorted(ODD_TEXTS))
            expected = Stored([row(1)._replace(ns=text)], dict.fromkeys(ODD_TEXTS, b"."))
            same(await saver.load(thread + text, text), expected)

    @check
    async def test_large_and_many_rows_fit_in_one_write(self, saver: Saver, thread: str) -> None:
        large = row(1)._replace(data=bytes(range(256)) * 8192)
        many = {str(number): b"%d" % number for number in range(2000)}
        await _write(saver, thread, large, *[RecordRow("", "0001", *item) for item in many.items()])
        same(await saver.load(thread), Stored([large], many))

    @check
    async def test_concurrent_threads_stay_apart(self, saver: Saver, thread: str) -> None:
        async def run(name: str) -> None:
            lease = await saver.acquire(name)
            await saver.write(lease, [row(1)])
            results = [RecordRow("", "0001", key, name.encode()) for key in "abc"]
            await asyncio.gather(*[saver.write(lease, [result]) for result in results])
            await saver.release(lease, "done")
            same(await records(saver, name), dict.fromkeys("abc", name.encode()))

        await asyncio.gather(*[run(f"{thread}-{number}") for number in range(150)])

    @check
    async def test_a_reader_never_sees_half_a_write(self, saver: Saver, thread: str) -> None:
        async def write_steps() -> None:
            lease = await saver.acquire(thread)
            for number in range(1, 30):
                step = row(number, number - 1, 0)._replace(settles=True)
                await saver.write(lease, [step, RecordRow("", step.id, "a", step.data)])
            await saver.release(lease, "done")

        await _write(saver, thread, row(0), RecordRow("", "0000", "a", row(0).data))
        writing = asyncio.ensure_future(asyncio.to_thread(asyncio.run, write_steps()))
        while not writing.done():
            stored = await saver.load(thread)
            same(stored and stored.records, stored and {"a": stored.chain[-1].data})
            await asyncio.sleep(0)
        await writing

    @check
    async def test_a_dropped_write_lands_whole_or_not_at_all(
        self, saver: Saver, thread: str
    ) -> None:
        for number in range(5):
            lease = await saver.acquire(thread)
            rows = (row(number), RecordRow("", row(number).id, "a", b"."))
            writing = asyncio.create_task(saver.write(lease, rows))
            await asyncio.sleep(number / 4000)
            writing.cancel()
            await saver.release(lease, "cancelled")
            same(await records(saver, thread, "", row(number).id) in (None, {"a": b"."}), True)
