"""A run's moving parts, from the outside in: tree, run, step, attempt, outcome.

What every step reads is set in `__init__`, where Python looks it up fastest. What only a feature
uses has a default on the class, which costs nothing until then.
"""

from __future__ import annotations

import asyncio
import copy
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from hashlib import blake2b
from time import time
from typing import TYPE_CHECKING, Any, Literal

from .._aio.scope import Pacer, Scope
from .._state.patches import Write, as_patch
from .._types.errors import GraphRecursionError, GraphWarning, listed
from .program import Node, Perform, Plan, Program, Task

if TYPE_CHECKING:
    from .._features.gate import Hold
    from .._features.limits import Grant, Permits
    from .._features.observing.hook import Observing
    from .._features.once import Ledger
    from .._features.streaming.buffer import Outlet
    from .._journal.hook import Journal
    from .execute.call import Call


_NO_PLAN = Plan()


def digest(text: str, size: int = 16) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=size).hexdigest()


def task_id(run_id: str, lap: int, key: str) -> str:
    text = digest(f"{run_id}|{lap}|{key}")
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


class Hook:
    """How a feature wraps a run, its steps or its attempts. The loop knows no feature by name."""

    async def open(self, run: Run) -> None:
        """Before the first step. May load the run's values and plan."""

    async def before(self, step: Step) -> None:
        """Before a step's tasks start."""

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        """After a step's barrier. The run has its new values and its next plan."""

    async def close(self, run: Run, error: BaseException | None) -> None:
        """However the run ends, once `open` has been called."""

    def wrap_task(self, perform: Perform) -> Perform:
        """Around a task: all its attempts, and its routers. Earlier hooks are further in."""
        return perform

    # Around each attempt at the node itself. None here spares a run from composing its own layers.
    wrap_call: Callable[[Node, Perform], Perform] | None = None

    def for_child(self, child: Run) -> Hook | None:
        """The hook that a subgraph's run inherits."""
        return None


class Tree:
    """What a root run shares with the runs of its subgraphs."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.loop = loop or asyncio.get_running_loop()
        self.pacer = Pacer()
        self.node_permits: dict[tuple[Program, str, int], Permits] = {}
        self.ledger: Ledger | None = None


class Run:
    """One execution of one graph."""

    parent: Call | None = None
    call_index = 0  # among the child graphs that the parent's call has started
    depth = 0
    is_persistent = False  # a child whose state carries over between calls
    thread_id: str | None = None
    checkpoint_id: str | None = None
    permits: tuple[Permits, ...] = ()
    outlets: tuple[Outlet, ...] = ()
    hooks: Sequence[Hook] = ()
    stopped_by: BaseException | None = None
    journal: Journal | None = None
    observing: Observing | None = None
    wrote: list[list[Any]] | None = None  # for a subgraph node: what to pass on to the parent

    def __init__(
        self,
        program: Program,
        tree: Tree,
        scope: Scope,
        config: dict[str, Any],
        context: Any,
        limit: int,
    ) -> None:
        self.program = program
        self.tree = tree
        self.scope = scope
        self.config = config
        self.context = context
        self.limit = limit
        self.remaining = limit
        self.values: dict[str, Any] = {}
        self.plan = _NO_PLAN
        self.step: Step | None = None  # the one in progress
        self.hold: Hold | None = None
        self.perform: Perform | None = None  # None where nothing wraps the nodes' own layers
        self.number = -1  # of the last committed step. The input is step 0.
        self.lap = 0  # steps executed under this id. Unlike `number`, no state update moves it.

    @cached_property
    def id(self) -> str:
        """Seeds the task ids. A resumed run keeps it, and a child derives it from its task."""
        return os.urandom(8).hex() if self.parent is None else self.parent.child_id(self.call_index)

    @cached_property
    def ns(self) -> tuple[str, ...]:
        if self.parent is None:
            return ()
        attempt = self.parent.attempt
        name = attempt.task.node.name
        above, suffix = attempt.step.run.ns, self.parent.child_suffix(self.call_index)
        if self.is_persistent:  # no task id at any level, so that the next call finds it
            return (*(part.partition(":")[0] for part in above), name, *suffix)
        return (*above, f"{name}:{attempt.task_id}", *suffix)

    def begin_step(self) -> Step:
        if self.scope.cancelled:  # a sync node outlasted the cancellation
            raise asyncio.CancelledError
        if not self.remaining:
            pending = list(dict.fromkeys(task.node.name for task in self.plan.tasks))
            raise GraphRecursionError(
                f"Graph {self.program.name!r} used its limit of {self.limit} steps with "
                f"{listed(pending)} still pending. If it needs more, pass "
                f'config={{"recursion_limit": {self.limit * 4}}} or compile(recursion_limit=...). '
                "Otherwise check the condition that ends the loop."
            )
        step = Step(self, self.number + 1, self.lap, self.values, self.plan, self.remaining)
        self.step = step
        return step

    def commit(self, step: Step, values: dict[str, Any], plan: Plan) -> None:
        self.values = values
        self.plan = plan
        self.number = step.number
        self.step = None
        if self.lap:  # the input costs no step
            self.remaining -= 1
        self.lap += 1

    def stop(self, reason: BaseException) -> None:
        """Cancel the run from within, and have it raise `reason`."""
        if not self.scope.cancelled:
            self.stopped_by = reason
            self.scope.cancel()

    def warn(self, warning: GraphWarning) -> None:
        if self.program.strict:
            raise warning
        warnings.warn(warning, stacklevel=2)


class Step:
    """One superstep: a snapshot, and the tasks that all see it."""

    finished: Sequence[Outcome] = ()  # once it has paused: the outcomes that it did get
    restored: dict[str, Outcome] | None = None  # on resume: saved outcomes, by task key
    parked: Mapping[str, Any] = {}  # on resume: the unanswered interrupts of tasks that stay paused
    quorums: dict[str, Any] | None = None

    def __init__(
        self, run: Run, number: int, lap: int, values: dict[str, Any], plan: Plan, remaining: int
    ) -> None:
        self.run = run
        self.number = number
        self.lap = lap
        self.values = values
        self.plan = plan
        self.remaining = remaining
        self.started_at = time()
        self.buffer: WriteBuffer | None = None  # once every task has finished
        self.previewed: WriteBuffer | None = None  # by the router of a step's only task

    @property
    def is_input(self) -> bool:
        return not self.lap

    def id_of(self, task: Task) -> str:
        return task_id(self.run.id, self.lap, task.key)

    def path_of(self, task: Task) -> tuple[Any, ...]:
        if not task.origin:
            return "__pregel_pull", task.node.name
        return "__pregel_push", self._send_places.get(task.key, task.index), False

    @cached_property
    def _send_places(self) -> dict[str, int]:
        sent = (task for task in self.plan.tasks if task.origin)
        return {task.key: place for place, task in enumerate(sent)}


class Attempt:
    """One try at one task."""

    number = 1
    kind: Literal["first", "retry", "hedge", "handler"] = "first"
    numbers: list[int] | None = None  # the task's highest attempt number, once it may have several
    grant: Grant | None = None
    last_beat: list[float] | None = None  # set under an idle timeout
    beats_on_write = False
    callbacks: Any = None  # replaces the config's, for what the node calls

    def __init__(self, step: Step, task: Task, scope: Scope) -> None:
        self.step = step
        self.task = task
        self.scope = scope
        self.hold = step.run.hold

    @property
    def task_id(self) -> str:
        return self.step.id_of(self.task)

    def within(self, scope: Scope) -> Attempt:
        """The same attempt, in a task of its own that can be cancelled apart."""
        inner = copy.copy(self)
        inner.scope = scope
        return inner

    def another(self, scope: Scope) -> Attempt:
        """The task's next attempt: a retry or a hedge."""
        assert self.numbers is not None
        self.numbers[0] += 1
        fresh = Attempt(self.step, self.task, scope)
        fresh.number, fresh.numbers, fresh.hold = self.numbers[0], self.numbers, self.hold
        return fresh


class Outcome:
    """What a finished task wrote, and where it said to go."""

    jumps: Sequence[Task] = ()  # the `goto` and `sends` that a `Command` gave, not a router
    handed_back: Sequence[str] = ()  # fields returned but not written, perhaps edited deep inside
    has_goto = False  # even one to END
    serial = 0  # lookahead's name for these writes
    has_patch = True  # False when the node returned None
    attempt = 1
    is_dropped = False  # by a quorum
    is_restored = False  # from a checkpoint
    is_handled = False  # by the node's error handler
    failure: Exception | None = None  # what the handler stood in for, unless restored

    def __init__(self, task: Task, writes: Sequence[Write]) -> None:
        self.task = task
        self.writes = writes
        self.goto: Sequence[Task] = ()
        self.sends: Sequence[Task] = ()
        self.follows_edges = True

    def patch(self, program: Program) -> Any:
        return as_patch(program.channels, self.writes) if self.has_patch else None


class WriteBuffer:
    """A step's outcomes in plan order, and their writes by field. It lasts only for its step."""

    __slots__ = ("merged", "movers", "outcomes", "rejected", "writes")

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self.outcomes = outcomes
        self.movers = outcomes  # or fewer, so long as they lead to the same next plan
        self.merged: dict[str, Any] | None = None  # the barrier's result, if a router needed it
        self.rejected: Sequence[Outcome] = ()  # those to blame for a failed barrier
        self.writes: dict[str, list[Any]] = {}
        writes = self.writes
        for outcome in outcomes:
            for name, value in outcome.writes:
                if name in writes:
                    writes[name].append(value)
                else:
                    writes[name] = [value]

    def joined(self, field: str) -> list[Any] | None:
        """All the items of the field's writes, if they are lists that have been joined already."""
        return None

    def writers(self, field: str) -> list[Outcome]:
        """The outcome behind each of the field's writes."""
        return [outcome for outcome in self.outcomes for name, _ in outcome.writes if name == field]
