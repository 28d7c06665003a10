"""`graph_router`: checks the app's options, and puts the routes together."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Sequence
from datetime import timedelta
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
from ..checkpoint._base import behind, queue_of
from ._body import RequestReader
from ._calls import CONTEXT, OWNER
from ._endpoints import Endpoints
from ._exposure import Expose, Exposure
from ._follow import Follower
from ._listing import Listing, YieldingRoute
from ._openapi import describe, title_of
from ._problems import Problem, problem_for
from ._queue_endpoints import QueueEndpoints
from ._service import Service
from ._signals import SignalFields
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
    "list_threads": ("GET", "/threads"),
    **_QUEUE_ROUTES,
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
    watch: bool | None = None,
    delete_after: float | timedelta | None = None,
    keep_checkpoints: int | None = None,
    list_threads: bool | None = None,
    signals: bool | Collection[str] = False,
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
    `expose`. Stopped threads are continued unless `recover` is false, and queued runs and timers
    are taken unless `watch` is. With `context`, both need `recover` to be a function that makes a
    context from a `ThreadInfo`. Threads can be listed if they have owners, or with `list_threads`.
    `signals` is true or names fields of the input schema, which clients may then write in mid-run.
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
    if not isinstance(list_threads, bool | None):
        raise ArgumentTypeError(f"list_threads takes True or False, not {list_threads!r}.")
    service.watching.plan(
        recover=recover,
        every=seconds("recover_every", recover_every),
        watch=watch,
        has_context=context is not None,
        durability=durability,
        delete_after=delete_after,
        keep_checkpoints=keep_checkpoints,
    )
    signalled = SignalFields(definition, signals) if signals else None
    requests = RequestReader(
        definition, title, modes, positive_int("max_body_bytes", max_body_bytes), signalled
    )
    follower = Follower(service, seconds("ping", ping), seconds("send_timeout", send_timeout))
    handlers = (
        Endpoints(service, requests, follower),
        QueueEndpoints(service, requests, follower),
        Listing(service),
    )
    if not isinstance(dependencies, list | tuple):
        raise ArgumentTypeError("dependencies takes a list, as in [Depends(check_token)].")
    guards = [_depends("dependencies", item) for item in dependencies]
    router = APIRouter(
        dependencies=guards + _stashed("owner", OWNER, owner), lifespan=service.lifespan
    )
    descriptions, for_runs = describe(title, exposure), _stashed("context", CONTEXT, context)
    _add_routes(router, service, handlers, requests, descriptions, for_runs, list_threads)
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


def _add_routes(
    router: APIRouter,
    service: Service,
    handlers: Sequence[object],
    requests: RequestReader,
    descriptions: dict[str, dict[str, Any]],
    for_runs: list[params.Depends],
    list_threads: bool | None,
) -> None:
    saver, example = service.definition.saver, requests.example
    bodies = {
        "create_run": (requests.new_run, example),
        "create_thread_run": (requests.thread_run, example),
        "queue_run": (requests.queued_run, example),
        "queue_thread_run": (requests.queued_thread_run, example),
        "send_signal": (requests.signal, None),
    }
    hidden = set() if requests.takes_signals else set(_SIGNAL_ROUTES)
    if saver is None:
        hidden |= _ROUTES.keys() - {"create_run"}
    elif queue_of(saver) is None:
        hidden |= _QUEUE_ROUTES.keys()
    for name, (method, path) in _ROUTES.items():
        endpoint = _answering(next(getattr(one, name) for one in handlers if hasattr(one, name)))
        route: dict[str, Any] = {"methods": [method], "name": name, "response_model": None}
        described = {**descriptions[name], "include_in_schema": name not in hidden}
        if name == "list_threads" and list_threads is None:
            if service.has_owners:  # or any caller would learn every id
                router.add_api_route(
                    path, endpoint, route_class_override=YieldingRoute, **route, **described
                )
        elif name in bodies:
            route["dependencies"] = for_runs  # even where its value is unused: it may be a guard
            kind = None if name in _QUEUE_ROUTES else _shedding_route(service.pool)
            router.add_api_route(
                path, endpoint, include_in_schema=False, route_class_override=kind, **route
            )
            # FastAPI would read a declared body whole, before any guard and with errors of its own
            # shape. So the route above does the work, and this one, which it hides, describes it.
            if name not in hidden:
                documented = _with_body(endpoint, *bodies[name])
                router.add_api_route(path, documented, **route, **described)
        elif name != "list_threads" or list_threads:
            router.add_api_route(path, endpoint, **route, **described)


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
