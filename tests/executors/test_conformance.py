"""A node behaves the same wherever it runs."""

import asyncio
import traceback
from dataclasses import dataclass
from functools import partial

import pytest
from pydantic import ValidationError

from bsp_async import (
    START,
    Command,
    HedgePolicy,
    NoCheckpointerError,
    NodeTimeoutError,
    Quorum,
    RetryPolicy,
    Send,
    StateGraph,
    TimeoutPolicy,
    get_config,
    get_runtime,
    get_stream_writer,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from tests.executors.kit import THREAD, Log, Refusal, fan, single

AT_ONCE = RetryPolicy(initial_interval=0.001, jitter=False)


async def test_every_kind_of_callable_runs(anywhere):
    word = "closure"

    async def coroutine(state):
        await asyncio.sleep(0)
        return {"log": ["async"]}

    async def generator(state):
        yield {"log": ["generator"]}

    class Instance:
        def __call__(self, state):
            return {"log": ["instance"]}

    builder = StateGraph(Log)
    for name, node in {
        "a": lambda state: {"log": [word]},
        "b": coroutine,
        "c": generator,
        "d": Instance(),
        "e": partial(lambda state, text: {"log": [text]}, text="partial"),
        "f": lambda state: coroutine(state),
        "g": lambda state: None,
    }.items():
        builder.add_node(name, node, executor=anywhere).add_edge(START, name)
    log = (await builder.compile().ainvoke({}))["log"]
    assert log == ["closure", "async", "generator", "instance", "partial", "async"]


async def test_patches_merge_in_plan_order(anywhere):
    graph = fan(lambda n: {"log": [n * n], "total": n}, anywhere, range(70))
    assert await graph.ainvoke({}) == {"log": [n * n for n in range(70)], "total": 2415}


async def test_commands_route_and_send(anywhere):
    builder = StateGraph(Log).add_edge(START, "plan")
    command = Command(update={"log": ["plan"]}, goto=["next", Send("each", 1), Send("each", 2)])
    builder.add_node("plan", lambda state: command, executor=anywhere)
    builder.add_node("next", lambda state: {"log": [len(state["log"])]}, executor=anywhere)
    builder.add_node("each", lambda n: {"total": n}, executor=anywhere)
    assert await builder.compile().ainvoke({}) == {"log": ["plan", 1], "total": 3}


async def test_a_command_reaches_the_parent_graph(anywhere):
    child = single(lambda state: Command(graph=Command.PARENT, goto="after"), anywhere)
    builder = StateGraph(Log).add_node("child", child).add_edge(START, "child")
    builder.add_node("after", lambda state: {"log": ["after"]})
    assert (await builder.compile().ainvoke({}))["log"] == ["after"]


async def test_context_config_and_runtime_are_there(anywhere):
    @dataclass
    class Context:
        user: str

    def work(state, config, runtime):
        assert get_config() == config
        assert get_runtime().context == runtime.context
        seen = config["configurable"]["model"], config["metadata"]["langgraph_node"]
        return {"log": [*seen, runtime.execution_info.node_attempt], "value": runtime.context}

    config = {"configurable": {"model": "small"}}
    result = await single(work, anywhere).ainvoke({}, config, context=Context("ada"))
    assert (result["log"], result["value"]) == (["small", "work", 1], Context("ada"))


async def test_an_exception_arrives_as_itself_with_its_traceback(anywhere):
    def deep_inside():
        raise Refusal(403, reason="no key") from KeyError("key")

    with pytest.raises(Refusal) as caught:
        await single(lambda state: deep_inside(), anywhere).ainvoke({})
    error = caught.value
    assert (error.code, error.reason, str(error)) == (403, "no key", "refused with 403: no key")
    assert repr(error.__cause__) == "KeyError('key')"
    shown = "".join(traceback.format_exception(error))
    assert "in deep_inside" in shown
    assert "Node 'work' failed in step 1" in shown


async def test_chunks_arrive_while_the_node_runs(anywhere, board):
    def work(state, writer):
        writer("first")
        board.wait("go")
        for n in range(3000):
            get_stream_writer()(n)
        return {"total": 1}

    chunks = []
    async for _, chunk in single(work, anywhere).astream({}, stream_mode=["custom", "updates"]):
        if not chunks:
            board.post("go")
        chunks.append(chunk)
    assert chunks == ["first", *range(3000), {"work": {"total": 1}}]


async def test_a_small_buffer_loses_no_chunk(anywhere):
    async def work(state, writer):
        for n in range(1500):
            await writer.send(n)

    stream = single(work, anywhere).astream({}, {"stream_buffer": 50}, stream_mode="custom")
    assert [chunk async for chunk in stream] == list(range(1500))


async def test_interrupts_pause_and_take_answers_in_order(anywhere):
    def work(state):
        try:
            return {"log": [interrupt("name?"), interrupt("age?", response_schema=int)]}
        except Exception:
            return {"log": ["swallowed"]}

    graph = single(work, anywhere, saver=InMemorySaver())
    assert (await graph.ainvoke({}, THREAD))["__interrupt__"][0].value == "name?"
    (question,) = (await graph.ainvoke(Command(resume="Ada"), THREAD))["__interrupt__"]
    assert (question.value, question.response_schema) == ("age?", {"type": "integer"})
    with pytest.raises(ValidationError):
        await graph.ainvoke(Command(resume="old"), THREAD)
    assert (await graph.ainvoke(Command(resume="36"), THREAD))["log"] == ["Ada", 36]


async def test_a_pause_rises_out_of_the_nodes_own_task_group(anywhere):
    async def ask():
        return interrupt("sure?")

    async def work(state):
        async with asyncio.TaskGroup() as group:
            answer = group.create_task(ask())
        return {"value": answer.result()}

    graph = single(work, anywhere, saver=InMemorySaver())
    assert (await graph.ainvoke({}, THREAD))["__interrupt__"][0].value == "sure?"
    assert (await graph.ainvoke(Command(resume="yes"), THREAD))["value"] == "yes"


async def test_an_interrupt_without_a_saver_is_explained(anywhere):
    with pytest.raises(NoCheckpointerError, match="Node 'work' called interrupt"):
        await single(lambda state: interrupt("?"), anywhere).ainvoke({})


async def test_once_holds_across_a_retry_and_a_pause(anywhere, board):
    def charge():
        if board.post("charge") == 1:
            raise ConnectionError("the effect itself failed, so it is not on record")
        return "receipt"

    def work(state, runtime):
        receipt = runtime.once_sync("charge", charge)
        if board.post("attempt") == 1:
            raise ConnectionError
        return {"log": [receipt, interrupt("ship?")]}

    graph = single(work, anywhere, saver=InMemorySaver(), retry_policy=AT_ONCE)
    await graph.ainvoke({}, THREAD)
    assert (await graph.ainvoke(Command(resume="yes"), THREAD))["log"] == ["receipt", "yes"]
    assert (len(board.read("charge")), len(board.read("attempt"))) == (2, 3)


async def test_an_async_node_may_run_several_effects_at_once(anywhere, board):
    async def post(name):
        return board.post(name)

    async def work(state, runtime):
        effects = [("a", post), ("b", board.post), ("a", post)]
        return {"log": await asyncio.gather(*(runtime.once(key, fn, key) for key, fn in effects))}

    graph = single(work, anywhere, saver=InMemorySaver())
    assert (await graph.ainvoke({}, THREAD))["log"] == [1, 1, 1]


async def test_an_error_handler_gets_the_nodes_own_error(anywhere):
    def handler(state, error):
        return {"value": type(error.error)}

    graph = single(lambda state: 1 / 0, anywhere, error_handler=handler)
    assert (await graph.ainvoke({}))["value"] is ZeroDivisionError


async def test_a_hedge_wins_and_one_patch_is_applied(anywhere, board):
    def work(state, runtime):
        if (attempt := runtime.execution_info.node_attempt) == 1:
            board.wait("go")
        return {"log": [attempt]}

    graph = single(work, anywhere, hedge=HedgePolicy(after=0.1, budget=1.0))
    assert (await graph.ainvoke({}))["log"] == [2]


async def test_a_quorum_drops_the_straggler(anywhere, board):
    def work(n):
        if n == 2:
            board.wait("go")
        return {"log": [n]}

    assert (await fan(work, anywhere, range(3), quorum=Quorum(2)).ainvoke({}))["log"] == [0, 1]


async def test_a_timeout_does_not_wait_for_the_node(anywhere, board):
    with pytest.raises(NodeTimeoutError):
        await single(lambda state: board.wait("go"), anywhere, timeout=0.05).ainvoke({})


async def test_heartbeats_reach_the_idle_timeout(anywhere, board, monkeypatch):
    from bsp_async._features.node_call import NodeCall

    def heartbeat(call, *, is_write=False):
        board.post("write" if is_write else "beat")

    def work(state, runtime):
        runtime.heartbeat()
        board.wait("beat")
        runtime.stream_writer("nobody reads this")
        board.wait("write")
        return {"total": 1}

    monkeypatch.setattr(NodeCall, "heartbeat", heartbeat)
    graph = single(work, anywhere, timeout=TimeoutPolicy(idle_timeout=100))
    assert (await graph.ainvoke({}))["total"] == 1


async def test_lookahead_gives_the_plain_result(anywhere, board):
    def early(state):
        board.post("early")
        return {"log": [state["value"]]}

    builder = StateGraph(Log).add_edge(START, "quick").add_edge(START, "slow")
    builder.add_node("quick", lambda state: {"value": "quick"}).add_edge("quick", "early")
    builder.add_node("slow", lambda state: board.wait("early") and None)
    builder.add_node("early", early, executor=anywhere, speculative=True)
    assert (await builder.compile().ainvoke({}))["log"] == ["quick"]
