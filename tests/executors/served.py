"""An ASGI app whose pool is made at import and never closed."""

import os

from bsp_async.executors import ProcessExecutor
from tests.executors.kit import single

graph = single(lambda state: {"value": os.getpid()}, ProcessExecutor(1))


async def app(scope, receive, send):
    if scope["type"] == "http":
        worker = (await graph.ainvoke({}))["value"]
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": str(worker).encode()})
