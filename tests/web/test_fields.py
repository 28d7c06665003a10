"""An untracked field stays on the server."""

import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

import httpx
import pytest
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, model_serializer

from bsp_async import EphemeralValue, InvalidArgumentError, UntrackedValue
from bsp_async.checkpoint import InMemorySaver
from bsp_async.web import graph_router
from tests.durable.kit import sketch


class Connection:
    def __init__(self):
        self.lock = threading.Lock()


class Plain(TypedDict, total=False):
    connection: Annotated[Connection, UntrackedValue]
    token: Annotated[str, UntrackedValue]
    hint: Annotated[str, EphemeralValue]


@dataclass
class Data:
    connection: Annotated[Connection | None, UntrackedValue] = None
    token: Annotated[str, UntrackedValue] = "secret default"
    hint: Annotated[str, EphemeralValue] = ""


class Model(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    connection: Annotated[Connection | None, UntrackedValue] = None
    token: Annotated[str, UntrackedValue] = "secret default"
    hint: Annotated[str, EphemeralValue] = ""


class Serialized(Model):
    @model_serializer(mode="wrap")
    def write(self, handler):
        return handler(self)


def graph_of(schema):
    async def connect(state):
        return {"connection": Connection(), "token": "secret", "hint": "shown"}

    return sketch("START connect", state=schema, connect=connect).compile(InMemorySaver())


@pytest.mark.parametrize("schema", [Plain, Data, Model, Serialized])
async def test_it_is_in_no_answer_and_no_event(schema):
    app, modes = FastAPI(), ["values", "updates", "tasks", "checkpoints"]
    app.include_router(graph_router(graph_of(schema), expose="*", stream_modes=modes))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://t") as client:
        body = {"input": {"token": "secret"}}
        answer = await client.post("/runs", json=body)
        events = await client.post(
            "/runs", json=body | {"stream_mode": modes}, headers={"Accept": "text/event-stream"}
        )
        published = await client.get("/openapi.json")
    assert answer.json()["values"] == {"hint": "shown"}
    assert "event: end" in events.text
    assert "event: error" not in events.text
    assert "connection" not in events.text
    assert "secret" not in events.text + published.raise_for_status().text


def test_it_cannot_be_exposed():
    with pytest.raises(InvalidArgumentError, match=r"'token'.*never sent"):
        graph_router(graph_of(Plain), expose=["token"])
