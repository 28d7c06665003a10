"""However a run ends, the thread says so, and finished work is not done again."""

import asyncio
import operator
import threading
from collections import Counter
from typing import Annotated, TypedDict

import pydantic
import pytest

from bsp_async import (
    START,
    CheckpointError,
    Command,
    InvalidUpdateError,
    RunCancelledError,
    Send,
    SerializationError,
)
from bsp_async.checkpoint import InMemorySaver, SqliteSaver
from bsp_async.checkpoint._rows import CheckpointRow
from tests.durable.kit import (
    Gate,
    asks,
    cancel,
    cancel_and_release,
    fails,
    history,
    outline,
    sketch,
)
from tests.loops import idle

each_durability = pytest.mark.parametrize("durability", ["sync", "async", "exit"])


@each_durability
def test_a_failure_keeps_finished_siblings(saver, config, durability):
    calls = Counter()
    graph = sketch("START a bad, a side next", calls, bad=fails()).compile(saver)
    with pytest.raises(OSError):
        graph.invoke({}, config, durability=durability)
    state = graph.get_state(config)
    assert (state.values, state.next, state.status) == ({"log": ["a", "side"]}, ("bad",), "failed")
    assert [task.error for task in state.tasks] == ["OSError('out of order')", None]
    assert graph.invoke(None, config)["log"] == ["a", "mended", "side", "next"]
    assert calls == {"a": 1, "bad": 2, "side": 1, "next": 1}


@each_durability
@pytest.mark.parametrize("how", ["caller", "request"])
async def test_a_cancel_keeps_finished_siblings(
    saver, config, thread, durability, how, no_task_left
):
    calls, gate = Counter(), Gate()
    graph = sketch("START side, START slow", calls, slow=gate.node).compile(saver)
    run = await gate.start(graph.ainvoke({}, config, durability=durability))
    assert (await graph.aget_state(config)).status == "running"
    if how == "caller":
        await cancel(run)
    else:
        assert await saver.request_cancel(thread)
        with pytest.raises(RunCancelledError):
            await run
    state = await graph.aget_state(config)
    assert (state.values, state.next, state.status) == ({"log": ["side"]}, ("slow",), "cancelled")
    gate.opened.set()
    assert await graph.ainvoke(None, config) == {"log": ["side", "gate"]} and calls["side"] == 1


@pytest.mark.parametrize("paths", ["START slow b", "START slow b, START side"])
async def test_a_sync_node_that_outlasts_a_cancel_is_saved(saver, config, paths):
    def slow(state):
        started.set()
        assert released.wait(30)
        return {"log": ["slow"]}

    calls, started, released = Counter(), threading.Event(), threading.Event()
    graph = sketch(paths, calls, slow=slow).compile(saver)
    run = asyncio.ensure_future(graph.ainvoke({}, config))
    await asyncio.to_thread(started.wait)
    await cancel_and_release(run, released)
    assert calls["b"] == 0 and (await graph.aget_state(config)).next
    assert (await graph.ainvoke(None, config))["log"][-1] == "b" and calls["slow"] == 1


def test_a_task_whose_router_raises_runs_again(saver, config):
    calls, ways = Counter(), []
    builder = sketch("START a, b", calls).add_conditional_edges("a", lambda _: ways[0])
    graph = builder.compile(saver)
    with pytest.raises(IndexError):
        graph.invoke({}, config)
    assert graph.get_state(config).values == {"log": []}
    ways.append("b")
    assert graph.invoke(None, config) == {"log": ["a", "b"]} and calls["a"] == 2


def in_turn(*patches):
    left = iter(patches)

    async def node(state):
        return next(left)

    return node


@each_durability
@pytest.mark.parametrize("paths", ["START ok, START a, START b", "START a, START b, START ok"])
def test_a_failed_barrier_discards_only_the_offending_results(saver, config, durability, paths):
    calls = Counter()
    nodes = {"a": in_turn({"note": 1}, {"note": 1}), "b": in_turn({"note": 2}, {})}
    graph = sketch(paths, calls, **nodes).compile(saver)
    with pytest.raises(InvalidUpdateError):
        graph.invoke({}, config, durability=durability)
    state = graph.get_state(config)
    assert (state.values, state.next, state.status) == ({"log": ["ok"]}, ("a", "b"), "failed")
    assert all("only one value" in task.error for task in state.tasks if task.name != "ok")
    assert graph.invoke(None, config) == {"log": ["ok"], "note": 1} and calls["ok"] == 1


def test_a_clash_between_saved_results_is_readable_and_fails_only_at_the_barrier(saver, config):
    nodes = {"a": in_turn({"note": 1}, {}), "b": in_turn({"note": 2}, {"note": 2})}
    graph = sketch("START a, START b, START ask", ask=asks("?"), **nodes).compile(saver)
    graph.invoke({}, config)
    assert graph.get_state(config).next == ("ask",)
    with pytest.raises(InvalidUpdateError):
        graph.invoke(Command(resume="!"), config)
    assert graph.invoke(None, config) == {"log": ["!"], "note": 2}


def test_a_barrier_that_blames_nobody_has_the_whole_step_run_again(saver, config):
    class Picky(pydantic.BaseModel):
        note: int = 0

        @pydantic.model_validator(mode="after")
        def check(self):
            assert {0: "fine", 1: "fine"}[self.note]
            return self

    graph = sketch("START a", state=Picky, a=in_turn({"note": 2}, {"note": 1})).compile(saver)
    with pytest.raises(KeyError):
        graph.invoke({}, config)
    assert graph.invoke(None, config) == {"note": 1}


@pytest.mark.parametrize("durability", ["sync", "async"])
@pytest.mark.parametrize("paths", ["START a bad", "START a side, a bad", "START a bad, a side"])
@pytest.mark.parametrize(
    ("patch", "text"),
    [
        ({"log": [object()]}, "field 'log', written by 'bad'"),
        (Command(goto=Send("a", object())), "payload of a Send to 'a'"),
    ],
)
def test_a_value_that_cannot_be_saved_fails_its_task(saver, config, durability, paths, patch, text):
    calls = Counter()
    graph = sketch(paths, calls, bad=in_turn(patch, {"log": ["bad"]})).compile(saver)
    with pytest.raises(SerializationError, match=text):
        graph.invoke({}, config, durability=durability)
    state = graph.get_state(config)
    assert "bad" in state.next and state.status == "failed" and state.values["log"][0] == "a"
    assert [task.name for task in state.tasks if task.error] == ["bad"]
    done = graph.invoke(None, config)
    assert sorted(done["log"]) == sorted(calls) and graph.get_state(config).values == done
    assert calls["a"] == 1 and (calls["side"] == 1 or "side" not in state.values["log"])


def test_a_reducer_result_that_cannot_be_saved_leaves_the_thread_resumable(saver, config):
    class Odd(TypedDict):
        note: Annotated[object, lambda old, new: object() if new == "bad" else new]

    graph = sketch("START a", state=Odd, a=in_turn({"note": "bad"}, {"note": "good"})).compile(
        saver
    )
    with pytest.raises(SerializationError, match="field 'note'"):
        graph.invoke({"note": "first"}, config)
    assert graph.get_state(config).values == {"note": "first"}
    assert graph.invoke(None, config) == {"note": "good"}


def test_with_durability_exit_an_unsaveable_state_leaves_the_last_one(saver, config):
    nodes = {"b": in_turn({}, {"note": object()}, {})}
    graph = sketch("START a b", **nodes).compile(saver)
    graph.invoke({}, config)
    with pytest.raises(SerializationError, match="field 'note'"):
        graph.invoke({}, config, durability="exit")
    state = graph.get_state(config)
    assert (state.values, state.status) == ({"log": ["a"]}, "failed")
    assert graph.invoke({}, config) == {"log": ["a", "a"]}


@each_durability
@pytest.mark.parametrize("has_router", [False, True])
def test_a_bad_input_leaves_a_paused_thread_as_it_was(saver, config, durability, has_router):
    builder = sketch("START ask", ask=asks("?"))
    if has_router:
        builder.add_conditional_edges(START, lambda _: "ask")
    graph = builder.compile(saver)
    graph.invoke({}, config)
    before = history(graph, config)
    with pytest.raises(TypeError, match="At key 'log'"):
        graph.invoke({"log": 5}, config, durability=durability)
    with pytest.raises(SerializationError, match="field 'note'"):
        graph.invoke({"note": object()}, config, durability=durability)
    assert [entry[:-1] for entry in history(graph, config)] == [entry[:-1] for entry in before]
    assert graph.invoke(Command(resume=1), config) == {"log": [1]}


def test_durability_exit_saves_one_checkpoint_with_the_usual_number(saver, config):
    graph = sketch("START a b ask c", ask=asks("?")).compile(saver)
    graph.invoke({}, config, durability="exit")
    graph.invoke(Command(resume=1), config, durability="exit")
    assert outline(graph, config) == [("loop", 2, ("ask",)), ("loop", 4, ())]


class Stalling(InMemorySaver):
    """Holds back each write once `after` checkpoints are saved, and then fails if told to."""

    def __init__(self, after, failure=None):
        super().__init__()
        self.left, self.failure, self.gate = after, failure, Gate()

    async def write(self, lease, rows):
        if self.left <= 0:
            await self.gate.node(None)
            if self.failure is not None:
                raise self.failure
        self.left -= sum(type(row) is CheckpointRow for row in rows)
        await super().write(lease, rows)


@pytest.mark.parametrize(("durability", "ran"), [("sync", "a"), ("async", "ab"), ("exit", "abcd")])
async def test_how_far_a_run_gets_ahead_of_a_slow_saver(config, durability, ran):
    calls, saver = Counter(), Stalling(0 if durability == "exit" else 2)
    graph = sketch("START a b c d", calls).compile(saver)
    run = await saver.gate.start(graph.ainvoke({}, config, durability=durability))
    await idle()
    assert "".join(calls) == ran and not run.done()
    saver.gate.opened.set()
    assert await run == (await graph.aget_state(config)).values == {"log": list("abcd")}


@pytest.mark.parametrize("durability", ["sync", "async"])
async def test_a_savers_error_ends_the_run_and_loses_nothing_committed(
    config, durability, no_task_left
):
    saver = Stalling(3, CheckpointError("no room"))
    saver.gate.opened.set()
    graph = sketch("START a b c d").compile(saver)
    with pytest.raises(CheckpointError, match="no room"):
        await graph.ainvoke({}, config, durability=durability)
    state = await graph.aget_state(config)
    assert (state.values, state.next, state.status) == ({"log": ["a"]}, ("b",), "stopped")
    saver.failure = None
    assert await graph.ainvoke(None, config) == {"log": list("abcd")}


async def test_a_caller_dropped_in_the_middle_of_a_commit_does_not_cut_it_short(
    saver, config, monkeypatch, no_task_left
):
    async def write(lease, rows):
        if calls["a"]:
            await gate.node(None)
        await real_write(lease, rows)

    calls, gate, real_write = Counter(), Gate(), saver.write
    monkeypatch.setattr(saver, "write", write)
    graph = sketch("START a b", calls).compile(saver)
    run = await gate.start(graph.ainvoke({}, config))
    for _ in range(5):
        run.cancel()
        await asyncio.sleep(0)
    assert not run.done()
    gate.opened.set()
    await cancel(run)
    state = await graph.aget_state(config)
    assert (state.values, state.next, state.status) == ({"log": ["a"]}, ("b",), "cancelled")
    assert await graph.ainvoke(None, config) == {"log": ["a", "b"]} and calls["a"] == 1


async def test_a_cancel_at_any_turn_of_the_loop_leaves_a_thread_that_goes_on(saver, thread):
    class Total(TypedDict):
        total: Annotated[int, operator.add]

    async def add(state):
        await asyncio.sleep(0)
        return {"total": 1}

    graph = sketch("START a b d, a c d", state=Total, **dict.fromkeys("abcd", add)).compile(saver)
    for turns in range(40):
        config = {"thread_id": f"{thread}-{turns}"}
        run = asyncio.ensure_future(graph.ainvoke({}, config))
        for _ in range(turns):
            await asyncio.sleep(0 if isinstance(saver, InMemorySaver) or turns < 10 else 0.0002)
        run.cancel()
        await asyncio.wait([run])
        is_saved = (await graph.aget_state(config)).metadata is not None
        assert await graph.ainvoke(None if is_saved else {}, config) == {"total": 4}


@pytest.mark.parametrize("method", ["write", "release_thread"])
async def test_a_subclass_holds_the_thread_until_its_release(tmp_path, config, method):
    async def renewing(self, lease, argument):
        if method == "write":
            await SqliteSaver.write(self, lease, argument)
        await SqliteSaver.write(self, lease, [])
        if method == "release_thread":
            await SqliteSaver.release_thread(self, lease, argument)

    async with type("Subclass", (SqliteSaver,), {method: renewing})(tmp_path / "db") as saver:
        graph = sketch("START a").compile(saver)
        assert await graph.ainvoke({}, config) == {"log": ["a"]}
        assert (await graph.aget_state(config)).status == "done"
