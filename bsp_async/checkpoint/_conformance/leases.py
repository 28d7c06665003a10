"""One writer per thread."""

from __future__ import annotations

import asyncio

from ..._types.errors import LeaseLostError, ThreadBusyError
from .._leases.lease import Lease
from .checks import Saver, check, ids, info, refused, row, same


class LeaseChecks:
    @check
    async def test_a_held_thread_turns_others_away(self, saver: Saver, thread: str) -> None:
        lease = await saver.acquire(thread)
        await refused(ThreadBusyError, saver.acquire(thread))
        granted, found = await saver.claim_thread(Lease(thread, 60), "another token")
        same((granted, found and found.token), (False, lease.token))
        same((await info(saver, thread)).status, "running")
        await saver.release(lease, "done")
        await saver.release(await saver.acquire(thread), "done")

    @check
    async def test_of_simultaneous_claims_one_wins(self, saver: Saver, thread: str) -> None:
        for _ in ("a new thread", "a thread that exists"):
            leases = [Lease(thread, 60) for _ in range(10)]
            claims = await asyncio.gather(*[saver.claim_thread(lease, None) for lease in leases])
            same(sum(granted for granted, _ in claims), 1)
            for lease in leases:
                await saver.release_thread(lease, "done")

    @check
    async def test_a_lease_shows_the_thread_before_it(self, saver: Saver, thread: str) -> None:
        lease = await saver.acquire(thread, graph="first", owner="ann")
        same(lease.previous, None)
        for status in ("interrupted", "failed", "cancelled", "stopped", "done"):
            await saver.release(lease, status)
            before = await info(saver, thread)
            same(before[:5], (thread, "first", "ann", status, False))
            lease = await saver.acquire(thread, owner="bob")
            same(lease.previous, before)
        await saver.release(lease, None)

    @check
    async def test_a_lease_that_does_nothing_leaves_no_trace(
        self, saver: Saver, thread: str
    ) -> None:
        await saver.release(await saver.acquire(thread), None)
        same(await saver.get_thread(thread), None)
        await saver.release(await saver.acquire(thread, graph="first"), "interrupted")
        before = await info(saver, thread)
        await saver.release(await saver.acquire(thread, graph="second"), None)
        same(await saver.get_thread(thread), before)

    @check
    async def test_a_write_keeps_a_new_thread(self, saver: Saver, thread: str) -> None:
        for graph in ("first", "second"):
            lease = await saver.acquire(thread, graph=graph)
            await saver.write(lease, [row(1)])
            await saver.release(lease, None)
            same((await info(saver, thread))[1:4], (graph, None, "stopped"))

    @check
    async def test_a_replaced_holder_can_change_nothing(self, saver: Saver, thread: str) -> None:
        old, new = await saver.acquire(thread), Lease(thread, 60)
        await saver.write(old, [row(1)])
        same((await saver.claim_thread(new, old.token))[0], True)
        await refused(LeaseLostError, saver.write(old, [row(2, 1)]))
        await refused(LeaseLostError, saver.replace_checkpoints(old, []))
        same(dict(await saver.renew_leases([old, new])), {new.token: False})
        same(await saver.flag_cancel(thread, old.token), False)
        await saver.release(old, "failed")
        await saver.write(new, [row(3, 1)])
        await saver.release_thread(new, "done")
        await refused(LeaseLostError, saver.write(new, [row(4, 3)]))
        same(await ids(saver, thread), ["0003", "0001"])

    @check
    async def test_a_lapsed_lease_is_taken_over(self, saver: Saver, thread: str) -> None:
        await saver.release(await saver.acquire(thread, graph=thread), "done")
        await saver.claim_thread(brief := Lease(thread, 0.001), None)
        await saver.write(brief, [row(1)])
        while (await info(saver, thread)).status == "running":
            await asyncio.sleep(0.005)
        same(len(await saver.alist_threads(status="stopped", graph=thread)), 1)
        same(await saver.request_cancel(thread), False)
        lease = await saver.acquire(thread)
        same(lease.previous and lease.previous.status, "stopped")
        await saver.release(lease, None)
        same((await info(saver, thread)).status, "stopped")

    @check
    async def test_renewal_extends_a_lease(self, saver: Saver, thread: str) -> None:
        lease = Lease(thread, 0.001)
        await saver.claim_thread(lease, None)
        lease.seconds = 60
        same(dict(await saver.renew_leases([lease])), {lease.token: False})
        await asyncio.sleep(0.01)
        await refused(ThreadBusyError, saver.acquire(thread))
        await saver.release_thread(lease, None)

    @check
    async def test_waiters_go_in_order_of_arrival(self, saver: Saver, thread: str) -> None:
        order = []

        async def take_turn(number: int) -> None:
            lease = await saver.acquire(thread, wait=True)
            order.append(number)
            await saver.release(lease, "done")

        first = await saver.acquire(thread)
        waiters = [asyncio.create_task(take_turn(number)) for number in range(6)]
        await asyncio.sleep(0)
        waiters[3].cancel()
        await saver.release(first, "done")
        await asyncio.wait(waiters)
        same(order, [0, 1, 2, 4, 5])

    @check
    async def test_runs_from_several_loops_all_count(self, saver: Saver, thread: str) -> None:
        async def add_one() -> None:
            lease = await saver.acquire(thread, wait=True)
            await saver.write(lease, [row(len(await ids(saver, thread)))])
            await saver.release(lease, "done")

        async def add_five() -> None:
            await asyncio.gather(*[add_one() for _ in range(5)])

        await asyncio.gather(*[asyncio.to_thread(asyncio.run, add_five()) for _ in range(4)])
        same(len(await ids(saver, thread)), 20)

    @check
    async def test_a_cancel_request_reaches_only_this_run(self, saver: Saver, thread: str) -> None:
        same(await saver.request_cancel(thread), False)
        told: list[str] = []
        lease = await saver.acquire(thread)
        lease.watch(lambda: told.append("lost"), lambda: told.append("cancel"))
        same([await saver.request_cancel(thread) for _ in range(2)], [True, True])
        same(told, ["cancel"])
        same(dict(await saver.renew_leases([lease])), {lease.token: True})
        await saver.release(lease, "cancelled")
        same(await saver.request_cancel(thread), False)
        lease = await saver.acquire(thread)
        same((await info(saver, thread)).cancel_requested, False)
        await saver.release(lease, "done")

    @check
    async def test_a_cancelled_caller_leaves_no_lease(self, saver: Saver, thread: str) -> None:
        for turns in range(5):
            taking = asyncio.create_task(saver.acquire(thread))
            await _cancel_after(turns, taking)
            lease = await saver.acquire(thread) if taking.cancelled() else taking.result()
            releasing = asyncio.create_task(saver.release(lease, "done"))
            await _cancel_after(turns + 1, releasing)
        lease = await saver.acquire(thread)
        same(lease.previous and lease.previous.status, "done")
        await saver.release(lease, None)


async def _cancel_after(turns: int, task: asyncio.Task[object]) -> None:
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
