"""A chain of 100 nodes that each add one, on every engine that is installed.

Each engine builds its graph once, outside the timing, and runs with its tracing off. They do not
promise the same things: pydantic-graph and Agent Framework pass one value along and copy no state.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import pairwise
from typing import Never

from benchmarks import workloads
from benchmarks.harness import (
    LANGGRAPH,
    OURS,
    PERCENTILE_NOTE,
    TIMING_HEADERS,
    Engine,
    compare,
    format_seconds,
    langgraph_engine,
    our_engine,
    print_table,
    run,
    timing_cells,
    version_of,
)

LENGTH = 100
NAMES = [f"node_{index}" for index in range(LENGTH)]

Chain = Callable[[], Awaitable[int]]


def state_graph(engine: Callable[[], Engine]) -> Chain:
    chain = workloads.chain(engine(), LENGTH)

    async def call():
        return (await chain.ainvoke())["count"]

    return call


def burr(*, sync: bool) -> Chain:
    from burr.core import ApplicationBuilder, State, action

    @action(reads=["count"], writes=["count"])
    async def increment(state: State) -> State:
        return state.update(count=state["count"] + 1)

    @action(reads=["count"], writes=["count"])
    def increment_sync(state: State) -> State:
        return state.update(count=state["count"] + 1)

    application = (
        ApplicationBuilder()
        .with_actions(**dict.fromkeys(NAMES, increment_sync if sync else increment))
        .with_transitions(*pairwise(NAMES))
        .with_entrypoint(NAMES[0])
        .build()
    )

    async def call():
        application.update_state(State({"count": 0}))  # which also returns it to its entry point
        if sync:
            _, _, state = application.run(halt_after=NAMES[-1:])
        else:
            _, _, state = await application.arun(halt_after=NAMES[-1:])
        return state["count"]

    return call


def pydantic_graph() -> Chain:
    from pydantic_graph import GraphBuilder

    async def increment(context) -> int:
        return context.inputs + 1

    builder = GraphBuilder(name="chain", input_type=int, output_type=int, auto_instrument=False)
    steps = [builder.step(increment, node_id=name) for name in NAMES]
    for source, target in pairwise([builder.start_node, *steps, builder.end_node]):
        builder.add_edge(source, target)
    return partial(builder.build().run, inputs=0)


def agent_framework() -> Chain:
    from agent_framework import Executor, WorkflowBuilder, WorkflowContext, handler

    class Increment(Executor):
        @handler
        async def process(self, count: int, context: WorkflowContext[int]) -> None:
            await context.send_message(count + 1)

    class Finish(Executor):
        @handler
        async def process(self, count: int, context: WorkflowContext[Never, int]) -> None:
            await context.yield_output(count + 1)

    executors = [*(Increment(id=name) for name in NAMES[:-1]), Finish(id=NAMES[-1])]
    builder = WorkflowBuilder(
        max_iterations=LENGTH + 1, start_executor=executors[0], output_from=executors[-1:]
    )
    for source, target in pairwise(executors):
        builder.add_edge(source, target)
    workflow = builder.build()

    async def call():
        (count,) = (await workflow.run(0)).get_outputs()
        return count

    return call


async def task_per_node() -> int:
    state = {"count": 0}
    for _ in NAMES:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(workloads.increment(state))
        state = state | task.result()
    return state["count"]


async def plain_awaits() -> int:
    state = {"count": 0}
    for _ in NAMES:
        state = state | await workloads.increment(state)
    return state["count"]


# (name, distribution, how to build the chain)
PEERS = [
    (LANGGRAPH, "langgraph", partial(state_graph, langgraph_engine)),
    ("Burr, async", "apache-burr", partial(burr, sync=False)),
    ("Burr, sync", "apache-burr", partial(burr, sync=True)),
    ("pydantic-graph", "pydantic-graph", pydantic_graph),
    ("Microsoft Agent Framework", "agent-framework-core", agent_framework),
]


def main(quick: bool) -> None:
    calls = {OURS: state_graph(our_engine)}
    versions = {OURS: version_of("bsp-async")}
    missing = []
    for name, distribution, build in PEERS:
        try:
            calls[name] = build()
        except ImportError as error:
            missing.append(f"{name} was left out ({error}): pip install {distribution}")
        versions[name] = version_of(distribution)
    calls["bare asyncio, a task group per node"] = task_per_node
    calls["bare asyncio, plain awaits"] = plain_awaits

    timings = run(compare(calls, seconds=0.5 if quick else 40))
    rows = [
        [
            name,
            versions.get(name, ""),
            *timing_cells(timing),
            format_seconds(timing.cpu_per_run / LENGTH),
            f"{timing.cpu_per_run / timings[OURS].cpu_per_run:.2f}x",
        ]
        for name, timing in sorted(timings.items(), key=lambda item: item[1].cpu_per_run)
    ]
    print_table(
        [f"Chain of {LENGTH}", "Version", *TIMING_HEADERS, "CPU per node", "Ratio"],
        rows,
        "\n\n".join([f"The ratio is CPU per run over ours. {PERCENTILE_NOTE}", *missing]),
    )
