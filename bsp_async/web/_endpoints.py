"""The routes that start runs at once, and that read and manage a thread."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from itertools import starmap

import anyio
from starlette.requests import Request
from starlette.responses import Response

from .._runner.background import BackgroundRun
from .._types.control import MISSING
from .._types.errors import RunCancelledError
from ._answers import looks_wrong
from ._body import RequestReader, RunRequest
from ._calls import (
    CONTEXT,
    json_response,
    last_event_id,
    location,
    names_thread,
    owner_of,
    page_size,
    thread_of,
    wants_events,
)
from ._exposure import Exposure
from ._follow import Follower
from ._keys import HEADER, REPLAYED, IdempotencyKey, read_key
from ._problems import Problem, invalid, log, refusal
from ._saved_runs import SavedRun, was_turned_down
from ._served import Served
from ._server import disconnect
from ._service import Service
from ._threads import Thread

_VERDICT_SECONDS = 5  # that a node has to turn down a doubtful answer, before the response begins
_TWIN_WAITS = (0.01, 0.02, 0.05, 0.1, 0.3)  # for a twin that holds the thread to save its key


@dataclass(frozen=True, slots=True)
class Endpoints:
    service: Service
    requests: RequestReader
    follower: Follower

    async def create_run(self, request: Request) -> Response:
        owner = owner_of(self.service, request)
        asked = await self.requests.read(request)
        if asked.resume is not MISSING:
            raise invalid("resume", "Resume a run on its thread: POST /threads/{id}/runs")
        if asked.input is None:
            raise invalid("input", "Field required")
        key = self._key(request, asked, owner)
        if self.service.definition.saver is not None:
            return await self._run_once(request, asked, thread_of(self.service, request), key)
        if asked.background:
            raise invalid("background", "This graph has no checkpointer to keep the result")
        return await self._run(request, asked, None, None)

    async def create_thread_run(self, request: Request) -> Response:
        thread = thread_of(self.service, request)
        asked = await self.requests.read(request)
        return await self._run_once(request, asked, thread, self._key(request, asked, thread.owner))

    async def get_thread(self, request: Request) -> Response:
        thread = thread_of(self.service, request)
        state = await thread.state()
        shown = self.service.exposure.snapshot(state) | await thread.details(state)
        return json_response({"thread_id": thread.id, "status": state.status, **shown})

    async def get_history(self, request: Request) -> Response:
        thread = thread_of(self.service, request)
        limit, before = page_size(request), request.query_params.get("before") or None
        if before is not None and not (before.isascii() and before.isprintable()):
            raise invalid("before", "Pass the next_before of the previous page")
        found = await thread.history(before, limit + 1)
        page = [self.service.exposure.snapshot(snapshot) for snapshot in found[:limit]]
        more = page[-1]["checkpoint_id"] if len(found) > limit else None
        return json_response({"checkpoints": page, "next_before": more})

    async def delete_thread(self, request: Request) -> Response:
        thread = thread_of(self.service, request)
        await thread.delete()
        self.service.recent.forget(thread.key)
        return Response(status_code=204)

    async def get_events(self, request: Request) -> Response:
        thread = thread_of(self.service, request)
        return self.follower.response(await self.follower.attach(thread, last_event_id(request)))

    async def cancel_run(self, request: Request) -> Response:
        thread = thread_of(self.service, request)
        served = self.service.recent.get(thread.key)
        status = await thread.cancel(served.run if served else None)
        return json_response(
            {"thread_id": thread.id, "status": status}, 202 if status == "running" else 200
        )

    async def withdraw_thread(self, request: Request) -> Response:
        thread = thread_of(self.service, request)
        await thread.withdraw()
        self.service.watching.nudge()
        return json_response({"thread_id": thread.id, "status": "cancelled"})

    def _key(self, request: Request, asked: RunRequest, owner: str | None) -> IdempotencyKey | None:
        if key := read_key(request, self.service.definition.name, owner, "run", asked.body):
            self.service.queue(f"Requests with an {HEADER}")
        return key

    async def _run_once(
        self, request: Request, asked: RunRequest, thread: Thread, key: IdempotencyKey | None
    ) -> Response:
        if key is None:
            return await self._run(request, asked, thread, None)
        if first := await self.service.first_run(key, thread.owner):
            return await self._repeat(request, asked, first)
        try:
            return await self._run(request, asked, thread, key)
        except Problem as problem:  # it did not start, perhaps because its twin has just done so
            for wait in _TWIN_WAITS if problem.body["code"] == "thread_busy" else (0,):
                await asyncio.sleep(wait)
                if first := await self.service.first_run(key, thread.owner):
                    return await self._repeat(request, asked, first)
            raise

    async def _run(
        self, request: Request, asked: RunRequest, thread: Thread | None, key: IdempotencyKey | None
    ) -> Response:
        """Raises a `Problem` only if the run did not start."""
        streams = not asked.background and wants_events(request)
        to_end, is_in_doubt = not (streams or asked.background), False
        outlives = bool(asked.background or asked.on_disconnect == "continue" or key)
        is_kept = thread is not None and (outlives or names_thread(request))
        if thread is not None and names_thread(request):
            unjudged = await self.service.check(thread, asked)
            is_in_doubt = not to_end and any(starmap(looks_wrong, unjudged))
        context = request.scope.get(CONTEXT)
        served = self.service.start(asked, thread, context, key, is_kept=is_kept, is_read=streams)
        run = served.run
        assert run is not None
        cancels = asked.on_disconnect == "cancel" or not (is_kept or asked.on_disconnect)
        await _attend(run, self.service.exposure, request if cancels else None, to_end=to_end)
        if to_end:
            return _result(served)
        if is_in_doubt:
            with anyio.move_on_after(_VERDICT_SECONDS):
                await run.wait()
            if served.problem is not None and served.problem.status == 422:
                return served.problem.response()
        headers = {"Location": location(request, thread)} if thread and is_kept else None
        if streams:
            frames = self.follower.live(served, thread)
            return self.follower.response(frames, headers, run.cancel if cancels else None)
        return json_response({"thread_id": served.thread_id, "status": "running"}, 202, headers)

    async def _repeat(self, request: Request, asked: RunRequest, first: SavedRun) -> Response:
        """Respond with the first request's run, as it stands by now."""
        now, headers = await first.look(), {"Location": location(request, first.thread), **REPLAYED}
        if asked.background and not was_turned_down(now):
            return json_response({"thread_id": first.thread.id, "status": now.status}, 202, headers)
        if wants_events(request) and not was_turned_down(now):
            return self.follower.response(self.follower.of_run(first), headers)
        await self.follower.until_at_rest(first)
        return json_response(await first.response(self.service.exposure), 200, REPLAYED)


def _result(served: Served) -> Response:
    if served.problem is not None:
        return served.problem.response()
    return Response(served.answer, media_type="application/json")


async def _attend(
    run: BackgroundRun, exposure: Exposure, cancelling: Request | None, *, to_end: bool
) -> None:
    """Wait for the run's start or end. A disconnect of `cancelling` meanwhile cancels it."""
    watcher = None
    if cancelling is not None:
        watcher = asyncio.create_task(_cancel_on_disconnect(cancelling, run))
    try:
        try:
            await run.started()
        except RunCancelledError:
            raise Problem("cancelled") from None
        except Exception as error:
            if (problem := refusal(error, exposure.may_be_quoted(run.driver.run))) is None:
                log.error("%s failed.", run.label, exc_info=error)
            raise problem or Problem("run_failed") from None
        if to_end:
            await run.wait()
    except asyncio.CancelledError:
        if watcher is not None:
            run.cancel()
        raise
    finally:
        if watcher is not None:
            watcher.cancel()


async def _cancel_on_disconnect(request: Request, run: BackgroundRun) -> None:
    await disconnect(request.receive)
    run.cancel()
