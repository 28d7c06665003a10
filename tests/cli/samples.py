"""The graphs that the command is tried on. Each test gets a copy, as `flows.py`."""

import asyncio
import datetime
import operator
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

from bsp_async import START, StateGraph, get_runtime, interrupt
from bsp_async.checkpoint import SqliteSaver


@dataclass
class Offer:
    salary: int


class State(TypedDict):
    text: str
    score: Annotated[int, operator.add]
    log: Annotated[list[str], operator.add]
    notes: Annotated[dict[str, Any], operator.or_]
    offer: Offer
    answer: Any


def chain(**nodes):
    return StateGraph(State).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def hard(state):
    print("printed by a node")
    os.write(1, b"written by a node\n")
    return {"score": 35, "log": ["hard"], "notes": {"day": datetime.date(2020, 1, 2)}}


def soft(state):
    return {"score": 30, "log": ["soft"]}


def report(state):
    return {"log": ["report"], "offer": Offer(state["score"]), "notes": {"by": "report"}}


builder = StateGraph(State).add_node(hard).add_node(soft).add_node(report)
builder.add_edge(START, "hard").add_edge(START, "soft").add_edge(["hard", "soft"], "report")
graph = builder.compile(name="scoring")
saving = builder.compile(SqliteSaver("own.db"), name="saving")
gated = builder.compile(interrupt_before=["report"])
nested = chain(team=graph).compile(name="nested")

asks = chain(soft=soft, ask=lambda _: {"answer": interrupt("Hire?")})
asks_number = chain(ask=lambda _: {"answer": interrupt("Salary?", response_schema=int)})
asks_twice = chain(left=lambda _: {"log": [interrupt("Left?")]})
asks_twice.add_node("right", lambda _: {"log": [interrupt("Right?")]}).add_edge(START, "right")
holds_a_lock = chain(
    make=lambda _: {"notes": {"lock": threading.Lock(), (1, 2): {float("nan")}, "raw": b"\xff"}},
    ask=lambda state: {"answer": [interrupt("Go?"), state["notes"]["lock"].locked()]},
)
greets = chain(greet=lambda _, runtime: {"text": runtime.context["user"]})


def fragile(state):
    if not Path("mended").exists():
        raise LookupError("no such candidate")
    return {"log": ["mended"]}


async def hangs(state):
    try:
        if not Path("mended").exists():
            print("hanging")
            await asyncio.Event().wait()
    finally:
        print("cleaned up")
    return {"log": ["ended"]}


def blocks(state):
    if not Path("mended").exists():
        print("hanging")
        threading.Event().wait()
    return {"log": ["ended"]}


failing = chain(soft=soft, fragile=fragile)
hanging = chain(soft=soft, hangs=hangs)
blocking = chain(soft=soft, blocks=blocks)


def nap(state):
    get_runtime().sleep_sync(state["answer"])
    return {"log": [get_runtime().context]}


naps = chain(nap=nap)
hurries = chain(ask=lambda state: {"answer": interrupt("Hire?", timeout=0, default="late")})
