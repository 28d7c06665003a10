"""`@task`: futures, policies, and how tasks end with their caller."""

import asyncio
import concurrent.futures
import threading

import pytest

from bsp_async import (
    ArgumentTypeError,
    NodeTimeoutError,
    OutsideRunError,
    RetryPolicy,
    TimeoutPolicy,
    entrypoint,
    get_runtime,
    task,
)
from bsp_async.tracing import Timeline
from tests.durable.kit import cancel, sketch
from tests.loops import idle

AT_ONCE = RetryPolicy(initial_interval=0, retry_on=ValueError)


def test_sync_tasks_run_at_once():
    meeting = threading.Barrier(3, timeout=10)

    @task
    def meet(n):
        meeting.wait()
        return n

    @entrypoint()
    def flow(count):
        return sorted(f.result() for f in concurrent.futures.as_completed(map(meet, range(count))))

    assert flow.invoke(3) == [0, 1, 2]


async def test_sync_and_async_tasks_nest_and_work_in_a_graphs_node():
    @task
    async def leaf(n):
        return n + 1

    @task
    def branch(n):
        return leaf(n).result() * 10

    async def node(state):
        done, _ = await asyncio.wait([leaf(0)])
        return {"log": [done.pop().result(), *await asyncio.gather(branch(1), branch(2))]}

    assert await sketch("START a", a=node).compile().ainvoke({}) == {"log": [1, 20, 30]}


@pytest.mark.parametrize("limit", [1, 2])
async def test_tasks_share_the_runs_limit_and_do_not_wait_for_their_callers_permit(limit):
    running, most, go_on = set(), [], asyncio.Event()

    @task
    async def work(n):
        running.add(n)
        most.append(len(running))
        await go_on.wait()
        running.remove(n)

    @task
    async def fan_out(n):
        await asyncio.gather(*map(work, range(n)))

    @entrypoint()
    async def flow(n):
        await fan_out(n)

    run = asyncio.create_task(flow.ainvoke(4, {"max_concurrency": limit}))
    await idle()
    go_on.set()
    await run
    assert (len(most), max(most)) == (4, limit)


def test_a_task_is_retried_under_one_idempotency_key_of_its_own():
    keys = []

    @task(retry_policy=AT_ONCE)
    def flaky(runtime):
        keys.append(runtime.idempotency_key)
        if len(keys) == 1:
            raise ValueError
        return runtime.execution_info.node_attempt

    @entrypoint()
    def flow(given, runtime):
        attempts = [flaky().result(), flaky().result()]
        keys.append(runtime.idempotency_key)
        return attempts

    assert flow.invoke(1) == [2, 1]
    assert keys[0] == keys[1] and len(set(keys)) == 3


async def test_the_caller_can_catch_a_tasks_timeout():
    @task(timeout=0.01)
    async def stuck():
        await asyncio.Event().wait()

    @entrypoint()
    async def flow(given):
        try:
            await stuck()
        except NodeTimeoutError as error:
            return error.node

    assert await flow.ainvoke(1) == "stuck"


async def test_a_tasks_heartbeat_counts_for_its_caller(monkeypatch):
    from bsp_async._features.timeout import Clock

    beats = []
    monkeypatch.setattr(Clock, "beat", lambda self, is_write: beats.append(self.idle_timeout))
    beat = task(timeout=TimeoutPolicy(idle_timeout=50))(lambda: get_runtime().heartbeat())

    @entrypoint(timeout=TimeoutPolicy(idle_timeout=60))
    async def flow(given):
        await beat()

    await flow.ainvoke(1)
    assert beats == [50, 60]


async def test_a_task_that_nobody_awaits_still_finishes():
    done = []

    @task
    async def later():
        await idle()
        done.append(True)

    @entrypoint()
    async def flow(given):
        later()
        return "returned"

    assert (await flow.ainvoke(1), done) == ("returned", [True])


@pytest.mark.parametrize("fails_first", [True, False])
async def test_a_failure_that_nobody_looks_at_fails_the_run(fails_first):
    @task
    async def broken():
        raise KeyError("lost")

    @entrypoint()
    async def flow(given):
        broken()
        if fails_first:
            await idle()

    with pytest.raises(KeyError) as raised:
        await flow.ainvoke(1)
    assert "Task 'broken' failed" in raised.value.__notes__[0]


@pytest.mark.parametrize("is_sync", [False, True])
@pytest.mark.parametrize("how", ["cancel", "failure"])
async def test_no_task_outlives_its_run(how, is_sync):
    started, cleaned = asyncio.Event(), []

    @task
    async def endless():
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    @task
    async def other():
        await (started if how == "failure" else asyncio.Event()).wait()
        raise KeyError

    def sync_flow(given):
        endless()
        other().result()

    async def async_flow(given):
        await asyncio.gather(endless(), other())

    before = asyncio.all_tasks()
    run = asyncio.create_task(entrypoint()(sync_flow if is_sync else async_flow).ainvoke(1))
    await started.wait()
    if how == "cancel":
        await cancel(run)
    else:
        with pytest.raises(KeyError):
            await run
    assert (cleaned, asyncio.all_tasks()) == ([True], before)


async def test_cancelling_a_future_cancels_only_its_task():
    cleaned = []

    @task
    async def endless():
        try:
            await asyncio.Event().wait()
        finally:
            cleaned.append(True)

    @entrypoint()
    async def flow(given):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(endless(), 0.01)
        return "went on"

    assert (await flow.ainvoke(1), cleaned) == ("went on", [True])


async def test_streams_show_each_task_under_its_own_name():
    @task(name="greet")
    async def hello(who, writer, config):
        writer(config["metadata"]["langgraph_node"])
        return f"hello {who}"

    @entrypoint()
    async def flow(who):
        return (await hello(who)).upper()

    assert await flow.ainvoke("you", stream_mode=["custom", "updates", "values"]) == [
        ("custom", "greet"),
        ("updates", {"greet": "hello you"}),
        ("updates", {"flow": "HELLO YOU"}),
        ("values", "HELLO YOU"),
    ]
    events = await flow.ainvoke("you", stream_mode="tasks")
    assert [(e["name"], e.get("input", e.get("result"))) for e in events] == [
        ("flow", "you"),
        ("greet", (("you",), {})),
        ("greet", {"__return__": "hello you"}),
        ("flow", "HELLO YOU"),
    ]


def test_a_graph_called_in_a_task_is_on_the_timeline_under_the_calling_node():
    child, timeline = sketch("START inside").compile(), Timeline()
    call = task(lambda: child.invoke({}))
    entrypoint()(lambda given: call().result()).invoke(1, observers=[timeline])
    assert "inside" in timeline.to_html()


def test_a_parameter_that_is_the_callers_own_is_left_alone():
    @task
    def connect(config: dict | None = None, store="north"):
        return config, store

    assert entrypoint()(lambda given: connect().result()).invoke(1) == (None, "north")


def test_misuse_is_refused_with_the_fix():
    one = task(lambda: 1)
    with pytest.raises(OutsideRunError, match="__wrapped__"):
        one()
    assert one.__wrapped__() == 1

    @entrypoint()
    async def flow(given):
        return one().result()

    with pytest.raises(ArgumentTypeError, match="await the task"):
        flow.invoke(1)
