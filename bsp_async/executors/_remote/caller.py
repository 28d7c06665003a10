"""Sends one call to an executor, and waits for what comes of it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from functools import partial
from time import perf_counter
from typing import Any

from ..._aio.queueing import QUEUE_WATCHER
from ..._aio.scope import call_on, to_completion, waiter, wake
from ..._features.node_call import NodeCall
from ..._features.streaming.modes import subscriptions
from ..._features.timeout import clocks_around
from ..._types.errors import ArgumentTypeError, SerializationError
from ..._types.runtime import Action
from .._back_channel import LocalChannel
from .._errors import note_traceback
from .._pickling import dumps
from .._protocol import Executor, Stoppable
from .call_server import CallServer
from .edits import repeat, resolver
from .messages import CallRequest, Packed, Reply
from .packing import PickledCall, off_loop, packer_of
from .worker import serve


async def call_remotely(executor: Executor, action: Action, call: NodeCall, state: Any) -> Any:
    server, packer = CallServer(call), packer_of(call.attempt.step)
    began = perf_counter()
    try:
        pickled_call = PickledCall(packer, server.label)
        sending = packer.schedule(partial(_submit, executor, action, server, pickled_call, state))
        try:
            await ended(sending)
        finally:
            sending.cancel()
        remote: Future[bytes] = sending.result()
        await ended(remote)
        if remote.cancelled():
            raise BrokenExecutor(
                f"{server.label}'s executor cancelled the call. Keep it open until the run ends."
            )
        data = remote.result()
        reply, value = await off_loop(len(data), partial(_read, server, data, state))
    finally:
        stopping = server.close()
        if isinstance(stopping, Stoppable) and stopping.cancelled() and stopping.is_started:
            await to_completion(ended(stopping.ended))
    if (watcher := QUEUE_WATCHER.get()) is not None:  # the worker's clock is not ours
        watcher("executor", began, perf_counter() - reply.seconds)
    for chunk in reply.chunks:
        await call.send(server.load("a stream chunk", chunk))
    if reply.edits is None:
        raise value
    repeat(state, reply.edits)
    return value


async def ended(future: Future[Any]) -> None:
    """Unlike `asyncio.wrap_future`, it neither cancels the future nor takes its cancellation."""
    if future.done():
        return
    waiters: list[asyncio.Future[None]] = []
    loop = asyncio.get_running_loop()
    future.add_done_callback(lambda _: call_on(loop, wake, waiters))
    await waiter(waiters)


def _submit(
    executor: Executor, action: Action, server: CallServer, pickled_call: PickledCall, state: Any
) -> Any:
    call = server.call
    attempt = call.attempt
    task, run = attempt.task, attempt.step.run
    fields = run.program.channels.fields
    source = task.arg if task.origin else attempt.step.values
    reads_identity = not task.origin and task.node.view.watches_returns
    config = {**call.config, "callbacks": None}  # handlers report to objects in this process
    config["metadata"] = {k: v for k, v in call.config["metadata"].items() if _can_cross(v)}
    request = CallRequest(
        label=server.label,
        token=server.token,
        channel=getattr(executor, "_back_channel", LocalChannel)(),
        fn=pickled_call.whole("its function", action.fn),
        extras=action.extras,
        state=pickled_call.split("its input" if task.origin else "state", state, source),
        context=_or_why_not(partial(pickled_call.whole, "context", call.context)),
        config=_or_why_not(partial(pickled_call.split, "config", config, {})),
        shared_keys=tuple(pickled_call.keys),
        info=call.info,
        reduced=frozenset(n for n in fields if fields[n].reducer) if reads_identity else None,
        is_strict=task.node.view.deep,
        is_streamed=any("custom" in subscription.modes for subscription in subscriptions(run)),
        needs_beats=any(clocks_around(attempt)),
        has_store=call.store is not None,
    )
    if not call.is_wanted:
        return Future()  # cancelled while it was being pickled
    remote = executor.submit(serve, request, *pickled_call.shared)
    if not isinstance(remote, Future):
        raise ArgumentTypeError(
            f"{server.label}'s executor returned a {type(remote).__name__} from submit(), which "
            "must return a concurrent.futures.Future."
        )
    server.attend(remote)
    return remote


def _can_cross(value: Any) -> bool:
    try:
        return type(value) in (str, int) or bool(dumps(value))
    except Exception:
        return False


def _or_why_not(pack: Callable[[], Packed]) -> Packed | str:
    try:
        return pack()
    except SerializationError as error:
        return str(error)


def _read(server: CallServer, data: bytes, state: Any) -> tuple[Reply, Any]:
    reply: Reply = server.load("its result", data)
    if reply.traceback is None:
        return reply, server.load("its result", reply.value, resolver(state))
    try:
        error = server.load("the exception that it raised", reply.value)
    except SerializationError as failure:
        error = failure
    if reply.traceback:
        note_traceback(error, reply.traceback)
    return reply, error
