"""A pool of warm worker processes.

Each worker is a loky pool of one. Workers that share a queue share its locks, so in any pool
library the death of one can take the others' calls with it. These share nothing.
"""

from __future__ import annotations

import asyncio
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from multiprocessing.util import Finalize
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

from .._types.errors import InvalidArgumentError
from .._types.policies import positive_int
from ._back_channel import start_thread
from ._pickling import Ending, dump_call, dumps, load_call, loads
from ._protocol import Shared, Stoppable, WorkerLostError
from ._spool import Spooled, Ticket, spool, spool_once, when_collected

_ONE_WRITE = 15_000  # bytes that go down a pipe whole or not at all
_EXIT_PRIORITY = 20  # multiprocessing closes its queues at 10, and then waits for every child
_starting = threading.Lock()


class ProcessExecutor:
    """Runs calls in `max_workers` processes, by default one for each usable core.

    Entering it starts the workers and waits until they are ready; leaving it ends them.
    """

    def __init__(self, max_workers: int | None = None) -> None:
        import loky  # type: ignore[import-untyped]

        given = loky.cpu_count() if max_workers is None else max_workers
        self.max_workers = positive_int("ProcessExecutor's max_workers", given)
        self._is_closed = False
        self._pools = {os.getpid(): self._new_pool()}

    @property
    def _pool(self) -> _Pool:
        """Each process has its own, since a server's fork inherits neither threads nor workers."""
        return self._pools.get(os.getpid()) or self._pools.setdefault(os.getpid(), self._new_pool())

    def _new_pool(self) -> _Pool:
        pool = _Pool(self.max_workers)
        when_collected(self, pool.close)
        if self._is_closed:
            pool.close()
        return pool

    def submit(self, fn: Callable[..., Any], /, *args: Any) -> Future[Any]:
        """Call `fn(*args)` in a worker. Cancelling the future stops it, even while it runs."""
        return self._pool.put(fn, args)

    def close(self) -> None:
        """End the workers. Calls that have not finished fail."""
        self._is_closed = True
        self._pool.close()

    def __enter__(self) -> Self:
        try:
            for worker in self._pool.start():
                worker.ready.result()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            return await asyncio.to_thread(self.__enter__)
        except asyncio.CancelledError:
            await self.__aexit__()
            raise

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self.close))


class _ProcessJob(NamedTuple):
    future: Stoppable
    fn: Callable[..., Any]
    args: tuple[Any, ...]


class _Pool:
    def __init__(self, size: int) -> None:
        self.size = size
        self.jobs: SimpleQueue[_ProcessJob | None] = SimpleQueue()
        self.closed: Future[None] = Future()
        self.folder = ""
        self._workers: list[_Worker] = []
        self._lock = threading.RLock()
        self._owner = os.getpid()
        self._at_exit: Finalize | None = None

    def start(self) -> list[_Worker]:
        with self._lock:
            if self.closed.done():
                raise _closed_error()
            if not self._workers:
                self.folder = tempfile.mkdtemp(prefix="bsp_async-")
                self._workers = [_Worker(self) for _ in range(self.size)]
                # Not `atexit`, which a child of multiprocessing runs too late or never.
                self._at_exit = Finalize(None, self.close, exitpriority=_EXIT_PRIORITY)
            return self._workers

    def put(self, fn: Callable[..., Any], args: tuple[Any, ...]) -> Stoppable:
        job = _ProcessJob(Stoppable(), fn, args)
        with self._lock:
            self.start()
            self.jobs.put(job)
        return job.future

    def close(self) -> None:
        if os.getpid() != self._owner:  # a fork's copy
            return
        with self._lock:
            if not self.closed.done():
                self.closed.set_result(None)
                for _ in self._workers:
                    self.jobs.put(None)
        for worker in self._workers:
            if worker.thread is not threading.current_thread():  # in a future's callback
                worker.thread.join()
        if self._at_exit is not None:
            self._at_exit.cancel()
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)


def _closed_error() -> InvalidArgumentError:
    return InvalidArgumentError(
        "This ProcessExecutor is closed. Run the graph inside its `with` block, or make a new one."
    )


class _Worker:
    """A thread that keeps one process alive and busy."""

    def __init__(self, pool: _Pool) -> None:
        self.pool = pool
        self.ready: Future[None] = Future()
        self._process: Any = None
        self.thread = start_thread(self._serve)

    def _serve(self) -> None:
        try:
            self._warm()
            self.ready.set_result(None)
        except Exception as error:
            self.ready.set_exception(error)
        while (job := self.pool.jobs.get()) is not None:
            self._fulfil(job)
            del job  # its shared values must not stay for as long as we are idle
            if not self.pool.closed.done():
                with suppress(Exception):  # the next job tries again, and gets the error
                    self._warm()
        self._end()

    def _fulfil(self, job: _ProcessJob) -> None:
        future = job.future
        future.is_started = True  # before the check, so whoever cancels after it sees this
        with suppress(InvalidStateError):  # cancelled meanwhile
            try:
                if not future.cancelled():
                    future.set_result(self._call(job))
            except BaseException as error:
                future.set_exception(error)
        future.ended.set_result(None)

    def _call(self, job: _ProcessJob) -> Any:
        if self.pool.closed.done():
            raise _closed_error()
        folder = self.pool.folder
        args = [spool_once(folder, arg) if isinstance(arg, Shared) else arg for arg in job.args]
        call = dumps((job.fn, args))
        with Ticket(folder) as ticket:
            running = self._run(job, ticket, call)
            if isinstance(running.exception(), BrokenExecutor) and ticket.is_unused:
                running = self._run(job, ticket, call)  # it died idle: no fault of this call
        if isinstance(error := running.exception(), BrokenExecutor):
            raise WorkerLostError(
                "The worker process died during the call, perhaps killed for its memory, and has "
                "been replaced. To run the call again, give the node a retry_policy."
            ) from error
        ending, result = running.result()
        if isinstance(spooled := result, Spooled):
            result = spooled.read()
            spooled.discard()
        return load_call(ending, result)

    def _run(self, job: _ProcessJob, ticket: Ticket, call: bytes) -> Future[Any]:
        """The call's future, once it is done."""
        running: Future[Any] = Future()
        try:
            running = self._warm().submit(_perform, ticket, call)
        except BrokenExecutor as error:
            running.set_exception(error)
        unwanted: Future[None] = Future()  # `wait` does not notice a plain cancellation
        job.future.add_done_callback(lambda _: unwanted.set_result(None))
        wait((running, unwanted, self.pool.closed), return_when=FIRST_COMPLETED)
        if not running.done():
            self._end()
            raise _closed_error()  # which a cancelled future ignores
        if isinstance(running.exception(), BrokenExecutor):
            self._end()
        return running

    def _warm(self) -> Any:
        if self._process is None:
            from loky import ProcessPoolExecutor

            # loky starts a fresh interpreter: it neither forks our threads nor runs `__main__`.
            self._process = ProcessPoolExecutor(
                1, initializer=_prepare, initargs=(os.getpid(), self.pool.folder)
            )
            try:
                with _allowed_children():
                    started = self._process.submit(os.getpid)
                started.result()
            except BaseException:
                self._end()
                raise
        return self._process

    def _end(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.shutdown(kill_workers=True)


@contextmanager
def _allowed_children() -> Iterator[None]:
    """A daemon, such as a worker of hypercorn, may have no children, lest they outlive it.

    Ours cannot: see `_end_with_parent`.
    """
    process = multiprocessing.current_process()
    with _starting:
        was_daemon, process.daemon = process.daemon, False
        try:
            yield
        finally:
            process.daemon = was_daemon


def _prepare(parent: int, folder: str) -> None:
    from loky import process_executor

    # loky takes a worker that has grown by 300 MB for a leak. Ours may have loaded a model.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize  # noqa: SLF001
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C cancels the run, which stops the call
    start_thread(_end_with_parent, os.getppid() if os.name == "nt" else parent, folder)


def _end_with_parent(parent: int, folder: str) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _perform(ticket: Ticket, call: bytes) -> tuple[Ending, bytes | Spooled]:
    ticket.use()
    fn, args = loads(call)
    try:
        ending, data = dump_call(fn, args)
    finally:
        for stream in (sys.stdout, sys.stderr):  # a worker ends by being killed
            with suppress(Exception):
                stream.flush()
    return ending, data if len(data) < _ONE_WRITE else spool(ticket.folder, data)
