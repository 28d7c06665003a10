import pytest

from bsp_async import END, START, Command, HedgePolicy, Quorum, Send, interrupt
from bsp_async.checkpoint import InMemorySaver, SqliteSaver
from tests.engine.kit import chunks_of, forever, logs, until
from tests.loops import idle

from .kit import AT_ONCE, BRIEF, THREAD, Gated, alone, attempt, fanned, running


@pytest.fixture
def calls():
    return Gated()


@pytest.mark.parametrize("quorum", [Quorum(3), Quorum(share=0.6), Quorum(share=0.41)])
async def test_the_rest_are_dropped_and_the_writes_merge_in_plan_order(calls, quorum):
    graph = fanned(5, calls.node, quorum=quorum).compile()
    async with running(graph.ainvoke({})) as run:
        calls.finish(4, 2)
        await until(lambda: len(calls.ended) == 2)
        calls.finish(0)
        assert (await run)["log"] == [0, 2, 4]
    assert sorted(calls.cancelled) == [1, 3]


async def test_a_dropped_task_is_reported_and_neither_writes_nor_routes(calls):
    calls.finish(1)
    builder = fanned(2, calls.node, quorum=Quorum(1)).add_node("next", lambda n: {"log": [n]})
    builder.add_conditional_edges("work", lambda state: Send("next", f"after {state['log']}"))
    chunks = await chunks_of(builder.compile(), {}, stream_mode=["updates", "tasks"])
    assert [data for mode, data in chunks if mode == "updates"] == [
        {"work": {"log": [1]}},
        {"next": {"log": ["after [1]"]}},
    ]
    assert [data["name"] for _, data in chunks if data.get("dropped")] == ["work"]


async def test_other_nodes_are_waited_for_and_a_join_runs_once(calls):
    other = Gated()
    builder = fanned(3, calls.node, quorum=Quorum(1)).add_node("join", logs("join"))
    builder.add_node("other", other.node).add_edge(START, "other")
    calls.finish(2)
    async with running(builder.add_edge(["work", "other"], "join").compile().ainvoke({})) as run:
        await until(lambda: len(calls.cancelled) == 2)
        other.finish(1)
        assert (await run)["log"] == [1, 2, "join"]


async def test_each_step_has_a_count_of_its_own():
    async def work(n):
        return {"log": [n]} if n == 1 else await forever()

    builder = fanned(2, work, quorum=Quorum(1))
    builder.add_conditional_edges(
        "work", lambda state: [Send("work", 0), Send("work", 1)] if len(state["log"]) < 3 else END
    )
    assert (await builder.compile().ainvoke({}))["log"] == [1, 1, 1]


async def test_grace_takes_in_latecomers_and_ends_early_when_all_are_in(calls):
    async with running(
        fanned(3, calls.node, quorum=Quorum(1, grace=60)).compile().ainvoke({})
    ) as run:
        calls.finish(0)
        await idle()
        calls.finish(1)
        calls.finish(2, error=ValueError())
        assert (await run)["log"] == [0, 1]


async def test_when_grace_is_over_the_rest_are_dropped(calls):
    calls.finish(0)
    graph = fanned(2, calls.node, quorum=Quorum(1, grace=BRIEF)).compile()
    assert (await graph.ainvoke({}))["log"] == [0]


async def test_failures_are_tolerated_while_the_quorum_can_be_reached(calls):
    async with running(fanned(4, calls.node, quorum=Quorum(2)).compile().ainvoke({})) as run:
        calls.finish(0, 1, error=ValueError())
        await until(lambda: len(calls.ended) == 2)
        calls.finish(2, 3)
        assert (await run)["log"] == [2, 3]


async def test_a_tolerated_failure_shows_in_the_tasks_stream():
    graph = fanned(2, lambda n: {"x": 1 // n}, quorum=Quorum(1, grace=60)).compile()
    errors = [task.get("error") for task in await chunks_of(graph, {}, stream_mode="tasks")]
    assert [type(error) for error in errors if error] == [ZeroDivisionError]


async def test_once_it_is_out_of_reach_the_run_fails_without_waiting_and_can_be_resumed(calls):
    graph = fanned(4, calls.node, quorum=Quorum(3)).compile(InMemorySaver())
    async with running(graph.ainvoke({}, THREAD)) as run:
        calls.finish(3)
        calls.finish(1, error=KeyError())
        await until(lambda: len(calls.ended) == 2)
        calls.finish(2, error=ValueError())
        with pytest.raises(KeyError) as caught:
            await run
    assert any("also failed: ValueError" in note for note in caught.value.__notes__)
    calls.finish(1, 2)
    assert (await graph.ainvoke(None, THREAD))["log"] == [1, 2, 3]
    assert calls.started.count(3) == 1


async def test_retried_hedged_and_handled_tasks_count_as_successes():
    async def work(n):
        if n == 0 and attempt() == 1:
            raise ConnectionError
        if n == 2:
            raise ValueError
        return await forever() if n == 3 or (n, attempt()) == (1, 1) else {"log": [n]}

    hedge, handler = HedgePolicy(after=0, budget=1), logs("handled")
    options = {"retry_policy": AT_ONCE, "hedge": hedge, "error_handler": handler}
    graph = fanned(4, work, quorum=Quorum(3), **options).compile()
    assert (await graph.ainvoke({}))["log"] == [0, 1, "handled"]


async def test_timeouts_are_failures(calls):
    with pytest.raises(TimeoutError):
        await fanned(2, calls.node, quorum=Quorum(1), timeout=BRIEF).compile().ainvoke({})


@pytest.mark.parametrize("limited", ["node", "run"])
async def test_tasks_that_still_wait_for_a_permit_never_start(calls, limited, pools):
    calls.finish(*range(200))
    limit = {"max_concurrency": 1}
    graph = fanned(
        200, calls.node, quorum=Quorum(2), **limit if limited == "node" else {}
    ).compile()
    result = await graph.ainvoke({}, limit if limited == "run" else {})
    assert result["log"] == calls.started == [0, 1]
    assert [pool.free for pool in pools] == [1]


async def test_dropped_threads_are_left_behind(calls):
    calls.finish(1)
    assert (await fanned(2, calls.sync_node, quorum=Quorum(1)).compile().ainvoke({}))["log"] == [1]
    assert calls.ended == [1]
    calls.finish(0)


async def test_subgraphs_can_be_counted_and_dropped(calls):
    async def inner(state):
        return await calls.node(state["x"])

    builder = alone(logs("go")).add_node("child", alone(inner).compile(), quorum=Quorum(1))
    builder.add_conditional_edges("work", lambda _: [Send("child", {"x": n}) for n in range(3)])
    async with running(builder.compile(InMemorySaver()).ainvoke({}, THREAD)) as run:
        await calls.has_started(3)
        calls.finish(1)
        assert (await run)["log"] == ["go", 1]
    assert sorted(calls.cancelled) == [0, 2]


async def test_a_dropped_task_stays_dropped_on_resume(calls, tmp_path):
    def graph(saver):
        builder = fanned(3, calls.node, quorum=Quorum(1))
        builder.add_node("ask", lambda state: {"log": [interrupt("?")]}).add_edge(START, "ask")
        return builder.compile(saver)

    calls.finish(1)
    async with SqliteSaver(tmp_path / "db") as saver:
        await graph(saver).ainvoke({}, THREAD)
    calls.finish(0, 2)
    calls.started.clear()
    async with SqliteSaver(tmp_path / "db") as saver:
        assert (await graph(saver).aget_state(THREAD)).next == ("ask",)
        assert (await graph(saver).ainvoke(Command(resume="yes"), THREAD))["log"] == ["yes", 1]
    assert calls.started == []


async def test_a_cancel_drops_nothing_and_saved_successes_count_on_resume(calls):
    graph = fanned(3, calls.node, quorum=Quorum(2)).compile(InMemorySaver())
    calls.finish(0)
    async with running(graph.ainvoke({}, THREAD)):
        await until(lambda: calls.ended)
    assert (await graph.aget_state(THREAD)).next == ("work", "work")
    calls.finish(2)
    assert (await graph.ainvoke(None, THREAD))["log"] == [0, 2]


async def test_a_run_cancelled_during_grace_resumes_without_the_rest(calls):
    graph = fanned(2, calls.node, quorum=Quorum(1, grace=60)).compile(InMemorySaver())
    calls.finish(0)
    async with running(graph.ainvoke({}, THREAD)):
        await until(lambda: calls.ended)
    assert (await graph.ainvoke(None, THREAD))["log"] == [0]


async def test_a_success_that_could_not_be_saved_runs_again_rather_than_being_dropped():
    results = [object(), "saved"]

    async def work(n):
        return {"log": [results.pop(0)]} if n == 0 else await forever()

    graph = fanned(2, work, quorum=Quorum(1)).compile(InMemorySaver())
    with pytest.raises(TypeError, match="Cannot save"):
        await graph.ainvoke({}, THREAD)
    assert (await graph.ainvoke(None, THREAD))["log"] == ["saved"]


async def approve(n):
    return {"log": [f"{n} {interrupt(n)}"]}


async def test_two_answers_of_three_are_enough_and_the_third_question_is_withdrawn():
    graph = fanned(3, approve, quorum=Quorum(2)).compile(InMemorySaver())
    asked = (await graph.ainvoke({}, THREAD))["__interrupt__"]
    waiting = await graph.ainvoke(Command(resume={asked[2].id: "yes"}), THREAD)
    assert [question.value for question in waiting["__interrupt__"]] == [0, 1]
    result = await graph.ainvoke(Command(resume={asked[0].id: "yes"}), THREAD)
    assert result == {"lane": [], "log": ["0 yes", "2 yes"]}
    assert (await graph.aget_state(THREAD)).interrupts == ()


async def test_a_withdrawn_question_is_not_shown_while_another_node_is_paused():
    builder = fanned(2, approve, quorum=Quorum(1))
    builder.add_node("ask", lambda state: {"log": [interrupt("other")]}).add_edge(START, "ask")
    graph = builder.compile(InMemorySaver())
    _, first, _ = (await graph.ainvoke({}, THREAD))["__interrupt__"]
    await graph.ainvoke(Command(resume={first.id: "yes"}), THREAD)
    assert [question.value for question in (await graph.aget_state(THREAD)).interrupts] == ["other"]
    assert (await graph.ainvoke(Command(resume="ok"), THREAD))["log"] == ["ok", "0 yes"]


async def test_a_pause_is_dropped_when_the_others_make_up_the_count():
    async def work(n):
        if n:
            await idle()  # by which time the other has paused
        return {"log": [n or interrupt("?")]}

    graph = fanned(2, work, quorum=Quorum(1)).compile(InMemorySaver())
    assert await graph.ainvoke({}, THREAD) == {"lane": [], "log": [1]}


async def test_a_failure_beside_a_pause_that_can_still_make_the_count_is_tolerated():
    async def work(n):
        return await approve(n) if n else 1 / 0

    graph = fanned(2, work, quorum=Quorum(1)).compile(InMemorySaver())
    assert len((await graph.ainvoke({}, THREAD))["__interrupt__"]) == 1
    assert (await graph.ainvoke(Command(resume="yes"), THREAD))["log"] == ["1 yes"]
