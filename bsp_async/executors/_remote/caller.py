"""Sends one call to an executor, and waits for what comes of it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import partial
from typing import Any

from ..._aio.scope import to_completion, waiter, wake
from ..._engine.execute.call import Call
from ..._engine.program import Action
from ..._types.errors import ArgumentTypeError, SerializationError
from .._back_channel import LocalLine
from .._protocol import Executor, Stoppable
from .call_server import Desk
from .edits import repeat, resolver
from .messages import Order, Packed, Reply
from .packing import Parcel, off_loop, packer_of
from .worker import serve


async def call_remotely(executor: Executor, action: Action, call: Call, state: Any) -> Any:
    desk, packer = Desk(call), packer_of(call.attempt.step)
    try:
        parcel = Parcel(packer, desk.label)
        sending = packer.schedule(partial(_submit, executor, action, desk, parcel, state))
        try:
            await ended(sending)
        finally:
            sending.cancel()
        remote: Future[bytes] = sending.result()
        await ended(remote)
        if remote.cancelled():
            raise BrokenExecutor(
                f"{desk.label}'s executor cancelled the call. Keep it open until the run ends."
            )
        data = remote.result()
        reply, value = await off_loop(len(data), partial(_read, desk, data, state))
    finally:
        stopping = desk.close()
        if isinstance(stopping, Stoppable) and stopping.cancelled() and stopping.is_started:
            await to_completion(ended(stopping.ended))
    for chunk in reply.chunks:
        await call.send(desk.load("a stream chunk", chunk))
    if reply.edits is None:
        raise value
    repeat(state, reply.edits)
    return value


async def ended(future: Future[Any]) -> None:
    """Unlike `asyncio.wrap_future`, it neither cancels the future nor takes its cancellation."""
    if future.done():
        return
    waiters: list[asyncio.Future[None]] = []
    when_ended(future, partial(wake, waiters))
    await waiter(waiters)


def when_ended(future: Future[Any], callback: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()

    def report(_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(callback)

    future.add_done_callback(report)


def _submit(executor: Executor, action: Action, desk: Desk, parcel: Parcel, state: Any) -> Any:
    call = desk.call
    attempt = call.attempt
    task, run = attempt.task, attempt.step.run
    fields = run.program.channels.fields
    source = task.arg if task.origin else attempt.step.values
    reads_identity = not task.origin and task.node.view.watches_returns
    config = {**call.config, "callbacks": None}  # handlers report to objects in this process
    order = Order(
        label=desk.label,
        token=desk.token,
        line=getattr(executor, "_line", LocalLine)(),
        fn=parcel.whole("its function", action.fn),
        extras=action.extras,
        state=parcel.split("its input" if task.origin else "state", state, source),
        context=_or_why_not(partial(parcel.whole, "context", call.context)),
        config=_or_why_not(partial(parcel.split, "config", config, {})),
        shared_keys=tuple(parcel.keys),
        info=call.info,
        reduced=frozenset(n for n in fields if fields[n].reducer) if reads_identity else None,
        is_strict=task.node.view.deep,
        is_streamed=any("custom" in outlet.modes for outlet in run.outlets),
        needs_beats=_has_timeout(call),
    )
    if not call.is_wanted:
        return Future()  # cancelled while it was being pickled
    remote = executor.submit(serve, order, *parcel.shared)
    if not isinstance(remote, Future):
        raise ArgumentTypeError(
            f"{desk.label}'s executor returned a {type(remote).__name__} from submit(), which "
            "must return a concurrent.futures.Future."
        )
    desk.attend(remote)
    return remote


def _has_timeout(call: Call | None) -> bool:
    while call is not None and call.attempt.last_beat is None:
        call = call.attempt.step.run.parent
    return call is not None


def _or_why_not(pack: Callable[[], Packed]) -> Packed | str:
    try:
        return pack()
    except SerializationError as error:
        return str(error)


def _read(desk: Desk, data: bytes, state: Any) -> tuple[Reply, Any]:
    reply: Reply = desk.load("its result", data)
    if reply.traceback is None:
        return reply, desk.load("its result", reply.value, resolver(state))
    try:
        error = desk.load("the exception that it raised", reply.value)
    except SerializationError as failure:
        error = failure
    if reply.traceback:  # a note, so that `__cause__` stays what the node made it
        vars(error).setdefault("__notes__", []).append(f"On the worker:\n{reply.traceback}")
    return reply, error
