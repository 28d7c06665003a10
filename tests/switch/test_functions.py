"""LangGraph's entrypoints and tasks give the same under the switch."""

import asyncio
from dataclasses import dataclass
from functools import partial

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.errors import GraphInterrupt
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime, get_runtime
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, StreamWriter, interrupt

import bsp_async
from tests.switch.kit import (
    Log,
    T,
    differs_in_early_releases,
    needs,
    raised,
    recent,
    said,
    same_on_both,
    scripted,
    switched_on,
)

NodeTimeoutError = recent("errors.NodeTimeoutError")


@task  # before the switch is on
def double(x):
    return x * 2


def asked(result):
    return [question.value for question in result["__interrupt__"]]


async def test_an_entrypoint_is_a_graph_of_both_kinds(switch):
    @entrypoint(checkpointer=(saver := InMemorySaver()))
    async def flow(x):
        return await double(x), bool(bsp_async.get_runtime().idempotency_key)

    assert isinstance(flow, Pregel)
    assert (flow.checkpointer, list(flow.nodes)) == (saver, ["flow"])
    async with bsp_async.Runner() as runner:
        run = runner.start(flow, 2, T)
        assert await run.result() == (4, True)


def test_an_entrypoint_from_before_the_switch_is_refused():
    early = entrypoint()(lambda x: x)
    with switched_on(), pytest.raises(bsp_async.NotSupportedError, match=r"after install\(\)"):
        early.invoke(1)


@same_on_both
def test_previous_and_final():
    @entrypoint(checkpointer=InMemorySaver())
    def count(x: int, *, previous=None) -> entrypoint.final[str, int]:
        total = (previous or 0) + sum(future.result() for future in [double(x), double(1)])
        return entrypoint.final(value=f"was {previous}", save=total)

    results = [count.invoke(n, T) for n in (1, 2, 3)]
    history = [[s[:2] for s in count.get_state_history(T, limit=n)] for n in (None, 1, 3)]
    return results, history, count.get_output_jsonschema(), list(count.get_graph().nodes)


@pytest.mark.parametrize("value", [0, "", [], {}, [1, {"a": 2}], {"a": None}])
@same_on_both
def test_any_value_passes(value):
    echo = task(name="echo")(lambda x: x)
    flow = entrypoint()(lambda x: echo(x).result() if x != 0 else None)
    streams = [list(flow.stream(value, stream_mode=mode)) for mode in (None, "values")]
    return flow.invoke(value), flow.invoke(value, version="v2"), streams


@same_on_both
def test_a_function_gets_the_callers_own_objects():
    @dataclass
    class Basket:
        items: list

    @task
    def fill(basket):
        basket.items.append("task")

    @entrypoint()
    def flow(basket):
        basket.items.append("entrypoint")
        fill(basket).result()
        return basket

    basket = Basket([])
    return flow.invoke(basket).items, basket.items


@same_on_both
async def test_what_is_injected():
    @dataclass
    class Context:
        user: str

    @task
    async def inner(x, config: RunnableConfig, store: BaseStore, runtime: Runtime):
        get_stream_writer()("from the task")
        kept = store.get(("a",), "k").value
        return config["metadata"]["langgraph_node"], kept, runtime.context.user, runtime.previous

    @entrypoint(InMemorySaver(), store=InMemoryStore(), context_schema=Context)
    async def flow(x, *, config, store: BaseStore, writer: StreamWriter, runtime: Runtime):
        writer((config["configurable"]["thread_id"], type(runtime), runtime.previous is None))
        store.put(("a",), "k", {"x": x})
        return [*await inner(x), get_runtime().context.user]

    options = {"context": {"user": "ann"}, "stream_mode": ["custom", "updates"]}
    return [[chunk async for chunk in flow.astream(n, T, **options)] for n in (1, 2)]


@same_on_both
def test_tasks_of_other_callables():
    class Tripler:
        def __call__(self, x):
            return x * 3

        def method(self, x):
            return x * 4

    tasks = [
        task(partial(lambda a, b: a + b, 5)),
        task(Tripler()),
        task(name="a:b")(Tripler().method),
    ]
    flow = entrypoint()(lambda x: [one(x).result() for one in tasks])
    return list(flow.stream(1))


@same_on_both
async def test_retries_and_errors():
    tries, policy = [], RetryPolicy(initial_interval=0.001, jitter=False, retry_on=KeyError)

    @task(retry_policy=policy)
    async def flaky():
        tries.append("task")
        return {2: "ok"}[len(tries)]

    @entrypoint(retry_policy=policy)
    async def flow(x):
        tries.append(x)
        return await flaky() if x == "task" else {4: "ok"}[len(tries)]

    results = [await flow.ainvoke("task"), await flow.ainvoke("own"), list(tries)]
    with pytest.raises(RuntimeError):
        double(1)
    return results, raised(entrypoint()(lambda x: double(None).result()).invoke, 1)


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("caller", ["entrypoint", "task", "node", "subgraph"])
@same_on_both
def test_a_callers_retry_runs_its_tasks_again(caller, is_saved):
    drafts, saver = [], InMemorySaver() if is_saved else None
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)

    @task
    def draft():
        drafts.append(len(drafts))
        return drafts[-1]

    def checked(given):
        if (total := draft().result() + draft().result()) < 9:
            raise ValueError
        return {"x": total}

    def graph_of(node, policy):
        return StateGraph(Log).add_node("n", node, retry_policy=policy).add_edge(START, "n")

    if caller == "entrypoint":
        graph = entrypoint(saver, retry_policy=policy)(checked)
    elif caller == "task":
        graph = entrypoint(saver)(lambda x: task(retry_policy=policy)(checked)(x).result())
    else:
        node = checked if caller == "node" else graph_of(checked, None).compile()
        graph = graph_of(node, policy).compile(saver)
    return raised(graph.invoke, {"x": 0}, T), drafts


@same_on_both
def test_a_pause_after_a_retry_keeps_the_result_that_was_asked_about():
    drafts = iter(range(9))
    draft = task(name="draft")(lambda: next(drafts))
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)

    @entrypoint(InMemorySaver(), retry_policy=policy)
    def flow(given):
        if (text := draft().result()) == 0:
            raise ValueError
        return [text, interrupt(text)]

    [question] = flow.invoke(1, T)["__interrupt__"]
    return question.value, flow.invoke(Command(resume="yes"), T), next(drafts)


@needs("errors.NodeTimeoutError")
@same_on_both
async def test_timeouts():
    @task(timeout=0.01)
    async def slow(x=None):
        await asyncio.Event().wait()

    @entrypoint()
    async def flow(x):
        with pytest.raises(NodeTimeoutError):
            await slow()
        return "late"

    with pytest.raises(NodeTimeoutError):
        await entrypoint(timeout=0.01)(slow.func).ainvoke(1)
    return await flow.ainvoke(1)


@pytest.mark.parametrize("is_async", [False, True])
@same_on_both
async def test_a_pause_in_a_task_repeats_no_finished_task(is_async):
    log = []

    @task
    def work(x):
        log.append(x)
        return x

    @task
    def ask(x):
        return interrupt(x)

    def sync_flow(x):
        try:
            return [work(x).result(), ask("first").result(), interrupt("second")]
        except GraphInterrupt as pause:
            log.append(pause.args[0][0].value)
            raise

    async def async_flow(x):
        try:
            return [await work(x), await ask("first"), interrupt("second")]
        except GraphInterrupt as pause:
            log.append(pause.args[0][0].value)
            raise

    flow = entrypoint(checkpointer=InMemorySaver())(async_flow if is_async else sync_flow)
    first = await flow.ainvoke("x", T)
    state = await flow.aget_state(T)
    waiting = [question.value for question in state.interrupts]
    second = await flow.ainvoke(Command(resume="a"), T)
    last = [chunk async for chunk in flow.astream(Command(resume="b"), T)]
    return list(first), asked(first), waiting, asked(second), last, log


@same_on_both
def test_a_failed_run_goes_on_after_its_finished_tasks():
    log = []

    @task
    def step(name):
        log.append(name)
        return {"a": 1, "b": 2}[name if log != ["a", "b"] else "fails"]

    flow = entrypoint(InMemorySaver())(lambda x: step("a").result() + step("b").result())
    return raised(flow.invoke, 1, T), flow.invoke(None, T), log


@differs_in_early_releases
@same_on_both
def test_graphs_and_entrypoints_call_each_other():
    log = []

    @task
    def note(x):
        log.append(x)
        return x

    inner = entrypoint()(lambda state: {"log": [note("inner").result(), interrupt("go?")]})
    builder = StateGraph(Log).add_node("a", lambda state: {"x": double(note(2).result()).result()})
    graph = builder.add_node("b", inner).add_edge(START, "a").add_edge("a", "b").compile()
    outer = entrypoint(InMemorySaver())(lambda x: graph.invoke({"log": [x]}))
    first = outer.invoke("start", T)
    chunks = outer.stream(Command(resume="yes"), T, subgraphs=True)
    return asked(first), [([part.split(":")[0] for part in ns], c) for ns, c in chunks], log


@same_on_both
async def test_an_agent_pauses_in_an_entrypoint():
    sent = []

    def send(to: str):
        """Sends."""
        sent.append(to)
        return "sent"

    model = scripted([("send", {"to": "ann"})], "done")
    agent = create_agent(model, [send], middleware=[HumanInTheLoopMiddleware({"send": True})])

    @entrypoint(checkpointer=InMemorySaver())
    async def flow(text):
        return said(await agent.ainvoke({"messages": [("user", await double(text))]}))

    first, before = await flow.ainvoke("hi", T), list(sent)
    answer = Command(resume={"decisions": [{"type": "approve"}]})
    return asked(first), before, await flow.ainvoke(answer, T), sent


@differs_in_early_releases
@same_on_both
def test_a_models_tokens_stream_from_a_task():
    reply = task(name="reply")(lambda text: scripted("a b").invoke(text).text)
    flow = entrypoint()(lambda text: reply(text).result())
    return [(m.text, d["langgraph_node"]) for m, d in flow.stream("hi", stream_mode="messages")]


@same_on_both
def test_a_task_can_write_through_its_config():
    @task
    def write(config):
        config["configurable"]["__pregel_send"]([("log", ["from the task"])])

    builder = StateGraph(Log).add_node("a", lambda state: write().result())
    return builder.add_edge(START, "a").compile().invoke({})


@same_on_both
def test_a_graphs_command_to_its_parent_is_the_entrypoints_result():
    builder = StateGraph(Log).add_node(
        "a", lambda s: Command(graph=Command.PARENT, update={"x": 1})
    )
    graph = builder.add_edge(START, "a").compile()
    result = entrypoint()(lambda x: graph.invoke({})).invoke(1)
    return type(result), result.update


@pytest.mark.filterwarnings("ignore:.*taken for the same call")
@same_on_both
def test_a_program_that_is_built_anew_with_another_setting_repeats_no_task():
    saver = InMemorySaver()

    def build(port):
        send = task(name="send")(lambda x: port)
        return entrypoint(saver)(lambda x: [send(x).result(), interrupt("?")])

    build(1).invoke(1, T)
    return build(2).invoke(Command(resume="yes"), T)


def test_their_task_in_a_node_of_our_own_api(switch):
    log = []

    @task
    def ask(x):
        log.append(x)
        return interrupt(x) if x == "ask" else x

    def node(state):
        return {"log": [ask("plain").result(), ask("ask").result()]}

    builder = bsp_async.StateGraph(Log).add_node(node).add_edge(START, "node")
    graph = builder.compile(checkpointer=bsp_async.checkpoint.InMemorySaver())
    assert asked(graph.invoke({}, T)) == ["ask"]
    assert graph.invoke(bsp_async.Command(resume="yes"), T) == {"log": ["plain", "yes"]}
    assert log == ["plain", "ask", "ask"]
