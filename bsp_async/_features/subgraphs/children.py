"""The runs of subgraphs, and how they belong to the call that started them.

- A child's id and namespace derive from its caller's task, so a node that runs again finds the
  child that it left paused. `index` tells apart the children of one call.
- A retry that changes a call starts its child afresh, in a new `generation`. Its tasks keep
  their ids, as they do with no saver, so `once` still holds.
- No child outlives its call. Beside one that paused, the others get to finish, as tasks do.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from functools import cached_property
from itertools import count

from ..._aio.scope import Scope
from ..._engine.execute.call import Call
from ..._engine.run import GIVE_WARNING, Attempt, RunState, digest
from ..._types.control import Pause
from ..._types.errors import GraphWarning
from ..attempts import Subtask

_ESCAPES = {ord(sign): f"%{ord(sign):X}" for sign in "%/:|"}  # a tool's name may have any
_NOT_KNOWN_AGAIN = (
    "A node called a graph from one of its own tasks or threads, with another input than before "
    "it paused. So that graph has started afresh, and may ask again. Keep clocks and random values "
    "out of such an input, or make them with runtime.once()."
)


class ChildRun(RunState):
    caller: Attempt
    role = ""  # of the call, which is empty for the node itself
    index = generation = 0
    is_persistent = False  # `checkpointer=True`: its state carries over between calls

    @cached_property
    def id(self) -> str:
        place = f"{self.caller.task_id}|{self.role}|{self.index}"
        # With one state for all its calls, only a new id makes this a new one.
        return digest(in_generation(place, self.generation if self.is_persistent else 0), 8)

    @cached_property
    def ns(self) -> tuple[str, ...]:
        if self.is_persistent:
            return lasting_namespace(self)
        name, above = self.caller.task.saved_name, _namespace_of(self.caller.step.run)
        own = f"{name}:{in_generation(self.caller.task_id, self.generation)}"
        return (*above, own, *_suffix(self))


class MovedNamespaces(dict[str, str]):
    """Where the thread has the lasting namespaces of nodes that have been renamed."""


def in_generation(name: str, generation: int) -> str:
    return f"{name}~{generation}" if generation else name


def _suffix(run: ChildRun) -> tuple[str, ...]:
    return (f"{run.role}{run.index}",) if run.index or run.role else ()


def lasting_namespace(run: RunState) -> tuple[str, ...]:
    """It has no task id at any level, so that the next call finds it. A subtask adds its name."""
    parts: tuple[str, ...] = ()
    while isinstance(run, ChildRun):
        task, path = run.caller.task, ""
        while isinstance(task, Subtask):
            path, task = f"/{task.name.translate(_ESCAPES)}{path}", task.owner.task
        parts, run = (task.node.name + path, *_suffix(run), *parts), run.caller.step.run
    parts = (*(part.partition(":")[0] for part in run.ns), *parts)
    stored = run.family.shared(MovedNamespaces).get("|".join(parts))
    return tuple(stored.split("|")) if stored else parts


def _namespace_of(run: RunState) -> tuple[str, ...]:
    """Worked out from the top down, since nesting may go deeper than recursion can."""
    unknown = [run]
    while "ns" not in vars(unknown[-1]) and (caller := unknown[-1].caller) is not None:
        unknown.append(caller.step.run)
    return [above.ns for above in reversed(unknown)][-1]


class Children:
    """The graphs that one function has called."""

    has_other_threads = False  # that call graphs on its behalf

    def __init__(self) -> None:
        self.indexes = count()
        self.inputs: Counter[str] = Counter()  # how often each was given, by its digest
        self.taken: set[int] = set()  # the indexes that those have got
        self.earlier: set[int] = set()  # and those that they got when the node last ran
        self._drivers: dict[RunState, asyncio.Task[None]] = {}  # of those that run or have paused

    def add(self, child: RunState, driver: asyncio.Task[None]) -> None:
        self._drivers[child] = driver

        def forget(_: object) -> None:
            if driver.cancelled() or not isinstance(driver.exception(), Pause):
                self._drivers.pop(child, None)

        driver.add_done_callback(forget)

    def cancel(self) -> None:
        for child in self._drivers:
            child.scope.cancel()

    async def settle(self, ending: BaseException | None) -> None:
        """End them all. A pause gains the questions of the others that pause."""
        children = list(self._drivers.items())
        try:
            if isinstance(pause := ending, Pause):
                for child, driver in children:
                    await child.scope.join()
                    if not driver.cancelled() and isinstance(other := driver.exception(), Pause):
                        known = {interrupt.id for interrupt in pause.interrupts}
                        pause.interrupts += tuple(i for i in other.interrupts if i.id not in known)
                if self.earlier - self.taken and self.taken - self.earlier:
                    GIVE_WARNING.get()(GraphWarning(_NOT_KNOWN_AGAIN))
        finally:
            self.cancel()
            await Scope.join_all([child.scope for child, _ in children])
            self._drivers.clear()  # their contexts hold the call, which holds us


def children_of(call: Call) -> Children:
    return call.dependent(Children, Children)


def is_in_order(call: Call) -> bool:
    """Whether the function's own code is calling a graph, not a task or thread of its making."""
    if call.is_on_thread:
        return not children_of(call).has_other_threads
    return call.attempt.scope.runs(asyncio.current_task())
