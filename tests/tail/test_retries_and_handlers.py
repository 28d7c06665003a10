import asyncio
from contextvars import ContextVar

import pytest

from bsp_async import (
    END,
    START,
    Command,
    NodeError,
    NodeTimeoutError,
    Quorum,
    RetryPolicy,
    StateMutationWarning,
    get_stream_writer,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver
from tests.engine.kit import chunks_of, forever, logs, until
from tests.loops import idle

from .kit import AT_ONCE, BRIEF, THREAD, Gated, alone, attempt, fanned, raises, running


def works_at(number):
    def work(state):
        get_stream_writer()(f"try {attempt()}")
        if attempt() < number:
            raise ConnectionError(attempt())
        return {"log": [attempt()]}

    return work


def falls_back(state):
    return {"log": ["fallback"]}


async def test_max_attempts_counts_the_first_and_the_last_error_is_raised():
    assert (await alone(works_at(3), retry_policy=AT_ONCE).compile().ainvoke({}))["log"] == [3]
    with pytest.raises(ConnectionError, match="3"):
        await alone(works_at(4), retry_policy=AT_ONCE).compile().ainvoke({})


@pytest.mark.parametrize(
    "retry_on", [OSError, (KeyError, OSError), lambda error: error.args[0] < 3]
)
async def test_the_first_policy_that_covers_the_error_decides(retry_on):
    policies = [RetryPolicy(max_attempts=1, retry_on=KeyError), AT_ONCE._replace(retry_on=retry_on)]
    assert (await alone(works_at(3), retry_policy=policies).compile().ainvoke({}))["log"] == [3]


async def test_a_retry_sees_nothing_of_the_attempt_before():
    variable = ContextVar("variable", default="clean")

    async def work(state):
        if attempt() == 1:
            state["log"].append("dirty")
            variable.set("dirty")
            raise ConnectionError
        return {"lane": [state["log"], variable.get()]}

    result = await alone(work, retry_policy=AT_ONCE).compile().ainvoke({"log": []})
    assert result == {"log": [], "lane": [[], "clean"]}


async def test_a_router_that_fails_retries_its_node():
    def route(state):
        if attempt() == 1:
            raise ConnectionError
        return END

    builder = alone(works_at(1), retry_policy=AT_ONCE).add_conditional_edges("work", route)
    assert (await builder.compile().ainvoke({}))["log"] == [2]


async def test_once_is_not_repeated_by_a_retry():
    sent = []

    def work(state, runtime):
        runtime.once_sync("mail", sent.append, runtime.idempotency_key)
        return works_at(3)(state)

    await alone(work, retry_policy=AT_ONCE).compile().ainvoke({})
    assert len(sent) == 1


async def test_a_retried_subgraph_goes_on_from_its_checkpoint():
    first, second = Gated(), Gated()
    first.finish(1)
    second.finish(1, error=ConnectionError())
    second.finish(2)
    child = alone(first.node).add_node("second", second.node).add_edge("work", "second").compile()
    graph = alone(child, retry_policy=AT_ONCE).compile(InMemorySaver())
    assert (await graph.ainvoke({}, THREAD))["log"] == [1, 2]
    assert first.started == [1]


async def test_chunks_tell_their_attempt():
    graph = alone(works_at(2), retry_policy=AT_ONCE).compile()
    chunks = await chunks_of(graph, {}, stream_mode=["custom", "updates"], version="v2")
    assert [(chunk["attempt"], chunk["data"]) for chunk in chunks] == [
        (1, "try 1"),
        (2, "try 2"),
        (2, {"work": {"log": [2]}}),
    ]
    assert len({chunk["task_id"] for chunk in chunks}) == 1


async def test_a_subgraphs_chunks_tell_the_attempt_that_they_ran_under():
    calls = Gated()
    calls.finish(1, error=ConnectionError())
    calls.finish(2)

    async def inner(state, writer):
        writer("hello")
        return await calls.node(state)

    graph = alone(alone(inner).compile(), retry_policy=AT_ONCE).compile()
    *said, update = await chunks_of(graph, {}, stream_mode=["custom", "updates"], version="v2")
    assert [chunk["outer_attempts"][update["task_id"]] for chunk in said] == [1, 2]
    assert update["attempt"] == 2


async def test_a_task_that_waits_to_retry_holds_no_permit_and_can_be_cancelled():
    calls = Gated()
    calls.finish(0, error=ConnectionError())
    calls.finish(1)
    graph = fanned(2, calls.node, retry_policy=RetryPolicy(initial_interval=100)).compile()
    async with running(graph.ainvoke({}, {"max_concurrency": 1})) as run:
        await until(lambda: 1 in calls.ended)
    assert run.cancelled()
    assert calls.started == [0, 1]


async def test_a_pause_is_neither_retried_nor_handled():
    numbers = []

    def work(state):
        numbers.append(attempt())
        return {"log": [interrupt("?")]}

    policy = AT_ONCE._replace(retry_on=Exception)
    graph = alone(work, retry_policy=policy, error_handler=falls_back).compile(InMemorySaver())
    assert "__interrupt__" in await graph.ainvoke({}, THREAD)
    assert (await graph.ainvoke(Command(resume="yes"), THREAD))["log"] == ["yes"]
    assert numbers == [1, 1]


async def test_what_strict_raises_is_neither_retried_nor_handled():
    calls = []

    def work(state):
        calls.append(state["log"].append("lost"))

    policy = AT_ONCE._replace(retry_on=Exception)
    graph = alone(work, retry_policy=policy, error_handler=falls_back).compile(strict=True)
    with pytest.raises(StateMutationWarning):
        await graph.ainvoke({"log": []})
    assert len(calls) == 1


async def test_the_handler_runs_once_retries_are_spent_and_gets_the_last_error():
    def handler(state, error: NodeError):
        return {"log": [state["x"], error.node, error.error.args]}

    graph = alone(works_at(9), retry_policy=AT_ONCE, error_handler=handler).compile()
    assert await chunks_of(graph, {"x": 7}) == [
        {"__error_handler__work": {"log": [7, "work", (3,)]}}
    ]


def with_successors(handler):
    builder = alone(raises(ValueError()), error_handler=handler)
    for name in "edge", "routed", "rescue":
        builder.add_node(name, logs(name))
    return builder.add_edge("work", "edge").add_conditional_edges("work", lambda _: "routed")


@pytest.mark.parametrize(
    ("returned", "log"),
    [
        ({"log": ["patch"]}, ["patch", "edge", "routed"]),
        (None, ["edge", "routed"]),
        (Command(update={"log": ["patch"]}), ["patch", "edge", "routed"]),
        (Command(update={"log": ["patch"]}, goto="rescue"), ["patch", "rescue"]),
        (Command(goto=END), []),
    ],
)
async def test_a_patch_stands_in_for_the_node_and_a_goto_goes_only_there(returned, log):
    assert (await with_successors(lambda state: returned).compile().ainvoke({}))["log"] == log


async def test_a_handlers_goto_is_kept_across_a_pause():
    builder = with_successors(lambda state: Command(goto="rescue"))
    builder.add_node("ask", lambda state: {"log": [interrupt("?")]}).add_edge(START, "ask")
    graph = builder.compile(InMemorySaver())
    await graph.ainvoke({}, THREAD)
    assert (await graph.ainvoke(Command(resume="yes"), THREAD))["log"] == ["yes", "rescue"]


async def test_a_handled_node_arrives_at_a_join():
    builder = alone(raises(ValueError()), error_handler=falls_back)
    builder.add_node("other", logs("other")).add_node("join", logs("join"))
    graph = builder.add_edge(START, "other").add_edge(["work", "other"], "join").compile()
    assert (await graph.ainvoke({}))["log"] == ["fallback", "other", "join"]


async def test_the_handler_of_a_send_gets_its_payload_and_siblings_carry_on():
    graph = fanned(3, lambda n: {"log": [2 // n]}, error_handler=lambda n: {"log": [f"no {n}"]})
    assert (await graph.compile().ainvoke({}, {"max_concurrency": 1}))["log"] == ["no 0", 2, 1]


async def test_a_handler_catches_a_subgraphs_error_and_may_pause():
    def ask(state, error):
        return {"log": [interrupt(repr(error.error))]}

    child = alone(raises(KeyError("k"))).compile()
    graph = alone(child, error_handler=ask).compile(InMemorySaver())
    [question] = (await graph.ainvoke({}, THREAD))["__interrupt__"]
    assert question.value == "KeyError('k')"
    assert (await graph.ainvoke(Command(resume="skip"), THREAD))["log"] == ["skip"]


async def test_a_handlers_own_error_is_raised_with_the_first_as_its_context():
    graph = alone(raises(ValueError()), error_handler=raises(KeyError())).compile()
    with pytest.raises(KeyError) as caught:
        await graph.ainvoke({})
    assert isinstance(caught.value.__context__, ValueError)


async def test_an_error_from_cancelled_cleanup_is_neither_retried_nor_handled():
    calls = []

    async def work(state):
        calls.append("work")
        try:
            await forever()
        except asyncio.CancelledError:
            raise ConnectionError from None

    graph = alone(work, retry_policy=AT_ONCE, error_handler=calls.append).compile()
    async with running(graph.ainvoke({})):
        await until(lambda: calls)
    assert calls == ["work"]


@pytest.mark.parametrize(
    "policy", [{"retry_policy": AT_ONCE}, {"error_handler": falls_back}, {"quorum": Quorum(1)}]
)
async def test_a_threads_late_error_that_a_policy_covers_does_not_hide_a_siblings(policy):
    thread, sibling = Gated(), Gated()
    builder = alone(thread.sync_node, **policy).add_node("sibling", sibling.node)
    async with running(builder.add_edge(START, "sibling").compile().ainvoke({})) as run:
        await thread.has_started()
        sibling.finish(1, error=KeyError())
        await until(lambda: sibling.ended)
        await idle()
        thread.finish(1, error=ConnectionError())
        with pytest.raises(KeyError):
            await run
    assert thread.started == [1]


async def test_defaults_reach_nodes_added_before_and_after_and_yield_to_their_own():
    def default(state, error):
        return {"log": [(error.node, type(error.error), attempt())]}

    builder = alone(forever)
    builder.set_node_defaults(retry_policy=AT_ONCE, timeout=BRIEF)
    builder.set_node_defaults(error_handler=default)
    builder.add_node("own", raises(ValueError()), timeout=60, error_handler=falls_back)
    assert await chunks_of(builder.add_edge("work", "own").compile(), {}) == [
        {"__default_error_handler__": {"log": [("work", NodeTimeoutError, 4)]}},
        {"__error_handler__own": {"log": ["fallback"]}},
    ]
