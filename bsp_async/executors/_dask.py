"""Runs calls on a Dask cluster. All traffic with it is batched, on the client's own event loop."""

from __future__ import annotations

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import Context
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from .._types.errors import ArgumentTypeError, InvalidArgumentError, needs_extra
from ._dask_channel import DaskChannel, listen
from ._pickling import Ending, dump_call, dumps, load_call, loads
from ._protocol import Shared, WorkerLostError

if TYPE_CHECKING:
    from distributed import Client

# These two bound a turn of the client's loop, which for an async client is the caller's.
_BATCH = 64
_PIECE = 4 * 1024 * 1024
_LINGER = 0.002  # seconds for the rest of a step's calls to arrive
_RECONNECT_POLL = 0.05


class _DaskJob(NamedTuple):
    future: Future[Any]
    call: bytes
    shared: list[Shared]


class DaskExecutor:
    """Runs calls through a `distributed.Client`, sync or async. The client stays yours to close."""

    def __init__(self, client: Client) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            error.add_note(needs_extra("DaskExecutor", "distributed", "dask"))
            raise
        if not isinstance(client, Client):
            raise ArgumentTypeError(
                f"DaskExecutor takes a distributed.Client, not a {type(client).__name__}: "
                "DaskExecutor(Client(cluster_or_address))."
            )
        self._client: Any = client
        self._topic = f"bsp_async-{client.id}"
        self._subscribed: Any = None  # the connection to the scheduler that we listen on
        self._jobs: deque[_DaskJob] = deque()
        self._is_sending = False
        self._lock = threading.Lock()
        self._tasks: set[asyncio.Task[None]] = set()  # the sender, and one for each call
        self._turns = count()

    def submit(self, fn: Callable[..., Any], /, *args: Any) -> Future[Any]:
        """Call `fn(*args)` on a worker. Cancelling withdraws a call that has not started."""
        is_reconnecting = self._client.status == "connecting" and self._subscribed is not None
        if self._client.status != "running" and not is_reconnecting:
            raise InvalidArgumentError(
                f"DaskExecutor's client is {self._client.status}. Run the graph while the client "
                "is open, and await an asynchronous client before you use it."
            )
        shared = [arg for arg in args if isinstance(arg, Shared)]
        places = {id(arg): place for place, arg in enumerate(shared)}
        refer = (lambda value: places.get(id(value))) if shared else None
        job = _DaskJob(Future(), dumps((fn, args), refer=refer), shared)
        with self._lock:
            self._jobs.append(job)
            was_sending, self._is_sending = self._is_sending, True
        if not was_sending:
            # In an empty context, or the client's loop would keep this node's run alive.
            Context().run(self._client.loop.add_callback, lambda: self._spawn(self._send()))
        return job.future

    def _back_channel(self) -> DaskChannel:
        return DaskChannel(self._topic)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _send(self) -> None:
        await asyncio.sleep(_LINGER)
        while True:
            with self._lock:
                batch = [self._jobs.popleft() for _ in range(min(_BATCH, len(self._jobs)))]
                if not batch:
                    self._is_sending = False
                    return
            try:
                await self._map([job for job in batch if not job.future.cancelled()])
            except Exception as error:
                for job in batch:
                    _settle(job.future.set_exception, error)
            await asyncio.sleep(0)

    async def _map(self, batch: list[_DaskJob]) -> None:
        while self._client.status == "connecting":  # until its own timeout closes it
            await asyncio.sleep(_RECONNECT_POLL)
        if self._client.status != "running":
            raise self._explain(asyncio.CancelledError())
        if self._subscribed is not self._client.scheduler_comm:  # a new scheduler knows no topic
            listen(self._client, self._topic)
            self._subscribed = self._client.scheduler_comm
        for worker, jobs in (await self._spread(batch)).items():
            pieces = [[await self._place(shared) for shared in job.shared] for job in jobs]
            calls, keys = [job.call for job in jobs], [_key("node") for _ in jobs]
            hint = {"workers": [worker], "allow_other_workers": True} if worker else {}
            remotes = self._client.map(_perform, calls, pieces, key=keys, pure=False, **hint)
            for job, remote in zip(jobs, remotes, strict=True):
                self._spawn(self._collect(job.future, remote))
            await asyncio.sleep(0)

    async def _spread(self, batch: list[_DaskJob]) -> dict[str | None, list[_DaskJob]]:
        """Jobs by the worker to suggest.

        Dask deals out a long queue evenly, but sends a few tasks to where their data is. For a
        shared value that is one worker, which would run the whole step while the others idle.
        """
        seats: list[str] = []
        if any(job.shared for job in batch):
            threads = await self._client.nthreads()
            most = max(threads.values(), default=0)
            seats = [worker for n in range(most) for worker in threads if n < threads[worker]]
        spread: dict[str | None, list[_DaskJob]] = {}
        for ahead, job in enumerate(batch, len(self._tasks) - 1):
            is_early = job.shared and ahead < 2 * len(seats)
            worker = seats[next(self._turns) % len(seats)] if is_early else None
            spread.setdefault(worker, []).append(job)
        return spread

    async def _place(self, shared: Shared) -> list[Any]:
        """As tasks, which the scheduler can make again. Scattered data dies with its worker.

        A restart cancels those tasks too, and then the value is shipped anew.
        """
        pieces: list[Any] = shared.copies.get(self._topic, [])
        if not pieces or any(piece.status in ("cancelled", "error") for piece in pieces):
            pieces = []
            for start in range(0, len(shared.data), _PIECE):
                piece = shared.data[start : start + _PIECE]
                pieces.append(self._client.submit(bytes, piece, key=_key("value"), pure=False))
                await asyncio.sleep(_LINGER)
            shared.copies[self._topic] = pieces
        return pieces

    async def _collect(self, future: Future[Any], remote: Any) -> None:
        def withdraw() -> None:
            # Cancelling `gather`, or releasing a result under it, makes Dask log errors.
            if not remote.done():
                remote.release()

        def report(done: Future[Any]) -> None:
            if done.cancelled():
                with suppress(RuntimeError):  # the client's loop has closed
                    loop.call_soon_threadsafe(withdraw, context=Context())

        loop = asyncio.get_running_loop()
        future.add_done_callback(report)
        try:
            ending, data = await self._client.gather(remote, asynchronous=True)
            _settle(future.set_result, load_call(ending, data))
        except BaseException as error:
            _settle(future.set_exception, self._explain(error))
        finally:
            remote.release()

    def _explain(self, error: BaseException) -> BaseException:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        if isinstance(error, KilledWorker):
            why = "Dask gave the call up, since every worker that it tried died under it."
        elif isinstance(error, CancelledError | asyncio.CancelledError):
            why = "Dask dropped the call: its client was closed, or the cluster was restarted."
        else:
            return error
        lost = WorkerLostError(f"{why} To run it again, give the node a retry_policy.")
        lost.__cause__ = error
        return lost


def _key(kind: str) -> str:
    return f"bsp_async_{kind}-{os.urandom(16).hex()}"


def _settle(setter: Callable[[Any], None], value: Any) -> None:
    with suppress(InvalidStateError):  # cancelled meanwhile, so it is late
        setter(value)


class _Pieces(NamedTuple):
    pieces: list[bytes]

    def read(self) -> bytes:
        return b"".join(self.pieces)


def _perform(call: bytes, shared: list[list[bytes]]) -> tuple[Ending, bytes]:
    fn, args = loads(call, lambda place: _Pieces(shared[place]))
    return dump_call(fn, args)
