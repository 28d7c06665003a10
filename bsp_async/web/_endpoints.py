"""What each route does."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from itertools import starmap
from typing import Any
from urllib.parse import quote
from uuid import uuid4

import anyio
from starlette.requests import Request
from starlette.responses import Response

from .._runner.background import BackgroundRun
from .._types.control import MISSING
from .._types.errors import RunCancelledError
from ._answers import looks_wrong
from ._body import RequestReader, RunRequest
from ._exposure import Exposure
from ._follow import Follower
from ._json import encode
from ._problems import Problem, invalid, log, refusal
from ._server import disconnect
from ._service import Service
from ._sse import FrameResponse
from ._threads import Thread

OWNER, CONTEXT = "bsp_async.owner", "bsp_async.context"  # keys in a request's scope
MAX_ID_LENGTH = 256
DEFAULT_PAGE, MAX_PAGE = 20, 100

_VERDICT_SECONDS = 5  # that a node has to turn down a doubtful answer, before the response begins
_SHUTDOWN_MARGIN = 6  # a stream outlasts its run's deadline, to say how the run ended


@dataclass(frozen=True, slots=True)
class Endpoints:
    service: Service
    requests: RequestReader
    ping: float
    send_timeout: float

    async def create_run(self, request: Request) -> Response:
        owner = self._owner(request)
        asked = await self.requests.read(request)
        if asked.resume is not MISSING:
            raise invalid("resume", "Resume a run on its thread: POST /threads/{id}/runs")
        if asked.input is None:
            raise invalid("input", "Field required")
        outlives = asked.background or asked.on_disconnect == "continue"
        graph = self.service.definition
        if graph.saver is not None:
            return await self._run(request, asked, Thread(graph, str(uuid4()), owner), outlives)
        if asked.background:
            raise invalid("background", "This graph has no checkpointer to keep the result")
        return await self._run(request, asked, None, False)

    async def create_thread_run(self, request: Request) -> Response:
        thread = self._thread(request)
        asked = await self.requests.read(request)
        unjudged = await self.service.check(thread, asked)
        is_early = asked.background or _wants_events(request.headers.get("accept", ""))
        is_in_doubt = is_early and any(starmap(looks_wrong, unjudged))
        return await self._run(request, asked, thread, True, is_in_doubt)

    async def get_thread(self, request: Request) -> Response:
        thread = self._thread(request)
        state = await thread.state()
        shown = self.service.exposure.snapshot(state)
        return _json({"thread_id": thread.id, "status": state.status, **shown})

    async def get_history(self, request: Request) -> Response:
        thread = self._thread(request)
        given = request.query_params.get("limit", str(DEFAULT_PAGE))
        if not (given.isdecimal() and len(given) < 9 and 1 <= int(given) <= MAX_PAGE):
            raise invalid("limit", f"The limit is a whole number from 1 to {MAX_PAGE}")
        limit, before = int(given), request.query_params.get("before") or None
        if before is not None and not (before.isascii() and before.isprintable()):
            raise invalid("before", "Pass the next_before of the previous page")
        found = await thread.history(before, limit + 1)
        page = [self.service.exposure.snapshot(snapshot) for snapshot in found[:limit]]
        more = page[-1]["checkpoint_id"] if len(found) > limit else None
        return _json({"checkpoints": page, "next_before": more})

    async def delete_thread(self, request: Request) -> Response:
        thread = self._thread(request)
        await thread.delete()
        self.service.recent.forget(thread.key)
        return Response(status_code=204)

    async def get_events(self, request: Request) -> Response:
        thread = self._thread(request)
        # A browser's EventSource sets the header by itself, but cannot on its first request.
        last_id = request.headers.get("last-event-id") or request.query_params.get("after", "")
        frames = await self._follower().attach(
            thread, lambda: self.service.recent.get(thread.key), last_id
        )
        return Response(status_code=204) if frames is None else self._stream(frames)

    async def cancel_run(self, request: Request) -> Response:
        thread = self._thread(request)
        served = self.service.recent.get(thread.key)
        status = await thread.cancel(served.run if served else None)
        return _json(
            {"thread_id": thread.id, "status": status}, 202 if status == "running" else 200
        )

    async def _run(
        self,
        request: Request,
        asked: RunRequest,
        thread: Thread | None,
        is_kept: bool,
        is_in_doubt: bool = False,
    ) -> Response:
        streams = not asked.background and _wants_events(request.headers.get("accept", ""))
        context = request.scope.get(CONTEXT)
        served = self.service.start(asked, thread, context, is_kept=is_kept, is_read=streams)
        run = served.run
        assert run is not None
        cancels = asked.on_disconnect == "cancel" or not (is_kept or asked.on_disconnect)
        to_end = not (streams or asked.background)
        await _attend(run, self.service.exposure, request if cancels else None, to_end=to_end)
        if to_end:
            if served.problem is not None:
                return served.problem.response()
            return Response(served.answer, media_type="application/json")
        if is_in_doubt:
            with anyio.move_on_after(_VERDICT_SECONDS):
                await run.wait()
            if served.problem is not None and served.problem.status == 422:
                return served.problem.response()
        headers = {"Location": _location(request, thread)} if thread and is_kept else None
        if streams:
            frames = self._follower().live(served, thread)
            return self._stream(frames, headers, run.cancel if cancels else None)
        return _json({"thread_id": served.thread_id, "status": "running"}, 202, headers)

    def _stream(
        self,
        frames: AsyncIterator[bytes],
        headers: dict[str, str] | None = None,
        on_close: Callable[[], object] | None = None,
    ) -> Response:
        return FrameResponse(
            frames,
            ping=self.ping,
            send_timeout=self.send_timeout,
            grace=self.service.pool.shutdown_timeout + _SHUTDOWN_MARGIN,
            on_close=on_close,
            headers=headers,
        )

    def _follower(self) -> Follower:
        service = self.service
        return Follower(service.exposure, service.is_recovering, lambda: service.pool.is_closed)

    def _thread(self, request: Request) -> Thread:
        thread_id = request.path_params["thread_id"]
        thread = Thread(self.service.definition, thread_id, self._owner(request))
        if len(thread.id) > MAX_ID_LENGTH or not thread.id.isprintable():
            raise invalid("thread_id", f"An id has at most {MAX_ID_LENGTH} printable characters")
        return thread

    def _owner(self, request: Request) -> str | None:
        if not self.service.has_owners:
            return None
        owner = request.scope[OWNER]
        if owner is None or owner == "":
            raise Problem("unauthenticated")
        # Any other object's text could be the same for two callers, or differ between requests.
        if isinstance(owner, str) or type(owner) is int or type(owner).__name__ == "UUID":
            return str(owner)
        raise TypeError(
            f"The owner= dependency returned a {type(owner).__name__}. Return the caller's id: "
            "text, an int or a UUID."
        )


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


def _wants_events(accept: str) -> bool:
    if "text/event-stream" not in accept.lower():
        return False
    weights = {}
    for choice in accept.lower().split(","):
        kind, *parameters = (part.strip() for part in choice.split(";"))
        weight = next((text[2:] for text in parameters if text.startswith("q=")), "1")
        weights[kind] = float(weight) if weight.replace(".", "", 1).isdecimal() else 1.0
    return 0 < weights.get("text/event-stream", 0) >= weights.get("application/json", 0)


def _location(request: Request, thread: Thread) -> str:
    base, scope = request.scope["path"].removesuffix("/runs"), request.scope
    # A server's root_path is in the path already. FastAPI's own is not, once a proxy has cut it.
    root = scope.get("app_root_path", scope.get("root_path", "")).rstrip("/")
    if not f"{base}/".startswith(f"{root}/"):
        base = root + base
    return quote(base if "thread_id" in request.path_params else f"{base}/threads/{thread.id}")


def _json(data: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(encode(data), status, headers, "application/json")
