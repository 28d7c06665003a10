import enum
import re
from collections import Counter
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import pydantic
import pytest

from bsp_async import (
    END,
    START,
    Command,
    EmptyInputError,
    InvalidResumeError,
    NoCheckpointerError,
    Send,
    SerializationError,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import asks, history, questions, sketch
from tests.engine.kit import turns


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_pause_keeps_its_siblings_and_holds_their_successors(saver, config, durability):
    calls = Counter()
    graph = sketch("START ask after, START side next", calls, ask=asks("ok?")).compile(saver)
    paused = graph.invoke({"log": []}, config, durability=durability)
    [question] = paused.pop("__interrupt__")
    assert paused == {"log": ["side"]}
    assert question.value == "ok?" and re.fullmatch("[0-9a-f]{32}", question.id)
    state = graph.get_state(config)
    assert (state.values, state.next, state.status) == (paused, ("ask",), "interrupted")
    assert state.interrupts == state.tasks[0].interrupts == (question,)
    assert state.tasks[1].result == {"log": ["side"]}

    done = graph.invoke(Command(resume="yes"), config, durability=durability)
    assert done == {"log": ["yes", "side", "after", "next"]}
    assert calls == {"ask": 2, "side": 1, "after": 1, "next": 1}
    state = graph.get_state(config)
    assert (state.values, state.next, state.interrupts, state.status) == (done, (), (), "done")


def test_one_nodes_questions_are_answered_in_turn_and_none_reruns_it(saver, config):
    graph = sketch("START ask", ask=asks("first", "second")).compile(saver)
    first = questions(graph.invoke({}, config))
    assert questions(graph.invoke(None, config)) == first
    second = questions(graph.invoke(Command(resume=1), config))
    assert list(second) == ["second"] and second["second"] != first["first"]
    with pytest.raises(InvalidResumeError, match="already answered"):
        graph.invoke(Command(resume={first["first"]: "again"}), config)
    assert graph.invoke(Command(resume=2), config) == {"log": [1, 2]}
    assert len(history(graph, config)) == 3


def test_parallel_pauses_are_answered_by_id_and_the_others_stay_parked(saver, config):
    calls = Counter()
    graph = sketch("START a, START b", calls, a=asks("a?"), b=asks("b?")).compile(saver)
    ids = questions(graph.invoke({}, config))
    with pytest.raises(InvalidResumeError, match="2 open interrupts"):
        graph.invoke(Command(resume="which?"), config)
    with pytest.raises(InvalidResumeError, match="0" * 32):
        graph.invoke(Command(resume={ids["a?"]: 1, "0" * 32: 2}), config)
    assert questions(graph.get_state(config)) == ids
    assert graph.get_state(config).status == "interrupted"

    assert questions(graph.invoke(Command(resume={ids["b?"]: "B"}), config)) == {"a?": ids["a?"]}
    assert calls == {"a": 1, "b": 2}
    assert graph.invoke(Command(resume="A"), config) == {"log": ["A", "B"]}


def test_each_send_has_a_question_of_its_own(saver, config):
    builder = sketch("review", review=lambda item: {"log": [(item, interrupt(item))]})
    builder.add_conditional_edges(START, lambda _: [Send("review", n) for n in range(3)])
    graph = builder.compile(saver)
    ids = questions(graph.invoke({}, config))
    assert [task.path for task in graph.get_state(config).tasks] == [
        ("__pregel_push", n, False) for n in range(3)
    ]
    graph.invoke(Command(resume={ids[2]: "c"}), config)
    done = graph.invoke(Command(resume={ids[0]: "a", ids[1]: None}), config)
    assert done == {"log": [(0, "a"), (1, None), (2, "c")]}


@pytest.mark.parametrize("answer", [None, False, 0, "", [], {}, {"not an id": 1}])
def test_any_value_is_an_answer(config, answer):
    graph = sketch("START ask", ask=asks("?", "again?")).compile(InMemorySaver())
    graph.invoke({}, config)
    graph.invoke(Command(resume=answer), config)
    assert repr(graph.invoke(Command(resume=1), config)) == repr({"log": [answer, 1]})


def test_a_node_in_a_loop_asks_anew_on_each_lap(saver, config):
    builder = sketch("START ask", ask=asks("more?"))
    builder.add_conditional_edges("ask", lambda state: "ask" if state["log"][-1] else END)
    graph = builder.compile(saver)
    first = questions(graph.invoke({}, config))
    assert questions(graph.invoke(Command(resume=True), config)).keys() == first.keys()
    assert questions(graph.get_state(config)) != first
    assert graph.invoke(Command(resume=False), config) == {"log": [True, False]}


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("source", ["START", "a"])
def test_a_router_may_pause(saver, config, source, durability):
    builder = sketch("START a, left, right" if source == "a" else "left, right")
    builder.add_conditional_edges(START if source == "START" else "a", lambda _: interrupt("way?"))
    graph = builder.compile(saver)
    assert list(questions(graph.invoke({"log": ["in"]}, config, durability=durability))) == ["way?"]
    expected = ["in", "a", "right"] if source == "a" else ["in", "right"]
    assert graph.invoke(Command(resume="right"), config) == {"log": expected}


def test_except_exception_does_not_swallow_a_pause(config):
    def careless(state):
        try:
            return {"note": interrupt("?")}
        except Exception:
            return {"note": "swallowed"}

    graph = sketch("START a", a=careless).compile(InMemorySaver())
    assert list(questions(graph.invoke({}, config))) == ["?"]


def test_a_pause_with_no_saver_says_how_to_add_one():
    with pytest.raises(NoCheckpointerError, match=r"checkpointer=InMemorySaver\(\)"):
        sketch("START ask", ask=asks("?")).compile().invoke({})


def test_there_is_nothing_to_resume_on_an_unknown_or_finished_thread(saver, config, thread):
    graph = sketch("START a").compile(saver)
    with pytest.raises(InvalidResumeError, match="is unknown"):
        graph.invoke(Command(resume=1), config)
    with pytest.raises(EmptyInputError, match="no saved run"):
        graph.invoke(None, config)
    assert graph.get_state(config).status is None
    assert thread not in [info.thread_id for info in saver.list_threads()]
    graph.invoke({}, config)
    with pytest.raises(InvalidResumeError, match="has finished"):
        graph.invoke(Command(resume=1), config)
    assert graph.invoke(None, config) == {"log": ["a"]}
    assert graph.get_state(config).status == "done"


def test_a_resume_streams_saved_siblings_as_cached(saver, config):
    graph = sketch("START ask, START side", ask=asks("?")).compile(saver)
    chunks = list(graph.stream({}, config))
    assert {"side": {"log": ["side"]}} in chunks
    assert {"__interrupt__": graph.get_state(config).interrupts} in chunks
    chunks = list(graph.stream(Command(resume="!"), config))
    assert {"side": {"log": ["side"]}, "__metadata__": {"cached": True}} in chunks
    assert {"ask": {"log": ["!"]}} in chunks and len(chunks) == 2


def test_new_input_drops_the_question_and_keeps_finished_siblings(saver, config):
    graph = sketch("START ask, START side", ask=asks("?")).compile(saver)
    old = questions(graph.invoke({}, config))
    again = graph.invoke({"log": ["new"]}, config)
    assert again["log"] == ["side", "new", "side"] and questions(again) != old
    assert graph.invoke(Command(resume="!"), config)["log"] == ["side", "new", "!", "side"]


@pytest.mark.parametrize("waits", [{"join": "all"}, {"defer": True}])
@pytest.mark.parametrize("paths", ["START a b j", "START a b j, START j"])
def test_a_join_that_a_goto_names_still_waits_and_runs_once(saver, config, paths, waits):
    graph = sketch(paths, options={"j": waits}, a=asks("1", "2")).compile(saver)
    graph.invoke({}, config)
    graph.invoke(Command(resume="x", goto="j"), config)
    assert graph.invoke(Command(resume="y"), config) == {"log": ["x", "y", "b", "j"]}


def test_one_that_nothing_else_triggers_is_not_forgotten_at_a_pause(saver, config):
    builder = sketch("START a b", options={"j": {"defer": True}}, a=asks("1", "2"), j=None)
    graph = builder.compile(saver)
    graph.invoke({}, config)
    graph.invoke(Command(resume="x", goto="j"), config)
    assert graph.invoke(Command(resume="y"), config) == {"log": ["x", "y", "b", "j"]}


def test_a_resume_may_bring_an_update_and_a_goto(saver, config):
    def ask(state):
        return {"log": [(state.get("note"), interrupt("1"), interrupt("2"))]}

    graph = sketch("START ask, extra, sent", ask=ask, sent=lambda n: {"log": [n]}).compile(saver)
    graph.invoke({}, config)
    goto = ["extra", Send("sent", 7)]
    graph.invoke(Command(resume="a", update={"note": "edited", "log": ["u"]}, goto=goto), config)
    assert graph.get_state(config).values == {"log": ["u", "extra", 7], "note": "edited"}
    done = graph.invoke(Command(resume="b", goto=Send("sent", 8)), config)
    assert done["log"] == ["u", ("edited", "a", "b"), "extra", 7, 8]
    assert graph.get_state(config).values == done


def test_a_command_can_edit_or_continue_a_finished_thread(saver, config):
    graph = sketch("START a, b c").compile(saver)
    graph.invoke({}, config)
    assert graph.invoke(Command(update={"log": ["u"]}), config) == {"log": ["a", "u"]}
    assert graph.get_state(config).values == {"log": ["a", "u"]}
    assert graph.invoke(Command(goto="b"), config) == {"log": ["a", "u", "b", "c"]}
    assert graph.get_state(config).values == {"log": ["a", "u", "b", "c"]}


def test_a_node_that_fails_on_an_answer_can_be_given_another(saver, config):
    graph = sketch("START a", a=lambda _: {"note": 1 / interrupt("divisor?")}).compile(saver)
    graph.invoke({}, config)
    for retry in (Command(resume=0), None):
        with pytest.raises(ZeroDivisionError):
            graph.invoke(retry, config)
    assert graph.invoke(Command(resume=4), config)["note"] == 0.25


def test_an_answer_that_the_state_rejects_can_be_corrected(saver, config):
    class Person(pydantic.BaseModel):
        age: int = 0

    graph = sketch("START a", state=Person, a=lambda _: {"age": interrupt("age?")}).compile(saver)
    graph.invoke({}, config)
    with pytest.raises(pydantic.ValidationError):
        graph.invoke(Command(resume="old"), config)
    assert graph.invoke(Command(resume="40"), config) == {"age": 40}


def test_a_question_or_answer_that_cannot_be_saved_is_named(saver, config):
    values = iter([object(), "fine", "fine"])
    graph = sketch("START a", a=lambda _: {"note": interrupt(next(values))}).compile(saver)
    with pytest.raises(SerializationError, match=r"interrupt\(\) value of node 'a'"):
        graph.invoke({}, config)
    assert "SerializationError" in graph.get_state(config).tasks[0].error
    graph.invoke(None, config)
    with pytest.raises(SerializationError, match="the resume value"):
        graph.invoke(Command(resume=object()), config)
    assert graph.invoke(Command(resume=1), config)["note"] == 1


class Size(enum.Enum):
    SMALL = "s"


class Order(pydantic.BaseModel):
    count: int
    size: Size = Size.SMALL


@dataclass
class Point:
    count: int


class Line(TypedDict):
    count: int


class Basket(TypedDict):
    lines: list[Line]
    gift: NotRequired[Line | None]


@pytest.mark.parametrize(
    ("schema", "bad", "good", "received"),
    [
        (Order, {"count": "many"}, {"count": "2"}, Order(count=2)),
        (Order, 5, Order(count=2), Order(count=2)),
        (Point, {}, Point(1), Point(1)),
        (Size, "xl", Size.SMALL, Size.SMALL),
        (Basket, {"lines": [{}]}, {"lines": [{"count": "1"}]}, {"lines": [{"count": 1}]}),
        (bool, "perhaps", False, False),
        ({"type": "integer", "minimum": 1}, 0, 3, 3),
    ],
)
def test_a_response_schema_is_shown_and_enforced(config, schema, bad, good, received):
    def ask(state):
        seen.append(interrupt("?", response_schema=schema))
        interrupt("once more, so that the answer is loaded")

    seen = []
    graph = sketch("START a", a=ask).compile(InMemorySaver())
    [question] = graph.invoke({}, config)["__interrupt__"]
    assert "type" in question.response_schema
    with pytest.raises(pydantic.ValidationError, match="still open") as raised:
        graph.invoke(Command(resume=bad), config)
    assert isinstance(raised.value, InvalidResumeError)
    state = graph.get_state(config)
    assert (state.interrupts, state.status) == ((question,), "interrupted")
    graph.invoke(Command(resume=good), config)
    graph.invoke(Command(resume="done"), config)
    assert seen == [received, received]


@pytest.mark.parametrize("schema", [[1], "text", object(), {"type": "nonsense"}])
def test_a_response_schema_that_is_none_is_an_error(config, schema):
    graph = sketch("START a", a=asks("?", response_schema=schema)).compile(InMemorySaver())
    with pytest.raises(TypeError, match="response_schema"):
        graph.invoke({}, config)


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_bad_answers_reopen_only_their_own_questions(saver, config, durability):
    async def slow(state):
        answer = interrupt("c", response_schema=int)
        await turns()  # after its siblings
        return {"log": [answer]}

    nodes = {name: asks(name, response_schema=int) for name in "ab"}
    graph = sketch("START a, START b, START c", c=slow, **nodes).compile(saver)
    ids = questions(graph.invoke({}, config))
    with pytest.raises(InvalidResumeError):
        answers = {ids["a"]: "x", ids["b"]: "y", ids["c"]: 3}
        graph.invoke(Command(resume=answers), config, durability=durability)
    assert graph.get_state(config).next == ("a", "b") == tuple(questions(graph.get_state(config)))
    assert graph.invoke(Command(resume={ids["a"]: 1, ids["b"]: 2}), config) == {"log": [1, 2, 3]}


def test_the_update_that_came_with_a_bad_answer_is_taken_back(saver, config):
    graph = sketch("START a", a=asks("?", response_schema=int)).compile(saver)
    graph.invoke({}, config)
    with pytest.raises(InvalidResumeError):
        graph.invoke(Command(resume="x", update={"log": ["u"]}), config)
    assert graph.invoke(Command(resume=1, update={"log": ["u"]}), config) == {"log": ["u", 1]}


async def test_an_answer_writes_nothing_for_the_tasks_that_stay_paused(config):
    written = []

    class Watching(InMemorySaver):
        async def write(self, lease, rows):
            written.extend(getattr(row, "key", "checkpoint") for row in rows)
            await super().write(lease, rows)

    graph = sketch("START a, START b", a=asks("a?"), b=asks("b?")).compile(Watching())
    first, _ = (await graph.ainvoke({}, config))["__interrupt__"]
    written.clear()
    await graph.ainvoke(Command(resume={first.id: "yes"}), config)
    assert written == [f"answer:{first.id}", f"asked:{first.id}", "result:a"]
