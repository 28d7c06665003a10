"""Serves the LangChain agent in agent.py, unchanged, so that it survives `kill -9`.

    python examples/langgraph_agent/app.py

It needs the `compat` and `web` extras, `langchain` and `langgraph-checkpoint-sqlite`. Ask for a
refund, approve it, and read the thread:

    url=http://127.0.0.1:8000/threads/ada
    curl $url/runs --json '{"input": {"messages": "Where is order 17?"}}'
    curl $url/runs --json '{"resume": {"decisions": [{"type": "approve"}]}, "background": true}'
    curl $url

Kill the server at any point, and start it again in the same folder. A question is still open. A
refund that was under way starts again within 20 seconds, once the dead server's lease has lapsed,
and no step before it is repeated.
"""

import argparse

import uvicorn
from fastapi import FastAPI

import bsp_async.compat
from bsp_async.web import graph_router


def create_app():
    bsp_async.compat.install()  # before the import that makes the agent
    from agent import agent

    app = FastAPI(title="Support agent")
    app.include_router(graph_router(agent, stream_modes=["updates", "messages"]))
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve the support agent on 127.0.0.1.")
    parser.add_argument("--port", type=int, default=8000)
    uvicorn.run(create_app(), host="127.0.0.1", port=parser.parse_args().port, access_log=False)
