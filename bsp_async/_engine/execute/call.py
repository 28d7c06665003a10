"""One call of a user's function: on the loop or on a thread, with what it may ask for."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import cached_property, partial
from inspect import isawaitable, iscoroutine
from time import monotonic
from typing import Any

from ..._aio.portal import running_loop
from ..._aio.scope import Scope
from ..._aio.threads import Job
from ..._features.once import ledger_of
from ..._types.control import Pause, Signal
from ..._types.errors import NodeCancelledError
from ..._types.runtime import CURRENT, ExecutionInfo, Runtime, StreamWriter
from ..program import Action, Task
from ..run import Attempt, Run, Step, digest

_USUAL = frozenset({dict, str, list, type(None)})  # results that need no slow `isawaitable`
_QUESTION = "the value of an interrupt()"


class Call:
    """What a node, router or error handler reaches through `Runtime` while it runs."""

    error: Any = None  # the `NodeError` for a handler
    asked = 0
    is_on_thread = False
    pause: Pause | None = None  # that ended it
    has_outlasted = False  # a thread finished its work while its cancellation waited for it
    started = 0  # child graphs so far
    has_other_threads = False  # that call graphs on its behalf
    inputs: dict[str, int] | None = None  # how often each input or question has come out of turn

    def __init__(self, attempt: Attempt, role: str = "") -> None:
        self.attempt = attempt
        self.role = role  # tells apart the calls of one task. Empty for the node itself.
        self.is_over = False
        self.children: dict[Run, asyncio.Task[None]] | None = None  # those with their own driver

    @property
    def context(self) -> Any:
        return self.attempt.step.run.context

    @cached_property
    def config(self) -> dict[str, Any]:
        attempt = self.attempt
        step, task, given = attempt.step, attempt.task, attempt.step.run.config
        configurable = dict(given.get("configurable", ()))
        metadata = {
            **({"thread_id": configurable["thread_id"]} if "thread_id" in configurable else {}),
            **given.get("metadata", {}),
            "langgraph_step": step.number,
            "langgraph_node": task.node.name,
            "langgraph_triggers": task.triggers,
            "langgraph_path": step.path_of(task),
            "langgraph_checkpoint_ns": self._namespace,
            **(task.node.metadata or {}),
        }
        return {
            # A runnable that is given this config must not take the graph's id and name.
            **{key: value for key, value in given.items() if key not in ("run_id", "run_name")},
            "tags": list(given.get("tags", ())),
            "callbacks": attempt.callbacks or given.get("callbacks"),
            "configurable": configurable,
            "metadata": metadata,
        }

    @property
    def info(self) -> ExecutionInfo:
        attempt, run = self.attempt, self.attempt.step.run
        run_id = run.config.get("run_id")
        return ExecutionInfo(
            task_id=attempt.task_id,
            thread_id=run.thread_id,
            run_id=None if run_id is None else str(run_id),
            checkpoint_id=run.checkpoint_id,
            checkpoint_ns=self._namespace,
            node_attempt=attempt.number,
            node_first_attempt_time=attempt.step.started_at,
        )

    @property
    def _namespace(self) -> str:
        attempt = self.attempt
        return "|".join((*attempt.step.run.ns, f"{attempt.task.node.name}:{attempt.task_id}"))

    @property
    def is_wanted(self) -> bool:
        return not (self.is_over or self.attempt.scope.cancelled)

    def write(self, chunk: Any, mode: str = "custom") -> None:
        self.heartbeat(is_write=True)
        for outlet in self.attempt.step.run.outlets:
            if mode in outlet.modes and self.is_wanted:
                outlet.write(self.attempt, mode, chunk)

    async def send(self, chunk: Any, mode: str = "custom") -> None:
        self.heartbeat(is_write=True)
        for outlet in self.attempt.step.run.outlets:
            if mode in outlet.modes and self.is_wanted:
                await outlet.send(self.attempt.step.run, mode, chunk, self.attempt)
        await self.attempt.step.run.tree.pacer.breathe()  # or a loop of sends could not be stopped

    def heartbeat(self, *, is_write: bool = False) -> None:
        """A sign of life from a subgraph's node is one from the nodes that wait for it, too."""
        call: Call | None = self
        while call is not None:
            attempt = call.attempt
            if attempt.last_beat is not None and (attempt.beats_on_write or not is_write):
                attempt.last_beat[0] = monotonic()
            call = attempt.step.run.parent

    def ask(self, value: Any, response_schema: Any, position: int | str | None = None) -> Any:
        ledger = ledger_of(self.attempt)
        # An async node's tasks ask in any order, so their questions are known by their content.
        journal = self.attempt.step.run.journal or ledger.journal
        if position is None and journal is not None and self._asks_out_of_turn():
            mark = "?" + digest(journal.writer.codec.encode(value, _QUESTION).hex())
            inputs = self.inputs = self.inputs or {}
            inputs[mark] = inputs.get(mark, 0) + 1
            position = f"{mark}#{inputs[mark]}"
        elif position is None:
            position = self.asked = self.asked + 1
        return ledger.ask(self.attempt, self.question_id(position), value, response_schema)

    def _asks_out_of_turn(self) -> bool:
        if running_loop() is None:  # a sync node's thread, or one that an async node started
            return not self.is_on_thread
        return not (self.is_on_thread or self.is_calling_in_turn)

    def question_id(self, position: int | str) -> str:
        return digest(f"{self.attempt.task_id}|{self.role}|?{position}")

    async def once(self, key: str, effect: Callable[[], Any]) -> Any:
        return await ledger_of(self.attempt).once(self.attempt, key, effect)

    def once_sync(self, key: str, effect: Callable[[], Any]) -> Any:
        return ledger_of(self.attempt).once_sync(self.attempt, key, effect)

    def child_id(self, index: int) -> str:
        return digest(f"{self.attempt.task_id}|{self.role}|{index}", 8)

    def child_suffix(self, index: int) -> tuple[str, ...]:
        return (f"{self.role}{index}",) if index or self.role else ()

    def arguments(self, action: Action) -> dict[str, Any]:
        return {parameter: _EXTRAS[kind](self) for parameter, kind in action.extras}

    @property
    def is_calling_in_turn(self) -> bool:
        """Whether this is the function's own code, not a task or thread of its making."""
        if self.is_on_thread:
            return not self.has_other_threads
        return self.attempt.scope.runs(asyncio.current_task())

    def next_child(self) -> int:
        self.started += 1
        return self.started - 1

    def adopt(self, child: Run, driver: asyncio.Task[None]) -> None:
        children = self.children = self.children if self.children is not None else {}
        children[child] = driver

        def forget(_: object) -> None:
            if driver.cancelled() or not isinstance(driver.exception(), Pause):
                del children[child]

        driver.add_done_callback(forget)

    def cancel_children(self) -> None:
        for child in self.children or ():
            child.scope.cancel()

    async def settle(self) -> None:
        """No child graph outlives the call. Beside one that paused, the others get to finish."""
        children = list((self.children or {}).items())
        try:
            if (ending := self.pause) is not None:
                for child, driver in children:
                    await child.scope.join()
                    if not driver.cancelled() and isinstance(other := driver.exception(), Pause):
                        known = {interrupt.id for interrupt in ending.interrupts}
                        ending.interrupts += tuple(i for i in other.interrupts if i.id not in known)
        finally:
            self.cancel_children()
            await Scope.join_all([child.scope for child, _ in children])


_EXTRAS: dict[str, Callable[[Call], Any]] = {
    "config": lambda call: call.config,
    "runtime": lambda call: Runtime(context=call.context, _running=call),
    "writer": StreamWriter,
    "store": lambda call: None,
    "error": lambda call: call.error,
}


async def invoke(call: Call, action: Action, state: Any, *, on_loop: bool = False) -> Any:
    """The function's result. One that comes after a cancellation is refused, a thread's aside."""
    attempt = call.attempt
    CURRENT.set(call)
    try:
        fn = partial(action.fn, **call.arguments(action)) if action.extras else action.fn
        if action.is_async:
            result = await fn(state)
        else:
            result = fn(state) if on_loop else await _on_thread(call, partial(fn, state))
            if type(result) in _USUAL or not isawaitable(result):
                return result
        while type(result) not in _USUAL and isawaitable(result):
            if attempt.scope.cancelled and iscoroutine(result):
                result.close()
                raise asyncio.CancelledError
            result = await result
        if attempt.scope.cancelled and not call.has_outlasted:
            raise asyncio.CancelledError
        return result
    except asyncio.CancelledError as error:
        current = asyncio.current_task()
        if attempt.scope.cancelled or (current is not None and current.cancelling()):
            raise
        raise stray_cancellation(attempt.step, attempt.task) from error
    except BaseExceptionGroup as group:  # a pause from inside the node's own task group
        if (ending := _only_signal(group)) is group:
            raise
        call.pause = ending if isinstance(ending, Pause) else None
        raise ending from None
    except Pause as pause:
        call.pause = pause
        raise
    finally:
        call.is_over = True
        if call.children:
            await call.settle()


async def _on_thread(call: Call, fn: Callable[[], Any]) -> Any:
    call.is_on_thread = True
    job = Job(fn)
    try:
        return await job.result()
    except asyncio.CancelledError:
        scope, grant = call.attempt.scope, call.attempt.grant
        if not scope.cancelled or job.withdraw():
            raise
        if grant is not None:
            job.when_done(grant.keep())
        if scope.abandoned:
            raise
    # A thread cannot be stopped. Its work is worth keeping, and must end before the run does.
    call.cancel_children()
    scope.on_abandon(job.abandon)
    return await job.result()


def _only_signal(group: BaseExceptionGroup[BaseException]) -> BaseException:
    """The signal in a group that holds nothing else; otherwise the group's real failures."""
    signals, failures = group.split(Signal)
    if signals is None:
        return group
    if failures is not None:
        return failures
    first: BaseException = signals
    while isinstance(first, BaseExceptionGroup):
        first = first.exceptions[0]
    return first


def stray_cancellation(step: Step, task: Task) -> NodeCancelledError:
    return NodeCancelledError(
        f"{task.node.label} was cancelled in step {step.number}, but its run was not. If it awaits "
        "a task or future that something else cancels, catch CancelledError around that await."
    )
