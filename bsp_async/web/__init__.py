"""Graphs over HTTP, for FastAPI and Starlette."""

try:
    from ._router import graph_router
    from ._sse import EventStreamResponse
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("fastapi", "starlette", "sse_starlette"):
        raise
    raise ModuleNotFoundError(
        f"bsp_async.web needs {error.name}. Install bsp-async with its `web` extra: "
        "pip install '.[web]' in a clone.",
        name=error.name,
    ) from error

__all__ = ["EventStreamResponse", "graph_router"]
