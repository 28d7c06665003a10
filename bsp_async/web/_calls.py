"""What every route reads from its request, and how it responds."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote
from uuid import uuid4

from starlette.requests import Request
from starlette.responses import Response

from ._json import encode
from ._problems import Problem, invalid
from ._service import Service
from ._threads import Thread

OWNER, CONTEXT = "bsp_async.owner", "bsp_async.context"  # keys in a request's scope
MAX_ID_LENGTH = 256
DEFAULT_PAGE, MAX_PAGE = 20, 100


def owner_of(service: Service, request: Request) -> str | None:
    if not service.has_owners:
        return None
    owner = request.scope[OWNER]
    if owner is None or owner == "":
        raise Problem("unauthenticated")
    # Any other object's text could be the same for two callers, or differ between requests.
    if isinstance(owner, str) or type(owner) is int or type(owner).__name__ == "UUID":
        return str(owner)
    raise TypeError(
        f"The owner= dependency returned a {type(owner).__name__}. Return the caller's id: "
        "text, an int or a UUID."
    )


def thread_of(service: Service, request: Request) -> Thread:
    """The one in the path, or else a new one."""
    thread_id = request.path_params["thread_id"] if names_thread(request) else str(uuid4())
    thread = Thread(service.definition, thread_id, owner_of(service, request))
    if len(thread.id) > MAX_ID_LENGTH or not thread.id.isprintable():
        raise invalid("thread_id", f"An id has at most {MAX_ID_LENGTH} printable characters")
    return thread


def names_thread(request: Request) -> bool:
    return "thread_id" in request.path_params


def page_size(request: Request) -> int:
    given = request.query_params.get("limit", str(DEFAULT_PAGE))
    if not (given.isdecimal() and len(given) < 9 and 1 <= int(given) <= MAX_PAGE):
        raise invalid("limit", f"The limit is a whole number from 1 to {MAX_PAGE}")
    return int(given)


def last_event_id(request: Request) -> str:
    # A browser's EventSource sets the header by itself, but cannot on its first request.
    return request.headers.get("last-event-id") or request.query_params.get("after", "")


def wants_events(request: Request) -> bool:
    accept = request.headers.get("accept", "").lower()
    if "text/event-stream" not in accept:
        return False
    weights = {}
    for choice in accept.split(","):
        kind, *parameters = (part.strip() for part in choice.split(";"))
        weight = next((text[2:] for text in parameters if text.startswith("q=")), "1")
        weights[kind] = float(weight) if weight.replace(".", "", 1).isdecimal() else 1.0
    return 0 < weights.get("text/event-stream", 0) >= weights.get("application/json", 0)


def location(request: Request, thread: Thread) -> str:
    """Of the thread, for a request that starts or queues a run."""
    scope = request.scope
    base = scope["path"].removesuffix("/queue").removesuffix("/runs")
    # A server's root_path is in the path already. FastAPI's own is not, once a proxy has cut it.
    root = scope.get("app_root_path", scope.get("root_path", "")).rstrip("/")
    if not f"{base}/".startswith(f"{root}/"):
        base = root + base
    return quote(base if names_thread(request) else f"{base}/threads/{thread.id}")


def json_response(data: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(encode(data), status, headers, "application/json")
