"""A saved thread meets later versions of its state schema and of the classes in it."""

import dataclasses
import datetime as dt
import operator
from collections import Counter
from decimal import Decimal
from typing import Annotated, Any, Generic, NamedTuple, TypedDict, TypeVar

import pydantic
import pytest
from hypothesis import given, settings
from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field
from typing_extensions import TypedDict as Keys

from bsp_async import (
    END,
    START,
    Command,
    Overwrite,
    RemainingSteps,
    Send,
    SerializationError,
    StateGraph,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from bsp_async.checkpoint._codec.chain import open_row, refill
from bsp_async.checkpoint._codec.codec import Codec
from tests.durable.kit import history
from tests.storage.values import TYPES, shape, thorough, values

T = {"thread_id": "t"}


def typed_dict(name, /, **hints):
    return TypedDict(name, hints)


def dataclass(name, /, **hints):
    return dataclasses.make_dataclass(name, hints.items())


def model(name, /, **hints):
    return pydantic.create_model(name, **{key: (hint, ...) for key, hint in hints.items()})


def pydantic_dataclass(name, /, **hints):
    return pydantic.dataclasses.dataclass(type(name, (), {"__annotations__": hints}))


def named_tuple(name, /, **hints):
    return NamedTuple(name, hints.items())


SCHEMAS = [typed_dict, dataclass, model, pydantic_dataclass]
every_schema = pytest.mark.parametrize("define", SCHEMAS)


@pytest.fixture
def saver():
    return InMemorySaver(types=TYPES)


def fields(state):
    return state if isinstance(state, dict) else getattr(state, "_asdict", lambda: vars(state))()


def asking(schema, seen=None, questions=1):
    def ask(state):
        for number in range(questions):
            interrupt(number)
        if seen is not None:
            seen.append(fields(state))

    return StateGraph(schema).add_node(ask).add_edge(START, "ask")


def stored(saver):
    thread = saver._tables.threads["t"]
    spaces = {ns: (dict(s.rows), repr(s.records)) for ns, s in thread.spaces.items()}
    return thread.status, spaces


def refused(graph, saver, match, given=Command(resume=1)):  # noqa: B008
    before = stored(saver)
    with pytest.raises(SerializationError, match=match) as raised:
        graph.invoke(given, T)
    assert "hunter2" not in str(raised.value) and stored(saver) == before


@every_schema
@pytest.mark.parametrize(
    ("old", "value", "new", "expected"),
    [
        (str, "5", int, 5),
        (float, 9.99, Decimal, Decimal("9.99")),
        (list[str], ["2026-01-02"], set[dt.date], {dt.date(2026, 1, 2)}),
        (Keys("A", {"n": str}), {"n": "5"}, Keys("A", {"n": int}), {"n": 5}),
        (int, 5, Annotated[str, BeforeValidator(str)], "5"),
    ],
)
def test_a_field_whose_type_changed_is_coerced(saver, define, old, value, new, expected):
    asking(define("S", x=old)).compile(saver).invoke({"x": value}, T)
    graph = asking(define("S", x=new), seen := []).compile(saver)
    assert shape(history(graph, T)[0].values) == shape({"x": expected})
    graph.invoke(Command(resume=1), T)
    assert shape(seen) == shape([graph.get_state(T).values]) == shape([{"x": expected}])


@every_schema
@pytest.mark.parametrize("new", [int, Annotated[str, Field(max_length=2)]])
def test_a_value_that_no_longer_fits_is_refused_and_nothing_is_lost(saver, define, new):
    old = asking(define("S", amount=str)).compile(saver)
    old.invoke({"amount": "hunter2"}, T)
    graph = asking(define("S", amount=new)).compile(saver)
    for given_input in (Command(resume=1), None, {}):
        refused(graph, saver, "'amount'", given_input)
    assert old.invoke(Command(resume=1), T) == {"amount": "hunter2"}


@every_schema
def test_an_alias_carries_a_renamed_field_over(saver, define):
    asking(define("S", qty=str)).compile(saver).invoke({"qty": "7"}, T)
    renamed = Annotated[int, Field(validation_alias=AliasChoices("count", "qty"))]
    graph = asking(define("S", quantity=renamed), seen := [], questions=2).compile(saver)
    graph.invoke(Command(resume=1), T)
    assert graph.get_state(T).values == {"quantity": 7}
    graph.invoke(Command(resume=1, update={"quantity": 8}), T)
    assert seen == [graph.get_state(T).values] == [{"quantity": 8}]


@pytest.mark.parametrize("define", [*SCHEMAS, named_tuple])
def test_a_nested_class_is_coerced_renamed_or_refused(saver, define):
    old = define("Line", qty=int, price=float, note=str)
    given_input = {"lines": [old(qty=7, price=9.99, note="hunter2")]}
    asking(typed_dict("S", lines=list[old])).compile(saver).invoke(given_input, T)
    strict = define("Line", qty=int, price=float, note=int)
    refused(asking(typed_dict("S", lines=list[strict])).compile(saver), saver, "lines.*note")

    new = define("Line", quantity=Annotated[int, Field(alias="qty")], price=Decimal, note=str)
    result = asking(typed_dict("S", lines=list[new])).compile(saver).invoke(Command(resume=1), T)
    assert fields(result["lines"][0]) == {
        "quantity": 7,
        "price": Decimal("9.99"),
        "note": "hunter2",
    }


def test_a_validator_runs_once_and_only_on_a_field_that_changed(saver):
    def double(value):
        calls["double"] += 1
        return 2 * value

    def define(changing):
        inner = model("Inner", same=Annotated[int, AfterValidator(double)], other=changing)
        return model("S", same=Annotated[int, AfterValidator(double)], other=changing, inner=inner)

    calls, flat = Counter(), {"same": 1, "other": "5"}
    asking(define(str)).compile(saver).invoke(flat | {"inner": flat}, T)
    calls.clear()
    assert asking(define(str)).compile(saver).get_state(T).values["same"] == 2 and not calls
    for _ in range(3):
        graph = asking(define(Annotated[int, AfterValidator(double)]), questions=3).compile(saver)
        graph.invoke(Command(resume=1), T)
        state = graph.get_state(T).values
        assert vars(state.pop("inner")) == state == {"same": 2, "other": 10}


def test_model_validators_migrate_and_refuse(saver):
    class Split(pydantic.BaseModel, extra="forbid"):
        first: str
        left: RemainingSteps

        @pydantic.model_validator(mode="before")
        @classmethod
        def split(cls, data):
            return {**data, "first": data["name"].split()[0]} if "name" in data else data

    class Checked(pydantic.BaseModel):
        name: str

        @pydantic.model_validator(mode="after")
        def check(self):
            raise ValueError("no longer allowed")

    asking(model("S", name=str)).compile(saver).invoke({"name": "Ann Lee"}, T)
    refused(asking(Checked).compile(saver), saver, "no longer allowed")
    assert asking(Split).compile(saver).invoke(Command(resume=1), T) == {"first": "Ann"}


@pytest.mark.parametrize("define", SCHEMAS[1:])
def test_a_new_field_with_no_default_must_be_given(saver, define):
    asking(define("S", a=int)).compile(saver).invoke({"a": 1}, T)
    graph = asking(define("S", a=int, b=int)).compile(saver)
    refused(graph, saver, "field 'b'")
    assert graph.invoke(Command(resume=1, update={"b": 2}), T) == {"a": 1, "b": 2}


def beside(schema, patch, questions=1):
    builder = asking(schema, questions=questions).add_node("side", lambda state: patch)
    return builder.add_edge(START, "side")


def append(items, item):
    return [*items, item]


@every_schema
@pytest.mark.parametrize(
    ("hint", "start", "write", "expected"),
    [
        (lambda kind: kind, "1", lambda v: v, 5),
        (lambda kind: Annotated[kind, operator.add], "1", lambda v: v, 6),
        (lambda kind: Annotated[list[kind], operator.add], ["1"], lambda v: [v], [1, 5]),
        (lambda kind: Annotated[list[kind], operator.add], ["1"], lambda v: Overwrite([v]), [5]),
        (lambda kind: Annotated[list[kind], append], "1", lambda v: v, [1, 5]),
    ],
)
def test_a_finished_tasks_write_is_coerced_or_refused(define, hint, start, write, expected):
    for text in ("5", "hunter2"):
        saver = InMemorySaver()
        beside(define("S", x=hint(str)), {"x": write(text)}).compile(saver).invoke({"x": start}, T)
        graph = beside(define("S", x=hint(int)), None).compile(saver)
        if text == "5":
            assert graph.invoke(Command(resume=1), T) == {"x": expected}
        else:
            refused(graph, saver, "'x'")


def line(**hints):
    return Keys("Line", hints)


RENAMED = line(quantity=Annotated[int, Field(validation_alias="qty")])
PRICED = line(qty=int, unit=Annotated[str, Field(default="EUR")])


@pytest.mark.parametrize("define", [typed_dict, model])
@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (RENAMED, [{"quantity": 1}, {"quantity": 7}]),
        (PRICED, [{"qty": 1, "unit": "EUR"}, {"qty": 7, "unit": "EUR"}]),
        (line(qty=Annotated[int, Field(lt=5)]), None),
    ],
)
def test_a_write_to_a_reducer_meets_aliases_defaults_and_constraints(saver, define, new, expected):
    def deploy(item):
        schema = define("S", x=Annotated[list[item], operator.add])
        return beside(schema, {"x": [{"qty": 7}]}).compile(saver)

    deploy(line(qty=int)).invoke({"x": [{"qty": 1}]}, T)
    if expected is None:
        refused(deploy(new), saver, "'x'")
    else:
        assert deploy(new).invoke(Command(resume=1), T) == {"x": expected}


def test_a_write_of_some_keys_brings_no_default_for_the_others(saver):
    def deploy(record):
        schema = typed_dict("S", x=Annotated[record, operator.or_])
        return beside(schema, {"x": {"qty": "7"}}).compile(saver)

    deploy(dict).invoke({"x": {"qty": "1", "unit": "USD"}}, T)
    assert deploy(PRICED).invoke(Command(resume=1), T) == {"x": {"qty": 7, "unit": "USD"}}


@pytest.mark.parametrize("define", [typed_dict, dataclass])
def test_a_state_that_becomes_a_model_is_validated(saver, define):
    beside(define("S", x=int, y=int), {"y": "6"}).compile(saver).invoke({"x": "5", "y": 0}, T)
    graph = beside(model("S", x=int, y=int), None).compile(saver)
    assert graph.invoke(Command(resume=1), T) == {"x": 5, "y": 6}


@pytest.mark.parametrize("define", [typed_dict, model])
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_writes_and_edits_are_converted_once_across_pauses(saver, define, durability):
    cents = Annotated[int, AfterValidator(lambda n: 100 * n)]
    old = beside(define("S", x=int, y=int), {"x": 5}, 4).compile(saver)
    old.invoke({"x": 0, "y": 0}, T)
    old.invoke(Command(resume=1, update={"y": 2}), T)
    renamed = Annotated[cents, Field(alias="y")]
    graph = beside(define("S", x=cents, z=renamed), None, 4).compile(saver)
    for _ in range(3):
        result = graph.invoke(Command(resume=1), T, durability=durability)
    assert result == graph.get_state(T).values == {"x": 500, "z": 200}


def test_a_class_in_a_finished_tasks_write_is_refused_by_field_name(saver):
    old, new = dataclass("Line", n=str), dataclass("Line", n=int)
    beside(typed_dict("S", line=old), {"line": old("hunter2")}).compile(saver).invoke({}, T)
    graph = beside(typed_dict("S", line=new), None).compile(saver)
    refused(graph, saver, "field 'line', written by 'side'.*'n'")


@pytest.mark.parametrize(
    ("accepts", "wrap"),
    [
        (lambda kind: typed_dict("Job", n=kind), lambda v: {"n": v}),
        (lambda kind: model("Job", n=kind), lambda v: {"n": v}),
        (lambda kind: None, lambda v: {"shared": v}),
        (lambda kind: list[kind], lambda v: [v]),
    ],
)
def test_a_sends_payload_is_coerced_or_refused(accepts, wrap):
    def deploy(kind):
        def work(payload):
            interrupt("?")
            return {"out": payload}

        work.__annotations__["payload"] = accepts(kind)
        builder = StateGraph(typed_dict("S", out=Any, shared=kind)).add_node(work)
        return builder.add_conditional_edges(START, lambda _: Send("work", wrap(text))).compile(
            saver
        )

    saver, text = InMemorySaver(), "5"
    deploy(str).invoke({}, T)
    assert deploy(int).invoke(Command(resume=1), T) == {"out": wrap(5)}
    saver, text = InMemorySaver(), "hunter2"
    deploy(str).invoke({}, T)
    refused(deploy(int), saver, "Send to 'work'")
    deploy(int).update_state(T, None, as_node=END)
    assert deploy(int).get_state(T).next == ()


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_subgraphs_state_is_coerced_or_refused(is_nested):
    def deploy(kind):
        box = dataclass("Box", n=kind)
        state = typed_dict("C", own=box if is_nested else kind, log=Annotated[list, operator.add])
        child = StateGraph(state).add_sequence(
            [
                ("put", lambda _: {"own": box(text) if is_nested else text}),
                (
                    "ask",
                    lambda s: {"log": [interrupt("?") * (s["own"].n if is_nested else s["own"])]},
                ),
            ]
        )
        graph = child.add_edge(START, "put")
        for _ in range(2):
            above = StateGraph(typed_dict("P", log=Annotated[list, operator.add]))
            graph = above.add_node("child", graph.compile()).add_edge(START, "child")
        return graph.compile(saver)

    saver, text = InMemorySaver(), "5"
    deploy(str).invoke({}, T)
    assert deploy(int).invoke(Command(resume=3), T) == {"log": [15]}
    saver, text = InMemorySaver(), "hunter2"
    deploy(str).invoke({}, T)
    refused(deploy(int), saver, "'own'")


def test_a_state_that_is_one_value_is_coerced(saver):
    asking(list[str]).compile(saver).invoke(["5"], T)
    assert asking(list[int]).compile(saver).get_state(T).values == [5]


def test_the_argument_of_a_generic_class_counts_as_a_type(saver):
    item = TypeVar("item")

    @dataclasses.dataclass
    class Box(Generic[item]):
        value: item

    class State(TypedDict, Generic[item]):
        x: item
        box: Box[item]

    asking(State[str]).compile(saver).invoke({"x": "5", "box": Box("5")}, T)
    assert asking(State[int]).compile(saver).get_state(T).values == {"x": 5, "box": Box(5)}


def test_older_history_stays_readable_once_the_thread_is_mended(saver):
    old = asking(typed_dict("S", x=str)).compile(saver)
    old.invoke({"x": "many"}, T)
    old.update_state(T, {"x": "5"})
    graph = asking(typed_dict("S", x=int)).compile(saver)
    assert [entry.values for entry in history(graph, T)] == [{"x": 5}, {"x": "many"}, {}]


@settings(thorough, max_examples=30, derandomize=True)
@given(values)
def test_a_field_that_did_not_change_comes_back_exactly_whatever_it_holds(value):
    def deploy(kind):
        box = dataclass("Box", same=int, other=kind)
        schema = typed_dict("S", same=int, written=int, other=kind, box=box)
        return box, beside(schema, {"written": Overwrite(value)}).compile(saver)

    saver = InMemorySaver(types=TYPES)
    box, graph = deploy(str)
    graph.invoke({"same": Overwrite(value), "other": "5", "box": box(value, "5")}, T)
    result = deploy(int)[1].invoke(Command(resume=1), T)
    assert shape([result["same"], result["written"], result["box"].same]) == shape([value] * 3)
    assert result["other"] == result["box"].other == 5


def save_without_stamps(schema, given_input, saver):
    """As the first release did."""
    with pytest.MonkeyPatch.context() as patch:
        real = Codec.__init__
        patch.setattr(Codec, "__init__", lambda c, *a: real(c, *a) or setattr(c, "_stamps", False))
        asking(schema).compile(saver).invoke(given_input, T)
    rows = saver._tables.threads["t"].spaces[""].rows
    for key, row in rows.items():
        content = open_row(row)
        content.edits.pop("__schema__", None)
        rows[key] = refill(row, content)
    saver.close()  # so that it forgets the rows as they were


def test_without_fingerprints_what_pydantic_checked_is_still_coerced(saver, caplog):
    doubled = Annotated[int, AfterValidator(lambda n: 2 * n)]
    old = model("S", x=str, same=doubled, line=model("Line", qty=int, price=float))
    save_without_stamps(old, {"x": "5", "same": 1, "line": {"qty": 7, "price": 9.99}}, saver)
    line = model("Line", quantity=Annotated[int, Field(1, alias="qty")], price=Decimal)
    graph = asking(model("S", x=int, same=doubled, line=line)).compile(saver)
    expected = {"x": 5, "same": 2, "line": line(qty=7, price=Decimal("9.99"))}
    assert graph.invoke(Command(resume=1), T) == expected
    assert [record.args[0] for record in caplog.records] == ["price", "x"]
    assert "coerced" in caplog.text


@pytest.mark.parametrize(
    ("schema", "held"),
    [
        (typed_dict("S", x=int), "5"),
        (dataclass("S", x=list[int]), ["5"]),
        (model("S", x=Annotated[int, AfterValidator(str)]), "5"),
    ],
)
def test_without_fingerprints_a_doubtful_value_opens_with_a_warning(saver, caplog, schema, held):
    save_without_stamps(schema, {"x": held}, saver)
    assert asking(schema).compile(saver).invoke(Command(resume=1), T) == {"x": held}
    assert "Field 'x' of S" in caplog.text
