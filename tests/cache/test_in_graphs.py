"""A cached node beside the other features."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

from bsp_async import (
    END,
    START,
    CachePolicy,
    Command,
    EphemeralValue,
    HedgePolicy,
    InvalidGraphError,
    Quorum,
    RetryPolicy,
    Send,
    StateGraph,
    get_stream_writer,
    interrupt,
)
from bsp_async.cache import InMemoryCache
from bsp_async.checkpoint import InMemorySaver, SqliteSaver
from bsp_async.tracing import Timeline
from tests.cache.kit import (
    CACHED,
    Counted,
    Held,
    State,
    around,
    cached,
    plan,
    started,
    thread,
    updates,
    ys,
)

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


def logs(entry):
    return Counted(lambda _: {"log": [entry]}).node


@pytest.fixture(params=["memory", "sqlite"])
def saver(request, tmp_path):
    saver = InMemorySaver() if request.param == "memory" else SqliteSaver(tmp_path / "threads.db")
    yield saver
    saver.close()


async def test_a_hit_is_saved_as_a_call_would_be(saver):
    work = Counted(lambda _: {"log": ["work"], "y": 1})
    graph, histories = cached(work.node, saver=saver), []
    for name in "ab":
        await graph.ainvoke({"x": 0}, thread(name))
        history = [state async for state in graph.aget_state_history(thread(name))]
        histories.append([(s.values, s.next, [t.result for t in s.tasks]) for s in history])
    assert histories[0] == histories[1] and work.calls == 1


async def test_a_hit_beside_a_pause_keeps_its_writes_and_sends(saver):
    work = Counted(lambda _: Command(update={"log": ["work"]}, goto=Send("sent", 5)))
    builder = plan(work.node).add_node("sent", lambda n: {"log": [n]})
    builder.add_node("ask", lambda _: {"y": interrupt("?")}).add_edge(START, "ask")
    graph = builder.compile(saver, cache=InMemoryCache())
    for name in "ab":
        await graph.ainvoke({}, thread(name))
    await graph.aclear_cache()
    assert await graph.ainvoke(Command(resume=1), thread("b")) == {"y": 1, "log": ["work", 5]}
    assert work.calls == 1


@pytest.mark.parametrize("where", ["node", "subgraph", "inner node", "called", "called unsaved"])
async def test_one_threads_answer_is_never_given_to_another(where):
    def ask(_):
        return {"y": interrupt("sure?")}

    async def call(state):
        return await child.ainvoke(state)

    child = around(ask).compile(False if where == "called unsaved" else None)
    builder = {
        "node": plan(ask),
        "subgraph": plan(child),
        "inner node": around(plan(ask).compile()),
    }
    graph = builder.get(where, plan(call)).compile(InMemorySaver(), cache=InMemoryCache())
    for name in "ab":
        assert "__interrupt__" in await graph.ainvoke({"x": 0}, thread(name))
        assert (await graph.ainvoke(Command(resume=name), thread(name)))["y"] == name


async def test_each_of_two_equal_calls_in_flight_asks_its_own_question():
    async def ask(_):
        await released.wait()
        return {"y": interrupt("sure?")}

    released, graph = asyncio.Event(), cached(ask, saver=InMemorySaver())
    runs = await started(*(graph.ainvoke({}, thread(name)) for name in "ab"))
    released.set()
    assert len({result["__interrupt__"][0].id for result in await asyncio.gather(*runs)}) == 2


async def test_a_breakpoint_stops_before_a_hit_too():
    builder = plan(Counted().node)
    graph = builder.compile(InMemorySaver(), cache=InMemoryCache(), interrupt_before=["work"])
    for name in "ab":
        assert "y" not in await graph.ainvoke({"x": 0}, thread(name))
        assert (await graph.ainvoke(None, thread(name)))["y"] == 1


async def test_a_subgraph_that_was_edited_midway_is_not_kept():
    inner = around(lambda state: {"y": state["x"]}).compile(interrupt_before=["child"])
    graph = cached(inner, saver=InMemorySaver())
    await graph.ainvoke({"x": 0}, thread("a"))
    place = (await graph.aget_state(thread("a"), subgraphs=True)).tasks[0].state.config
    await graph.aupdate_state(place, {"x": "edited"})
    assert (await graph.ainvoke(None, thread("a")))["y"] == "edited"
    assert "y" not in await graph.ainvoke({"x": 0}, thread("b"))


async def test_a_whole_subgraph_can_be_a_hit():
    work = Counted(lambda _: {"log": ["inner"]})
    graph = cached(around(work.node).compile(), saver=InMemorySaver())
    for name in "ab":
        assert await graph.ainvoke({"log": ["in"]}, thread(name)) == {"log": ["in", "inner"]}
    assert work.calls == 1


@pytest.mark.parametrize("how", ["node", "ainvoke", "invoke"])
async def test_a_child_uses_its_callers_cache(how):
    async def call(state):
        return await child.ainvoke(state)

    child = plan(Counted().node).compile()
    node = {"node": child, "ainvoke": call, "invoke": lambda state: child.invoke(state)}[how]
    graph = around(node).compile(InMemorySaver(), cache=InMemoryCache())
    assert [await ys(graph, 0, config=thread(name)) for name in "ab"] == [[1], [1]]
    assert await ys(child, 0) == [2]


@pytest.mark.parametrize("is_deeper", [False, True])
async def test_a_subgraph_that_keeps_state_is_never_cached(is_deeper):
    child = around((work := Counted()).node).compile(True)
    child = around(child).compile() if is_deeper else child
    with pytest.raises(InvalidGraphError, match="cache_policy and a subgraph with checkpointer"):
        cached(child)
    builder = around(child).set_node_defaults(cache_policy=CachePolicy())
    graph = builder.compile(InMemorySaver(), cache=InMemoryCache())
    for name in "ab":
        await graph.ainvoke({}, thread(name))
    assert work.calls == 2


async def test_a_command_to_the_parent_is_obeyed_each_time():
    child = plan(lambda _: Command(graph=Command.PARENT, goto="after")).compile()
    graph = around(child).add_node("after", logs("after")).compile(cache=InMemoryCache())
    assert await graph.ainvoke({}) == await graph.ainvoke({}) == {"log": ["after"]}


@pytest.mark.parametrize("config", [None, {"max_concurrency": 1}])
async def test_a_hit_is_routed_afresh(config):
    work, routes = Counted(), iter(["after", END, "after"])
    builder = plan(work.node).add_node("after", logs("after"))
    builder.add_conditional_edges("work", lambda state: state["y"] and next(routes))
    graph = builder.compile(cache=InMemoryCache())
    assert [(await graph.ainvoke({}, config))["log"] for _ in range(3)] == [
        ["after"],
        [],
        ["after"],
    ]
    assert work.calls == 1


@pytest.mark.parametrize(
    "result",
    [
        None,
        {},
        Command(goto="b"),
        Command(goto=END, update={"log": ["u"]}),
        Command(goto=[Send("b", {}), "a", Send("b", {})]),
        [Command(update={"log": [1]}), Command(update={"log": [2]}, goto="a")],
    ],
)
async def test_a_hit_streams_what_the_call_did_and_is_marked(result):
    builder = plan(Counted(lambda _: result).node).add_node("a", logs("a")).add_node("b", logs("b"))
    graph = builder.compile(cache=InMemoryCache())
    first, *rest = await updates(graph, {})
    assert "__metadata__" not in first
    assert await updates(graph, {}) == [first | CACHED, *rest]


async def test_a_hit_is_a_task_that_writes_no_custom_chunks():
    async def modes():
        return [mode async for mode, _ in graph.astream({}, stream_mode=["custom", "tasks"])]

    graph = cached(Counted(lambda _: get_stream_writer()("working")).node)
    assert (await modes(), await modes()) == (["tasks", "custom", "tasks"], ["tasks", "tasks"])


async def test_a_hit_inside_a_subgraph_is_marked_there():
    graph = around(plan(Counted().node).compile()).compile(cache=InMemoryCache())
    await graph.ainvoke({})
    chunks = [chunk for _, chunk in await updates(graph, {}, subgraphs=True)]
    assert chunks == [{"work": {"y": 1}} | CACHED, {"child": {"y": 1}}]


async def test_the_attempt_that_succeeds_is_kept():
    (work := Held(failures=2)).released.set()
    assert await ys(cached(work.node, retry_policy=AT_ONCE), 0, 0) == [[3], [3]]


async def test_an_error_handlers_result_is_not_kept():
    (work := Held(failures=1)).released.set()
    graph = cached(work.node, error_handler=lambda _: {"y": "fallback"})
    assert await ys(graph, 0, 0, 0) == ["fallback", [2], [2]]


async def test_a_hedge_still_races_and_its_winner_is_kept():
    async def work(_):
        calls.append(1)
        if len(calls) == 1:
            await asyncio.Event().wait()
        return {"y": len(calls)}

    hedge = HedgePolicy(after=0.001, budget=1)
    for build in (
        lambda: cached(work, hedge=hedge),
        lambda: around(cached(work), hedge=hedge).compile(),
    ):
        calls = []
        assert await ys(build(), 0, 0) == [2, 2]


async def test_hits_count_towards_a_quorum_and_dropped_calls_are_not_kept():
    async def work(n):
        calls.append(n)
        if n == "slow":
            await asyncio.Event().wait()
        return {"log": [n]}

    calls = []
    builder = StateGraph(State).add_node("work", work, cache_policy=CachePolicy(), quorum=Quorum(1))
    builder.add_conditional_edges(START, lambda _: [Send("work", "slow"), Send("work", "fast")])
    graph = builder.compile(cache=InMemoryCache())
    assert await graph.ainvoke({}) == await graph.ainvoke({}) == {"log": ["fast"]}
    assert calls == ["slow", "fast", "slow"]


@pytest.mark.parametrize("sibling_writes", [None, {"x": "late"}])
async def test_an_early_attempt_gives_the_result_of_a_plain_run(sibling_writes):
    slow, work = Held(), Counted(lambda state: {"y": state["x"]})

    async def sibling(state):
        await slow.node(state)
        return sibling_writes

    builder = StateGraph(State).add_node("quick", Counted(lambda _: None).node).add_node(sibling)
    builder.add_node("work", work.node, cache_policy=CachePolicy(), speculative=True)
    builder.add_edge(START, "quick").add_edge(START, "sibling").add_edge("quick", "work")
    graph = builder.compile(cache=InMemoryCache())
    runs = await started(updates(graph, {"x": "early"}), updates(graph, {"x": "early"}))
    assert work.calls == 1
    slow.released.set()
    first, second = await asyncio.gather(*runs)
    assert first[-1]["work"] == {"y": "late" if sibling_writes else "early"}
    assert second[-1] == first[-1] | CACHED


async def test_an_ephemeral_write_of_a_hit_reaches_the_next_node():
    class Hinted(State):
        hint: Annotated[str, EphemeralValue]

    builder = plan((work := Counted(lambda _: {"hint": "h"})).node, Hinted)
    builder.add_node("read", lambda state: {"y": state["hint"]}).add_edge("work", "read")
    assert await ys(builder.compile(cache=InMemoryCache()), 0, 0) == ["h", "h"]
    assert work.calls == 1


async def test_a_node_that_hands_back_a_deep_edit_is_not_kept():
    class Rows(TypedDict):
        rows: Annotated[list, operator.add]

    def mark(state):
        state["rows"][0]["seen"] = True
        return state

    graph = cached(mark, Rows)
    for _ in range(2):
        assert await graph.ainvoke({"rows": [{}]}) == {"rows": [{"seen": True}]}


async def test_a_hit_is_validated_like_a_call():
    class Checked(BaseModel):
        x: int = 0
        y: int = 0

    graph = cached((work := Counted(lambda _: {"y": "7"})).node, Checked)
    assert await ys(graph, 0, 0) == [7, 7] and work.calls == 1


async def test_a_timeline_shows_a_hit_as_a_task():
    graph = cached(Counted().node)
    await ys(graph, 0)
    assert await ys(graph, 0, observers=[timeline := Timeline()]) == [1]
    assert "1 step, 1 task" in str(timeline)
