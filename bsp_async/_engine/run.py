"""A run's moving parts, from the outside in, and the two ways in which a feature meets them.

A `RunFamily` is a root run with the runs of its subgraphs. A `RunState` has `Step`s, a step has
tasks, and a task has one or more `Attempt`s.

A feature is a `Hook` around a run, or a layer around a `Perform`. It keeps its own state, and
puts no field here. What others must reach of it they look up by class, with `RunFamily.shared`,
`RunState.find` or `Attempt.find`.

What every step reads is set in `__init__`, where Python looks it up fastest. The rest has a default
on the class, which costs nothing until it is set.
"""

from __future__ import annotations

import asyncio
import copy
import os
import warnings
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from hashlib import blake2b
from time import time
from typing import Any, Literal, TypeVar
from weakref import proxy

from .._aio.pacer import Pacer
from .._aio.scope import Scope
from .._types.errors import GraphRecursionError, GraphWarning, listed
from .outcome import Outcome, WriteBuffer
from .program import Plan, Program, Task

Found = TypeVar("Found")

# Carries out one attempt. A layer is a function from one of these to another.
Perform = Callable[["Attempt"], Coroutine[Any, Any, Outcome]]

_NO_PLAN = Plan()

# An attempt that may be thrown away runs in a context that keeps its warnings back.
GIVE_WARNING: ContextVar[Callable[[GraphWarning], None]] = ContextVar(
    "bsp_async.warn", default=lambda warning: warnings.warn(warning, stacklevel=3)
)


def digest(text: str, size: int = 16) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=size).hexdigest()


def task_id(run_id: str, step_index: int, key: str) -> str:
    """The same whenever the step is run again, so that a resumed task finds what it left."""
    text = digest(f"{run_id}|{step_index}|{key}")
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


class Hook:
    """How a feature wraps a run, its steps or its tasks. The loop knows no feature by name."""

    async def open(self, run: RunState) -> None:
        """Before the first step. May load the run's values and plan."""

    async def before(self, step: Step) -> None:
        """Before a step's tasks start."""

    async def after(self, step: Step, buffer: WriteBuffer) -> None:
        """After a step's barrier. The run has its new values and its next plan."""

    async def close(self, run: RunState, error: BaseException | None) -> None:
        """However the run ends, once `open` has been called. Hooks close in reverse order."""

    def wrap_task(self, perform: Perform) -> Perform:
        """Around a task: all its attempts, and its routers. Earlier hooks are further in."""
        return perform

    # Around each attempt at the node itself. None spares a run from composing its own layers.
    wrap_call: Callable[[Perform], Perform] | None = None

    def for_child(self) -> Hook | None:
        """The hook that a subgraph's run inherits."""
        return None


class RunFamily:
    """What a root run shares with the runs of its subgraphs on the same event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.pacer = Pacer()
        self._shared: dict[type, Any] = {}

    def shared(self, kind: type[Found]) -> Found:
        """The family's one instance of a feature's class, made on first use from any thread."""
        found: Found = self._shared.get(kind) or self._shared.setdefault(kind, kind())
        return found


class RunState:
    """One execution of one graph."""

    perform: Perform  # carries out any of its tasks, inside all their layers
    hooks: Sequence[Hook] = ()
    caller: Attempt | None = None  # of a subgraph: the attempt in the parent's run that called it
    depth = 0  # how many runs it is nested in
    thread_id: str | None = None
    stopped_by: BaseException | None = None

    def __init__(
        self,
        program: Program,
        family: RunFamily,
        scope: Scope,
        config: dict[str, Any],
        context: Any,
        limit: int,
    ) -> None:
        self.program = program
        self.family = family
        self.scope = scope
        self.config = config
        self.context = context
        self.limit = limit
        self.remaining = limit
        self.values: dict[str, Any] = {}
        self.plan = _NO_PLAN
        self.step: Step | None = None  # the one in progress
        # Of the last committed step, as users see it. It counts on over all the runs of a thread,
        # and so does each `update_state`.
        self.number = -1
        # Of the next step, counted from this run's input, which is 0. Task ids derive from it.
        self.step_index = 0

    @cached_property
    def id(self) -> str:
        """Seeds the task ids. A resumed run is given the id that it had."""
        return os.urandom(8).hex()

    @cached_property
    def ns(self) -> tuple[str, ...]:
        """The namespace: the path of calls from the root run to this one."""
        return ()

    @property
    def root(self) -> RunState:
        run = self
        while run.caller is not None:
            run = run.caller.step.run
        return run

    def find(self, kind: type[Found]) -> Found | None:
        """The run's first hook of that class."""
        for hook in self.hooks:
            if isinstance(hook, kind):
                return hook
        return None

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
        self.step = Step(
            self, self.number + 1, self.step_index, self.values, self.plan, self.remaining
        )
        return self.step

    def commit(self, step: Step, values: dict[str, Any], plan: Plan) -> None:
        self.values = values
        self.plan = plan
        self.number = step.number
        # A handled error's traceback holds the step, so the step must let go of its outcomes.
        self.step = step.buffer = step.previewed = None
        if self.step_index:  # the input costs no step
            self.remaining -= 1
        self.step_index += 1

    def end(self) -> None:
        """A step that did not finish stays, for those who report it, but not in a cycle with us."""
        if self.step is not None:
            self.step = copy.copy(self.step)  # a thread that runs on may still use the original
            self.step.run = proxy(self)

    def stop(self, reason: BaseException) -> None:
        """Cancel the run from within, and have it raise `reason`."""
        if not self.scope.cancelled:
            self.stopped_by = reason
            self.scope.cancel()

    def warn(self, warning: GraphWarning) -> None:
        if self.program.strict:
            raise warning
        GIVE_WARNING.get()(warning)


class Step:
    """One superstep: a snapshot, and the tasks that all see it."""

    finished: Sequence[Outcome] = ()  # once it has paused: the outcomes that it did get

    def __init__(
        self,
        run: RunState,
        number: int,
        index: int,
        values: dict[str, Any],
        plan: Plan,
        remaining: int,
    ) -> None:
        self.run = run
        self.number = number
        self.index = index
        self.is_input = not index  # its one task is START, whose patch is the input
        self.values = values
        self.plan = plan
        self.remaining = remaining
        self.started_at = time()
        self.buffer: WriteBuffer | None = None  # once every task has finished
        self.previewed: WriteBuffer | None = None  # by the router of a step's only task

    def id_of(self, task: Task) -> str:
        return task_id(self.run.id, self.index, task.key)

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
    _attached: Mapping[type, Any] = {}

    def __init__(self, step: Step, task: Task, scope: Scope) -> None:
        self.step = step
        self.task = task
        self.scope = scope

    @property
    def task_id(self) -> str:
        return self.step.id_of(self.task)

    def attach(self, state: Found) -> Found:
        """Leave a layer's state here, in place of any of the same class, for the code inside it."""
        self._attached = {**self._attached, type(state): state}  # a copy shares the old dict
        return state

    def find(self, kind: type[Found]) -> Found | None:
        return self._attached.get(kind)

    def within(self, scope: Scope) -> Attempt:
        """The same attempt, in a task of its own that can be cancelled apart."""
        inner = copy.copy(self)
        inner.scope = scope
        return inner
