"""Where a run starts: new input on saved values, an unfinished step, or an old checkpoint."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._control import MISSING, Command, Interrupt
from ..._errors import EmptyInputError, InvalidGraphError, InvalidResumeError
from ..barrier import barrier, paused_values
from ..entry import Entry, begin
from ..execute.node import read_patch
from ..execute.routing import follow
from ..ledger import Ledger
from ..program import Plan, Program, Task
from ..run import Attempt, Outcome, Run, Step, WriteBuffer
from . import records as r
from .answers import match_answers
from .saved import Saved
from .store import Row
from .writer import Writer


class Resumption(NamedTuple):
    source: str
    results: dict[str, Outcome]
    parked: dict[str, tuple[Interrupt, ...]]
    unchecked: list[str] | None


async def enter_root(
    writer: Writer, ledger: Ledger, entry: Entry, checkpoint_id: str | None
) -> Resumption | None:
    """Set the run's values and plan. None for a new input."""
    run, store, command = writer.run, writer.store, entry.command
    previous = store.lease.previous if store.lease else None
    saved = await writer.load(checkpoint_id) if previous or checkpoint_id else None
    if entry.writes is not None:
        _start_over(writer, saved, entry)
        return None
    is_answer = command is not None and command.resume is not MISSING
    if saved is None or (is_answer and not saved.tasks):
        raise _nothing_to_continue(store.thread_id, saved, is_answer)
    restore(writer, saved)
    records: dict[str, Any] = {}
    if command is not None and is_answer:
        is_paused = writer.is_head and previous is not None and previous.status == "interrupted"
        answers = match_answers(saved, command.resume, store.thread_id, is_paused=is_paused)
        records |= {r.ANSWER + question: answer for question, answer in answers.items()}
        saved.answers.update(answers)
        ledger.is_answering = bool(answers)
    is_fork = not (is_answer or writer.is_head)
    rows: list[Row] = []
    if is_fork:
        saved = _fork(writer, saved, rows)
    records |= {r.REOPENED + question: MISSING for question in saved.under(r.REOPENED)}
    if command is not None and (command.update is not None or command.goto):
        records[r.EDIT] = await _edit(writer, saved, command)
    rows += [
        writer.row(key, writer.encode(value, "the resume value or update"))
        for key, value in records.items()
    ]
    ledger.answers, ledger.effects = saved.answers, saved.under(r.EFFECT)
    resumption = _resumption(run, saved, ledger)
    if rows:
        store.put(rows)
    return resumption


async def enter_child(writer: Writer, ledger: Ledger) -> Resumption | None:
    run = writer.run
    assert run.parent is not None
    attempt = run.parent.attempt
    above = attempt.step.run
    if above.journal is not None:
        parent = above.journal.writer
        # An early attempt's parent checkpoint is not written yet.
        writer.parents = {**parent.parents, parent.ns: above.checkpoint_id}
    if not (run.is_persistent or attempt.step.restored is not None or attempt.number > 1):
        return None  # this task has not run before, so there is nothing to look for
    await writer.store.flush()
    saved = await writer.load(None)
    if saved is None:
        return None
    if saved.body["run"] != run.id:  # checkpointer=True, and this is a new call
        _start_over(writer, saved, Entry(run.plan.tasks[0].arg, {}, None))
        return None
    restore(writer, saved)
    return _resumption(run, saved, ledger)


def restore(writer: Writer, saved: Saved, *, with_plan: bool = True) -> None:
    run, body = writer.run, saved.body
    run.id, run.number, run.lap = body["run"], body["step"], body["lap"]
    run.values = run.program.channels.with_defaults(
        writer.known_values(saved), for_input=not run.lap
    )
    if with_plan:
        run.plan = r.unpack_plan(body, run.program)
    if run.wrote is not None:
        run.wrote = saved.wrote


def finished_writes(program: Program, saved: Saved) -> list[Outcome]:
    """The finished tasks' writes, in plan order. Their nodes need not exist any more."""
    return [
        Outcome(
            Task(program.node(row[0]) or program.start),
            r.unpack_writes(saved.results[key]["writes"] or (), program),
        )
        for key, row in saved.tasks.items()
        if key in saved.results
    ]


def shown_values(run: Run, saved: Saved, values: dict[str, Any]) -> dict[str, Any]:
    """The values with the unfinished step's finished tasks merged in."""
    outcomes = finished_writes(run.program, saved)
    if not outcomes:
        return values
    return paused_values(Step(run, saved.body["step"] + 1, 1, values, Plan(), 0), outcomes)


def _start_over(writer: Writer, saved: Saved | None, entry: Entry) -> None:
    """New input drops the thread's unfinished work, but keeps what `get_state` showed."""
    run, values = writer.run, {}
    if saved is not None:
        committed = run.program.channels.with_defaults(writer.known_values(saved), for_input=True)
        values = shown_values(run, saved, committed)
        for name, value in values.items():
            if value is not committed.get(name, MISSING):
                writer.changes[name] = None
        if run.wrote is not None:
            writer.changes[r.WROTE] = None
        run.number = saved.body["step"] + 1
    begin(run, entry, values)


def _fork(writer: Writer, saved: Saved, rows: list[Row]) -> Saved:
    """Replay under new task ids, so that every task reruns and every question is asked anew."""
    run, body = writer.run, saved.body
    del run.id
    run.number += 1
    row = writer.checkpoint(
        "fork", run.number, run.lap, run.values, run.plan,
        ran=body["ran"], jumps=body.get("goto", ()), settles=False,
    )  # fmt: skip
    rows.append(row)
    return Saved(saved.checkpoint._replace(body={**body, "source": "fork"}), {})


async def _edit(writer: Writer, saved: Saved, command: Command[Any]) -> dict[str, Any]:
    """Apply the `update` and `goto` of an input `Command` ahead of the pending tasks."""
    run = writer.run
    if command.graph is not None:
        raise InvalidGraphError("A Command given as input cannot have `graph`. Leave it out.")
    # A lap of its own for each edit, so that its Sends get keys that no others have.
    step = Step(
        run, run.number, -1 - len(saved.tasks) - run.lap, run.values, run.plan, run.remaining
    )
    outcome = Outcome(run.program.start.task, ())
    if command.update is not None:
        outcome.writes = read_patch(run, command.update, "The input's update", pairs=True)
    await follow(Attempt(step, outcome.task, run.scope), outcome, command.goto, "The input's goto")
    added = [
        task
        for task in dict.fromkeys([*outcome.goto, *outcome.sends])
        if task not in run.plan.tasks
    ]
    run.values = barrier(step, WriteBuffer([outcome]))
    run.plan = run.plan._replace(tasks=[*run.plan.tasks, *added])
    changed = {n: v for n, v in run.values.items() if v is not step.values.get(n, MISSING)}
    changed |= {name: run.values[name] for name, _ in outcome.writes}
    writer.changes |= dict.fromkeys(changed)
    return {
        "values": {**saved.edit["values"], **changed},
        "tasks": saved.edit["tasks"] + [r.pack_task(task) for task in added],
    }


def _resumption(run: Run, saved: Saved, ledger: Ledger) -> Resumption:
    results = {
        task.key: r.unpack_outcome(saved.results[task.key], task, run.program)
        for task in run.plan.tasks
        if task.key in saved.results
    }
    parked = {
        key: interrupts
        for key, interrupts in saved.pauses.items()
        if ledger.is_answering
        and interrupts
        and not any(i.id in ledger.answers for i in interrupts)
    }
    source = saved.body["source"]
    is_unchecked = source == "loop" and not saved.records and bool(saved.tasks)
    return Resumption(source, results, parked, saved.body["ran"] if is_unchecked else None)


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
