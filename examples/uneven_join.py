"""A node behind paths of unequal length runs twice. Here are four ways to make it run once.

START ─┬─ hard_review ───────────────────┬─ report
       └─ background_check ─ soft_review ┘

To see why it runs twice: bsp-async run examples/uneven_join.py --trace timeline.html
To see it run once:       bsp-async run examples/uneven_join.py:with_a_list_edge
"""

import operator
import warnings
from typing import Annotated, TypedDict

from bsp_async import END, START, StateGraph


class Screening(TypedDict):
    resume_text: str
    log: Annotated[list[str], operator.add]


def logs(name: str):
    return lambda state: {"log": [name]}


def two_paths(**report_options) -> StateGraph[Screening]:
    """Everything but the edges into `report`."""
    builder = StateGraph(Screening)
    for name in ("hard_review", "background_check", "soft_review"):
        builder.add_node(name, logs(name))
    builder.add_node("report", logs("report"), **report_options)
    builder.add_edge(START, "hard_review").add_edge(START, "background_check")
    return builder.add_edge("background_check", "soft_review").add_edge("report", END)


def with_plain_edges(**report_options) -> StateGraph[Screening]:
    builder = two_paths(**report_options)
    return builder.add_edge("hard_review", "report").add_edge("soft_review", "report")


def with_a_list_edge() -> StateGraph[Screening]:
    return two_paths().add_edge(["hard_review", "soft_review"], "report")


def with_equal_paths() -> StateGraph[Screening]:
    builder = two_paths().add_node("wait", lambda state: {}).add_edge("hard_review", "wait")
    return builder.add_edge("wait", "report").add_edge("soft_review", "report")


graph = with_plain_edges()  # the one with the fault, for `bsp-async run` and `bsp-async check`


def show(title: str, builder: StateGraph[Screening]) -> None:
    with warnings.catch_warnings(record=True, action="always") as caught:
        compiled = builder.compile()
    log = compiled.invoke({"resume_text": "Five years of Python."})["log"]
    print(f"{title}: report ran {log.count('report')}x:", *log)
    for warning in caught or ():
        print(f"\n{warning.category.__name__}: {warning.message}\n")


if __name__ == "__main__":
    show("plain edges", graph)
    show('join="all"', with_plain_edges(join="all"))
    show("defer=True", with_plain_edges(defer=True))
    show("a list edge", with_a_list_edge())
    show("equal paths", with_equal_paths())
