"""The process that gets killed. It runs one thread after another, and prints what it is doing.

Each line is `event thread task`, where a task is `lap.name`.
"""

import asyncio
import operator
import os
import sys
from typing import Annotated, Any, TypedDict

from bsp_async import END, START, Command, Send, StateGraph, checkpoint, get_config, interrupt

LAPS = 3
STAGES = {"plan": 0, "first": 1, "second": 1, "part": 1, "slow": 1, "approve": 2}  # steps of a lap


class State(TypedDict):
    lap: int
    log: Annotated[list[tuple[str, int]], operator.add]


def open_saver(address: str) -> checkpoint.BaseCheckpointSaver:
    is_postgres = address.startswith("postgresql:")
    return (checkpoint.PostgresSaver if is_postgres else checkpoint.SqliteSaver)(address)


def build(saver: checkpoint.BaseCheckpointSaver, say: Any = lambda *words: None) -> Any:
    """Each lap fans out to three sync Sends, a subgraph and a straggler, and ends in a pause."""

    def work(name: str, state: Any) -> dict[str, Any]:
        task = f"{state['lap']}.{name}"
        say("ran", get_config()["configurable"]["thread_id"], task)
        return {"log": [(task, len(state["log"]))]}

    async def slow(state: State) -> dict[str, Any]:
        await asyncio.sleep(0.02)
        return work("slow", state)

    async def approve(state: State) -> dict[str, Any]:
        step = interrupt("go on?")
        return {**work("approve", state), "lap": state["lap"] + step}

    child = StateGraph(State).add_edge(START, "first").add_edge("first", "second")
    child.add_node("first", lambda state: work("first", state))
    child.add_node("second", lambda state: work("second", state))

    builder = StateGraph(State).add_node(slow).add_node(approve).add_node("child", child.compile())
    builder.add_node("plan", lambda state: work("plan", state))
    builder.add_node("part", lambda sent: work(f"part{sent['number']}", sent))
    builder.add_edge(START, "plan").add_edge("plan", "child").add_edge("plan", "slow")
    builder.add_conditional_edges(
        "plan", lambda state: [Send("part", {**state, "number": n}) for n in range(3)], ["part"]
    )
    builder.add_edge(["child", "slow", "part"], "approve")
    builder.add_conditional_edges(
        "approve", lambda state: "plan" if state["lap"] < LAPS else END, ["plan", END]
    )
    return builder.compile(saver)


async def finish(graph: Any, thread: str, say: Any = lambda *words: None) -> None:
    """Take the thread to its end, from wherever it stands."""
    config = {"configurable": {"thread_id": thread}}
    while (state := await graph.aget_state(config)).next or state.metadata is None:
        given: Any = Command(resume=1) if state.interrupts else None
        async for chunk in graph.astream(given if state.metadata else {"lap": 0}, config):
            for name in chunk.keys() & {"part", "child"}:
                for task, _ in chunk[name]["log"]:
                    say("streamed", thread, task)


def _say(*words: str) -> None:
    os.write(1, f"{' '.join(words)}\n".encode())  # one write, so that no line is torn


async def _main(address: str, prefix: str, number: int) -> None:
    graph = build(open_saver(address), _say)
    while True:
        _say("began", f"{prefix}{number}", "-")
        await finish(graph, f"{prefix}{number}", _say)
        number += 1


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
