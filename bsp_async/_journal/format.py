"""The engine's side of the stored format: tasks, plans and outcomes as plain lists and dicts.

docs/storage.md describes these layouts. Saved threads depend on them, so they only ever grow.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Final

from .._engine.outcome import Outcome, Source, Validated
from .._engine.program import Plan, Program, RenamedTask, Task, task_key
from .._state.built import Built
from .._state.patches import Write
from .._types.control import Overwrite, as_edit, is_edit
from .._types.errors import CheckpointError, listed
from .._types.policies import TimeoutPolicy
from .._types.topology import START
from .._types.waits import pack_interrupts as pack_interrupts
from .._types.waits import unpack_interrupts as unpack_interrupts

# Record keys, and what follows the colon.
RESULT: Final = "result:"  # a task's key
PAUSE: Final = "pause:"  # a task's key. It holds the task's questions.
ERROR: Final = "error:"  # a task's key
TRAIL: Final = "trail:"  # a task's key. See `trail`.
ANSWER: Final = "answer:"  # a question's id
ANSWERED_BY: Final = "queued"  # the id of the queued run that brought the newest answers
REOPENED: Final = "reopened:"  # a question's id. Its task failed, so it may get another answer.
EFFECT: Final = "once:"  # a task's id, and the key given to `once`
VALUE: Final = "value:"  # a field that was changed outside a barrier
ADDED: Final = "added"  # the tasks that an input's `goto` added to the plan
ADDED_HELD: Final = "added:held"  # and those of them that have to wait
BREAKPOINT: Final = "breakpoint"  # see `approval`
SHOWN: Final = "shown"  # see `approval`
PASSED: Final = "passed"  # see `approval`
CALL_BREAKPOINTS: Final = "stops"  # those that the call itself set. Also a key of the body.
HALTED: Final = "halted"  # see `halt`
FAILURE: Final = "failure"  # the name of the class of the error that ended the run
RECOVERED: Final = "recovered"  # the processes that took the step up, and how much was finished
SCHEMA: Final = "schema"  # the stamp of these records, where it is not their checkpoint's

# These are about one checkpoint, and go with no copy of it.
OF_ONE_CHECKPOINT: Final = (
    VALUE, ADDED, TRAIL, BREAKPOINT, CALL_BREAKPOINTS, HALTED, FAILURE, RECOVERED, SCHEMA,
    ANSWERED_BY,
)  # fmt: skip

# Keys of a checkpoint's body.
FOLLOWS_TRAIL: Final = "trail"  # see `trail`
SINCE: Final = "since"  # see `rewind`
WITHIN: Final = "within"  # see `rewind`
KNOWN_BY: Final = "known_by"  # the digests by which a call made under `gather` is found again
SUBTASK: Final = "subtask"  # if one called the subgraph: its planned task's key, and its own
LASTING: Final = "lasting"  # the namespace with no task ids, where subtasks' names are part of it

PARENT_WRITES: Final = "__wrote__"  # stored as a field of a subgraph node's state

TaskRow = list[Any]  # [node], [START, writes], or [node, payload, origin, index, timeout]


@dataclass(slots=True)
class Cause:
    """How a plan came about, which `update_state` needs in order to revise only a part of it."""

    ran: list[str]  # the nodes of the last step
    goto: list[str]  # the keys of the tasks that a `Command` named
    routed: dict[str, list[str]]  # by node: what its routers chose, as names and Sends' origins
    as_node: str | None = None  # the node that an update stood for


def cause_of(outcomes: Iterable[Outcome], last: Plan) -> Cause:
    ran: list[str] = []
    goto: list[str] = []
    routed: dict[str, list[str]] = {}
    counts: Counter[str] | None = None
    for outcome in outcomes:
        node = outcome.task.node
        if node.name not in ran:
            ran.append(node.name)
        if outcome.jumps:
            goto += [task.key for task in outcome.jumps]
        if node.routers and outcome.follows_edges:
            counts = counts or Counter([task.node.name for task in last.tasks])
            # Several tasks each routed on their own writes, which no one update can stand for.
            chosen = routed.setdefault("" if counts[node.name] > 1 else node.name, [])
            for task in outcome.goto:
                if task.node.name not in chosen and task not in last.held:
                    chosen.append(task.node.name)
            if outcome.sends:
                chosen += {task.origin: None for task in outcome.sends}
    return Cause(ran, goto, routed)


def pack_writes(writes: Iterable[Write]) -> list[list[Any]]:
    return [
        [n, v.value, "edit" if is_edit(v) else True] if type(v) is Overwrite else [n, v]
        for n, v in writes
    ]


def unpack_writes(rows: Iterable[list[Any]], program: Program) -> list[Write]:
    known = program.channels.names
    return [
        (n, (as_edit(v) if kind == ["edit"] else Overwrite(v)) if kind else v)
        for n, v, *kind in rows
        if n in known
    ]


def pack_task(task: Task) -> TaskRow:
    name = task.saved_name
    if not task.origin:
        return [name, pack_writes(task.arg)] if name == START else [name]
    limit = task.timeout
    timeout = limit and [limit.run_timeout, limit.idle_timeout, limit.refresh_on]
    return [name, task.arg, task.origin, task.index, timeout]


def unpack_task(row: TaskRow, program: Program) -> Task:
    node = program.node(row[0])
    if node is None:
        raise CheckpointError(
            f"This thread has saved work for node {row[0]!r}, which graph {program.name!r} no "
            f"longer has (it has {listed(list(program.nodes))}). If it has a new name, pass "
            f"compile(renamed={{{row[0]!r}: ...}}). Add the node back otherwise, until such "
            "threads have finished, or drop the work with update_state(config, None, as_node=END)."
        )
    if row[0] == START:
        return Task(node, unpack_writes(row[1], program))
    if len(row) == 1 and row[0] == node.name:
        return node.task
    task = RenamedTask(node) if len(row) == 1 else Task(node, *row[1:4])
    task.saved_name = row[0]
    if len(row) > 1 and (limit := row[4]) is not None:
        task.timeout = TimeoutPolicy(
            run_timeout=limit[0], idle_timeout=limit[1], refresh_on=limit[2]
        )
    return task


def key_of(row: TaskRow) -> str:
    return task_key(row[0], *row[2:4])


def pack_plan(plan: Plan, cause: Cause) -> dict[str, Any]:
    body: dict[str, Any] = {"tasks": list(map(pack_task, plan.tasks)), "ran": cause.ran}
    if cause.goto:
        body["goto"] = cause.goto
    if cause.routed:
        body["routed"] = cause.routed
    if cause.as_node:
        body["as_node"] = cause.as_node
    if plan.held:
        body["held"] = [pack_task(task) for task in plan.held]
    if plan.arrived:
        body["arrived"] = {join.name: sorted(seen) for join, seen in plan.arrived.items()}
    return body


def unpack_plan(body: dict[str, Any], program: Program) -> Plan:
    arrived = {}
    for name, seen in body.get("arrived", {}).items():
        if name not in program.list_joins:
            raise CheckpointError(
                f"This thread is part-way through the list edge {name!r}, which graph "
                f"{program.name!r} no longer has. Put the edge back until such threads have "
                "finished, or drop the work with update_state(config, None, as_node=END)."
            )
        arrived[program.list_joins[name]] = frozenset(seen)
    return Plan(_tasks(body["tasks"], program), _tasks(body.get("held", ()), program), arrived)


def _tasks(rows: Sequence[TaskRow], program: Program) -> list[Task]:
    return [unpack_task(row, program) for row in rows]


def pack_outcome(outcome: Outcome) -> dict[str, Any]:
    record: dict[str, Any] = {"writes": pack_writes(outcome.writes) if outcome.has_patch else None}
    if outcome.goto or outcome.sends:
        record["next"] = [pack_task(task) for task in (*outcome.goto, *outcome.sends)]
        record["goto"] = [task.key for task in outcome.jumps]
    if outcome.source.kind == "dropped":
        record["dropped"] = True
    if outcome.source.kind == "handler":
        record["handled"] = True
    if not outcome.follows_edges:
        record["edges"] = False
    if outcome.validated and outcome.validated.built:
        record["built"] = [list(built) for built in outcome.validated.built]
    return record


def unpack_patch(record: dict[str, Any], task: Task, program: Program) -> Outcome:
    """The outcome's writes alone, which can be read even if the nodes that it names are gone."""
    outcome = Outcome(task, unpack_writes(record["writes"] or (), program))
    if "built" in record:
        outcome.validated = Validated({}, [Built(*row) for row in record["built"]])
    return outcome


def unpack_outcome(record: dict[str, Any], task: Task, program: Program) -> Outcome:
    outcome = unpack_patch(record, task, program)
    following, jumps = _tasks(record.get("next", ()), program), set(record.get("goto", ()))
    outcome.goto = [task for task in following if not task.origin]
    outcome.sends = [task for task in following if task.origin]
    outcome.jumps = [task for task in following if task.key in jumps]
    outcome.has_patch = record["writes"] is not None
    kind: Any = "dropped" if "dropped" in record else "handler" if "handled" in record else "node"
    outcome.source = Source(kind, is_restored=True)
    outcome.follows_edges = record.get("edges", True)
    return outcome
