"""Feeds an observer a run whose times are made up, so that its figures can be checked exactly."""

from typing import NamedTuple

from bsp_async import tracing as t


class Job(NamedTuple):
    node: str
    seconds: float
    after: str = ""  # the nodes that triggered it, with spaces between
    reads: tuple = ()
    writes: tuple = ()
    kind: str = "edge"
    waits: bool = False
    head_start: float = 0  # how long before its step it began
    queued: float = 0  # for a permit, before its `seconds`
    inside: tuple = ()  # a subgraph's steps


def scripted(*steps):
    play(timeline := t.Timeline(), *steps)
    return timeline


def in_a_queue(*seconds):
    """Three steps. The tasks of the second take these times, and are let in two at a time."""
    free, jobs = [0, 0], []
    for took in seconds:
        jobs.append(Job("work", took, "plan", queued=free[0]))
        free = sorted([free[0] + took, free[1]])
    return [Job("plan", 1)], jobs, [Job("total", 1, "work")]


def play(observer, *steps):
    _play(observer.on_event, steps, 0.0, None)


def _play(tell, steps, now, parent):
    run, latest = t.RunInfo(graph="graph", parent=parent), {}
    tell(t.RunStarted(time=now, run=run))
    for number, jobs in enumerate(steps, 1):
        step = t.StepInfo(run=run, number=number)
        tasks = tuple(_task(step, place, job, latest) for place, job in enumerate(jobs))
        tell(t.StepStarted(time=now, step=step, tasks=tasks))
        ends = [_perform(tell, task, job, now) for task, job in zip(tasks, jobs, strict=True)]
        now = max(ends)
        tell(t.StepEnded(time=now, step=step, status="done"))
        latest |= {task.node: task for task in tasks}
    tell(t.RunEnded(time=now, run=run, status="done"))


def _task(step, place, job, latest):
    triggers = tuple(
        t.Trigger(kind=job.kind, node=name, step=latest[name].step.number, task_id=latest[name].id)
        for name in job.after.split()
    )
    key = f"{job.node}@{step.number}.{place}"
    return t.TaskInfo(
        step=step, id=key, node=job.node, triggers=triggers, reads=job.reads, waits=job.waits
    )


def _perform(tell, task, job, now):
    step, start = task.step, now + job.queued - job.head_start
    attempt = t.AttemptInfo(
        run=step.run, step=step.number, task_id=task.id, node=job.node, is_early=start < now
    )
    tell(t.AttemptStarted(time=start, attempt=attempt))
    if job.inside:
        _play(tell, job.inside, start, attempt)
    tell(t.AttemptEnded(time=start + job.seconds, attempt=attempt, status="done"))
    end = max(start + job.seconds, now)
    queued = (("max_concurrency", now, start),) if job.queued else ()
    facts = {"attempts": (attempt,), "writes": job.writes, "queued": queued}
    tell(t.TaskEnded(time=end, task=task, status="done", **facts))
    return end
