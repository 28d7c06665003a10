"""Where a run starts: new input on saved values, an unfinished step, or an old checkpoint.

- New input drops the unfinished step. None or a `Command` goes on with it, under the same run id,
  so that its tasks have the ids that they had.
- Answers and the results of `once` are the root's records, and are loaded into the `ReplayLog`.
  A subgraph finds its own checkpoint when its node runs again.
- Everything is checked before anything is written, so a refused input leaves the thread as it was.
"""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from .._engine.barrier import barrier
from .._engine.entry import Entry, begin
from .._engine.execute.node import read_patch
from .._engine.execute.routing import follow
from .._engine.outcome import Outcome, WriteBuffer
from .._engine.plan import with_tasks
from .._engine.run import Attempt, Step
from .._features.attempts import planned
from .._features.gate import until_adopted
from .._features.replay_log import ReplayLog
from .._features.saving import Resumption, resumption_of
from .._features.subgraphs.children import ChildRun, lasting_namespace
from .._types.control import MISSING, Command
from .._types.errors import EmptyInputError, InvalidArgumentError, InvalidResumeError
from .._types.waits import is_expiry
from . import format as fmt
from .answers import match_answers
from .awaited import note_arrival
from .branching import fork, rewound, time_now, way_to_subgraph
from .continuing import check_can_continue
from .deadlines import asleep, deadlines_in, expiries
from .early import correct_on_adoption
from .halt import Halted
from .read import Saved
from .rewind import steps_above
from .session import Row, ThreadSession
from .signals import as_edits
from .trail import Trail
from .write import Writer


class Start(NamedTuple):
    """Of a run that goes on from a checkpoint."""

    source: str  # of that checkpoint
    resumed: Resumption
    undo: dict[str, Any]  # the records that take back the input's `update` and `goto`


async def enter_root(writer: Writer, trail: Trail, log: ReplayLog, entry: Entry) -> Start | None:
    """Set the run's values and plan. None for a new input."""
    session = writer.session
    start_at, way = session.start_at, None
    rows: list[Row] = []
    if session.start_in:
        way, rows = await way_to_subgraph(session, entry)
        start_at = way.root_id if way else None
    saved = await writer.load(start_at) if session.may_have_saved or start_at else None
    entry = entry.fit(writer.run, entry, saved) if entry.fit else entry
    command = entry.command or Command()
    trail.take_up(saved)
    breakpoints = _call_breakpoints(session, saved)
    if breakpoints:
        writer.labels[fmt.CALL_BREAKPOINTS] = breakpoints
    if entry.writes is not None:
        if saved is not None and session.status == "sleeping":
            raise asleep(session.thread_id, saved)
        if saved is not None and not writer.is_head:
            session.since = await time_now(session)
            session.rewound = await rewound(writer, saved)
        _start_over(writer, saved, entry)
        return None
    is_answer = command.resume is not MISSING
    if saved is None or (is_answer and not saved.tasks):
        raise _nothing_to_continue(session.thread_id, saved, is_answer)
    if halted := saved.records.get(fmt.HALTED):
        if session.is_recovery:
            raise Halted(halted)
        session.approvals.was_interrupted |= halted == "interrupted"
    writer.restore(saved)
    answers = match_answers(writer, saved, command.resume) if is_answer else {}
    refitted = saved if saved.is_refitted and (is_answer or (writer.is_head and not way)) else None
    if way is not None:
        saved, rows = fork(trail, writer, saved, way=way)
    elif not writer.is_head:
        copies = await rewound(writer, saved, keeps_step=is_answer)
        saved, rows = fork(trail, writer, saved, keeps_step=is_answer)
        rows += copies
    answers = expiries(saved, session.mail.claimed_at) | answers
    signalled, orders = await as_edits(writer, saved) if session.mail.has_signals else ({}, [])
    edits = await _edit(writer, saved, command)
    if refitted is not None:
        await check_can_continue(writer.run.program, session, refitted, writer.run.values)
    records = {fmt.ANSWER + question: answer for question, answer in answers.items()}
    records |= session.approvals.take_up(saved)
    if session.is_recovery:
        session.answered_by = saved.records.get(fmt.ANSWERED_BY)
    else:
        spent = (fmt.REOPENED, fmt.HALTED, fmt.FAILURE, fmt.RECOVERED, fmt.ANSWERED_BY)
        records |= {key: MISSING for key in saved.records if key.startswith(spent)}
        if session.answered_by is not None:
            records[fmt.ANSWERED_BY] = session.answered_by
    if breakpoints != _saved_breakpoints(saved):
        records[fmt.CALL_BREAKPOINTS] = breakpoints
    rows += writer.rows(writer.encode(records | signalled | edits))
    log.answers, log.effects = saved.answers | answers, saved.under(fmt.EFFECT)
    log.deadlines, log.is_answering = deadlines_in(saved), bool(answers)
    undo = {key: signalled.get(key, saved.records.get(key, MISSING)) for key in edits}
    resumed, passed = _resumption(writer, saved, log)
    if session.is_recovery:
        resumed = resumed._replace(
            call_breakpoints=breakpoints, recovered=saved.records.get(fmt.RECOVERED)
        )
    rows += passed
    if not (rows or session.is_recovery) and writer.run.plan.tasks:
        # Only a write makes it a thread to recover, so erase a record that is not there.
        rows = writer.rows({fmt.HALTED: None})
    session.expect("stopped" if writer.run.plan.tasks else "done")
    session.begin(is_new_input=False)
    session.order(*orders)
    session.put(rows)
    return Start(saved.body["source"], resumed, undo)


def _call_breakpoints(session: ThreadSession, saved: Saved | None) -> list[list[str]]:
    """The breakpoints of the call itself, which a recovery must stop at too."""
    if saved is not None and session.is_recovery:
        return _saved_breakpoints(saved) or session.call_breakpoints
    return session.call_breakpoints


def _saved_breakpoints(saved: Saved) -> list[list[str]]:
    breakpoints: list[list[str]] = saved.records.get(
        fmt.CALL_BREAKPOINTS, saved.body.get(fmt.CALL_BREAKPOINTS, [])
    )
    return breakpoints


async def enter_child(
    run: ChildRun, writer: Writer, trail: Trail, parent_writer: Writer, log: ReplayLog
) -> Start | None:
    step = run.caller.step
    writer.labels["parents"] = {
        **parent_writer.labels.get("parents", {}),
        parent_writer.ns: parent_writer.chain.head_id,
    }
    correct_on_adoption(writer.labels["parents"], writer.gate)
    if (owner := planned(run.caller)) is not run.caller:
        writer.labels[fmt.SUBTASK] = [owner.task.key, run.caller.task.key]
    if owner is not run.caller or fmt.LASTING in parent_writer.labels:
        writer.labels[fmt.LASTING] = "|".join(lasting_namespace(run))
    if run.is_persistent:
        writer.session.put_rewound()
        if writer.session.since > (writer.labels["parents"][""] or ""):
            writer.labels[fmt.SINCE] = writer.session.since
        if writer.session.durability == "exit":
            writer.labels[fmt.WITHIN] = steps_above(run)
    else:
        writer.labels["caller"] = [step.run.id, step.index]  # so a prune drops it with that step
        if resumption_of(step) is None and run.caller.number == 1:
            return None  # this task has not run before, so there is nothing to look for
    await until_adopted(writer.gate)  # until then its own saves are held back
    await writer.session.flush()
    saved = await writer.load(None)
    if saved is None:
        return None
    trail.take_up(saved)
    if saved.body["run"] != run.id:  # checkpointer=True, and this is a new call
        _start_over(writer, saved, Entry(run.plan.tasks[0].arg, {}, None))
        return None
    writer.restore(saved)
    log.deadlines = deadlines_in(saved) | log.deadlines  # a crash may have kept one from the root
    note_arrival(log, owner.task_id, writer.ns)
    resumed, passed = _resumption(writer, saved, log)
    # A snapshot of this namespace cannot see the root's answers, so drop the questions they answer.
    still_open = {
        fmt.PAUSE + key: fmt.pack_interrupts(item for item in asked if item.id not in log.answers)
        for key, asked in saved.pauses.items()
        if any(item.id in log.answers for item in asked)
    }
    writer.session.put(writer.rows(writer.encode(still_open)) + passed, writer.gate)
    return Start(saved.body["source"], resumed, {})


def _start_over(writer: Writer, saved: Saved | None, entry: Entry) -> None:
    """New input drops the thread's unfinished work, but keeps what `get_state` showed."""
    run, values = writer.run, {}
    if saved is not None:
        committed = saved.known_values(run.program, for_input=True)
        values = saved.with_finished(run.program, committed)
        writer.changes |= dict.fromkeys(_changed(committed, values))
        if saved.parent_writes is not None:
            writer.changes[fmt.PARENT_WRITES] = None
        run.number = saved.body["step"] + 1
    begin(run, entry, values)


async def _edit(writer: Writer, saved: Saved, command: Command[Any]) -> dict[str, Any]:
    """Apply the `update` and `goto` of an input `Command`, and return their records."""
    run = writer.run
    if command.graph is not None:
        raise InvalidArgumentError("A Command given as input cannot have `graph`. Leave it out.")
    if command.update is None and not command.goto:
        return {}
    step = Step(run, run.number, run.step_index or 1, run.values, run.plan, run.remaining)
    outcome = Outcome(run.program.start.task, ())
    if command.update is not None:
        outcome.writes = read_patch(run, command.update, "The input's update", pairs=True)
    await follow(Attempt(step, outcome.task, run.scope), outcome, command.goto, "The input's goto")
    origin = os.urandom(8).hex()  # or they would share keys with an earlier Command's
    for sent in outcome.sends:
        sent.origin = origin
    buffer = WriteBuffer([outcome])
    run.values = barrier(run.program.channels, run.values, buffer, run.number, ends_step=False)
    run.plan = with_tasks(run.program, step.plan, [*dict.fromkeys(outcome.goto), *outcome.sends])
    changed = [*_changed(step.values, run.values), *(name for name, _ in outcome.writes)]
    writer.changes |= dict.fromkeys(changed)
    records = {fmt.VALUE + name: run.values[name] for name in changed}
    for key, added in (
        (fmt.ADDED, run.plan.tasks[len(step.plan.tasks) :]),
        (fmt.ADDED_HELD, run.plan.held[len(step.plan.held) :]),
    ):
        if added:
            records[key] = [*saved.records.get(key, ()), *map(fmt.pack_task, added)]
    return records


def _changed(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [name for name, value in new.items() if value is not old.get(name, MISSING)]


def _resumption(writer: Writer, saved: Saved, log: ReplayLog) -> tuple[Resumption, list[Row]]:
    """The step to go on with, and the row that says so if a caller passes its breakpoint."""
    run, session = writer.run, writer.session
    results = {
        task.key: fmt.unpack_outcome(saved.results[task.key], task, run.program)
        for task in run.plan.tasks
        if task.key in saved.results
    }
    parks = log.is_answering or session.is_recovery  # a caller's None asks each question anew
    parked = {
        key: asked
        for key, asked in saved.pauses.items()
        if parks and asked and not any(item.id in log.answers for item in asked)
    }
    has_expired = any(is_expiry(log.answers.get(wait)) for wait in deadlines_in(saved))
    approval = session.approvals.of(saved, has_expired=has_expired)
    due_after = saved.cause.ran if approval == "due" else None
    resumed = Resumption(run.step_index, results, parked, due_after, approval == "held")
    passed = {fmt.BREAKPOINT: False} if approval == "passing" else {}
    return resumed, writer.rows(writer.encode(passed))


def _nothing_to_continue(thread_id: str, saved: Saved | None, is_answer: bool) -> Exception:
    if not is_answer:
        return EmptyInputError(
            f"Thread {thread_id!r} has no saved run to continue. Pass an input, such as {{}}, or "
            "check the thread_id."
        )
    state = "is unknown" if saved is None else "has finished"
    return InvalidResumeError(
        f"Thread {thread_id!r} {state}, so there is no pause to resume. Check the thread_id, or "
        "pass an input to start a run."
    )
