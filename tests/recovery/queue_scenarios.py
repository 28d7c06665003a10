"""What clients and workers do to a thread's queue. Each action can be repeated without harm.

A worker's parts are driven by hand, a round at a time, so that each call has the same number in
every play.
"""

import asyncio
import os
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from bsp_async import (
    END,
    CheckpointError,
    Command,
    InvalidResumeError,
    Runner,
    get_runtime,
    interrupt,
)
from bsp_async._aio.scope import Scope
from bsp_async._graph.definition import definition_of
from bsp_async._graph.options import read_options
from bsp_async._runner.dispatch import Dispatcher, carry_out
from bsp_async._runner.retention import Retention
from bsp_async._runner.runner import pool_of
from bsp_async._runner.unattended import Unattended
from bsp_async.checkpoint._queue.contract import Direct, EntryGone
from tests.recovery.process import Process
from tests.recovery.scenarios import Broken, World, flat, nested

SOON, NEVER = 0.03, 3600
_STUCK_SECONDS = 20


class Stuck(Exception):
    pass


class QueueWorld(World):
    """A run's input is its key. `witness` sees the store as a process with no faults would."""

    def __init__(self, scenario, durability, store, lapsed):
        super().__init__(scenario, durability)
        self.early, self.calls = [], Counter()
        self._first_calls = {}
        self.move_to(Process(store, lapsed))
        self.witness = self.graph

    def _node(self, name, saver):
        async def node(state):
            if saver.is_dead:
                raise Broken
            key = [entry for entry in state["log"] if entry.startswith("run")][-1]
            self.calls[key, name] += 1
            began = self._first_calls.setdefault((key, name), time.time())
            logged = await self._act(name, key, saver)
            if name in ("nap", "expire") and time.time() < began + SOON:
                self.early.append(name)
            return {"log": [f"{name}: {logged}" if logged else name]}

        return node

    async def _act(self, name, key, saver):
        match name, key:
            case "nap", _:
                await get_runtime().sleep(SOON)
            case "expire", _:
                return interrupt(name, timeout=SOON, default="expired")
            case "ask", "run 1" | "run 2":
                return interrupt(name, timeout=NEVER, response_schema=str)
            case "hibernate", "run 1":
                await get_runtime().sleep(NEVER)
            case "flaky", "run 1":
                raise Broken("on purpose")
            case "slow", "run 1":
                self.in_slow_node.set()
                await asyncio.Future()
            case "steer", _:
                for text in ("signal 1", "signal 2"):
                    while not saver.is_dead:
                        with suppress(CheckpointError):
                            await signal(text)(self)
                            break

    async def status(self, key=None):
        """Of the run with that key, or else of the thread."""
        if key is None:
            return (await self.witness.aget_state(self.config)).status
        queued = await Runner().find(self.witness, key=key)
        return queued and await queued.status()


class Worker:
    def __init__(self, world, runner):
        self._world, self._runner = world, runner
        pool, graph = pool_of(runner), definition_of(world.graph)

        def start(thread, given, options):
            return pool.launch(graph, given, options, None)

        self._dispatcher = Dispatcher(Unattended(pool, graph, start, None, None, world.options))

    async def take(self):
        await self._dispatcher._take(scope := Scope())
        await scope.join()
        await self._settle()

    async def recover(self):
        await self._runner.recover(self._world.graph, **self._world.options)
        await self._settle()

    async def _settle(self):
        for run in self._runner.runs:
            await self._world.until_slow(ending := asyncio.ensure_future(run.wait()))
            ending.cancel()

    async def until(self, is_there):
        deadline, world = time.monotonic() + _STUCK_SECONDS, self._world
        while not await is_there():
            if world.saver.is_dead:
                raise CheckpointError("this process is dead")
            if time.monotonic() > deadline:
                raise Stuck
            calls = world.calls.total()
            await (self.recover if await world.status() == "stopped" else self.take)()
            if world.calls.total() == calls:
                await asyncio.sleep(SOON)


@asynccontextmanager
async def working(world):
    world.in_slow_node.clear()
    async with Runner(shutdown_timeout=0) as runner:
        yield Worker(world, runner)


def submit(key, given=None, **options):
    async def submit(world):
        await Runner().submit(
            world.graph, given or {"log": [key]}, world.config, key=key, **options
        )

    return submit


def signal(text, patch=None):
    async def signal(world):
        await world.graph.asignal(world.config, patch or {"log": [text]}, key=text)

    return signal


def call(given, *, if_status):
    """A caller's own run, which it repeats only if the thread shows no sign of it."""

    async def call(world):
        state = await world.witness.aget_state(world.config)
        if (state.status if state.metadata else None) == if_status:
            await world.invoke(given)

    return call


def call_with_key(key, given, kind):
    """As the router does a request with an Idempotency-Key."""

    async def call(world):
        graph = definition_of(world.graph)
        options = read_options(graph, world.config, world.options)
        carry_out(Direct(os.urandom(16).hex(), world.name, kind, key), options)
        async with Runner() as runner:
            with suppress(EntryGone, InvalidResumeError):  # as a repeat is refused
                await pool_of(runner).launch(graph, given, options, None).result()

    return call


def work_until(statuses, key=None):
    async def work(world):
        async def is_there():
            return await world.status(key) in statuses.split(" or ")

        async with working(world) as worker:
            await worker.until(is_there)

    return work


async def time_passes(world):
    await asyncio.sleep(SOON * 1.2)


def cancel(key):
    async def cancel(world):
        await (await Runner().find(world.graph, key=key)).cancel()

    return cancel


def in_the_slow_node(*actions):
    """Then its worker shuts down."""

    async def in_the_slow_node(world):
        async def is_there():
            return world.in_slow_node.is_set() or await world.status("run 1") == "cancelled"

        async with working(world) as worker:
            await worker.until(is_there)
            for action in actions:
                await action(world)

    return in_the_slow_node


async def drop_the_work(world):
    if await world.status() == "sleeping":
        await world.graph.aupdate_state(world.config, None, as_node=END)


def retain(*, delete_after=None, keep=None, leaves):
    """A sweep only logs its faults, and relies on the next."""

    async def retain(world):
        for _ in range(2):
            await Retention(world.saver, world.name, delete_after, keep).sweep()
            if len(await world.saver.store.list_checkpoints(world.name, limit=99)) == leaves:
                return
        raise CheckpointError("this process is dead") if world.saver.is_dead else Stuck

    return retain


class Scenario(NamedTuple):
    build: object
    actions: list
    log: str  # in the end
    runs: dict  # each key's status
    set_aside: int = 0  # signals
    breakpoints: dict = {}


RUN_1, RUN_2, RUN_3 = map(submit, ["run 1", "run 2", "run 3"])
DONE = {"run 1": "done"}
SCENARIOS = {
    "a repeated key": Scenario(
        flat("a b"),
        [RUN_1, RUN_1, work_until("done", "run 1"), RUN_1],
        "run 1, a, b",
        DONE,
    ),
    "runs in order": Scenario(
        flat("a"),
        [RUN_1, RUN_2, submit("run 3", delay=SOON), time_passes, work_until("done", "run 3")],
        "run 1, a, run 2, a, run 3, a",
        dict.fromkeys(["run 1", "run 2", "run 3"], "done"),
    ),
    "a queued answer": Scenario(
        flat("ask"),
        [
            *(RUN_1, RUN_3, work_until("interrupted", "run 1")),
            *(submit("answer", Command(resume="yes")), work_until("done", "run 3")),
        ],
        "run 1, ask: yes, run 3, ask",
        dict.fromkeys(["run 1", "answer", "run 3"], "done"),
    ),
    "a queued answer that does not fit": Scenario(
        flat("ask"),
        [
            *(RUN_1, work_until("interrupted", "run 1")),
            *(submit("bad", Command(resume=5)), work_until("failed", "bad")),
            *(submit("good", Command(resume="yes")), work_until("done", "run 1")),
        ],
        "run 1, ask: yes",
        {**DONE, "bad": "failed", "good": "done"},
    ),
    "a second answer": Scenario(
        flat("ask"),
        [
            *(call({"log": ["run 1"]}, if_status=None), work_until("interrupted")),
            *(submit("first", Command(resume="yes")), submit("second", Command(resume="no"))),
            work_until("failed", "second"),
        ],
        "run 1, ask: yes",
        {"first": "done", "second": "failed"},
    ),
    "a deadline": Scenario(
        flat("expire z, side"),
        # A recovery may come after the deadline.
        [RUN_1, work_until("interrupted or done"), time_passes, work_until("done", "run 1")],
        "run 1, expire: expired, side, z",
        DONE,
    ),
    "an answer before its deadline": Scenario(
        flat("ask z"),
        [
            *(RUN_1, work_until("interrupted", "run 1")),
            *(call(Command(resume="yes"), if_status="interrupted"), work_until("done", "run 1")),
        ],
        "run 1, ask: yes, z",
        DONE,
    ),
    "a sleep, and a run behind it": Scenario(
        flat("nap"),
        [
            *(RUN_1, RUN_2, work_until("sleeping", "run 1"), time_passes),
            *(work_until("sleeping", "run 2"), time_passes, work_until("done", "run 2")),
        ],
        "run 1, nap, run 2, nap",
        {**DONE, "run 2": "done"},
    ),
    "a caller's run that sleeps in a subgraph": Scenario(
        nested("sub z", "a nap"),
        [call({"log": ["run 1"]}, if_status=None), time_passes, work_until("done")],
        "run 1, a, nap, z",
        {},
    ),
    "signals to a running thread": Scenario(
        flat("steer b c z"),
        [RUN_1, work_until("done", "run 1")],
        "run 1, steer, signal 1, signal 2, b, c, z",
        DONE,
    ),
    "signals to a sleeping thread": Scenario(
        flat("nap z"),
        [
            *(RUN_1, work_until("sleeping", "run 1")),
            *(signal("signal 1"), signal("bad", {"log": 5}), signal("signal 2")),
            *(time_passes, work_until("done", "run 1")),
        ],
        "run 1, signal 1, signal 2, nap, z",
        DONE,
        set_aside=1,
    ),
    "signals to a thread with no run": Scenario(
        flat("a z"),
        [signal("signal 1"), signal("bad", {"log": 5}), RUN_1, work_until("done", "run 1")],
        "run 1, signal 1, a, z",
        DONE,
        set_aside=1,
    ),
    "cancel a run that waits": Scenario(
        flat("a"),
        [RUN_1, cancel("run 1"), RUN_2, RUN_3, cancel("run 2"), work_until("done", "run 3")],
        "run 3, a",
        {"run 1": "cancelled", "run 2": "cancelled", "run 3": "done"},
    ),
    "cancel a run that runs": Scenario(
        flat("slow z"),
        [RUN_1, RUN_2, in_the_slow_node(cancel("run 1")), work_until("done", "run 2")],
        "run 1, run 2, slow, z",
        {"run 1": "cancelled", "run 2": "done"},
    ),
    "cancel a run that was stopped": Scenario(
        flat("slow"),
        [RUN_1, RUN_2, in_the_slow_node(), cancel("run 1"), work_until("done", "run 2")],
        "run 1, run 2, slow",
        {"run 1": "cancelled", "run 2": "done"},
    ),
    "withdraw a run that sleeps": Scenario(
        flat("hibernate"),
        [RUN_1, RUN_2, work_until("sleeping"), cancel("run 1"), work_until("done", "run 2")],
        "run 1, run 2, hibernate",
        {"run 1": "cancelled", "run 2": "done"},
    ),
    "drop a sleep with update_state": Scenario(
        flat("hibernate"),
        [RUN_1, RUN_2, work_until("sleeping"), drop_the_work, work_until("done", "run 2")],
        "run 1, run 2, hibernate",
        {"run 1": "cancelled", "run 2": "done"},
    ),
    "a caller's input in place of a run": Scenario(
        flat("ask"),
        [
            *(RUN_1, work_until("interrupted", "run 1")),
            *(call({"log": ["run 3"]}, if_status="interrupted"), work_until("done")),
        ],
        "run 1, run 3, ask",
        {"run 1": "cancelled"},
    ),
    "runs that fail": Scenario(
        flat("flaky"),
        [RUN_1, submit("bad", {"log": 5}), RUN_2, work_until("done", "run 2")],
        "run 1, run 2, flaky",
        {"run 1": "failed", "bad": "failed", "run 2": "done"},
    ),
    "a caller's run with a key": Scenario(
        flat("a ask"),
        [
            *[call_with_key("run 1", {"log": ["run 1"]}, "run")] * 2,
            work_until("interrupted"),
            *[call_with_key("answer", Command(resume="yes"), "answer")] * 2,
            work_until("done"),
        ],
        "run 1, a, ask: yes",
        {**DONE, "answer": "done"},
    ),
    "retention that prunes": Scenario(
        flat("a"),
        [
            *(RUN_1, work_until("done", "run 1"), retain(keep=1, leaves=1)),
            *(RUN_2, retain(delete_after=1e-6, leaves=1), work_until("done", "run 2")),
        ],
        "run 1, a, run 2, a",
        {**DONE, "run 2": "done"},
    ),
    "retention that deletes": Scenario(
        flat("a"),
        [
            *(call({"log": ["run 1"]}, if_status=None), work_until("done")),
            *(retain(delete_after=1e-6, leaves=0), RUN_2, work_until("done", "run 2")),
        ],
        "run 2, a",
        {"run 2": "done"},
    ),
}
