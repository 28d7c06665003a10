"""`graph_router`: checks the app's options, and puts the routes together."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import Any
from weakref import WeakSet

from fastapi import APIRouter, Depends, params
from starlette.requests import Request

from .._graph.compiled import AnyGraph
from .._graph.definition import definition_of
from .._graph.options import Durability, StreamMode, read_modes, read_options
from .._runner import Runner
from .._types.errors import ArgumentTypeError, InvalidArgumentError
from .._types.policies import positive_int, seconds
from ..checkpoint import ThreadInfo
from ..checkpoint._internals import behind
from ._body import RequestReader
from ._calls import CONTEXT, OWNER
from ._exposure import Expose, Exposure
from ._follow import Follower
from ._openapi import describe, title_of
from ._routes import add_listing, add_routes
from ._service import Service
from ._signals import SignalFields
from ._sse import PING_SECONDS, SEND_SECONDS

Dependency = Callable[..., Any] | params.Depends

# Not "messages": a model's tokens are no output field, and may be on their way to a private one.
_SAFE_MODES: tuple[StreamMode, ...] = (
    "updates",
    "values",
    "custom",
    "tasks",
    "checkpoints",
    "debug",
)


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
    if not isinstance(dependencies, list | tuple):
        raise ArgumentTypeError("dependencies takes a list, as in [Depends(check_token)].")
    guards = [_depends("dependencies", item) for item in dependencies]
    router = APIRouter(
        dependencies=guards + _stashed("owner", OWNER, owner), lifespan=service.lifespan
    )
    descriptions, for_runs = describe(title, exposure), _stashed("context", CONTEXT, context)
    add_routes(router, service, requests, follower, descriptions, for_runs)
    # With no owners, an id that cannot be guessed may be all that keeps a thread private.
    if list_threads or (list_threads is None and owner is not None):
        add_listing(router, service, descriptions["list_threads"], yields=not list_threads)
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
