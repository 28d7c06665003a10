"""What is loaded is what the run had, types included."""

import copy
import datetime as dt
import operator
from collections import Counter, deque
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, TypedDict
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import strategies as st

from bsp_async import (
    END,
    START,
    Command,
    Overwrite,
    Send,
    SerializationError,
    StateGraph,
    add_messages,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from bsp_async.checkpoint._codec.codec import Codec
from tests.durable.kit import asks, check_examples, history, sketch
from tests.storage.values import Colour, Frozen, Inner, Outer, Point, shape

RICH = [
    (1, (2,)),
    {(1, 2), (3, 4)},
    {1: "int", (1, 2): "tuple", None: True},
    b"\0\xff",
    2**70,
    float("nan"),
    "nul \0 and lone \ud83d",
    dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    Decimal("1.10"),
    UUID(int=7),
    Path("a/b"),
    Colour.PAIR,
    deque([1], 3),
    Point(1, [2]),
    Frozen({"a": (1,)}),
    Outer(inner=Inner(item=Point(0))),
]


class Rich(TypedDict, total=False):
    log: Annotated[list, operator.add]
    note: Any
    classes: Point | Frozen | Outer


def test_rich_values_survive_in_every_place_that_is_saved(saver, config):
    def sent(payload, runtime):
        effect = runtime.once_sync("effect", effects.pop)
        return {"log": [payload, effect, interrupt(RICH), interrupt("last")]}

    effects = [RICH]
    builder = sketch("START side", state=Rich, side=lambda _: {"log": [RICH]}).add_node(sent)
    graph = builder.add_conditional_edges(START, lambda _: Send("sent", RICH)).compile(saver)
    graph.invoke({"note": RICH}, config)
    assert shape(graph.get_state(config).interrupts[0].value) == shape(RICH)
    graph.invoke(Command(resume=RICH), config)
    expected = {"log": [RICH] * 4 + [0], "note": RICH}
    assert shape(graph.invoke(Command(resume=0), config)) == shape(expected)
    assert shape(graph.get_state(config).values) == shape(expected)


def test_a_thread_id_may_hold_any_text(saver, thread):
    graph = sketch("START ask", ask=asks("?")).compile(saver)
    ids = [thread + text for text in ("\0", "\ud83d", "'; --", "\\x00", "|:", "é" * 5000)]
    for thread_id in ids:
        graph.invoke({"log": [thread_id]}, {"thread_id": thread_id})
    for thread_id in ids:
        assert graph.invoke(Command(resume=1), {"thread_id": thread_id})["log"] == [thread_id, 1]
    assert set(ids) <= {info.thread_id for info in saver.list_threads(status="done")}


def test_a_class_that_no_schema_names_must_be_listed(config):
    builder = sketch("START a", a=lambda _: {"note": Point(1)})
    with pytest.raises(SerializationError, match=r"field 'note'.*types="):
        builder.compile(InMemorySaver()).invoke({}, config)
    graph = builder.compile(InMemorySaver(types=[Point]))
    graph.invoke({}, config)
    assert type(graph.get_state(config).values["note"]) is Point


@pytest.mark.parametrize("filler", ["", "plain " * 100, "é" * 300])
def test_a_bytearray_among_plain_values_stays_one(config, filler):
    note = {"text": filler, "deep": [[bytearray(b"a")], b"a"]}
    graph = sketch("START a").compile(InMemorySaver())
    graph.invoke({"note": note}, config)
    assert shape(graph.get_state(config).values["note"]) == shape(note)


def test_a_state_that_is_one_value_pauses_and_resumes(saver, config):
    builder = sketch("START a", state=dict, a=lambda state: {**state, "ok": interrupt("?")})
    graph = builder.compile(saver)
    graph.invoke({"n": (1,)}, config)
    graph.update_state(config, {"n": (2,)})
    assert graph.invoke(Command(resume=True), config) == {"n": (2,), "ok": True}


def test_loading_calls_no_reducer(saver, config):
    def counting(old, new):
        calls["reducer"] += 1
        return old + new

    calls = Counter()
    state = TypedDict("Counted", {"log": Annotated[list, counting]})  # noqa: UP013
    graph = sketch("START a b c", state=state).compile(saver)
    graph.invoke({}, config)
    calls.clear()
    assert history(graph, config)[0].values == {"log": ["a", "b", "c"]} and not calls


def test_only_what_a_step_adds_is_encoded(config, monkeypatch):
    class Growing(TypedDict):
        untouched: Frozen
        items: Annotated[list, operator.add]
        index: Annotated[dict, operator.or_]

    def grow(state):
        return {"items": [Frozen(uuid4())], "index": {uuid4().hex: Frozen(uuid4())}}

    def lower(codec, value, depth):
        if type(value) is Frozen:
            encoded[value] += 1
        return real(codec, value, depth)

    encoded, real = Counter(), Codec._lower
    monkeypatch.setattr(Codec, "_lower", lower)
    graph = sketch("START a b c", state=Growing, a=grow, b=grow, c=grow).compile(InMemorySaver())
    graph.invoke({"untouched": Frozen(0)}, config)
    assert encoded.pop(Frozen(0)) == 2, "as the input, and as a field"
    assert list(encoded.values()) == [1] * 6


def test_a_nested_edit_by_a_finished_sibling_outlasts_a_pause(saver, config):
    def edit(state):
        state["log"][0]["seen"] = True
        return state

    graph = sketch("START edit, START ask", edit=edit, ask=asks("?")).compile(saver)
    graph.invoke({"log": [{}]}, config)
    assert graph.invoke(Command(resume=1), config) == {"log": [{"seen": True}, 1]}
    assert graph.get_state(config).values == {"log": [{"seen": True}, 1]}


def in_place(old, new):
    old.extend(new)
    return old


class Plain(TypedDict):
    lap: int
    items: Annotated[list[Any], operator.add]
    index: Annotated[dict[Any, Any], operator.or_]
    custom: Annotated[list[Any], in_place]
    text: Annotated[str, operator.add]
    chat: Annotated[list[Any], add_messages(format="dict")]
    last: dict[str, Any]


class Model(pydantic.BaseModel):
    lap: int = 0
    items: Annotated[list[dict[str, Any]], operator.add] = []
    index: Annotated[dict[Any, Any], operator.or_] = {}
    custom: Annotated[list[Any], in_place] = []
    text: Annotated[str, operator.add] = ""
    chat: Annotated[list[Any], add_messages(format="dict")] = []
    last: dict[str, Any] = {}
    size: float = 0

    @pydantic.model_validator(mode="after")
    def measure(self):
        self.size = len(self.items)
        return self


def edit_and_return(field, value, state, *, append=False):
    held = state[field]
    inner = (
        held if field == "last" else next(iter(held.values() if field == "index" else held), None)
    )
    if isinstance(inner, dict):
        inner.setdefault("deep", []).append(value)
    if append:
        held.append({"value": value})
    return {field: Overwrite(held) if field == "custom" else held}


MOVES = {
    "append": lambda value, _: {"items": [{"value": value}] * 2, "custom": [{"value": value}]},
    "merge": lambda value, _: {"index": {"first": {}, repr(value): value, 1: value}},
    "merge an equal key": lambda value, _: {"index": {True: value}},
    "overwrite": lambda value, _: {"items": Overwrite([{}]), "index": Overwrite({"x": {}})},
    "text": lambda value, _: {"text": repr(value)},
    "say": lambda value, _: {"chat": {"role": "user", "content": repr(value)}},
    "reword": lambda value, _: {"chat": [{"role": "user", "content": repr(value), "id": "same"}]},
    "replace": lambda value, _: {"last": {"value": value}},
    "edit an item": lambda value, state: edit_and_return("items", value, state),
    "edit and append": lambda value, state: edit_and_return("items", value, state, append=True),
    "edit an entry": lambda value, state: edit_and_return("index", value, state),
    "edit a message": lambda value, state: edit_and_return("chat", value, state),
    "edit under a reducer": lambda value, state: edit_and_return("custom", value, state),
    "edit a plain field": lambda value, state: edit_and_return("last", value, state),
}
scripts = st.lists(
    st.tuples(
        st.sampled_from(sorted(MOVES)), st.sampled_from([1, 1.0, True, (1,), "x" * 900, 2**70])
    ),
    min_size=1,
    max_size=14,
)


def test_each_checkpoint_loads_as_the_state_that_the_run_had(saver):
    check_examples(
        compare_checkpoints_with_the_run,
        saver,
        script=scripts,
        schema=st.sampled_from([Plain, Model]),
        durability=st.sampled_from(["sync", "async", "exit"]),
        pauses=st.booleans(),
    )


def compare_checkpoints_with_the_run(saver, script, schema, durability, pauses):
    def fields(state):
        return state if schema is Plain else vars(state)

    async def move(state):
        lap = fields(state)["lap"]
        seen.setdefault(lap, shape(copy.deepcopy(dict(sorted(fields(state).items())))))
        if pauses and lap == len(script) // 2:
            interrupt("?")
        name, value = script[lap]
        return {"lap": lap + 1, **MOVES[name](value, fields(state))}

    seen, config = {}, {"thread_id": uuid4()}
    builder = StateGraph(schema).add_node(move).add_edge(START, "move")
    builder.add_conditional_edges("move", lambda s: "move" if script[fields(s)["lap"] :] else END)
    graph = builder.compile(saver)
    final = graph.invoke({"lap": 0, "last": {}}, config, durability=durability)
    if pauses:
        final = graph.invoke(Command(resume=1), config, durability=durability)
    seen[len(script)] = shape(dict(sorted(final.items())))
    entries = history(graph, config, filter={"source": "loop"})
    assert len(entries) == (1 + pauses if durability == "exit" else len(script) + 1)
    for entry in entries:
        assert shape(dict(sorted(entry.values.items()))) == seen[entry.values["lap"]]
