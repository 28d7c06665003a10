"""The channel back from a Dask worker, which may have no route to the caller but the scheduler.

The worker rings with an event. The caller fetches the question and delivers the answer with
`client.run`. The scheduler keeps a log of events, so they carry none of the user's data.
"""

from __future__ import annotations

import asyncio
import os
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from .._aio.threads import Job
from ._back_channel import HUNG_UP, answer

_waiting: dict[str, tuple[bytes, Future[bytes]]] = {}  # on a worker: questions, by ticket
_answering: set[asyncio.Task[None]] = set()  # on the caller


class DaskChannel:
    def __init__(self, topic: str) -> None:
        self._topic = topic

    def open(self) -> None:
        from distributed import get_worker

        self._worker = get_worker()
        self._key = self._worker.get_current_task()

    def exchange(self, question: bytes) -> bytes:
        worker, ticket = self._worker, os.urandom(12).hex()
        reply: Future[bytes] = Future()
        _waiting[ticket] = question, reply
        try:
            worker.log_event(self._topic, [worker.address, ticket])
            while not wait([reply], timeout=1).done:
                if not self._is_wanted():
                    return HUNG_UP
            return reply.result()
        finally:
            del _waiting[ticket]

    def _is_wanted(self) -> bool:
        """A caller that has died never answers, but the scheduler then cancels its tasks."""
        task = self._worker.state.tasks.get(self._key)
        is_closing = self._worker.status.name.startswith("clos")
        return task is not None and task.state != "cancelled" and not is_closing

    def close(self) -> None:
        pass


def listen(client: Any, topic: str) -> None:
    async def rung(event: tuple[float, list[str]]) -> None:
        # The client reads no other message until this returns.
        task = asyncio.ensure_future(_answer(client, *event[1]))
        _answering.add(task)
        task.add_done_callback(_answering.discard)

    client.subscribe_topic(topic, rung)


async def _answer(client: Any, worker: str, ticket: str) -> None:
    reply = HUNG_UP
    with suppress(Exception):  # the worker has gone, and Dask will run its task again
        try:
            if question := await _run(client, worker, _fetch, ticket):
                reply = await Job(lambda: answer(question)).result()
        finally:
            await _run(client, worker, _deliver, ticket, reply)


async def _run(client: Any, worker: str, fn: Any, *args: Any) -> Any:
    return (await client.run(fn, *args, workers=[worker]))[worker]


def _fetch(ticket: str) -> bytes | None:
    waiting = _waiting.get(ticket)
    return waiting and waiting[0]


def _deliver(ticket: str, reply: bytes) -> None:
    if waiting := _waiting.get(ticket):
        waiting[1].set_result(reply)
