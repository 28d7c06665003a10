"""A write counts once and is never lost, however often it is merged and whatever it holds."""

import asyncio
import itertools
import logging
import operator
import threading
from collections import Counter, UserList, deque, namedtuple
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Annotated, Any, TypedDict

import numpy as np
import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr

from bsp_async import (
    END,
    START,
    Command,
    InvalidUpdateError,
    MessagesState,
    Overwrite,
    Send,
    StateGraph,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver

from .kit import State, chunks_of, in_a_row, side_by_side, writes

THREAD = {"configurable": {"thread_id": "t"}}
strictly = pytest.mark.parametrize("strict", [False, True], ids=["plain", "strict"])


def holding(kind, reducer):
    return TypedDict("Held", {"v": Annotated[kind, reducer], "other": int})


def edits(edit, name="v"):
    def node(state):
        edit(state[name])
        return {name: state[name]}

    return node


@strictly
@pytest.mark.parametrize("order", [("editor", "sibling"), ("sibling", "editor")])
@pytest.mark.parametrize(
    ("reducer", "start", "edit", "written", "expected"),
    [
        (operator.add, ["x"], lambda v: v.insert(0, "A"), ["B"], ["A", "x", "B"]),
        (operator.add, ["x", "y"], lambda v: v.pop(), ["B"], ["x", "B"]),
        (operator.add, [{"n": 1}], lambda v: v[0].update(n=2), ["B"], [{"n": 2}, "B"]),
        (operator.add, deque("x"), lambda v: v.append("A"), deque("B"), deque("xAB")),
        (operator.add, Counter("x"), lambda v: v.update("A"), Counter("x"), Counter("xxA")),
        (operator.or_, {"k": 1}, lambda v: v.update(a=1), {"k": 2}, {"k": 2, "a": 1}),
        (operator.or_, {"k": 1, "a": 1}, lambda v: v.pop("a"), {"k": 2}, {"k": 2}),
        (operator.or_, {1, 2}, lambda v: v.remove(1), {3}, {2, 3}),
        (lambda a, b: {**a, **b}, {"k": 1}, lambda v: v.update(a=1), {"k": 2}, {"k": 2, "a": 1}),
        (lambda a, b: sorted(a + b), ["x"], lambda v: v.append("y"), ["z"], ["x", "y", "z"]),
        (lambda a, b: a + b, [{"n": 1}], lambda v: v[0].update(n=2), ["B"], [{"n": 2}, "B"]),
    ],
)
def test_a_field_edited_in_place_and_returned_keeps_a_siblings_write(
    reducer, start, edit, written, expected, order, strict
):
    nodes = {"editor": edits(edit), "sibling": writes({"v": written})}
    builder = side_by_side(holding(type(start), reducer), **{name: nodes[name] for name in order})
    given = [dict(item) if type(item) is dict else item for item in start]
    given = given if type(start) is list else start
    assert builder.compile(strict=strict).invoke({"v": given})["v"] == expected


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda chat: chat.append(AIMessage("A")), ["new", "2", "A"]),
        (lambda chat: chat.__setitem__(1, AIMessage("A", id="2")), ["new", "A"]),
        (lambda chat: chat.insert(0, SystemMessage("A")), ["A", "new", "2"]),
        (lambda chat: chat.pop(), ["new"]),
        (lambda chat: chat.__setitem__(slice(None), [RemoveMessage("2")]), ["new"]),
    ],
)
def test_nor_does_an_edited_conversation_undo_a_siblings_revision(edit, expected):
    revises = writes({"messages": HumanMessage("new", id="1")})
    graph = side_by_side(MessagesState, a=revises, b=edits(edit, "messages")).compile()
    chat = graph.invoke({"messages": [HumanMessage("1", id="1"), AIMessage("2", id="2")]})
    assert [message.content for message in chat["messages"]] == expected


@pytest.mark.parametrize("in_subgraph", [False, True])
def test_nor_does_an_edit_that_was_saved_at_a_pause(in_subgraph):
    editor = edits(lambda log: log.insert(0, "A"), "log")
    if in_subgraph:
        editor = in_a_row(editor=editor, more=writes({"log": ["more"]})).compile()
    builder = side_by_side(a=editor, b=lambda state: {"log": [interrupt("?")]})
    graph = builder.compile(InMemorySaver())
    graph.invoke({"log": ["x"]}, THREAD)
    log = graph.invoke(Command(resume="B"), THREAD)["log"]
    assert log == ["A", "x", *["more"] * in_subgraph, "B"]


def test_two_edits_that_cannot_both_stand_are_refused_with_their_cause():
    graph = side_by_side(a=edits(list.pop, "log"), b=edits(list.reverse, "log")).compile()
    with pytest.raises(InvalidUpdateError, match="'a' and 'b' changed the field in place"):
        graph.invoke({"log": [1, 2]})


@dataclass
class Record:
    n: int = 0


class Model(BaseModel):
    n: int = 0


class Plain:
    def __init__(self):
        self.n, self.seen, self.lock = 0, [], threading.Lock()

    def add(self, amount):
        self.n += amount


@dataclass(slots=True)
class Slotted:
    n: int = 0


class Private(BaseModel):
    _n: int = PrivateAttr(0)
    n = property(lambda self: self._n)

    def add(self, amount):
        self._n += amount

    model_config = {"ignored_types": (property,)}


def _sets(current, new):
    current["k"].n += new
    return current


def _calls(current, new):
    current["k"].add(new)
    return current


def _delegates(current, new):
    return _sets(current, new)


def _appends(current, new):
    current["k"].seen.append(new)
    return current


def _in_a_tuple(current, new):
    current["k"][0].append(new)
    return current


def _adds(current, new):
    current["k"] += new
    return current


class _Helper:
    @staticmethod
    def add(total, part):
        total += part


def _has_it_added(current, new):
    _Helper.add(current["k"], new)
    return current


def _fills(current, new):
    current["k"][:] = current["k"] + new
    return current


def _extends(current, new):
    current["k"].extend([new])
    return current


def _by_name(current, new):
    getattr(current["k"], "seen", []).append(new)
    return current


class Summing(Record):
    def __iadd__(self, amount):
        self.n += amount
        return self


def _beside(builder, name, way):
    """Have the node's write merged once more than usual."""
    builder.add_node("straggler", _lingers).add_edge(START, "straggler").add_edge(START, name)
    if way == "router":
        builder.add_conditional_edges(name, lambda state: END)
    elif way == "lookahead":
        builder.add_node("next", lambda state: {}, speculative=True).add_edge(name, "next")
    return builder


async def _lingers(state):
    await asyncio.sleep(0.002)
    return {"other": 1}


@pytest.mark.parametrize("way", ["router", "lookahead", "subgraph"])
@pytest.mark.parametrize(
    ("make", "reducer", "read"),
    [
        *[(kind, _sets, lambda v: v.n) for kind in (Record, Model, Plain, Slotted)],
        (lambda: SimpleNamespace(n=0), _delegates, lambda v: v.n),
        *[(kind, _calls, lambda v: v.n) for kind in (Plain, Private)],
        (Plain, _appends, lambda v: sum(v.seen)),
        (lambda: ([],), _in_a_tuple, lambda v: sum(v[0])),
        (lambda: namedtuple("Pair", "items")([]), _in_a_tuple, lambda v: sum(v.items)),
        *[(lambda: np.zeros(2), fn, lambda v: v[0]) for fn in (_adds, _has_it_added, _fills)],
        (UserList, _extends, sum),
        (Plain, _by_name, lambda v: sum(v.seen)),
        (Summing, _adds, lambda v: v.n),
    ],
)
async def test_a_reducer_that_edits_in_place_applies_a_write_once(make, reducer, read, way):
    schema, node, given = holding(dict, reducer), writes({"v": 10}), make()
    if way == "subgraph":
        node = in_a_row(schema, inner=node).compile()
    graph = _beside(StateGraph(schema).add_node("a", node), "a", way).compile()
    chunks = await chunks_of(graph, {"v": Overwrite({"k": given})}, stream_mode="values")
    assert [read(chunk["v"]["k"]) for chunk in chunks[:2]] == [0, 10]
    assert read(given) == 0


def test_what_such_a_reducer_leaves_alone_keeps_its_identity():
    def visit(current, new):
        for item in new:
            if item in current:
                item.n = current[current.index(item)].n = 1
            else:
                current.append(item)
        return current

    kept, visited = Plain(), Plain()
    graph = in_a_row(holding(list, visit), a=writes({"v": [visited]})).compile()
    first, second = graph.invoke({"v": [kept, visited]})["v"]
    assert first is kept
    assert (second.n, visited.n, second.lock) == (1, 0, visited.lock)


def test_a_reducer_that_cannot_reach_into_its_items_is_given_them_uncopied():
    def extend(current, new):
        current.extend(item for item in new if not isinstance(item, str))
        return [*current, *map(id, current)]

    item = Model()
    graph = in_a_row(holding(list, extend), a=writes({})).compile()
    assert graph.invoke({"v": [item]})["v"] == [item, id(item)]


def test_nor_does_logging_or_reading_an_attribute_have_them_copied():
    clear, given = Plain(), []

    def merge(current, new):
        logging.getLogger("reducer").debug("merging")
        if new is clear:
            return []
        given.extend(item for item in new if item.metadata["source"])
        return current + new

    document = SimpleNamespace(metadata={"source": "web", "vector": [0.5]})
    graph = in_a_row(holding(list, merge), a=writes({"v": clear})).compile()
    assert graph.invoke({"v": [document]})["v"] == []
    assert [item is document for item in given] == [True]


class Numbers(BaseModel):
    v: list[int] = []
    other: int = 0


@pytest.mark.parametrize("way", ["router", "lookahead"])
@pytest.mark.parametrize("schema", [holding(list, lambda a, b: a + list(b)), Numbers])
@pytest.mark.parametrize(
    "lazy", [lambda: (n for n in (1, 2)), lambda: itertools.accumulate([1, 1])]
)
def test_an_iterator_is_not_used_up_by_the_first_merge(lazy, schema, way):
    builder = _beside(StateGraph(schema).add_node("a", lambda state: {"v": lazy()}), "a", way)
    assert builder.compile().invoke({})["v"] == [1, 2]


def test_nor_is_one_inside_a_dict():
    schema = holding(dict, lambda a, b: {key: list(items) for key, items in b.items()})
    builder = StateGraph(schema).add_node("a", lambda state: {"v": {"k": map(int, "12")}})
    assert _beside(builder, "a", "router").compile().invoke({})["v"] == {"k": [1, 2]}


@pytest.mark.parametrize("hint", [Any, Annotated[Iterator[int], lambda old, new: new]])
def test_an_iterator_that_is_the_fields_value_stays_one(hint):
    endless = (n for n in itertools.count())
    graph = in_a_row(TypedDict("Live", {"v": hint}), a=writes({"v": endless})).compile()
    assert graph.invoke({})["v"] is endless


_ids = itertools.count()


class Ticket(BaseModel):
    title: str
    price: float = 0
    id: int = Field(default_factory=lambda: next(_ids))


def _by_title(tickets):
    return sorted(tickets, key=lambda ticket: ticket.title)


def _append_one(current, new):
    current.append(new)
    return current


class Desk(BaseModel):
    one: Ticket | None = None
    many: Annotated[list[Ticket], operator.add] = []
    named: Annotated[dict[str, list[Ticket]], operator.or_] = {}
    single: Annotated[list[Ticket], _append_one] = []
    ordered: Annotated[list[Ticket], AfterValidator(_by_title), operator.add] = []
    linked: Annotated[list[int], operator.add] = []
    other: int = 0


def _ticket_ids(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [found for item in items for found in _ticket_ids(item)]
    return [value.id] if value.title != "sibling" else []


TICKETS = {
    "one": {"title": "a"},
    "many": [{"title": "a"}, {"title": "a"}],
    "named": {"k": [{"title": "a"}]},
    "ordered": [{"title": "a", "price": 1}, {"title": "b"}],
    "single": {"title": "a"},
}


@pytest.mark.parametrize(
    ("name", "way"),
    [
        *itertools.product(TICKETS, ["router", "lookahead", "pause"]),
        *[(name, "subgraph") for name in TICKETS if name != "single"],
    ],
)
def test_a_default_that_was_seen_early_is_the_one_that_is_stored(name, way):
    def link(state):
        return {"linked": _ticket_ids(state[name] if type(state) is dict else getattr(state, name))}

    async def straggler(state):
        await asyncio.sleep(0.002)
        sibling = {"many": [{"title": "sibling"}]} if name == "many" else {}
        return {"other": interrupt("?") if way == "pause" else 1, **sibling}

    first, reads = writes({name: TICKETS[name]}), TypedDict("Reads", {name: Any})
    if way == "subgraph":
        first = in_a_row(Desk, first=first, link=link).compile()
    builder = side_by_side(Desk, straggler=straggler, first=first)
    if way == "lookahead":
        builder.add_node(link, input_schema=reads, speculative=True).add_edge("first", "link")
    elif way != "subgraph":
        builder.add_node("link", lambda patch: patch)
        builder.add_conditional_edges("first", lambda state: Send("link", link(state)))
    graph = builder.compile(InMemorySaver())
    result = graph.invoke({}, THREAD)
    if way == "pause":
        shown = [result[name], graph.get_state(THREAD).values[name]]
        result = graph.invoke(Command(resume=1), THREAD)
        assert list(map(_ticket_ids, shown)) == [result["linked"]] * 2
    assert _ticket_ids(result[name]) == result["linked"] != []


@pytest.mark.parametrize("way", ["router", "lookahead"])
def test_a_plain_fields_validator_runs_once_for_a_write(way):
    checked = []

    class Stamped(BaseModel):
        v: Annotated[int, AfterValidator(lambda v: checked.append(v) or v * 2)] = 0
        other: int = 0

    builder = _beside(StateGraph(Stamped).add_node("a", writes({"v": 1})), "a", way)
    assert (builder.compile().invoke({})["v"], checked) == (2, [1])


@dataclass(eq=False)
class Unequal:
    tags: list = field(default_factory=list)


@strictly
@pytest.mark.parametrize("item", [Unequal(), float("nan"), np.zeros(2), Plain(), Private()])
@pytest.mark.parametrize("reducer", [operator.add, lambda a, b: a + b])
def test_a_state_that_is_only_handed_back_is_not_doubled(reducer, item, strict):
    builder = side_by_side(holding(list, reducer), a=lambda state: state, b=writes({"v": ["B"]}))
    assert len(builder.compile(strict=strict).invoke({"v": [item]})["v"]) == 2


def test_the_engines_own_state_is_not_what_an_overwrite_holds():
    reused = [1]
    graph = in_a_row(State, a=writes({"log": Overwrite(reused)}), b=lambda s: reused.append(2))
    assert graph.compile().invoke({})["log"] == [1]
