"""Real uvicorn on loopback, in another process, and a client that reads events."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from fastapi import Header

from benchmarks.web.serving import client_for, listen

SSE = {"Accept": "text/event-stream"}
BOB = {"X-User": "bob"}
ROOT = Path(__file__).parents[2]


@asynccontextmanager
async def serve_apart(module, *arguments):
    """A client for a module that serves the socket it is handed. Its `process` is that one."""
    with listen() as listener:
        port, fd = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", module, str(fd), *map(str, arguments)]
        process = subprocess.Popen(command, pass_fds=[fd], cwd=ROOT)
    try:
        async with client_for(port) as client:
            client.process = process
            yield client
    finally:
        process.kill()
        await asyncio.to_thread(process.wait)


class Event(NamedTuple):
    name: str
    data: Any
    id: str | None


async def events_of(response):
    assert response.headers["content-type"].startswith("text/event-stream"), await response.aread()
    fields = {}
    async for line in response.aiter_lines():
        if line:
            key, _, value = line.partition(": ")
            assert key not in fields
            fields[key] = value
            continue
        if "data" in fields:
            yield Event(fields["event"], json.loads(fields["data"]), fields.get("id"))
        fields = {}


@asynccontextmanager
async def streaming(client, path, body=None, *, after=None, headers=None):
    """POST `body`, or else GET. Leaving the block drops the connection."""
    headers = {**SSE, **(headers or {}), **({"Last-Event-ID": after} if after else {})}
    method = "GET" if body is None else "POST"
    async with client.stream(method, path, json=body, headers=headers) as response:
        events = events_of(response)
        try:
            yield events
        finally:
            await events.aclose()


async def read_all(client, path, body=None, **options):
    async with streaming(client, path, body, **options) as events:
        return await rest(events)


async def rest(events):
    return [event async for event in events]


def names(events):
    return [event.name for event in events]


def problem(response):
    return response.status_code, response.json()["code"]


async def has_status(client, thread_id, status):
    return (await client.get(f"/threads/{thread_id}")).json().get("status") == status


def user(x_user: Annotated[str, Header()] = "ada"):
    """An `owner` dependency. The caller is ada, unless the request has the headers `BOB`."""
    return x_user


async def reaches(client, path, status):
    """What the thread or run at `path` shows, once it has that status."""
    async with asyncio.timeout(20):
        while (shown := (await client.get(path)).json()).get("status") != status:
            await asyncio.sleep(0.01)
    return shown


async def queued(client, thread_id, **body):
    """Where the new run is."""
    response = await client.post(f"/threads/{thread_id}/runs/queue", json=body)
    assert response.status_code == 202, response.text
    return response.headers["location"]


def faults(response):
    assert problem(response) == (422, "invalid_request"), response.text
    return sorted(fault["field"] for fault in response.json()["fields"])
