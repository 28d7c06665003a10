"""Graphs over HTTP, for FastAPI and Starlette."""

try:
    from ._router import graph_router
    from ._sse import EventStreamResponse
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("fastapi", "starlette", "sse_starlette"):
        raise
    from .._types.errors import needs_extra

    text = needs_extra("bsp_async.web", str(error.name), "web")
    raise ModuleNotFoundError(text, name=error.name) from error

__all__ = ["EventStreamResponse", "graph_router"]
