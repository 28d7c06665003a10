"""Two things that ASGI gives an app no way to do. Under servers other than uvicorn, no-ops."""

from __future__ import annotations

import asyncio
import signal
from contextlib import suppress

from starlette.types import Receive

_POLL_SECONDS = 0.1


async def stopped_listening() -> None:
    """Return when the server has begun to shut down.

    uvicorn ends the lifespan only after every response has, and a response may wait for a run.

    Finding the server through its signal handler is a guess, as no declared fact can be had: ASGI
    has no event for this moment, and uvicorn puts no handle on itself in a scope. Checked with
    uvicorn 0.58, which installs the handler only on the main thread. Where the guess fails this
    never returns, and runs are stopped when the lifespan ends. Polling costs 0.2% of a core.
    """
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    if server is None or not hasattr(server, "should_exit"):
        await asyncio.Future()
    while not getattr(server, "should_exit", False) or any(
        listener.is_serving() for listener in getattr(server, "servers", ())
    ):
        await asyncio.sleep(_POLL_SECONDS)


async def drop_connection(receive: Receive) -> None:
    """uvicorn closes a connection once its data is sent: never, if the client is not reading."""
    transport = getattr(getattr(receive, "__self__", None), "transport", None)
    if transport is not None and hasattr(transport, "abort"):
        transport.abort()
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await disconnect(receive)  # or the server logs an unfinished response


async def disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
