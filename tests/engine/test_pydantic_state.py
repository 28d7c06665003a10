"""A pydantic state is validated on input and at each barrier."""

import operator
from typing import Annotated, Generic, TypeVar

import pytest
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from bsp_async import END, START, Send, StateGraph, StateValidationError
from bsp_async.checkpoint import InMemorySaver

from .kit import chunks_of, in_a_row, side_by_side, writes


class Item(BaseModel):
    price: int


class Order(BaseModel):
    count: int = Field(default=0, ge=0)
    item: Item | None = None
    numbers: Annotated[list[int], operator.add] = []
    by_name: Annotated[dict[str, int], operator.or_] = {}


class Frozen(Order):
    model_config = ConfigDict(frozen=True)


class Range(Order):
    low: int = 0
    high: int = 0

    @model_validator(mode="after")
    def in_order(self):
        if self.low > self.high:
            raise ValueError("low is above high")
        return self


MODELS = pytest.mark.parametrize("model", [Order, Frozen, Range])


@MODELS
async def test_bad_input_is_refused_before_any_node_runs(model):
    ran = []
    with pytest.raises(StateValidationError, match=r"the input.*count") as caught:
        await in_a_row(model, a=ran.append).compile().ainvoke({"count": "secret"})
    assert isinstance(caught.value, ValidationError)
    assert caught.value.errors()[0]["loc"] == ("count",)
    assert "secret" not in f"{caught.value} {caught.value!r}"
    assert ran == []


async def test_a_missing_required_field_is_refused():
    with pytest.raises(StateValidationError, match="price: Field required"):
        await in_a_row(Item, a=writes(None)).compile().ainvoke({})


@MODELS
@pytest.mark.parametrize("patch", [{"count": -1}, {"item": {"price": "x"}}, {"numbers": ["x"]}])
async def test_a_bad_write_in_the_last_step_names_its_node(model, patch):
    graph = side_by_side(model, good=writes({"by_name": {"a": 1}}), bad=writes(patch)).compile()
    with pytest.raises(StateValidationError, match=rf"What 'bad' wrote in step 1.*{min(patch)}"):
        await graph.ainvoke({})


@pytest.mark.parametrize(
    ("good", "bad"),
    [({"numbers": [1]}, {"numbers": ["x"]}), ({"by_name": {"a": 1}}, {"by_name": {"b": "x"}})],
)
async def test_of_several_writers_to_one_field_only_the_one_at_fault_is_named(good, bad):
    graph = side_by_side(Order, a=writes(good), bad=writes(bad), c=writes(good)).compile()
    with pytest.raises(StateValidationError, match="What 'bad' wrote"):
        await graph.ainvoke({"numbers": [7]})


async def test_a_bad_write_through_a_send_or_a_subgraph_names_the_parents_node():
    builder = StateGraph(Order).add_node("a", writes({"count": -1}))
    sent = builder.add_conditional_edges(START, lambda state: Send("a", None)).compile()
    loose = in_a_row(Loose, inner=writes({"count": -1})).compile()
    for graph in (sent, in_a_row(Order, a=loose).compile()):
        with pytest.raises(StateValidationError, match="What 'a' wrote"):
            await graph.ainvoke({})


class Loose(BaseModel):
    count: int = 0


@MODELS
async def test_coerced_values_are_the_ones_that_routers_nodes_and_callers_see(model):
    seen = []
    patch = {"count": "3", "item": {"price": "4"}, "numbers": ["5"]}
    builder = in_a_row(model, a=writes(patch), b=seen.append)
    graph = builder.add_conditional_edges("a", lambda state: seen.append(state) or END).compile()
    result = (await chunks_of(graph, {"numbers": ["1"]}, stream_mode="values"))[-1]
    for values in (*map(dict, seen), result):
        assert (values["count"], values["item"], values["numbers"]) == (3, Item(price=4), [1, 5])
    assert len(seen) == 2


async def test_a_model_validator_judges_the_whole_step_not_one_task():
    builder = side_by_side(Range, low=writes({"low": 5}), high=writes({"high": 9}))
    builder.add_conditional_edges("low", lambda state: END)
    assert (await builder.compile().ainvoke({}))["low"] == 5
    with pytest.raises(StateValidationError, match=r"'low' wrote.*low is above high"):
        await in_a_row(Range, low=writes({"low": 5})).compile().ainvoke({})


async def test_a_validator_runs_once_on_each_write_however_many_steps_follow():
    class Shouted(Order):
        word: str = ""

        @field_validator("word")
        @classmethod
        def shout(cls, word):
            return f"{word}!"

    builder = in_a_row(Shouted, a=writes({"word": "hi"}), b=writes({"count": 1}), c=writes({}))
    graph = builder.add_conditional_edges("a", lambda state: END).compile()
    assert (await graph.ainvoke({}))["word"] == "hi!"


async def test_input_may_use_aliases():
    class Aliased(BaseModel):
        user_name: str = Field(alias="userName")

    graph = in_a_row(Aliased, a=lambda state: {"user_name": state.user_name * 2}).compile()
    assert await graph.ainvoke({"userName": "a"}) == {"user_name": "aa"}


async def test_with_an_input_schema_a_required_field_may_wait_for_its_writer():
    class Priced(Loose):
        price: int

    builder = StateGraph(Priced, input_schema=Loose).add_edge(START, "a")
    builder.add_node("a", lambda state: {"price": state.count * 2}, input_schema=Loose)
    assert await builder.compile().ainvoke({"count": "2"}) == {"count": 2, "price": 4}


Leaf = TypeVar("Leaf")


class Tree(BaseModel, Generic[Leaf]):
    value: Leaf
    kids: list["Tree[Leaf]"] = []


def test_a_generic_model_that_holds_itself_can_be_the_state():
    builder = StateGraph(Tree[int]).add_node("a", lambda state: {"value": state.kids[0].value * 2})
    graph = builder.add_edge(START, "a").compile(InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}
    result = graph.invoke({"value": "1", "kids": [{"value": "2"}]}, config)
    assert result == graph.get_state(config).values == {"value": 4, "kids": [Tree[int](value=2)]}
