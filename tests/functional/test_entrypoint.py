"""`@entrypoint`: a function of one input, with a graph's methods."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel

import bsp_async
from bsp_async import (
    START,
    ArgumentTypeError,
    Command,
    InvalidGraphError,
    NotSupportedError,
    RetryPolicy,
    Runner,
    StateGraph,
    entrypoint,
    interrupt,
    task,
)
from bsp_async.checkpoint import InMemorySaver
from bsp_async.web import graph_router
from tests.durable.kit import questions


class Order(BaseModel):
    quantity: int


@dataclass
class Receipt:
    total: int


@pytest.mark.parametrize(
    "value", [0, "", False, [], {}, {"a": [1]}, (1, 2), {"__interrupt_": 1}, [None]], ids=repr
)
def test_any_input_reaches_the_function_and_any_result_its_caller(value, saver, config):
    @entrypoint(saver)
    def echo(given):
        return given

    assert repr(echo.invoke(value, config)) == repr(value)
    assert repr(echo.get_state(config).values) == repr(value)


async def test_previous_is_the_last_result_or_what_final_saved(saver, config):
    @entrypoint(saver)
    async def total(n, *, previous, runtime):
        assert runtime.previous == previous
        if n < 0:
            return entrypoint.final(value="reset", save=None)
        return (previous or 0) + n

    assert [await total.ainvoke(n, config) for n in (1, 2, -1, 5, 1)] == [1, 3, "reset", 5, 6]
    await total.aupdate_state(config, 100)
    assert await total.ainvoke(1, config) == 101


def test_a_failed_run_leaves_previous_as_it_was(saver, config):
    @entrypoint(saver)
    def collect(item, previous=None):
        items = previous or []
        items.append(item)
        if item == "bad":
            raise ValueError(item)
        return items

    collect.invoke("a", config)
    with pytest.raises(ValueError, match="bad"):
        collect.invoke("bad", config)
    assert collect.invoke("b", config) == ["a", "b"]


def test_a_paused_run_shows_only_its_question(saver, config):
    @entrypoint(saver)
    def review(text):
        return {"text": text, "ok": text == "plain" or interrupt("ok?")}

    first = review.invoke("plain", config)
    assert list(review.invoke("odd", config)) == ["__interrupt__"]
    state = review.get_state(config)
    assert (state.values, state.next, list(questions(state))) == (first, ("review",), ["ok?"])
    resumed = review.stream(Command(resume="yes"), config, stream_mode="values")
    assert list(resumed) == [{"text": "odd", "ok": "yes"}]


def test_the_classes_in_its_annotations_can_be_saved(saver, config):
    @entrypoint(saver)
    def checkout(order: Order) -> entrypoint.final[int, Receipt]:
        interrupt("pay?")
        return entrypoint.final(value=order.quantity, save=Receipt(order.quantity))

    checkout.invoke(Order(quantity=2), config)
    assert checkout.invoke(Command(resume=True), config) == 2


def test_a_replay_runs_its_tasks_again(saver, config):
    numbers = iter(range(10))
    draw = task(lambda: next(numbers))
    flow = entrypoint(saver)(lambda given: [given, draw().result()])
    assert flow.invoke("x", config) == ["x", 0]
    before = next(s for s in flow.get_state_history(config) if s.next == ("<lambda>",))
    assert flow.invoke(None, before.config) == ["x", 1]


def test_it_is_given_the_store_the_context_the_config_and_the_writer():
    store = {}

    @entrypoint(store=store, context_schema=Receipt)
    def flow(given, *, store, runtime, config, writer):
        store["seen"] = runtime.context, config["configurable"]["user"]
        writer("hello")

    chunks = flow.stream(
        1, {"configurable": {"user": "u"}}, context={"total": 3}, stream_mode="custom"
    )
    assert (list(chunks), store) == (["hello"], {"seen": (Receipt(3), "u")})


class Count(TypedDict):
    count: Annotated[int, operator.add]


def test_graphs_and_entrypoints_call_each_other(saver, config):
    ran = []

    @task
    def work(name):
        ran.append(name)
        return 1

    @entrypoint()
    def inner(state):
        return {"count": work("inner").result() * interrupt("how many?")}

    graph = StateGraph(Count).add_node(inner).add_edge(START, "inner").compile()

    @task
    def through_a_task(count):
        return graph.invoke({"count": count})["count"]

    @entrypoint(saver)
    def outer(count):
        return through_a_task(count).result() + work("outer").result()

    assert list(questions(outer.invoke(5, config))) == ["how many?"]
    assert outer.invoke(Command(resume=5), config) == 11
    assert ran == ["inner", "outer"]


async def test_a_runner_runs_it(config):
    @entrypoint(InMemorySaver())
    async def double(n):
        return n * 2

    async with Runner() as runner:
        assert await runner.start(double, 4, config).result() == 8


def test_over_http_the_input_is_validated_and_no_tasks_result_is_sent():
    @task
    def sign_in():
        return {"token": "secret"}

    @entrypoint(InMemorySaver())
    def checkout(order: Order) -> Receipt:
        sign_in().result()
        return Receipt(order.quantity * interrupt("price?"))

    app = FastAPI()
    app.include_router(graph_router(checkout, owner=lambda: "u", stream_modes=["updates", "tasks"]))
    with TestClient(app) as client:
        assert client.post("/threads/t/runs", json={"input": {"quantity": "x"}}).status_code == 422
        body = {"input": {"quantity": 2}, "stream_mode": ["updates", "tasks"]}
        events = {"accept": "text/event-stream"}
        streamed = client.post("/threads/t/runs", json=body, headers=events).text
        assert "price?" in streamed and "secret" not in streamed
        assert client.post("/threads/t/runs", json={"resume": 3}).json()["values"] == {"total": 6}


def run_script(api, saver, mode):
    @api.task
    def double(n):
        return n * 2

    @api.entrypoint(checkpointer=saver)
    def flow(n, previous=None):
        doubled = double(n).result()
        extra = api.interrupt("more?") if n == 3 else 0
        return api.entrypoint.final(value=doubled + extra, save=[previous, n])

    def plain(chunk):
        is_pause = isinstance(chunk, dict) and "__interrupt__" in chunk
        return {**chunk, "__interrupt__": len(chunk["__interrupt__"])} if is_pause else chunk

    config = {"configurable": {"thread_id": "t"}}
    return [
        ([*map(plain, flow.stream(given, config, stream_mode=mode))], flow.get_state(config)[:2])
        for given in (2, 3, api.Command(resume=10))
    ]


def test_it_streams_as_langgraph_does():
    from types import SimpleNamespace

    from langgraph import func, types
    from langgraph.checkpoint.memory import InMemorySaver as TheirSaver

    theirs = SimpleNamespace(**vars(types) | {"task": func.task, "entrypoint": func.entrypoint})
    ours = run_script(bsp_async, InMemorySaver(), "updates")
    assert ours == run_script(theirs, TheirSaver(), "updates")
    assert ours[0][0] == [{"double": 4}, {"flow": 4}]


def _generator(given):
    yield given


@pytest.mark.parametrize(
    ("misuse", "error", "advice"),
    [
        (lambda: entrypoint(lambda given: 1), ArgumentTypeError, "parentheses"),
        (lambda: entrypoint()(lambda: 1), InvalidGraphError, "takes its input first"),
        (lambda: entrypoint()(lambda a, b: 1), InvalidGraphError, "'b'.*in a dict"),
        (lambda: entrypoint()(_generator), NotSupportedError, "get_stream_writer"),
        (lambda: entrypoint(retries=RetryPolicy()), ArgumentTypeError, "no option 'retries'"),
        (lambda: task("name"), ArgumentTypeError, "goes on a function"),
        (lambda: task(name="a:b")(print), InvalidGraphError, "namespaces"),
    ],
)
def test_misuse_is_refused_with_the_fix(misuse, error, advice):
    with pytest.raises(error, match=advice):
        misuse()
