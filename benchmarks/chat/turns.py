"""One contender's turns, in a process of its own, so that no other's heap slows its collections."""

import asyncio
import time
from contextlib import AsyncExitStack
from typing import Any, NamedTuple
from uuid import uuid4

from benchmarks.chat.conversation import PER_TURN, agent, history, question
from benchmarks.checkpoints.stores import open_saver
from benchmarks.harness import OURS, Timing, run

_MOST_TURNS_AWAY = 10


class Case(NamedTuple):
    messages: int
    replicas: int = 1  # savers that take turns. With 0, each turn has a new one.
    at_once: int = 1  # conversations

    @property
    def lengths(self) -> range:
        """At which turns are timed: as many below `messages` as above, and within a fifth of it."""
        reach = PER_TURN * min(self.messages // 5 // PER_TURN, _MOST_TURNS_AWAY)
        return range(self.messages - reach, self.messages + reach + 1, PER_TURN)


class _Conversation:
    def __init__(self) -> None:
        self.config = {"configurable": {"thread_id": uuid4().hex}}
        self.messages: list[Any] = []  # a caller keeps its last result during the next turn

    async def turn(self, graph: Any) -> None:
        given = {"messages": [question(len(self.messages))]}
        self.messages = (await graph.ainvoke(given, self.config))["messages"]

    async def grow(self, graphs: list[Any], length: int, *, by_turns: bool) -> None:
        """LangGraph would take a minute over 500 turns, and reads one large write faster."""
        turns = length // PER_TURN if by_turns else min(length // PER_TURN, 3)
        if start := history(length - PER_TURN * turns):
            await graphs[0].aupdate_state(self.config, {"messages": start}, as_node="model")
        self.messages = start
        for number in range(turns):
            await self.turn(graphs[number % len(graphs)])


async def _measure(
    contender: str, kind: str, address: str, case: Case, seconds: float
) -> tuple[Any, Timing]:
    async def new_graph(stack: AsyncExitStack) -> Any:
        saver = await stack.enter_async_context(open_saver(contender, kind, address))
        await _Conversation().turn(graph := agent(contender, saver))  # it connects and compiles
        return graph

    timing, first = Timing(), None
    async with AsyncExitStack() as stack:
        graphs = [await new_graph(stack) for _ in range(case.replicas or 1)]
        deadline = time.monotonic() + 4 * seconds  # growing a long thread takes most of the time
        while sum(timing.latencies) < seconds and not (first and time.monotonic() > deadline):
            talks = [_Conversation() for _ in range(case.at_once)]
            for talk in talks:
                await talk.grow(graphs, case.lengths[0], by_turns=contender == OURS)
            for _ in case.lengths:
                async with AsyncExitStack() as own:
                    graphs.append(graph := graphs.pop(0))
                    graph = graph if case.replicas else await new_graph(own)
                    await _time([talk.turn(graph) for talk in talks], timing)
            first = first or [message.model_dump() for message in talks[0].messages]
    return first, timing


async def _time(turns: list[Any], timing: Timing) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    await (asyncio.gather(*turns) if turns[1:] else turns[0])
    timing.cpu += time.process_time() - cpu
    timing.latencies.append(time.perf_counter() - wall)


def measure(*arguments: Any) -> tuple[Any, Timing]:
    """The first conversation as it ended, and the times."""
    return run(_measure(*arguments))
