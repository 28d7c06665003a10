"""The reference graphs: plain functions under `invoke`, and async ones under `ainvoke`."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest

from bsp_async import (
    END,
    START,
    GraphRecursionError,
    InvalidUpdateError,
    StateGraph,
    UnevenJoinWarning,
)

from .kit import as_async, chunks_of

INPUT = {"resume_text": "..."}
PATHS = [(START, "hard_review"), (START, "background_check"), ("background_check", "soft_review")]
UNEVEN = [*PATHS, ("hard_review", "report"), ("soft_review", "report"), ("report", END)]
ONCE = ["hard_review", "background_check", "soft_review", "report"]


class Scores(TypedDict):
    resume_text: str
    score: Annotated[int, operator.add]
    breakdown: Annotated[list[str], operator.add]


class PlainScores(TypedDict):
    resume_text: str
    score: int
    breakdown: Annotated[list[str], operator.add]


class Log(TypedDict):
    resume_text: str
    log: Annotated[list[str], operator.add]


class Sync:
    def node(self, fn):
        return fn

    async def invoke(self, graph, config=None):
        return await asyncio.to_thread(graph.invoke, INPUT, config)

    async def stream(self, graph):
        return await asyncio.to_thread(lambda: list(graph.stream(INPUT)))


class Async:
    def node(self, fn):
        return as_async(fn)

    async def invoke(self, graph, config=None):
        return await graph.ainvoke(INPUT, config)

    async def stream(self, graph):
        return await chunks_of(graph, INPUT)


@pytest.fixture(params=[Sync(), Async()], ids=["sync", "async"])
def form(request):
    return request.param


def scoring(form, schema, seen):
    def node(name, patch):
        return form.node(lambda state: seen.append((name, state.get("score"))) or patch)

    builder = StateGraph(schema)
    for name, points in (("hard_review", 35), ("soft_review", 30)):
        builder.add_node(name, node(name, {"score": points, "breakdown": [name]}))
        builder.add_edge(START, name).add_edge(name, "report")
    return builder.add_node("report", node("report", {})).add_edge("report", END).compile()


def logging(form, edges, **report_options):
    """Each node logs its name, but for `empty`."""
    builder = StateGraph(Log)
    for name in {target for _, target in edges} - {END}:
        patch = {} if name == "empty" else {"log": [name]}
        options = report_options if name == "report" else {}
        builder.add_node(name, form.node(lambda state, patch=patch: patch), **options)
    for source, target in edges:
        builder.add_edge(source, target)
    return builder


async def test_the_loop_is_the_one_that_the_test_names(request):
    real = type(asyncio.get_running_loop()).__bases__[-1]  # under the watcher of tests/loops.py
    package = real.__module__.partition(".")[0]
    assert request.node.name.endswith(f"[{package}]")


async def test_both_reviews_see_zero_and_the_report_sees_their_sum(form):
    seen = []
    result = await form.invoke(scoring(form, Scores, seen))
    assert result == {**INPUT, "score": 65, "breakdown": ["hard_review", "soft_review"]}
    assert sorted(seen[:2]) == [("hard_review", 0), ("soft_review", 0)]
    assert seen[2:] == [("report", 65)]


async def test_scoring_streams_one_patch_for_each_node(form):
    *reviews, last = await form.stream(scoring(form, Scores, []))
    assert sorted(reviews, key=list) == [
        {"hard_review": {"score": 35, "breakdown": ["hard_review"]}},
        {"soft_review": {"score": 30, "breakdown": ["soft_review"]}},
    ]
    assert last == {"report": {}}


async def test_scoring_without_a_reducer_fails_before_the_report(form):
    seen = []
    with pytest.raises(InvalidUpdateError) as caught:
        await form.invoke(scoring(form, PlainScores, seen))
    assert str(caught.value) == (
        "At key 'score': Can receive only one value per step, but 'hard_review' and 'soft_review' "
        "both wrote it in step 1. Say how to merge them: score: Annotated[int, operator.add]"
    )
    assert "report" not in dict(seen)


async def test_an_uneven_join_warns_runs_twice_and_takes_three_steps(form):
    with pytest.warns(UnevenJoinWarning, match="'report'") as caught:
        graph = logging(form, UNEVEN).compile()
    assert caught[0].filename == __file__
    result = await form.invoke(graph, {"recursion_limit": 3})
    assert result["log"] == ["hard_review", "background_check", "report", "soft_review", "report"]
    with pytest.raises(GraphRecursionError, match="'report' still pending"):
        await form.invoke(graph, {"recursion_limit": 2})


@pytest.mark.parametrize(
    ("edges", "options"),
    [
        ([*PATHS, ("hard_review", "empty"), ("empty", "report"), ("soft_review", "report")], {}),
        ([*PATHS, (["hard_review", "soft_review"], "report")], {}),
        (UNEVEN, {"join": "all"}),
        (UNEVEN, {"defer": True}),
    ],
    ids=["padding", "list_edge", "join_all", "defer"],
)
async def test_each_cure_runs_the_report_once_in_three_steps(form, edges, options):
    graph = logging(form, edges, **options).compile()
    assert (await form.invoke(graph, {"recursion_limit": 3}))["log"] == ONCE


async def test_an_empty_node_behind_both_paths_runs_twice_itself(form):
    edges = [*PATHS, ("hard_review", "empty"), ("soft_review", "empty"), ("empty", "report")]
    with pytest.warns(UnevenJoinWarning, match="'empty'"):
        graph = logging(form, edges).compile()
    ran = [name for chunk in await form.stream(graph) for name in chunk]
    assert (ran.count("empty"), ran.count("report")) == (2, 2)


@pytest.mark.parametrize(("lengths", "runs"), [((1, 2, 3), 3), ((1, 1, 2), 2)])
async def test_three_lanes_run_the_total_once_for_each_length(form, lengths, runs):
    edges = []
    for lane, length in zip("abc", lengths, strict=True):
        names = [f"{lane}{place}" for place in range(length)]
        edges += zip([START, *names], [*names, "total"], strict=True)
    with pytest.warns(UnevenJoinWarning):
        graph = logging(form, edges).compile()
    assert (await form.invoke(graph))["log"].count("total") == runs
