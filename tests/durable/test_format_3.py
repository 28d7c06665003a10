"""Threads saved in format 3. Every later version must pass this on the same files."""

import pytest

from bsp_async import CheckpointError, Command, Runner
from tests.durable.format_3 import make
from tests.durable.format_3.make import build_waits, on
from tests.durable.kit import copy_of, open_saver
from tests.durable.test_format_2 import (  # noqa: F401 (the same threads are here too)
    test_a_stopped_thread_keeps_its_approval_and_its_callers_breakpoint,
    test_a_thread_paused_in_a_subgraph_opens_and_resumes,
    test_a_thread_updated_at_a_breakpoint_opens_and_resumes,
)
from tests.long_runs.kit import reaches


@pytest.fixture(params=["sqlite", "postgres"])
def old_saver(request):
    with open_saver(copy_of(make, request.param, request)) as saver:
        yield saver


async def test_queued_runs_and_timers_go_on(old_saver):
    graph = build_waits(old_saver)
    async with Runner() as runner:
        runner.watch(graph)
        again = await runner.submit(graph, {"log": ["again"]}, on("done"), key="done")
        assert await again.result() == {"log": ["no shop"]}
        second = await runner.find(graph, key="second")
        assert await second.result() == {"log": ["first", "north", "second", "north"]}
        assert (await reaches(graph, on("asleep"), "done")).values == {"log": ["no shop"]}
        assert (await reaches(graph, on("expired"), "done")).values == {"log": ["too late"]}
        assert await (await runner.find(graph, key="delayed")).status() == "queued"


def test_a_question_keeps_its_deadline_and_its_signal(old_saver):
    graph, config = build_waits(old_saver), on("asking")
    [question] = graph.get_state(config).interrupts
    assert (question.value, question.expires_at.year) == ("Refund?", 2126)
    assert [signal.patch for signal in graph.get_signals(config)] == [{"note": "paid"}]
    graph.invoke(Command(resume="early"), config)  # the reminder's answer must not stand in
    assert graph.invoke(Command(resume="yes"), config) == {"log": ["yes"], "note": "paid"}


def test_a_thread_keeps_its_version(old_saver):
    with pytest.raises(CheckpointError, match="saved by version 2"):
        build_waits(old_saver, version=1).get_state(on("done"))
