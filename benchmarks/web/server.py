"""One contender's server: `python -m benchmarks.web.server FD NAME [MAX_RUNS]`."""

import asyncio
import operator
from typing import Annotated, TypedDict

from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.harness import LANGGRAPH, OURS, Engine, langgraph_engine, our_engine
from benchmarks.web.process import serve_for_load

GATHER, ROUTER = "asyncio.gather", "graph_router"
NODE_SECONDS = 0.005
RUN_SECONDS = 2 * NODE_SECONDS

REQUEST = {"input": {"text": "resume"}}
VALUES = {"text": "resume", "score": 6, "verdict": "6 points"}


class State(TypedDict):
    text: str
    score: Annotated[int, operator.add]
    verdict: str


class Input(BaseModel):
    text: str


class Body(BaseModel):
    input: Input


def reviewer(points):
    async def review(state):
        await asyncio.sleep(NODE_SECONDS)
        return {"score": points}

    return review


REVIEWERS = {f"review_{points}": reviewer(points) for points in (1, 2, 3)}


async def report(state):
    await asyncio.sleep(NODE_SECONDS)
    return {"verdict": f"{state['score']} points"}


def diamond(engine: Engine):
    builder = engine.StateGraph(State)
    builder.add_node("report", report)
    for name, review in REVIEWERS.items():
        builder.add_node(name, review)
        builder.add_edge(engine.START, name)
        builder.add_edge(name, "report")
    builder.add_edge("report", engine.END)
    return builder.compile()


async def by_hand(state):
    patches = await asyncio.gather(*[review(state) for review in REVIEWERS.values()])
    state = {**state, "score": sum(patch["score"] for patch in patches)}
    return {**state, **await report(state)}


def build_app(name: str, max_runs: str = "") -> FastAPI:
    app = FastAPI()
    if name == ROUTER:
        from bsp_async import Runner
        from bsp_async.web import graph_router

        runner = Runner(max_runs=int(max_runs), max_queued=0) if max_runs else None
        app.include_router(graph_router(diamond(our_engine()), runner=runner))
    else:
        engines = {OURS: our_engine, LANGGRAPH: langgraph_engine}
        call = by_hand if name == GATHER else diamond(engines[name]()).ainvoke

        @app.post("/runs")
        async def handler(body: Body):
            return {"values": await call({"text": body.input.text})}

    return app


if __name__ == "__main__":
    serve_for_load(build_app)
