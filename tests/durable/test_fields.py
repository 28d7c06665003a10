"""Ephemeral and untracked fields on a saved thread."""

import asyncio
from dataclasses import dataclass, field
from operator import or_
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, model_validator

from bsp_async import (
    START,
    Command,
    EphemeralValue,
    RetryPolicy,
    Send,
    SerializationError,
    UntrackedValue,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from tests.durable.kit import sketch
from tests.engine.kit import read
from tests.engine.test_fields import Checked, Client, Data, Model, Plain, schema_of, sees


def asking(seen):
    async def node(state):
        seen.append(state)
        interrupt("?")

    return node


async def stored(saver, thread):
    """The bytes of the root's checkpoints and records."""
    rows, last = await saver.list_checkpoints(thread, "", limit=99), await saver.load(thread)
    return b"".join([*(row.data for row in rows), *last.records.values()])


@pytest.mark.parametrize("durability", ["sync", "exit"])
async def test_an_expired_field_is_absent_when_loaded(saver, config, durability):
    nodes = {"a": sees([], {"hint": "a" * 500}), "b": sees([]), "c": asking([])}
    graph = sketch("START a b c", state=Plain, **nodes).compile(saver, interrupt_before=["b"])
    await graph.ainvoke({"n": 1}, config, durability=durability)
    assert (await graph.aget_state(config)).values == {"hint": "a" * 500, "n": 1}
    await graph.ainvoke(None, config, durability=durability)
    assert (await graph.aget_state(config)).values == {"n": 1}


@pytest.mark.parametrize("schema", [Plain, Data, Model, Checked])
@pytest.mark.parametrize("durability", ["sync", "exit"])
async def test_a_live_object_goes_everywhere_and_is_saved_nowhere(config, schema, durability):
    first, second, third, seen, sent = Client(), Client(), Client(), [], []

    async def sibling(state):
        return Command(update={"client": second}, goto=Send("last", state))

    nodes = {"ask": asking(seen), "sibling": sibling, "sent": asking(sent), "last": sees(sent)}
    builder = sketch("START ask, START sibling", state=schema, **nodes)
    builder.add_conditional_edges(START, lambda state: Send("sent", state))
    graph = builder.compile(InMemorySaver(), strict=True)
    paused = await graph.ainvoke({"client": first, "n": 1}, config, durability=durability)
    assert paused["client"] is second
    assert (await graph.aget_state(config)).values.get("client") is None
    answers = {question.id: True for question in paused["__interrupt__"]}
    command = Command(resume=answers, update={"client": third}, goto=Send("last", seen[0]))
    assert (await graph.ainvoke(command, config, durability=durability))["client"] is third
    assert [read(state, "client") for state in seen] == [first, third]
    clients = [s.get("client") if schema is Plain else s.client for s in sent]
    assert clients == [first, None, first, None]
    assert [read(state, "n") for state in sent] == [1] * 4


async def test_a_value_that_could_be_saved_is_not(saver, config, thread):
    class Login(BaseModel):
        token: str

    class State(BaseModel):
        login: Annotated[Login | None, UntrackedValue] = None
        note: str = ""

    patch = {"login": {"token": "secret"}, "note": "public"}
    nodes = {"a": sees([], patch), "b": asking([]), "c": asking([])}
    graph = sketch("START a, START b, START c", state=State, **nodes).compile(saver)
    for call in (
        lambda: graph.ainvoke(patch, config),
        lambda: graph.ainvoke(Command(update=patch), config),
        lambda: graph.aupdate_state(config, patch, as_node="b"),
        lambda: graph.aupdate_state(config, patch, as_node="c"),
    ):
        await call()
        assert b"public" in await stored(saver, thread)
        assert b"secret" not in await stored(saver, thread)


async def test_a_default_is_made_once_for_each_call_and_again_for_a_loaded_payload(config):
    @dataclass
    class State:
        client: Annotated[Client, UntrackedValue] = field(default_factory=Client)

    seen = []
    builder = sketch("START a", state=State, a=sees(seen), b=asking(seen))
    graph = builder.add_conditional_edges("a", lambda s: Send("b", s)).compile(InMemorySaver())
    await graph.ainvoke({}, config)
    await graph.ainvoke(Command(resume=True), config)
    before, sent, loaded = (state.client for state in seen)
    assert before is sent
    assert type(loaded) is Client
    assert loaded is not sent


async def test_the_error_for_an_unsavable_value_names_the_tracked_field(config):
    patch = {"client": Client(), "n": Client()}
    graph = sketch("START a", state=Plain, a=sees([], patch)).compile(InMemorySaver())
    for given in (patch, {}):
        with pytest.raises(SerializationError, match="field 'n'"):
            await graph.ainvoke(given, config)


async def test_a_subgraph_that_goes_on_is_given_its_parents_value_again(saver, config):
    first, second, seen = Client(), Client(), []
    nodes = {"x": sees([], {"client": Client(), "n": 1}), "y": asking(seen)}
    child = sketch("START x y", state=Plain, **nodes).compile()
    graph = sketch("START child", state=Plain, child=child).compile(saver)
    await graph.ainvoke({"client": first}, config)
    result = await graph.ainvoke(Command(resume=True, update={"client": second}), config)
    assert seen[-1] == result == {"client": second, "n": 1}


async def test_a_retried_subgraph_keeps_the_live_object_that_it_was_sent(config):
    client, seen = Client(), []

    async def flaky(state):
        seen.append(state)
        if len(seen) == 1:
            raise ConnectionError

    child = sketch("START x", state=Plain, x=flaky).compile()
    options = {"child": {"retry_policy": RetryPolicy(initial_interval=0, jitter=False)}}
    builder = sketch("", state=schema_of(n=int), options=options, child=child)
    builder.add_conditional_edges(START, lambda _: Send("child", {"client": client}))
    await builder.compile(InMemorySaver()).ainvoke({}, config)
    assert seen == [{"client": client}] * 2


async def test_a_field_that_becomes_untracked_loses_its_saved_value(saver, config):
    def graph_of(hint):
        return sketch("START a", state=schema_of(client=hint, n=int), a=asking([])).compile(saver)

    old, new = graph_of(Any), graph_of(Annotated[Any, UntrackedValue])
    await old.ainvoke({"client": "saved", "n": 1}, config)
    assert (await new.aget_state(config)).values == {"n": 1}
    assert await new.ainvoke(Command(resume=True), config) == {"n": 1}
    assert (await old.aget_state(config)).values == {"n": 1}


async def test_a_changed_model_is_checked_with_the_untracked_fields_default(config):
    class Changed(Model):
        n: float = 0

        @model_validator(mode="after")
        def check(self):
            assert self.client is None
            return self

    saver = InMemorySaver()
    old, new = (sketch("START a", state=s, a=asking([])).compile(saver) for s in (Model, Changed))
    await old.ainvoke({"client": Client(), "n": 1}, config)
    assert await new.ainvoke(Command(resume=True), config) == {
        "hint": "none",
        "client": None,
        "n": 1,
    }


async def test_a_commands_update_expires_nothing(config):
    seen = []
    graph = sketch("START a", state=Plain, a=asking(seen)).compile(InMemorySaver())
    await graph.ainvoke({"hint": "in"}, config)
    assert await graph.ainvoke(Command(resume=True, update={"n": 1}), config) == {"n": 1}
    assert seen[-1] == {"hint": "in", "n": 1}


async def test_an_update_for_one_task_leaves_the_field_to_its_siblings(config):
    seen, state = [], schema_of(hint=Annotated[str, EphemeralValue], tags=Annotated[set, or_])
    nodes = {"a": sees([], {"tags": {"a"}}), "b": asking([]), "c": asking(seen)}
    graph = sketch("START a, START b, START c", state=state, **nodes).compile(InMemorySaver())
    await graph.ainvoke({"hint": "in"}, config)
    await graph.aupdate_state(config, {"tags": {"b"}}, as_node="b")
    assert await graph.ainvoke(Command(resume=True), config) == {"tags": {"a", "b"}}
    assert seen[-1]["hint"] == "in"


async def test_an_update_as_the_input_reaches_the_first_node(config):
    seen = []
    graph = sketch("START a", state=Plain, a=sees(seen)).compile(InMemorySaver())
    await graph.aupdate_state(config, {"hint": "in"}, as_node="__input__")
    await graph.ainvoke(None, config)
    assert seen == [{"hint": "in"}]


async def test_an_update_whose_router_sends_a_live_object(config):
    builder = sketch("START a", state=Plain, a=sees([]), b=asking([]))
    graph = builder.add_conditional_edges("a", lambda s: Send("b", s)).compile(InMemorySaver())
    paused = await graph.ainvoke({"client": Client()}, config)
    await graph.aupdate_state(config, {"client": Client()}, as_node="a")
    assert list((await graph.aget_state(config)).interrupts) == list(paused["__interrupt__"])


@pytest.mark.parametrize("schema", [Plain, Data])
async def test_what_has_expired_in_a_subgraph_does_not_reach_its_parent(config, schema):
    nodes = {"x": sees([], {"hint": "x"}), "y": sees([], {"n": 1}), "z": asking([])}
    child = sketch("START x y z", state=schema, **nodes).compile()
    graph = sketch("START c", state=schema_of(hint=str, n=int), c=child).compile(InMemorySaver())
    await graph.ainvoke({"hint": "parent"}, config)
    assert await graph.ainvoke(Command(resume=True), config) == {"hint": "parent", "n": 1}


async def test_called_graphs_are_known_again_whatever_live_object_they_are_given(config):
    child = sketch("START x", state=Plain, x=lambda _: {"hint": interrupt("?")}).compile()
    order, results = [1, 2], {}

    async def call(n):
        results[n] = (await child.ainvoke({"n": n, "client": Client()}))["n"]

    async def both(state):
        order.reverse()
        await asyncio.gather(*map(call, order))

    graph = sketch("START both", state=Plain, both=both).compile(InMemorySaver())
    paused = await graph.ainvoke({}, config)
    await graph.ainvoke(Command(resume={q.id: "yes" for q in paused["__interrupt__"]}), config)
    assert results == {1: 1, 2: 2}
