"""Threads that version 0.1 saved. Every later version must pass this on the same files."""

import pytest

from bsp_async import Command
from tests.durable.format_1 import make
from tests.durable.format_1.graph import INPUT, Point, Size, build
from tests.durable.kit import copy_of, history, open_saver
from tests.storage.values import shape

BEFORE = [*INPUT["log"], "first", "early"]
AFTER = [(Point(0, 0), None), (Point(0, 1), "yes"), "join", "extra", "last"]
INDEX = {(2, 3): "side", "join": None, "extra": None}


@pytest.fixture(params=["sqlite", "postgres"])
def old_saver(request):
    with open_saver(copy_of(make, request.param, request)) as saver:
        yield saver


def test_a_thread_paused_in_a_subgraph_opens_and_resumes(old_saver):
    ran, config = [], {"thread_id": "paused"}
    graph = build(old_saver, ran)
    state = graph.get_state(config, subgraphs=True)
    assert (state.status, state.next) == ("interrupted", ("child", "sent"))
    assert state.metadata["user"] == "ann" and state.tasks[0].state.next == ("ask",)
    assert [entry.metadata["step"] for entry in history(graph, config)] == [1, 0, -1]
    second, sent = state.interrupts
    assert (second.value, second.response_schema) == ({"second": Point(3, 4)}, {"type": "integer"})

    old_saver.prune("paused")
    done = graph.invoke(Command(resume={second.id: "5", sent.id: "yes"}), config)
    log = [*BEFORE, "edit", "inner", ((7,), (Size.LARGE, 5)), *AFTER]
    assert shape(done) == shape({**INPUT, "log": log, "index": INDEX})
    assert sorted(ran) == ["ask", "extra", "join", "last", "sent"]


def test_a_thread_updated_at_a_breakpoint_opens_and_resumes(old_saver):
    config = {"thread_id": "at a breakpoint \0"}
    graph = build(old_saver, [])
    assert len(old_saver.list_threads(status="interrupted", graph="orders")) == 2
    graph.update_state(config, {"log": ["again"]})
    first, sent = graph.invoke(None, config)["__interrupt__"]
    graph.invoke(Command(resume={first.id: 1, sent.id: "yes"}), config)
    log = [*BEFORE, "update", "again", "inner", ((7,), (1, 2)), *AFTER]
    assert graph.invoke(Command(resume=2), config)["log"] == log
