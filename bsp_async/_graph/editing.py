"""Editing a saved thread: one lease, and one write once every update has been worked out.

An edit of a subgraph stays in that subgraph's history, however old its checkpoint. The graphs above
it go back only when a run is given the edit's config. See `_journal/travel.py`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .._aio.scope import Scope
from .._engine.run import RunFamily, RunState
from .._features.saving import EditingAt
from .._features.store import Store
from .._features.subgraphs.parent_writes import ParentWrites
from .._journal import format as fmt
from .._journal.branching import rewound
from .._journal.copies import newest_row
from .._journal.deadlines import earliest, waits_in
from .._journal.draft import Draft
from .._journal.halt import halt_rows
from .._journal.loading import refuse_newer
from .._journal.session import Admit, Row, ThreadSession
from .._journal.snapshots import address
from .._journal.travel import load_target
from .._journal.update import COPY, Update
from .._journal.write import Writer
from .._types.control import Interrupt, StateUpdate, Status, questions_in
from .._types.errors import ArgumentTypeError, InvalidArgumentError
from .._types.topology import END
from ..checkpoint import RecordRow
from ..checkpoint._codec.codec import Codec
from .definition import Definition
from .history import Thread

_SHAPE = "as in [[StateUpdate(values, as_node), ...], ...]"


def read_supersteps(given: Any) -> list[list[StateUpdate]]:
    supersteps = [[_read_update(one) for one in _as_list(step)] for step in _as_list(given)]
    if not (supersteps and all(supersteps)):
        raise InvalidArgumentError(f"bulk_update_state got an empty list. Pass updates, {_SHAPE}.")
    return supersteps


def _as_list(given: Any) -> Sequence[Any]:
    if type(given) not in (list, tuple):
        raise ArgumentTypeError(
            f"bulk_update_state takes a list of lists, {_SHAPE}, but got {type(given).__name__} "
            "in place of a list."
        )
    return list(given)


def _read_update(given: Any) -> StateUpdate:
    if not (isinstance(given, tuple) and 1 <= len(given) <= len(StateUpdate._fields)):
        raise ArgumentTypeError(
            f"bulk_update_state got {type(given).__name__} as an update. Wrap it, {_SHAPE}."
        )
    return StateUpdate(*given)


def _spelled_out(supersteps: Sequence[Sequence[StateUpdate]]) -> Iterator[Sequence[StateUpdate]]:
    """A copy that comes with a list of updates is two steps: the copy, and then those."""
    for step in supersteps:
        values, as_node, _ = step[0]
        if len(step) == 1 and as_node == COPY and type(values) is list and values:
            if not all(isinstance(one, list | tuple) and len(one) in (2, 3) for one in values):
                raise ArgumentTypeError(f"as_node={COPY!r} takes None, or [(values, node), ...].")
            yield [StateUpdate(None, COPY)]
            yield [StateUpdate(*one) for one in values]
        else:
            yield step


async def withdraw(thread: Thread, admit: Admit) -> None:
    """Drop the thread's unfinished work, and leave it "cancelled". `admit` may refuse."""
    await edit(thread, [[StateUpdate(None, END)]], admit=admit, ending="cancelled")


async def edit(
    thread: Thread,
    supersteps: Sequence[Sequence[StateUpdate]],
    *,
    admit: Admit | None = None,
    ending: Status | None = None,
) -> dict[str, Any]:
    """Write a checkpoint for each list of updates, and return the last one's config."""
    await thread.locate()
    if thread.graph is None:
        raise InvalidArgumentError(
            f"No subgraph of {thread.root.name!r} can be found at {thread.ns!r}. To edit a "
            "subgraph's state, add it to its parent with add_node. Or have the node, tool or task "
            "that calls it name that one graph in its own code."
        )
    session, status = ThreadSession(thread.saver, thread.id, admit=admit), None
    try:
        run = idle_run(thread, thread.graph, thread.ns)
        await session.acquire(run, None if thread.ns else thread.root.name)
        editor = _Editor(thread, thread.graph, session)
        await editor.work_out(list(_spelled_out(supersteps)))
        if (status := ending or editor.status) is not None:
            session.expect(status)
            session.wake_at(earliest(editor.waits))
            if any(update.as_node == END for step in supersteps for update in step):
                session.begin(is_new_input=True)  # a queued run's work is dropped, not done
        session.put([*editor.draft.rows, *halt_rows(thread.saver, editor.root_id, status)])
    finally:
        await session.release(status)
    return address(thread.id, editor.ns, editor.head_id)


class _Editor:
    status: Status | None = None  # an edit within a subgraph leaves the thread's as it is
    root_id: str | None = None  # the root's new checkpoint, which that status goes with
    head_id: str | None = None

    def __init__(self, thread: Thread, graph: Definition, session: ThreadSession) -> None:
        self.thread, self.graph, self.draft = thread, graph, Draft(session)
        self.ns, self._start_at = thread.ns, thread.checkpoint_id
        self.waits: list[Interrupt] = []  # the questions and sleeps that stay
        self._withdrawn: set[str] = set()
        self._since: str | None = None

    async def work_out(self, supersteps: Sequence[Sequence[StateUpdate]]) -> None:
        thread, draft = self.thread, self.draft
        if self.ns:
            refuse_newer(thread.root.program, thread.id, await thread.saver.load(thread.id))
            await load_target(thread.saver, thread.id, self.ns, self._start_at)  # or it raises
        if self.ns and ":" not in self.ns:  # see `_journal/rewind.py`
            newest = await newest_row(thread.saver, thread.id, "")
            self._since = newest.id if newest else None
        for updates, following in zip(supersteps, [*supersteps[1:], ()], strict=True):
            writer = await self._apply(updates, following)
        self.head_id = writer.chain.head_id
        if not self.ns:
            self.root_id = self.head_id
            self.status = "interrupted" if writer.run.plan.tasks else "done"
            if self.waits and len(self.waits) >= self._pending and not questions_in(self.waits):
                self.status = "sleeping"
            return
        draft.add(await self._withdraw(writer.labels.get("parents", ())))
        if draft.session.approvals.was_interrupted:
            draft.add(await self._show())

    async def _apply(
        self, updates: Sequence[StateUpdate], following: Sequence[StateUpdate]
    ) -> Writer:
        run = idle_run(self.thread, self.graph, self.ns)
        writer = Writer(run, self.draft.session, self.ns)
        saved, self._start_at = await writer.load(self._start_at), None
        if saved is not None:
            if saved.parent_writes is not None:
                writer.parent_writes = ParentWrites()
            if fmt.KNOWN_BY in saved.body:
                writer.labels[fmt.KNOWN_BY] = saved.body[fmt.KNOWN_BY]
            if not (self.ns or writer.is_head):
                self.draft.add(await rewound(writer, saved))
        if self._since is not None:
            writer.labels[fmt.SINCE] = self._since
        root = self.thread.root
        store = self.graph.store if root.store is None else root.store
        run.hooks = [EditingAt(writer.chain.head_id), Store(store)]
        update = Update(writer, saved)
        self.draft.add(await update.apply(updates, following))
        self._withdrawn |= update.withdrawn
        self.waits = [w for w in (waits_in(saved) if saved else ()) if w.id not in self._withdrawn]
        self._pending = sum(fmt.RESULT + t.key not in update.records for t in run.plan.tasks)
        return writer

    async def _show(self) -> list[Row]:
        """Whoever edits a paused subgraph has seen where it stands. See `_journal/approval.py`."""
        codec, root = Codec(), await self.draft.load(self.thread.id)
        if root is None:
            return []
        shown = codec.decode(root.records[fmt.SHOWN]) if fmt.SHOWN in root.records else []
        data = codec.encode([*shown, self.head_id], "a checkpoint's id")
        return [RecordRow("", root.chain[-1].id, fmt.SHOWN, data)]

    async def _withdraw(self, parents: Iterable[str]) -> list[Row]:
        """Each graph above a subgraph lists its open questions too."""
        thread, rows = self.thread, list[Row]()
        for ns in parents if self._withdrawn else ():
            await (above := Thread(thread.root, address(thread.id, ns))).locate()
            codec, stored = above.codec, await self.draft.load(thread.id, ns)
            for key, data in stored.records.items() if stored else ():
                asked = codec.decode(data) if key.startswith(fmt.PAUSE) else []
                left = [row for row in asked if row[1] not in self._withdrawn]
                if stored and len(left) < len(asked):
                    data = codec.encode(left, "an interrupt() value")
                    rows.append(RecordRow(ns, stored.chain[-1].id, key, data))
        return rows


def idle_run(thread: Thread, graph: Definition, ns: str) -> RunState:
    scope, limit = Scope(), graph.limit_under(thread.config)
    run = RunState(graph.program, RunFamily(scope.loop), scope, thread.config, None, limit)
    run.thread_id, run.ns = thread.id, tuple(filter(None, ns.split("|")))
    return run
