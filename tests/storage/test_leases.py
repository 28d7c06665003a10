"""Renewal, watching and giving up. A second saver on a store stands for another process."""

import asyncio
import threading

import pytest

from bsp_async._types.errors import (
    ArgumentTypeError,
    CheckpointError,
    InvalidArgumentError,
    ThreadBusyError,
)
from bsp_async.checkpoint import InMemorySaver, Lease, PostgresSaver, RecordRow, SqliteSaver
from tests.storage.stores import append, open_saver


def watched(lease):
    lost, cancel = threading.Event(), threading.Event()
    lease.watch(lost.set, cancel.set)
    return lost, cancel


async def test_a_holder_whose_loop_is_blocked_hears_of_a_cancel_and_a_takeover(address):
    async with open_saver(address, lease_seconds=0.2) as saver, open_saver(address) as other:
        lease = await saver.acquire("t")
        lost, cancel = watched(lease)
        assert await other.flag_cancel("t", lease.token)
        assert cancel.wait(30) and not lost.is_set()
        await other.claim_thread(Lease("t", 60), lease.token)
        assert lost.wait(30)
        assert all(event.is_set() for event in watched(lease)), "a late watcher is told at once"
        await saver.release(lease, "failed")
        assert (await other.get_thread("t")).status == "running"


class Renewing(InMemorySaver):
    _leases_lapse = True

    def __init__(self, **options):
        super().__init__(**options)
        self.batches, self.renewed, self.down = [], threading.Event(), False

    async def renew_leases(self, leases):
        if self.down:
            raise CheckpointError("down")
        self.batches.append(len(leases))
        if len(leases) == 50:
            self.renewed.set()
        return await super().renew_leases(leases)


async def test_one_thread_renews_all_leases_and_reports_a_store_that_stays_down():
    before = set(threading.enumerate())
    async with Renewing(lease_seconds=0.1) as saver:
        leases = [await saver.acquire(str(number)) for number in range(50)]
        lost, _ = watched(leases[0])
        assert saver.renewed.wait(30) and not lost.is_set()
        [keeper] = set(threading.enumerate()) - before
        saver.down = True
        assert lost.wait(30)
        for lease in leases:
            await saver.release(lease, None)
    assert not keeper.is_alive()


async def test_a_thread_whose_release_failed_is_free_at_once_in_this_process():
    class FailsOnce(InMemorySaver):
        async def release_thread(self, lease, status):
            self.release_thread = super().release_thread
            raise CheckpointError("down")

    saver = FailsOnce()
    with pytest.raises(CheckpointError):
        await append(saver, [1])
    assert (await saver.get_thread("t")).status == "stopped"
    await append(saver, [2])


def test_a_caller_whose_loop_closes_mid_acquire_leaves_no_lease(address):
    async def abandon():
        task = asyncio.create_task(saver.acquire("t"))
        await asyncio.sleep(0)
        assert not task.done()

    with open_saver(address) as saver:
        asyncio.run(abandon())
    with open_saver(address) as other:
        assert other.list_threads() == []


async def test_a_waiter_cancelled_as_its_turn_comes_passes_it_on():
    saver = InMemorySaver()
    lease = await saver.acquire("t")
    first, second = (asyncio.create_task(saver.acquire("t", wait=True)) for _ in range(2))
    await asyncio.sleep(0)
    await saver.release(lease, "done")
    first.cancel()
    await second
    with pytest.raises(ThreadBusyError):
        await saver.acquire("t")


async def test_the_quick_write_gives_way_to_an_overridden_write():
    class Spying(InMemorySaver):
        async def write(self, lease, rows):
            await super().write(lease, rows)

    for saver, quick in (InMemorySaver(), True), (Spying(), False):
        lease = await saver.acquire("t")
        assert saver._write_now(lease, [RecordRow("", "1", "key", b"")]) is quick
        await saver.release(lease, None)
        assert bool(await saver.get_thread("t")) is quick


@pytest.mark.parametrize(
    ("call", "error", "advice"),
    [
        (lambda: InMemorySaver(types=int), ArgumentTypeError, "list of classes"),
        (lambda: InMemorySaver(lease_seconds=0), InvalidArgumentError, "above 0"),
        (lambda: InMemorySaver(lease_seconds="5"), ArgumentTypeError, "number of seconds"),
        (lambda: InMemorySaver().prune("t", keep=0), InvalidArgumentError, "at least 1"),
        (lambda: InMemorySaver().delete_thread(7), ArgumentTypeError, r"str\(thread_id\)"),
        (lambda: InMemorySaver().list_threads(status="faild"), InvalidArgumentError, "'failed'"),
        (lambda: InMemorySaver().list_threads(limit=-1), InvalidArgumentError, "at least 0"),
        (lambda: SqliteSaver(":memory:"), InvalidArgumentError, "InMemorySaver"),
        (lambda: SqliteSaver(object()), ArgumentTypeError, "path of a file"),
        (lambda: PostgresSaver("host=db"), InvalidArgumentError, "postgresql://"),
        (lambda: PostgresSaver(object()), ArgumentTypeError, "asyncpg.Pool"),
    ],
)
def test_a_bad_argument_is_explained(call, error, advice):
    with pytest.raises(error, match=advice):
        call()
