"""What callers do to a thread, one action at a time. Only public names are used."""

import asyncio
import operator
import os
from contextlib import suppress
from itertools import pairwise
from typing import Annotated, NamedTuple, TypedDict

from bsp_async import START, Command, RetryPolicy, Runner, Send, StateGraph, interrupt

GUARDED = {"pay", "ship"}  # nodes that must not run until they are approved


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]


class Broken(Exception):
    pass


class World:
    """One thread, and all that has happened to it outside the store."""

    def __init__(self, scenario, durability):
        self.scenario, self.options = scenario, {"durability": durability}
        self.name = os.urandom(8).hex()  # of the thread, and of its graph
        self.config = {"configurable": {"thread_id": self.name}}
        self.ran, self.approved, self.unapproved = [], set(), []
        self.is_broken = self.is_slow = False
        self.changes_at_cancel = None
        self.in_slow_node = asyncio.Event()

    def move_to(self, saver):
        self.saver = saver
        self.graph = self.scenario.build(self).compile(
            saver, name=self.name, **self.scenario.breakpoints
        )

    def sketch(self, paths, **nodes):
        """`sketch("a b, c")` starts at a and c. Each node logs its name."""
        builder = StateGraph(State)
        for name in dict.fromkeys(paths.replace(",", " ").split()):
            builder.add_node(name, nodes.get(name) or self._node(name, self.saver))
        for path in paths.split(","):
            for source, target in pairwise([START, *path.split()]):
                builder.add_edge(source, target)
        return builder

    def _node(self, name, saver):
        async def node(state):
            if getattr(saver, "is_dead", False):
                raise Broken
            self.ran.append(name)
            if name in GUARDED and name not in self.approved:
                self.unapproved.append(name)
            if name.startswith("ask"):
                return {"log": [name, f"{name}: {interrupt(name)}"]}
            if name == "flaky" and self.is_broken:
                await asyncio.sleep(0)  # after its sibling
                raise Broken
            if name == "slow" and self.is_slow:
                self.in_slow_node.set()
                await asyncio.Future()
            return {"log": [name]}

        return node

    async def invoke(self, given, **options):
        await self.graph.ainvoke(given, self.config, **self.options, **options)

    async def until_slow(self, ending):
        """Whether the run has got to its slow node, rather than ended."""
        reached = asyncio.ensure_future(self.in_slow_node.wait())
        await asyncio.wait([ending, reached], return_when=asyncio.FIRST_COMPLETED)
        reached.cancel()
        await self.saver.store.read_thread(self.name)  # a turn for any write that is in flight
        return not ending.done()

    def note_cancel(self):
        self.changes_at_cancel = self.saver.changes


def start(**options):
    async def start(world):
        world.approved.clear()
        world.changes_at_cancel = None
        await world.invoke({"log": ["input"]}, **options)

    return start


def approve(name, given=None, **options):
    async def approve(world):
        world.approved.add(name)
        world.changes_at_cancel = None
        await world.invoke(given, **options)

    return approve


def answer(question):
    async def answer(world):
        asked = (await world.graph.aget_state(world.config)).interrupts
        [found] = [item.id for item in asked if item.value == question]
        await world.invoke(Command(resume={found: "yes"}))

    return answer


def cancel(how):
    async def cancel(world):
        world.is_slow = True
        async with Runner() as runner:
            run = (
                None
                if how == "task"
                else runner.start(world.graph, {}, world.config, **world.options)
            )
            ending = asyncio.ensure_future(run.wait() if run else world.invoke({}))
            try:
                if await world.until_slow(ending):
                    if how == "request":
                        if await world.saver.request_cancel(world.name):
                            world.changes_at_cancel = -1
                    # A task takes its cancellation even if the fault has just ended its run.
                    elif run.cancel() if run else ending.cancel() and not world.saver.has_struck:
                        world.note_cancel()
                    await asyncio.wait([ending])
            finally:
                world.is_slow = False
                if not ending.done():  # the request failed, which its caller has heard
                    run.cancel()
                await asyncio.gather(ending, return_exceptions=True)

    return cancel


async def shut_down(world):
    world.is_slow = True
    async with Runner(shutdown_timeout=0) as runner:
        run = runner.start(world.graph, {}, world.config, **world.options)
        await world.until_slow(ending := asyncio.ensure_future(run.wait()))
    await ending
    world.is_slow = False


async def recover(world):
    async with Runner() as runner:
        for run in await runner.recover(world.graph, **world.options):
            await run.wait()


async def fail(world):
    world.is_broken = True
    try:
        with suppress(Broken):
            await world.invoke({})
    finally:
        world.is_broken = False


async def edit(world):
    await world.graph.aupdate_state(world.config, {"log": ["edit"]})


async def edit_subgraph(world):
    tasks = (await world.graph.aget_state(world.config, subgraphs=True)).tasks
    [inner] = [task.state for task in tasks if task.state]
    await world.graph.aupdate_state(inner.config, {"log": ["edit"]})


async def replay_subgraph(world):
    graph = world.graph
    [outer] = [s async for s in graph.aget_state_history(world.config) if s.next == ("sub",)]
    [inner] = [s async for s in graph.aget_state_history(outer.tasks[0].state) if s.next == ("b",)]
    await graph.ainvoke(None, inner.config, **world.options)


async def prune(world):
    await world.saver.aprune(world.name)


async def delete(world):
    await world.saver.adelete_thread(world.name)


UPKEEP = (prune, edit_subgraph)  # which leave the status alone


class Scenario(NamedTuple):
    build: object
    actions: list
    breakpoints: dict = {}


def flat(paths):
    return lambda world: world.sketch(paths)


def nested(paths, inner, **breakpoints):
    return lambda world: world.sketch(paths, sub=world.sketch(inner).compile(**breakpoints))


def calling(paths, inner, **breakpoints):
    def build(world):
        child = world.sketch(inner).compile(**breakpoints)

        async def call(state):
            return await child.ainvoke({})

        return world.sketch(paths, call=call)

    return build


def sending(world):
    child = world.sketch("draft pay").compile(**BEFORE_PAY)
    builder = StateGraph(State).add_node("sub", child, retry_policy=RetryPolicy())
    return builder.add_conditional_edges(START, lambda state: [Send("sub", {})], ["sub"])


def routing_by_a_graph(world):
    child = world.sketch("think").compile()

    async def router(state):
        if "input" in state["log"]:
            await child.ainvoke({})
        return "a"

    builder = world.sketch("a slow z")
    return builder.add_conditional_edges(START, router, ["a"])


BEFORE_PAY = {"interrupt_before": ["pay"]}
SCENARIOS = {
    "questions": Scenario(
        flat("a ask1 z, a ask2, a side"), [start(), answer("ask2"), prune, answer("ask1")]
    ),
    "interrupt_before": Scenario(flat("draft pay z"), [start(), approve("pay")], BEFORE_PAY),
    "interrupt_after": Scenario(
        flat("draft pay"),
        [start(), approve("pay", Command(resume="go"))],
        {"interrupt_after": ["draft"]},
    ),
    "breakpoints of the call": Scenario(
        flat("a b pay c ship"),
        [start(**BEFORE_PAY), approve("pay", interrupt_after=["c"]), approve("ship")],
    ),
    "breakpoint in a subgraph": Scenario(
        nested("sub z, side", "draft pay", **BEFORE_PAY), [start(), edit_subgraph, approve("pay")]
    ),
    "breakpoint in a called graph": Scenario(
        calling("a call", "draft pay", interrupt_after=["draft"]), [start(), approve("pay")]
    ),
    "breakpoint at a subgraph's end": Scenario(
        nested("sub pay", "draft", interrupt_after=["draft"]), [start(), approve("pay")]
    ),
    "Send": Scenario(sending, [start(), approve("pay")]),
    "question in a subgraph": Scenario(nested("sub z", "a ask b"), [start(), answer("ask")]),
    "replay in a subgraph": Scenario(
        nested("sub z", "a b ask"), [start(), replay_subgraph, answer("ask")]
    ),
    "update_state": Scenario(flat("draft pay"), [start(), edit, approve("pay")], BEFORE_PAY),
    "prune and delete": Scenario(flat("draft pay"), [start(), prune, delete], BEFORE_PAY),
    "Run.cancel": Scenario(flat("a slow z"), [cancel("handle"), prune, approve("z")]),
    "task.cancel": Scenario(nested("sub z", "a slow"), [cancel("task"), start()]),
    "request_cancel": Scenario(flat("a slow z"), [cancel("request"), prune]),
    "new input after a cancel": Scenario(routing_by_a_graph, [cancel("request"), start()]),
    "failure": Scenario(flat("a flaky, a side"), [fail, prune, approve("flaky")]),
    "shutdown and recovery": Scenario(
        nested("sub pay", "a slow b"), [shut_down, recover, approve("pay")], BEFORE_PAY
    ),
}
