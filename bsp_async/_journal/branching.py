"""Starting a branch at an older checkpoint, of the root or of a subgraph."""

from __future__ import annotations

from .._engine.entry import Entry
from .._types.errors import InvalidArgumentError, InvalidResumeError
from ..checkpoint._rows import RecordRow
from . import format as fmt
from .copies import body_of, copy_of, newest_row, row_at
from .read import Saved
from .rewind import just_after, rewind
from .session import Row, ThreadSession
from .trail import Trail
from .travel import Way, find_way, is_of_last_step, is_open, load_target
from .write import Writer


def fork(
    trail: Trail, writer: Writer, saved: Saved, *, keeps_step: bool = False, way: Way | None = None
) -> tuple[Saved, list[Row]]:
    """Make a copy of an older checkpoint the thread's newest.

    An answer moves that checkpoint's paused step along. A replay gets new task ids instead, so
    that every task runs again and every question is asked anew.
    """
    run = writer.run
    records = {}
    if keeps_step:
        records = {
            k: v for k, v in saved.records.items() if not k.startswith(fmt.OF_ONE_CHECKPOINT)
        }
    else:
        del run.id
    writer.is_head = keeps_step  # which has the new checkpoint clear the old one's records
    rows = trail.checkpoint_now("fork", saved.cause) + writer.rows(writer.encode(records))
    if way is not None:
        rows += (copies := way.rows(str(writer.chain.head_id), run.id))
        effects = (row for row in copies if isinstance(row, RecordRow) and not row.ns)
        records = {row.key: writer.codec.decode(row.data or b"") for row in effects}
    copy = saved.checkpoint._replace(body={**saved.body, "source": "fork"})
    return Saved(copy, records), rows


async def way_to_subgraph(session: ThreadSession, entry: Entry) -> tuple[Way | None, list[Row]]:
    """No way if the thread can go on from that checkpoint. Then the rows make it the newest."""
    saver, thread_id, command = session.saver, session.thread_id, entry.command
    if entry.writes is not None or (command and (command.update is not None or command.goto)):
        raise InvalidArgumentError(
            "This config has a subgraph's checkpoint_ns, so the input must be None or an answer. "
            "To edit the subgraph, use update_state. To start a new run, pass only the thread_id."
        )
    target = await load_target(saver, thread_id, session.start_in, session.start_at)
    row = target.chain[-1]
    newest = await newest_row(saver, thread_id, row.ns) or row
    is_current = await is_of_last_step(saver, thread_id, row)
    # After an edit of its past, a subgraph may be waiting at a checkpoint that is not current.
    if (is_current or (command and row.id == newest.id)) and await is_open(saver, thread_id, row):
        if row.id == newest.id:
            return None, []
        return None, copy_of(target.chain, row.ns, newest.id, body_of(row), target.records)
    if command is not None:
        raise InvalidResumeError(
            f"Thread {thread_id!r} is not waiting at this checkpoint of {session.start_in!r}. To "
            "have its questions asked again, pass None as the input. Then answer them."
        )
    return await find_way(saver, thread_id, target), []


async def rewound(writer: Writer, saved: Saved, *, keeps_step: bool = False) -> list[Row]:
    """The rows that take `checkpointer=True` subgraphs back to this checkpoint of the root."""
    session = writer.session
    row = await row_at(session.saver, session.thread_id, "", saved.id)
    assert row is not None  # the thread is held
    since = await time_now(session)
    return await rewind(session.saver, session.thread_id, [row], since, keeps_step=keeps_step)


async def time_now(session: ThreadSession) -> str:
    newest = await newest_row(session.saver, session.thread_id, "")
    return just_after(newest.id if newest else "")
