"""One graph's runs on one replica: starting them, keeping their events, recovering them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from .._aio.scope import Scope
from .._features.streaming.buffer import Outlet
from .._graph.compiled import AnyGraph
from .._graph.launch import _context as read_context
from .._graph.options import Options
from .._runner import Run, Runner
from .._runner.recovery import Recovery
from .._types.control import MISSING, Command
from .._types.errors import GraphError
from ..checkpoint import ThreadInfo
from ._body import Order, check_answer
from ._exposure import Exposure
from ._problems import Problem, log, refusal
from ._served import Frames, Recent, Served
from ._server import stopped_listening
from ._threads import Thread, config_of

_RECOVERED_MODES = ("updates", "custom", "messages")


@dataclass
class Service:
    graph: AnyGraph
    runner: Runner
    exposure: Exposure
    modes: Sequence[str]  # that clients may ask for
    subgraphs: bool
    durability: str
    has_owners: bool
    owns_runner: bool
    recent: Recent = field(default_factory=Recent)
    recovery: Recovery | None = None
    recover_every: float = 0
    is_recovering: bool = False
    _chores: set[asyncio.Task[None]] = field(default_factory=set)

    async def check(self, thread: Thread, order: Order) -> None:
        """Before the lease is asked for, which a stranger must not get to hold even briefly."""
        if order.resume is not MISSING:
            state = await thread.state()
            if state.status != "running":
                check_answer(order.resume, state.interrupts)
        elif order.input is None:
            await thread.info()
        else:
            await thread.check_if_exists()

    def start(
        self, order: Order, thread: Thread | None, context: Any, *, is_kept: bool, is_read: bool
    ) -> Served:
        options = self.graph._options(config_of(thread.id) if thread else None, {})
        # Apart from the input, since a context that does not fit is not the client's fault.
        options.context = None if context is None else read_context(self.graph, context)
        options.durability = self.durability
        if thread is not None:
            options.on_busy, options.owner = order.on_busy, thread.owner
            options.admit = _admission(thread, order)
        given = order.input if order.resume is MISSING else Command(resume=order.resume)
        modes = order.stream_mode or ("updates" if "updates" in self.modes else self.modes[0])
        modes = [modes] if isinstance(modes, str) else modes
        try:
            return self._serve(given, options, modes if is_read or is_kept else (), thread, is_kept)
        except GraphError as error:
            raise refusal(error) or error from None

    def _serve(
        self,
        given: Any,
        options: Options,
        modes: Collection[str],
        thread: Thread | None,
        is_kept: bool,
    ) -> Served:
        frames = outlet = None
        if modes:
            frames = Frames(self.runner._max_events, self.exposure, self.subgraphs)
            keys = None if self.exposure.is_root else self.exposure.names
            outlet = Outlet(frames, frozenset(modes), True, self.subgraphs, False, keys, None)
        run = self.runner._launch(self.graph, given, options, outlet)
        served = Served(run, frames, is_kept=is_kept)

        def on_start() -> None:
            served.first_checkpoint = run._first_checkpoint
            if thread is not None and frames is not None:
                self.recent.began(thread.key, served)

        def on_end() -> None:
            served.end(self.exposure)
            if thread is not None:
                self.recent.ended(thread.key, served)
                if not served.is_kept:
                    self._chores.add(chore := asyncio.create_task(_discard(thread)))
                    chore.add_done_callback(self._chores.discard)

        run._on_start, run._on_end = on_start, on_end
        if run._has_started:  # under an eager task factory
            on_start()
        return served

    def recover_with(self, context: Callable[[ThreadInfo], Any] | None, every: float) -> None:
        # What the thread's client had asked for is not saved, so these runs say what most would.
        modes = [mode for mode in self.modes if mode in _RECOVERED_MODES] or self.modes[:1]

        def start(info: ThreadInfo, options: Options) -> Run:
            thread = Thread(self.graph, info.thread_id, info.owner if self.has_owners else None)
            run = self._serve(None, options, modes, thread, True).run
            assert run is not None
            return run

        options = {"durability": self.durability}
        self.recovery = Recovery(self.runner, self.graph, start, context, None, options)
        self.recover_every = every

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        background = Scope()
        try:
            async with self.runner:
                background.spawn(self._close_with_server())
                if self.recovery is not None:
                    background.spawn(self._keep_recovering(self.recovery))
                    self.is_recovering = True
                try:
                    yield
                finally:
                    self.is_recovering = False
                    await background.stop()
        finally:
            await asyncio.gather(*self._chores)
            if self.owns_runner:  # a test client may go on to call the app with no lifespan
                self.runner._reopen()

    async def _close_with_server(self) -> None:
        await stopped_listening()
        await self.runner.aclose()

    async def _keep_recovering(self, recovery: Recovery) -> None:
        while True:
            try:
                await recovery.sweep()
            except Exception as error:
                log.warning("Stopped threads could not be listed, and will be later: %s", error)
            await asyncio.sleep(self.recover_every)


def _admission(thread: Thread, order: Order) -> Callable[[ThreadInfo | None], None]:
    def admit(previous: ThreadInfo | None) -> None:
        if previous is None and order.input is not None:
            return
        if thread.check(previous).status == "done" and order.input is None:
            raise Problem("nothing_to_resume", "The thread has finished. Send an input.")

    return admit


async def _discard(thread: Thread) -> None:
    try:
        with suppress(Problem):  # the run was turned away, and left no thread
            await thread.delete()
    except Exception:
        log.exception("The temporary thread %r could not be removed.", thread.id)
