"""`bsp-async worker`: `Runner.watch`, with no web server."""

from __future__ import annotations

import asyncio
import logging
import signal
from dataclasses import replace
from typing import Any

from .._aio.portal import new_loop
from .._graph.compiled import AnyGraph, CompiledStateGraph
from .._runner import Runner
from .problems import Problem, say
from .stores import open_saver, outlives_process
from .target import load_graph
from .values import read_json

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def work(target: str, db: str | None, context: str | None, max_runs: int, **options: Any) -> None:
    """`options` are `watch`'s."""
    options["context"] = None if context is None else read_json("--context", context)
    graph = load_graph(target)
    saver = graph.saver if db is None else open_saver(db, graph, create=True)
    if saver is None or not outlives_process(saver):
        raise Problem(
            "A worker needs a store that other processes can reach: --db threads.db, or "
            "--db postgresql://..."
        )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    with saver, asyncio.Runner(loop_factory=new_loop) as loop:
        saver.list_threads(limit=1)  # a bad file should stop it now
        watched: AnyGraph = CompiledStateGraph(replace(graph, checkpointer=saver))
        loop.run(_until_stopped(Runner(max_runs), watched, options))


async def _until_stopped(runner: Runner, graph: AnyGraph, options: dict[str, Any]) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def first(*_: object) -> None:
        for number in _STOP_SIGNALS:  # a second one ends it as a crash would, which runs survive
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop.set)

    async with runner:
        runner.watch(graph, **options)
        for number in _STOP_SIGNALS:
            signal.signal(number, first)
        say(f"Watching {graph.name!r}.")
        await stop.wait()
        say("Stopping each run at its next barrier. Ctrl-C again quits now.")
