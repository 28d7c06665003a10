"""One graph's runs on one replica: starting them, keeping their events, finding them again."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from .._aio.scope import Scope
from .._engine.ending import Ending
from .._features.streaming.subscription import StreamFormat, Subscription
from .._graph.definition import Definition
from .._graph.options import Options, read_context, read_options
from .._journal.answers import from_json
from .._runner import Runner
from .._runner.background import BackgroundRun
from .._runner.dispatch import carry_out
from .._runner.runner import pool_of
from .._runner.ticket import Ticket
from .._state.large_json import HAS_LARGE_INPUT
from .._types.control import MISSING, Command, Interrupt
from .._types.errors import GraphError
from ..checkpoint import ThreadInfo
from ..checkpoint._internals import queue_of
from ..checkpoint._queue.contract import Direct, Kind, Queue
from ._answers import check_answer
from ._body import RunRequest
from ._exposure import Exposure
from ._input_check import input_checks
from ._keys import IdempotencyKey
from ._problems import Problem, log, refusal
from ._saved_runs import SavedRun
from ._served import Frames, Key, Recent, RunValues, Served, StateSubscription
from ._server import stopped_listening
from ._threads import Thread, config_of
from ._watching import Watching

_UNATTENDED_MODES = ("updates", "custom", "messages")


@dataclass
class Service:
    definition: Definition
    runner: Runner
    exposure: Exposure
    modes: Sequence[str]  # that clients may ask for
    subgraphs: bool
    durability: str
    has_owners: bool
    owns_runner: bool
    recent: Recent = field(default_factory=Recent)
    _unattended: dict[Key, BackgroundRun] = field(default_factory=dict)
    _chores: set[asyncio.Task[None]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.pool, self.input_checks = pool_of(self.runner), input_checks(self.definition)
        self.watching = Watching(self.definition, self.pool, self._start_unattended)

    async def check(self, thread: Thread, asked: RunRequest) -> list[tuple[Interrupt, Any]]:
        """Before the lease is asked for, which a stranger must not get to hold even briefly.

        Returns the answers that could not be checked yet.
        """
        if asked.resume is not MISSING:
            state = await thread.state()
            if state.status != "running":
                return check_answer(asked.resume, state.interrupts)
        elif asked.input is None:
            await thread.info()
        else:
            await thread.check_if_exists()
        return []

    def start(
        self,
        asked: RunRequest,
        thread: Thread | None,
        context: Any,
        key: IdempotencyKey | None,
        *,
        is_kept: bool,
        is_read: bool,
    ) -> Served:
        options = read_options(self.definition, config_of(thread.id) if thread else None, {})
        # Apart from the input, since a context that does not fit is not the client's fault.
        options.context = None if context is None else read_context(self.definition, context)
        options.durability, options.hooks = self.durability, self.input_checks
        if thread is not None:
            options.on_busy, options.owner = asked.on_busy, thread.owner
            options.admit = _admission(thread, asked)
        if key is not None:
            kind: Kind = "answer" if asked.input is None else "run"
            carry_out(Direct(key.entry_id, self.definition.name, kind, key.stored), options)
        given = asked.input if asked.resume is MISSING else Command(resume=from_json(asked.resume))
        modes = asked.stream_mode or ("updates" if "updates" in self.modes else self.modes[0])
        modes = [modes] if isinstance(modes, str) else modes
        token = HAS_LARGE_INPUT.set(asked.is_large and asked.input is not None)  # the run copies it
        try:
            return self._serve(given, options, modes if is_read or is_kept else (), thread, is_kept)
        except GraphError as error:
            raise refusal(error) or error from None
        finally:
            HAS_LARGE_INPUT.reset(token)

    def _serve(
        self,
        given: Any,
        options: Options,
        modes: Collection[str],
        thread: Thread | None,
        is_kept: bool,
    ) -> Served:
        frames = subscription = None
        if modes:
            state = RunValues()
            frames = Frames(self.pool.max_events, self.exposure, self.subgraphs, state)
            keys = None if self.exposure.is_root else self.exposure.names
            # What a `@task` returns is no field, so nothing says that a client may see it.
            format = StreamFormat(
                frozenset(modes), subgraphs=self.subgraphs, keys=keys, shows_subtasks=False
            )
            subscription = (
                StateSubscription(frames, format, state)
                if self.exposure.reads_state
                else Subscription(frames, format)
            )
        run = self.pool.launch(self.definition, given, options, subscription)
        served = Served(run, frames, is_kept=is_kept)

        def on_start() -> None:
            served.first_checkpoint = run.first_checkpoint
            if thread is not None and frames is not None:
                self.recent.began(thread.key, served)

        def on_end() -> None:
            served.end(self.exposure)
            if run.ending is not None and _has_timer(run.ending):
                self.watching.warn_if_unwatched()
            if thread is not None:
                self.recent.ended(thread.key, served)
                if not served.is_kept:
                    self._chores.add(chore := asyncio.create_task(_discard(thread)))
                    chore.add_done_callback(self._chores.discard)

        run.on_start, run.on_end = on_start, on_end
        if run.has_started:  # under an eager task factory
            on_start()
        return served

    def _start_unattended(self, info: ThreadInfo, given: Any, options: Options) -> BackgroundRun:
        # What the thread's client had asked for is not saved, so these runs say what most would.
        modes = [mode for mode in self.modes if mode in _UNATTENDED_MODES] or self.modes[:1]
        thread = Thread(self.definition, info.thread_id, info.owner if self.has_owners else None)
        options.hooks = (*options.hooks, *self.input_checks)
        run = self._serve(given, options, modes, thread, True).run
        assert run is not None
        self._unattended[thread.key] = run

        def on_done(_: object) -> None:
            if self._unattended.get(thread.key) is run:
                del self._unattended[thread.key]
            self.watching.nudge()

        run.driver.task.add_done_callback(on_done)
        return run

    async def newest(self, thread: Thread) -> Served | None:
        """The thread's newest run here. The store may know of its start a moment before we do."""
        if (run := self._unattended.get(thread.key)) is not None and run.has_thread:
            with suppress(Exception):  # which is for whoever started it to report
                await run.started()
        return self.recent.get(thread.key)

    def queue(self, needed_by: str) -> Queue:
        saver = self.definition.saver
        if saver is None or (queue := queue_of(saver)) is None:
            text = f"{needed_by} need a checkpointer that has a queue, and this graph has none."
            raise Problem("not_enabled", text)
        return queue

    def saved_run(self, run_id: str, thread: Thread) -> SavedRun:
        return SavedRun(Ticket(self.pool, self.definition, run_id, thread.id), thread)

    async def first_use(self, key: IdempotencyKey) -> str | None:
        """The thread of an earlier request with this key, which must have been the same request."""
        found = await self.queue("Keys").find(self.definition.name, key=key.stored)
        if found is not None and found[0].id != key.entry_id:
            raise Problem("key_reused")
        return found[1].thread_id if found else None

    async def first_run(self, key: IdempotencyKey | None, owner: str | None) -> SavedRun | None:
        if key is None or (thread_id := await self.first_use(key)) is None:
            return None
        return self.saved_run(key.entry_id, Thread(self.definition, thread_id, owner))

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        background = Scope()
        try:
            async with self.runner, self.watching.running():
                background.spawn(self._close_with_server())
                try:
                    yield
                finally:
                    await background.stop()
        finally:
            await asyncio.gather(*self._chores)
            if self.owns_runner:  # a test client may go on to call the app with no lifespan
                self.pool.reopen()

    async def _close_with_server(self) -> None:
        await stopped_listening()
        await self.runner.aclose()


def _has_timer(ending: Ending) -> bool:
    return ending.status == "sleeping" or any(asked.expires_at for asked in ending.interrupts)


def _admission(thread: Thread, asked: RunRequest) -> Callable[[ThreadInfo | None], None]:
    def admit(previous: ThreadInfo | None) -> None:
        if previous is None and asked.input is not None:
            return
        if thread.check(previous).status == "done" and asked.input is None:
            raise Problem("nothing_to_resume", "The thread has finished. Send an input.")

    return admit


async def _discard(thread: Thread) -> None:
    try:
        with suppress(Problem):  # the run was turned away, and left no thread
            await thread.delete()
    except Exception:
        log.exception("The temporary thread %r could not be removed.", thread.id)
