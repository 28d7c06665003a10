"""Checkpoints as users see them."""

from __future__ import annotations

from typing import Any

from .._engine.program import Plan, Program, Task
from .._engine.run import task_id
from .._features.subgraphs.children import MovedNamespaces
from .._state.patches import as_patch
from .._types.control import PregelTask, StateSnapshot, Status
from . import format as fmt
from .deadlines import wakes_at
from .read import Saved
from .renames import lasting_now
from .rewind import lasting
from .trail import Past
from .write import Writer


def address(thread_id: str, ns: str, checkpoint_id: str | None = None) -> dict[str, Any]:
    where = {"thread_id": thread_id, "checkpoint_ns": ns}
    return {"configurable": {**where, "checkpoint_id": checkpoint_id} if checkpoint_id else where}


def child_namespaces(ns: str, without_ids: str, node: str, task: str) -> tuple[str, str]:
    """Where a task's subgraph is saved: for that task alone, and with checkpointer=True."""
    return (f"{ns}|{node}:{task}", f"{without_ids}|{node}") if ns else (f"{node}:{task}", node)


def metadata_of(body: dict[str, Any]) -> dict[str, Any]:
    own = {"source": body["source"], "step": body["step"], "parents": body.get("parents", {})}
    return {**own, **body.get("metadata", {}), **own}


def snapshot(
    program: Program | None, saved: Saved, values: Any, thread_id: str, status: Status | None
) -> StateSnapshot:
    checkpoint, body = saved.checkpoint, saved.body
    errors, tasks, sent = saved.under(fmt.ERROR), [], 0
    for key, row in saved.tasks.items():
        is_send = len(row) > 2
        result = saved.results.get(key)
        tasks.append(
            PregelTask(
                id=task_id(body["run"], body["lap"], key),
                name=row[0],
                path=("__pregel_push", sent, False) if is_send else ("__pregel_pull", row[0]),
                error=errors.get(key) if result is None else None,
                interrupts=saved.unanswered(key),
                result=None if result is None else _result(program, result),
            )
        )
        sent += is_send
    pending = [row[0] for key, row in saved.tasks.items() if key not in saved.results]
    parent_id = checkpoint.parent_id
    return StateSnapshot(
        values=values,
        # With every task finished the barrier is still to come, and `()` would read as "done".
        next=tuple(pending or (task.name for task in tasks)),
        config=address(thread_id, checkpoint.ns, checkpoint.id),
        metadata=metadata_of(body) | ({"wakes_at": due} if (due := wakes_at(saved)) else {}),
        created_at=checkpoint.created_at,
        parent_config=address(thread_id, checkpoint.ns, parent_id) if parent_id else None,
        tasks=tuple(tasks),
        interrupts=tuple(saved.open_questions),
        status=status,
    )


def with_trail(found: StateSnapshot, saved: Saved, trail: dict[str, Past]) -> StateSnapshot:
    """An older checkpoint shows all that its tasks asked and raised, not only what is open."""
    tasks = tuple(
        task._replace(**trail[key]._asdict()) if key in trail else task
        for key, task in zip(saved.tasks, found.tasks, strict=True)
    )
    return found._replace(tasks=tasks, interrupts=tuple(q for t in tasks for q in t.interrupts))


def _result(program: Program | None, record: dict[str, Any]) -> Any:
    rows = record["writes"] or ()
    if program is None:
        return {name: value for name, value, *_ in rows}
    return as_patch(program.channels, fmt.unpack_writes(rows, program))


def checkpoint_event(
    writer: Writer, source: str, number: int, step_index: int, values: dict[str, Any], plan: Plan
) -> dict[str, Any]:
    """The chunk for the `checkpoints` stream mode."""
    run, thread_id, parent_id = writer.run, writer.session.thread_id, writer.parent_id
    body = {"source": source, "step": number, **writer.labels}
    return {
        "config": address(thread_id, writer.ns, writer.chain.head_id),
        "parent_config": address(thread_id, writer.ns, parent_id) if parent_id else None,
        "values": run.program.public.show(values),
        "metadata": metadata_of(body),
        "next": [task.node.name for task in plan.tasks],
        "tasks": [
            _pending(writer, task, task_id(run.id, step_index, task.key)) for task in plan.tasks
        ],
    }


def _pending(writer: Writer, task: Task, id_of_task: str) -> dict[str, Any]:
    state, node, root = None, task.node, writer.run.root
    if (checkpointer := node.policies.checkpointer) is not False:
        above = writer.labels.get(fmt.LASTING) or lasting(writer.ns)
        ns = child_namespaces(writer.ns, above, task.saved_name, id_of_task)[checkpointer is True]
        if checkpointer is True:
            ns = lasting_now(root.program, ns)
            ns = root.family.shared(MovedNamespaces).get(ns, ns)
        state = address(writer.session.thread_id, ns)
    return {"id": id_of_task, "name": node.name, "interrupts": (), "state": state}
