"""Puts runs and signals in a thread's queue. All that can be checked is, before it is saved."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import UTC, datetime
from time import time
from typing import Any

from .._engine.entry import Entry, read_input
from .._engine.execute.node import read_patch
from .._engine.run import RunState, digest
from .._journal.answers import is_by_id
from .._journal.payloads import Payloads
from .._state.patches import writes_of
from .._types.control import MISSING, Command, Signal
from .._types.errors import (
    ArgumentTypeError,
    CheckpointError,
    InvalidArgumentError,
    InvalidResumeError,
    InvalidUpdateError,
    NotSupportedError,
    QueueFullError,
    listed,
    nearest,
)
from .._types.runtime import When
from .._types.waits import seconds_until
from ..checkpoint._internals import require_queue
from ..checkpoint._queue.contract import Kind, NewEntry, Payload, Verdict
from .config import Config, read_config
from .definition import Definition
from .editing import idle_run
from .history import Thread
from .options import Options

MOST_SIGNALS = 1000  # that wait on one thread
_LONGEST_KEY = 1000
_ADDRESS = ("thread_id", "checkpoint_ns", "checkpoint_id")

# A caller's own check of what is about to be saved. It may raise, and cannot change what is.
Check = Callable[[RunState, Entry], None]


class ForeignThread(InvalidArgumentError):
    """The thread is another graph's, or another owner's."""


class Inbox:
    """Of one thread. `owner` is who a new thread gets, and who an old one must have."""

    def __init__(
        self, graph: Definition, config: Config, what: str, owner: str | None = None
    ) -> None:
        self._graph, self._config, self._owner = graph, read_config(config), owner
        self._thread = thread = Thread(graph, config)
        self._queue, self.thread_id = require_queue(thread.saver, what), thread.id
        self._payloads = Payloads(graph.program, thread.saver)

    async def add_run(
        self,
        given: Any,
        *,
        delay: When | None,
        key: str | None,
        most: int,
        id: str | None = None,
        check: Check | None = None,
    ) -> str | None:
        """The new entry's id, or None if that key has one already."""
        graph, thread = self._graph, self._thread
        if thread.ns or thread.checkpoint_id:
            raise InvalidArgumentError(
                "A queued run goes on from wherever its thread is by then, so its config takes no "
                "checkpoint_id or checkpoint_ns. Pass only the thread_id."
            )
        wait = 0 if delay is None else seconds_until("delay", delay, time())
        # A moment is saved as it is, or runs that share one would go in the order of their latency.
        due = (0, delay.timestamp()) if isinstance(delay, datetime) else (wait, 0)
        if graph.adapt is not None:
            given = graph.adapt(graph, given, Options(dict(self._config)))[1]
        if isinstance(given, Command):
            given = await self._addressed(given)
        run = idle_run(thread, graph, "")
        entry = read_input(run, given)
        payload = self._payloads.of_run(run, entry, self._config_to_save())
        if check is not None:
            check(run, entry)
        kind: Kind = "answer" if entry.writes is None else "run"
        id, key = id or os.urandom(16).hex(), check_key(key)
        verdict = await self._add(id, kind, key, payload, most, *due)
        if verdict == "full":
            raise QueueFullError(
                f"Graph {graph.name!r} has {most:,} runs waiting in its queue, so this one was not "
                "saved. Check that a runner watches the graph, and try again later, or raise "
                "Runner(max_backlog=...)."
            )
        return None if verdict == "repeated" and key is not None else id

    def _config_to_save(self) -> dict[str, Any]:
        config = dict(self._config)
        own = {k: v for k, v in config.pop("configurable", {}).items() if k not in _ADDRESS}
        return {**config, "configurable": own} if own else config

    async def _addressed(self, command: Command[Any]) -> Command[Any]:
        """An answer is for the question that is open now, and must not reach a later one."""
        if command.graph is not None:
            raise InvalidArgumentError(
                "A Command given as input cannot have `graph`. Leave it out."
            )
        if command.resume is MISSING or is_by_id(command.resume):
            return command
        ids = [question.id for question in (await self._thread.state()).interrupts]
        if len(ids) > 1:
            raise InvalidResumeError(
                f"Thread {self.thread_id!r} has {len(ids)} open interrupts, so say which one this "
                f"answers: Command(resume={{id: answer}}), with ids from {listed(ids)}."
            )
        resume = {ids[0]: command.resume} if ids else command.resume
        return Command(update=command.update, resume=resume, goto=command.goto)

    async def add_signal(
        self, patch: Any, key: str | None, *, id: str | None = None, check: Check | None = None
    ) -> str:
        """Its key holds for this thread, or with an `id` for the whole graph, like a run's."""
        graph, channels = self._graph, self._graph.program.channels
        if graph.builder is None:
            raise NotSupportedError(
                f"{graph.name!r} is an entrypoint, which has no state for a signal to change. "
                "Have it ask with interrupt(), or use a StateGraph."
            )
        if self._thread.ns:
            raise InvalidArgumentError(
                "A signal goes to the outermost graph's state. Leave checkpoint_ns out."
            )
        for name, _ in writes_of(channels, patch, None, "The signal") or ():
            if name not in channels.names:
                raise InvalidUpdateError(
                    f"The signal has {name!r}, which is not a state field. "
                    f"{nearest(name, channels.fields)}"
                )
        run = idle_run(self._thread, graph, "")
        if not (writes := read_patch(run, patch, "The signal")):
            raise InvalidUpdateError("The signal is empty. Give it a field to write.")
        if check_key(key) is not None and id is None:
            id, key = digest(repr(("signal", self.thread_id, key))), None
        id, payload = id or os.urandom(16).hex(), self._payloads.of_signal(writes)
        if check is not None:
            check(run, Entry(list(writes), {}, None))
        if await self._add(id, "signal", key, payload, MOST_SIGNALS) == "full":
            raise QueueFullError(
                f"Thread {self.thread_id!r} has {MOST_SIGNALS:,} signals waiting, so this one was "
                "not saved. Run the thread, which takes them in, and send it again."
            )
        return id

    async def _add(
        self,
        id: str,
        kind: Kind,
        key: str | None,
        payload: Payload,
        most: int,
        delay: float = 0,
        moment: float = 0,
    ) -> Verdict:
        name = self._graph.name
        entry = NewEntry(id, self.thread_id, name, self._owner, kind, key, delay, payload, moment)
        if (verdict := await self._queue.add(entry, most)) == "foreign":
            raise ForeignThread(
                f"Thread {self.thread_id!r} belongs to another graph than {name!r}, whose watchers "
                "would get this work. Use that graph, or another thread_id."
            )
        return verdict

    async def signals(self) -> list[Signal]:
        found = await self._queue.entries(self.thread_id, ["signal"], ["queued", "failed"])
        return [
            Signal(
                entry.id,
                _unless_unreadable(self._payloads.patch_in, payload),
                datetime.fromtimestamp(entry.created_at, UTC),
                entry.reason,
            )
            for entry, payload in found
        ]


def _unless_unreadable(read: Callable[[Payload], Any], payload: Payload) -> Any:
    try:
        return read(payload)
    except CheckpointError:
        return None


def check_key(key: object) -> str | None:
    if not isinstance(key, str | None):
        raise ArgumentTypeError(f"key must be text, not {type(key).__name__}. Use str(key).")
    if key is not None and not 0 < len(key) <= _LONGEST_KEY:
        raise InvalidArgumentError(f"key must have 1 to {_LONGEST_KEY:,} characters.")
    return key
