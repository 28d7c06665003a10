"""The graph of the threads that are stored here. Its names and shape must never change."""

import datetime as dt
import enum
import operator
from collections import deque
from dataclasses import dataclass
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Any, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic

from bsp_async import START, Command, Overwrite, Send, StateGraph, interrupt


class Size(enum.Enum):
    LARGE = "large"


class Point(NamedTuple):
    x: int
    y: int


@dataclass
class Parcel:
    size: Size
    place: Point


class Order(pydantic.BaseModel):
    price: Decimal
    parcels: list[Parcel]


class State(TypedDict, total=False):
    log: Annotated[list[Any], operator.add]
    index: Annotated[dict[Any, Any], operator.or_]
    order: Order
    rich: list[Any]


INPUT = {
    "log": ["input " * 20],
    "index": {1: "one"},
    "order": Order(price=Decimal("1.10"), parcels=[Parcel(Size.LARGE, Point(1, 2))]),
    "rich": [
        *({(1, 2)}, b"\0\xff", 2**70, float("nan"), "nul \0 lone \ud83d", deque([1], 3)),
        dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        *(UUID(int=7), PurePosixPath("a/b")),
    ],
}


def build(saver, ran):
    """`ran` collects the name of each node that runs to its end, and of each side effect."""

    def node(name, **patch):
        return lambda state: ran.append(name) or {"log": [name], **patch}

    def ask(state, runtime):
        ticket = runtime.once_sync("ticket", lambda: ran.append("ticket") or (7,))
        answers = interrupt("first?"), interrupt({"second": Point(3, 4)}, response_schema=int)
        ran.append("ask")
        return {"log": [(ticket, answers)]}

    def sent(payload):
        answer = interrupt("sent?") if payload == Point(0, 1) else None
        ran.append("sent")
        return {"log": [(payload, answer)]}

    def side(state):
        ran.append("side")
        return Command(update={"index": Overwrite({(2, 3): "side"})}, goto="extra")

    child = StateGraph(State).add_node("inner", node("inner")).add_node(ask)
    child.add_edge(START, "inner").add_edge("inner", "ask")

    builder = StateGraph(State).add_node("child", child.compile()).add_node(sent).add_node(side)
    for name in ("first", "early", "extra", "join"):
        builder.add_node(name, node(name, index={name: None}))
    builder.add_node("last", node("last"), defer=True)
    builder.add_edge(START, "first").add_edge(START, "early").add_edge("early", "last")
    builder.add_edge("first", "child").add_edge("first", "side").add_edge(
        ["early", "child"], "join"
    )
    sends = [Send("sent", Point(0, n), timeout=60) for n in range(2)]
    builder.add_conditional_edges("first", lambda state: sends, ["sent"])
    return builder.compile(saver, name="orders")


def pause_threads(graph):
    """The threads as they are stored."""
    config = {"configurable": {"thread_id": "paused"}, "metadata": {"user": "ann"}}
    first, _ = graph.invoke(INPUT, config)["__interrupt__"]
    graph.invoke(Command(resume={first.id: Size.LARGE}, update={"log": ["edit"]}), config)

    config = {"configurable": {"thread_id": "at a breakpoint \0"}}
    graph.invoke(INPUT, config, interrupt_before=["child"])
    graph.update_state(config, {"log": ["update"]}, as_node="first")
