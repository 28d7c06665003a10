"""A service for tests to kill: `python -m tests.web.replica FD STORE FOLDER`.

Each node notes its call in the file FOLDER/THREAD. "send" waits for the file FOLDER/THREAD.go.
"""

import socket
import sys
from pathlib import Path

import uvicorn

from benchmarks.web.serving import app_for
from bsp_async import START, StateGraph, interrupt
from bsp_async.checkpoint import PostgresSaver, SqliteSaver
from tests.runner.graphs import Log, until


def build(saver, folder, replica):
    def node(name):
        async def work(state, runtime):
            answer = interrupt("send it?") if name == "ask" else name
            calls = folder / runtime.execution_info.thread_id
            with calls.open("a") as file:
                print(f"{name}@{replica}", file=file)
            if name == "send":
                await until(calls.with_suffix(".go").exists)
            return {"log": [answer]}

        return work

    builder = StateGraph(Log).add_edge(START, "draft")
    names = ("draft", "ask", "send", "file")
    return builder.add_sequence([(name, node(name)) for name in names]).compile(saver)


if __name__ == "__main__":
    fd, store, folder = sys.argv[1:]
    saver = PostgresSaver(store) if "://" in store else SqliteSaver(store)
    app = app_for(build(saver, Path(folder), "far"), recover=False)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([socket.socket(fileno=int(fd))])
