"""The table of routes, and how each is handed to FastAPI."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from typing import Annotated, Any

from fastapi import APIRouter, Body, params
from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .._runner.pool import RunPool
from ..checkpoint._internals import queue_of
from ._body import RequestReader
from ._endpoints import Endpoints
from ._follow import Follower
from ._listing import Listing, YieldingRoute
from ._problems import Problem, problem_for
from ._queue_endpoints import QueueEndpoints
from ._service import Service

Endpoint = Callable[[Request], Awaitable[Response]]

_SIGNAL_ROUTES = {
    "send_signal": ("POST", "/threads/{thread_id}/signals"),
    "get_signals": ("GET", "/threads/{thread_id}/signals"),
}
# Queueing has paths of its own, since a full runner refuses a run before it has read the body.
_QUEUE_ROUTES = {
    "queue_run": ("POST", "/runs/queue"),
    "queue_thread_run": ("POST", "/threads/{thread_id}/runs/queue"),
    "get_run": ("GET", "/threads/{thread_id}/runs/{run_id}"),
    "get_run_events": ("GET", "/threads/{thread_id}/runs/{run_id}/events"),
    "cancel_queued_run": ("POST", "/threads/{thread_id}/runs/{run_id}/cancel"),
    **_SIGNAL_ROUTES,
}
_ROUTES = {
    "create_run": ("POST", "/runs"),
    "create_thread_run": ("POST", "/threads/{thread_id}/runs"),
    "get_thread": ("GET", "/threads/{thread_id}"),
    "delete_thread": ("DELETE", "/threads/{thread_id}"),
    "get_history": ("GET", "/threads/{thread_id}/history"),
    "get_events": ("GET", "/threads/{thread_id}/events"),
    "cancel_run": ("POST", "/threads/{thread_id}/cancel"),
    "withdraw_thread": ("POST", "/threads/{thread_id}/withdraw"),
    **_QUEUE_ROUTES,
}


def add_routes(
    router: APIRouter,
    service: Service,
    requests: RequestReader,
    follower: Follower,
    descriptions: dict[str, dict[str, Any]],
    for_runs: list[params.Depends],
) -> None:
    direct = Endpoints(service, requests, follower)
    queueing = QueueEndpoints(service, requests, follower)
    bodies = {
        "create_run": (requests.new_run, requests.example),
        "create_thread_run": (requests.thread_run, requests.example),
        "queue_run": (requests.queued_run, requests.example),
        "queue_thread_run": (requests.queued_thread_run, requests.example),
        "send_signal": (requests.signal, None),
    }
    unusable = _unusable(service, requests)
    for name, (method, path) in _ROUTES.items():
        endpoint = _answering(getattr(queueing if name in _QUEUE_ROUTES else direct, name))
        route: dict[str, Any] = {"methods": [method], "name": name, "response_model": None}
        described = {**descriptions[name], "include_in_schema": name not in unusable}
        if name not in bodies:
            router.add_api_route(path, endpoint, **route, **described)
            continue
        route["dependencies"] = for_runs  # even where the context is not used: it may be a guard
        kind = None if name in _QUEUE_ROUTES else _shedding_route(service.pool)
        router.add_api_route(
            path, endpoint, include_in_schema=False, route_class_override=kind, **route
        )
        # FastAPI would read a declared body whole, before any guard and with errors of its own
        # shape. So the route above does the work, and this one, which it hides, describes it.
        if name not in unusable:
            router.add_api_route(path, _with_body(endpoint, *bodies[name]), **route, **described)


def add_listing(
    router: APIRouter, service: Service, description: dict[str, Any], *, yields: bool
) -> None:
    router.add_api_route(
        "/threads",
        _answering(Listing(service).list_threads),
        name="list_threads",
        response_model=None,
        route_class_override=YieldingRoute if yields else None,
        include_in_schema=service.definition.saver is not None,
        **description,
    )


def _unusable(service: Service, requests: RequestReader) -> Collection[str]:
    """The routes that can only say what they lack, and so are left out of the schema."""
    if (saver := service.definition.saver) is None:
        return _ROUTES.keys() - {"create_run"}
    if queue_of(saver) is None:
        return _QUEUE_ROUTES
    return () if requests.takes_signals else _SIGNAL_ROUTES


def _answering(endpoint: Endpoint) -> Endpoint:
    async def answer(request: Request) -> Response:
        try:
            return await endpoint(request)
        except Exception as error:
            return problem_for(error, f"{request.method} {request.scope['path']!r}").response()

    return answer


def _with_body(
    endpoint: Endpoint, body_type: Any, example: Any
) -> Callable[..., Awaitable[Response]]:
    async def described(request: Request, body: Any) -> Response:
        return await endpoint(request)

    examples: Any = example and {"input": {"summary": "A new run", "value": example}}
    body = Body(openapi_examples=examples)
    described.__annotations__["body"] = Annotated[body_type, body]
    return described


def _shedding_route(pool: RunPool) -> type[APIRoute]:
    class SheddingRoute(APIRoute):
        """Refuses before the dependencies and the body, since under overload refusals are many."""

        async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
            if pool.room or scope["method"] != "POST":
                await super().handle(scope, receive, send)
            else:
                problem = Problem("shutting_down" if pool.is_closed else "overloaded")
                await problem.response()(scope, receive, send)

    return SheddingRoute
