"""`GET /threads`: a page of the caller's threads, with their open questions."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import Any, get_args

from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match
from starlette.types import Scope

from .._types.control import Status
from .._types.errors import CheckpointError
from ..checkpoint import ThreadInfo
from ._calls import json_response, owner_of, page_size
from ._exposure import questions
from ._problems import Problem, invalid, problem_for
from ._service import Service
from ._threads import Thread

STATUSES = get_args(Status)

_HAVE_DETAILS = ("interrupted", "sleeping", "failed")
_ASKING_OTHERS = "bsp_async.asking_other_routes"


@dataclass(frozen=True, slots=True)
class Listing:
    service: Service

    async def list_threads(self, request: Request) -> Response:
        graph, owner = self.service.definition, owner_of(self.service, request)
        if graph.saver is None:
            raise Problem("no_threads")
        limit, status = page_size(request), request.query_params.get("status") or None
        if status not in (None, *STATUSES):
            raise invalid("status", f"Name one of: {', '.join(STATUSES)}")
        after = request.query_params.get("after") or None
        found = await graph.saver.alist_threads(
            status=status, graph=graph.name, owner=owner, after=after, limit=limit + 1
        )
        rows = await asyncio.gather(*(self._row(info, owner) for info in found[:limit]))
        page = [row for row in rows if row and status in (None, row["status"])]
        more = found[limit - 1].thread_id if len(found) > limit else None
        return json_response({"threads": page, "next_after": more})

    async def _row(self, info: ThreadInfo, owner: str | None) -> dict[str, Any] | None:
        row: dict[str, Any] = {"thread_id": info.thread_id, "status": info.status}
        row |= {"created_at": info.created_at, "updated_at": info.updated_at, "interrupts": []}
        if info.status not in _HAVE_DETAILS:
            return row
        thread = Thread(self.service.definition, info.thread_id, owner)
        try:
            state = await thread.state()
            row |= {"status": state.status, "interrupts": questions(state.interrupts)}
            return row | await thread.details(state)
        except Problem:  # it has just been deleted
            return None
        except CheckpointError as error:  # one such thread must not hide all the others
            return row | {"error": problem_for(error, f"Reading thread {thread.id!r}").body}


class YieldingRoute(APIRoute):
    """Gives way to any other route for its path, since many an app has its own `GET /threads`."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if _ASKING_OTHERS in scope:
            return Match.NONE, {}
        match, child_scope = super().matches(scope)
        if match is Match.FULL and "router" in scope:
            asking = {**scope, _ASKING_OTHERS: True}
            if any(route.matches(asking)[0] is Match.FULL for route in scope["router"].routes):
                return Match.NONE, {}
        return match, child_scope
