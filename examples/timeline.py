"""A run with a retry, a subgraph, an early start, a hedge and a quorum, and its timeline.

For the page: bsp-async run examples/timeline.py:graph --trace timeline.html
"""

import asyncio
import operator
from itertools import chain, repeat
from typing import Annotated, TypedDict

from bsp_async import START, HedgePolicy, Quorum, RetryPolicy, Send, StateGraph
from bsp_async.tracing import Timeline


class Employers(TypedDict):
    employers: list[str]


class Screening(Employers):
    score: Annotated[int, operator.add]
    breakdown: Annotated[list[str], operator.add]


def service(*seconds: float, **patch):
    """A node that stands in for a remote call. Successive calls take the given times."""
    delays = chain(seconds, repeat(seconds[-1]))

    async def call(state):
        await asyncio.sleep(next(delays))
        return patch

    return call


async def find_employers(state, runtime):
    await asyncio.sleep(0.07)
    if runtime.execution_info.node_attempt == 1:
        raise ConnectionError("the registry reset the connection")
    return {"employers": ["Acme", "Initech", "Globex"]}


def to_references(state):
    return [Send("reference", name) for name in state["employers"]]


checks = StateGraph(Screening)
checks.add_node("identity", service(0.09)).add_edge(START, "identity")
checks.add_node("sanctions", service(0.15)).add_edge(START, "sanctions")
checks.add_node("verdict", service(0.07, score=10)).add_edge(["identity", "sanctions"], "verdict")

builder = StateGraph(Screening)
builder.add_node("hard_review", service(0.46, score=35, breakdown=["hard skills: +35"]))
builder.add_node(find_employers, retry_policy=RetryPolicy(initial_interval=0.04, jitter=False))
builder.add_node("background", checks.compile(name="background"))
builder.add_node("verify_history", service(0.36), input_schema=Employers, speculative=True)
builder.add_node(
    "soft_review",
    service(0.9, 0.12, score=30, breakdown=["soft skills: +30"]),
    hedge=HedgePolicy(after=0.16),
)
builder.add_node("reference", service(0.11, 0.17, 2, score=5), quorum=Quorum(2))
builder.add_node("report", service(0.1, breakdown=["invite to interview"]), join="all")
for name in ("hard_review", "find_employers", "background"):
    builder.add_edge(START, name)
builder.add_edge("find_employers", "verify_history").add_edge("background", "soft_review")
builder.add_conditional_edges("find_employers", to_references, ["reference"])
for name in ("hard_review", "verify_history", "soft_review", "reference"):
    builder.add_edge(name, "report")
graph = builder.compile(name="screening")

if __name__ == "__main__":
    timeline = Timeline()
    graph.invoke({}, observers=[timeline])
    print(timeline)
