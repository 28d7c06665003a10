"""Map: one `Send` per resume, all scored in one superstep. Reduce: a shortlist in the next."""

import asyncio
import operator
from typing import Annotated, TypedDict

from bsp_async import END, START, Send, StateGraph

WANTED = {"python", "sql", "asyncio"}


class Hiring(TypedDict):
    resumes: dict[str, str]
    scores: Annotated[dict[str, int], operator.or_]
    shortlist: list[str]


class Candidate(TypedDict):
    name: str
    resume_text: str


def fan_out(state: Hiring) -> list[Send]:
    return [
        Send("score", Candidate(name=name, resume_text=text))
        for name, text in state["resumes"].items()
    ]


async def score(candidate: Candidate):
    skills = WANTED.intersection(candidate["resume_text"].lower().split())
    await asyncio.sleep(0.01 * len(skills))  # stands in for a call to a model
    return {"scores": {candidate["name"]: len(skills)}}


async def pick(state: Hiring):
    scores = state["scores"]
    return {"shortlist": sorted(scores, key=lambda name: -scores[name])[:2]}


builder = StateGraph(Hiring)
builder.add_node(score, input_schema=Candidate, max_concurrency=8).add_node(pick)
builder.add_conditional_edges(START, fan_out, ["score"])
builder.add_edge("score", "pick").add_edge("pick", END)
graph = builder.compile()

if __name__ == "__main__":
    resumes = {"Ada": "Python SQL asyncio", "Grace": "COBOL SQL Python", "Linus": "C Python"}
    result = asyncio.run(graph.ainvoke({"resumes": resumes}))
    # Ada's task finished last, but writes merge in the order of the Sends.
    for name, points in result["scores"].items():
        print(f"{name}: {points}")
    print("shortlist:", ", ".join(result["shortlist"]))
