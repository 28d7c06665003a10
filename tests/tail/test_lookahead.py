"""When an early attempt starts, and when it is adopted."""

import asyncio
import itertools
import operator
from collections import deque
from typing import Annotated, TypedDict

import numpy as np
import pytest
from pydantic import BaseModel, model_validator

from bsp_async import (
    END,
    START,
    GraphRecursionError,
    RemainingSteps,
    Send,
    StateGraph,
    UnknownKeyWarning,
)
from bsp_async.checkpoint import InMemorySaver
from tests.engine.kit import logs, until, writes
from tests.loops import idle

from .kit import THREAD, Gated, Lane, State, beside, running


@pytest.fixture
def slow():
    return Gated()


class Recorder(list):
    """A node that notes what it is given."""

    async def node(self, state):
        self.append(state)
        return {"lane": [len(state["lane"])], "log": ["seen"]}


async def test_a_lane_runs_several_steps_ahead_and_nothing_runs_twice(slow):
    seen = Recorder()
    async with running(beside(slow.node, *[seen.node] * 3).compile().ainvoke({})) as run:
        await until(lambda: len(seen) == 3)
        slow.finish(1)
        assert await run == {"lane": ["head", 1, 2, 3], "log": [1, "seen", "seen", "seen"]}
    assert len(seen) == 3


@pytest.mark.parametrize("flavour", ["node", "sync_node"])
async def test_an_attempt_that_is_still_running_is_adopted(slow, flavour):
    early = Gated()
    async with running(beside(slow.node, getattr(early, flavour)).compile().ainvoke({})) as run:
        await early.has_started()
        slow.finish(1)
        await idle()
        early.finish(1)
        assert (await run)["log"] == [1, 1]
    assert early.started == [1]


async def test_a_node_that_is_not_marked_waits_and_so_does_all_behind_it(slow):
    seen = Recorder()
    builder = beside(slow.node, seen.node, speculative=False).add_edge("n1", "n2")
    builder.add_node("n2", seen.node, speculative=True)
    async with running(builder.compile().ainvoke({})):
        await idle()
    assert seen == []


async def test_a_write_to_a_field_that_the_node_sees_cancels_it_and_starts_it_afresh(slow):
    early = Gated()
    async with running(
        beside(slow.node, early.node, input_schema=State).compile().ainvoke({})
    ) as run:
        await early.has_started()
        slow.finish(1)
        early.finish(2)
        assert (await run)["log"] == [1, 2]
    assert early.cancelled == [1]


async def after_it_has_run(seen, patch, schema=State, view=Lane, given=None, count=1):
    """What the early node was given in all, if the straggler ends in `patch` after it has run."""

    async def straggler(state):
        await until(lambda: len(seen) >= count)
        return patch(state) if callable(patch) else patch

    async def early(state):
        seen.append(repr(state))

    builder = StateGraph(schema).add_node(straggler).add_node("head", writes({}))
    builder.add_node(early, speculative=True, input_schema=view).add_edge("head", "early")
    await (
        builder.add_edge(START, "straggler").add_edge(START, "head").compile().ainvoke(given or {})
    )
    return seen


class Anything(TypedDict):
    x: object
    other: int


class OnlyX(TypedDict):
    x: object


async def test_an_equal_value_from_another_write_is_not_the_same_input():
    seen = await after_it_has_run([], {"x": True}, Anything, OnlyX, {"x": 1})
    assert seen == ["{'x': 1}", "{'x': True}"]


async def test_values_that_do_not_compare_are_no_obstacle():
    assert len(await after_it_has_run([], {"other": 1}, Anything, OnlyX, {"x": np.arange(3)})) == 1


async def test_an_item_edited_in_place_and_handed_back_counts_as_a_write():
    def edit(state):
        state["lane"][0]["n"] = 2
        return {"lane": state["lane"]}

    seen = await after_it_has_run([], edit, given={"lane": [{"n": 1}]})
    assert seen[-1] == "{'lane': [{'n': 2}]}"


async def test_a_validator_that_links_fields_makes_every_write_count():
    class Linked(BaseModel):
        x: int = 0
        other: int = 0

        @model_validator(mode="after")
        def follow(self):
            self.x = self.other + 1
            return self

    assert (await after_it_has_run([], {"other": 5}, Linked, OnlyX))[-1] == "{'x': 6}"


async def test_a_guess_that_fails_validation_starts_nothing_on_raw_values(slow):
    class Checked(BaseModel):
        x: int = 0
        log: Annotated[list, operator.add] = []

        @model_validator(mode="after")
        def pairs(self):
            assert len(self.log) % 2 == 0
            return self

    async def note(state):
        seen.append(state)

    seen = []
    builder = StateGraph(Checked).add_node("straggler", slow.node).add_edge(START, "straggler")
    builder.add_node("head", writes({"x": "1", "log": ["head"]})).add_edge(START, "head")
    builder.add_node("n1", note, speculative=True, input_schema=OnlyX).add_edge("head", "n1")
    async with running(builder.compile().ainvoke({})) as run:
        await idle()
        slow.finish(1)
        await run
    assert seen == [{"x": 1}]


async def test_an_early_node_sees_its_own_step_and_task_id(slow):
    class Budgeted(Lane):
        left: RemainingSteps

    seen, planned = [], []

    async def early(state, config, runtime):
        seen.append((config["metadata"]["langgraph_step"], state["left"], runtime.idempotency_key))
        slow.finish(*[1] * (len(seen) == 2))

    graph = beside(slow.node, early, early, input_schema=Budgeted).compile(recursion_limit=9)
    async for task in graph.astream({}, stream_mode="tasks"):
        planned += [task["id"]] * ("input" in task)
    assert seen == [(2, 8, planned[2]), (3, 7, planned[3])]


async def test_routers_run_again_on_the_real_state(slow):
    wrong, routed = Gated(), []

    def route(state: State):
        routed.append(state["log"])
        return "right" if 1 in state["log"] else "wrong"

    builder = beside(slow.node, logs("n1")).add_conditional_edges("n1", route)
    builder.add_node("wrong", wrong.node, speculative=True).add_node("right", logs("right"))
    async with running(builder.compile().ainvoke({})) as run:
        await wrong.has_started()
        slow.finish(1)
        assert (await run)["log"] == [1, "n1", "right"]
    assert (routed, wrong.cancelled) == ([["n1"], [1, "n1"]], [1])


async def test_a_send_is_adopted_only_if_its_payload_comes_out_the_same(slow):
    sent = Gated()

    def route(state: State):
        return [Send("sent", "fixed"), Send("sent", len(state["log"]))]

    builder = beside(slow.node, logs("n1")).add_conditional_edges("n1", route)
    async with running(
        builder.add_node("sent", sent.node, speculative=True).compile().ainvoke({})
    ) as run:
        await sent.has_started(2)
        slow.finish(1)
        await sent.has_started(3)
        sent.finish("fixed", 2)
        assert (await run)["log"] == [1, "n1", "fixed", 2]
    assert (sent.started, sent.cancelled) == (["fixed", 1, 2], [1])


async def test_a_wide_fan_out_starts_early_and_the_stragglers_own_sends_do_not_displace_it(slow):
    sent = []

    async def note(n):
        sent.append(n)
        return {"log": [n]}

    builder = beside(slow.node).add_node(note, speculative=True)
    builder.add_conditional_edges("straggler", lambda _: Send("note", "first"))
    builder.add_conditional_edges("head", lambda _: [Send("note", n) for n in range(300)])
    async with running(builder.compile().ainvoke({})) as run:
        await until(lambda: len(sent) == 300)
        slow.finish(1)
        assert (await run)["log"] == [1, "first", *range(300)]
    assert len(sent) == 301


async def test_a_loop_runs_ahead_but_not_past_the_step_budget(slow):
    seen = Recorder()
    graph = beside(slow.node, seen.node).add_edge("n1", "n1").compile(recursion_limit=4)
    async with running(graph.ainvoke({})) as run:
        await until(lambda: len(seen) == 3)
        await idle()
        slow.finish(1)
        with pytest.raises(GraphRecursionError):
            await run
    assert len(seen) == 3


@pytest.mark.parametrize(
    ("breakpoint", "started"),
    [
        ({"interrupt_before": ["n1"]}, 0),
        ({"interrupt_after": ["head"]}, 0),
        ({"interrupt_after": ["straggler"]}, 0),
        ({"interrupt_before": ["behind"]}, 0),
        ({"interrupt_after": ["behind"]}, 1),
        ({"interrupt_before": ["n3"]}, 2),
    ],
)
async def test_no_breakpoint_is_passed_not_even_one_in_the_stragglers_lane(
    slow, breakpoint, started
):
    seen = Recorder()
    builder = beside(slow.node, *[seen.node] * 3).add_node("behind", logs("behind"))
    graph = builder.add_edge("straggler", "behind").compile(InMemorySaver(), **breakpoint)
    async with running(graph.ainvoke({}, THREAD)):
        await until(lambda: len(seen) >= started)
        await idle()
    assert len(seen) == started


@pytest.mark.parametrize("waits", [{"join": "all"}, {"defer": True}])
async def test_a_join_does_not_start_while_the_straggler_can_reach_it(slow, waits):
    seen = Recorder()
    builder = beside(slow.node, seen.node, **waits).add_node("behind", logs("behind"))
    graph = builder.add_edge("straggler", "behind").add_edge("behind", "n1").compile()
    async with running(graph.ainvoke({})) as run:
        await idle()
        assert seen == []
        slow.finish(1)
        assert (await run)["log"] == [1, "behind", "seen"]


async def test_a_join_within_another_lane_starts_early(slow):
    seen = Recorder()
    builder = beside(slow.node, seen.node, seen.node, join="all").add_edge("head", "n2")
    graph = builder.add_node("behind", logs("behind")).add_edge("straggler", "behind").compile()
    async with running(graph.ainvoke({})) as run:
        await until(lambda: len(seen) == 2)
        slow.finish(1)
        assert (await run)["lane"] == ["head", 1, 2]
    assert len(seen) == 2


async def test_a_node_whose_early_starts_keep_being_discarded_sits_out_and_later_comes_back():
    given, early_runs = [], []

    async def straggler(state):
        for _ in range(20):
            await asyncio.sleep(0)
        early_runs.append(bool(given))
        return {"lane": ["stale"]} if state["x"] == 1 else {}

    async def early(state):
        given.append(state)

    graph = beside(straggler, early).add_edge("n1", END).compile()
    for x in [1] * 30 + [0] * 70:
        given.clear()
        await graph.ainvoke({"x": x})
    assert early_runs[:3] == [True] * 3
    assert sum(early_runs[3:30]) <= 2
    assert early_runs[-5:] == [True] * 5


async def test_an_attempt_is_discarded_if_the_same_writes_gave_it_another_value(slow):
    stamps = itertools.count()

    class Stamped(TypedDict):
        lane: Annotated[list, lambda current, new: [*current, (new, next(stamps))]]

    class Whole(Stamped, total=False):
        log: Annotated[list, operator.add]

    builder = StateGraph(Whole).add_node("slow", slow.node).add_node("head", writes({"lane": 1}))
    seen = []

    async def reads(state: Stamped):
        seen.append(state["lane"])
        return {"log": state["lane"]}

    builder.add_node(reads, speculative=True).add_edge("head", "reads")
    graph = builder.add_edge(START, "slow").add_edge(START, "head").compile()
    async with running(graph.ainvoke({})) as run:
        await until(lambda: seen)
        slow.finish(1)
        result = await run
    assert result["log"][1:] == result["lane"] == seen[-1] != seen[0]


class _Hidden(BaseModel, extra="allow"):
    _note: int = 0


def _with_private(number):
    payload = _Hidden()
    payload._note = number
    return payload


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda number: _Hidden(extra=number), lambda payload: payload.extra),
        (_with_private, lambda payload: payload._note),
        (lambda number: deque(maxlen=number), lambda payload: payload.maxlen),
    ],
)
async def test_or_if_its_payload_differs_in_anything_that_it_could_see(slow, make, read):
    numbers, seen = itertools.count(1), []

    async def reads(payload):
        seen.append(read(payload))
        return {"lane": [seen[-1]]}

    builder = beside(slow.node, logs("n1")).add_node(reads, speculative=True)
    builder.add_conditional_edges("n1", lambda state: Send("reads", make(next(numbers))))
    async with running(builder.compile().ainvoke({})) as run:
        await until(lambda: seen)
        slow.finish(1)
        assert (await run)["lane"] == ["head", 2]


@pytest.mark.parametrize(("sibling", "warnings"), [({"lane": ["late"]}, 0), ({}, 1)])
async def test_only_an_attempt_that_counts_gives_a_warning(recwarn, sibling, warnings):
    guessed = asyncio.Event()

    async def straggler(state):
        await guessed.wait()
        await idle()
        return sibling

    async def careless(state):
        guessed.set()
        return {} if "late" in state["lane"] else {"unknown": 1}

    await beside(straggler, careless).compile().ainvoke({})
    assert [w.category for w in recwarn] == [UnknownKeyWarning] * warnings
