"""What a task must find again when it reruns: its answers, and the results of `once`.

One ledger serves a root run and all its subgraphs. Its entries last until the root's next barrier.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from typing import TYPE_CHECKING, Any

from .._aio.portal import run_on, running_loop
from .._aio.scope import to_completion
from .._aio.threads import Job, not_counted
from .._state.isolation import own_nested
from .._types.control import MISSING, BadAnswer, Interrupt, Pause
from .._types.errors import ArgumentTypeError, NoCheckpointerError
from .gate import adopted, holding

if TYPE_CHECKING:
    from .._engine.run import Attempt
    from .._journal.hook import Journal

_creation = threading.Lock()


def ledger_of(attempt: Attempt) -> Ledger:
    tree = attempt.step.run.tree
    with _creation:  # sync nodes get here from several threads
        tree.ledger = tree.ledger or Ledger(None)
    return tree.ledger


class Ledger:
    def __init__(self, journal: Journal | None) -> None:
        self.journal = journal
        self.answers: dict[str, Any] = {}  # by interrupt id
        self.effects: dict[str, Any] = {}  # by task id and key
        self.last_answer: dict[str, str] = {}  # by task id: the interrupt that it last got past
        self.is_answering = False  # this step was resumed with an answer, so the rest stay parked
        self.rejected: BadAnswer | None = None  # for the caller, once the run has paused again
        self._in_flight: dict[str, Future[None]] = {}
        self._lap = 0

    def clear(self) -> None:
        if self.answers or self.effects or self.rejected:
            self.answers, self.effects, self.last_answer = {}, {}, {}
            self.is_answering, self.rejected = False, None

    def _forget_past_steps(self, attempt: Attempt) -> None:
        """With no journal to clear it at each barrier, a long run's ledger would only grow."""
        run = attempt.step.run
        while run.parent is not None:
            run = run.parent.attempt.step.run
        with _creation:
            if run.lap != self._lap:
                self._lap = run.lap
                self.clear()

    def ask(self, attempt: Attempt, question: str, value: Any, schema: Any) -> Any:
        label = attempt.task.node.label
        if self.journal is None:
            raise NoCheckpointerError(
                f"{label} called interrupt(), but the graph has no saver to keep the paused run. "
                "Use compile(checkpointer=InMemorySaver()) or SqliteSaver(path), from "
                'bsp_async.checkpoint, and pass config={"configurable": {"thread_id": ...}}.'
            )
        if (answer := self.answers.get(question, MISSING)) is not MISSING:
            self._note_taken(attempt, question)
            answer = own_nested(answer, records=True)
            if schema is None:
                return answer
            try:
                return _answers().validate(schema, answer, label)
            except _answers().InvalidAnswer as error:
                self.answers.pop(question, None)
                self.journal.erase_answer(question)
                self.rejected = self.rejected or BadAnswer(question, error)
        shown = None if schema is None else _answers().json_schema(schema)
        raise Pause((Interrupt(value, question, shown),))

    def _note_taken(self, attempt: Attempt, question: str) -> None:
        """For the innermost task that is saved: a failure runs that one again from its start."""
        while (run := attempt.step.run).journal is None and run.parent is not None:
            attempt = run.parent.attempt
        self.last_answer[attempt.task_id] = question

    async def once(self, attempt: Attempt, key: str, effect: Callable[[], Any]) -> Any:
        name = _effect_name(attempt, key)
        await adopted(attempt.hold)
        if self.journal is None:
            self._forget_past_steps(attempt)
        while name not in self.effects:
            mine: Future[None] = Future()
            if (first := self._in_flight.setdefault(name, mine)) is not mine:
                await asyncio.shield(asyncio.wrap_future(first))  # a hedge's twin is at it
                continue
            try:
                if attempt.scope.cancelled and attempt.scope.abandoned:
                    raise asyncio.CancelledError
                await self._perform(attempt, name, key, effect)
            finally:
                self._in_flight.pop(name).set_result(None)
        if self.journal is not None:
            await self.journal.store.flush()
        return own_nested(self.effects[name], records=True)

    async def _perform(
        self, attempt: Attempt, name: str, key: str, effect: Callable[[], Any]
    ) -> None:
        async def on_thread() -> Any:
            result = await Job(effect).result()
            if not isawaitable(result):
                self._record(attempt, name, key, result)
            return result

        # A thread runs on after a cancellation, so its result is waited for and recorded.
        is_async = iscoroutinefunction(effect)
        result = effect() if is_async else await to_completion(on_thread())
        if isawaitable(result):
            self._record(attempt, name, key, await result)

    def once_sync(self, attempt: Attempt, key: str, effect: Callable[[], Any]) -> Any:
        name, loop = _effect_name(attempt, key), attempt.step.run.tree.loop
        if running_loop() is loop:
            raise ArgumentTypeError(
                f"{attempt.task.node.label} called once_sync() on the event loop, which it would "
                "block. In an async function, use `await runtime.once(...)`."
            )
        if holding(attempt.hold, early=True):
            run_on(loop, lambda: adopted(attempt.hold))
        if self.journal is None:
            self._forget_past_steps(attempt)
        while name not in self.effects:
            mine: Future[None] = Future()
            if (first := self._in_flight.setdefault(name, mine)) is not mine:
                with not_counted():
                    first.result()
                continue
            try:
                if attempt.scope.cancelled and attempt.scope.abandoned:
                    raise asyncio.CancelledError
                result = effect()
                if iscoroutine(result):
                    result.close()
                    raise ArgumentTypeError(
                        f"once_sync({key!r}) got an async function. Make the node async, and "
                        "use `await runtime.once(...)`."
                    )
                self._record(attempt, name, key, result)
            finally:
                self._in_flight.pop(name).set_result(None)
        if self.journal is not None and not loop.is_closed():
            run_on(loop, self.journal.store.flush)
        return own_nested(self.effects[name], records=True)

    def _record(self, attempt: Attempt, name: str, key: str, result: Any) -> None:
        if self.journal is not None:
            what = f"the result of once({key!r}) in node {attempt.task.node.name!r}"
            self.journal.record_effect(name, result, what)
        self.effects[name] = result


def _effect_name(attempt: Attempt, key: str) -> str:
    if not isinstance(key, str):
        raise ArgumentTypeError(
            f"once() takes a name first, not a {type(key).__name__}: once('email', send, to)."
        )
    return f"{attempt.task_id}:{key}"


def _answers() -> Any:
    from .._state import answers  # it imports pydantic

    return answers
