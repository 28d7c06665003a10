"""A call's input and config belong to its run from the moment of the call."""

import inspect

import pytest

from bsp_async import (
    Command,
    Overwrite,
    Runner,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver

from .kit import in_a_row, writes

THREAD = {"configurable": {"thread_id": "t"}}


async def _queued(graph, given, config):
    async with Runner() as runner:
        run = runner.start(graph, given, config)
        yield
        yield await run.result()


async def _awaited_later(graph, given, config):
    call = graph.ainvoke(given, config=config)
    yield
    yield await call


async def _streamed(graph, given, config):
    stream = graph.astream(given, config, stream_mode="values")
    yield
    yield [chunk async for chunk in stream][-1]


async def _batched(graph, given, config):
    call = graph.abatch([given], [config])
    yield
    yield (await call)[0]


async def _as_completed(graph, given, config):
    results = graph.batch_as_completed([given], config)
    yield
    yield dict(results)[0]


@pytest.mark.parametrize("path", [_queued, _awaited_later, _streamed, _batched, _as_completed])
@pytest.mark.parametrize("resumes", [False, True], ids=["input", "command"])
async def test_the_input_and_config_belong_to_the_run_from_the_moment_of_the_call(path, resumes):
    def node(state):
        return {"table": {"answer": interrupt("?") if resumes else [0]}}

    graph = in_a_row(a=node).compile(InMemorySaver())
    config, answer = {"configurable": {"thread_id": "t"}}, [0]
    patch = {"x": 1, "items": [1], "log": Overwrite([1])}
    if resumes:
        await graph.ainvoke({}, config)
    steps = path(graph, Command(update=patch, resume=answer) if resumes else patch, config)
    await anext(steps)
    patch["x"], config["configurable"]["thread_id"] = 2, "other"
    for items in patch["items"], patch["log"].value, answer:
        items.append(2)
    [result] = [result async for result in steps]
    assert result == {"x": 1, "items": [1], "log": [1], "total": 0, "table": {"answer": [0]}}
    assert (await graph.aget_state(THREAD)).values == result


def test_the_async_methods_still_say_that_they_are():
    graph = in_a_row(a=writes({})).compile()
    for method in graph.ainvoke, graph.abatch, graph.aupdate_state:
        assert inspect.iscoroutinefunction(method)
    assert list(inspect.signature(graph.ainvoke).parameters) == ["input", "config", "options"]
