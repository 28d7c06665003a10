"""`bsp-async serve`: the web router, in an app of its own."""

from __future__ import annotations

import os
import socket
from dataclasses import replace
from hmac import compare_digest
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from .._graph.compiled import AnyGraph, CompiledStateGraph
from .._types.errors import needs_extra
from ..checkpoint import InMemorySaver
from .problems import Problem, say
from .stores import open_saver, outlives_process
from .target import load_graph

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

_LOCAL = "127.0.0.1"


def serve(
    target: str, db: str | None, host: str, port: int, token: str | None, **options: Any
) -> None:
    """`options` are the router's."""
    host = _LOCAL if host == "localhost" else host
    if token is not None and not (
        token.isascii() and token.isprintable() and token.split() == [token]
    ):
        raise Problem("The token must be ASCII with no spaces, and not empty.")
    if host != _LOCAL and token is None:
        raise Problem(
            f"Serving on {host!r} needs a token, or whoever can reach it could run the graph and "
            "read its threads. Set BSP_ASYNC_TOKEN, or pass --token."
        )
    for package in ("fastapi", "sse_starlette", "uvicorn"):
        if find_spec(package) is None:
            raise Problem(needs_extra("serve", package, "web"))
    import uvicorn

    graph = load_graph(target)
    saver = (graph.saver or InMemorySaver()) if db is None else open_saver(db, graph, create=True)
    with saver:
        saver.list_threads(limit=1)  # a bad file should stop it now, not fail each request
        app = _app(CompiledStateGraph(replace(graph, checkpointer=saver)), token, **options)
        with _listen(host, port) as listener:
            address = f"[{host}]" if ":" in host else host
            say(f"Serving {graph.name!r} at http://{address}:{listener.getsockname()[1]}")
            if not outlives_process(saver):
                say(
                    "Threads are kept in memory. To keep them across restarts, add --db threads.db."
                )
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        why = os.strerror(number) if number > 0 else "no such address"
        raise Problem(
            f"Cannot listen on {host} port {port}: {why}. Choose another --port or --host."
        ) from None
    # Connections inherit it. asyncio sets it only for the listeners that it makes itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _app(graph: AnyGraph, token: str | None, **options: Any) -> ASGIApp:
    from fastapi import FastAPI
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    from ..web import graph_router

    app = FastAPI(title=graph.name)
    app.include_router(graph_router(graph, **options))
    if token is not None:
        return _behind(token, app)
    # Or a web page could point its own name at 127.0.0.1, and call us from the user's browser.
    return TrustedHostMiddleware(app, [_LOCAL, "localhost"])


def _behind(token: str, app: ASGIApp) -> ASGIApp:
    """Around the whole app, so that its schema is no more open than its routes."""
    from starlette.responses import JSONResponse

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        is_known = scheme.lower() == b"bearer" and compare_digest(given.strip(), token.encode())
        if is_known or scope["type"] == "lifespan":
            await app(scope, receive, send)
        else:
            detail = {"detail": "Send the header 'Authorization: Bearer <token>'."}
            await JSONResponse(detail, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    return guarded
