"""Ephemeral and untracked fields, with no saver."""

import asyncio
import operator
import threading
from dataclasses import dataclass, field
from typing import Annotated, Any, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, model_validator

from bsp_async import (
    END,
    START,
    ArgumentTypeError,
    EphemeralValue,
    InvalidGraphError,
    InvalidUpdateError,
    Send,
    StateGraph,
    StateMutationWarning,
    UntrackedValue,
)
from tests.durable.kit import sketch
from tests.engine.kit import read
from tests.loops import idle


@dataclass
class Client:
    """A record, which `strict` would copy if it were in any other field."""

    lock: Any = field(default_factory=threading.Lock)
    calls: list = field(default_factory=list)


class Plain(TypedDict, total=False):
    hint: Annotated[str, EphemeralValue]
    client: Annotated[Any, UntrackedValue]
    n: int


@dataclass
class Data:
    hint: Annotated[str, EphemeralValue] = "none"
    client: Annotated[Any, UntrackedValue] = None
    n: int = 0


class Model(BaseModel):
    hint: Annotated[str, EphemeralValue] = "none"
    client: Annotated[Client | None, UntrackedValue] = None
    n: int = 0


class Checked(Model):
    @model_validator(mode="after")
    def check(self):
        return self


def schema_of(**fields):
    return TypedDict("Schema", fields)


def sees(seen, patch=None):
    async def node(state):
        seen.append(state)
        return patch

    return node


@pytest.mark.parametrize("schema", [Data, Model, Checked])
@pytest.mark.parametrize("patch", [None, {"n": 1}])
async def test_an_expired_field_has_its_default(schema, patch):
    seen = []
    nodes = {"a": sees(seen, {"hint": "a"}), "b": sees(seen, patch), "c": sees(seen)}
    builder = sketch("START a b c", state=schema, **nodes)
    builder.add_conditional_edges("b", lambda state: seen.append(state) or END)
    assert (await builder.compile().ainvoke({"hint": "in"}))["hint"] == "none"
    assert [state.hint for state in seen] == ["in", "a", "none", "none"]
    assert list(vars(seen[-1])) == list(vars(seen[0]))


async def test_a_required_field_that_has_expired_fails_only_a_node_that_is_shown_it():
    class Required(Checked):
        hint: Annotated[str, EphemeralValue]

    nodes = {"a": sees([], {"n": 1}), "b": sees([], {"n": 2})}
    narrow = {"b": {"input_schema": schema_of(n=int)}}
    graph = sketch("START a b", state=Required, options=narrow, **nodes).compile()
    assert await graph.ainvoke({"hint": "in"}) == {"client": None, "n": 2}
    with pytest.raises(InvalidUpdateError, match=r"Node 'b'.*hint.*defaults"):
        await sketch("START a b", state=Required, **nodes).compile().ainvoke({"hint": "in"})


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[str, object(), EphemeralValue, "private"],
        NotRequired[Annotated[str | None, EphemeralValue(str)]],
        Annotated[NotRequired[str], EphemeralValue(guard=False)],
        Annotated[str, EphemeralValue] | None,
    ],
)
async def test_each_spelling(hint):
    graph = sketch("START a", state=schema_of(hint=hint, n=int), a=sees([], {"n": 1})).compile()
    assert await graph.ainvoke({"hint": "in"}) == {"n": 1}


async def test_one_schema_declares_it_for_all():
    builder = StateGraph(schema_of(hint=str, n=int), input_schema=Plain)
    builder.add_node("a", sees([], {"n": 1})).add_edge(START, "a")
    assert await builder.compile().ainvoke({"hint": "in"}) == {"n": 1}


async def test_the_last_write_wins_in_a_model_whose_router_has_seen_the_first():
    class Last(BaseModel):
        v: Annotated[int, UntrackedValue(int, guard=False)] = 0

    nodes = {"a": sees([], {"v": "1"}), "b": sees([], {"v": "2"})}
    builder = sketch("START a, START b", state=Last, **nodes)
    builder.add_conditional_edges("a", lambda state: END)
    assert await builder.compile().ainvoke({}) == {"v": 2}


@pytest.mark.parametrize("schema", [Plain, Data, Model, Checked])
async def test_strict_hands_over_the_live_object_itself(schema):
    client, seen = Client(), []

    async def use(state):
        seen.append(read(state, "client"))
        seen[-1].calls.append("used")

    builder = sketch("START a", state=schema, a=use, sent=use)
    builder.add_conditional_edges("a", lambda state: Send("sent", state))
    result = await builder.compile(strict=True).ainvoke({"client": client})
    assert [found is client for found in (*seen, result["client"])] == [True] * 3
    assert client.calls == ["used", "used"]


async def test_a_container_in_an_untracked_field_is_isolated_like_any_other():
    graph = sketch("START a", state=Plain, a=lambda state: state["client"].update(k=1))
    with pytest.raises(StateMutationWarning, match="'client'"):
        await graph.compile(strict=True).ainvoke({"client": {}})


@pytest.mark.parametrize(("late", "expected"), [(None, [None]), ({"hint": "late"}, [None, "late"])])
async def test_an_early_node_does_not_see_an_expired_value(late, expected):
    seen, has_started = [], asyncio.Event()

    async def early(state):
        seen.append(state.get("hint"))
        has_started.set()
        return {"n": len(seen)}

    async def slow(state):
        await has_started.wait()
        return late

    options = {"early": {"speculative": True}}
    nodes = {"quick": sees([]), "slow": slow, "early": early}
    graph = sketch("START quick early, START slow", state=Plain, options=options, **nodes).compile()
    assert await graph.ainvoke({"hint": "in"}) == {"n": len(expected)}
    assert seen == expected


async def test_an_early_send_is_not_adopted_for_a_live_object_that_only_looks_the_same():
    clients, used, has_started = [], [], asyncio.Event()

    def send(state):
        clients.append(Client(lock=None))
        return Send("work", {"client": clients[-1]})

    async def work(state):
        used.append(state["client"])
        has_started.set()

    async def slow(state):
        await has_started.wait()
        await idle()

    options = {name: {"speculative": True} for name in ("b", "work")}
    nodes = {"a": sees([]), "b": sees([]), "slow": slow, "work": work}
    builder = sketch("START a b, START slow", state=Plain, options=options, **nodes)
    await builder.add_conditional_edges("b", send).compile().ainvoke({})
    assert len(clients) == 2
    assert used[-1] is clients[-1]


@pytest.mark.parametrize(
    ("state", "other", "message"),
    [
        (Annotated[list, EphemeralValue, operator.add], list, "both a reducer and EphemeralValue"),
        (Annotated[list, operator.add], Annotated[list, UntrackedValue], "reducer and Untracked"),
        (Annotated[int, EphemeralValue, UntrackedValue], int, "EphemeralValue and UntrackedValue"),
        (Annotated[int, UntrackedValue], Annotated[int, UntrackedValue(guard=False)], "Keep one"),
    ],
)
def test_declarations_that_contradict_each_other(state, other, message):
    with pytest.raises(InvalidGraphError, match=f"Field 'v'.*{message}"):
        builder = StateGraph(schema_of(v=state), output_schema=schema_of(v=other))
        builder.add_node("a", sees([])).add_edge(START, "a").compile()


def test_other_mistakes():
    with pytest.raises(InvalidGraphError, match="not for a whole state"):
        StateGraph(Annotated[dict, UntrackedValue])
    with pytest.raises(ArgumentTypeError, match="guard=False"):
        EphemeralValue(False)
