import asyncio
import sqlite3
from contextlib import closing

import pytest

from bsp_async._types.errors import CheckpointError, SerializationError
from bsp_async.checkpoint import SqliteSaver
from bsp_async.checkpoint._sqlite import schema as _sqlite_schema
from tests.storage import stores
from tests.storage.stores import append, read_log


@pytest.fixture
def path(tmp_path):
    return tmp_path / "threads.db"


def sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def filled(path):
    with SqliteSaver(path) as saver:
        asyncio.run(append(saver, ["first", "x" * 20_000]))
    return path


@pytest.mark.parametrize(
    ("prepare", "advice"),
    [
        (lambda path: path.write_text("x"), "file of its own"),
        (lambda path: path.write_text("notes\n" * 1000), "not a SQLite file"),
        (lambda path: sql(path, "CREATE TABLE checkpoints (id)"), "file of its own"),
        (lambda path: sql(filled(path), "PRAGMA user_version = 4"), "format 4.*Upgrade"),
        (lambda path: path.write_bytes(filled(path).read_bytes()[:9000]), "damaged"),
    ],
    ids=["one byte", "text", "foreign", "newer", "cut short"],
)
def test_a_file_that_cannot_be_used_is_named_and_left_untouched(path, prepare, advice):
    prepare(path)
    before = path.read_bytes()
    with SqliteSaver(path) as saver:
        for call in append(saver, [1]), saver.load("t"):
            with pytest.raises(CheckpointError, match=f"threads.db.*{advice}"):
                asyncio.run(call)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_byte_that_changed_on_disk_is_an_error_and_not_a_wrong_value(path):
    path.write_bytes(filled(path).read_bytes().replace(b"first", b"fir5t"))
    with SqliteSaver(path) as saver:
        with pytest.raises(SerializationError, match="damaged"):
            asyncio.run(read_log(saver))
        saver.delete_thread("t")
        assert saver.list_threads() == []


async def test_a_missing_folder_is_explained_and_can_be_made_later(tmp_path):
    async with SqliteSaver(tmp_path / "later" / "threads.db") as saver:
        with pytest.raises(CheckpointError, match="folder that exists"):
            await append(saver, [1])
        (tmp_path / "later").mkdir()
        await append(saver, [2])
        assert await read_log(saver) == [2]


async def test_a_locked_file_can_be_read_and_is_written_once_it_is_free(path):
    async with SqliteSaver(path, timeout=0.05) as hasty, SqliteSaver(path) as patient:
        await append(hasty, [1])
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            waiting = asyncio.create_task(append(patient, [2]))
            with pytest.raises(CheckpointError, match="holds its lock"):
                await append(hasty, ["refused"])
            assert await read_log(patient) == [1]
        await waiting
        await append(hasty, [3])
        assert await read_log(hasty) == [1, 2, 3]


async def test_a_full_disk_fails_only_the_write_that_does_not_fit(path, spawn):
    message, errors = spawn(stores.fill_the_disk, str(path)).communicate()
    assert "full" in message and errors == ""
    async with SqliteSaver(path) as saver:
        assert await read_log(saver) == ["before", "after"]


def test_a_child_forked_with_the_file_open_is_told_to_close_it_first(path, spawn):
    assert "before forking" in spawn(stores.use_then_fork, str(path), "nothing").communicate()[0]
    with SqliteSaver(path) as saver:
        assert asyncio.run(read_log(saver)) == ["parent", "parent again"]


@pytest.fixture
def statements(monkeypatch):
    def connect(*args):
        db = real(*args)
        db.set_trace_callback(seen.append)
        assert db.execute("PRAGMA synchronous").fetchone() == (2,), "FULL"
        return db

    seen, real = [], _sqlite_schema.connect
    monkeypatch.setattr(_sqlite_schema, "connect", connect)
    return seen


async def test_concurrent_runs_share_commits_and_scan_no_table(path, statements):
    async with SqliteSaver(path) as saver:
        await asyncio.gather(*[append(saver, range(5), str(number)) for number in range(100)])
        lease = await saver.acquire("0")
        await saver.renew_leases([lease])
        await saver.release(lease, None)
        await saver.aprune("0")
    assert statements.count("COMMIT") < 700 / 3
    with closing(sqlite3.connect(path)) as db:
        plans = {step[3] for s in set(statements) for step in db.execute(f"EXPLAIN QUERY PLAN {s}")}
    assert [step for step in plans if step.startswith(("SCAN bsp_", "SCAN c"))] == []


async def test_a_thousand_steps_of_one_kilobyte_take_under_three_megabytes(path):
    async with SqliteSaver(path) as saver:
        await append(saver, ["x" * 1024] * 1000)
        assert sum(file.stat().st_size for file in path.parent.iterdir()) < 3_000_000
        assert await read_log(saver) == ["x" * 1024] * 1000
    assert list(path.parent.iterdir()) == [path], "closing folds the log into the file"
