"""Older checkpoints keep the questions that were asked and the errors that were raised."""

from dataclasses import dataclass

import pytest

from bsp_async import END, Command, InvalidResumeError, interrupt
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import asks, fails, history, open_saver, questions, sketch
from tests.recovery.first_contract import FirstContractSaver

BROKEN = "OSError('out of order')"


@pytest.fixture(params=["memory", "sqlite", "postgres", "first contract"])
def saver(request, savers):
    return FirstContractSaver() if request.param == "first contract" else savers(request.param)


def trail(graph, config):
    """Oldest first. Each entry must read the same by its id."""
    found = []
    for entry in history(graph, config)[::-1]:
        again = graph.get_state(entry.config)
        assert again.interrupts == entry.interrupts
        assert [task.error for task in again.tasks] == [task.error for task in entry.tasks]
        assert entry.interrupts == tuple(q for task in entry.tasks for q in task.interrupts)
        found += [
            (t.name, list(questions(t)), t.error) for t in entry.tasks if t.interrupts or t.error
        ]
    return found


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_questions_asked_in_turn_and_errors_outlast_their_step(saver, config, durability):
    graph = sketch("START a b c d", a=asks("one", "two"), c=fails(), d=asks("three")).compile(saver)
    graph.invoke({}, config, durability=durability)
    graph.invoke(None, config, durability=durability)  # asked again, and listed once
    graph.invoke(Command(resume=1), config, durability=durability)
    assert trail(graph, config) == [("a", ["two"], None)]  # the newest shows what is open
    with pytest.raises(OSError, match="out of order"):
        graph.invoke(Command(resume=2), config, durability=durability)
    graph.invoke(None, config, durability=durability)
    graph.invoke(Command(resume=3), config, durability=durability)
    expected = [("a", ["one", "two"], None), ("c", [], BROKEN), ("d", ["three"], None)]
    assert trail(graph, config) == expected
    assert not graph.get_state(config).interrupts


def test_each_level_keeps_a_subgraphs_questions(saver, config):
    child = sketch("START x y", x=asks("one"), y=asks("two")).compile()
    graph = sketch("START sub", sub=child).compile(saver)
    for given in ({}, Command(resume=1), Command(resume=2)):
        graph.invoke(given, config)
    assert trail(graph, config) == [("sub", ["one", "two"], None)]
    inner = history(graph, config)[1].tasks[0].state
    assert trail(graph, inner) == [("x", ["one"], None), ("y", ["two"], None)]


@pytest.mark.parametrize(
    "leave",
    [
        lambda graph, config: graph.invoke({"note": "quiet"}, config),
        lambda graph, config: graph.update_state(config, None, as_node=END),
        lambda graph, config: graph.update_state(config, {}, as_node="a"),
        lambda graph, config: graph.invoke({"note": "quiet"}, history(graph, config)[-1].config),
    ],
    ids=["new input", "cleared", "skipped", "branch"],
)
def test_a_question_that_was_never_answered_is_kept(saver, config, leave):
    def a(state):
        return {"log": [state.get("note") or (interrupt("one"), interrupt("two"))]}

    graph = sketch("START a", a=a).compile(saver)
    graph.invoke({}, config)
    graph.invoke(Command(resume=1), config)
    leave(graph, config)
    assert trail(graph, config) == [("a", ["one", "two"], None)]


def test_an_old_question_is_listed_by_any_query_but_takes_no_answer(saver, config):
    graph = sketch("START a b", a=asks("one")).compile(saver)
    [asked] = graph.invoke({}, config)["__interrupt__"]
    graph.invoke(Command(resume=1), config)
    [old] = history(graph, config, filter={"step": 0})
    assert old.interrupts == (asked,)
    assert history(graph, config, before=history(graph, config)[1].config)[0].interrupts == (asked,)
    with pytest.raises(InvalidResumeError):
        graph.invoke(Command(resume={asked.id: 2}), old.config)
    assert questions(graph.invoke(None, old.config))["one"] != asked.id


@dataclass
class Order:
    number: int


def test_a_question_whose_class_is_gone_stops_nothing(tmp_path, config):
    path = str(tmp_path / "threads.db")
    with open_saver(path, types=[Order]) as saver:
        graph = sketch("START a", a=asks(Order(7))).compile(saver)
        graph.invoke({}, config)
        graph.invoke(Command(resume=1), config)
        assert history(graph, config)[1].interrupts[0].value == Order(7)
    with open_saver(path) as saver:
        graph = sketch("START a").compile(saver)
        old = history(graph, config)[1]
        assert "7" in repr(old.interrupts[0].value)
        assert graph.invoke(None, old.config) == {"log": ["a"]}


def test_history_looks_for_no_trail_in_steps_that_had_none(config):
    class Counting(InMemorySaver):
        loads = 0

        async def load(self, *args):
            self.loads += 1
            return await super().load(*args)

    graph = sketch("START a b c d e f g h").compile(saver := Counting())
    graph.invoke({}, config)
    assert len(history(graph, config)) == 10
    assert saver.loads <= 3


def test_an_error_that_a_handler_took_is_kept(saver, config):
    handled = {"error_handler": lambda state: {"log": ["handled"]}}
    options = {"a": handled, "c": handled}
    builder = sketch("START a c, START b", options=options, a=fails(), b=asks("ok?"), c=fails())
    graph = builder.compile(saver)
    graph.invoke({}, config)
    assert [task.error for task in graph.get_state(config).tasks] == [None, None]
    graph.invoke(Command(resume=1), config)
    assert trail(graph, config) == [("a", [], BROKEN), ("b", ["ok?"], None), ("c", [], BROKEN)]


def test_a_trail_is_pruned_with_its_checkpoint(saver, config, thread):
    graph = sketch("START a b", a=asks("one"), b=asks("two")).compile(saver)
    for given in ({}, Command(resume=1), Command(resume=2)):
        graph.invoke(given, config)
    saver.prune(thread, keep=2)
    assert trail(graph, config) == [("b", ["two"], None)]
