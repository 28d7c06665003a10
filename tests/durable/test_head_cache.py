"""A saver's cache of thread heads changes no result."""

import gc
import operator
import tracemalloc
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from typing import Annotated, TypedDict
from uuid import uuid4
from weakref import ref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage

from bsp_async import END, START, Command, StateGraph, add_messages, interrupt
from bsp_async.checkpoint import Converter, InMemorySaver, PostgresSaver, SqliteSaver
from bsp_async.checkpoint import _heads as heads
from bsp_async.checkpoint._codec import kept_list
from bsp_async.checkpoint._requests import Claim, Load, Write
from tests.storage.values import thorough


@dataclass
class Note:
    text: str
    tags: list[str]


class Chat(TypedDict):
    messages: Annotated[list, add_messages]
    notes: Annotated[list[Note], operator.add]
    order: tuple


def reply(state):
    verb, number = state["order"]
    messages = state["messages"]
    chosen = messages[number % len(messages)]
    if verb == "fail":
        raise ZeroDivisionError
    if verb == "pause":
        interrupt("Go on?")
    if verb == "remove":
        return {"messages": [RemoveMessage(chosen.id)]}
    if verb == "replace":
        return {"messages": [AIMessage("again", id=chosen.id)]}
    if verb == "scribble":  # and keeps quiet about it
        chosen.additional_kwargs["seen"] = [number]
        return None
    return {"notes": [Note("n" * 80, [str(len(messages))])] * 3}


def chat(saver):
    graph = StateGraph(Chat).add_node(reply).add_edge(START, "reply").add_edge("reply", END)
    return graph.compile(saver)


def said(first, count):
    calls = [{"name": "look", "args": {"for": ["x"]}, "id": "c"}]
    return [
        AIMessage("a" * 80, id=str(n), tool_calls=calls) if n % 2 else HumanMessage("q", id=str(n))
        for n in range(first, first + count)
    ]


EDITS = {
    "content": lambda message: setattr(message, "content", "edited"),
    "empty dict": lambda message: message.response_metadata.update(edited=True),
    "deep": lambda message: [
        c["args"]["for"].append(1) for c in getattr(message, "tool_calls", ())
    ],
    "fields set": lambda message: message.model_fields_set.discard("id"),
    "extra": lambda message: setattr(message, "mood", "odd"),
}


class World:
    """Two replicas on one store, and a caller that holds on to what it gave and was given."""

    def __init__(self, savers):
        self.graphs = [chat(saver) for saver in savers]
        self.config = {"configurable": {"thread_id": uuid4().hex}}
        self.held = []
        self.count = 0

    def do(self, replica, verb, number):
        graph, config = self.graphs[replica], self.config
        if verb in EDITS:
            for state in self.held[-1 - number % 2 :][:1]:
                for message in state.get("messages", [])[number % 7 :: 7]:
                    EDITS[verb](message)
                for note in state.get("notes", [])[:1]:
                    note.tags.clear()
        elif verb == "let go":
            self.held.clear()
        elif verb == "prune":
            graph.checkpointer.prune(config["configurable"]["thread_id"], keep=1 + number % 4)
        elif verb == "delete":
            graph.checkpointer.delete_thread(config["configurable"]["thread_id"])
        elif verb == "read":
            self.held.append(graph.get_state(config).values)
        elif verb == "update":
            graph.update_state(config, {"messages": self.say(1)}, as_node="reply")
        elif verb == "resume":
            self.held.append(graph.invoke(Command(resume=True), config))
        else:
            if verb == "fork" and (past := list(graph.get_state_history(config, limit=9))):
                config = past[number % len(past)].config
            self.held.append(given := {"messages": self.say(1 + number % 20)})
            self.held.append(graph.invoke({**given, "order": (verb, number)}, config))
        del self.held[:-3]

    def say(self, count):
        self.count += count
        return said(self.count - count, count)

    def seen_after(self, step):
        try:
            self.do(*step)
        except Exception as error:
            return type(error)
        return [
            (
                [(vars(m), m.model_extra, m.model_fields_set) for m in held.get("messages", ())],
                held.get("notes"),
            )
            for held in self.held
        ]


VERBS = [
    *["add", "let go", "read"] * 4,
    *["remove", "replace", "scribble", "fail", "pause", "resume"],
    *["fork", "update", "prune", "delete", *EDITS],
]
STEPS = st.tuples(st.sampled_from([0, 0, 0, 1]), st.sampled_from(VERBS), st.integers(0, 99))


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(kept_list, "_PIECE_BYTES", 512)
    monkeypatch.setattr(kept_list, "_FEWEST_ITEMS", 2)


def replicas(kind, addresses, **options):
    if kind != "memory":
        make = SqliteSaver if kind == "sqlite" else PostgresSaver
        return [make(addresses(kind), **options) for _ in range(2)]
    first, second = InMemorySaver(**options), InMemorySaver(**options)
    second._tables = first._tables
    return [first, second]


@pytest.mark.parametrize(("kind", "examples"), [("memory", 40), ("sqlite", 8), ("postgres", 8)])
def test_it_gives_what_a_saver_with_no_cache_gives(addresses, small_pieces, kind, examples):
    @settings(thorough, max_examples=examples)
    @given(st.lists(STEPS, min_size=15, max_size=40))
    def compare(steps):
        cached, plain = World(savers), World(replicas("memory", None, cache_bytes=0))
        for step in [(0, "add", 19), *steps, (0, "read", 0), (1, "read", 0)]:
            assert cached.seen_after(step) == plain.seen_after(step)

    with ExitStack() as stack:
        savers = list(map(stack.enter_context, replicas(kind, addresses)))
        compare()


def ids_in(graph, config):
    return [id(message) for message in graph.get_state(config).values["messages"]]


def test_messages_that_nobody_holds_are_not_built_again(saver, config):
    graph = chat(saver)
    graph.invoke({"messages": said(0, 400), "order": ("add", 0)}, config)
    ids_in(graph, config)
    first = ids_in(graph, config)
    filler = said(0, 400)  # would take their addresses, had they been freed
    assert ids_in(graph, config)[:200] == first[:200]
    held = graph.get_state(config).values["messages"]
    assert {*map(id, held + filler)}.isdisjoint(ids_in(graph, config))


def test_a_weak_reference_counts_as_holding(config):
    graph = chat(InMemorySaver())
    graph.invoke({"messages": said(0, 400), "order": ("add", 0)}, config)
    for _ in range(3):
        watched = list(map(ref, graph.get_state(config).values["messages"]))
    fresh = graph.get_state(config).values["messages"]
    assert not any(old() is new for old, new in zip(watched, fresh, strict=True))


def test_only_the_latest_threads_keep_their_messages(monkeypatch):
    monkeypatch.setattr(heads, "_MOST_WITH_LISTS", 2)
    graph = chat(saver := InMemorySaver())

    def messages_alive():
        gc.collect()
        return sum(type(one) is HumanMessage for one in gc.get_objects())

    before, alive = messages_alive(), []
    for thread in "abcde":
        config = {"configurable": {"thread_id": thread}}
        graph.invoke({"messages": said(0, 400), "order": ("add", 0)}, config)
        assert [len(ids_in(graph, config)) for _ in range(2)] == [400, 400]
        alive.append(messages_alive() - before)
    assert alive[0] > 100 and alive[1:] == [2 * alive[0]] * 4
    assert all(map(saver._heads.row_of, "abcde"))
    assert len(ids_in(graph, {"configurable": {"thread_id": "a"}})) == 400
    saver._heads.forget()
    assert saver._heads._bytes == 0


def test_built_messages_make_room_before_a_thread_does():
    graph = chat(saver := InMemorySaver(cache_bytes=3_000_000))  # for one thread's messages
    for thread in "abcde":
        config = {"configurable": {"thread_id": thread}}
        graph.invoke({"messages": said(0, 400), "order": ("add", 0)}, config)
        assert [len(ids_in(graph, config)) for _ in range(2)] == [400, 400]
    assert all(map(saver._heads.row_of, "abcde")) and saver._heads._bytes <= 3_000_000


def test_a_converter_is_asked_at_every_load(config):
    class Tool:
        pass

    class State(TypedDict):
        calls: list

    known = {}
    saver = InMemorySaver(types=[Converter(Tool, save=lambda _: "search", load=known.get)])
    builder = StateGraph(State).add_node("a", lambda state: None).add_edge(START, "a")
    graph = builder.compile(saver)
    graph.invoke({"calls": [{"tool": Tool(), "text": "t" * 100} for _ in range(300)]}, config)
    for number in range(4):
        known["search"] = number
        assert {call["tool"] for call in graph.get_state(config).values["calls"]} == {number}


def test_it_holds_no_more_than_its_bytes():
    graph = chat(saver := InMemorySaver(cache_bytes=100_000))
    for thread in "abcdefgh":
        config = {"configurable": {"thread_id": thread}}
        graph.invoke({"messages": said(0, 100), "order": ("add", 0)}, config)
    assert 50_000 < saver._heads._bytes <= 100_000
    assert saver._heads.row_of("h") and not saver._heads.row_of("a")


@pytest.mark.parametrize(
    "held",
    [dict.fromkeys(range(2000), 1), [[{"n": n} for n in range(40)]] * 200, said(0, 200)],
    ids=["entries", "small rows", "messages"],
)
def test_it_counts_about_the_memory_that_it_holds(held):
    reducer = operator.or_ if type(held) is dict else lambda old, new: old or new
    hint, types = Annotated[type(held), reducer], {*map(type, said(0, 2))}

    class State(TypedDict):
        held: hint

    builder = StateGraph(State).add_node("a", lambda state: None).add_edge(START, "a")
    graph = builder.compile(saver := InMemorySaver(types=types))
    tracemalloc.start()
    try:
        for thread, value in product("abc", [held, *[{1: 2} if type(held) is dict else held] * 2]):
            graph.invoke({"held": value}, {"configurable": {"thread_id": thread}})
        gc.collect()
        counted, before = saver._heads._bytes, tracemalloc.get_traced_memory()[0]
        saver._heads.forget()
        assert 0.3 < (before - tracemalloc.get_traced_memory()[0]) / counted < 1.3
    finally:
        tracemalloc.stop()


def test_a_turn_asks_the_store_only_for_what_is_new(address, config, monkeypatch):
    ours, other = replicas("sqlite" if address.endswith(".db") else "postgres", lambda _: address)
    asked, turn = [], {"messages": said(400, 1), "order": ("add", 0)}

    def noted(send):
        async def call(request):
            answer = await send(request)
            asked.append((type(request), len(answer) if type(request) is Load else None))
            return answer

        return call

    with ours, other:
        chat(ours).invoke({"messages": said(0, 400), "order": ("add", 0)}, config)
        monkeypatch.setattr(ours, "_change", noted(ours._change))
        monkeypatch.setattr(ours, "_read", noted(ours._read))
        chat(ours).invoke(turn, config)
        assert asked == [(Claim, None), (Write, None), (Write, None)]
        assert ours.list_threads(status="running") == []
        chat(other).invoke(turn, config)
        asked.clear()
        chat(ours).invoke(turn, config)
        assert asked[1] == (Load, 4)  # the row that it knew, and the other's three
