"""What the tests' nodes use. Workers import this module, so it stays light."""

import asyncio
import operator
import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypedDict

from bsp_async import START, Send, StateGraph

THREAD = {"configurable": {"thread_id": "1"}}


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]
    value: Any
    items: list


@dataclass
class Record:
    log: Annotated[list, operator.add] = field(default_factory=list)
    total: Annotated[int, operator.add] = 0
    value: Any = None


class Thing:
    """Equal only to itself, so a copy of it is easy to tell from it."""

    def __init__(self, mark):
        self.mark = mark


class Refusal(Exception):
    def __init__(self, code, *, reason):
        super().__init__(f"refused with {code}: {reason}")
        self.code, self.reason = code, reason


class Board:
    """Events and counters that any process can see."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def post(self, name, text=None):
        with open(self.folder / name, "a") as file:
            file.write(f"{os.getpid() if text is None else text}\n")
        return len(self.read(name))

    def read(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def wait(self, name, count=1):
        deadline = time.monotonic() + 60
        while len(self.read(name)) < count:
            assert time.monotonic() < deadline, f"{name} never happened"
            time.sleep(0.005)
        return self.read(name)

    async def seen(self, name, count=1):
        return await asyncio.to_thread(self.wait, name, count)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def single(node, executor, schema=Log, *, saver=None, strict=False, **options):
    builder = StateGraph(schema).add_node("work", node, executor=executor, **options)
    return builder.add_edge(START, "work").compile(saver, strict=strict)


def fan(node, executor, payloads, **options):
    builder = StateGraph(Log).add_node("work", node, executor=executor, **options)
    builder.add_conditional_edges(START, lambda _: [Send("work", p) for p in payloads], ["work"])
    return builder.compile()
