"""What a running function can ask for. Each request is handed on to the feature that serves it."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cached_property, partial
from time import perf_counter
from typing import Any, NamedTuple

from .._aio.threads import Job
from .._engine.execute.call import Call
from .._engine.run import Attempt
from .._types.runtime import ExecutionInfo, When
from .configurable import Configurable
from .gate import gate_of
from .limits import Grant
from .mixed_engines import Misuse, explain_failure, refuse_passage
from .once import Effect, LocalClaim, once, once_sync
from .questions import Questions
from .saving import checkpoint_id_of
from .store import store_of
from .streaming.modes import subscriptions
from .streaming.subscription import Subscription
from .timeout import Clock, clocks_around


class Callbacks(NamedTuple):
    """On an attempt: they replace the config's, for whatever its node calls."""

    manager: Any


class NodeCall(Call):
    _known_id = ""

    @property
    def context(self) -> Any:
        return self.attempt.step.run.context

    @property
    def store(self) -> Any:
        return store_of(self.attempt.step.run)

    @cached_property
    def config(self) -> dict[str, Any]:
        attempt = self.attempt
        step, task, given = attempt.step, attempt.task, config_within(attempt)
        configurable, ns = Configurable(given.get("configurable", ())), self._namespace
        configurable.label = task.node.label
        configurable.place = {"checkpoint_ns": ns, "checkpoint_id": checkpoint_id_of(step.run)}
        metadata = {
            **thread_metadata(given),
            **given.get("metadata", {}),
            "langgraph_step": step.number,
            "langgraph_node": task.node.name,
            "langgraph_triggers": task.triggers,
            "langgraph_path": step.path_of(task),
            "langgraph_checkpoint_ns": ns,
            **(task.node.metadata or {}),
        }
        return {
            # A runnable that is given this config must not take the graph's id and name.
            **{key: value for key, value in given.items() if key not in ("run_id", "run_name")},
            "tags": list(given.get("tags", ())),
            "callbacks": given.get("callbacks"),
            "configurable": configurable,
            "metadata": metadata,
        }

    @property
    def info(self) -> ExecutionInfo:
        attempt, run = self.attempt, self.attempt.step.run
        run_id = run.config.get("run_id")
        return ExecutionInfo(
            task_id=self._task_id,
            thread_id=run.thread_id,
            run_id=None if run_id is None else str(run_id),
            checkpoint_id=checkpoint_id_of(run),
            checkpoint_ns=self._namespace,
            node_attempt=attempt.number,
            node_first_attempt_time=attempt.step.started_at,
        )

    @property
    def _task_id(self) -> str:
        """It is a hash, which `config` and `info` need three times between them."""
        self._known_id = self._known_id or self.attempt.task_id
        return self._known_id

    @property
    def _namespace(self) -> str:
        attempt = self.attempt
        return "|".join((*attempt.step.run.ns, f"{attempt.task.node.name}:{self._task_id}"))

    def write(self, chunk: Any, mode: str = "custom") -> None:
        self.heartbeat(is_write=True)
        for subscription in self._subscriptions:
            if mode in subscription.modes and self.is_wanted:
                subscription.write(self.attempt, mode, chunk)

    async def send(self, chunk: Any, mode: str = "custom") -> None:
        if self._clocks:
            self.heartbeat(is_write=True)
        attempt, run = self.attempt, self.attempt.step.run
        for subscription in self._subscriptions:
            is_due = mode in subscription.modes and self.is_wanted
            if is_due and (self._has_gate or not subscription.offer(attempt, mode, chunk)):
                await subscription.send(run, mode, chunk, attempt)
        if perf_counter() > run.family.pacer.deadline:
            await run.family.pacer.yield_if_due()  # or a loop of sends could not be stopped

    def heartbeat(self, *, is_write: bool = False) -> None:
        for clock in self._clocks:
            clock.beat(is_write)

    # A model writes once per token, and what surrounds a call is settled before it begins.
    @cached_property
    def _subscriptions(self) -> list[Subscription]:
        return subscriptions(self.attempt.step.run)

    @cached_property
    def _has_gate(self) -> bool:
        return gate_of(self.attempt) is not None

    @cached_property
    def _clocks(self) -> list[Clock]:
        return list(clocks_around(self.attempt))

    def ask(
        self, value: Any, response_schema: Any, timeout: When | None, position: int | None = None
    ) -> Any:
        return self._questions.ask(self, value, response_schema, timeout, position)

    def sleep(self, duration: When, position: int | None = None) -> None:
        self._questions.sleep(self, duration, position)

    @cached_property
    def _questions(self) -> Questions:
        return Questions()

    async def once(self, key: str, effect: Effect) -> Any:
        return await once(LocalClaim(self.attempt, key), effect)

    def once_sync(self, key: str, effect: Effect) -> Any:
        return once_sync(LocalClaim(self.attempt, key), key, effect)

    def outlived_by(self, job: Job) -> None:
        if (grant := self.attempt.find(Grant)) is not None:
            job.when_done(grant.keep())

    def fail_at_end(self, error: Exception) -> None:
        self.dependent(Misuse, partial(Misuse, error))

    def explain(self, ending: BaseException) -> None:
        if "langgraph" in sys.modules:
            label = self.attempt.task.node.label
            refuse_passage(label, (self.pause, *self.raised) if self.pause else ())
            explain_failure(label, ending)


def thread_metadata(config: Mapping[str, Any]) -> dict[str, Any]:
    configurable = config.get("configurable", ())
    return {"thread_id": configurable["thread_id"]} if "thread_id" in configurable else {}


def config_within(attempt: Attempt) -> dict[str, Any]:
    """The run's config, as the attempt's node and its subgraphs inherit it."""
    config, callbacks = attempt.step.run.config, attempt.find(Callbacks)
    return config if callbacks is None else {**config, "callbacks": callbacks.manager}
