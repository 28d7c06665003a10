"""What a graph says of its schemas and subgraphs, and what a node's config says of its place."""

import dataclasses
import operator
import socket
import typing
from typing import Annotated, NotRequired

import pytest
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel, ValidationError
from typing_extensions import TypedDict

from benchmarks.differential.engines import OURS, THEIRS
from bsp_async import InvalidGraphError, RemainingSteps, RetryPolicy, Runner
from tests.compat.kit import START, T, asks, fails_once, questions, saved, single, wired


class Keys(TypedDict):
    """Described."""

    log: Annotated[list[str], operator.add]
    x: NotRequired[int]


@dataclasses.dataclass
class Fields:
    x: int
    y: str = "y"


class Model(BaseModel):
    x: int = 1


def graph_of(e, schema, **schemas):
    builder = e.StateGraph(schema, **schemas).add_node("a", lambda state: None)
    return builder.add_edge(START, "a").compile(name="g")


@pytest.mark.filterwarnings("ignore:`get_config_jsonschema` is deprecated")
@pytest.mark.filterwarnings("ignore:`config_schema` is deprecated")
@pytest.mark.parametrize("schema", [Keys, Fields, Model])
@pytest.mark.parametrize("part", ["input", "output", "context", "config"])
def test_json_schemas_are_langgraphs_but_for_the_title(schema, part):
    graphs = [graph_of(e, schema, context_schema=schema) for e in (OURS, THEIRS)]
    ours, theirs = [{**getattr(g, f"get_{part}_jsonschema")(), "title": ""} for g in graphs]
    assert ours == theirs


def test_input_and_output_have_their_own_schemas(e):
    graph = graph_of(e, Keys, input_schema=Model, output_schema=Keys)
    assert graph.get_input_schema() is Model
    assert list(graph.get_output_jsonschema()["properties"]) == ["log", "x"]
    assert graph.get_context_jsonschema() is None


def test_a_single_value_has_a_schema(e):
    graph = graph_of(e, Annotated[list[int], operator.add])
    assert graph.get_input_jsonschema()["items"] == {"type": "integer"}
    assert graph.get_output_schema().model_validate(["1"]).root == [1]


def test_any_typed_dict_will_do_and_managed_fields_are_left_out():
    class Inner(typing.TypedDict):
        n: int

    class State(typing.TypedDict):
        inner: Inner
        left: RemainingSteps

    graph = graph_of(OURS, State)
    assert graph.get_input_jsonschema()["required"] == ["inner"]
    model = graph.get_input_schema()
    assert model.model_validate({"inner": {"n": "1"}}).root == {"inner": {"n": 1}}
    with pytest.raises(ValidationError):
        model.model_validate({"inner": {}})


def test_a_type_with_no_json_form_is_explained():
    graph = graph_of(OURS, TypedDict("State", {"line": socket.socket}))
    with pytest.raises(InvalidGraphError, match="narrower input_schema"):
        graph.get_input_jsonschema()


async def test_subgraphs(e):
    leaf = wired(e, "S>c").compile()
    middle = wired(e, "S>m", m=leaf).compile()
    top = wired(e, "S>a a>b b>z", a=middle, b=lambda state: leaf.invoke(state)).compile()
    assert list(top.get_subgraphs()) == [("a", middle), ("b", leaf)]
    assert [name async for name, _ in top.aget_subgraphs(recurse=True)] == ["a", "a|m", "b"]
    assert list(top.get_subgraphs(namespace="a|m", recurse=True)) == [("a|m", leaf)]
    assert list(top.get_subgraphs(namespace="a|m")) == []


def test_a_graph_that_calls_itself_is_listed_once():
    graph = single(OURS, lambda state: graph.invoke(state))
    assert list(graph.get_subgraphs(recurse=True)) == [("a", graph)]


def test_a_node_finds_its_place_in_its_config():
    def node(state, config, runtime):
        where, info = config["configurable"], runtime.execution_info
        assert "checkpoint_ns" in where and where["checkpoint_ns"] == info.checkpoint_ns
        assert where.get("checkpoint_id") == where["checkpoint_id"] == info.checkpoint_id
        assert where.get("other", 0) == 0
        return {"log": [where["checkpoint_ns"], where["checkpoint_id"]]}

    ns, checkpoint_id = saved(OURS, "S>p", p=single(OURS, node)).invoke({}, T)["log"]
    assert [part.partition(":")[0] for part in ns.split("|")] == ["p", "a"]
    assert checkpoint_id
    assert single(OURS, node).invoke({})["log"][1] is None


def test_so_does_a_runnable_that_it_calls(e):
    where = RunnableLambda(lambda _, config: {"log": [config["configurable"]["checkpoint_ns"]]})
    graph = saved(e, "S>a", a=lambda state: where.invoke(state))
    assert graph.invoke({}, T)["log"][0].startswith("a:")


def test_a_node_may_save_its_configurable():
    graph = saved(OURS, "S>a", a=lambda state, config: {"x": config["configurable"]})
    graph.invoke({}, T)
    assert graph.get_state(T).values["x"] == {"thread_id": "t"}


def test_or_put_it_inside_another_value():
    graph = saved(OURS, "S>a", a=lambda state, config: {"log": [config["configurable"].copy()]})
    graph.invoke({}, T)
    assert graph.get_state(T).values["log"] == [{"thread_id": "t"}]


@pytest.mark.parametrize("thread", [{}, {"thread_id": "own"}])
@pytest.mark.parametrize("wrap", [lambda call: call, lambda call: RunnableLambda(call).invoke])
def test_a_nodes_config_names_no_checkpoint_to_another_graph(e, thread, wrap):
    other = saved(e, "S>c")

    def use(state, config):
        if thread:
            config = {**config, "configurable": {**config["configurable"], **thread}}
        other.invoke({}, config)
        other.update_state(config, {"x": 1})
        return other.get_state(config).values

    graph = single(OURS, lambda state, config: wrap(use)(state, config))
    assert graph.invoke({}, T) == {"log": ["c"], "x": 1}
    snapshot = other.get_state({"configurable": {"thread_id": "t", **thread}})
    assert snapshot.values == {"log": ["c"], "x": 1}
    assert not {"checkpoint_ns", "checkpoint_id"} & snapshot.metadata.keys()


def test_nor_to_a_graph_that_runs_inside_a_saved_one(e):
    other = saved(e, "S>c")

    def node(state, config):
        config = config.copy() | {"configurable": config["configurable"].copy()}
        config["configurable"]["thread_id"] = "own"
        other.invoke({}, config)
        other.invoke({}, config)
        return other.get_state(config).values

    assert saved(OURS, "S>a", a=node).invoke({}, T) == {"log": ["c", "c"]}


async def test_nor_to_a_runner_or_to_its_own_graph():
    other = saved(OURS, "S>c")
    async with Runner() as runner:

        async def node(state, config):
            assert (await graph.aget_state(config)).next == ("a",)
            return await runner.start(other, {}, config).result()

        graph = saved(OURS, "S>a", a=node)
        assert await graph.ainvoke({}, T) == {"log": ["c"]}


def test_a_child_that_is_given_the_config_is_known_again_on_a_retry():
    calls = []
    child = wired(OURS, "S>c c>q", c=lambda state: calls.append(1), q=asks(OURS)).compile()
    finish = fails_once({"log": ["a"]})

    def node(state, config):
        return finish(child.invoke({}, config))

    policy = RetryPolicy(initial_interval=0.001, retry_on=ValueError)
    graph = saved(OURS, "S>a", a=(node, {"retry_policy": policy}))
    assert questions(graph.invoke({}, T)) == ["?"]
    assert (graph.invoke(OURS.Command(resume=1), T), calls) == ({"log": ["a"]}, [1])
