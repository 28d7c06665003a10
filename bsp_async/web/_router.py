"""`graph_router`: checks the app's options, and puts the routes together."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any
from weakref import WeakSet

from fastapi import APIRouter, Body, Depends, params
from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .._graph.compiled import AnyGraph
from .._graph.definition import definition_of
from .._graph.options import Durability, StreamMode, read_modes, read_options
from .._runner import Runner
from .._runner.pool import RunPool
from .._types.errors import ArgumentTypeError, InvalidArgumentError
from .._types.policies import positive_int, seconds
from ..checkpoint import ThreadInfo
from ..checkpoint._base import behind
from ._body import RequestReader
from ._endpoints import CONTEXT, OWNER, Endpoints
from ._exposure import Expose, Exposure
from ._openapi import describe, title_of
from ._problems import Problem, log
from ._service import Service
from ._sse import PING_SECONDS, SEND_SECONDS

Dependency = Callable[..., Any] | params.Depends
Endpoint = Callable[[Request], Awaitable[Response]]

# Not "messages": a model's tokens are no output field, and may be on their way to a private one.
_SAFE_MODES: tuple[StreamMode, ...] = (
    "updates",
    "values",
    "custom",
    "tasks",
    "checkpoints",
    "debug",
)
_ROUTES = {
    "create_run": ("POST", "/runs"),
    "create_thread_run": ("POST", "/threads/{thread_id}/runs"),
    "get_thread": ("GET", "/threads/{thread_id}"),
    "delete_thread": ("DELETE", "/threads/{thread_id}"),
    "get_history": ("GET", "/threads/{thread_id}/history"),
    "get_events": ("GET", "/threads/{thread_id}/events"),
    "cancel_run": ("POST", "/threads/{thread_id}/cancel"),
}


def graph_router(
    graph: AnyGraph,
    *,
    dependencies: Sequence[Dependency] = (),
    owner: Dependency | None = None,
    context: Dependency | None = None,
    runner: Runner | None = None,
    recover: bool | Callable[[ThreadInfo], Any] | None = None,
    recover_every: float = 5,
    expose: Expose = (),
    stream_modes: Sequence[StreamMode] = _SAFE_MODES,
    subgraphs: bool = False,
    durability: Durability = "sync",
    max_body_bytes: int = 1 << 20,
    ping: float = PING_SECONDS,
    send_timeout: float = SEND_SECONDS,
) -> APIRouter:
    """Routes that run the graph and manage its threads: `app.include_router(graph_router(graph))`.

    `dependencies` guard every route. `owner` and `context` are dependencies too, which give the
    caller's id and the run's context. Only the output schema's fields are sent, and those in
    `expose`. Stopped threads are continued unless `recover` is false; with `context`, only if
    `recover` is a function that makes a context from a `ThreadInfo`.
    """
    definition = definition_of(graph)
    read_options(definition, None, {"durability": durability})
    if not isinstance(runner, Runner | None):
        raise ArgumentTypeError(f"runner takes a Runner(...), not {runner!r}.")
    if not (modes := sorted(read_modes("stream_modes", stream_modes))):
        raise InvalidArgumentError('stream_modes is empty. Name a mode, such as "updates".')
    exposure, title = Exposure(definition, expose), title_of(graph)
    service = Service(
        definition,
        runner or Runner(),
        exposure,
        modes,
        subgraphs,
        durability,
        owner is not None,
        not runner,
    )
    _claim_name(graph)
    _plan_recovery(service, recover, seconds("recover_every", recover_every), context is not None)
    requests = RequestReader(
        definition, title, modes, positive_int("max_body_bytes", max_body_bytes)
    )
    endpoints = Endpoints(
        service, requests, seconds("ping", ping), seconds("send_timeout", send_timeout)
    )
    if not isinstance(dependencies, list | tuple):
        raise ArgumentTypeError("dependencies takes a list, as in [Depends(check_token)].")
    guards = [_depends("dependencies", item) for item in dependencies]
    router = APIRouter(
        dependencies=guards + _stashed("owner", OWNER, owner), lifespan=service.lifespan
    )
    _add_routes(router, endpoints, describe(title, exposure), _stashed("context", CONTEXT, context))
    return router


_served: WeakSet[AnyGraph] = WeakSet()


def _claim_name(graph: AnyGraph) -> None:
    """Threads are told apart by their graph's name, and every graph's default is the same."""
    ours = definition_of(graph)
    if ours.saver is None:
        return
    shape = ours.program.nodes.keys(), ours.program.channels.names
    for other in map(definition_of, _served):
        is_namesake = behind(other.saver) is behind(ours.saver) and other.name == graph.name
        if is_namesake and (other.program.nodes.keys(), other.program.channels.names) != shape:
            raise InvalidArgumentError(
                f"Two different graphs named {graph.name!r} are served from one saver, so each "
                "would show and continue the other's threads. Give each a compile(name=...)."
            )
    _served.add(graph)


def _plan_recovery(service: Service, recover: Any, every: float, has_context: bool) -> None:
    if recover is None:
        recover = service.definition.saver is not None and not has_context
    if recover is True and has_context:
        raise InvalidArgumentError(
            "A recovered run has no request to take its context from. Pass a function that makes "
            "one: recover=lambda thread: Context(user=thread.owner)."
        )
    if recover is not False:
        service.recover_with(None if recover is True else recover, every)


def _add_routes(
    router: APIRouter,
    endpoints: Endpoints,
    descriptions: dict[str, dict[str, Any]],
    for_runs: list[params.Depends],
) -> None:
    bodies = {
        "create_run": endpoints.requests.new_run,
        "create_thread_run": endpoints.requests.thread_run,
    }
    for name, (method, path) in _ROUTES.items():
        endpoint = _answering(getattr(endpoints, name))
        route: dict[str, Any] = {"methods": [method], "name": name, "response_model": None}
        is_shown = endpoints.service.definition.saver is not None or name == "create_run"
        described = {**descriptions[name], "include_in_schema": is_shown}
        if name not in bodies:
            router.add_api_route(path, endpoint, **route, **described)
            continue
        route["dependencies"] = for_runs
        shedding = _shedding_route(endpoints.service.pool)
        router.add_api_route(
            path, endpoint, include_in_schema=False, route_class_override=shedding, **route
        )
        # FastAPI would read a declared body whole, before any guard and with errors of its own
        # shape. So the route above does the work, and this one, which it hides, describes it.
        documented = _with_body(endpoint, bodies[name], endpoints.requests.example)
        router.add_api_route(path, documented, **route, **described)


def _answering(endpoint: Endpoint) -> Endpoint:
    async def answer(request: Request) -> Response:
        try:
            return await endpoint(request)
        except Problem as problem:
            return problem.response()
        except Exception:
            log.exception("%s %r failed.", request.method, request.scope["path"])
            return Problem("internal_error").response()

    return answer


def _with_body(
    endpoint: Endpoint, body_type: Any, example: Any
) -> Callable[..., Awaitable[Response]]:
    async def described(request: Request, body: Any) -> Response:
        return await endpoint(request)

    body = Body(openapi_examples={"input": {"summary": "A new run", "value": example}})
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


def _depends(what: str, given: Any) -> params.Depends:
    if isinstance(given, params.Depends):
        return given
    if not callable(given):
        raise ArgumentTypeError(
            f"{what} takes a FastAPI dependency, which is a function that is called for each "
            f"request, not a {type(given).__name__}."
        )
    made: params.Depends = Depends(given)
    return made


def _stashed(what: str, key: str, given: Dependency | None) -> list[params.Depends]:
    """A dependency that leaves `given`'s result in the request's scope."""
    if given is None:
        return []
    source = _depends(what, given)

    async def stash(request: Request, value: Any = source) -> None:
        request.scope[key] = value

    return [Depends(stash)]
