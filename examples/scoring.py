"""Two reviews run in one superstep, and a report sees their merged scores in the next."""

import operator
from typing import Annotated, TypedDict

from bsp_async import END, START, StateGraph


class Screening(TypedDict):
    resume_text: str
    score: Annotated[int, operator.add]
    breakdown: Annotated[list[str], operator.add]


def hard_review(state: Screening):
    print(f"hard_review saw a score of {state['score']}\n", end="")
    return {"score": 35, "breakdown": ["hard skills: +35"]}


def soft_review(state: Screening):
    print(f"soft_review saw a score of {state['score']}\n", end="")
    return {"score": 30, "breakdown": ["soft skills: +30"]}


def report(state: Screening):
    print(f"report saw a score of {state['score']}: {', '.join(state['breakdown'])}")
    return {}


builder = StateGraph(Screening)
builder.add_node(hard_review).add_node(soft_review).add_node(report)
builder.add_edge(START, "hard_review").add_edge(START, "soft_review")
builder.add_edge("hard_review", "report").add_edge("soft_review", "report")
builder.add_edge("report", END)
graph = builder.compile()

if __name__ == "__main__":
    result = graph.invoke({"resume_text": "Five years of Python; led a team of four."})
    print("total:", result["score"])
