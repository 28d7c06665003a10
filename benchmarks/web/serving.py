"""Real uvicorn on loopback, on the caller's own loop, for tests and benchmarks."""

import socket
from contextlib import asynccontextmanager

import httpx
import uvicorn
from fastapi import FastAPI

from bsp_async.web import graph_router


def client_for(port):
    url = f"http://127.0.0.1:{port}"
    return httpx.AsyncClient(base_url=url, verify=False, trust_env=False, timeout=60)


def listen():
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def serve(app):
    """A client for `app`, which runs on the caller's own loop. Its `server` is uvicorn's."""
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1)
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    with listen() as listener:
        await server.startup([listener])
        try:
            async with client_for(listener.getsockname()[1]) as client:
                client.server = server
                yield client
        finally:
            await server.shutdown([listener])


def app_for(graph, **options):
    app = FastAPI()
    app.include_router(graph_router(graph, **options))
    return app


def routed(graph, **options):
    return serve(app_for(graph, **options))
