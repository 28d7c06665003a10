"""Clients that drop at random moments, and one that stops reading, against real uvicorn.

The server runs on this loop, so that what it leaves behind can be counted. The tests run this too.
"""

import asyncio
import gc
import operator
import random
import socket
import tempfile
import tracemalloc
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from benchmarks.harness import print_table, verdict
from benchmarks.web.load import request
from benchmarks.web.serving import routed
from bsp_async import START, Run, Runner, StateGraph
from bsp_async.checkpoint import SqliteSaver

_SSE = "Accept: text/event-stream"
_NODES = ("skills", "culture", "background", "email", "file")
_CHUNK = "x" * 65_536


class State(TypedDict):
    log: Annotated[list[str], operator.add]


@dataclass
class Aftermath:
    statuses: Counter[str]  # once every client has gone and every run has ended
    unfinished: int  # threads without the right result after the cancelled ones were continued
    repeated: int  # effects that happened twice
    leaks: dict[str, int]


def _screening(saver, effects: Counter, dice: random.Random):
    def node(name):
        async def work(state, runtime):
            await asyncio.sleep(dice.uniform(0, 0.05))
            effects[runtime.execution_info.thread_id, name] += 1  # with no `once` to protect it
            runtime.stream_writer(name)
            await asyncio.sleep(dice.uniform(0, 0.05))
            return {"log": [name]}

        return work

    builder = StateGraph(State)
    for name in _NODES:
        builder.add_node(name, node(name))
    for name in _NODES[:3]:
        builder.add_edge(START, name).add_edge(name, "email")
    return builder.add_edge("email", "file").compile(saver)


async def _drop_out(port: int, number: int, on_disconnect: str, dice: random.Random) -> None:
    """Go in the middle of the request, or after some time, or after some of the response."""
    await asyncio.sleep(dice.uniform(0, 0.3))
    body = {"input": {}, "on_disconnect": on_disconnect, "stream_mode": ["updates", "custom"]}
    payload = request(f"/threads/t{number}/runs", body, *[_SSE] * (number % 4 > 0))
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    if number % 25 == 0:
        writer.write(payload[: dice.randrange(len(payload))])
    else:
        writer.write(payload)
        if number % 2:
            for _ in range(dice.randrange(1, 2 * len(_NODES))):
                await reader.readuntil(b"event: ")
        await asyncio.sleep(dice.uniform(0, 0.05 if number % 2 else 0.5))
    writer.transport.abort() if dice.random() < 0.5 else writer.close()
    with suppress(OSError):
        await writer.wait_closed()


async def _leaks(client, runner: Runner, tasks_before: set) -> dict[str, int]:
    """What is left once the server has had ample time to come to rest."""
    state = client.server.server_state

    def tasks():
        # sse-starlette keeps one task for each loop, which watches for the server's exit.
        new = asyncio.all_tasks() - tasks_before
        watchers = ("_shutdown_watcher", "_poll_for_shutdown")  # before version 5, and since
        return [task for task in new if task.get_coro().__name__ not in watchers]

    with suppress(TimeoutError):
        async with asyncio.timeout(60):
            while runner.runs or state.connections or tasks():
                await asyncio.sleep(0.02)
    gc.collect()
    runs = sum(type(item) is Run and item._slots is runner._slots for item in gc.get_objects())
    return {"tasks": len(tasks()), "connections": len(state.connections), "runs": runs}


async def dropping(clients: int, on_disconnect: str, folder: Path) -> Aftermath:
    dice, effects, runner = random.Random(clients), Counter(), Runner()
    async with SqliteSaver(folder / f"{on_disconnect}.db") as saver:
        graph = _screening(saver, effects, dice)
        async with routed(graph, runner=runner, recover=False) as client:
            before, port = asyncio.all_tasks(), client.base_url.port
            await asyncio.gather(*[_drop_out(port, n, on_disconnect, dice) for n in range(clients)])
            # By the time that this is answered, the server has seen all of them.
            await client.get("/threads/none", headers={"Connection": "close"})
            leaks = await _leaks(client, runner, before)
            threads = await saver.alist_threads()
            for thread in threads:
                if thread.status != "done":
                    await client.post(
                        f"/threads/{thread.thread_id}/runs", json={"background": True}
                    )
            await asyncio.gather(*[run.wait() for run in runner.runs])
        states = [await graph.aget_state({"thread_id": info.thread_id}) for info in threads]
    return Aftermath(
        Counter(thread.status for thread in threads),
        sum(state.values != {"log": list(_NODES)} for state in states),
        sum(count > 1 for count in effects.values()),
        leaks,
    )


async def stalling(megabytes: int) -> tuple[int, dict[str, int]]:
    """Peak memory and leaks, when a run writes this much to a client that does not read."""
    finished, runner = asyncio.Event(), Runner()

    async def talk(state, writer):
        for _ in range((megabytes << 20) // len(_CHUNK)):
            writer(_CHUNK)
            await asyncio.sleep(0)
        finished.set()

    graph = StateGraph(State).add_node(talk).add_edge(START, "talk").compile()
    body = {"input": {}, "stream_mode": "custom", "on_disconnect": "continue"}
    async with routed(graph, runner=runner, send_timeout=0.5) as client:
        before = asyncio.all_tasks()
        tracemalloc.start()
        try:
            with socket.create_connection(("127.0.0.1", client.base_url.port)) as deaf:
                deaf.sendall(request("/runs", body, _SSE))
                await finished.wait()
                leaks = await _leaks(client, runner, before)
            return tracemalloc.get_traced_memory()[1], leaks
        finally:
            tracemalloc.stop()


async def report(quick: bool) -> None:
    clients, megabytes = (50, 64) if quick else (500, 1024)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for choice in ("continue", "cancel"):
            after = await dropping(clients, choice, Path(folder))
            is_met = not (after.unfinished or any(after.leaks.values()))
            if choice == "continue":
                is_met = is_met and not after.repeated and set(after.statuses) == {"done"}
            counts = [_listed(after.statuses), after.unfinished, after.repeated]
            rows.append([choice, *counts, _listed(after.leaks), verdict(is_met)])
    print_table(
        ["on_disconnect", "Threads", "Not resumable", "Effects repeated", "Leaked", "Result"],
        rows,
        f"{clients} clients drop at random moments, some before their request is complete. The "
        "effects have no `once`, so a cancelled node that is continued repeats its own.",
    )
    peak, leaks = await stalling(megabytes)
    is_met = peak < 32 << 20 and not any(leaks.values())
    print_table(
        ["Written to a client that stops reading", "Peak memory", "Leaked", "Target", "Result"],
        [
            [
                f"{megabytes} MiB",
                f"{peak / 2**20:.1f} MiB",
                _listed(leaks),
                "32 MiB",
                verdict(is_met),
            ]
        ],
    )


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())
