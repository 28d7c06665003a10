"""Takes a thread's waiting signals into its state, in order of arrival.

- The store's answers to claims, writes and renewals say whether any wait. Only then are they read.
- The write that has a signal's effect also marks it as done, so it takes effect exactly once.
- One that cannot be merged or saved is set aside with its reason, and the run goes on.
- One that a newer version of the graph sent keeps the thread for that version, or the run would
  go on unsteered.
"""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from typing import Any

from .._engine.barrier import barrier
from .._engine.outcome import Outcome, WriteBuffer
from .._engine.run import RunState
from .._features.doubts import mark_of
from .._types.control import MISSING
from ..checkpoint._internals import require_queue
from ..checkpoint._queue.contract import Entry, Order, Payload
from . import format as fmt
from .body import Part
from .changes import note_changes
from .failures import reason_for
from .payloads import Payloads, read_signal
from .read import Saved
from .trail import Trail
from .versions import NewerVersion
from .write import Writer


async def as_checkpoints(
    writer: Writer, trail: Trail, outline: Part
) -> AsyncIterator[Collection[str]]:
    """After a barrier's own checkpoint. Gives the fields that each one wrote."""
    run, session = writer.run, writer.session
    for entry, payload in await _waiting(writer):
        try:
            buffer, values = _merge(run, read_signal(run, session.saver, payload))
            note_changes(writer.changes, run.program.channels, run.values, buffer, values)
            rows = trail.checkpoint_at("signal", run.number + 1, run.step_index, values, outline)
        except NewerVersion as error:
            if not run.plan.tasks:
                return
            session.fail(error)  # which leaves it stopped, for a newer replica to recover
            raise
        except Exception as error:
            writer.changes = {}
            session.order(_set_aside(writer, entry, error))
            session.put([])
        else:
            run.values, run.number = values, run.number + 1
            session.order(Order("done", entry.id))
            session.put(rows)
            yield buffer.writes


async def as_edits(writer: Writer, saved: Saved) -> tuple[dict[str, Any], list[Order]]:
    """As a thread at rest goes on, like the `update` of a `Command`. Returns what to write."""
    run, records, orders = writer.run, dict[str, Any](), list[Order]()
    if writer.session.status == "stopped" or not run.step_index:
        return records, orders  # to all intents its step is still running
    finished = {name for done in saved.finished(run.program) for name, _ in done.writes}
    for entry, payload in await _waiting(writer):
        try:
            writes = read_signal(run, writer.session.saver, payload)
            if any(name in finished for name, _ in writes):  # it must come after that write
                writer.session.mail.has_signals = True
                break
            buffer, values = _merge(run, writes)
            changed = [n for n in values if values[n] is not run.values.get(n, MISSING)]
            edits = {fmt.VALUE + name: values[name] for name in (*changed, *buffer.writes)}
            writer.encode(edits)
        except NewerVersion:
            raise
        except Exception as error:
            orders.append(_set_aside(writer, entry, error))
        else:
            run.values = values
            writer.changes |= dict.fromkeys((*changed, *buffer.writes))
            records |= edits
            orders.append(Order("done", entry.id))
    return records, orders


async def refuse_newer_signals(writer: Writer) -> None:
    payloads = Payloads(writer.run.program, writer.session.saver)
    for _, payload in (waiting := await _waiting(writer)):
        payloads.check_version(payload)
    if waiting:
        writer.session.mail.has_signals = True


def marks_of_waits(
    writer: Writer, saved: Saved, answers: Collection[str], *, is_signalled: bool
) -> dict[str, Any]:
    """The records for `doubts`. A task's next pause replaces the waits that it has got past."""
    is_signalled &= not saved.is_upgraded  # another version words its questions in its own way
    marks = {
        wait.id: mark_of(writer.codec.identify(wait.value, "a saved question", sorts_sets=True))
        for waits in saved.pauses.values()
        for wait in waits
        if is_signalled or wait.id in answers
    }
    records: dict[str, Any] = {fmt.ASKED + id: marks[id] for id in marks if id in answers}
    if is_signalled:
        earlier = saved.records.get(fmt.DOUBTED, {})
        records[fmt.DOUBTED] = saved.under(fmt.ASKED) | marks | earlier
    return records


async def _waiting(writer: Writer) -> list[tuple[Entry, Payload]]:
    session = writer.session
    await session.flush()  # or one that was just taken would still read as waiting
    session.mail.has_signals = False
    try:
        queue = require_queue(session.saver, "A signal")
        return await queue.entries(session.thread_id, ["signal"], ["queued"])
    except Exception as error:
        session.fail(error)
        raise


def _merge(run: RunState, writes: list[tuple[str, Any]]) -> tuple[WriteBuffer, dict[str, Any]]:
    author = replace(run.program.start, name="signal")  # for an error's message
    buffer = WriteBuffer([Outcome(author.task, writes)])
    return buffer, barrier(
        run.program.channels, run.values, buffer, run.number + 1, ends_step=False
    )


def _set_aside(writer: Writer, entry: Entry, error: Exception) -> Order:
    logging.getLogger("bsp_async").warning(
        "Signal %s to thread %r was set aside.", entry.id, writer.session.thread_id, exc_info=error
    )
    return Order("failed", entry.id, reason_for(error))
