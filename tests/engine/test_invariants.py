"""Random graphs with random delays, held against a sequential interpreter.

A failure names its seed. `BSP_ASYNC_TEST_SEEDS=5000` makes the search longer.
"""

import asyncio
import operator
import os
import random
import time
from collections import Counter
from contextlib import contextmanager
from functools import cache
from typing import Annotated, TypedDict

import pytest

from bsp_async import (
    START,
    Command,
    GraphRecursionError,
    InvalidUpdateError,
    StateGraph,
    get_config,
    interrupt,
)
from bsp_async.checkpoint import InMemorySaver

from .interpreter import interpret
from .kit import turns
from .random_graphs import mix, random_graph

pytestmark = [
    pytest.mark.usefixtures("no_task_left"),
    pytest.mark.filterwarnings("ignore::bsp_async.UnevenJoinWarning"),
    pytest.mark.filterwarnings("ignore::bsp_async.UnfinishedJoinWarning"),
]

SEEDS = range(int(os.environ.get("BSP_ASYNC_TEST_SEEDS", "150")))
FEWER = SEEDS[: len(SEEDS) // 3]
LIMIT = 8
INPUT = {"log": [], "digest": 0}
ENDINGS = {GraphRecursionError: "limit", InvalidUpdateError: "conflict"}


class Injected(Exception):
    pass


@cache
def case(seed, choices=True):
    spec = random_graph(seed, choices=choices)
    return spec, interpret(spec, INPUT, LIMIT)


@contextmanager
def naming(seed):
    try:
        yield
    except BaseException as error:
        error.add_note(f"seed {seed}")
        raise


def each_case(seeds, choices=True):
    return [(naming(seed), random.Random(seed), *case(seed, choices)) for seed in seeds]


class Harness:
    """Builds the real graph for a spec, and notes what its nodes do."""

    def __init__(self, spec, rng, *, limit=LIMIT, saver=None, fault=None):
        self.rng, self.fault = rng, fault or {}
        self.running, self.finished, self.reduced_beside = [], [], []
        self.states, self.steps = [], {}

        def noted_mix(current, new):
            self.reduced_beside.append(len(self.running))
            return mix(current, new)

        class Schema(TypedDict):
            log: Annotated[list, operator.add]
            digest: Annotated[int, noted_mix]
            plain: int

        self.schema = Schema
        self.graph = self.build(spec).compile(saver, recursion_limit=limit)

    def build(self, spec):
        builder = StateGraph(self.schema)
        for name, node in spec.nodes.items():
            options = {"defer": True} if node.waits == "defer" else {"join": node.waits}
            action = self.build(node.child).compile(recursion_limit=99) if node.child else None
            targets = node.goto and node.goto.targets
            builder.add_node(name, action or self.action(node), destinations=targets, **options)
            for router in node.routers:
                targets = router.targets if router.is_declared else None
                builder.add_conditional_edges(name, self.router(router), targets)
        for name in spec.entries:
            builder.add_edge(START, name)
        for sources, target in spec.edges:
            builder.add_edge(sources if len(sources) > 1 else sources[0], target)
        return builder

    def router(self, choice):
        if self.rng.random() < 0.5:
            return lambda state: choice.pick(state)
        return lambda state: asyncio.sleep(0, choice.pick(state))

    def action(self, node):
        def finish(state):
            step = get_config()["metadata"]["langgraph_step"]
            self.fault.get((step, node.name), lambda: None)()
            self.finished.append((step, node.name))
            patch = node.patch(state)
            return Command(update=patch, goto=node.goto.pick(state)) if node.goto else patch

        def on_thread(state):
            with self.inside():
                time.sleep(self.rng.random() / 5000)
                return finish(state)

        async def on_loop(state):
            with self.inside():
                try:
                    await turns(self.rng.randrange(6))
                    return finish(state)
                finally:
                    await turns(1)

        return on_thread if node.is_sync else on_loop

    @contextmanager
    def inside(self):
        self.running.append(1)
        try:
            yield
        finally:
            self.running.pop()

    async def stream(self, config=None):
        """Reads a run to its end, and says how it ended."""
        try:
            async for mode, data in self.graph.astream(
                INPUT, config, stream_mode=["values", "debug"]
            ):
                if mode == "values":
                    self.states.append(data)
                elif data["type"] == "task":
                    task = data["payload"]["name"], data["payload"]["input"]
                    self.steps.setdefault(data["step"], []).append(task)
        except (GraphRecursionError, InvalidUpdateError) as error:
            return ENDINGS[type(error)]
        return "done"

    async def invoke(self, config=None):
        try:
            return await self.graph.ainvoke(INPUT, config)
        except (GraphRecursionError, InvalidUpdateError) as error:
            return ENDINGS[type(error)]


def result_of(trace):
    return trace.states[-1] if trace.ending == "done" else trace.ending


def some_task(spec, trace, rng):
    """The step and name of a task of the run that is not a subgraph, if there is one."""
    steps = enumerate(trace.steps, 1)
    tasks = [(n, name) for n, step in steps for name, _ in step if not spec.nodes[name].child]
    return rng.choice(tasks) if tasks else None


def test_the_random_graphs_exercise_every_feature_and_ending():
    seen = Counter()
    for _, _, spec, trace in each_case(SEEDS):
        ran = [spec.nodes[name] for step in trace.steps for name, _ in step]
        features = {
            trace.ending: True,
            "send": any(not given["log"] for step in trace.steps[1:] for _, given in step),
            "loop": ran.count(ran[0]) > 1,
            "list edge": any(len(s) > 1 and spec.nodes[t] in ran for s, t in spec.edges),
            **{node.waits: True for node in ran if node.waits},
            **{
                name: any(getattr(node, name) for node in ran)
                for name in ("child", "goto", "routers", "is_sync")
            },
        }
        seen.update(name for name, is_used in features.items() if is_used)
    assert len(seen) == 12 and min(seen.values()) >= 10, seen


async def test_each_step_has_the_interpreters_tasks_and_they_all_see_its_snapshot():
    for named, rng, spec, trace in each_case(SEEDS):
        with named:
            harness = Harness(spec, rng)
            assert await harness.stream() == trace.ending
            assert list(harness.steps.values()) == trace.steps
            assert harness.states == trace.states


async def test_the_order_in_which_tasks_finish_never_changes_the_result():
    reordered = 0
    for named, rng, spec, trace in each_case(SEEDS):
        with named:
            harness, orders = Harness(spec, rng), set()
            for config in (None, None, {"max_concurrency": rng.randint(1, 3)}):
                assert await harness.invoke(config) == result_of(trace)
                orders.add(tuple(harness.finished))
                harness.finished.clear()
            reordered += len(orders) > 1
    assert reordered > len(SEEDS) / 4


async def test_with_no_router_to_preview_for_reducers_run_only_at_the_barrier():
    for named, rng, spec, trace in each_case(FEWER, choices=False):
        with named:
            harness = Harness(spec, rng)
            assert await harness.invoke() == result_of(trace)
            assert set(harness.reduced_beside) == {0}
            if trace.ending == "done":
                assert len(harness.reduced_beside) == 1 + sum(map(len, trace.steps))


async def test_a_step_with_a_failed_task_commits_nothing():
    def fail():
        raise Injected

    for named, rng, spec, trace in each_case(FEWER):
        if task := some_task(spec, trace, rng):
            with named:
                harness = Harness(spec, rng, fault={task: fail})
                with pytest.raises(Injected):
                    await harness.stream()
                assert harness.states == trace.states[: task[0]]
                assert (len(harness.steps), harness.running) == (task[0], [])
                assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_run_of_n_steps_needs_a_limit_of_exactly_n():
    for named, rng, spec, trace in each_case(FEWER):
        if trace.ending == "done" and (count := len(trace.steps)) > 1:
            with named:
                assert await Harness(spec, rng, limit=count).invoke() == trace.states[-1]
                short = Harness(spec, rng, limit=count - 1)
                assert await short.stream() == "limit"
                assert short.states == trace.states[:-1]


async def test_a_pause_takes_effect_at_the_barrier_and_changes_no_result():
    thread = {"configurable": {"thread_id": "t"}}
    for named, rng, spec, trace in each_case(FEWER):
        if trace.ending == "done" and (task := some_task(spec, trace, rng)):
            with named:
                fault = {task: lambda: interrupt("go on?")}
                harness = Harness(spec, rng, saver=InMemorySaver(), fault=fault)
                questions = (await harness.invoke(thread))["__interrupt__"]
                own = [done for done in harness.finished if done[1] in spec.nodes]
                steps = enumerate(trace.steps[: task[0]], 1)
                due = [(n, name) for n, step in steps for name, _ in step]
                assert sorted(own) == sorted(
                    t for t in due if t != task and not spec.nodes[t[1]].child
                )
                answers = Command(resume={question.id: "yes" for question in questions})
                assert await harness.graph.ainvoke(answers, thread) == trace.states[-1]


async def test_when_a_cancelled_await_ends_no_task_of_the_run_is_alive():
    cancelled = 0
    for named, rng, spec, _ in each_case(SEEDS):
        with named:
            harness = Harness(spec, rng)
            caller = asyncio.create_task(rng.choice([harness.invoke, harness.stream])())
            await turns(rng.randrange(30))
            while not caller.done():
                caller.cancel()
                await turns(1)
            assert asyncio.all_tasks() == {asyncio.current_task()}
            assert harness.running == []
            cancelled += caller.cancelled() or not caller.result()
    assert cancelled > len(SEEDS) / 4
