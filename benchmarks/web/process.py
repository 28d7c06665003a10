"""A server in a process of its own, so that the load shares neither its loop nor its heap."""

import asyncio
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager

import httpx
import uvicorn
from fastapi import FastAPI

from benchmarks.harness import ROOT
from benchmarks.web.load import Load


@asynccontextmanager
async def loaded(
    module: str, arguments: Sequence[str], clients: Iterable[Iterator[bytes]]
) -> AsyncIterator[tuple[Load, httpx.AsyncClient]]:
    """Run a module that calls `serve_for_load`. Gives its load, and a client for other requests."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        # Or a small write may wait 40 ms for the client to acknowledge the one before.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, fd = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", module, str(fd), *arguments]
        process = subprocess.Popen(command, pass_fds=[fd], cwd=ROOT)
    load, url = Load(), f"http://127.0.0.1:{port}"
    try:
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
            await client.post("/cpu")
            await load.connect(port, clients)
            yield load, client
    finally:
        load.close()
        process.kill()
        await asyncio.to_thread(process.wait)


def serve_for_load(build_app: Callable[..., FastAPI]) -> None:
    """The server's side of `loaded`. It adds `/cpu`, which gives the CPU time used so far."""
    fd, *arguments = sys.argv[1:]
    app = build_app(*arguments)

    @app.post("/cpu")
    async def cpu():
        return time.process_time()

    config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=600)
    uvicorn.Server(config).run([socket.socket(fileno=int(fd))])
