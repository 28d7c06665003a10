"""A writer and a critic take turns until the draft passes, or the step budget is nearly spent."""

import asyncio
from typing import Literal, TypedDict

from bsp_async import END, START, RemainingSteps, StateGraph


class Letter(TypedDict):
    draft: str
    version: int
    faults: list[str]
    steps_left: RemainingSteps


async def write(state: Letter):
    """Mends one fault a turn. A real graph would call a model here."""
    draft = state["draft"]
    if "too long" in state["faults"]:
        draft = draft.partition(". ")[0] + "."
    elif "no greeting" in state["faults"]:
        draft = f"Hello! {draft}"
    return {"draft": draft, "version": state["version"] + 1}


async def review(state: Letter):
    draft = state["draft"]
    checks = {"too long": len(draft) > 40, "no greeting": not draft.startswith("Hello")}
    faults = [fault for fault, is_found in checks.items() if is_found]
    print(f"draft {state['version']}: {', '.join(faults) or 'approved'}")
    return {"faults": faults}


def decide(state: Letter) -> Literal["write", "send"]:
    # The count includes this step. Another lap takes two more, and sending takes one.
    return "write" if state["faults"] and state["steps_left"] >= 4 else "send"


async def send(state: Letter):
    print("sent:", state["draft"])


builder = StateGraph(Letter)
builder.add_sequence([write, review]).add_node(send)
builder.add_edge(START, "write").add_conditional_edges("review", decide).add_edge("send", END)
graph = builder.compile(recursion_limit=10)

if __name__ == "__main__":
    draft = "We would like to meet you. Please find our many forms attached."
    asyncio.run(graph.ainvoke({"draft": draft, "version": 0, "faults": []}))
