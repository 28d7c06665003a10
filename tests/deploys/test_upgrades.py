import operator
import uuid
from collections import Counter
from dataclasses import dataclass, make_dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import AfterValidator, BaseModel

from bsp_async import (
    START,
    CheckpointError,
    Command,
    Overwrite,
    Send,
    SerializationError,
    StateGraph,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from tests.deploys.kit import One, Two, all_stored, first, guarded, second, strict, tolerant
from tests.durable.kit import fails, history, sketch

UPGRADED = {"events": ["draft"], "cents": 250, "currency": "EUR"}
ANSWERED = UPGRADED | {"events": ["draft", ("yes", 250)]}


def unwanted(values):
    raise AssertionError("it was upgraded again")


def waiting(state, saver, **options):
    """A graph that only pauses."""
    builder = sketch("START wait", state=state, wait=lambda state: interrupt("ok?") and None)
    return builder.compile(saver, **options)


async def test_a_thread_is_upgraded_as_it_is_read_and_saved_so_at_its_next_write(
    saver, thread, config
):
    await first(saver).ainvoke({"price": 2.5}, config)
    before = await all_stored(saver, thread)
    assert (await second(saver).aget_state(config)).values == UPGRADED
    assert await all_stored(saver, thread) == before
    assert await second(saver).ainvoke(Command(resume="yes"), config) == ANSWERED
    assert (await second(saver, unwanted).aget_state(config)).values == ANSWERED


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_step_that_pauses_again_keeps_what_the_upgrade_made(saver, config, durability):
    def with_id(values):
        return strict(values) | {"currency": uuid.uuid4().hex}

    def review(state):
        return {"events": [interrupt("ok?"), interrupt(state["currency"]), state["currency"]]}

    first(saver).invoke({"price": 2.5}, config)
    graph = second(saver, with_id, review=review)
    [asked] = graph.invoke(Command(resume=1), config, durability=durability)["__interrupt__"]
    graph = second(saver, unwanted, review=review)
    assert graph.get_state(config).values["currency"] == asked.value
    result = graph.invoke(Command(resume=2), config, durability=durability)
    assert result == {"events": ["draft", 1, 2, asked.value], "cents": 250, "currency": asked.value}
    assert graph.get_state(config).values == result


def test_upgrades_chain_from_wherever_a_thread_is(saver, config):
    def at(version):
        steps = {n: lambda v, n=n: {"price": v["price"] * 10 + n} for n in (1, 2, 4) if n < version}
        return waiting(One, saver, version=version, upgrades=steps)

    at(1).invoke({"price": 9}, config)
    assert at(5).get_state(config).values["price"] == 9124
    at(2).invoke(None, config)  # asks again, so only records are written
    assert at(5).get_state(config).values["price"] == 9124
    at(3).invoke(Command(resume=1), config)
    assert at(5).get_state(config).values["price"] == 9124


def test_a_new_input_and_an_update_go_on_from_upgraded_values(saver, thread):
    for name in ("input", "update"):
        first(saver).invoke({"price": 2.5}, {"thread_id": thread + name})
    graph = second(saver)
    assert graph.invoke({}, {"thread_id": thread + "input"})["events"] == ["draft", "draft"]
    graph.update_state({"thread_id": thread + "update"}, {"cents": 7})
    later = second(saver, unwanted)
    assert later.get_state({"thread_id": thread + "input"}).values["cents"] == 250
    assert later.get_state({"thread_id": thread + "update"}).values == UPGRADED | {"cents": 7}


@pytest.mark.parametrize("upgrade", [strict, tolerant])
def test_history_is_upgraded_and_can_be_replayed_from_any_checkpoint(saver, config, upgrade):
    first(saver).invoke({"price": 2.5}, config)
    graph = second(saver, upgrade)
    graph.invoke(Command(resume="yes"), config)
    past = history(graph, config)
    assert [snapshot.values.get("cents") for snapshot in past] == [250, 250, 250, None]
    assert not any({"log", "price"} & snapshot.values.keys() for snapshot in past)
    for snapshot in past[1:]:
        graph.invoke(None, snapshot.config)
        assert graph.invoke(Command(resume="yes"), config) == ANSWERED


def test_a_past_that_the_function_cannot_take_is_shown_as_it_was_saved(config):
    saver = InMemorySaver()
    first(saver, draft=lambda state: {"price": 2.5}).invoke({}, config)
    values = [snapshot.values for snapshot in history(second(saver), config)]
    assert values[0]["cents"] == 250
    assert values[1] == {"events": [], "log": []}


@pytest.mark.parametrize("upgrade", [strict, tolerant])
@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        ({"log": ["draft"]}, {"events": ["draft", "draft"]}),  # equal to the state's
        ({"price": 0.0}, {"cents": 0}),
        ({"price": 4.0, "log": Overwrite(["new"])}, {"cents": 400, "events": ["new"]}),
        ({}, {}),
    ],
)
def test_a_finished_tasks_patch_is_upgraded_and_gains_no_default(
    saver, config, upgrade, patch, expected
):
    paths, calls = "START draft review, draft side", Counter()

    def review(state):
        return {"currency": interrupt("ok?")}  # which would clash with a default in the patch

    first(saver, paths, side=lambda state: patch).invoke({"price": 2.5}, config)
    graph = second(saver, upgrade, paths, calls, review=review)
    assert graph.get_state(config).values == UPGRADED | expected
    graph.invoke(None, config)
    assert graph.invoke(Command(resume="USD"), config) == UPGRADED | expected | {"currency": "USD"}
    assert calls == {"review": 2}


def test_a_function_that_returns_early_puts_none_of_the_state_in_a_patch(config):
    saver, paths = InMemorySaver(), "START draft review, draft side"
    first(saver, paths, side=lambda state: {"price": 4.0}).invoke({"price": 2.5}, config)
    state = second(saver, guarded, paths).get_state(config)
    assert state.tasks[1].result == {"cents": 400}
    assert state.values == UPGRADED | {"cents": 400}


def test_a_patch_gains_what_a_function_works_out_from_it(config):
    def upgrade(values):
        return values | ({"note": "priced"} if "price" in values else {})

    saver, paths = InMemorySaver(), "START draft review, draft side"
    first(saver, paths, side=lambda state: {"price": 4.0}).invoke({}, config)
    graph = sketch(paths).compile(saver, version=2, upgrades={1: upgrade})
    assert graph.get_state(config).values["note"] == "priced"


def test_what_a_function_adds_to_a_reducers_field_is_added_once(config):
    def upgrade(values):
        note = f"{len(values['log'])} before"
        return values | {"log": [*values["log"], "upgraded"], "note": note}

    saver, builder = InMemorySaver(), sketch("START a, START b, START c", c=fails())
    with pytest.raises(OSError, match="out of order"):
        builder.compile(saver).invoke({"log": ["x", "y"]}, config)
    result = builder.compile(saver, version=2, upgrades={1: upgrade}).invoke(None, config)
    assert result == {"log": ["x", "y", "upgraded", "a", "b", "mended"], "note": "2 before"}


def test_the_edit_that_an_earlier_command_made_is_upgraded(saver, config):
    first(saver).invoke({"price": 1.0}, config)
    first(saver).invoke(Command(update={"price": 2.5}), config)
    second(saver).invoke(None, config)
    assert second(saver, unwanted).invoke(Command(resume="yes"), config) == ANSWERED
    assert second(saver, unwanted).get_state(config).values == ANSWERED


def test_the_fields_in_a_payload_are_upgraded_and_its_other_keys_are_kept(saver, config):
    def build(state, field):
        def work(payload):
            interrupt("ok?")
            return {field: [payload]}

        def fan(state):
            return [Send("work", {"price": 1.0, "n": 0}), Send("work", state), Send("work", 3)]

        return StateGraph(state).add_node(work).add_conditional_edges(START, fan)

    asked = build(One, "log").compile(saver).invoke({"price": 2.5}, config)["__interrupt__"]
    graph = build(Two, "events").compile(saver, version=2, upgrades={1: strict})
    for question in asked:
        result = graph.invoke(Command(resume={question.id: 1}), config)
    assert result["events"] == [{"cents": 100, "n": 0}, UPGRADED | {"events": []}, 3]


def test_a_payload_that_is_the_states_model_is_upgraded(config):
    def build(**fields):
        state = type("Order", (BaseModel,), {"__annotations__": fields, "__module__": __name__})
        builder = StateGraph(state).add_node("work", lambda order: interrupt(dict(order)))
        return builder.add_conditional_edges(START, lambda order: [Send("work", order)])

    saver = InMemorySaver()
    build(price=float).compile(saver).invoke({"price": 2.5}, config)
    graph = build(cents=int, currency=str).compile(saver, version=2, upgrades={1: tolerant})
    assert graph.invoke(None, config)["__interrupt__"][0].value == {"cents": 250, "currency": "EUR"}


@pytest.mark.parametrize("keeps_state", [None, True])
def test_a_subgraph_has_a_version_of_its_own(saver, config, keeps_state):
    old = sketch("START inner", state=One, inner=first(keeps_state)).compile(saver)
    old.invoke({"price": 2.5}, config)
    builder = sketch("START inner", state=Two, inner=second(keeps_state))
    graph = builder.compile(saver, version=2, upgrades={1: strict})
    assert graph.get_state(config, subgraphs=True).tasks[0].state.values == UPGRADED
    assert graph.invoke(Command(resume="yes"), config) == ANSWERED


class Size(Enum):
    SMALL = "s"


@dataclass
class Line:
    sku: str
    cents: int


class Note(BaseModel):
    text: Annotated[str, AfterValidator(lambda text: text + "!")]


@pytest.mark.parametrize("base", ["TypedDict", "model"])
def test_a_function_gets_plain_data_and_its_result_becomes_the_new_classes(saver, config, base):
    def state(**fields):
        if base == "model":
            return type("State", (BaseModel,), {"__annotations__": fields})
        return TypedDict("State", fields)

    def upgrade(values):
        seen.append(repr(values))
        values["lines"] = [
            {"sku": item["sku"], "cents": item["euros"] * 100} for item in values.pop("items")
        ]
        values["notes"].append({"text": "new"})
        return values

    seen, gone = [], make_dataclass("Item", [("sku", str), ("euros", int)])
    same = {"size": Size, "notes": list[Note], "day": date, "any": Any}
    given = {"size": Size.SMALL, "notes": [Note(text="a")], "day": date(2020, 1, 2)}
    given |= {"any": (Size.SMALL, Note(text="b"))}
    waiting(state(items=list[gone], **same), saver).invoke(
        given | {"items": [gone("x", 2)]}, config
    )
    graph = waiting(state(lines=list[Line], **same), saver, version=2, upgrades={1: upgrade})
    expected = given | {"lines": [Line("x", 200)], "notes": [Note(text="a"), Note(text="new")]}
    assert graph.invoke(Command(resume=1), config) == expected == graph.get_state(config).values
    for text in ("[{'sku': 'x', 'euros': 2}]", "'size': 's'", "('s', {'text': 'b!'})", "date("):
        assert text in seen[0]


def test_langchain_messages_stay_messages(config):
    messages = pytest.importorskip("langchain_core.messages")
    saver, said = InMemorySaver(), messages.AIMessage("hi", id="1")
    waiting(One, saver).invoke({"log": [said], "price": 1}, config)
    assert second(saver).get_state(config).values["events"] == [said]


def test_a_state_of_one_value_is_handed_over_as_that_value(config):
    saver, state = InMemorySaver(), Annotated[list, operator.add]
    waiting(state, saver).invoke([1, 2], config)
    graph = waiting(state, saver, version=2, upgrades={1: lambda items: [-n for n in items]})
    assert graph.invoke(Command(resume=1), config) == [-1, -2]


def test_a_field_that_the_function_keeps_and_the_graph_lacks_is_not_lost(saver, config):
    first(saver).invoke({"price": 2.5}, config)
    graph = second(saver, lambda values: strict(values) | {"price": "was 2.5"})
    graph.invoke(None, config)
    graph.invoke(Command(resume="yes"), config)
    assert graph.get_state(config).values == ANSWERED | {"price": "was 2.5"}


@pytest.mark.parametrize(
    ("upgrade", "kind", "text"),
    [
        (lambda v: {"cent": 1}, CheckpointError, "added 'cent'.*Did you mean 'cents'"),
        (lambda v: 1 / 0, CheckpointError, r"upgrades\[1\] of graph 'shop' raised ZeroDivision"),
        (lambda v: v["tax"], CheckpointError, "if 'tax' in values"),
        (lambda v: None, CheckpointError, "returned NoneType"),
        (lambda v: {"cents": "many"}, SerializationError, "'cents' does not fit"),
        (lambda v: {"events": [object()]}, SerializationError, "field 'events'"),
    ],
)
async def test_a_bad_function_changes_nothing(saver, thread, config, upgrade, kind, text):
    await first(saver).ainvoke({"price": 2.5}, config)
    before = await all_stored(saver, thread)
    for given in Command(resume="yes"), {}:
        with pytest.raises(kind, match=text):
            await second(saver, upgrade).ainvoke(given, config)
    assert await all_stored(saver, thread) == before
    assert await second(saver).ainvoke(Command(resume="yes"), config) == ANSWERED
