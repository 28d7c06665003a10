"""A root run's hold on its thread: the lease, and one ordered queue of writes.

- A root run and its subgraphs share the queue, so the store never has a row without those before.
- Each write says what the thread is if this process dies next. See `checkpoint/_leases/status.py`.
- When the store fails, nothing more is written and the run is stopped, not failed: the thread stays
  as its last write left it, for recovery to finish.
- No cancellation reaches a write or the release, or the thread would stay busy until it lapsed.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from threading import get_ident
from weakref import WeakKeyDictionary, proxy

from .._aio.portal import running_loop
from .._aio.scope import Scope, call_on, to_completion, waiter, wake
from .._engine.execute.call import Call
from .._engine.program import Program
from .._engine.run import RunState
from .._features.gate import EffectGate, closed_gate
from .._types.errors import LeaseLostError, RunCancelledError
from .._types.runtime import CURRENT
from ..checkpoint._base import BaseCheckpointSaver
from ..checkpoint._codec.codec import Codec
from ..checkpoint._internals import (
    behind,
    codec_class,
    keeps_resting_status,
    owe_cancel,
    write_now_of,
)
from ..checkpoint._leases.lease import Lease, Mail, lost, mail_of, rest_as
from ..checkpoint._queue.contract import Direct, Entry, EntryGone, Order
from ..checkpoint._rows import CheckpointRow, RecordRow, ThreadInfo, ThreadStatus
from .approval import Approvals
from .early import corrected
from .halt import halt

Row = CheckpointRow | RecordRow
Admit = Callable[[ThreadInfo | None], None]

# The sessions of this process that hold a thread, so that a new run can wait out a cancelled one.
_holders: dict[tuple[int, str], ThreadSession] = {}
_NO_MAIL = Mail()
_codecs: WeakKeyDictionary[Program, dict[tuple[int, ...], Codec]] = WeakKeyDictionary()


def codec_for(
    program: Program, saver: BaseCheckpointSaver, classes: tuple[type, ...] = ()
) -> Codec:
    known = _codecs.setdefault(program, {})
    key = tuple(map(id, (codec_class(saver), *saver.types, *classes)))
    if key not in known:
        known[key] = codec_class(saver)([*program.types, *saver.types, *classes])
    return known[key]


class ThreadSession:
    def __init__(
        self,
        saver: BaseCheckpointSaver,
        thread_id: str,
        *,
        start_at: str | None = None,
        start_in: str = "",
        durability: str = "sync",
        wait: bool = False,
        owner: str | None = None,
        admit: Admit | None = None,
        is_recovery: bool = False,
        queued: Entry | Direct | None = None,
    ) -> None:
        self.saver = saver
        self.thread_id = thread_id
        self.start_at = start_at  # a checkpoint's id, or else the newest
        self.start_in = start_in  # that checkpoint's namespace
        # Of a new input on an older checkpoint. See `rewind.py`.
        self.since = ""
        self.rewound: list[Row] = []  # they wait for the first write, since the input may be bad
        self.durability = durability
        self.is_recovery = is_recovery
        self.status: ThreadStatus = "stopped"  # to go with the rows queued so far
        self.is_cancelled = False  # by its caller, whatever else is ending the run
        self.is_left_stopped = False  # so it is too late for that
        self.approvals = Approvals(is_recovery)
        self.call_breakpoints: list[list[str]] = []  # its interrupt_before and interrupt_after
        self.after_failure: list[Row] = []  # tried even then, since they build on no lost row
        self.is_settled = True  # everything queued so far is written
        self.is_pausing = False  # a reader may have seen the pause, and nothing else is running
        self.will_pause = False  # the same, once the tasks that still run have ended
        self.lease: Lease | None = None
        self.previous: ThreadInfo | None = None  # the thread as it was found
        self.persistent: set[str] = set()  # namespaces of `checkpointer=True` children now running
        self.mail = _NO_MAIL  # until it has a lease
        self._queued_run = queued  # which this run carries out
        # The queued run that fails if an answer does not fit, even after a recovery.
        self.answered_by = queued.id if queued and queued.kind == "answer" else None
        self._has_begun = False
        self._orders: list[Order] = []  # for the next rows
        self._orders_due: list[Order] = []  # with the rows in the queue
        self._write_now = write_now_of(saver)
        self._wait = wait
        self._owner = owner
        self._admit = admit
        self._queue: list[Row] = []
        self._writer = Scope()
        self._is_writing = False
        self._queued = self._written = self._last = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._failure: BaseException | None = None

    @property
    def is_ending(self) -> bool:
        if (run := self._holding_run) is None:
            return False
        call = CURRENT.get()  # one of its own nodes would wait for itself
        is_own = isinstance(call, Call) and call.attempt.step.run.root is run
        return run.scope.cancelled or self.is_pausing or (self.will_pause and not is_own)

    @property
    def _holding_run(self) -> RunState | None:
        """For other threads. None after the release, from when the run may be freed."""
        run = self._run  # first, since it becomes a proxy only once the lease is gone
        return None if self.lease is None else run

    @property
    def may_have_saved(self) -> bool:
        return self.previous is not None and self.previous.status != "queued"

    @property
    def asked_at(self) -> float:
        """When its input was given, by the store's clock."""
        queued = self._queued_run
        return queued.due_at if isinstance(queued, Entry) else self.mail.claimed_at

    async def acquire(self, run: RunState, graph: str | None) -> None:
        """The thread takes the name `graph` with the first write."""
        key = id(behind(self.saver)), self.thread_id
        holder = _holders.get(key)
        if holder is not None and not self._wait:
            await asyncio.sleep(0)  # a stream that was just dropped is cancelled in the next turn
        wait = self._wait or (holder is not None and holder.is_ending)
        self._run, self._loop, self._thread = run, run.family.loop, get_ident()
        self.lease = await self.saver.acquire(
            self.thread_id, graph=graph, owner=self._owner, wait=wait
        )
        _holders[key], self.previous, self.mail = self, self.lease.previous, mail_of(self.lease)
        self.expect(self.previous.status if self.previous else "stopped")
        self.approvals.was_interrupted = self.status == "interrupted" and not self.is_recovery
        if self._admit is not None:
            self._admit(self.previous)
        self.lease.watch(lambda: self._stop(lost(self.thread_id)), self._cancel)

    async def flush_last(self) -> None:
        """`flush` of a finished run's last rows. The store may release the thread with them."""
        if not self.mail.has_signals:
            self._last = self._queued
        await self.flush()
        if self.mail.is_released:
            await self.release("done")

    async def release(self, status: ThreadStatus | None) -> None:
        """Finish the queued writes and give the thread up. No cancellation cuts this short."""
        if self.lease is not None:
            await to_completion(self._release(self.lease, status))

    async def _release(self, lease: Lease, status: ThreadStatus | None) -> None:
        try:
            await self._write_and_release(lease, status)
        except Exception as error:
            self._run.stopped_by = error  # whatever else was ending it, this is what it raises
            raise
        finally:
            self.lease = None
            if _holders.get(key := (id(behind(self.saver)), self.thread_id)) is self:
                del _holders[key]
            self._run = proxy(self._run)  # see `Writer.finish`

    async def _write_and_release(self, lease: Lease, status: ThreadStatus | None) -> None:
        has_work_left, has_failed = status == "stopped", False
        try:
            await self.flush()
        except Exception:
            has_failed = True
            if status not in (None, "cancelled"):
                has_work_left = True
                status = None if keeps_resting_status(self.saver) else "stopped"
            raise
        finally:
            self._failure = self._failure or lost(self.thread_id)  # for an abandoned thread
            await self._writer.join()
            # The failed write may have arrived after all, and these two must not be undone.
            if has_failed and self.after_failure and self.status not in ("failed", "cancelled"):
                rest_as(lease, "stopped")
                with suppress(Exception):
                    await self.saver.write(lease, self.after_failure)
            if has_work_left and not self.is_cancelled:
                await self._leave_to_recovery(lease, status)
            else:
                await self.saver.release(lease, "cancelled" if has_work_left else status)

    async def _leave_to_recovery(self, lease: Lease, status: ThreadStatus | None) -> None:
        """In an outage this takes long, and a cancellation that comes meanwhile still counts."""
        try:
            await self.saver.release(lease, status)
        except Exception:
            if self.is_cancelled:
                owe_cancel(self.saver, lease)
            raise
        finally:
            self.is_left_stopped = not self.is_cancelled
        if self.is_cancelled and (thread := await self.saver.get_thread(self.thread_id)):
            await halt(self.saver, thread, "cancelled")

    def expect(self, status: ThreadStatus) -> None:
        """Set the status for the next write. Put its rows before the next `await`."""
        self.status = status
        if self.lease is not None and not self._is_writing:
            rest_as(self.lease, status)

    def order(self, *orders: Order) -> None:
        """They go with the next rows, or alone. Call `put` before the next `await`."""
        if get_ident() == self._thread:
            self._orders += orders
        else:
            call_on(self._loop, self.order, *orders)

    def begin(self, *, is_new_input: bool) -> None:
        """The next write is the one from which the thread has this run's input."""
        if not self._has_begun:
            if is_new_input and self.mail.is_scheduled:
                self.order(Order("supersede"))
            if isinstance(self._queued_run, Direct):
                self.order(Order("enter", self._queued_run.id, self._queued_run))
                self.mail.is_scheduled = True
            elif self._queued_run is not None:
                self.order(Order("start", self._queued_run.id))
        self._has_begun = True

    def wake_at(self, due: datetime | None) -> None:
        if due is not None or self.mail.is_scheduled:
            self.order(Order("wake", None, due.timestamp() if due else None))

    def _cancel(self) -> None:
        self.is_cancelled = True
        self._stop(RunCancelledError(f"The run on thread {self.thread_id!r} was asked to stop."))

    def _stop(self, reason: Exception) -> None:
        if (run := self._holding_run) is not None:
            call_on(self._loop, run.stop, reason)

    def put(self, rows: list[Row], gate: EffectGate | None = None) -> None:
        """Queue rows, which are written in order and together. Callable from any thread."""
        if not (rows or self._orders):
            return
        if gate is not None:
            if (closed := closed_gate(gate)) is not None:
                closed.defer(lambda: self.put(corrected(rows, gate), closed.parent))
                return
            rows = corrected(rows, gate)
        if get_ident() != self._thread:  # `running_loop` would cost a system call
            call_on(self._loop, self.put, rows)
        elif self._failure is not None or self.lease is None:
            return
        else:
            if self.rewound:
                rows, self.rewound = [*self.rewound, *rows], []
            try:
                if self._orders:
                    self._put_with_orders(self.lease, rows)
                elif self._is_writing or not self._write_now(self.lease, rows):
                    self._enqueue(self.lease, rows)
            except (LeaseLostError, EntryGone) as error:
                self.fail(error)
                raise

    def _put_with_orders(self, lease: Lease, rows: list[Row]) -> None:
        orders, self._orders = self._orders, []
        if not self._is_writing:
            self.mail.orders = orders
            try:
                if self._write_now(lease, rows):
                    return
            finally:
                self.mail.orders = ()
        self._orders_due += orders
        self._enqueue(lease, rows)

    def put_rewound(self) -> None:
        """For a subgraph that is about to load its state, which may be before any other write."""
        rows, self.rewound = self.rewound, []
        self.put(rows)

    def _enqueue(self, lease: Lease, rows: list[Row]) -> None:
        self.is_settled = False
        self._queue += rows
        self._queued += 1
        if not self._is_writing:
            self._is_writing = True
            self._writer.spawn(self._write(lease))

    async def flush(self) -> None:
        """Wait for everything queued so far."""
        if running_loop() is not self._loop:
            return  # a graph run by blocking its parent's loop cannot wait for that loop
        target = self._queued
        while self._written < target and self._failure is None:
            await waiter(self._waiters)
        if self._failure is not None:
            raise self._failure

    async def _write(self, lease: Lease) -> None:
        # In a task of its own, so that no caller's cancellation lands in the middle of a commit.
        try:
            while self._written < self._queued:
                rows, self._queue, count = self._queue, [], self._queued
                self.mail.orders, self._orders_due = self._orders_due, []
                rest_as(lease, self.status)
                if not self.mail.is_released:  # or these tell of a cancellation that came too late
                    self.mail.is_last_write = count == self._last and self.status == "done"
                    await self.saver.write(lease, rows)
                self._written, self.is_settled = count, count == self._queued
                wake(self._waiters)
        except BaseException as error:
            self.fail(error)
            if not isinstance(error, Exception):
                raise
        finally:
            self._is_writing, self.mail.orders = False, ()
            self.mail.is_last_write = self.mail.is_released
            rest_as(lease, self.status)

    def fail(self, error: BaseException) -> None:
        """The run cannot go on for a reason that is none of its nodes'."""
        self._failure = self._failure or error  # later rows would build on ones that are not there
        wake(self._waiters)
        if isinstance(error, Exception):
            self._run.stop(error)
