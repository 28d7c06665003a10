"""`runtime.once`: perform a side effect, and give its recorded result whenever the task reruns.

- The result is saved before the node sees it, so only a crash between the two repeats the effect.
- Two attempts of a task may run at once, under a hedge. The first claims the key, and the other
  waits for its result.
- An early attempt may be thrown away, so it waits to be adopted first.
- A thread cannot be stopped, so an effect on one is waited for and recorded, even if cancelled.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from typing import Any, Protocol

from .._aio.portal import run_on, running_loop
from .._aio.scope import to_completion
from .._aio.threads import Job, not_counted
from .._engine.run import Attempt
from .._state.isolation import copy_nested
from .._types.errors import ArgumentTypeError
from .gate import closed_gate, gate_of, until_adopted
from .replay_log import replay_log

Effect = Callable[[], Any]


class Claim(Protocol):
    """One call of `once`, here or from a worker. Each method may block its thread."""

    def take(self) -> bool:
        """True if the effect is ours to perform, and False if it is on record."""

    def record(self, result: Any) -> None: ...

    def release(self) -> None:
        """With no result recorded, this lets another attempt perform the effect."""

    def result(self) -> Any: ...


def check_key(key: object) -> str:
    if not isinstance(key, str):
        raise ArgumentTypeError(
            f"once() takes a name first, not a {type(key).__name__}: once('email', send, to)."
        )
    return key


def once_sync(claim: Claim, key: str, effect: Effect) -> Any:
    if claim.take():
        try:
            if iscoroutine(result := effect()):
                result.close()
                raise ArgumentTypeError(
                    f"once_sync({key!r}) got an async function. Make the node async, and use "
                    "`await runtime.once(...)`."
                )
            claim.record(result)
        finally:
            claim.release()
    return claim.result()


async def once(claim: LocalClaim, effect: Effect) -> Any:
    """On the run's own loop."""

    async def on_thread() -> Any:
        if not isawaitable(result := await Job(effect).result()):
            claim.record(result)
        return result

    if await claim.take_async():
        try:
            result = effect() if iscoroutinefunction(effect) else await to_completion(on_thread())
            if isawaitable(result):
                claim.record(await result)
        finally:
            claim.release()
    return await claim.result_async()


async def once_off_loop(claim: Claim, key: str, effect: Effect) -> Any:
    """For an async node on some other loop. A thread holds the claim, since that blocks."""
    loop = asyncio.get_running_loop()

    async def perform() -> Any:
        result = effect() if iscoroutinefunction(effect) else await Job(effect).result()
        return await result if isawaitable(result) else result

    return await Job(partial(once_sync, claim, key, partial(run_on, loop, perform))).result()


class LocalClaim:
    def __init__(self, attempt: Attempt, key: str) -> None:
        check_key(key)
        self._attempt, self._key, self._name = attempt, key, f"{attempt.task_id}:{key}"
        self._log = replay_log(attempt.step.run)
        self._loop = attempt.step.run.family.loop
        self._released: Future[None] = Future()

    def take(self) -> bool:
        if running_loop() is self._loop:
            raise ArgumentTypeError(
                f"{self._attempt.task.node.label} called once_sync() on the event loop, which it "
                "would block. In an async function, use `await runtime.once(...)`."
            )
        if closed_gate(gate := gate_of(self._attempt), early=True):
            run_on(self._loop, partial(until_adopted, gate))
        while isinstance(taken := self._try(), Future):
            with not_counted():
                taken.result()
        return taken

    async def take_async(self) -> bool:
        await until_adopted(gate_of(self._attempt))
        while isinstance(taken := self._try(), Future):
            await asyncio.shield(asyncio.wrap_future(taken))
        return taken

    def _try(self) -> bool | Future[None]:
        """What `take` is to return, or else the end of another attempt's claim, to wait for."""
        log, scope = self._log, self._attempt.scope
        log.forget_before(self._attempt.step.run.root.step_index)
        if self._name in log.effects:
            return False
        if scope.cancelled and scope.abandoned:
            raise asyncio.CancelledError
        if (first := log.in_flight.setdefault(self._name, self._released)) is not self._released:
            return first
        if is_recorded := self._name in log.effects:  # by another thread, since we looked
            self.release()
        return not is_recorded

    def record(self, result: Any) -> None:
        if self._log.saving is not None:
            what = f"the result of once({self._key!r}) in node {self._attempt.task.node.name!r}"
            self._log.saving.save_effect(self._name, result, what)
        self._log.effects[self._name] = result

    def release(self) -> None:
        self._log.in_flight.pop(self._name).set_result(None)

    def result(self) -> Any:
        if self._log.saving is not None and not self._loop.is_closed():
            return run_on(self._loop, self.result_async)
        return copy_nested(self._log.effects[self._name])

    async def result_async(self) -> Any:
        if self._log.saving is not None:
            await self._log.saving.flush()
        return copy_nested(self._log.effects[self._name])
