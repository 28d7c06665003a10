"""Small graphs for the tracing tests, and an observer that keeps what it hears."""

import asyncio
import operator
from typing import Annotated, TypedDict

from bsp_async import START, HedgePolicy, Quorum, RetryPolicy, Send, StateGraph, interrupt
from bsp_async.checkpoint import InMemorySaver

THREAD = {"configurable": {"thread_id": "t"}}
AT_ONCE = RetryPolicy(initial_interval=0.001, jitter=False)


class Log(TypedDict):
    log: Annotated[list, operator.add]
    topic: str


class Topic(TypedDict):
    topic: str


class Heard(list):
    def on_event(self, event):
        self.append(event)

    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]


def logs(name):
    async def node(state):
        return {"log": [name]}

    return node


def wired(*edges, **nodes):
    """A builder. A node is a function or (function, options); any other name logs itself."""
    builder = StateGraph(Log)
    targets = [target for _, target in edges]
    for name in dict.fromkeys([*targets, *nodes]):
        given = nodes.get(name, logs(name))
        action, options = given if isinstance(given, tuple) else (given, {})
        builder.add_node(name, action or logs(name), **options)
    for edge in edges:
        builder.add_edge(*edge)
    return builder


def uneven(**options):
    return wired(
        (START, "hard"), (START, "check"), ("hard", "report"), ("check", "soft"),
        ("soft", "report"), report=(None, options or {"join": "any"}),
    )  # fmt: skip


def fan_out(work, payloads, **options):
    builder = wired(work=(work, options))
    return builder.add_conditional_edges(START, lambda _: [Send("work", p) for p in payloads])


def fails_once():
    calls = []

    async def node(state):
        calls.append(1)
        if len(calls) == 1:
            raise ConnectionError("reset")
        return {"log": ["retried"]}

    return node


def hangs_once():
    calls = []

    async def node(state):
        calls.append(1)
        if len(calls) == 1:
            await asyncio.Event().wait()
        return {"log": ["hedged"]}

    return node


def with_lookahead(*, is_stale=False):
    """`slow` ends only once `early` has started, a step ahead."""
    started = asyncio.Event()

    async def slow(state):
        await started.wait()
        return {"topic": "new"} if is_stale else {"log": ["slow"]}

    async def early(state: Topic):
        started.set()
        return {"log": ["early"]}

    edges = (START, "slow"), (START, "quick"), ("quick", "early")
    return wired(*edges, slow=slow, early=(early, {"speculative": True}))


async def search(hangs):
    if hangs:
        await asyncio.Event().wait()
    return {"log": ["found"]}


def everything():
    """A retry, a hedge, an early start, a dropped task, a subgraph, and then a pause."""
    builder = with_lookahead()
    builder.add_node("flaky", fails_once(), retry_policy=AT_ONCE)
    builder.add_node("laggard", hangs_once(), hedge=HedgePolicy(after=0.001, budget=1))
    builder.add_node("search", search, quorum=Quorum(1))
    builder.add_node("team", wired((START, "inner")).compile(name="child"))
    builder.add_node("approve", lambda state: {"topic": interrupt("Hire?")})
    for name in ("flaky", "laggard", "team"):
        builder.add_edge(START, name)
    builder.add_conditional_edges(START, lambda _: [Send("search", False), Send("search", True)])
    return builder.add_edge("early", "approve").compile(InMemorySaver(), name="everything")
