"""The routes that use the store's queue: queued runs and signals."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from time import time
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from .._graph.queueing import ForeignThread, Inbox
from .._journal.answers import from_json, is_by_id
from .._state.large_json import HAS_LARGE_INPUT
from .._types.control import MISSING, Command
from .._types.errors import GraphError, SerializationError
from .._types.waits import seconds_until
from ._answers import check_answer
from ._body import RequestReader, RunRequest
from ._calls import json_response, last_event_id, location, names_thread, thread_of
from ._follow import Follower
from ._keys import REPLAYED, IdempotencyKey, read_key
from ._problems import Problem, invalid, log, refusal
from ._saved_runs import SavedRun
from ._service import Service
from ._threads import Thread, config_of, error_class_in
from ._trial import Trial


@dataclass(frozen=True, slots=True)
class QueueEndpoints:
    service: Service
    requests: RequestReader
    follower: Follower

    async def queue_run(self, request: Request) -> Response:
        service, thread = self.service, thread_of(self.service, request)
        service.queue("Queued runs")
        service.watching.require_a_watcher()
        asked = await self.requests.read(request, "queued")
        if asked.resume is not MISSING and not names_thread(request):
            raise invalid("resume", "Answer on the run's thread: POST /threads/{id}/runs/queue")
        if asked.input is None and asked.resume is MISSING:
            raise invalid("input", "Field required")
        key = read_key(request, service.definition.name, thread.owner, "queue", asked.body)
        if (first := await service.first_run(key, thread.owner)) is None:
            try:
                run_id = await self._add_run(thread, asked, key)
            except Problem:  # perhaps because its twin has just got in
                if (first := await service.first_run(key, thread.owner)) is None:
                    raise
            else:
                return _accepted(request, service.saved_run(run_id, thread), "queued", {})
        return _accepted(request, first, (await first.look()).status, REPLAYED)

    queue_thread_run = queue_run

    async def _add_run(self, thread: Thread, asked: RunRequest, key: IdempotencyKey | None) -> str:
        given, wait, check = asked.input, _seconds_in(asked.delay), None
        if asked.resume is MISSING:
            check = (await self._trial(thread, may_be_new=True)).of_input
        else:
            given = Command(resume=from_json(await _addressed(thread, asked.resume, wait)))
        with _saving(asked):
            run_id = await self._inbox(thread).add_run(
                given,
                delay=wait,
                key=key.stored if key else None,
                most=self.service.pool.max_backlog,
                id=key.entry_id if key else None,
                check=check,
            )
        if run_id is None:
            raise Problem("key_reused")  # unless it turns out to be a repeat
        self.service.watching.warn_if_unwatched()
        self.service.watching.nudge()
        return run_id

    async def get_run(self, request: Request) -> Response:
        run = await self._run(request)
        return json_response(await run.described(self.service.exposure))

    async def get_run_events(self, request: Request) -> Response:
        run, follower = await self._run(request), self.follower
        if last_id := last_event_id(request):
            return follower.response(await follower.attach(run.thread, last_id))
        return follower.response(follower.of_run(run))

    async def cancel_queued_run(self, request: Request) -> Response:
        run = await self._run(request)
        status = await run.cancel()
        self.service.watching.nudge()
        return json_response(run.receipt(status), 202 if status == "running" else 200)

    async def send_signal(self, request: Request) -> Response:
        service, thread = self.service, self._signalled_thread(request)
        asked = await self.requests.read(request, "signal")
        key = read_key(request, service.definition.name, thread.owner, "signal", asked.body)
        if key is not None and await service.first_use(key):
            signal_id, headers = key.entry_id, REPLAYED
        else:
            trial, headers = await self._trial(thread, may_be_new=False), {}
            with _saving(asked):
                signal_id = await self._inbox(thread).add_signal(
                    asked.input,
                    key.stored if key else None,
                    id=key.entry_id if key else None,
                    check=trial.of_signal,
                )
            if key is not None:
                await service.first_use(key)  # another request may have taken it meanwhile
        return json_response({"signal_id": signal_id, "thread_id": thread.id}, 202, headers)

    async def get_signals(self, request: Request) -> Response:
        entries = await self._signalled_thread(request).entries(["signal"], ["queued", "failed"])
        signals = [
            {
                "signal_id": entry.id,
                "status": entry.state,
                "created_at": datetime.fromtimestamp(entry.created_at, UTC),
                **({"reason": error_class_in(entry)} if entry.state == "failed" else {}),
            }
            for entry in entries
        ]
        return json_response({"signals": signals})

    def _signalled_thread(self, request: Request) -> Thread:
        thread = thread_of(self.service, request)
        self.service.queue("Signals")
        if not self.requests.takes_signals:
            raise Problem(
                "not_enabled", "Signals are off. graph_router(signals=...) turns them on."
            )
        return thread

    async def _run(self, request: Request) -> SavedRun:
        service, thread = self.service, thread_of(self.service, request)
        queue = service.queue("Queued runs")
        await thread.info()
        found = await queue.find(service.definition.name, id=request.path_params["run_id"])
        if found is None or found[0].kind == "signal" or found[1].thread_id != thread.id:
            raise Problem("run_not_found")
        return service.saved_run(found[0].id, thread)

    async def _trial(self, thread: Thread, *, may_be_new: bool) -> Trial:
        info = await (thread.check_if_exists() if may_be_new else thread.info())
        saved = await thread.newest(info) if info else None
        is_behind = info is not None and saved is None and info.status in ("queued", "running")
        return Trial(self.service.exposure, self.service.input_checks, saved, is_behind)

    def _inbox(self, thread: Thread) -> Inbox:
        return Inbox(self.service.definition, config_of(thread.id), "This route", thread.owner)


def _seconds_in(delay: Any) -> float:
    try:
        when = datetime.fromisoformat(delay) if isinstance(delay, str) else delay
        return 0 if when is None else seconds_until("delay", when, time())
    except (ValueError, TypeError, OverflowError):
        text = 'Send seconds, up to 1,000 years, or a time with its zone: "2030-01-02T09:00:00Z"'
        raise invalid("delay", text) from None


async def _addressed(thread: Thread, resume: Any, wait: float) -> dict[str, Any]:
    """By id, so that it cannot reach a question that is asked while it waits."""
    asked = {question.id: question for question in (await thread.state()).interrupts}
    if not asked or (is_by_id(resume) and not resume.keys() <= asked.keys()):
        raise Problem("nothing_to_resume")
    check_answer(resume, asked.values())
    answers: dict[str, Any] = resume if is_by_id(resume) else dict.fromkeys(asked, resume)
    deadlines = filter(None, (asked[id].expires_at for id in answers))
    if any(deadline.timestamp() <= time() + wait for deadline in deadlines):
        raise Problem("answer_too_late")
    return answers


@contextmanager
def _saving(asked: RunRequest) -> Iterator[None]:
    token = HAS_LARGE_INPUT.set(asked.is_large and asked.input is not None)
    try:
        yield
    except ForeignThread:
        raise Problem("thread_not_found") from None
    except SerializationError as error:
        log.info("An input was refused: %s", error)
        raise invalid("input", "This value cannot be saved, so it cannot wait") from None
    except GraphError as error:
        raise refusal(error) or error from None
    finally:
        HAS_LARGE_INPUT.reset(token)


def _accepted(request: Request, run: SavedRun, status: str, headers: dict[str, str]) -> Response:
    where = f"{location(request, run.thread)}/runs/{run.id}"
    return json_response(run.receipt(status), 202, {"Location": where, **headers})
